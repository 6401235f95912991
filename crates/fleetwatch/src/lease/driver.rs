//! Carries out the machine's actions against the server, and publishes the terms that it wins.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{FuturesUnordered, select_all},
};
use k8s_openapi::api::coordination::v1::Lease;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep_until, timeout},
};

use super::{
    HeldLeases, LeaseEvent, LeaseScope, Listing, Replicas, Term,
    action::{Action, Phase},
    claim::{Answer, Candidate, Clocks},
    client::{LeaseClient, Watched, check_rights},
    machine::Machine,
    names::{self, GROUP_LABEL, LeaseName},
    term::Deadline,
};
use crate::{
    Change, ClusterName, Query, Result,
    client::{Client, Environment},
    object::RecordPools,
    util::tasks::Tasks,
};

/// With the default shutdown grace, it fits in the 30 s that a pod gets.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// The way to the task that holds this replica's Leases.
pub(crate) struct Coordinator(watch::Sender<Phase>);

/// What a coordinator works with.
pub(crate) struct CoordinatorConfig<'a> {
    pub replicas: &'a Replicas,
    pub program: &'a str,
    pub namespace: &'a str,
    pub home: &'a Client,
    pub leases: Arc<HeldLeases>,
    pub listing: watch::Receiver<Listing>,
    pub pools: Arc<RecordPools>,
    /// True while the process can do no work, and so has to leave it to the other replicas.
    pub stalled: watch::Receiver<bool>,
}

impl Coordinator {
    /// Returns once a free Lease has been tried for. A leader's caches then load within its term, and so only once.
    pub async fn start(config: CoordinatorConfig<'_>, tasks: &Tasks) -> Result<Self> {
        let CoordinatorConfig {
            replicas,
            program,
            namespace,
            home,
            leases,
            mut listing,
            pools,
            stalled,
        } = config;
        let (name, sharded) = (
            leases.lease_name.clone().unwrap_or_default(),
            replicas.sharded,
        );
        check_rights(home, namespace, &name, sharded).await?;
        let client = LeaseClient::new(home, namespace, replicas.timings, pools, tasks.child());
        let mut watches = vec![
            client
                .watch(Query::all().fields(format!("metadata.name={name}")))
                .await?,
        ];
        if sharded {
            watches.push(
                client
                    .watch(Query::all().matching(format!("{GROUP_LABEL}={name}")))
                    .await?,
            );
        }

        let host = std::env::var("HOSTNAME")
            .ok()
            .filter(|host| !host.is_empty());
        let identity = names::identity(
            host.as_deref().unwrap_or(program),
            home.env.random().u64(..),
            sharded,
        );
        tracing::info!(lease = %format_args!("{namespace}/{name}"), %identity, "joining the replicas");
        let (phase, phases) = watch::channel(Phase::Serving);
        let (tried, has_tried) = oneshot::channel();
        listing.mark_changed();
        let driver = Driver {
            env: home.env.clone(),
            machine: Machine::new(
                &name,
                Candidate {
                    identity,
                    timings: replicas.timings,
                },
                sharded,
            ),
            client: Arc::new(client),
            watches,
            under_way: FuturesUnordered::new(),
            leases,
            deadlines: Default::default(),
            drain_grace: home.tuning.shutdown_grace,
            leader: String::new(),
            stalled,
            stand_aside_for: replicas.timings.lease_duration,
            stands_aside_until: None,
        };
        tasks.spawn(driver.run(phases, listing, tried));
        let _ = has_tried.await;
        Ok(Self(phase))
    }

    /// Keeps the Leases that it has, and takes no more.
    pub fn stop_taking(&self) {
        self.0.send_replace(Phase::Stopping);
    }

    /// Ends every term, and then releases the Leases.
    pub async fn resign(&self) {
        self.0.send_replace(Phase::Resigning);
        if timeout(RELEASE_TIMEOUT, self.0.closed()).await.is_err() {
            tracing::warn!(
                "could not release every Lease; the other replicas take over when they expire"
            );
        }
    }
}

enum Done {
    Answered(LeaseName, Answer),
    Drained(ClusterName, Term),
}

struct Driver {
    env: Arc<Environment>,
    machine: Machine,
    client: Arc<LeaseClient>,
    watches: Vec<Watched>,
    under_way: FuturesUnordered<BoxFuture<'static, Done>>,
    leases: Arc<HeldLeases>,
    /// Of the leader's Lease, and of the replica's own.
    deadlines: (Deadline, Deadline),
    drain_grace: Duration,
    /// The holder that was last logged.
    leader: String,
    stalled: watch::Receiver<bool>,
    /// Giving way drops the runs, which can end the stall at once. Another replica must have had time to take over.
    stand_aside_for: Duration,
    stands_aside_until: Option<Instant>,
}

impl Driver {
    async fn run(
        mut self,
        mut phases: watch::Receiver<Phase>,
        mut listing: watch::Receiver<Listing>,
        tried: oneshot::Sender<()>,
    ) {
        let mut tried = Some(tried);
        loop {
            // The time comes first, so that nothing expires by a time at which its news was already waiting.
            let clocks = Clocks {
                now: Instant::now(),
                wall: self.env.now(),
            };
            while let Some(change) = self.ready_change() {
                self.handle_change(change);
            }
            // All that is ready goes into one poll.
            while let Some(Some(done)) = self.under_way.next().now_or_never() {
                self.handle_done(done);
            }
            let phase = *phases.borrow_and_update();
            let gives_way = self.gives_way(clocks.now);
            self.machine
                .handle_phase(if gives_way { Phase::Resigning } else { phase });
            let actions = self.machine.poll(clocks);
            *self.deadlines.0.lock() = self.machine.held_until(&LeaseScope::Leader);
            *self.deadlines.1.lock() = self.machine.held_until(&LeaseScope::Replica);
            for action in actions {
                self.act(action);
            }
            self.log_leader();
            tried.take_if(|_| !self.machine.is_campaigning());
            if phase == Phase::Resigning && self.machine.has_resigned() {
                return;
            }

            let timer = self
                .machine
                .next_timer(clocks.now)
                .into_iter()
                .chain(self.stands_aside_until)
                .min();
            let mut changes =
                select_all(self.watches.iter_mut().map(|watched| &mut watched.changes));
            tokio::select! {
                biased;
                Some(done) = self.under_way.next() => {
                    drop(changes);
                    self.handle_done(done);
                }
                Ok(()) = listing.changed() => self.machine.handle_listing(&listing.borrow_and_update()),
                Ok(()) = phases.changed() => {}
                Ok(()) = self.stalled.changed() => {}
                Some(change) = changes.next() => {
                    drop(changes);
                    self.handle_change(change);
                }
                () = sleep_until(timer.unwrap_or(clocks.now)), if timer.is_some() => {}
                else => return,
            }
        }
    }

    fn handle_done(&mut self, done: Done) {
        match done {
            Done::Answered(name, answer) => {
                self.machine.handle_answer(&name, answer, Instant::now())
            }
            Done::Drained(member, term) if !term.is_over() => self.machine.handle_drained(&member),
            Done::Drained(..) => {}
        }
    }

    fn gives_way(&mut self, now: Instant) -> bool {
        self.stands_aside_until.take_if(|until| *until <= now);
        if *self.stalled.borrow_and_update() {
            self.stands_aside_until = Some(now + self.stand_aside_for);
        }
        self.stands_aside_until.is_some()
    }

    fn ready_change(&mut self) -> Option<Change<Lease>> {
        // Unconstrained, or the task's budget could make a waiting change look like none.
        let ready = |watched: &mut Watched| {
            tokio::task::unconstrained(watched.changes.next()).now_or_never()?
        };
        self.watches.iter_mut().find_map(ready)
    }

    fn handle_change(&mut self, change: Change<Lease>) {
        let now = Instant::now();
        match change {
            Change::Added(lease) | Change::Updated { new: lease, .. } => {
                self.machine.handle_watched(
                    lease.name(),
                    Some(Arc::new(Lease::clone(&lease))),
                    now,
                );
            }
            Change::Deleted(lease) => self.machine.handle_watched(lease.name(), None, now),
            Change::Undecodable { error, .. } => tracing::warn!("{error}"),
            Change::UndecodableDeleted(_) | Change::Synced => {}
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send(name, request) => {
                let client = self.client.clone();
                self.under_way.push(
                    async move {
                        let answer = client.send(&name, &request).await;
                        Done::Answered(name, answer)
                    }
                    .boxed(),
                );
            }
            Action::Relist => self.watches.iter().for_each(Watched::relist),
            Action::Begin(lease_scope) => {
                let deadline = if lease_scope == LeaseScope::Leader {
                    &self.deadlines.0
                } else {
                    &self.deadlines.1
                };
                match &lease_scope {
                    LeaseScope::Leader => tracing::info!("this replica now leads"),
                    LeaseScope::Replica => tracing::info!("this replica is now one of the shards"),
                    LeaseScope::Member(member) => tracing::debug!(%member, "took this member"),
                }
                self.leases.publish(&LeaseEvent::Began(
                    lease_scope,
                    Term::begin(deadline.clone()),
                ));
            }
            Action::Drain(member) => {
                let (term, grace) = (
                    self.leases.term(&LeaseScope::Member(member.clone())),
                    self.drain_grace,
                );
                self.under_way.push(
                    async move {
                        if timeout(grace, term.during(term.drain())).await.is_err() {
                            tracing::warn!(%member, "the grace for a handover is over; dropping the runs left");
                        }
                        Done::Drained(member, term)
                    }
                    .boxed(),
                );
            }
            Action::End(lease_scope) => {
                self.leases.publish(&LeaseEvent::Ended(lease_scope.clone()));
                match lease_scope {
                    LeaseScope::Leader => tracing::info!("this replica no longer leads"),
                    LeaseScope::Replica => {
                        tracing::info!("this replica is no longer one of the shards")
                    }
                    LeaseScope::Member(member) => tracing::info!(%member, "gave up this member"),
                }
            }
            Action::Elsewhere(members) => {
                self.leases.publish(&LeaseEvent::Elsewhere(members.into()))
            }
        }
    }

    fn log_leader(&mut self) {
        if self.machine.leader() != self.leader {
            self.leader = self.machine.leader().into();
            if !self.leader.is_empty() && self.machine.held_until(&LeaseScope::Leader).is_none() {
                tracing::info!(leader = %self.leader, "standing by");
            }
        }
    }
}
