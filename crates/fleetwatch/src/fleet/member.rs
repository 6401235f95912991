//! Keeping one member connected with the latest credentials that work.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Cluster, Connection, Fleet, registry::MemberId};
use crate::{
    Cause, ClusterName, Error, Kind, Result, Tuning,
    cache::SharedCacheState,
    client::{ApiRequest, Client, Environment, Verb, timeout_error},
    lease::Term,
    util::{backoff::Backoff, digest::digest, tasks::Tasks},
    wire::json,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes clients and caches for any cluster.
pub(crate) struct Connector {
    pub program: String,
    pub tuning: Arc<Tuning>,
    pub env: Arc<Environment>,
    pub shared: Arc<SharedCacheState>,
    pub tasks: Tasks,
}

/// What tells one cluster from another.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    /// The uid of `kube-system`, if the credentials may read it.
    uid: Option<u64>,
    endpoint: u64,
}

impl Identity {
    /// In doubt it is another cluster, which costs only a reload.
    fn is_same_cluster(self, other: Self) -> bool {
        self.uid
            .zip(other.uid)
            .map_or(self.endpoint == other.endpoint, |(one, other)| one == other)
    }
}

impl Connector {
    /// A client with its credentials loaded. It has not contacted the server.
    async fn load(&self, name: &ClusterName, connection: &Connection) -> Result<Client> {
        let source = connection.clone().into_source(name, &self.env).await?;
        let client = Box::pin(Client::new(
            name.clone(),
            source,
            &self.program,
            self.tuning.clone(),
            self.env.clone(),
        ))
        .await;
        client.map_err(|error| error.in_cluster(name))
    }

    /// A cluster outside the fleet. Its informers run for as long as something depends on them.
    pub async fn connect(&self, name: &ClusterName, connection: &Connection) -> Result<Cluster> {
        let client = self.load(name, connection).await?;
        identify(&client).await?;
        Ok(self.cluster(client, Term::Unlimited))
    }

    pub fn cluster(&self, client: Client, term: Term) -> Cluster {
        Cluster::new(client, self.shared.clone(), self.tasks.child(), term)
    }
}

/// Fails unless an API server answers and accepts the credentials.
async fn identify(client: &Client) -> Result<Identity> {
    let max_wait = PROBE_TIMEOUT.min(client.tuning.request_timeout);
    let uid = timeout(max_wait, Box::pin(cluster_uid(client)))
        .await
        .unwrap_or_else(|_| Err(timeout_error(max_wait)));
    let uid = uid.map_err(|error| error.without_subject().in_cluster(&client.cluster))?;
    Ok(Identity {
        uid,
        endpoint: client.address_digest(),
    })
}

async fn cluster_uid(client: &Client) -> Result<Option<u64>> {
    let call = ApiRequest::new(
        Verb::Get,
        &Kind::of::<Namespace>(),
        None,
        Some("kube-system"),
    );
    let uid = match client.call(&call, &|| Ok(())).await {
        Ok(reply) => json::value_at(&reply.body, ["metadata", "uid"]).map(digest),
        Err(error)
            if matches!(
                error.cause(),
                Cause::Forbidden | Cause::Gone | Cause::NotServed
            ) =>
        {
            None
        }
        Err(error) => return Err(error),
    };
    if uid.is_some() {
        return Ok(uid);
    }
    // A gateway gives such answers too, but every user that a server knows may get `/api`.
    let absent = |answer| {
        Err(Error::new(
            Cause::Unreachable,
            format!("no API server is at this address: /api gives {answer}"),
        ))
    };
    match client.get_path("/api", "application/json").await {
        Ok(body)
            if serde_json::from_slice::<Value>(&body)
                .is_ok_and(|api| api["versions"].is_array()) =>
        {
            Ok(None)
        }
        Ok(_) => absent("something else"),
        Err(error) if error.code() == Some(404) => absent("HTTP 404"),
        Err(error) => Err(error),
    }
}

pub(super) struct MemberTask {
    pub fleet: Fleet,
    pub id: MemberId,
    pub term: Term,
    pub wanted: watch::Receiver<Result<Connection>>,
    pub in_use: Option<(Cluster, Identity, u64)>,
}

impl MemberTask {
    /// Ends when the member is no longer listed.
    pub async fn run(mut self) {
        let (mut failures, mut candidate) = (0, None);
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            let (mut newer, retriable) = (self.wanted.clone(), wanted.is_ok());
            let outcome = tokio::select! {
                biased;
                outcome = self.switch_to(wanted, &mut candidate) => outcome,
                changed = newer.changed() => if changed.is_ok() { continue } else { return },
            };
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            self.fleet.set_error(&self.id, outcome.err());
            let pause =
                Backoff::RECONNECT.delay(failures, &mut self.fleet.connector().env.random());
            tokio::select! {
                biased;
                changed = self.wanted.changed() => if changed.is_ok() { failures = 0 } else { return },
                () = sleep(pause), if failures > 0 && retriable => {}
            }
        }
    }

    /// The old credentials stay in use unless the new ones work. `candidate` keeps the new ones between
    /// attempts, so that a server which is down does not make a plugin run each time.
    async fn switch_to(
        &mut self,
        wanted: Result<Connection>,
        candidate: &mut Option<(u64, Box<Client>)>,
    ) -> Result<()> {
        let (name, connector, earlier) = (&self.id.0, self.fleet.connector(), candidate.take());
        let connection = wanted.map_err(|error| error.in_cluster(name))?;
        if self
            .in_use
            .as_ref()
            .is_some_and(|(_, _, fingerprint)| *fingerprint == connection.fingerprint)
        {
            return Ok(());
        }
        let client = match earlier {
            Some((fingerprint, client)) if fingerprint == connection.fingerprint => client,
            _ => Box::new(connector.load(name, &connection).await?),
        };
        let identity = match identify(&client).await {
            Ok(identity) => identity,
            Err(error) => {
                *candidate = Some((connection.fingerprint, client));
                return Err(error);
            }
        };
        let cluster = match &self.in_use {
            Some((cluster, known, _)) if known.is_same_cluster(identity) => {
                cluster.client().adopt(&client);
                tracing::info!(member = %name, "switched to new credentials");
                cluster.clone()
            }
            _ => {
                let cluster = connector.cluster(*client, self.term.clone());
                self.fleet.set_cluster(&self.id, cluster.clone());
                cluster
            }
        };
        self.in_use = Some((cluster, identity, connection.fingerprint));
        Ok(())
    }
}
