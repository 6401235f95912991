//! A naive API server for one kind: a log of every change, and the objects that it adds up to.

use std::{cell::RefCell, sync::Arc};

use foldhash::HashMap;

use crate::{
    ClusterName, Kind, ObjectName,
    k8s_openapi::api::core::v1::ConfigMap,
    object::{Compressors, Origin, Record, Scope, WireObject},
};

/// Few, so that actors keep meeting at the same objects.
pub const NAMESPACES: usize = 3;
const NAMES: usize = 2;
pub const PLACES: usize = NAMESPACES * NAMES;
const PATHS: [&str; PLACES] = ["n0/a", "n0/b", "n1/a", "n1/b", "n2/a", "n2/b"];
const DIGITS: [&str; 3] = ["0", "1", "2"];
/// This color is sent as a number, which no view or index of colors can decode.
pub const BROKEN_COLOR: u8 = 2;

/// A namespace and name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place(pub usize);

impl Place {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..PLACES).map(Self)
    }

    pub fn path(self) -> &'static str {
        PATHS[self.0]
    }

    pub fn namespace(self) -> &'static str {
        &self.path()[..2]
    }

    pub fn name(self) -> &'static str {
        &self.path()[3..]
    }

    pub fn object_name(self) -> ObjectName {
        ObjectName::from_path(self.path())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Content {
    /// A label.
    pub tier: Option<u8>,
    /// A field that has an index and a view.
    pub color: u8,
    /// The status.
    pub ready: bool,
}

impl Content {
    /// Changes one field, though perhaps to the value that it has.
    pub fn changed(mut self, random: &mut fastrand::Rng) -> Self {
        match random.u8(..16) {
            0..6 => self.tier = Some(random.u8(..3)).filter(|tier| *tier < 2),
            6..12 => self.color = random.u8(..2),
            12 => self.color = BROKEN_COLOR,
            _ => self.ready = random.bool(),
        }
        self
    }
}

/// One state of one object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    pub place: Place,
    pub uid: usize,
    pub version: u64,
    pub content: Content,
    /// Unlike the version, never used again after a restore.
    serial: usize,
}

impl State {
    pub fn is_in(&self, scope: &Scope) -> bool {
        let field = |path: &str| match path {
            "metadata.name" => self.place.name(),
            _ => DIGITS[usize::from(self.content.color)],
        };
        scope
            .namespace
            .as_deref()
            .is_none_or(|namespace| namespace == self.place.namespace())
            && scope.dedicated.as_ref().is_none_or(|selectors| {
                selectors
                    .labels
                    .matches_with(|_| self.content.tier.map(|tier| DIGITS[usize::from(tier)]))
                    && selectors
                        .fields
                        .0
                        .iter()
                        .all(|term| (field(&term.field) == term.value) == term.equal)
            })
    }

    fn json(&self, metadata_only: bool) -> String {
        let Self {
            place,
            uid,
            version,
            content: Content { tier, color, ready },
            ..
        } = *self;
        let labels = tier
            .map(|tier| format!(r#","labels":{{"tier":"{tier}"}}"#))
            .unwrap_or_default();
        let quote = if color == BROKEN_COLOR { "" } else { "\"" };
        let rest = format!(r#","data":{{"color":{quote}{color}{quote}}},"status":{ready}"#);
        format!(
            r#"{{"metadata":{{"namespace":"{}","name":"{}","uid":"{uid}","resourceVersion":"{version}"{labels}}}{}}}"#,
            place.namespace(),
            place.name(),
            if metadata_only { "" } else { &rest },
        )
    }
}

pub type Objects = [Option<State>; PLACES];

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub version: u64,
    pub place: Place,
    pub old: Option<State>,
    pub new: Option<State>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Full,
    NamespacesOnly,
    Forbidden,
    /// The kind's definition has been deleted, and its objects with it.
    NotServed,
}

pub struct Server {
    pub objects: Objects,
    pub log: Vec<Change>,
    pub version: u64,
    /// A watch cannot start before this version.
    pub compacted: u64,
    pub restores: u32,
    pub access: Access,
    pub can_stream: bool,
    serials: usize,
    origins: [Arc<Origin>; 2],
    /// Each state is put on the wire once, whole or as metadata, and then known by its address.
    records: RefCell<HashMap<(usize, bool), Arc<Record>>>,
    states: RefCell<HashMap<usize, State>>,
}

impl Server {
    pub fn new(can_stream: bool) -> Self {
        // The compressor of Secrets trains no dictionary, which would take longer than all the rest.
        let compressor = Compressors::default().of(&Kind::new("v1", "Secret"));
        let origins = [false, true].map(|metadata_only| {
            let (kind, scope) = (
                Kind::of::<ConfigMap>(),
                Scope {
                    metadata_only,
                    ..Scope::default()
                },
            );
            Arc::new(Origin {
                cluster: ClusterName::home(),
                client: 0,
                kind,
                scope,
                compressor: compressor.clone(),
                pools: Arc::default(),
            })
        });
        Self {
            objects: Objects::default(),
            log: Vec::new(),
            // Soon the versions grow by a digit.
            version: 95,
            compacted: 0,
            restores: 0,
            access: Access::Full,
            can_stream,
            serials: 0,
            origins,
            records: RefCell::default(),
            states: RefCell::default(),
        }
    }

    /// Creates, updates or, without content, deletes.
    pub fn write(&mut self, place: Place, content: Option<Content>) -> Change {
        self.version += 1;
        self.serials += 1;
        let (old, version, serial) = (self.objects[place.0], self.version, self.serials);
        let uid = old.map_or(serial, |old| old.uid);
        let new = content.map(|content| State {
            place,
            uid,
            version,
            content,
            serial,
        });
        let change = Change {
            version,
            place,
            old,
            new,
        };
        self.objects[place.0] = new;
        self.log.push(change);
        change
    }

    /// Goes back to a backup, and will use the versions since then again.
    pub fn restore(&mut self, version: u64) {
        while let Some(change) = self.log.pop_if(|change| change.version > version) {
            self.objects[change.place.0] = change.old;
        }
        (self.version, self.compacted) = (version, self.compacted.min(version));
        self.restores += 1;
    }

    /// The status code with which a list or watch is refused.
    pub fn refuses(&self, scope: &Scope) -> Option<u16> {
        match self.access {
            Access::Full => None,
            Access::NamespacesOnly => scope.namespace.is_none().then_some(403),
            Access::Forbidden => Some(403),
            Access::NotServed => Some(404),
        }
    }

    pub fn list(&self, scope: &Scope) -> Objects {
        self.objects
            .map(|state| state.filter(|state| state.is_in(scope)))
    }

    /// The first change after a version, as a watch of this scope sees it.
    pub fn next_change(&self, scope: &Scope, after: u64) -> Option<Change> {
        let visible = |state: Option<State>| state.filter(|state| state.is_in(scope));
        self.log[self.log.partition_point(|change| change.version <= after)..]
            .iter()
            .map(|change| Change {
                old: visible(change.old),
                new: visible(change.new),
                ..*change
            })
            .find(|change| change.old.is_some() || change.new.is_some())
    }

    pub fn record(&self, state: &State, metadata_only: bool) -> Arc<Record> {
        let send = || {
            let origin = &self.origins[usize::from(metadata_only)];
            let record = WireObject::parse(state.json(metadata_only).as_bytes())
                .unwrap()
                .into_record(origin);
            self.states
                .borrow_mut()
                .insert(Arc::as_ptr(&record).addr(), *state);
            record
        };
        self.records
            .borrow_mut()
            .entry((state.serial, metadata_only))
            .or_insert_with(send)
            .clone()
    }

    pub fn state_of(&self, record: &Arc<Record>) -> State {
        self.states.borrow()[&Arc::as_ptr(record).addr()]
    }

    pub fn states_of<'a>(&self, records: impl IntoIterator<Item = &'a Arc<Record>>) -> Objects {
        let mut objects = Objects::default();
        for state in records.into_iter().map(|record| self.state_of(record)) {
            assert_eq!(
                objects[state.place.0].replace(state),
                None,
                "an object was found twice"
            );
        }
        objects
    }

    pub fn records_held_elsewhere(&self) -> usize {
        self.records
            .borrow()
            .values()
            .filter(|record| Arc::strong_count(record) > 1)
            .count()
    }
}
