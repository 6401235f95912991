//! A fan-out while a member is down, and when it returns.

use std::time::Duration;

use fleetwatch::{Running, prelude::*};
use fleetwatch_testenv::{ControlPlane, Fault, FaultProxy, Match, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use super::{Listed, open_crd};
use crate::{
    fixture::{child, config_maps},
    in_memory::{once_per_plane, shared_plane},
    support::{config_map, config_map_path, manager},
};

/// The hub and the member `east` share a server, each through a proxy of its own.
struct World {
    plane: &'static ControlPlane,
    namespace: String,
    hub: FaultProxy,
    east: FaultProxy,
    members: Listed,
}

fn rules() -> Kind {
    Kind::new("absence.example.com/v1", "Rule")
}

impl World {
    async fn new() -> Self {
        static INSTALLED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
        let plane = shared_plane().await;
        once_per_plane(
            &INSTALLED,
            plane.install_crds([open_crd("absence.example.com/v1", "Rule", "Namespaced")]),
        )
        .await;
        let [hub, east] = [(); 2].map(|()| FaultProxy::start(plane).unwrap());
        let members = Listed::new();
        members.add("east", east.config());
        Self {
            plane,
            namespace: plane.namespace("absence").await,
            hub,
            east,
            members,
        }
    }

    /// Each rule keeps the ConfigMap that it names, and its hook has to read that name from the rule.
    async fn start(&self) -> Running {
        let keep = |rule: Object<Value>, cx: Context| async move {
            let name = rule["spec"]["keeps"].as_str().unwrap();
            cx.apply_dynamic(&config_maps(), &child(name, rule.name()))
                .await
                .map(drop)
        };
        let remove = |rule: Object<Value>, cx: Context| async move {
            // The rule may have gone by now.
            assert!(cx.conditions(&rule).await?.into_vec().is_empty());
            cx.patch(&rule, json!({"metadata": {"labels": {"cleaning": "yes"}}}))
                .await?;
            if let Some(kept) = cx
                .get_dynamic::<Labels>(&config_maps(), rule["spec"]["keeps"].as_str().unwrap())
                .await?
            {
                cx.delete(&kept).await?;
            }
            Ok::<_, Error>(Cleanup::Done)
        };
        let controller = Controller::per_member_in(
            "keep",
            Query::dynamic(&rules()).namespace(&self.namespace),
            keep,
        )
        .cleanup("example.com/keep", remove)
        .cleanup_timeout(Duration::from_millis(300))
        .backoff(Duration::from_millis(10), Duration::from_millis(500));
        let manager = manager(self.hub.config(), &self.namespace).0;
        manager
            .members(self.members.provider())
            .add(controller)
            .start()
            .await
            .unwrap()
    }

    fn path(&self, rule: &str) -> String {
        format!(
            "/apis/{}/namespaces/{}/rules/{rule}",
            rules().api_version(),
            self.namespace
        )
    }

    async fn put(&self, name: &str, keeps: &str) {
        let metadata = json!({"namespace": self.namespace, "name": name});
        let rule = json!({"apiVersion": rules().api_version(), "kind": "Rule", "metadata": metadata, "spec": {"keeps": keeps}});
        self.plane.apply(rule).await;
    }

    async fn entry(&self, rule: &str, state: &str) -> Value {
        eventually(format!("{rule} to be {state}"), async || {
            let entry = self.plane.get(&self.path(rule)).await["status"]["members"]["east"].take();
            (entry["state"] == state).then_some(entry)
        })
        .await
    }

    async fn all(&self, resource: &str) -> Vec<Value> {
        let all = self
            .plane
            .list(&format!("/api/v1/namespaces/{}/{resource}", self.namespace))
            .await;
        all.iter()
            .map(|object| object["metadata"]["name"].clone())
            .collect()
    }

    async fn delete_and_wait(&self, rule: &str) {
        self.plane.delete(&self.path(rule)).await;
        eventually("the rule to go", async || {
            self.plane.get_opt(&self.path(rule)).await.is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn what_a_deleted_object_left_in_an_absent_member_goes_when_that_returns() {
    for (restart, successor) in [(false, false), (true, false), (true, true)] {
        let world = World::new().await;
        world.put("a", "old").await;
        let mut running = world.start().await;
        world.entry("a", "Reconciled").await;
        let outage = world.east.inject(Match::any(), Fault::status(502));
        world.delete_and_wait("a").await;
        if restart {
            running.shutdown().await.unwrap();
            running = world.start().await;
        }
        if successor {
            world.put("a", "new").await;
        }
        assert_eq!(world.all("configmaps").await, ["old"]);
        drop(outage);
        let expected = &["new"][..usize::from(successor)];
        eventually("the clean-up", async || {
            world.all("configmaps").await == expected
        })
        .await;
        eventually("its record to go", async || {
            world.all("secrets").await.is_empty()
        })
        .await;
        wait_until_at_rest(&running).await;
        assert_eq!(world.all("configmaps").await, expected);
    }
}

#[tokio::test]
async fn a_deleted_object_waits_for_the_member_if_its_clean_up_cannot_be_recorded() {
    let world = World::new().await;
    let no_right = world
        .hub
        .inject(Match::any().resource("secrets"), Fault::status(403));
    world.put("a", "old").await;
    let running = world.start().await;
    world.entry("a", "Reconciled").await;
    let outage = world.east.inject(Match::any(), Fault::status(502));
    world.plane.delete(&world.path("a")).await;
    eventually("the hub's key to name the missing right", async || {
        let mut failing = running
            .controllers()
            .await
            .into_iter()
            .flat_map(|controller| controller.failing);
        failing.any(|key| key.error.contains("Secret"))
    })
    .await;
    assert!(world.plane.get_opt(&world.path("a")).await.is_some());
    drop(outage);
    eventually("the rule to go", async || {
        world.plane.get_opt(&world.path("a")).await.is_none()
    })
    .await;
    assert!(world.all("configmaps").await.is_empty() && no_right.hits() > 0);
}

#[tokio::test]
async fn an_entry_says_so_while_its_member_is_unreachable() {
    let world = World::new().await;
    world.put("a", "kept").await;
    let running = world.start().await;
    world.entry("a", "Reconciled").await;
    wait_until_at_rest(&running).await;
    let outage = world.east.refuse_connections();
    assert!(
        world.entry("a", "Failed").await["error"]
            .as_str()
            .unwrap()
            .contains("unreachable")
    );
    drop(outage);
    world.entry("a", "Reconciled").await;
}

#[tokio::test]
async fn a_fan_out_overwrites_neither_a_members_own_object_nor_another_policys() {
    let world = World::new().await;
    let theirs = world
        .plane
        .apply(config_map(
            &world.namespace,
            "theirs",
            json!({}),
            json!({"value": "1"}),
        ))
        .await;
    world.put("first", "contested").await;
    let _running = world.start().await;
    world.entry("first", "Reconciled").await;
    let get = async |name| {
        world
            .plane
            .get(&config_map_path(&world.namespace, name))
            .await
    };
    let first = get("contested").await;
    for (rule, name) in [("second", "contested"), ("third", "theirs")] {
        world.put(rule, name).await;
        assert!(
            world.entry(rule, "Failed").await["error"]
                .as_str()
                .unwrap()
                .contains(name)
        );
    }
    assert_eq!(
        [get("contested").await, get("theirs").await],
        [first, theirs]
    );
    world.entry("first", "Reconciled").await;
}
