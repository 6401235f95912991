//! Where a key has made objects that the garbage collector will not remove, so that none is forgotten (G10).
//!
//! The places are listed in an annotation on the key's own object, each before anything is made there.

use std::sync::Arc;

use serde_json::json;

use super::{desired::Desired, merge::field_of, precondition::guarded, refuse, same_object};
use crate::{
    Cause, Kind, Result,
    client::Verb,
    context::{
        memory::inventory::{Inventory, KnownPlaces, LOCKS, LastWrite, Place, Via, add, has},
        run::RunState,
        run_context::RunContext,
    },
    object::{KEY_LABEL, Record, version},
    util::digest::digest,
};

/// Half of what the server allows for all annotations of an object.
const MAX_ANNOTATION: usize = 128 << 10;
fn stored_in(record: &Record, annotation: &str) -> Inventory {
    let text = field_of(&record.json(), &["metadata", "annotations", annotation]);
    serde_json::from_str(text.as_str().unwrap_or_default()).unwrap_or_default()
}

impl RunContext {
    /// The key's object, if its controller has a clean-up hook that could use an inventory.
    pub(super) fn object_with_inventory(&self) -> Option<&Arc<Record>> {
        self.run
            .primary
            .get()
            .filter(|_| !self.run.finalizers().is_empty())
    }

    pub(super) fn needs_inventory(&self, desired: &Desired) -> bool {
        let is_collected = |own: &Arc<Record>| {
            desired
                .owner
                .as_ref()
                .is_some_and(|owner| owner.uid() == own.uid())
        };
        self.object_with_inventory()
            .is_some_and(|own| desired.label(KEY_LABEL).is_some() && !is_collected(own))
    }

    pub(super) fn with_inventory<T>(
        &self,
        primary: &Record,
        access: impl FnOnce(&mut Inventory) -> T,
    ) -> Option<T> {
        let annotation = || self.run.inventory_annotation();
        self.run.with_state(|run_state| {
            access(
                run_state
                    .inventory
                    .get_or_insert_with(|| stored_in(primary, &annotation())),
            )
        })
    }

    pub(super) async fn add_to_inventory(&self, place: Place) -> Result<()> {
        let Some(primary) = self.object_with_inventory() else {
            return Ok(());
        };
        if self.store_unless_listed(primary, place).await? {
            self.remember_inventory(primary);
        }
        Ok(())
    }

    /// Returns whether the place is new.
    async fn store_unless_listed(&self, primary: &Arc<Record>, place: Place) -> Result<bool> {
        if self.with_inventory(primary, |inventory| has(inventory, &place)) == Some(true) {
            return Ok(false);
        }
        let mut stored = match Box::pin(self.store_place(primary, &place)).await {
            // A member that was down cleans up after an object that has gone meanwhile.
            Err(error) if error.cause() == Cause::Gone && primary.deleting => {
                Inventory::from([place])
            }
            outcome => outcome?,
        };
        self.with_inventory(primary, |inventory| inventory.append(&mut stored));
        Ok(true)
    }

    fn remember_inventory(&self, primary: &Record) {
        let places: Vec<_> = self
            .with_inventory(primary, |all| all.iter().cloned().collect())
            .unwrap_or_default();
        let known = (!places.is_empty()).then(|| {
            Box::new(KnownPlaces {
                uid: digest(primary.uid()),
                places,
            })
        });
        self.run
            .with_state(|run_state| run_state.memory.places = known);
    }

    /// Before a run calls the controller's code, stores again what the annotation has lost.
    pub async fn restore_inventory(&self) -> Result<()> {
        let Some(primary) = self.object_with_inventory() else {
            return Ok(());
        };
        let known = |run_state: &mut RunState| {
            let known = run_state
                .memory
                .places
                .as_ref()
                .filter(|known| known.uid == digest(primary.uid()));
            known.map(|known| known.places.clone())
        };
        for place in self.run.with_state(known).flatten().unwrap_or_default() {
            self.store_unless_listed(primary, place).await?;
        }
        self.remember_inventory(primary);
        Ok(())
    }

    /// Returns the inventory as that leaves it.
    async fn store_place(&self, primary: &Arc<Record>, place: &Place) -> Result<Inventory> {
        let (object, annotation) = (primary.reference(), self.run.inventory_annotation());
        let subject = digest((primary.uid(), &annotation));
        let mut last = self.run.runtime.inventory_locks.0[subject as usize % LOCKS]
            .lock()
            .await;
        if let Some(last) = last
            .as_ref()
            .filter(|last| last.subject == subject && has(&last.inventory, place))
            && version::is_before(primary.version(), &last.version)
        {
            return Ok(last.inventory.clone());
        }
        let run_cx = self.to_origin_of(primary)?;
        let plan = |live: Option<&Record>| {
            let live = same_object(live, primary)?;
            let mut inventory = stored_in(live, &annotation);
            if has(&inventory, place) {
                return Ok(None);
            }
            add(&mut inventory, place);
            let text = json!(inventory).to_string();
            if text.len() > MAX_ANNOTATION {
                let problem = format!(
                    "its key has used over {} kinds, patch sets and connections",
                    inventory.len() - 1
                );
                return Err(refuse(&object, Cause::Invalid, problem));
            }
            let patch = json!({"metadata": {"annotations": {&annotation: text}}});
            Ok(Some(
                run_cx
                    .call(Verb::Patch, &object)
                    .body(&guarded(&patch, live)),
            ))
        };
        let stored = run_cx
            .converge(&object, Some(primary.clone()), plan)
            .await?
            .record;
        let inventory = stored_in(&stored, &annotation);
        *last = Some(LastWrite {
            subject,
            version: stored.version().into(),
            inventory: inventory.clone(),
        });
        Ok(inventory)
    }
}

impl Place {
    pub(super) fn of(run_cx: &RunContext, kind: &Kind, namespace: Option<&str>) -> Self {
        let cluster = run_cx.cluster.name();
        let via = run_cx
            .connected(|it| it.client().id == run_cx.cluster.client().id)
            .map(|_| Via::Connection);
        Self {
            cluster: (via.is_some() || *cluster != run_cx.run.handle.key.cluster)
                .then(|| cluster.as_str().into()),
            via,
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            namespace: namespace.map(String::from),
            name: None,
            patch_set: None,
        }
    }
}
