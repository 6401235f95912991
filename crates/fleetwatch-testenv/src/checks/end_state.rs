//! What a trial left behind, without all that differs between two correct runs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::footprint::is_creation;
use crate::{Request, Verb};

/// Fields, at any depth, that count an object's history or that the server picks at random.
const VOLATILE_FIELDS: [&str; 7] = [
    "clusterIP",
    "clusterIPs",
    "deprecated.daemonset.template.generation",
    "generation",
    "managedFields",
    "observedGeneration",
    "resourceVersion",
];

pub(super) struct EndState {
    /// The objects that the trial wrote to, as it left them.
    objects: ByPath,
    /// The same before the trial, which is also how another trial left those that it did not write to.
    originals: ByPath,
    /// The manager's creates and deletes, counted by a description such as `creates of pods`.
    churn: BTreeMap<String, usize>,
}

/// Keyed by the path to compare by, which objects with generated names share, and then by their own.
type ByPath = BTreeMap<String, BTreeMap<String, Value>>;

impl EndState {
    pub(super) fn new(
        objects: Vec<(String, Value)>,
        originals: Vec<(String, Value)>,
        writes: &[Request],
        adjust: impl Fn(&mut Value),
    ) -> Self {
        let generated: Vec<_> = objects
            .iter()
            .chain(&originals)
            .filter_map(|(_, object)| generated_name(object))
            .collect();
        let mask = |text: &str| {
            generated
                .iter()
                .fold(text.to_owned(), |text, (name, mask)| {
                    text.replace(name, mask)
                })
        };
        let by_path = |objects: Vec<(String, Value)>| {
            let mut all = ByPath::new();
            for (path, mut object) in objects {
                let (collection, _) = path.rsplit_once('/').unwrap_or_default();
                normalise(&mut object, &mask);
                adjust(&mut object);
                if object.is_object() && object["kind"] != "Lease" {
                    let shared = format!(
                        "{collection}/{}",
                        object["metadata"]["name"].as_str().unwrap_or_default()
                    );
                    all.entry(shared).or_default().insert(path, object);
                }
            }
            all
        };
        let mut state = Self {
            objects: by_path(objects),
            originals: by_path(originals),
            churn: BTreeMap::new(),
        };
        for write in writes {
            let is_deletion = write.verb() == Verb::Delete || write.subresource() == "eviction";
            let what = if is_creation(write) {
                Some("creates")
            } else {
                is_deletion.then_some("deletes")
            };
            if let Some(what) = what {
                *state
                    .churn
                    .entry(format!("{what} of {}", write.resource()))
                    .or_default() += 1;
            }
        }
        state
    }

    /// What this trial left at a path, sorted. That includes the objects that only `other` wrote to.
    fn left_at<'a>(&'a self, path: &str, other: &'a Self) -> Vec<&'a Value> {
        let was_written = |own_path: &String| {
            self.originals
                .get(path)
                .is_some_and(|all| all.contains_key(own_path))
        };
        let untouched = other
            .originals
            .get(path)
            .into_iter()
            .flatten()
            .filter(|(own_path, _)| !was_written(own_path));
        let mut left: Vec<_> = self
            .objects
            .get(path)
            .into_iter()
            .flatten()
            .chain(untouched)
            .map(|(_, it)| it)
            .collect();
        left.sort_by_cached_key(|object| object.to_string());
        left
    }

    pub(super) fn differences(&self, clean: &Self) -> Vec<String> {
        let mut findings = Vec::new();
        let paths = [self, clean]
            .into_iter()
            .flat_map(|state| state.objects.keys().chain(state.originals.keys()));
        for path in paths.collect::<BTreeSet<_>>() {
            let (ours, theirs) = (self.left_at(path, clean), clean.left_at(path, self));
            match (ours.len(), theirs.len()) {
                (0, 1) => findings.push(format!("{path} is missing")),
                (1, 0) => findings.push(format!("{path} is left over")),
                (here, there) if here != there => {
                    findings.push(format!("{path}: {here} objects, not {there}"))
                }
                _ => ours
                    .iter()
                    .zip(theirs)
                    .for_each(|(a, b)| compare(&format!("{path}: "), a, b, &mut findings)),
            }
        }
        findings
    }

    /// Fewer is right for a controller that never saw a state in between.
    pub(super) fn extra_churn(&self, clean: &Self) -> Vec<String> {
        let extra = self.churn.iter().filter_map(|(what, &count)| {
            let usual = clean.churn.get(what).copied().unwrap_or_default();
            (count > usual).then(|| format!("{count} {what}, not {usual}"))
        });
        extra.collect()
    }
}

/// A generated name, and what stands for it.
fn generated_name(object: &Value) -> Option<(String, String)> {
    let (name, prefix) = (
        object["metadata"]["name"].as_str()?,
        object["metadata"]["generateName"].as_str()?,
    );
    Some((name.to_owned(), format!("{prefix}*")))
}

fn normalise(value: &mut Value, mask: &impl Fn(&str) -> String) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            normalise(field, mask);
            if let ("conditions", Value::Array(conditions)) = (key.as_str(), &mut *field) {
                conditions.sort_by_cached_key(|condition| condition["type"].to_string());
            }
            // The runtime's own digests cover uids and generated names.
            let is_digest = ["object", "fields", "target-", "shared-"]
                .iter()
                .any(|name| {
                    key.strip_prefix("fleetwatch.dev/")
                        .is_some_and(|rest| rest.starts_with(name))
                });
            !VOLATILE_FIELDS.contains(&key.as_str()) && !is_digest && !is_emptied(key, field)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| normalise(item, mask)),
        Value::String(text) if text.parse::<Timestamp>().is_ok() => *text = "<time>".into(),
        Value::String(text) if is_uid(text) => *text = "<uid>".into(),
        Value::String(text) => *text = mask(text),
        _ => {}
    }
}

fn is_emptied(key: &str, field: &Value) -> bool {
    matches!(key, "labels" | "annotations")
        && field.as_object().is_some_and(serde_json::Map::is_empty)
}

fn is_uid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

fn compare(place: &str, ours: &Value, clean: &Value, findings: &mut Vec<String>) {
    match (ours, clean) {
        _ if ours == clean => {}
        (Value::Object(here), Value::Object(there)) => {
            for key in here.keys().chain(there.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{place}.{key}"), &ours[key], &clean[key], findings);
            }
        }
        (Value::Array(ours), Value::Array(clean)) if ours.len() == clean.len() => {
            for (position, (ours, clean)) in ours.iter().zip(clean).enumerate() {
                compare(&format!("{place}[{position}]"), ours, clean, findings);
            }
        }
        _ => findings.push(format!("{place} is {ours}, not {clean}")),
    }
}
