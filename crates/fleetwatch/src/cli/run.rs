//! The flags of `run`, and what they do to a manager.

use std::{net::SocketAddr, path::PathBuf};

use super::{MemberSource, logging, members, replicas, webhooks};
use crate::{BoxError, Manager};

/// The standard flags of `run`, as they were given.
#[derive(clap::Args)]
#[group(skip)]
pub struct RunFlags {
    /// The kubeconfig [default: KUBECONFIG, else the pod's service account, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The controllers' own namespace [default: their usual one, else the pod's or the context's]
    #[arg(long, short, env = "POD_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// Cover only these namespaces, wherever a controller or a read names none [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = namespace_name)]
    watch_namespaces: Vec<String>,

    /// Serve /healthz, /readyz and /metrics on this address, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Option<SocketAddr>,

    /// Serve a page that shows why each key ran. It asks for no credentials [without ADDR: 127.0.0.1:8090]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:8090")]
    #[arg(value_parser = inspector_address)]
    inspect: Option<SocketAddr>,

    /// Send each cluster at most this many requests a second [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    request_limit: Option<u32>,

    /// The format of the log, on standard error. RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(super) log_format: logging::Format,

    #[command(flatten, next_help_heading = "Options of a fleet")]
    pub(super) members: members::Args,

    #[command(flatten, next_help_heading = "Options of replicas")]
    pub(super) replicas: replicas::Args,

    #[command(flatten, next_help_heading = "Options of webhooks")]
    pub(super) webhooks: webhooks::Args,

    #[arg(skip)]
    subject: Option<String>,
}

impl RunFlags {
    /// `--namespace`.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|given| !given.is_empty())
    }

    /// `--watch-namespaces`.
    pub fn watch_namespaces(&self) -> &[String] {
        &self.watch_namespaces
    }

    /// Whether `--leader-elect` or `--shard` is on.
    pub fn uses_leases(&self) -> bool {
        self.replicas.leader_elect || self.replicas.shard
    }

    /// The sources of `--members-from`, each once.
    pub fn member_sources(&self) -> Vec<MemberSource> {
        self.members.sources()
    }

    /// `--members-namespace`.
    pub fn members_namespace(&self) -> Option<&str> {
        self.members.members_namespace.as_deref()
    }

    /// For a program whose controllers add the provider that `--members-from` names, and have its rights.
    pub fn skip_providers(&mut self) {
        self.members.is_provided = true;
    }

    /// What the log says is running, in place of the manager's name.
    pub fn announce(&mut self, subject: String) {
        self.subject = Some(subject);
    }

    pub(super) fn apply_to(self, manager: Manager) -> Result<Manager, BoxError> {
        let mut manager = self.members.install(manager, self.kubeconfig.as_deref())?;
        manager = self.webhooks.install(self.replicas.install(manager)?);
        if let Some(namespace) = self.namespace() {
            manager = manager.namespace(namespace);
        }
        if !self.watch_namespaces.is_empty() {
            manager = manager.watch_namespaces(self.watch_namespaces);
        }
        if let Some(file) = self.kubeconfig {
            manager = manager.kubeconfig(file);
        }
        if let Some(context) = self.context {
            manager = manager.context(context);
        }
        if let Some(per_second) = self.request_limit {
            manager = manager.tune(|tuning| tuning.request_limit(per_second));
        }
        if let Some(address) = self.listen {
            manager = manager.listen(address);
        }
        if let Some(address) = self.inspect {
            manager = manager.inspect(address);
        }
        let subject = self.subject.unwrap_or_else(|| manager.name().into());
        // A task starts only once the cluster has answered, so a failure to start is the only line printed.
        Ok(manager.task("announce", async move |handle| {
            let listen = handle.listen_address().map(tracing::field::display);
            tracing::info!(namespace = %handle.own_namespace(), listen, "running {subject}");
            if let Some(address) = handle.inspect_address() {
                tracing::info!("the inspector is at http://{address}/");
            }
            crate::Result::<()>::Ok(())
        }))
    }
}

fn namespace_name(text: &str) -> Result<String, crate::Error> {
    let name = text.trim();
    crate::types::namespace::check_namespace(Some(name)).map(|()| name.into())
}

/// The value is optional, so a controller's name right after the flag would be taken for it.
fn inspector_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(
        |_| "give an address such as 127.0.0.1:8090, or put the flag after the controllers",
    )
}
