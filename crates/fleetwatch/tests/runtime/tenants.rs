//! A manager that is confined to some namespaces, with rights in only those.

use fleetwatch::{
    Change, Grant, ObjectName, Replicas, Watch,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
};
use fleetwatch_testenv::{Fault, Identity, Match, eventually};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Valued, child, widget_crd},
    replicas::patient,
    support::{config_map, config_map_path},
};

const VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// The fixture's own namespace is none of them.
struct Tenants {
    f: Fixture,
    namespaces: Vec<String>,
    identity: Identity,
}

fn rights_in(namespace: &str) -> Grant {
    Grant::new("", &["configmaps"], &VERBS).in_namespace(namespace)
}

impl Tenants {
    async fn new(count: usize) -> Self {
        let (f, mut namespaces) = (Fixture::new().await, Vec::new());
        for number in 0..count {
            namespaces.push(f.plane.namespace(&format!("tenant{number}")).await);
        }
        let identity = f
            .plane
            .identity(
                &f.namespace,
                "operator",
                namespaces.iter().map(|it| rights_in(it)),
            )
            .await;
        Self {
            f,
            namespaces,
            identity,
        }
    }

    fn confine(&self, manager: Manager) -> Manager {
        // The order of the list, and a name given twice, make no difference.
        let namespaces = self.namespaces.iter().rev().chain(&self.namespaces[..1]);
        manager
            .config(self.identity.sign_in(self.f.proxy.config()))
            .watch_namespaces(namespaces)
    }

    async fn put(&self, namespace: &str, name: &str, value: &str) {
        self.f
            .plane
            .apply(config_map(
                namespace,
                name,
                json!({"role": "parent"}),
                json!({"value": value}),
            ))
            .await;
    }

    async fn copy_in(&self, namespace: &str) -> Value {
        let copy = self
            .f
            .plane
            .get_opt(&config_map_path(namespace, "copy"))
            .await;
        copy.unwrap_or_default()["data"]["value"].take()
    }

    fn assert_never_refused(&self) {
        let refused = self
            .f
            .proxy
            .requests_matching(Match::any().filter(|it| it.status() == Some(403)));
        assert!(refused.is_empty(), "{refused:?}");
    }
}

fn copier() -> Controller<fleetwatch::PerObject<Valued>> {
    let reconcile = async |parent: Object<Valued>, cx: Context| {
        let values = parent.data.value.split_terminator(',');
        cx.set_json::<ConfigMap>("copies")
            .apply(values.map(|value| child("copy", value)))
            .await
            .map(drop)
    };
    Controller::per_object_in("copier", Query::all().matching("role=parent"), reconcile)
}

fn values(objects: &[Object<Valued>]) -> String {
    objects.iter().map(|it| it.data.value.as_str()).collect()
}

/// With more than eight, a manager that is not confined asks for one watch of them all.
#[tokio::test]
async fn a_controller_and_its_sets_cover_just_the_tenants() {
    let t = Tenants::new(9).await;
    for namespace in t.namespaces.iter().chain([&t.f.namespace]) {
        t.put(namespace, "parent", "1").await;
    }
    let manager =
        t.f.start_with(|manager| t.confine(manager).add(copier()))
            .await;
    assert_eq!(manager.new_writes().await, ["create copy"; 9]);
    assert_eq!(t.copy_in(&t.f.namespace).await, Value::Null);

    t.put(&t.namespaces[8], "parent", "").await;
    assert_eq!(manager.new_writes().await, ["delete copy"]);
    t.f.plane
        .delete(&config_map_path(&t.namespaces[3], "copy"))
        .await;
    assert_eq!(manager.new_writes().await, ["create copy"]);
    t.assert_never_refused();
}

#[tokio::test]
async fn a_list_is_whole_sorted_and_tracked_in_each_tenant() {
    let t = Tenants::new(2).await;
    t.put(&t.namespaces[1], "a", "2").await;
    t.put(&t.namespaces[0], "b", "1").await;
    t.put(&t.f.namespace, "c", "x").await;
    let look = async |cx: Context| {
        let list = || cx.list::<Valued>().matching("role=parent");
        let lists = [
            list().await?,
            list().dedicated().await?,
            list().live_untracked().await?,
        ];
        Ok(lists.map(|list| values(&list)).join(" "))
    };
    let probe = t.f.probe_with(|manager| t.confine(manager), look).await;
    assert_eq!(probe.saw().await, ["12 12 12"]);
    t.put(&t.f.namespace, "c", "y").await;
    assert!(probe.saw().await.is_empty());
    t.put(&t.namespaces[1], "b", "3").await;
    assert_eq!(probe.saw().await.last().unwrap(), "123 123 123");
    t.assert_never_refused();
}

#[tokio::test]
async fn a_stream_is_synced_once_and_what_is_outside_is_not_taken_for_absent() {
    let t = Tenants::new(2).await;
    for namespace in &t.namespaces {
        t.put(namespace, "a", "1").await;
    }
    let manager = t.f.start_with(|manager| t.confine(manager)).await;
    let informer = manager
        .home()
        .informer(Query::<Valued>::all().matching("role=parent"))
        .unwrap();
    let mut changes = informer.changes();
    let first = [
        changes.next().await,
        changes.next().await,
        changes.next().await,
    ];
    assert!(
        matches!(
            first,
            [
                Some(Change::Added(_)),
                Some(Change::Added(_)),
                Some(Change::Synced)
            ]
        ),
        "{first:?}"
    );
    t.put(&t.namespaces[0], "a", "2").await;
    assert!(matches!(changes.next().await, Some(Change::Updated { .. })));
    assert!(
        informer
            .get(&ObjectName::namespaced(&t.namespaces[1], "a"))
            .unwrap()
            .is_some()
    );

    // A set's member there could never be pruned.
    let outside = informer
        .get(&ObjectName::namespaced(&t.f.namespace, "a"))
        .unwrap_err();
    let set = manager
        .context("test")
        .set_json::<ConfigMap>("set")
        .apply([child("a", "1")])
        .await
        .unwrap_err();
    for error in [outside, set] {
        assert!(
            error.to_string().contains("is not among the watched"),
            "{error}"
        );
    }
    assert_eq!(t.f.get("a").await, Value::Null);
}

#[tokio::test]
async fn a_tenant_without_rights_fails_a_list_but_holds_up_no_other_tenant() {
    let mut t = Tenants::new(1).await;
    let late = t.f.plane.namespace("late").await;
    t.namespaces.push(late.clone());
    for namespace in &t.namespaces {
        t.put(namespace, "parent", "1").await;
    }
    let reconcile = async |parent: Object<Valued>, cx: Context| {
        cx.apply_json::<ConfigMap>(&child("copy", &parent.data.value))
            .await
            .map(drop)
    };
    let controller =
        Controller::per_object_in("copier", Query::all().matching("role=parent"), reconcile);
    let controller = controller.watch(Watch::new(Query::<Labels<ConfigMap>>::all()));
    let manager =
        t.f.start_with(|manager| t.confine(manager).add(controller))
            .await;
    eventually("the first copy", async || {
        t.copy_in(&t.namespaces[0]).await == "1"
    })
    .await;
    let error = manager
        .context("test")
        .list::<ConfigMap>()
        .await
        .unwrap_err();
    assert_eq!(error.cause(), Cause::Forbidden);

    t.identity.grant([rights_in(&late)]).await;
    eventually("the late copy", async || t.copy_in(&late).await == "1").await;
}

#[tokio::test]
async fn a_kind_chosen_at_run_time_is_confined_only_if_it_has_namespaces() {
    let t = Tenants::new(2).await;
    let group = format!("{}.example.com", t.f.namespace);
    let widgets = Kind::new(format!("{group}/v1"), "Widget");
    let grants = t
        .namespaces
        .iter()
        .map(|it| Grant::new(&group, &["widgets"], &VERBS).in_namespace(it));
    t.identity
        .grant(grants.chain([Grant::new("", &["namespaces"], &VERBS[..3])]))
        .await;
    let (kind, own) = (
        widgets.clone(),
        format!("kubernetes.io/metadata.name={}", t.f.namespace),
    );
    let look = move |cx: Context| {
        let namespaces = cx
            .list_dynamic::<Labels>(&Kind::new("v1", "Namespace"))
            .matching(&own);
        let widgets = cx.list_dynamic::<Labels>(&kind);
        async move {
            Ok(format!(
                "{} {}",
                namespaces.await?.len(),
                widgets.await?.len()
            ))
        }
    };
    let probe = t.f.probe_with(|manager| t.confine(manager), look).await;
    assert_eq!(probe.saw().await.last().unwrap(), "NotServed");

    t.f.plane.install_crds([widget_crd(&group)]).await;
    for namespace in t.namespaces.iter().chain([&t.f.namespace]) {
        let metadata = json!({"namespace": namespace, "name": "a"});
        t.f.plane.apply(json!({"apiVersion": widgets.api_version(), "kind": "Widget", "metadata": metadata})).await;
    }
    eventually("the widgets", async || {
        probe.saw().await.last().is_some_and(|saw| saw == "1 2")
    })
    .await;
    t.assert_never_refused();
}

#[tokio::test]
async fn a_read_that_names_another_namespace_is_as_before_and_an_empty_list_is_refused() {
    let t = Tenants::new(1).await;
    t.identity
        .grant([Grant::new("", &["secrets"], &VERBS).in_namespace(&t.f.namespace)])
        .await;
    let metadata = json!({"namespace": t.f.namespace, "name": "a"});
    t.f.plane
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .await;
    let manager = t.f.start_with(|manager| t.confine(manager)).await;
    assert!(
        manager
            .context("test")
            .get::<Secret>("a")
            .await
            .unwrap()
            .is_some()
    );

    for (namespaces, cause) in [(vec![], "is empty"), (vec!["a,b"], "\"a,b\"")] {
        let started = Manager::new("test")
            .config(t.f.proxy.config())
            .watch_namespaces(namespaces)
            .start()
            .await;
        assert!(started.err().unwrap().to_string().contains(cause));
    }
}

#[tokio::test]
async fn a_term_that_begins_while_one_tenant_loads_runs_the_keys_of_the_others_too() {
    let t = Tenants::new(2).await;
    for namespace in &t.namespaces {
        t.put(namespace, "parent", "1").await;
    }
    let late =
        t.f.proxy
            .inject(Match::any().namespace(&t.namespaces[1]), Fault::status(503));
    let unelected = t.f.proxy.inject(
        Match::create("leases").filter(|it| it.param("dryRun").is_none()),
        Fault::status(503),
    );
    let confined = |manager: Manager| {
        manager
            .watch_namespaces(&t.namespaces)
            .replicas(patient(Replicas::leader_elect()))
    };
    let manager =
        t.f.start_with(|manager| confined(manager).add(copier()))
            .await;
    eventually("the first tenant", async || {
        manager.home().informers().iter().any(|it| it.synced)
    })
    .await;
    drop(unelected);
    eventually("the Lease", async || manager.is_leader()).await;
    drop(late);
    assert_eq!(manager.new_writes().await, ["create copy"; 2]);
}
