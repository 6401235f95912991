//! Reads the one body in protobuf that is modelled: that of `kubectl create namespace`.

use serde_json::{Value, json};

use crate::json::Json;

/// `None` unless the body is a Namespace that has at most a name, labels and annotations.
pub(super) fn namespace(body: &[u8]) -> Option<Value> {
    let envelope = fields(body.strip_prefix(b"k8s\0")?)?;
    let [(1, type_meta), (2, object)] = envelope[..] else {
        return None;
    };
    if fields(type_meta)? != [(1, &b"v1"[..]), (2, b"Namespace")] {
        return None;
    }
    let (mut metadata, text) = (json!({}), |bytes| std::str::from_utf8(bytes).ok());
    for (number, part) in fields(object)? {
        for (inner, value) in fields(part)? {
            match (number, inner) {
                (1, 1) => metadata.set("name", text(value)?),
                (1, 11 | 12) => {
                    let pair = fields(value)?;
                    let part = |wanted| {
                        pair.iter()
                            .find(|it| it.0 == wanted)
                            .map_or(Some(""), |it| text(it.1))
                    };
                    metadata
                        .slot(if inner == 11 { "labels" } else { "annotations" })
                        .set(part(1)?, part(2)?);
                }
                _ => return None,
            }
        }
    }
    Some(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))
}

/// The strings and messages in a message that are not empty. `None` if it has a number other than zero.
fn fields(mut message: &[u8]) -> Option<Vec<(usize, &[u8])>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (tag, length) = (varint(&mut message)?, varint(&mut message)?);
        match (tag & 7, length) {
            (0 | 2, 0) => {}
            (2, _) => found.push((tag >> 3, message.split_off(..length)?)),
            _ => return None,
        }
    }
    Some(found)
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let last = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    let digits = bytes.split_off(..=last)?;
    Some(
        digits
            .iter()
            .rev()
            .fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)),
    )
}
