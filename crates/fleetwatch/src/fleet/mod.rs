//! Which clusters exist, and the connections to them.

mod barrier;
mod cluster;
mod connection;
mod informer;
mod labels;
mod member;
mod registry;
mod share;
pub(crate) mod untrusted;

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use self::{
    barrier::FleetSync,
    cluster::Cluster,
    connection::Connection,
    informer::{FleetChange, FleetChanges, FleetInformer},
    labels::Member,
    untrusted::Permit,
};
pub(crate) use self::{
    member::Connector,
    registry::{FleetEvent, MemberLabels},
};
use self::{
    member::MemberTask,
    registry::{MemberId, MemberState, ProviderState, Registry},
};
use crate::{
    Cause, ClusterName, Error, InformerStatus, Result,
    util::log_limit::{LogLimit, log_limited},
};

/// The member clusters that the providers list. It is cheap to clone, and nothing done through it is tracked.
///
/// ```no_run
/// # async fn task(handle: fleetwatch::Handle) {
/// handle.fleet_synced().await;
/// for member in handle.fleet().members() {
///     println!("{}: {:?}", member.name, member.problem());
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Fleet(Arc<Shared>);

struct Shared {
    connector: Connector,
    registry: Mutex<Registry>,
    changed: Notify,
}

/// The health of one member.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemberStatus {
    /// The member's name.
    pub name: ClusterName,
    /// The labels of its provider's object.
    pub labels: BTreeMap<String, String>,
    /// Whether it has accepted credentials at some point. Controllers run only in members that have.
    pub connected: bool,
    /// Why its latest credentials are not in use. If it is connected, earlier ones still are.
    pub error: Option<Error>,
    /// The state of each of its caches.
    pub informers: Vec<InformerStatus>,
}

impl MemberStatus {
    /// The first thing that is wrong with its credentials or its caches.
    pub fn problem(&self) -> Option<&Error> {
        self.error.as_ref().or_else(|| {
            self.informers
                .iter()
                .find_map(|informer| informer.error.as_ref())
        })
    }

    /// Whether it is connected, and every cache is synced and current.
    pub fn is_healthy(&self) -> bool {
        let current = |informer: &InformerStatus| informer.synced && informer.stale_for.is_none();
        self.connected && self.problem().is_none() && self.informers.iter().all(current)
    }
}

impl Fleet {
    /// A connected member, or the reason why there is none of that name.
    pub fn get(&self, name: impl Into<ClusterName>) -> Result<Cluster> {
        self.0.registry.lock().cluster(&name.into())
    }

    /// The health of every listed member, by name. Those of other replicas are left out.
    pub fn members(&self) -> Vec<MemberStatus> {
        let registry = self.0.registry.lock();
        let members: Vec<_> = registry
            .members
            .iter()
            .filter(|(name, _)| !registry.is_elsewhere(name))
            .map(|(name, m)| {
                (
                    name.clone(),
                    m.labels.clone(),
                    m.cluster.clone(),
                    m.error.clone(),
                )
            })
            .collect();
        drop(registry);
        let status =
            |(name, labels, cluster, error): (_, Option<MemberLabels>, Option<Cluster>, _)| {
                MemberStatus {
                    name,
                    labels: labels.as_deref().cloned().unwrap_or_default(),
                    connected: cluster.is_some(),
                    error,
                    informers: cluster.as_ref().map(Cluster::informers).unwrap_or_default(),
                }
            };
        members.into_iter().map(status).collect()
    }

    /// What is wrong with the providers themselves, such as a file that cannot be read.
    pub fn provider_errors(&self) -> Vec<Error> {
        self.0
            .registry
            .lock()
            .providers
            .iter()
            .filter_map(|provider| provider.error.clone())
            .collect()
    }

    pub(crate) fn new(connector: Connector, providers: usize) -> Self {
        let mut registry = Registry::default();
        registry
            .providers
            .resize(providers, ProviderState::default());
        Self(Arc::new(Shared {
            connector,
            registry: Mutex::new(registry),
            changed: Notify::new(),
        }))
    }

    pub(crate) fn connector(&self) -> &Connector {
        &self.0.connector
    }

    /// Every listed member, connected or not. It fails until all providers have listed theirs.
    pub(crate) fn all(&self) -> Result<BTreeMap<ClusterName, Result<Cluster>>> {
        let registry = self.0.registry.lock();
        registry.check_known()?;
        Ok(registry
            .members
            .keys()
            .map(|name| (name.clone(), registry.cluster(name)))
            .collect())
    }

    /// Fails until all providers have listed their members.
    pub(crate) fn check_listed(&self) -> Result<()> {
        self.0.registry.lock().check_known()
    }

    pub(crate) fn has_providers(&self) -> bool {
        !self.0.registry.lock().providers.is_empty()
    }

    pub(crate) fn connected(&self) -> Vec<Cluster> {
        self.0
            .registry
            .lock()
            .members
            .values()
            .filter_map(|member| member.cluster.clone())
            .collect()
    }

    /// Asks again after each change to the fleet, until the answer is not [`Cause::NotSynced`].
    pub(crate) async fn settled<T>(&self, ask: impl Fn(&Self) -> Result<T>) -> Result<T> {
        loop {
            let changed = pin!(self.0.changed.notified());
            match ask(self) {
                Err(error) if error.cause() == Cause::NotSynced => changed.await,
                answer => return answer,
            }
        }
    }

    /// Tells `listener` of changes to one member or to all. With `replay`, it first hears of those connected now.
    pub(crate) fn subscribe(
        &self,
        about: Option<ClusterName>,
        replay: bool,
        listener: impl Fn(&FleetEvent) + Send + 'static,
    ) -> FleetSubscription {
        self.subscribe_to(Aspect::Connection, about, replay, listener)
    }

    pub(crate) fn subscribe_to(
        &self,
        aspect: Aspect,
        about: Option<ClusterName>,
        replay: bool,
        listener: impl Fn(&FleetEvent) + Send + 'static,
    ) -> FleetSubscription {
        let listener = move |event: &FleetEvent| match (event, aspect) {
            (FleetEvent::Providers, _) | (FleetEvent::Labelled(_), Aspect::Labels) => {
                listener(event)
            }
            (FleetEvent::Labelled(_), _) | (_, Aspect::Labels) => {}
            _ => listener(event),
        };
        let mut registry = self.0.registry.lock();
        if replay {
            let connected = registry
                .members
                .values()
                .filter_map(|member| member.cluster.clone());
            connected.for_each(|cluster| listener(&FleetEvent::Connected(cluster)));
        }
        let serial = registry.serial();
        if !registry.closed {
            registry
                .listeners
                .entry(about.clone())
                .or_default()
                .insert(serial, Box::new(listener));
        }
        FleetSubscription {
            fleet: self.clone(),
            aspect,
            about,
            serial,
        }
    }

    /// Makes these the members of one provider.
    pub(crate) fn list(&self, provider: usize, listed: BTreeMap<ClusterName, Offer>) {
        self.update(|registry| {
            let theirs = registry
                .members
                .iter()
                .filter(|(name, member)| member.provider == provider && !listed.contains_key(name));
            for name in theirs.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                tracing::info!(member = %name, "left the fleet");
                registry.remove(&name);
            }
            let initial = !std::mem::replace(&mut registry.providers[provider].has_listed, true);
            for (name, offer) in listed {
                match registry.members.get_mut(&name) {
                    Some(member) if member.provider == provider => {
                        let (wanted, labels) = (offer.connection, offer.labels);
                        member.wanted.send_if_modified(|old| {
                            !is_same(old, &wanted) && {
                                *old = wanted;
                                true
                            }
                        });
                        if labels.is_some() && labels != member.labels {
                            member.labels = labels;
                            registry.tell(&FleetEvent::Labelled(name));
                        }
                    }
                    Some(_) => {
                        let message = "two providers list this name; the first one keeps it";
                        log_limited!(self.log(), WARN, "members", &name, message, member = %name);
                    }
                    None => self.admit(registry, provider, initial, name, offer),
                }
            }
            registry.publish_listing();
            if initial {
                registry.tell(&FleetEvent::Providers);
            }
        });
    }

    fn admit(
        &self,
        registry: &mut Registry,
        provider: usize,
        initial: bool,
        name: ClusterName,
        offer: Offer,
    ) {
        let (serial, wanted) = (registry.serial(), watch::Sender::new(offer.connection));
        let member = MemberState {
            serial,
            provider,
            initial,
            wanted,
            labels: offer.labels,
            cluster: None,
            error: None,
        };
        registry.members.insert(name.clone(), member);
        registry.tell(&FleetEvent::Changed(name.clone()));
        registry.tell(&FleetEvent::Labelled(name.clone()));
        self.connect_to(registry, &name);
    }

    fn connect_to(&self, registry: &Registry, name: &ClusterName) {
        let (Some(member), Some(term)) = (registry.members.get(name), registry.term_for(name))
        else {
            return;
        };
        let (id, wanted) = ((name.clone(), member.serial), member.wanted.subscribe());
        let keeper = MemberTask {
            fleet: self.clone(),
            id,
            term: term.clone(),
            wanted,
            in_use: None,
        };
        term.spawn(&self.0.connector.tasks, keeper.run());
    }

    pub(crate) fn set_provider_error(&self, provider: usize, error: Option<Error>) {
        self.update(|registry| {
            let state = &mut registry.providers[provider];
            if is_news(&mut state.error, error, self.log()) && !state.has_listed {
                registry.tell(&FleetEvent::Providers);
            }
        });
    }

    fn log(&self) -> &LogLimit {
        &self.connector().env.log
    }

    fn set_error(&self, id: &MemberId, error: Option<Error>) {
        self.update(|registry| {
            let Some(member) = registry.member_mut(id) else {
                return;
            };
            if is_news(&mut member.error, error, self.log()) && member.cluster.is_none() {
                registry.tell(&FleetEvent::Changed(id.0.clone()));
            }
        });
    }

    fn set_cluster(&self, id: &MemberId, cluster: Cluster) {
        self.update(|registry| {
            let Some(member) = registry.member_mut(id) else { return };
            member.error = None;
            if let Some(former) = member.cluster.replace(cluster.clone()) {
                tracing::warn!(member = %id.0, "its connection now leads to another cluster; starting afresh");
                registry.disconnect(&former);
            }
            tracing::info!(member = %id.0, "connected");
            registry.tell(&FleetEvent::Connected(cluster));
        });
    }

    /// Stops every member's caches. Listeners are dropped unheard: nobody has left the fleet.
    pub(crate) fn close(&self) {
        let mut remains = None;
        self.update(|registry| {
            registry.closed = true;
            remains = Some((
                std::mem::take(&mut registry.members),
                std::mem::take(&mut registry.listeners),
            ));
        });
        let members = remains.iter().flat_map(|(members, _)| members.values());
        members
            .filter_map(|member| member.cluster.as_ref())
            .for_each(Cluster::disconnect);
    }

    fn update(&self, change: impl FnOnce(&mut Registry)) {
        let mut registry = self.0.registry.lock();
        if !registry.closed {
            change(&mut registry);
        }
        drop(registry);
        self.0.changed.notify_waiters();
    }
}

fn is_same(one: &Result<Connection>, other: &Result<Connection>) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one.fingerprint == other.fingerprint,
        (Err(one), Err(other)) => one.to_string() == other.to_string(),
        _ => false,
    }
}

/// Stores the error, and logs it unless it has the cause of the one before.
fn is_news(slot: &mut Option<Error>, error: Option<Error>, log: &LogLimit) -> bool {
    let before = std::mem::replace(slot, error);
    // Two mistakes in a configuration are worth two lines.
    let gist = |error: &Error| {
        (
            error.cause(),
            (error.cause() == Cause::Config).then(|| error.to_string()),
        )
    };
    let news = before.as_ref().map(gist) != slot.as_ref().map(gist);
    if let Some(error) = slot.as_ref().filter(|_| news) {
        log_limited!(log, WARN, "members", error, error);
    }
    news
}

/// What a provider says of one member.
pub(crate) struct Offer {
    pub connection: Result<Connection>,
    /// Absent if the provider cannot tell. The member then keeps those that it has.
    pub labels: Option<MemberLabels>,
}

/// What a subscriber wants to hear of members.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Aspect {
    Connection,
    Labels,
}

/// Dropping it ends the events.
pub(crate) struct FleetSubscription {
    fleet: Fleet,
    pub aspect: Aspect,
    about: Option<ClusterName>,
    serial: u64,
}

impl FleetSubscription {
    pub fn about(&self) -> Option<&ClusterName> {
        self.about.as_ref()
    }
}

impl Drop for FleetSubscription {
    fn drop(&mut self) {
        let mut registry = self.fleet.0.registry.lock();
        let Some(listeners) = registry.listeners.get_mut(&self.about) else {
            return;
        };
        listeners.swap_remove(&self.serial);
        if listeners.is_empty() {
            registry.listeners.swap_remove(&self.about);
        }
    }
}
