//! The `main` of an operator.

use std::process::ExitCode;

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches,
    builder::{BoolishValueParser, Resettable},
};
use futures::{FutureExt, future::LocalBoxFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{
    ManifestFlags, Manifests, Program, RunFlags, manifests::HEADING, replicas::LEASE_FLAGS,
    webhooks::CrdArgs,
};
use crate::{BoxError, Grant, Manager, rbac::Rules};

type Augment = fn(Command) -> Command;
type Configure = Box<dyn FnOnce(Manager, &ArgMatches) -> Result<Manager, BoxError>>;
type Execute = Box<dyn FnOnce(&ArgMatches) -> LocalBoxFuture<'static, Result<(), BoxError>>>;

/// Gives a manager the commands `run`, `crds`, `manifests` and `completions`.
///
/// `run` elects a leader unless it is given `--leader-elect=false`. Its flags win over the manager's settings.
///
/// ```no_run
/// use fleetwatch::{cli::{Operator, clap}, prelude::*};
///
/// #[derive(clap::Args)]
/// struct Flags {
///     /// The text to log
///     #[arg(long, default_value = "hello")]
///     greeting: String,
/// }
///
/// async fn greet(cx: Context<Flags>) -> Result<()> {
///     println!("{}", cx.state().greeting);
///     Ok(())
/// }
///
/// #[tokio::main]
/// async fn main() -> std::process::ExitCode {
///     let install = |manager: Manager, flags: Flags| {
///         Ok::<_, Error>(manager.add_with_state(Controller::per_cluster("greet", greet), flags))
///     };
///     Operator::new(Manager::new("greeter")).flags(install).main().await
/// }
/// ```
#[must_use = "an operator does nothing unless its `main` is awaited"]
pub struct Operator {
    manager: Manager,
    version: Option<&'static str>,
    about: Option<&'static str>,
    crds: Vec<CustomResourceDefinition>,
    rbac: Option<&'static str>,
    grants: Vec<Grant>,
    flags: Vec<(Augment, Configure)>,
    commands: Vec<(&'static str, Augment, Execute)>,
}

impl Operator {
    /// The manager's name is also that of the program, of its Deployment and of its Lease.
    pub fn new(manager: Manager) -> Self {
        Self {
            manager,
            version: None,
            about: None,
            crds: Vec::new(),
            rbac: None,
            grants: Vec::new(),
            flags: Vec::new(),
            commands: Vec::new(),
        }
    }

    /// Adds `--version`. Give it `env!("CARGO_PKG_VERSION")`.
    pub fn version(self, version: &'static str) -> Self {
        Self {
            version: Some(version),
            ..self
        }
    }

    /// The first line of the help.
    pub fn about(self, about: &'static str) -> Self {
        Self {
            about: Some(about),
            ..self
        }
    }

    /// Adds a CRD to those that `crds` prints. That of a [conversion](Manager::conversion) is among them already.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// The text of the RBAC file that the tests keep, from `include_str!`. `manifests` prints it as roles.
    pub fn rbac(self, file: &'static str) -> Self {
        Self {
            rbac: Some(file),
            ..self
        }
    }

    /// Adds a right in the home cluster that no test can show, such as `bind`, or one that the operator hands on in
    /// a Role of its own making.
    pub fn grant(mut self, grant: Grant) -> Self {
        self.grants.push(grant);
        self
    }

    /// Adds flags to `run`, and to `manifests`, which passes them on to the pods. Both commands call `configure`, so
    /// it should leave opening files and ports to a [task](Manager::task).
    ///
    /// A flag with clap's `hide_env_values` is taken for confidential, and is never printed in a manifest.
    pub fn flags<F: Args, E: Into<BoxError>>(
        mut self,
        configure: impl FnOnce(Manager, F) -> Result<Manager, E> + 'static,
    ) -> Self {
        let configure = |manager, matches: &ArgMatches| {
            configure(manager, F::from_arg_matches(matches)?).map_err(Into::into)
        };
        self.flags.push((F::augment_args, Box::new(configure)));
        self
    }

    /// Adds a command of your own. The doc comment of `A` is its help.
    pub fn command<A: Args + 'static, E: Into<BoxError>>(
        mut self,
        name: &'static str,
        execute: impl AsyncFnOnce(A) -> Result<(), E> + 'static,
    ) -> Self {
        let execute = |matches: &ArgMatches| {
            let args = A::from_arg_matches(matches);
            async move { execute(args?).await.map_err(Into::into) }.boxed_local()
        };
        self.commands
            .push((name, A::augment_args, Box::new(execute)));
        self
    }

    /// Carries out the command that the process was started with, and prints any error.
    pub async fn main(self) -> ExitCode {
        super::main(self).await
    }

    fn converts(&self) -> bool {
        !self.manager.webhooks().conversions().is_empty()
    }

    fn with_own_flags(&self, command: Command) -> Command {
        // clap would take the doc comment of the flags' struct for that of the command.
        let about = command.get_about().cloned().unwrap_or_default();
        let command = self
            .flags
            .iter()
            .fold(command, |command, (augment, _)| augment(command));
        elect_by_default(command).about(about).long_about(None)
    }
}

fn configured(
    manager: Manager,
    flags: Vec<(Augment, Configure)>,
    matches: &ArgMatches,
) -> Result<Manager, BoxError> {
    flags
        .into_iter()
        .try_fold(manager, |manager, (_, configure)| {
            configure(manager, matches)
        })
}

fn elect_by_default(command: Command) -> Command {
    command.mut_args(|arg| match arg.get_long().unwrap_or_default() {
        "leader-elect" => arg
            .action(ArgAction::Set)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .num_args(0..=1)
            .require_equals(true)
            .default_value("true")
            .default_missing_value("true"),
        long if LEASE_FLAGS.contains(&long) => arg.requires(Resettable::Reset),
        _ => arg,
    })
}

impl Program for Operator {
    fn command_line(&self, standard: Command) -> Command {
        let image = Arg::new("image")
            .long("image")
            .value_name("IMAGE")
            .help_heading(HEADING);
        let image = image
            .help("The image whose entry point is this program")
            .required_unless_present("for_member");
        let own = self
            .commands
            .iter()
            .map(|(name, augment, _)| augment(Command::new(name)));
        let name: &'static str = self.manager.name().to_owned().leak();
        standard
            .name(name)
            .version(self.version)
            .about(self.about)
            .mut_subcommands(|command| match command.get_name() {
                "run" => self.with_own_flags(command),
                "manifests" => self.with_own_flags(command.arg(image.clone())),
                "crds" if self.converts() => {
                    let about = command.get_about().cloned().unwrap_or_default();
                    CrdArgs::augment_args(command).about(about).long_about(None)
                }
                _ => command,
            })
            .subcommands(own)
    }

    fn manager(self, _: &mut RunFlags, matches: &ArgMatches) -> Result<Manager, BoxError> {
        configured(self.manager, self.flags, matches)
    }

    fn crds(mut self, matches: &ArgMatches) -> Result<Vec<CustomResourceDefinition>, BoxError> {
        if self.converts() {
            let flags = CrdArgs::from_arg_matches(matches)?;
            let namespace = flags
                .namespace
                .clone()
                .unwrap_or_else(|| self.manager.deployed_namespace(flags.name.as_deref()));
            for crd in flags.install(self.manager).webhooks().crds(&namespace)? {
                let crd: CustomResourceDefinition = serde_json::from_value(crd)?;
                self.crds
                    .retain(|single| single.metadata.name != crd.metadata.name);
                self.crds.push(crd);
            }
        }
        Ok(self.crds)
    }

    fn manifests(self, flags: ManifestFlags, matches: &ArgMatches) -> Result<Manifests, BoxError> {
        let rules: Rules = self
            .rbac
            .ok_or("this operator has no RBAC file; give it one with `Operator::rbac`")?
            .parse()?;
        let manager = configured(self.manager, self.flags, matches)?;
        let name = manager.name();
        let usual = manager.deployed_namespace(flags.name());
        let mut manifests = Manifests::new(flags, name, name, &usual)?;
        manifests.image = matches
            .get_one::<String>("image")
            .cloned()
            .unwrap_or_default();
        manifests.follow(&manager);

        let (namespace, confined_to) = (
            manifests.namespace().to_owned(),
            manifests.confined_to().to_vec(),
        );
        manifests.grants = [rules.grants(&namespace, &confined_to), self.grants].concat();
        let mut in_members = rules.member_grants(&namespace, &confined_to);
        // Controllers that were tested in the home cluster then run in the members.
        if in_members.is_empty() && !manifests.run().member_sources().is_empty() {
            in_members = rules.grants(&namespace, &confined_to);
        }
        if manifests.is_for_member() {
            manifests.owns_namespace &= in_members
                .iter()
                .any(|grant| grant.namespace() == Some(&namespace));
        } else if !self.crds.is_empty() || !manager.webhooks().conversions().is_empty() {
            manifests
                .notes
                .push(format!("Needs the CRDs of `{name} crds`."));
        }
        manifests.member_grants = (!in_members.is_empty()).then_some(in_members);
        manifests.add_webhooks(manager)?;
        Ok(manifests)
    }

    async fn own_command(self, name: &str, matches: &ArgMatches) -> Result<(), BoxError> {
        let command = self.commands.into_iter().find(|(own, ..)| *own == name);
        let (.., execute) = command.ok_or_else(|| format!("there is no command {name:?}"))?;
        super::log_to_stderr(tracing::Level::INFO);
        execute(matches).await
    }
}
