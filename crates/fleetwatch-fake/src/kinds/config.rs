//! ConfigMap, Secret, ServiceAccount, Lease and PodDisruptionBudget.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::selected;
use crate::{
    json::Json,
    resource::{Rules, Strategy},
    validation::{At, Errors, names},
};

const DATA_LIMIT: usize = 1 << 20;

pub(super) struct ConfigMap;

impl Strategy for ConfigMap {
    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let (data, binary) = (object.at("data"), object.at("binaryData"));
        check_keys(&data, errors);
        check_keys(&binary, errors);
        for (key, _) in data.entries().filter(|(key, _)| binary.get(key).is_some()) {
            errors.invalid_text(
                &data.key(key).path,
                key,
                "duplicate of key present in binaryData",
            );
        }
        if data
            .entries()
            .map(|(_, text)| text.text().len())
            .sum::<usize>()
            + decoded_size(&binary)
            > DATA_LIMIT
        {
            errors.too_long("[]", DATA_LIMIT);
        }
        check_immutable(object, old, &["data", "binaryData"], errors);
    }
}

fn check_keys(data: &At, errors: &mut Errors) {
    for (key, _) in data.entries() {
        for problem in names::data_key(key) {
            errors.invalid_text(&data.key(key).path, key, problem);
        }
    }
}

fn decoded_size(data: &Value) -> usize {
    data.entries()
        .map(|(_, text)| text.text().trim_end_matches('=').len() * 3 / 4)
        .sum()
}

fn check_immutable(object: &Value, old: Option<&Value>, fields: &[&str], errors: &mut Errors) {
    if let Some(old) = old.filter(|old| old["immutable"].is_true()) {
        for field in ["immutable"]
            .iter()
            .chain(fields)
            .filter(|field| object[field] != old[field])
        {
            errors.forbidden(field, "field is immutable when `immutable` is set");
        }
    }
}

pub(super) struct Secret;

impl Strategy for Secret {
    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let data = object.at("data");
        check_keys(&data, errors);
        if decoded_size(&data) > DATA_LIMIT {
            errors.too_long("data", DATA_LIMIT);
        }
        let require = |errors: &mut Errors, keys: &[&str]| {
            for key in keys.iter().filter(|key| data.get(key).is_none()) {
                errors.required(&data.key(key).path, "");
            }
        };
        match object["type"].text() {
            "kubernetes.io/tls" => require(errors, &["tls.crt", "tls.key"]),
            "kubernetes.io/ssh-auth" => drop(errors.present(&data.key("ssh-privatekey"))),
            "kubernetes.io/basic-auth"
                if data["username"].is_null() && data["password"].is_null() =>
            {
                require(errors, &["username", "password"])
            }
            "kubernetes.io/service-account-token" => drop(
                errors.present(
                    &object
                        .at("metadata.annotations")
                        .key("kubernetes.io/service-account.name"),
                ),
            ),
            kind @ ("kubernetes.io/dockercfg" | "kubernetes.io/dockerconfigjson") => {
                let key = kind.replace("kubernetes.io/", ".");
                require(errors, &[&key]);
                let decoded = data[&key]
                    .as_str()
                    .and_then(|text| STANDARD.decode(text).ok());
                if decoded.is_some_and(|json| {
                    !serde_json::from_slice::<Value>(&json).is_ok_and(|it| it.is_object())
                }) {
                    errors.invalid_text(
                        &data.key(&key).path,
                        "<secret contents redacted>",
                        "it is not a JSON object",
                    );
                }
            }
            _ => {}
        }
        if let Some(old) = old {
            errors.immutable(&object.at("type"), &old["type"]);
        }
        check_immutable(object, old, &["data"], errors);
    }

    fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        (field == "type").then(|| selected(object, field, ""))
    }
}

pub(super) struct ServiceAccount;

impl Strategy for ServiceAccount {
    fn rules(&self) -> Rules {
        Rules {
            returns_deleted: true,
            ..Rules::PLAIN
        }
    }

    fn prepare(&self, object: &mut Value, _: Option<&Value>, _: &str) {
        for secret in object
            .items_mut("secrets")
            .iter_mut()
            .filter_map(Value::as_object_mut)
        {
            secret.retain(|key, _| key == "name");
        }
    }
}

pub(super) struct Lease;

impl Strategy for Lease {
    fn rules(&self) -> Rules {
        Rules {
            creates_on_update: true,
            needs_version_to_update: true,
            takes_any_finalizer: true,
            ..Rules::PLAIN
        }
    }

    fn prepare(&self, object: &mut Value, _: Option<&Value>, _: &str) {
        // The feature gate for coordinated leader election is off.
        object.slot("spec").unset("strategy");
        object.slot("spec").unset("preferredHolder");
    }

    fn validate(&self, object: &At, _: Option<&Value>, errors: &mut Errors) {
        if let Some(duration) = object
            .find("spec.leaseDurationSeconds")
            .filter(|it| it.int() <= 0)
        {
            errors.invalid(&duration, "must be greater than 0");
        }
        errors.not_negative(object, &["spec.leaseTransitions"]);
    }
}

pub(super) struct Budget;

impl Strategy for Budget {
    fn rules(&self) -> Rules {
        Rules {
            name: names::path_segment,
            checks_metadata_last: true,
            needs_version_to_update: true,
            takes_any_finalizer: true,
            ..Rules::WITH_GENERATION
        }
    }

    fn validate(&self, object: &At, _: Option<&Value>, errors: &mut Errors) {
        let spec = object.at("spec");
        let limits: Vec<_> = ["minAvailable", "maxUnavailable"]
            .iter()
            .filter_map(|it| spec.find(it))
            .collect();
        if limits.len() > 1 {
            errors.invalid(&spec, "minAvailable and maxUnavailable cannot be both set");
        }
        for limit in &limits {
            errors.count_or_percent(limit, true);
        }
        errors.label_selector(&spec.at("selector"));
        errors.one_of(
            &spec.at("unhealthyPodEvictionPolicy"),
            &["AlwaysAllow", "IfHealthyBudget"],
        );
    }

    fn validate_status(&self, object: &At, _: &Value, errors: &mut Errors) {
        let status = object.at("status");
        errors.conditions(&status);
        errors.not_negative(
            &status,
            &[
                "disruptionsAllowed",
                "currentHealthy",
                "desiredHealthy",
                "expectedPods",
            ],
        );
    }
}
