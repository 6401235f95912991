//! Adding and removing finalizers, without disturbing those of others.

use std::sync::Arc;

use serde_json::json;

use super::{desired::Lifecycle, precondition::guarded, same_object};
use crate::{
    Cause, Result,
    client::Verb,
    context::{run::Run, run_context::RunContext},
    object::Record,
};

impl Run {
    /// Whether any of the controller's finalizers is on the object.
    pub fn holds_finalizer(&self, record: &Record) -> Result<bool> {
        let present = Lifecycle::of(record)?.finalizers;
        Ok(self.finalizers().iter().any(|ours| present.contains(ours)))
    }
}

impl RunContext {
    /// Returns false if the object is going or gone, so that nothing may be done on its behalf.
    pub async fn add_finalizers(&self, target: &Arc<Record>, ours: &[String]) -> Result<bool> {
        let added = |live: &Record, all: Vec<String>| {
            let missing: Vec<_> = ours
                .iter()
                .filter(|name| !all.contains(name))
                .cloned()
                .collect();
            (!live.deleting && !missing.is_empty()).then(|| [all, missing].concat())
        };
        self.edit_finalizers(target, added).await
    }

    pub async fn remove_finalizers(&self, target: &Arc<Record>, ours: &[String]) -> Result<()> {
        let removed = |_: &Record, all: Vec<String>| {
            let others: Vec<_> = all
                .iter()
                .filter(|other| !ours.contains(other))
                .cloned()
                .collect();
            (others.len() < all.len()).then_some(others)
        };
        self.edit_finalizers(target, removed).await.map(drop)
    }

    /// Returns whether the object lives on.
    async fn edit_finalizers(
        &self,
        target: &Arc<Record>,
        edit: impl Fn(&Record, Vec<String>) -> Option<Vec<String>>,
    ) -> Result<bool> {
        let object = target.reference();
        let plan = |live: Option<&Record>| {
            let live = same_object(live, target)?;
            let patch = edit(live, Lifecycle::of(live)?.finalizers)
                .map(|all| json!({"metadata": {"finalizers": all}}));
            Ok(patch.map(|patch| self.call(Verb::Patch, &object).body(&guarded(&patch, live))))
        };
        match self.converge(&object, Some(target.clone()), plan).await {
            Err(error) if error.cause() == Cause::Gone => Ok(false),
            outcome => Ok(!outcome?.is_terminating()),
        }
    }
}
