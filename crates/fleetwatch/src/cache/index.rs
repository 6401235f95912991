//! Indexes: values worked out once per object, so that reads and wakes need not decode it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use smallvec::SmallVec;

use crate::{
    Cause, Error, Kind, Result, View,
    object::{Record, Spelling, is_metadata_only},
    selector::field_value,
    types::error::describe_panic,
    util::digest::digest,
};

/// A way to look up the objects of a kind by values of your choice. Declare it as a `static`.
///
/// It is built on first use and kept up to date from then on. A read through it is woken only by
/// objects that have or had the value read. An object for which the function cannot run, because it
/// does not decode as `V`, fails every read through the index, since it may belong to any of them.
///
/// ```
/// use fleetwatch::{Index, k8s_openapi::api::core::v1::Pod};
///
/// static BY_NODE: Index<Pod> = Index::new(|pod| pod.spec.iter().filter_map(|spec| spec.node_name.clone()).collect());
/// ```
pub struct Index<V> {
    values: fn(&V) -> Vec<String>,
}

impl<V: View> Index<V> {
    /// An index under which each object appears once for each value that `values` returns.
    pub const fn new(values: fn(&V) -> Vec<String>) -> Self {
        Self { values }
    }
}

pub(crate) trait UserIndex: Sync {
    fn kind(&self) -> Kind;
    fn metadata_only(&self) -> bool;
    fn values(&self, record: &Record, json: &[u8]) -> Result<Vec<String>>;
}

impl<V: View> UserIndex for Index<V> {
    fn kind(&self) -> Kind {
        Kind::of::<V::Kind>()
    }

    fn metadata_only(&self) -> bool {
        is_metadata_only::<V>()
    }

    fn values(&self, record: &Record, json: &[u8]) -> Result<Vec<String>> {
        let view = record.decode_partly::<V>(json)?;
        catch_unwind(AssertUnwindSafe(|| (self.values)(&view))).map_err(|panic| {
            let withheld = record.origin.kind.is_secret();
            record.error(
                Cause::Undecodable,
                "index",
                if withheld {
                    "panicked".into()
                } else {
                    describe_panic(&*panic)
                },
            )
        })
    }
}

/// A digest that stands for one fact about an object, such as "is in namespace a".
pub(crate) type TermHash = u64;

#[derive(Hash)]
pub(crate) enum IndexTerm<'a> {
    Exists,
    InNamespace(&'a str),
    HasLabel(&'a str),
    Label(&'a str, &'a str),
    Indexed(u64, &'a str),
    Unindexable(u64),
    /// True of no object.
    Never,
}

impl IndexTerm<'_> {
    pub fn tag(&self) -> TermHash {
        digest(self)
    }
}

#[derive(Clone)]
pub(crate) enum Indexer {
    Field(Arc<str>),
    User(&'static dyn UserIndex),
}

impl Indexer {
    pub fn id(&self) -> u64 {
        match self {
            Self::Field(path) => digest(path),
            Self::User(index) => digest(std::ptr::from_ref(*index).addr()),
        }
    }

    pub fn metadata_only(&self) -> bool {
        match self {
            Self::Field(path) => path.starts_with("metadata."),
            Self::User(index) => index.metadata_only(),
        }
    }
}

impl PartialEq for Indexer {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

/// A record with what the indexers made of it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub record: Arc<Record>,
    pub tags: SmallVec<[TermHash; 2]>,
    /// Why its labels or one of its index values are unknown.
    pub fault: Option<Error>,
}

impl Entry {
    pub fn new(record: Arc<Record>, indexers: &[Indexer]) -> Self {
        let fault = record
            .labels()
            .is_none()
            .then(|| record.decode::<()>().err())
            .flatten();
        let mut entry = Self {
            record,
            tags: SmallVec::new(),
            fault,
        };
        entry.index(indexers);
        entry
    }

    pub fn index(&mut self, indexers: &[Indexer]) {
        let origin = &self.record.origin;
        let mut json = None;
        for indexer in indexers
            .iter()
            .filter(|indexer| !origin.scope.metadata_only || indexer.metadata_only())
        {
            if matches!(indexer, Indexer::Field(path) if &**path == "metadata.name") {
                self.tags
                    .push(IndexTerm::Indexed(indexer.id(), self.record.name()).tag());
                continue;
            }
            let (id, json) = (
                indexer.id(),
                &*json.get_or_insert_with(|| self.record.pooled_json()),
            );
            match indexer {
                Indexer::Field(path) => {
                    let value = field_value(&origin.kind, json, path);
                    self.tags.push(IndexTerm::Indexed(id, &value).tag());
                    if value.is_empty()
                        && let Err(problem) = Spelling::of(&origin.kind).check_path(json, path)
                    {
                        self.tags.push(IndexTerm::Unindexable(id).tag());
                        self.fault = Some(self.record.error(Cause::Invalid, "select", problem));
                    }
                }
                Indexer::User(index) => match index.values(&self.record, json) {
                    Ok(values) => self.tags.extend(
                        values
                            .iter()
                            .map(|value| IndexTerm::Indexed(id, value).tag()),
                    ),
                    Err(error) => {
                        self.tags.push(IndexTerm::Unindexable(id).tag());
                        self.fault = Some(error);
                    }
                },
            }
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record
            .labels()
            .into_iter()
            .flat_map(|labels| labels.iter())
    }

    /// The tags to look it up by: its namespace, its index values and, if asked for, its labels.
    pub fn lookup_tags(&self, with_labels: bool) -> impl Iterator<Item = TermHash> {
        let labels = with_labels.then(|| {
            self.labels()
                .map(|(key, value)| IndexTerm::Label(key, value).tag())
        });
        let namespace = self
            .record
            .namespace()
            .map(|namespace| IndexTerm::InNamespace(namespace).tag());
        namespace
            .into_iter()
            .chain(self.tags.iter().copied())
            .chain(labels.into_iter().flatten())
    }
}

/// What one new indexer makes of each record, worked out without the kind's lock.
#[derive(Default)]
pub(crate) struct IndexValues(foldhash::HashMap<usize, Entry>);

impl IndexValues {
    pub fn add(&mut self, record: Arc<Record>, indexer: &Indexer) {
        // The entry keeps the record alive, so no other can get its address.
        self.0.insert(
            Arc::as_ptr(&record).addr(),
            Entry::new(record, std::slice::from_ref(indexer)),
        );
    }

    /// Indexes an entry, and decodes it only if it has arrived since.
    pub fn extend(&self, entry: &mut Entry, indexer: &Indexer) {
        let Some(known) = self.0.get(&Arc::as_ptr(&entry.record).addr()) else {
            return entry.index(std::slice::from_ref(indexer));
        };
        entry.tags.extend_from_slice(&known.tags);
        if known.fault.is_some() {
            entry.fault.clone_from(&known.fault);
        }
    }
}
