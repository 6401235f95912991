//! Where the log goes, and in which format.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal, Write},
    sync::{Mutex, OnceLock},
};

use tracing_subscriber::{EnvFilter, filter::LevelFilter, util::SubscriberInitExt};

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Sends the log to standard error as text, for a command of the program's own. `RUST_LOG` overrides the level.
pub fn log_to_stderr(level: tracing::Level) {
    to_stderr(level.into(), Format::Text);
}

pub fn for_run(format: Format) {
    to_stderr(LevelFilter::INFO, format);
    log_each_panic_once();
}

fn to_stderr(level: LevelFilter, format: Format) {
    let filter = EnvFilter::builder()
        .with_default_directive(level.into())
        .from_env_lossy();
    // A program that has set up a subscriber of its own keeps that.
    let _ = subscriber(filter, *FORMAT.get_or_init(|| format)).try_init();
}

/// Prints the error that ends the program, whatever the level.
pub fn last_words(message: &str) {
    if FORMAT.get() == Some(&Format::Json) {
        let unfiltered = subscriber(EnvFilter::new("error"), Format::Json);
        tracing::dispatcher::with_default(&unfiltered, || tracing::error!("{message}"));
    } else {
        let _ = writeln!(io::stderr(), "error: {message}");
    }
}

fn subscriber(filter: EnvFilter, format: Format) -> tracing::Dispatch {
    let colour =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false);
    match format {
        Format::Text => log.with_ansi(colour).finish().into(),
        Format::Json => log
            .with_ansi(false)
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .finish()
            .into(),
    }
}

/// The usual hook prints plain text for every panic, and a run that panics is retried.
fn log_each_panic_once() {
    let seen = Mutex::new(BTreeSet::new());
    std::panic::set_hook(Box::new(move |panic| {
        let location = panic
            .location()
            .map(ToString::to_string)
            .unwrap_or_default();
        if seen
            .lock()
            .is_ok_and(|mut seen| seen.insert(location.clone()))
        {
            let backtrace = std::backtrace::Backtrace::capture();
            let message = match panic.payload_as_str() {
                _ if crate::webhook::is_reviewing_secret() => {
                    "(withheld, since it is about a Secret)"
                }
                message => message.unwrap_or("no message"),
            };
            tracing::error!(location, %backtrace, "panicked: {message}");
        }
    }));
}
