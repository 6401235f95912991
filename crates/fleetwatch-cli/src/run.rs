//! `fleetwatch run`: which controllers, and whether the standard flags suit them.

use clap::{Args as _, Command};
use fleetwatch::{
    BoxError, Manager,
    cli::{MemberSource, RunFlags},
};

use crate::controllers::{self, Bundled, FEDERATION, Flags, HANDLER, PROPAGATION, TOPOLOGY};

/// Part of the labels by which sets are pruned, so it must never change.
pub const INSTALLATION: &str = "fleetwatch";
/// These answer one scheduler, or watch one machine.
const SINGLE_CLUSTER: [&str; 2] = [TOPOLOGY, HANDLER];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The controllers to run
    #[arg(value_name = controllers::VALUE_NAME, required = true)]
    pub controllers: Vec<Bundled>,

    // Last, because a help heading also applies to whatever follows it.
    #[command(flatten)]
    pub flags: Flags,
}

pub fn add_flags(command: Command) -> Command {
    Args::augment_args(command).mut_arg("watch_namespaces", |arg| arg.hide(true))
}

impl Args {
    pub fn manager(mut self, standard: &mut RunFlags) -> Result<Manager, BoxError> {
        self.fit(standard)?;
        self.flags.federation.grants_writes = self.runs(PROPAGATION);
        if standard.uses_leases() && self.runs(HANDLER) {
            return Err(format!(
                "{HANDLER} must act on every machine, so it takes no --leader-elect or --shard"
            )
            .into());
        }
        let mut manager = Manager::new(INSTALLATION);
        if let Some(namespace) = self.usual_namespace(standard)? {
            manager = manager.namespace(namespace);
        }
        let mut names = Vec::new();
        for controller in controllers::distinct(&self.controllers) {
            manager = (controller.install)(manager, &self.flags)?;
            names.push(controller.name);
        }
        standard.announce(names.join(", "));
        Ok(manager)
    }

    pub fn runs(&self, name: &str) -> bool {
        self.controllers.iter().any(|it| it.name == name)
    }

    /// Fails if the standard flags do not suit the controllers.
    pub fn fit(&self, standard: &mut RunFlags) -> Result<(), String> {
        if self.runs(PROPAGATION) && !self.runs(FEDERATION) {
            return Err(format!(
                "{PROPAGATION} gets its members from {FEDERATION}, so name both"
            ));
        }
        if !standard.watch_namespaces().is_empty() {
            return Err(
                "these controllers must see the whole cluster, so they take no --watch-namespaces"
                    .into(),
            );
        }
        let sources = standard.member_sources();
        if sources.is_empty() {
            return Ok(());
        }
        if let Some(name) = SINGLE_CLUSTER.iter().find(|name| self.runs(name)) {
            return Err(format!(
                "{name} serves one cluster, so it cannot run with --members-from"
            ));
        }
        match (&sources[..], standard.members_namespace()) {
            _ if !self.runs(FEDERATION) => {}
            // It adds that provider by itself.
            ([MemberSource::FederatedClusters], None) => standard.skip_providers(),
            (_, None) => {
                return Err(format!(
                    "beside {FEDERATION}, --members-from can only be federated-clusters"
                ));
            }
            _ => {
                return Err(format!(
                    "{FEDERATION} keeps its Secrets in --namespace, so it takes no --members-namespace"
                ));
            }
        }
        Ok(())
    }

    /// The controllers' own, unless `--namespace` names another.
    pub fn usual_namespace(&self, standard: &RunFlags) -> Result<Option<&'static str>, String> {
        let mut defaults = self
            .controllers
            .iter()
            .filter_map(|it| Some((it.name, it.default_namespace?)));
        let (None, Some((first, namespace))) = (standard.namespace(), defaults.next()) else {
            return Ok(None);
        };
        match defaults.find(|(_, other)| *other != namespace) {
            None => Ok(Some(namespace)),
            Some((second, other)) => Err(format!(
                "{first} usually runs in namespace {namespace} and {second} in {other}; choose one with --namespace"
            )),
        }
    }
}
