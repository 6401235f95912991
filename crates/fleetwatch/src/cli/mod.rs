//! An operator's command line: `run`, `crds`, `manifests` and `completions`.
//!
//! [`Operator`] is the whole `main` of most operators. A binary that has to decide more, such as one that holds
//! several operators, implements [`Program`].

mod environment;
mod logging;
mod manifests;
mod members;
mod operator;
mod output;
mod program;
mod replicas;
mod run;
#[cfg(test)]
mod tests;
mod webhooks;

pub use clap;

pub use self::{
    logging::log_to_stderr,
    manifests::{ManifestFlags, Manifests, Mount, PodFlags},
    members::MemberSource,
    operator::Operator,
    output::print,
    program::{Program, command_line, main, main_with},
    run::RunFlags,
};
