//! Parsing the command line, and carrying out its command.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{ArgMatches, Args, Command, FromArgMatches, value_parser};
use clap_complete::Shell;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{ManifestFlags, Manifests, RunFlags, environment, logging, output};
use crate::{BoxError, Manager};

/// What differs between the binaries that have the standard commands. [`Operator`](super::Operator) is one.
///
/// `matches` are those of the command that was typed.
pub trait Program: Sized {
    /// Names the program, and adds its own flags and commands to the standard ones. A flag of `run` belongs on
    /// `manifests` too, which passes it on. Every flag then gets its `FLEETWATCH_*` variable.
    fn command_line(&self, standard: Command) -> Command;

    /// The manager for `run`. The standard flags are applied to it afterwards.
    fn manager(self, flags: &mut RunFlags, matches: &ArgMatches) -> Result<Manager, BoxError>;

    /// What `crds` prints.
    fn crds(self, matches: &ArgMatches) -> Result<Vec<CustomResourceDefinition>, BoxError>;

    /// What `manifests` prints.
    fn manifests(self, flags: ManifestFlags, matches: &ArgMatches) -> Result<Manifests, BoxError>;

    /// Carries out a command that [`command_line`](Self::command_line) has added.
    fn own_command(
        self,
        name: &str,
        matches: &ArgMatches,
    ) -> impl Future<Output = Result<(), BoxError>>;

    /// One line to print in place of clap's account of a mistake.
    fn explain(&self, _mistake: &clap::Error) -> Option<String> {
        None
    }
}

/// The program's whole command line.
pub fn command_line(program: &impl Program) -> Command {
    let about =
        "Print a Deployment and its least-privilege RBAC, as YAML. Flags of `run` are passed on";
    let shell = clap::Arg::new("shell").help("The shell").required(true);
    let standard = Command::default()
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            RunFlags::augment_args(Command::new("run"))
                .about("Run the controllers until SIGTERM or Ctrl-C")
                .long_about(None),
            Command::new("crds").about("Print the CRDs that the controllers need, as YAML"),
            ManifestFlags::command().about(about).long_about(None),
            Command::new("completions")
                .about("Print a script that completes commands and flags in a shell")
                .arg(shell.value_parser(value_parser!(Shell))),
        ]);
    let standard = standard.mut_subcommands(|command| command.next_help_heading(None::<&str>));
    program
        .command_line(standard)
        .mut_subcommands(environment::attach)
}

/// Carries out the command that the process was started with. The code is 1 after a failure, and 2 after a mistake on
/// the command line.
pub async fn main(program: impl Program) -> ExitCode {
    main_with(program, std::env::args_os()).await
}

/// Like [`main`], with these arguments in place of the process's. The first is the program's name.
pub async fn main_with(
    program: impl Program,
    arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>,
) -> ExitCode {
    let mut root = command_line(&program);
    let matches = match root.try_get_matches_from_mut(arguments) {
        Ok(matches) => matches,
        Err(error) => return refuse(&program, &error, &root),
    };
    match execute(program, &matches).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error.to_string(), ExitCode::FAILURE),
    }
}

async fn execute(program: impl Program, matches: &ArgMatches) -> Result<(), BoxError> {
    match matches.subcommand().ok_or("name a command")? {
        ("run", matches) => {
            let mut flags = RunFlags::from_arg_matches(matches)?;
            logging::for_run(flags.log_format);
            let manager = program.manager(&mut flags, matches)?;
            Ok(flags.apply_to(manager)?.run().await?)
        }
        ("crds", matches) => {
            let mut crds = program.crds(matches)?;
            // Two controllers may need the same kind.
            crds.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
            crds.dedup();
            if let Some([one, _]) = crds
                .array_windows()
                .find(|[a, b]| a.metadata.name == b.metadata.name)
            {
                let name = one.metadata.name.as_deref().unwrap_or_default();
                return Err(
                    format!("two CRDs are named {name}, and one would replace the other").into(),
                );
            }
            output::print(output::yaml(
                &crds.iter().map(to_apply).collect::<Vec<_>>(),
            )?)
        }
        ("manifests", matches) => output::print(manifests(program, matches)?),
        ("completions", matches) => {
            let (mut root, mut script) = (command_line(&program), Vec::new());
            let (name, shell) = (
                root.get_name().to_owned(),
                matches.get_one::<Shell>("shell"),
            );
            // Straight to a closed pipe, it would panic.
            clap_complete::generate(*shell.ok_or("name a shell")?, &mut root, name, &mut script);
            output::print(script)
        }
        (name, matches) => program.own_command(name, matches).await,
    }
}

/// A webhook has a URL or a Service. Without a null for the other, an apply over the other form would be refused.
fn to_apply(crd: &CustomResourceDefinition) -> serde_json::Value {
    let mut crd = serde_json::json!(crd);
    if let Some(client) = crd
        .pointer_mut("/spec/conversion/webhook/clientConfig")
        .and_then(|it| it.as_object_mut())
    {
        for form in ["service", "url"] {
            client.entry(form).or_insert(serde_json::Value::Null);
        }
    }
    crd
}

pub(super) fn manifests(program: impl Program, matches: &ArgMatches) -> Result<String, BoxError> {
    let flags = ManifestFlags::given_in(matches, &command_line(&program))?;
    program.manifests(flags, matches)?.into_yaml()
}

/// Answers a command line that is wrong, or that asks for help or the version.
fn refuse(program: &impl Program, error: &clap::Error, root: &Command) -> ExitCode {
    if let Some(message) = program.explain(error) {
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
