//! Service.

use serde_json::{Value, json};

use super::{
    container::{PROTOCOLS, check_port},
    selected, service_addresses,
};
use crate::{
    cluster::Cluster,
    json::Json,
    request::Call,
    resource::{Rules, Strategy},
    status::Result,
    validation::{At, Errors, names},
};

pub(super) struct Service;

pub(super) fn has_cluster_ip(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

pub(super) fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balanced(spec)
}

pub(super) fn has_health_check(spec: &Value) -> bool {
    is_balanced(spec) && spec["externalTrafficPolicy"] == "Local"
}

fn is_balanced(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || spec["type"] == "ClusterIP" && !spec["externalIPs"].is_blank()
}

pub(super) fn node_ports(spec: &Value) -> Vec<i64> {
    spec["ports"]
        .items()
        .iter()
        .filter_map(|port| port["nodePort"].as_i64())
        .collect()
}

pub(super) fn default(service: &mut Value) {
    let spec = service.slot("spec");
    spec.or_set("type", "ClusterIP");
    spec.or_set("sessionAffinity", "None");
    match spec["sessionAffinity"].text() {
        "None" => drop(spec.unset("sessionAffinityConfig")),
        "ClientIP" => spec
            .slot("sessionAffinityConfig")
            .slot("clientIP")
            .or_set("timeoutSeconds", 10_800),
        _ => {}
    }
    for port in spec.items_mut("ports") {
        port.or_set("protocol", "TCP");
        if port["targetPort"] == 0 || port["targetPort"].is_blank() {
            port.set("targetPort", port["port"].clone());
        }
    }
    if is_external(spec) {
        spec.or_set("externalTrafficPolicy", "Cluster");
    }
    if has_node_ports(spec) || spec["type"] == "ClusterIP" {
        spec.or_set("internalTrafficPolicy", "Cluster");
    }
    if is_balanced(spec) {
        spec.or_set("allocateLoadBalancerNodePorts", true);
        for ingress in service
            .slot("status")
            .slot("loadBalancer")
            .items_mut("ingress")
            .iter_mut()
            .filter(|it| !it["ip"].is_null())
        {
            ingress.or_set("ipMode", "VIP");
        }
    }
}

impl Strategy for Service {
    fn rules(&self) -> Rules {
        Rules {
            name: names::label_1035,
            creates_on_update: true,
            returns_deleted: true,
            ..Rules::PLAIN
        }
    }

    fn allocate(
        &self,
        service: &mut Value,
        old: Option<&Value>,
        call: &Call,
        cluster: &mut Cluster,
    ) -> Result<()> {
        service_addresses::allocate(service, old, call.is_dry_run, cluster)
    }

    /// A change of type drops the fields that only the old type has, unless the client has changed them.
    fn prepare(&self, service: &mut Value, old: Option<&Value>, _: &str) {
        let (spec, old) = (
            service.slot("spec"),
            old.map_or(&Value::Null, |old| &old["spec"]),
        );

        if old.is_null() {
            return;
        }
        type Needs = fn(&Value) -> bool;
        let dependent: [(Needs, &[&str]); 7] = [
            (has_cluster_ip, &["clusterIP", "clusterIPs"]),
            (has_cluster_ip, &["ipFamilies"]),
            (has_cluster_ip, &["ipFamilyPolicy"]),
            (has_health_check, &["healthCheckNodePort"]),
            (is_balanced, &["allocateLoadBalancerNodePorts"]),
            (is_balanced, &["loadBalancerClass"]),
            (is_external, &["externalTrafficPolicy"]),
        ];
        for (needs, fields) in dependent {
            if needs(old) && !needs(spec) && fields.iter().all(|field| spec[field] == old[field]) {
                for field in fields {
                    spec.unset(field);
                }
            }
        }
        if has_node_ports(old)
            && !has_node_ports(spec)
            && node_ports(spec)
                .iter()
                .all(|it| node_ports(old).contains(it))
        {
            for port in spec.items_mut("ports") {
                port.unset("nodePort");
            }
        }
        if !is_balanced(spec) {
            service.slot("status").set("loadBalancer", json!({}));
        }
    }

    fn validate(&self, service: &At, old: Option<&Value>, errors: &mut Errors) {
        let spec = service.at("spec");
        match old.map(|old| &old["spec"]) {
            None => {}
            Some(old)
                if has_cluster_ip(old)
                    && has_cluster_ip(&spec)
                    && old["clusterIPs"][0] != spec["clusterIPs"][0] =>
            {
                errors.invalid_value(
                    "spec.clusterIPs[0]",
                    &spec["clusterIPs"],
                    "may not change once set",
                );
            }
            Some(_) => {}
        }
        errors.one_of(
            &spec.at("type"),
            &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"],
        );
        errors.one_of(&spec.at("sessionAffinity"), &["ClientIP", "None"]);
        errors.one_of(&spec.at("internalTrafficPolicy"), &["Cluster", "Local"]);
        errors.labels(&spec.at("selector"));
        check_ports(&spec, errors);
        for address in spec.each("externalIPs") {
            errors.name(&address, names::ip_address);
        }
        if has_node_ports(&spec) && spec["clusterIP"] == "None" {
            errors.invalid_text(
                "spec.clusterIPs[0]",
                "None",
                format!(
                    "may not be set to 'None' for {} services",
                    spec["type"].text()
                ),
            );
        }
        if !has_cluster_ip(&spec) {
            for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"]
                .iter()
                .filter_map(|it| spec.find(it))
            {
                errors.forbidden(&field.path, "may not be set for ExternalName services");
            }
            if errors.present(&spec.at("externalName")) {
                errors.text(
                    "spec.externalName",
                    spec["externalName"].text().trim_end_matches('.'),
                    names::subdomain,
                );
            }
        }
        for field in ["allocateLoadBalancerNodePorts", "loadBalancerClass"]
            .iter()
            .filter_map(|it| spec.find(it))
            .filter(|_| !is_balanced(&spec))
        {
            errors.forbidden(
                &field.path,
                "may only be used when `type` is 'LoadBalancer'",
            );
        }
        match spec.find("externalTrafficPolicy") {
            Some(policy) if is_external(&spec) => errors.one_of(&policy, &["Cluster", "Local"]),
            Some(policy) => errors.invalid(
                &policy,
                "may only be set for externally-accessible services",
            ),
            None => {}
        }
        if let Some(port) = spec
            .find("healthCheckNodePort")
            .filter(|_| !has_health_check(&spec))
        {
            errors.invalid(&port, "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'");
        }
    }

    fn validate_status(&self, service: &At, _: &Value, errors: &mut Errors) {
        if !is_balanced(&service["spec"]) && !service.dig("status.loadBalancer.ingress").is_blank()
        {
            return errors.forbidden(
                "status.loadBalancer.ingress",
                "may only be used when `spec.type` is 'LoadBalancer'",
            );
        }
        for ingress in service
            .each("status.loadBalancer.ingress")
            .filter(|it| !it["ip"].is_null())
        {
            errors.name(&ingress.at("ip"), names::ip_address);
            if ingress["ipMode"].is_null() {
                errors.required(
                    &ingress.child("ipMode"),
                    "must be specified when `ip` is set",
                );
            }
        }
    }

    fn hidden(&self, service: &Value, _: bool, is_raw: bool) -> Option<&'static str> {
        (!is_raw && !has_cluster_ip(&service["spec"])).then_some("/spec/internalTrafficPolicy")
    }

    fn selectable(&self, service: &Value, field: &str) -> Option<String> {
        ["spec.clusterIP", "spec.type"]
            .contains(&field)
            .then(|| selected(service, field, ""))
    }
}

fn check_ports(spec: &At, errors: &mut Errors) {
    let ports = spec["ports"].items();
    if ports.is_empty() && spec["clusterIP"] != "None" && has_cluster_ip(spec) {
        errors.required("spec.ports", "");
    }
    for (index, port) in spec.each("ports").enumerate() {
        let repeats = |fields: &[&str]| {
            ports[..index]
                .iter()
                .any(|other| fields.iter().all(|it| other[it] == port[it]))
        };
        match port.find("name") {
            None if ports.len() > 1 => errors.required(&port.child("name"), ""),
            None => {}
            Some(name) => {
                errors.name(&name, names::label);
                if repeats(&["name"]) {
                    errors.duplicate(&name);
                }
            }
        }
        check_port(&port.at("port"), errors);
        check_port(&port.at("targetPort"), errors);
        errors.one_of(&port.at("protocol"), &PROTOCOLS);
        if repeats(&["port", "protocol"]) {
            errors.duplicate(&port);
        }
        if let Some(node_port) = port.find("nodePort") {
            if spec["type"] == "ClusterIP" {
                errors.forbidden(
                    &node_port.path,
                    "may not be used when `type` is 'ClusterIP'",
                );
            }
            if repeats(&["nodePort", "protocol"]) {
                errors.duplicate(&node_port);
            }
        }
    }
}
