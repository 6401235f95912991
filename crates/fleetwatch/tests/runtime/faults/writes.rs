//! Writes that must change nothing, that meet another manager, or that the server refuses.

use std::time::Duration;

use fleetwatch::{
    k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Secret},
    },
    prelude::*,
};
use fleetwatch_testenv::{Fault, Match, eventually};
use serde_json::{Value, json};

use super::rig::{Notes, Rig, child, config_maps, copy, value_of, widgets};

fn deployment(name: &str, app: &str) -> Value {
    json!({
        "metadata": {"name": name, "annotations": {}},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "template": {
                "metadata": {"labels": {"app": app}, "annotations": {}},
                "spec": {
                    "volumes": [{"name": "scratch", "emptyDir": {}}],
                    "tolerations": [],
                    "containers": [{
                        "name": "main", "image": "image", "env": [], "ports": [{"containerPort": 80}],
                        "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}, "limits": {}},
                    }],
                },
            },
        },
    })
}

#[tokio::test]
async fn a_converged_object_keeps_its_resource_version() {
    let rig = Rig::with_widgets().await;
    let ticker = Controller::per_cluster("converged", async |cx: Context| {
        cx.apply_dynamic(&Kind::of::<Deployment>(), &deployment("a", "a"))
            .await?;
        let secret = json!({"metadata": {"name": "a"}, "stringData": {"key": "text"}});
        cx.apply_dynamic(&Kind::of::<Secret>(), &secret).await?;
        let metadata = json!({"name": "a", "labels": {}, "annotations": {}, "finalizers": [], "ownerReferences": []});
        let widget = json!({"metadata": metadata, "spec": {"size": null, "tags": {}}});
        cx.apply_dynamic(&widgets(), &widget).unowned().await?;
        let widget = cx
            .get_dynamic::<Value>(&widgets(), "a")
            .namespace(cx.own_namespace())
            .await?
            .unwrap();
        cx.apply_status(&widget, json!({"size": 1, "tags": {}}))
            .await?;
        cx.requeue_after(Duration::from_millis(500));
        Ok::<_, Error>(())
    });
    let (running, runs) = rig.run(ticker).await;
    let paths = [
        format!("/apis/apps/v1/namespaces/{}/deployments/a", rig.namespace),
        format!("/api/v1/namespaces/{}/secrets/a", rig.namespace),
        rig.widget_path("a"),
    ];
    let objects =
        async || futures::future::join_all(paths.iter().map(|path| rig.plane.get(path))).await;
    eventually("the first run", async || !runs.all().is_empty()).await;
    let converged = objects().await;

    // The times in `managedFields` count whole seconds, so a needless write shows only after one.
    eventually("more runs", async || runs.all().len() >= 7).await;
    // The server refuses the widget's null once, and the apply then leaves it out.
    assert_eq!(
        rig.proxy.count(Match::any().writes()),
        4 + 1,
        "{:#?}",
        runs.all()
    );
    assert_eq!(objects().await, converged);
    let audit = running.rerun_all().await;
    assert!(
        audit[0].writes.len() >= 3 && audit[0].error.is_none(),
        "{audit:#?}"
    );
    // 1.30 gives the Deployment a new version whenever its empty maps are applied.
    let from = usize::from(crate::support::is_oldest(rig.plane).await);
    assert_eq!(objects().await[from..], converged[from..]);
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn our_field_is_restored_and_another_managers_survives() {
    let rig = Rig::new().await;
    rig.put_parent("a", "ours").await;
    let (running, _) = rig
        .run(Controller::per_object_in("copy", rig.parents(), copy))
        .await;
    rig.wait_for_value("a-copy", "ours").await;

    rig.plane
        .patch(
            &rig.path("a-copy"),
            json!({"data": {"value": "theirs", "patched": "theirs"}}),
        )
        .await;
    rig.wait_for_value("a-copy", "ours").await;
    let data = json!({"value": "theirs", "applied": "theirs"});
    rig.plane
        .apply(crate::support::config_map(
            &rig.namespace,
            "a-copy",
            json!({}),
            data,
        ))
        .await;
    rig.wait_for_value("a-copy", "ours").await;
    rig.assert_recovered(&running).await;
    let data = json!({"value": "ours", "patched": "theirs", "applied": "theirs"});
    assert_eq!(rig.plane.get(&rig.path("a-copy")).await["data"], data);
}

#[tokio::test]
async fn each_refused_body_names_its_object_and_other_work_proceeds() {
    let rig = Rig::with_widgets().await;
    let reconcile = async |parent: Object<ConfigMap>, cx: Context<Notes<Error>>| {
        let name = format!("{}-child", parent.name());
        let large = |bytes: usize| json!({"metadata": {"name": name}, "spec": {"tags": {"a": "x".repeat(bytes)}}});
        let (kind, body) = match parent.name() {
            "unknown" => (
                widgets(),
                json!({"metadata": {"name": name}, "spec": {"colour": "red"}}),
            ),
            "immutable" => (
                Kind::of::<Deployment>(),
                deployment(&name, value_of(&parent)),
            ),
            "over-etcd" => (widgets(), large(1700 << 10)),
            "over-grpc" => (widgets(), large(2200 << 10)),
            "over-body" => (widgets(), large(3100 << 10)),
            _ => (config_maps(), child(&name, value_of(&parent))),
        };
        cx.publish(&parent, Event::normal("Applying", "about to apply"));
        let outcome = cx.apply_dynamic(&kind, &body).await;
        outcome
            .map(drop)
            .inspect_err(|error| cx.state().push(error.clone()))
            .map_err(Error::terminal)
    };
    let no_events = rig.proxy.inject(Match::write("events"), Fault::status(403));
    let errors = Notes::new();
    let controller = Controller::per_object_in("refused", rig.parents(), reconcile);
    let (manager, runs) = rig.manager();
    let running = manager
        .add_with_state(controller, errors.clone())
        .start()
        .await
        .unwrap();
    rig.put_parent("immutable", "first").await;
    eventually("the Deployment", async || runs.all().len() == 1).await;

    let refused = [
        "immutable",
        "over-body",
        "over-etcd",
        "over-grpc",
        "unknown",
    ];
    for name in refused.into_iter().chain(["sound"]) {
        rig.put_parent(name, "second").await;
    }
    rig.wait_for_value("sound-child", "second").await;
    no_events.wait_for_hits(6).await;
    rig.assert_recovered(&running).await;
    let mut errors = errors.all();
    errors.sort_by(|a, b| a.object().cmp(&b.object()));
    assert_eq!(errors.len(), refused.len(), "{errors:#?}");
    for (error, name) in errors.iter().zip(refused) {
        assert_eq!(
            (error.cause(), error.may_have_committed()),
            (Cause::Invalid, false),
            "{error}"
        );
        assert!(
            error
                .to_string()
                .contains(&format!("{}/{name}-child", rig.namespace)),
            "{error}"
        );
    }
    assert_eq!(running.controllers().await[0].failing.len(), refused.len());
}
