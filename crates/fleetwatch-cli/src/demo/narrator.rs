//! How the demo's output looks. Styles are dropped unless it goes to a terminal.

use std::{fmt::Display, io::Write};

use anstyle::{AnsiColor, Style};
use fleetwatch::{RunRecord, WriteRecord};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const CAUSE: Style = AnsiColor::Yellow.on_default();
const REPAIR: Style = AnsiColor::Cyan.on_default();
const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default();

pub fn paragraph(text: impl Display) {
    say(format_args!("\n{text}"));
}

pub fn aside(text: impl Display) {
    say(format_args!("{DIM}{text}{DIM:#}"));
}

pub fn chapter(title: &str, summary: &str) {
    let heading = BOLD.underline();
    paragraph(format_args!("{heading}{title}{heading:#}\n{summary}"));
}

pub fn step(number: usize, title: &str) {
    paragraph(format_args!("{BOLD}{number:>2}. {title}{BOLD:#}"));
}

pub fn converged(observation: &str) {
    say(labelled(GOOD, "now", observation));
}

pub fn command(command: &str) {
    say(format_args!("    {REPAIR}{command}{REPAIR:#}"));
}

/// Shows a run that changed something or failed: why it ran, and what it wrote.
pub fn run(record: &RunRecord) {
    let changes: Vec<_> = record.writes.iter().filter(|write| write.changed).collect();
    // Each probe of a member is written, and would bury the story.
    if changes.is_empty() && record.error.is_none() || &*record.controller == "federation-status" {
        return;
    }
    let mut lines: Vec<_> = record
        .reasons
        .iter()
        .map(|reason| labelled(CAUSE, "woken", reason))
        .collect();
    lines.extend(changes.into_iter().map(repair));
    lines.extend(
        record
            .error
            .iter()
            .map(|error| labelled(BAD, "failed", error)),
    );
    // In one piece, since controllers run side by side.
    say(lines.join("\n"));
}

fn repair(WriteRecord { verb, object, .. }: &WriteRecord) -> String {
    match verb.as_str() {
        "create" => labelled(REPAIR, "created", object),
        "apply" => labelled(REPAIR, "applied", object),
        "patch" => labelled(REPAIR, "patched", object),
        "delete" => labelled(REPAIR, "deleted", object),
        subresource => labelled(
            REPAIR,
            "wrote",
            format_args!("the {subresource} of {object}"),
        ),
    }
}

fn labelled(style: Style, label: &str, text: impl Display) -> String {
    format!("    {style}{label:<8}{style:#} {text}")
}

/// A reader that has gone away is no reason to fail.
fn say(text: impl Display) {
    let _ = writeln!(anstream::stdout().lock(), "{text}");
}
