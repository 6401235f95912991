//! Conversions, the migration of stored objects, and owner references that follow.

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
    webhook::Conversion,
};
use fleetwatch_testenv::{
    ControlPlane, Fault, FaultProxy, Match, check_round_trips, eventually, wait_until_at_rest,
};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{manager_in, setting};
use crate::observe::{get, listening};

/// A kind in two versions. A CRD is the whole cluster's, so each test has a group of its own.
macro_rules! widgets {
    ($module:ident, $group:literal) => {
        #[allow(dead_code, reason = "not every test uses all of it")]
        mod $module {
            use kube::CustomResource;
            use schemars::JsonSchema;
            use serde::{Deserialize, Serialize};

            use super::Conversion;

            #[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
            #[kube(group = $group, version = "v1", kind = "Widget", root = "Old", namespaced, derive = "PartialEq")]
            pub struct OldSpec {
                pub size: u8,
                pub legacy: Option<String>,
            }

            #[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
            #[kube(group = $group, version = "v2", kind = "Widget", root = "Newer", namespaced, derive = "PartialEq")]
            pub struct NewSpec {
                pub width: u8,
                pub colour: Option<String>,
            }

            impl From<Old> for Newer {
                fn from(old: Old) -> Self {
                    assert!(old.spec.legacy.as_deref() != Some("panic"), "on purpose");
                    let namespace = old.metadata.namespace;
                    let mut new = Self::new("", NewSpec { width: old.spec.size, colour: None });
                    new.metadata.namespace = namespace;
                    new
                }
            }

            impl From<Newer> for Old {
                fn from(new: Newer) -> Self {
                    Self { metadata: new.metadata, spec: OldSpec { size: new.spec.width, legacy: None } }
                }
            }

            pub fn conversion() -> Conversion<Newer> {
                Conversion::hub::<Newer>().version::<Old>()
            }

            pub fn path(version: &str, namespace: &str) -> String {
                format!("/apis/{}/{version}/namespaces/{namespace}/widgets/a", $group)
            }

            pub fn object(version: &str, namespace: &str, spec: serde_json::Value) -> serde_json::Value {
                let metadata = serde_json::json!({"name": "a", "namespace": namespace, "labels": {"kept": "yes"}});
                serde_json::json!({"apiVersion": format!("{}/{version}", $group), "kind": "Widget", "metadata": metadata, "spec": spec})
            }

            pub const CRD: &str = concat!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.", $group);
        }
    };
}

widgets!(trips, "trips.example.com");
widgets!(upgraded, "upgraded.example.com");
widgets!(unloaded, "unloaded.example.com");

#[tokio::test]
async fn what_a_version_cannot_hold_survives_edits_and_applies_in_it() {
    use trips::{conversion, object, path};
    let (cp, namespace, manager) = setting().await;
    let running = cp
        .start_with_webhooks(manager.conversion(conversion()))
        .await
        .unwrap();
    let spec = async |version| cp.get(&path(version, &namespace)).await["spec"].clone();

    cp.apply(object(
        "v1",
        &namespace,
        json!({"size": 1, "legacy": "old"}),
    ))
    .await;
    cp.patch(&path("v2", &namespace), json!({"spec": {"colour": "red"}}))
        .await;
    // With a manager in the other version, the server has an object without `size` converted.
    cp.apply(object(
        "v1",
        &namespace,
        json!({"size": 2, "legacy": "old"}),
    ))
    .await;
    assert_eq!(spec("v2").await, json!({"width": 2, "colour": "red"}));
    cp.patch(&path("v2", &namespace), json!({"spec": {"width": 3}}))
        .await;
    assert_eq!(spec("v1").await, json!({"size": 3, "legacy": "old"}));

    cp.apply(object("v1", &namespace, json!({"size": 4}))).await;
    let stored = cp.get(&path("v2", &namespace)).await;
    let found = json!([
        stored["spec"],
        stored["metadata"]["labels"],
        stored["metadata"]["annotations"]
    ]);
    assert_eq!(
        found,
        json!([{"width": 4, "colour": "red"}, {"kept": "yes"}, null])
    );

    let panicking = json!({"spec": {"legacy": "panic"}});
    let error = cp
        .request("PATCH", &path("v1", &namespace), Some(panicking))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("conversion webhook") && error.contains("on purpose"),
        "{error}"
    );
    assert_eq!(cp.get(&path("v2", &namespace)).await, stored);
    drop(running);
}

#[test]
fn an_annotation_that_someone_has_edited_is_ignored() {
    for text in [
        "{",
        r#"[{"path": ["spec", "width"], "was": "text", "becomes": 1}]"#,
        r#"[{"path": ["metadata", "name"], "was": "b", "becomes": "a"}]"#,
    ] {
        let mut old = trips::object("v1", "n", json!({"size": 1}));
        old["metadata"]["annotations"] = json!({"fleetwatch.dev/kept-v2": text});
        let new = trips::conversion()
            .convert(old, "trips.example.com/v2")
            .unwrap();
        assert_eq!(new, trips::object("v2", "n", json!({"width": 1})));
    }
}

#[test]
fn the_check_of_round_trips_names_the_fields_that_need_the_annotation() {
    assert_eq!(
        check_round_trips(&trips::conversion()),
        ["v1: spec.legacy", "v2: spec.colour"]
    );
}

/// Makes a Secret once, and on the first run a ConfigMap that it never looks at again.
async fn make_children<V>(_: Object<V>, cx: Context) -> Result<()> {
    if cx.get::<Metadata<Secret>>("read").await?.is_none() {
        cx.create_dynamic(
            &Kind::of::<ConfigMap>(),
            &json!({"metadata": {"name": "forgotten"}}),
        )
        .await?;
        cx.create_dynamic(
            &Kind::of::<Secret>(),
            &json!({"metadata": {"name": "read"}}),
        )
        .await?;
    }
    Ok(())
}

async fn owner_version(cp: &ControlPlane, namespace: &str, child: &str) -> Value {
    cp.get(&format!("/api/v1/namespaces/{namespace}/{child}"))
        .await["metadata"]["ownerReferences"][0]["apiVersion"]
        .clone()
}

#[tokio::test]
async fn an_upgrade_migrates_objects_and_owner_references_so_that_the_old_version_can_go() {
    use upgraded::{CRD, Newer, Old, conversion, object, path};
    let (cp, namespace, manager) = setting().await;
    cp.install_crds([Old::crd()]).await;
    cp.apply(object("v1", &namespace, json!({"size": 7}))).await;
    let released = manager
        .add(Controller::per_object("widgets", make_children::<Old>))
        .start()
        .await
        .unwrap();
    wait_until_at_rest(&released).await;
    let too_early = released
        .context("migrate")
        .migrate::<Newer>()
        .await
        .unwrap_err();
    assert!(
        too_early
            .to_string()
            .contains("its storage version is not v2"),
        "{too_early}"
    );
    released.shutdown().await.unwrap();

    let manager = manager_in(cp, &namespace).conversion(conversion().unserved::<Old>());
    cp.apply(&manager.webhooks().crds(&namespace).unwrap()[0])
        .await;
    let running = cp
        .start_with_webhooks(manager.add(Controller::per_object("widgets", make_children::<Newer>)))
        .await
        .unwrap();
    wait_until_at_rest(&running).await;
    assert_eq!(
        owner_version(cp, &namespace, "secrets/read").await,
        "upgraded.example.com/v2"
    );
    assert_eq!(
        cp.get(CRD).await["status"]["storedVersions"],
        json!(["v1", "v2"])
    );

    let migrate = || {
        running
            .context("migrate")
            .migrate::<Newer>()
            .children::<ConfigMap>()
    };
    assert_eq!((migrate().await.unwrap(), migrate().await.unwrap()), (2, 0));
    assert_eq!(
        owner_version(cp, &namespace, "configmaps/forgotten").await,
        "upgraded.example.com/v2"
    );
    assert_eq!(cp.get(CRD).await["status"]["storedVersions"], json!(["v2"]));
    running.shutdown().await.unwrap();

    // With no webhook, an object that was still stored in the old version would have no width.
    cp.patch(
        CRD,
        json!({"spec": {"versions": Newer::crd().spec.versions, "conversion": null}}),
    )
    .await;
    eventually("the server to load the CRD", async || {
        let path = format!("{}?resourceVersion=0", path("v2", &namespace));
        let request = cp.request("GET", &path, None);
        request.await.is_ok_and(|widget| {
            widget["spec"]["width"] == 7 && widget["metadata"]["managedFields"].is_null()
        })
    })
    .await;
    assert_eq!(
        cp.apply(object("v2", &namespace, json!({"width": 8})))
            .await["spec"]["width"],
        8
    );
}

#[tokio::test]
async fn a_replica_that_converts_is_ready_before_the_cache_of_that_kind_has_loaded() {
    use unloaded::{Newer, conversion, object};
    let (cp, namespace, _) = setting().await;
    let proxy = FaultProxy::start(cp).unwrap();
    let _hanging = proxy.inject(Match::any().resource("widgets"), Fault::hang());
    let manager = listening(proxy.connect(Manager::new("test")))
        .namespace(&namespace)
        .conversion(conversion())
        .replicas(fleetwatch::Replicas::leader_elect());
    let running = cp
        .start_with_webhooks(manager.add(Controller::per_object("widgets", make_children::<Newer>)))
        .await
        .unwrap();

    assert_eq!(
        cp.apply(object("v1", &namespace, json!({"size": 1}))).await["spec"]["size"],
        1
    );
    eventually("readiness", async || {
        get(&running, "/readyz").await.starts_with("200")
    })
    .await;
    assert!(proxy.count(Match::any().resource("widgets")) > 0);
}

#[test]
fn an_object_whose_annotations_would_be_too_large_is_refused_with_the_cause() {
    let large = "a".repeat(130 << 10);
    let mut new = trips::object("v2", "n", json!({"width": 1, "colour": large}));
    new["metadata"]["annotations"] = json!({"applied": large});
    let error = trips::conversion()
        .convert(new, "trips.example.com/v1")
        .unwrap_err();
    assert!(error.to_string().contains("the limit is 262144"), "{error}");
}
