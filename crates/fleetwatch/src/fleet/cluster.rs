//! One connected cluster: its client and its caches.

use std::{fmt, sync::Arc};

use crate::{
    ClusterName, Informer, InformerStatus, Query, Readable, Result, ServedKind,
    cache::{Cache, ReadSpec, SharedCacheState, Subscription},
    client::Client,
    lease::Term,
    rbac::{Part, WATCH},
    util::tasks::Tasks,
};

/// A connected cluster. It is cheap to clone, and shares its caches with every controller.
#[derive(Clone)]
pub struct Cluster(Arc<Connected>);

struct Connected {
    client: Arc<Client>,
    cache: Cache,
    tasks: Tasks,
    term: Term,
}

impl Cluster {
    pub(crate) fn new(
        client: Client,
        shared: Arc<SharedCacheState>,
        tasks: Tasks,
        term: Term,
    ) -> Self {
        let client = Arc::new(client);
        Self(Arc::new(Connected {
            cache: Cache::new(client.clone(), shared, tasks.clone()),
            client,
            tasks,
            term,
        }))
    }

    /// The cluster's name.
    pub fn name(&self) -> &ClusterName {
        &self.0.client.cluster
    }

    /// A handle on the objects that a query selects. It starts an informer unless one that contains
    /// the query is running, and fails only if the query is invalid.
    pub fn informer<V: Readable>(&self, query: Query<V>) -> Result<Informer<V>> {
        Ok(Informer::new(
            self.hold(&query.spec)?,
            query.spec.kind,
            query.spec.filter,
        ))
    }

    /// The state of each running informer.
    pub fn informers(&self) -> Vec<InformerStatus> {
        self.0.cache.statuses()
    }

    /// Asks the server which kinds it serves. Groups whose extension server is down are left out.
    pub async fn served_kinds(&self) -> Result<Vec<ServedKind>> {
        self.0.client.served_kinds().await
    }

    /// Gets a path that is no resource, such as `/healthz`, within the request timeout.
    pub async fn get_path(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.0.client.get_path(path, "*/*").await?).into_owned())
    }

    /// A `kube` client on the same connections and credentials, for what the context does not offer.
    /// That includes `exec`, `attach` and `portforward`. Its calls are not tracked, fenced, retried or given a deadline.
    pub fn raw_client(&self) -> kube::Client {
        self.0.client.raw()
    }

    pub(crate) fn hold(&self, spec: &ReadSpec) -> Result<Subscription> {
        let namespace = spec.namespace.as_deref();
        self.client()
            .note_intent(&spec.kind, Part::Object, namespace, WATCH);
        Ok(self.cache().kind(&spec.kind).hold(spec.selection()?))
    }

    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// Tasks that end when the cluster leaves.
    pub(crate) fn tasks(&self) -> &Tasks {
        &self.0.tasks
    }

    /// The term for a sharded member. It fences writes there, whichever key makes them.
    pub(crate) fn term(&self) -> &Term {
        &self.0.term
    }

    pub(crate) fn disconnect(&self) {
        self.0.tasks.stop();
        self.0.cache.close();
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({})", self.name())
    }
}
