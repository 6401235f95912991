//! Holds a FederatedCluster that is being deleted until its copies have gone, if it asks for that.

use fleetwatch::prelude::*;
use serde::Deserialize;

use crate::{
    api::{self, names, record},
    reports::{Cx, pause_for},
};

/// The view of a record of which only its being there matters.
#[derive(PartialEq, Deserialize)]
struct Present {}

pub async fn reconcile(cluster: Object<Metadata>, cx: Cx) -> Result<()> {
    let is_deleted = cluster.deletion_timestamp.is_some();
    if is_deleted
        && cluster
            .annotations
            .as_ref()
            .is_some_and(|all| all.contains_key(names::CASCADE))
    {
        for namespaced in [true, false] {
            let left = record::having::<Present, _>(&cx, namespaced, cluster.name())
                .await?
                .len();
            if left > 0 {
                pause_for(left, &cx).await;
                return Ok(());
            }
        }
    }
    api::set_finalizer(
        &cx,
        &cluster,
        cluster.finalizers.as_deref().unwrap_or_default(),
        names::CASCADE,
        !is_deleted,
    )
    .await
}
