use super::*;
use crate::ObjectName;

const SECOND: Duration = Duration::from_secs(1);

fn key(cluster: &str, name: impl ToString) -> Key {
    Key {
        cluster: cluster.into(),
        object: Some(ObjectName::cluster_scoped(&name.to_string())),
    }
}

fn queue(workers: usize, clusters: &[&str]) -> (Queue, Instant) {
    let mut queue = Queue::new(workers);
    for cluster in clusters {
        queue.open_cluster(&(*cluster).into());
    }
    (queue, Instant::now())
}

fn start_all(queue: &mut Queue, now: Instant) -> Vec<Key> {
    std::iter::from_fn(|| queue.poll(now))
        .map(|(Action::Start(key) | Action::Resume(key))| key)
        .collect()
}

fn park_all(queue: &mut Queue, now: Instant) -> Vec<Key> {
    let mut parked = Vec::new();
    while let Some(Action::Start(key)) = queue.poll(now) {
        queue.handle_park(&key);
        parked.push(key);
    }
    parked
}

#[test]
fn many_wakes_make_one_run_and_a_running_key_does_not_start_again() {
    let (mut queue, now) = queue(4, &["a"]);
    let one = key("a", 1);
    for priority in [Priority::Low, Priority::Normal, Priority::Normal] {
        queue.handle_wake(&one, priority, now);
    }
    assert_eq!(start_all(&mut queue, now).len(), 1);
    queue.handle_wake(&one, Priority::Normal, now);
    assert_eq!(queue.poll(now), None);
    queue.handle_finish(
        &one,
        Next {
            dirty: true,
            ..Next::default()
        },
        now,
    );
    assert_eq!(start_all(&mut queue, now), [one]);
}

#[test]
fn fresh_changes_go_first_without_starving_the_backlog() {
    let (mut queue, now) = queue(100, &["a"]);
    (0..2).for_each(|n| queue.handle_wake(&key("a", format!("old{n}")), Priority::Low, now));
    (0..20).for_each(|n| queue.handle_wake(&key("a", n), Priority::Normal, now));
    let order = start_all(&mut queue, now);
    let position = |name| order.iter().position(|started| *started == key("a", name));
    assert_eq!((position("old0"), position("old1")), (Some(7), Some(15)));
}

#[test]
fn a_lane_gets_its_share_while_another_holds_every_worker() {
    let (mut queue, now) = queue(8, &["sick", "healthy"]);
    (0..50).for_each(|n| queue.handle_wake(&key("sick", n), Priority::Normal, now));
    assert_eq!(start_all(&mut queue, now).len(), 8);
    (0..50).for_each(|n| queue.handle_wake(&key("healthy", n), Priority::Normal, now));
    assert_eq!(
        start_all(&mut queue, now),
        (0..4).map(|n| key("healthy", n)).collect::<Vec<_>>()
    );
}

#[test]
fn a_parked_run_frees_its_worker_and_resumes_before_new_ones() {
    let (mut queue, now) = queue(1, &["a"]);
    (0..3).for_each(|n| queue.handle_wake(&key("a", n), Priority::Normal, now));
    assert_eq!(start_all(&mut queue, now), [key("a", 0)]);
    queue.handle_park(&key("a", 0));
    assert_eq!(start_all(&mut queue, now), [key("a", 1)]);
    queue.handle_unpark(&key("a", 0));
    assert_eq!(queue.poll(now), None);
    queue.handle_finish(&key("a", 1), Next::default(), now);
    assert_eq!(queue.poll(now), Some(Action::Resume(key("a", 0))));
}

#[test]
fn a_wake_overtakes_a_timer_but_not_a_hold() {
    for (hold, starts_at_once) in [(None, true), (Some(SECOND), false)] {
        let (mut queue, now) = queue(1, &["a"]);
        let one = key("a", 1);
        queue.handle_wake(&one, Priority::Normal, now);
        queue.poll(now);
        queue.handle_finish(
            &one,
            Next {
                dirty: false,
                timer: Some((SECOND * 60, Priority::Low)),
                hold,
            },
            now,
        );
        assert_eq!(
            (queue.poll(now), queue.next_timer()),
            (None, Some(now + SECOND * 60))
        );
        queue.handle_wake(&one, Priority::Normal, now);
        assert_eq!(queue.poll(now).is_some(), starts_at_once);
        assert_eq!(queue.poll(now + SECOND).is_some(), !starts_at_once);
        assert_eq!(queue.next_timer(), None);
    }
}

#[test]
fn a_closed_cluster_only_queues_and_a_removed_one_leaves_nothing() {
    let (mut queue, now) = queue(1, &[]);
    (0..2).for_each(|n| queue.handle_wake(&key("a", n), Priority::Normal, now));
    assert_eq!(queue.poll(now), None);
    queue.open_cluster(&"a".into());
    assert_eq!(start_all(&mut queue, now), [key("a", 0)]);
    (0..2).for_each(|n| queue.forget(&key("a", n)));
    queue.remove_cluster(&"a".into());
    assert_eq!(
        (queue.load(), queue.clusters.len(), queue.turns.len()),
        ((0, 0), 0, 0)
    );
}

#[test]
fn clusters_that_have_used_their_share_are_not_visited_until_a_worker_is_free() {
    let names: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    let (mut queue, now) = queue(4, &names.iter().map(String::as_str).collect::<Vec<_>>());
    for (name, number) in names.iter().flat_map(|name| [(name, 1), (name, 2)]) {
        queue.handle_wake(&key(name, number), Priority::Normal, now);
    }
    let mut running = start_all(&mut queue, now);
    let mut finished = 0;
    while let Some(done) = running.pop() {
        queue.handle_finish(&done, Next::default(), now);
        assert_eq!(queue.turns.len(), 1);
        running.extend(start_all(&mut queue, now));
        assert_eq!(queue.running(), running.len());
        finished += 1;
    }
    assert_eq!((finished, queue.active, queue.at_share.len()), (6000, 0, 0));
}

#[test]
fn a_cluster_gets_a_larger_share_when_another_has_no_more_work() {
    let (mut queue, now) = queue(6, &["hanging", "a", "b"]);
    let mut wake = |cluster, count| {
        (0..count)
            .for_each(|number| queue.handle_wake(&key(cluster, number), Priority::Normal, now));
        start_all(&mut queue, now).len()
    };
    assert_eq!([wake("hanging", 6), wake("a", 1), wake("b", 5)], [6, 1, 2]);
    queue.handle_finish(&key("a", 0), Next::default(), now);
    assert_eq!(start_all(&mut queue, now), [key("b", 2)]);
}

#[test]
fn a_fleet_shares_one_limit_on_parked_runs_and_each_cluster_keeps_a_few() {
    let (mut queue, now) = (Queue::new(16), Instant::now());
    let add = |queue: &mut Queue, cluster: &str, keys: usize| {
        queue.open_cluster(&cluster.into());
        for number in 0..keys {
            queue.handle_wake(&key(cluster, number), Priority::Normal, now);
        }
    };
    for cluster in 0..100 {
        add(&mut queue, &cluster.to_string(), 100);
    }
    let mut parked = park_all(&mut queue, now);
    assert_eq!(parked.len(), MAX_PARKED);
    add(&mut queue, "late", 100);
    assert_eq!(park_all(&mut queue, now).len(), FEW_PARKED);

    // The late cluster's own runs go on waiting, and still its other keys start once there is room.
    let mut late = 0;
    while !parked.is_empty() {
        for key in parked {
            queue.handle_finish(&key, Next::default(), now);
        }
        parked = park_all(&mut queue, now);
        late += parked
            .extract_if(.., |key| key.cluster.as_str() == "late")
            .count();
    }
    assert_eq!((late, queue.load()), (100 - FEW_PARKED, (0, 100)));
}

#[test]
fn a_backlog_whose_runs_all_wait_starts_slowly_and_holds_up_no_fresh_change() {
    let (mut queue, mut now) = queue(1, &["a"]);
    (0..2000).for_each(|n| queue.handle_wake(&key("a", n), Priority::Low, now));
    assert_eq!(park_all(&mut queue, now).len(), MANY_PARKED + 1);
    queue.handle_wake(&key("a", "fresh"), Priority::Normal, now);
    assert_eq!(park_all(&mut queue, now), [key("a", "fresh")]);
    queue.handle_finish(&key("a", "fresh"), Next::default(), now);
    for _ in 0..100 {
        let [healthy] = &start_all(&mut queue, now)[..] else {
            panic!("a run that ends makes room for one")
        };
        queue.handle_finish(healthy, Next::default(), now);
    }

    while let Some(timer) = queue.next_timer() {
        assert_eq!(timer, now + BACKLOG_PAUSE);
        now = timer;
        assert!(park_all(&mut queue, now).len() <= 1);
    }
    assert_eq!(queue.running(), MAX_PARKED_PER_CLUSTER);
}
