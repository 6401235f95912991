//! How to reach a member, as a provider describes it.

use std::{fmt, path::PathBuf, sync::Arc};

use kube::{Config, config::Kubeconfig};

use super::untrusted::{self, Permit};
use crate::{
    Cause, Error, Result,
    client::kubeconfig::{Settings, settings_of},
    digest::digest,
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
    Context { kubeconfig: Box<Kubeconfig>, label: String, files: Vec<PathBuf> },
    Untrusted { kubeconfig: Vec<u8>, permits: Vec<Permit> },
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
        let fingerprint =
            digest((cluster_url, root_cert, accept_invalid_certs, identity, proxy_url, tls_server_name));
        Self { fingerprint, recipe: Arc::new(Recipe::Config(config.into())) }
    }

    /// The current context of a kubeconfig from a cluster object, which is not trusted (G9).
    ///
    /// It may hold an https server, a TLS server name, inline certificates and an inline token. Anything
    /// else needs its [`Permit`], or the member is refused before anything is run, read or dialled.
    pub fn untrusted(kubeconfig: &[u8], permits: &[Permit]) -> Self {
        let recipe = Recipe::Untrusted { kubeconfig: kubeconfig.to_vec(), permits: permits.to_vec() };
        Self { fingerprint: digest((kubeconfig, permits)), recipe: Arc::new(recipe) }
    }

    /// A trusted kubeconfig with a single context. `label` names it in errors.
    pub(crate) fn of_context(kubeconfig: Kubeconfig, label: String) -> Self {
        Self::of_context_in(kubeconfig, label, Vec::new())
    }

    /// The same, for a kubeconfig that was read from these files.
    pub(crate) fn of_context_in(kubeconfig: Kubeconfig, label: String, files: Vec<PathBuf>) -> Self {
        let fingerprint = digest(serde_json::to_value(&kubeconfig).unwrap_or_default());
        Self {
            fingerprint,
            recipe: Arc::new(Recipe::Context { kubeconfig: kubeconfig.into(), label, files }),
        }
    }

    /// Blocks.
    pub(super) fn settings(&self) -> Result<Settings> {
        match &*self.recipe {
            Recipe::Config(config) => Ok((**config).clone().into()),
            Recipe::Context { kubeconfig, label, files } => {
                match settings_of((**kubeconfig).clone(), false) {
                    Ok(settings) => Ok(Settings { files: files.clone(), ..settings }),
                    Err(problem) => Err(Error::new(Cause::Config, format!("{label}: {problem}"))),
                }
            }
            Recipe::Untrusted { kubeconfig, permits } => untrusted::settings(kubeconfig, permits),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection(..)")
    }
}
