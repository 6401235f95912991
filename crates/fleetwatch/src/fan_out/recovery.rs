//! Finding out where a hub object may have something once it has lost its annotations, as to `kubectl replace`.

use super::{
    FanOut, ReportState,
    choice::text_of,
    generation_of,
    placement::{Placement, Verdicts},
};
use crate::{
    ClusterName, ObjectName, Result,
    context::{names::inventory_annotation, run_context::RunContext, write::finalizers},
    object::Record,
};

/// The inventory of an object, as the hub's key last saw it beside a placement.
pub(super) struct SeenInventory {
    uid: String,
    text: Option<String>,
}

impl FanOut {
    fn inventory_annotation(&self, run_cx: &RunContext) -> String {
        inventory_annotation(&run_cx.run.runtime.name, &self.controller)
    }

    /// A member that is no longer chosen will not list its places again, and its clean-up needs them.
    pub(super) fn remember_inventory(&self, record: &Record, run_cx: &RunContext) {
        if self.placement(record, run_cx).is_some() {
            let (uid, text) = (
                record.uid().into(),
                text_of(record, &self.inventory_annotation(run_cx)),
            );
            let mut objects = self.store.objects.lock();
            let reports = objects
                .entry(ObjectName::from_path(record.path()))
                .or_default();
            reports.inventory = Some(SeenInventory { uid, text });
        }
    }

    /// The name and the value of the inventory's annotation, if the object has lost it.
    pub(super) fn lost_inventory(
        &self,
        live: &Record,
        run_cx: &RunContext,
    ) -> Option<(String, String)> {
        let name = self.inventory_annotation(run_cx);
        let objects = self.store.objects.lock();
        let seen = objects
            .get(&ObjectName::from_path(live.path()))?
            .inventory
            .as_ref()?;
        let text = seen.text.clone().filter(|_| seen.uid == live.uid())?;
        text_of(live, &name).is_none().then_some((name, text))
    }

    /// For an object without a placement. That of a new object is empty.
    pub(super) fn recover(
        &self,
        live: &Record,
        verdicts: &Verdicts,
        run_cx: &RunContext,
    ) -> Result<Placement> {
        let mut placement = Placement::default();
        // A new object gets its placement before its finalizer, so this one may be from before the fan-out chose.
        let has_finalizer = finalizers::are_on(run_cx, live)?;
        if has_finalizer || (self.field.is_none() && generation_of(live) > Some(1)) {
            placement
                .chosen
                .extend(verdicts.keys().map(|&name| name.into()));
        }
        placement
            .chosen
            .extend(self.stored(live).into_iter().map(|(member, _)| member));
        if let Some(reports) = self
            .store
            .objects
            .lock()
            .get(&ObjectName::from_path(live.path()))
        {
            let ours = reports
                .posted
                .iter()
                .filter(|(_, it)| it.uid == live.uid() && it.left.is_none());
            placement
                .chosen
                .extend(ours.map(|(member, _)| member.as_str().into()));
        }
        let has_inventory = text_of(live, &self.inventory_annotation(run_cx)).is_some()
            || self.lost_inventory(live, run_cx).is_some();
        placement.recovering = !has_finalizer && !has_inventory && !placement.chosen.is_empty();
        Ok(placement)
    }

    /// Whether a chosen member has listed its places again, or none ever will.
    pub(super) fn has_recovered(&self, live: &Record, verdicts: &Verdicts) -> bool {
        let (stored, generation) = (self.stored(live), generation_of(live));
        let objects = self.store.objects.lock();
        let reports = objects.get(&ObjectName::from_path(live.path()));
        let has_run =
            |member: &str| match reports.and_then(|it| it.posted.get(&ClusterName::from(member))) {
                Some(posted) => {
                    posted.uid == live.uid() && posted.report.state == ReportState::Reconciled
                }
                // Another shard's.
                None => {
                    !self.role.reports()
                        && stored.get(member).is_some_and(|entry| {
                            entry["state"] == "Reconciled"
                                && entry["observedGeneration"].as_i64() == generation
                        })
                }
            };
        let mut chosen = verdicts
            .iter()
            .filter(|(_, verdict)| **verdict == Some(true))
            .peekable();
        chosen.peek().is_none() || chosen.any(|(member, _)| has_run(member))
    }
}
