//! Removing all that a key has made, by its inventory.

use std::sync::Arc;

use super::{
    executor::{Executor, write_all},
    inventory::{object_with_inventory, with_inventory},
    patch_set::PatchSet,
    plan::{
        desired::{Lifecycle, can_own},
        ownership::was_made_by,
    },
    set::labelled,
};
use crate::{
    Cause, Cleanup, ClusterName, Error, Kind, LabelSelector, ObjectName, Result,
    cache::{ChangeFilter, Interest, Role},
    context::{
        memory::inventory::{Place, Via},
        reader::{Objects, only_named},
        run_context::RunContext,
    },
    object::{KEY_LABEL, Record, Scope},
};

pub(crate) async fn remove_all(run_cx: &RunContext) -> Result<Cleanup> {
    let Some(primary) = object_with_inventory(run_cx) else {
        return Err(Error::new(
            Cause::Invalid,
            "`remove_all` works only in a controller with a clean-up hook",
        ));
    };
    let inventory =
        with_inventory(run_cx, primary, |inventory| inventory.clone()).unwrap_or_default();
    let mut clearings = Vec::new();
    for place in &inventory {
        for run_cx in contexts_for(run_cx, place).await? {
            clearings.push(async move { clear(run_cx?, place, primary).await });
        }
    }
    let mut cleanup = Cleanup::Done;
    for outcome in write_all(clearings).await {
        match outcome {
            Ok(Cleanup::Done) => {}
            Ok(pending) => cleanup = pending,
            // The member has left the fleet, or the kind's objects have gone with its CRD.
            Err(error) if matches!(error.cause(), Cause::UnknownCluster | Cause::NotServed) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(cleanup)
}

async fn contexts_for(run_cx: &RunContext, place: &Place) -> Result<Vec<Result<RunContext>>> {
    let name = match place.cluster.as_deref() {
        None => run_cx.run.handle.key.cluster.clone(),
        Some("") => ClusterName::home(),
        Some(member) => member.into(),
    };
    let unconnected = || {
        let problem =
            "this key has objects there; call `connect` with that name before `remove_all`";
        Error::new(Cause::Invalid, problem).in_cluster(&name)
    };
    Ok(match place.via {
        Some(Via::AnyMember) => run_cx.members().await?.into_values().collect(),
        Some(Via::Connection) => {
            vec![
                run_cx
                    .connected(|it| *it.name() == name)
                    .map(|it| run_cx.on(it))
                    .ok_or_else(unconnected),
            ]
        }
        None if name == *run_cx.cluster.name() && place.cluster.is_none() => {
            vec![Ok(run_cx.clone())]
        }
        None => vec![run_cx.member(&name).await],
    })
}

async fn clear(run_cx: RunContext, place: &Place, primary: &Record) -> Result<Cleanup> {
    let kind = Kind::new(&place.api_version, &place.kind);
    if let Some(name) = &place.patch_set {
        let set = PatchSet::new(run_cx, kind, name).namespace(place.namespace.as_ref());
        return set.clear().await.map(|_| Cleanup::Done);
    }
    let names = run_cx.run.names();
    let namespace = place.namespace.as_deref();
    let objects = Objects {
        name: place.name.as_deref(),
        ..Objects::all(&kind, namespace)
    };
    run_cx.reader().need(objects, &["delete"]);
    let mut selection = labelled(
        namespace.map(Arc::from),
        true,
        LabelSelector::equals(KEY_LABEL, &names.key_hash),
    );
    if let Some(name) = &place.name {
        let name = ObjectName::from_path(&crate::types::name::path_of(namespace, name));
        selection.scope = Scope {
            metadata_only: true,
            ..only_named(&name)
        };
    }
    let found = run_cx
        .reader()
        .read(
            &kind,
            Interest {
                selection,
                filter: ChangeFilter::Fields(Arc::default()),
                role: Role::Write,
            },
        )
        .await?;
    let is_unwanted =
        |record: &Record| was_made_by(names, record) && !is_left_to_the_collector(record, primary);
    let executor = Executor::of(&run_cx);
    let deletes = found
        .into_iter()
        .map(|found| executor.delete_if(found.record, is_unwanted));
    let deleted = write_all(deletes.collect())
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let is_pending = deleted
        .iter()
        .flatten()
        .any(|receipt| receipt.is_terminating());
    Ok(if is_pending {
        Cleanup::Pending
    } else {
        Cleanup::Done
    })
}

/// A child of the key's object goes with it, or stays if the user chose to orphan it.
fn is_left_to_the_collector(child: &Record, primary: &Record) -> bool {
    let owners = Lifecycle::of(child).unwrap_or_default().owner_references;
    can_own(primary, &child.reference())
        && (owners.is_empty() || owners.iter().any(|owner| owner.uid == primary.uid()))
}
