//! The `binding` and `eviction` subresources of pods.

use serde_json::{Value, json};

use super::{
    Input, Reply,
    decode::{BodyKind, check_namespace},
    delete::check_preconditions,
    respond_json,
    verbs::check_precondition,
};
use crate::{
    cluster::Cluster,
    json::{Json, quote},
    kinds::{BUDGETS, NAMESPACES, set_condition},
    request::{Call, Query},
    selector::LabelSelector,
    status::{Result, Status, Subject, success},
    store::Key,
    validation::{At, Errors},
};

const BINDING: BodyKind = BodyKind {
    api_version: "v1",
    kind: "Binding",
    ty: "core.Binding",
};
const EVICTION: BodyKind = BodyKind {
    api_version: "policy/v1",
    kind: "Eviction",
    ty: "policy.Eviction",
};

impl Cluster {
    /// The body of a create on a subresource.
    pub fn read_subresource(
        &self,
        call: &mut Call,
        input: &Input,
        kind: &BodyKind,
    ) -> Result<Value> {
        input.read_options(call, "CreateOptions", false)?;
        let mut body = input.body_of(kind, Some(call))?;
        check_namespace(call, &mut body)?;
        if self.store.find(NAMESPACES, &call.namespace).is_none() {
            return Err(Subject::new("", "namespaces", &call.namespace).not_found());
        }
        Ok(body)
    }

    pub(super) fn bind(&mut self, call: &mut Call, input: &Input) -> Reply {
        let binding = self.read_subresource(call, input, &BINDING)?;
        check_same_name(call, &binding)?;
        let target = At::new(&binding["target"], "target");
        let errors = Errors::of(|errors| {
            if target.find("kind").is_some_and(|kind| *kind != "Node") {
                errors.unsupported(&target.at("kind"), &["Node", "<empty>"]);
            }
            errors.present(&target.at("name"));
        });
        if !errors.is_empty() {
            return Err(Status::unclassified(errors.summary()));
        }
        let old = self.existing(call)?;
        let mut pod = old.value.clone();
        check_precondition(call, "UID", binding.meta("uid"), pod.meta("uid").text())?;
        check_precondition(
            call,
            "ResourceVersion",
            binding.meta("resourceVersion"),
            pod.meta("resourceVersion").text(),
        )?;
        let conflict = |why: String| {
            Err(Subject::new("", "pods/binding", &call.name)
                .conflict(format!("pod {} {why}", call.name)))
        };
        if !pod.meta("deletionTimestamp").is_null() {
            return conflict("is being deleted, cannot be assigned to a host".into());
        } else if let Some(node) = pod["spec"]["nodeName"].as_str() {
            return conflict(format!("is already assigned to node {}", quote(node)));
        } else if !pod["spec"]["schedulingGates"].is_blank() {
            return conflict("has non-empty .spec.schedulingGates".into());
        }
        pod.slot("spec").set("nodeName", target["name"].clone());
        for (key, value) in binding.meta("annotations").entries() {
            pod.slot("metadata")
                .slot("annotations")
                .set(key, value.clone());
        }
        let scheduled = json!({ "type": "PodScheduled", "status": "True", "lastProbeTime": null });
        set_condition(&mut pod, scheduled, &self.clock.now());
        self.save(call, call.key(), pod, Some(&old))?;
        Ok(created())
    }

    pub(super) fn evict(&mut self, call: &mut Call, input: &Input) -> Reply {
        let eviction = self.read_subresource(call, input, &EVICTION)?;
        check_same_name(call, &eviction)?;
        let mut options = eviction["deleteOptions"].clone();
        call.is_dry_run |= Query::check_delete_options(&options)?;
        let old = self.existing(call)?;
        let is_disrupted = !matches!(
            old.value["status"]["phase"].text(),
            "Pending" | "Succeeded" | "Failed"
        );
        if is_disrupted && old.value.meta("deletionTimestamp").is_null() {
            self.use_budget(call, &old.value)?;
        }
        check_preconditions(call, &old.value, &options["preconditions"], false)?;
        options.unset("preconditions");
        let mut pod = old.value.clone();
        let evicting = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "EvictionByEvictionAPI",
            "message": "Eviction API: evicting",
            "lastProbeTime": null,
        });
        set_condition(&mut pod, evicting, &self.clock.now());
        if !call.is_dry_run {
            self.update(
                &Call {
                    subresource: "status",
                    ..call.clone()
                },
                &old,
                &old.value,
                pod,
            )?;
        }
        self.delete(call, &options)?;
        Ok(created())
    }

    fn use_budget(&mut self, call: &Call, pod: &Value) -> Result<()> {
        let covers = |budget: &&Value| {
            let selector = budget["spec"]
                .get("selector")
                .and_then(LabelSelector::from_value);
            selector.is_some_and(|selector| selector.matches(pod.meta("labels")))
        };
        let budgets: Vec<_> = self
            .store
            .values(BUDGETS, &call.namespace)
            .filter(covers)
            .collect();
        let budget = match budgets.as_slice() {
            [] => return Ok(()),
            [only] => (*only).clone(),
            _ => {
                return Err(Status::unclassified(
                    "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
                ));
            }
        };
        let (name, status) = (budget.meta("name").text(), &budget["status"]);
        let (healthy, desired) = (
            status["currentHealthy"].int(),
            status["desiredHealthy"].int(),
        );
        let is_ready = pod["status"]["conditions"]
            .items()
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] == "True");
        if !is_ready
            && (budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
                || healthy >= desired && desired > 0)
        {
            return Ok(());
        }
        let refuse = |why: String, retry_after: Option<i64>| {
            let mut details = json!({ "causes": [{ "reason": "DisruptionBudget", "message": format!("The disruption budget {name} {why}") }] });
            details.set("retryAfterSeconds", retry_after);
            Err(Status::new(
                429,
                "TooManyRequests",
                "Cannot evict pod as it would violate the pod's disruption budget.",
            )
            .with_details(details))
        };
        if status["observedGeneration"].int() < budget.meta("generation").int() {
            return refuse("is still being processed by the server.".into(), Some(10));
        }
        let left = status["disruptionsAllowed"].int() - 1;
        if left < 0 {
            return refuse(
                format!("needs {desired} healthy pods and has {healthy} currently"),
                None,
            );
        }
        if call.is_dry_run {
            return Ok(());
        }
        let (now, generation) = (self.clock.now(), status["observedGeneration"].clone());
        self.edit(
            &Key::new(BUDGETS, &call.namespace, name),
            "status",
            "kube-apiserver",
            |budget| {
                budget.slot("status").set("disruptionsAllowed", left);
                budget
                    .slot("status")
                    .slot("disruptedPods")
                    .set(&call.name, now.as_str());
                if left == 0 {
                    let condition = json!({
                        "type": "DisruptionAllowed",
                        "status": "False",
                        "reason": "InsufficientPods",
                        "message": "",
                        "observedGeneration": generation,
                    });
                    set_condition(budget, condition, &now);
                }
            },
        );
        Ok(())
    }
}

fn check_same_name(call: &Call, body: &Value) -> Result<()> {
    if *body.meta("name") == call.name {
        return Ok(());
    }
    Err(Status::bad_request(format!(
        "name in URL does not match name in {} object",
        body["kind"].text()
    )))
}

fn created() -> http::Response<crate::Body> {
    let mut status = success(Value::Null);
    status.set("code", 201);
    respond_json(201, &status)
}
