//! Holds the command line to `command-line.txt`: scripts and manifests rely on every line of it.

use std::collections::BTreeSet;

use clap::Command;

/// One line for each thing that can be typed or set.
fn lines(command: &Command, path: &str) -> Vec<String> {
    let mut found = vec![path.to_owned()];
    for argument in command.get_arguments() {
        let name = match argument.get_long() {
            Some(long) => format!("{path} --{long}"),
            None => format!("{path} <{}>", argument.get_id()),
        };
        let takes_value = argument
            .get_num_args()
            .is_some_and(|range| range.takes_values());
        let values = argument.get_possible_values();
        let values = values
            .iter()
            .filter(|_| takes_value)
            .map(|value| format!("may be {}", value.get_name()));
        let facts = [
            Some(
                if takes_value {
                    "takes a value"
                } else {
                    "is a switch"
                }
                .to_owned(),
            ),
            (!argument.is_required_set()).then(|| "is optional".into()),
            argument
                .get_short()
                .map(|short| format!("is also -{short}")),
            argument
                .get_env()
                .map(|variable| format!("is also ${}", variable.display())),
        ];
        found.extend(
            facts
                .into_iter()
                .flatten()
                .chain(values)
                .map(|fact| format!("{name} {fact}")),
        );
    }
    for inner in command
        .get_subcommands()
        .filter(|inner| inner.get_name() != "help")
    {
        found.extend(lines(inner, &format!("{path} {}", inner.get_name())));
    }
    found
}

#[test]
fn the_command_line_has_lost_nothing() {
    let mut command = fleetwatch::cli::command_line(&super::Fleetwatch);
    command.build();
    let now = lines(&command, "fleetwatch");
    let now: BTreeSet<_> = now.iter().map(String::as_str).collect();
    let promised: BTreeSet<_> = include_str!("../command-line.txt").lines().collect();
    let lost: Vec<_> = promised.difference(&now).copied().collect();
    assert!(
        lost.is_empty(),
        "this is gone, and scripts may rely on it:\n{}",
        lost.join("\n")
    );
    let new: Vec<_> = now.difference(&promised).copied().collect();
    assert!(
        new.is_empty(),
        "if this is to be kept for ever, add it to command-line.txt:\n{}",
        new.join("\n")
    );
}
