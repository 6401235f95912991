//! The controllers in this binary. Each has an entry in [`ALL`], and a field in [`Flags`] if it has flags.

use clap::{ValueEnum, builder::PossibleValue};
use fleetwatch::{Grant, Manager, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// What the help calls an argument that names a controller.
pub const VALUE_NAME: &str = "CONTROLLER";

pub const TERMINATION: &str = "termination";
pub const HANDLER: &str = "termination-handler";
pub const TOPOLOGY: &str = "topology";
pub const FEDERATION: &str = "federation";
pub const PROPAGATION: &str = "propagation";

pub const ALL: &[Bundled] = &[
    Bundled {
        name: "nic-policy",
        about: "Runs the NIC driver and device plugins, and keeps the wait label on nodes",
        default_namespace: Some(fleetwatch_nic_policy::DEFAULT_NAMESPACE),
        crds: fleetwatch_nic_policy::crds,
        makes_host_pods: true,
        rights: |namespace, _| fleetwatch_nic_policy::rights(namespace),
        install: |manager, _| fleetwatch_nic_policy::install(manager),
    },
    Bundled {
        name: TERMINATION,
        about: "Keeps a handler of termination notices on each spot node",
        default_namespace: Some(fleetwatch_termination::DEFAULT_NAMESPACE),
        crds: fleetwatch_termination::crds,
        makes_host_pods: true,
        rights: |namespace, flags| fleetwatch_termination::rights(namespace, &flags.termination),
        install: |manager, flags| {
            fleetwatch_termination::install(manager, flags.termination.clone())
        },
    },
    Bundled {
        name: HANDLER,
        about: "Marks this machine's node, and can drain it, when the cloud gives notice",
        default_namespace: None,
        crds: fleetwatch_termination::crds,
        makes_host_pods: false,
        rights: |_, _| fleetwatch_termination::handler_rights(),
        install: |manager, flags| {
            fleetwatch_termination::install_handler(manager, flags.termination.clone())
        },
    },
    Bundled {
        name: TOPOLOGY,
        about: "Extends kube-scheduler so that pods land only where one NUMA zone holds them",
        default_namespace: None,
        crds: fleetwatch_topology::crds,
        makes_host_pods: false,
        rights: |namespace, flags| fleetwatch_topology::rights(namespace, &flags.topology),
        install: |manager, flags| fleetwatch_topology::install(manager, flags.topology.clone()),
    },
    Bundled {
        name: FEDERATION,
        about: "Joins FederatedClusters and reports their health, capacity and managed objects",
        default_namespace: Some(fleetwatch_federation::DEFAULT_NAMESPACE),
        crds: fleetwatch_federation::crds,
        makes_host_pods: false,
        rights: |namespace, _| fleetwatch_federation::rights(namespace),
        install: |manager, flags| fleetwatch_federation::install(manager, flags.federation.clone()),
    },
    Bundled {
        name: PROPAGATION,
        about: "Places labelled objects in the members of a federation; runs with federation",
        default_namespace: Some(fleetwatch_federation::DEFAULT_NAMESPACE),
        crds: fleetwatch_propagation::crds,
        makes_host_pods: false,
        rights: |_, _| fleetwatch_propagation::rights(),
        install: |manager, flags| {
            fleetwatch_propagation::install(manager, flags.propagation.clone())
        },
    },
];

// Each field is a controller's `Options`, under `#[command(flatten, next_help_heading = "Options of NAME")]`.
#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    termination: fleetwatch_termination::Options,
    #[command(flatten, next_help_heading = "Options of topology")]
    pub topology: fleetwatch_topology::Options,

    #[command(flatten, next_help_heading = "Options of federation")]
    pub federation: fleetwatch_federation::Options,

    #[command(flatten, next_help_heading = "Options of propagation")]
    propagation: fleetwatch_propagation::Options,
}

#[derive(Clone)]
pub struct Bundled {
    pub name: &'static str,
    about: &'static str,
    /// Without one, it is the namespace of the kubeconfig's context or of the pod.
    pub default_namespace: Option<&'static str>,
    pub crds: fn() -> Vec<CustomResourceDefinition>,
    /// Whether its namespace must admit pods that are privileged or on the host network.
    pub makes_host_pods: bool,
    /// What it needs when it runs in this namespace.
    pub rights: fn(&str, &Flags) -> Vec<Grant>,
    pub install: fn(Manager, &Flags) -> Result<Manager>,
}

impl ValueEnum for Bundled {
    fn value_variants<'a>() -> &'a [Self] {
        ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.about))
    }
}

/// Each controller once, however often it was named.
pub fn distinct(named: &[Bundled]) -> impl Iterator<Item = &'static Bundled> {
    ALL.iter()
        .filter(|controller| named.iter().any(|named| named.name == controller.name))
}
