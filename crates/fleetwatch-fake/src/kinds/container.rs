//! The checks of one container.

use serde_json::Value;

use crate::{
    json::Json,
    quantity::Quantity,
    validation::{At, Errors, names},
};

pub(super) const PROTOCOLS: [&str; 3] = ["SCTP", "TCP", "UDP"];

pub(super) fn check_container(container: &At, volumes: &[&str], errors: &mut Errors) {
    if errors.present(&container.at("name")) {
        errors.name(&container.at("name"), names::label);
    }
    errors.present(&container.at("image"));
    errors.one_of(
        &container.at("terminationMessagePolicy"),
        &["File", "FallbackToLogsOnError"],
    );
    errors.one_of(
        &container.at("imagePullPolicy"),
        &["Always", "IfNotPresent", "Never"],
    );
    check_ports(container, errors);
    check_env(container, errors);
    check_mounts(container, volumes, errors);
    check_resources(&container.at("resources"), errors);
    for kind in ["livenessProbe", "readinessProbe", "startupProbe"] {
        if let Some(probe) = container.find(kind) {
            check_handler(&probe, errors);
            errors.not_negative(
                &probe,
                &[
                    "initialDelaySeconds",
                    "timeoutSeconds",
                    "periodSeconds",
                    "successThreshold",
                    "failureThreshold",
                ],
            );
            if kind != "readinessProbe" && probe["successThreshold"] != 1 {
                errors.invalid(&probe.at("successThreshold"), "must be 1");
            }
        }
    }
    for hook in ["lifecycle.postStart", "lifecycle.preStop"]
        .iter()
        .filter_map(|path| container.find(path))
    {
        check_handler(&hook, errors);
    }
    if let Some(security) = container.find("securityContext") {
        check_ids(&security, &["runAsUser", "runAsGroup"], errors);
        if security["privileged"].is_true() && security["allowPrivilegeEscalation"] == false {
            errors.invalid(
                &security,
                "cannot set `allowPrivilegeEscalation` to false and `privileged` to true",
            );
        }
    }
}

pub(super) fn check_ids(security: &At, fields: &[&str], errors: &mut Errors) {
    for id in fields.iter().filter_map(|field| security.find(field)) {
        errors.between(&id, 0, i32::MAX.into());
    }
}

pub(super) fn check_port(port: &At, errors: &mut Errors) {
    match port.value {
        Value::String(_) => errors.name(port, names::port_name),
        _ => errors.between(port, 1, 65_535),
    }
}

fn check_ports(container: &At, errors: &mut Errors) {
    let mut seen = Vec::new();
    for port in container.each("ports") {
        if let Some(name) = port.find("name") {
            errors.name(&name, names::port_name);
            if seen.contains(&name.value) && names::port_name(name.text()).is_empty() {
                errors.duplicate(&name);
            }
            seen.push(name.value);
        }
        if port["containerPort"] == 0 {
            errors.required(&port.child("containerPort"), "");
        } else {
            check_port(&port.at("containerPort"), errors);
        }
        if let Some(host_port) = port.find("hostPort") {
            check_port(&host_port, errors);
        }
        errors.one_of(&port.at("protocol"), &PROTOCOLS);
    }
}

fn check_env(container: &At, errors: &mut Errors) {
    for variable in container.each("env") {
        let name = variable.at("name");
        if errors.present(&name)
            && !name
                .text()
                .bytes()
                .all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=')
        {
            errors.invalid(&name, "a valid environment variable name must consist only of printable ASCII characters other than '='");
        }
        let Some(source) = variable.find("valueFrom") else {
            continue;
        };
        for reference in ["configMapKeyRef", "secretKeyRef"]
            .iter()
            .filter_map(|field| source.find(field))
        {
            errors.name(&reference.at("name"), names::subdomain);
            if errors.present(&reference.at("key")) {
                errors.name(&reference.at("key"), names::data_key);
            }
        }
        if let Some(path) = source.find("fieldRef.fieldPath") {
            errors.present(&path);
        }
        let problem = match source.entries().count() {
            0 => {
                "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"
            }
            _ if !variable["value"].is_null() => "may not be specified when `value` is not empty",
            1 => continue,
            _ => "may not have more than one field specified at a time",
        };
        errors.invalid_text(&source.path, "", problem);
    }
    for source in container.each("envFrom") {
        let references: Vec<_> = ["configMapRef", "secretRef"]
            .iter()
            .filter_map(|field| source.find(field))
            .collect();
        for name in references.iter().map(|reference| reference.at("name")) {
            if errors.present(&name) {
                errors.name(&name, names::subdomain);
            }
        }
        match references.len() {
            0 => errors.invalid_text(
                &container.child("envFrom"),
                "",
                "must specify one of: `configMapRef` or `secretRef`",
            ),
            1 => {}
            _ => errors.invalid_text(
                &container.child("envFrom"),
                "",
                "may not have more than one field specified at a time",
            ),
        }
    }
}

fn check_mounts(container: &At, volumes: &[&str], errors: &mut Errors) {
    let mut seen = Vec::new();
    for mount in container.each("volumeMounts") {
        let (name, path) = (mount.at("name"), mount.at("mountPath"));
        errors.present(&name);
        if !volumes.contains(&name.text()) {
            errors.add(
                "FieldValueNotFound",
                &name.path,
                format!("Not found: {}", name.value),
                "",
            );
        }
        errors.present(&path);
        if seen.contains(&path.value) {
            errors.invalid(&path, "must be unique");
        }
        seen.push(path.value);
    }
}

fn check_resources(resources: &At, errors: &mut Errors) {
    let (limits, requests) = (resources.at("limits"), resources.at("requests"));
    for list in [&limits, &requests] {
        for (name, amount) in list.entries() {
            let is_standard = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str())
                || name.starts_with("hugepages-");
            if !is_standard && !name.contains('/') {
                if !["storage", "pods"].contains(&name.as_str()) {
                    errors.invalid_text(
                        &list.key(name).path,
                        name,
                        "must be a standard resource type or fully qualified",
                    );
                }
                errors.invalid_text(
                    &list.key(name).path,
                    name,
                    "must be a standard resource for containers",
                );
            }
            if Quantity::nanos_of(amount) < 0 {
                errors.invalid(&list.key(name), "must be greater than or equal to 0");
            }
        }
    }
    for (name, request) in requests.entries() {
        let can_overcommit = (!name.contains('/') || name.contains("kubernetes.io/"))
            && !name.starts_with("hugepages-");
        let Some(limit) = limits.get(name) else {
            if !can_overcommit {
                errors.required(
                    &limits.path,
                    "Limit must be set for non overcommitable resources",
                );
            }
            continue;
        };
        let order = Quantity::nanos_of(request).cmp(&Quantity::nanos_of(limit));
        if order.is_ne() && !can_overcommit {
            errors.invalid(
                &requests.showing(request),
                format!("must be equal to {name} limit of {}", limit.text()),
            );
        } else if order.is_gt() {
            errors.invalid(
                &requests.showing(request),
                format!(
                    "must be less than or equal to {name} limit of {}",
                    limit.text()
                ),
            );
        }
    }
}

fn check_handler(handler: &At, errors: &mut Errors) {
    let mut kinds = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"]
        .into_iter()
        .filter_map(|kind| Some((kind, handler.find(kind)?)));
    match kinds.next() {
        None => errors.required(&handler.path, "must specify a handler type"),
        Some(("exec", action)) => drop(errors.present(&action.at("command"))),
        Some(("sleep", _)) => {}
        Some((_, action)) => {
            check_port(&action.at("port"), errors);
            errors.one_of(&action.at("scheme"), &["HTTP", "HTTPS"]);
        }
    }
    for (_, extra) in kinds {
        errors.forbidden(&extra.path, "may not specify more than 1 handler type");
    }
}
