//! Every flag from a `FLEETWATCH_*` variable.

use std::env;

use clap::{
    Arg, ArgAction, Command,
    builder::BoolishValueParser,
    error::{ContextKind, ContextValue},
};

const OFF: [&str; 6] = ["false", "f", "no", "n", "off", "0"];

/// Gives each flag of a command its variable. One that the flag already had becomes the fallback.
pub fn attach(command: Command) -> Command {
    command.mut_args(|arg| {
        if arg.is_hide_set() {
            arg
        } else {
            attach_to(arg)
        }
    })
}

fn attach_to(arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else {
        return arg;
    };
    let mut names = vec![format!(
        "FLEETWATCH_{}",
        long.to_uppercase().replace('-', "_")
    )];
    names.extend(
        arg.get_env()
            .map(|name| name.to_string_lossy().into_owned()),
    );
    // clap's own note would show the value.
    let help = format!(
        "{} [env: {}]",
        arg.get_help().map(ToString::to_string).unwrap_or_default(),
        names.join(", else ")
    );
    let long_help = arg
        .get_long_help()
        .map(|text| format!("{text} [env: {}]", names.join(", else ")));
    let mut arg = arg.help(help).hide_env(true).env(None);
    if let Some(text) = long_help {
        arg = arg.long_help(text);
    }

    let set = names
        .into_iter()
        .find_map(|name| Some((env::var_os(&name).filter(|it| !it.is_empty())?, name)));
    let Some((value, name)) = set else { return arg };
    let name: &'static str = name.leak();
    match arg.get_action() {
        // To clap, a switch that is turned off would still require and exclude other flags.
        ArgAction::SetTrue if OFF.iter().any(|off| value.eq_ignore_ascii_case(off)) => arg,
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()).env(name),
        // The values of such a flag may contain commas.
        ArgAction::Append if arg.get_value_delimiter().is_none() => {
            arg.value_delimiter(';').env(name)
        }
        _ => arg.env(name),
    }
}

/// The variables behind the flags that an error names, since the user may have typed none of those.
pub fn behind(error: &clap::Error, root: &Command) -> Vec<String> {
    let named = [ContextKind::InvalidArg, ContextKind::PriorArg].map(|kind| error.get(kind));
    let text = named
        .into_iter()
        .flatten()
        .map(ContextValue::to_string)
        .collect::<Vec<_>>()
        .join(" ");
    let is_named = |long| {
        text.split([' ', ',', '=', '['])
            .any(|word| word.strip_prefix("--") == Some(long))
    };
    let args = root.get_subcommands().flat_map(Command::get_arguments);
    let args = args.filter(|arg| arg.get_long().is_some_and(is_named));
    let mut names: Vec<_> = args
        .filter_map(Arg::get_env)
        .map(|name| name.to_string_lossy().into_owned())
        .collect();
    names.sort();
    names.dedup();
    names
}
