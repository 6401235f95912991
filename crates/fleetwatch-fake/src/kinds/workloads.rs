//! Deployment, ReplicaSet, StatefulSet and DaemonSet.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    claim,
    pod_spec::{check_selected, check_template},
};
use crate::{
    json::Json,
    resource::{Rules, Strategy},
    validation::{At, Errors, names},
};

pub(super) const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) struct Deployment;

impl Strategy for Deployment {
    fn rules(&self) -> Rules {
        Rules {
            not_in_status: &["spec", "metadata.labels"],
            ..Rules::WITH_GENERATION
        }
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        object.slot("metadata").copy("labels", &old["metadata"]);
    }

    fn starts_generation(&self, object: &Value, old: &Value) -> bool {
        object["spec"] != old["spec"] || object.meta("annotations") != old.meta("annotations")
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let spec = check_replicated(object, old, "deployment", errors);
        errors.not_negative(&spec, &["revisionHistoryLimit", "progressDeadlineSeconds"]);
        if spec["progressDeadlineSeconds"].int() <= spec["minReadySeconds"].int() {
            errors.invalid(
                &spec.at("progressDeadlineSeconds"),
                "must be greater than minReadySeconds",
            );
        }
        let (strategy, rolling) = (spec.at("strategy"), spec.at("strategy.rollingUpdate"));
        match strategy["type"].text() {
            "Recreate" if rolling.is_null() => {}
            "Recreate" => errors.forbidden(
                &rolling.path,
                "may not be specified when strategy `type` is 'Recreate'",
            ),
            "RollingUpdate" => {
                let unavailable = rolling.at("maxUnavailable");
                if [
                    errors.count_or_percent(&unavailable, true),
                    errors.count_or_percent(&rolling.at("maxSurge"), false),
                ] == [0, 0]
                {
                    errors.invalid(&unavailable, "may not be 0 when `maxSurge` is 0");
                }
            }
            _ => errors.unsupported(&strategy, &["Recreate", "RollingUpdate"]),
        }
    }

    fn validate_status(&self, object: &At, old: &Value, errors: &mut Errors) {
        errors.not_negative(object, &["status.unavailableReplicas"]);
        check_counts(object, old, &["updatedReplicas"], "readyReplicas", errors);
    }
}

pub(super) struct ReplicaSet;

impl Strategy for ReplicaSet {
    fn rules(&self) -> Rules {
        Rules::WITH_GENERATION
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        check_replicated(object, old, "deployment", errors);
    }

    fn validate_status(&self, object: &At, old: &Value, errors: &mut Errors) {
        check_counts(
            object,
            old,
            &["fullyLabeledReplicas"],
            "readyReplicas",
            errors,
        );
    }
}

fn check_replicated<'a>(
    object: &At<'a>,
    old: Option<&Value>,
    kind: &str,
    errors: &mut Errors,
) -> At<'a> {
    let spec = object.at("spec");
    errors.not_negative(&spec, &["replicas", "minReadySeconds"]);
    errors.present_selector(&spec, kind);
    if check_selected(&spec, errors) {
        check_template(&spec.at("template"), errors);
        check_runs_forever(&spec, "ReplicaSet", errors);
    } else {
        errors.invalid(&spec.at("selector"), "invalid label selector");
    }
    if let Some(old) = old {
        errors.immutable(&spec.at("selector"), &old["spec"]["selector"]);
    }
    spec
}

impl Errors {
    fn present_selector(&mut self, spec: &At, kind: &str) {
        match spec.find("selector") {
            None if kind == "daemonset" => {}
            None => self.required(&spec.child("selector"), ""),
            Some(selector) if selector.is_blank() => {
                self.invalid(&selector, format!("empty selector is invalid for {kind}"))
            }
            Some(_) => {}
        }
    }
}

fn check_runs_forever(spec: &At, kind: &str, errors: &mut Errors) {
    errors.one_of(&spec.at("template.spec.restartPolicy"), &["Always"]);
    if let Some(deadline) = spec.find("template.spec.activeDeadlineSeconds") {
        errors.forbidden(
            &deadline.path,
            format!("activeDeadlineSeconds in {kind} is not Supported"),
        );
    }
}

fn check_counts(object: &At, old: &Value, own: &[&str], ready: &str, errors: &mut Errors) {
    let status = object.at("status");
    errors.not_negative(
        &status,
        &["replicas", "observedGeneration", "collisionCount"],
    );
    for field in own.iter().chain(&["readyReplicas", "availableReplicas"]) {
        errors.not_negative(&status, &[field]);
        if status[field].int() > status["replicas"].int() {
            errors.invalid_value(
                &status.child(field),
                status[field].int(),
                "cannot be greater than status.replicas",
            );
        }
    }
    let available = status["availableReplicas"].int();
    if available > status["readyReplicas"].int() {
        errors.invalid_value(
            "status.availableReplicas",
            available,
            format!("cannot be greater than {ready}"),
        );
    }
    check_collisions(&status, old, errors);
}

fn check_collisions(status: &At, old: &Value, errors: &mut Errors) {
    if status["collisionCount"].as_i64() < old["status"]["collisionCount"].as_i64() {
        errors.invalid_value(
            "status.collisionCount",
            status["collisionCount"].int(),
            "cannot be decremented",
        );
    }
}

pub(super) struct StatefulSet;

impl Strategy for StatefulSet {
    fn rules(&self) -> Rules {
        Rules {
            name: names::label,
            ..Rules::WITH_GENERATION
        }
    }

    fn prepare(&self, object: &mut Value, _: Option<&Value>, _: &str) {
        // The feature gate for this field is off.
        if let Some(rolling) = object.pointer_mut("/spec/updateStrategy/rollingUpdate") {
            rolling.unset("maxUnavailable");
        }
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let spec = object.at("spec");
        errors.not_negative(&spec, &["replicas", "minReadySeconds", "ordinals.start"]);
        if !["OrderedReady", "Parallel"].contains(&spec["podManagementPolicy"].text()) {
            errors.invalid(
                &spec.at("podManagementPolicy"),
                "must be 'OrderedReady' or 'Parallel'",
            );
        }
        let strategy = spec.at("updateStrategy");
        match (strategy["type"].text(), strategy.find("rollingUpdate")) {
            ("OnDelete", Some(rolling)) => {
                errors.invalid(&rolling, "only allowed for updateStrategy 'RollingUpdate'")
            }
            ("OnDelete" | "RollingUpdate", _) => {
                errors.not_negative(&strategy, &["rollingUpdate.partition"])
            }
            _ => errors.invalid(&strategy, "must be 'RollingUpdate' or 'OnDelete'"),
        }
        for field in ["whenDeleted", "whenScaled"] {
            errors.one_of(
                &spec.at("persistentVolumeClaimRetentionPolicy").at(field),
                &["Retain", "Delete"],
            );
        }
        errors.present_selector(&spec, "statefulset");
        if check_selected(&spec, errors) {
            check_template(&spec.at("template").showing(&with_claims(&spec)), errors);
        } else {
            errors.invalid(&spec.at("selector"), "");
        }
        check_runs_forever(&spec, "StatefulSet", errors);
        let Some(old) = old else {
            if !spec["serviceName"].is_blank() {
                errors.name(&spec.at("serviceName"), names::label);
            }
            for template in spec.each("volumeClaimTemplates") {
                claim::check_spec(&template.at("spec"), errors);
            }
            return;
        };
        if [
            "selector",
            "serviceName",
            "podManagementPolicy",
            "volumeClaimTemplates",
        ]
        .iter()
        .any(|it| spec[it] != old["spec"][it])
        {
            errors.forbidden("spec", "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden");
        }
    }

    fn validate_status(&self, object: &At, old: &Value, errors: &mut Errors) {
        check_counts(
            object,
            old,
            &["currentReplicas", "updatedReplicas"],
            "status.readyReplicas",
            errors,
        );
    }
}

/// The template as the pods will have it, with a volume for each claim.
fn with_claims(spec: &Value) -> Value {
    let claims: BTreeSet<_> = spec["volumeClaimTemplates"]
        .items()
        .iter()
        .map(|it| it.meta("name").text())
        .collect();
    let mut template = spec["template"].clone();
    let added = claims
        .iter()
        .map(|name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }));
    let own = spec
        .dig("template.spec.volumes")
        .items()
        .iter()
        .filter(|it| !claims.contains(it["name"].text()));
    template
        .slot("spec")
        .set("volumes", added.chain(own.cloned()).collect::<Value>());
    template
}

pub(super) struct DaemonSet;

impl Strategy for DaemonSet {
    fn rules(&self) -> Rules {
        Rules::WITH_GENERATION
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, _: &str) {
        let counted = |it: &Value| {
            it.meta("annotations")[TEMPLATE_GENERATION]
                .text()
                .parse::<i64>()
                .unwrap_or(0)
        };
        let generation = match old {
            Some(old) => counted(old)
                .saturating_add((object["spec"]["template"] != old["spec"]["template"]).into()),
            None => counted(object).max(1),
        };
        object
            .slot("metadata")
            .slot("annotations")
            .set(TEMPLATE_GENERATION, generation.to_string());
    }

    /// The real server keeps this count in the spec, and makes the annotation when it converts the whole object.
    fn hidden(&self, _: &Value, is_metadata_only: bool, _: bool) -> Option<&'static str> {
        is_metadata_only.then_some("/metadata/annotations/deprecated.daemonset.template.generation")
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        self.prepare(object, Some(old), "");
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let spec = object.at("spec");
        errors.not_negative(&spec, &["minReadySeconds", "revisionHistoryLimit"]);
        errors.present_selector(&spec, "daemonset");
        check_selected(&spec, errors);
        check_template(&spec.at("template"), errors);
        check_runs_forever(&spec, "DaemonSet", errors);
        let strategy = spec.at("updateStrategy");
        match strategy["type"].text() {
            "OnDelete" => {}
            "RollingUpdate" => {
                let (unavailable, surge) = (
                    strategy.at("rollingUpdate.maxUnavailable"),
                    strategy.at("rollingUpdate.maxSurge"),
                );
                match [&unavailable, &surge].map(|it| errors.count_or_percent(it, true) != 0) {
                    [true, true] => {
                        errors.invalid(&surge, "may not be set when maxUnavailable is non-zero")
                    }
                    [false, false] => {
                        errors.required(&unavailable.path, "cannot be 0 when maxSurge is 0")
                    }
                    _ => {}
                }
            }
            _ => errors.unsupported(&strategy, &["RollingUpdate", "OnDelete"]),
        }
        if let Some(old) = old {
            errors.immutable(&spec.at("selector"), &old["spec"]["selector"]);
        }
    }

    fn validate_status(&self, object: &At, old: &Value, errors: &mut Errors) {
        let status = object.at("status");
        let counts: Vec<_> = status.entries().map(|(field, _)| field.as_str()).collect();
        errors.not_negative(&status, &counts);
        check_collisions(&status, old, errors);
    }
}
