//! What goes wrong with the replicas, the network and the clusters.

use std::{any::Any, collections::BTreeSet, time::Duration};

use fleetwatch_testenv::{Crash, Failure, Fault, Injection, Match, Snapshot};
use tokio::time::Instant;

use super::{
    model::Model,
    operator::NAMESPACE,
    replica::{CLUSTERS, HUB, MEMBERS, Mode},
    world::World,
};

/// A fault that lasts until its guard is dropped.
pub struct Lasting {
    guard: Box<dyn Any>,
    what: &'static str,
    replica: usize,
    until: Instant,
}

pub struct Backup {
    cluster: usize,
    snapshot: Snapshot,
    model: Model,
}

impl World {
    pub async fn break_something(&mut self) {
        let replica = self.random.usize(..self.replicas.len());
        let cluster = self
            .random
            .choice([HUB, HUB, MEMBERS[0], MEMBERS[1]])
            .unwrap();
        let place = (replica, CLUSTERS[cluster]);
        match self.random.usize(..24) {
            0..16 => self.break_the_network(replica, cluster),
            16 | 17 => {
                self.note("crash", replica);
                self.replicas[replica].running = None;
                self.start_replicas().await;
            }
            18 => {
                self.note("restart", replica);
                if let Some(running) = self.replicas[replica].running.take() {
                    running.shutdown().await.unwrap();
                }
                self.start_replicas().await;
            }
            19 => {
                self.note("restart of a server", place);
                self.clusters[cluster].compact().await.unwrap();
                self.clusters[cluster].restart_api_server().await.unwrap();
            }
            20 => {
                let listed = MEMBERS.into_iter().filter(|_| self.random.bool()).collect();
                self.note("members", &listed);
                self.model
                    .may_have_leftovers
                    .extend(BTreeSet::from(MEMBERS).difference(&listed));
                self.list(listed);
            }
            _ => self.back_up_or_restore(cluster).await,
        }
    }

    fn break_the_network(&mut self, replica: usize, cluster: usize) {
        let (proxy, random) = (&self.replicas[replica].proxies[cluster], &mut self.random);
        let (writes, times) = (Match::any().writes(), random.usize(1..4));
        let delay = Duration::from_millis(random.choice([5, 50, 500, 4000]).unwrap());
        let watches = random
            .choice([Match::any(), Match::watch("configmaps")])
            .unwrap();
        let (what, guard): (_, Box<dyn Any>) = match random.usize(..14) {
            0 | 1 => (
                "lost replies",
                Box::new(proxy.inject(writes.times(times), Fault::drop_reply())),
            ),
            2 => {
                let failure = random.choice([
                    Failure::new(500),
                    Failure::new(503),
                    Failure::new(429).retry_after(1),
                ]);
                (
                    "refusals",
                    Box::new(proxy.inject(
                        Match::any().times(times * 2),
                        Fault::status(failure.unwrap()),
                    )),
                )
            }
            3 => (
                "slow requests",
                Box::new(proxy.inject(Match::any(), Fault::delay(delay))),
            ),
            4 | 5 => (
                "late events",
                Box::new(proxy.inject(watches, Fault::delay_events(delay))),
            ),
            6 => ("held watches", Box::new(proxy.hold_watches(watches))),
            7 => ("missed events", Box::new(proxy.miss_events(watches))),
            8 => (
                "cut watches",
                Box::new(proxy.cut_watches_inside_event(watches)),
            ),
            9 => ("expired watches", Box::new(proxy.expire_watches(watches))),
            10 => ("refused connections", Box::new(proxy.refuse_connections())),
            // A blackhole hides when a write was sent, which the check of the Leases has to know.
            11 if self.mode == Mode::Alone => ("blackhole", Box::new(proxy.blackhole())),
            11 | 12 => {
                let hanging = random
                    .choice([Match::any(), Match::write("leases")])
                    .unwrap();
                (
                    "hanging requests",
                    Box::new(proxy.inject(hanging, Fault::hang())),
                )
            }
            _ => (
                "crash after a write",
                Box::new(proxy.crash_after(times, Match::write("configmaps"))),
            ),
        };
        let duration = Duration::from_millis(random.choice([20, 500, 5000, 40_000]).unwrap());
        self.faults.push(Lasting {
            guard,
            what,
            replica,
            until: Instant::now() + duration,
        });
        self.note("fault", (what, replica, CLUSTERS[cluster], duration, delay));
    }

    /// Lifts those that are over at this time, or all.
    pub async fn lift_faults(&mut self, now: Option<Instant>) {
        let has_crashed =
            |fault: &Lasting| fault.guard.downcast_ref().is_some_and(Crash::has_happened);
        let is_over =
            |fault: &mut Lasting| now.is_none_or(|now| fault.until <= now) || has_crashed(fault);
        let mut restarts = false;
        for fault in self.faults.extract_if(.., is_over).collect::<Vec<_>>() {
            if has_crashed(&fault)
                || fault
                    .guard
                    .downcast_ref()
                    .is_some_and(|it: &Injection| it.hits() > 0)
            {
                self.note(fault.what, "has struck");
            }
            if has_crashed(&fault) {
                (self.replicas[fault.replica].running, restarts) = (None, true);
            }
        }
        if restarts && now.is_some() {
            self.start_replicas().await;
        }
    }

    async fn back_up_or_restore(&mut self, cluster: usize) {
        let Some(position) = self
            .backups
            .iter()
            .position(|backup| backup.cluster == cluster)
        else {
            self.note("backup", CLUSTERS[cluster]);
            let snapshot = self.clusters[cluster].snapshot().await.unwrap();
            return self.backups.push(Backup {
                cluster,
                snapshot,
                model: self.model.clone(),
            });
        };
        self.note("restore", CLUSTERS[cluster]);
        let backup = self.backups.remove(position);
        let before = self.parents().await;
        // Objects come back, or lose their finalizers, without anyone cleaning up after them.
        self.model.may_have_leftovers.insert(cluster);
        if cluster == HUB {
            self.notes.lock().unwrap().was_restored = true;
            self.model.hand_made = backup.model.hand_made;
            self.model.may_have_leftovers.extend(MEMBERS);
        }
        self.clusters[cluster]
            .restore(&backup.snapshot)
            .await
            .unwrap();
        if cluster == HUB {
            let after = self.parents().await;
            self.model
                .lost
                .extend(before.difference(&after).map(|(name, _)| name.clone()));
        }
    }

    /// The name and the uid of each that has a finalizer.
    async fn parents(&self) -> BTreeSet<(String, String)> {
        let all = self
            .hub()
            .list(&format!(
                "/api/v1/namespaces/{NAMESPACE}/configmaps?labelSelector=role"
            ))
            .await;
        let held = all
            .iter()
            .map(|parent| &parent["metadata"])
            .filter(|metadata| !metadata["finalizers"].is_null());
        held.map(|metadata| {
            (
                metadata["name"].as_str().unwrap().into(),
                metadata["uid"].to_string(),
            )
        })
        .collect()
    }
}
