//! Making a record of an object's JSON.

use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    Body, Digests, Origin, Record, decoded::DecodedValues, decodings::Decodings, deferred,
};
use crate::{
    Cause, Error, Result,
    object::{PooledBuffer, labels::KeptLabels, managed},
    util::digest::{digest, hasher},
    wire::json::{self, Member},
};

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
        let (mut metadata, mut rest) = (
            SmallVec::<[Member; 16]>::new(),
            SmallVec::<[Member; 4]>::new(),
        );
        let mut managed_fields = &b""[..];
        let end = json::walk_object(wire, 0, |key, start| {
            if key == b"metadata" {
                (managed_fields, metadata) = Default::default();
                return json::walk_object(wire, start, |key, start| {
                    let member = Member::at(wire, key, start)?;
                    match key {
                        b"managedFields" => managed_fields = member.value,
                        _ => metadata.push(member),
                    }
                    Ok(start + member.value.len())
                });
            }
            let member = Member::at(wire, key, start)?;
            // List items lack these two, so they are written anew for every object.
            if !matches!(key, b"apiVersion" | b"kind") {
                rest.push(member);
            }
            Ok(start + member.value.len())
        });
        end.and_then(|end| json::nothing_from(wire, end))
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

    /// It keeps the digests of the whole.
    pub(super) fn without_status(mut self) -> Self {
        self.rest.retain(|member| member.key != b"status");
        self
    }

    pub fn into_record(self, origin: &Arc<Origin>) -> Arc<Record> {
        self.into_cached_record(origin, |_| false)
    }

    /// For an object that comes alone and not in a list. It is compressed a little later.
    pub fn into_deferred_record(self, origin: &Arc<Origin>) -> Arc<Record> {
        self.into_cached_record(origin, deferred::admits)
    }

    fn into_cached_record(self, origin: &Arc<Origin>, can_wait: fn(&[u8]) -> bool) -> Arc<Record> {
        let (body, uid_gap) = self.body(origin);
        let labels = self.kept_labels(origin);
        let build = |body| self.build(origin, labels, body, uid_gap);
        if let Some(delta) = origin.compressor.against_sibling(&body) {
            build(Body::Compressed(delta))
        } else if can_wait(&body) {
            origin
                .pools
                .uncompressed
                .add(&body, |plain| build(Body::Plain(Box::new(plain))))
        } else {
            let record = build(Body::Compressed(origin.compress(&self.path, &body)));
            origin.pools.counterparts.offer(&record);
            record
        }
    }

    /// For a record that no cache will hold, such as a write's reply. It is compressed only if it lasts.
    pub fn into_passing_record(self, origin: &Arc<Origin>) -> Arc<Record> {
        let (body, uid_gap) = self.body(origin);
        let plain = Body::Plain(Box::new(Bytes::copy_from_slice(&body)));
        let record = self.build(origin, self.kept_labels(origin), plain, uid_gap);
        origin.pools.passing.add(&record, body.len());
        record
    }

    fn kept_labels(&self, origin: &Origin) -> KeptLabels {
        origin
            .compressor
            .label_sets
            .keep(self.labels, (origin.client, &self.path))
    }

    fn build(
        &self,
        origin: &Arc<Origin>,
        labels: KeptLabels,
        body: Body,
        uid_gap: u16,
    ) -> Arc<Record> {
        // The framing bounds an object far below 4 GiB.
        let uid_start = self.path.len() as u32;
        let version_start = uid_start + self.uid.len() as u32;
        Arc::new(Record {
            origin: origin.clone(),
            identity: [&*self.path, &self.uid, &self.version, &labels.own]
                .concat()
                .into(),
            uid_start,
            version_start,
            labels_start: version_start + self.version.len() as u32,
            shared_labels: labels.shared,
            digests: self.digests,
            deleting: self.deleting,
            body: Mutex::new(body),
            uid_gap,
            decoded: DecodedValues::default(),
            decodings: Decodings::default(),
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
