//! `fleetwatch run`.

use std::{net::SocketAddr, path::PathBuf};

use fleetwatch::{BoxError, Manager};

use crate::{
    controllers::{self, Bundled, Flags},
    logging, members, replicas,
};

/// Part of the labels by which sets are pruned, so it must never change.
pub const INSTALLATION: &str = "fleetwatch";

#[derive(clap::Args)]
pub struct Args {
    /// The controllers to run
    #[arg(value_name = controllers::VALUE_NAME, required = true)]
    pub controllers: Vec<Bundled>,

    /// The kubeconfig [default: KUBECONFIG, else the pod's service account, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The controllers' own namespace [default: the controller's usual one]
    #[arg(long, short, env = "POD_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// Serve /healthz, /readyz and /metrics on this address, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,

    /// Serve a page that shows why each key ran. It asks for no credentials [without ADDR: 127.0.0.1:8090]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:8090")]
    #[arg(value_parser = inspector_address)]
    inspect: Option<SocketAddr>,

    /// Send each cluster at most this many requests a second [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    request_limit: Option<u32>,

    /// The format of the log, on standard error. RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,

    #[command(flatten, next_help_heading = "Options of a fleet")]
    pub members: members::Args,

    #[command(flatten, next_help_heading = "Options of replicas")]
    pub replicas: replicas::Args,

    // Last, because a help heading also applies to whatever follows it.
    #[command(flatten)]
    pub flags: Flags,
}

pub async fn run(args: Args) -> Result<(), BoxError> {
    let mut manager = args.members.install(
        Manager::new(INSTALLATION),
        &args.controllers,
        args.kubeconfig.as_deref(),
    )?;
    manager = args.replicas.install(manager, &args.controllers)?;
    if let Some(namespace) = namespace(&args)? {
        manager = manager.namespace(namespace);
    }
    if let Some(file) = args.kubeconfig {
        manager = manager.kubeconfig(file);
    }
    if let Some(context) = args.context {
        manager = manager.context(context);
    }
    if let Some(per_second) = args.request_limit {
        manager = manager.tune(|tuning| tuning.request_limit(per_second));
    }
    if let Some(address) = args.listen {
        manager = manager.listen(address);
    }
    if let Some(address) = args.inspect {
        manager = manager.inspect(address);
    }
    let mut names = Vec::new();
    for controller in controllers::distinct(&args.controllers) {
        manager = (controller.install)(manager, &args.flags)?;
        names.push(controller.name);
    }
    // A task starts only once the cluster has answered, so a failure to start is the only line printed.
    let manager = manager.task("announce", async move |handle| {
        let listen = handle.listen_address().map(tracing::field::display);
        tracing::info!(namespace = %handle.own_namespace(), listen, "running {}", names.join(", "));
        if let Some(address) = handle.inspect_address() {
            tracing::info!("the inspector is at http://{address}/");
        }
        fleetwatch::Result::<()>::Ok(())
    });
    Ok(manager.run().await?)
}

/// The value is optional, so a controller's name right after the flag would be taken for it.
fn inspector_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(
        |_| "give an address such as 127.0.0.1:8090, or put the flag after the controllers",
    )
}

pub fn namespace(args: &Args) -> Result<Option<&str>, String> {
    if let Some(given) = args.namespace.as_deref().filter(|given| !given.is_empty()) {
        return Ok(Some(given));
    }
    let mut defaults = args
        .controllers
        .iter()
        .filter_map(|it| Some((it.name, it.default_namespace?)));
    let Some((first, namespace)) = defaults.next() else {
        return Ok(None);
    };
    match defaults.find(|(_, other)| *other != namespace) {
        None => Ok(Some(namespace)),
        Some((second, other)) => Err(format!(
            "{first} usually runs in namespace {namespace} and {second} in {other}; choose one with --namespace"
        )),
    }
}
