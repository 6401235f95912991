//! The names of clusters and objects.

use std::fmt;

// It is one word where an `Arc<str>` is two, and each key and dependency holds several names.
use arcstr::ArcStr;
use sha2::{Digest, Sha256};

use crate::Kind;

/// The name of a cluster: a member of the fleet, or the home cluster that the process belongs to.
///
/// A name made from text is a member's, so an empty one never stands for the home cluster.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClusterName(Option<ArcStr>);

impl ClusterName {
    /// The home cluster, which is also the hub of a fleet.
    pub fn home() -> Self {
        Self(None)
    }

    /// Whether this is the home cluster.
    pub fn is_home(&self) -> bool {
        self.0.is_none()
    }

    /// The member's name. It is empty for the home cluster.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

impl From<&str> for ClusterName {
    fn from(name: &str) -> Self {
        Self(Some(name.into()))
    }
}

impl From<String> for ClusterName {
    fn from(name: String) -> Self {
        Self(Some(name.into()))
    }
}

impl From<&Self> for ClusterName {
    fn from(name: &Self) -> Self {
        name.clone()
    }
}

impl fmt::Debug for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClusterName").field(&self.as_str()).finish()
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.is_home() {
            "(home)"
        } else {
            self.as_str()
        })
    }
}

/// An object's name, with its namespace if it has one. It prints as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName(ArcStr);

impl ObjectName {
    /// The name of an object in a namespace.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        Self::from_path(&path_of(Some(namespace), name))
    }

    /// The name of an object that has no namespace.
    pub fn cluster_scoped(name: &str) -> Self {
        Self::from_path(name)
    }

    /// The namespace, if the object has one.
    pub fn namespace(&self) -> Option<&str> {
        split_path(&self.0).0
    }

    /// The name alone.
    pub fn name(&self) -> &str {
        split_path(&self.0).1
    }

    pub(crate) fn from_path(path: &str) -> Self {
        Self(path.into())
    }

    /// Whether it has a clone.
    pub(crate) fn is_shared(&self) -> bool {
        ArcStr::strong_count(&self.0) != Some(1)
    }

    pub(crate) fn path(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub(crate) fn path_of(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => [namespace, name].join("/"),
        None => name.to_owned(),
    }
}

pub(crate) fn split_path(path: &str) -> (Option<&str>, &str) {
    path.split_once('/')
        .map_or((None, path), |(namespace, name)| (Some(namespace), name))
}

/// Where an object lives: its cluster, kind and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ObjectRef {
    /// The cluster that stores it.
    pub cluster: ClusterName,
    /// Its kind.
    pub kind: Kind,
    /// Its namespace and name.
    pub name: ObjectName,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)?;
        if self.cluster.is_home() {
            Ok(())
        } else {
            write!(f, " in {}", self.cluster)
        }
    }
}

/// The first 12 bytes of the SHA-256 of the parts, each followed by a NUL, in hexadecimal.
pub(crate) fn stored_hash(parts: &[&str]) -> String {
    let digest = parts
        .iter()
        .fold(Sha256::new(), |state, part| {
            state.chain_update(part).chain_update([0])
        })
        .finalize();
    let leading = digest[..12]
        .iter()
        .fold(0_u128, |number, byte| number << 8 | u128::from(*byte));
    format!("{leading:024x}")
}

/// Names of managers and controllers are DNS labels, because they become parts of other names.
pub(crate) fn is_dns_label(name: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 63
        && name.starts_with(edge)
        && name.ends_with(edge)
        && name.chars().all(|c| edge(c) || c == '-')
}
