//! The `fleetwatch` command.

mod controllers;
#[cfg(feature = "demo")]
mod demo;
#[cfg(feature = "demo")]
mod dev_cluster;
mod examples;
mod manifests;
mod new;
mod run;
#[cfg(all(test, feature = "demo"))]
mod snapshot;

use std::process::ExitCode;

use clap::{
    ArgMatches, Args, Command, FromArgMatches,
    error::{ContextKind, ErrorKind},
};
use fleetwatch::{
    BoxError, Manager,
    cli::{self, ManifestFlags, Manifests, Program, RunFlags},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::controllers::Bundled;

struct Fleetwatch;

#[derive(clap::Args)]
struct CrdsArgs {
    /// The controllers whose CRDs to print [default: all]
    #[arg(value_name = controllers::VALUE_NAME)]
    controllers: Vec<Bundled>,
}

#[tokio::main]
async fn main() -> ExitCode {
    cli::main(Fleetwatch).await
}

impl Program for Fleetwatch {
    fn command_line(&self, standard: Command) -> Command {
        let root = standard
            .name("fleetwatch")
            .version(env!("CARGO_PKG_VERSION"))
            .about("Kubernetes controllers that watch what they read")
            .subcommand(new::Args::augment_args(Command::new("new")));
        #[cfg(feature = "demo")]
        let root = root.subcommands([
            demo::Args::augment_args(Command::new("demo"))
                .about("Start a real control plane on this machine, break things, and show each repair with its reason"),
            dev_cluster::Args::augment_args(Command::new("dev-cluster"))
                .about("Serve a cluster on this machine for kubectl and `cargo run`, until SIGTERM or Ctrl-C"),
        ]);
        examples::attach(root).mut_subcommands(|command| {
            let about = command.get_about().cloned().unwrap_or_default();
            let command = match command.get_name() {
                "run" => run::add_flags(command),
                "crds" => CrdsArgs::augment_args(command),
                "manifests" => manifests::add_flags(command),
                _ => command,
            };
            // clap would take the doc comment of some flags' struct for that of the command.
            examples::attach(command.about(about).long_about(None))
        })
    }

    fn manager(self, flags: &mut RunFlags, matches: &ArgMatches) -> Result<Manager, BoxError> {
        run::Args::from_arg_matches(matches)?.manager(flags)
    }

    fn crds(self, matches: &ArgMatches) -> Result<Vec<CustomResourceDefinition>, BoxError> {
        let named = CrdsArgs::from_arg_matches(matches)?.controllers;
        let named = if named.is_empty() {
            controllers::ALL
        } else {
            &named
        };
        Ok(controllers::distinct(named)
            .flat_map(|controller| (controller.crds)())
            .collect())
    }

    fn manifests(self, flags: ManifestFlags, matches: &ArgMatches) -> Result<Manifests, BoxError> {
        manifests::plan(flags, matches)
    }

    async fn own_command(self, name: &str, matches: &ArgMatches) -> Result<(), BoxError> {
        match name {
            #[cfg(feature = "demo")]
            "demo" => {
                // The demo shows failed runs itself.
                cli::log_to_stderr(tracing::Level::ERROR);
                demo::run(demo::Args::from_arg_matches(matches)?).await
            }
            #[cfg(feature = "demo")]
            "dev-cluster" => {
                cli::log_to_stderr(tracing::Level::WARN);
                dev_cluster::run(dev_cluster::Args::from_arg_matches(matches)?).await
            }
            "new" => new::run(&new::Args::from_arg_matches(matches)?),
            _ => Err(format!("there is no command {name:?}").into()),
        }
    }

    /// clap would spread an unknown controller over several lines.
    fn explain(&self, error: &clap::Error) -> Option<String> {
        let (argument, name) = (
            error.get(ContextKind::InvalidArg)?,
            error.get(ContextKind::InvalidValue)?,
        );
        let known = error.get(ContextKind::ValidValue)?;
        (error.kind() == ErrorKind::InvalidValue
            && argument.to_string().contains(controllers::VALUE_NAME))
        .then(|| {
            format!(
                "there is no controller {:?}; choose from: {known}",
                name.to_string()
            )
        })
    }
}
