//! One query in every member: informers that follow the fleet as members come and go.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    stream::{BoxStream, SelectAll},
};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use super::{Fleet, FleetEvent, FleetSubscription};
use crate::{
    Cause, Change, Changes, ClusterName, Error, Informer, Object, Query, Readable, Result,
};

/// An [`Informer`] in every member, those that join later included, for as long as this exists.
/// Making and dropping one is how a kind is started and stopped across the fleet at run time.
pub struct FleetInformer<V> {
    fleet: Fleet,
    query: Query<V>,
    members: Arc<Mutex<BTreeMap<ClusterName, Informer<V>>>>,
    _following: FleetSubscription,
}

impl Fleet {
    /// Starts caching what a query selects in every member. It fails only if the query is invalid.
    pub fn informer<V: Readable>(&self, query: Query<V>) -> Result<FleetInformer<V>> {
        query.spec.selection()?;
        let members = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let (held, wanted) = (members.clone(), query.clone());
        let following = self.subscribe(None, true, move |event| match event {
            FleetEvent::Connected(cluster) => {
                held.lock().extend(
                    cluster
                        .informer(wanted.clone())
                        .map(|informer| (cluster.name().clone(), informer)),
                );
            }
            FleetEvent::Disconnected(name) => drop(held.lock().remove(name)),
            FleetEvent::Changed(_) | FleetEvent::Labelled(_) | FleetEvent::Providers => {}
        });
        Ok(FleetInformer {
            fleet: self.clone(),
            query,
            members,
            _following: following,
        })
    }
}

impl<V: Readable> FleetInformer<V> {
    /// The informer in one member, or the reason why that member is not connected.
    /// It never waits, so the informer may not be synced yet.
    pub fn member(&self, name: impl Into<ClusterName>) -> Result<Informer<V>> {
        let name = name.into();
        self.fleet.get(&name)?;
        let informer = self.members.lock().get(&name).cloned();
        informer.ok_or_else(|| {
            Error::new(Cause::Stopped, "it has just left the fleet").in_cluster(&name)
        })
    }

    /// The objects of each listed member, or why they are unknown. It never waits, and fails as a
    /// whole while the members themselves are unknown.
    pub fn list(&self) -> Result<BTreeMap<ClusterName, Result<Vec<Object<V>>>>> {
        let list = |name: ClusterName| {
            (
                name.clone(),
                self.member(name).and_then(|informer| informer.list()),
            )
        };
        Ok(self.fleet.all()?.into_keys().map(list).collect())
    }

    /// A stream of what every member holds now, and then of every change. It keeps its informers running.
    pub fn changes(&self) -> FleetChanges<V> {
        let ((sender, members), query) = (mpsc::unbounded_channel(), self.query.clone());
        let following = self.fleet.subscribe(None, true, move |event| match event {
            FleetEvent::Connected(cluster) => {
                let changes = cluster
                    .informer(query.clone())
                    .map(|informer| informer.changes());
                let _ = sender.send((cluster.name().clone(), changes.ok()));
            }
            FleetEvent::Disconnected(name) => drop(sender.send((name.clone(), None))),
            FleetEvent::Changed(_) | FleetEvent::Labelled(_) | FleetEvent::Providers => {}
        });
        FleetChanges {
            members,
            streams: SelectAll::new(),
            _following: following,
        }
    }

    /// Drops this, and stops at once the informers of its kind that nothing else uses. A plain drop
    /// leaves them running for the idle grace.
    pub fn stop(self) {
        let (fleet, kind) = (self.fleet.clone(), self.query.spec.kind.clone());
        drop(self);
        for cluster in fleet.connected() {
            cluster
                .cache()
                .kind(&kind)
                .tick(Duration::ZERO, Instant::now());
        }
    }
}

/// One step of a fleet-wide change stream.
#[derive(Debug)]
#[non_exhaustive]
pub enum FleetChange<V> {
    /// The member is connected. Its objects follow as adds, and then its [`Change::Synced`].
    Joined(ClusterName),
    /// Something changed in a member.
    Changed(ClusterName, Change<V>),
    /// The member left. Its objects were not deleted, and no deletes are sent for them.
    Left(ClusterName),
}

/// The changes in every member, taken in turns so that one flooding member delays no other. It ends
/// when the manager stops.
#[must_use = "a stream does nothing unless it is polled"]
pub struct FleetChanges<V> {
    /// A member's stream as it joins, or `None` as it leaves, by which time its stream has ended.
    members: mpsc::UnboundedReceiver<(ClusterName, Option<Changes<V>>)>,
    streams: SelectAll<BoxStream<'static, FleetChange<V>>>,
    _following: FleetSubscription,
}

impl<V: Readable> FleetChanges<V> {
    /// The next change, or `None` once the stream has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<FleetChange<V>> {
        StreamExt::next(self).await
    }
}

impl<V: Readable> Stream for FleetChanges<V> {
    type Item = FleetChange<V>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.members.poll_recv(cx) {
            Poll::Ready(Some((name, Some(changes)))) => {
                let member = name.clone();
                self.streams.push(
                    changes
                        .map(move |change| FleetChange::Changed(member.clone(), change))
                        .boxed(),
                );
                Poll::Ready(Some(FleetChange::Joined(name)))
            }
            Poll::Ready(Some((name, None))) => Poll::Ready(Some(FleetChange::Left(name))),
            Poll::Ready(None) => Poll::Ready(None),
            Poll::Pending => match self.streams.poll_next_unpin(cx) {
                Poll::Ready(None) => Poll::Pending,
                other => other,
            },
        }
    }
}
