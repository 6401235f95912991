//! The recipe of `docs/migrating.md`: taking over what an operator of another kind has written.

use fleetwatch::{PerObject, Replicas, prelude::*};
use fleetwatch_testenv::{Fault, Match, audit, eventually};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use crate::fixture::{Fixture, NOTHING, caught_up, config_maps, widgets};

/// The field manager of an operator made with Kubebuilder.
const OLD: &str = "manager";
/// Without a slash, as many operators have them.
const FINALIZER: &str = "widgets.example.com";

fn deployment(env: &Value) -> Value {
    let labels = json!({"app": "w"});
    let pod = json!({"containers": [{"name": "main", "image": "a", "env": env}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"metadata": {"name": "w"}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

async fn reconcile(widget: Object<Value>, cx: Context) -> Result<()> {
    let settings = json!({"metadata": {"name": "w"}, "data": widget["spec"]["settings"]});
    cx.set_dynamic(&config_maps(), "settings")
        .namespace(cx.own_namespace())
        .apply([settings])
        .await?;
    cx.apply_dynamic(
        &Kind::of::<Deployment>(),
        &deployment(&widget["spec"]["env"]),
    )
    .await?;
    cx.apply_status(&widget, json!({"phase": "Running"}))
        .await
        .map(drop)
}

async fn clean_up(_: Object<Value>, _: Context) -> Result<Cleanup> {
    Ok(Cleanup::Done)
}

fn all_widgets(f: &Fixture) -> Query<Value> {
    Query::dynamic(&widgets()).namespace(&f.namespace)
}

/// The new operator, with none of the recipe but the finalizer.
fn plain(f: &Fixture) -> Controller<PerObject<Value>> {
    Controller::per_object_in("widgets", all_widgets(f), reconcile).cleanup(FINALIZER, clean_up)
}

fn successor(manager: Manager, widgets: Query<Value>) -> Manager {
    let controller = Controller::per_object_in("widgets", widgets, reconcile)
        .cleanup("widgets.example.com", clean_up)
        .take_over_from("manager");
    manager
        .replicas(Replicas::leader_elect().lease_name("a1b2c3d4.example.com"))
        .add(controller)
}

fn deployment_path(f: &Fixture) -> String {
    format!("/apis/apps/v1/namespaces/{}/deployments/w", f.namespace)
}

fn spec(keys: &[&str]) -> Value {
    let env: Vec<_> = keys
        .iter()
        .map(|key| json!({"name": key, "value": "1"}))
        .collect();
    json!({"settings": keys.iter().map(|key| (*key, "1")).collect::<Value>(), "env": env})
}

/// A widget as the old operator leaves it. It creates the Deployment and patches the status, as
/// controller-runtime does, and applies the ConfigMap, as kube-runtime does.
async fn legacy() -> Fixture {
    let f = Fixture::with_widgets().await;
    let (spec, as_old) = (spec(&["a", "b"]), |path: String| {
        format!("{path}?fieldManager={OLD}")
    });
    let widget = f.put_widget("w", spec.clone()).await;
    f.plane
        .patch(
            &as_old(f.widget_path("w")),
            json!({"metadata": {"finalizers": [FINALIZER]}}),
        )
        .await;
    f.plane
        .patch(
            &as_old(f.widget_path("w/status")),
            json!({"status": {"phase": "Running", "old": 1}}),
        )
        .await;
    let owner = json!({
        "apiVersion": widget["apiVersion"], "kind": "Widget", "name": "w", "uid": widget["metadata"]["uid"],
        "controller": true,
    });
    let metadata = json!({"name": "w", "ownerReferences": [owner]});

    let mut deployment = deployment(&spec["env"]);
    deployment["metadata"] = metadata.clone();
    deployment["metadata"]["finalizers"] = json!(["example.com/held"]);
    f.plane
        .create(
            &as_old(deployment_path(&f).trim_end_matches("/w").into()),
            deployment,
        )
        .await;
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": spec["settings"]});
    let api = Api::<ConfigMap>::namespaced(f.plane.client(), &f.namespace);
    api.patch("w", &PatchParams::apply(OLD), &Patch::Apply(settings))
        .await
        .unwrap();

    f.patch("w", json!({"data": {"theirs": "1"}})).await;
    f.plane
        .patch(&deployment_path(&f), json!({"spec": {"replicas": 5}}))
        .await;
    f.plane
        .patch(&f.widget_path("w/status"), json!({"status": {"theirs": 1}}))
        .await;
    f
}

/// The ConfigMap's data, the Deployment's environment and the widget's status.
async fn content(f: &Fixture) -> [Value; 3] {
    let env =
        f.plane.get(&deployment_path(f)).await["spec"]["template"]["spec"]["containers"][0]["env"]
            .take();
    [
        f.get("w").await["data"].take(),
        env,
        f.plane.get(&f.widget_path("w")).await["status"].take(),
    ]
}

fn pruned() -> [Value; 3] {
    [
        json!({"a": "1", "theirs": "1"}),
        spec(&["a"])["env"].take(),
        json!({"phase": "Running", "theirs": 1}),
    ]
}

#[tokio::test]
async fn the_old_operators_objects_are_adopted_in_place_and_its_fields_are_pruned() {
    let f = legacy().await;
    let before = f.plane.get(&deployment_path(&f)).await;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": f.namespace, "name": "a1b2c3d4.example.com"},
        "spec": {"holderIdentity": "old", "leaseDurationSeconds": 3600, "renewTime": "2020-01-01T00:00:00.000000Z"},
    });
    f.plane.apply(&lease).await;
    let started = f
        .start_with(|manager| successor(manager, all_widgets(&f)))
        .await;
    eventually("a watch of the Lease", async || {
        f.proxy.count(Match::watch("leases")) > 0
    })
    .await;
    caught_up(&started).await;
    assert!(!started.is_leader() && started.runs.all().is_empty());
    assert_eq!(f.plane.get(&deployment_path(&f)).await, before);

    // The old operator releases the Lease as client-go does.
    let released = json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
    f.plane
        .patch(&f.plane.path_of(&lease).await, released)
        .await;
    started.wait_for_runs(1).await;
    started.new_writes().await;

    let after = f.plane.get(&deployment_path(&f)).await;
    assert_eq!(after["spec"], before["spec"]);
    for field in ["uid", "generation", "finalizers"] {
        assert_eq!(
            after["metadata"][field], before["metadata"][field],
            "{field}"
        );
    }
    for child in [after, f.get("w").await] {
        assert_eq!(
            child["metadata"]["ownerReferences"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        assert!(
            child["metadata"]["managedFields"]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it["manager"] != OLD)
        );
    }
    assert_eq!(
        f.plane.get(&f.widget_path("w")).await["metadata"]["finalizers"],
        json!([FINALIZER])
    );
    audit(&started).await;

    // The setting is needed only once.
    started.running.shutdown().await.unwrap();
    let started = f.start(plain(&f)).await;
    assert_eq!(started.new_writes().await, NOTHING);
    f.put_widget("w", spec(&["a"])).await;
    started.new_writes().await;
    assert_eq!(content(&f).await, pruned());

    f.plane.delete(&f.widget_path("w")).await;
    started.new_writes().await;
    assert_eq!(f.plane.get_opt(&f.widget_path("w")).await, None);
}

#[tokio::test]
async fn the_old_operators_fields_stay_until_they_are_taken_over() {
    let f = legacy().await;
    f.put_widget("w", spec(&["a"])).await;
    let started = f.start(plain(&f)).await;
    started.new_writes().await;
    let [data, env, status] = content(&f).await;
    assert_eq!(
        [&data["b"], &env[1]["name"], &status["old"]],
        [&json!("1"), &json!("b"), &json!(1)]
    );
    started.running.shutdown().await.unwrap();

    let _race = f
        .proxy
        .inject(Match::patch("deployments").times(1), Fault::status(409));
    let started = f
        .start(plain(&f).take_over_from("another").take_over_from(OLD))
        .await;
    started.new_runs().await;
    assert_eq!(content(&f).await, pruned());
}

#[tokio::test]
async fn nothing_is_taken_from_a_child_that_another_owner_controls() {
    let f = legacy().await;
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "1", "controller": true});
    let before = f
        .patch("w", json!({"metadata": {"ownerReferences": [owner]}}))
        .await;
    let started = f.start(plain(&f).take_over_from(OLD)).await;
    let error = started.wait_for_runs(1).await.remove(0).error.unwrap();
    assert!(error.contains("Pod other controls it"), "{error}");
    assert_eq!(f.get("w").await, before);
}
