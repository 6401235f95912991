//! Keys: what a controller runs once for.

use std::fmt;

use crate::{ClusterName, ObjectName, util::log_limit::Subject};

/// What one run is about: a cluster, and an object unless the controller runs per cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub(crate) cluster: ClusterName,
    pub(crate) object: Option<ObjectName>,
}

impl Key {
    /// The cluster that the run reads and writes unless it names another.
    pub fn cluster(&self) -> &ClusterName {
        &self.cluster
    }

    /// The object that the run is for.
    pub fn object(&self) -> Option<&ObjectName> {
        self.object.as_ref()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) if self.cluster.is_home() => object.fmt(f),
            Some(object) => write!(f, "{object} in {}", self.cluster),
            None => self.cluster.fmt(f),
        }
    }
}

impl Subject for Key {
    fn is_named(&self, word: &str) -> bool {
        self.cluster().is_named(word)
            || self
                .object()
                .is_some_and(|object| object.name() == word || object.namespace() == Some(word))
    }
}
