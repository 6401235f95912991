//! A fault in force, and the guard that lifts it.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Match, Request, fault::Action, traffic::Traffic};
use crate::wait::until;

pub(super) struct Rule {
    matching: Match,
    pub(super) action: Action,
    matched: AtomicUsize,
    pub(super) lifted: CancellationToken,
}

impl Rule {
    pub(super) fn new(matching: Match, action: Action) -> Self {
        Self {
            matching,
            action,
            matched: AtomicUsize::new(0),
            lifted: CancellationToken::new(),
        }
    }

    /// Counts `request` if it matches, and says whether the fault is to be applied to it.
    pub(super) fn claim(&self, request: &Request) -> bool {
        if !self.action.concerns(request) || !self.matching.matches(request) {
            return false;
        }
        let past_skipped = self
            .matched
            .fetch_add(1, SeqCst)
            .checked_sub(self.matching.skip);
        past_skipped.is_some_and(|index| index < self.matching.times)
    }

    pub(super) fn is_lifted(&self) -> bool {
        self.lifted.is_cancelled()
    }
}

/// What became of a JSON message.
pub(super) enum Rewritten {
    Unchanged,
    Changed(Value),
    Dropped,
}

pub(super) fn rewrite(rules: &[Arc<Rule>], message: &[u8]) -> Rewritten {
    let in_force = rules.iter().filter(|rule| !rule.is_lifted());
    let mut edits = in_force
        .filter_map(|rule| {
            if let Action::Rewrite(edit) = &rule.action {
                Some(edit)
            } else {
                None
            }
        })
        .peekable();
    let Some(original) = edits
        .peek()
        .and_then(|_| serde_json::from_slice::<Value>(message).ok())
    else {
        return Rewritten::Unchanged;
    };
    let mut edited = original.clone();
    if !edits.all(|edit| edit.lock()(&mut edited)) {
        Rewritten::Dropped
    } else if edited == original {
        Rewritten::Unchanged
    } else {
        Rewritten::Changed(edited)
    }
}

/// Keeps a fault in force until it is dropped.
#[must_use = "the fault is lifted when this is dropped"]
pub struct Injection {
    pub(super) rule: Arc<Rule>,
    pub(super) traffic: Arc<Traffic>,
}

impl Injection {
    /// How many requests the fault has been applied to. A watch counts once.
    pub fn hits(&self) -> usize {
        let Rule {
            matched, matching, ..
        } = &*self.rule;
        matched
            .load(SeqCst)
            .saturating_sub(matching.skip)
            .min(matching.times)
    }

    /// Waits until there are at least `hits` hits.
    ///
    /// # Panics
    ///
    /// After 60 seconds.
    pub async fn wait_for_hits(&self, hits: usize) {
        until(&format!("{hits} hits on {:?}", self.rule.matching), || {
            (self.hits() >= hits).then_some(())
        })
        .await;
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.traffic.lift_rule(&self.rule);
    }
}

impl fmt::Debug for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Injection")
            .field("matching", &self.rule.matching)
            .field("hits", &self.hits())
            .finish()
    }
}
