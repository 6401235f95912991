//! What the clusters must hold at rest, worked out from the users' objects alone.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch_testenv::ControlPlane;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    operator::{ELSEWHERE, NAMESPACE, Parent},
    replica::{CLUSTERS, MEMBERS},
    users::widget_path,
    world::World,
};
use crate::support::config_map_path;

/// What cannot be read from the clusters.
#[derive(Clone, Default)]
pub struct Model {
    /// The paths of the objects that no controller may touch.
    pub hand_made: BTreeSet<String>,
    /// Parents that were deleted without their summary.
    pub orphaned: BTreeSet<String>,
    /// Parents that a restore took away without their clean-up, and that have had no successor at rest.
    pub lost: BTreeSet<String>,
    /// Members that were restored or unlisted, and so may keep the copy of a widget that is gone.
    pub may_have_leftovers: BTreeSet<usize>,
    /// The copies that were then found, by member and name. No later one has that excuse.
    leftovers: BTreeSet<(usize, String)>,
}

type Objects = BTreeMap<String, Value>;

async fn by_name(cluster: &ControlPlane, collection: &str) -> Objects {
    let all = cluster
        .list(collection.trim_end_matches('/'))
        .await
        .into_iter();
    all.map(|object| {
        (
            object["metadata"]["name"].as_str().unwrap().to_owned(),
            object,
        )
    })
    .collect()
}

async fn config_maps_in(cluster: &ControlPlane, namespace: &str) -> Objects {
    by_name(cluster, &config_map_path(namespace, "")).await
}

impl World {
    pub async fn check_model(&mut self) {
        let violations = self.notes.lock().unwrap().violations.clone();
        assert!(violations.is_empty(), "{violations:#?}");
        self.check_hub().await;
        self.check_members().await;
        // Whatever was done to the summaries has been repaired, unless they are made by hand.
        let is_hand_made = |parent: &String| {
            self.model
                .hand_made
                .contains(&config_map_path(NAMESPACE, &format!("{parent}-summary")))
        };
        self.notes.lock().unwrap().disturbed.retain(is_hand_made);
    }

    async fn check_hub(&mut self) {
        let (mut found, here) = (Objects::new(), config_maps_in(self.hub(), NAMESPACE).await);
        for (namespace, objects) in [
            (NAMESPACE, &here),
            (ELSEWHERE, &config_maps_in(self.hub(), ELSEWHERE).await),
        ] {
            for (name, object) in objects {
                assert!(
                    object["metadata"]["deletionTimestamp"].is_null(),
                    "G10: {name} is stuck: {object}"
                );
                if object["metadata"]["labels"]["role"].is_null() && !name.starts_with("input-") {
                    found.insert(config_map_path(namespace, name), object["data"].clone());
                }
            }
        }
        for path in &self.model.hand_made {
            assert_eq!(
                found.remove(path),
                Some(json!({"made": "by hand"})),
                "G10: {path} was not ours"
            );
        }
        for parent in self
            .model
            .orphaned
            .iter()
            .filter(|parent| !here.contains_key(*parent))
        {
            found.remove(&config_map_path(NAMESPACE, &format!("{parent}-summary")));
        }
        let mut expected = expected_from(&here);
        self.model.lost.retain(|parent| !here.contains_key(parent));
        for parent in &self.model.lost {
            found.retain(|path, _| !path.contains(&format!("/{parent}-part-")));
            for side in [&mut found, &mut expected] {
                side.get_mut(&config_map_path(NAMESPACE, "target")).unwrap()[parent] = Value::Null;
            }
        }
        expected.retain(|path, _| !self.model.hand_made.contains(path));
        for path in expected.keys().chain(found.keys()) {
            let (found, expected) = (found.get(path), expected.get(path));
            assert!(
                expected.is_some(),
                "G10: {path} was forgotten: {}",
                self.hub().get(path).await
            );
            assert_eq!(
                json!(found),
                json!(expected),
                "G1, G3 or G11: {path} differs from the model"
            );
            if let Some(summary) = here
                .get(path.rsplit('/').next().unwrap())
                .filter(|_| path.ends_with("-summary"))
            {
                assert_eq!(
                    summary["metadata"]["labels"]["second"], "apply",
                    "G11: {path} lacks an apply"
                );
            }
        }
    }

    async fn check_members(&mut self) {
        let widgets = by_name(self.hub(), &widget_path("")).await;
        for member in MEMBERS {
            let (cluster, mut copies) = (
                CLUSTERS[member],
                config_maps_in(&self.clusters[member], NAMESPACE).await,
            );
            for (name, widget) in &widgets {
                assert!(
                    widget["metadata"]["deletionTimestamp"].is_null(),
                    "G10: {name} is stuck: {widget}"
                );
                let (copy, value) = (
                    copies.remove(name).unwrap_or_default(),
                    &widget["spec"]["value"],
                );
                assert_eq!(
                    copy["data"],
                    json!({"value": value}),
                    "G1: {name} in {cluster} differs from the model"
                );
                let generation = &widget["metadata"]["generation"];
                let report = json!({"state": "Reconciled", "observedGeneration": generation, "result": value});
                assert_eq!(
                    widget["status"]["members"][cluster], report,
                    "G1: the report of {cluster} on {name}"
                );
            }
            let is_excused = self.model.may_have_leftovers.remove(&member);
            self.model
                .leftovers
                .retain(|(place, name)| *place != member || copies.contains_key(name));
            for name in copies.into_keys() {
                let is_new = self.model.leftovers.insert((member, name.clone()));
                assert!(
                    is_excused || !is_new,
                    "G10: {name} was forgotten in {cluster}"
                );
            }
        }
        let deferred = by_name(
            self.hub(),
            &format!("/api/v1/namespaces/{NAMESPACE}/secrets"),
        )
        .await;
        assert!(
            deferred.keys().eq(["secret"]),
            "G8: a clean-up is still waiting: {:?}",
            deferred.keys()
        );
    }
}

/// The data of each object that the operator should have written, by path.
fn expected_from(objects: &Objects) -> Objects {
    let (mut expected, mut target) = (Objects::new(), json!({"parent-0": "original"}));
    for (name, object) in objects
        .iter()
        .filter(|(_, object)| object["metadata"]["labels"]["role"] == "parent")
    {
        let wishes = Parent::deserialize(object).unwrap().data;
        let value = objects
            .get(&wishes.input)
            .map_or(json!("-"), |input| input["data"]["value"].clone());
        let colored: Vec<_> = objects
            .iter()
            .filter(|(_, input)| input["metadata"]["labels"]["color"] == wishes.color)
            .map(|(name, input)| format!("{name}={}", input["data"]["value"].as_str().unwrap()))
            .collect();
        let summary = json!({"input": value, "colored": colored.join(","), wishes.color: "chosen"});
        expected.insert(
            config_map_path(NAMESPACE, &format!("{name}-summary")),
            summary,
        );
        for number in 0..wishes.parts.parse().unwrap() {
            expected.insert(
                config_map_path(ELSEWHERE, &format!("{name}-part-{number}")),
                json!({"value": value}),
            );
        }
        if wishes.patch == "yes" {
            target[name] = value;
        }
    }
    expected.insert(config_map_path(NAMESPACE, "target"), target);
    expected
}
