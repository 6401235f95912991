use super::*;

const OTHER: &str = "other";

fn low(name: &str, node: &str) -> PodFacts {
    PodFacts {
        node: Some(node.into()),
        phase: Phase::Running,
        ..pod(name, 4)
    }
}

fn urgent(cpu: u32) -> PodFacts {
    PodFacts {
        priority: 10,
        ..pod("urgent", cpu)
    }
}

fn nominated(pod: &PodFacts) -> PodFacts {
    PodFacts {
        nominated: Some(NODE.into()),
        ..pod.clone()
    }
}

fn zones_of_four(free: [u32; 2], pods: &str) -> Nrt {
    let zones = free.map(|cpu| format!("cpu={cpu}/4"));
    Nrt {
        fingerprint: Some(fingerprint(pods)),
        ..nrt("pod", &[&zones[0], &zones[1]])
    }
}

/// `a` and `b` fill `worker`, and `c` and `d` fill `other`.
fn full(unbound: &PodFacts) -> Ledger {
    let pods = [
        low("a", NODE),
        low("b", NODE),
        low("c", OTHER),
        low("d", OTHER),
        unbound.clone(),
    ];
    let mut ledger = started("", zones_of_four([0, 0], "ns/a ns/b"), &pods);
    ledger.handle_report(OTHER, Report::Valid(zones_of_four([0, 0], "ns/c ns/d")));
    ledger
}

impl Ledger {
    /// Offers `worker` alone, and returns why `other` is barred.
    fn bar(&mut self, pod: &PodFacts, now: Instant) -> Option<Bar> {
        let offers = || {
            [Offer {
                node: NODE,
                allocatable: None,
            }]
            .into_iter()
        };
        let verdicts = self.filter(pod, offers(), now);
        let mut bars = self.bar_preemption(pod, offers(), &verdicts, now);
        assert!(bars.iter().all(|(node, _)| **node == *OTHER));
        bars.pop().map(|(_, bar)| bar)
    }

    /// Whether `a` may go from `worker`, and `c` from `other`.
    fn approve(&mut self, pod: &PodFacts, now: Instant) -> Vec<bool> {
        let candidates = [(NODE, "a"), (OTHER, "c")].map(|(node, victim)| Candidate {
            node,
            victims: [victim].into_iter().collect(),
        });
        self.approve_preemption(pod, &candidates, now)
    }

    fn warnings(&mut self) -> usize {
        self.take_notices()
            .iter()
            .filter(|notice| matches!(notice, Notice::PreemptedUnasked { .. }))
            .count()
    }
}

#[test]
fn no_second_node_is_preempted_on_however_late_the_watch_or_the_report_is() {
    let (pod, now) = (urgent(4), Instant::now());
    let mut ledger = full(&pod);
    assert_eq!(ledger.approve(&pod, now), [true, true]);
    assert_eq!(ledger.approve(&pod, now + SECOND), [false, false]);
    ledger.handle_pod(&nominated(&pod));
    ledger.handle_pod_gone(&low("a", NODE));
    for minutes in [1, 6, 11] {
        let now = now + minutes * 60 * SECOND;
        assert_eq!(ledger.bar(&pod, now), Some(Bar::AwaitsReport));
        ledger.handle_pod(&pod);
        ledger.expire(now);
    }
    assert_eq!(ledger.warnings(), 0);
    ledger.report(zones_of_four([4, 0], "ns/b"));
    assert_eq!(
        (ledger.retried(), ledger.offer(&pod)),
        (vec!["urgent".into()], Ok(()))
    );
}

#[test]
fn a_claimed_node_is_held_against_pods_that_do_not_outrank_the_claimant_until_that_is_bound() {
    let (claimant, now) = (urgent(4), Instant::now());
    let mut ledger = full(&nominated(&claimant));
    ledger.handle_pod_gone(&low("a", NODE));
    ledger.report(zones_of_four([4, 0], "ns/b"));
    let shared = PodFacts {
        demand: demand(&["cpu=1"]),
        ..pod("shared", 1)
    };
    assert_eq!(
        (ledger.offer(&shared), ledger.census().claimed),
        (Err(Rejection::Claimed), 1)
    );
    let equal = PodFacts {
        priority: 10,
        ..pod("equal", 1)
    };
    assert_eq!(
        ledger.begin_bind(&equal, NODE, now),
        Err(Rejection::Claimed)
    );
    assert_eq!(ledger.approve(&equal, now), [false, true]);
    assert_eq!(
        ledger.offer(&PodFacts {
            priority: 11,
            ..pod("higher", 1)
        }),
        Ok(())
    );
    assert_eq!(
        ledger.offer(&PodFacts {
            demand: demand(&[""]),
            ..pod("idle", 1)
        }),
        Ok(())
    );

    ledger.run(&claimant);
    assert_eq!(
        (ledger.retried(), ledger.census().claimed),
        (vec!["shared".into()], 0)
    );
}

#[test]
fn a_claim_lapses_once_its_node_is_neither_nominated_nor_offered() {
    let (claimant, now) = (urgent(4), Instant::now());
    let mut ledger = full(&nominated(&claimant));
    ledger.expire(now);
    ledger.handle_pod(&claimant);
    for (seconds, claimed) in [(1000, 1), (1359, 1), (1360, 0)] {
        ledger.expire(now + seconds * SECOND);
        assert_eq!(ledger.census().claimed, claimed, "{seconds}");
    }
    ledger.handle_pod(&nominated(&claimant));
    assert_eq!(ledger.census().claimed, 1);
    ledger.handle_pod(&PodFacts {
        terminating: true,
        ..nominated(&claimant)
    });
    assert!(ledger.preemptors.is_empty() && ledger.census().claimed == 0);
}

#[test]
fn after_a_preemption_whose_room_was_taken_only_a_scheduler_that_asks_gets_another() {
    for (asks, bar) in [(true, None), (false, Some(Bar::WasInVain))] {
        let (pod, now) = (urgent(4), Instant::now());
        let mut ledger = full(&pod);
        if asks {
            ledger.approve(&pod, now);
        }
        ledger.handle_pod(&nominated(&pod));
        ledger.handle_pod_gone(&low("a", NODE));
        ledger.handle_pod_gone(&low("b", NODE));
        for thief in ["x", "y"] {
            ledger.handle_pod(&foreign(thief, "cpu=2 memory=1", Phase::Running));
        }
        let now = now + 60 * SECOND;
        assert_eq!(ledger.bar(&pod, now), Some(Bar::AwaitsReport));
        assert_eq!(ledger.warnings(), usize::from(!asks));
        ledger.report(zones_of_four([2, 2], "ns/x ns/y"));
        ledger.expire(now);
        assert_eq!(ledger.retried(), ["urgent"]);
        assert_eq!(
            (ledger.bar(&pod, now), ledger.census().claimed),
            (bar, usize::from(!asks))
        );
    }
}

#[test]
fn a_pod_waits_a_bounded_time_for_room_that_only_kube_scheduler_has_seen() {
    let (pod, now) = (urgent(4), Instant::now());
    let mut ledger = full(&pod);
    assert_eq!(ledger.bar(&pod, now), Some(Bar::AwaitsReport));
    ledger.expire(now + 179 * SECOND);
    assert!(ledger.retried().is_empty());
    ledger.expire(now + 180 * SECOND);
    assert_eq!(ledger.retried(), ["urgent"]);
    assert_eq!(ledger.bar(&pod, now + 180 * SECOND), None);
}

#[test]
fn a_hopeless_node_is_barred_only_for_a_pod_that_could_preempt_there() {
    let (wide, now) = (urgent(6), Instant::now());
    let mut ledger = full(&wide);
    assert_eq!(ledger.bar(&wide, now), Some(Bar::Hopeless));
    assert_eq!(ledger.approve(&wide, now), [false, false]);
    assert_eq!(
        ledger.bar(
            &PodFacts {
                may_preempt: false,
                ..wide.clone()
            },
            now
        ),
        None
    );
    assert_eq!(ledger.bar(&pod("ordinary", 6), now), None);
    ledger.handle_report(OTHER, Report::Absent);
    assert_eq!(
        (ledger.bar(&wide, now), ledger.approve(&wide, now)),
        (None, vec![false, true])
    );
}

#[test]
fn a_victim_that_no_report_has_counted_gives_back_its_reservation() {
    let (pod, now) = (urgent(4), Instant::now());
    let mut ledger = started("", zones_of_four([0, 4], "ns/b"), &[low("b", NODE)]);
    ledger.handle_pod(&low("a", NODE));
    assert!(ledger.approve(&pod, now)[0]);
    ledger.expire(now + 10 * SECOND);
    assert!(ledger.preemptors.is_empty(), "the watch never showed it");
}
