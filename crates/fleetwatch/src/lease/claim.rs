//! One replica's dealings with one Lease. It is told what happened and the time, and does no I/O.
//!
//! The times in a Lease are never compared with a clock. Another's term is counted from when its record was
//! first seen here, and our own from when the write that won or renewed it was sent.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use tokio::time::Instant;

use super::{Timings, record};
use crate::object::version;

/// Who this replica is.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub identity: String,
    pub timings: Timings,
}

/// The monotonic clock decides. The wall clock is only written down.
#[derive(Clone, Copy)]
pub(crate) struct Clocks {
    pub now: Instant,
    pub wall: Timestamp,
}

/// An update or a delete has the uid and the resource version of its Lease as preconditions.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    Create(Lease),
    Update(Lease),
    Delete(Arc<Lease>),
    Read,
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Stored(Arc<Lease>),
    /// It was deleted, by this request or before.
    Absent,
    /// A precondition failed, or the name is taken.
    Conflict,
    /// It may or may not have been carried out.
    Failed,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Take,
    Renew,
    Check,
    GiveUp,
    /// The term that it was sent in has ended, so it can begin or extend none.
    Void,
}

struct Pending {
    purpose: Purpose,
    sent: Instant,
    /// The version that the watch showed then.
    watched: Option<String>,
}

struct Held {
    uid: String,
    /// When the last successful write was sent.
    since: Instant,
    /// A renewal failed, so the record must be read before the next.
    unsure: bool,
    /// A renewal has met a conflict since the last that succeeded.
    contested: bool,
}

#[derive(Default)]
pub(super) struct Claim {
    watched: Option<Arc<Lease>>,
    /// A reply that the watch has not reached yet.
    replied: Option<Arc<Lease>>,
    /// The uid that the watch showed last, once it has gone.
    gone: Option<String>,
    /// When the last holder seen, if it is another, can no longer be acting on that record.
    free_at: Option<Instant>,
    held: Option<Held>,
    pending: Option<Pending>,
    not_before: Option<Instant>,
    /// The server has contradicted the watch, which has shown nothing since.
    outdated: bool,
    /// The server has said that there is no such Lease, and the watch has shown nothing since.
    absent: bool,
}

impl Claim {
    pub fn current(&self) -> Option<&Arc<Lease>> {
        self.replied.as_ref().or(self.watched.as_ref())
    }

    pub fn holder(&self) -> &str {
        self.current().map_or("", |lease| record::holder(lease))
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    pub fn free_at(&self) -> Option<Instant> {
        self.free_at
    }

    /// Whether no other replica can be acting on the record as it was last seen.
    pub fn has_expired(&self, now: Instant) -> bool {
        self.free_at.is_none_or(|free_at| free_at <= now)
    }

    /// Whether the Lease names this replica, or may yet.
    pub fn is_owed(&self, me: &Candidate) -> bool {
        self.is_busy() || (self.holder() == me.identity && !self.absent)
    }

    /// Whether forgetting it would lose nothing.
    pub fn is_blank(&self, now: Instant) -> bool {
        self.current().is_none() && !self.is_busy() && self.has_expired(now)
    }

    /// The end of the term, for a Lease that has to be renewed.
    pub fn held_until(&self, me: &Candidate) -> Option<Instant> {
        self.held
            .as_ref()
            .map(|held| held.since + me.timings.renew_deadline)
    }

    pub fn timers(&self) -> impl Iterator<Item = Instant> {
        self.free_at.into_iter().chain(self.not_before)
    }

    /// Whether the watch has had its time to show what the server said, and has not.
    pub fn take_outdated(&mut self, now: Instant) -> bool {
        self.may_send(now) && std::mem::take(&mut self.outdated)
    }

    pub fn handle_watched(&mut self, lease: Option<Arc<Lease>>, me: &Candidate, now: Instant) {
        let before = self.current().cloned();
        self.gone = self
            .watched
            .as_ref()
            .filter(|_| lease.is_none())
            .map(|old| record::uid(old).into());
        self.watched = lease;
        if std::mem::take(&mut self.outdated) {
            self.not_before = None;
        }
        self.absent = false;
        self.reconsider(before.as_deref(), me, now);
    }

    /// Sends nothing before then.
    pub fn rest_until(&mut self, until: Instant) {
        self.not_before = Some(until);
    }

    /// Leaves the Lease to its last known holder for this long from now, unless that is this replica.
    pub fn guard_for(&mut self, duration: Duration, now: Instant) {
        self.free_at = self.free_at.map(|_| now + duration);
    }

    pub fn handle_answer(&mut self, answer: Answer, me: &Candidate, now: Instant) {
        let Some(Pending {
            purpose,
            sent,
            watched,
        }) = self.pending.take()
        else {
            return;
        };
        let before = self.current().cloned();
        let retry = me.timings.retry_period;
        match (answer, purpose, &mut self.held) {
            (Answer::Stored(lease), purpose, held) => {
                match (purpose, held) {
                    (Purpose::Take, held) => {
                        *held = Some(Held {
                            uid: record::uid(&lease).into(),
                            since: sent,
                            unsure: false,
                            contested: false,
                        });
                    }
                    (Purpose::Renew, Some(held)) => (held.since, held.contested) = (sent, false),
                    (Purpose::Check, Some(held)) => held.unsure = false,
                    _ => {}
                }
                self.not_before =
                    matches!(purpose, Purpose::Take | Purpose::Renew).then(|| sent + retry);
                self.replied = Some(lease);
            }
            (Answer::Conflict | Answer::Absent, Purpose::Renew, Some(held)) => {
                held.unsure = true;
                // Reading did not help, as when a restored etcd has left the watch ahead of the server.
                self.outdated = std::mem::replace(&mut held.contested, true);
                self.not_before = self.outdated.then(|| now + retry);
            }
            (Answer::Failed, _, held) => {
                if let Some(held) = held {
                    held.unsure = true;
                }
                self.not_before = Some(sent + retry);
            }
            (answer @ (Answer::Conflict | Answer::Absent), ..) => {
                (self.held, self.replied) = (None, None);
                self.outdated = self.watched_version() == watched;
                self.absent = self.outdated && matches!(answer, Answer::Absent);
                self.not_before = self.outdated.then(|| now + retry);
            }
        }
        self.reconsider(before.as_deref(), me, now);
    }

    /// Ends a term whose renewals have not come in time.
    pub fn expire(&mut self, me: &Candidate, now: Instant) {
        if self.held_until(me).is_some_and(|until| until <= now) {
            self.stop();
        }
    }

    /// Ends the term. The Lease goes on naming this replica until it is released.
    pub fn stop(&mut self) {
        if self.held.take().is_some() {
            self.not_before = None;
        }
        self.pending
            .iter_mut()
            .for_each(|pending| pending.purpose = Purpose::Void);
    }

    /// The caller judges whether the Lease is free. `blank` is the Lease to create if there is none.
    pub fn take(
        &mut self,
        blank: impl FnOnce() -> Lease,
        me: &Candidate,
        clocks: Clocks,
    ) -> Option<Request> {
        if self.is_held() {
            return None;
        }
        let taken = |lease: &Lease| {
            record::taken(lease, &me.identity, me.timings.lease_duration, clocks.wall)
        };
        self.send(Purpose::Take, clocks.now, |current| {
            Some(current.map_or_else(
                || Request::Create(taken(&blank())),
                |it| Request::Update(taken(it)),
            ))
        })
    }

    pub fn renew(&mut self, clocks: Clocks) -> Option<Request> {
        if self.held.as_ref()?.unsure {
            return self.send(Purpose::Check, clocks.now, |_| Some(Request::Read));
        }
        self.send(Purpose::Renew, clocks.now, |it| {
            Some(Request::Update(record::renewed(it?, clocks.wall)))
        })
    }

    /// Empties the holder, if that is still this replica.
    pub fn release(&mut self, me: &Candidate, clocks: Clocks) -> Option<Request> {
        if self.holder() != me.identity {
            return None;
        }
        self.send(Purpose::GiveUp, clocks.now, |it| {
            Some(Request::Update(record::released(it?, clocks.wall)))
        })
    }

    /// The caller judges whether nobody needs the Lease.
    pub fn delete(&mut self, now: Instant) -> Option<Request> {
        self.send(Purpose::GiveUp, now, |current| {
            current.cloned().map(Request::Delete)
        })
    }

    fn may_send(&self, now: Instant) -> bool {
        !self.is_busy() && self.not_before.is_none_or(|not_before| not_before <= now)
    }

    fn send(
        &mut self,
        purpose: Purpose,
        now: Instant,
        request: impl FnOnce(Option<&Arc<Lease>>) -> Option<Request>,
    ) -> Option<Request> {
        let request = self.may_send(now).then(|| request(self.current()))??;
        self.pending = Some(Pending {
            purpose,
            sent: now,
            watched: self.watched_version(),
        });
        Some(request)
    }

    fn watched_version(&self) -> Option<String> {
        self.watched
            .as_ref()
            .map(|lease| record::version(lease).into())
    }

    /// Draws the consequences of what is now the latest record.
    fn reconsider(&mut self, before: Option<&Lease>, me: &Candidate, now: Instant) {
        self.replied.take_if(|replied| match &self.watched {
            Some(watched) => {
                version::has_reached(record::version(watched), record::version(replied))
            }
            None => self.gone.as_deref() == Some(record::uid(replied)),
        });
        let current = self.current().cloned();
        let is_ours = |held: &Held| {
            current
                .as_ref()
                .is_some_and(|it| record::holder(it) == me.identity && record::uid(it) == held.uid)
        };
        if self.held.as_ref().is_some_and(|held| !is_ours(held)) {
            self.stop();
        }
        let Some(current) = current else { return };
        if before.is_none_or(|before| {
            before.spec != current.spec || record::uid(before) != record::uid(&current)
        }) {
            let is_anothers = !["", &me.identity].contains(&record::holder(&current));
            let duration = record::duration(&current).unwrap_or(me.timings.lease_duration);
            self.free_at = is_anothers.then(|| now + duration);
        }
    }
}
