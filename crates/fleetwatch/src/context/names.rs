//! The names that end up in users' clusters. They are a format: see `docs/stored-formats.md`.

use crate::{
    Key, Kind, ObjectRef,
    object::{KEY_LABEL, OBJECT_LABEL},
    types::name::stored_hash,
};

/// The controller that keeps a manager's webhooks registered.
pub(crate) const WEBHOOKS: &str = "fleetwatch-webhooks";

/// On each member of a set. Its value is the set's hash.
pub(crate) const SET_LABEL: &str = "fleetwatch.dev/set";
/// Each of these is followed by a hash.
pub(crate) const PATCH_PREFIX: &str = "fleetwatch.dev/patch-";
pub(crate) const TARGET_PREFIX: &str = "fleetwatch.dev/target-";
const SHARED_PREFIX: &str = "fleetwatch.dev/shared-";
const INVENTORY_PREFIX: &str = "fleetwatch.dev/made-";
const FIELDS_ANNOTATION: &str = "fleetwatch.dev/fields";

/// Whether a label or an annotation is one of ours. In a body, it was copied from another object.
pub(crate) fn is_mark(name: &str) -> bool {
    let prefixes = [
        PATCH_PREFIX,
        TARGET_PREFIX,
        SHARED_PREFIX,
        INVENTORY_PREFIX,
        FIELDS_ANNOTATION,
    ];
    [KEY_LABEL, OBJECT_LABEL, SET_LABEL].contains(&name)
        || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Ties an object's name to whoever made it, so that a copy under another name or kind does not match.
pub(crate) fn object_hash(maker: &str, kind: &Kind, path: &str) -> String {
    stored_hash(&[maker, kind.group(), kind.name(), path])
}

/// The label on an `unowned` object that this manager made.
pub(crate) fn shared_label(manager: &str, object: &ObjectRef) -> String {
    format!(
        "{SHARED_PREFIX}{}",
        object_hash(manager, &object.kind, object.name.path())
    )
}

pub(crate) fn inventory_annotation(manager: &str, controller: &str) -> String {
    format!("{INVENTORY_PREFIX}{}", stored_hash(&[manager, controller]))
}

/// The annotation with the members that a fan-out has chosen for a hub object.
pub(crate) fn choice_annotation(manager: &str, controller: &str) -> String {
    format!(
        "fleetwatch.dev/members-{}",
        stored_hash(&[manager, controller])
    )
}

/// The annotation with the digests of the fields that one step of an apply sets.
pub(crate) fn fields_annotation(step: usize) -> String {
    with_step(FIELDS_ANNOTATION, step)
}

fn with_step(name: &str, step: usize) -> String {
    if step == 0 {
        name.into()
    } else {
        format!("{name}.{}", step + 1)
    }
}

pub(crate) struct StoredNames {
    pub key_hash: String,
    pub field_manager: String,
}

impl StoredNames {
    pub fn new(runtime: &str, controller: &str, key: &Key) -> Self {
        let object = key.object.as_ref().map_or("", |object| object.path());
        let key_hash = stored_hash(&[runtime, controller, key.cluster.as_str(), object]);
        Self {
            field_manager: format!("{controller}-{key_hash}"),
            key_hash,
        }
    }

    /// The kind is part of it, since Kubernetes copies labels from some kinds to others.
    pub fn set_hash(&self, kind: &Kind, set: &str) -> String {
        stored_hash(&[&self.key_hash, kind.group(), kind.name(), set])
    }

    fn controller(&self) -> &str {
        &self.field_manager[..self.field_manager.len() - self.key_hash.len() - 1]
    }

    /// The field manager of a run's first, second or later apply of one object.
    pub fn step_manager(&self, step: usize) -> String {
        format!("{}-{}", with_step(self.controller(), step), self.key_hash)
    }

    /// How the field managers of the steps after the first begin in JSON. Without the quote, `app.` is in most labels.
    pub fn later_step_prefix(&self) -> String {
        ["\"", self.controller(), "."].concat()
    }

    pub fn step_of(&self, manager: &str) -> Option<usize> {
        let step = manager
            .strip_prefix(self.controller())?
            .strip_suffix(&self.key_hash)?
            .strip_suffix('-')?;
        if step.is_empty() {
            Some(0)
        } else {
            step.strip_prefix('.')?
                .parse::<usize>()
                .ok()?
                .checked_sub(1)
        }
    }

    /// [`fields_annotation`] on someone else's object, to which several keys may add fields.
    pub fn shared_fields_annotation(&self, step: usize) -> String {
        with_step(&format!("{FIELDS_ANNOTATION}-{}", self.key_hash), step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ObjectName;

    #[test]
    fn stored_names_never_change() {
        let key = Key {
            cluster: "eu".into(),
            object: Some(ObjectName::namespaced("web", "shop")),
        };
        let names = StoredNames::new("nic-operator", "policy", &key);
        let kind = Kind::new("apps/v1", "DaemonSet");
        assert_eq!(
            [KEY_LABEL, SET_LABEL],
            ["fleetwatch.dev/key", "fleetwatch.dev/set"]
        );
        assert_eq!(names.field_manager, "policy-88dd8297e98f76d0fb899f0f");
        assert_eq!(names.set_hash(&kind, "drivers"), "e4eab34db0a70ce5649826b1");
        assert_eq!(
            [PATCH_PREFIX, TARGET_PREFIX],
            ["fleetwatch.dev/patch-", "fleetwatch.dev/target-"]
        );
        assert_eq!(
            [OBJECT_LABEL, &object_hash(&names.key_hash, &kind, "web/a")],
            ["fleetwatch.dev/object", "c43a48dc0719f6e6c79f4682"]
        );
        assert_eq!(names.step_manager(1), "policy.2-88dd8297e98f76d0fb899f0f");
        assert_eq!(
            [0, 1].map(|step| names.step_of(&names.step_manager(step))),
            [Some(0), Some(1)]
        );
        assert_eq!(
            [0, 1].map(fields_annotation),
            ["fleetwatch.dev/fields", "fleetwatch.dev/fields.2"]
        );
        assert_eq!(
            names.shared_fields_annotation(0),
            "fleetwatch.dev/fields-88dd8297e98f76d0fb899f0f"
        );
        let object = ObjectRef {
            cluster: "eu".into(),
            kind,
            name: ObjectName::namespaced("web", "a"),
        };
        assert_eq!(
            shared_label("nic-operator", &object),
            "fleetwatch.dev/shared-c2c0242640f38f7d9d4b93a2"
        );
        assert_eq!(
            inventory_annotation("nic-operator", "policy"),
            "fleetwatch.dev/made-a4e9eb7fa00caf268dd33e8f"
        );
    }
}
