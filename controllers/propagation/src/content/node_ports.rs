//! A node port that the host assigned may be taken in a member. Only `managedFields` tell it from one that was asked for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::Value;

use crate::api::items;

const HEALTH_CHECK: &str = "healthCheckNodePort";

/// The node ports of a Service that nobody has set. Without `managedFields`, all count as set.
pub fn assigned(service: &Value, managed: &[ManagedFieldsEntry]) -> Vec<u64> {
    let owned = || {
        managed
            .iter()
            .filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0["f:spec"]))
    };
    let is_set = |port: &Value| {
        let key = format!(
            r#"k:{{"port":{},"protocol":{}}}"#,
            port["port"], port["protocol"]
        );
        owned().any(|fields| fields["f:ports"][&key]["f:nodePort"].is_object())
    };
    let spec = &service["spec"];
    let of_ports = items(&spec["ports"])
        .iter()
        .filter(|port| !is_set(port))
        .map(|port| &port["nodePort"]);
    let is_check_set = owned().any(|fields| fields["f:healthCheckNodePort"].is_object());
    let all = of_ports.chain((!is_check_set).then_some(&spec[HEALTH_CHECK]));
    all.filter(|_| !managed.is_empty())
        .filter_map(Value::as_u64)
        .collect()
}

pub fn remove(service: &mut Value, assigned: &[u64]) {
    let remove_from = |parent: &mut Value, field: &str| {
        if parent[field]
            .as_u64()
            .is_some_and(|port| assigned.contains(&port))
            && let Some(fields) = parent.as_object_mut()
        {
            fields.remove(field);
        }
    };
    if let Some(spec) = service.get_mut("spec") {
        remove_from(spec, HEALTH_CHECK);
        for port in spec
            .get_mut("ports")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            remove_from(port, "nodePort");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_is_told_from_another_by_its_number_and_protocol() {
        let port =
            |protocol, node_port| json!({"port": 53, "protocol": protocol, "nodePort": node_port});
        let mut service = json!({"spec": {"ports": [port("TCP", 30001), port("UDP", 30002)], HEALTH_CHECK: 30003}});
        let fields = json!({"f:spec": {"f:ports": {r#"k:{"port":53,"protocol":"UDP"}"#: {"f:nodePort": {}}}}});
        let managed = [serde_json::from_value(json!({"fieldsV1": fields})).unwrap()];
        assert_eq!(assigned(&service, &managed), [30001, 30003]);
        assert!(assigned(&service, &[]).is_empty());

        remove(&mut service, &[30001, 30003]);
        assert_eq!(
            service,
            json!({"spec": {"ports": [{"port": 53, "protocol": "TCP"}, port("UDP", 30002)]}})
        );
    }
}
