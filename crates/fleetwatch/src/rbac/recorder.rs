//! Collects what managers set out to do, and works out the rights for it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
    sync::Arc,
};

use parking_lot::Mutex;

use super::rules::{Place, Right, Rules};
use crate::{
    Error, Kind, Result,
    types::{
        kind::Route,
        permission_log::{Need, Target},
    },
};

/// An informer gets an object now and then, to check its cache.
pub(crate) const WATCH: &[&str] = &["get", "list", "watch"];

/// Records the rights that managers need. Give it to [`Manager::record_rights`](crate::Manager::record_rights).
///
/// It goes by what the code asks for, and not by the requests that happen to follow: a set needs `delete` before it
/// has pruned anything. It slows the manager, and so is for tests. Clones share what is recorded.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Recorded>>);

#[derive(Default)]
struct Recorded {
    intents: HashSet<Intent>,
    /// What calls past the context have needed.
    raw: BTreeSet<Right>,
    routes: HashMap<Kind, Route>,
    /// The namespaces that some run has taken from its key or from an object.
    variable: HashSet<String>,
}

/// What some code does to objects of one kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Intent {
    pub in_members: bool,
    pub kind: Kind,
    pub part: Part,
    pub namespace: Namespace,
    pub name: Option<String>,
    pub verbs: &'static [&'static str],
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Object,
    Subresource(String),
    /// The Events about the objects.
    Events,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Namespace {
    /// All of them, one that could have been any other, or none for a kind that has none.
    Any,
    Own,
    Fixed(String),
}

impl Namespace {
    /// For one that the code names itself.
    pub fn constant(namespace: Option<&str>, own: &str) -> Self {
        match namespace {
            None => Self::Any,
            Some(namespace) if namespace == own => Self::Own,
            Some(namespace) => Self::Fixed(namespace.into()),
        }
    }

    /// A run may find a `variable` one again in what an earlier run stored. Kubernetes' own are everywhere.
    fn place(&self, variable: &HashSet<String>) -> Place {
        match self {
            Self::Any => Place::EveryNamespace,
            Self::Fixed(name) if variable.contains(name) && !name.starts_with("kube-") => {
                Place::EveryNamespace
            }
            Self::Own => Place::OwnNamespace,
            Self::Fixed(name) => Place::Namespace(name.clone()),
        }
    }
}

impl Recorder {
    /// The rights needed so far. It fails if a kind was chosen at run time and no cluster served it, since the
    /// name of its resource is then unknown.
    pub fn rules(&self) -> Result<Rules> {
        let recorded = self.0.lock();
        let mut rights = recorded.raw.clone();
        for intent in &recorded.intents {
            let kind = &intent.kind;
            let route = kind.route().or(recorded.routes.get(kind)).ok_or_else(|| {
                Error::config(format!("no cluster served {kind:?}, so its resource is unknown; install its CRD in the test"))
            })?;
            let (group, resource) = match &intent.part {
                Part::Object => (kind.group(), route.plural.to_string()),
                Part::Subresource(name) => (kind.group(), format!("{}/{name}", route.plural)),
                Part::Events => ("events.k8s.io", "events".into()),
            };
            let place = match (route.namespaced, &intent.part) {
                (true, _) => intent.namespace.place(&recorded.variable),
                (false, Part::Events) => Place::Namespace("default".into()),
                (false, _) => Place::Cluster,
            };
            rights.extend(intent.verbs.iter().map(|verb| Right {
                in_members: intent.in_members,
                place: place.clone(),
                target: Target::Resource {
                    group: group.into(),
                    resource: resource.clone(),
                },
                verb: (*verb).into(),
                name: intent.name.clone(),
            }));
        }
        Ok(Rules(rights))
    }

    /// Counts what is done in this namespace as done in any. It is for one that the operator takes from a flag, which
    /// cannot be told from one that is written in its code.
    pub fn stands_for_any(&self, namespace: &str) {
        self.0.lock().variable.insert(namespace.into());
    }

    pub(crate) fn note(&self, intent: Intent) {
        self.0.lock().intents.insert(intent);
    }

    pub(crate) fn note_route(&self, kind: &Kind, route: &Route) {
        self.0.lock().routes.insert(kind.clone(), route.clone());
    }

    /// Nothing shows where such a call's namespace came from, so only the manager's own counts as fixed.
    pub(crate) fn note_raw(&self, in_members: bool, need: &Need, own_namespace: &str) {
        let place = match &need.namespace {
            None => Place::Cluster,
            Some(namespace) if namespace == own_namespace => Place::OwnNamespace,
            Some(_) => Place::EveryNamespace,
        };
        self.0
            .lock()
            .raw
            .extend(need.verbs.iter().map(|verb| Right {
                in_members,
                place: place.clone(),
                target: need.target.clone(),
                verb: (*verb).into(),
                name: None,
            }));
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}
