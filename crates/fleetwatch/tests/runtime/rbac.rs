//! The rights that are recorded for an RBAC file.

use std::fs;

use fleetwatch::{
    k8s_openapi::api::core::v1::{
        ConfigMap, Namespace, Node, Pod, Secret, Service, ServiceAccount,
    },
    kube::Api,
    prelude::*,
    rbac::{Recorder, Rules},
};
use fleetwatch_testenv::{ControlPlane, RbacCheck, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Valued, child, widget_crd, widgets},
    support::config_map,
};

const OWN_OBJECTS: [&str; 5] = [
    "get configmaps in every namespace",
    "list configmaps in every namespace",
    "watch configmaps in every namespace",
    "create events of events.k8s.io in every namespace",
    "patch events of events.k8s.io in every namespace",
];

/// What a reconciler of the ConfigMap `shop/parent` needs, beside what any does. Its value is `target`.
async fn needs<Fut>(
    reconcile: impl Fn(Object<Valued>, Context) -> Fut + Send + Sync + 'static,
) -> Vec<String>
where
    Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let (cp, recorder) = (ControlPlane::in_memory().await, Recorder::default());
    cp.install_crds([widget_crd(widgets().group())]).await;
    for name in ["shop", "target", "monitoring", "test-system", "parent-jobs"] {
        cp.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
    }
    cp.apply(config_map(
        "shop",
        "parent",
        json!({"role": "parent"}),
        json!({"value": "target"}),
    ))
    .await;
    cp.apply_yaml(
        "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: monitoring, name: a}}",
    )
    .await;
    let controller =
        Controller::per_object_in("test", Query::all().matching("role=parent"), reconcile);
    let manager = cp
        .connect(Manager::new("test"))
        .record_rights(&recorder)
        .add(controller);
    wait_until_at_rest(&manager.start().await.unwrap()).await;
    let mut needs = Rules::default().missing(&recorder.rules().unwrap());
    needs.retain(|right| {
        !OWN_OBJECTS.contains(&right.as_str())
            && !right.starts_with("list ")
            && !right.starts_with("get ")
    });
    needs.sort();
    needs
}

#[tokio::test]
async fn a_set_needs_every_right_before_it_has_a_member() {
    let needs =
        needs(async |_, cx: Context| Ok(cx.set::<Service>("empty").clear().await.map(drop)?)).await;
    assert_eq!(
        needs,
        [
            "create services in every namespace",
            "delete services in every namespace",
            "patch services in every namespace",
            "update configmaps/finalizers in every namespace",
            "watch services in every namespace",
        ]
    );
}

#[tokio::test]
async fn only_a_namespace_that_the_code_names_is_fixed() {
    let needs = needs(async |parent: Object<Valued>, cx: Context| {
        cx.get::<Secret>("of-the-key").await?;
        cx.list::<Pod>().namespace(&parent.data.value).await?;
        cx.list::<Service>()
            .namespace(format!("{}-jobs", parent.name()))
            .await?;
        cx.get::<Secret>("own")
            .namespace(cx.own_namespace())
            .await?;
        for account in cx.list::<ServiceAccount>().namespace("monitoring").await? {
            cx.patch(&account, json!({})).await?;
        }
        cx.list_dynamic::<Value>(&widgets()).await?;
        cx.list::<Node>().await?;
        Ok(())
    });
    assert_eq!(
        needs.await,
        [
            "patch serviceaccounts in namespace monitoring",
            "watch nodes",
            "watch pods in every namespace",
            "watch secrets in every namespace",
            "watch secrets in its own namespace",
            "watch serviceaccounts in namespace monitoring",
            "watch services in every namespace",
            "watch widgets of shared.example.com in every namespace",
        ]
    );
}

#[tokio::test]
async fn what_a_read_of_all_namespaces_finds_could_be_in_any() {
    let needs = needs(async |_, cx: Context| {
        for account in cx
            .list::<ServiceAccount>()
            .fields("metadata.name=a")
            .await?
        {
            cx.delete(&account).await?;
        }
        Ok(())
    });
    assert_eq!(
        needs.await,
        [
            "delete serviceaccounts in every namespace",
            "watch serviceaccounts in every namespace"
        ]
    );
}

#[tokio::test]
async fn a_task_may_be_given_any_namespace_but_kubernetes_own() {
    let (f, recorder) = (Fixture::new().await, Recorder::default());
    let manager = f
        .start_with(|manager| manager.record_rights(&recorder))
        .await;
    for namespace in ["default", "kube-system"] {
        manager
            .context("task")
            .get::<Secret>("a")
            .namespace(namespace)
            .live_untracked()
            .await
            .unwrap();
    }
    assert_eq!(
        Rules::default().missing(&recorder.rules().unwrap()),
        [
            "get secrets in every namespace",
            "get secrets in namespace kube-system"
        ]
    );
}

#[tokio::test]
async fn events_and_calls_past_the_context_count() {
    let needs = needs(async |_, cx: Context| {
        let namespace = cx
            .get::<Namespace>("shop")
            .live_untracked()
            .await?
            .ok_or("no namespace")?;
        cx.publish(&namespace, Event::normal("Seen", ""));
        let pods = Api::<Pod>::namespaced(cx.connection().raw_client(), "monitoring");
        pods.delete("absent", &Default::default())
            .await
            .unwrap_err();
        Ok(())
    });
    assert_eq!(
        needs.await,
        [
            "create events of events.k8s.io in namespace default",
            "delete pods in every namespace",
            "patch events of events.k8s.io in namespace default",
        ]
    );
}

#[tokio::test]
async fn the_check_names_what_is_missing_and_what_is_unused_and_can_write_the_file() {
    let (f, folder) = (Fixture::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("rbac.yaml");
    fs::write(
        &file,
        "cluster: [{apiGroups: [''], resources: [nodes], verbs: [delete]}]",
    )
    .unwrap();
    let rbac = RbacCheck::new(&file);
    assert!(
        rbac.update()
            .unwrap_err()
            .to_string()
            .contains("no right was recorded")
    );

    let manager = f.start_with(|manager| rbac.record(manager)).await;
    manager.context("test").get::<ConfigMap>("a").await.unwrap();
    let report = rbac.try_match().unwrap_err().to_string();
    assert!(
        report.contains("missing: watch configmaps in its own namespace"),
        "{report}"
    );
    assert!(report.contains("unused: delete nodes"), "{report}");
    let report = rbac.try_suffice().unwrap_err().to_string();
    assert!(
        report.contains("watch configmaps") && !report.contains("nodes"),
        "{report}"
    );

    rbac.update().unwrap();
    rbac.try_match().unwrap();
}

/// The recording never prunes, repairs or cleans up a patch, and is in another namespace.
#[tokio::test]
async fn recorded_rights_suffice_for_what_the_recording_did_not_come_to() {
    fn operator(manager: Manager, selector: &str) -> Manager {
        let reconcile = async |parent: Object<Valued>, cx: Context| {
            let names = parent.data.value.split_terminator(',');
            cx.set_json::<Secret>("each")
                .apply(names.map(|name| json!({"metadata": {"name": name}})))
                .await?;
            let accounts = cx
                .list::<ServiceAccount>()
                .namespace(parent.namespace())
                .matching("wanted")
                .await?;
            let label = json!({"metadata": {"labels": {"seen": "yes"}}});
            let patches = accounts.iter().map(|account| (account, label.clone()));
            cx.patch_set::<ServiceAccount>("seen")
                .apply(patches)
                .await?;
            cx.apply_json::<ConfigMap>(&child("child", "1"))
                .await
                .map(drop)
        };
        let controller =
            Controller::per_object_in("test", Query::all().matching(selector), reconcile);
        manager.add(
            controller.cleanup("example.com/all", async |_, cx: Context| {
                cx.remove_all().await
            }),
        )
    }
    let (first, f, recorder) = (
        Fixture::new().await,
        Fixture::new().await,
        Recorder::default(),
    );
    let selector = format!("of={}", f.namespace);
    let put = async |f: &Fixture, value| {
        f.put_labelled("parent", value, json!({"of": &selector[3..]}))
            .await
    };
    put(&first, "").await;
    let recording = first
        .start_with(|it| operator(it.record_rights(&recorder), &selector))
        .await;
    recording.new_writes().await;
    first.delete("parent").await;
    recording.new_writes().await;
    drop(recording);

    let grants = recorder.rules().unwrap().grants(&f.namespace, &[]);
    let identity = f.plane.identity(&f.namespace, "operator", grants).await;
    let manager = f
        .start_with(|it| operator(it.config(identity.sign_in(f.proxy.config())), &selector))
        .await;
    let metadata = json!({"namespace": f.namespace, "name": "a", "labels": {"wanted": ""}});
    f.plane
        .apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
        .await;
    put(&f, "a,b").await;
    manager.new_writes().await;
    put(&f, "b").await;
    assert_eq!(manager.new_writes().await, ["delete a"]);
    f.delete("parent").await;
    eventually("the clean-up", async || f.get("parent").await.is_null()).await;
    assert!(
        f.proxy
            .requests()
            .iter()
            .all(|request| request.status() != Some(403))
    );
}
