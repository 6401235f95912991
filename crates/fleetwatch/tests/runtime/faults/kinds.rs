//! Objects that do not decode or leave a selector, and kinds that come, change and go.

use fleetwatch::{ObjectName, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually};
use serde_json::{Value, json};

use super::rig::{Notes, Rig, child, config_maps, copy, crd, pages, value_of, watches, widgets};

const FINALIZER: &str = "faults.test/cleanup";

/// Copies each parent, and notes each clean-up.
fn copy_with_cleanup(
    parents: Query<ConfigMap>,
    cleaned: &Notes<String>,
) -> Controller<fleetwatch::PerObject<ConfigMap>> {
    let cleaned = cleaned.clone();
    Controller::per_object_in("copy", parents, copy).cleanup(FINALIZER, move |parent, _| {
        cleaned.push(parent.name().to_owned());
        async { Ok::<_, Error>(Cleanup::Done) }
    })
}

#[tokio::test]
async fn an_undecodable_object_is_named_and_not_taken_for_deleted() {
    let variant = async |corrupt: Fault, listed: bool| {
        let rig = Rig::new().await;
        tokio::join!(rig.put_parent("bad", 1), rig.put_parent("good", 1));
        let cleaned = Notes::new();
        let (running, _) = rig.run(copy_with_cleanup(rig.parents(), &cleaned)).await;
        tokio::join!(
            rig.wait_for_value("bad-copy", "1"),
            rig.wait_for_value("good-copy", "1")
        );
        rig.assert_recovered(&running).await;
        let mut follower = rig.follow(&running).await;

        let corruption = rig
            .proxy
            .inject(Match::any().resource("configmaps"), corrupt);
        let gap = listed.then(|| rig.proxy.miss_events(watches()));
        rig.put_parent("bad", 2).await;
        drop(gap);
        assert_eq!(follower.next().await, "undecodable bad");
        rig.put_parent("good", 2).await;
        rig.wait_for_value("good-copy", "2").await;
        let failing = eventually("the failure", async || {
            running.controllers().await[0].failing.pop()
        })
        .await;
        let name = format!("{}/bad", rig.namespace);
        assert!(
            failing.key.to_string() == name && failing.error.contains(&name),
            "{failing:?}"
        );
        let error = follower.informer.list().unwrap_err();
        assert_eq!(
            (error.cause(), error.object()),
            (Cause::Undecodable, Some(&*name))
        );
        assert!(
            follower
                .informer
                .get(&ObjectName::namespaced(&rig.namespace, "good"))
                .is_ok()
        );

        drop(corruption);
        rig.put_parent("bad", 3).await;
        rig.wait_for_value("bad-copy", "3").await;
        let changes = rig.changes(&mut follower).await;
        assert!(changes.contains(&"update bad=3".into()), "{changes:?}");
        assert!(
            changes.iter().all(|change| change.starts_with("update")),
            "{changes:?}"
        );
        assert_eq!(cleaned.all(), [""; 0]);
        rig.assert_recovered(&running).await;
    };
    tokio::join!(
        variant(Fault::corrupt("bad"), false),
        variant(Fault::corrupt("bad"), true),
        variant(Fault::corrupt_metadata("bad"), false),
        variant(Fault::corrupt_metadata("bad"), true),
    );
}

#[tokio::test]
async fn opaque_resource_versions_are_followed_and_never_waited_for() {
    let rig = Rig::new().await;
    // Backwards, so that comparing them as text would go wrong too.
    let reversed = |version: &str| version.chars().rev().collect::<String>();
    let disguise = Fault::rewrite(move |message| {
        let hide = |object: &mut Value| {
            if let Some(Value::String(version)) = object.pointer_mut("/metadata/resourceVersion") {
                *version = format!("v{}", reversed(version));
            }
        };
        hide(message);
        message.get_mut("object").into_iter().for_each(hide);
        message
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(hide);
        true
    });
    let reveal = Fault::rewrite_query(move |query| {
        let pair = |pair: &str| match pair.strip_prefix("resourceVersion=v") {
            Some(version) => format!("resourceVersion={}", reversed(version)),
            None => pair.to_owned(),
        };
        query.split('&').map(pair).collect::<Vec<_>>().join("&")
    });
    let _faults = [disguise, reveal].map(|fault| rig.proxy.inject(Match::any(), fault));
    let reconcile = async |parent: Object<ConfigMap>, cx: Context| {
        let name = format!("child-{}", value_of(&parent));
        cx.create_dynamic(&config_maps(), &child(&name, "made"))
            .untracked()
            .await?;
        cx.get::<ConfigMap>(&name).untracked().await.map(drop)
    };
    let (running, runs) = rig
        .run(Controller::per_object_in(
            "create",
            rig.parents(),
            reconcile,
        ))
        .await;

    for round in 0..3 {
        rig.proxy.wait_for_watches(watches(), 1).await;
        rig.proxy.cut_watches(watches());
        rig.put_parent("parent", round).await;
        rig.wait_for_value(&format!("child-{round}"), "made").await;
    }
    rig.assert_recovered(&running).await;
    assert!(
        runs.all().iter().all(|run| run.error.is_none()),
        "{:#?}",
        runs.all()
    );
    assert_eq!(rig.proxy.count(pages()), 1);
    assert!(
        rig.proxy
            .requests_matching(watches())
            .iter()
            .all(|watch| watch.query().contains("Version=v"))
    );
}

#[tokio::test]
async fn leaving_a_selector_runs_no_cleanup() {
    let variant = async |dedicated: bool| {
        let rig = Rig::new().await;
        rig.put_parent("a", 1).await;
        let (parents, cleaned) = (rig.parents(), Notes::new());
        let parents = if dedicated {
            parents.dedicated()
        } else {
            parents
        };
        let (running, _) = rig.run(copy_with_cleanup(parents, &cleaned)).await;
        rig.wait_for_value("a-copy", "1").await;

        rig.put("a", 2).await;
        eventually("the key to go", async || {
            running.controllers().await[0].keys == 0
        })
        .await;
        assert_eq!(
            rig.plane.get(&rig.path("a")).await["metadata"]["finalizers"],
            json!([FINALIZER])
        );
        assert_eq!(
            rig.plane.get(&rig.path("a-copy")).await["data"]["value"],
            "1"
        );
        rig.put_parent("a", 3).await;
        rig.wait_for_value("a-copy", "3").await;
        assert_eq!(cleaned.all(), [""; 0]);

        rig.remove("a").await;
        eventually("the clean-up", async || {
            rig.plane.get_opt(&rig.path("a")).await.is_none()
        })
        .await;
        assert_eq!(cleaned.all()[0], "a");
        rig.assert_recovered(&running).await;
    };
    tokio::join!(variant(false), variant(true));
}

#[tokio::test]
async fn a_crd_may_arrive_late_gain_a_default_go_and_return() {
    let rig = Rig::new().await;
    let (kind, seen) = (Kind::new("late.faults.test/v1", "Widget"), Notes::new());
    let (notes, read_kind) = (seen.clone(), kind.clone());
    let reader = Controller::per_cluster("reader", move |cx: Context| {
        let (notes, read) = (
            notes.clone(),
            cx.list_dynamic::<Value>(&read_kind)
                .namespace(cx.own_namespace()),
        );
        async move {
            let specs = read
                .await
                .map(|all| all.iter().map(|one| one["spec"].clone()).collect::<Value>());
            // Swallowed, so that only the runtime's own wake can run the key again.
            notes.push(specs.map_err(|error| error.cause()));
            Ok::<_, Error>(())
        }
    });
    let widgets = Query::<Value>::dynamic(&kind).namespace(&rig.namespace);
    let manager =
        rig.manager()
            .0
            .add(reader)
            .add(Controller::per_object_in("copy", rig.parents(), copy));
    let manager = manager.add(Controller::per_object_in(
        "widget",
        widgets,
        async |_, _| Ok::<_, Error>(()),
    ));
    let running = manager.start().await.unwrap();
    let expect = async |wanted: Result<Value, Cause>, keys: usize| {
        eventually(format!("a read of {wanted:?}"), async || {
            seen.all().last() == Some(&wanted)
        })
        .await;
        eventually("the keys", async || {
            running.controllers().await[2].keys == keys
        })
        .await;
        let marker = fastrand::u32(..).to_string();
        rig.put_parent("other", &marker).await;
        rig.wait_for_value("other-copy", &marker).await;
    };
    let mut definition = crd("late.faults.test", &["v1"]);
    let metadata = json!({"namespace": rig.namespace, "name": "w"});
    let widget = json!({"apiVersion": kind.api_version(), "kind": "Widget", "metadata": metadata, "spec": {}});

    expect(Err(Cause::NotServed), 0).await;
    assert!(seen.all().iter().all(Result::is_err));
    rig.plane.install_crds([&definition]).await;
    rig.plane.apply(&widget).await;
    expect(Ok(json!([{}])), 1).await;

    let size = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size";
    definition.pointer_mut(size).unwrap()["default"] = 7.into();
    rig.plane.apply(&definition).await;
    expect(Ok(json!([{"size": 7}])), 1).await;

    let path = rig.plane.path_of(&definition).await;
    rig.plane.delete(&path).await;
    expect(Err(Cause::NotServed), 0).await;
    eventually("the CRD to go", async || {
        rig.plane.get_opt(&path).await.is_none()
    })
    .await;
    rig.plane.install_crds([&definition]).await;
    rig.plane.apply(&widget).await;
    expect(Ok(json!([{"size": 7}])), 1).await;
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_broken_extension_api_is_unknown_rather_than_absent() {
    let rig = Rig::with_widgets().await;
    let extension = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1.broken.faults.test"},
        "spec": {
            "group": "broken.faults.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "service": {"namespace": rig.namespace, "name": "missing"},
        },
    });
    rig.plane.apply(&extension).await;
    eventually("the extension to be down", async || {
        let discovery = rig
            .plane
            .request("GET", "/apis/broken.faults.test/v1", None)
            .await;
        discovery.is_err_and(|error| error.code() == Some(503))
    })
    .await;
    rig.put_parent("a", 1).await;
    let (running, _) = rig
        .run(Controller::per_object_in("copy", rig.parents(), copy))
        .await;

    let broken = Query::<Value>::dynamic(&Kind::new("broken.faults.test/v1", "Thing"));
    let error = running
        .home()
        .informer(broken)
        .unwrap()
        .settled()
        .await
        .unwrap_err();
    assert_eq!(error.cause(), Cause::Unavailable, "{error}");
    rig.wait_for_value("a-copy", "1").await;
    let served = running.home().served_kinds().await.unwrap();
    assert!(served.iter().any(|served| served.kind == widgets()));
    rig.assert_recovered(&running).await;
    rig.plane.delete(&rig.plane.path_of(&extension).await).await;
}
