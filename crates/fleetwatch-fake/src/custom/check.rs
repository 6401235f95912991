//! Checks the schema in a CRD: that it is structural, and that all of it is modelled.

use std::cell::LazyCell;

use serde_json::Value;

use super::{
    cel::{Unusable, compile},
    cel_fields::check_fields,
    formats,
    schema::{EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RULES, Schema},
    validate::Validator,
};
use crate::{
    json::{Json, normalize_numbers, quote, type_name},
    status::{Result, Status},
    validation::{At, Errors},
};

const RULE_FIELDS: [&str; 6] = [
    "rule",
    "message",
    "messageExpression",
    "reason",
    "fieldPath",
    "optionalOldSelf",
];
const KEYWORDS: &str = "additionalProperties allOf anyOf default description enum example exclusiveMaximum exclusiveMinimum \
    externalDocs format items maxItems maxLength maxProperties maximum minItems minLength minProperties minimum multipleOf \
    not nullable oneOf pattern properties required title type uniqueItems";
const EXTENSIONS: [&str; 7] = [
    PRESERVE,
    EMBEDDED,
    INT_OR_STRING,
    LIST_TYPE,
    LIST_KEYS,
    MAP_TYPE,
    RULES,
];
const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

/// Checks the types of the keywords, and drops those that have their zero value, as Go does.
pub(crate) fn decode_schema(schema: &mut Value) -> Result<(), String> {
    if schema.is_null() {
        *schema = Value::Object(Default::default());
    }
    let Value::Object(keywords) = schema else {
        return Err(format!("a schema cannot be a {}", type_name(schema)));
    };
    for (keyword, value) in keywords.iter_mut().filter(|(_, value)| !value.is_null()) {
        normalize_numbers(value);
        match (keyword.as_str(), value) {
            ("additionalProperties", Value::Bool(_)) => {}
            ("items" | "additionalProperties" | "not", nested) => decode_schema(nested)?,
            ("properties", Value::Object(properties)) => {
                properties.values_mut().try_for_each(decode_schema)?
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(nested)) => {
                nested.iter_mut().try_for_each(decode_schema)?
            }
            (keyword, value) if fits(keyword, value) => {}
            (keyword, value) => {
                return Err(format!(
                    "the keyword {keyword} cannot be a {}",
                    type_name(value)
                ));
            }
        }
    }
    keywords.retain(|keyword, value| {
        let is_pointer = [
            "default",
            "example",
            "items",
            "additionalProperties",
            "not",
            PRESERVE,
        ]
        .contains(&keyword.as_str());
        !value.is_null() && (is_pointer || !value.is_blank() && *value != false)
    });
    Ok(())
}

fn fits(keyword: &str, value: &Value) -> bool {
    match keyword {
        "description" | "format" | "pattern" | "title" | "type" | LIST_TYPE | MAP_TYPE => {
            value.is_string()
        }
        "exclusiveMaximum" | "exclusiveMinimum" | "nullable" | "uniqueItems" | PRESERVE
        | EMBEDDED | INT_OR_STRING => value.is_boolean(),
        "maximum" | "minimum" | "multipleOf" => value.is_number(),
        "maxItems" | "maxLength" | "maxProperties" | "minItems" | "minLength" | "minProperties" => {
            value.is_i64()
        }
        "required" | LIST_KEYS => value
            .as_array()
            .is_some_and(|names| names.iter().all(Value::is_string)),
        RULES => value
            .as_array()
            .is_some_and(|rules| rules.iter().all(Value::is_object)),
        "enum" => value.is_array(),
        "properties" | "allOf" | "anyOf" | "oneOf" => false,
        _ => true,
    }
}

pub(crate) fn check_modelled(schema: &Value) -> Result<()> {
    let is_known = |keyword: &str| {
        EXTENSIONS.contains(&keyword) || KEYWORDS.split(' ').any(|known| known == keyword)
    };
    let of_rules = schema[RULES].items().iter().flat_map(Json::entries);
    let mut unknown = schema
        .entries()
        .filter(|(keyword, _)| !is_known(keyword))
        .chain(of_rules.filter(|(field, _)| !RULE_FIELDS.contains(&field.as_ref())));
    if let Some((keyword, _)) = unknown.next() {
        return Err(Status::not_modelled(format!(
            "the schema keyword {}",
            quote(keyword)
        )));
    }
    // The real server rounds such a factor down when the value is an integer.
    if schema["multipleOf"].is_f64() {
        return Err(Status::not_modelled("a multipleOf that is not an integer"));
    }
    // A branch of `anyOf` has no type of its own.
    if matches!(schema["type"].text(), "string" | "")
        && formats::NOT_MODELLED.contains(&&*schema["format"].text().replace('-', ""))
    {
        return Err(Status::not_modelled(format!(
            "the format {}",
            schema["format"]
        )));
    }
    if schema["pattern"].text().replace(r"\\", "").contains(r"\Q") {
        return Err(Status::not_modelled(r"\Q in a pattern"));
    }
    for source in schema[RULES]
        .items()
        .iter()
        .flat_map(|rule| [&rule["rule"], &rule["messageExpression"]])
        .filter_map(Value::as_str)
    {
        if let Some(Unusable::NotModelled(what)) = compile(source).err().as_deref() {
            return Err(Status::not_modelled(what));
        }
    }
    let single = ["items", "additionalProperties", "not"]
        .into_iter()
        .filter_map(|keyword| schema.get(keyword));
    let several = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .flat_map(|keyword| schema[keyword].items());
    single
        .chain(several)
        .chain(schema["properties"].entries().map(|(_, it)| it))
        .try_for_each(check_modelled)
}

pub(crate) fn check_schema(root: &At, errors: &mut Errors) {
    let before = errors.0.len();
    check_node(root, "at the root", errors);
    if root.get("type").is_some_and(|it| it != "object") {
        errors.invalid(&root.at("type"), "must be object at the root");
    }
    let metadata = &root["properties"]["metadata"];
    if metadata["properties"]
        .entries()
        .any(|(name, _)| name != "name" && name != "generateName")
    {
        errors.forbidden(&root.child("properties[metadata]"), "must not specify anything other than name and generateName, but metadata is implicitly specified");
    }
    if errors.0.len() == before {
        check_contents(root, true, errors);
    }
}

fn children<'a>(schema: &At<'a>) -> Vec<(At<'a>, &'static str)> {
    let (properties, for_fields) = (schema.at("properties"), "for specified object fields");
    let mut children: Vec<_> = properties
        .value
        .entries()
        .map(|(name, _)| (properties.key(name), for_fields))
        .collect();
    children.extend(
        schema
            .find("additionalProperties")
            .filter(|it| it.is_object())
            .map(|it| (it, for_fields)),
    );
    children.extend(
        schema
            .find("items")
            .map(|it| (it, "for specified array items")),
    );
    children
}

fn check_node(schema: &At, place: &str, errors: &mut Errors) {
    errors.one_of(&schema.at("type"), &TYPES);
    if schema["type"].is_null() && !schema[INT_OR_STRING].is_true() && !schema[PRESERVE].is_true() {
        errors.required(&schema.child("type"), format!("must not be empty {place}"));
    }
    if schema["type"] == "array" && schema["items"].is_null() {
        errors.required(&schema.child("items"), "must be specified");
    }
    if schema["uniqueItems"].is_true() {
        errors.forbidden(
            &schema.child("uniqueItems"),
            "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
        );
    }
    if schema[PRESERVE] == false {
        errors.invalid(&schema.at(PRESERVE), "must be true or undefined");
    }
    if !schema["properties"].is_null()
        && schema
            .get("additionalProperties")
            .is_some_and(|it| !it.is_true())
    {
        errors.forbidden(
            &schema.child("additionalProperties"),
            "additionalProperties and properties are mutual exclusive",
        );
    }
    if let Some(pattern) = schema
        .find("pattern")
        .filter(|it| formats::pattern(it.text()).is_err())
    {
        errors.invalid(&pattern, "must be a valid regular expression, but isn't");
    }
    errors.one_of(&schema.at(LIST_TYPE), &["atomic", "set", "map"]);
    errors.one_of(&schema.at(MAP_TYPE), &["atomic", "granular"]);
    if schema[LIST_TYPE] == "map" {
        check_list_keys(schema, errors);
    }
    for (child, place) in children(schema) {
        check_node(&child, place, errors);
    }
}

fn check_list_keys(schema: &At, errors: &mut Errors) {
    let (keys, items) = (schema.at(LIST_KEYS), schema.at("items"));
    if keys.is_blank() {
        errors.required(
            &keys.path,
            "must not be empty if x-kubernetes-list-type is map",
        );
    }
    for key in keys.items().iter().map(Json::text) {
        let property = items.at("properties").key(key);
        if property.is_null() {
            errors.invalid(&keys, "entries must all be names of item properties");
        } else if !items["required"].has(key) && property["default"].is_null() {
            errors.required(&property.child("default"), "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required property");
        }
    }
}

/// The defaults and the rules of a structural schema.
fn check_contents(schema: &At, is_root: bool, errors: &mut Errors) {
    if let Some(default) = schema.find("default") {
        let (parsed, mut unknown) = (Schema::new(schema), Vec::new());
        parsed.prune(&mut default.value.clone(), "", &mut unknown);
        if !unknown.is_empty() {
            errors.invalid(&default, "must not have unknown fields");
        }
        Validator {
            root: &default.path,
            errors,
        }
        .check(&parsed, &default, None);
    }
    let parse = if is_root { Schema::root } else { Schema::new };
    let parsed = LazyCell::new(|| parse(schema));
    for rule in schema.each(RULES) {
        for source in ["rule", "messageExpression"]
            .iter()
            .filter_map(|field| rule.find(field))
        {
            let checked = match compile(source.text()).as_ref().map_err(|it| &**it) {
                Ok(program) => check_fields(program, &parsed, rule["optionalOldSelf"].is_true()),
                Err(Unusable::Malformed(why) | Unusable::NotModelled(why)) => Err(why.clone()),
            };
            if let Err(why) = checked {
                errors.invalid(&source.showing(&rule), format!("compilation failed: {why}"));
            }
        }
        if rule["rule"].is_blank() {
            errors.required(&rule.child("rule"), "rule is not specified");
        }
    }
    for (child, _) in children(schema) {
        check_contents(&child, false, errors);
    }
}
