//! Whether the policy's node affinity lets pods onto a node, by the rules of Kubernetes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement};
use serde::Deserialize;
use serde_json::Value;

use crate::WAIT_LABEL;

/// The required part of `spec.nodeAffinity`. One that is malformed is reported elsewhere, and excludes no node.
pub fn required(node_affinity: &Value) -> Option<NodeSelector> {
    NodeSelector::deserialize(&node_affinity["requiredDuringSchedulingIgnoredDuringExecution"]).ok()
}

pub fn admits(selector: &NodeSelector, name: &str, labels: &BTreeMap<String, String>) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let [expressions, fields] = [&term.match_expressions, &term.match_fields]
            .map(|list| list.as_deref().unwrap_or_default());
        // The wait label is not read, or each pod's change would sort all nodes again.
        let label_holds = |it: &NodeSelectorRequirement| {
            it.key == WAIT_LABEL || holds(it, labels.get(&it.key).map(String::as_str))
        };
        // The name is the only field that a term may use.
        !(expressions.is_empty() && fields.is_empty())
            && expressions.iter().all(label_holds)
            && fields.iter().all(|it| holds(it, Some(name)))
    })
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let order = || {
        Some(
            value?
                .parse::<i64>()
                .ok()?
                .cmp(&values.first()?.parse().ok()?),
        )
    };
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        // The server refuses the DaemonSet, and its message names the operator.
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admitted(terms: Value) -> bool {
        let affinity =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        admits(
            &required(&affinity).unwrap(),
            "n1",
            &[("rack".into(), "10".into())].into(),
        )
    }

    #[test]
    fn each_operator_treats_present_and_absent_labels_as_kubernetes_does() {
        for (operator, value, expected) in [
            ("In", "10", [true, false]),
            ("In", "9", [false, false]),
            ("NotIn", "10", [false, true]),
            ("Exists", "", [true, false]),
            ("DoesNotExist", "", [false, true]),
            ("Gt", "9", [true, false]),
            ("Gt", "10", [false, false]),
            ("Lt", "11", [true, false]),
            ("Lt", "many", [false, false]),
        ] {
            let on = |key| {
                admitted(
                    json!([{"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}]),
                )
            };
            assert_eq!(["rack", "absent"].map(on), expected, "{operator} {value}");
        }
    }

    #[test]
    fn one_term_must_hold_whole_and_an_empty_one_never_does() {
        let named = |name| json!([{"key": "metadata.name", "operator": "In", "values": [name]}]);
        let rack = json!([{"key": "rack", "operator": "Exists"}]);
        assert!(admitted(
            json!([{"matchFields": named("n2")}, {"matchFields": named("n1")}])
        ));
        assert!(!admitted(
            json!([{"matchFields": named("n2"), "matchExpressions": rack}])
        ));
        assert!(!admitted(json!([{}])));
        assert_eq!(
            required(&json!({"preferredDuringSchedulingIgnoredDuringExecution": []})),
            None
        );
    }
}
