//! Members from KubeAdmiral's FederatedClusters.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use k8s_openapi::ByteString;
use kube::config::{AuthInfo, Cluster};
use serde::Deserialize;

use super::{
    Condition, ListedMember, Meta, Provider, Roster, is_true, member_of,
    secrets::{named_secret, value},
    sort_out,
};
use crate::{
    BoxError, Cause, Connection, Context, Error, Kind, Object, Result,
    client::kubeconfig::from_parts, fleet::untrusted::vet,
};

/// One member for each `core.kubeadmiral.io/v1alpha1` FederatedCluster whose condition `Joined` is true.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FederatedClusters {
    namespace: Option<String>,
}

#[derive(PartialEq, Deserialize)]
struct FederatedCluster {
    metadata: Meta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    api_endpoint: String,
    secret_ref: SecretRef,
    insecure: bool,
    use_service_account: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct SecretRef {
    name: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

impl FederatedClusters {
    /// The namespace of the credentials Secrets. The default is the manager's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
        }
    }

    /// The connection with which a cluster is joined: its `apiEndpoint` and `insecure`, and the bootstrap
    /// identity in the data of its Secret.
    pub fn bootstrap_connection(
        endpoint: &str,
        insecure: bool,
        secret: &BTreeMap<String, ByteString>,
    ) -> Result<Connection> {
        connection(
            &Spec {
                api_endpoint: endpoint.into(),
                insecure,
                ..Spec::default()
            },
            secret,
        )
    }

    async fn list(&self, cx: Context) -> Result<Vec<ListedMember>> {
        let kind = Kind::new("core.kubeadmiral.io/v1alpha1", "FederatedCluster");
        let (mut clusters, mut members) = sort_out(
            cx.list_dynamic::<FederatedCluster>(&kind).each().await?,
            |name| name,
        );
        clusters.retain(|cluster| is_true(&cluster.status.conditions, "Joined"));
        let connections =
            join_all(clusters.iter().map(|cluster| self.connection(&cx, cluster))).await;
        for (cluster, connection) in clusters.iter().zip(connections) {
            members.push(member_of(cluster, &cluster.metadata, connection));
        }
        Ok(members)
    }

    async fn connection(
        &self,
        cx: &Context,
        cluster: &Object<FederatedCluster>,
    ) -> Result<Connection> {
        // KubeAdmiral would lend the host's own credentials to whatever endpoint the object names.
        if cluster.spec.secret_ref.name.is_empty() {
            return Err(Error::new(Cause::Config, "spec.secretRef.name is empty"));
        }
        let namespace = self.namespace.as_deref().unwrap_or(cx.own_namespace());
        connection(
            &cluster.spec,
            &named_secret(cx, namespace, &cluster.spec.secret_ref.name)
                .await?
                .data,
        )
    }
}

impl Provider for FederatedClusters {
    async fn run(&self, roster: Roster) -> Result<(), BoxError> {
        roster.follow_labelled(|cx| self.list(cx)).await
    }
}

fn connection(spec: &Spec, secret: &BTreeMap<String, ByteString>) -> Result<Connection> {
    let lacks = |what: &str| Error::new(Cause::Config, format!("its Secret lacks {what}"));
    let encoded = |key| value(secret, key).map(|pem| BASE64_STANDARD.encode(pem));
    let token = |key| value(secret, key).map(|token| String::from_utf8_lossy(token).trim().into());
    let endpoint = spec.api_endpoint.trim();
    let mut cluster = Cluster {
        server: Some(if endpoint.contains("://") {
            endpoint.into()
        } else {
            format!("https://{endpoint}")
        }),
        ..Cluster::default()
    };
    vet(&cluster, &AuthInfo::default(), &[])
        .map_err(|_| Error::new(Cause::Config, "spec.apiEndpoint is not an https address"))?;
    if spec.insecure {
        cluster.insecure_skip_tls_verify = Some(true);
    } else {
        let authority = encoded("certificate-authority-data");
        cluster.certificate_authority_data =
            Some(authority.ok_or_else(|| lacks("certificate-authority-data"))?);
    }
    let mut user = AuthInfo::default();
    if spec.use_service_account {
        user.token = Some(
            token("service-account-token-data")
                .ok_or_else(|| lacks("service-account-token-data"))?,
        );
    } else {
        user.token = token("bootstrap-token-data");
        match (
            encoded("client-certificate-data"),
            encoded("client-key-data"),
        ) {
            (Some(certificate), Some(key)) => {
                (user.client_certificate_data, user.client_key_data) =
                    (Some(certificate), Some(key.into()))
            }
            (None, None) if user.token.is_some() => {}
            _ => {
                return Err(lacks(
                    "bootstrap-token-data, or one of client-certificate-data and client-key-data",
                ));
            }
        }
    }
    Ok(Connection::of_context(
        from_parts(cluster, user),
        "its Secret".into(),
    ))
}
