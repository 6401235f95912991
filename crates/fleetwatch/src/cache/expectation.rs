//! Expectations: what an informer must show before a key that wrote may read from it again (G4).

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use super::{selection::Selection, store::Store};
use crate::{
    ObjectName,
    object::{Record, Scope, version},
    util::ordered::OrderedMap,
};

/// Identifies a key, for as long as it has expectations.
pub(crate) type WriterId = u64;

/// What a write left on the server.
pub(crate) enum Written {
    Stored(Arc<Record>),
    /// The object is gone. This is the last state known of it.
    Removed(Arc<Record>),
    /// There was no object of this name at this version.
    Missing {
        name: ObjectName,
        version: Arc<str>,
    },
}

impl Written {
    pub(super) fn path(&self) -> &str {
        match self {
            Self::Stored(record) | Self::Removed(record) => record.path(),
            Self::Missing { name, .. } => name.path(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Expectation {
    writer: WriterId,
    pub name: ObjectName,
    /// How many lists the informer had begun. Any later one includes the write.
    lists_begun: u64,
    expect: Expect,
}

#[derive(Clone)]
enum Expect {
    Stored(Arc<Record>),
    AbsentAt(Arc<str>),
    /// While an object's creation has yet to arrive, its absence says nothing about its deletion.
    Removed {
        uid: Arc<str>,
        not_before: Option<Arc<str>>,
    },
}

#[derive(PartialEq)]
enum ExpectationState {
    Unmet,
    /// The object is absent, as it should be, but an earlier state of it may yet arrive.
    MetForNow,
    Met,
}

impl Expectation {
    /// Returns `None` if the write cannot concern this scope, or its version has no order.
    pub fn new(
        writer: WriterId,
        written: &Written,
        scope: &Scope,
        lists_begun: u64,
    ) -> Option<Self> {
        let path = written.path();
        let at = match written {
            Written::Stored(record) | Written::Removed(record) => record.version(),
            Written::Missing { version, .. } => version,
        };
        if !may_ever_hold(scope, path) {
            return None;
        }
        let expect = match written {
            Written::Removed(record) => Expect::Removed {
                uid: record.uid().into(),
                not_before: is_selected(record, scope).then(|| at.into()),
            },
            _ if !version::is_ordered(at) => return None,
            Written::Stored(record) if is_selected(record, scope) => Expect::Stored(record.clone()),
            // An informer whose selector excludes the object gets no event for it.
            Written::Stored(_) | Written::Missing { .. } => Expect::AbsentAt(at.into()),
        };
        Some(Self {
            writer,
            name: ObjectName::from_path(path),
            lists_begun,
            expect,
        })
    }

    /// The object as the writer takes this informer to have it.
    pub fn left(&self) -> Option<&Arc<Record>> {
        if let Expect::Stored(record) = &self.expect {
            Some(record)
        } else {
            None
        }
    }

    /// The version that the informer has to reach.
    fn version(&self) -> Option<&str> {
        match &self.expect {
            Expect::Stored(record) => Some(record.version()),
            Expect::AbsentAt(wanted) => Some(wanted),
            Expect::Removed { not_before, .. } => not_before.as_deref(),
        }
    }

    fn standing(&self, store: &Store, cursor: &str) -> ExpectationState {
        let stored = store.get(self.name.path()).map(|entry| &entry.record);
        let reached = |wanted: &str| {
            !version::is_before(cursor, wanted)
                || stored.is_some_and(|record| version::has_reached(record.version(), wanted))
        };
        let met = match &self.expect {
            Expect::Stored(record) => reached(record.version()),
            Expect::AbsentAt(wanted) if stored.is_none() && !reached(wanted) => {
                return ExpectationState::MetForNow;
            }
            Expect::AbsentAt(wanted) => reached(wanted),
            Expect::Removed { uid, not_before } => {
                not_before.as_deref().is_none_or(reached)
                    && stored.is_none_or(|record| record.uid() != &**uid)
            }
        };
        if met {
            ExpectationState::Met
        } else {
            ExpectationState::Unmet
        }
    }
}

/// The expectations of one informer. A watch can fall thousands of writes behind, so no event or read looks at them all.
#[derive(Default)]
pub(super) struct Expectations {
    /// By path, in the order of their writes, in which they are also met.
    unmet: OrderedMap<Box<str>, Vec<Expectation>>,
    /// Apart, since on a quiet informer they last, and must not cost each read and event.
    met_for_now: OrderedMap<Box<str>, Vec<Expectation>>,
    /// The paths to look at again once the cursor reaches a version, after that version's length, which sorts decimals.
    due: BTreeSet<(usize, Box<str>, Box<str>)>,
    /// How many of the unmet ones each writer has.
    by_writer: HashMap<WriterId, usize>,
}

impl Expectations {
    pub fn blocks(&self, writer: WriterId, selection: &Selection) -> bool {
        let is_own =
            |it: &Expectation| it.writer == writer && selection.may_include(it.name.path());
        self.by_writer.contains_key(&writer)
            && match &selection.name {
                Some(name) => self
                    .unmet
                    .get(name.path())
                    .is_some_and(|all| all.iter().any(is_own)),
                None => self.unmet.values().flatten().any(is_own),
            }
    }

    pub fn add(&mut self, expectation: Expectation) {
        *self.by_writer.entry(expectation.writer).or_default() += 1;
        self.unmet
            .entry(expectation.name.path().into())
            .or_default()
            .push(expectation);
    }

    /// To be called when an object is stored, which may be in a state from before a write.
    pub fn reconsider(&mut self, path: &str) {
        if let Some((path, earlier)) = self.met_for_now.swap_remove_entry(path) {
            self.put_back(path, earlier);
        }
    }

    fn reconsider_all(&mut self) {
        for (path, earlier) in std::mem::take(&mut self.met_for_now) {
            self.put_back(path, earlier);
        }
    }

    fn put_back(&mut self, path: Box<str>, earlier: Vec<Expectation>) {
        for expectation in &earlier {
            *self.by_writer.entry(expectation.writer).or_default() += 1;
        }
        self.unmet.entry(path).or_default().splice(..0, earlier);
    }

    /// Takes out the expectations that no longer hold up a read, after any change to the store.
    pub fn take_met(&mut self, store: &Store, cursor: &str) -> Vec<Expectation> {
        let mut met = Vec::new();
        for path in self.unmet.keys().cloned().collect::<Vec<_>>() {
            self.take_met_of(&path, store, cursor, &mut met);
        }
        self.account_for(met)
    }

    /// The same, if nothing has changed but the cursor, and the object or the expectations of this path.
    pub fn take_met_after(
        &mut self,
        path: Option<&str>,
        store: &Store,
        cursor: &str,
    ) -> Vec<Expectation> {
        let mut met = Vec::new();
        if let Some(path) = path {
            self.take_met_of(path, store, cursor, &mut met);
        }
        while self
            .due
            .first()
            .is_some_and(|(_, wanted, _)| !version::is_before(cursor, wanted))
            && let Some((_, _, path)) = self.due.pop_first()
        {
            self.take_met_of(&path, store, cursor, &mut met);
        }
        self.account_for(met)
    }

    fn take_met_of(&mut self, path: &str, store: &Store, cursor: &str, met: &mut Vec<Expectation>) {
        let Some(unmet) = self.unmet.get_mut(path) else {
            return;
        };
        while let Some(first) = unmet.first() {
            match first.standing(store, cursor) {
                ExpectationState::Unmet => {
                    let ahead = first
                        .version()
                        .filter(|wanted| version::is_before(cursor, wanted));
                    self.due
                        .extend(ahead.map(|wanted| (wanted.len(), wanted.into(), path.into())));
                    return;
                }
                ExpectationState::MetForNow => {
                    let expectations = self.met_for_now.entry(path.into()).or_default();
                    expectations.retain(|earlier| earlier.writer != first.writer);
                    expectations.push(first.clone());
                }
                ExpectationState::Met => {}
            }
            met.push(unmet.remove(0));
        }
        self.unmet.swap_remove(path);
    }

    /// Takes out the expectations of writes that came before the latest list began, and so are in it.
    pub fn take_listed(&mut self, lists_begun: u64) -> Vec<Expectation> {
        self.reconsider_all();
        let mut listed = Vec::new();
        self.unmet.retain(|_, unmet| {
            listed.extend(unmet.extract_if(.., |it| it.lists_begun < lists_begun));
            !unmet.is_empty()
        });
        self.account_for(listed)
    }

    fn account_for(&mut self, taken: Vec<Expectation>) -> Vec<Expectation> {
        for Expectation { writer, .. } in &taken {
            match self.by_writer.get_mut(writer) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.by_writer.remove(writer)),
            }
        }
        if !taken.is_empty() && self.unmet.is_empty() {
            self.due.clear();
            self.unmet.shrink_to(3);
            self.by_writer.shrink_to(3);
        }
        taken
    }

    /// Frees the expectations that were met for now and have since been met for good.
    pub fn release_memory(&mut self, store: &Store, cursor: &str) {
        self.met_for_now.retain(|_, expectations| {
            expectations
                .retain(|expectation| expectation.standing(store, cursor) != ExpectationState::Met);
            !expectations.is_empty()
        });
        self.met_for_now.shrink_to(self.met_for_now.len() * 2);
    }

    /// The expectations that `other` is not waiting for.
    pub fn unknown_to(&self, other: &Self) -> Vec<Expectation> {
        let is_known = |it: &Expectation| {
            let same_object = other.unmet.get(it.name.path());
            same_object.is_some_and(|all| all.iter().any(|other| other.writer == it.writer))
        };
        self.unmet
            .values()
            .flatten()
            .filter(|it| !is_known(it))
            .cloned()
            .collect()
    }

    /// The expectations within a selection, for an informer that takes over this one's objects there.
    pub fn within(&self, selection: &Selection, lists_begun: u64) -> Self {
        let mut within = Self::default();
        let all = self
            .met_for_now
            .values()
            .chain(self.unmet.values())
            .flatten();
        for expectation in all.filter(|it| selection.may_include(it.name.path())) {
            within.add(Expectation {
                lists_begun,
                ..expectation.clone()
            });
        }
        within
    }
}

fn may_ever_hold(scope: &Scope, path: &str) -> bool {
    let (namespace, name) = crate::types::name::split_path(path);
    let mut terms = scope
        .dedicated
        .iter()
        .flat_map(|selectors| &selectors.fields.0);
    scope.covers_namespace(namespace)
        && terms.all(|term| &*term.field != "metadata.name" || (term.value == name) == term.equal)
}

fn is_selected(record: &Record, scope: &Scope) -> bool {
    scope.dedicated.as_ref().is_none_or(|selectors| {
        record
            .labels()
            .is_none_or(|labels| selectors.labels.matches_with(|key| labels.get(key)))
            && (selectors.fields.0.is_empty()
                || selectors
                    .fields
                    .matches(&record.origin.kind, &record.json()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::fixtures::record;

    #[test]
    fn looking_only_where_something_changed_meets_what_looking_everywhere_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut store, mut cursor) = (Store::default(), String::from("1"));
        let [mut quick, mut thorough] = [Expectations::default(), Expectations::default()];
        let (mut on_the_way, mut blocked) = (std::collections::VecDeque::new(), 0);
        for version in 2..5000 {
            let path = if random.bool() {
                let (name, version) = (random.u8(..20).to_string(), version.to_string());
                let object = record(
                    "Node",
                    &json!({"metadata": {"name": name, "uid": name, "resourceVersion": version}}),
                );
                let written = match random.u8(..4) {
                    0 => Written::Removed(object.clone()),
                    1 => Written::Missing {
                        name: ObjectName::from_path(&name),
                        version: version.into(),
                    },
                    _ => Written::Stored(object.clone()),
                };
                let expectation =
                    Expectation::new(random.u64(..8), &written, &Scope::default(), 0).unwrap();
                quick.add(expectation.clone());
                thorough.add(expectation);
                on_the_way.push_back((object, written));
                Some(name)
            } else if let Some((object, written)) = on_the_way.pop_front() {
                cursor = object.version().into();
                match &written {
                    Written::Stored(_) => {
                        quick.reconsider(object.path());
                        thorough.reconsider(object.path());
                        store.put(object.clone(), &[], &mut |_, _| {});
                    }
                    Written::Removed(_) => store.remove(object.path(), &mut |_, _| {}),
                    Written::Missing { .. } => {}
                }
                // The last stands for a bookmark.
                (!matches!(written, Written::Missing { .. })).then(|| object.path().into())
            } else {
                continue;
            };
            let met = quick.take_met_after(path.as_deref(), &store, &cursor).len();
            assert_eq!(met, thorough.take_met(&store, &cursor).len(), "{version}");
            for writer in 0..8 {
                let waits = thorough
                    .unmet
                    .values()
                    .flatten()
                    .any(|it| it.writer == writer);
                assert_eq!(quick.blocks(writer, &Selection::default()), waits);
                blocked += usize::from(waits);
            }
        }
        assert!(blocked > 1000);
    }
}
