//! Change streams, which never make the informer wait for a slow subscriber.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use foldhash::HashMap;
use futures::Stream;
use parking_lot::Mutex;

use super::{ChangeFilter, Interest, KindCache, Notice, Role, Selection, Subscription, Watcher};
use crate::{
    Error, Object, ObjectName, ObjectRef, Readable, object::Record, util::ordered::OrderedMap,
};

/// With this many unread, a delete cancels its unread add. A backlog then grows only with the number of objects.
const MAX_UNREAD_DELETES: usize = 1024;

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

#[derive(Default)]
struct Mailbox(Mutex<Backlog>);

#[derive(Default)]
struct Backlog {
    queue: VecDeque<Pending>,
    delivered: usize,
    /// For each object, the position of a queued add or update that a later update can fold into.
    open: HashMap<ObjectName, usize>,
    deletes: usize,
    cancelled: usize,
    closed: bool,
    waker: Option<Waker>,
}

enum Pending {
    Object {
        name: ObjectName,
        old: Option<Arc<Record>>,
        new: Option<Arc<Record>>,
    },
    Synced,
    /// An add that was followed by its delete. It keeps the positions of later entries as they are.
    Cancelled,
}

impl Watcher for Mailbox {
    fn notify(&self, notice: Notice<'_>) {
        let mut backlog = self.0.lock();
        match notice {
            Notice::Changed { old, new, .. } => backlog.push(old.cloned(), new.cloned()),
            Notice::Synced if matches!(backlog.queue.back(), Some(Pending::Synced)) => {}
            Notice::Synced => backlog.queue.push_back(Pending::Synced),
            Notice::Closed => {
                *backlog = Backlog {
                    closed: true,
                    waker: backlog.waker.take(),
                    ..Backlog::default()
                }
            }
            Notice::Availability(..) => return,
        }
        if let Some(waker) = backlog.waker.take() {
            waker.wake();
        }
    }
}

impl Backlog {
    fn push(&mut self, old: Option<Arc<Record>>, new: Option<Arc<Record>>) {
        let Some(name) = new
            .as_ref()
            .or(old.as_ref())
            .map(|record| ObjectName::from_path(record.path()))
        else {
            return;
        };
        if new.is_none() {
            let unread = self
                .open
                .remove(&name)
                .and_then(|position| self.queue.get_mut(position - self.delivered));
            if let Some(add @ Pending::Object { old: None, .. }) = unread
                && self.deletes >= MAX_UNREAD_DELETES
            {
                *add = Pending::Cancelled;
                self.cancelled += 1;
                return self.drop_cancelled();
            }
            self.deletes += 1;
        } else if let Some(position) = self.open.get(&name)
            && let Some(Pending::Object { new: latest, .. }) =
                self.queue.get_mut(position - self.delivered)
        {
            *latest = new;
            return;
        } else {
            self.open
                .insert(name.clone(), self.delivered + self.queue.len());
        }
        self.queue.push_back(Pending::Object { name, old, new });
    }

    fn drop_cancelled(&mut self) {
        if self.cancelled * 2 < self.queue.len() {
            return;
        }
        self.queue
            .retain(|pending| !matches!(pending, Pending::Cancelled));
        self.cancelled = 0;
        // An object's open entry is its last.
        for (offset, pending) in self.queue.iter().enumerate() {
            if let Pending::Object { name, .. } = pending
                && let Some(position) = self.open.get_mut(name)
            {
                *position = self.delivered + offset;
            }
        }
    }

    fn pop(&mut self) -> Option<Pending> {
        let Some(pending) = self.queue.pop_front() else {
            self.queue.shrink_to(16);
            self.open.shrink_to(16);
            return None;
        };
        if let Pending::Object { name, .. } = &pending
            && self.open.get(name) == Some(&self.delivered)
        {
            self.open.remove(name);
        }
        self.deletes -= usize::from(matches!(pending, Pending::Object { new: None, .. }));
        self.cancelled -= usize::from(matches!(pending, Pending::Cancelled));
        self.delivered += 1;
        Some(pending)
    }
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

    fn decode(
        &mut self,
        name: ObjectName,
        old: Option<Arc<Record>>,
        new: Option<Arc<Record>>,
    ) -> Option<Change<V>> {
        let reference = new.as_ref().or(old.as_ref())?.reference();
        let remembered = self.undecodable.swap_remove(&name);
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
                    self.undecodable.insert(name, old);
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
        let budget = std::task::ready!(tokio::task::coop::poll_proceed(cx));
        loop {
            let mut backlog = self.mailbox.0.lock();
            let pending = match backlog.pop() {
                Some(pending) => pending,
                None if backlog.closed => return Poll::Ready(None),
                None => {
                    backlog.waker = Some(cx.waker().clone());
                    return Poll::Pending;
                }
            };
            drop(backlog);
            budget.made_progress();
            let change = match pending {
                Pending::Synced => Some(Change::Synced),
                Pending::Cancelled => None,
                Pending::Object { name, old, new } => self.decode(name, old, new),
            };
            if change.is_some() {
                return Poll::Ready(change);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::object::Origin;
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;
    use crate::{Kind, object::WireObject};

    #[test]
    fn an_unread_backlog_is_bounded_and_still_leads_to_the_right_state() {
        let (origin, mut random) = (
            Origin::detached(Kind::new("v1", "Secret")),
            fastrand::Rng::with_seed(1),
        );
        let (mut backlog, mut stored) =
            (Backlog::default(), BTreeMap::<String, Arc<Record>>::new());
        let mut seen = BTreeMap::new();
        let mut read = |backlog: &mut Backlog, count: usize| {
            for pending in std::iter::from_fn(|| backlog.pop()).take(count) {
                let Pending::Object { name, old, new } = pending else {
                    continue;
                };
                let last = match new {
                    Some(new) => seen.insert(name.name().to_owned(), new.event_id()),
                    None => seen.remove(name.name()),
                };
                assert_eq!(last, old.map(|old| old.event_id()));
            }
        };
        for version in 0..30_000 {
            let name = random.u32(..100).to_string();
            let object =
                json!({"metadata": {"name": name, "resourceVersion": version.to_string()}})
                    .to_string();
            let new = random.bool().then(|| {
                WireObject::parse(object.as_bytes())
                    .unwrap()
                    .into_deferred_record(&origin)
            });
            let old = match &new {
                Some(new) => stored.insert(name, new.clone()),
                None => stored.remove(&name),
            };
            backlog.push(old, new);
            assert!(
                backlog.queue.len() < 5 * MAX_UNREAD_DELETES + 500,
                "{version}"
            );
            if version % 10_000 == 9_000 {
                read(&mut backlog, 500);
            }
        }
        read(&mut backlog, usize::MAX);
        assert_eq!(
            seen,
            stored
                .into_iter()
                .map(|(name, record)| (name, record.event_id()))
                .collect()
        );
    }
}
