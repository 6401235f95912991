//! Roles and their bindings, with and without a namespace.

use serde_json::Value;

use crate::{
    cluster::Cluster,
    json::Json,
    request::Call,
    resource::{Rules, Strategy},
    schema::Type,
    status::{Result, Status},
    validation::{At, Errors, names},
};

const GROUP: &str = "rbac.authorization.k8s.io";
const RULES: Rules = Rules {
    name: names::path_segment,
    creates_on_update: true,
    ..Rules::PLAIN
};

pub(super) struct Role;

impl Strategy for Role {
    fn rules(&self) -> Rules {
        RULES
    }

    fn admit(
        &self,
        object: &mut Value,
        old: Option<&Value>,
        call: &Call,
        cluster: &Cluster,
    ) -> Result<()> {
        if !object["aggregationRule"].is_null() {
            return Err(Status::not_modelled("the aggregation of ClusterRoles"));
        }
        check_escalation(object, old, call, cluster)
    }

    /// Protobuf, in which the real server stores it, has no empty list.
    fn write(&self, _: &Type, role: &mut Value) {
        if role["rules"].is_blank() {
            *role.slot("rules") = Value::Null;
        }
    }

    fn validate(&self, object: &At, _: Option<&Value>, errors: &mut Errors) {
        for rule in object.each("rules") {
            if rule["verbs"].is_blank() {
                errors.required(
                    &rule.child("verbs"),
                    "verbs must contain at least one value",
                );
            }
            if let Some(urls) = rule.find("nonResourceURLs") {
                if object["kind"] == "Role" {
                    errors.invalid(&urls, "namespaced rules cannot apply to non-resource URLs");
                }
                if ["apiGroups", "resources", "resourceNames"]
                    .iter()
                    .any(|field| !rule[field].is_null())
                {
                    errors.invalid(
                        &urls,
                        "rules cannot apply to both regular resources and non-resource URLs",
                    );
                }
                continue;
            }
            for (field, what) in [("apiGroups", "api group"), ("resources", "resource")] {
                if rule[field].is_null() {
                    errors.required(
                        &rule.child(field),
                        format!("resource rules must supply at least one {what}"),
                    );
                }
            }
        }
    }
}

/// Whoever collects garbage may change owners and finalizers without holding the rights.
fn check_escalation(
    object: &Value,
    old: Option<&Value>,
    call: &Call,
    cluster: &Cluster,
) -> Result<()> {
    let compared = |object: &Value| {
        let mut object = object.clone();
        for field in ["ownerReferences", "finalizers", "selfLink", "managedFields"] {
            object.set_meta(field, Value::Null);
        }
        if object["rules"].is_blank() {
            object.unset("rules");
        }
        object
    };
    if old.is_some_and(|old| compared(old) == compared(object)) {
        Ok(())
    } else {
        cluster.check_escalation(call, object)
    }
}

pub(super) struct Binding;

impl Strategy for Binding {
    fn rules(&self) -> Rules {
        RULES
    }

    fn admit(
        &self,
        object: &mut Value,
        old: Option<&Value>,
        call: &Call,
        cluster: &Cluster,
    ) -> Result<()> {
        let kind = &object["roleRef"]["kind"];
        if kind != "Role" && kind != "ClusterRole" {
            return Err(Status::unclassified(format!(
                "unsupported role reference kind: {kind}"
            )));
        }
        cluster.check_role_is_modelled(object)?;
        check_escalation(object, old, call, cluster)
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        let (role, is_namespaced) = (object.at("roleRef"), object["kind"] == "RoleBinding");
        errors.one_of(&role.at("apiGroup"), &[GROUP]);
        errors.one_of(
            &role.at("kind"),
            if is_namespaced {
                &["Role", "ClusterRole"]
            } else {
                &["ClusterRole"]
            },
        );
        if errors.present(&role.at("name")) {
            errors.name(&role.at("name"), names::path_segment);
        }
        for subject in object.each("subjects") {
            let has_name = errors.present(&subject.at("name"));
            match subject["kind"].text() {
                "ServiceAccount" => {
                    if has_name {
                        errors.name(&subject.at("name"), names::subdomain);
                    }
                    errors.one_of(&subject.at("apiGroup"), &[""]);
                    if !is_namespaced {
                        errors.present(&subject.at("namespace"));
                    }
                }
                "User" | "Group" => errors.one_of(&subject.at("apiGroup"), &[GROUP]),
                _ => errors.unsupported(&subject.at("kind"), &["ServiceAccount", "User", "Group"]),
            }
        }
        if old.is_some_and(|old| old["roleRef"] != *role) {
            errors.invalid(&role, "cannot change roleRef");
        }
    }
}
