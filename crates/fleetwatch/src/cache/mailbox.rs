//! The changes that a stream's subscriber has yet to take.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use hashbrown::{HashTable, hash_table::Entry};
use parking_lot::Mutex;

use super::interest::{Notice, Watcher};
use crate::{object::Record, util::digest::digest};

/// With this many unread, a delete cancels its unread add. A backlog then grows only with the number of objects.
const MAX_UNREAD_DELETES: usize = 1024;

#[derive(Default)]
pub(super) struct Mailbox(Mutex<Backlog>);

#[derive(Default)]
struct Backlog {
    queue: VecDeque<Pending>,
    delivered: usize,
    /// For each object, the position of a queued add or update that a later update can fold into.
    /// The hash is that of the path.
    open: HashTable<usize>,
    deletes: usize,
    cancelled: usize,
    closed: bool,
    waker: Option<Waker>,
}

pub(super) enum Pending {
    Object {
        old: Option<Arc<Record>>,
        new: Option<Arc<Record>>,
    },
    Synced,
    /// An add that was followed by its delete. It keeps the positions of later entries as they are.
    Cancelled,
}

impl Pending {
    /// Empty if it is about no object.
    fn path(&self) -> &str {
        match self {
            Self::Object { old, new } => new
                .as_ref()
                .or(old.as_ref())
                .map_or("", |record| record.path()),
            Self::Synced | Self::Cancelled => "",
        }
    }
}

impl Mailbox {
    pub fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<Pending>> {
        let mut backlog = self.0.lock();
        let pending = backlog.pop();
        if pending.is_none() && !backlog.closed {
            backlog.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(pending)
    }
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
        if old.is_none() && new.is_none() {
            return;
        }
        let pending = Pending::Object { old, new };
        let Self {
            queue,
            open,
            delivered,
            ..
        } = self;
        let path_at = |position: &usize| queue[position - *delivered].path();
        let path = pending.path();
        let entry = open.entry(
            digest(path),
            |it| path_at(it) == path,
            |it| digest(path_at(it)),
        );
        match (&pending, entry) {
            (Pending::Object { new: Some(new), .. }, Entry::Occupied(position)) => {
                if let Pending::Object { new: latest, .. } = &mut queue[position.get() - *delivered]
                {
                    *latest = Some(new.clone());
                }
                return;
            }
            (Pending::Object { new: Some(_), .. }, Entry::Vacant(place)) => {
                place.insert(*delivered + queue.len());
            }
            (_, Entry::Occupied(position)) => {
                if let add @ Pending::Object { old: None, .. } =
                    &mut queue[position.remove().0 - *delivered]
                    && self.deletes >= MAX_UNREAD_DELETES
                {
                    *add = Pending::Cancelled;
                    self.cancelled += 1;
                    return self.drop_cancelled();
                }
                self.deletes += 1;
            }
            (_, Entry::Vacant(_)) => self.deletes += 1,
        }
        queue.push_back(pending);
    }

    fn drop_cancelled(&mut self) {
        if self.cancelled * 2 < self.queue.len() {
            return;
        }
        let is_cancelled = |pending: &Pending| matches!(pending, Pending::Cancelled);
        let offsets = self
            .queue
            .iter()
            .enumerate()
            .filter(|(_, pending)| is_cancelled(pending));
        let cancelled: Vec<_> = offsets.map(|(offset, _)| self.delivered + offset).collect();
        for position in &mut self.open {
            *position -= cancelled.partition_point(|earlier| earlier < position);
        }
        self.queue.retain(|pending| !is_cancelled(pending));
        self.cancelled = 0;
    }

    fn pop(&mut self) -> Option<Pending> {
        let Some(pending) = self.queue.pop_front() else {
            self.queue.shrink_to(16);
            // It is empty, so nothing is hashed.
            self.open.shrink_to(16, |_| 0);
            return None;
        };
        if let Ok(open) = self.open.find_entry(digest(pending.path()), |position| {
            *position == self.delivered
        }) {
            open.remove();
        }
        self.deletes -= usize::from(matches!(pending, Pending::Object { new: None, .. }));
        self.cancelled -= usize::from(matches!(pending, Pending::Cancelled));
        self.delivered += 1;
        Some(pending)
    }
}

#[cfg(test)]
mod tests {

    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;
    use crate::{
        Kind,
        object::{Origin, WireObject},
    };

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
                let name = pending.path().to_owned();
                let Pending::Object { old, new } = pending else {
                    continue;
                };
                let last = match new {
                    Some(new) => seen.insert(name, new.event_id()),
                    None => seen.remove(&name),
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
