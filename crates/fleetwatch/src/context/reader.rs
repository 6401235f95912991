//! The tracked reads that a run's gets, lists and writes are all built on.

mod needs;

use std::{pin::pin, sync::Arc, task::Poll, time::Duration};

use futures::{StreamExt, TryStreamExt, poll};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use tokio::time::{Instant, timeout};

pub(crate) use self::needs::Objects;
use super::run::Run;
use crate::{
    Cause, Cluster, Error, Kind, ObjectName, ObjectRef, Result,
    cache::{
        ChangeFilter, Found, Interest, ReadState, Role, Selection, Subscription, Watcher, Written,
    },
    client::{ApiRequest, Verb, timeout_error},
    object::{Record, Scope, ServerSelectors, WireObject, version},
    selector::FieldSelector,
    types::kind::Route,
};

/// How soon a key runs again after a failure that no watch will report the end of.
pub(super) const RETRY_UNWATCHED: Duration = Duration::from_secs(2);
const CONCURRENT_QUESTIONS: usize = 8;

/// The latest known state of an object, or `None` if it does not exist.
pub(crate) type Live = Option<Arc<Record>>;

/// Reads one cluster for a run, and registers what the run depends on.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub run: &'a Run,
    pub cluster: &'a Cluster,
    /// How long a read waits for a cache to load, if not for the sync timeout.
    pub max_wait: Option<Duration>,
}

impl<'a> Reader<'a> {
    pub fn track(self, kind: &Kind, interest: Interest) -> Tracked<'a> {
        self.need_to_watch(kind, &interest);
        Tracked {
            run: self.run,
            subscription: Some(self.subscribe(kind, interest)),
        }
    }

    fn subscribe(self, kind: &Kind, interest: Interest) -> Subscription {
        let watcher: Arc<dyn Watcher> = self.run.handle.clone();
        self.cluster
            .cache()
            .kind(kind)
            .subscribe(interest, &watcher)
    }

    /// Registers the dependency, and only then reads, so that no change can fall between the two (G1).
    pub async fn read(self, kind: &Kind, interest: Interest) -> Result<Vec<Found>> {
        if interest.selection.indexers().next().is_some() {
            let cache = self.cluster.cache().kind(kind);
            if !cache.missing_indexers(&interest.selection).is_empty() {
                Box::pin(self.run.parked(cache.build_indexes(&interest.selection))).await;
            }
        }
        let source = (self.run.derivation.get()).map(|it| (it, interest.selection.scope.clone()));
        let found = self
            .read_through(kind, &self.track(kind, interest), None)
            .await?;
        if let Some((derivation, scope)) = source {
            let id = (self.cluster.client().id, kind.clone(), scope);
            derivation.sources.lock().insert(id, self.cluster.clone());
        }
        Ok(found)
    }

    /// Reads once the informer is synced, is as recent as the term, and shows this key's own writes. A failure
    /// is tracked too: the key runs again when its cause clears, even if the run ignores the error (G2).
    pub async fn read_through(
        self,
        kind: &Kind,
        held: &Subscription,
        narrower: Option<&Selection>,
    ) -> Result<Vec<Found>> {
        let of_readers = self.run.derivation.get().and_then(|it| it.since);
        let confirmed = self.confirm_writes_in(kind, held, narrower).await?;
        let since = self.run.term.began().max(of_readers).max(confirmed);
        self.read_since(kind, held, narrower, since).await
    }

    /// Waits only for this key's own writes, whatever else may be wrong with the cache.
    pub async fn await_own_writes(self, kind: &Kind, held: &Subscription) -> Result<()> {
        let since = self.confirm_writes_in(kind, held, None).await?;
        if since.is_some() || matches!(held.read(None, Some(self.run.handle.id)), ReadState::Behind)
        {
            self.read_since(kind, held, None, since).await?;
        }
        Ok(())
    }

    async fn confirm_writes_in(
        self,
        kind: &Kind,
        held: &Subscription,
        narrower: Option<&Selection>,
    ) -> Result<Option<Instant>> {
        if self
            .run
            .with_state(|run_state| run_state.memory.unconfirmed_writes.is_empty())
            != Some(false)
        {
            return Ok(None);
        }
        let selection = narrower.cloned().unwrap_or_else(|| held.selection());
        let confirmed = Box::pin(self.confirm_writes(kind, &selection)).await;
        // The informer may be healthy throughout, so nothing else would run the key again.
        confirmed.inspect_err(|_| self.run.requeue_after(RETRY_UNWATCHED))
    }

    async fn read_since(
        self,
        kind: &Kind,
        held: &Subscription,
        narrower: Option<&Selection>,
        since: Option<Instant>,
    ) -> Result<Vec<Found>> {
        let writer = Some(self.run.handle.id);
        let outcome = match held.read_since(since, narrower, writer) {
            ReadState::Ready(found) => return Ok(found),
            ReadState::Failed(error) => Err(error),
            _ => {
                let _shown = self.run.show_awaited(held);
                let tuning = (*self.run.runtime.tuning).clone();
                let max_wait = self.max_wait.unwrap_or(tuning.sync_timeout);
                Box::pin(self.run.parked(held.wait(
                    since,
                    narrower,
                    writer,
                    &tuning.sync_timeout(max_wait),
                )))
                .await
            }
        };
        outcome.or_else(|error| {
            let selection = Selection {
                scope: held.selection().scope,
                ..Selection::default()
            };
            let recovery = self.subscribe(
                kind,
                Interest {
                    selection,
                    filter: ChangeFilter::Whole,
                    role: Role::Recovery,
                },
            );
            // The cause may have cleared, or changed, before that subscription.
            let error = match held.read_since(since, narrower, writer) {
                ReadState::Ready(found) => return Ok(found),
                ReadState::Failed(latest) => latest,
                _ => error,
            };
            self.run.depend_on(recovery);
            Err(error)
        })
    }

    /// Depends on `target` through a filter, and returns its latest known state.
    pub async fn latest(
        self,
        target: &Arc<Record>,
        filter: ChangeFilter,
        metadata_only: bool,
    ) -> Result<Live> {
        let (object, read_from) = (target.reference(), &target.origin.scope);
        // Whoever read through a dedicated informer wants no wider one, and may have no right to it.
        let scope = match read_from.dedicated {
            Some(_) => Scope {
                metadata_only: metadata_only && read_from.metadata_only,
                ..read_from.clone()
            },
            None => Scope {
                metadata_only,
                ..namespace_of(&object.name)
            },
        };
        let selection = Selection {
            scope,
            name: Some(object.name.clone()),
            criteria: None,
        };
        let cached = self
            .read(
                &object.kind,
                Interest {
                    selection,
                    filter,
                    role: Role::Write,
                },
            )
            .await?
            .pop();
        match cached.map(|found| found.record) {
            Some(cached) if !version::is_before(cached.version(), target.version()) => {
                Ok(Some(cached))
            }
            _ => self.fetch(&object.kind, &object.name).await,
        }
    }

    /// Depends on an object that this key is about to apply or create, and returns its cached state.
    pub async fn watch_child(self, object: &ObjectRef) -> Result<Live> {
        self.watch_child_in(namespace_of(&object.name), object)
            .await
    }

    pub async fn watch_child_in(self, scope: Scope, object: &ObjectRef) -> Result<Live> {
        let selection = Selection {
            scope,
            name: Some(object.name.clone()),
            criteria: None,
        };
        let interest = Interest {
            selection,
            filter: ChangeFilter::OutsideStatus,
            role: Role::Write,
        };
        Ok(self
            .read(&object.kind, interest)
            .await?
            .pop()
            .map(|found| found.record))
    }

    /// A kind that discovery cannot find is tracked like a failed read, so the key runs again once it can.
    pub async fn is_namespaced(self, kind: &Kind) -> Result<bool> {
        match self.route(kind).await {
            Ok(route) => return Ok(route.namespaced),
            // The informer below would wait as long again.
            Err(error) if error.cause() == Cause::Unreachable && self.max_wait.is_some() => {
                self.run.requeue_after(RETRY_UNWATCHED);
                return Err(error);
            }
            Err(_) => {}
        }
        let scope = Scope::of_nothing();
        let selection = Selection {
            scope,
            ..Selection::default()
        };
        let tracked = Box::pin(self.read(
            kind,
            Interest {
                selection,
                filter: ChangeFilter::Whole,
                role: Role::Hold,
            },
        ))
        .await;
        // Asked again, since the kind may have arrived meanwhile, or the informer may be forbidden.
        match self.route(kind).await {
            Ok(route) => Ok(route.namespaced),
            Err(error) => Err(tracked
                .err()
                .filter(|first| first.cause() == error.cause())
                .unwrap_or(error)),
        }
    }

    /// Discovery, which waits like a read: without a worker, and in a fleet-wide read not for long (G6).
    pub async fn route(self, kind: &Kind) -> Result<Route> {
        let mut route = pin!(self.cluster.client().route(kind));
        if let Poll::Ready(known) = poll!(&mut route) {
            return known;
        }
        let Some(max_wait) = self.max_wait else {
            return self.run.parked(route).await;
        };
        let late = |_| {
            Err(timeout_error(max_wait)
                .doing("discover", kind, None)
                .in_cluster(self.cluster.name()))
        };
        self.run
            .parked(timeout(max_wait, route))
            .await
            .unwrap_or_else(late)
    }

    /// Asks the server what became of writes whose reply was lost, so that the read waits for them too.
    /// Returns how recent the cache's list has to be.
    async fn confirm_writes(self, kind: &Kind, selection: &Selection) -> Result<Option<Instant>> {
        let cluster = self.cluster.name();
        let unconfirmed_writes = self.run.with_state(|run_state| {
            run_state
                .memory
                .unconfirmed_writes
                .within(cluster, kind, selection)
        });
        let (names, since) = unconfirmed_writes.unwrap_or_default();
        let settle = |name: ObjectName| async move {
            let written = match self.fetch_at_version(kind, &name).await? {
                (Some(record), _) => Written::Stored(record),
                (None, version) => Written::Missing {
                    name: name.clone(),
                    version: version.into(),
                },
            };
            self.note_write(kind, &written);
            let object = ObjectRef {
                cluster: cluster.clone(),
                kind: kind.clone(),
                name,
            };
            self.run
                .with_state(|run_state| run_state.memory.unconfirmed_writes.remove(&object));
            Ok::<_, Error>(())
        };
        futures::stream::iter(names)
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_QUESTIONS, settle)
            .await?;
        Ok(since)
    }

    pub fn note_write(self, kind: &Kind, written: &Written) {
        self.cluster
            .cache()
            .note_write(kind, self.run.handle.id, written);
    }

    /// The object as the server has it now, with its `managedFields`.
    pub async fn fetch(self, kind: &Kind, name: &ObjectName) -> Result<Option<Arc<Record>>> {
        Ok(self.fetch_at_version(kind, name).await?.0)
    }

    /// The same for an object that has been read. It fails if that has gone, even if another has its name.
    pub async fn fetch_again(self, read: &Record) -> Result<Arc<Record>> {
        let object = read.reference();
        let fresh = self.fetch(&object.kind, &object.name).await?;
        fresh
            .filter(|fresh| fresh.uid() == read.uid())
            .ok_or_else(|| read.error(Cause::Gone, "get", "it has been deleted"))
    }

    pub async fn managed_fields(self, target: &Record) -> Result<Vec<ManagedFieldsEntry>> {
        self.need(Objects::of(target), &["list"]);
        let live = self.fetch_again(target).await?;
        let (body, end) = live.unpack();
        match &body[end..] {
            [] => Ok(Vec::new()),
            entries => serde_json::from_slice(entries).map_err(|error| {
                target.error(
                    Cause::Undecodable,
                    "decode",
                    format!("its managedFields: {error}"),
                )
            }),
        }
    }

    /// A list by name, since whoever caches a kind may list it, but not always get it.
    async fn fetch_at_version(
        self,
        kind: &Kind,
        name: &ObjectName,
    ) -> Result<(Option<Arc<Record>>, String)> {
        #[derive(serde::Deserialize)]
        struct List<'a> {
            metadata: kube::api::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a serde_json::value::RawValue>>,
        }
        let (client, request) = (
            self.cluster.client(),
            ApiRequest::over(Verb::List, kind, &only_named(name)),
        );
        let reply = client.call(&request, &|| Ok(())).await?;
        let list: List = serde_json::from_slice(&reply.body).map_err(|_| {
            client.with_context(
                &request,
                Error::new(Cause::Undecodable, "the server sent a broken list"),
            )
        })?;
        let (origin, mut found) = (self.cluster.cache().origin(kind, namespace_of(name)), None);
        for item in list.items.unwrap_or_default() {
            let object = WireObject::parse(item.get().as_bytes())
                .map_err(|error| client.with_context(&request, error))?;
            // Some servers ignore field selectors, as OpenShift's does for Projects.
            if object.path == name.path() {
                found = Some(object.with_managed_fields().into_passing_record(&origin));
            }
        }
        Ok((found, list.metadata.resource_version.unwrap_or_default()))
    }
}

pub(crate) fn namespace_of(name: &ObjectName) -> Scope {
    Scope {
        namespace: name.namespace().map(Arc::from),
        ..Scope::default()
    }
}

pub(crate) fn only_named(name: &ObjectName) -> Scope {
    let selectors = ServerSelectors {
        fields: FieldSelector::name(name.name()),
        ..ServerSelectors::default()
    };
    Scope {
        dedicated: Some(Arc::new(selectors)),
        ..namespace_of(name)
    }
}

/// A subscription that becomes one of the run's dependencies, even if the read is cancelled.
pub(crate) struct Tracked<'a> {
    run: &'a Run,
    subscription: Option<Subscription>,
}

impl std::ops::Deref for Tracked<'_> {
    type Target = Subscription;

    fn deref(&self) -> &Subscription {
        self.subscription.as_ref().expect("taken only on drop")
    }
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        if let Some(subscription) = self.subscription.take() {
            self.run.depend_on(subscription);
        }
    }
}
