//! Whether a member's system namespace is a FederatedCluster's own, although a restore gave that a new uid.
//!
//! The namespace keeps the uid that it was made for, so that any backup can be restored, and more than once.

use fleetwatch::prelude::*;
use serde_json::json;

use super::{
    Cx, TOKEN_KEY,
    footprint::{self, SystemNamespace},
    views::{Candidate, SecretData},
};
use crate::api;

/// `<name>/<uid>`. With the name in it, it does nothing for a copy of the object.
const JOINED_AS: &str = "federation.fleetwatch.dev/joined-as";

/// The uid that the member knows it by, once it has joined.
pub fn joined_as(cluster: &Object<Candidate>) -> Option<&str> {
    let (name, uid) = cluster
        .metadata
        .annotations
        .joined_as
        .as_ref()?
        .split_once('/')?;
    (name == cluster.name()).then_some(uid)
}

pub async fn record(cluster: &Object<Candidate>, uid: &str, cx: &Cx) -> Result<()> {
    let value = format!("{}/{uid}", cluster.name());
    cx.patch(
        cluster,
        json!({"metadata": {"annotations": {JOINED_AS: value}}}),
    )
    .await
    .map(drop)
}

pub fn has_had(cluster: &Object<Candidate>, uid: &str) -> bool {
    cluster.uid() == uid || joined_as(cluster) == Some(uid)
}

pub async fn is_ours(
    cluster: &Object<Candidate>,
    secret: &SecretData,
    namespace: &SystemNamespace,
    member: &Cx,
    cx: &Cx,
) -> Result<bool> {
    let Some(uid) = footprint::made_for(namespace) else {
        return Ok(false);
    };
    if has_had(cluster, uid) {
        return Ok(true);
    }
    // The object may come from a manifest, without its annotation. Only its host was given the minted token.
    let Some(stored) = secret
        .data
        .get(TOKEN_KEY)
        .filter(|_| cluster.spec.use_service_account)
    else {
        return Ok(false);
    };
    if footprint::token_secret(member)
        .await?
        .as_deref()
        .and_then(footprint::token_in)
        != Some(stored)
    {
        return Ok(false);
    }
    let all = cx
        .list_dynamic::<Candidate>(&api::cluster_kind())
        .each()
        .await?;
    Ok(all.iter().flatten().all(|other| !has_had(other, uid)))
}
