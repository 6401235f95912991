//! The way to the Leases. It has connections of its own, so that it never queues behind other traffic.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, coordination::v1::Lease};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Timings,
    claim::{Answer, Request},
    record,
};
use crate::{
    Cause, Changes, Error, Kind, Query, Result,
    cache::{Cache, ChangeFilter, SharedCacheState, Subscription},
    client::{ApiRequest, Client, Verb},
    informer::ListLimits,
    object::{Compressors, RecordPools},
    util::tasks::Tasks,
};

pub(super) struct LeaseClient {
    client: Arc<Client>,
    cache: Cache,
    namespace: String,
}

/// A watch of some Leases.
pub(super) struct Watched {
    pub changes: Changes<Lease>,
    held: Subscription,
}

impl Watched {
    pub fn relist(&self) {
        self.held.catch_up(Instant::now());
    }
}

impl LeaseClient {
    pub fn new(
        home: &Client,
        namespace: &str,
        timings: Timings,
        pools: Arc<RecordPools>,
        tasks: Tasks,
    ) -> Self {
        let tuning = &*home.tuning;
        // A term must outlast a call that hangs and a connection that is dead.
        let max_wait = (timings.renew_deadline / 2).max(Duration::from_secs(1));
        let tuning = tuning
            .clone()
            .request_timeout(max_wait)
            .ping_interval(tuning.ping_interval.min(max_wait));
        let shared = SharedCacheState {
            compressors: Compressors::default(),
            pools,
            list_limits: ListLimits::new(&tuning),
        };
        let client = Arc::new(home.express(Arc::new(tuning)));
        Self {
            cache: Cache::new(client.clone(), Arc::new(shared), tasks),
            client,
            namespace: namespace.into(),
        }
    }

    /// Returns once the watch has its first state. It fails only for a cause that will not pass by itself.
    pub async fn watch(&self, leases: Query<Lease>) -> Result<Watched> {
        let (kind, selection) = (
            Kind::of::<Lease>(),
            leases
                .namespace(&self.namespace)
                .dedicated()
                .spec
                .selection()?,
        );
        let held = self.cache.kind(&kind).hold(selection.clone());
        while let Err(error) = held.synced(true).await {
            if !error.is_transient() {
                return Err(error);
            }
            let _ =
                tokio::time::timeout(self.client.tuning.request_timeout, held.synced(false)).await;
        }
        Ok(Watched {
            changes: Changes::new(held.cache(), selection, ChangeFilter::Version),
            held,
        })
    }

    pub async fn send(&self, name: &str, request: &Request) -> Answer {
        let call = |verb| {
            ApiRequest::new(
                verb,
                &Kind::of::<Lease>(),
                Some(&self.namespace),
                Some(name),
            )
        };
        let call = match request {
            Request::Create(lease) => call(Verb::Create).body(&json!(lease)),
            Request::Update(lease) => call(Verb::Update).body(&json!(lease)),
            Request::Delete(lease) => {
                let preconditions =
                    json!({"uid": record::uid(lease), "resourceVersion": record::version(lease)});
                call(Verb::Delete).body(&json!({"preconditions": preconditions}))
            }
            Request::Read => call(Verb::Get),
        };
        let error = match self.client.call(&call, &|| Ok(())).await {
            Ok(_) if call.verb == Verb::Delete => return Answer::Absent,
            Ok(reply) => match serde_json::from_slice::<Lease>(&reply.body) {
                Ok(mut lease) => {
                    lease.metadata.managed_fields = None;
                    return Answer::Stored(Arc::new(lease));
                }
                Err(error) => self
                    .client
                    .with_context(&call, Error::caused_by(Cause::Undecodable, "", error)),
            },
            Err(error) => error,
        };
        match error.cause() {
            Cause::Gone => Answer::Absent,
            Cause::Conflict | Cause::AlreadyExists => Answer::Conflict,
            cause => {
                if self.client.is_news((call.verb.name(), cause)) {
                    tracing::warn!("{error}");
                }
                Answer::Failed
            }
        }
    }
}

/// Finds out now what would otherwise keep a replica standing by for ever, or fail only at a handover.
pub(super) async fn check_rights(
    client: &Client,
    namespace: &str,
    name: &str,
    sharded: bool,
) -> Result<()> {
    let verbs = ["get", "list", "watch", "create", "update", "delete"];
    let verbs = &verbs[..if sharded { 6 } else { 5 }];
    let asked = verbs.iter().map(async |&verb| {
        // A Role may name the one Lease of an election, though not for `create`.
        let name = Some(name).filter(|_| !sharded && verb != "create");
        let about =
            json!({"namespace": namespace, "verb": verb, "group": "coordination.k8s.io", "resource": "leases", "name": name});
        let review = ApiRequest::new(Verb::Create, &Kind::of::<SelfSubjectAccessReview>(), None, None)
            .body(&json!({"spec": {"resourceAttributes": about}}));
        let reply = client.call(&review, &|| Ok(())).await.ok()?;
        (serde_json::from_slice::<Value>(&reply.body).ok()?["status"]["allowed"] == false).then_some(verb)
    });
    let missing: Vec<_> = futures::future::join_all(asked)
        .await
        .into_iter()
        .flatten()
        .collect();
    if !missing.is_empty() {
        let problem = format!(
            "replicas need the right to {} leases (coordination.k8s.io) in namespace {namespace}",
            missing.join(", ")
        );
        return Err(Error::new(Cause::Forbidden, problem).in_cluster(&client.cluster));
    }
    let rehearsal = ApiRequest::new(
        Verb::Create,
        &Kind::of::<Lease>(),
        Some(namespace),
        Some(name),
    )
    .param("dryRun", "All")
    .body(&json!({"metadata": {"name": name}}));
    match client.call(&rehearsal, &|| Ok(())).await {
        Err(error) if matches!(error.cause(), Cause::NoNamespace | Cause::Forbidden) => Err(error),
        _ => Ok(()),
    }
}
