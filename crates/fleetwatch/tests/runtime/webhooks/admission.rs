//! What validators and mutators see, and what becomes of their answers.

use fleetwatch::{
    Connection,
    k8s_openapi::api::core::v1::{ConfigMap, Pod},
    prelude::*,
    providers::Roster,
    webhook::{Operation, Review, Verdict, Webhook},
};
use fleetwatch_testenv::ControlPlane;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{only_in, setting};
use crate::support::{config_map, config_map_path};

#[tokio::test]
async fn a_validator_sees_both_objects_and_refuses_with_field_paths() {
    async fn no_shrinking(
        new: ConfigMap,
        review: Review<ConfigMap>,
        _: Context,
    ) -> Result<Verdict> {
        let size = |object: ConfigMap| object.data.unwrap_or_default().remove("size");
        Ok(match review.operation() {
            Operation::Delete => Verdict::refuse(format!(
                "{} may not delete size {:?}",
                review.user().username.is_some(),
                size(new)
            )),
            _ if review.old()?.and_then(size) > size(new) => Verdict::allow()
                .invalid("data.size", "shrinks")
                .invalid("data", format!("dry run: {}", review.is_dry_run())),
            _ => Verdict::allow(),
        })
    }
    let (cp, namespace, manager) = setting().await;
    let webhook = Webhook::validating("size", no_shrinking).operations([
        Operation::Create,
        Operation::Update,
        Operation::Delete,
    ]);
    let running = cp
        .start_with_webhooks(manager.webhook(only_in(&namespace, webhook)))
        .await
        .unwrap();

    let sized = |size: &str| config_map(&namespace, "a", json!({}), json!({"size": size}));
    cp.apply(sized("2")).await;
    cp.apply(sized("3")).await;
    let cx = running.context("user");
    let stored = cx
        .get::<ConfigMap>("a")
        .live_untracked()
        .await
        .unwrap()
        .unwrap();
    let error = cx
        .patch(&stored, json!({"data": {"size": "1"}}))
        .dry_run()
        .await
        .unwrap_err();
    let fields: Vec<_> = error
        .field_errors()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        (error.cause(), fields),
        (
            Cause::Invalid,
            vec!["data.size: shrinks".into(), "data: dry run: true".into()]
        )
    );

    let error = cp
        .request("DELETE", &config_map_path(&namespace, "a"), None)
        .await
        .unwrap_err();
    assert_eq!(error.code(), Some(403));
    assert!(
        error.to_string().contains("true may not delete size Some("),
        "{error}"
    );
}

#[derive(Deserialize, Serialize, PartialEq)]
struct Images {
    spec: Containers,
}

#[derive(Deserialize, Serialize, PartialEq)]
struct Containers {
    containers: Vec<Container>,
}

#[derive(Deserialize, Serialize, PartialEq)]
struct Container {
    name: String,
    image: String,
}

impl View for Images {
    type Kind = Pod;
}

#[tokio::test]
async fn a_mutator_keeps_the_fields_that_its_type_lacks_and_can_warn() {
    let mirror = async |mut pod: Images, _: Review<Images>, _| {
        pod.spec.containers[1].image.insert_str(0, "mirror/");
        pod.spec.containers.insert(
            0,
            Container {
                name: "sidecar".into(),
                image: "proxy".into(),
            },
        );
        Ok::<_, Error>(Verdict::allow().warn("images are\nmirrored").with(pod))
    };
    let (cp, _, manager) = setting().await;
    let namespace = cp.namespace("pods").await;
    let _running = cp
        .start_with_webhooks(
            manager.webhook(only_in(&namespace, Webhook::mutating("mirror", mirror))),
        )
        .await
        .unwrap();

    let containers = json!([{"name": "a", "image": "a", "args": ["1"]}, {"name": "b", "image": "b", "args": ["2"]}]);
    let pod = json!({"metadata": {"generateName": "web-"}, "spec": {"hostname": "kept", "containers": containers}});
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    let request = http::Request::post(&path).header("content-type", "application/json");
    let response = cp
        .client()
        .send(request.body(pod.to_string().into_bytes().into()).unwrap())
        .await
        .unwrap();
    assert_eq!(
        response.headers()["warning"],
        r#"299 - "images are mirrored""#
    );

    let spec = &cp.list(&path).await[0]["spec"];
    let containers: Vec<_> = spec["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["image"], it["args"]]))
        .collect();
    assert_eq!(
        json!([spec["hostname"], containers]),
        json!(["kept", [["proxy", null], ["a", ["1"]], ["mirror/b", ["2"]]]])
    );
}

#[tokio::test]
async fn a_handler_reads_the_cache_in_the_requests_namespace_and_cannot_write() {
    async fn report(
        _: Labels<ConfigMap>,
        _: Review<Labels<ConfigMap>>,
        cx: Context,
    ) -> Result<Verdict> {
        let policy = cx
            .get::<ConfigMap>("policy")
            .await?
            .ok_or_else(|| Error::other("no policy"))?;
        let write = cx
            .patch(&policy, json!({"data": {"rule": "changed"}}))
            .await;
        Ok(Verdict::refuse(format!(
            "{:?}, {}",
            policy.data.as_ref().map(|it| it["rule"].len()),
            write.unwrap_err()
        )))
    }
    let (cp, _, manager) = setting().await;
    let namespace = cp.namespace("tenant").await;
    cp.apply(config_map(
        &namespace,
        "policy",
        json!({}),
        json!({"rule": "12345"}),
    ))
    .await;
    let _running = cp
        .start_with_webhooks(
            manager.webhook(only_in(&namespace, Webhook::validating("report", report))),
        )
        .await
        .unwrap();

    let error = cp
        .try_apply(config_map(&namespace, "a", json!({}), json!({})))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("Some(5), ") && error.contains("a webhook cannot write"),
        "{error}"
    );
    assert_eq!(
        cp.get(&config_map_path(&namespace, "policy")).await["data"]["rule"],
        "12345"
    );
}

#[tokio::test]
async fn a_panic_or_a_timeout_refuses_the_request_unless_the_webhook_fails_open() {
    async fn misbehave(
        _: Labels<ConfigMap>,
        review: Review<Labels<ConfigMap>>,
        _: Context,
    ) -> Result<Verdict> {
        assert!(review.name() != "panics", "on purpose");
        if review.name() == "hangs" {
            std::future::pending::<()>().await;
        }
        Ok(Verdict::allow())
    }
    let (cp, namespace, manager) = setting().await;
    let webhook =
        |name: &str| only_in(&namespace, Webhook::validating(name, misbehave)).matching(name);
    let quick = webhook("quick").timeout(std::time::Duration::from_secs(1));
    let manager = manager
        .webhook(webhook("closed"))
        .webhook(webhook("open").fail_open(true))
        .webhook(quick);
    let running = cp.start_with_webhooks(manager).await.unwrap();

    let apply = async |name: &str, label: &str| {
        cp.try_apply(config_map(&namespace, name, json!({label: ""}), json!({})))
            .await
    };
    let error = apply("panics", "closed").await.unwrap_err().to_string();
    assert!(
        error.contains("denied the request: the webhook failed: panicked: on purpose"),
        "{error}"
    );
    // On a busy machine, the server's own timeout may come first.
    assert_eq!(apply("hangs", "quick").await.unwrap_err().code(), Some(500));
    apply("panics", "open").await.unwrap();
    apply("fine", "closed").await.unwrap();

    let metrics = fleetwatch::prometheus::TextEncoder::new()
        .encode_to_string(&running.metrics().gather())
        .unwrap();
    for line in [
        r#"controller_runtime_webhook_requests_total{code="200",webhook="/validate/closed"} 2"#,
        r#"controller_runtime_webhook_latency_seconds_count{webhook="/validate/closed"} 2"#,
        r#"controller_runtime_webhook_requests_in_flight{webhook="/validate/closed"} 0"#,
        r#"fleetwatch_webhook_decisions_total{outcome="failed",webhook="/validate/closed"} 1"#,
        "controller_runtime_webhook_panics_total 2",
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
    let families = running.metrics().gather();
    let served = families.iter().map(|family| family.name().to_owned());
    let named = crate::fleet::observed::metrics_named_in("docs/operations.md");
    let of_webhooks = |name: &String| name.contains("_webhook_");
    assert_eq!(
        served.filter(of_webhooks).collect::<Vec<_>>(),
        named.into_iter().filter(of_webhooks).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn items_of_one_name_keep_their_own_unknown_fields() {
    #[derive(Deserialize, Serialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Mount {
        name: String,
        mount_path: String,
    }
    #[derive(Deserialize, Serialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Mounting {
        volume_mounts: Vec<Mount>,
    }
    #[derive(Deserialize, Serialize, PartialEq)]
    struct Spec {
        containers: Vec<Mounting>,
    }
    #[derive(Deserialize, Serialize, PartialEq)]
    struct PodMounts {
        spec: Spec,
    }
    impl View for PodMounts {
        type Kind = Pod;
    }
    let unmount = async |mut pod: PodMounts, _: Review<PodMounts>, _| {
        pod.spec.containers[0].volume_mounts.remove(0);
        Ok::<_, Error>(pod)
    };
    let (cp, _, manager) = setting().await;
    let namespace = cp.namespace("pods").await;
    let _running = cp
        .start_with_webhooks(
            manager.webhook(only_in(&namespace, Webhook::mutating("unmount", unmount))),
        )
        .await
        .unwrap();

    let mounts =
        ["a", "b"].map(|it| json!({"name": "files", "mountPath": format!("/{it}"), "subPath": it}));
    let spec = json!({"containers": [{"name": "a", "image": "a", "volumeMounts": mounts}], "volumes": [{"name": "files", "emptyDir": {}}]});
    let pod = cp
        .create(
            &format!("/api/v1/namespaces/{namespace}/pods"),
            json!({"metadata": {"name": "a"}, "spec": spec}),
        )
        .await;
    assert_eq!(
        pod["spec"]["containers"][0]["volumeMounts"],
        json!([mounts[1]])
    );
}

#[tokio::test]
async fn a_tenants_webhook_sees_only_its_namespaces_and_reads_a_member() {
    async fn count(_: ConfigMap, _: Review<ConfigMap>, cx: Context) -> Result<Verdict> {
        let found = cx.cluster("west").await?.get::<ConfigMap>("policy").await?;
        Ok(Verdict::refuse(format!("west has it: {}", found.is_some())))
    }
    let (hub, west) = (
        ControlPlane::in_memory().await,
        ControlPlane::in_memory().await,
    );
    west.apply(config_map("default", "policy", json!({}), json!({})))
        .await;
    let config = west.config();
    let provider = move |roster: Roster| {
        roster.set([("west".into(), Ok(Connection::trusted(config.clone())))]);
        std::future::pending::<Result<(), BoxError>>()
    };
    let manager = hub
        .connect(Manager::new("test"))
        .watch_namespaces(["default"])
        .members(provider);
    let _running = hub
        .start_with_webhooks(manager.webhook(Webhook::validating("count", count)))
        .await
        .unwrap();

    hub.apply(config_map("kube-public", "a", json!({}), json!({})))
        .await;
    let error = hub
        .try_apply(config_map("default", "a", json!({}), json!({})))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("west has it: true"), "{error}");
}
