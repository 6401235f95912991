//! Reviews that no API server would send, and what is logged of those that fail.

use std::{
    io::Write,
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetwatch::{
    Running,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
    webhook::{Operation, Review, Verdict, Webhook},
};
use fleetwatch_testenv::ControlPlane;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::refusing;

fn review(kind: &str, object: Value) -> String {
    let kind = json!({"group": "", "version": "v1", "kind": kind});
    let request = format!(
        r#"{{"uid": "the-uid", "kind": {kind}, "operation": "CREATE", "name": "a", "object": {object}}}"#
    );
    format!(
        r#"{{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {request}}}"#
    )
}

/// The message of the refusal, which has to be well-formed.
async fn refusal(running: &Running, body: &str) -> String {
    let request = http::Request::post("/validate/it")
        .body(Full::new(body.to_owned().into()))
        .unwrap();
    let response = running.webhooks().unwrap().answer(request).await;
    assert_eq!(response.status(), 200);
    let reply: Value =
        serde_json::from_slice(&response.into_body().collect().await.unwrap().to_bytes()).unwrap();
    let uid = if body.contains("the-uid") {
        "the-uid"
    } else {
        ""
    };
    let found = json!([
        reply["apiVersion"],
        reply["kind"],
        reply["response"]["uid"],
        reply["response"]["allowed"]
    ]);
    assert_eq!(
        found,
        json!(["admission.k8s.io/v1", "AdmissionReview", uid, false])
    );
    reply["response"]["status"]["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn a_review_that_is_broken_too_large_or_too_slow_gets_a_well_formed_refusal() {
    let hang =
        async |_: ConfigMap, _: Review<_>, _| std::future::pending::<Result<Verdict>>().await;
    let cp = ControlPlane::in_memory().await;
    let running = cp
        .connect(Manager::new("test"))
        .webhook(Webhook::validating("it", hang))
        .start()
        .await
        .unwrap();
    let whole = review("ConfigMap", json!({"metadata": {}}));
    for (body, expected) in [
        ("", "is not JSON"),
        (&whole[..whole.len() - 5], "is not JSON"),
        (&review("Pod", json!({})), "is about Pod"),
        (&review("ConfigMap", Value::Null), "has no object"),
        (&review("ConfigMap", json!({"data": 1})), "does not fit"),
        (
            &review("ConfigMap", json!({"data": {"a": "a".repeat(7 << 20)}})),
            "the limit is 7340032",
        ),
        (&whole, "it took longer than 9s"),
    ] {
        let message = refusal(&running, body).await;
        assert!(message.contains(expected), "{message}");
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn the_log_says_that_nothing_is_registered_and_quotes_no_secret() {
    async fn careless(secret: Secret, _: Review<Secret>, _: Context) -> Result<Verdict> {
        Err(Error::other(format!("cannot use {:?}", secret.string_data)))
    }
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(move || writer.clone());
    // With only one subscriber, tracing would let another test's thread decide which lines are of interest.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let cp = ControlPlane::in_memory().await;
    let running = cp
        .connect(Manager::new("test"))
        .webhook(Webhook::validating("it", careless))
        .start()
        .await
        .unwrap();

    for object in [
        json!({"stringData": {"password": "hunter2"}}),
        json!({"data": "hunter2"}),
    ] {
        assert!(
            !refusal(&running, &review("Secret", object))
                .await
                .contains("hunter2")
        );
    }
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(
        log.matches("a webhook failed").count() == 2 && !log.contains("hunter2"),
        "{log}"
    );
    assert!(
        log.contains("not registered") && log.contains("--webhook-url"),
        "{log}"
    );
    assert_eq!(
        (
            running.webhooks().unwrap().address(),
            running.controllers().await.len()
        ),
        (None, 0)
    );
}

#[tokio::test]
async fn a_mistake_in_a_webhook_fails_the_start() {
    let keep = async |object: ConfigMap, _: Review<_>, _| Ok::<_, Error>(object);
    let with = |webhook| Manager::new("test").webhook(webhook);
    let cp = ControlPlane::in_memory().await;
    for (manager, expected) in [
        (with(Webhook::mutating("Not-a-label", keep)), "lower-case"),
        (
            with(Webhook::mutating("a", keep).operations([Operation::Delete])),
            "no object to mutate",
        ),
        (
            with(refusing("a").timeout(Duration::from_secs(31))),
            "from 1 s to 30 s",
        ),
        (with(refusing("a").matching("a>1")), "cannot compare"),
        (
            with(refusing("a")).webhook(refusing("b")),
            "two webhooks are named",
        ),
        (
            with(refusing("a")).serve_webhooks(|it| it.url("http://127.0.0.1")),
            "https://",
        ),
    ] {
        let error = cp.connect(manager).start().await.err().unwrap();
        assert!(
            error.cause() == Cause::Config && error.to_string().contains(expected),
            "{error}"
        );
    }
}
