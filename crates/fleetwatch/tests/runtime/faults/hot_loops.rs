//! Keys that wake themselves or each other without end are slowed and named, and busy ones are not.

use std::{io, sync::Arc, time::Duration};

use fleetwatch::{
    Handle,
    k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp},
    prelude::*,
};
use fleetwatch_testenv::{Fault, Match, eventually};
use serde_json::json;
use tokio::sync::Barrier;
use tracing::subscriber::DefaultGuard;

use super::rig::{Notes, Rig, assert_gaps, child, config_maps, copy, value_of};

/// The warnings of this thread, which runs the whole of a `tokio::test`.
struct Warnings {
    lines: Notes<String>,
    _guard: DefaultGuard,
}

impl io::Write for Notes<String> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Warnings {
    fn capture() -> Self {
        let lines = Notes::<String>::new();
        let writer = lines.clone();
        let log = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(tracing::Level::WARN);
        let _guard =
            tracing::subscriber::set_default(log.with_writer(move || writer.clone()).finish());
        Self { lines, _guard }
    }

    fn of_slowing(&self) -> Vec<String> {
        self.lines
            .all()
            .into_iter()
            .filter(|line| line.contains("slowed down"))
            .collect()
    }

    /// Waits until the key is reported both ways, with the object that it keeps writing.
    async fn wait_for_report(&self, handle: &Handle, key: &str, written: &str) {
        eventually(format!("{key} to be slowed"), async || {
            handle.controllers().await[0]
                .slowed
                .iter()
                .any(|slowed| slowed.to_string() == key)
        })
        .await;
        let names_both =
            |line: &String| line.contains(&format!("key={key}")) && line.contains(written);
        assert!(
            self.of_slowing().iter().any(names_both),
            "{:?}",
            self.lines.all()
        );
    }
}

#[tokio::test]
async fn a_key_that_writes_a_timestamp_each_run_is_slowed_and_named_until_it_stops() {
    let (rig, warnings) = (Rig::new().await, Warnings::capture());
    rig.put_parent("clock", "ticking").await;
    let stamp = async |parent: Object<ConfigMap>, cx: Context| {
        if value_of(&parent) == "ticking" {
            cx.get::<ConfigMap>("stamp").await?;
            cx.apply_dynamic(&config_maps(), &child("stamp", Timestamp::now()))
                .await?;
        }
        Ok::<_, Error>(())
    };
    let (running, _) = rig
        .run(Controller::per_object_in("stamp", rig.parents(), stamp))
        .await;

    let name = |name: &str| format!("{}/{name}", rig.namespace);
    warnings
        .wait_for_report(&running, &name("clock"), &name("stamp"))
        .await;
    let applies = Match::apply("configmaps");
    rig.proxy.wait_for_request(applies.clone().skip(23)).await;
    assert_gaps(&rig.proxy.requests_matching(applies)[20..24], |step| {
        Duration::from_millis(100 << step)
    });
    assert_eq!(warnings.of_slowing().len(), 1);

    rig.put_parent("clock", "stopped").await;
    eventually("the key to cool", async || {
        running.controllers().await[0].slowed.is_empty()
    })
    .await;
    rig.assert_recovered(&running).await;
}

async fn claim_the_field(parent: Object<ConfigMap>, cx: Context) -> Result<()> {
    cx.apply_dynamic(&config_maps(), &child("contested", parent.name()))
        .unowned()
        .await
        .map(drop)
}

#[tokio::test]
async fn two_keys_that_fight_over_a_field_are_slowed_and_named() {
    let (rig, warnings) = (Rig::new().await, Warnings::capture());
    tokio::join!(rig.put_parent("left", 1), rig.put_parent("right", 1));
    let (running, _) = rig
        .run(Controller::per_object_in(
            "fight",
            rig.parents(),
            claim_the_field,
        ))
        .await;

    let name = |name: &str| format!("{}/{name}", rig.namespace);
    for key in ["left", "right"] {
        warnings
            .wait_for_report(&running, &name(key), &name("contested"))
            .await;
    }
    // Each round trip now waits out a hold.
    let writes = Match::apply("configmaps").filter(|write| write.status() == Some(200));
    let so_far = rig.proxy.count(&writes);
    rig.proxy
        .wait_for_request(writes.clone().skip(so_far + 2))
        .await;
    let writes = rig.proxy.requests_matching(writes);
    assert_gaps(
        &[writes[so_far].clone(), writes[so_far + 2].clone()],
        |_| Duration::from_millis(100),
    );
}

#[tokio::test]
async fn a_key_that_fights_another_process_over_its_own_object_is_slowed_and_named() {
    let (rig, warnings) = (Rig::new().await, Warnings::capture());
    rig.put_parent("contested", "nobody's").await;
    let rival = |value: &'static str| {
        Controller::per_object_in(
            value,
            rig.parents(),
            move |parent, cx: Context| async move {
                cx.patch(&parent, json!({"data": {"value": value}}))
                    .await
                    .map(drop)
            },
        )
    };
    let ((ours, _), _theirs) = (rig.run(rival("ours")).await, rig.run(rival("theirs")).await);

    let name = format!("{}/contested", rig.namespace);
    warnings.wait_for_report(&ours, &name, &name).await;
}

#[tokio::test]
async fn a_busy_key_that_reads_what_it_writes_is_not_slowed() {
    let variant = async |input: &'static str| {
        let rig = Rig::new().await;
        tokio::join!(rig.put_parent("parent", 0), rig.put("setting", 0));
        let follow = async |parent: Object<ConfigMap>, cx: Context<Arc<Barrier>>| {
            let setting = cx.get::<ConfigMap>("setting").await?.unwrap();
            let both = format!("{} {}", value_of(&parent), value_of(&setting));
            cx.apply_dynamic(&config_maps(), &child("copy", both))
                .await?;
            cx.get::<ConfigMap>("copy").await?;
            // The input changes during each run, so the next is woken by that and by this write.
            cx.state().wait().await;
            cx.state().wait().await;
            Ok::<_, Error>(())
        };
        let meeting = Arc::new(Barrier::new(2));
        let controller = Controller::per_object_in("busy", rig.parents(), follow);
        let running = rig
            .manager()
            .0
            .add_with_state(controller, meeting.clone())
            .start()
            .await
            .unwrap();
        let mut follower = rig.follow(&running).await;

        for value in 1..=30 {
            meeting.wait().await;
            assert_eq!(running.controllers().await[0].slowed, []);
            rig.plane
                .patch(
                    &rig.path(input),
                    json!({"data": {"value": value.to_string()}}),
                )
                .await;
            follower.until(&format!("update {input}={value}")).await;
            meeting.wait().await;
        }
    };
    tokio::join!(variant("parent"), variant("setting"));
}

#[tokio::test]
async fn a_key_that_always_asks_to_run_again_at_once_is_slowed_and_named_until_it_stops() {
    let (rig, warnings) = (Rig::new().await, Warnings::capture());
    rig.put_parent("spinner", "spinning").await;
    let spin = async |parent: Object<ConfigMap>, cx: Context| {
        if value_of(&parent) == "spinning" {
            cx.get::<ConfigMap>("input").live_untracked().await?;
            cx.requeue_after(Duration::ZERO);
        }
        Ok::<_, Error>(())
    };
    let (running, _) = rig
        .run(Controller::per_object_in("spin", rig.parents(), spin))
        .await;

    warnings
        .wait_for_report(
            &running,
            &format!("{}/spinner", rig.namespace),
            "requeue_after",
        )
        .await;
    let reads = Match::any()
        .resource("configmaps")
        .filter(|read| read.name() == "input");
    rig.proxy.wait_for_request(reads.clone().skip(23)).await;
    assert_gaps(&rig.proxy.requests_matching(reads)[20..24], |step| {
        Duration::from_millis(100 << step)
    });
    assert_eq!(warnings.of_slowing().len(), 1);

    rig.put_parent("spinner", "stopped").await;
    eventually("the key to cool", async || {
        running.controllers().await[0].slowed.is_empty()
    })
    .await;
}

#[tokio::test]
async fn changes_that_wake_a_failing_key_do_not_put_off_its_retry() {
    let rig = Rig::new().await;
    let outage = rig
        .proxy
        .inject(Match::apply("configmaps"), Fault::status(422));
    let controller = Controller::per_object_in("copy", rig.parents(), copy);
    // Thirty doublings would put the retry a day off.
    let (_running, runs) = rig
        .run(controller.backoff(Duration::from_secs(1), Duration::from_secs(86_400)))
        .await;
    for value in 1..=30 {
        rig.put_parent("a", value).await;
        eventually("a failed run", async || runs.all().len() >= value).await;
    }
    let last = Match::apply("configmaps")
        .filter(|apply| String::from_utf8_lossy(apply.body()).contains(r#""30""#));
    rig.proxy.wait_for_completion(last).await;
    drop(outage);
    rig.wait_for_value("a-copy", "30").await;
}
