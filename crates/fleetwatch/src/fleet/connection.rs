//! How to reach a member, as a provider describes it.

use std::{fmt, path::PathBuf, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use kube::{Config, client::Body, config::Kubeconfig};
use tower::Service;

use super::untrusted::{self, Permit};
use crate::{
    BoxError, Cause, ClusterName, Error, Result,
    client::{
        ApiService, ConfigSource, Environment,
        kubeconfig::{Settings, settings_of},
    },
    util::digest::digest,
};

/// The address of a cluster and the credentials for it. Making one is cheap and contacts nothing.
#[derive(Clone)]
pub struct Connection {
    /// Equal for connections that need no new attempt.
    pub(super) fingerprint: u64,
    recipe: Arc<Recipe>,
}

enum Recipe {
    Config(Box<Config>),
    Service(ApiService),
    Context {
        kubeconfig: Box<Kubeconfig>,
        label: String,
        files: Vec<PathBuf>,
    },
    Untrusted {
        kubeconfig: Vec<u8>,
        permits: Vec<Permit>,
    },
}

impl Connection {
    /// A configuration that the operator vouches for. It may run programs and read files.
    pub fn trusted(config: Config) -> Self {
        let Config {
            cluster_url,
            root_cert,
            accept_invalid_certs,
            auth_info,
            proxy_url,
            tls_server_name,
            ..
        } = &config;
        let identity = serde_json::to_value(auth_info).unwrap_or_default();
        let fingerprint = digest((
            cluster_url,
            root_cert,
            accept_invalid_certs,
            identity,
            proxy_url,
            tls_server_name,
        ));
        Self {
            fingerprint,
            recipe: Arc::new(Recipe::Config(config.into())),
        }
    }

    /// A service that takes the place of the network, such as a fake server or a client of your own. A request
    /// has only the path and the query in its URI, and no credentials. Deadlines, retries and fences apply as usual.
    ///
    /// Clones of the result count as the same connection, and the results of two calls do not.
    pub fn service<S, B>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let recipe = Arc::new(Recipe::Service(ApiService::new(service)));
        Self {
            fingerprint: digest(Arc::as_ptr(&recipe).addr()),
            recipe,
        }
    }

    /// The current context of a kubeconfig from a cluster object, which is not trusted (G9).
    ///
    /// It may hold an https server, a TLS server name, inline certificates and an inline token. Anything
    /// else needs its [`Permit`], or the member is refused before anything is run, read or dialled.
    pub fn untrusted(kubeconfig: &[u8], permits: &[Permit]) -> Self {
        let recipe = Recipe::Untrusted {
            kubeconfig: kubeconfig.to_vec(),
            permits: permits.to_vec(),
        };
        Self {
            fingerprint: digest((kubeconfig, permits)),
            recipe: Arc::new(recipe),
        }
    }

    /// A trusted kubeconfig with a single context. `label` names it in errors.
    pub(crate) fn of_context(kubeconfig: Kubeconfig, label: String) -> Self {
        Self::of_context_in(kubeconfig, label, Vec::new())
    }

    /// The same, for a kubeconfig that was read from these files.
    pub(crate) fn of_context_in(
        kubeconfig: Kubeconfig,
        label: String,
        files: Vec<PathBuf>,
    ) -> Self {
        let fingerprint = digest(serde_json::to_value(&kubeconfig).unwrap_or_default());
        Self {
            fingerprint,
            recipe: Arc::new(Recipe::Context {
                kubeconfig: kubeconfig.into(),
                label,
                files,
            }),
        }
    }

    pub(crate) async fn into_source(
        self,
        cluster: &ClusterName,
        env: &Environment,
    ) -> Result<ConfigSource> {
        // Whatever a kubeconfig does to the code that loads it, the member must get a cause and a retry.
        let settings = env.blocking(move || self.settings()).await;
        let settings = settings
            .unwrap_or_else(|_| Err(Error::new(Cause::Config, "loading its kubeconfig panicked")));
        Ok(ConfigSource::Given(Box::new(
            settings.map_err(|error| error.in_cluster(cluster))?,
        )))
    }

    /// Blocks.
    pub(super) fn settings(&self) -> Result<Settings> {
        match &*self.recipe {
            Recipe::Service(service) => {
                // Nothing is dialled. The address only tells this cluster from another.
                let url = format!("http://{:x}.invalid", self.fingerprint)
                    .parse()
                    .map_err(Error::other)?;
                Ok(Settings {
                    service: Some(service.clone()),
                    ..Config::new(url).into()
                })
            }
            Recipe::Config(config) => Ok((**config).clone().into()),
            Recipe::Context {
                kubeconfig,
                label,
                files,
            } => match settings_of((**kubeconfig).clone(), false) {
                Ok(settings) => Ok(Settings {
                    files: files.clone(),
                    ..settings
                }),
                Err(problem) => Err(Error::new(Cause::Config, format!("{label}: {problem}"))),
            },
            Recipe::Untrusted {
                kubeconfig,
                permits,
            } => untrusted::settings(kubeconfig, permits),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection(..)")
    }
}
