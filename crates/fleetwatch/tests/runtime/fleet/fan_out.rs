//! One key for each hub object and member.

use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, kube::api::DynamicObject, prelude::*};
use fleetwatch_testenv::{Fault, FaultProxy, Match, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use super::{Listed, healthy_members, open_crd, runs_of};
use crate::{
    in_memory::shared_plane,
    support::{config_map, config_map_path, manager},
};

/// Members share the hub's server, so each writes a ConfigMap of its own name.
async fn copy(rule: Object<DynamicObject>, cx: Context) -> Result<Value> {
    assert_eq!(rule.data.get("status"), None);
    let member = cx.key().cluster().as_str();
    let copy = json!({"metadata": {"name": member}, "data": {"value": rule.data["spec"]["value"]}});
    cx.set_dynamic(&Kind::of::<ConfigMap>(), "copy")
        .namespace(cx.own_namespace())
        .apply([copy])
        .await?;
    Ok(json!({"member": member, "first": (rule.metadata.generation == Some(1)).then_some(true)}))
}

async fn remove<V>(_: Object<V>, cx: Context) -> Result<Cleanup> {
    cx.set::<ConfigMap>("copy")
        .namespace(cx.own_namespace())
        .clear()
        .await?;
    Ok(Cleanup::Done)
}

#[tokio::test]
async fn reports_are_batched_wake_no_member_and_go_with_their_member() {
    let plane = shared_plane().await;
    let (namespace, proxy) = (
        plane.namespace("fan-out").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane
        .install_crds([open_crd("fan.example.com/v1", "Rule", "Namespaced")])
        .await;
    let (members, names) = (
        Listed::new(),
        (10..30).map(|n| format!("m{n}")).collect::<Vec<_>>(),
    );
    for name in names.iter() {
        members.add(name, proxy.config());
    }
    let rules = Query::dynamic(&Kind::new("fan.example.com/v1", "Rule")).namespace(&namespace);
    let controller =
        Controller::per_member_in("copy", rules, copy).cleanup("example.com/copy", remove);
    let (manager, runs) = manager(proxy.config(), &namespace);
    let running = manager
        .members(members.provider())
        .add(controller)
        .start()
        .await
        .unwrap();
    healthy_members(
        &running,
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await;

    let path = format!("/apis/fan.example.com/v1/namespaces/{namespace}/rules/a");
    let rule = |value: &str| {
        let metadata = json!({"namespace": namespace, "name": "a"});
        json!({"apiVersion": "fan.example.com/v1", "kind": "Rule", "metadata": metadata, "spec": {"value": value}})
    };
    let reports = async || {
        plane.get(&path).await["status"]["members"]
            .as_object()
            .cloned()
            .unwrap_or_default()
    };
    plane.apply(rule("1")).await;
    eventually("every report", async || reports().await.len() == 20).await;
    wait_until_at_rest(&running).await;
    let writes = proxy.requests_matching(Match::any().writes());
    assert_eq!(
        (writes[0].resource(), writes[0].subresource()),
        ("rules", ""),
        "the finalizer comes first"
    );
    assert!(proxy.count(Match::write("rules").subresource("status")) < 20);
    assert!(
        names
            .iter()
            .all(|name| runs_of(&runs, name, "a").len() == 1),
        "{:#?}",
        runs.all()
    );

    // An entry is replaced whole, so what a member no longer reports is gone.
    plane.apply(rule("2")).await;
    let second =
        json!({"state": "Reconciled", "observedGeneration": 2, "result": {"member": "m10"}});
    eventually("the second report", async || {
        reports().await["m10"] == second
    })
    .await;

    members.remove("m10");
    eventually("the entry to go", async || {
        !reports().await.contains_key("m10")
    })
    .await;
    plane.delete(&path).await;
    eventually("the rule to go", async || {
        plane.get_opt(&path).await.is_none()
    })
    .await;
    let left = plane
        .list(&format!("/api/v1/namespaces/{namespace}/configmaps"))
        .await;
    assert_eq!(
        left.iter()
            .map(|copy| &copy["metadata"]["name"])
            .collect::<Vec<_>>(),
        ["m10"]
    );
    eventually("no keys", async || {
        running
            .controllers()
            .await
            .iter()
            .all(|controller| controller.keys == 0)
    })
    .await;
}

#[tokio::test]
async fn a_finalizer_stays_while_the_members_are_unknown() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("fan-out").await;
    let mut doomed = config_map(&namespace, "doomed", json!({"hub": "yes"}), json!({}));
    doomed["metadata"]["finalizers"] = json!(["example.com/copy"]);
    plane.apply(doomed).await;
    let path = config_map_path(&namespace, "doomed");
    plane.delete(&path).await;

    let (known, wait) = tokio::sync::watch::channel(false);
    let provider = move |roster: fleetwatch::providers::Roster| {
        let known = *wait.borrow();
        async move {
            known
                .then(|| roster.set([]))
                .ok_or_else(|| "the inventory is down".into())
        }
    };
    let nothing = async |_: Object<ConfigMap>, _: Context| Ok::<_, Error>(());
    let controller = Controller::per_member_in(
        "copy",
        Query::all().namespace(&namespace).matching("hub"),
        nothing,
    );
    let (manager, runs) = manager(plane.config(), &namespace);
    let controller = controller
        .without_reports()
        .cleanup("example.com/copy", remove);
    let _running = manager
        .members(provider)
        .add(controller)
        .start()
        .await
        .unwrap();
    let blamed = async || {
        runs.all()
            .iter()
            .any(|run| run.error.as_deref() == Some("the inventory is down"))
    };
    eventually("the hub to name the provider's failure", blamed).await;
    assert!(plane.get_opt(&path).await.is_some());
    known.send_replace(true);
    eventually("the object to go", async || {
        plane.get_opt(&path).await.is_none()
    })
    .await;
}

#[tokio::test]
async fn the_time_for_a_clean_up_does_not_run_while_no_process_does() {
    let plane = shared_plane().await;
    let (namespace, members) = (plane.namespace("fan-out").await, Listed::new());
    let proxy = FaultProxy::start(plane).unwrap();
    let mut doomed = config_map(&namespace, "doomed", json!({}), json!({}));
    doomed["metadata"]["finalizers"] = json!(["example.com/copy"]);
    plane.apply(doomed).await;
    let path = config_map_path(&namespace, "doomed");
    plane.delete(&path).await;
    let _long_ago = proxy.inject(
        Match::any().resource("configmaps"),
        Fault::rewrite_objects(|object| {
            object["metadata"]["deletionTimestamp"] = json!("2001-01-01T00:00:00Z")
        }),
    );
    members.put("m", Err(Error::other("not yet")));
    let nothing = async |_: Object<ConfigMap>, _: Context| Ok::<_, Error>(());
    let controller = Controller::per_member_in("copy", Query::all().namespace(&namespace), nothing);
    let (manager, runs) = manager(proxy.config(), &namespace);
    let controller = controller
        .without_reports()
        .cleanup("example.com/copy", remove);
    let _running = manager
        .members(members.provider())
        .add(controller)
        .start()
        .await
        .unwrap();
    eventually("the hub's run", async || {
        runs.all().iter().any(|run| run.error.is_none())
    })
    .await;
    assert!(plane.get_opt(&path).await.is_some());
    members.add("m", plane.config());
    eventually("the object to go", async || {
        plane.get_opt(&path).await.is_none()
    })
    .await;
    assert!(!runs_of(&runs, "m", "doomed").is_empty());
}

#[tokio::test]
async fn a_lasting_conflict_in_a_member_is_reported() {
    let plane = shared_plane().await;
    let (namespace, members) = (plane.namespace("fan-out").await, Listed::new());
    plane
        .install_crds([open_crd("conflict.example.com/v1", "Rule", "Namespaced")])
        .await;
    let mut taken = config_map(&namespace, "m", json!({}), json!({}));
    taken["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Pod", "name": "rival", "uid": "1", "controller": true}]);
    plane.apply(taken).await;
    let metadata = json!({"namespace": namespace, "name": "a"});
    plane
        .apply(
            json!({"apiVersion": "conflict.example.com/v1", "kind": "Rule", "metadata": metadata}),
        )
        .await;
    members.add("m", plane.config());
    let rules = Query::dynamic(&Kind::new("conflict.example.com/v1", "Rule"));
    let manager = manager(plane.config(), &namespace)
        .0
        .members(members.provider());
    let _running = manager
        .add(Controller::per_member_in("copy", rules, copy))
        .start()
        .await
        .unwrap();
    let path = format!("/apis/conflict.example.com/v1/namespaces/{namespace}/rules/a");
    let error = async || plane.get(&path).await["status"]["members"]["m"]["error"].to_string();
    eventually("the report", async || {
        error().await.contains("Pod rival controls it")
    })
    .await;
}

#[tokio::test]
async fn reports_for_a_kind_without_a_status_name_the_way_out() {
    let plane = shared_plane().await;
    let (namespace, members) = (plane.namespace("fan-out").await, Listed::new());
    plane
        .apply(config_map(&namespace, "a", json!({}), json!({})))
        .await;
    members.add("m", plane.config());
    let nothing = async |_: Object<ConfigMap>, _: Context| Ok::<_, Error>(());
    let controller = Controller::per_member_in("copy", Query::all().namespace(&namespace), nothing);
    let (manager, runs) = manager(plane.config(), &namespace);
    let _running = manager
        .members(members.provider())
        .add(controller)
        .start()
        .await
        .unwrap();
    let error = eventually("a failure", async || {
        runs.all().into_iter().find_map(|run| run.error)
    })
    .await;
    assert!(error.contains("without_reports"), "{error}");
}

#[tokio::test]
async fn an_index_names_the_members_in_which_an_object_runs() {
    static BY_MEMBER: fleetwatch::Index<ConfigMap> = fleetwatch::Index::new(|it| {
        it.data
            .iter()
            .flatten()
            .map(|(member, _)| member.clone())
            .collect()
    });
    let plane = shared_plane().await;
    let (namespace, members) = (plane.namespace("indexed").await, Listed::new());
    members
        .add("east", plane.config())
        .add("west", plane.config());
    let controller = || {
        let nothing = async |_: Object<ConfigMap>, _: Context| Ok::<_, Error>(());
        Controller::per_object_in("copy", Query::all().namespace(&namespace), nothing)
            .in_members_by(&BY_MEMBER)
    };
    let (manager, runs) = manager(plane.config(), &namespace);
    let running = manager
        .members(members.provider())
        .add(controller())
        .start()
        .await
        .unwrap();
    for member in ["east", "west"] {
        assert!(super::runs_of(&runs, member, "a").is_empty());
        plane
            .apply(config_map(&namespace, "a", json!({}), json!({member: ""})))
            .await;
        fleetwatch_testenv::wait_until_at_rest(&running).await;
        assert_eq!(super::runs_of(&runs, member, "a").len(), 1);
        assert_eq!(running.controllers().await[0].keys, 1);
    }
    let error = running
        .add(controller().cleanup("example.com/a", |_, cx| cx.remove_all()))
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .contains("none of them can keep a finalizer"),
        "{error}"
    );
}
