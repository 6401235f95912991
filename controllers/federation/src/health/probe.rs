//! One look at a member: its `/healthz`, its caches and its discovery.

use std::time::Duration;

use fleetwatch::{Cause, Cluster, ClusterName, Error, Fleet, Kind};
use k8s_openapi::api::core::v1::{Node, Pod};
use tokio::time::{sleep, timeout};

use super::damping::Pair;
use crate::{
    api::{ApiResource, COLLECTION_FAILED, Condition, OFFLINE, READY, Truth, UNAUTHORIZED},
    status::Findings,
};

const LONGEST_PROBE: Duration = Duration::from_secs(30);
const CACHE_PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Observation {
    pub ready: Condition,
    pub offline: Condition,
    /// The kinds that the member serves, if it is ready.
    pub kinds: Option<Vec<ApiResource>>,
}

impl Observation {
    pub fn pair(&self) -> Pair {
        (self.ready.status, self.offline.status)
    }

    fn reachable(ready: Truth, reason: &str, message: &str) -> Self {
        Self {
            ready: Condition::new(READY, ready, reason, message),
            offline: Condition::new(
                OFFLINE,
                Truth::False,
                "ClusterReachable",
                "The cluster answers",
            ),
            kinds: None,
        }
    }

    fn unwell(reason: &str, message: &str) -> Self {
        Self::reachable(Truth::False, reason, message)
    }

    fn unreached((ready, offline): Pair, reason: &str, message: &str) -> Self {
        Self {
            ready: Condition::new(READY, ready, reason, message),
            offline: Condition::new(OFFLINE, offline, reason, message),
            kinds: None,
        }
    }

    fn offline(message: &str) -> Self {
        Self::unreached(
            (Truth::Unknown, Truth::True),
            "ClusterNotReachable",
            message,
        )
    }

    /// What a failure to connect, or to get `/healthz`, says about a member.
    fn of_failure(error: &Error) -> Self {
        let message = error.to_string();
        // The provider could not make a connection of the object and its Secret, so nothing was asked.
        if error.cause() == Cause::Config || error.kind().is_some() {
            return Self::unreached(
                (Truth::False, Truth::Unknown),
                "ClusterConfigInvalid",
                &message,
            );
        }
        match (error.cause(), error.code()) {
            (Cause::Unauthorized | Cause::Forbidden, _) => Self::unwell(UNAUTHORIZED, &message),
            // These three come from a load balancer with no server behind it.
            (_, None | Some(502..=504)) => Self::offline(&message),
            _ => Self::unwell("HealthzNotOK", &message),
        }
    }
}

pub async fn observe(fleet: &Fleet, member: &ClusterName, findings: &Findings) -> Observation {
    let checks = async {
        let cluster = connection(fleet, member)
            .await
            .map_err(|error| Observation::of_failure(&error))?;
        check_healthz(&cluster, findings.options.cluster_health_check_period).await?;
        let counted = check_caches(&cluster, findings).await;
        counted.map_err(|problem| Observation::unwell(COLLECTION_FAILED, &problem))?;
        let served = cluster.served_kinds().await;
        served.map_err(|error| Observation::unwell("ClusterAPIDiscoveryFailed", &error.to_string()))
    };
    match checks.await {
        Ok(served) => {
            let mut kinds: Vec<_> = served.into_iter().map(ApiResource::from).collect();
            kinds.sort();
            let ready = Observation::reachable(Truth::True, "ClusterReady", "The cluster is ready");
            Observation {
                kinds: Some(kinds),
                ..ready
            }
        }
        Err(failure) => failure,
    }
}

/// Waits out the moment between a join and the fleet's first attempt to connect.
async fn connection(fleet: &Fleet, member: &ClusterName) -> Result<Cluster, Error> {
    let settled = async {
        while fleet
            .get(member)
            .is_err_and(|it| matches!(it.cause(), Cause::UnknownCluster | Cause::NotSynced))
        {
            sleep(CONNECTION_POLL).await;
        }
    };
    let _ = timeout(LONGEST_PROBE, settled).await;
    fleet.get(member)
}

async fn check_healthz(cluster: &Cluster, period: Duration) -> Result<(), Observation> {
    let patience = LONGEST_PROBE.min(period / 2);
    match timeout(patience, cluster.get_path("/healthz")).await {
        Ok(Ok(body)) if body.eq_ignore_ascii_case("ok") => Ok(()),
        Ok(Ok(body)) => Err(Observation::unwell(
            "HealthzNotOK",
            &format!("/healthz answered {body:?}"),
        )),
        Ok(Err(error)) => Err(Observation::of_failure(&error)),
        Err(_) => Err(Observation::offline(&format!(
            "/healthz did not answer within {patience:?}"
        ))),
    }
}

async fn check_caches(cluster: &Cluster, findings: &Findings) -> Result<(), String> {
    let counted = timeout(CACHE_PATIENCE, findings.capacity_known(cluster.name())).await;
    let kinds = [Kind::of::<Node>(), Kind::of::<Pod>()];
    let informers = cluster
        .informers()
        .into_iter()
        .filter(|informer| kinds.contains(&informer.kind));
    let mut errors = informers.filter_map(|informer| informer.error);
    match counted {
        // A cache that has lost its rights goes on serving what it last saw.
        Ok(capacity) => errors
            .find(|error| error.cause() == Cause::Forbidden)
            .map_or(capacity, |error| Err(error.to_string())),
        Err(_) => Err(errors
            .next()
            .map_or("Its pods and nodes are still loading".into(), |it| {
                it.to_string()
            })),
    }
}
