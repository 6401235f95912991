//! Namespace and Node.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{apply_defaults, defaults::default_namespace, selected};
use crate::{
    cluster::Cluster,
    json::Json,
    quantity::Quantity,
    request::Call,
    resource::{Rules, Strategy},
    schema::{Type, decode::decode},
    status::Result,
    validation::{At, Errors, metadata::is_standard_finalizer, names},
};

pub(super) const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(super) struct Namespace;

impl Strategy for Namespace {
    fn rules(&self) -> Rules {
        Rules {
            name: names::label,
            returns_deleted: true,
            ..Rules::PLAIN
        }
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, _: &str) {
        match old {
            Some(old) => object.copy("spec", old),
            None if object["spec"]["finalizers"].has("kubernetes") => {}
            None => object.slot("spec").push("finalizers", "kubernetes"),
        }
        default_namespace(object);
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        for finalizer in object.each("spec.finalizers") {
            let path = if old.is_some() {
                &finalizer.path
            } else {
                "spec.finalizers"
            };
            errors.text(path, finalizer.text(), names::qualified);
            if !is_standard_finalizer(finalizer.text()) {
                errors.invalid_text(
                    path,
                    finalizer.text(),
                    "name is neither a standard finalizer name nor is it fully qualified",
                );
            }
        }
    }

    fn validate_status(&self, object: &At, _: &Value, errors: &mut Errors) {
        let (wanted, state) = if object.meta("deletionTimestamp").is_null() {
            ("Active", "empty")
        } else {
            ("Terminating", "not empty")
        };
        if object["status"]["phase"] != wanted {
            let detail = format!("may only be '{wanted}' if `deletionTimestamp` is {state}");
            errors.invalid_value("status.Phase", &object["status"]["phase"], detail);
        }
    }

    fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        (field == "status.phase").then(|| selected(object, field, ""))
    }
}

pub(super) struct Node;

impl Strategy for Node {
    fn rules(&self) -> Rules {
        Rules {
            keeps_status_on_create: true,
            ..Rules::PLAIN
        }
    }

    /// An empty `allocatable` is not filled from `capacity` until the node is read again.
    fn decode(&self, ty: &Type, node: &mut Value, _: bool) -> Result<Vec<String>, String> {
        let is_empty = node["status"]["allocatable"] == json!({});
        let unknown = decode(ty, node)?;
        apply_defaults(ty, node);
        if is_empty {
            node.slot("status").unset("allocatable");
        }
        Ok(unknown)
    }

    fn changes_on_read(&self, node: &Value) -> bool {
        node["status"]["allocatable"].is_null() && !node["status"]["capacity"].is_null()
    }

    fn read(&self, ty: &Type, node: &mut Value) {
        apply_defaults(ty, node);
    }

    fn admit(&self, object: &mut Value, old: Option<&Value>, _: &Call, _: &Cluster) -> Result<()> {
        let not_ready = json!({ "key": "node.kubernetes.io/not-ready", "effect": "NoSchedule" });
        let is_same =
            |it: &Value| it["key"] == not_ready["key"] && it["effect"] == not_ready["effect"];
        if old.is_none() && !object["spec"]["taints"].items().iter().any(is_same) {
            object.slot("spec").push("taints", not_ready);
        }
        Ok(())
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        // The real server names the taints as if they were in the metadata.
        check_taints(&At::new(&object["spec"], "metadata"), errors);
        for range in object.each("spec.podCIDRs") {
            let parts = range.text().split_once('/');
            if !parts.is_some_and(|(address, length)| {
                address.parse::<IpAddr>().is_ok() && length.parse::<u8>().is_ok_and(|it| it <= 128)
            }) {
                errors.invalid(
                    &range,
                    "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)",
                );
            }
        }
        for list in ["capacity", "allocatable"] {
            for (name, amount) in object["status"][list]
                .entries()
                .filter(|(_, it)| Quantity::nanos_of(it) < 0)
            {
                errors.invalid_value(
                    &format!("status.{list}.{name}"),
                    amount,
                    "must be greater than or equal to 0",
                );
            }
        }
        let Some(old) = old else {
            return;
        };
        for (field, name) in [("podCIDRs", "podCIDR"), ("providerID", "providerID")] {
            if !old["spec"][field].is_null() && old["spec"][field] != object["spec"][field] {
                errors.forbidden(
                    &format!("spec.{field}"),
                    format!("node updates may not change {name} except from \"\" to valid"),
                );
            }
        }
        let addresses = object["status"]["addresses"].items();
        for (index, address) in object.each("status.addresses").enumerate() {
            if addresses[..index].contains(address.value) {
                errors.duplicate(&address);
            }
        }
    }

    fn validate_status(&self, object: &At, old: &Value, errors: &mut Errors) {
        self.validate(object, Some(old), errors);
    }

    fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        (field == "spec.unschedulable").then(|| selected(object, field, "false"))
    }
}

fn check_taints(spec: &At, errors: &mut Errors) {
    let mut seen = Vec::new();
    for taint in spec.each("taints") {
        errors.name(&taint.at("key"), names::qualified);
        let problems = names::label_value(taint["value"].text());
        if !problems.is_empty() {
            errors.invalid(&taint.at("value"), problems.join(";"));
        }
        if errors.present(&taint.at("effect")) {
            errors.one_of(&taint.at("effect"), &EFFECTS);
        }
        let identity = (&taint.value["key"], &taint.value["effect"]);
        if seen.contains(&identity) {
            let lead = format!("Duplicate value: {}", taint.value);
            errors.add(
                "FieldValueDuplicate",
                &taint.path,
                lead,
                "taints must be unique by key and effect pair",
            );
        }
        seen.push(identity);
    }
}
