//! One state of one object, as the cache keeps it: compressed JSON beside the few facts that
//! selectors and change detection need.

mod counterparts;
mod decode;
mod decoded;
mod decodings;
mod deferred;
mod wire_object;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use self::{decoded::DecodedValues, decodings::Decodings};
pub(crate) use self::{
    decoded::{Reading, RecordPools},
    wire_object::WireObject,
};
use super::{
    PooledBuffer, Scope,
    compression::{Compressed, Compressor},
    labels::{LabelSet, SharedLabels},
};
use crate::{
    Cause, ClusterName, Error, Kind, ObjectName, ObjectRef, Result, types::name::split_path,
    util::digest::digest,
};

/// Where records come from.
pub(crate) struct Origin {
    pub cluster: ClusterName,
    /// The id of the client that read them, through which writes to them go.
    pub client: u64,
    pub kind: Kind,
    pub scope: Scope,
    pub compressor: Arc<Compressor>,
    pub pools: Arc<RecordPools>,
}

impl Origin {
    /// For a body that has no sibling.
    fn compress(&self, path: &str, body: &[u8]) -> Compressed {
        let delta = self.pools.counterparts.delta(self, path, body);
        delta.unwrap_or_else(|| self.compressor.compress_alone(body))
    }

    /// For records that no client has read.
    pub fn detached(kind: Kind) -> Arc<Self> {
        Arc::new(Self {
            cluster: ClusterName::home(),
            client: u64::MAX,
            compressor: Arc::new(Compressor::new(&kind)),
            kind,
            scope: Scope::default(),
            pools: Arc::default(),
        })
    }
}

pub(crate) struct Record {
    pub origin: Arc<Origin>,
    /// `namespace/name`, the uid, the resource version and what is not shared of the labels, end to end.
    identity: Box<str>,
    uid_start: u32,
    version_start: u32,
    labels_start: u32,

    shared_labels: Option<Arc<SharedLabels>>,
    pub digests: Digests,
    pub deleting: bool,
    body: Mutex<Body>,
    /// Where the body lacks the uid, which would not compress. Zero if it lacks nothing.
    uid_gap: u16,
    decoded: DecodedValues,
    decodings: Decodings,
}

// Any more, and each object takes 16 bytes more from the allocator.
const _: () = assert!(size_of::<Record>() <= 120);

/// The object's JSON. If its `managedFields` are kept, they follow on a line of their own.
enum Body {
    Plain(Box<Bytes>),
    Compressed(Compressed),
}

/// Digests of an object's content. None covers `resourceVersion` or `managedFields`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digests {
    pub outside_status: u64,
    pub status: u64,
    /// The finalizers and the deletion timestamp.
    pub lifecycle: u64,
}

impl Record {
    pub fn path(&self) -> &str {
        &self.identity[..self.uid_start as usize]
    }

    pub fn namespace(&self) -> Option<&str> {
        split_path(self.path()).0
    }

    pub fn name(&self) -> &str {
        split_path(self.path()).1
    }

    pub fn uid(&self) -> &str {
        &self.identity[self.uid_start as usize..self.version_start as usize]
    }

    pub fn version(&self) -> &str {
        &self.identity[self.version_start as usize..self.labels_start as usize]
    }

    /// `None` if the labels are malformed.
    pub fn labels(&self) -> Option<LabelSet<'_>> {
        LabelSet::new(
            self.shared_labels.as_deref(),
            &self.identity[self.labels_start as usize..],
        )
    }

    pub fn json(&self) -> Vec<u8> {
        let mut json = Vec::new();
        let end = self.unpack_into(&mut json);
        json.truncate(end);
        json
    }

    /// [`Self::json`], for a caller that is soon done with it.
    pub fn pooled_json(&self) -> PooledBuffer {
        let (mut json, end) = self.unpack();
        json.truncate(end);
        json
    }

    /// The object and then its `managedFields`, with the position between them.
    pub fn unpack(&self) -> (PooledBuffer, usize) {
        let mut body = PooledBuffer::take();
        let end = self.unpack_into(&mut body);
        (body, end)
    }

    /// False unless they were [worth keeping](managed), or asked for.
    pub fn has_managed_fields(&self) -> bool {
        let (body, end) = self.unpack();
        end < body.len()
    }

    /// Fills an empty buffer with the whole body, and returns where the object ends in it.
    fn unpack_into(&self, body: &mut Vec<u8>) -> usize {
        let uid = if self.uid_gap == 0 { "" } else { self.uid() }.as_bytes();
        let gap = usize::from(self.uid_gap);
        match &*self.body.lock() {
            Body::Plain(plain) => {
                body.reserve(plain.len() + uid.len());
                for part in [&plain[..gap], uid, &plain[gap..]].iter() {
                    body.extend_from_slice(part);
                }
            }
            Body::Compressed(packed) => {
                packed.unpack_into(body, uid.len());
                body.splice(gap..gap, uid.iter().copied());
            }
        }
        let line_end = body
            .ends_with(b"]")
            .then(|| memchr::memrchr(b'\n', body))
            .flatten();
        line_end.unwrap_or(body.len())
    }

    pub(super) fn compress(&self) {
        // Outside the lock, so that no reader waits while a dictionary is trained.
        let plain = match &*self.body.lock() {
            Body::Plain(plain) => Bytes::clone(plain),
            Body::Compressed(_) => return,
        };
        let packed = self.origin.compress(self.path(), &plain);
        *self.body.lock() = Body::Compressed(packed);
    }

    /// About the length of [`Self::json`].
    pub fn json_len(&self) -> usize {
        match &*self.body.lock() {
            Body::Plain(plain) => plain.len(),
            Body::Compressed(packed) => packed.unpacked_len(),
        }
    }

    /// Once it is, [`Self::stored_len`] no longer changes.
    pub fn is_packed(&self) -> bool {
        matches!(*self.body.lock(), Body::Compressed(_))
    }

    pub fn stored_len(&self) -> usize {
        let body = match &*self.body.lock() {
            Body::Plain(plain) => plain.len(),
            Body::Compressed(packed) => packed.len(),
        };
        size_of::<Self>() + self.identity.len() + body
    }

    /// Identifies this state of this object, to recognise the echo of a write.
    pub fn event_id(&self) -> u64 {
        digest((self.uid(), self.version()))
    }

    /// Identifies the disappearance of this object.
    pub fn deletion_event_id(&self) -> u64 {
        digest(self.uid())
    }

    pub fn without_status(&self) -> Result<Arc<Self>> {
        let json = self.pooled_json();
        Ok(WireObject::parse(&json)?
            .without_status()
            .into_passing_record(&self.origin))
    }

    pub fn reference(&self) -> ObjectRef {
        let Origin { cluster, kind, .. } = &*self.origin;
        ObjectRef {
            cluster: cluster.clone(),
            kind: kind.clone(),
            name: ObjectName::from_path(self.path()),
        }
    }

    /// An error that names this object.
    pub fn error(&self, cause: Cause, verb: &'static str, message: impl Into<String>) -> Error {
        Error::new(cause, message)
            .doing(verb, &self.origin.kind, Some(self.path().to_owned()))
            .in_cluster(&self.origin.cluster)
    }
}

#[cfg(test)]
pub(crate) mod fixtures {
    use super::*;

    pub fn record(kind: &str, object: &serde_json::Value) -> Arc<Record> {
        WireObject::parse(object.to_string().as_bytes())
            .unwrap()
            .into_record(&Origin::detached(Kind::new("v1", kind)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{fixtures::record, *};

    #[test]
    fn a_listed_and_a_watched_copy_are_equal_and_lose_managed_fields() {
        let metadata = json!({"name": "a", "namespace": "n", "uid": "u", "resourceVersion": "5"});
        let listed = record("Pod", &json!({"metadata": metadata, "spec": {"x": 1}}));
        let mut watched =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"x": 1}});
        assert_eq!(
            serde_json::from_slice::<Value>(&listed.json()).unwrap(),
            watched
        );
        watched["metadata"]["managedFields"] = json!([{"manager": "m"}]);
        assert!(
            WireObject::parse(watched.to_string().as_bytes())
                .unwrap()
                .is_stored_as(&listed)
        );
        assert_eq!(record("Pod", &watched).json(), listed.json());
        assert_eq!(
            (
                listed.namespace(),
                listed.name(),
                listed.uid(),
                listed.version()
            ),
            (Some("n"), "a", "u", "5")
        );
    }
}
