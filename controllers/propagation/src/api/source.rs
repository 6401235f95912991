//! A source: the object in the host, and what its labels and annotations ask for.

use fleetwatch::{Object, ObjectName};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Strings, at, digest, items, names, record::Removal, type_config::TypeConfig};

/// Whether an object names a policy or has the finalizer. Most objects of a kind may be no sources.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Marked")]
pub struct Head {
    pub is_involved: bool,
}

#[derive(Deserialize)]
struct Marked {
    metadata: Marks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Marks {
    labels: Strings,
    finalizers: Vec<String>,
}

impl From<Marked> for Head {
    fn from(Marked { metadata }: Marked) -> Self {
        let has_finalizer = metadata
            .finalizers
            .iter()
            .any(|it| it == names::SOURCE_FINALIZER);
        let has_policy = [names::POLICY, names::CLUSTER_POLICY]
            .iter()
            .any(|key| metadata.labels.contains_key(*key));
        Self {
            is_involved: has_finalizer || has_policy,
        }
    }
}

/// All of a source but the details of its status.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Source {
    /// A digest of its [`template`], which would otherwise be in memory twice.
    content: u64,
    labels: Controls,
    annotations: Controls,
    pub generation: i64,
    pub finalizers: Vec<String>,
    pub is_deleted: bool,
    pub deleted_at: Option<Timestamp>,
    /// For a Job or a Pod, whether its status in the host says so.
    pub has_ended: bool,
}

/// A map is too large for the one entry that most have.
type Controls = Box<[(String, String)]>;

/// What members get, before the overrides.
pub fn template(source: &Object<Source>) -> fleetwatch::Result<Value> {
    let mut object: Value = source.decode_untracked()?;
    into_template(&mut object);
    Ok(object)
}

/// Returns the metadata, and the labels and annotations that are addressed to the federation.
fn into_template(object: &mut Value) -> (Value, Strings, Strings) {
    let metadata = object["metadata"].take();
    let split = |field: &str| -> (Strings, Strings) {
        let all = Strings::deserialize(&metadata[field]).unwrap_or_default();
        all.into_iter().partition(|(key, _)| names::is_control(key))
    };
    let ((labels, own_labels), (annotations, own_annotations)) =
        (split("labels"), split("annotations"));
    object["metadata"] = serde_json::json!({"labels": own_labels, "annotations": own_annotations});
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| !["apiVersion", "kind", "status"].contains(&key.as_str()));
    }
    (metadata, labels, annotations)
}

impl From<Value> for Source {
    fn from(mut object: Value) -> Self {
        let has_ended = has_ended(&object["status"]);
        let (metadata, labels, annotations) = into_template(&mut object);
        Self {
            content: digest(&object),
            labels: labels.into_iter().collect(),
            annotations: annotations.into_iter().collect(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            is_deleted: !metadata["deletionTimestamp"].is_null(),
            deleted_at: metadata["deletionTimestamp"]
                .as_str()
                .and_then(|time| time.parse().ok()),
            has_ended,
        }
    }
}

/// A policy that a source names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRef {
    pub kind: String,
    pub name: String,
}

impl PolicyRef {
    pub fn is_namespaced(&self) -> bool {
        !self.kind.starts_with("Cluster")
    }

    pub fn seen_from(&self, source: &ObjectName) -> ObjectName {
        match self.is_namespaced() {
            true => super::beside(source, &self.name),
            false => ObjectName::cluster_scoped(&self.name),
        }
    }
}

impl std::fmt::Display for PolicyRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Adoption {
    clusters: Vec<String>,
    regexp: String,
}

fn find<'a>(controls: &'a Controls, key: &str) -> Option<&'a str> {
    controls
        .iter()
        .find(|(known, value)| known == key && !value.is_empty())
        .map(|(_, value)| value.as_str())
}

impl Source {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        find(&self.annotations, key)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.annotation(key)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn parsed<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let parse = |text| {
            serde_json::from_str(text).map_err(|error| format!("the annotation {key}: {error}"))
        };
        self.annotation(key).map(parse).transpose()
    }

    fn named(&self, label: &str, kind: &str) -> Option<PolicyRef> {
        find(&self.labels, label).map(|name| PolicyRef {
            kind: kind.into(),
            name: name.into(),
        })
    }

    pub fn policy(&self) -> Option<PolicyRef> {
        self.named(names::POLICY, "PropagationPolicy")
            .or_else(|| self.named(names::CLUSTER_POLICY, "ClusterPropagationPolicy"))
    }

    /// Whether it is placed by a policy of its own.
    pub fn asks_for_copies(&self) -> bool {
        !self.is_deleted
            && self.policy().is_some()
            && self.annotation(names::NOT_FEDERATED).is_none()
    }

    /// In the order in which they apply.
    pub fn override_policies(&self) -> impl Iterator<Item = PolicyRef> + use<> {
        [
            self.named(names::CLUSTER_OVERRIDES, "ClusterOverridePolicy"),
            self.named(names::OVERRIDES, "OverridePolicy"),
        ]
        .into_iter()
        .flatten()
    }

    /// What becomes of a copy when the source or the member is deleted. In doubt, it stays.
    pub fn removal(&self) -> Removal {
        let misspelt = || self.unknown_like("orphan").map(|(_, value)| value.as_str());
        match self.annotation(names::ORPHAN).or_else(misspelt) {
            None => Removal::Delete,
            Some("adopted") => Removal::OrphanAdopted,
            Some(_) => Removal::Orphan,
        }
    }

    /// Whether it may take over an object of its name in this member.
    pub fn adopts_in(&self, member: &str) -> Result<bool, String> {
        let Some(Adoption { clusters, regexp }) = self.parsed(names::ADOPT_IN)? else {
            return Ok(false);
        };
        let pattern = (!regexp.is_empty())
            .then(|| regex::Regex::new(&regexp))
            .transpose();
        let pattern =
            pattern.map_err(|error| format!("the annotation {}: {error}", names::ADOPT_IN))?;
        let is_named = clusters.iter().any(|name| name == member)
            || pattern.is_some_and(|it| it.is_match(member));
        Ok(is_named && self.annotation(names::CONFLICTS) == Some("adopt"))
    }

    /// Refuses the annotations that would otherwise be taken for absent.
    pub fn check_annotations(&self) -> Result<(), String> {
        let flag = ["true", "false"];
        let choices = [
            (names::STICKY, flag),
            (names::DRY_RUN, flag),
            (names::RETAIN_REPLICAS, flag),
            (names::NO_FOLLOWING, flag),
            (names::ORPHAN, ["all", "adopted"]),
            (names::CONFLICTS, ["adopt", "none"]),
        ];
        for (key, [one, other]) in choices {
            let is_known = |value: &str| {
                [one, other]
                    .iter()
                    .any(|it| value == *it || (one == "true" && value.eq_ignore_ascii_case(it)))
            };
            if !self.annotation(key).is_none_or(is_known) {
                return Err(format!("the annotation {key} must be {one} or {other}"));
            }
        }
        self.adopts_in("").map(drop)
    }

    fn unknown(&self) -> impl Iterator<Item = &(String, String)> {
        let labels = self
            .labels
            .iter()
            .filter(|(key, _)| !names::SOURCE_LABELS.contains(&key.as_str()));
        let is_known =
            |key: &str| names::SCHEDULING.contains(&key) || names::OTHER_ANNOTATIONS.contains(&key);
        labels.chain(
            self.annotations
                .iter()
                .filter(move |(key, _)| !is_known(key)),
        )
    }

    /// A label or annotation that has no effect, but was probably meant for one with this word in it.
    pub fn unknown_like(&self, word: &str) -> Option<&(String, String)> {
        self.unknown()
            .find(|(key, _)| key.to_lowercase().contains(word))
    }

    /// The labels and annotations that have no effect.
    pub fn notices(&self) -> Vec<String> {
        let mut notices: Vec<_> = self
            .unknown()
            .map(|(key, _)| format!("{key} has no effect"))
            .collect();
        if (self.annotation(names::CONFLICTS) == Some("adopt"))
            != self.annotation(names::ADOPT_IN).is_some()
        {
            notices.push(format!(
                "adoption needs both {} and {}",
                names::CONFLICTS,
                names::ADOPT_IN
            ));
        }
        notices
    }

    /// A digest of what has to be placed before any member acts on it. Otherwise a member that sees a new count
    /// of replicas together with a new policy would run them all.
    pub fn inputs(&self, template: &Value, config: &TypeConfig) -> String {
        let (replicas, ports) = (
            replicas_in(template, config),
            node_ports_in(template, config),
        );
        format!(
            "{:x}",
            digest(&(&self.labels, &self.annotations, replicas, ports))
        )
    }
}

/// Those of a Service, the one for health checks included.
pub fn node_ports_in(object: &Value, config: &TypeConfig) -> Vec<u64> {
    let spec = Some(&object["spec"]).filter(|_| config.source_type.id() == ("", "Service"));
    let all = spec.into_iter().flat_map(|spec| {
        let of_ports = items(&spec["ports"]).iter().map(|port| &port["nodePort"]);
        of_ports.chain([&spec["healthCheckNodePort"]])
    });
    all.filter_map(Value::as_u64).collect()
}

/// The condition by which a Job has ended.
pub fn ending(status: &Value) -> Option<&Value> {
    let is_end = |it: &&Value| {
        it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed")
    };
    items(&status["conditions"]).iter().find(is_end)
}

/// Whether a Job or a Pod has run to its end.
pub fn has_ended(status: &Value) -> bool {
    ending(status).is_some() || status["phase"] == "Succeeded" || status["phase"] == "Failed"
}

pub fn replicas_in(object: &Value, config: &TypeConfig) -> Option<u64> {
    at(object, &config.path_definition.replicas_spec).as_u64()
}
