//! KubeAdmiral's kinds, as this controller reads and writes them.

pub mod member;
pub mod names;
pub mod outcome;
pub mod override_policy;
pub mod policy;
pub mod record;
pub mod source;
pub mod type_config;
pub mod typed;

use std::collections::BTreeMap;

use fleetwatch::{Cause, Kind, Object, ObjectName, Readable, Result, prelude::Context};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, json};

pub const GROUP: &str = "core.kubeadmiral.io";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "core.kubeadmiral.io/v1alpha1";

pub type Strings = BTreeMap<String, String>;

/// A namespaced kind, or its cluster-scoped twin.
pub fn twin(name: &str, namespaced: bool) -> Kind {
    match namespaced {
        true => Kind::new(API_VERSION, name),
        false => Kind::new(API_VERSION, format!("Cluster{name}")),
    }
}

pub async fn get<V: Readable, S>(
    cx: &Context<S>,
    kind: &Kind,
    name: &ObjectName,
) -> Result<Option<Object<V>>> {
    let get = cx.get_dynamic(kind, name.name());
    match name.namespace() {
        Some(namespace) => get.namespace(namespace).await,
        None => get.await,
    }
}

/// A kind whose CRD has been deleted has no objects, and must not hold up the deletion of the other CRDs.
pub fn none_unless_served<T>(listed: Result<Vec<T>>) -> Result<Vec<T>> {
    match listed {
        Err(error) if error.cause() == Cause::NotServed => Ok(Vec::new()),
        listed => listed,
    }
}

pub fn beside(other: &ObjectName, name: &str) -> ObjectName {
    match other.namespace() {
        Some(namespace) => ObjectName::namespaced(namespace, name),
        None => ObjectName::cluster_scoped(name),
    }
}

/// It does not block the owner's deletion, which would need a further right.
pub fn owner_reference<V>(owner: &Object<V>) -> Value {
    let kind = owner.kind();
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": owner.name(), "uid": owner.uid(), "controller": true})
}

/// Adds or removes one finalizer. `present` are those that the object was read with.
pub async fn set_finalizer<V, S>(
    cx: &Context<S>,
    object: &Object<V>,
    present: &[String],
    name: &str,
    is_wanted: bool,
) -> Result<()> {
    if present.iter().any(|it| it == name) == is_wanted {
        return Ok(());
    }
    let all: Vec<_> = present
        .iter()
        .map(String::as_str)
        .filter(|it| *it != name)
        .chain(is_wanted.then_some(name))
        .collect();
    let patch = json!({"metadata": {"finalizers": (!all.is_empty()).then_some(all)}});
    cx.patch(object, patch).if_unchanged().await.map(drop)
}

/// Sets or removes one annotation.
pub async fn set_annotation<V, S>(
    cx: &Context<S>,
    object: &Object<V>,
    key: &str,
    value: Option<&str>,
) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    cx.patch(object, patch).if_unchanged().await.map(drop)
}

/// The time as Kubernetes stores it.
pub fn now<S>(cx: &Context<S>) -> String {
    format!("{:.0}", cx.now())
}

/// The value at a dotted path, or null.
pub fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, step| &value[step])
}

/// Sets the value at a dotted path, and makes the objects on the way.
pub fn put(mut value: &mut Value, path: &str, new: Value) {
    for step in path.split('.') {
        if !value.is_object() {
            *value = Value::Object(Default::default());
        }
        value = &mut value[step];
    }
    *value = new;
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// FNV-1 of 32 bits, by which KubeAdmiral names records and breaks ties.
pub fn fnv32(parts: &[&str]) -> u32 {
    let bytes = parts.iter().flat_map(|part| part.bytes());
    bytes.fold(0x811c_9dc5, |hash: u32, byte| {
        hash.wrapping_mul(0x0100_0193) ^ u32::from(byte)
    })
}

/// FNV-1a of 64 bits over the JSON. It is stored, so it has to be the same in every release.
pub fn digest(value: &impl Serialize) -> u64 {
    let json = serde_json::to_vec(value).unwrap_or_default();
    json.iter().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// Any JSON, kept as text, which takes a tenth of the memory of a `Value`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Json(Box<str>);

impl Json {
    pub fn new(value: &Value) -> Self {
        match value {
            Value::Null => Self::default(),
            value => Self(value.to_string().into()),
        }
    }

    pub fn is_null(&self) -> bool {
        self.0.is_empty()
    }

    pub fn value(&self) -> Value {
        if self.is_null() {
            Value::Null
        } else {
            serde_json::from_str(&self.0).unwrap_or_default()
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(|value| Self::new(&value))
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(to)
    }
}

/// The `spec` of something that users write.
pub trait Spec: DeserializeOwned + Serialize {
    /// Names the first field that is wrong.
    fn validate(&self) -> Result<(), String>;

    /// What its known fields ask for that is not done.
    fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A spec or what is wrong with it. It always decodes, so that one bad object holds up no other.
#[derive(Debug, PartialEq)]
pub struct Checked<T> {
    pub content: Result<T, String>,
    /// The paths of the fields that `T` does not have.
    pub ignored: Vec<String>,
    pub digest: u64,
}

impl<T: Spec> Checked<T> {
    /// All that has no effect.
    pub fn notices(&self) -> Vec<String> {
        let unknown = self
            .ignored
            .iter()
            .map(|path| format!("{path} has no effect"));
        unknown
            .chain(self.content.iter().flat_map(T::notices))
            .collect()
    }

    pub fn new(mut given: Value) -> Self {
        drop_null_fields(&mut given);
        let content = T::deserialize(&given).map_err(|error| format!("spec: {error}"));
        let content = content.and_then(|spec| spec.validate().map(|()| spec));
        let mut ignored = Vec::new();
        if let Ok(known) = content.as_ref().map(serde_json::to_value) {
            find_unknown(&given, &known.unwrap_or_default(), "spec", &mut ignored);
        }
        Self {
            content,
            ignored,
            digest: digest(&given),
        }
    }
}

impl<'de, T: Spec> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(Self::new)
    }
}

impl<T> Default for Checked<T> {
    fn default() -> Self {
        Self {
            content: Err("spec is missing".into()),
            ignored: Vec::new(),
            digest: 0,
        }
    }
}

/// The view of a policy or a type config.
#[derive(PartialEq, Deserialize)]
#[serde(bound = "T: Spec")]
pub struct WithSpec<T> {
    #[serde(default)]
    pub spec: Checked<T>,
}

/// A key with nothing after it, as YAML often has, means what leaving it out does. A patch's `value` stays whole.
fn drop_null_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_null_fields),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields
                .iter_mut()
                .filter(|(key, _)| *key != "value")
                .for_each(|(_, field)| drop_null_fields(field));
        }
        _ => {}
    }
}

fn find_unknown(given: &Value, known: &Value, path: &str, found: &mut Vec<String>) {
    for (key, inner) in given.as_object().into_iter().flatten() {
        match known.get(key) {
            Some(known) => find_unknown(inner, known, &format!("{path}.{key}"), found),
            None => found.push(format!("{path}.{key}")),
        }
    }
    for (position, (given, known)) in items(given).iter().zip(items(known)).enumerate() {
        find_unknown(given, known, &format!("{path}[{position}]"), found);
    }
}

/// Checks each item of a list, and puts its place before the problem.
pub fn check_each<T>(
    field: &str,
    list: &[T],
    check: impl Fn(&T) -> Result<(), String>,
) -> Result<(), String> {
    let at =
        |(position, item)| check(item).map_err(|problem| format!("{field}[{position}].{problem}"));
    list.iter().enumerate().try_for_each(at)
}

pub fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}
