//! The rights used so far, as Roles and ClusterRoles.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    context::runtime::Runtime,
    controller::dispatcher::handle::ControllerHandle,
    types::name::stored_hash,
    types::permission_log::{MAX_NAMESPACES, Places, Right, Target},
};

/// The verbs of each target.
type Rules<'a> = BTreeMap<&'a Target, Vec<&'static str>>;

/// Processes of one program often share the manager's name, and differ in their controllers or their namespace.
fn role_name(runtime: &Runtime, controllers: &[ControllerHandle]) -> String {
    let mut names: Vec<&str> = controllers.iter().map(|it| &*it.spec.name).collect();
    names.sort_unstable();
    let first = names
        .first()
        .map(|name| format!("-{name}"))
        .unwrap_or_default();
    names.push(&runtime.namespace);
    format!("{}{first}-{}", runtime.name, &stored_hash(&names)[..6])
}

pub(super) fn yaml(runtime: &Runtime, controllers: &[ControllerHandle]) -> String {
    let name = role_name(runtime, controllers);
    let rights = runtime
        .env
        .rights
        .as_ref()
        .map(|log| log.all())
        .unwrap_or_default();
    let mut text = format!(
        "# The rights that this process has used so far. Code that has not run yet may need more.\n\
         # A right used in more than {MAX_NAMESPACES} namespaces is given for the whole cluster.\n"
    );
    for (right, places) in rights.iter().filter(|(right, _)| right.refused) {
        text.extend(
            places
                .iter()
                .map(|place| status_error(right, place.as_deref())),
        );
    }
    for (in_home, suffix, whose) in [
        (true, "", "the home cluster"),
        (false, "-member", "the members"),
    ] {
        for (namespace, rules) in by_place(&rights, in_home) {
            let kind = if namespace.is_some() {
                "Role"
            } else {
                "ClusterRole"
            };
            text += &format!(
                "---\n# For {whose}.\napiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\n"
            );
            text += &format!("metadata:\n  name: {}\n", json!(format!("{name}{suffix}")));
            text.extend(namespace.map(|namespace| format!("  namespace: {}\n", json!(namespace))));
            text += "rules:\n";
            text.extend(rules.iter().map(|(target, verbs)| rule(target, verbs)));
        }
    }
    text
}

fn by_place(rights: &BTreeMap<Right, Places>, in_home: bool) -> BTreeMap<Option<&str>, Rules<'_>> {
    let mut roles = BTreeMap::<_, Rules>::new();
    for (right, places) in rights
        .iter()
        .filter(|(right, _)| !right.refused && right.in_home == in_home)
    {
        for place in places {
            roles
                .entry(place.as_deref())
                .or_default()
                .entry(&right.target)
                .or_default()
                .push(right.verb);
        }
    }
    roles
}

/// A JSON string is a YAML string, whatever it holds.
fn rule(target: &Target, verbs: &[&str]) -> String {
    let target = match target {
        Target::Resource { group, resource } => {
            format!(
                "apiGroups: {}\n    resources: {}",
                json!([group]),
                json!([resource])
            )
        }
        Target::Path(path) => format!("nonResourceURLs: {}", json!([path])),
    };
    format!("  - {target}\n    verbs: [{}]\n", verbs.join(", "))
}

fn status_error(right: &Right, namespace: Option<&str>) -> String {
    let target = match &right.target {
        Target::Resource { group, resource } if !group.is_empty() => {
            &format!("{resource} of {group}")
        }
        Target::Resource { resource: name, .. } | Target::Path(name) => name,
    };
    let place = namespace.map_or("across".into(), |namespace| {
        format!("in namespace {namespace} of")
    });
    let cluster = if right.in_home {
        "the home cluster"
    } else {
        "a member"
    };
    format!("# Refused: {} {target} {place} {cluster}\n", right.verb)
}
