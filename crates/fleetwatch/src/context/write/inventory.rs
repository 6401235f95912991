//! Where a key has made objects that the garbage collector will not remove, so that none is forgotten (G10).
//!
//! The places are listed in an annotation on the key's own object, each before anything is made there.

use std::sync::Arc;

use tokio::time::Instant;
use twox_hash::XxHash64;

use super::{
    executor::Executor,
    plan::{
        inventory::{self, stored_in},
        same_object,
    },
};
use crate::{
    Cause, Kind, Result,
    context::{
        memory::inventory::{Inventory, KnownPlaces, LOCKS, LastWrite, Place, Via, has},
        run::RunState,
        run_context::RunContext,
    },
    object::{Record, version},
    util::digest::digest,
};

/// The key's object, if its controller has a clean-up hook that could use an inventory.
pub(super) fn object_with_inventory(run_cx: &RunContext) -> Option<&Arc<Record>> {
    run_cx
        .run
        .primary
        .get()
        .filter(|_| !run_cx.run.finalizers().is_empty())
}

pub(super) fn with_inventory<T>(
    run_cx: &RunContext,
    primary: &Record,
    access: impl FnOnce(&mut Inventory) -> T,
) -> Option<T> {
    let annotation = || run_cx.run.inventory_annotation();
    run_cx.run.with_state(|run_state| {
        access(
            run_state
                .inventory
                .get_or_insert_with(|| stored_in(primary, &annotation())),
        )
    })
}

pub(super) async fn add(run_cx: &RunContext, place: Place) -> Result<()> {
    let Some(primary) = object_with_inventory(run_cx) else {
        return Ok(());
    };
    if store_unless_listed(run_cx, primary, place).await? {
        remember_inventory(run_cx, primary);
    }
    Ok(())
}

/// Returns whether the place is new.
async fn store_unless_listed(
    run_cx: &RunContext,
    primary: &Arc<Record>,
    place: Place,
) -> Result<bool> {
    if with_inventory(run_cx, primary, |inventory| has(inventory, &place)) == Some(true) {
        return Ok(false);
    }
    let mut stored = match Box::pin(store_place(run_cx, primary, &place)).await {
        // A member that was down cleans up after an object that has gone meanwhile.
        Err(error) if error.cause() == Cause::Gone && primary.deleting => Inventory::from([place]),
        outcome => outcome?,
    };
    with_inventory(run_cx, primary, |inventory| inventory.append(&mut stored));
    Ok(true)
}

fn remember_inventory(run_cx: &RunContext, primary: &Record) {
    let places: Vec<_> =
        with_inventory(run_cx, primary, |all| all.iter().cloned().collect()).unwrap_or_default();
    let known = (!places.is_empty()).then(|| {
        Box::new(KnownPlaces {
            uid: digest(primary.uid()),
            places,
        })
    });
    run_cx
        .run
        .with_state(|run_state| run_state.memory.places = known);
}

/// Before a run calls the controller's code, stores again what the annotation has lost.
pub(crate) async fn restore(run_cx: &RunContext) -> Result<()> {
    let Some(primary) = object_with_inventory(run_cx) else {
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
    for place in run_cx.run.with_state(known).flatten().unwrap_or_default() {
        store_unless_listed(run_cx, primary, place).await?;
    }
    remember_inventory(run_cx, primary);
    Ok(())
}

/// Returns the inventory as that leaves it.
async fn store_place(
    run_cx: &RunContext,
    primary: &Arc<Record>,
    place: &Place,
) -> Result<Inventory> {
    let (object, annotation) = (primary.reference(), run_cx.run.inventory_annotation());
    let subject = digest((primary.uid(), &annotation));
    let mut last = run_cx.run.runtime.inventory_locks.0
        [XxHash64::oneshot(0, primary.uid().as_bytes()) as usize % LOCKS]
        .lock()
        .await;
    // A write from before this run proves nothing, since etcd may have been restored to an older version.
    if let Some(last) = last
        .as_ref()
        .filter(|last| last.ended >= run_cx.run.began)
        .filter(|last| last.subject == subject && has(&last.inventory, place))
        && version::is_before(primary.version(), &last.version)
    {
        return Ok(last.inventory.clone());
    }
    let origin = run_cx.to_origin_of(primary)?;
    let executor = Executor::of(&origin);
    let plan = |live: Option<&Record>| {
        inventory::add(
            executor.author(),
            &annotation,
            place,
            same_object(live, primary)?,
        )
    };
    let stored = executor
        .converge(&object, Some(primary.clone()), plan)
        .await?
        .record;
    let inventory = stored_in(&stored, &annotation);
    *last = Some(LastWrite {
        subject,
        version: stored.version().into(),
        ended: Instant::now(),
        inventory: inventory.clone(),
    });
    Ok(inventory)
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
