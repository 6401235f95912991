//! Describing a read: the kind, the view, and which objects.

use std::{any::TypeId, marker::PhantomData, sync::Arc};

use kube::api::DynamicObject;

use super::{
    filter::ChangeFilter,
    index::{Indexer, UserIndex},
    selection::{Criteria, IndexRequirement, Selection},
};
use crate::{
    Cause, Error, Kind, LabelSelector, Labels, Metadata, ObjectName, Readable, Result, View,
    object::{Scope, ServerSelectors, is_metadata_only},
    selector::{FieldSelector, FieldTerm},
    types::namespace::check_namespace,
};

/// Which objects of a kind to follow, seen as `V`: for informer handles, explicit watches, warm
/// reads and a controller's own objects.
///
/// A mistake in it, such as a bad selector, is reported where it is used.
#[must_use]
pub struct Query<V> {
    pub(crate) spec: ReadSpec,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Query<V> {
    /// All objects of the view's kind, in all namespaces.
    pub fn all() -> Self {
        Self {
            spec: ReadSpec::typed::<V>(),
            view: PhantomData,
        }
    }
}

impl<V: Readable> Query<V> {
    /// All objects of a kind chosen at run time. `V` may be `DynamicObject`, [`Metadata`], [`Labels`]
    /// or any struct that serves as a view.
    pub fn dynamic(kind: &Kind) -> Self {
        Self {
            spec: ReadSpec::dynamic::<V>(kind),
            view: PhantomData,
        }
    }
}

impl<V> Clone for Query<V> {
    fn clone(&self) -> Self {
        Self {
            spec: self.spec.clone(),
            view: PhantomData,
        }
    }
}

/// The methods that narrow a read, for each builder that has a `spec`.
macro_rules! narrowing_methods {
    () => {
        /// Only this namespace. Only it is watched, and only rights in it are needed. `None` changes nothing.
        pub fn namespace<Form>(mut self, namespace: impl crate::IntoNamespace<Form>) -> Self {
            self.spec.namespace = namespace.into_namespace().or(self.spec.namespace);
            self
        }

        /// Only objects that match a label selector, given as text, as a map of labels, or in
        /// [another form](crate::IntoSelector). Several calls must all match.
        pub fn matching<Form>(mut self, selector: impl crate::IntoSelector<Form>) -> Self {
            self.spec.add_labels(selector.into_selector());
            self
        }

        /// Only objects that match a field selector, such as `spec.nodeName=a,status.phase!=Failed`.
        /// Any path works, unless the read is `dedicated` and the server judges.
        pub fn fields(mut self, selector: impl AsRef<str>) -> Self {
            self.spec.add_fields(selector.as_ref());
            self
        }

        /// Only objects that have this value in an index.
        pub fn indexed<I: crate::View>(
            mut self,
            index: &'static crate::Index<I>,
            value: impl AsRef<str>,
        ) -> Self {
            self.spec.add_index(index, value.as_ref());
            self
        }

        /// Sends the selectors to the server, on a watch that serves no other read. Nothing else of
        /// the kind is cached for it, but each distinct selector costs a watch.
        pub fn dedicated(mut self) -> Self {
            self.spec.dedicated = true;
            self
        }
    };
}
pub(crate) use narrowing_methods;

impl<V> Query<V> {
    narrowing_methods!();
}

#[derive(Clone)]
pub(crate) struct ReadSpec {
    pub kind: Kind,
    pub filter: ChangeFilter,
    pub namespace: Option<Arc<str>>,
    pub name: Option<String>,
    pub dedicated: bool,
    metadata_only: bool,
    labels: LabelSelector,
    fields: FieldSelector,
    terms: Vec<IndexRequirement>,
    mistake: Option<Error>,
}

impl ReadSpec {
    pub fn typed<V: View>() -> Self {
        let filter = if is::<V, V::Kind>() {
            ChangeFilter::Whole
        } else {
            ChangeFilter::view::<V>()
        };
        Self::new(Kind::of::<V::Kind>(), filter, is_metadata_only::<V>())
    }

    pub fn dynamic<V: Readable>(kind: &Kind) -> Self {
        let whole = is::<V, DynamicObject>() || is::<V, serde_json::Value>();
        let filter = if whole {
            ChangeFilter::Whole
        } else {
            ChangeFilter::view::<V>()
        };
        Self::new(
            kind.clone(),
            filter,
            is::<V, Metadata>() || is::<V, Labels>(),
        )
    }

    fn new(kind: Kind, filter: ChangeFilter, metadata_only: bool) -> Self {
        Self {
            kind,
            filter,
            namespace: None,
            name: None,
            dedicated: false,
            metadata_only,
            labels: LabelSelector::default(),
            fields: FieldSelector::default(),
            terms: Vec::new(),
            mistake: None,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.filter == ChangeFilter::Whole
    }

    pub fn add_labels(&mut self, selector: Result<LabelSelector>) {
        match selector {
            Ok(selector) => self.labels = std::mem::take(&mut self.labels).and(selector),
            Err(error) => self.mistake = Some(error),
        }
    }

    pub fn add_fields(&mut self, selector: &str) {
        match FieldSelector::parse(selector) {
            Ok(selector) => self.fields = std::mem::take(&mut self.fields).and(selector),
            Err(error) => self.mistake = Some(error),
        }
    }

    pub fn add_index(&mut self, index: &'static dyn UserIndex, value: &str) {
        if index.kind() != self.kind {
            self.mistake = Some(Error::new(
                Cause::Invalid,
                format!("the index is one of {}", index.kind()),
            ));
        }
        self.terms
            .push(IndexRequirement::new(Indexer::User(index), value, true));
    }

    pub fn invalid(&self, problem: &str) -> Error {
        self.with_context(Error::new(Cause::Invalid, problem))
    }

    fn with_context(&self, error: Error) -> Error {
        error.doing("read", &self.kind, self.name.clone())
    }

    pub fn selection(&self) -> Result<Selection> {
        if let Some(mistake) = &self.mistake {
            return Err(self.with_context(mistake.clone()));
        }
        check_namespace(self.namespace.as_deref()).map_err(|error| self.with_context(error))?;
        if self.namespace.is_some() && self.kind.route().is_some_and(|route| !route.namespaced) {
            return Err(self.invalid("this kind has no namespaces"));
        }
        let mut criteria = Criteria {
            terms: self.terms.clone(),
            ..Criteria::default()
        };
        let dedicated = if self.dedicated {
            let name = self
                .name
                .as_deref()
                .map(FieldSelector::name)
                .unwrap_or_default();
            Some(Arc::new(ServerSelectors {
                labels: self.labels.clone(),
                fields: self.fields.clone().and(name),
            }))
        } else {
            let local = |term: &FieldTerm| {
                IndexRequirement::new(Indexer::Field(term.field.clone()), &term.value, term.equal)
            };
            criteria.terms.extend(self.fields.0.iter().map(local));
            criteria.labels = self.labels.clone();
            None
        };
        let metadata_only = self.metadata_only
            && criteria
                .terms
                .iter()
                .all(|term| term.indexer.metadata_only());
        Ok(Selection {
            scope: Scope {
                namespace: self.namespace.clone(),
                dedicated,
                metadata_only,
            },
            name: self.name.as_deref().map(|name| match &self.namespace {
                Some(namespace) => ObjectName::namespaced(namespace, name),
                None => ObjectName::cluster_scoped(name),
            }),
            criteria: (criteria != Criteria::default()).then(|| Arc::new(criteria)),
        })
    }
}

fn is<A: 'static, B: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<B>()
}
