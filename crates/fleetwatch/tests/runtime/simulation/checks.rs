//! The guarantees that are about behaviour, and not about what the clusters hold.

use std::time::{Duration, Instant};

use fleetwatch::prometheus::TextEncoder;
use fleetwatch_testenv::{Fault, Match, Request, try_audit};
use serde_json::json;
use tokio::time::sleep;

use super::{
    operator::NAMESPACE,
    replica::{CLUSTERS, HUB, MEMBERS, Mode},
    users::widget,
    world::{PIN, World},
};
use crate::support::{config_map, config_map_path};

fn lasting_writes() -> Match {
    Match::any().writes().filter(|write| {
        !matches!(
            write.resource(),
            "leases" | "events" | "selfsubjectaccessreviews"
        )
    })
}

impl World {
    fn requests_of_all(&self, matching: &Match) -> usize {
        self.replicas
            .iter()
            .flat_map(|replica| &replica.proxies)
            .map(|proxy| proxy.count(matching))
            .sum()
    }

    pub async fn check_isolation(&mut self) {
        let [healthy, hanging] = MEMBERS;
        let hangs: Vec<_> = self
            .replicas
            .iter()
            .map(|it| it.proxies[hanging].inject(Match::any(), Fault::hang()))
            .collect();
        // More than the controller has workers.
        for number in 0..4 {
            self.hub()
                .apply(widget(&format!("widget-{number}"), "isolated"))
                .await;
        }
        sleep(Duration::from_secs(3)).await;
        let copy = self.clusters[healthy]
            .get_opt(&config_map_path(NAMESPACE, "widget-3"))
            .await
            .unwrap_or_default();
        assert_eq!(
            copy["data"]["value"], "isolated",
            "G6: a hanging member held up another"
        );
        drop(hangs);
        self.settle(Duration::from_secs(4)).await;
        self.check_model().await;
    }

    pub async fn check_rest(&mut self) {
        let activity = || {
            (
                self.notes.lock().unwrap().runs,
                self.requests_of_all(&lasting_writes()),
            )
        };
        let before = activity();
        self.hub()
            .apply(config_map(
                NAMESPACE,
                "input-unread",
                json!({}),
                json!({"value": "1"}),
            ))
            .await;
        for proxy in self.replicas.iter().flat_map(|replica| &replica.proxies) {
            proxy.expire_watches(Match::watch("configmaps"));
        }
        // Without Leases to renew, a long rest costs nothing.
        sleep(Duration::from_secs(if self.mode == Mode::Alone {
            600
        } else {
            20
        }))
        .await;
        assert_eq!(activity(), before, "G5: it ran or wrote at rest");
        for running in self.replicas.iter().flat_map(|replica| &replica.running) {
            try_audit(running)
                .await
                .unwrap_or_else(|error| panic!("G1: {error}"));
        }
    }

    /// Each write comes from the replica that last wrote its name into the Lease for that cluster.
    pub fn check_one_writer(&self) {
        if self.mode == Mode::Alone || self.notes.lock().unwrap().was_restored {
            return;
        }
        for (cluster, name) in CLUSTERS.iter().enumerate() {
            let is_its_lease = |lease: &Request| match self.mode {
                Mode::Shards if cluster != HUB => {
                    lease.name().starts_with(&format!("sim-member-{name}-"))
                }
                _ => lease.name() == "sim",
            };
            let mut holders: Vec<(Instant, Option<usize>)> = Vec::new();
            for (replica, proxies) in self.replicas.iter().map(|it| &it.proxies).enumerate() {
                for write in proxies[HUB].requests_matching(Match::write("leases")) {
                    let has_holder = write.json()["spec"]["holderIdentity"]
                        .as_str()
                        .is_some_and(|it| !it.is_empty());
                    if is_its_lease(&write) && write.status().is_some_and(|code| code < 300) {
                        // A term begins with the reply to a take, and has to end before the release is sent.
                        if has_holder {
                            holders.extend(write.finished_at().map(|at| (at, Some(replica))));
                        } else {
                            holders.push((write.received_at(), None));
                        }
                    }
                }
            }
            holders.sort();
            // Each shard writes its own reports to the hub.
            let fenced = if self.mode == Mode::Shards {
                Match::write("configmaps")
            } else {
                lasting_writes()
            };
            for (replica, proxies) in self.replicas.iter().map(|it| &it.proxies).enumerate() {
                for write in proxies[cluster].requests_matching(&fenced) {
                    let holder = holders
                        .iter()
                        .rfind(|(since, holder)| {
                            *since < write.received_at()
                                || (*since == write.received_at() && holder.is_some())
                        })
                        .and_then(|it| it.1);
                    assert_eq!(
                        holder,
                        Some(replica),
                        "G7: replica {replica} sent {write:?} to {name}"
                    );
                }
            }
        }
    }

    pub async fn check_secrets(&self) {
        let mut told: Vec<_> = self.notes.lock().unwrap().errors.iter().cloned().collect();
        told.push(
            self.hub()
                .get("/apis/events.k8s.io/v1/events")
                .await
                .to_string(),
        );
        for running in self.replicas.iter().flat_map(|replica| &replica.running) {
            told.push(
                TextEncoder::new()
                    .encode_to_string(&running.metrics().gather())
                    .unwrap(),
            );
        }
        for text in told {
            assert!(
                !text.contains(PIN) && !text.contains("secret-pin"),
                "G9: a Secret is quoted in {text}"
            );
        }
    }

    pub async fn check_nothing_is_left(&mut self) {
        let [staying, leaving] = MEMBERS;
        self.list([staying].into());
        sleep(Duration::from_secs(1)).await;
        for replica in &mut self.replicas {
            assert_eq!(
                replica.proxies[leaving].in_flight(Match::any()),
                0,
                "G8: a member that left is watched"
            );
            replica.running.take().unwrap().shutdown().await.unwrap();
        }
        sleep(Duration::from_secs(1)).await;
        assert_eq!(
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            0,
            "G8: tasks outlive a manager"
        );
    }
}
