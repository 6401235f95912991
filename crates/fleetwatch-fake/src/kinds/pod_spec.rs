//! The checks of a pod's spec, in a pod or in a template.

use serde_json::Value;

use super::{
    cluster_scoped::EFFECTS,
    container::{check_container, check_ids},
};
use crate::{
    json::Json,
    selector::LabelSelector,
    validation::{At, Errors, names},
};

pub(super) fn check_template(template: &At, errors: &mut Errors) {
    let metadata = At::new(&template["metadata"], &*template.path);
    errors.labels(&metadata.at("labels"));
    errors.annotations(&metadata.at("annotations"));
    let spec = template.at("spec");
    check_spec(&spec, errors);
    if let Some(ephemeral) = spec.find("ephemeralContainers") {
        errors.forbidden(
            &ephemeral.path,
            "ephemeral containers not allowed in pod template",
        );
    }
}

/// Checks that a selector selects the template's pods. Returns whether it is well-formed.
pub(super) fn check_selected(spec: &At, errors: &mut Errors) -> bool {
    errors.label_selector(&spec.at("selector"));
    let Some(selector) = LabelSelector::from_value(&spec["selector"]) else {
        return false;
    };
    let labels = spec.at("template.metadata.labels");
    if spec["selector"].is_null() || !selector.matches(&labels) {
        errors.invalid(&labels, "`selector` does not match template `labels`");
    }
    true
}

pub(super) fn check_spec(spec: &At, errors: &mut Errors) {
    let volumes = check_volumes(spec, errors);
    if spec["containers"].is_blank() {
        errors.required(&spec.child("containers"), "");
    }
    let mut seen = Vec::new();
    for container in spec.each("containers").chain(spec.each("initContainers")) {
        check_container(&container, &volumes, errors);
        if seen.contains(&&container["name"]) {
            errors.duplicate(&container.at("name"));
        }
        seen.push(&container.value["name"]);
    }
    for container in spec
        .each("initContainers")
        .filter(|it| it["restartPolicy"] != "Always")
    {
        for field in [
            "lifecycle",
            "livenessProbe",
            "readinessProbe",
            "startupProbe",
        ]
        .iter()
        .filter_map(|it| container.find(it))
        {
            errors.forbidden(
                &field.path,
                "may not be set for init containers without restartPolicy=Always",
            );
        }
    }
    errors.one_of(&spec.at("restartPolicy"), &["Always", "OnFailure", "Never"]);
    errors.one_of(
        &spec.at("dnsPolicy"),
        &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"],
    );
    if spec["dnsPolicy"] == "None" && spec["dnsConfig"].is_null() {
        errors.required(
            &spec.child("dnsConfig"),
            "must provide `dnsConfig` when `dnsPolicy` is None",
        );
    }
    errors.labels(&spec.at("nodeSelector"));
    check_ids(
        &spec.at("securityContext"),
        &["runAsUser", "runAsGroup", "fsGroup"],
        errors,
    );
    for name in ["serviceAccountName", "nodeName", "priorityClassName"]
        .iter()
        .filter_map(|it| spec.find(it))
    {
        errors.name(&name, names::subdomain);
    }
    for name in ["hostname", "subdomain"]
        .iter()
        .filter_map(|it| spec.find(it))
    {
        errors.name(&name, names::label);
    }
    if let Some(deadline) = spec.find("activeDeadlineSeconds") {
        errors.between(&deadline, 1, i32::MAX.into());
    }
    for toleration in spec.each("tolerations") {
        check_toleration(&toleration, errors);
    }
    if let Some(required) =
        spec.find("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution")
    {
        check_node_selector(&required, errors);
    }
}

/// Returns the names of the valid volumes.
fn check_volumes<'a>(spec: &At<'a>, errors: &mut Errors) -> Vec<&'a str> {
    const REQUIRED: [(&str, &str); 4] = [
        ("hostPath", "path"),
        ("secret", "secretName"),
        ("persistentVolumeClaim", "claimName"),
        ("configMap", "name"),
    ];
    let mut valid = Vec::new();
    for volume in spec.each("volumes") {
        let (before, name) = (errors.0.len(), volume.at("name"));
        // Of several sources, the one that the server looks at first counts.
        let rank = |source: &str| {
            if source == "emptyDir" {
                0
            } else {
                REQUIRED
                    .iter()
                    .position(|it| it.0 == source)
                    .map_or(9, |it| it + 1)
            }
        };
        let mut sources: Vec<_> = volume
            .entries()
            .map(|(key, _)| key.as_str())
            .filter(|key| *key != "name")
            .collect();
        sources.sort_by_key(|source| rank(source));
        if let Some((source, field)) = REQUIRED.iter().find(|it| sources.first() == Some(&it.0)) {
            errors.present(&volume.at(source).at(field));
        }
        for source in volume.each("projected.sources") {
            if source["serviceAccountToken"]["path"] == "" {
                errors.required(&volume.child("projected.path"), "");
            }
        }
        for extra in sources.iter().skip(1) {
            errors.forbidden(
                &volume.child(extra),
                "may not specify more than 1 volume type",
            );
        }
        if errors.present(&name) {
            errors.name(&name, names::label);
        }
        if valid.contains(&name.value.text()) {
            errors.duplicate(&name);
        }
        if errors.0.len() == before {
            valid.push(name.value.text());
        }
    }
    valid
}

fn check_toleration(toleration: &At, errors: &mut Errors) {
    let (operator, effect, value) = (
        toleration.at("operator"),
        toleration.at("effect"),
        toleration["value"].text(),
    );
    match toleration.find("key") {
        Some(key) => errors.name(&key, names::qualified),
        None if *operator == "Exists" => {}
        None => errors.invalid_text(&operator.path, operator.text(), "operator must be Exists when `key` is empty, which means \"match all values and all keys\""),
    }
    if !toleration["tolerationSeconds"].is_null() && *effect != "NoExecute" {
        errors.invalid_text(
            &effect.path,
            effect.text(),
            "effect must be 'NoExecute' when `tolerationSeconds` is set",
        );
    }
    let problems = names::label_value(value);
    match operator.text() {
        "" | "Equal" if !problems.is_empty() => {
            errors.invalid_text(&operator.path, value, problems.join(";"))
        }
        "Exists" if !value.is_empty() => errors.invalid_text(
            &operator.path,
            value,
            "value must be empty when `operator` is 'Exists'",
        ),
        _ => errors.one_of(&operator, &["Equal", "Exists"]),
    }
    errors.one_of(&effect, &EFFECTS);
}

fn check_node_selector(selector: &At, errors: &mut Errors) {
    if selector["nodeSelectorTerms"].is_blank() {
        errors.required(
            &selector.child("nodeSelectorTerms"),
            "must have at least one node selector term",
        );
    }
    for expression in selector
        .each("nodeSelectorTerms")
        .flat_map(|term| term.each("matchExpressions"))
    {
        let (path, values): (_, &[Value]) =
            (expression.child("values"), expression["values"].items());
        match (expression["operator"].text(), values.len()) {
            ("In" | "NotIn", 0) => errors.required(
                &path,
                "must be specified when `operator` is 'In' or 'NotIn'",
            ),
            ("Exists" | "DoesNotExist", 1..) => errors.forbidden(
                &path,
                "may not be specified when `operator` is 'Exists' or 'DoesNotExist'",
            ),
            ("Gt" | "Lt", 0 | 2..) => errors.required(
                &path,
                "must be specified single value when `operator` is 'Lt' or 'Gt'",
            ),
            ("In" | "NotIn" | "Exists" | "DoesNotExist" | "Gt" | "Lt", _) => {}
            _ => errors.invalid(&expression.at("operator"), "not a valid selector operator"),
        }
        errors.name(&expression.at("key"), names::qualified);
    }
}
