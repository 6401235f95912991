//! A controller's presence in one cluster: its own objects, warm reads and sources there.

use std::sync::Arc;

use tokio_util::sync::DropGuard;

use super::{
    inbox::{ClusterId, Inbox},
    primary::Primary,
    source::Triggers,
    spec::ControllerSpec,
};
use crate::{
    Cause, Cluster, Error, Key, Result, Wait,
    cache::Subscription,
    context::runtime::Runtime,
    util::{log_limit::log_limited, tasks::Tasks},
};

/// It lasts for as long as the controller runs in that cluster.
pub(crate) struct ClusterState {
    pub id: ClusterId,
    pub cluster: Cluster,
    /// Runs and sources. They end when the controller leaves the cluster.
    pub tasks: Tasks,
    pub primary: Option<Arc<Primary>>,
    /// What the first run waits for. Each is cleared when it is ready.
    gates: Vec<Option<Wait>>,
    _warm: Vec<Subscription>,
    _stop: DropGuard,
}

impl ClusterState {
    pub fn open(
        spec: &ControllerSpec,
        runtime: &Arc<Runtime>,
        cluster: Cluster,
        inbox: &Arc<Inbox>,
        tasks: Tasks,
    ) -> Result<Self> {
        let id = (cluster.name().clone(), runtime.env.unique_id());
        let mut gates = Vec::new();
        let mut triggers = |source: Arc<str>, gated: bool| {
            gates.push(gated.then(|| Wait {
                cluster: id.0.clone(),
                source: source.clone(),
                error: None,
            }));
            let (cluster, runtime) = (cluster.clone(), runtime.clone());
            Triggers {
                source,
                cluster,
                runtime,
                inbox: inbox.clone(),
                cluster_state: id.clone(),
                gate: gates.len() - 1,
            }
        };
        let mut primary = None;
        if let Some(query) = &spec.primary {
            let triggers = triggers(format!("the list of {}", query.kind).into(), true);
            let kept_in = if spec.objects_are_at_home {
                &runtime.home
            } else {
                &cluster
            };
            let extra = spec
                .extension
                .as_ref()
                .and_then(|it| it.extra_keys(spec, runtime, cluster.name()));
            super::needs::note(spec, query, extra.as_ref(), kept_in);
            let filter = spec.primary_filter(query, &runtime.name);
            let mut query = query.clone();
            if let Some(index) = spec.member_index {
                query.add_index(index, cluster.name().as_str());
            }
            let objects = Arc::new(Primary::subscribe(
                &query,
                filter,
                spec.has_finalizer(),
                extra,
                kept_in,
                &triggers,
            )?);
            primary = Some(objects.clone());
            tasks.spawn(async move {
                objects
                    .report_until_synced(|state| triggers.report(state))
                    .await
            });
        }
        if let Some(task) = spec.extension.as_ref().and_then(|it| it.task_in(&cluster)) {
            tasks.spawn(task);
        }
        for source in &spec.sources {
            tasks.spawn(source.clone().keep_running(
                spec.name.clone(),
                triggers(source.name.clone(), source.syncing),
            ));
        }
        let warm = spec
            .warm
            .iter()
            .map(|query| cluster.hold(query))
            .collect::<Result<_>>()?;
        Ok(Self {
            id,
            cluster,
            _stop: tasks.stop_on_drop(),
            tasks,
            primary,
            gates,
            _warm: warm,
        })
    }

    pub fn handle_gate(&mut self, gate: usize, state: Result<(), Error>) {
        match (self.gates.get_mut(gate), state) {
            (Some(gate), Ok(())) => *gate = None,
            (Some(Some(wait)), Err(error)) => wait.error = Some(error),
            _ => {}
        }
    }

    /// The keys for what is cached so far, at least those for the objects that are `named` so.
    pub fn keys(&self, named: Option<&str>) -> Vec<Key> {
        let key = |object| Key {
            cluster: self.id.0.clone(),
            object,
        };
        self.primary.as_ref().map_or_else(
            || vec![key(None)],
            |primary| {
                primary
                    .names(named)
                    .into_iter()
                    .map(Some)
                    .map(key)
                    .collect()
            },
        )
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.gates.iter().flatten()
    }

    /// Gives each wait that has no cause yet the one that it is taking too long.
    pub fn handle_sync_timeout(&mut self, spec: &ControllerSpec, waited: std::time::Duration) {
        let controller = &*spec.name;
        for wait in self.gates.iter_mut().flatten() {
            let late = || {
                Error::new(Cause::NotSynced, format!("not synced within {waited:?}"))
                    .in_cluster(&wait.cluster)
            };
            let error = wait.error.get_or_insert_with(late);
            if spec.optional && error.cause() == Cause::NotServed {
                continue;
            }
            let message = format!(
                "has not started, and still waits for {}: {error}",
                wait.source
            );
            log_limited!(
                self.cluster.client().env.log,
                WARN,
                controller,
                &wait.cluster,
                message,
                controller
            );
        }
    }
}
