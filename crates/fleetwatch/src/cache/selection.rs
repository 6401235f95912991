//! Which objects a read is about.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use smallvec::{SmallVec, smallvec};

use super::index::{Entry, IndexTerm, Indexer, TermHash};
use crate::{LabelSelector, ObjectName, object::Scope};

pub(super) type AnyOf = SmallVec<[TermHash; 2]>;

/// A scope, which decides the informer, and what is then filtered locally.
#[derive(Clone, Default, Hash, PartialEq)]
pub(crate) struct Selection {
    pub scope: Scope,
    pub name: Option<ObjectName>,
    pub criteria: Option<Arc<Criteria>>,
}

#[derive(Clone, Default, Hash, PartialEq)]
pub(crate) struct Criteria {
    pub labels: LabelSelector,
    pub terms: Vec<IndexRequirement>,
    pub only_terminating: bool,
}

/// An index must, or must not, give a value.
#[derive(Clone, PartialEq)]
pub(crate) struct IndexRequirement {
    pub indexer: Indexer,
    tag: TermHash,
    wanted: bool,
}

/// The tag covers the indexer.
impl Hash for IndexRequirement {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.tag, self.wanted).hash(state);
    }
}

impl IndexRequirement {
    pub fn new(indexer: Indexer, value: &str, wanted: bool) -> Self {
        Self {
            tag: IndexTerm::Indexed(indexer.id(), value).tag(),
            indexer,
            wanted,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    No,
    /// The object is too damaged to tell. It counts as selected, and fails the read.
    Unknown,
    Yes,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

impl Selection {
    pub fn narrowed(mut self, narrow: impl FnOnce(&mut Criteria)) -> Self {
        narrow(Arc::make_mut(self.criteria.get_or_insert_default()));
        self
    }

    pub fn named(&self, name: &ObjectName) -> Self {
        Self {
            name: Some(name.clone()),
            ..self.clone()
        }
    }

    pub fn named_in_any_namespace(&self, name: &str) -> Self {
        let term = IndexRequirement::new(Indexer::Field("metadata.name".into()), name, true);
        self.clone().narrowed(|criteria| criteria.terms.push(term))
    }

    /// Whether an object of this name could be selected, whatever its content.
    pub fn may_include(&self, path: &str) -> bool {
        self.name.as_ref().is_none_or(|name| name.path() == path)
            && self
                .scope
                .covers_namespace(crate::types::name::split_path(path).0)
    }

    /// The value that it wants of an index, if it has no name and no other criteria.
    pub fn only_tag(&self) -> Option<TermHash> {
        let criteria = self.criteria.as_deref().filter(|_| self.name.is_none())?;
        match &*criteria.terms {
            [term] if term.wanted && criteria.labels.is_empty() => Some(term.tag),
            _ => None,
        }
    }

    /// With another [`only_tag`](Self::only_tag).
    pub fn with_tag(self, tag: TermHash) -> Self {
        self.narrowed(|criteria| {
            for term in &mut criteria.terms {
                term.tag = tag;
            }
        })
    }

    pub fn matches(&self, entry: &Entry) -> Match {
        self.matches_with_tag(entry, None)
    }

    /// As it would [`with_tag`](Self::with_tag), if one is given.
    pub fn matches_with_tag(&self, entry: &Entry, tag: Option<TermHash>) -> Match {
        if !self.may_include(entry.record.path()) {
            return Match::No;
        }
        let Some(criteria) = &self.criteria else {
            return Match::Yes;
        };
        let labels = match entry.record.labels() {
            Some(labels) => criteria.labels.matches_with(|key| labels.get(key)).into(),
            None if criteria.labels.is_empty() => Match::Yes,
            None => Match::Unknown,
        };
        let terms = criteria.terms.iter().map(|term| {
            let unknown = entry.fault.is_some()
                && entry
                    .tags
                    .contains(&IndexTerm::Unindexable(term.indexer.id()).tag());
            if unknown {
                Match::Unknown
            } else {
                (entry.tags.contains(&tag.unwrap_or(term.tag)) == term.wanted).into()
            }
        });
        terms.fold(
            labels.min((!criteria.only_terminating || entry.record.deleting).into()),
            Match::min,
        )
    }

    /// Sets of tags. Every undamaged match has one of each set among its [`Entry::lookup_tags`].
    pub fn lookup_tags(&self) -> impl Iterator<Item = AnyOf> {
        let criteria = self.criteria.iter().flat_map(|criteria| {
            let labels = criteria.labels.required().filter_map(|(key, values)| {
                Some(
                    values?
                        .iter()
                        .map(|value| IndexTerm::Label(key, value).tag())
                        .collect(),
                )
            });
            let terms = criteria.terms.iter().filter(|term| term.wanted);
            terms.map(|term| smallvec![term.tag]).chain(labels)
        });
        let namespace = self.scope.namespace.iter();
        criteria
            .chain(namespace.map(|namespace| smallvec![IndexTerm::InNamespace(namespace).tag()]))
    }

    /// The label keys that every match carries, with any of several values.
    pub fn required_label_keys(&self) -> impl Iterator<Item = &str> {
        let required = self
            .criteria
            .iter()
            .flat_map(|criteria| criteria.labels.required());
        required.filter_map(|(key, value)| value.is_none().then_some(key))
    }

    /// The indexes that it relies on.
    pub fn indexers(&self) -> impl Iterator<Item = &super::index::Indexer> {
        self.criteria
            .iter()
            .flat_map(|criteria| &criteria.terms)
            .map(|term| &term.indexer)
    }
}
