//! What the bodies of lists and watches are cut into, in either encoding.

use serde::Deserialize;

use super::json;
use crate::{Cause, Error, Result};

/// The largest object, watch event or single reply accepted. kube-apiserver takes requests of up
/// to 3 MiB, and escaping can grow a character to six bytes of JSON.
pub(crate) const MAX_OBJECT_BYTES: usize = 32 << 20;

pub(crate) fn too_large() -> Error {
    Error::new(
        Cause::Undecodable,
        format!(
            "the server sent an object over {} MiB",
            MAX_OBJECT_BYTES >> 20
        ),
    )
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PageEnd {
    pub resource_version: String,
    /// Absent or empty on the last page.
    #[serde(rename = "continue")]
    pub next_page: Option<String>,
}

/// One event of a watch.
#[derive(Debug, PartialEq)]
pub(crate) enum WatchEvent<'a> {
    Stored(&'a [u8]),
    Deleted(&'a [u8]),
    Bookmark {
        version: String,
        ends_initial_events: bool,
    },
    Error(&'a [u8]),
}

impl<'a> WatchEvent<'a> {
    pub fn new(kind: &[u8], object: Option<&'a [u8]>) -> Result<Self> {
        Ok(match (kind, object) {
            (b"ADDED" | b"MODIFIED", Some(object)) => Self::Stored(object),
            (b"DELETED", Some(object)) => Self::Deleted(object),
            (b"ERROR", Some(status)) => Self::Error(status),
            (b"BOOKMARK", Some(object)) => {
                let text = |path: &[&str]| {
                    json::value_at(object, path.iter().copied()).and_then(json::text)
                };
                let marker = text(&["metadata", "annotations", "k8s.io/initial-events-end"]);
                Self::Bookmark {
                    version: text(&["metadata", "resourceVersion"])
                        .unwrap_or_default()
                        .into_owned(),
                    ends_initial_events: marker.is_some_and(|marker| marker == "true"),
                }
            }
            _ => {
                return Err(Error::new(
                    Cause::Undecodable,
                    "a watch event has no known type, or no object",
                ));
            }
        })
    }
}
