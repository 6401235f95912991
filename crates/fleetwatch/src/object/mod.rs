//! Objects: how one is stored, and how a reader sees it.

mod buffer;
mod compression;
mod labels;
mod managed;
mod partial_decode;
mod record;
mod scope;
mod spelling;
pub(crate) mod version;
mod view;

use std::{fmt, ops::Deref, sync::Arc};

#[cfg(test)]
pub(crate) use self::record::fixtures;
pub use self::view::{Labels, Metadata, Readable, View};
pub(crate) use self::{
    buffer::PooledBuffer,
    compression::Compressors,
    managed::{KEY_LABEL, OBJECT_LABEL, is_our_manager},
    record::{Origin, Record, RecordPools, WireObject},
    scope::{Scope, ServerSelectors},
    spelling::Spelling,
    view::is_metadata_only,
};
use crate::{ClusterName, Kind, ObjectName, Result};

/// One state of an object, seen as a `V`. It derefs to `V` and is cheap to clone.
///
/// Its identity is kept outside the view, so any view can be patched, deleted or made an owner.
pub struct Object<V> {
    pub(crate) record: Arc<Record>,
    value: Arc<V>,
}

impl<V: Readable> Object<V> {
    pub(crate) fn decode(record: Arc<Record>, whole: bool) -> Result<Self> {
        Ok(Self {
            value: record.value(whole)?,
            record,
        })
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

    /// The kind that it was read as.
    pub fn kind(&self) -> &Kind {
        &self.record.origin.kind
    }
}

impl<V> Deref for Object<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<V> Clone for Object<V> {
    fn clone(&self) -> Self {
        Self {
            record: self.record.clone(),
            value: self.value.clone(),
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
