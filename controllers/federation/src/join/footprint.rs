//! What a join puts in a member: a namespace, and optionally an account that may read.
//!
//! A join is rare, so its reads go to the server and start no cache.

use std::time::Duration;

use fleetwatch::{Create, StaticKind, prelude::*};
use k8s_openapi::{
    ByteString,
    api::{
        core::v1::{Namespace, Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Cx, claim,
    views::{Candidate, SecretData},
};

const UID_ANNOTATION: &str = "kubeadmiral.io/federated-cluster-uid";
pub const ACCOUNT: &str = "kubeadmiral-member";
pub const ROLE: &str = "kubeadmiral-controller-manager:kubeadmiral-member";
const TOKEN_POLL: Duration = Duration::from_millis(500);

pub type SystemNamespace = Object<Metadata<Namespace>>;

pub async fn namespace(member: &Cx) -> Result<Option<SystemNamespace>> {
    member.get(member.own_namespace()).live_untracked().await
}

/// The uid of the FederatedCluster that it was made for.
pub fn made_for(namespace: &SystemNamespace) -> Option<&str> {
    namespace
        .annotations
        .as_ref()?
        .get(UID_ANNOTATION)
        .map(String::as_str)
}

pub async fn create_namespace(member: &Cx, uid: &str) -> Result<SystemNamespace> {
    let body =
        json!({"metadata": {"name": member.own_namespace(), "annotations": {UID_ANNOTATION: uid}}});
    member
        .create_json::<Namespace>(&body)
        .unowned()
        .untracked()
        .await?;
    namespace(member)
        .await?
        .ok_or_else(|| Error::other("its new namespace was deleted at once"))
}

pub async fn create_account(member: &Cx, namespace: &SystemNamespace) -> Result<()> {
    let account = json!({
        "metadata": {"namespace": namespace.name(), "name": ACCOUNT},
        "automountServiceAccountToken": false,
    });
    unless_present(member.create_json::<ServiceAccount>(&account)).await?;
    let token = json!({
        "metadata": {
            "namespace": namespace.name(),
            "name": ACCOUNT,
            "annotations": {"kubernetes.io/service-account.name": ACCOUNT},
        },
        "type": "kubernetes.io/service-account-token",
    });
    unless_present(member.create_json::<Secret>(&token)).await
}

pub async fn has_role(member: &Cx) -> Result<bool> {
    Ok(member
        .get::<Metadata<ClusterRole>>(ROLE)
        .live_untracked()
        .await?
        .is_some()
        && member
            .get::<Metadata<ClusterRoleBinding>>(ROLE)
            .live_untracked()
            .await?
            .is_some())
}

pub async fn grant_role(member: &Cx, namespace: &SystemNamespace) -> Result<()> {
    // Adopted, so that a wider role left by an earlier federation is narrowed. The namespace owns both,
    // so deleting it by hand is enough to clean up.
    let role = json!({
        "metadata": {"name": ROLE},
        "rules": [
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
            {"nonResourceURLs": ["*"], "verbs": ["get"]},
        ],
    });
    member
        .apply_json::<ClusterRole>(&role)
        .owner(namespace)
        .adopt()
        .await?;
    let binding = json!({
        "metadata": {"name": ROLE},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ROLE},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace.name(), "name": ACCOUNT}],
    });
    member
        .apply_json::<ClusterRoleBinding>(&binding)
        .owner(namespace)
        .adopt()
        .await?;
    Ok(())
}

async fn unless_present(create: Create) -> Result<()> {
    match create.unowned().untracked().await {
        Err(error) if error.cause() != Cause::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub async fn token_secret(member: &Cx) -> Result<Option<Object<SecretData>>> {
    member
        .get(ACCOUNT)
        .namespace(member.own_namespace())
        .live_untracked()
        .await
}

pub fn token_in(secret: &SecretData) -> Option<&ByteString> {
    secret.data.get("token").filter(|token| !token.0.is_empty())
}

/// Waits for the member's kube-controller-manager to fill in the account's token.
pub async fn token(member: &Cx, patience: Duration) -> Result<ByteString> {
    let (namespace, deadline) = (member.own_namespace(), Instant::now() + patience);
    loop {
        if let Some(token) = token_secret(member).await?.as_deref().and_then(token_in) {
            return Ok(token.clone());
        }
        if Instant::now() >= deadline {
            let problem = format!(
                "Secret {namespace}/{ACCOUNT} in the member got no token within {patience:?}"
            );
            return Err(Error::other(
                problem + "; is its serviceaccount-token controller running?",
            ));
        }
        sleep(TOKEN_POLL).await;
    }
}

/// Deletes what was made for this FederatedCluster, and nothing else.
pub async fn delete(member: &Cx, cluster: &Object<Candidate>) -> Result<()> {
    let is_ours = |namespace: &SystemNamespace| {
        made_for(namespace).is_some_and(|uid| claim::has_had(cluster, uid))
    };
    let Some(namespace) = namespace(member).await?.filter(is_ours) else {
        return Ok(());
    };
    // The account loses its rights now, however long the namespace takes to go.
    if cluster.spec.use_service_account {
        delete_if_owned::<ClusterRoleBinding>(member, &namespace).await?;
        delete_if_owned::<ClusterRole>(member, &namespace).await?;
    }
    member.delete(&namespace).await.map(drop)
}

async fn delete_if_owned<K: StaticKind>(member: &Cx, namespace: &SystemNamespace) -> Result<()> {
    let Some(object) = member.get::<Metadata<K>>(ROLE).live_untracked().await? else {
        return Ok(());
    };
    if object
        .owner_references
        .iter()
        .flatten()
        .any(|owner| owner.uid == namespace.uid())
    {
        member.delete(&object).await?;
    }
    Ok(())
}
