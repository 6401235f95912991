//! The part of a kind that one informer lists and watches.

use std::{fmt, sync::Arc};

use crate::selector::{FieldSelector, LabelSelector};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    /// `None` is all namespaces, or a kind that has none.
    pub namespace: Option<Arc<str>>,
    /// Present for a dedicated informer, which serves no other scope.
    pub dedicated: Option<Arc<ServerSelectors>>,
    pub metadata_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ServerSelectors {
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

impl Scope {
    pub fn covers_namespace(&self, namespace: Option<&str>) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == namespace
    }

    /// Every scope whose informer holds all that a read of this one may see (G3), narrowest first.
    pub fn with_wider(&self) -> impl Iterator<Item = Self> {
        [(false, false), (false, true), (true, false), (true, true)]
            .into_iter()
            .filter(|&(all, whole)| {
                let widens = (!all || self.namespace.is_some()) && (!whole || self.metadata_only);
                widens && (self.dedicated.is_none() || !(all || whole))
            })
            .map(|(all, whole)| Self {
                namespace: if all { None } else { self.namespace.clone() },
                dedicated: self.dedicated.clone(),
                metadata_only: self.metadata_only && !whole,
            })
    }

    /// Serves only to learn when the kind arrives. No object has this name, so nothing is cached then.
    pub fn of_nothing() -> Self {
        let selectors = ServerSelectors {
            fields: FieldSelector::name("."),
            ..ServerSelectors::default()
        };
        Self {
            namespace: None,
            dedicated: Some(Arc::new(selectors)),
            metadata_only: true,
        }
    }

    pub fn is_of_nothing(&self) -> bool {
        self.dedicated.is_some() && self.namespace.is_none() && *self == Self::of_nothing()
    }

    /// How an error names the objects of this scope.
    pub fn objects(&self) -> Option<String> {
        self.namespace
            .as_ref()
            .map(|namespace| format!("{namespace}/*"))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_of_nothing() {
            return f.write_str("only to see when the kind is served");
        }
        match &self.namespace {
            Some(namespace) => write!(f, "namespace {namespace}")?,
            None => f.write_str("whole cluster")?,
        }
        if let Some(selectors) = &self.dedicated {
            write!(
                f,
                ", dedicated to labels [{}] and fields [{}]",
                selectors.labels, selectors.fields
            )?;
        }
        if self.metadata_only {
            f.write_str(", metadata only")
        } else {
            Ok(())
        }
    }
}
