//! Which fields differ between two states of an object. Only their paths leave this module, whatever
//! the kind, since any object may hold a copy of a Secret's content (G9).

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::shorten;
use crate::{scheduler::wake::Transition, util::struct_fields::member_path};

const MAX_FIELDS: usize = 24;
const DEEPEST: usize = 12;
const MAX_PATH: usize = 300;

type Members<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Changed {
    pub fields: Vec<Field>,
    more_fields: bool,
}

#[derive(Serialize)]
pub(super) struct Field {
    pub path: String,
    change: &'static str,
}

impl Changed {
    pub fn between(transition: &Transition) -> Self {
        let bodies = [transition.old.json(), transition.new.json()];
        let [old, new] = bodies.each_ref().map(|json| {
            let mut members: Members = serde_json::from_slice(json).unwrap_or_default();
            members.retain(|name, _| name == "metadata" || !transition.is_metadata_only());
            members
        });
        let mut changed = Self::default();
        changed.compare_members("", &old, &new, 0);
        changed
    }

    fn compare_members(&mut self, path: &str, old: &Members, new: &Members, depth: usize) {
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            // These two change along with something else, and say nothing of their own.
            if path != "metadata" || !matches!(name.as_str(), "resourceVersion" | "generation") {
                self.compare(
                    &member_path(path, name),
                    old.get(name).copied(),
                    new.get(name).copied(),
                    depth,
                );
            }
        }
    }

    fn compare(
        &mut self,
        path: &str,
        old: Option<&RawValue>,
        new: Option<&RawValue>,
        depth: usize,
    ) {
        if self.more_fields || old.map(RawValue::get) == new.map(RawValue::get) {
            return;
        }
        if depth < DEEPEST {
            // A map that comes or goes is told by its keys: the first label is a label like any other.
            let maps = [old, new].map(|side| side.map_or(Some(Members::new()), parse));
            if let [Some(old), Some(new)] = maps
                && !(old.is_empty() && new.is_empty())
                && !(path.ends_with(']') && (old.is_empty() || new.is_empty()))
            {
                return self.compare_members(path, &old, &new, depth + 1);
            }
            if let [Some(old), Some(new)] =
                [old, new].map(|side| side.and_then(parse::<Vec<&RawValue>>))
            {
                for at in 0..old.len().max(new.len()) {
                    self.compare(
                        &format!("{path}[{at}]"),
                        old.get(at).copied(),
                        new.get(at).copied(),
                        depth + 1,
                    );
                }
                return;
            }
        }
        let change = match (old, new) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        self.more_fields = self.fields.len() == MAX_FIELDS;
        if !self.more_fields {
            self.fields.push(Field {
                path: shorten(path, MAX_PATH),
                change,
            });
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}
