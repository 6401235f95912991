//! A manager that is confined to some namespaces has an informer in each, where another would have one for all.
//!
//! An interest in all namespaces then has a part on each of those informers. Whether a kind that was chosen at run time
//! has namespaces is known only after discovery, and until then such an interest has no parts.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, select_all},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{KindCache, Part};
use crate::{
    Cause, Error, Kind, Result,
    cache::{
        ReadState,
        expectation::WriterId,
        informer_state::InformerStatus,
        interest::{GroupId, Interest, Notice, Role, Watcher},
        selection::Selection,
        store::Found,
    },
    client::Client,
    object::Scope,
    util::tasks::Tasks,
};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The confinement of one kind in one cluster.
pub(super) struct Confinement {
    /// In the order of their objects' paths.
    namespaces: Arc<[Arc<str>]>,
    discovery: Mutex<Discovery>,
}

#[derive(Default)]
struct Discovery {
    has_namespaces: Option<bool>,
    failure: Option<Error>,
    waiting: Vec<Weak<Confined>>,
}

impl KindCache {
    pub(in crate::cache) fn confine(
        self: &Arc<Self>,
        kind: &Kind,
        namespaces: &Arc<[Arc<str>]>,
        client: &Arc<Client>,
        tasks: &Tasks,
    ) {
        self.state.lock().is_confined = true;
        let has_namespaces = kind.route().map(|route| route.namespaced);
        self.confinement.get_or_init(|| Confinement {
            namespaces: namespaces.clone(),
            discovery: Mutex::new(Discovery {
                has_namespaces,
                ..Discovery::default()
            }),
        });
        if has_namespaces.is_none() {
            tasks.spawn(discover(Arc::downgrade(self), kind.clone(), client.clone()));
        }
    }

    /// Fails for a namespace that an interest in all of them does not cover, since its objects would seem absent.
    pub fn check_watched(&self, namespace: Option<&str>) -> Result<()> {
        match (self.confinement.get(), namespace) {
            (Some(confinement), Some(namespace))
                if confinement.namespaces.iter().all(|it| **it != *namespace) =>
            {
                let problem = format!(
                    "{namespace} is not among the watched namespaces; name it with `namespace`"
                );
                Err(self
                    .state
                    .lock()
                    .error(Cause::Invalid, &Scope::default(), &problem))
            }
            _ => Ok(()),
        }
    }
}

/// It ends with the kind's cache.
async fn discover(cache: Weak<KindCache>, kind: Kind, client: Arc<Client>) {
    loop {
        let route = client.route(&kind).await;
        match (
            cache.upgrade().as_ref().and_then(|it| it.confinement.get()),
            route,
        ) {
            (None, _) => return,
            (Some(confinement), Ok(route)) => return confinement.resolve(route.namespaced),
            (Some(confinement), Err(error)) => confinement.fail(error.doing("read", &kind, None)),
        }
        tokio::time::sleep(ASK_AGAIN_AFTER).await;
    }
}

impl Confinement {
    /// Whether an interest in this scope takes, or may yet take, a part in each namespace.
    pub fn splits(&self, scope: &Scope) -> bool {
        scope.namespace.is_none() && self.discovery.lock().has_namespaces != Some(false)
    }

    pub fn subscribe(
        &self,
        cache: &Arc<KindCache>,
        interest: Interest,
        watcher: &Arc<dyn Watcher>,
    ) -> Arc<Confined> {
        let mut discovery = self.discovery.lock();
        let has_namespaces = discovery.has_namespaces;
        let confined = Arc::new(Confined {
            cache: cache.clone(),
            interest,
            watcher: watcher.clone(),
            parts: OnceLock::new(),
            discovered: Arc::default(),
        });
        discovery
            .waiting
            .extend(has_namespaces.is_none().then(|| Arc::downgrade(&confined)));
        drop(discovery);
        if let Some(has_namespaces) = has_namespaces {
            confined.join(if has_namespaces {
                &self.namespaces
            } else {
                &[]
            });
        }
        confined
    }

    pub fn resolve(&self, has_namespaces: bool) {
        let mut discovery = self.discovery.lock();
        let has_namespaces = *discovery.has_namespaces.get_or_insert(has_namespaces);
        let waiting = std::mem::take(&mut discovery.waiting);
        drop(discovery);
        for confined in waiting.iter().filter_map(Weak::upgrade) {
            confined.join(if has_namespaces {
                &self.namespaces
            } else {
                &[]
            });
            confined.announce();
        }
    }

    fn fail(&self, error: Error) {
        let mut discovery = self.discovery.lock();
        discovery.waiting.retain(|it| it.strong_count() > 0);
        let cause = error.cause();
        let is_news = discovery
            .failure
            .replace(error)
            .is_none_or(|last| last.cause() != cause);
        let waiting = if is_news {
            discovery.waiting.clone()
        } else {
            Vec::new()
        };
        drop(discovery);
        waiting
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|confined| confined.announce());
    }
}

/// An interest in all namespaces.
pub(crate) struct Confined {
    pub(super) cache: Arc<KindCache>,
    interest: Interest,
    watcher: Arc<dyn Watcher>,
    /// Each with its namespace. A kind without namespaces has one part.
    parts: OnceLock<Vec<(Option<Arc<str>>, Part)>>,
    discovered: Arc<Notify>,
}

impl Confined {
    fn join(&self, namespaces: &[Arc<str>]) {
        let mut namespaces: Vec<_> = namespaces.iter().cloned().map(Some).collect();
        namespaces.extend(namespaces.is_empty().then_some(None));
        let synced = Arc::new(Mutex::new(Synced {
            parts: vec![false; namespaces.len()],
            is_whole: false,
        }));
        let join = |(position, namespace): (usize, Option<Arc<str>>)| {
            let (mut interest, mut watcher) = (self.interest.clone(), self.watcher.clone());
            interest.selection.scope.namespace.clone_from(&namespace);
            if interest.role.streams() {
                watcher = Arc::new(PartOfStream {
                    watcher,
                    position,
                    synced: synced.clone(),
                });
            }
            (namespace, self.cache.join(interest, &watcher))
        };
        self.parts
            .get_or_init(|| namespaces.into_iter().enumerate().map(join).collect());
        // A reader whom this wakes must find the parts.
        synced.lock().note(&*self.watcher, |it| it.is_whole = true);
    }

    /// Tells those who wait that discovery has another answer.
    fn announce(&self) {
        self.discovered.notify_waiters();
        if self.interest.role == Role::Recovery {
            let state = self.cache.state.lock();
            self.watcher
                .notify(Notice::Availability(&state.cluster, &state.kind));
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.get().into_iter().flatten().map(|(_, part)| part)
    }

    fn while_undiscovered(&self) -> Option<ReadState> {
        let confinement = self
            .cache
            .confinement
            .get()
            .filter(|_| self.parts.get().is_none())?;
        let discovery = confinement.discovery.lock();
        Some(
            match discovery
                .failure
                .clone()
                .filter(|_| discovery.has_namespaces.is_none())
            {
                Some(error) if error.cause() != Cause::Unavailable => ReadState::Failed(error),
                passing => ReadState::Loading(passing),
            },
        )
    }

    /// The worst of the parts' states, or else all their objects.
    fn combine(&self, states: impl Iterator<Item = ReadState>) -> ReadState {
        if let Some(state) = self.while_undiscovered() {
            return state;
        }
        let rank = |state: &ReadState| match state {
            ReadState::Ready(_) => 0,
            ReadState::Behind => 1,
            ReadState::Loading(None) => 2,
            ReadState::Loading(Some(_)) => 3,
            ReadState::Failed(_) => 4,
        };
        states.fold(ReadState::Ready(Vec::new()), |all, next| {
            match (all, next) {
                (ReadState::Ready(mut all), ReadState::Ready(more)) => {
                    all.extend(more);
                    ReadState::Ready(all)
                }
                (all, next) => std::cmp::max_by_key(next, all, rank),
            }
        })
    }

    /// Whether every part is synced but for some that are forbidden. A controller's keys have no need of each other, so
    /// one tenant's missing role need not stop the other tenants (G6).
    pub(super) fn lacks_only_the_forbidden(&self) -> bool {
        let (forbidden, others): (Vec<_>, Vec<_>) =
            self.parts().map(Part::probe).partition(is_forbidden);
        let is_synced = |state| matches!(state, &ReadState::Ready(_));
        !forbidden.is_empty() && !others.is_empty() && others.iter().all(is_synced)
    }

    pub(super) fn identity(&self) -> (usize, GroupId) {
        // No cache has an odd address, so this is not taken for the first part alone.
        let of_parts = self
            .parts()
            .next()
            .map(Part::identity)
            .map(|(cache, group)| (cache + 1, group));
        of_parts.unwrap_or((std::ptr::from_ref(self).addr(), 0))
    }

    pub(super) fn interest(&self) -> Interest {
        self.interest.clone()
    }

    pub(super) fn read_since(
        &self,
        since: Option<Instant>,
        narrower: Option<&Selection>,
        writer: Option<WriterId>,
    ) -> ReadState {
        let named = narrower.and_then(|selection| selection.name.as_ref()?.namespace());
        let parts = self.parts.get().into_iter().flatten();
        let parts = parts.filter(|(namespace, _)| named.is_none() || namespace.as_deref() == named);
        let states = parts.map(|(_, part)| part.read_since(since, narrower, writer));
        // A controller asks for the keys of what is cached so far, and is told of the other parts' as they load.
        let wants_keys =
            self.interest.role == Role::Primary && narrower.is_none_or(|it| it.name.is_none());
        self.combine(states.filter(|state| !wants_keys || matches!(state, ReadState::Ready(_))))
    }

    pub(super) fn catch_up(&self, since: Instant) -> Option<ReadState> {
        let states = self
            .parts()
            .map(|part| part.catch_up(since).unwrap_or(ReadState::Ready(Vec::new())));
        Some(self.combine(states)).filter(|state| !matches!(state, ReadState::Ready(_)))
    }

    pub(super) fn finish_read(&self, read_state: ReadState) -> Result<Vec<Found>> {
        match read_state {
            ReadState::Ready(found) => Ok(found),
            ReadState::Failed(error) | ReadState::Loading(Some(error)) => Err(error),
            ReadState::Loading(None) => {
                let scope = &self.interest.selection.scope;
                Err(self.cache.state.lock().error(
                    Cause::NotSynced,
                    scope,
                    "the cache has not loaded yet",
                ))
            }
            // Each part lists again, since any may be the one.
            ReadState::Behind => self
                .parts()
                .map(|part| part.finish_read(ReadState::Behind))
                .fold(Ok(Vec::new()), Result::and),
        }
    }

    pub(super) fn progress(&self) -> BoxFuture<'static, ()> {
        let mut any = vec![self.discovered.clone().notified_owned().boxed()];
        any.extend(self.parts().map(|part| part.progress().boxed()));
        select_all(any).map(drop).boxed()
    }

    pub(super) fn probe(&self) -> ReadState {
        self.combine(self.parts().map(Part::probe))
    }

    /// That of the informer in the worst state, with the counts of all.
    pub(super) fn status(&self) -> Option<InformerStatus> {
        let all: Vec<_> = self.parts().filter_map(Part::status).collect();
        let worst = all
            .iter()
            .max_by_key(|it| (!it.synced, it.error.is_some(), it.stale_for))?;
        Some(InformerStatus {
            objects: all.iter().map(|it| it.objects).sum(),
            bytes: all.iter().map(|it| it.bytes).sum(),
            ..worst.clone()
        })
    }
}

fn is_forbidden(state: &ReadState) -> bool {
    matches!(state, ReadState::Failed(error) if error.cause() == Cause::Forbidden)
}

/// Passes on the notices of one part, except that a stream is synced only once all its parts are.
struct PartOfStream {
    watcher: Arc<dyn Watcher>,
    position: usize,
    synced: Arc<Mutex<Synced>>,
}

struct Synced {
    parts: Vec<bool>,
    /// Every part has been joined.
    is_whole: bool,
}

impl Synced {
    fn note(&mut self, watcher: &dyn Watcher, change: impl FnOnce(&mut Self)) {
        change(self);
        if self.is_whole && self.parts.iter().all(|synced| *synced) {
            // They all sync again if the kind goes and comes back.
            self.parts.fill(false);
            watcher.notify(Notice::Synced);
        }
    }
}

impl Watcher for PartOfStream {
    fn notify(&self, notice: Notice<'_>) {
        match notice {
            Notice::Synced => self
                .synced
                .lock()
                .note(&*self.watcher, |it| it.parts[self.position] = true),
            other => self.watcher.notify(other),
        }
    }
}
