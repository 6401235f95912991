//! One history: three clusters, one or two replicas, and a seeded sequence of what befalls them.

use std::{collections::BTreeSet, time::Duration};

use fleetwatch_testenv::{ControlPlane, Injection, try_wait_until_at_rest};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    faults::{Backup, Lasting},
    model::Model,
    operator::{ELSEWHERE, NAMESPACE, SharedNotes},
    replica::{CLUSTERS, HUB, MEMBERS, Mode, Replica},
};
use crate::{
    fixture::{widget_crd, widgets},
    support::{config_map, refuse_streamed_lists},
};

pub const PIN: &str = "c2VjcmV0LXBpbg==";

pub struct World {
    pub random: fastrand::Rng,
    pub mode: Mode,
    pub clusters: Vec<ControlPlane>,
    pub replicas: Vec<Replica>,
    pub notes: SharedNotes,
    pub model: Model,
    pub faults: Vec<Lasting>,
    pub backups: Vec<Backup>,
    began: Instant,
    happened: BTreeSet<&'static str>,
    verbose: bool,
    _paging: Vec<Injection>,
}

pub struct History {
    pub happened: BTreeSet<&'static str>,
    /// Every request of every replica, with its time.
    pub requests: Vec<String>,
}

impl World {
    pub async fn new(seed: u64, verbose: bool) -> Self {
        let (mut random, mut clusters) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _ in CLUSTERS {
            let builder = ControlPlane::builder()
                .in_memory()
                .seed(seed)
                .controller_manager(["garbagecollector"]);
            let cluster = builder.start().await.unwrap();
            for name in [NAMESPACE, ELSEWHERE] {
                cluster
                    .create("/api/v1/namespaces", json!({"metadata": {"name": name}}))
                    .await;
            }
            clusters.push(cluster);
        }
        let hub = &clusters[HUB];
        hub.install_crds([widget_crd(widgets().group())]).await;
        hub.apply(config_map(
            NAMESPACE,
            "target",
            json!({}),
            json!({"parent-0": "original"}),
        ))
        .await;
        let secret = json!({"metadata": {"name": "secret"}, "data": {"pin": PIN}});
        hub.create(&format!("/api/v1/namespaces/{NAMESPACE}/secrets"), secret)
            .await;

        let mode = random
            .choice([Mode::Alone, Mode::Alone, Mode::Leader, Mode::Shards])
            .unwrap();
        let replicas: Vec<_> = (0..if mode == Mode::Alone { 1 } else { 2 })
            .map(|_| Replica::new(&clusters))
            .collect();
        let proxies = replicas.iter().flat_map(|replica| &replica.proxies);
        let _paging = proxies
            .filter(|_| random.bool())
            .map(refuse_streamed_lists)
            .collect();
        Self {
            random,
            mode,
            clusters,
            replicas,
            notes: SharedNotes::default(),
            model: Model::default(),
            faults: Vec::new(),
            backups: Vec::new(),
            began: Instant::now(),
            happened: BTreeSet::new(),
            verbose,
            _paging,
        }
    }

    pub fn hub(&self) -> &ControlPlane {
        &self.clusters[HUB]
    }

    pub fn note(&mut self, what: &'static str, details: impl std::fmt::Debug) {
        self.happened.insert(what);
        if self.verbose {
            println!("{:>10.3?} {what} {details:?}", self.began.elapsed());
        }
    }

    pub async fn play(mut self) -> History {
        crate::support::show_log();
        self.note("start", self.mode);
        for _ in 0..6 {
            self.change_something().await;
        }
        self.start_replicas().await;
        for _ in 0..self.random.usize(10..50) {
            if self.random.usize(..3) == 0 {
                self.break_something().await;
            } else {
                self.change_something().await;
            }
            let pause = self
                .random
                .choice([0, 0, 1, 3, 10, 30, 200, 1000, 5000])
                .unwrap();
            sleep(Duration::from_millis(pause)).await;
            self.lift_faults(Some(Instant::now())).await;
        }
        self.lift_faults(None).await;
        self.list(MEMBERS.into());
        self.start_replicas().await;
        self.settle(Duration::from_secs(25)).await;
        self.check_model().await;

        self.change_inputs_as_they_are_first_read().await;
        self.settle(Duration::from_secs(4)).await;
        self.check_model().await;
        // With no fault and no restart to run a key again, a missed change stays missed.
        for _ in 0..2 {
            for _ in 0..self.random.usize(1..5) {
                self.change_something().await;
                sleep(Duration::from_millis(self.random.u64(..8))).await;
            }
            self.settle(Duration::from_secs(4)).await;
            self.check_model().await;
        }
        self.check_isolation().await;
        self.check_rest().await;
        self.check_one_writer();
        self.check_secrets().await;
        self.check_nothing_is_left().await;
        History {
            requests: self.requests(),
            happened: self.happened,
        }
    }

    pub async fn start_replicas(&mut self) {
        for replica in &mut self.replicas {
            if replica.running.is_none() {
                replica.start(self.mode, &self.notes).await;
            }
        }
    }

    pub fn list(&mut self, members: BTreeSet<usize>) {
        for replica in &self.replicas {
            replica.listed.send_replace(members.clone());
        }
    }

    /// Waits until the replicas have been at rest at both ends of a `period`, and have run nothing in it.
    pub async fn settle(&mut self, period: Duration) {
        let (deadline, mut quiet_at) = (Instant::now() + Duration::from_secs(1800), None);
        loop {
            let mut unrest = None;
            for running in self
                .replicas
                .iter()
                .map(|replica| replica.running.as_ref().unwrap())
            {
                unrest = unrest.or(try_wait_until_at_rest(running, Duration::from_millis(100))
                    .await
                    .err());
            }
            let has_leader = self
                .replicas
                .iter()
                .flat_map(|replica| &replica.running)
                .any(|it| it.is_leader());
            let runs = (unrest.is_none() && has_leader).then(|| self.notes.lock().unwrap().runs);
            if runs.is_some() && runs == quiet_at {
                return self.note("at rest", ());
            }
            assert!(Instant::now() < deadline, "G5: never at rest: {unrest:?}");
            quiet_at = runs;
            sleep(period).await;
        }
    }

    fn requests(&self) -> Vec<String> {
        let proxies = self.replicas.iter().flat_map(|replica| &replica.proxies);
        let mut all: Vec<_> = proxies.flat_map(|proxy| proxy.requests()).collect();
        all.sort_by_key(|request| request.received_at());
        let line = |request: &fleetwatch_testenv::Request| {
            let (at, body) = (
                request.received_at() - self.began.into_std(),
                String::from_utf8_lossy(request.body()),
            );
            format!("{at:?} {request:?} {body}")
        };
        all.iter().map(line).collect()
    }
}
