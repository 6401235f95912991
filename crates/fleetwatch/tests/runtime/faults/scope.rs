//! Informers that merge into one for all namespaces, and split again (G3).

use fleetwatch::{
    Handle, Running,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    kube::ResourceExt,
    prelude::*,
};
use fleetwatch_testenv::{Fault, Grant, Identity, Match, eventually};
use futures::future::join_all;
use serde_json::json;

use super::rig::{Notes, Rig};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

/// A kind that few tests write, since a wide informer sees them all.
const RESOURCE: &str = "poddisruptionbudgets";

fn watches() -> Match {
    Match::watch(RESOURCE).streaming_list(false)
}

fn wide_lists() -> Match {
    Match::list(RESOURCE)
        .namespace("")
        .filter(|list| !list.accept().contains("Partial"))
}

/// A controller for each of nine namespaces, which notes the value that it reads there.
struct Readers {
    rig: Rig<'static>,
    namespaces: Vec<String>,
    seen: Notes<(usize, String)>,
}

impl Readers {
    async fn new() -> Self {
        let rig = Rig::new().await;
        let namespaces = join_all((0..9).map(|_| rig.plane.namespace("scope"))).await;
        let readers = Self {
            rig,
            namespaces,
            seen: Notes::new(),
        };
        join_all((0..9).map(|number| readers.put(number, "first"))).await;
        readers
    }

    async fn put(&self, number: usize, value: &str) {
        let metadata =
            json!({"namespace": self.namespaces[number], "name": "a", "labels": {"value": value}});
        self.rig
            .plane
            .apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata}))
            .await;
    }

    async fn start(&self, token: &str) -> Running {
        let mut manager = self.rig.manager_as(token).0;
        for (number, namespace) in self.namespaces.iter().enumerate() {
            let read = async |cx: Context<(usize, String, Notes<_>)>| {
                let (number, namespace, seen) = cx.state();
                let all = cx
                    .list::<PodDisruptionBudget>()
                    .namespace(namespace)
                    .await?;
                seen.push((
                    *number,
                    all.iter()
                        .map(|one| &*one.labels()["value"])
                        .collect::<String>(),
                ));
                Ok::<_, Error>(())
            };
            let controller = Controller::per_cluster(&format!("reader-{number}"), read);
            manager =
                manager.add_with_state(controller, (number, namespace.clone(), self.seen.clone()));
        }
        let running = manager.start().await.unwrap();
        eventually("the first runs", async || self.seen.all().len() >= 9).await;
        running
    }

    async fn grant_each_namespace(&self, identity: &Identity) {
        join_all(
            self.namespaces
                .iter()
                .map(|namespace| identity.grant([read_all().in_namespace(namespace)])),
        )
        .await;
    }

    /// Checks that the first runs were followed by exactly these.
    async fn assert_later_runs(&self, running: &Running, expected: &[(usize, &str)]) {
        self.rig.assert_recovered(running).await;
        let mut later = self.seen.all().split_off(9);
        later.sort();
        assert_eq!(
            later
                .iter()
                .map(|(number, value)| (*number, &**value))
                .collect::<Vec<_>>(),
            expected
        );
    }
}

fn read_all() -> Grant {
    Grant::new("policy", &[RESOURCE], &["list", "watch"])
}

/// Waits for this many informers of one namespace, and of all.
async fn wait_for_informers(handle: &Handle, narrow: usize, wide: usize) {
    eventually(
        format!("{narrow} narrow and {wide} wide informers"),
        async || {
            let all = handle.home().informers();
            let wide_now = all
                .iter()
                .filter(|informer| informer.namespace.is_none())
                .count();
            if (all.len() - wide_now, wide_now) == (narrow, wide) {
                Ok(())
            } else {
                Err(format!("{all:?}"))
            }
        },
    )
    .await;
}

#[tokio::test]
async fn nine_namespaces_merge_with_no_gap_and_no_spurious_wake() {
    let readers = Readers::new().await;
    let proxy = &readers.rig.proxy;
    let wide_list = proxy.inject(wide_lists(), Fault::hang());
    let running = readers.start(readers.rig.plane.token()).await;
    proxy.wait_for_watches(watches(), 9).await;

    // Only the merge can bring these changes.
    let _held = proxy.hold_watches(watches().filter(|watch| !watch.namespace().is_empty()));
    readers.put(1, "missed").await;
    readers
        .rig
        .plane
        .delete(&format!(
            "/apis/policy/v1/namespaces/{}/{RESOURCE}/a",
            readers.namespaces[2]
        ))
        .await;
    drop(wide_list);
    wait_for_informers(&running, 0, 1).await;
    readers.put(3, "later").await;
    readers
        .assert_later_runs(&running, &[(1, "missed"), (2, ""), (3, "later")])
        .await;
    proxy.wait_for_watches(watches(), 1).await;
}

#[tokio::test]
async fn a_wide_informer_that_is_behind_takes_over_only_once_it_has_caught_up() {
    let readers = Readers::new().await;
    let proxy = &readers.rig.proxy;
    let wide_list = proxy.inject(wide_lists(), Fault::hang_reply());
    let wide_events = proxy.hold_watches(watches().namespace(""));
    let running = readers.start(readers.rig.plane.token()).await;
    proxy
        .wait_for_request(wide_lists().filter(|page| page.status().is_some()))
        .await;

    readers.put(1, "newer").await;
    eventually("the newer value", async || readers.seen.all().len() == 10).await;
    drop(wide_list);
    wait_for_informers(&running, 1, 1).await;
    drop(wide_events);
    wait_for_informers(&running, 0, 1).await;
    readers.assert_later_runs(&running, &[(1, "newer")]).await;
}

#[tokio::test]
async fn informers_stay_apart_when_rbac_forbids_the_wide_one() {
    let readers = Readers::new().await;
    let rig = &readers.rig;
    let identity = rig.plane.identity(&rig.namespace, "reader", []).await;
    readers.grant_each_namespace(&identity).await;
    let running = readers.start(identity.token()).await;

    rig.proxy.wait_for_completion(wide_lists()).await;
    wait_for_informers(&running, 9, 0).await;
    readers.put(8, "later").await;
    readers.assert_later_runs(&running, &[(8, "later")]).await;
    assert_eq!(rig.proxy.count(wide_lists()), 1);
}

#[tokio::test]
async fn a_wide_informer_that_loses_its_permission_splits_again() {
    let readers = Readers::new().await;
    let rig = &readers.rig;
    let identity = rig
        .plane
        .identity(&rig.namespace, "reader", [read_all()])
        .await;
    let running = readers.start(identity.token()).await;
    wait_for_informers(&running, 0, 1).await;
    rig.proxy.wait_for_watches(watches().namespace(""), 1).await;

    identity.revoke().await;
    readers.grant_each_namespace(&identity).await;
    let _held = rig.proxy.hold_watches(watches().namespace(""));
    readers.put(1, "missed").await;
    rig.proxy.cut_watches(watches());
    wait_for_informers(&running, 9, 0).await;
    readers.put(2, "later").await;
    readers
        .assert_later_runs(&running, &[(1, "missed"), (2, "later")])
        .await;
}

#[tokio::test]
async fn eight_namespaces_do_not_widen_and_secrets_never_do() {
    let rig = Rig::new().await;
    let running = rig.start().await;
    let cx = running.context("reader");
    for number in 0..12 {
        cx.get::<Secret>("a")
            .namespace(format!("absent-{number}"))
            .await
            .unwrap();
        cx.get::<ConfigMap>("a")
            .namespace(format!("absent-{}", number % 8))
            .await
            .unwrap();
    }
    rig.proxy.wait_for_watches(Match::any(), 20).await;
    wait_for_informers(&running, 20, 0).await;
    assert_eq!(
        rig.proxy.count(
            Match::any()
                .namespace("")
                .filter(|r| !r.resource().is_empty())
        ),
        0
    );
}

#[tokio::test]
async fn the_403s_of_a_server_that_is_starting_do_not_split_a_wide_informer() {
    let readers = Readers::new().await;
    let proxy = &readers.rig.proxy;
    let running = readers.start(readers.rig.plane.token()).await;
    wait_for_informers(&running, 0, 1).await;
    proxy.wait_for_watches(watches().namespace(""), 1).await;
    let narrow = || proxy.count(Match::list(RESOURCE).filter(|list| !list.namespace().is_empty()));
    let before = narrow();

    let starting = proxy.inject(Match::any().resource(RESOURCE).times(4), Fault::status(403));
    proxy.cut_watches(watches());
    starting.wait_for_hits(4).await;
    readers.put(1, "later").await;
    readers.assert_later_runs(&running, &[(1, "later")]).await;
    assert_eq!(narrow(), before);
}

#[tokio::test]
async fn namespaces_past_the_ninth_wait_for_the_wide_informer_unless_it_fails() {
    let variant = async |refusal: Option<u16>, narrow: usize, wide: usize| {
        let rig = Rig::new().await;
        let wide_list = rig.proxy.inject(wide_lists(), Fault::hang());
        let _refusal = refusal.map(|code| rig.proxy.inject(wide_lists(), Fault::status(code)));
        let running = rig.start().await;
        let query =
            |number| Query::<PodDisruptionBudget>::all().namespace(format!("absent-{number}"));
        let informers: Vec<_> = (0..40)
            .map(|number| running.home().informer(query(number)).unwrap())
            .collect();
        assert_eq!(running.home().informers().len(), 9 + 1);

        drop(wide_list);
        eventually("every read", async || {
            informers.iter().all(|informer| informer.is_synced())
        })
        .await;
        wait_for_informers(&running, narrow, wide).await;
    };
    tokio::join!(
        variant(None, 0, 1),
        variant(Some(403), 40, 0),
        variant(Some(500), 40, 1)
    );
}
