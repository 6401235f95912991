//! Taking a review apart, with errors that quote no Secret.

use serde::de::DeserializeOwned;

use crate::{Cause, Error, Kind, Result, object::guided, wire::json};

/// These members of a JSON object, of which a null counts as absent.
pub(super) fn members<'a, const N: usize>(
    object: &'a [u8],
    names: [&str; N],
) -> Option<[Option<&'a [u8]>; N]> {
    let mut found = [None; N];
    json::each_member(object, |member| {
        if let Some(place) = names.iter().position(|name| name.as_bytes() == member.key) {
            found[place] = Some(member.value).filter(|value| *value != b"null");
        }
    })
    .ok()?;
    Some(found)
}

/// The uid that the answer has to repeat. The server writes it before the objects, so it is also found in a body that is
/// cut short.
pub(super) fn uid(body: &[u8]) -> Option<String> {
    let (mut at, mut wanted) = (json::next_token(body, 0).ok()?.0, &b"request"[..]);
    loop {
        let (key, start) = json::key_at(body, json::next_token(body, at + 1).ok()?.0).ok()?;
        if key == wanted && wanted == b"request" {
            (at, wanted) = (start, b"uid");
            continue;
        }
        let end = json::value_end(body, start).ok()?;
        if key == wanted {
            return json::text(&body[start..end]).map(Into::into);
        }
        at = json::next_token(body, end).ok()?.0;
    }
}

pub(super) fn decode<V: DeserializeOwned>(kind: &Kind, object: &[u8]) -> Result<V> {
    guided::decode(kind, object).map_err(|error: serde_json::Error| {
        // serde quotes the value that it did not expect.
        let problem = if kind.is_secret() {
            "details of a Secret are withheld".to_owned()
        } else {
            error.to_string()
        };
        let view = std::any::type_name::<V>();
        Error::new(
            Cause::Undecodable,
            format!("the {kind} does not fit {view}: {problem}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::uid;

    #[test]
    fn the_uid_is_the_requests_own_even_in_a_body_that_is_cut_short() {
        let body = br#"{"kind": "A", "uid": "x", "request": {"object": {"uid": "y"}, "uid": "ours", "more": {"a": [1"#;
        assert_eq!(uid(body).as_deref(), Some("ours"));
        let end = body.len() - br#"", "more": {"a": [1"#.len();
        assert!((0..=end).all(|cut| uid(&body[..cut]).is_none()));
    }
}
