//! The JSON patch of a mutator: what it changed in its typed value, addressed to the object as it was sent.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Serialize;
use serde_json::Value;

use crate::{Cause, Error, Result, context::write::plan::update::overlay, wire::json};

#[derive(Debug, Serialize)]
pub(super) struct Change {
    op: &'static str,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

/// `before` and `after` are the typed value. What they have in common is not even parsed.
pub(super) fn between(sent: &[u8], before: &[u8], after: &[u8]) -> Result<Vec<Change>> {
    let mut patch = Patch::default();
    // The parser's message could quote a Secret.
    let too_deep = |_| {
        Error::new(
            Cause::Undecodable,
            "a field that the mutator changed is nested too deeply",
        )
    };
    if before != after {
        patch.compare("", sent, before, after).map_err(too_deep)?;
    }
    Ok(patch.0)
}

#[derive(Default)]
struct Patch(Vec<Change>);

impl Patch {
    fn push(&mut self, op: &'static str, path: impl Into<String>, value: Option<Value>) {
        self.0.push(Change {
            op,
            path: path.into(),
            value,
        });
    }

    fn compare(
        &mut self,
        path: &str,
        sent: &[u8],
        before: &[u8],
        after: &[u8],
    ) -> serde_json::Result<()> {
        let parse = serde_json::from_slice::<Value>;
        let (Some(sent), Some(before), Some(after)) = (fields(sent), fields(before), fields(after))
        else {
            let sent = parse(sent)?;
            self.compare_values(
                path,
                &sent,
                &overlay(&sent, &parse(before)?, &parse(after)?),
            );
            return Ok(());
        };
        for key in before
            .keys()
            .filter(|key| !after.contains_key(*key) && sent.contains_key(*key))
        {
            self.push("remove", child(path, key), None);
        }
        for (key, &after) in after
            .iter()
            .filter(|(key, value)| before.get(*key) != Some(value))
        {
            let path = child(path, key);
            match (sent.get(key), before.get(key)) {
                // An `Option` that has become `None`.
                (Some(_), Some(_)) if after == b"null" => self.push("remove", path, None),
                (None, Some(_)) if after == b"null" => {}
                (Some(sent), before) => {
                    self.compare(&path, sent, before.unwrap_or(&&b"{}"[..]), after)?
                }
                (None, _) => self.push("add", path, Some(parse(after)?)),
            }
        }
        Ok(())
    }

    fn compare_values(&mut self, path: &str, from: &Value, to: &Value) {
        match (from, to) {
            _ if from == to => {}
            (Value::Object(from), Value::Object(to)) => {
                for key in from.keys().filter(|key| !to.contains_key(*key)) {
                    self.push("remove", child(path, key), None);
                }
                for (key, value) in to {
                    match from.get(key) {
                        Some(old) => self.compare_values(&child(path, key), old, value),
                        None => self.push("add", child(path, key), Some(value.clone())),
                    }
                }
            }
            (Value::Array(from), Value::Array(to)) => {
                // So that an item that comes or goes does not rewrite those after it.
                let same_end = from
                    .iter()
                    .rev()
                    .zip(to.iter().rev())
                    .take_while(|(a, b)| a == b)
                    .count();
                let (from, to) = (&from[..from.len() - same_end], &to[..to.len() - same_end]);
                for (index, item) in to.iter().enumerate() {
                    match from.get(index) {
                        Some(old) => self.compare_values(&format!("{path}/{index}"), old, item),
                        None => self.push("add", format!("{path}/{index}"), Some(item.clone())),
                    }
                }
                for index in (to.len()..from.len()).rev() {
                    self.push("remove", format!("{path}/{index}"), None);
                }
            }
            _ => self.push("replace", path, Some(to.clone())),
        }
    }
}

fn child(path: &str, key: &str) -> String {
    format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// `None` if it is no object.
fn fields(object: &[u8]) -> Option<BTreeMap<Cow<'_, str>, &[u8]>> {
    let mut fields = BTreeMap::new();
    json::each_member(object, |member| {
        let key = if member.key.contains(&b'\\') {
            Cow::Owned(
                json::text(&[b"\"", member.key, b"\""].concat())
                    .unwrap_or_default()
                    .into_owned(),
            )
        } else {
            String::from_utf8_lossy(member.key)
        };
        fields.insert(key, member.value);
    })
    .ok()?;
    Some(fields)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn patch(sent: Value, before: Value, after: Value) -> Value {
        let [sent, before, after] = [sent, before, after].map(|it| it.to_string().into_bytes());
        json!(super::between(&sent, &before, &after).unwrap())
    }

    #[test]
    fn what_the_type_drops_defaults_or_rewrites_is_not_in_the_patch() {
        let sent = json!({"spec": {"unknown": 1, "cpu": "0.5", "gone": 1}});
        let before = json!({"spec": {"cpu": "500m", "defaulted": 0, "gone": 1, "a/b~": null}});
        let after = json!({"spec": {"cpu": "500m", "defaulted": 0, "gone": null, "a/b~": 1}});
        let expected = json!([{"op": "add", "path": "/spec/a~1b~0", "value": 1}, {"op": "remove", "path": "/spec/gone"}]);
        assert_eq!(patch(sent, before, after), expected);
    }

    #[test]
    fn an_item_that_is_inserted_or_removed_leaves_the_unknown_fields_of_the_others() {
        let sent = json!({"c": [{"name": "a", "x": 1}, {"name": "b", "x": 2}]});
        let before = json!({"c": [{"name": "a"}, {"name": "b"}]});
        let inserted = json!({"c": [{"name": "new"}, {"name": "a"}, {"name": "b"}]});
        let expected = json!([{"op": "add", "path": "/c/0", "value": {"name": "new"}}]);
        assert_eq!(patch(sent.clone(), before.clone(), inserted), expected);
        let expected = json!([{"op": "remove", "path": "/c/0"}]);
        assert_eq!(patch(sent, before, json!({"c": [{"name": "b"}]})), expected);
    }
}
