//! Members join, leave and change their credentials while the process runs.

use fleetwatch::{
    Index, ObjectName, k8s_openapi::api::core::v1::ConfigMap, prelude::*, providers::Secrets,
};
use fleetwatch_testenv::{FaultProxy, Grant, Match, eventually, wait_until_at_rest};
use serde_json::json;

use super::{
    MEMBER_LABEL, healthy_members, member_secret, observer, other_plane, problem_of, reconciled,
    runs_of, status_of,
};
use crate::{
    in_memory::{new_manager, shared_plane},
    support::{config_map, manager},
};

static BY_TYPE: Index<Labels<ConfigMap>> =
    Index::new(|labels| labels.get("type").cloned().into_iter().collect());

#[tokio::test]
async fn labelled_secrets_are_members_whose_objects_are_reconciled() {
    let (hub, island) = tokio::join!(shared_plane(), other_plane());
    let (namespace, proxy) = (
        hub.namespace("secrets").await,
        FaultProxy::start(hub).unwrap(),
    );
    island
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
        .await;
    hub.apply(config_map(
        &namespace,
        "lion",
        json!({"type": "animal"}),
        json!({}),
    ))
    .await;
    island
        .apply(config_map(
            &namespace,
            "crusoe",
            json!({"type": "human"}),
            json!({}),
        ))
        .await;
    island
        .apply(config_map(
            &namespace,
            "parrot",
            json!({"type": "animal"}),
            json!({}),
        ))
        .await;
    for (name, kubeconfig) in [
        ("zoo", proxy.kubeconfig()),
        ("jungle", hub.kubeconfig()),
        ("island", island.kubeconfig()),
    ] {
        hub.apply(member_secret(&namespace, name, &kubeconfig))
            .await;
    }
    let (manager, runs) = manager(hub.config(), &namespace);
    let running = manager
        .members(Secrets::default())
        .add(observer(&namespace))
        .start()
        .await
        .unwrap();
    healthy_members(&running, &["island", "jungle", "zoo"]).await;
    for (member, object) in [("zoo", "lion"), ("jungle", "lion"), ("island", "crusoe")] {
        reconciled(&runs, member, object).await;
    }
    island
        .apply(config_map(&namespace, "goat", json!({}), json!({})))
        .await;
    reconciled(&runs, "island", "goat").await;
    island
        .apply(config_map(
            &namespace,
            "goat",
            json!({}),
            json!({"milk": "yes"}),
        ))
        .await;
    eventually("the update", async || {
        runs_of(&runs, "island", "goat").len() == 2
    })
    .await;
    let informer = running
        .fleet()
        .get("island")
        .unwrap()
        .informer(Query::<ConfigMap>::all().namespace(&namespace));
    let humans: Vec<_> = informer
        .unwrap()
        .indexed(&BY_TYPE, "human")
        .unwrap()
        .iter()
        .map(Object::object_name)
        .collect();
    assert_eq!(humans, [ObjectName::namespaced(&namespace, "crusoe")]);

    let path = |name: &str| format!("/api/v1/namespaces/{namespace}/secrets/{name}");
    let attempts = || proxy.count(Match::get("namespaces"));
    hub.patch(
        &path("zoo"),
        json!({"metadata": {"annotations": {"note": "new"}}}),
    )
    .await;
    hub.apply(member_secret(&namespace, "empty", "")).await;
    hub.delete(&path("island")).await;
    healthy_members(&running, &["jungle", "zoo"]).await;
    assert_eq!(attempts(), 1);
    hub.apply(member_secret(
        &namespace,
        "zoo",
        &(proxy.kubeconfig() + "\n# new bytes\n"),
    ))
    .await;
    eventually("a new connection", async || attempts() == 2).await;

    hub.patch(
        &path("zoo"),
        json!({"metadata": {"labels": {MEMBER_LABEL: null}}}),
    )
    .await;
    healthy_members(&running, &["jungle"]).await;
    eventually("its connection to close", async || {
        proxy.open_connections() == 0
    })
    .await;
    assert_eq!(
        running.fleet().get("zoo").unwrap_err().cause(),
        Cause::UnknownCluster
    );
}

#[tokio::test]
async fn a_rotation_keeps_the_caches_and_broken_credentials_drop_nobody() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("rotate").await;
    let [proxy, elsewhere] = [(); 2].map(|()| FaultProxy::start(plane).unwrap());
    let grants = [
        Grant::new("", &["configmaps"], &["list", "watch"]),
        Grant::new("", &["namespaces"], &["get"]),
    ];
    let identity = plane.identity(&namespace, "member", grants).await;
    let use_kubeconfig = async |kubeconfig: &str| {
        plane
            .apply(member_secret(&namespace, "m", kubeconfig))
            .await
    };
    plane
        .apply(config_map(&namespace, "old", json!({}), json!({})))
        .await;
    use_kubeconfig(&proxy.kubeconfig()).await;
    let (manager, runs) = manager(plane.config(), &namespace);
    let running = manager
        .members(Secrets::default())
        .add(observer(&namespace))
        .start()
        .await
        .unwrap();
    reconciled(&runs, "m", "old").await;

    let half_written = &proxy.kubeconfig()[..120];
    for (round, (kubeconfig, cause)) in [
        (&*proxy.kubeconfig_with_token("wrong"), Cause::Unauthorized),
        (half_written, Cause::Config),
    ]
    .into_iter()
    .enumerate()
    {
        use_kubeconfig(kubeconfig).await;
        problem_of(&running, "m", cause).await;
        plane
            .apply(config_map(
                &namespace,
                &format!("during-{round}"),
                json!({}),
                json!({}),
            ))
            .await;
        reconciled(&runs, "m", &format!("during-{round}")).await;
    }

    // Another token and another address, but the same cluster.
    use_kubeconfig(&elsewhere.kubeconfig_with_token(identity.token())).await;
    elsewhere
        .wait_for_watches(Match::watch("configmaps").token(identity.token()), 1)
        .await;
    eventually("the old connections to close", async || {
        proxy.open_connections() == 0
    })
    .await;
    plane
        .apply(config_map(&namespace, "after", json!({}), json!({})))
        .await;
    reconciled(&runs, "m", "after").await;
    healthy_members(&running, &["m"]).await;
    wait_until_at_rest(&running).await;
    assert_eq!(
        (
            status_of(&running, "m").unwrap().informers[0].lists,
            runs_of(&runs, "m", "old").len()
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn credentials_that_lead_to_another_cluster_start_the_member_afresh() {
    let (first, second) = tokio::join!(shared_plane(), other_plane());
    let namespace = first.namespace("moved").await;
    second
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
        .await;
    first
        .apply(config_map(&namespace, "in-first", json!({}), json!({})))
        .await;
    second
        .apply(config_map(&namespace, "in-second", json!({}), json!({})))
        .await;
    first
        .apply(member_secret(&namespace, "m", &first.kubeconfig()))
        .await;
    let (manager, runs) = manager(first.config(), &namespace);
    let running = manager
        .members(Secrets::default())
        .add(observer(&namespace))
        .start()
        .await
        .unwrap();
    reconciled(&runs, "m", "in-first").await;
    let former = running
        .fleet()
        .get("m")
        .unwrap()
        .informer(Query::<ConfigMap>::all().namespace(&namespace))
        .unwrap();

    first
        .apply(member_secret(&namespace, "m", &second.kubeconfig()))
        .await;
    reconciled(&runs, "m", "in-second").await;
    assert_eq!(former.list().unwrap_err().cause(), Cause::Stopped);
    assert_eq!(running.controllers().await[0].keys, 1);
}

#[tokio::test]
async fn a_fleet_that_cannot_work_is_refused_at_the_start() {
    let config = shared_plane().await.config();
    let refusal = async |manager: Manager| {
        manager
            .config(config.clone())
            .start()
            .await
            .unwrap_err()
            .to_string()
    };
    assert!(
        refusal(new_manager("a").add(observer("default")))
            .await
            .contains("no provider of members")
    );
    assert!(
        refusal(
            new_manager("a")
                .members(Secrets::default())
                .members(Secrets::default())
        )
        .await
        .contains("members_as")
    );
}

#[tokio::test]
async fn two_fan_outs_may_not_share_a_field() {
    let config = shared_plane().await.config();
    let fan_out = |name| {
        Controller::per_member(name, async |_: Object<ConfigMap>, _: Context| {
            Ok::<_, Error>(())
        })
    };
    let manager = new_manager("a")
        .config(config)
        .members(Secrets::default())
        .add(fan_out("one"))
        .add(fan_out("two"));
    assert!(
        manager
            .start()
            .await
            .unwrap_err()
            .to_string()
            .contains("reports_in")
    );
}

#[tokio::test]
async fn a_provider_that_fails_for_a_reason_of_its_own_is_asked_again() {
    let config = shared_plane().await.config();
    let member = fleetwatch::Connection::trusted(config.clone());
    let provider = move |roster: fleetwatch::providers::Roster| {
        let answers = std::sync::Mutex::new(vec![
            Ok(vec![("m".into(), Ok(member.clone()))]),
            Err(Error::other("down")),
        ]);
        async move {
            roster
                .follow(|_| std::future::ready(answers.lock().unwrap().pop().unwrap()))
                .await
        }
    };
    healthy_members(
        &manager(config, "default")
            .0
            .members(provider)
            .start()
            .await
            .unwrap(),
        &["m"],
    )
    .await;
}
