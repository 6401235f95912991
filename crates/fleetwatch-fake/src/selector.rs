//! Label and field selectors.

use serde_json::Value;

use crate::{
    json::{Json, quote},
    status::{Result, Status},
    validation::{At, Errors, names},
};

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Equals,
    NotEquals,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Above,
    Below,
}

#[derive(Clone)]
struct Requirement {
    key: String,
    operator: Operator,
    values: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct LabelSelector(Vec<Requirement>);

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut is_in_set = false;
        let terms = text.split(|it| {
            is_in_set = it == '(' || is_in_set && it != ')';
            it == ',' && !is_in_set
        });
        let parsed: Result<_, String> = terms.map(|term| requirement(term.trim())).collect();
        parsed
            .map(Self)
            .map_err(|why| Status::bad_request(format!("unable to parse requirement: {why}")))
    }

    /// Reads a selector in an object. `None` if it is invalid.
    pub fn from_value(selector: &Value) -> Option<Self> {
        if !Errors::of(|errors| errors.label_selector(&At::new(selector, ""))).is_empty() {
            return None;
        }
        let equal = selector["matchLabels"]
            .entries()
            .map(|(key, value)| Requirement {
                key: key.clone(),
                operator: Operator::Equals,
                values: vec![value.text().to_owned()],
            });
        let expressions = selector["matchExpressions"]
            .items()
            .iter()
            .map(|it| Requirement {
                key: it["key"].text().to_owned(),
                operator: match it["operator"].text() {
                    "In" => Operator::In,
                    "NotIn" => Operator::NotIn,
                    "Exists" => Operator::Exists,
                    _ => Operator::DoesNotExist,
                },
                values: it["values"]
                    .items()
                    .iter()
                    .map(|it| it.text().to_owned())
                    .collect(),
            });
        Some(Self(equal.chain(expressions).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Value) -> bool {
        self.0.iter().all(
            |Requirement {
                 key,
                 operator,
                 values,
             }| {
                let label = labels[key].as_str();
                let is_listed = || values.iter().any(|value| Some(value.as_str()) == label);
                let order = || {
                    Some(
                        label?
                            .parse::<i64>()
                            .ok()?
                            .cmp(&values.first()?.parse().ok()?),
                    )
                };
                match operator {
                    Operator::Equals | Operator::In => is_listed(),
                    Operator::NotEquals | Operator::NotIn => !is_listed(),
                    Operator::Exists => label.is_some(),
                    Operator::DoesNotExist => label.is_none(),
                    Operator::Above => order().is_some_and(|order| order.is_gt()),
                    Operator::Below => order().is_some_and(|order| order.is_lt()),
                }
            },
        )
    }

    /// The form that a query has.
    pub fn to_query(&self) -> String {
        let mut sorted = self.0.clone();
        sorted.sort_by(|left, right| left.key.cmp(&right.key));
        let term = |Requirement {
                        key,
                        operator,
                        mut values,
                    }| {
            values.sort();
            let values = values.join(",");
            match operator {
                Operator::Equals => format!("{key}={values}"),
                Operator::NotEquals => format!("{key}!={values}"),
                Operator::In => format!("{key} in ({values})"),
                Operator::NotIn => format!("{key} notin ({values})"),
                Operator::Exists => key,
                Operator::DoesNotExist => format!("!{key}"),
                Operator::Above => format!("{key}>{values}"),
                Operator::Below => format!("{key}<{values}"),
            }
        };
        sorted.into_iter().map(term).collect::<Vec<_>>().join(",")
    }
}

fn requirement(term: &str) -> Result<Requirement, String> {
    let negated = term.strip_prefix('!').map(str::trim_start);
    let term = negated.unwrap_or(term);
    let end = term.find(|it: char| it.is_whitespace() || "=!<>()".contains(it));
    let (key, rest) = term.split_at(end.unwrap_or(term.len()));
    let rest = rest.trim_start();
    let operators = [
        ("==", Operator::Equals),
        ("=", Operator::Equals),
        ("!=", Operator::NotEquals),
        (">", Operator::Above),
        ("<", Operator::Below),
        ("in", Operator::In),
        ("notin", Operator::NotIn),
    ];
    let found = operators
        .iter()
        .find_map(|(sign, operator)| Some((*operator, rest.strip_prefix(sign)?.trim())));
    let (operator, values) = match (found, negated) {
        (None, None) if rest.is_empty() => (Operator::Exists, Vec::new()),
        (None, Some(_)) if rest.is_empty() => (Operator::DoesNotExist, Vec::new()),
        (Some((operator @ (Operator::In | Operator::NotIn), set)), None) => {
            let inside = set.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
            let inside = inside.ok_or_else(|| format!("found '{set}', expected: '(' and ')'"))?;
            (
                operator,
                inside.split(',').map(|it| it.trim().to_owned()).collect(),
            )
        }
        (Some((operator, value)), None) => (operator, vec![value.to_owned()]),
        _ => {
            return Err(format!(
                "found '{rest}', expected: in, notin, =, ==, !=, gt, lt"
            ));
        }
    };
    let errors = Errors::of(|errors| {
        errors.text("key", key, names::qualified);
        for value in &values {
            errors.text("values", value, names::label_value);
            if matches!(operator, Operator::Above | Operator::Below)
                && value.parse::<i64>().is_err()
            {
                errors.invalid_text(
                    "values",
                    value,
                    "for 'Gt', 'Lt' operators, the value must be an integer",
                );
            }
        }
    });
    if !errors.is_empty() {
        return Err(errors.summary());
    }
    let key = key.to_owned();
    Ok(Requirement {
        key,
        operator,
        values,
    })
}

#[derive(Clone)]
pub(crate) struct FieldTerm {
    pub field: String,
    pub value: String,
    pub is_equal: bool,
}

pub(crate) fn parse_fields(text: &str) -> Result<Vec<FieldTerm>> {
    let mut is_escaped = false;
    let terms = text.split(|it| {
        let ends_term = it == ',' && !is_escaped;
        is_escaped = it == '\\' && !is_escaped;
        ends_term
    });
    let parse = |term: &str| {
        let (field, value) = term.split_once('=').ok_or_else(|| {
            Status::bad_request(format!(
                "invalid selector: '{text}'; can't understand '{term}'"
            ))
        })?;
        let (field, value, is_equal) = match field.strip_suffix('!') {
            Some(field) => (field, value, false),
            None => (field, value.strip_prefix('=').unwrap_or(value), true),
        };
        let (field, value) = (field.to_owned(), unescape(value)?);
        Ok(FieldTerm {
            field,
            value,
            is_equal,
        })
    };
    terms.filter(|term| !term.is_empty()).map(parse).collect()
}

fn unescape(value: &str) -> Result<String> {
    let mut plain = String::new();
    let mut rest = value.chars();
    while let Some(next) = rest.next() {
        plain.push(
            match next {
                '\\' => rest.next().filter(|it| "\\,=".contains(*it)),
                '=' => None,
                other => Some(other),
            }
            .ok_or_else(|| {
                Status::bad_request(format!(
                    "invalid field selector: invalid escape sequence in {}",
                    quote(value)
                ))
            })?,
        );
    }
    Ok(plain)
}
