mod preemption;

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::{
    model::{Fingerprint, Nrt, Phase, fixtures::*},
    options::tests::options,
};

const NODE: &str = "worker";
const SECOND: Duration = Duration::from_secs(1);

/// An NRT with this many CPUs free in its two zones, made while these pods were there.
fn report(cpus: [u32; 2], pods: &str) -> Nrt {
    let zones = cpus.map(|cpu| format!("cpu={cpu} memory=1Ti"));
    Nrt {
        fingerprint: Some(fingerprint(pods)),
        ..nrt("pod", &[&zones[0], &zones[1]])
    }
}

fn pod(name: &str, cpu: u32) -> PodFacts {
    facts(json!({
        "metadata": {"namespace": "ns", "name": name, "uid": name},
        "spec": {"schedulerName": "topo-aware-scheduler", "containers": [container(&format!("cpu={cpu} memory=1Gi"))]},
    }))
}

fn on_node(pod: &PodFacts, phase: Phase) -> PodFacts {
    PodFacts {
        node: Some(NODE.into()),
        phase,
        ..pod.clone()
    }
}

fn foreign(name: &str, request: &str, phase: Phase) -> PodFacts {
    PodFacts {
        scheduler: "other".into(),
        demand: demand(&[request]),
        ..on_node(&pod(name, 1), phase)
    }
}

fn started(flags: &str, nrt: Nrt, pods: &[PodFacts]) -> Ledger {
    let mut ledger = Ledger::new(Arc::new(options(flags)));
    ledger.handle_node(NODE, Some(allocatable("")));
    ledger.report(nrt);
    for pod in pods {
        ledger.handle_pod(pod);
    }
    ledger.start();
    ledger
}

fn empty(flags: &str) -> Ledger {
    started(flags, report([8, 8], ""), &[])
}

impl Ledger {
    fn report(&mut self, nrt: Nrt) {
        self.handle_report(NODE, Report::Valid(nrt));
    }

    fn offer(&mut self, pod: &PodFacts) -> Result<(), Rejection> {
        self.filter(
            pod,
            [Offer {
                node: NODE,
                allocatable: None,
            }]
            .into_iter(),
            Instant::now(),
        )[0]
    }

    /// The most CPUs that a pod could get. `None` on a stale or malformed node.
    fn largest(&self) -> Option<u32> {
        let node = &self.nodes[NODE];
        let check =
            |cpu| Filter::new(&pod("probe", cpu).demand).check(node.room(), node.allocatable());
        (check(1) != Err(Rejection::InvalidData))
            .then(|| (1..=16).rfind(|&cpu| check(cpu).is_ok()).unwrap_or(0))
    }

    fn bind(&mut self, pod: &PodFacts, outcome: Outcome, now: Instant) {
        self.begin_bind(pod, NODE, now).unwrap();
        self.finish_bind(&pod.uid, NODE, outcome, now);
    }

    fn run(&mut self, pod: &PodFacts) {
        self.bind(pod, Outcome::Bound, Instant::now());
        self.handle_pod(&on_node(pod, Phase::Running));
    }

    fn retried(&mut self) -> Vec<String> {
        let name = |notice| {
            if let Notice::Retry(pod) = notice {
                Some(pod.name().to_owned())
            } else {
                None
            }
        };
        self.take_notices().into_iter().filter_map(name).collect()
    }
}

#[test]
fn a_reservation_is_taken_from_every_zone_once_and_lasts_until_a_report_matches() {
    let (mut ledger, a, b) = (
        started("", report([8, 6], ""), &[]),
        pod("a", 5),
        pod("b", 1),
    );
    ledger.bind(&a, Outcome::Bound, Instant::now());
    ledger.run(&a);
    ledger.run(&b);
    assert_eq!(ledger.largest(), Some(2));
    ledger.handle_pod_gone(&on_node(&a, Phase::Running));
    assert_eq!(ledger.largest(), Some(2));
    ledger.handle_pod_gone(&on_node(&b, Phase::Running));
    assert_eq!(ledger.largest(), Some(8));
}

#[test]
fn a_node_resyncs_as_soon_as_its_report_or_its_pods_agree() {
    let (mut ledger, a, b) = (empty(""), pod("a", 5), pod("b", 5));
    ledger.run(&a);
    assert_eq!((ledger.largest(), ledger.census().dirty), (Some(3), 1));
    ledger.report(report([3, 8], "ns/a"));
    assert_eq!((ledger.largest(), ledger.census().dirty), (Some(8), 0));

    ledger.bind(&b, Outcome::Bound, Instant::now());
    ledger.report(report([3, 3], "ns/a ns/b"));
    ledger.handle_pod(&on_node(&b, Phase::Pending));
    assert_eq!(ledger.census().reservations, 1);
    ledger.handle_pod(&on_node(&b, Phase::Running));
    assert_eq!(
        (ledger.largest(), ledger.census().reservations),
        (Some(3), 0)
    );
}

#[test]
fn a_report_may_list_the_first_few_pending_pods_and_they_stay_reserved() {
    let pods = ["first", "second", "third"].map(|name| on_node(&pod(name, 1), Phase::Pending));
    for (listed, largest) in [
        ("", Some(5)),
        ("ns/first", Some(5)),
        ("ns/first ns/second ns/third", Some(5)),
        ("ns/first ns/gone", None),
    ] {
        assert_eq!(
            started("", report([8, 8], listed), &pods).largest(),
            largest,
            "{listed}"
        );
    }
}

#[test]
fn an_admitted_pod_that_is_still_pending_is_reserved_only_if_the_report_does_not_list_it() {
    let starting = |name, cpu, time: &str| PodFacts {
        start_time: Some(time.into()),
        ..on_node(&pod(name, cpu), Phase::Starting)
    };
    let pods = [
        starting("new", 2, "2026-01-02T00:00:00Z"),
        starting("stuck", 8, "2026-01-01T00:00:00Z"),
    ];
    let mut ledger = started("", report([0, 8], "ns/stuck"), &pods);
    assert_eq!(ledger.largest(), Some(6));
    ledger.handle_pod(&on_node(&pods[0], Phase::Running));
    assert_eq!(ledger.largest(), Some(6));
    ledger.report(report([0, 6], "ns/stuck ns/new"));
    assert_eq!(
        (ledger.largest(), ledger.census().reservations),
        (Some(6), 0)
    );
}

#[test]
fn what_an_init_container_needs_beyond_the_apps_is_deducted_from_their_zone_for_the_pods_life() {
    let spec = json!({"initContainers": [container("cpu=5 memory=1")], "containers": [container("cpu=3 memory=1")]});
    let greedy = PodFacts {
        demand: demand_with(spec),
        ..on_node(&pod("greedy", 1), Phase::Running)
    };
    for (other_zone, largest) in [("cpu=2", 3), ("cpu=8", 8)] {
        let nrt = Nrt {
            fingerprint: Some(fingerprint("ns/greedy")),
            ..nrt("pod", &["cpu=5/8", other_zone])
        };
        assert_eq!(
            started("", nrt, std::slice::from_ref(&greedy)).largest(),
            Some(largest)
        );
    }
}

#[test]
fn a_pod_that_replaces_one_of_its_name_is_reserved_until_a_later_report_or_until_none_is_due() {
    for reports in [true, false] {
        let (old, now) = (on_node(&pod("web", 5), Phase::Running), Instant::now());
        let mut ledger = started("", report([8, 3], "ns/web"), std::slice::from_ref(&old));
        ledger.handle_pod_gone(&old);
        ledger.run(&PodFacts {
            uid: "new".into(),
            ..pod("web", 5)
        });
        ledger.resync(now);
        assert_eq!(ledger.largest(), Some(3));
        if reports {
            ledger.report(report([3, 8], "ns/web"));
        } else {
            ledger.resync(now + 120 * SECOND);
        }
        assert_eq!(ledger.largest(), Some(8));
    }
}

#[test]
fn a_reservation_has_the_sidecars_and_no_shared_cpus() {
    let containers = [container("cpu=2 memory=1"), container("cpu=1500m memory=1")];
    let spec = json!({"initContainers": [sidecar("cpu=3 memory=1")], "containers": containers, "overhead": {"cpu": 1}});
    let mut ledger = empty("");
    ledger.run(&PodFacts {
        demand: demand_with(spec),
        ..pod("a", 1)
    });
    ledger.run(&PodFacts {
        demand: demand(&["cpu=2"]),
        ..pod("burstable", 1)
    });
    assert_eq!(ledger.largest(), Some(3));
}

#[test]
fn a_pod_that_has_left_may_have_freed_a_zone_that_misleads_an_init_container() {
    let by_container = |cpus: [&str; 2], pods| Nrt {
        fingerprint: Some(fingerprint(pods)),
        ..nrt("container", &cpus)
    };
    let old = on_node(&pod("old", 2), Phase::Running);
    let mut ledger = started(
        "",
        by_container(["cpu=0/2", "cpu=8"], "ns/old"),
        std::slice::from_ref(&old),
    );
    let spec = json!({"initContainers": [container("cpu=1 memory=1")], "containers": [container("cpu=6 memory=1")]});
    let tied = PodFacts {
        demand: demand_with(spec),
        ..pod("tied", 1)
    };
    assert_eq!(ledger.offer(&tied), Ok(()));
    ledger.handle_pod_gone(&old);
    assert_eq!(
        (ledger.offer(&tied), ledger.largest()),
        (Err(Rejection::Container), Some(8))
    );
}

#[test]
fn memory_that_is_left_in_a_group_of_zones_goes_to_no_other_pod() {
    let zones = ["memory=0/8Gi", "memory=6Gi/8Gi"];
    let nrt = Nrt {
        fingerprint: Some(fingerprint("ns/f")),
        ..nrt_with("restricted", "pod", &zones, |_, _| None)
    };
    for (request, verdict) in [
        ("cpu=1 memory=10Gi", Err(Rejection::Pod)),
        ("cpu=1 memory=8Gi", Ok(())),
    ] {
        let mut ledger = started("", nrt.clone(), &[foreign("f", request, Phase::Running)]);
        assert_eq!(ledger.offer(&pod("small", 1)), verdict);
    }
}

#[test]
fn a_new_policy_is_taken_unchecked_but_keeps_open_reservations() {
    let mut reconfigured = report([8, 16], "ns/unknown");
    reconfigured.settings.most_zones = 16;
    for (flags, largest) in [("", 11), ("--resync-scope OnlyResources", 3)] {
        let mut ledger = empty(flags);
        ledger
            .begin_bind(&pod("a", 5), NODE, Instant::now())
            .unwrap();
        ledger.report(reconfigured.clone());
        assert_eq!(ledger.largest(), Some(largest), "{flags}");
    }
}

#[test]
fn the_method_decides_which_pods_a_fingerprint_covers() {
    let pods = [
        on_node(&pod("whole", 1), Phase::Running),
        foreign("shared", "cpu=1", Phase::Running),
    ];
    for (method, declared, annotation, expected) in [
        ("Autodetect", false, false, "ns/whole ns/shared"),
        ("Autodetect", true, false, "ns/whole"),
        ("Autodetect", true, true, "ns/whole ns/shared"),
        ("All", true, false, "ns/whole ns/shared"),
        ("OnlyExclusiveResources", false, false, "ns/whole"),
        ("OnlyExclusiveResources", false, true, "ns/whole ns/shared"),
    ] {
        for covered in ["ns/whole", "ns/whole ns/shared"] {
            let mut nrt = report([8, 8], covered);
            (
                nrt.fingerprints_exclusive_pods,
                nrt.fingerprint_is_annotation,
            ) = (declared, annotation);
            let ledger = started(&format!("--resync-method {method}"), nrt, &pods);
            assert_eq!(
                ledger.largest().is_some(),
                covered == expected,
                "{method} {declared} {annotation}"
            );
        }
    }
}

#[test]
fn the_detection_mode_decides_which_foreign_pods_are_reserved() {
    for (mode, expected) in [
        ("All", [1, 1]),
        ("OnlyExclusiveResources", [0, 1]),
        ("None", [0, 0]),
    ] {
        let reserved = ["cpu=1", "cpu=1 memory=1Gi"].map(|request| {
            let mut ledger = empty(&format!("--foreign-pods-detect {mode}"));
            ledger.handle_pod(&foreign("f", request, Phase::Running));
            ledger.census().reservations
        });
        assert_eq!(reserved, expected, "{mode}");
    }
}

#[test]
fn a_foreign_pod_holds_room_from_its_binding_until_a_report_shows_it_gone() {
    let (mut ledger, pod) = (empty(""), |phase| foreign("f", "cpu=5 memory=1Gi", phase));
    for phase in [Phase::Pending, Phase::Starting, Phase::Running] {
        ledger.handle_pod(&pod(phase));
        assert_eq!(ledger.largest(), Some(3));
    }
    ledger.report(report([3, 7], "ns/f"));
    assert_eq!(ledger.largest(), Some(7));
    ledger.handle_pod_gone(&pod(Phase::Running));
    assert_eq!(ledger.largest(), Some(7));
    ledger.report(report([8, 8], ""));
    assert_eq!(ledger.largest(), Some(8));
}

#[test]
fn a_pod_that_arrives_without_a_bind_is_reserved() {
    for phase in [Phase::Pending, Phase::Running] {
        let mut ledger = empty("");
        ledger.handle_pod(&on_node(&pod("a", 5), phase));
        assert_eq!(ledger.largest(), Some(3));
    }
}

/// Two zones of 8 CPUs, and no fingerprint.
fn unsigned(cpus: [u32; 2]) -> Nrt {
    let zones = cpus.map(|cpu| format!("cpu={cpu}/8"));
    Nrt {
        fingerprint: None,
        ..nrt("pod", &[&zones[0], &zones[1]])
    }
}

#[test]
fn a_node_without_a_usable_fingerprint_is_reported_once_and_resyncs_by_its_amounts() {
    for fingerprint in [None, Some(Fingerprint::received("x".into()))] {
        let report = |cpus| Nrt {
            fingerprint: fingerprint.clone(),
            ..unsigned(cpus)
        };
        let mut ledger = started("", report([8, 8]), &[]);
        ledger.run(&pod("a", 2));
        ledger.run(&pod("b", 3));
        ledger.report(report([6, 8]));
        assert_eq!(ledger.largest(), Some(3));
        ledger.report(report([3, 8]));
        assert_eq!(
            (ledger.largest(), ledger.census().without_fingerprint),
            (Some(8), 1)
        );

        // The amounts agree again, but the report is older than the pod.
        ledger.handle_pod_gone(&on_node(&pod("b", 3), Phase::Running));
        ledger.run(&pod("c", 3));
        assert_eq!(ledger.largest(), Some(5));
        let warnings = ledger
            .take_notices()
            .into_iter()
            .filter(|n| matches!(n, Notice::Unsigned { .. }));
        assert_eq!(warnings.count(), 1);
    }
}

#[test]
fn without_a_fingerprint_or_amounts_that_agree_a_reservation_ends_when_the_exporter_has_had_time() {
    let (mut ledger, now) = (started("", unsigned([8, 8]), &[]), Instant::now());
    ledger.run(&pod("a", 4));
    ledger.report(unsigned([3, 8]));
    ledger.resync(now);
    ledger.run(&pod("b", 2));
    ledger.offer(&pod("waits", 6)).unwrap_err();
    for (seconds, largest, retried) in [
        (119, 2, 0),
        (120, 6, 1),
        (125, 6, 0),
        (244, 6, 0),
        (245, 8, 0),
    ] {
        ledger.resync(now + seconds * SECOND);
        assert_eq!(
            (ledger.largest(), ledger.retried().len()),
            (Some(largest), retried),
            "{seconds}"
        );
    }
}

#[test]
fn an_open_reservation_survives_the_loss_of_the_nrt() {
    for lost in [Report::Absent, Report::Malformed] {
        let mut ledger = empty("");
        ledger.bind(&pod("a", 5), Outcome::Bound, Instant::now());
        ledger.handle_report(NODE, lost);
        ledger.report(report([8, 8], ""));
        assert_eq!(ledger.largest(), Some(3));
    }
}

#[test]
fn without_a_cache_the_latest_nrt_is_read_and_nothing_is_reserved() {
    let mut ledger = started("--resync-period 0", report([8, 8], "ns/unknown"), &[]);
    ledger.run(&pod("a", 5));
    ledger.handle_pod(&foreign("f", "cpu=1", Phase::Running));
    assert_eq!(ledger.largest(), Some(8));
    ledger.offer(&pod("b", 9)).unwrap_err();
    ledger.report(report([9, 2], "ns/unknown"));
    assert_eq!(
        (ledger.largest(), ledger.retried()),
        (Some(9), vec!["b".into()])
    );
}

#[test]
fn the_refusal_of_one_bind_does_not_release_what_another_holds() {
    let (mut ledger, a, now) = (empty(""), pod("a", 5), Instant::now());
    ledger.begin_bind(&a, NODE, now).unwrap();
    ledger.bind(&a, Outcome::Refused, now);
    assert_eq!(ledger.largest(), Some(3));
    ledger.finish_bind("a", NODE, Outcome::Unknown, now);
    ledger.bind(&a, Outcome::Refused, now);
    assert_eq!(ledger.largest(), Some(3));
}

#[test]
fn a_fresh_read_settles_a_bind_in_doubt() {
    let (a, now) = (pod("a", 5), Instant::now());
    let elsewhere = PodFacts {
        node: Some("other".into()),
        ..a.clone()
    };
    let successor = PodFacts {
        uid: "new".into(),
        ..on_node(&a, Phase::Pending)
    };
    // `web` is in no report, so nothing that is closed is dropped before the last one.
    for (found, at_once, after_resync) in [
        (Some(a.clone()), 8, 8),
        (Some(elsewhere), 8, 8),
        (Some(on_node(&a, Phase::Running)), 3, 3),
        (Some(on_node(&a, Phase::Finished)), 3, 8),
        (Some(successor), 3, 8),
        (None, 3, 8),
    ] {
        let mut ledger = empty("");
        ledger.handle_pod(&foreign("web", "cpu=1", Phase::Running));
        ledger.bind(&a, Outcome::Unknown, now);
        assert!(ledger.inquiries(now).is_empty());
        let inquiry = ledger.inquiries(now + SECOND).pop().unwrap();
        ledger.settle(&inquiry, found.as_ref(), now + SECOND);
        assert_eq!(ledger.largest(), Some(at_once), "{found:?}");
        ledger.report(report([8, 8], "ns/web"));
        assert_eq!(ledger.largest(), Some(after_resync), "{found:?}");
    }
}

#[test]
fn a_read_from_before_the_latest_bind_settles_nothing() {
    let (mut ledger, a, now) = (empty(""), pod("a", 5), Instant::now());
    ledger.bind(&a, Outcome::Unknown, now);
    let inquiry = ledger.inquiries(now + SECOND).pop().unwrap();
    ledger.bind(&a, Outcome::Unknown, now + SECOND);
    ledger.settle(&inquiry, Some(&a), now + SECOND);
    assert_eq!(ledger.largest(), Some(3));
}

#[test]
fn only_a_bound_pod_that_the_watch_never_shows_is_asked_about() {
    let (mut ledger, now) = (empty(""), Instant::now());
    ledger.bind(&pod("seen", 1), Outcome::Bound, now);
    ledger.bind(&pod("missed", 1), Outcome::Bound, now);
    ledger.handle_pod(&on_node(&pod("seen", 1), Phase::Pending));
    let asked: Vec<String> = ledger
        .inquiries(now + 60 * SECOND)
        .iter()
        .map(|i| i.pod.to_string())
        .collect();
    assert_eq!(asked, ["ns/missed"]);
}

#[test]
fn a_pod_is_retried_once_when_a_node_that_turned_it_away_would_accept_it() {
    let mut ledger = started("", report([2, 2], ""), &[pod("never-offered", 1)]);
    for (name, cpu) in [("small", 4), ("large", 8), ("deleted", 4), ("placed", 4)] {
        ledger.offer(&pod(name, cpu)).unwrap_err();
    }
    ledger.handle_pod_gone(&pod("deleted", 4));
    ledger.handle_pod(&PodFacts {
        node: Some("other".into()),
        ..pod("placed", 4)
    });
    ledger.report(report([2, 4], ""));
    assert_eq!(ledger.retried(), ["small"]);
    ledger.report(report([2, 8], ""));
    assert_eq!(ledger.retried(), ["large"]);
    assert!(ledger.retry("small").unwrap() < ledger.retry("large").unwrap());
}

#[test]
fn a_pod_is_retried_whatever_made_the_room() {
    let (a, b, now) = (pod("a", 5), pod("b", 5), Instant::now());
    let mut ledger = empty("");
    ledger.begin_bind(&a, NODE, now).unwrap();
    assert_eq!(ledger.begin_bind(&b, NODE, now), Err(Rejection::Pod));
    ledger.finish_bind("a", NODE, Outcome::Refused, now);
    assert_eq!(ledger.retried(), ["b"]);

    ledger
        .offer(&PodFacts {
            demand: demand(&["a/nic=1"]),
            ..pod("device", 1)
        })
        .unwrap_err();
    ledger.handle_node(NODE, Some(allocatable("a/nic=1")));
    assert_eq!(ledger.retried(), ["device"]);

    ledger.handle_report(NODE, Report::Malformed);
    assert_eq!(ledger.offer(&a), Err(Rejection::InvalidData));
    ledger.handle_report(NODE, Report::Absent);
    assert_eq!(ledger.retried(), ["a"]);
}

#[test]
fn pods_found_unschedulable_before_the_start_are_retried() {
    let stuck = |name| PodFacts {
        unschedulable: true,
        ..pod(name, 1)
    };
    let pods = [
        stuck("stuck"),
        pod("new", 1),
        PodFacts {
            scheduler: "other".into(),
            ..stuck("theirs")
        },
    ];
    let mut ledger = started("", report([8, 8], ""), &pods);
    assert_eq!(ledger.retried(), ["stuck"]);
    // kube-scheduler may record the last process's verdict only now.
    ledger.handle_pod(&stuck("new"));
    ledger.handle_pod(&stuck("newer"));
    assert_eq!(ledger.retried(), ["new"]);
}

#[test]
fn nothing_is_kept_of_nodes_and_pods_that_are_gone() {
    let (mut ledger, a, now) = (empty(""), pod("a", 5), Instant::now());
    ledger.run(&a);
    ledger.offer(&pod("never-watched", 9)).unwrap_err();
    ledger.handle_report(NODE, Report::Absent);
    assert!(ledger.retry("never-watched").is_some());
    ledger.handle_node(NODE, None);
    ledger.handle_pod_gone(&on_node(&a, Phase::Running));
    ledger.expire(now + 600 * SECOND);
    assert!(ledger.nodes.is_empty() && ledger.retry("never-watched").is_none());
}

/// A kubelet that picks any fitting zone, with watches that lag at random, lost replies and restarts.
#[test]
fn no_order_of_events_gets_a_pod_bound_that_the_kubelet_cannot_place() {
    enum Event {
        Pod(PodFacts),
        Gone(PodFacts),
    }
    let mut admitted = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut ledger, mut now, mut free) = (empty(""), Instant::now(), [8, 8]);
        let (mut sending, mut pending, mut running) =
            (vec![], vec![], Vec::<(PodFacts, u32, usize)>::new());
        let (mut events, mut reports) = (
            std::collections::VecDeque::new(),
            std::collections::VecDeque::new(),
        );
        let mut exported = report(free, "");
        for step in 0..400 {
            now += SECOND / 4;
            match rng.u8(..20) {
                0..4 => {
                    let cpu = rng.u32(1..=6);
                    let pod = pod(&format!("p{step}"), cpu);
                    if ledger.begin_bind(&pod, NODE, now).is_ok() {
                        sending.push((pod, cpu));
                    }
                }
                4..7 if !sending.is_empty() => {
                    let (pod, cpu) = sending.swap_remove(rng.usize(..sending.len()));
                    let stored = rng.u8(..4) > 0;
                    let answer = if stored {
                        Outcome::Bound
                    } else {
                        Outcome::Refused
                    };
                    ledger.finish_bind(
                        &pod.uid,
                        NODE,
                        if rng.bool() { answer } else { Outcome::Unknown },
                        now,
                    );
                    if stored {
                        events.push_back(Event::Pod(on_node(&pod, Phase::Pending)));
                        pending.push((on_node(&pod, Phase::Pending), cpu));
                    }
                }
                7..9 if !pending.is_empty() => {
                    let (pod, cpu) = pending.swap_remove(rng.usize(..pending.len()));
                    let fitting: Vec<usize> = (0..2).filter(|&zone| free[zone] >= cpu).collect();
                    let zone = rng
                        .choice(fitting)
                        .unwrap_or_else(|| panic!("seed {seed}, step {step}"));
                    free[zone] -= cpu;
                    admitted += 1;
                    let pod = on_node(
                        &pod,
                        if rng.bool() {
                            Phase::Starting
                        } else {
                            Phase::Running
                        },
                    );
                    events.push_back(Event::Pod(pod.clone()));
                    running.push((pod, cpu, zone));
                }
                9 if !running.is_empty() => {
                    let (pod, cpu, zone) = running.swap_remove(rng.usize(..running.len()));
                    free[zone] += cpu;
                    events.push_back(Event::Gone(pod));
                }
                10 | 11 => {
                    let names: Vec<String> = running
                        .iter()
                        .map(|(pod, ..)| pod.name.to_string())
                        .collect();
                    exported = report(free, &names.join(" "));
                    reports.push_back(exported.clone());
                }
                12..15 => match events.pop_front() {
                    Some(Event::Pod(pod)) => ledger.handle_pod(&pod),
                    Some(Event::Gone(pod)) => ledger.handle_pod_gone(&pod),
                    None => {}
                },
                15..18 => reports
                    .pop_front()
                    .into_iter()
                    .for_each(|nrt| ledger.report(nrt)),
                what => {
                    let stored = pending
                        .iter()
                        .map(|(pod, _)| pod)
                        .chain(running.iter().map(|(pod, ..)| pod));
                    let stored: Vec<PodFacts> = stored.cloned().collect();
                    if what == 19 && rng.u8(..4) == 0 {
                        ledger = started("", exported.clone(), &stored);
                        sending.clear();
                        events.clear();
                        reports.clear();
                    }
                    ledger.resync(now);
                    for inquiry in ledger.inquiries(now) {
                        ledger.settle(
                            &inquiry,
                            stored.iter().find(|pod| pod.name == inquiry.pod),
                            now,
                        );
                    }
                }
            }
        }
    }
    assert!(admitted > 300, "only {admitted} pods ran");
}

#[test]
fn a_pending_foreign_pod_with_a_device_is_reserved_even_if_it_is_seen_before_the_nrt() {
    let mut ledger = Ledger::new(Arc::new(options(
        "--foreign-pods-detect OnlyExclusiveResources",
    )));
    let holder = foreign("holder", "example.com/nic=1", Phase::Pending);
    ledger.handle_node(NODE, Some(allocatable("example.com/nic=1")));
    ledger.handle_pod(&holder);
    ledger.report(Nrt {
        fingerprint: Some(fingerprint("")),
        ..nrt("pod", &["cpu=8 example.com/nic=1"])
    });
    ledger.start();
    let rival = PodFacts {
        demand: holder.demand.clone(),
        ..pod("rival", 1)
    };
    assert!(
        ledger
            .offer(&rival)
            .is_err_and(|rejection| rejection != Rejection::InvalidData)
    );
}
