//! Field selectors, and the value that the server would select a field by.

use std::{borrow::Cow, fmt, sync::Arc};

use crate::{Cause, Error, Kind, Result, wire::json};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FieldSelector(pub Vec<FieldTerm>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FieldTerm {
    pub field: Arc<str>,
    pub value: String,
    pub equal: bool,
}

impl FieldSelector {
    pub fn parse(text: &str) -> Result<Self> {
        // The server skips a term that has neither a field nor a value.
        let terms = split_terms(text).filter(|term| !["", "=", "==", "!="].contains(term));
        let terms = terms.map(parse_term).collect::<Result<_, _>>();
        let terms = terms.map_err(|problem| {
            Error::new(
                Cause::Invalid,
                format!("invalid field selector {text:?}: {problem}"),
            )
        })?;
        Ok(Self::default().and(Self(terms)))
    }

    pub fn name(name: &str) -> Self {
        Self(vec![FieldTerm {
            field: "metadata.name".into(),
            value: name.into(),
            equal: true,
        }])
    }

    /// Selects what both select. Sorted, so that equal selectors compare equal.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self.0.sort();
        self.0.dedup();
        self
    }

    pub fn matches(&self, kind: &Kind, object: &[u8]) -> bool {
        self.0
            .iter()
            .all(|term| (field_value(kind, object, &term.field) == term.value) == term.equal)
    }
}

fn split_terms(text: &str) -> impl Iterator<Item = &str> {
    let mut escaped = false;
    text.split(move |c| {
        let separates = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        separates
    })
}

fn parse_term(term: &str) -> Result<FieldTerm, String> {
    let (left, right) = term
        .split_once('=')
        .ok_or_else(|| format!("{term:?} has no =, == or !="))?;
    let (field, written, equal) = match left.strip_suffix('!') {
        Some(field) => (field, right, false),
        None => (left, right.strip_prefix('=').unwrap_or(right), true),
    };
    if field.split('.').any(str::is_empty)
        || field.contains(|c: char| c.is_whitespace() || "\\!".contains(c))
    {
        return Err(format!("{field:?} is not a field path"));
    }
    let (mut value, mut chars) = (String::new(), written.chars());
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars
                .next()
                .filter(|c| "\\,=".contains(*c))
                .ok_or("only \\, \\= and \\\\ are escapes")?,
            '=' => return Err("an = in a value must be written \\=".into()),
            other => other,
        });
    }
    Ok(FieldTerm {
        field: field.into(),
        value,
        equal,
    })
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            position,
            FieldTerm {
                field,
                value,
                equal,
            },
        ) in self.0.iter().enumerate()
        {
            let value = value
                .replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=");
            write!(
                f,
                "{}{field}{}{value}",
                if position == 0 { "" } else { "," },
                if *equal { "=" } else { "!=" }
            )?;
        }
        Ok(())
    }
}

/// Most selectable fields are paths that read as "" when unset. The rest are listed here.
pub(crate) fn field_value<'a>(kind: &Kind, object: &'a [u8], field: &str) -> Cow<'a, str> {
    let at = |path: &str| match json::value_at(object, path.split('.'))? {
        [b'n' | b'{' | b'[', ..] => None,
        value => json::text(value).or_else(|| Some(String::from_utf8_lossy(value))),
    };
    let (value, unset) = match (kind.group(), kind.name(), field) {
        ("", "Pod", "spec.hostNetwork") | ("", "Node", "spec.unschedulable") => {
            (at(field), "false")
        }
        ("", "Pod", "spec.host") => (at("spec.nodeName"), ""),
        ("", "ReplicationController", "status.replicas") => (at(field), "0"),
        ("batch", "Job", "status.successful") => (at("status.succeeded"), "0"),
        ("", "Event", "source") => (
            at("source.component").or_else(|| at("reportingComponent")),
            "",
        ),
        _ => (at(field), ""),
    };
    value.unwrap_or(Cow::Borrowed(unset))
}
