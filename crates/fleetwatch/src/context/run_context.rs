//! A run's way into each cluster. Which members exist is a dependency like any other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{events::Event, reader::Reader, run::Run};
use crate::{
    Cause, Cluster, ClusterName, Error, Fleet, Member, Reason, Result, fleet::Aspect,
    object::Record, scheduler::wake::Wake,
};

/// How long a fleet-wide read waits for any one member. A slower one wakes the key when it is ready.
const FLEET_TIMEOUT: Duration = Duration::from_secs(2);

/// A run together with the cluster that it is reading and writing. A [`Context`](crate::Context) is this and the
/// user's state.
#[derive(Clone)]
pub(crate) struct RunContext {
    pub run: Arc<Run>,
    pub cluster: Cluster,
    /// How long a read waits for a cache to load, if not for the sync timeout.
    pub max_wait: Option<Duration>,
}

impl RunContext {
    pub fn new(run: Arc<Run>, cluster: Cluster) -> Self {
        Self {
            run,
            cluster,
            max_wait: None,
        }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader {
            run: &self.run,
            cluster: &self.cluster,
            max_wait: self.max_wait,
        }
    }

    /// For an object that names no namespace.
    pub fn default_namespace(&self) -> &str {
        let of_key = self
            .run
            .handle
            .key
            .object
            .as_ref()
            .and_then(|object| object.namespace());
        of_key.unwrap_or(&self.run.runtime.namespace)
    }

    /// Records an Event in the background, unless the run may no longer write.
    pub fn publish(&self, about: &Record, event: &Event) {
        if let Some(derivation) = self.run.derivation.get() {
            let problem = "the function of a derived value cannot publish an Event";
            derivation
                .misuse
                .get_or_init(|| Error::new(Cause::Invalid, problem));
        } else if let Ok(run_cx) = self.run.may_write().and_then(|()| self.to_origin_of(about)) {
            run_cx.reader().need_to_publish(about);
            self.run.runtime.events.publish(
                &run_cx.cluster,
                (&self.run.controller, self.run.term.clone()),
                about,
                event,
            );
        }
    }

    /// The connection that an object was read through. Several can have one name: a member, and any
    /// from `Context::connect`.
    pub fn to_origin_of(&self, record: &Record) -> Result<Self> {
        let (name, is_origin) = (&record.origin.cluster, |it: &Cluster| {
            it.client().id == record.origin.client
        });
        if is_origin(&self.cluster) {
            return Ok(self.clone());
        }
        match self
            .connected(is_origin)
            .map_or_else(|| self.run.runtime.cluster(name), Ok)
        {
            Ok(cluster) if is_origin(&cluster) => Ok(self.on(cluster)),
            // The object has outlived its connection, and the caller has chosen this one in its place.
            _ if name == self.cluster.name() => Ok(self.clone()),
            Ok(_) => Err(record.error(
                Cause::Stopped,
                "write",
                "the connection that it was read through has closed",
            )),
            Err(error) => Err(error),
        }
    }

    /// The latest cluster from `Context::connect` that matches.
    pub fn connected(&self, matches: impl Fn(&Cluster) -> bool) -> Option<Cluster> {
        self.run
            .with_state(|run_state| run_state.connected.iter().rfind(|it| matches(it)).cloned())?
    }

    pub fn on(&self, cluster: Cluster) -> Self {
        Self {
            cluster,
            ..self.clone()
        }
    }

    /// One cluster, waiting for a member that is still connecting.
    pub async fn member(&self, name: &ClusterName) -> Result<Self> {
        if name.is_home() {
            return Ok(self.on(self.run.runtime.home.clone()));
        }
        if name.as_str().is_empty() {
            return Err(Error::new(
                Cause::Invalid,
                "the name of the cluster is empty; the home cluster is `hub()`",
            ));
        }
        self.depend_on_fleet(Aspect::Connection, Some(name.clone()));
        let cluster = self
            .when_settled(self.run.runtime.tuning.sync_timeout, |fleet| {
                fleet.get(name)
            })
            .await?;
        Ok(self.on(cluster))
    }

    /// Every listed member. None of them is waited for long, or a sick one would hold up the rest (G6).
    pub async fn members(&self) -> Result<BTreeMap<ClusterName, Result<Self>>> {
        self.depend_on_fleet(Aspect::Connection, None);
        let all = self
            .when_settled(self.run.runtime.tuning.sync_timeout, Fleet::all)
            .await?;
        let impatient = |cluster| Self {
            max_wait: Some(FLEET_TIMEOUT),
            ..self.on(cluster)
        };
        Ok(all
            .into_iter()
            .map(|(name, cluster)| (name, cluster.map(impatient)))
            .collect())
    }

    pub async fn labelled_member(&self, name: &ClusterName) -> Result<Member> {
        self.depend_on_fleet(Aspect::Labels, Some(name.clone()));
        let max_wait = self.run.runtime.tuning.sync_timeout;
        self.when_settled(max_wait, |fleet| fleet.labelled(name))
            .await
    }

    /// Every listed member, or why its labels are not known.
    pub async fn labelled_members(&self) -> Result<BTreeMap<ClusterName, Result<Member>>> {
        self.depend_on_fleet(Aspect::Labels, None);
        let max_wait = self.run.runtime.tuning.sync_timeout;
        self.when_settled(max_wait, Fleet::all_labelled).await
    }

    async fn when_settled<T>(
        &self,
        max_wait: Duration,
        ask: impl Fn(&Fleet) -> Result<T>,
    ) -> Result<T> {
        let fleet = &self.run.runtime.fleet;
        match ask(fleet) {
            Err(error) if error.cause() == Cause::NotSynced => self
                .run
                .parked(timeout(max_wait, fleet.settled(ask)))
                .await
                .unwrap_or(Err(error)),
            answer => answer,
        }
    }

    fn depend_on_fleet(&self, aspect: Aspect, about: Option<ClusterName>) {
        let handle = self.run.handle.clone();
        let subscription =
            self.run
                .runtime
                .fleet
                .subscribe_to(aspect, about, false, move |event| {
                    let reason = event
                        .member()
                        .cloned()
                        .map_or(Reason::Fleet, Reason::Member);
                    handle.wake(|| Some(Wake::because(reason)));
                });
        let _repeat = self
            .run
            .with_state(|run_state| run_state.dependencies.add_fleet(subscription));
    }
}
