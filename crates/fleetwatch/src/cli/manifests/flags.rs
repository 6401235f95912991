//! The flags of `manifests`.

use clap::{ArgMatches, Args as _, Command, FromArgMatches, builder::Resettable};

use super::{mount::Mount, pod_flags::PodFlags};
use crate::{
    BoxError, Quantity,
    cli::{RunFlags, replicas::LEASE_FLAGS},
    types::name::is_dns_label,
};

pub const HEADING: &str = "Options of the manifests";
pub const MEMORY_REQUEST: &str = "64Mi";

/// The standard flags of `manifests`, as they were given. [`Manifests::new`](super::Manifests::new) takes them.
pub struct ManifestFlags {
    pub(super) args: Args,
    pub(super) for_pods: PodFlags,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The name of the Deployment, its account and its Lease [default: after the program]
    #[arg(long, value_parser = dns_label, help_heading = HEADING)]
    pub name: Option<String>,

    /// How many pods to run. More than one elect a leader
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = HEADING)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub replicas: u16,

    /// The memory limit of each pod
    #[arg(long, value_name = "QUANTITY", default_value = "512Mi", value_parser = memory, help_heading = HEADING)]
    pub memory_limit: String,

    /// Mount secret/NAME or configmap/NAME at /etc/fleetwatch/NAME, for flags that name a file
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',', help_heading = HEADING)]
    pub mount: Vec<Mount>,

    /// Print the account and the rights for a member of the fleet instead
    #[arg(long, help_heading = HEADING)]
    pub for_member: bool,

    #[command(flatten)]
    pub run: RunFlags,
}

impl ManifestFlags {
    /// The command, with the flags of `run` fitted to it.
    pub(in crate::cli) fn command() -> Command {
        Args::augment_args(Command::new("manifests")).mut_args(|arg| match arg.get_long().unwrap_or_default() {
            "namespace" => arg.help("An existing namespace to run in [default: the usual one, which is printed too]"),
            "kubeconfig" => arg.help("A mounted kubeconfig, in place of the pod's service account"),
            "listen" => arg.help("Where the pods serve probes and metrics").default_value("0.0.0.0:8080"),
            // --replicas may stand in for --leader-elect.
            long if LEASE_FLAGS.contains(&long) => arg.requires(Resettable::Reset),
            _ => arg,
        })
    }

    pub(in crate::cli) fn given_in(matches: &ArgMatches, root: &Command) -> Result<Self, BoxError> {
        let run = root
            .find_subcommand("run")
            .ok_or("there is no command `run`")?;
        Ok(Self {
            args: Args::from_arg_matches(matches)?,
            for_pods: PodFlags::given_in(matches, run)?,
        })
    }

    pub(in crate::cli) fn name(&self) -> Option<&str> {
        self.args.name.as_deref()
    }

    /// The standard flags of `run` among them.
    pub fn run(&mut self) -> &mut RunFlags {
        &mut self.args.run
    }
}

/// The strictest of the rules for names, which is that of a Service.
pub(super) fn dns_label(text: &str) -> Result<String, &'static str> {
    let fits = is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase());
    fits.then(|| text.into())
        .ok_or("use at most 63 lower-case letters, digits and inner dashes, a letter first")
}

fn memory(text: &str) -> Result<String, BoxError> {
    if text.parse::<Quantity>()? < MEMORY_REQUEST.parse()? {
        return Err(format!("it is below the pod's request of {MEMORY_REQUEST}").into());
    }
    Ok(text.into())
}
