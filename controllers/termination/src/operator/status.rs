//! Reporting OpenShift's objects to the ClusterOperator, where that kind is served.

use std::time::Duration;

use fleetwatch::prelude::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{cluster_config::config_kind, rollout::has_lasted};

pub(crate) const NAME: &str = "machine-api";
const AS_EXPECTED: &str = "AsExpected";
/// How long an install or an upgrade may fail before that counts as degraded.
const UPGRADE_GRACE: Duration = Duration::from_secs(20 * 60);

/// How a sync ended, unless it failed.
pub(super) enum Outcome {
    NoOp,
    RollingOut,
    RolledOut,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct ClusterOperator {
    status: Status,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    versions: Vec<Version>,
    related_objects: Vec<Value>,
}

#[derive(Clone, Deserialize, Serialize, PartialEq)]
struct Version {
    name: String,
    version: String,
}

pub(super) async fn report(cx: &Context, release: &str, outcome: &Result<Outcome>) -> Result<()> {
    let Some(operator) = find_or_create(cx).await? else {
        return Ok(());
    };
    cx.apply_status(&operator, next(cx, &operator.status, release, outcome))
        .await
        .map(drop)
}

async fn find_or_create(cx: &Context) -> Result<Option<Object<ClusterOperator>>> {
    let kind = config_kind("ClusterOperator");
    let find = || cx.get_dynamic(&kind, NAME).dedicated();
    match find().await {
        Err(error) if error.cause() == Cause::NotServed => Ok(None),
        Ok(None) => {
            let empty = json!({"metadata": {"name": NAME}, "spec": {}});
            match cx.create_dynamic(&kind, &empty).unowned().untracked().await {
                Err(error) if error.cause() != Cause::AlreadyExists => Err(error),
                // If someone else was quicker and the cache is behind, its arrival wakes this key.
                _ => find().await,
            }
        }
        found => found,
    }
}

/// What `oc adm must-gather` collects. A list that OpenShift has put there knows more than ours.
fn related_objects(previous: &Status, namespace: &str) -> Vec<Value> {
    if !previous.related_objects.is_empty() {
        return previous.related_objects.clone();
    }
    let mut related = vec![json!({"group": "", "resource": "namespaces", "name": namespace})];
    for resource in ["machines", "machinesets", "machinehealthchecks"] {
        related.push(json!({"group": "machine.openshift.io", "resource": resource, "namespace": namespace, "name": ""}));
    }
    related
}

fn next(cx: &Context, previous: &Status, release: &str, outcome: &Result<Outcome>) -> Status {
    let target = vec![Version {
        name: "operator".into(),
        version: release.into(),
    }];
    let related_objects = related_objects(previous, cx.own_namespace());
    let goal = format!("operator: {release}");
    let mut conditions = Conditions::after(&previous.conditions, None).at(cx.now());
    conditions
        .set(
            "Available",
            false,
            "Initializing",
            "Operator is initializing",
        )
        .set("Progressing", false, AS_EXPECTED, "")
        .set("Degraded", false, AS_EXPECTED, "")
        .set("Upgradeable", true, AS_EXPECTED, "");

    let available = match outcome {
        Ok(Outcome::NoOp) => Some("in NoOp mode".into()),
        Ok(Outcome::RolledOut) => Some(format!("available at {goal}")),
        Ok(Outcome::RollingOut) | Err(_) => None,
    };
    if let Some(state) = available {
        conditions.set(
            "Available",
            true,
            AS_EXPECTED,
            &format!("Cluster Machine API Operator is {state}"),
        );
        return Status {
            conditions: conditions.into_vec(),
            versions: target,
            related_objects,
        };
    }

    let find = |wanted: &str| {
        previous
            .conditions
            .iter()
            .find(|condition| condition.type_ == wanted)
    };
    for kept in ["Available", "Degraded"].into_iter().filter_map(find) {
        let status = (kept.status != "Unknown").then(|| kept.status == "True");
        conditions.set(&kept.type_, status, &kept.reason, &kept.message);
    }
    let upgrading = previous.versions != target;
    if upgrading {
        conditions.set(
            "Progressing",
            true,
            "SyncingResources",
            &format!("Progressing towards {goal}"),
        );
    }
    if let Err(error) = outcome {
        let progressing = find("Progressing").filter(|condition| condition.status == "True");
        if !upgrading
            || progressing.is_some_and(|c| has_lasted(cx, &c.last_transition_time, UPGRADE_GRACE))
        {
            conditions.set(
                "Degraded",
                true,
                "SyncingFailed",
                &format!("Failed to sync {goal}: {error}"),
            );
        }
    }
    Status {
        conditions: conditions.into_vec(),
        versions: previous.versions.clone(),
        related_objects,
    }
}
