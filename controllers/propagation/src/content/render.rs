//! Making the copy for one member from a source and its override policies.

use fleetwatch::Object;
use serde_json::Value;

use super::{drop_host_fields, overrides, pod_spec_pointer};
use crate::api::{
    Strings, WithSpec, override_policy::OverridePolicy, put, source::PolicyRef,
    type_config::TypeConfig,
};

/// The override policies of a source, in the order in which they apply.
pub type Overrides = Vec<(PolicyRef, Object<WithSpec<OverridePolicy>>)>;

/// An override beats the member's share of the `replicas`.
pub fn render(
    mut object: Value,
    config: &TypeConfig,
    replicas: Option<u64>,
    policies: &Overrides,
    (member, labels): (&str, &Strings),
) -> Result<Value, String> {
    drop_host_fields(&mut object, &config.source_type);
    if let Some(replicas) = replicas.filter(|_| !config.path_definition.replicas_spec.is_empty()) {
        put(
            &mut object,
            &config.path_definition.replicas_spec,
            replicas.into(),
        );
    }
    for (name, policy) in policies {
        let apply = |policy| {
            overrides::apply(
                &mut object,
                policy,
                pod_spec_pointer(&config.source_type),
                member,
                labels,
            )
        };
        let applied = policy
            .spec
            .content
            .as_ref()
            .map_err(Clone::clone)
            .and_then(apply);
        applied.map_err(|problem| format!("{name}: {problem}"))?;
    }
    for field in ["labels", "annotations"] {
        if !matches!(object["metadata"][field], Value::Object(_) | Value::Null) {
            return Err(format!("after the overrides, metadata.{field} is no map"));
        }
    }
    Ok(object)
}
