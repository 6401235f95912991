//! Expectations: what an informer must show before a key that wrote may read from it again (G4).

use std::sync::Arc;

use foldhash::HashSet;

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

/// The expectations of one informer.
#[derive(Default)]
pub(super) struct Expectations {
    /// In the order of their writes, in which those on one object are also met.
    unmet: Vec<Expectation>,
    /// Apart, since on a quiet informer they last, and must not cost each read and event.
    met_for_now: OrderedMap<Box<str>, Vec<Expectation>>,
}

impl Expectations {
    pub fn blocks(&self, writer: WriterId, selection: &Selection) -> bool {
        self.unmet.iter().any(|expectation| {
            expectation.writer == writer && selection.may_include(expectation.name.path())
        })
    }

    pub fn add(&mut self, expectation: Expectation) {
        self.unmet.push(expectation);
    }

    /// To be called when an object is stored, which may be in a state from before a write.
    pub fn reconsider(&mut self, path: &str) {
        if let Some(expectations) = self.met_for_now.swap_remove(path) {
            self.unmet.splice(..0, expectations);
        }
    }

    pub fn reconsider_all(&mut self) {
        self.unmet.splice(
            ..0,
            std::mem::take(&mut self.met_for_now)
                .into_values()
                .flatten(),
        );
    }

    /// Takes out the expectations that no longer hold up a read.
    pub fn take_met(&mut self, store: &Store, cursor: &str) -> Vec<Expectation> {
        let mut waiting = HashSet::default();
        let is_met = |expectation: &mut Expectation| {
            let standing = if waiting.contains(&expectation.name) {
                ExpectationState::Unmet
            } else {
                expectation.standing(store, cursor)
            };
            match standing {
                ExpectationState::Unmet => drop(waiting.insert(expectation.name.clone())),
                ExpectationState::MetForNow => {
                    let expectations = self
                        .met_for_now
                        .entry(expectation.name.path().into())
                        .or_default();
                    expectations.retain(|earlier| earlier.writer != expectation.writer);
                    expectations.push(expectation.clone());
                }
                ExpectationState::Met => {}
            }
            standing != ExpectationState::Unmet
        };
        let met = self.unmet.extract_if(.., is_met).collect();
        if self.unmet.is_empty() {
            self.unmet.shrink_to(8);
        }
        met
    }

    /// Takes out the expectations of writes that came before the latest list began, and so are in it.
    pub fn take_listed(&mut self, lists_begun: u64) -> Vec<Expectation> {
        self.reconsider_all();
        self.unmet
            .extract_if(.., |expectation| expectation.lists_begun < lists_begun)
            .collect()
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
        let known: HashSet<_> = other
            .unmet
            .iter()
            .map(|expectation| (expectation.writer, &expectation.name))
            .collect();
        self.unmet
            .iter()
            .filter(|expectation| !known.contains(&(expectation.writer, &expectation.name)))
            .cloned()
            .collect()
    }

    /// The expectations within a selection, for an informer that takes over this one's objects there.
    pub fn within(&self, selection: &Selection, lists_begun: u64) -> Self {
        let all = self.met_for_now.values().flatten().chain(&self.unmet);
        let within = all.filter(|expectation| selection.may_include(expectation.name.path()));
        Self {
            unmet: within
                .map(|expectation| Expectation {
                    lists_begun,
                    ..expectation.clone()
                })
                .collect(),
            ..Self::default()
        }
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
