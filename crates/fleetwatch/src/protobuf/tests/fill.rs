//! Objects made up from the server's own OpenAPI schemas, which owe nothing to the tables.

use serde_json::{Map, Value, json};

const AWKWARD: &str =
    "<a href=\"x\">&\\/\u{0}\u{8}\u{c}\n\r\t\u{1f}\u{7f}é\u{2028}\u{2029}\u{fffd}😀";

#[derive(Clone, Copy, PartialEq)]
pub enum Filling {
    /// Every field, with a value that is not zero.
    Full,
    /// Every field, with its zero value.
    Zero,
    /// Every object and list, and no plain value.
    Hollow,
    /// Any field may be absent or zero.
    Mixed,
    Empty,
}

pub struct Filler<'a> {
    pub schemas: &'a Value,
    pub filling: Filling,
    pub random: fastrand::Rng,
}

impl Filler<'_> {
    pub fn fill(&mut self, schema: &Value) -> Value {
        let zero = matches!(self.filling, Filling::Zero | Filling::Hollow)
            || self.filling == Filling::Mixed && self.random.u8(..4) == 0;
        let mut pick = |zero_value: Value, others: &[Value]| {
            if zero {
                zero_value
            } else {
                others[self.random.usize(..others.len())].clone()
            }
        };
        if let Some(name) = reference(schema) {
            return match name.rsplit('.').next().unwrap() {
                "Time" => pick(
                    Value::Null,
                    &[
                        json!("2024-02-29T23:59:58Z"),
                        json!("1970-01-01T00:00:00Z"),
                        json!("0987-06-05T04:03:02Z"),
                    ],
                ),
                "MicroTime" => pick(
                    Value::Null,
                    &[
                        json!("2024-02-29T23:59:58.000120Z"),
                        json!("1969-12-31T23:59:59.500000Z"),
                        json!("2001-01-01T00:00:00.000000Z"),
                    ],
                ),
                "Quantity" => pick(
                    json!("0"),
                    &[json!("1500m"), json!("0.5Gi"), json!("-12e6")],
                ),
                "IntOrString" => pick(json!(0), &[json!(-80), json!("25%"), json!("")]),
                _ => self.fill(&self.schemas[name]),
            };
        }
        match (schema["type"].as_str().unwrap(), schema["format"].as_str()) {
            ("string", Some("byte")) => pick(json!(""), &[json!("/+8A"), json!("AA==")]),
            ("string", _) if zero => "".into(),
            ("string", _) => format!(
                "{}{}",
                self.random.u32(..),
                ["", AWKWARD][self.random.usize(..2)]
            )
            .into(),
            ("boolean", _) => (!zero).into(),
            ("integer", Some("int64")) => {
                pick(json!(0), &[json!(i64::MIN), json!(i64::MAX), json!(300)])
            }
            ("integer", _) => pick(json!(0), &[json!(i32::MIN), json!(i32::MAX), json!(7)]),
            ("array", _) => (0..if zero { 1 } else { 2 })
                .map(|_| self.fill(&schema["items"]))
                .collect(),
            _ if schema["additionalProperties"].is_object() => {
                let keys = ["b", "B", "a", "", AWKWARD].into_iter();
                keys.map(|key| (key, self.fill(&schema["additionalProperties"])))
                    .collect()
            }
            _ => self.members(schema).into(),
        }
    }

    fn members(&mut self, schema: &Value) -> Map<String, Value> {
        let mut members = Map::new();
        for (key, member) in schema["properties"].as_object().into_iter().flatten() {
            let wanted = match self.filling {
                Filling::Full | Filling::Zero => true,
                Filling::Hollow => {
                    let member = reference(member).map_or(member, |name| &self.schemas[name]);
                    member["properties"].is_object() || reference(&member["items"]).is_some()
                }
                Filling::Mixed => self.random.u8(..3) > 0,
                Filling::Empty => false,
            };
            if wanted && key != "managedFields" {
                members.insert(key.clone(), self.fill(member));
            }
        }
        members
    }
}

fn reference(schema: &Value) -> Option<&str> {
    schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str())?
        .rsplit('/')
        .next()
}
