//! Job.

use serde_json::{Value, json};

use super::{
    defaults::default_job,
    has_condition,
    pod::take_node_affinity,
    pod_spec::{check_selected, check_template},
    selected,
};
use crate::{
    json::Json,
    resource::{Rules, Strategy},
    schema::Type,
    selector::LabelSelector,
    validation::{At, Errors},
};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

pub(super) struct Job;

fn generated_labels(job: &Value) -> Value {
    let (name, uid) = (job.meta("name").text(), job.meta("uid").text());
    json!({ "job-name": name, "batch.kubernetes.io/job-name": name, "controller-uid": uid, UID_LABEL: uid })
}

impl Strategy for Job {
    fn rules(&self) -> Rules {
        Rules::WITH_GENERATION
    }

    fn prepare(&self, job: &mut Value, old: Option<&Value>, _: &str) {
        if old.is_none() && !job["spec"]["manualSelector"].is_true() {
            let (labels, spec) = (generated_labels(job), job.slot("spec"));
            for (key, value) in labels.entries() {
                spec.slot("template")
                    .slot("metadata")
                    .slot("labels")
                    .or_set(key, value.clone());
            }
            spec.slot("selector")
                .slot("matchLabels")
                .or_set(UID_LABEL, labels[UID_LABEL].clone());
        }
    }

    fn validate(&self, job: &At, old: Option<&Value>, errors: &mut Errors) {
        let spec = job.at("spec");
        check_spec(&spec, errors);
        if spec["selector"].is_null() {
            errors.required("spec.selector", "");
        }
        check_selected(&spec, errors);
        if !spec["manualSelector"].is_true() && !spec["selector"].is_null() {
            let (generated, labels) = (generated_labels(job), spec.at("template.metadata.labels"));
            for (key, value) in generated.entries() {
                match labels.get(key) {
                    None => errors
                        .required(&labels.key(key).path, format!("must be '{}'", value.text())),
                    Some(actual) if actual != value => errors.invalid_value(
                        &labels.key(key).path,
                        labels.value,
                        format!("must be '{}'", value.text()),
                    ),
                    Some(_) => {}
                }
            }
            if LabelSelector::from_value(&spec["selector"])
                .is_some_and(|selector| !selector.matches(&generated))
            {
                errors.invalid(&spec.at("selector"), "`selector` not auto-generated");
            }
        }
        if let Some(old) = old {
            check_update(&spec, old, errors);
        }
    }

    fn validate_status(&self, job: &At, old: &Value, errors: &mut Errors) {
        let (status, before) = (job.at("status"), &old["status"]);
        errors.not_negative(
            &status,
            &["active", "succeeded", "failed", "ready", "terminating"],
        );
        check_conditions(job, old, errors);
        let is_finished =
            |job: &Value| has_condition(job, "Complete") || has_condition(job, "Failed");
        // What was accepted once stays accepted until it changes.
        let is_changed = |field: &str| status[field] != before[field];
        let ends_with = |field: &str| is_finished(job) && (!is_finished(old) || is_changed(field));
        for field in ["active", "terminating"]
            .into_iter()
            .filter(|it| ends_with(it) && status[it].int() > 0)
        {
            errors.invalid(
                &status.at(field),
                format!("{field}>0 is invalid for finished job"),
            );
        }
        let (start, end, spec) = (
            status.at("startTime"),
            status.at("completionTime"),
            &job["spec"],
        );
        if ends_with("startTime")
            && start.is_null()
            && !(spec["suspend"].is_true() && spec["completions"] == 0)
        {
            errors.required(&start.path, "startTime is required for finished job");
        }
        let is_complete = has_condition(job, "Complete");
        if is_changed("completionTime") || is_complete != has_condition(old, "Complete") {
            match (is_complete, end.is_null()) {
                (true, true) => {
                    errors.required(&end.path, "completionTime is required for Complete jobs")
                }
                (false, false) => errors.invalid(
                    &end,
                    "cannot set completionTime when there is no Complete=True condition",
                ),
                _ => {}
            }
        }
        if (is_changed("startTime") || is_changed("completionTime"))
            && !end.is_null()
            && end.text() < start.text()
        {
            errors.invalid(&end, "must be equal to or after `startTime`");
        }
        if !end.is_null() && !before["completionTime"].is_null() {
            errors.immutable(&end, &before["completionTime"]);
        }
        let is_resuming = has_condition(old, "Suspended") && !has_condition(job, "Suspended");
        if is_changed("startTime")
            && !before["startTime"].is_null()
            && !spec["suspend"].is_true()
            && !is_resuming
        {
            errors.required(
                &start.path,
                "startTime cannot be removed for unsuspended job",
            );
        }
        if (is_changed("ready") || is_changed("active"))
            && status["ready"]
                .as_i64()
                .is_some_and(|ready| ready > status["active"].int())
        {
            errors.invalid(
                &status.at("ready"),
                "cannot set more ready pods than active",
            );
        }
        let is_elastic =
            spec["completionMode"] == "Indexed" && spec["completions"] == spec["parallelism"];
        for field in ["failed", "succeeded"]
            .into_iter()
            .filter(|it| status[it].int() < before[it].int() && (*it == "failed" || !is_elastic))
        {
            errors.invalid_value(
                &status.child(field),
                status[field].int(),
                format!("cannot decrease the {field} counter"),
            );
        }
    }

    /// A job without labels takes those of its template each time that it is read.
    fn changes_on_read(&self, job: &Value) -> bool {
        job.meta("labels").is_null()
    }

    fn read(&self, _: &Type, job: &mut Value) {
        default_job(job);
    }

    fn selectable(&self, job: &Value, field: &str) -> Option<String> {
        (field == "status.successful").then(|| selected(job, "status.succeeded", "0"))
    }
}

fn check_conditions(job: &Value, old: &Value, errors: &mut Errors) {
    let kinds = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];
    let ([complete, failed, failing, met], before) = (
        kinds.map(|it| has_condition(job, it)),
        kinds.map(|it| has_condition(old, it)),
    );
    let [was_complete, was_failed, was_failing, was_met] = before;
    let rules = [
        (
            complete && failed && !(was_complete && was_failed),
            "cannot set Complete=True and Failed=true conditions",
        ),
        (
            complete && failing && !(was_complete && was_failing),
            "cannot set Complete=True and FailureTarget=true conditions",
        ),
        (
            failed && !failing && !was_failed,
            "cannot set Failed=True condition without the FailureTarget=true condition",
        ),
        (
            complete && !met && (!was_complete || was_met),
            "cannot set Complete=True condition without the SuccessCriteriaMet=true condition",
        ),
        (
            met && failed,
            "cannot set SuccessCriteriaMet=True and Failed=true conditions",
        ),
        (
            met && failing,
            "cannot set SuccessCriteriaMet=True and FailureTarget=true conditions",
        ),
        (
            was_failed && !failed,
            "cannot disable the terminal Failed=True condition",
        ),
        (
            was_complete && !complete,
            "cannot disable the terminal Complete=True condition",
        ),
        (
            was_failing && !failing,
            "cannot disable the terminal FailureTarget=True condition",
        ),
        (
            was_met && !met,
            "cannot disable the SuccessCriteriaMet=True condition",
        ),
    ];
    for (_, detail) in rules.into_iter().filter(|(is_broken, _)| *is_broken) {
        errors.add(
            "FieldValueInvalid",
            "status.conditions",
            "Invalid value",
            detail,
        );
    }
}

pub(super) fn check_spec(spec: &At, errors: &mut Errors) {
    errors.not_negative(
        spec,
        &[
            "parallelism",
            "completions",
            "activeDeadlineSeconds",
            "backoffLimit",
            "ttlSecondsAfterFinished",
            "backoffLimitPerIndex",
            "maxFailedIndexes",
        ],
    );
    errors.one_of(&spec.at("completionMode"), &["NonIndexed", "Indexed"]);
    match spec["completionMode"].text() {
        "Indexed" if spec["completions"].is_null() => errors.required(
            &spec.child("completions"),
            "when completion mode is Indexed",
        ),
        "" | "NonIndexed" => {
            for field in ["backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"]
                .iter()
                .filter_map(|it| spec.find(it))
            {
                errors.invalid(&field, "requires indexed completion mode");
            }
        }
        _ => {}
    }
    check_template(&spec.at("template"), errors);
    let policy = spec.at("template.spec.restartPolicy");
    match policy.text() {
        "Always" => errors.required(&policy.path, r#"valid values: "OnFailure", "Never""#),
        "OnFailure" if !spec["podFailurePolicy"].is_null() => errors.invalid(
            &policy,
            r#"only "Never" is supported when podFailurePolicy is specified"#,
        ),
        _ => errors.one_of(&policy, &["OnFailure", "Never"]),
    }
}

fn check_update(spec: &At, old_job: &Value, errors: &mut Errors) {
    let (old, completions) = (&old_job["spec"], spec.at("completions"));
    if spec["completionMode"] != "Indexed" {
        errors.immutable(&completions, &old["completions"]);
    } else if !completions.is_null()
        && *completions != old["completions"]
        && *completions != spec["parallelism"]
    {
        errors.invalid(
            &completions,
            "can only be modified in tandem with spec.parallelism",
        );
    }
    for field in [
        "selector",
        "completionMode",
        "podFailurePolicy",
        "backoffLimitPerIndex",
        "managedBy",
        "successPolicy",
    ] {
        errors.immutable(&spec.at(field), &old[field]);
    }
    let (mut allowed, template) = (old["template"].clone(), spec.at("template"));
    // A job that has not started may still be steered to other nodes.
    if old["suspend"].is_true() && old_job["status"]["startTime"].is_null() {
        for (part, field) in [
            ("metadata", "labels"),
            ("metadata", "annotations"),
            ("spec", "nodeSelector"),
            ("spec", "tolerations"),
            ("spec", "schedulingGates"),
        ] {
            allowed.slot(part).copy(field, &template[part]);
        }
        take_node_affinity(allowed.slot("spec"), &template["spec"]);
    }
    errors.immutable(&template, &allowed);
}
