//! Informer handles: the cache for code that is no reconciler.

use std::{marker::PhantomData, sync::Arc};

use super::{
    Changes, Found, Index, InformerStatus, Subscription,
    filter::ChangeFilter,
    index::{Indexer, UserIndex},
    selection::{IndexRequirement, Selection},
};
use crate::{Cause, Error, Kind, Object, ObjectName, Readable, Result, View, object::Reading};

/// Synchronous reads of the objects that a [`Query`](crate::Query) selects, for code such as an HTTP
/// handler. The informer runs for as long as a clone of the handle exists.
///
/// Reads never wait. Until the cache is synced they fail with the reason.
///
/// ```no_run
/// # use fleetwatch::{Handle, k8s_openapi::api::core::v1::Node, prelude::*};
/// # async fn task(handle: Handle) -> Result<()> {
/// let nodes = handle.home().informer(Query::<Labels<Node>>::all())?;
/// nodes.synced().await?;
/// println!("{} nodes", nodes.list()?.len());
/// # Ok(())
/// # }
/// ```
pub struct Informer<V> {
    held: Arc<Subscription>,
    kind: Kind,
    selection: Selection,
    filter: ChangeFilter,
    view: PhantomData<fn() -> V>,
}

impl<V: Readable> Informer<V> {
    pub(crate) fn new(held: Subscription, kind: Kind, filter: ChangeFilter) -> Self {
        Self {
            selection: held.selection(),
            held: Arc::new(held),
            kind,
            filter,
            view: PhantomData,
        }
    }

    /// Waits until the cache is synced, through any failures. It fails only if the cluster leaves
    /// the fleet or the manager stops.
    pub async fn synced(&self) -> Result<()> {
        self.held.synced(false).await
    }

    /// Waits until the cache is synced, or has met a failure, which it returns. The informer keeps trying.
    pub async fn settled(&self) -> Result<()> {
        self.held.synced(true).await
    }

    pub(crate) async fn report_until_synced(&self, report: impl Fn(Error)) -> bool {
        self.held.report_until_synced(report).await
    }

    /// Whether reads are answered now.
    pub fn is_synced(&self) -> bool {
        self.held.sync_state().is_ok()
    }

    /// The state of the informer that serves this handle, unless it has stopped.
    pub fn status(&self) -> Option<InformerStatus> {
        self.held.status()
    }

    /// One object. It fails if that object does not decode.
    pub fn get(&self, name: &ObjectName) -> Result<Option<Object<V>>> {
        self.read(&self.only(name)?)?.next().transpose()
    }

    /// Whether it has an object of this name. Nothing is decoded.
    pub fn contains(&self, name: &ObjectName) -> Result<bool> {
        let found = self.find(&self.only(name)?)?.pop();
        found.map_or(Ok(false), |found| found.decode_error.map_or(Ok(true), Err))
    }

    /// All objects, sorted by namespace and name. It fails if one of them does not decode.
    pub fn list(&self) -> Result<Vec<Object<V>>> {
        self.read_all(&self.selection)
    }

    /// All objects, with an error in the place of each that does not decode.
    pub fn list_each(&self) -> Result<Vec<Result<Object<V>>>> {
        Ok(self.read(&self.selection)?.collect())
    }

    /// The objects that have this value in an index. The first call builds the index.
    pub fn indexed<I: View>(
        &self,
        index: &'static Index<I>,
        value: &str,
    ) -> Result<Vec<Object<V>>> {
        let invalid = |problem: String| {
            Err(Error::new(Cause::Invalid, problem).doing("read", &self.kind, None))
        };
        if index.kind() != self.kind {
            return invalid(format!("the index is one of {}", index.kind()));
        }
        if self.selection.scope.metadata_only && !I::METADATA_ONLY {
            return invalid(
                "the index needs more than the metadata that this informer holds".into(),
            );
        }
        let term = IndexRequirement::new(Indexer::User(index), value, true);
        self.read_all(
            &self
                .selection
                .clone()
                .narrowed(|criteria| criteria.terms.push(term)),
        )
    }

    /// A stream of what the cache holds now, and then of every change to the view.
    pub fn changes(&self) -> Changes<V> {
        Changes::new(
            self.held.cache(),
            self.selection.clone(),
            self.filter.clone(),
        )
    }

    fn only(&self, name: &ObjectName) -> Result<Selection> {
        if let Subscription::Confined(_) = &*self.held {
            self.held.cache().check_watched(name.namespace())?;
        }
        Ok(self.selection.named(name))
    }

    fn find(&self, selection: &Selection) -> Result<Vec<Found>> {
        self.held.finish_read(self.held.read(Some(selection), None))
    }

    /// `collect` would not know the length, since any item may be an error.
    fn read_all(&self, selection: &Selection) -> Result<Vec<Object<V>>> {
        let each = self.read(selection)?;
        let mut all = Vec::with_capacity(each.len());
        for object in each {
            all.push(object?);
        }
        Ok(all)
    }

    fn read(
        &self,
        selection: &Selection,
    ) -> Result<impl ExactSizeIterator<Item = Result<Object<V>>> + use<V>> {
        let found = self.find(selection)?;
        let reading = Reading::of_all(self.filter == ChangeFilter::Whole);
        Ok(found.into_iter().map(move |found| found.decode(reading)))
    }
}

impl<V> Clone for Informer<V> {
    fn clone(&self) -> Self {
        let Self {
            held,
            kind,
            selection,
            filter,
            view,
        } = self;
        Self {
            held: held.clone(),
            kind: kind.clone(),
            selection: selection.clone(),
            filter: filter.clone(),
            view: *view,
        }
    }
}
