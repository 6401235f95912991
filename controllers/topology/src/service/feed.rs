//! Feeds the watches and the clock to the ledger.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use fleetwatch::{Change, Cluster, Error, Handle, Informer, Query, Result};
use futures::FutureExt;

use super::{NAME, State};
use crate::{
    InformerMode, Options,
    crd::nrt_kind,
    ledger::{Ledger, Report},
    model::{Allocatable, Nrt, PodFacts},
};

const SCHEDULERS_POD_SELECTOR: &str = "status.phase!=Succeeded,status.phase!=Failed";
const SHORTEST_RESYNC_PERIOD: Duration = Duration::from_millis(10);

pub fn pod_query(options: &Options) -> Query<PodFacts> {
    match options.informer_mode {
        // The library's "dedicated" means that the server selects. Other readers of pods still see them all.
        InformerMode::Shared => Query::all().fields(SCHEDULERS_POD_SELECTOR).dedicated(),
        InformerMode::Dedicated => Query::all(),
    }
}

#[derive(Clone)]
pub struct Watches {
    pub pods: Informer<PodFacts>,
    nodes: Informer<Allocatable>,
    nrts: Informer<Nrt>,
}

impl Watches {
    pub fn start(cluster: &Cluster, options: &Options) -> Result<Self> {
        Ok(Self {
            pods: cluster.informer(pod_query(options))?,
            nodes: cluster.informer(Query::all())?,
            nrts: cluster.informer(Query::dynamic(&nrt_kind()))?,
        })
    }

    pub fn why_not_loaded(&self) -> String {
        let cause = self
            .failure()
            .map(|error| format!(": {error}"))
            .unwrap_or_default();
        format!("the caches are not synced{cause}")
    }

    fn are_synced(&self) -> bool {
        self.pods.is_synced() && self.nodes.is_synced() && self.nrts.is_synced()
    }

    fn failure(&self) -> Option<Error> {
        let (pods, nodes, nrts) = (
            self.pods.settled(),
            self.nodes.settled(),
            self.nrts.settled(),
        );
        [
            pods.now_or_never(),
            nodes.now_or_never(),
            nrts.now_or_never(),
        ]
        .into_iter()
        .flatten()
        .find_map(Result::err)
    }
}

/// Runs until the manager stops.
pub async fn feed(state: &State, watches: &Watches) {
    let (mut pods, mut nodes, mut nrts) = (
        watches.pods.changes(),
        watches.nodes.changes(),
        watches.nrts.changes(),
    );
    let mut synced = [false; 3];
    loop {
        tokio::select! {
            Some(change) = pods.next() => synced[0] |= apply(state, change, apply_pod),
            Some(change) = nodes.next() => synced[1] |= apply(state, change, apply_node),
            Some(change) = nrts.next() => synced[2] |= apply(state, change, apply_nrt),
            else => return,
        }
        if synced == [true; 3] && !*state.loaded.borrow() {
            state.update(Ledger::start);
            state.loaded.send_replace(true);
            tracing::info!("pods, nodes and their topologies are loaded");
        }
    }
}

/// Keeps calls away until the ledger can answer them, and tells `/readyz` what is in the way. A standby
/// has no ledger, and is ready with its caches.
pub async fn hold_until_loaded(state: &State, watches: &Watches, handle: &Handle) -> Infallible {
    let (hold, mut loaded) = (handle.hold_readiness(NAME), state.loaded.subscribe());
    while !*loaded.borrow_and_update() && (handle.is_leader() || !watches.are_synced()) {
        hold.explain(watches.why_not_loaded());
        let _ = tokio::time::timeout(Duration::from_secs(1), loaded.changed()).await;
    }
    drop(hold);
    state.ready.send_replace(true);
    std::future::pending().await
}

/// Returns whether the change marks the end of the initial state.
fn apply<V>(state: &State, change: Change<V>, to_ledger: fn(&mut Ledger, Change<V>)) -> bool {
    match &change {
        Change::Synced => return true,
        Change::Undecodable { error, .. } => tracing::warn!("{error}"),
        _ => {}
    }
    state.update(|ledger| to_ledger(ledger, change));
    false
}

fn apply_pod(ledger: &mut Ledger, change: Change<PodFacts>) {
    match change {
        Change::Added(pod) => ledger.handle_pod(&pod),
        Change::Updated { old, new } => {
            if old.uid != new.uid {
                ledger.handle_pod_gone(&old);
            }
            ledger.handle_pod(&new);
        }
        Change::Deleted(pod) => ledger.handle_pod_gone(&pod),
        _ => {}
    }
}

fn apply_node(ledger: &mut Ledger, change: Change<Allocatable>) {
    match change {
        Change::Added(node) | Change::Updated { new: node, .. } => {
            ledger.handle_node(node.name(), Some(Allocatable::clone(&node)));
        }
        Change::Deleted(node) => ledger.handle_node(node.name(), None),
        _ => {}
    }
}

fn apply_nrt(ledger: &mut Ledger, change: Change<Nrt>) {
    match change {
        Change::Added(nrt) | Change::Updated { new: nrt, .. } => {
            ledger.handle_report(nrt.name(), Report::Valid(Nrt::clone(&nrt)));
        }
        Change::Undecodable { object, .. } => {
            ledger.handle_report(object.name.name(), Report::Malformed)
        }
        Change::Deleted(nrt) => ledger.handle_report(nrt.name(), Report::Absent),
        Change::UndecodableDeleted(object) => {
            ledger.handle_report(object.name.name(), Report::Absent)
        }
        _ => {}
    }
}

pub async fn keep_resyncing(state: &State) -> Infallible {
    let period = state.options.resync_period;
    if period.is_zero() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(period.max(SHORTEST_RESYNC_PERIOD)).await;
        state.update(|ledger| ledger.resync(Instant::now()));
        state.metrics.resync_rounds.inc();
    }
}
