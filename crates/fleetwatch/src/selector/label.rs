//! Label selectors.

use std::{collections::BTreeMap, fmt, iter::Peekable, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use crate::{Cause, Error, Result};

/// A label selector, parsed from the syntax of `kubectl -l` or converted from the `LabelSelector`
/// in an object's spec. It prints in that syntax. The default one matches everything.
///
/// ```
/// let selector: fleetwatch::LabelSelector = "tier in (web, api), !canary".parse()?;
/// assert!(selector.matches(&[("tier".into(), "web".into())].into()));
/// # Ok::<(), fleetwatch::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    /// Whether these labels are selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    pub(crate) fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = label(key);
            let among = |values: &[String]| {
                value.is_some_and(|value| values.iter().any(|one| one == value))
            };
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    pub(crate) fn equals(key: &str, value: &str) -> Self {
        Self(vec![Requirement {
            key: key.into(),
            test: Test::In(vec![value.into()]),
        }])
    }

    pub(super) fn of_labels(
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let requirements = labels.into_iter().map(|(key, value)| Requirement {
            key: key.as_ref().into(),
            test: Test::In(vec![value.as_ref().into()]),
        });
        Self::from_requirements(requirements.collect()).map_err(invalid)
    }

    /// Selects what both select. Sorted, so that equal selectors compare equal.
    pub(crate) fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self.0.sort();
        self.0.dedup();
        self
    }

    /// As `matchExpressions`, which cannot compare numbers.
    pub(crate) fn expressions(&self) -> Result<Vec<serde_json::Value>> {
        let expression = |Requirement { key, test }: &Requirement| {
            Ok(match test {
                Test::In(values) => {
                    serde_json::json!({"key": key, "operator": "In", "values": values})
                }
                Test::NotIn(values) => {
                    serde_json::json!({"key": key, "operator": "NotIn", "values": values})
                }
                Test::Exists => serde_json::json!({"key": key, "operator": "Exists"}),
                Test::Absent => serde_json::json!({"key": key, "operator": "DoesNotExist"}),
                Test::Above(_) | Test::Below(_) => {
                    return Err(Error::new(
                        Cause::Invalid,
                        format!("this selector cannot compare {key} with < or >"),
                    ));
                }
            })
        };
        self.0.iter().map(expression).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys that every match carries, each with the values that will do, unless any will.
    pub(crate) fn required(&self) -> impl Iterator<Item = (&str, Option<&[String]>)> {
        self.0
            .iter()
            .filter_map(|Requirement { key, test }| match test {
                Test::In(values) => Some((key.as_str(), Some(values.as_slice()))),
                Test::NotIn(_) | Test::Absent => None,
                _ => Some((key.as_str(), None)),
            })
    }

    fn from_requirements(mut requirements: Vec<Requirement>) -> Result<Self, String> {
        for Requirement { key, test } in &mut requirements {
            if !is_label_key(key) {
                return Err(format!("{key:?} is not a valid label key"));
            }
            if let Test::In(values) | Test::NotIn(values) = test {
                if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
                    return Err(format!("{value:?} is not a valid label value"));
                }
                values.sort();
                values.dedup();
            }
        }
        Ok(Self::default().and(Self(requirements)))
    }
}

fn invalid(problem: String) -> Error {
    Error::new(Cause::Invalid, format!("invalid label selector: {problem}"))
}

fn is_label_value(text: &str) -> bool {
    let inner = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || (text.len() <= 63
            && text.chars().all(inner)
            && text.starts_with(edge)
            && text.ends_with(edge))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let dns_label = |part: &str| {
        part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-')
    };
    let (prefix, name) = crate::types::name::split_path(text);
    prefix.is_none_or(|prefix| prefix.len() <= 253 && prefix.split('.').all(dns_label))
        && !name.is_empty()
        && is_label_value(name)
}

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(SPACES);
        let length = match text.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
            Some(0) if text.starts_with("==") || text.starts_with("!=") => 2,
            Some(0) => 1,
            found => found.unwrap_or(text.len()),
        };
        let token;
        (token, text) = text.split_at(length);
        (!token.is_empty()).then_some(token)
    })
}

struct Parser<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = &'a str>> Parser<I> {
    fn selector(&mut self) -> Result<Vec<Requirement>, String> {
        let mut requirements = Vec::new();
        while self.0.peek().is_some() {
            if !requirements.is_empty() {
                self.expect(",")?;
            }
            requirements.push(self.requirement()?);
        }
        Ok(requirements)
    }

    fn requirement(&mut self) -> Result<Requirement, String> {
        let negated = self.0.next_if_eq(&"!").is_some();
        let key = self.word().ok_or_else(|| self.unexpected("a label key"))?;
        let operator = if negated {
            None
        } else {
            self.0.next_if(|token| *token != ",")
        };
        let test = match operator {
            None if negated => Test::Absent,
            None => Test::Exists,
            Some("=" | "==") => Test::In(vec![self.word().unwrap_or_default()]),
            Some("!=") => Test::NotIn(vec![self.word().unwrap_or_default()]),
            Some("in") => Test::In(self.values()?),
            Some("notin") => Test::NotIn(self.values()?),
            Some(">") => Test::Above(self.number()?),
            Some("<") => Test::Below(self.number()?),
            Some(other) => {
                return Err(format!(
                    "expected =, ==, !=, in, notin, > or < but found {other:?}"
                ));
            }
        };
        Ok(Requirement { key, test })
    }

    fn values(&mut self) -> Result<Vec<String>, String> {
        self.expect("(")?;
        let mut values = vec![self.word().unwrap_or_default()];
        while self.0.next_if_eq(&",").is_some() {
            values.push(self.word().unwrap_or_default());
        }
        self.expect(")").map(|()| values)
    }

    fn number(&mut self) -> Result<i64, String> {
        let word = self.word().unwrap_or_default();
        word.parse()
            .ok()
            .filter(|_| is_label_value(&word))
            .ok_or(format!("{word:?} is not a whole number"))
    }

    fn word(&mut self) -> Option<String> {
        self.0
            .next_if(|token| !token.starts_with(SYMBOLS))
            .map(String::from)
    }

    fn expect(&mut self, symbol: &'a str) -> Result<(), String> {
        self.0
            .next_if_eq(&symbol)
            .map(drop)
            .ok_or_else(|| self.unexpected(&format!("{symbol:?}")))
    }

    fn unexpected(&mut self, wanted: &str) -> String {
        match self.0.peek() {
            Some(token) => format!("expected {wanted} but found {token:?}"),
            None => format!("expected {wanted} but it ends"),
        }
    }
}

impl FromStr for LabelSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Parser(tokens(text).peekable())
            .selector()
            .and_then(Self::from_requirements)
            .map_err(|problem| {
                Error::new(
                    Cause::Invalid,
                    format!("invalid label selector {text:?}: {problem}"),
                )
            })
    }
}

impl TryFrom<&meta::LabelSelector> for LabelSelector {
    type Error = Error;

    fn try_from(selector: &meta::LabelSelector) -> Result<Self> {
        let labels = (selector.match_labels.iter().flatten()).map(|(key, value)| {
            Ok(Requirement {
                key: key.clone(),
                test: Test::In(vec![value.clone()]),
            })
        });
        let expressions = selector
            .match_expressions
            .iter()
            .flatten()
            .map(|expression| {
                let values = expression.values.clone().unwrap_or_default();
                let test = match (expression.operator.as_str(), values.len()) {
                    ("In", 1..) => Test::In(values),
                    ("NotIn", 1..) => Test::NotIn(values),
                    ("Exists", 0) => Test::Exists,
                    ("DoesNotExist", 0) => Test::Absent,
                    (operator, count) => {
                        return Err(format!("operator {operator:?} cannot take {count} values"));
                    }
                };
                Ok(Requirement {
                    key: expression.key.clone(),
                    test,
                })
            });
        (labels.chain(expressions).collect::<Result<_, _>>())
            .and_then(Self::from_requirements)
            .map_err(invalid)
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
                Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
                Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}
