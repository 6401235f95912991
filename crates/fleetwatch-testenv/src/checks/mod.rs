//! Checks that any controller should pass.

mod at_rest;
mod audit;
mod end_state;
mod footprint;
mod perturbation;
mod rbac;
mod round_trips;
mod trial;
mod trial_cluster;

pub use self::{
    at_rest::{try_wait_until_at_rest, wait_until_at_rest},
    audit::{audit, try_audit},
    perturbation::Perturbation,
    rbac::RbacCheck,
    round_trips::check_round_trips,
    trial::Trial,
};

/// A heading, and an indented line for each finding.
fn report(heading: &str, findings: &[String]) -> String {
    const MOST_SHOWN: usize = 20;
    let mut lines = vec![format!("{heading}:")];
    lines.extend(
        findings
            .iter()
            .take(MOST_SHOWN)
            .map(|finding| format!("  {finding}")),
    );
    if findings.len() > MOST_SHOWN {
        lines.push(format!("  and {} more", findings.len() - MOST_SHOWN));
    }
    lines.join("\n")
}
