//! Change streams, which never make the informer wait for a slow subscriber.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::Stream;

use super::{
    ChangeFilter, Interest, KindCache, Role, Selection, Subscription,
    mailbox::{Mailbox, Pending},
};
use crate::{
    Error, Object, ObjectName, ObjectRef, Readable, object::Record, util::ordered::OrderedMap,
};

/// One step of a change stream.
#[derive(Debug)]
#[non_exhaustive]
pub enum Change<V> {
    /// The object exists and is selected. It may be old, and have only now entered the selection.
    Added(Object<V>),
    /// The view of the object changed.
    Updated {
        /// The state that this subscriber saw last.
        old: Object<V>,
        /// The state now.
        new: Object<V>,
    },
    /// The object was deleted or left the selection. This is the state that the subscriber saw last.
    Deleted(Object<V>),
    /// The object exists but does not decode. If an earlier state did, later changes continue from it.
    #[non_exhaustive]
    Undecodable {
        /// Which object.
        object: ObjectRef,
        /// What is wrong with it.
        error: Error,
    },
    /// An object that never decoded was deleted or left the selection.
    UndecodableDeleted(ObjectRef),
    /// Everything that existed when the stream began, or when the kind came back, has been delivered.
    Synced,
}

/// The changes to the objects of an [`Informer`](crate::Informer), after a replay of those that exist.
///
/// For a subscriber that falls behind, the updates of an object fold into one. Once 1,024 deletes are
/// waiting, an object that comes and goes is left out. The stream ends, without deletes, when the cluster leaves or the manager stops.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Changes<V> {
    mailbox: Arc<Mailbox>,
    _subscription: Subscription,
    whole: bool,
    /// Objects that do not decode at present, each with its last state that did.
    undecodable: OrderedMap<ObjectName, Option<Object<V>>>,
}

impl<V: Readable> Changes<V> {
    pub(crate) fn new(cache: &Arc<KindCache>, selection: Selection, filter: ChangeFilter) -> Self {
        let (mailbox, whole) = (Arc::<Mailbox>::default(), filter == ChangeFilter::Whole);
        let subscription = cache.subscribe(
            Interest {
                selection,
                filter,
                role: Role::Stream,
            },
            &(mailbox.clone() as _),
        );
        Self {
            mailbox,
            _subscription: subscription,
            whole,
            undecodable: OrderedMap::default(),
        }
    }

    /// The next change, or `None` once the stream has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<Change<V>> {
        futures::StreamExt::next(self).await
    }

    fn decode(&mut self, old: Option<Arc<Record>>, new: Option<Arc<Record>>) -> Option<Change<V>> {
        let reference = new.as_ref().or(old.as_ref())?.reference();
        let remembered = self.undecodable.swap_remove(&reference.name);
        let was_undecodable = remembered.is_some();
        // Comparing would decode the old state. A whole object has its version in it, and so differs if that does.
        let is_alike = |(old, new): (&Arc<Record>, &Arc<Record>)| {
            old.version() == new.version() || old.digests == new.digests
        };
        let may_be_equal = !self.whole || old.as_ref().zip(new.as_ref()).is_some_and(is_alike);
        // An earlier state that did not decode would have been remembered. Few subscribers look at a whole one.
        let old = remembered.unwrap_or_else(|| match old? {
            old if self.whole => Some(Object::decode_on_first_use(old)),
            old => Object::decode_once(old, self.whole).ok(),
        });
        Some(
            match (
                old,
                new.map(|record| Object::<V>::decode_once(record, self.whole)),
            ) {
                (None, Some(Ok(new))) => Change::Added(new),
                // Folded updates can cancel out.
                (Some(old), Some(Ok(new))) if !was_undecodable && may_be_equal && *old == *new => {
                    return None;
                }
                (Some(old), Some(Ok(new))) => Change::Updated { old, new },
                (Some(old), None) => Change::Deleted(old),
                (None, None) => Change::UndecodableDeleted(reference),
                (old, Some(Err(error))) => {
                    self.undecodable.insert(reference.name.clone(), old);
                    Change::Undecodable {
                        object: reference,
                        error,
                    }
                }
            },
        )
    }
}

impl<V: Readable> Stream for Changes<V> {
    type Item = Change<V>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change<V>>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        loop {
            let Some(pending) = ready!(self.mailbox.poll_next(cx)) else {
                return Poll::Ready(None);
            };
            budget.made_progress();
            let change = match pending {
                Pending::Synced => Some(Change::Synced),
                Pending::Cancelled => None,
                Pending::Object { old, new } => self.decode(old, new),
            };
            if change.is_some() {
                return Poll::Ready(change);
            }
        }
    }
}
