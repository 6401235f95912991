//! `fleetwatch manifests`: the objects that run controllers in a cluster.

mod access;
mod mount;
mod plan;
mod pod_flags;
mod workload;

use clap::{ArgMatches, Command, builder::Resettable};
use fleetwatch::{BoxError, Quantity};

use self::{mount::Mount, plan::Plan, pod_flags::PodFlags};
use crate::{output, run};

const HEADING: &str = "Options of the manifests";
const DEFAULT_IMAGE: &str = concat!("fleetwatch:", env!("CARGO_PKG_VERSION"));
/// Flags of `run` that differ from pod to pod.
const NOT_PASSED_ON: [&str; 2] = ["node-name", "pod-ip"];
const LEASE_FLAGS: [&str; 4] = [
    "lease-name",
    "lease-duration",
    "renew-deadline",
    "retry-period",
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The name of the Deployment, its account and its Lease [default: fleetwatch- and the controllers]
    #[arg(long, value_parser = dns_label, help_heading = HEADING)]
    name: Option<String>,

    /// How many pods to run. More than one elect a leader
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = HEADING)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    replicas: u16,

    /// The memory limit of each pod
    #[arg(long, value_name = "QUANTITY", default_value = "512Mi", value_parser = memory, help_heading = HEADING)]
    memory_limit: String,

    /// Mount secret/NAME or configmap/NAME at /etc/fleetwatch/NAME, for flags that name a file
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',', help_heading = HEADING)]
    mount: Vec<Mount>,

    /// Print the account and the rights for a member of the fleet instead
    #[arg(long, help_heading = HEADING)]
    for_member: bool,

    /// With --for-member, add what federation needs for a FederatedCluster with useServiceAccount
    #[arg(long, requires = "for_member", help_heading = HEADING)]
    use_service_account: bool,

    #[command(flatten)]
    run: run::Args,
}

/// Fits the flags of `run` to this command.
pub fn adjust(command: Command) -> Command {
    command.mut_args(|arg| match arg.get_long().unwrap_or_default() {
        // The termination operator's flag names the same image.
        "image" => arg
            .help("An image whose entry point is fleetwatch, for the pods and the termination handler")
            .default_value(DEFAULT_IMAGE)
            .help_heading(HEADING),
        "images-json" => arg.conflicts_with(Resettable::Reset).conflicts_with("node_selector"),
        "namespace" => arg.help(
            "An existing namespace to run in [default: the controller's usual one, which is printed too]",
        ),
        "kubeconfig" => arg.help("A mounted kubeconfig, in place of the pod's service account"),
        "listen" => arg.help("Where the pods serve probes and metrics").default_value("0.0.0.0:8080"),
        "extender-listen" => arg.default_value("0.0.0.0:8888"),
        // --replicas may stand in for --leader-elect.
        long if LEASE_FLAGS.contains(&long) => arg.requires(Resettable::Reset),
        long if NOT_PASSED_ON.contains(&long) => arg.hide(true),
        _ => arg,
    })
}

pub fn print(args: Args, matches: &ArgMatches) -> Result<(), BoxError> {
    let flags = PodFlags::given_in(matches)?;
    if let Some(flag) = NOT_PASSED_ON.iter().find(|flag| flags.has(flag)) {
        return Err(format!(
            "--{flag} cannot be chosen here: it is set for each pod when that starts"
        )
        .into());
    }
    let plan = Plan::new(args, flags, matches)?;
    let objects = if plan.args.for_member {
        access::in_member(&plan)?
    } else {
        [access::at_home(&plan), workload::objects(&plan)].concat()
    };
    let notes: String = plan
        .notes()
        .iter()
        .map(|note| format!("# {note}\n"))
        .collect();
    output::print(notes + &output::yaml(&objects)?)
}

/// The strictest of the rules for names, which is that of a Service.
fn dns_label(text: &str) -> Result<String, &'static str> {
    let fits = is_namespace_name(text) && text.starts_with(|c: char| c.is_ascii_lowercase());
    fits.then(|| text.into())
        .ok_or("use at most 63 lower-case letters, digits and inner dashes, a letter first")
}

fn is_namespace_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '-')
}

fn memory(text: &str) -> Result<String, BoxError> {
    if text.parse::<Quantity>()? < workload::MEMORY_REQUEST.parse()? {
        return Err(format!(
            "it is below the pod's request of {}",
            workload::MEMORY_REQUEST
        )
        .into());
    }
    Ok(text.into())
}
