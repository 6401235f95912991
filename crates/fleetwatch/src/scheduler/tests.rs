use super::{outcome::Failure, *};
use super::{
    outcome::{Abort, Outcome},
    tracker::Dependencies,
    wake::Wake,
};
use crate::{ClusterName, ObjectName};

const SECOND: Duration = Duration::from_secs(1);

fn key(name: &str) -> Key {
    Key {
        cluster: ClusterName::home(),
        object: Some(ObjectName::cluster_scoped(name)),
    }
}

/// One worker, with these keys queued.
fn scheduler(names: &[&str], now: Instant) -> Scheduler<()> {
    let backoff = Backoff {
        first: SECOND,
        longest: 64 * SECOND,
    };
    let policy = Policy {
        workers: 1,
        backoff,
        pause_after_write: None,
    };
    let mut scheduler = Scheduler::new(policy, Arc::default(), fastrand::Rng::with_seed(1));
    scheduler.queue.open_cluster(&ClusterName::home());
    for name in names {
        scheduler.insert(&key(name), || ());
        scheduler.handle_wake(&key(name), Wake::because(Reason::Started), now);
    }
    scheduler
}

fn failed(abort: Option<Abort>) -> Outcome {
    Outcome::Failed(Failure {
        message: String::new(),
        terminal: false,
        routine: false,
        retry_after: Duration::ZERO,
        abort,
    })
}

impl Scheduler<()> {
    fn start_next(&mut self, now: Instant) -> (Key, Vec<Reason>) {
        let Some(Action::Start(key)) = self.poll(now) else {
            panic!("no key is due")
        };
        let reasons = self.start(&key, now).unwrap().1.reasons;
        assert_eq!(self.poll(now), None);
        (key, reasons)
    }

    fn end(&mut self, key: &Key, outcome: Outcome, was_retry: bool, now: Instant) -> bool {
        let dependencies = Dependencies::default();
        self.finish(
            key,
            End {
                outcome,
                was_retry,
                dependencies,
                echoes: Vec::new(),
                depth: 0,
                requeue_after: None,
            },
            now,
        )
    }
}

#[test]
fn only_retries_lengthen_the_backoff() {
    for (was_retry, least, most) in [(true, 8, 16), (false, 0, 1)] {
        let now = Instant::now();
        let mut scheduler = scheduler(&["a"], now);
        for _ in 0..5 {
            scheduler.handle_wake(&key("a"), Wake::because(Reason::Fleet), now);
            scheduler.start_next(now);
            scheduler.end(&key("a"), failed(None), was_retry, now);
        }
        let due = scheduler.queue.next_timer().unwrap();
        assert!((now + least * SECOND..=now + most * SECOND).contains(&due));
        assert_eq!(scheduler.start_next(due).1, [Reason::Retry]);
    }
}

#[test]
fn a_key_whose_object_has_gone_is_over_unless_it_was_woken_meanwhile() {
    let now = Instant::now();
    let mut scheduler = scheduler(&["a"], now);
    scheduler.start_next(now);
    scheduler.handle_wake(&key("a"), Wake::because(Reason::Fleet), now);
    assert!(!scheduler.end(&key("a"), Outcome::Absent, false, now));
    assert_eq!(scheduler.start_next(now).1, [Reason::Fleet]);
    assert!(scheduler.end(&key("a"), Outcome::Absent, false, now));
}

#[test]
fn a_timeout_is_no_progress_and_any_other_end_is() {
    let began = Instant::now();
    let mut scheduler = scheduler(&["a", "b", "c"], began);
    for (seconds, outcome, since) in [
        (0, failed(Some(Abort::Timeout)), 0),
        (10, failed(None), 0),
        (20, Outcome::Succeeded, 20),
    ] {
        let now = began + seconds * SECOND;
        let (key, _) = scheduler.start_next(now);
        assert_eq!(scheduler.saturated_since, Some(began + since * SECOND));
        scheduler.end(&key, outcome, false, now);
    }
}
