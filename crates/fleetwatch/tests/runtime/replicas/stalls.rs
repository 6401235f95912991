//! Leases and probes while the runtime's threads are blocked or a controller's workers hang.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fleetwatch::{Index, Replicas, Running, prelude::*};
use fleetwatch_testenv::eventually;
use tokio::runtime::{Builder, Runtime};

use super::{beside, brisk, copied, copier, leads, patient, renewals};
use crate::{
    fixture::{Fixture, Valued},
    observe::{Scrape, get, listening},
    support::manager,
};

/// A point at which user code blocks its thread for as long as the test holds the lock.
struct Blockage {
    lock: Mutex<()>,
    arrivals: AtomicUsize,
}

impl Blockage {
    const fn new() -> Self {
        Self {
            lock: Mutex::new(()),
            arrivals: AtomicUsize::new(0),
        }
    }

    fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        drop(self.lock.lock());
    }

    async fn wait_for_arrival(&self) {
        eventually("the thread to be blocked", async || {
            self.arrivals.load(SeqCst) > 0
        })
        .await;
    }
}

/// A manager on a runtime with a single thread, apart from the test's.
struct Apart(Running, Option<Runtime>);

impl Apart {
    async fn start(manager: Manager) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        Self(
            runtime
                .spawn(listening(manager).start())
                .await
                .unwrap()
                .unwrap(),
            Some(runtime),
        )
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        self.1.take().unwrap().shutdown_background();
    }
}

fn of(f: &Fixture) -> Manager {
    manager(f.proxy.config(), &f.namespace).0
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock blocks another runtime")]
async fn renewals_and_probes_go_on_while_a_reconciler_or_an_index_blocks_the_only_thread() {
    static BLOCKAGE: Blockage = Blockage::new();
    static SLOW: Index<Valued> = Index::new(|_| {
        BLOCKAGE.pass();
        Vec::new()
    });
    for in_an_index in [false, true] {
        let f = Fixture::new().await;
        f.put_parent("a", "1").await;
        let blocked = BLOCKAGE.lock.lock().unwrap();
        BLOCKAGE.arrivals.store(0, SeqCst);
        let reconcile = move |_: Object<Valued>, cx: Context| async move {
            if !in_an_index {
                BLOCKAGE.pass();
            }
            cx.list::<Valued>()
                .namespace(cx.own_namespace())
                .indexed(&SLOW, "x")
                .await
                .map(drop)
        };
        let controller = Controller::per_object_in("c", f.parents(), reconcile);
        let leader = Apart::start(
            of(&f)
                .replicas(patient(Replicas::leader_elect()))
                .add(controller),
        )
        .await;
        BLOCKAGE.wait_for_arrival().await;

        renewals(&f, 5).await;
        assert_eq!(
            [
                get(&leader.0, "/healthz").await,
                get(&leader.0, "/readyz").await
            ],
            ["200 ok\n"; 2]
        );
        // A scrape takes each kind's lock, so it shows that the index is built outside that.
        Scrape::when(&leader.0, "the blockage", |it| {
            it.value("fleetwatch_runtime_blocked_seconds") > 0.0
        })
        .await;
        assert!(leader.0.is_leader());
        drop(blocked);
    }
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock blocks another runtime")]
async fn a_leader_whose_threads_stay_blocked_says_so_and_gives_way_until_they_are_free() {
    let (first, blockage) = (Fixture::new().await, Arc::new(Blockage::new()));
    let (second, in_run) = (beside(&first), blockage.clone());
    let blocked = blockage.lock.lock().unwrap();
    let controller = Controller::per_object_in(
        "copier",
        first.parents(),
        move |_: Object<Valued>, _: Context| {
            in_run.pass();
            async { Ok::<_, Error>(()) }
        },
    );
    let impatient = of(&first).tune(|tuning| tuning.stall_timeout(Duration::from_secs(2)));
    let stalled = Apart::start(
        impatient
            .replicas(brisk(Replicas::leader_elect()))
            .add(controller),
    )
    .await;
    let standby = second
        .start_with(|it| {
            it.replicas(brisk(Replicas::leader_elect()))
                .add(copier(&second))
        })
        .await;
    assert!(stalled.0.is_leader());

    first.put_parent("a", "1").await;
    copied(&first, "a", "1").await;
    assert!(!stalled.0.is_leader());
    for probe in ["/healthz", "/readyz"] {
        let answer = get(&stalled.0, probe).await;
        assert!(
            answer.starts_with("503") && answer.contains("every thread of the runtime"),
            "{answer}"
        );
    }

    drop(blocked);
    standby.running.shutdown().await.unwrap();
    leads(&stalled.0, true).await;
    assert_eq!(get(&stalled.0, "/healthz").await, "200 ok\n");
}

#[tokio::test]
async fn a_controller_whose_workers_all_hang_is_named_and_its_leader_gives_way() {
    let first = Fixture::new().await;
    let second = beside(&first);
    for name in ["a", "b", "c", "d"] {
        first.put_parent(name, "1").await;
    }
    let start = |name: &'static str, replicas: Option<Replicas>| {
        let hang = |_: Object<Valued>, _: Context| std::future::pending::<Result<()>>();
        let controller = Controller::per_object_in(name, first.parents(), hang)
            .workers(2)
            .timeout(Duration::from_millis(500))
            .backoff(Duration::from_millis(1), Duration::from_millis(1));
        first.start_with(move |manager| {
            let manager =
                listening(manager).tune(|tuning| tuning.stall_timeout(Duration::from_secs(2)));
            replicas
                .into_iter()
                .fold(manager, Manager::replicas)
                .add(controller)
        })
    };
    let alone = start("hanging", None).await;
    let leader = start("copier", Some(patient(Replicas::leader_elect()))).await;
    let _standby = second
        .start_with(|it| {
            it.replicas(patient(Replicas::leader_elect()))
                .add(copier(&second))
        })
        .await;

    eventually("the probe to fail", async || {
        get(&alone, "/healthz")
            .await
            .contains("all 2 workers of hanging")
    })
    .await;
    assert!(
        Scrape::of(&alone)
            .await
            .value("fleetwatch_controller_stalled_seconds{controller=hanging}")
            > 2.0
    );
    copied(&first, "a", "1").await;
    assert!(!leader.is_leader());
}
