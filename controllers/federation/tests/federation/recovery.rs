//! A member that lost its account, and a host that was restored from a backup.

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch_federation::{member_rights, minting_rights};
use fleetwatch_testenv::{ControlPlane, Match, eventually};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::{
    joining::UID,
    world::{Member, World, eager, quiet},
};

const TOKEN: &str = "service-account-token-data";

/// The minted role has one name in a server, so these tests take turns at a server of their own.
async fn minting_world() -> (World, Member, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::const_new(());
    static SERVER: OnceCell<ControlPlane> = OnceCell::const_new();
    let (turn, mut world) = (TURN.lock().await, World::new().await);
    let start = async || {
        ControlPlane::builder()
            .controller_manager(["serviceaccount-token"])
            .start()
            .await
            .unwrap()
    };
    world.members = SERVER.get_or_init(start).await;
    for resource in ["clusterrolebindings", "clusterroles"] {
        let selector =
            "fieldSelector=metadata.name=kubeadmiral-controller-manager:kubeadmiral-member";
        world
            .members
            .delete(&format!(
                "/apis/rbac.authorization.k8s.io/v1/{resource}?{selector}"
            ))
            .await;
    }
    let grants = [
        member_rights(&world.namespace),
        minting_rights(&world.namespace),
    ]
    .concat();
    world.bootstrap = world
        .members
        .identity("default", &world.namespace, grants)
        .await;
    let member = world.member().await;
    (world, member, turn)
}

impl World {
    async fn declare_with_account(&self, member: &Member) {
        let mut object = self.cluster_object(member);
        object["spec"]["useServiceAccount"] = true.into();
        self.host.apply(object).await;
    }

    fn in_member(&self, resource: &str) -> String {
        format!(
            "/api/v1/namespaces/{}/{resource}/kubeadmiral-member",
            self.namespace
        )
    }

    /// Waits until the host holds the member's token, and that is not `old`.
    async fn token_other_than(&self, member: &Member, old: &Value) -> Value {
        eventually("a token", async || {
            let stored = self.host.get(&self.secret_path(member)).await["data"][TOKEN].take();
            let minted = self
                .members
                .get_opt(&self.in_member("secrets"))
                .await
                .unwrap_or_default();
            (stored.is_string() && stored != *old && stored == minted["data"]["token"])
                .then_some(stored)
        })
        .await
    }

    /// Takes the object away without its clean-up, and returns what a backup would restore.
    async fn lose(&self, member: &Member) -> Value {
        let mut backup = self
            .host
            .patch(&member.path(), json!({"metadata": {"finalizers": null}}))
            .await;
        self.host.delete(&member.path()).await;
        let old = backup["metadata"].take();
        backup["metadata"] = json!({"name": old["name"], "labels": old["labels"], "annotations": old["annotations"]});
        backup.as_object_mut().unwrap().remove("status");
        backup
    }
}

#[tokio::test]
async fn a_token_that_is_lost_on_either_side_or_refused_is_minted_again() {
    let (world, member, _turn) = minting_world().await;
    let running = world.start(eager()).await;
    world.join(&member).await;
    world.declare_with_account(&member).await;
    let first = world.token_other_than(&member, &Value::Null).await;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kubeadmiral-controller-manager:kubeadmiral-member";
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    world
        .members
        .patch(role, json!({"rules": everything}))
        .await;
    world
        .host
        .patch(&world.secret_path(&member), json!({"data": {TOKEN: null}}))
        .await;
    assert_eq!(world.token_other_than(&member, &Value::Null).await, first);
    assert_eq!(world.members.get(role).await["rules"], everything);

    for resource in ["secrets", "serviceaccounts"] {
        world.members.delete(&world.in_member(resource)).await;
    }
    world.token_other_than(&member, &first).await;
    world.ready(&member).await;

    // As after the member has changed its signing key.
    running.shutdown().await.unwrap();
    let stale = json!(BASE64_STANDARD.encode("stale"));
    world
        .members
        .patch(
            &world.in_member("secrets"),
            json!({"data": {"token": stale}}),
        )
        .await;
    world
        .host
        .patch(&world.secret_path(&member), json!({"data": {TOKEN: stale}}))
        .await;
    let _running = world.start(eager()).await;
    world.token_other_than(&member, &stale).await;
    world.ready(&member).await;
    member
        .proxy
        .wait_for_watches(Match::any().token(world.bootstrap.token()), 0)
        .await;
}

#[tokio::test]
async fn a_restored_host_gets_its_member_back_from_the_same_backup_each_time_and_can_remove_it() {
    let world = World::new().await;
    let (member, mut running) = (world.member().await, world.start(quiet()).await);
    let uid = world.join(&member).await["metadata"]["uid"].take();
    // A cluster that joined without the annotation gets it too.
    world
        .host
        .patch(&member.path(), json!({"metadata": {"annotations": null}}))
        .await;
    let expected = json!({"federation.fleetwatch.dev/joined-as": format!("{}/{}", member.name, uid.as_str().unwrap())});
    eventually("the annotation", async || {
        world.host.get(&member.path()).await["metadata"]["annotations"] == expected
    })
    .await;
    let mut backup = None;
    for _ in 0..2 {
        running.shutdown().await.unwrap();
        let lost = world.lose(&member).await;
        world.host.apply(&*backup.get_or_insert(lost)).await;
        running = world.start(quiet()).await;
        world
            .condition(&member, "Joined", "True", "ClusterJoined")
            .await;
        world.ready(&member).await;
    }

    let (copy, mut object) = (world.member().await, backup.unwrap());
    object["metadata"]["name"] = copy.name.clone().into();
    world.host.apply(object).await;
    world
        .condition(&copy, "Joined", "False", "ClusterUnjoinable")
        .await;
    world.host.delete(&member.path()).await;
    world.gone(&member).await;
    assert!(world.member_namespace_is_going().await);
}

#[tokio::test]
async fn the_minted_token_proves_a_restored_member_ours_unless_another_object_has_it() {
    let (world, member, _turn) = minting_world().await;
    let running = world.start(quiet()).await;
    world.declare_with_account(&member).await;
    world.ready(&member).await;
    running.shutdown().await.unwrap();

    world.lose(&member).await;
    world.declare_with_account(&member).await;
    let _running = world.start(quiet()).await;
    world
        .condition(&member, "Joined", "True", "ClusterJoined")
        .await;

    let (second, mut object) = (world.member().await, world.cluster_object(&member));
    object["metadata"]["name"] = second.name.clone().into();
    object["spec"]["useServiceAccount"] = true.into();
    world.host.apply(object).await;
    world
        .condition(&second, "Joined", "False", "ClusterUnjoinable")
        .await;
}

#[tokio::test]
async fn an_unjoinable_member_joins_once_its_namespace_names_the_object() {
    let world = World::new().await;
    let annotate = async |uid: &Value| {
        let metadata = json!({"name": world.namespace, "annotations": {UID: uid}});
        world
            .members
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await
    };
    annotate(&json!("another")).await;
    let (member, _running) = (world.member().await, world.start(eager()).await);
    let object = world.host.apply(world.cluster_object(&member)).await;
    world
        .condition(&member, "Joined", "False", "ClusterUnjoinable")
        .await;
    annotate(&object["metadata"]["uid"]).await;
    world
        .condition(&member, "Joined", "True", "ClusterJoined")
        .await;
}
