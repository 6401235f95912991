//! Objects: how one is stored, and how a reader sees it.

mod buffer;
mod compression;
mod delta;
pub(crate) mod guided;
mod labels;
mod managed;
mod partial_decode;
mod record;
mod scope;
mod spelling;
mod unpacked;
pub(crate) mod version;
mod view;

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use serde::{Serialize, de::DeserializeOwned};

#[cfg(test)]
pub(crate) use self::record::fixtures;
pub use self::view::{Labels, Metadata, Readable, View};
pub(crate) use self::{
    buffer::PooledBuffer,
    compression::Compressors,
    managed::{KEY_LABEL, OBJECT_LABEL, is_our_manager},
    record::{Origin, Reading, Record, RecordPools, WireObject},
    scope::{Scope, ServerSelectors},
    spelling::Spelling,
    view::is_metadata_only,
};
use crate::{Cause, ClusterName, Error, Kind, ObjectName, Result, wire::json};

/// One state of an object, seen as a `V`. It derefs to `V` and is cheap to clone.
///
/// Its identity is kept outside the view, so any view can be patched, deleted or made an owner.
pub struct Object<V> {
    pub(crate) record: Arc<Record>,
    value: Decoded<V>,
}

enum Decoded<V> {
    Now(Arc<V>),
    OnFirstUse(Arc<Deferred<V>>),
}

struct Deferred<V> {
    value: OnceLock<Arc<V>>,
    decode: fn(&Arc<Record>) -> Arc<V>,
}

impl<V: Readable> Object<V> {
    /// Gives the record back if it would have to be decoded.
    pub(crate) fn ready(record: Arc<Record>) -> Result<Self, Arc<Record>> {
        match record.ready_value() {
            Some(value) => Ok(Self {
                record,
                value: Decoded::Now(value),
            }),
            None => Err(record),
        }
    }

    pub(crate) fn decode(record: Arc<Record>, reading: Reading) -> Result<Self> {
        Ok(Self {
            value: Decoded::Now(record.value(reading)?),
            record,
        })
    }

    /// For a reader that is given each state once, so that no view is kept for it.
    pub(crate) fn decode_once(record: Arc<Record>, whole: bool) -> Result<Self> {
        let value = if whole {
            record.value(Reading::of_all(true))
        } else {
            record.unkept_view()
        };
        Ok(Self {
            value: Decoded::Now(value?),
            record,
        })
    }

    /// For a record that has decoded as a whole `V` before, and whose content may never be looked at.
    pub(crate) fn decode_on_first_use(record: Arc<Record>) -> Self {
        let deferred = Deferred {
            value: OnceLock::new(),
            decode: |record| {
                record
                    .value(Reading::of_all(true))
                    .expect("the same JSON has decoded before")
            },
        };
        Self {
            record,
            value: Decoded::OnFirstUse(Arc::new(deferred)),
        }
    }
}

impl<V: View> Object<V> {
    /// Builds an object from a typed value or from JSON, to test a function that takes one. It is in the home
    /// cluster. It fails if the value has no `metadata.name`, is of another kind, or does not decode as a `V`. No server
    /// sees it, so it gets no uid and no defaults, and a Secret's `stringData` does not become `data`.
    ///
    /// ```
    /// use fleetwatch::{k8s_openapi::api::core::v1::Node, prelude::*, serde_json::json};
    ///
    /// let node = json!({"metadata": {"name": "a", "labels": {"zone": "east"}}});
    /// let node = Object::<Labels<Node>>::from_value(&node)?;
    /// assert_eq!((node.name(), node["zone"].as_str()), ("a", "east"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_value(value: &impl Serialize) -> Result<Self> {
        Self::from_dynamic_value(&Kind::of::<V::Kind>(), value)
    }
}

impl<V: Readable> Object<V> {
    /// Like [`from_value`](Self::from_value), for a kind chosen at run time.
    pub fn from_dynamic_value(kind: &Kind, value: &impl Serialize) -> Result<Self> {
        let json = serde_json::to_vec(value)
            .map_err(|error| Error::caused_by(Cause::Invalid, "the value is not JSON", error))?;
        let nameless = |_| {
            Error::new(
                Cause::Invalid,
                "the value is no object with a metadata.name",
            )
        };
        let object = WireObject::parse(&json).map_err(nameless)?;
        for (field, expected) in [("apiVersion", kind.api_version()), ("kind", kind.name())] {
            if let Some(given) = json::value_at(&json, [field])
                .and_then(json::text)
                .filter(|it| it != expected)
            {
                return Err(Error::new(
                    Cause::Invalid,
                    format!("the value's {field} is {given}, and not {expected}"),
                ));
            }
        }
        Self::decode(
            object.into_record(&Origin::detached(kind.clone())),
            Reading::of_one(false),
        )
    }
}

impl<V> Object<V> {
    /// The object's name.
    pub fn name(&self) -> &str {
        self.record.name()
    }

    /// The object's namespace, if its kind has one.
    pub fn namespace(&self) -> Option<&str> {
        self.record.namespace()
    }

    /// The namespace and name together.
    pub fn object_name(&self) -> ObjectName {
        ObjectName::from_path(self.record.path())
    }

    /// The uid, which tells the object from an earlier or later one of the same name.
    pub fn uid(&self) -> &str {
        self.record.uid()
    }

    /// The resource version at the time of the read. A change to it alone wakes nobody.
    pub fn resource_version(&self) -> &str {
        self.record.version()
    }

    /// The cluster that it was read from.
    pub fn cluster(&self) -> &ClusterName {
        &self.record.origin.cluster
    }

    /// Decodes the same state of the object as another type, and keeps nothing of that. It adds no dependency, so it
    /// suits a view that holds a digest in place of something large. What was read as metadata has nothing else.
    pub fn decode_untracked<W: DeserializeOwned>(&self) -> Result<W> {
        self.record.decode()
    }

    /// The kind that it was read as.
    pub fn kind(&self) -> &Kind {
        &self.record.origin.kind
    }
}

impl<V> Deref for Object<V> {
    type Target = V;

    fn deref(&self) -> &V {
        match &self.value {
            Decoded::Now(value) => value,
            Decoded::OnFirstUse(it) => it.value.get_or_init(|| (it.decode)(&self.record)),
        }
    }
}

impl<V> Clone for Object<V> {
    fn clone(&self) -> Self {
        Self {
            record: self.record.clone(),
            value: match &self.value {
                Decoded::Now(value) => Decoded::Now(value.clone()),
                Decoded::OnFirstUse(deferred) => Decoded::OnFirstUse(deferred.clone()),
            },
        }
    }
}

/// Prints the identity and never the content, which may be a Secret's.
impl<V> fmt::Debug for Object<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} at {}",
            self.record.reference(),
            self.resource_version()
        )
    }
}
