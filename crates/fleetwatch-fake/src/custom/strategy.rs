//! What a write does to a custom object.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    cel::check_rules,
    schema::Schema,
    validate::{Validator, check_structure},
};
use crate::{
    apply::are_equal_but,
    json::{Json, normalize_numbers},
    resource::{Rules, ScalePaths, Strategy},
    schema::Type,
    validation::{At, Errors},
    webhooks::Converters,
};

/// After one of these, a rule could not rely on the types and the sizes of its values.
const BLOCKING: [&str; 5] = [
    "FieldValueNotSupported",
    "FieldValueRequired",
    "FieldValueTooLong",
    "FieldValueTooMany",
    "FieldValueTypeInvalid",
];

pub(super) struct Custom {
    pub schema: Arc<Schema>,
    pub stored_schema: Arc<Schema>,
    pub stored_version: String,
    pub version: String,
    /// The CRD's name and where its conversion is found, if it has a webhook.
    pub webhook: Option<(String, Converters)>,
    /// The type of each version.
    pub types: Arc<BTreeMap<String, Arc<Type>>>,
    pub has_status: bool,
    pub scale: Option<ScalePaths>,
    pub selectable: Vec<String>,
}

impl Custom {
    fn convert(&self, object: &mut Value, api_version: &str) {
        if let Some((definition, converters)) = &self.webhook {
            converters.convert(definition, object, api_version);
        }
    }

    fn check_rest(&self, object: &At, old: Option<&Value>, is_status: bool, errors: &mut Errors) {
        let check =
            |object: &At| Errors::of(|errors| check_structure(&self.schema, object, errors));
        let found = check(object);
        if !found.is_empty() && old.is_none_or(|old| check(&At::new(old, "")).is_empty()) {
            errors.0.extend(found.0);
        }
        if let Some(scale) = &self.scale {
            check_scale(object, scale, is_status, errors);
        }
        if self.schema.has_rules
            && errors
                .0
                .iter()
                .any(|error| BLOCKING.contains(&error.reason))
        {
            errors.invalid_value("", "null", "some validation rules were not checked because the object was invalid; correct the existing errors to complete validation");
        } else {
            check_rules(&self.schema, object, old, false, errors);
        }
    }
}

impl Strategy for Custom {
    fn rules(&self) -> Rules {
        Rules {
            needs_version_to_update: true,
            takes_any_finalizer: true,
            ..Rules::WITH_GENERATION
        }
    }

    /// An apply is not decoded after the merge, so its nulls and its empty metadata stay for now.
    fn decode(
        &self,
        _: &Type,
        object: &mut Value,
        is_applied: bool,
    ) -> Result<Vec<String>, String> {
        let mut unknown = Vec::new();

        if !is_applied {
            self.schema.decode_metadata(object, "", &mut unknown)?;
            self.schema.prune(object, "", &mut unknown);
            self.schema.drop_nulls(object);
        } else if crate::clock::parse(object.meta("deletionTimestamp").text()).is_none() {
            // The real server takes a time that it cannot read for none.
            object.set_meta("deletionTimestamp", Value::Null);
        }
        self.schema.apply_defaults(object);
        Ok(unknown)
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        let sent = std::mem::replace(object, old.clone());
        object.copy("status", &sent);
        object
            .slot("metadata")
            .copy("managedFields", &sent["metadata"]);
    }

    fn starts_generation(&self, object: &Value, old: &Value) -> bool {
        !are_equal_but(object, old, "metadata")
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        Validator { root: "", errors }.check(&self.schema, object, old);
        self.check_rest(object, old, false, errors);
    }

    fn validate_status(&self, object: &At, old: &Value, errors: &mut Errors) {
        if let Some(schema) = self
            .schema
            .properties
            .get("status")
            .filter(|_| object.get("status").is_some())
        {
            Validator {
                root: "status",
                errors,
            }
            .check(schema, &object.at("status"), old.get("status"));
        }
        self.check_rest(object, Some(old), true, errors);
    }

    fn write(&self, _: &Type, object: &mut Value) {
        if object["apiVersion"] != self.stored_version {
            // A conversion decodes the metadata, which has been validated by now.
            drop(self.schema.decode_metadata(object, "", &mut Vec::new()));
        }
        self.convert(object, &self.stored_version);
        object.set("apiVersion", self.stored_version.as_str());
        // Until here 1.0 differs from the stored 1, and so starts a generation, as on a real server.
        normalize_numbers(object);
        self.stored_schema.prune(object, "", &mut Vec::new());
        self.stored_schema.drop_nulls(object);
    }

    /// An apply can leave empty metadata, and the status may have been removed since its default was applied.
    fn changes_on_read(&self, object: &Value) -> bool {
        object["metadata"]
            .entries()
            .any(|(_, it)| it.is_blank() || has_null(it))
            || object["status"].is_null()
                && self
                    .schema
                    .properties
                    .get("status")
                    .is_some_and(|it| !it.keywords["default"].is_null())
    }

    fn converted(&self, object: &Value, api_version: &str) -> Option<Value> {
        let mut object = self.webhook.as_ref().map(|_| object.clone())?;
        self.convert(&mut object, api_version);
        Some(object)
    }

    fn type_of(&self, api_version: &str) -> Option<Arc<Type>> {
        self.types.get(api_version).cloned()
    }

    fn read(&self, ty: &Type, object: &mut Value) {
        self.write(ty, object);
        // The metadata's types were checked before it was stored.
        drop(
            self.stored_schema
                .decode_metadata(object, "", &mut Vec::new()),
        );
        self.stored_schema.apply_defaults(object);
        self.convert(object, &self.version);
        self.schema.prune(object, "", &mut Vec::new());
    }

    fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        self.selectable
            .iter()
            .any(|it| it == field)
            .then(|| crate::kinds::selected(object, field, ""))
    }
}

fn has_null(value: &Value) -> bool {
    value.is_null()
        || value.items().iter().any(has_null)
        || value.entries().any(|(_, it)| has_null(it))
}

fn check_scale(object: &Value, scale: &ScalePaths, is_status: bool, errors: &mut Errors) {
    let counts = [&scale.current, &scale.wanted]
        .into_iter()
        .take(if is_status { 1 } else { 2 });
    for (path, zero) in counts
        .map(|path| (path, Value::from(0)))
        .chain(scale.selector.iter().map(|path| (path, "".into())))
    {
        let mut rest = path.split('.').peekable();
        let mut value = Some(object);
        while let Some(key) = rest.next_if(|_| value.is_some_and(Value::is_object)) {
            value = value.and_then(|parent| parent.get(key));
        }
        let (is_reached, path) = (rest.peek().is_none(), format!(".{path}"));
        match value {
            None => {}
            Some(Value::Null) if !is_reached => {}
            Some(found)
                if !is_reached
                    || found.is_i64() != zero.is_i64()
                    || found.is_string() != zero.is_string() =>
            {
                errors.invalid_value(
                    &path,
                    zero,
                    format!("{path} accessor error: {found} is of the wrong type"),
                );
            }
            Some(found) if found.int() < 0 => {
                errors.invalid_value(&path, found, "should be a non-negative integer")
            }
            Some(_) => {}
        }
    }
}
