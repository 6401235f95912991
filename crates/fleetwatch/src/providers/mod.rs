//! Providers: where the members of a fleet come from. Give one to [`Manager::members`](crate::Manager::members).

#[cfg(feature = "providers")]
mod built_in;
pub(crate) mod follow;

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};

#[cfg(feature = "providers")]
pub use self::built_in::{
    ClusterApi, ClusterProfiles, Contexts, FederatedClusters, Files, ProfileInput, Secrets,
};
use self::follow::follow;
pub use crate::fleet::Permit;
use crate::{
    BoxError, Cause, ClusterName, Connection, Context, Error, Result,
    context::runtime::Runtime,
    fleet::{MemberLabels, Offer},
    util::tasks::keep_running,
};

/// What a provider lists: each member's name, and its connection or what is wrong with it.
pub type Members = Vec<(ClusterName, Result<Connection>)>;

/// A member with labels, for [`Roster::set_labelled`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ListedMember {
    name: ClusterName,
    connection: Result<Connection>,
    labels: Option<MemberLabels>,
}

impl ListedMember {
    /// A member with its connection, or with what is wrong with that. Until it is given [`labels`](Self::labels) it has none.
    pub fn new(name: impl Into<ClusterName>, connection: Result<Connection>) -> Self {
        Self {
            name: name.into(),
            connection,
            labels: Some(Arc::default()),
        }
    }

    /// A member whose object cannot be decoded. It keeps the connection and the labels that it has, so that a
    /// mistake in that object does not make a fan-out clean up.
    pub fn undecodable(name: impl Into<ClusterName>, error: Error) -> Self {
        Self {
            labels: None,
            ..Self::new(name, Err(error))
        }
    }

    /// The labels by which fan-outs and reconcilers choose it. Give them also while its connection is an error.
    pub fn labels(self, labels: BTreeMap<String, String>) -> Self {
        Self {
            labels: Some(Arc::new(labels)),
            ..self
        }
    }
}

fn without_labels(
    members: impl IntoIterator<Item = (ClusterName, Result<Connection>)>,
) -> Vec<ListedMember> {
    let listed = |(name, connection)| ListedMember::new(name, connection);
    members.into_iter().map(listed).collect()
}

/// A source of members. If it fails or panics it is run again, with backoff, and its members stay.
/// An async function of [`Roster`] is a provider.
///
/// ```no_run
/// use fleetwatch::{BoxError, ClusterName, Connection, Manager, kube::Config, providers::Roster};
///
/// async fn one_member(roster: Roster) -> Result<(), BoxError> {
///     roster.set([(ClusterName::from("east"), Ok(Connection::trusted(Config::infer().await?)))]);
///     Ok(())
/// }
///
/// let manager = Manager::new("fleet").members(one_member);
/// ```
pub trait Provider: Send + Sync + 'static {
    /// Lists the members through `roster`, and again whenever they change. It may return after that.
    fn run(&self, roster: Roster) -> impl Future<Output = Result<(), BoxError>> + Send;
}

impl<F, Fut> Provider for F
where
    F: Fn(Roster) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send,
{
    fn run(&self, roster: Roster) -> impl Future<Output = Result<(), BoxError>> + Send {
        self(roster)
    }
}

/// One provider's part of the fleet.
#[derive(Clone)]
pub struct Roster {
    runtime: Arc<Runtime>,
    position: usize,
    prefix: Option<String>,
}

impl Roster {
    /// Says who the members are now. The first list is the initial fleet.
    ///
    /// A member that is no longer listed leaves, and keeps its objects. One whose connection has changed
    /// switches once the new one works. One listed with an error stays connected if it was, and reports it.
    pub fn set(&self, members: impl IntoIterator<Item = (ClusterName, Result<Connection>)>) {
        self.set_labelled(without_labels(members));
    }

    /// Like [`set`](Self::set), for members that have labels.
    pub fn set_labelled(&self, members: impl IntoIterator<Item = ListedMember>) {
        self.set_with_error(members, None);
    }

    /// Lists the members through tracked reads of the home cluster: `list` runs again whenever anything
    /// that it read changes. While it fails, it is retried and the members stay. This never returns.
    pub async fn follow<Fut>(&self, list: impl Fn(Context) -> Fut + Sync) -> Result<(), BoxError>
    where
        Fut: Future<Output = Result<Members>> + Send,
    {
        self.follow_labelled(|cx| list(cx).map_ok(without_labels))
            .await
    }

    /// Like [`follow`](Self::follow), for members that have labels.
    pub async fn follow_labelled<Fut>(
        &self,
        list: impl Fn(Context) -> Fut + Sync,
    ) -> Result<(), BoxError>
    where
        Fut: Future<Output = Result<Vec<ListedMember>>> + Send,
    {
        follow(&self.runtime, "members", |cx| {
            list(cx).map(|listed| {
                listed
                    .map(|members| self.set_labelled(members))
                    .map_err(|error| self.report(error))
                    .is_ok()
            })
        })
        .await;
        Ok(())
    }

    fn set_with_error(
        &self,
        members: impl IntoIterator<Item = ListedMember>,
        mut error: Option<Error>,
    ) {
        let mut listed = BTreeMap::new();
        for ListedMember {
            name,
            connection,
            labels,
        } in members
        {
            if name.as_str().is_empty() {
                error = Some(Error::new(Cause::Config, "a member needs a name"));
                continue;
            }
            listed.insert(
                self.prefix
                    .as_ref()
                    .map_or(name.clone(), |prefix| format!("{prefix}#{name}").into()),
                Offer { connection, labels },
            );
        }
        self.runtime.fleet.list(self.position, listed);
        self.runtime.fleet.set_provider_error(self.position, error);
    }

    fn report(&self, error: Error) {
        self.runtime
            .fleet
            .set_provider_error(self.position, Some(error));
    }
}

/// A provider of any type.
pub(crate) struct AnyProvider {
    pub prefix: Option<String>,
    run: Box<dyn Fn(Roster) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>,
}

impl AnyProvider {
    pub fn new(prefix: Option<String>, provider: impl Provider) -> Self {
        let provider = Arc::new(provider);
        let run = Box::new(move |roster| {
            let provider = provider.clone();
            async move { provider.run(roster).await }.boxed()
        });
        Self { prefix, run }
    }

    pub async fn keep_running(self, runtime: Arc<Runtime>, position: usize) {
        let random = runtime.env.random();
        let roster = Roster {
            runtime,
            position,
            prefix: self.prefix.clone(),
        };
        keep_running(
            || (self.run)(roster.clone()),
            |error, _| roster.report(error),
            random,
        )
        .await;
    }
}
