//! The view of a pod: where it is, and what kube-scheduler counts it as asking for.

use std::collections::BTreeMap;

use fleetwatch::{Quantity, View};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use super::{Amounts, add, raise};

/// It is worked out while decoding, so only a change to the result is a change to the view.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Parts")]
pub struct Demand {
    /// Empty for a pod that is not bound.
    pub node: String,
    /// Empty for a pod that has finished or cannot be scheduled. A slice is a fraction of the size of a map.
    pub amounts: Box<[(String, Quantity)]>,
}

impl View for Demand {
    type Kind = Pod;
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    resources: Requirements,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    resources: Option<Requirements>,
    allocated_resources: Amounts,
}

impl From<Parts> for Demand {
    fn from(Parts { spec, status }: Parts) -> Self {
        let refused = |it: &Condition| it.type_ == "PodScheduled" && it.status == "False";
        let unschedulable = spec.node_name.is_empty() && status.conditions.iter().any(refused);
        if unschedulable || matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return Self::default();
        }
        // A sidecar runs beside every init container after it, and then beside the regular ones.
        let (mut running, mut peak) = (BTreeMap::new(), BTreeMap::new());
        for Container {
            name,
            restart_policy,
            resources,
        } in spec.init_containers
        {
            if restart_policy == "Always" {
                add(
                    &mut running,
                    &status.during_resize(&name, resources.requests),
                );
            } else {
                let mut together = resources.requests;
                add(&mut together, &running);
                raise(&mut peak, &together);
            }
        }
        for Container {
            name,
            resources:
                Requirements {
                    requests,
                    mut limits,
                },
            ..
        } in spec.containers
        {
            limits.extend(requests);
            add(&mut running, &status.during_resize(&name, limits));
        }
        raise(&mut running, &peak);
        let pod_level =
            |name: &str| matches!(name, "cpu" | "memory") || name.starts_with("hugepages-");
        running.extend(
            spec.resources
                .requests
                .into_iter()
                .filter(|(name, _)| pod_level(name)),
        );
        add(&mut running, &spec.overhead);
        // A sum that had saturated could not be taken apart again when the pod goes.
        let capped = running
            .into_iter()
            .map(|(name, amount)| (name, amount.min(fleetwatch::Quantity::from(i64::MAX))));
        Self {
            node: spec.node_name,
            amounts: capped.collect(),
        }
    }
}

impl Status {
    /// A container that is resized in place holds the larger of what it has and what it may yet get.
    fn during_resize(&self, container: &str, mut requests: Amounts) -> Amounts {
        let mut statuses = self
            .container_statuses
            .iter()
            .chain(&self.init_container_statuses);
        let Some(status) = statuses.find(|status| status.name == container) else {
            return requests;
        };
        let Some(actual) = &status.resources else {
            return requests;
        };
        let infeasible = |condition: &Condition| {
            condition.type_ == "PodResizePending"
                && condition.reason.as_deref() == Some("Infeasible")
        };
        if self.conditions.iter().any(infeasible) {
            requests.clear();
        }
        raise(&mut requests, &actual.requests);
        raise(&mut requests, &status.allocated_resources);
        requests
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cpu(spec: Value, status: Value) -> String {
        let demand: Demand =
            serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
        demand
            .amounts
            .iter()
            .find(|(name, _)| name == "cpu")
            .map(|(_, cpu)| cpu.to_string())
            .unwrap_or_default()
    }

    fn asking(cpu: &str) -> Value {
        json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn a_sidecar_adds_to_the_containers_and_to_later_init_containers_only() {
        let sidecar =
            json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "300m"}}});
        let with = |init: Value| {
            cpu(
                json!({"containers": [asking("500m")], "initContainers": init}),
                json!({}),
            )
        };
        assert_eq!(with(json!([sidecar])), "800m");
        assert_eq!(with(json!([sidecar, asking("1")])), "1300m");
        assert_eq!(with(json!([asking("1"), sidecar])), "1");
    }

    #[test]
    fn a_limit_stands_in_for_a_missing_request_of_a_regular_container() {
        let limited = json!({"resources": {"limits": {"cpu": "2"}}});
        let both = json!({"resources": {"limits": {"cpu": "2"}, "requests": {"cpu": "100m"}}});
        assert_eq!(
            cpu(json!({"containers": [limited, both]}), json!({})),
            "2100m"
        );
        assert_eq!(
            cpu(
                json!({"containers": [both], "initContainers": [limited]}),
                json!({})
            ),
            "100m"
        );
    }

    #[test]
    fn pod_level_requests_replace_the_containers_and_overhead_comes_on_top() {
        let spec = |requests: Value| json!({"containers": [asking("500m")], "resources": {"requests": requests}, "overhead": {"cpu": "10m"}});
        assert_eq!(cpu(spec(json!({"cpu": "2"})), json!({})), "2010m");
        assert_eq!(cpu(spec(json!({"memory": "1Gi"})), json!({})), "510m");
    }

    #[test]
    fn a_resize_counts_the_larger_side_unless_it_cannot_happen() {
        let resized = |wanted: &str, conditions: Value| {
            let status = json!({"containerStatuses": [asking("1")], "conditions": conditions});
            cpu(json!({"containers": [asking(wanted)]}), status)
        };
        assert_eq!(resized("200m", json!([])), "1");
        assert_eq!(resized("4", json!([])), "4");
        assert_eq!(
            resized(
                "4",
                json!([{"type": "PodResizePending", "reason": "Infeasible"}])
            ),
            "1"
        );
    }

    #[test]
    fn a_finished_pod_asks_for_nothing() {
        let in_phase = |phase: &str| {
            cpu(
                json!({"containers": [asking("1")]}),
                json!({"phase": phase}),
            )
        };
        assert_eq!(
            ["Pending", "Running", "Succeeded", "Failed"].map(in_phase),
            ["1", "1", "", ""]
        );
    }

    #[test]
    fn the_view_holds_the_node_and_the_request_and_nothing_else() {
        let pod = |image: &str| {
            let mut container = asking("500m");
            container["image"] = image.into();
            json!({
                "metadata": {"labels": {"app": image}, "ownerReferences": [{"name": image}]},
                "spec": {"nodeName": "n1", "containers": [container]},
                "status": {"phase": "Running", "podIP": image},
            })
        };
        let kept = Demand {
            node: "n1".into(),
            amounts: [("cpu".into(), Quantity::from_millis(500))].into(),
        };
        for image in ["one", "other"] {
            assert_eq!(serde_json::from_value::<Demand>(pod(image)).unwrap(), kept);
        }
    }
}
