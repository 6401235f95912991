//! Providers: where the members of a fleet come from. Give one to [`Manager::members`](crate::Manager::members).

mod cluster_api;
mod cluster_profiles;
mod federated;
mod files;
mod follow;
mod secrets;

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};

use self::follow::follow;
pub use self::{
    cluster_api::ClusterApi,
    cluster_profiles::{ClusterProfiles, ProfileInput},
    federated::FederatedClusters,
    files::{Contexts, Files},
    secrets::Secrets,
};
pub use crate::fleet::Permit;
use crate::{
    BoxError, Cause, ClusterName, Connection, Context, Error, Object, Result, context::runtime::Installation,
    util::tasks::keep_running,
};

/// What a provider lists: each member's name, and its connection or what is wrong with it.
pub type Members = Vec<(ClusterName, Result<Connection>)>;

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
    installation: Arc<Installation>,
    position: usize,
    prefix: Option<String>,
}

impl Roster {
    /// Says who the members are now. The first list is the initial fleet.
    ///
    /// A member that is no longer listed leaves, and keeps its objects. One whose connection has changed
    /// switches once the new one works. One listed with an error stays connected if it was, and reports it.
    pub fn set(&self, members: impl IntoIterator<Item = (ClusterName, Result<Connection>)>) {
        self.set_with_error(members, None);
    }

    /// Lists the members through tracked reads of the home cluster: `list` runs again whenever anything
    /// that it read changes. While it fails, it is retried and the members stay. This never returns.
    pub async fn follow<Fut>(&self, list: impl Fn(Context) -> Fut + Sync) -> Result<(), BoxError>
    where
        Fut: Future<Output = Result<Members>> + Send,
    {
        follow(&self.installation, "members", |cx| {
            list(cx).map(|listed| {
                listed.map(|members| self.set(members)).map_err(|error| self.report(error)).is_ok()
            })
        })
        .await;
        Ok(())
    }

    fn set_with_error(
        &self,
        members: impl IntoIterator<Item = (ClusterName, Result<Connection>)>,
        mut error: Option<Error>,
    ) {
        let mut listed = BTreeMap::new();
        for (name, connection) in members {
            if name.as_str().is_empty() {
                error = Some(Error::new(Cause::Config, "a member needs a name"));
                continue;
            }
            listed.insert(
                self.prefix.as_ref().map_or(name.clone(), |prefix| format!("{prefix}#{name}").into()),
                connection,
            );
        }
        self.installation.fleet.list(self.position, listed);
        self.installation.fleet.set_provider_error(self.position, error);
    }

    fn report(&self, error: Error) {
        self.installation.fleet.set_provider_error(self.position, Some(error));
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

    pub async fn keep_running(self, installation: Arc<Installation>, position: usize) {
        let random = installation.tuning.random();
        let roster = Roster { installation, position, prefix: self.prefix.clone() };
        keep_running(|| (self.run)(roster.clone()), |error, _| roster.report(error), random).await;
    }
}

/// Splits a lenient list into its objects, and the members whose objects do not decode.
fn sort_out<V>(listed: Vec<Result<Object<V>>>, name: impl Fn(&str) -> &str) -> (Vec<Object<V>>, Members) {
    let (mut objects, mut broken) = (Vec::new(), Members::new());
    for one in listed {
        match one {
            Ok(object) => objects.push(object),
            Err(error) => broken.push((name(error.object().unwrap_or_default()).into(), Err(error))),
        }
    }
    (objects, broken)
}

/// The `permit` builder method, for each provider that has `permits`.
macro_rules! permit_method {
    () => {
        /// Allows the members' kubeconfigs something that is otherwise refused.
        pub fn permit(mut self, permit: crate::providers::Permit) -> Self {
            self.permits.push(permit);
            self
        }
    };
}
use permit_method;

#[derive(PartialEq, serde::Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

fn is_true(conditions: &[Condition], type_: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True")
}
