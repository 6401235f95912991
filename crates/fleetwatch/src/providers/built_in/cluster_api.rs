//! Members from Cluster API.

use futures::future::join_all;
use serde::Deserialize;

use super::{
    Condition, ListedMember, Meta, Permit, Provider, Roster, is_true, member_of, permit_method,
    secrets::{kubeconfig_in, named_secret},
    sort_out,
};
use crate::{BoxError, Connection, Context, Kind, Object, Result};

/// One member, named `namespace/name`, for each `cluster.x-k8s.io/v1beta2` Cluster whose control plane
/// is initialised and that is not being deleted. Its kubeconfig is `value` in the Secret `<name>-kubeconfig`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterApi {
    namespace: Option<String>,
    permits: Vec<Permit>,
}

#[derive(PartialEq, Deserialize)]
struct Cluster {
    metadata: Meta,
    #[serde(default)]
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    initialization: Initialization,
    conditions: Vec<Condition>,
}

impl Status {
    /// A cluster of stand-alone machines has only the condition.
    fn is_initialized(&self) -> bool {
        self.initialization.control_plane_initialized
            || is_true(&self.conditions, "ControlPlaneInitialized")
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialization {
    control_plane_initialized: bool,
}

impl ClusterApi {
    /// Only the Clusters in this namespace. The default is all.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    permit_method!();

    async fn list(&self, cx: Context) -> Result<Vec<ListedMember>> {
        let read = cx
            .list_dynamic::<Cluster>(&Kind::new("cluster.x-k8s.io/v1beta2", "Cluster"))
            .namespace(self.namespace.as_ref());
        let (mut clusters, mut members) = sort_out(read.each().await?, |path| path);
        clusters.retain(|cluster| {
            cluster.metadata.deletion_timestamp.is_none() && cluster.status.is_initialized()
        });
        let connections =
            join_all(clusters.iter().map(|cluster| self.connection(&cx, cluster))).await;
        for (cluster, connection) in clusters.iter().zip(connections) {
            members.push(member_of(cluster, &cluster.metadata, connection));
        }
        Ok(members)
    }

    async fn connection(&self, cx: &Context, cluster: &Object<Cluster>) -> Result<Connection> {
        let name = format!("{}-kubeconfig", cluster.name());
        kubeconfig_in(
            &named_secret(cx, cluster.namespace().unwrap_or_default(), &name).await?,
            "value",
            &self.permits,
        )
    }
}

impl Provider for ClusterApi {
    async fn run(&self, roster: Roster) -> Result<(), BoxError> {
        roster.follow_labelled(|cx| self.list(cx)).await
    }
}
