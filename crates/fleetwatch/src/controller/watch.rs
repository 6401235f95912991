//! Explicit watches, for the rare trigger that no run reads.

use std::{pin::pin, sync::Arc};

use super::source::Triggers;
use crate::{
    BoxError, Change, ClusterName, Object, ObjectName, ObjectRef, Query, Readable, Reason,
    cache::Changes,
    context::key_handle::KeyRunner,
    scheduler::wake::{Transition, Wake},
    util::log_limit::log_limited,
};

type Mapper<V> = Box<dyn Fn(&Object<V>) -> Vec<ObjectName> + Send + Sync>;
type Predicate<V> = Box<dyn Fn(Option<&Object<V>>, Option<&Object<V>>) -> bool + Send + Sync>;

/// Wakes keys when the objects of a query change, whether or not a run has read them.
///
/// Reads need no watch. This is for an object that names a key which does not know of it. The
/// controller's first run in a cluster waits until the watch has handled what already exists.
#[must_use]
pub struct Watch<V> {
    pub(crate) query: Query<V>,
    cluster: Option<ClusterName>,
    mapper: Option<Mapper<V>>,
    predicate: Option<Predicate<V>>,
}

impl<V: Readable> Watch<V> {
    /// A watch that wakes every key in the cluster on each change to the view.
    pub fn new(query: Query<V>) -> Self {
        Self {
            query,
            cluster: None,
            mapper: None,
            predicate: None,
        }
    }

    /// Wakes only the keys that `mapper` names. On an update, it is asked about both states.
    pub fn map<I>(self, mapper: impl Fn(&Object<V>) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = ObjectName>,
    {
        Self {
            mapper: Some(Box::new(move |object| mapper(object).into_iter().collect())),
            ..self
        }
    }

    /// Wakes only if `predicate` accepts the old and the new state. An add has no old state, and a
    /// delete no new one.
    pub fn when(
        self,
        predicate: impl Fn(Option<&Object<V>>, Option<&Object<V>>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            predicate: Some(Box::new(predicate)),
            ..self
        }
    }

    /// Watches this cluster, in place of the one whose keys it wakes.
    pub fn in_cluster(self, cluster: impl Into<ClusterName>) -> Self {
        Self {
            cluster: Some(cluster.into()),
            ..self
        }
    }

    fn handle(
        &self,
        old: Option<&Object<V>>,
        new: Option<&Object<V>>,
        why: fn(ObjectRef) -> Reason,
        triggers: &Triggers,
    ) {
        let Some(latest) = new.or(old) else { return };
        if self
            .predicate
            .as_ref()
            .is_some_and(|accepts| !accepts(old, new))
        {
            return;
        }
        let transition = Transition::between(old.map(|it| &it.record), new.map(|it| &it.record));
        let transition = transition
            .filter(|_| triggers.inbox.wants_transitions())
            .map(Arc::new);
        let wake = Wake {
            transition,
            ..Wake::because(why(latest.record.reference()))
        };
        match &self.mapper {
            Some(mapper) => {
                old.into_iter()
                    .chain(new)
                    .flat_map(mapper)
                    .for_each(|name| triggers.trigger(Some(name), wake.clone()));
            }
            None => triggers.trigger(None, wake),
        }
    }
}

impl<V: Readable> Watch<V> {
    pub(crate) async fn run(self: Arc<Self>, triggers: Triggers) -> Result<(), BoxError> {
        let cluster = match &self.cluster {
            Some(name) => triggers.runtime.cluster(name)?,
            None => triggers.cluster().clone(),
        };
        let informer = cluster.informer(self.query.clone())?;
        let mut changes: Changes<V> = informer.changes();
        let mut trouble = pin!(informer.report_until_synced(|error| triggers.report(Err(error))));
        let mut loading = true;
        loop {
            let change = tokio::select! {
                biased;
                goes_without_some = &mut trouble, if loading => {
                    if goes_without_some {
                        triggers.synced();
                    }
                    loading = false;
                    continue;
                }
                change = changes.next() => change,
            };
            match change {
                Some(Change::Added(new)) => self.handle(None, Some(&new), Reason::Added, &triggers),
                Some(Change::Updated { old, new }) => {
                    self.handle(Some(&old), Some(&new), Reason::Updated, &triggers)
                }
                Some(Change::Deleted(old)) => {
                    self.handle(Some(&old), None, Reason::Deleted, &triggers)
                }
                Some(Change::Undecodable { error, .. }) => {
                    log_limited!(triggers.runtime.env.log, WARN, &triggers.source, &error, error, source = %triggers.source)
                }
                Some(Change::UndecodableDeleted(_)) => {}
                Some(Change::Synced) => triggers.synced(),
                None => return Err(format!("cluster {} has left", cluster.name()).into()),
            }
        }
    }
}
