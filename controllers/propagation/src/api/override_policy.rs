//! OverridePolicy: how an object differs from member to member.

use json_patch::jsonptr::Pointer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Spec, Strings, check_each,
    policy::{Term, selects},
    require,
};

pub const KIND: &str = "OverridePolicy";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OverridePolicy {
    /// Every rule that matches a member applies, in this order.
    pub override_rules: Vec<Rule>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    /// A member must match all that is given.
    pub target_clusters: Targets,
    pub overriders: Overriders,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Targets {
    pub clusters: Vec<String>,
    pub cluster_selector: Strings,
    pub cluster_affinity: Vec<Term>,
}

/// They apply in the order image, command, args, envs, annotations, labels, jsonpatch.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Overriders {
    pub image: Vec<Image>,
    pub command: Vec<Words>,
    pub args: Vec<Words>,
    pub envs: Vec<Variables>,
    pub annotations: Vec<Entries>,
    pub labels: Vec<Entries>,
    pub jsonpatch: Vec<Patch>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    /// Empty means all containers, init containers too.
    pub container_names: Vec<String>,
    /// A JSON pointer to an image, in place of containerNames.
    pub image_path: String,
    pub operations: Vec<ImageOperation>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageOperation {
    pub image_component: Component,
    #[serde(default)]
    pub operator: Operator,
    #[serde(default)]
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Component {
    Registry,
    Repository,
    Tag,
    Digest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Operator {
    #[default]
    Overwrite,
    AddIfAbsent,
    Delete,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Words {
    pub container_name: String,
    #[serde(default)]
    pub operator: ListOperator,
    #[serde(default)]
    pub value: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ListOperator {
    #[default]
    Overwrite,
    Append,
    Delete,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variables {
    pub container_name: String,
    #[serde(default)]
    pub operator: Operator,
    /// Environment variables, as in a container.
    #[serde(default)]
    pub value: Vec<Value>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Entries {
    pub operator: Operator,
    pub value: Strings,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    #[serde(default)]
    pub operator: PatchOperator,
    /// A JSON pointer, such as /spec/paused.
    pub path: String,
    pub value: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PatchOperator {
    #[default]
    Replace,
    Add,
    Remove,
    Test,
}

impl Targets {
    pub fn matches(&self, name: &str, labels: &Strings) -> bool {
        (self.clusters.is_empty() || self.clusters.iter().any(|listed| listed == name))
            && selects(&self.cluster_selector, &self.cluster_affinity, name, labels)
    }
}

impl Spec for OverridePolicy {
    fn validate(&self) -> Result<(), String> {
        check_each(
            "spec.overrideRules",
            &self.override_rules,
            |Rule {
                 target_clusters,
                 overriders,
             }| {
                check_each(
                    "targetClusters.clusterAffinity",
                    &target_clusters.cluster_affinity,
                    Term::validate,
                )?;
                check_each("overriders.image", &overriders.image, |image| {
                    require(
                        Pointer::parse(&image.image_path).is_ok(),
                        "imagePath is no JSON pointer such as /spec/image",
                    )?;
                    check_each("operations", &image.operations, ImageOperation::validate)
                })?;
                check_each("overriders.envs", &overriders.envs, |variables| {
                    let has_name = |variable: &Value| {
                        variable["name"]
                            .as_str()
                            .is_some_and(|name| !name.is_empty())
                    };
                    check_each("value", &variables.value, |variable| {
                        require(has_name(variable), "name is missing")
                    })
                })?;
                check_each(
                    "overriders.jsonpatch",
                    &overriders.jsonpatch,
                    Patch::validate,
                )
            },
        )
    }
}

impl ImageOperation {
    fn validate(&self) -> Result<(), String> {
        if self.operator == Operator::Delete {
            return require(
                self.image_component != Component::Repository,
                "operator cannot delete the Repository",
            );
        }
        let (others, example) = match self.image_component {
            Component::Registry => ("/:[]", "example.com:5000"),
            Component::Repository => ("/", "team/app"),
            Component::Tag => ("", "1.2-rc"),
            Component::Digest => (":+=", "sha256:0123"),
        };
        let is_allowed =
            |it: char| it.is_ascii_alphanumeric() || "._-".contains(it) || others.contains(it);
        let is_whole = !self.value.is_empty()
            && (self.image_component != Component::Digest || self.value.contains(':'));
        let problem = format!("value is no {:?} such as {example}", self.image_component);
        require(is_whole && self.value.chars().all(is_allowed), &problem)
    }
}

impl Patch {
    fn validate(&self) -> Result<(), String> {
        let is_pointer = !self.path.is_empty() && Pointer::parse(&self.path).is_ok();
        require(is_pointer, "path is no JSON pointer such as /spec/paused")?;
        let identity = [
            "/apiVersion",
            "/kind",
            "/metadata",
            "/metadata/name",
            "/metadata/namespace",
            "/metadata/generateName",
        ];
        require(
            !identity.contains(&&*self.path),
            "path may not change which object it is",
        )?;
        require(
            self.value.is_some() || self.operator == PatchOperator::Remove,
            "value is missing",
        )
    }
}
