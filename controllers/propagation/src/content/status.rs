//! Adding up the statuses of copies.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::api::{
    at, items, put,
    source::{ending, has_ended},
    type_config::TypeConfig,
};

const PHASES: [&str; 4] = ["Failed", "Pending", "Running", "Succeeded"];
const REVISIONS: [&str; 2] = ["currentRevision", "updateRevision"];

/// The paths of the numbers in a status that add up.
fn counters(config: &TypeConfig) -> BTreeSet<&str> {
    let known: &[&str] = match config.source_type.id() {
        ("apps", "Deployment") => &[
            "replicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
            "unavailableReplicas",
        ],
        ("apps", "StatefulSet") => &[
            "replicas",
            "currentReplicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
        ],
        ("apps", "DaemonSet") => &[
            "desiredNumberScheduled",
            "currentNumberScheduled",
            "updatedNumberScheduled",
            "numberMisscheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
        ],
        ("batch", "Job") => &["active", "succeeded", "failed"],
        _ => &[],
    };
    known
        .iter()
        .copied()
        .chain(config.path_definition.of_status())
        .collect()
}

/// Whether there is anything to add up for this kind.
pub fn has_sum(config: &TypeConfig) -> bool {
    config.aggregates() && (config.source_type.id() == ("", "Pod") || !counters(config).is_empty())
}

/// Whether a workload has no pods of an earlier template.
pub fn is_updated(status: &Value) -> bool {
    let count = |field: &str| status[field].as_u64().unwrap_or_default();
    count("updatedReplicas") >= count("replicas")
        && count("updatedNumberScheduled") >= count("desiredNumberScheduled")
// A CronJob lists its Jobs, which may be of any template.
&& items(&status["active"]).is_empty()
}

/// The part of a copy's status that [`sum`] needs.
pub fn reduce(status: &Value, config: &TypeConfig) -> Value {
    let mut reduced = Value::Null;
    let others: &[&str] = match config.source_type.id() {
        ("apps", "StatefulSet") => &REVISIONS,
        ("batch", "Job") => &["startTime", "completionTime"],
        ("", "Pod") => &["phase", "startTime"],
        _ => &[],
    };
    for path in counters(config)
        .iter()
        .chain(others)
        .filter(|path| !at(status, path).is_null())
    {
        put(&mut reduced, path, at(status, path).clone());
    }
    if let Some(end) = ending(status).filter(|_| config.source_type.id() == ("batch", "Job")) {
        reduced["conditions"] = json!([{"type": end["type"], "status": "True", "lastTransitionTime": end["lastTransitionTime"]}]);
    }
    if !status["observedGeneration"].is_null() {
        reduced["observedGeneration"] = true.into();
    }
    reduced
}

/// The merge patch that makes `stored` the sum of the members' statuses. It is empty if that is so.
///
/// `observed` is the source's generation, if every member has acted on it.
pub fn sum(
    stored: &Value,
    members: &[Value],
    observed: Option<i64>,
    config: &TypeConfig,
) -> Map<String, Value> {
    let (mut patch, id) = (json!({}), config.source_type.id());
    // Its copies may go from now on.
    if config.runs_once() && has_ended(stored) {
        return Map::new();
    }
    for path in counters(config) {
        let before = at(stored, path).as_i64().unwrap_or_default();
        let mut total = members
            .iter()
            .filter_map(|status| at(status, path).as_i64())
            .fold(0, i64::saturating_add);
        // The server refuses to lower these, as when a member leaves.
        if id == ("batch", "Job") && path != "active" {
            total = total.max(before);
        }
        if total != before {
            put(&mut patch, path, total.into());
        }
    }
    let mut set = |field: &str, value: Value| {
        if !value.is_null() && stored[field] != value {
            patch[field] = value;
        }
    };
    if members
        .iter()
        .any(|status| status["observedGeneration"] == true)
    {
        set("observedGeneration", observed.into());
    }
    let texts = |field: &'static str| {
        members
            .iter()
            .filter_map(move |status| status[field].as_str())
    };
    let start = stored["startTime"].as_str().or(texts("startTime").min());
    set("startTime", start.into());
    // Each member has revisions of its own, so the source shows those of one that is still updating.
    let updating = members
        .iter()
        .find(|status| status[REVISIONS[0]] != status[REVISIONS[1]]);
    if let Some(shown) = updating.or(members.first()) {
        for field in REVISIONS {
            set(field, shown[field].clone());
        }
    }
    if id == ("", "Pod") && !members.is_empty() {
        let has = |phase: &&str| {
            members
                .iter()
                .any(|status| status["phase"].as_str().unwrap_or("Pending") == *phase)
        };
        set("phase", PHASES.into_iter().find(has).into());
    }
    let endings: Option<Vec<_>> = members.iter().map(ending).collect();
    if let Some(endings) = endings.filter(|all| !all.is_empty() && start.is_some()) {
        let time = endings
            .iter()
            .filter_map(|end| end["lastTransitionTime"].as_str())
            .chain(start)
            .max();
        let (types, reason) = match endings.iter().filter(|end| end["type"] == "Failed").count() {
            0 => (["SuccessCriteriaMet", "Complete"], "Completed"),
            failed if failed == endings.len() => (["FailureTarget", "Failed"], "Failed"),
            _ => (["FailureTarget", "Failed"], "Mixed"),
        };
        let conditions = types.map(|name| json!({"type": name, "status": "True", "reason": reason, "lastTransitionTime": time}));
        set("conditions", json!(conditions));
        set(
            "completionTime",
            texts("completionTime")
                .chain(start)
                .max()
                .filter(|_| reason == "Completed")
                .into(),
        );
    }
    patch
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(group: &str, kind: &str, stored: Value, members: [Value; 2]) -> Value {
        let config =
            serde_json::from_value(json!({"sourceType": {"group": group, "kind": kind}})).unwrap();
        sum(
            &stored,
            &members.map(|status| reduce(&status, &config)),
            Some(3),
            &config,
        )
        .into()
    }

    #[test]
    fn each_kind_adds_up_in_its_own_way() {
        let set = |ready, update| json!({"observedGeneration": 9, "readyReplicas": ready, "currentRevision": "a", "updateRevision": update});
        let sum = json!({"observedGeneration": 3, "readyReplicas": 3, "currentRevision": "a", "updateRevision": "b"});
        assert_eq!(
            added(
                "apps",
                "StatefulSet",
                json!({"replicas": 0}),
                [set(1, "a"), set(2, "b")]
            ),
            sum
        );
        let daemons = [json!({"numberReady": 2}), json!({"numberReady": 5})];
        assert_eq!(
            added(
                "apps",
                "DaemonSet",
                json!({"numberUnavailable": 1}),
                daemons
            ),
            json!({"numberReady": 7, "numberUnavailable": 0})
        );
        for (phases, phase) in [
            (["Running", "Succeeded"], "Running"),
            (["Running", "Failed"], "Failed"),
        ] {
            assert_eq!(
                added("", "Pod", json!({}), phases.map(|it| json!({"phase": it}))),
                json!({"phase": phase})
            );
        }
        let ended = |end| json!({"startTime": "1", "conditions": [{"type": end, "status": "True", "lastTransitionTime": "2"}]});
        let mixed = added(
            "batch",
            "Job",
            json!({"failed": 4}),
            [ended("Complete"), ended("Failed")],
        );
        assert_eq!(
            [
                &mixed["conditions"][1]["reason"],
                &mixed["failed"],
                &mixed["completionTime"]
            ],
            [&json!("Mixed"), &Value::Null, &Value::Null]
        );
        assert!(
            added(
                "batch",
                "Job",
                json!({}),
                [ended("Complete"), json!({"active": 1})]
            )["conditions"]
                .is_null()
        );
    }
}
