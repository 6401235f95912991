//! The rules in force, the requests in flight and the log.
//!
//! One lock covers all three, so a watch that arrives while a rule is added meets it exactly once.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    Injection, Match, Request, Verb,
    fault::Action,
    rule::Rule,
    watch::{Control, Ending},
};

#[derive(Default)]
pub(super) struct Traffic(Mutex<State>);

#[derive(Default)]
struct State {
    rules: Vec<Arc<Rule>>,
    log: Vec<Request>,
    in_flight: BTreeMap<u64, (Request, Arc<Control>)>,
    next_id: u64,
}

/// A request in flight. Dropping it records the request's end.
pub(super) struct Ticket {
    pub(super) request: Request,
    pub(super) control: Arc<Control>,
    id: u64,
    traffic: Arc<Traffic>,
}

impl Traffic {
    /// Logs a request, and picks the rules that apply to it.
    pub(super) fn admit(self: &Arc<Self>, request: Request) -> Ticket {
        let mut state = self.0.lock();
        let control = Arc::new(Control::default());
        for rule in state.rules.iter().filter(|rule| rule.claim(&request)) {
            control.attach(rule.clone());
            if rule.action.replaces_the_server() {
                break;
            }
        }
        let id = state.next_id;
        state.next_id += 1;
        state.log.push(request.clone());
        state
            .in_flight
            .insert(id, (request.clone(), control.clone()));
        Ticket {
            request,
            control,
            id,
            traffic: self.clone(),
        }
    }

    pub(super) fn add_rule(self: &Arc<Self>, matching: Match, action: Action) -> Injection {
        let rule = Arc::new(Rule::new(matching, action));
        let mut state = self.0.lock();
        if rule.action.reaches_open_watches() {
            for (request, control) in state.in_flight.values() {
                if request.verb() == Verb::Watch && rule.claim(request) {
                    control.attach(rule.clone());
                }
            }
        }
        state.rules.push(rule.clone());
        Injection {
            rule,
            traffic: self.clone(),
        }
    }

    pub(super) fn lift_rule(&self, rule: &Arc<Rule>) {
        let mut state = self.0.lock();
        state.rules.retain(|other| !Arc::ptr_eq(other, rule));
        rule.lifted.cancel();
        state
            .in_flight
            .values()
            .for_each(|(_, control)| control.detach(rule));
    }

    pub(super) fn end_watches(&self, matching: &Match, ending: &Ending) -> usize {
        let state = self.0.lock();
        let open = state
            .in_flight
            .values()
            .filter(|(request, _)| request.is_open_watch() && matching.matches(request));
        open.filter(|(_, control)| control.end(ending.clone()))
            .count()
    }

    pub(super) fn logged(&self, matching: &Match) -> Vec<Request> {
        self.0
            .lock()
            .log
            .iter()
            .filter(|request| matching.matches(request))
            .cloned()
            .collect()
    }

    pub(super) fn in_flight(&self, matching: &Match) -> Vec<Request> {
        let state = self.0.lock();
        let requests = state.in_flight.values().map(|(request, _)| request);
        requests
            .filter(|request| matching.matches(request))
            .cloned()
            .collect()
    }

    pub(super) fn clear_log(&self) {
        self.0.lock().log = Vec::new();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.traffic.0.lock();
        state.in_flight.remove(&self.id);
        self.request.record_finish();
    }
}
