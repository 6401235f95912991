//! Pod.

use serde_json::{Value, json};

use super::{NAMESPACES, pod_spec::check_spec, selected, set_condition};
use crate::{
    cluster::Cluster,
    json::{Json, quote},
    quantity::Quantity,
    request::Call,
    resource::{Rules, Strategy},
    status::{Result, Status},
    validation::{At, Errors, names},
};

const UPDATABLE: &str = "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)";

pub(super) struct Pod;

impl Strategy for Pod {
    fn rules(&self) -> Rules {
        let not_in_status = &[
            "spec",
            "metadata.deletionTimestamp",
            "metadata.ownerReferences",
        ];
        Rules {
            returns_deleted: true,
            // `prepare` replaces it, all but its class.
            keeps_status_on_create: true,
            not_in_status,
            ..Rules::WITH_GENERATION
        }
    }

    fn admit(
        &self,
        pod: &mut Value,
        old: Option<&Value>,
        call: &Call,
        cluster: &Cluster,
    ) -> Result<()> {
        if !call.subresource.is_empty() {
            return Ok(());
        }
        let labels = cluster
            .store
            .find(NAMESPACES, &call.namespace)
            .map_or(&Value::Null, |it| it.meta("labels"));
        if old.is_none()
            && labels
                .get("pod-security.kubernetes.io/enforce")
                .is_some_and(|level| level != "privileged")
        {
            return Err(Status::not_modelled("Pod Security admission"));
        }
        if !pod["spec"]["resources"].is_blank() {
            return Err(Status::not_modelled("resources at the level of the pod"));
        }
        let name = pod["metadata"]
            .get("name")
            .unwrap_or(pod.meta("generateName"))
            .text()
            .to_owned();
        let spec = pod.slot("spec");
        for key in [
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        ] {
            let tolerates = |it: &Value| {
                (it["key"] == key || it["key"].is_null())
                    && (it["effect"] == "NoExecute" || it["effect"].is_null())
            };
            if !spec["tolerations"].items().iter().any(tolerates) {
                spec.push("tolerations", json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300 }));
            }
        }
        match old {
            None => admit_classes(spec).map_err(|why| call.resource.subject(&name).forbidden(why)),
            Some(old) => {
                spec.or_set("priority", old["spec"]["priority"].clone());
                spec.or_set("preemptionPolicy", old["spec"]["preemptionPolicy"].clone());
                Ok(())
            }
        }
    }

    fn prepare(&self, pod: &mut Value, old: Option<&Value>, now: &str) {
        if old.is_some() {
            return;
        }
        let class = pod["status"]["qosClass"]
            .as_str()
            .unwrap_or_else(|| quality_of_service(&pod["spec"]));
        pod.set("status", json!({ "phase": "Pending", "qosClass": class }));
        if !pod["spec"]["schedulingGates"].is_blank() {
            let gated = json!({
                "type": "PodScheduled",
                "status": "False",
                "reason": "SchedulingGated",
                "message": "Scheduling is blocked due to non-empty scheduling gates",
                "lastProbeTime": null,
            });
            set_condition(pod, gated, now);
        }
    }

    fn prepare_status(&self, pod: &mut Value, old: &Value) {
        pod.slot("metadata").unset("deletionTimestamp");
        pod.slot("metadata")
            .copy("ownerReferences", &old["metadata"]);
        let (status, old) = (pod.slot("status"), &old["status"]);
        status.or_set("qosClass", old["qosClass"].clone());
        status.or_set("observedGeneration", old["observedGeneration"].clone());
        for condition in status.items_mut("conditions") {
            if let Some(before) = old["conditions"]
                .items()
                .iter()
                .find(|it| it["type"] == condition["type"])
            {
                condition.or_set("observedGeneration", before["observedGeneration"].clone());
            }
        }
    }

    fn validate(&self, pod: &At, old: Option<&Value>, errors: &mut Errors) {
        let spec = pod.at("spec");
        check_spec(&spec, errors);
        for container in spec.each("containers").chain(spec.each("initContainers")) {
            if container["image"].text().trim() != container["image"].text() {
                errors.invalid(
                    &container.at("image"),
                    "must not have leading or trailing whitespace",
                );
            }
        }
        let sources = spec
            .each("volumes")
            .flat_map(|volume| volume.each("projected.sources"));
        for token in sources
            .filter_map(|it| it.find("serviceAccountToken"))
            .filter(|_| spec["serviceAccountName"].is_null())
        {
            errors.forbidden(
                &token.path,
                "must not be specified when serviceAccountName is not set",
            );
        }
        if let Some(old) = old {
            return check_update(&spec, &old["spec"], errors);
        }
        if !spec["ephemeralContainers"].is_blank() {
            errors.forbidden(
                "spec.ephemeralContainers",
                "cannot be set on create; use the ephemeralcontainers updates instead",
            );
        }
        if !spec["nodeName"].is_blank() && !spec["schedulingGates"].is_blank() {
            errors.forbidden(
                "spec.nodeName",
                "cannot be set until all schedulingGates have been cleared",
            );
        }
    }

    fn validate_status(&self, pod: &At, old: &Value, errors: &mut Errors) {
        errors.immutable(&pod.at("status.qosClass"), &old["status"]["qosClass"]);
        for condition in pod.each("status.conditions") {
            errors.text(
                &condition.child("Type"),
                condition["type"].text(),
                names::qualified,
            );
        }
        for address in pod.each("status.podIPs") {
            errors.text(&address.path, address["ip"].text(), names::ip_address);
        }
    }

    fn selectable(&self, pod: &Value, field: &str) -> Option<String> {
        match field {
            "spec.hostNetwork" => Some(selected(pod, field, "false")),
            "spec.host" => Some(selected(pod, "spec.nodeName", "")),
            "status.podIPs" => Some(String::new()),
            "spec.nodeName"
            | "spec.restartPolicy"
            | "spec.schedulerName"
            | "spec.serviceAccountName"
            | "status.phase"
            | "status.podIP"
            | "status.nominatedNodeName" => Some(selected(pod, field, "")),
            _ => None,
        }
    }
}

/// The only classes here are the two that every cluster starts with.
fn admit_classes(spec: &mut Value) -> Result<(), String> {
    let priority = match spec["priorityClassName"].text() {
        "" => 0,
        "system-cluster-critical" => 2_000_000_000,
        "system-node-critical" => 2_000_001_000,
        other => return Err(format!("no PriorityClass with name {other} was found")),
    };
    if let Some(sent) = spec.get("priority").filter(|sent| **sent != priority) {
        return Err(format!(
            "the integer value of priority ({sent}) must not be provided in pod spec; priority admission controller computed {priority} from the given PriorityClass name"
        ));
    }
    if let Some(sent) = spec["preemptionPolicy"]
        .as_str()
        .filter(|sent| *sent != "PreemptLowerPriority")
    {
        return Err(format!(
            "the string value of PreemptionPolicy ({sent}) must not be provided in pod spec; priority admission controller computed PreemptLowerPriority from the given PriorityClass name"
        ));
    }
    spec.set("priority", priority);
    spec.set("preemptionPolicy", "PreemptLowerPriority");
    match spec["runtimeClassName"].as_str() {
        Some(name) => Err(format!(
            "pod rejected: RuntimeClass {} not found",
            quote(name)
        )),
        None => Ok(()),
    }
}

fn quality_of_service(spec: &Value) -> &'static str {
    let containers = spec["containers"]
        .items()
        .iter()
        .chain(spec["initContainers"].items());
    let amounts = |container: &Value, name: &str| {
        ["requests", "limits"].map(|list| Quantity::nanos_of(&container["resources"][list][name]))
    };
    let pairs: Vec<_> = containers
        .flat_map(|it| [amounts(it, "cpu"), amounts(it, "memory")])
        .collect();
    if pairs.iter().all(|pair| *pair == [0, 0]) {
        "BestEffort"
    } else if pairs
        .iter()
        .all(|[request, limit]| request == limit && *limit > 0)
    {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

fn check_update(spec: &At, old: &Value, errors: &mut Errors) {
    let mut allowed = old.clone();
    for list in ["containers", "initContainers"] {
        if spec[list].items().len() != old[list].items().len() {
            return errors.forbidden(
                &spec.child(list),
                "pod updates may not add or remove containers",
            );
        }
        for (container, new) in allowed.items_mut(list).iter_mut().zip(spec[list].items()) {
            container.copy("image", new);
        }
    }
    let deadline = spec.at("activeDeadlineSeconds");
    match (deadline.as_i64(), old["activeDeadlineSeconds"].as_i64()) {
        (Some(..0), _) => return errors.between(&deadline, 0, i32::MAX.into()),
        (Some(new), Some(old)) if new > old => {
            return errors.invalid(&deadline, "must be less than or equal to previous value");
        }
        (None, Some(_)) => errors.invalid(
            &deadline,
            "must not update from a positive integer to nil value",
        ),
        _ => {}
    }
    let is_kept = |old: &Value| {
        spec["tolerations"]
            .items()
            .iter()
            .any(|new| crate::apply::are_equal_but(new, old, "tolerationSeconds"))
    };
    if !old["tolerations"].items().iter().all(is_kept) {
        errors.forbidden(
            "spec.tolerations",
            "existing toleration can not be modified except its tolerationSeconds",
        );
    }
    for gate in spec
        .each("schedulingGates")
        .filter(|gate| !old["schedulingGates"].items().contains(gate))
    {
        errors.forbidden(
            &gate.child("name"),
            format!(
                "only deletion is allowed, but found new scheduling gate '{}'",
                gate["name"].text()
            ),
        );
    }
    for field in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
        allowed.copy(field, spec);
    }
    // A pod that waits at a gate may be steered to fewer nodes.
    if !old["schedulingGates"].is_blank() {
        if old["nodeSelector"]
            .entries()
            .any(|(key, value)| spec["nodeSelector"][key] != *value)
        {
            errors.invalid(
                &spec.at("nodeSelector"),
                "only additions to spec.nodeSelector are allowed (no mutations or deletions)",
            );
        }
        allowed.copy("nodeSelector", spec);
        take_node_affinity(&mut allowed, spec);
    }
    if allowed != **spec {
        errors.forbidden("spec", UPDATABLE);
    }
}

/// Gives one pod's spec the node affinity of another.
pub(super) fn take_node_affinity(spec: &mut Value, other: &Value) {
    spec.slot("affinity")
        .copy("nodeAffinity", &other["affinity"]);
    if spec["affinity"].is_blank() && other["affinity"].is_null() {
        spec.unset("affinity");
    }
}
