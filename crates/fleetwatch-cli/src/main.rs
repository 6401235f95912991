//! The `fleetwatch` command.

mod controllers;
mod crds;
#[cfg(feature = "demo")]
mod demo;
#[cfg(feature = "demo")]
mod dev_cluster;
mod environment;
mod examples;
mod logging;
mod manifests;
mod members;
mod output;
mod replicas;
mod run;
#[cfg(all(test, feature = "demo"))]
mod snapshot;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{
    ArgMatches, CommandFactory, FromArgMatches, Parser,
    error::{ContextKind, ErrorKind},
};
use fleetwatch::BoxError;
use tracing_subscriber::filter::LevelFilter;

/// Kubernetes controllers that watch what they read.
#[derive(Parser)]
#[command(name = "fleetwatch", version)]
enum Command {
    /// Start a real control plane on this machine, break things, and show each repair with its reason
    #[cfg(feature = "demo")]
    Demo(demo::Args),
    /// Serve a cluster on this machine for kubectl and `cargo run`, until SIGTERM or Ctrl-C
    #[cfg(feature = "demo")]
    DevCluster(dev_cluster::Args),
    /// Run controllers until SIGTERM or Ctrl-C
    Run(Box<run::Args>),
    /// Print the CRDs that controllers need, as YAML
    Crds(crds::Args),
    /// Print a Deployment of controllers and its least-privilege RBAC, as YAML. Flags of `run` are passed on
    Manifests(Box<manifests::Args>),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut root = command_line();
    let parsed = root.try_get_matches_from_mut(std::env::args_os());
    let (command, matches) =
        match parsed.and_then(|matches| Ok((Command::from_arg_matches(&matches)?, matches))) {
            Ok(parsed) => parsed,
            Err(error) => return refuse(&error, &root),
        };
    match execute(
        command,
        matches.subcommand().map_or(&matches, |(_, own)| own),
    )
    .await
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error.to_string(), ExitCode::FAILURE),
    }
}

fn command_line() -> clap::Command {
    examples::attach(Command::command()).mut_subcommands(|command| {
        let command = if command.get_name() == "manifests" {
            manifests::adjust(command)
        } else {
            command
        };
        examples::attach(environment::attach(command))
    })
}

async fn execute(command: Command, matches: &ArgMatches) -> Result<(), BoxError> {
    match command {
        #[cfg(feature = "demo")]
        Command::Demo(args) => {
            // The demo shows failed runs itself.
            logging::to_stderr(LevelFilter::ERROR, logging::Format::Text);
            demo::run(args).await
        }
        #[cfg(feature = "demo")]
        Command::DevCluster(args) => {
            logging::to_stderr(LevelFilter::WARN, logging::Format::Text);
            dev_cluster::run(args).await
        }
        Command::Run(args) => {
            logging::to_stderr(LevelFilter::INFO, args.log_format);
            logging::log_each_panic_once();
            run::run(*args).await
        }
        Command::Crds(args) => crds::print(&args),
        Command::Manifests(args) => manifests::print(*args, matches),
        Command::Completions { shell } => {
            // Straight to a closed pipe, it would panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "fleetwatch", &mut script);
            output::print(script)
        }
    }
}

/// Answers a command line that is wrong, or that asks for help or the version.
fn refuse(error: &clap::Error, root: &clap::Command) -> ExitCode {
    if let Some(message) = unknown_controller(error) {
        return fail(&message, ExitCode::from(2));
    }
    let variables = environment::behind(error, root);
    if variables.is_empty() {
        error.exit();
    }
    let _ = error.print();
    let _ = writeln!(
        io::stderr(),
        "note: the environment sets {}",
        variables.join(" and ")
    );
    ExitCode::from(2)
}

fn fail(message: &str, code: ExitCode) -> ExitCode {
    logging::last_words(message);
    code
}

/// clap would spread this mistake over several lines.
fn unknown_controller(error: &clap::Error) -> Option<String> {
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
