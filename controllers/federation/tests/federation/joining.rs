//! Joining and removal.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::kube::{Api, Client, api::PostParams};
use fleetwatch_federation::{member_rights, minting_rights};
use fleetwatch_testenv::{Fault, Match, audit, eventually, wait_until_at_rest};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::world::{Member, World, condition_in, message_in, quiet};

const FINALIZER: &str = "kubeadmiral.io/federated-cluster-controller";
const CASCADING: &str = "kubeadmiral.io/cascading-delete";
pub const UID: &str = "kubeadmiral.io/federated-cluster-uid";
const ROLE: &str = "kubeadmiral-controller-manager:kubeadmiral-member";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

impl World {
    pub async fn join(&self, member: &Member) -> Value {
        let object = self.host.apply(self.cluster_object(member)).await;
        self.condition(member, "Joined", "True", "ClusterJoined")
            .await;
        object
    }

    pub async fn member_namespace(&self) -> Option<Value> {
        self.members
            .get_opt(&format!("/api/v1/namespaces/{}", self.namespace))
            .await
    }

    /// No controller finishes the deletion of a namespace here.
    pub async fn member_namespace_is_going(&self) -> bool {
        self.member_namespace().await.unwrap()["status"]["phase"] == "Terminating"
    }
}

#[tokio::test]
async fn a_join_marks_the_member_and_removal_waits_for_other_finalizers() {
    let world = World::new().await;
    let (member, running) = (world.member().await, world.start(quiet()).await);
    let object = world.join(&member).await;
    assert_eq!(world.ready(&member).await["joinPerformed"], true);
    assert_eq!(
        world.member_namespace().await.unwrap()["metadata"]["annotations"][UID],
        object["metadata"]["uid"]
    );
    assert_eq!(
        member.proxy.count(Match::any().writes()),
        1,
        "no account was asked for"
    );
    world.event(&member, "Normal", "ClusterJoined").await;
    audit(&running).await;

    assert_eq!(
        world.host.get(&member.path()).await["metadata"]["finalizers"],
        json!([FINALIZER])
    );
    let hold = async |finalizers: Value| {
        world
            .host
            .patch(
                &member.path(),
                json!({"metadata": {"finalizers": finalizers}}),
            )
            .await
    };
    hold(json!([FINALIZER, "example.com/hold"])).await;
    world.host.delete(&member.path()).await;
    wait_until_at_rest(&running).await;
    assert!(!world.member_namespace_is_going().await && running.fleet().get(&*member.name).is_ok());

    hold(json!([FINALIZER])).await;
    world.gone(&member).await;
    assert!(world.member_namespace_is_going().await);
    eventually("the connections to close", async || {
        member.proxy.open_connections() == 0
    })
    .await;
}

#[tokio::test]
async fn a_join_mints_a_read_only_account_and_removal_revokes_it() {
    let mut world = World::new().await;
    let grants = [
        member_rights(&world.namespace),
        minting_rights(&world.namespace),
    ]
    .concat();
    world.bootstrap = world.members.identity("default", "minting", grants).await;
    let running = world.start(quiet()).await;

    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let leftover = json!({"metadata": {"name": ROLE}, "rules": everything});
    world
        .members
        .create(&format!("{RBAC}/clusterroles"), leftover)
        .await;
    let member = world.member().await;
    let mut object = world.cluster_object(&member);
    object["spec"]["useServiceAccount"] = true.into();
    object["spec"]["apiEndpoint"] = member.proxy.url().trim_start_matches("https://").into();
    world.host.apply(object).await;
    world
        .condition(&member, "Joined", "True", "ClusterJoined")
        .await;
    world.ready(&member).await;
    world.event(&member, "Normal", "ClusterReady").await;
    audit(&running).await;

    let secret = world.host.get(&world.secret_path(&member)).await;
    let token = BASE64_STANDARD
        .decode(
            secret["data"]["service-account-token-data"]
                .as_str()
                .unwrap(),
        )
        .unwrap();
    let token = String::from_utf8(token).unwrap();
    member
        .proxy
        .wait_for_watches(Match::watch("pods").token(&token), 1)
        .await;
    member
        .proxy
        .wait_for_watches(Match::any().token(world.bootstrap.token()), 0)
        .await;
    let minted = Client::try_from(member.proxy.config_with_token(&token)).unwrap();
    let config_maps = Api::<ConfigMap>::namespaced(minted, &member.name);
    let body = serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
    assert!(
        config_maps
            .create(&PostParams::default(), &body)
            .await
            .unwrap_err()
            .to_string()
            .contains("forbidden")
    );

    world.host.delete(&member.path()).await;
    world.gone(&member).await;
    let keys = world.host.get(&world.secret_path(&member)).await["data"].take();
    assert_eq!(
        keys.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["bootstrap-token-data", "certificate-authority-data"]
    );
    for resource in ["clusterroles", "clusterrolebindings"] {
        assert_eq!(
            world
                .members
                .get_opt(&format!("{RBAC}/{resource}/{ROLE}"))
                .await,
            None
        );
    }
    assert!(world.member_namespace_is_going().await);

    // An Event is patched only when it recurs.
    let mut unused = world.account.unused_rights(&world.proxy.requests());
    unused.retain(|right| right != "patch events");
    assert_eq!(unused, [""; 0]);
    // The server checks three of these on the side, and here the minted account reads pods and nodes.
    // A token Secret is deleted only when the member refuses its token.
    let unseen = [
        "bind clusterroles",
        "delete secrets",
        "escalate clusterroles",
        "list nodes",
        "list pods",
        "update namespaces/finalizers",
        "watch nodes",
        "watch pods",
    ];
    assert_eq!(
        world.bootstrap.unused_rights(&member.proxy.requests()),
        unseen
    );
}

#[tokio::test]
async fn a_member_of_another_federation_is_unjoinable_and_left_alone() {
    let world = World::new().await;
    let metadata = json!({"name": world.namespace, "annotations": {UID: "another"}});
    world
        .members
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        .await;
    let (member, running) = (world.member().await, world.start(quiet()).await);
    world.host.apply(world.cluster_object(&member)).await;

    assert_eq!(
        world
            .condition(&member, "Joined", "False", "ClusterUnjoinable")
            .await["joinPerformed"],
        false
    );
    audit(&running).await;
    assert!(running.fleet().members().is_empty());
    world.host.delete(&member.path()).await;
    world.gone(&member).await;
    assert_eq!(member.proxy.count(Match::any().writes()), 0);
}

#[tokio::test]
async fn a_join_names_its_missing_secret_and_goes_on_when_that_appears() {
    let world = World::new().await;
    let (member, _running) = (world.member().await, world.start(quiet()).await);
    world.host.delete(&world.secret_path(&member)).await;
    world.host.apply(world.cluster_object(&member)).await;
    let status = world
        .condition(&member, "Joined", "False", "TokenNotObtained")
        .await;
    assert!(
        message_in(&status, "Joined").contains(&format!("{} does not exist", member.name)),
        "{status}"
    );

    world.set_token(&member, world.bootstrap.token()).await;
    world
        .condition(&member, "Joined", "True", "ClusterJoined")
        .await;
}

#[tokio::test]
async fn a_join_that_keeps_failing_is_given_up_for_good() {
    let world = World::new().await;
    let mut options = quiet();
    options.cluster_join_timeout = Duration::from_secs(2);
    let (member, running) = (world.member().await, world.start(options).await);
    world.set_token(&member, "not-the-token").await;
    world.host.apply(world.cluster_object(&member)).await;
    let status = world
        .condition(&member, "Joined", "False", "JoinTimeoutExceeded")
        .await;

    world.set_token(&member, world.bootstrap.token()).await;
    audit(&running).await;
    assert_eq!(
        (world.status(&member).await, world.member_namespace().await),
        (status, None)
    );
}

#[tokio::test]
async fn a_join_whose_reply_is_lost_is_resumed() {
    let world = World::new().await;
    let (member, _running) = (world.member().await, world.start(quiet()).await);
    let _lost = member
        .proxy
        .inject(Match::create("namespaces").times(1), Fault::drop_reply());
    world.host.apply(world.cluster_object(&member)).await;
    assert_eq!(
        world
            .condition(&member, "Joined", "False", "TokenNotObtained")
            .await["joinPerformed"],
        true
    );
    world
        .condition(&member, "Joined", "True", "ClusterJoined")
        .await;
}

#[tokio::test]
async fn a_member_that_hangs_in_its_join_does_not_keep_the_only_worker() {
    let world = World::new().await;
    let (hanging, healthy, _running) = (
        world.member().await,
        world.member().await,
        world.start(quiet()).await,
    );
    let stuck = || Match::get("namespaces").name(&world.namespace);
    let hang = hanging.proxy.inject(stuck(), Fault::hang());
    world.host.apply(world.cluster_object(&hanging)).await;
    hang.wait_for_hits(1).await;

    world.join(&healthy).await;
    world.host.delete(&healthy.path()).await;
    world.gone(&healthy).await;
    assert!(
        condition_in(&world.status(&hanging).await, "Joined").is_null(),
        "its first attempt is not over"
    );
}

#[tokio::test]
async fn removal_retries_an_unreachable_member_and_cleans_up_when_it_returns() {
    let world = World::new().await;
    let (member, running) = (world.member().await, world.start(quiet()).await);
    world.join(&member).await;
    let outage = member.proxy.refuse_connections();
    world.host.delete(&member.path()).await;
    eventually("a failed attempt", async || {
        running
            .controllers()
            .await
            .iter()
            .any(|it| !it.failing.is_empty())
    })
    .await;

    drop(outage);
    world.gone(&member).await;
    assert!(world.member_namespace_is_going().await);
}

#[tokio::test]
async fn removal_gives_up_on_a_member_that_stays_unreachable_and_says_so() {
    let world = World::new().await;
    let mut options = quiet();
    options.cluster_removal_timeout = Duration::from_secs(2);
    let (member, _running) = (world.member().await, world.start(options).await);
    world.join(&member).await;
    let _outage = member.proxy.refuse_connections();
    world.host.delete(&member.path()).await;

    world.gone(&member).await;
    let event = world.event(&member, "Warning", "CleanupAbandoned").await;
    assert!(
        event["message"]
            .as_str()
            .unwrap()
            .contains(&world.namespace)
    );
    assert!(!world.member_namespace_is_going().await);
}

#[tokio::test]
async fn kubeadmirals_finalizer_does_not_hold_a_cluster_that_asks_for_no_cascading_delete() {
    let world = World::new().await;
    let (member, _running) = (world.member().await, world.start(quiet()).await);
    world.join(&member).await;
    world
        .host
        .patch(
            &member.path(),
            json!({"metadata": {"finalizers": [CASCADING, FINALIZER]}}),
        )
        .await;
    world.host.delete(&member.path()).await;
    world.gone(&member).await;
    assert!(world.member_namespace_is_going().await);
}

#[tokio::test]
async fn a_cascading_delete_is_waited_for_until_the_removal_timeout() {
    let world = World::new().await;
    let (member, running) = (world.member().await, world.start(quiet()).await);
    world.join(&member).await;
    let metadata = json!({"finalizers": [CASCADING, FINALIZER], "annotations": {CASCADING: ""}});
    world
        .host
        .patch(&member.path(), json!({"metadata": metadata}))
        .await;
    world.host.delete(&member.path()).await;
    wait_until_at_rest(&running).await;
    assert!(!world.member_namespace_is_going().await);

    drop(running);
    let mut options = quiet();
    options.cluster_removal_timeout = Duration::from_secs(2);
    let _running = world.start(options).await;
    world.gone(&member).await;
    world
        .event(&member, "Warning", "CascadingDeleteAbandoned")
        .await;
    assert!(world.member_namespace_is_going().await);
}
