//! Derived values: computed once for all their readers, and with the guarantees of any read.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use fleetwatch::prelude::*;
use fleetwatch_testenv::{Fault, Match, eventually};

use crate::fixture::{
    Fixture, Gate, NOTHING, Valued, child, config_maps, names, tuned, widget_crd,
};

async fn read(cx: &Context, name: &str) -> Result<String> {
    let found = cx.get::<Valued>(name).namespace(cx.own_namespace()).await?;
    Ok(found.map_or("-".into(), |map| map.data.value.clone()))
}

async fn length_of_input(cx: Context) -> Result<usize> {
    Ok(read(&cx, "input").await?.len())
}

async fn value_of(cx: Context, name: String) -> Result<String> {
    read(&cx, &name).await
}

#[tokio::test]
async fn it_is_computed_once_for_all_keys_and_wakes_them_only_for_another_result() {
    static COMPUTED: AtomicUsize = AtomicUsize::new(0);
    async fn counted(cx: Context) -> Result<usize> {
        COMPUTED.fetch_add(1, SeqCst);
        length_of_input(cx).await
    }
    let f = Fixture::new().await;
    for name in ["a", "b", "c"] {
        f.put_parent(name, "1").await;
    }
    f.put("input", "one").await;
    let reconcile = |_, cx: Context| async move { cx.derived(counted).await.map(drop) };
    let started = f
        .start(Controller::per_object_in("c", f.parents(), reconcile))
        .await;
    assert_eq!(started.new_keys().await, ["a", "b", "c"]);
    assert_eq!(COMPUTED.load(SeqCst), 1);

    f.put("input", "two").await;
    assert_eq!(started.new_keys().await, NOTHING);
    assert_eq!(COMPUTED.load(SeqCst), 2);

    f.put("input", "three").await;
    let runs = started.new_runs().await;
    assert_eq!((runs.len(), COMPUTED.load(SeqCst)), (3, 3));
    assert!(runs[0].reasons[0].to_string().contains("input"), "{runs:?}");
}

#[tokio::test]
async fn each_argument_has_a_value_and_one_value_may_use_another() {
    async fn both(cx: Context) -> Result<String> {
        let (a, b) = (
            cx.derived_with(value_of, "a".into()),
            cx.derived_with(value_of, "b".into()),
        );
        Ok(format!("{}{}", a.await?, b.await?))
    }
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let probe = f
        .probe(async |cx| {
            let [a, c] = ["a", "c"].map(|name| cx.derived_with(value_of, name.into()));
            Ok(format!(
                "{} {} {}",
                a.await?,
                c.await?,
                cx.derived(both).await?
            ))
        })
        .await;
    assert_eq!(probe.saw().await, ["1 - 1-"]);
    f.put("b", "2").await;
    assert_eq!(probe.saw().await, ["1 - 12"]);
    f.put("c", "3").await;
    assert_eq!(probe.saw().await, ["1 3 12"]);
}

#[tokio::test]
async fn a_change_during_the_computation_is_not_missed() {
    static GATE: Gate = Gate::new();
    async fn slow(cx: Context) -> Result<String> {
        let value = read(&cx, "input").await;
        GATE.pass().await;
        value
    }
    let f = Fixture::new().await;
    f.put("input", "1").await;
    let probe = f
        .probe(async |cx| Ok(cx.derived(slow).await?.to_string()))
        .await;
    GATE.wait_for_arrivals(1).await;
    f.put("input", "2").await;
    let cx = probe.started.context("direct");
    eventually("the change", async || {
        read(&cx, "input").await.unwrap() == "2"
    })
    .await;
    GATE.open();
    assert_eq!(probe.saw().await.last().unwrap(), "2");
}

#[tokio::test]
async fn a_failed_read_reaches_the_readers_with_its_cause_and_they_run_again_when_it_clears() {
    async fn count(cx: Context, kind: Kind) -> Result<usize> {
        Ok(cx.list_dynamic::<Labels>(&kind).await?.len())
    }
    let f = Fixture::new().await;
    let group = format!("{}.example.com", f.namespace);
    let kind = Kind::new(format!("{group}/v1"), "Widget");
    let probe = f
        .probe(move |cx| {
            let count = cx.derived_with(count, kind.clone());
            async move { Ok(count.await?.to_string()) }
        })
        .await;
    assert_eq!(probe.saw().await, ["NotServed"]);
    f.plane.install_crds([widget_crd(&group)]).await;
    eventually("a result", async || probe.saw().await == ["0"]).await;
}

#[tokio::test]
async fn it_shows_the_readers_own_writes() {
    async fn all(cx: Context) -> Result<String> {
        Ok(names(
            &cx.list::<Valued>().namespace(cx.own_namespace()).await?,
        ))
    }
    let f = Fixture::new().await;
    let _late = f.proxy.inject(
        Match::watch("configmaps"),
        Fault::delay_events(Duration::from_millis(200)),
    );
    let (_started, cx) = f.context().await;
    cx.apply_dynamic(&config_maps(), &child("a", "1"))
        .await
        .unwrap();
    assert_eq!(*cx.derived(all).await.unwrap(), "a");
    cx.apply_dynamic(&config_maps(), &child("b", "1"))
        .await
        .unwrap();
    assert_eq!(*cx.derived(all).await.unwrap(), "a,b");
}

#[tokio::test]
async fn its_function_cannot_write_or_own_and_a_panic_fails_only_its_reads() {
    async fn misbehave(cx: Context, how: u8) -> Result<()> {
        match how {
            0 => cx
                .apply_dynamic(&config_maps(), &child("a", "1"))
                .await
                .map(drop),
            1 => cx.list::<Valued>().owned().await.map(drop),
            2 => cx.get::<Valued>("a").await.map(drop),
            3 => {
                let about = Object::<Labels>::from_dynamic_value(&config_maps(), &child("a", "1"))?;
                cx.publish(&about, Event::normal("Seen", "It is there"));
                Ok(())
            }
            _ => panic!("on purpose"),
        }
    }
    let f = Fixture::new().await;
    let (_started, cx) = f.context().await;
    for (how, problem) in (0..).zip([
        "cannot write",
        "owns nothing",
        "name the namespace",
        "cannot publish",
        "on purpose",
    ]) {
        let error = cx.derived_with(misbehave, how).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert_eq!(f.writes_sent(), 0);
    assert_eq!(*cx.derived(length_of_input).await.unwrap(), 1);
}

#[tokio::test]
async fn a_reader_that_gave_up_waiting_runs_again() {
    static GATE: Gate = Gate::new();
    async fn slow(_: Context) -> Result<u8> {
        GATE.pass().await;
        Ok(7)
    }
    let f = Fixture::new().await;
    let probe = f
        .probe(async |cx| {
            let outcome = tokio::time::timeout(Duration::from_millis(50), cx.derived(slow)).await;
            GATE.open();
            Ok(outcome.map_or("late".into(), |value| value.unwrap().to_string()))
        })
        .await;
    eventually("the value", async || {
        probe.saw().await.contains(&"7".into())
    })
    .await;
}

#[tokio::test]
async fn the_value_and_its_watches_go_with_the_last_reader() {
    static ALIVE: AtomicUsize = AtomicUsize::new(0);
    #[derive(PartialEq)]
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            ALIVE.fetch_sub(1, SeqCst);
        }
    }
    async fn secrets(cx: Context) -> Result<Counted> {
        cx.get_dynamic::<Labels>(&Kind::new("v1", "Secret"), "a")
            .namespace(cx.own_namespace())
            .await?;
        ALIVE.fetch_add(1, SeqCst);
        Ok(Counted)
    }
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    let reconcile = |_, cx: Context| async move { cx.derived(secrets).await.map(drop) };
    let started = f
        .start_with(|manager| {
            tuned(|tuning| tuning.idle_grace(Duration::from_millis(100)))(manager)
                .add(Controller::per_object_in("c", f.parents(), reconcile))
        })
        .await;
    started.new_runs().await;
    let left = || (ALIVE.load(SeqCst), started.home().informers().len());
    assert_eq!(left(), (1, 2));
    f.delete("a").await;
    eventually("only the controller's own watch", async || left() == (0, 1)).await;
}

#[tokio::test]
async fn another_error_of_the_same_cause_wakes_the_readers() {
    async fn check(cx: Context) -> Result<()> {
        Err(Error::terminal(format!(
            "{} is wrong",
            read(&cx, "input").await?
        )))
    }
    let f = Fixture::new().await;
    f.put("input", "a").await;
    let probe = f
        .probe(async |cx| Ok(cx.derived(check).await.unwrap_err().to_string()))
        .await;
    assert_eq!(probe.saw().await, ["a is wrong"]);
    f.put("input", "b").await;
    assert_eq!(probe.saw().await, ["b is wrong"]);
}

#[tokio::test]
async fn a_cache_that_has_failed_since_is_for_the_function_to_judge() {
    static GATE: Gate = Gate::new();
    async fn is_served(cx: Context, kind: Kind) -> Result<bool> {
        let is_served = cx.list_dynamic::<Labels>(&kind).await.is_ok();
        if !is_served {
            GATE.pass().await;
        }
        Ok(is_served)
    }
    let f = Fixture::new().await;
    let group = format!("{}.example.com", f.namespace);
    let kind = Kind::new(format!("{group}/v1"), "Widget");
    f.plane.install_crds([widget_crd(&group)]).await;
    let (_started, cx) = f.context().await;
    assert!(*cx.derived_with(is_served, kind.clone()).await.unwrap());
    f.plane
        .delete(&format!(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}"
        ))
        .await;
    GATE.wait_for_arrivals(1).await;
    let (result, ()) =
        tokio::join!(biased; cx.derived_with(is_served, kind), async { GATE.open() });
    assert!(!*result.unwrap());
}

#[tokio::test]
async fn a_value_that_waits_for_a_retry_is_not_at_rest() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    async fn flaky(_: Context) -> Result<u8> {
        match CALLS.fetch_add(1, SeqCst) {
            0 | 1 => Err(Error::other("not yet")),
            _ => Ok(7),
        }
    }
    let f = Fixture::new().await;
    let probe = f
        .probe(async |cx| Ok(cx.derived(flaky).await?.to_string()))
        .await;
    assert_eq!(probe.saw().await.last().unwrap(), "7");
}
