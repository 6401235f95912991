//! Reading built-in kinds as protobuf, which costs the server about half of what JSON does.
//!
//! Each object is turned into the server's own JSON, byte for byte, as it arrives, so nothing after
//! the framing knows which encoding was on the wire. What cannot be turned exactly, such as a newer
//! server's field, is an error, after which the client reads that kind as JSON.

mod framing;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod managed;
mod scalars;
mod schema;
#[rustfmt::skip]
mod tables;
#[cfg(test)]
mod tests;
mod transcode;
mod wire;

pub(crate) use self::framing::{ListFramer, WatchFramer};
use self::{schema::Message, transcode::transcode, wire::DecodeError};
use crate::{Kind, Result};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// What opens an envelope, which holds a type and then the object.
const MAGIC: &[u8] = b"k8s\0";

/// Whether the tables describe whole objects of this kind. They describe the metadata of any.
pub(crate) fn covers(kind: &Kind) -> bool {
    table_of(kind.api_version().as_bytes(), kind.name().as_bytes()).is_ok()
}

/// The JSON of a reply that holds one object, such as a `Status`.
pub(crate) fn to_json(reply: &[u8]) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    open_envelope(&mut json, reply)?;
    Ok(json)
}

fn open_envelope(out: &mut Vec<u8>, envelope: &[u8]) -> Result<(), DecodeError> {
    let [names, object, encoding, _] =
        wire::fields(envelope.strip_prefix(MAGIC).ok_or(DecodeError::Malformed)?)?;
    if !encoding.is_zero() {
        return Err(DecodeError::Malformed);
    }
    let [api_version, kind] = wire::fields(names.bytes()?)?;
    transcode(
        out,
        table_of(api_version.bytes()?, kind.bytes()?)?,
        object.bytes()?,
    )
}

fn table_of(api_version: &[u8], kind: &[u8]) -> Result<&'static Message, DecodeError> {
    match (api_version, kind) {
        (b"v1" | b"meta.k8s.io/v1", b"Status") => Ok(&tables::meta_Status),
        (b"meta.k8s.io/v1", b"PartialObjectMetadata") => Ok(&tables::meta_PartialObjectMetadata),
        _ => (tables::KINDS.iter())
            .find(|known| known.1.as_bytes() == kind && known.0.as_bytes() == api_version)
            .map(|known| known.2)
            .ok_or(DecodeError::UnknownKind),
    }
}
