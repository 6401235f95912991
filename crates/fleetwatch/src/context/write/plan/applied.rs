//! Telling from an object's `managedFields` that an apply would change nothing, where the key's memory
//! of its last reply cannot tell.
//!
//! That is so if the field manager owns exactly the fields of the body, and each has the body's value.
//! Whatever is in doubt counts as a difference, since a needless apply does no harm.

use std::ops::Deref;

use serde_json::Value;

use super::{step::Step, tree::Tree};
use crate::{context::memory::writes::WriteMemory, object::Record};

/// `subresource` is empty for the object itself.
pub(crate) fn was_applied_before(
    memory: &WriteMemory,
    step: &Step,
    subresource: &str,
    body: impl Deref<Target = Value>,
    live: &Record,
) -> bool {
    // What a key remembers of one step is outdated by the next. Otherwise a change that it sees is real.
    let is_unknown =
        !memory.remembers(step.write) || memory.remembered(step.next) || step.number > 0;
    is_unknown
        && !memory.is_audited(step.write)
        && is_applied(&step.manager, subresource, &body, live).unwrap_or(false)
}

fn is_applied(manager: &str, subresource: &str, body: &Value, live: &Record) -> Option<bool> {
    let (json, end) = live.unpack();
    let Tree::Array(entries) = Tree::parse(&json[end..])? else {
        return None;
    };
    let ours = entries.iter().position(|entry| {
        ["manager", "operation", "subresource", "apiVersion"].map(|key| entry.text_of(key))
            == [
                manager,
                "Apply",
                subresource,
                live.origin.kind.api_version(),
            ]
    })?;
    let others = entries[..ours].iter().chain(&entries[ours + 1..]);
    let fields = Fields {
        live: &Tree::parse(&json[..end])?,
        owned: entries[ours].get("fieldsV1")?,
        others: others.filter_map(|entry| entry.get("fieldsV1")).collect(),
    };
    Some(live.labels().is_some() && fields.agree_with_body(body)?)
}

/// A value of the live object, with each manager's set of fields from it down.
struct Fields<'a> {
    live: &'a Tree<'a>,
    owned: &'a Tree<'a>,
    others: Vec<&'a Tree<'a>>,
}

impl<'a> Fields<'a> {
    fn below(&self, step: &str, live: &'a Tree<'a>) -> Option<Self> {
        Some(Self {
            live,
            owned: self.owned.get(step)?,
            others: self.others.iter().filter_map(|set| set.get(step)).collect(),
        })
    }

    fn field(&self, key: &str) -> Option<Self> {
        self.below(&["f:", key].concat(), self.live.get(key)?)
    }

    /// Nobody owns the fields that say which object it is.
    fn agree_with_body(&self, body: &Value) -> Option<bool> {
        let but = |object: &'_ Value, keys: &[&str]| -> Option<usize> {
            let present = keys.iter().filter(|key| object.get(**key).is_some());
            Some(object.as_object()?.len() - present.count())
        };
        let (top, identity) = (["apiVersion", "kind", "metadata"], ["name", "namespace"]);
        let metadata = &body["metadata"];
        let in_metadata = but(metadata, &identity)?;
        let count = but(body, &top)? + usize::from(in_metadata > 0);
        Some(
            count > 0
                && steps(self.owned).count() == count
                && self.agree_on_members(body, &top)
                && (in_metadata == 0
                    || self.field("metadata").is_some_and(|fields| {
                        steps(fields.owned).count() == in_metadata
                            && fields.agree_on_members(metadata, &identity)
                    })),
        )
    }

    fn agree_on_members(&self, wanted: &Value, except: &[&str]) -> bool {
        wanted
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, wanted)| {
                except.contains(&key.as_str())
                    || self
                        .field(key)
                        .is_some_and(|fields| fields.agree_with(wanted))
            })
    }

    fn agree_with(&self, wanted: &Value) -> bool {
        match (wanted, self.live, steps(self.owned).count()) {
            // A value that is owned whole looks like one whose every part was taken by others.
            (_, live, 0) => {
                live == wanted && self.others.iter().all(|set| steps(set).next().is_none())
            }
            (Value::Object(members), _, count) if members.len() == count => {
                self.agree_on_members(wanted, &[])
            }
            (Value::Array(wanted), Tree::Array(live), count) if wanted.len() == count => {
                let places = steps(self.owned).map(|step| Some((place_of(step, live)?, step)));
                let Some(mut places) = places.collect::<Option<Vec<_>>>() else {
                    return false;
                };
                // An apply also puts its items in order.
                places.sort_unstable();
                places.is_sorted_by(|a, b| a.0 < b.0)
                    && wanted.iter().zip(places).all(|(wanted, (place, step))| {
                        self.below(step, &live[place])
                            .is_some_and(|fields| fields.agree_with(wanted))
                    })
            }
            _ => false,
        }
    }
}

/// [`steps`](super::managed_fields::steps) for a tree.
fn steps<'a>(set: &'a Tree<'a>) -> impl Iterator<Item = &'a str> {
    set.members()
        .iter()
        .map(|(step, _)| &**step)
        .filter(|step| *step != ".")
}

/// [`place_of`](super::managed_fields::place_of) for trees.
fn place_of(step: &str, items: &[Tree]) -> Option<usize> {
    let (form, name) = step.split_once(':')?;
    let name = Tree::parse(name.as_bytes())?;
    let is_named = |item: &Tree| match (form, &name) {
        ("k", Tree::Object(keys)) => keys.iter().all(|(key, value)| item.get(key) == Some(value)),
        _ => form == "v" && *item == name,
    };
    let mut places = (0..items.len()).filter(|place| is_named(&items[*place]));
    places.next().filter(|_| places.next().is_none())
}
