//! What people do to the clusters.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    operator::{ELSEWHERE, NAMESPACE},
    replica::{HUB, MEMBERS},
    world::World,
};
use crate::{
    fixture::widgets,
    support::{config_map, config_map_path},
};

pub fn widget(name: &str, value: &str) -> Value {
    let metadata = json!({"namespace": NAMESPACE, "name": name});
    json!({"apiVersion": widgets().api_version(), "kind": "Widget", "metadata": metadata, "spec": {"value": value}})
}

pub fn widget_path(name: &str) -> String {
    format!(
        "/apis/{}/namespaces/{NAMESPACE}/widgets/{name}",
        widgets().api_version()
    )
}

impl World {
    fn pick(&mut self, prefix: &str, count: usize) -> String {
        format!("{prefix}{}", self.random.usize(..count))
    }

    fn color(&mut self) -> &'static str {
        self.random.choice(["red", "blue"]).unwrap()
    }

    /// Does nothing if the object is gone.
    async fn try_to(&self, cluster: usize, method: &str, path: &str, body: Option<Value>) {
        if let Err(error) = self.clusters[cluster].request(method, path, body).await {
            assert_eq!(error.code(), Some(404), "{error}");
        }
    }

    fn disturb(&self, parent: &str) {
        self.notes.lock().unwrap().disturbed.insert(parent.into());
    }

    pub async fn change_something(&mut self) {
        let (input, parent) = (self.pick("input-", 3), self.pick("parent-", 3));
        let (widget_name, value) = (self.pick("widget-", 2), self.pick("", 1000));
        let summary = config_map_path(NAMESPACE, &format!("{parent}-summary"));
        let part = config_map_path(ELSEWHERE, &self.pick(&format!("{parent}-part-"), 2));
        let edit = json!({"data": {"value": "edited"}});
        match self.random.usize(..32) {
            0..8 => {
                let labels = json!({"color": self.color()});
                self.note("input", (&input, &value, labels.to_string()));
                self.hub()
                    .apply(config_map(
                        NAMESPACE,
                        &input,
                        labels,
                        json!({"value": value}),
                    ))
                    .await;
            }
            8..10 => {
                self.note("delete input", &input);
                self.try_to(HUB, "DELETE", &config_map_path(NAMESPACE, &input), None)
                    .await;
            }
            10..17 => {
                let wishes = json!({
                    "input": input, "color": self.color(), "parts": self.pick("", 4),
                    "patch": self.random.choice(["yes", "no"]), "pause": self.random.choice(["0", "0", "5", "2000"]),
                });
                self.note("parent", (&parent, wishes.to_string()));
                self.hub()
                    .apply(config_map(
                        NAMESPACE,
                        &parent,
                        json!({"role": "parent"}),
                        wishes,
                    ))
                    .await;
            }
            17..19 => {
                let policy = self
                    .random
                    .choice(["Background", "Background", "Foreground", "Orphan"])
                    .unwrap();
                self.note("delete parent", (&parent, policy));
                self.disturb(&parent);
                if policy == "Orphan" {
                    self.model.orphaned.insert(parent.clone());
                }
                let options = json!({"propagationPolicy": policy});
                self.try_to(
                    HUB,
                    "DELETE",
                    &config_map_path(NAMESPACE, &parent),
                    Some(options),
                )
                .await;
            }
            19..23 => {
                self.note("widget", (&widget_name, &value));
                self.hub().apply(widget(&widget_name, &value)).await;
            }
            23..25 => {
                self.note("delete widget", &widget_name);
                self.try_to(HUB, "DELETE", &widget_path(&widget_name), None)
                    .await;
            }
            25 => {
                self.note("delete summary", &parent);
                self.disturb(&parent);
                self.model.hand_made.remove(&summary);
                self.try_to(HUB, "DELETE", &summary, None).await;
            }
            26 if !self.model.hand_made.contains(&summary) => {
                self.note("edit summary", &parent);
                self.disturb(&parent);
                self.try_to(
                    HUB,
                    "PATCH",
                    &summary,
                    Some(json!({"data": {"input": "edited"}})),
                )
                .await;
            }
            26 | 27 => {
                let (method, body) = if self.random.bool() {
                    ("PATCH", Some(edit))
                } else {
                    ("DELETE", None)
                };
                self.note("tamper with a part", (method, &part));
                self.try_to(HUB, method, &part, body).await;
            }
            28 => {
                let (method, body) = if self.random.bool() {
                    ("PATCH", Some(edit))
                } else {
                    ("DELETE", None)
                };
                let member = self.random.choice(MEMBERS).unwrap();
                self.note("tamper with a copy", (method, member, &widget_name));
                self.try_to(
                    member,
                    method,
                    &config_map_path(NAMESPACE, &widget_name),
                    body,
                )
                .await;
            }
            29 => {
                self.disturb(&parent);
                self.make_by_hand(
                    "hand-made summary",
                    NAMESPACE,
                    json!({"name": format!("{parent}-summary")}),
                )
                .await
            }
            _ => {
                if let Some(original) = self.hub().get_opt(&part).await {
                    let (name, from) = (self.pick("copy-", 1000), &original["metadata"]);
                    let metadata = json!({"name": name, "labels": from["labels"], "annotations": from["annotations"]});
                    self.make_by_hand("copy of a part", ELSEWHERE, metadata)
                        .await;
                }
            }
        }
    }

    /// Each change comes within a few milliseconds of a key's first read of that object.
    pub async fn change_inputs_as_they_are_first_read(&mut self) {
        for number in 0..3 {
            let (parent, input) = (format!("parent-{number}"), format!("input-new-{number}"));
            let wishes =
                json!({"input": input, "color": "red", "parts": "1", "patch": "no", "pause": "0"});
            self.hub()
                .apply(config_map(
                    NAMESPACE,
                    &parent,
                    json!({"role": "parent"}),
                    wishes,
                ))
                .await;
            sleep(Duration::from_millis(self.random.u64(..6))).await;
            self.hub()
                .apply(config_map(
                    NAMESPACE,
                    &input,
                    json!({}),
                    json!({"value": "new"}),
                ))
                .await;
        }
    }

    async fn make_by_hand(&mut self, what: &'static str, namespace: &str, metadata: Value) {
        let path = config_map_path(namespace, metadata["name"].as_str().unwrap());
        let object = json!({"metadata": metadata, "data": {"made": "by hand"}});
        match self
            .hub()
            .request(
                "POST",
                &format!("/api/v1/namespaces/{namespace}/configmaps"),
                Some(object),
            )
            .await
        {
            Ok(_) => {
                self.note(what, &path);
                self.model.hand_made.insert(path);
            }
            Err(error) => assert_eq!(error.code(), Some(409), "{error}"),
        }
    }
}
