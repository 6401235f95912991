//! PersistentVolumeClaim.

use serde_json::Value;

use super::{CLAIM_PROTECTION, apply_defaults};
use crate::{
    cluster::Cluster,
    json::Json,
    quantity::Quantity,
    request::Call,
    resource::{Rules, Strategy},
    schema::Type,
    status::Result,
    validation::{At, Errors, names},
};

const ACCESS_MODES: [&str; 4] = [
    "ReadOnlyMany",
    "ReadWriteMany",
    "ReadWriteOnce",
    "ReadWriteOncePod",
];

pub(super) struct Claim;

fn size(claim: &Value) -> i128 {
    Quantity::nanos_of(claim.dig("spec.resources.requests.storage"))
}

impl Strategy for Claim {
    fn rules(&self) -> Rules {
        Rules {
            returns_deleted: true,
            ..Rules::PLAIN
        }
    }

    fn admit(&self, object: &mut Value, old: Option<&Value>, _: &Call, _: &Cluster) -> Result<()> {
        if old.is_none() && !object.meta("finalizers").has(CLAIM_PROTECTION) {
            object.slot("metadata").push("finalizers", CLAIM_PROTECTION);
        }
        Ok(())
    }

    fn prepare(&self, object: &mut Value, _: Option<&Value>, _: &str) {
        let spec = object.slot("spec");
        spec.or_set("dataSource", spec["dataSourceRef"].clone());
        spec.or_set("dataSourceRef", spec["dataSource"].clone());
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        check_spec(&object.at("spec"), errors);
        let Some(old) = old else {
            return;
        };
        let (mut allowed, new) = (old["spec"].clone(), &object["spec"]);
        allowed.or_set("volumeName", new["volumeName"].clone());
        allowed.or_set("storageClassName", new["storageClassName"].clone());
        if object["status"]["phase"] == "Bound" {
            allowed.copy("volumeAttributesClassName", new);
            if !new["resources"]["requests"].is_null() {
                allowed
                    .slot("resources")
                    .slot("requests")
                    .copy("storage", &new["resources"]["requests"]);
            }
        }
        if allowed != *new {
            errors.forbidden("spec", "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims");
        }
        if size(object) < size(old)
            && size(object) <= Quantity::nanos_of(old.dig("status.capacity.storage"))
        {
            errors.forbidden(
                "spec.resources.requests.storage",
                "field can not be less than status.capacity",
            );
        }
        errors.immutable(
            &At::new(&new["volumeMode"], "volumeMode"),
            &old["spec"]["volumeMode"],
        );
    }

    fn validate_status(&self, object: &At, _: &Value, errors: &mut Errors) {
        let capacity = object.at("status.capacity");
        for (name, _) in capacity
            .entries()
            .filter(|(_, amount)| Quantity::nanos_of(amount) < 0)
        {
            errors.invalid(&capacity.key(name), "must be a valid resource quantity");
        }
    }

    /// A new claim is stored without its phase, so the first write after that always makes a new version.
    fn changes_on_read(&self, object: &Value) -> bool {
        object["status"]["phase"].is_null()
    }

    fn read(&self, ty: &Type, object: &mut Value) {
        apply_defaults(ty, object);
    }

    /// There are no storage classes here, so none allows expansion.
    fn approve(&self, object: &Value, old: Option<&Value>, call: &Call, _: &Cluster) -> Result<()> {
        match old.filter(|old| size(object) > size(old)) {
            None => Ok(()),
            Some(_) => Err(call.subject().forbidden("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")),
        }
    }
}

pub(super) fn check_spec(spec: &At, errors: &mut Errors) {
    let modes = spec.at("accessModes");
    if modes.is_blank() {
        errors.required(&modes.path, "at least 1 access mode is required");
    }
    for mode in modes.items() {
        errors.one_of(&modes.showing(mode), &ACCESS_MODES);
    }
    if modes.has("ReadWriteOncePod") && ACCESS_MODES[..3].iter().any(|other| modes.has(other)) {
        errors.forbidden(
            &modes.path,
            "may not use ReadWriteOncePod with other access modes",
        );
    }
    errors.label_selector(&spec.at("selector"));
    let storage = At::new(
        spec.dig("resources.requests.storage"),
        spec.child("resources[storage]"),
    );
    if errors.present(&storage) && Quantity::nanos_of(&storage) <= 0 {
        errors.invalid(&storage, "must be greater than zero");
    }
    if !spec["storageClassName"].is_blank() {
        errors.name(&spec.at("storageClassName"), names::subdomain);
    }
    errors.one_of(&spec.at("volumeMode"), &["Block", "Filesystem"]);
}
