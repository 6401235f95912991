//! One state of one object, as the cache keeps it: compressed JSON beside the few facts that
//! selectors and change detection need.

mod decode;
mod decoded;
mod deferred;

pub(crate) use self::decoded::RecordPools;
use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    sync::{Arc, atomic::AtomicU8},
};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;

use self::decoded::DecodedValues;
use super::{
    PooledBuffer, Scope,
    compression::{Compressed, Compressor},
    labels::{KeptLabels, LabelSet, SharedLabels},
    managed,
};
use crate::{
    Cause, ClusterName, Error, Kind, ObjectName, ObjectRef, Result,
    types::name::split_path,
    util::digest::{digest, hasher},
    wire::json::{self, Member},
};

/// No label set reads like this, since each key has a value.
const MALFORMED_LABELS: &str = "\0";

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
    /// `namespace/name`, the uid, the resource version and any labels that are not shared, end to end.
    identity: Box<str>,
    uid_start: u32,
    version_start: u32,
    labels_start: u32,
    shared_labels: Option<SharedLabels>,
    pub digests: Digests,
    pub deleting: bool,
    body: Mutex<Body>,
    /// Where the body lacks the uid, which would not compress. Zero if it lacks nothing.
    uid_gap: u16,
    decoded: DecodedValues,
    /// The period in which it was last decoded whole, or zero.
    decoded_in: AtomicU8,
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
        let own = &self.identity[self.labels_start as usize..];
        (own != MALFORMED_LABELS)
            .then(|| LabelSet(self.shared_labels.as_ref().map_or(own, |shared| shared)))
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
        let packed = self.origin.compressor.compress_alone(&plain);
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
        let json = self.json();
        let mut object = WireObject::parse(&json)?;
        object.rest.retain(|member| member.key != b"status");
        Ok(object.into_deferred_record(&self.origin))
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

/// An object as it came off the wire, taken apart but not yet copied or compressed.
pub(crate) struct WireObject<'a> {
    pub path: String,
    pub version: Cow<'a, str>,
    uid: Cow<'a, str>,
    labels: &'a [u8],
    managed_fields: &'a [u8],
    keeps_managed_fields: bool,
    deleting: bool,
    digests: Digests,
    metadata: SmallVec<[Member<'a>; 16]>,
    rest: SmallVec<[Member<'a>; 4]>,
}

impl<'a> WireObject<'a> {
    /// Fails only if the object cannot be told apart from others. Any other damage is kept, and
    /// fails the reads that include the object.
    pub fn parse(wire: &'a [u8]) -> Result<Self> {
        let malformed =
            |error| Error::caused_by(Cause::Undecodable, "the server sent a broken object", error);
        let (mut metadata_json, mut rest) = (&b"{}"[..], SmallVec::<[Member; 4]>::new());
        json::each_member(wire, |member| match member.key {
            // List items lack these two, so they are written anew for every object.
            b"apiVersion" | b"kind" => {}
            b"metadata" => metadata_json = member.value,
            _ => rest.push(member),
        })
        .map_err(malformed)?;
        let (mut managed_fields, mut metadata) = (&b""[..], SmallVec::<[Member; 16]>::new());
        json::each_member(metadata_json, |member| match member.key {
            b"managedFields" => managed_fields = member.value,
            _ => metadata.push(member),
        })
        .map_err(malformed)?;

        let field = |key: &[u8]| {
            metadata
                .iter()
                .find(|member| member.key == key)
                .map(|member| member.value)
        };
        let text = |key: &[u8]| {
            field(key)
                .and_then(json::text)
                .filter(|text| !text.is_empty())
        };
        let name = text(b"name")
            .ok_or_else(|| Error::new(Cause::Undecodable, "the server sent a nameless object"))?;
        Ok(Self {
            path: crate::types::name::path_of(text(b"namespace").as_deref(), &name),
            uid: text(b"uid").unwrap_or_default(),
            version: text(b"resourceVersion").unwrap_or_default(),
            labels: field(b"labels").unwrap_or(b"null"),
            managed_fields,
            keeps_managed_fields: false,
            deleting: text(b"deletionTimestamp").is_some(),
            digests: Digests {
                outside_status: digest_of(
                    (metadata
                        .iter()
                        .filter(|member| member.key != b"resourceVersion"))
                    .chain(rest.iter().filter(|member| member.key != b"status")),
                ),
                status: digest_of(rest.iter().filter(|member| member.key == b"status")),
                lifecycle: digest((field(b"finalizers"), field(b"deletionTimestamp"))),
            },
            metadata,
            rest,
        })
    }

    /// Whether `record` already holds exactly this. The version alone cannot tell: a CRD's new
    /// default changes the content under the same version, and a restored etcd reuses versions.
    pub fn is_stored_as(&self, record: &Record) -> bool {
        self.uid == record.uid()
            && self.version == record.version()
            && self.digests == record.digests
    }

    /// The [`Record::event_id`] that it would have.
    pub fn event_id(&self) -> u64 {
        digest((&*self.uid, &*self.version))
    }

    /// Keeps the `managedFields` in the record, whoever wrote the object.
    pub fn with_managed_fields(self) -> Self {
        Self {
            keeps_managed_fields: true,
            ..self
        }
    }

    pub fn into_record(self, origin: &Arc<Origin>) -> Arc<Record> {
        let (body, uid_gap) = self.body(origin);
        self.build(
            origin,
            origin
                .compressor
                .label_sets
                .keep(self.labels, (origin.client, &self.path)),
            Body::Compressed(origin.compressor.compress(&body)),
            uid_gap,
        )
    }

    /// For an object that comes alone and not in a list. It is compressed a little later.
    pub fn into_deferred_record(self, origin: &Arc<Origin>) -> Arc<Record> {
        let ((body, uid_gap), labels) = (
            self.body(origin),
            origin
                .compressor
                .label_sets
                .keep(self.labels, (origin.client, &self.path)),
        );
        if let Some(delta) = origin.compressor.against_sibling(&body) {
            self.build(origin, labels, Body::Compressed(delta), uid_gap)
        } else if deferred::admits(&body) {
            origin.pools.uncompressed.add(&body, |plain| {
                self.build(origin, labels, Body::Plain(Box::new(plain)), uid_gap)
            })
        } else {
            self.build(
                origin,
                labels,
                Body::Compressed(origin.compressor.compress_alone(&body)),
                uid_gap,
            )
        }
    }

    fn build(
        &self,
        origin: &Arc<Origin>,
        labels: KeptLabels,
        body: Body,
        uid_gap: u16,
    ) -> Arc<Record> {
        let own_labels = match &labels {
            KeptLabels::Own(text) => text.as_str(),
            KeptLabels::Shared(_) => "",
            KeptLabels::Malformed => MALFORMED_LABELS,
        };
        // The framing bounds an object far below 4 GiB.
        let uid_start = self.path.len() as u32;
        let version_start = uid_start + self.uid.len() as u32;
        Arc::new(Record {
            origin: origin.clone(),
            identity: [&*self.path, &self.uid, &self.version, own_labels]
                .concat()
                .into(),
            uid_start,
            version_start,
            labels_start: version_start + self.version.len() as u32,
            shared_labels: if let KeptLabels::Shared(shared) = labels {
                Some(shared)
            } else {
                None
            },
            digests: self.digests,
            deleting: self.deleting,
            body: Mutex::new(body),
            uid_gap,
            decoded: DecodedValues::default(),
            decoded_in: AtomicU8::new(0),
        })
    }

    /// The content of a [`Body`], and its [`Record::uid_gap`].
    fn body(&self, origin: &Origin) -> (PooledBuffer, u16) {
        let managed_fields = Some(self.managed_fields).filter(|entries| {
            (self.keeps_managed_fields
                || managed::are_needed(entries, self.labels, origin.scope.metadata_only))
                && entries.ends_with(b"]")
                && !entries.contains(&b'\n')
        });
        let length = |members: &[Member]| {
            members
                .iter()
                .map(|m| m.key.len() + m.value.len() + 4)
                .sum::<usize>()
        };
        let mut body = PooledBuffer::take();
        body.reserve(
            128 + length(&self.metadata)
                + length(&self.rest)
                + managed_fields.map_or(0, <[u8]>::len),
        );
        for (lead, text) in [
            ("{\"apiVersion\":", origin.kind.api_version()),
            (",\"kind\":", origin.kind.name()),
        ] {
            body.extend_from_slice(lead.as_bytes());
            serde_json::to_writer(&mut *body, text).expect("a string serialises into memory");
        }
        body.extend_from_slice(b",\"metadata\":");
        let mut uid_gap = 0;
        for (position, member) in self.metadata.iter().enumerate() {
            write_member(&mut body, if position == 0 { b'{' } else { b',' }, member);
            if uid_gap == 0
                && member.key == b"uid"
                && let [b'"', text @ .., b'"'] = member.value
                && text == self.uid.as_bytes()
                && let Ok(gap) = u16::try_from(body.len() - text.len() - 1)
            {
                body.truncate(gap.into());
                body.push(b'"');
                uid_gap = gap;
            }
        }
        body.push(b'}');
        self.rest
            .iter()
            .for_each(|member| write_member(&mut body, b',', member));
        body.push(b'}');
        if let Some(entries) = managed_fields {
            body.push(b'\n');
            body.extend_from_slice(entries);
        }
        (body, uid_gap)
    }
}

fn digest_of<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> u64 {
    let mut state = hasher();
    members.for_each(|member| (member.key, member.value).hash(&mut state));
    state.finish()
}

fn write_member(body: &mut Vec<u8>, lead: u8, member: &Member) {
    body.extend_from_slice(&[lead, b'"']);
    body.extend_from_slice(member.key);
    body.extend_from_slice(b"\":");
    body.extend_from_slice(member.value);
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
