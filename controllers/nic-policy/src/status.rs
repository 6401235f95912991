//! Each component's state, and the policy status that follows from them.

use std::collections::BTreeSet;

use fleetwatch::{Cause, Conditions, Error, Object, Result};

use crate::{
    component::Component,
    policy::{AppliedState, State, Status},
    views::{PodCounts, Rollout},
};

const LONGEST_REASON: usize = 8192;
const UNSUPPORTED: &str = "UnsupportedFields";

/// Why a component could not be built.
#[derive(Clone)]
pub enum Problem {
    /// A message for the policy's author.
    Policy(String),
    Call(Error),
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self::Policy(message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

pub struct Outcome {
    state: State,
    message: String,
    /// Whether it waits for a first node to run on.
    lacks_nodes: bool,
    /// A call that failed.
    pub error: Option<Error>,
}

impl Outcome {
    fn new(state: State, message: String) -> Self {
        Self {
            state,
            message,
            lacks_nodes: false,
            error: None,
        }
    }

    pub fn not_ready(message: String) -> Self {
        Self::new(State::NotReady, message)
    }

    pub fn ignored(message: String) -> Self {
        Self::new(State::Ignore, message)
    }

    /// Kubernetes decides which nodes get a pod, so a DaemonSet that it gives none holds up no other.
    pub fn of_rollouts(rollouts: &[Object<Rollout>]) -> Self {
        for rollout in rollouts {
            if let Some(obstacle) = obstacle(rollout) {
                return Self::not_ready(format!("{} {obstacle}", rollout.name()));
            }
        }
        let idle: Vec<_> = rollouts
            .iter()
            .filter(|it| !it.has_pods())
            .map(|it| it.name())
            .collect();
        if idle.len() == rollouts.len() {
            let message =
                "no NIC node has the labels, and only the taints, that its pods need".into();
            return Self {
                lacks_nodes: true,
                ..Self::not_ready(message)
            };
        }
        let mut message = "all its pods are up to date and available".to_owned();
        if !idle.is_empty() {
            message += &format!(
                "; the policy tolerates the taints of no node of {}",
                idle.join(", ")
            );
        }
        Self::new(State::Ready, message)
    }

    fn of_problem(problem: Problem) -> Self {
        match problem {
            Problem::Policy(message) => Self::new(State::Error, message),
            Problem::Call(error) => Self {
                error: Some(error.clone()),
                ..Self::not_ready(error.to_string())
            },
        }
    }
}

/// What keeps a DaemonSet from being ready.
fn obstacle(rollout: &Rollout) -> Option<String> {
    let PodCounts {
        desired_number_scheduled: desired,
        updated_number_scheduled: updated,
        number_available: available,
        ..
    } = rollout.status;
    if rollout.is_terminating() {
        Some("is being removed".into())
    } else if !rollout.is_observed() {
        Some("has no pod scheduled from its latest template".into())
    } else if updated != desired || available != desired {
        Some(format!(
            "has {updated} of {desired} pods up to date and {available} available"
        ))
    } else {
        None
    }
}

/// What one run has found.
#[derive(Default)]
pub struct Report {
    components: Vec<(&'static Component, Outcome)>,
    pub unsupported: BTreeSet<String>,
    /// It matters only while there is no NIC node, since others may set the label.
    pub rule_error: Option<Error>,
}

impl Report {
    pub fn add(&mut self, component: &'static Component, outcome: Result<Outcome, Problem>) {
        self.components
            .push((component, outcome.unwrap_or_else(Outcome::of_problem)));
    }

    pub fn status(&self, mut conditions: Conditions) -> Status {
        let mut entries = Vec::new();
        for (component, outcome) in &self.components {
            let (state, message) = (outcome.state, self.message_of(outcome));
            match state {
                State::Ready => {
                    conditions.set(component.condition, true, "ComponentReady", &message)
                }
                State::NotReady => {
                    conditions.set(component.condition, false, "ComponentNotReady", &message)
                }
                State::Error => {
                    conditions.set(component.condition, false, "ComponentError", &message)
                }
                State::Ignore => &mut conditions,
            };
            entries.push(AppliedState {
                name: component.state.into(),
                state,
                message: Some(message),
            });
        }
        let mut unsupported = None;
        if !self.unsupported.is_empty() {
            let fields = Vec::from_iter(self.unsupported.iter().map(String::as_str)).join(", ");
            let mut message = format!("not supported, and without effect: {fields}");
            message.truncate(message.floor_char_boundary(LONGEST_REASON));
            conditions.set("Supported", false, UNSUPPORTED, &message);
            unsupported = Some(message);
        }

        let first_in = |state| {
            let (component, outcome) = self
                .components
                .iter()
                .find(|(_, outcome)| outcome.state == state)?;
            Some(format!("{}: {}", component.field, self.message_of(outcome)))
        };
        let (ready, reason, message) = match (
            first_in(State::Error),
            first_in(State::NotReady),
            &unsupported,
        ) {
            (Some(message), ..) => (false, "ComponentError", message),
            (_, Some(message), _) => (false, "ComponentsNotReady", message),
            (.., Some(message)) => (false, UNSUPPORTED, message.clone()),
            _ => (
                true,
                "AllComponentsReady",
                "all that the policy asks for is ready".into(),
            ),
        };
        conditions.set("Ready", ready, reason, &message);
        Status {
            state: if ready { State::Ready } else { State::NotReady },
            reason: unsupported,
            applied_states: Some(entries),
            conditions: Some(conditions.into_vec()),
        }
    }

    fn message_of(
        &self,
        Outcome {
            message,
            lacks_nodes,
            ..
        }: &Outcome,
    ) -> String {
        match self.rule_error.as_ref().filter(|_| *lacks_nodes) {
            Some(error) if error.cause() == Cause::NotServed => {
                format!("{message}; Node Feature Discovery is not installed")
            }
            Some(error) => {
                format!("{message}; Node Feature Discovery cannot be given its rule: {error}")
            }
            None => message.clone(),
        }
    }

    pub fn into_result(self) -> Result<()> {
        let outcomes = || self.components.iter().map(|(_, outcome)| outcome);
        // The key runs again when the rule's kind is served.
        let rule_error = self
            .rule_error
            .iter()
            .filter(|error| error.cause() != Cause::NotServed);
        let errors: Vec<_> = outcomes()
            .flat_map(|outcome| &outcome.error)
            .chain(rule_error)
            .collect();
        if let Some(&error) = errors.iter().find(|error| error.cause() != Cause::Invalid) {
            return Err(error.clone());
        }
        // Only a change to what the run has read can cure the rest, and that wakes the key.
        if let Some(&error) = errors.first() {
            return Err(Error::terminal(error.clone()));
        }
        match outcomes().find(|outcome| outcome.state == State::Error) {
            Some(outcome) => Err(Error::terminal(outcome.message.clone())),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::component::DRIVER;

    #[test]
    fn a_rollout_is_done_when_all_pods_of_its_latest_template_are_available() {
        let is_done = |observed: i64, updated: i32, available: i32| {
            let status = json!({
                "observedGeneration": observed,
                "desiredNumberScheduled": 2, "updatedNumberScheduled": updated, "numberAvailable": available,
            });
            let rollout = json!({"metadata": {"generation": 3}, "status": status});
            obstacle(&serde_json::from_value(rollout).unwrap()).is_none()
        };
        assert!(is_done(3, 2, 2));
        assert!(!is_done(2, 2, 2) && !is_done(3, 1, 2) && !is_done(3, 2, 1));
    }

    #[test]
    fn each_driver_state_has_its_policy_state_and_conditions() {
        let summary = |state| {
            let mut report = Report::default();
            report.add(&DRIVER, Ok(Outcome::new(state, String::new())));
            let status = report.status(Conditions::after(&[], None));
            let conditions = status.conditions.unwrap();
            let words = conditions
                .iter()
                .map(|it| format!("{}={}/{}", it.type_, it.status, it.reason));
            format!("{:?} {}", status.state, words.collect::<Vec<_>>().join(" "))
        };
        assert_eq!(
            [State::Ready, State::NotReady, State::Ignore, State::Error].map(summary),
            [
                "Ready OFEDDriverReady=True/ComponentReady Ready=True/AllComponentsReady",
                "NotReady OFEDDriverReady=False/ComponentNotReady Ready=False/ComponentsNotReady",
                "Ready Ready=True/AllComponentsReady",
                "NotReady OFEDDriverReady=False/ComponentError Ready=False/ComponentError",
            ]
        );
    }
}
