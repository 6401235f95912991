//! Noticing that a view misspells a field, which would otherwise read as absent in every object (G11).
//!
//! No schema is needed: a field is misspelt if an object lacks it and has one of nearly the same name.
//! So a field that only a newer or an older server has is simply absent.

use serde::de;

use crate::{Kind, wire::json};

/// Opens each message. The message holds only names of fields, so it can be shown for a Secret too.
pub(super) const MISSPELT: &str = "it has no field";
const MIN_LENGTH_FOR_SWAPS: usize = 4;
const MIN_LENGTH_FOR_TYPOS: usize = 6;

/// Which differences between two names count as a misspelling.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    /// Case, dashes and underscores. A custom resource may well have `readReplicas` and `readyReplicas`.
    Case,
    /// Those, two swapped letters, and one letter too few or too many.
    Typos,
}

impl Spelling {
    pub fn of(kind: &Kind) -> Self {
        if kind.is_built_in() {
            Self::Typos
        } else {
            Self::Case
        }
    }

    /// Says so if `path` leads nowhere in `object` because one of its steps is misspelt.
    pub fn check_path(self, mut object: &[u8], path: &str) -> Result<(), String> {
        for step in path.split('.') {
            // The keys of these maps are not fields.
            if ["labels", "annotations", "data"].contains(&step) {
                break;
            }
            let Some(inner) = json::value_at(object, [step]) else {
                let mut outcome = Ok(());
                let _ = json::each_member(object, |member| {
                    let present = String::from_utf8_lossy(member.key);
                    if self.confuses(step, &present) {
                        outcome = Err(format!("{MISSPELT} `{step}`, but has `{present}`"));
                    }
                });
                return outcome;
            };
            object = inner;
        }
        Ok(())
    }

    fn confuses(self, written: &str, present: &str) -> bool {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes()
                .filter(|byte| !b"_-".contains(byte))
                .map(|byte| byte.to_ascii_lowercase())
        }
        letters(written).eq(letters(present))
            || (self == Self::Typos
                && (is_typo(written.as_bytes(), present.as_bytes())
                    || lacks_plural(written, present)))
    }
}

/// A built-in type has both forms of a name only after an abbreviation, as in `hostIP`, and in a device's attributes.
fn lacks_plural(written: &str, present: &str) -> bool {
    present.strip_suffix('s') == Some(written)
        && written.ends_with(|last: char| last.is_ascii_lowercase())
        && !["bool", "int", "string", "version"].contains(&written)
}

/// Real fields differ by an `s`, a capital or a last letter, as in `hostIP`, `hostIPs` and `hostIPC`.
fn is_typo(one: &[u8], other: &[u8]) -> bool {
    let (short, long) = if one.len() <= other.len() {
        (one, other)
    } else {
        (other, one)
    };
    if long.len() < MIN_LENGTH_FOR_SWAPS || long.len() - short.len() > 1 {
        return false;
    }
    let same = short.iter().zip(long).take_while(|(a, b)| a == b).count();
    match (&short[same..], &long[same..]) {
        ([a, b, rest @ ..], [c, d, others @ ..]) if short.len() == long.len() => {
            a == d && b == c && rest == others
        }
        (rest, [extra, others @ ..]) => {
            same > 0
                && long.len() >= MIN_LENGTH_FOR_TYPOS
                && !rest.is_empty()
                && extra.is_ascii_lowercase()
                && *extra != b's'
                && rest == others
        }
        _ => false,
    }
}

/// The keys of one JSON object, beside the fields of the struct that reads it.
pub(super) struct Keys {
    spelling: Spelling,
    fields: &'static [&'static str],
    /// One bit for each of the first 128 fields.
    seen: u128,
    /// The positions of fields, each with a key that resembles it.
    lookalikes: Vec<(usize, String)>,
}

impl Keys {
    pub fn new(spelling: Spelling, fields: &'static [&'static str]) -> Self {
        Self {
            spelling,
            fields,
            seen: 0,
            lookalikes: Vec::new(),
        }
    }

    pub fn note(&mut self, key: &str) {
        match self.fields.iter().position(|field| *field == key) {
            Some(position) if position < 128 => self.seen |= 1 << position,
            Some(_) => {}
            None => {
                let mut fields = self.fields.iter().take(128);
                if let Some(position) = fields.position(|field| self.spelling.confuses(field, key))
                {
                    self.lookalikes.push((position, key.into()));
                }
            }
        }
    }

    pub fn finish<E: de::Error>(&self) -> Result<(), E> {
        let Some((position, key)) = self
            .lookalikes
            .iter()
            .find(|(position, _)| self.seen >> position & 1 == 0)
        else {
            return Ok(());
        };
        let field = self.fields[*position];
        let cure = if field.contains('_') {
            "rename_all = \"camelCase\""
        } else {
            "rename"
        };
        Err(E::custom(format!(
            "{MISSPELT} `{field}`, but has `{key}`; correct the name or, in a `Deserialize` struct, use serde's `{cure}`"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::Spelling::{Case, Typos};

    #[test]
    fn slips_are_told_from_real_fields_with_similar_names() {
        for written in [
            "node_name",
            "nodename",
            "node-name",
            "nodeNmae",
            "nodName",
            "nodeNamme",
        ] {
            assert!(Typos.confuses(written, "nodeName"), "{written}");
        }
        assert!(Typos.confuses("container", "containers") && Typos.confuses("spce", "spec"));
        for (one, other) in [
            ("hostIP", "hostIPs"),
            ("hostIP", "hostIPC"),
            ("httpProxy", "httpsProxy"),
            ("uid", "id"),
        ] {
            assert!(
                !Typos.confuses(one, other) && !Typos.confuses(other, one),
                "{one}"
            );
        }
        assert!(
            Case.confuses("read_replicas", "readReplicas")
                && !Case.confuses("readReplicas", "readyReplicas")
        );
    }
}
