//! One repetition of a scenario, with one kind of trouble.

use std::{
    any::Any,
    collections::BTreeSet,
    fmt,
    future::pending,
    ops::Deref,
    panic::{AssertUnwindSafe, Location, resume_unwind},
    time::{Duration, Instant},
};

use fleetwatch::{Handle, Manager};
use futures::FutureExt;
use parking_lot::Mutex;

use super::{
    at_rest::{poll_until_none, unrest},
    trial_cluster::{TrialCluster, lasting_writes},
    try_audit,
};
use crate::{
    ControlPlane, Crash, Error, Fault, FaultProxy, Injection, Match, Request, Result, Verb,
    error::Context,
    wait::{DEADLINE, Pacer, now},
};

/// Long enough for a write's reply, and the run that it causes, to overtake its event.
const EVENT_DELAY: Duration = Duration::from_millis(150);

#[derive(Clone, PartialEq)]
pub(super) enum Trouble {
    None,
    /// After this many writes to one cluster.
    Crash {
        cluster: usize,
        writes: usize,
    },
    /// Of one resource, or of all.
    LateEvents(Option<String>),
    MissedEvents,
}

/// What a [`Perturbation`](crate::Perturbation) hands to its scenario. It derefs to the [`ControlPlane`].
///
/// Make every change through this, or through its [`client`](ControlPlane::client): that is how the
/// change is compared, and undone before the next repetition.
pub struct Trial {
    /// The home cluster, and then the members.
    pub(super) clusters: Vec<TrialCluster>,
    trouble: Trouble,
    /// Absent during a restart.
    manager: Mutex<Option<Handle>>,
    crash: Mutex<Option<Crash>>,
    event_faults: Mutex<Vec<Injection>>,
    fatal_write: Mutex<Option<Request>>,
    audit_began: Mutex<Option<Instant>>,
}

impl Trial {
    /// Ends a step: waits until the manager is at rest, so that the next step can rely on its work.
    ///
    /// Between a change and this call, the manager may be seeing nothing at all.
    #[track_caller]
    pub fn settle(&self) -> impl Future<Output = ()> + Send {
        let caller = Location::caller();
        async move {
            if let Err(error) = self.try_settle().await {
                // The perturbation run catches this, and says which trouble led to it.
                resume_unwind(Box::new(format!("{caller}: {error}")));
            }
        }
    }

    /// Ends a step whose result the manager may never see. The repetition that misses events goes
    /// straight on, and the others [`settle`](Self::settle). The next step must not rely on the manager.
    #[track_caller]
    pub fn settle_unless_missed(&self) -> impl Future<Output = ()> + Send {
        let settle = self.settle();
        async move {
            if self.trouble != Trouble::MissedEvents {
                settle.await;
            }
        }
    }

    /// A [member](crate::Perturbation::member), through which to make the scenario's changes there.
    ///
    /// # Panics
    ///
    /// If the perturbation has no member of this name.
    pub fn member(&self, name: &str) -> &ControlPlane {
        let member = self
            .clusters
            .iter()
            .find(|cluster| cluster.name.as_deref() == Some(name));
        &member
            .unwrap_or_else(|| panic!("the perturbation has no member {name:?}"))
            .plane
    }

    fn manager_proxies(&self) -> impl Iterator<Item = &FaultProxy> {
        self.clusters.iter().map(|cluster| &cluster.manager_proxy)
    }

    fn total(&self, count: impl Fn(&FaultProxy) -> usize) -> usize {
        self.manager_proxies().map(count).sum()
    }

    pub(super) fn new(
        planes: &[(Option<String>, &ControlPlane)],
        trouble: Trouble,
    ) -> Result<Self> {
        let clusters = planes
            .iter()
            .map(|(name, plane)| TrialCluster::new(name.clone(), plane));
        Ok(Self {
            clusters: clusters.collect::<Result<_>>()?,
            trouble,
            manager: Mutex::default(),
            crash: Mutex::default(),
            event_faults: Mutex::default(),
            fatal_write: Mutex::default(),
            audit_began: Mutex::default(),
        })
    }

    /// Plays the scenario to its final rest, and stops the manager.
    pub(super) async fn play(
        &self,
        build: &dyn Fn(kube::Config) -> Manager,
        scenario: &impl AsyncFn(&Self),
    ) -> Result<()> {
        match &self.trouble {
            Trouble::Crash { cluster, writes } => {
                let proxy = &self.clusters[*cluster].manager_proxy;
                *self.crash.lock() = Some(proxy.crash_after(*writes, lasting_writes()));
            }
            Trouble::LateEvents(resource) => {
                let watches = resource.as_deref().map_or_else(Match::any, Match::watch);
                let delay =
                    |proxy: &FaultProxy| proxy.inject(&watches, Fault::delay_events(EVENT_DELAY));
                *self.event_faults.lock() = self.manager_proxies().map(delay).collect();
            }
            Trouble::None | Trouble::MissedEvents => {}
        }
        let steps = async {
            self.try_settle().await?;
            let played = AssertUnwindSafe(scenario(self)).catch_unwind().await;
            played.map_err(|panic| Error::check(message_of(&*panic)))?;
            self.try_settle().await?;
            let manager = self
                .manager
                .lock()
                .clone()
                .filter(|_| self.trouble == Trouble::None);
            let Some(manager) = manager else {
                return Ok(());
            };
            *self.audit_began.lock() = Some(now());
            try_audit(&manager).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = steps => outcome,
            outcome = self.keep_manager_running(build) => outcome,
        };
        // A write that is still on its way must land before the footprint is taken.
        let mut pacer = Pacer::new(DEADLINE);
        while self.total(|proxy| proxy.in_flight(Match::any().writes())) > 0 {
            pacer.wait_for("the manager's last writes").await?;
        }
        outcome
    }

    async fn keep_manager_running(&self, build: &dyn Fn(kube::Config) -> Manager) -> Result<()> {
        loop {
            let (home, detours) = (
                &self.clusters[0].manager_proxy,
                self.clusters[1..].iter().flat_map(TrialCluster::detours),
            );
            let running = home
                .endpoint
                .admit(build(home.config()), detours.collect())
                .start()
                .await
                .context("start the manager")?;
            if home.count(Match::any()) == 0 {
                return Err(Error::check(
                    "the manager does not use the configuration that its closure was given, so no fault would reach it",
                ));
            }
            *self.manager.lock() = Some(Handle::clone(&running));
            let crashed = async {
                let mut pacer = Pacer::new(DEADLINE);
                while !self.is_cut_off() {
                    pacer.pause().await;
                }
            };
            tokio::select! {
                biased;
                () = crashed => {}
                ended = running.run_until(pending()) => if !self.is_cut_off() {
                    return ended.context("keep the manager running");
                },
            }
            *self.manager.lock() = None;
            *self.fatal_write.lock() = self
                .crash
                .lock()
                .take()
                .and_then(|crash| crash.committed().pop());
        }
    }

    fn is_cut_off(&self) -> bool {
        self.crash.lock().as_ref().is_some_and(Crash::has_happened)
    }

    async fn try_settle(&self) -> Result<()> {
        let misses_events = self.trouble == Trouble::MissedEvents;
        if misses_events {
            self.event_faults.lock().clear();
        }
        poll_until_none(DEADLINE, || self.unrest()).await?;
        if misses_events {
            *self.event_faults.lock() = self
                .manager_proxies()
                .map(|proxy| proxy.miss_events(Match::any()))
                .collect();
        }
        Ok(())
    }

    /// The proxy also shows the writes of tasks, which the manager knows nothing of.
    async fn unrest(&self) -> Vec<String> {
        let manager = self.manager.lock().clone();
        let Some(manager) = manager else {
            return vec!["the manager is starting".into()];
        };
        let writes = self.total(|proxy| proxy.count(lasting_writes()));
        let mut findings = unrest(&manager).await;
        if self.is_cut_off()
            || self.total(|proxy| proxy.in_flight(lasting_writes())) > 0
            || self.total(|proxy| proxy.count(lasting_writes())) > writes
        {
            findings.push("the manager is still writing".into());
        }
        findings
    }

    /// The writes that the scenario caused and the server accepted.
    pub(super) fn manager_writes(&self, cluster: usize) -> Vec<Request> {
        self.clusters[cluster].manager_writes(self.audit_began.lock().unwrap_or_else(now))
    }

    pub(super) fn watched_resources(&self) -> BTreeSet<String> {
        let watches = self
            .manager_proxies()
            .flat_map(|proxy| proxy.requests_matching(Match::any().verb(Verb::Watch)));
        watches.map(|watch| watch.resource().to_owned()).collect()
    }

    /// Completes the words "the run …".
    pub(super) fn describe(&self) -> String {
        match (&self.trouble, &*self.fatal_write.lock()) {
            (Trouble::None, _) => "without any fault".into(),
            (Trouble::Crash { cluster, writes }, Some(write)) => {
                let place = self.clusters[*cluster].place();
                format!(
                    "with a crash after write {writes}{place} ({:?} {})",
                    write.verb(),
                    write.path()
                )
            }
            (Trouble::Crash { writes, .. }, None) => {
                format!("that ended before its crash at write {writes}")
            }
            (Trouble::LateEvents(resource), _) => {
                format!(
                    "with a stale view of {}",
                    resource.as_deref().unwrap_or("everything")
                )
            }
            (Trouble::MissedEvents, _) => "with missed intermediate states".into(),
        }
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("the scenario panicked")
}

impl Deref for Trial {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.clusters[0].plane
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trial({})", self.describe())
    }
}
