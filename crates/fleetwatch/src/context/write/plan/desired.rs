//! Preparing a whole object for an apply or a create, so that repeating it changes nothing.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    author::Author,
    merge::{merge, set_field},
    nulls,
    precondition::Precondition,
    refuse,
};
use crate::{
    Cause, ClusterName, Error, Kind, ObjectName, ObjectRef, Result,
    context::names::{SET_LABEL, is_mark, object_hash},
    object::{KEY_LABEL, OBJECT_LABEL, Record},
    wire::json,
};

/// Metadata that only the server sets. A copy of a live object still has it.
const SERVER_METADATA: [&str; 6] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "selfLink",
];

/// The metadata that decides who controls an object and when it goes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Lifecycle {
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    deletion_grace_period_seconds: Option<i64>,
}

impl Lifecycle {
    pub fn of(record: &Record) -> Result<Self> {
        record.decode_part(json::value_at(&record.pooled_json(), ["metadata"]).unwrap_or(b"{}"))
    }

    /// For an object that is being deleted: whether nothing holds it any more.
    pub(crate) fn is_over(&self) -> bool {
        self.finalizers.is_empty() && self.deletion_grace_period_seconds == Some(0)
    }
}

/// Whom a new object belongs to.
#[derive(Clone, Default)]
pub(crate) enum Ownership {
    #[default]
    Key,
    Object(Arc<Record>),
    Nobody,
}

/// How much of an object a key takes for its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Claim {
    /// All of it: no other key may have it, and this one may delete it.
    Whole,
    /// Only the fields that it applies, since keys share the object.
    Fields,
    /// None is needed: it is the object that the run is for.
    Primary,
}

/// A whole object, ready to be applied or created.
pub(crate) struct Desired {
    pub object: ObjectRef,
    pub body: Value,
    pub claim: Claim,
    /// The owner that the body has a reference to, unless the caller wrote that reference.
    pub owner: Option<Arc<Record>>,
    pub precondition: Precondition,
    pub adopt: bool,
    /// The field of a copied body that would do harm in another object.
    inherited: Option<&'static str>,
}

impl Desired {
    /// The owner of a copy's original would have the copy collected, and nobody would remove its finalizers.
    pub fn check_copy(&self, live: Option<&Record>) -> Result<()> {
        let Some(field) = self
            .inherited
            .filter(|_| self.precondition.is_about_another(live))
        else {
            return Ok(());
        };
        let problem = format!(
            "the body is a copy of another object, and has its metadata.{field}; clear them, or build new metadata"
        );
        Err(refuse(&self.object, Cause::Invalid, problem))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["labels"][key].as_str()
    }

    pub fn set_label(&mut self, key: &str, value: &str) {
        set_field(&mut self.body, &["metadata", "labels", key], value.into());
    }

    /// A member can be pruned, so it is the key's whole even if it has no owner.
    pub fn join_set(&mut self, key_hash: &str, set_hash: &str) {
        self.set_label(SET_LABEL, set_hash);
        self.mark(key_hash);
        if self.claim == Claim::Fields {
            self.claim = Claim::Whole;
        }
    }

    fn mark(&mut self, key_hash: &str) {
        self.set_label(
            OBJECT_LABEL,
            &object_hash(key_hash, &self.object.kind, self.object.name.path()),
        );
    }
}

impl Author<'_> {
    /// `namespace` is for an object that names none, and is `None` if the kind has none.
    pub fn desired(
        &self,
        cluster: &ClusterName,
        kind: &Kind,
        namespace: Option<&str>,
        mut body: Value,
        ownership: &Ownership,
    ) -> Result<Desired> {
        nulls::strip_unstorable(kind, &mut body);
        let precondition = Precondition::take_from(&mut body);
        let name = normalise(kind, namespace, &mut body).map_err(|problem| {
            Error::new(Cause::Invalid, problem)
                .doing("write", kind, None)
                .in_cluster(cluster)
        })?;
        if kind.is_secret() {
            fold_string_data(&mut body);
        }
        let object = ObjectRef {
            cluster: cluster.clone(),
            kind: kind.clone(),
            name,
        };
        let mut desired = Desired {
            object,
            body,
            claim: Claim::Whole,
            owner: None,
            precondition,
            adopt: false,
            inherited: None,
        };

        let primary = self.primary;
        let is_primary = primary.is_some_and(|own| own.reference() == desired.object);
        if desired.precondition.is_from_a_copy() && !is_primary {
            desired.inherited = self.inherited_by_copy(&mut desired, ownership);
        }
        let owner = match ownership {
            Ownership::Key | Ownership::Nobody if is_primary => {
                return Ok(Desired {
                    claim: Claim::Primary,
                    ..desired
                });
            }
            Ownership::Nobody => {
                return Ok(Desired {
                    claim: Claim::Fields,
                    ..desired
                });
            }
            Ownership::Key => primary,
            Ownership::Object(owner) => Some(owner),
        };
        desired.set_label(KEY_LABEL, &self.names.key_hash);
        desired.mark(&self.names.key_hash);
        if let Some(owner) = owner.filter(|owner| can_own(owner, &desired.object)) {
            add_owner(&mut desired, owner)?;
        }
        Ok(desired)
    }

    /// Removes the controller's own finalizers, which are meant for its objects alone, and names what else is amiss.
    fn inherited_by_copy(
        &self,
        desired: &mut Desired,
        ownership: &Ownership,
    ) -> Option<&'static str> {
        let metadata = desired.body["metadata"].as_object_mut()?;
        if let Some(Value::Array(mut finalizers)) = metadata.remove("finalizers") {
            let ours = self.finalizers;
            finalizers.retain(|finalizer| ours.iter().all(|ours| finalizer != ours));
            if !finalizers.is_empty() {
                metadata.insert("finalizers".into(), finalizers.into());
                return Some("finalizers");
            }
        }
        let owner = if let Ownership::Object(owner) = ownership {
            Some(owner)
        } else {
            self.primary
        };
        let owner = owner.filter(|owner| can_own(owner, &desired.object));
        let references = metadata.get("ownerReferences")?.as_array()?;
        let is_ours =
            |reference: &Value| owner.is_some_and(|owner| reference["uid"] == owner.uid());
        (!references.iter().all(is_ours)).then_some("ownerReferences")
    }
}

/// The garbage collector deletes the child of an owner that it cannot find.
pub(crate) fn can_own(owner: &Record, child: &ObjectRef) -> bool {
    owner.origin.cluster == child.cluster
        && owner
            .namespace()
            .is_none_or(|own| Some(own) == child.name.namespace())
}

/// Completes the body, and removes what is the server's or another object's. Returns the name.
fn normalise(kind: &Kind, namespace: Option<&str>, body: &mut Value) -> Result<ObjectName, String> {
    let fields = body
        .as_object_mut()
        .ok_or("the body is not a JSON object")?;
    // A built-in kind keeps its status apart. For a custom resource, only the server knows.
    if kind.is_built_in() {
        fields.remove("status");
    }
    for (key, expected) in [("apiVersion", kind.api_version()), ("kind", kind.name())] {
        match fields.insert(key.into(), expected.into()) {
            Some(Value::String(given)) if !given.is_empty() && given != expected => {
                return Err(format!("the body's {key} is {given}, and not {expected}"));
            }
            _ => {}
        }
    }
    let metadata = fields
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .ok_or("the body has no metadata")?;
    for map in ["labels", "annotations"] {
        if let Some(Value::Object(map)) = metadata.get_mut(map) {
            map.retain(|key, _| !is_mark(key));
        }
    }
    // An empty collection in a custom resource's metadata makes every apply a change.
    metadata.retain(|key, value| {
        !SERVER_METADATA.contains(&key.as_str()) && !is_empty_collection(value)
    });
    let text = |key: &str| {
        metadata
            .get(key)
            .and_then(Value::as_str)
            .filter(|text| !text.is_empty())
    };
    let name = text("name")
        .filter(|name| !name.contains('/'))
        .ok_or("the body has no valid metadata.name")?;
    let name = match namespace {
        Some(default) => ObjectName::namespaced(text("namespace").unwrap_or(default), name),
        None => ObjectName::cluster_scoped(name),
    };
    match name.namespace() {
        Some(namespace) => metadata.insert("namespace".into(), namespace.into()),
        None => metadata.remove("namespace"),
    };
    Ok(name)
}

/// A controlling owner that the body already names stands.
fn add_owner(desired: &mut Desired, owner: &Arc<Record>) -> Result<()> {
    let references = &mut desired.body["metadata"]["ownerReferences"];
    if references.is_null() {
        *references = json!([]);
    }
    let references = references.as_array_mut().ok_or_else(|| {
        refuse(
            &desired.object,
            Cause::Invalid,
            "metadata.ownerReferences is not a list",
        )
    })?;
    if references
        .iter()
        .all(|reference| reference["controller"] != true && reference["uid"] != owner.uid())
    {
        references.push(json!({
            "apiVersion": owner.origin.kind.api_version(),
            "kind": owner.origin.kind.name(),
            "name": owner.name(),
            "uid": owner.uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        }));
        desired.owner = Some(owner.clone());
    }
    Ok(())
}

/// The server never stores `stringData`, so a key that is dropped from it, or that drifts, would go unnoticed.
pub(crate) fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(strings)) = secret.get("stringData").cloned() else {
        return;
    };
    if let Some(fields) = secret.as_object_mut() {
        fields.remove("stringData");
    }
    for (key, value) in strings {
        let encoded = value
            .as_str()
            .map(|text| BASE64_STANDARD.encode(text).into())
            .unwrap_or(value);
        merge(secret, &json!({"data": {key: encoded}}));
    }
}

fn is_empty_collection(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}
