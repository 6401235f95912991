//! Converting a custom resource between its versions.

mod kept;
mod partial;

use std::sync::Arc;

use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Cause, Error, Kind, Result, StaticKind, context::write::to_json};

type Step = Arc<dyn Fn(&Value) -> Result<Value> + Send + Sync>;

/// The versions of one custom resource, which convert into each other through `From` and one of them, the hub. Give it to
/// [`Manager::conversion`](crate::Manager::conversion).
///
/// What a version cannot hold travels in an annotation, and comes back unless it was edited meanwhile. So a `From`
/// just leaves it out. It need not copy the metadata either.
#[must_use = "a conversion does nothing unless it is added to a manager"]
pub struct Conversion<Hub = ()> {
    /// The hub comes first.
    versions: Vec<Version>,
    stored: Kind,
    unserved: Vec<Kind>,
    hub: std::marker::PhantomData<fn() -> Hub>,
}

#[derive(Clone)]
struct Version {
    kind: Kind,
    crd: Arc<Value>,
    to_hub: Step,
    from_hub: Step,
}

impl Version {
    fn of<V: StaticKind + CustomResourceExt>(to_hub: Step, from_hub: Step) -> Self {
        Self {
            kind: Kind::of::<V>(),
            crd: Arc::new(json!(V::crd())),
            to_hub,
            from_hub,
        }
    }

    fn schema(&self) -> &Value {
        &self.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    }
}

fn step<A: StaticKind + DeserializeOwned, B: From<A> + Serialize>() -> Step {
    Arc::new(|object| {
        let undecodable = |error| {
            Error::caused_by(
                Cause::Undecodable,
                &format!("it does not fit {:?}", Kind::of::<A>()),
                error,
            )
        };
        to_json(&B::from(A::deserialize(object).map_err(undecodable)?))
    })
}

impl Conversion {
    /// Starts with the hub, which is also the version that is stored unless [`stored`](Self::stored) names another.
    pub fn hub<Hub>() -> Conversion<Hub>
    where
        Hub: StaticKind + CustomResourceExt + Serialize + DeserializeOwned,
    {
        Conversion {
            versions: vec![Version::of::<Hub>(step::<Hub, Hub>(), step::<Hub, Hub>())],
            stored: Kind::of::<Hub>(),
            unserved: Vec::new(),
            hub: Default::default(),
        }
    }
}

impl<Hub> Clone for Conversion<Hub> {
    fn clone(&self) -> Self {
        self.copy()
    }
}

impl<Hub> Conversion<Hub> {
    /// Adds a version.
    pub fn version<V>(mut self) -> Self
    where
        V: StaticKind + CustomResourceExt + Serialize + DeserializeOwned + From<Hub>,
        Hub: StaticKind + Serialize + DeserializeOwned + From<V>,
    {
        self.versions
            .push(Version::of::<V>(step::<V, Hub>(), step::<Hub, V>()));
        self
    }

    /// Has the API server store this version.
    pub fn stored<V: StaticKind>(self) -> Self {
        Self {
            stored: Kind::of::<V>(),
            ..self
        }
    }

    /// Has the API server no longer serve this version. Objects that are still stored in it stay readable.
    pub fn unserved<V: StaticKind>(mut self) -> Self {
        self.unserved.push(Kind::of::<V>());
        self
    }

    /// Converts an object, as the webhook does. It fails if either version is unknown, or the object does not fit its own.
    pub fn convert(&self, mut object: Value, api_version: &str) -> Result<Value> {
        let find = |wanted: &str| {
            let position = self
                .versions
                .iter()
                .position(|it| it.kind.api_version() == wanted);
            position.ok_or_else(|| {
                Error::new(
                    Cause::Invalid,
                    format!("{} has no version {wanted:.128}", self.stored),
                )
            })
        };
        let (from, to) = (
            find(object["apiVersion"].as_str().unwrap_or_default())?,
            find(api_version)?,
        );
        if object["kind"] != self.stored.name() {
            return Err(Error::new(
                Cause::Invalid,
                format!("the object is no {}", self.stored),
            ));
        }
        let hub = &self.versions[0];
        if from != to && from != 0 {
            let from = &self.versions[from];
            object = hop(object, (from, &from.to_hub), (hub, &from.from_hub))?;
        }
        if from != to && to != 0 {
            let to = &self.versions[to];
            object = hop(object, (hub, &to.from_hub), (to, &to.to_hub))?;
        }
        Ok(object)
    }

    /// The schema of each version, by its `apiVersion`. The hub comes first.
    pub fn schemas(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.versions
            .iter()
            .map(|version| (version.kind.api_version(), version.schema()))
    }

    /// The CRD with all versions, and no conversion settings.
    pub(super) fn crd(&self) -> Value {
        let mut crd = Value::clone(&self.versions[0].crd);
        let entry = |version: &Version| {
            let mut entry = version.crd["spec"]["versions"][0].clone();
            entry["storage"] = (version.kind == self.stored).into();
            entry["served"] =
                (entry["served"] == true && !self.unserved.contains(&version.kind)).into();
            entry
        };
        crd["spec"]["versions"] = self.versions.iter().map(entry).collect();
        crd
    }

    pub(super) fn crd_name(&self) -> &str {
        self.versions[0].crd["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
    }

    pub(super) fn path(&self) -> String {
        format!("/convert/{}", self.crd_name())
    }

    /// The kind, in the version that is stored.
    pub fn kind(&self) -> &Kind {
        &self.stored
    }

    pub(super) fn copy<Other>(&self) -> Conversion<Other> {
        Conversion {
            versions: self.versions.clone(),
            stored: self.stored.clone(),
            unserved: self.unserved.clone(),
            hub: Default::default(),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let fail = |problem: String| {
            Err(Error::config(format!(
                "the conversion of {}: {problem}",
                self.crd_name()
            )))
        };
        let identity = |it: &Version| {
            ["/metadata/name", "/spec/names/kind", "/spec/scope"]
                .map(|at| it.crd.pointer(at).cloned())
        };
        for (position, version) in self.versions.iter().enumerate() {
            if identity(version) != identity(&self.versions[0]) {
                return fail(format!(
                    "{:?} has another group, kind, plural or scope",
                    version.kind
                ));
            }
            if self.versions[..position]
                .iter()
                .any(|earlier| earlier.kind == version.kind)
            {
                return fail(format!("it has {} twice", version.kind.version()));
            }
        }
        let mut named = self.unserved.iter().chain([&self.stored]);
        match named.find(|kind| self.versions.iter().all(|it| it.kind != **kind)) {
            Some(kind) => fail(format!("{kind:?} is not among its versions")),
            None => Ok(()),
        }
    }
}

/// One conversion to or from the hub. Each side comes with the step that leads away from it.
fn hop(
    mut object: Value,
    (from, forth): (&Version, &Step),
    (to, back): (&Version, &Step),
) -> Result<Value> {
    let for_target = kept::take(&mut object, to.kind.version());
    kept::take(&mut object, from.kind.version());
    let mut converted = convert(&object, from, forth)?;
    // Anyone who can edit the object can write the annotation, so it must not make the object unreadable.
    let restored = for_target.and_then(|kept| {
        let restored = kept::restore(converted.clone(), &kept);
        Some((convert(&restored, to, back).ok()?, restored))
    });
    let returned = match restored {
        Some((returned, restored)) => {
            converted = restored;
            returned
        }
        None => convert(&converted, to, back)?,
    };
    kept::keep(&mut converted, from.kind.version(), &object, &returned)?;
    Ok(converted)
}

fn convert(object: &Value, from: &Version, step: &Step) -> Result<Value> {
    let mut converted = partial::convert(object, from.schema(), &**step)?;
    if !converted.is_object() {
        return Err(Error::new(
            Cause::Invalid,
            "the converted value is no object",
        ));
    }
    let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
    let given = &converted["metadata"];
    // A `From` that makes new metadata does not mean to remove the labels.
    let is_copied = !given["uid"].is_null() && given["uid"] == object["metadata"]["uid"];
    for field in ["labels", "annotations"] {
        let earlier = metadata.remove(field).filter(|_| !is_copied);
        let entries = earlier
            .iter()
            .chain([&given[field]])
            .filter_map(Value::as_object)
            .flatten();
        let entries: serde_json::Map<_, _> = entries
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        if !entries.is_empty() {
            metadata.insert(field.into(), entries.into());
        }
    }
    converted["metadata"] = metadata.into();
    Ok(converted)
}
