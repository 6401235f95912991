//! Drops what a schema does not know, and adds its defaults.

use serde_json::Value;

use super::schema::{PRESERVE, Schema};
use crate::{
    json::Json,
    schema::{builtin, decode::decode},
};

impl Schema {
    /// Drops unknown fields, and adds their paths to `unknown`.
    pub fn prune(&self, value: &mut Value, path: &str, unknown: &mut Vec<String>) {
        self.prune_within(value, path, false, unknown);
    }

    fn prune_within(
        &self,
        value: &mut Value,
        path: &str,
        is_open: bool,
        unknown: &mut Vec<String>,
    ) {
        let is_open = is_open || self.keywords[PRESERVE].is_true();
        match value {
            Value::Object(map) => map.retain(|key, child| match self.child(key) {
                _ if self.is_resource
                    && ["apiVersion", "kind", "metadata"].contains(&key.as_str()) =>
                {
                    true
                }
                Some(schema) => {
                    if child.is_object() || child.is_array() {
                        schema.prune(child, &join(path, key), unknown);
                    }
                    true
                }
                None if is_open => true,
                None => {
                    unknown.push(join(path, key));
                    false
                }
            }),
            Value::Array(items) => {
                let nothing = Schema::default();
                for (index, item) in items.iter_mut().enumerate() {
                    self.items.as_deref().unwrap_or(&nothing).prune_within(
                        item,
                        &format!("{path}[{index}]"),
                        is_open,
                        unknown,
                    );
                }
            }
            _ => {}
        }
    }

    /// Calls `change` with each value that has a schema, from the outside in.
    fn walk(&self, value: &mut Value, change: &mut impl FnMut(&Schema, &mut Value)) {
        change(self, value);
        match (value, &self.items) {
            (Value::Object(map), _) => {
                for (key, child) in map {
                    if let Some(schema) = self.child(key) {
                        schema.walk(child, change);
                    }
                }
            }
            (Value::Array(items), Some(schema)) => {
                for item in items {
                    schema.walk(item, change);
                }
            }
            _ => {}
        }
    }

    fn refuses_null(&self) -> bool {
        !self.keywords["nullable"].is_true()
    }

    pub fn drop_nulls(&self, value: &mut Value) {
        self.walk(value, &mut |schema, value| {
            if let Value::Object(map) = value {
                let is_dropped = |key: &str| {
                    schema
                        .child(key)
                        .is_some_and(|it| it.refuses_null() && it.keywords["default"].is_null())
                };
                map.retain(|key, child| !child.is_null() || !is_dropped(key));
            }
        });
    }

    pub fn apply_defaults(&self, value: &mut Value) {
        self.walk(value, &mut |schema, value| match value {
            Value::Null if schema.refuses_null() => *value = schema.keywords["default"].clone(),
            _ => {}
        });
        self.walk(value, &mut |schema, value| {
            if let Value::Object(map) = value {
                for (name, property) in &schema.properties {
                    if let Some(default) = property
                        .keywords
                        .get("default")
                        .filter(|_| !map.contains_key(name))
                    {
                        map.insert(name.clone(), default.clone());
                    }
                }
            }
        });
    }

    /// Reads the metadata of the object, and of those embedded in it, as the built-in type.
    pub fn decode_metadata(
        &self,
        value: &mut Value,
        path: &str,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        if let Some(metadata) = value.get_mut("metadata").filter(|_| self.is_resource) {
            let found = decode(&builtin::named("meta.ObjectMeta"), metadata)?;
            unknown.extend(
                found
                    .iter()
                    .map(|field| join(path, &format!("metadata.{field}"))),
            );
        }
        match (value, &self.items) {
            (Value::Object(map), _) => {
                for (key, child) in map
                    .iter_mut()
                    .filter(|(_, child)| child.is_object() || child.is_array())
                {
                    if let Some(schema) = self.child(key) {
                        schema.decode_metadata(child, &join(path, key), unknown)?;
                    }
                }
            }
            (Value::Array(items), Some(schema)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    schema.decode_metadata(item, &format!("{path}[{index}]"), unknown)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        [path, ".", key].concat()
    }
}
