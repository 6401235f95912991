//! The sets that one run has applied. A second call with other members would prune those of the first (G11).

use std::sync::Arc;

use foldhash::HashMap;

use super::Link;
use crate::{Cause, Error, Kind, Result, digest::digest};

/// For each set in each cluster, the namespaces that it was applied in, with a digest of the members there.
#[derive(Default)]
pub(crate) struct AppliedSets(HashMap<u64, HashMap<Option<Arc<str>>, u64>>);

impl Link {
    /// Emptying a set is never taken for a mistake.
    pub(super) fn note_set<'a>(
        &self,
        (kind, name, is_patch_set): (&Kind, &str, bool),
        namespace: &Option<Arc<str>>,
        members: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let Some(members) = members.map(digest).reduce(u64::wrapping_add) else { return Ok(()) };
        // A context outside a controller has no runs, so each of its calls replaces the one before.
        if self.run.plan.get().is_none() {
            return Ok(());
        }
        let set = digest((self.cluster.name(), kind, name, is_patch_set));
        let is_repeated = self.run.with_progress(|progress| {
            let earlier = progress.sets.0.entry(set).or_default();
            let differs = |theirs: &u64| *theirs != members;
            let is_repeated = match namespace {
                None => earlier.values().any(differs),
                Some(_) => {
                    [namespace, &None].iter().any(|overlapping| earlier.get(overlapping).is_some_and(differs))
                }
            };
            earlier.entry(namespace.clone()).or_insert(members);
            is_repeated
        });
        if is_repeated == Some(true) {
            let problem = format!(
                "this run has applied the set {name:?} with other members; give them all in one call, or use two names"
            );
            return Err(Error::new(Cause::Invalid, problem).doing("write", kind, None));
        }
        Ok(())
    }
}
