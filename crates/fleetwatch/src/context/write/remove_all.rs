//! Removing all that a key has made, by its inventory.

use std::sync::Arc;

use super::{
    desired::{Lifecycle, can_own},
    ownership::was_made_by,
    patch_set::PatchSet,
    set::labelled,
    write_all,
};
use crate::{
    Cause, Cleanup, ClusterName, Error, Kind, LabelSelector, ObjectName, Result,
    cache::{ChangeFilter, Interest, Role},
    context::{
        memory::inventory::{Place, Via},
        run_context::{RunContext, only_named},
    },
    object::{KEY_LABEL, Record, Scope},
};

impl RunContext {
    pub async fn remove_all(&self) -> Result<Cleanup> {
        let Some(primary) = self.object_with_inventory() else {
            return Err(Error::new(
                Cause::Invalid,
                "`remove_all` works only in a controller with a clean-up hook",
            ));
        };
        let inventory = self
            .with_inventory(primary, |inventory| inventory.clone())
            .unwrap_or_default();
        let mut clearings = Vec::new();
        for place in &inventory {
            for run_cx in self.contexts_for(place).await? {
                clearings.push(async move { run_cx?.clear(place, primary).await });
            }
        }
        let mut cleanup = Cleanup::Done;
        for outcome in write_all(clearings).await {
            match outcome {
                Ok(Cleanup::Done) => {}
                Ok(pending) => cleanup = pending,
                // The member has left the fleet, or the kind's objects have gone with its CRD.
                Err(error) if matches!(error.cause(), Cause::UnknownCluster | Cause::NotServed) => {
                }
                Err(error) => return Err(error),
            }
        }
        Ok(cleanup)
    }

    async fn contexts_for(&self, place: &Place) -> Result<Vec<Result<Self>>> {
        let name = match place.cluster.as_deref() {
            None => self.run.handle.key.cluster.clone(),
            Some("") => ClusterName::home(),
            Some(member) => member.into(),
        };
        let unconnected = || {
            let problem =
                "this key has objects there; call `connect` with that name before `remove_all`";
            Error::new(Cause::Invalid, problem).in_cluster(&name)
        };
        Ok(match place.via {
            Some(Via::AnyMember) => self.members().await?.into_values().collect(),
            Some(Via::Connection) => {
                vec![
                    self.connected(|it| *it.name() == name)
                        .map(|it| self.on(it))
                        .ok_or_else(unconnected),
                ]
            }
            None if name == *self.cluster.name() && place.cluster.is_none() => {
                vec![Ok(self.clone())]
            }
            None => vec![self.member(&name).await],
        })
    }

    async fn clear(self, place: &Place, primary: &Record) -> Result<Cleanup> {
        let kind = Kind::new(&place.api_version, &place.kind);
        if let Some(name) = &place.patch_set {
            let set = PatchSet::new(self, kind, name);
            let set = if let Some(namespace) = &place.namespace {
                set.namespace(namespace)
            } else {
                set
            };
            return set.clear().await.map(|_| Cleanup::Done);
        }
        let names = self.run.names();
        let namespace = place.namespace.as_deref();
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
        let found = self
            .read(
                &kind,
                Interest {
                    selection,
                    filter: ChangeFilter::Fields(Arc::default()),
                    role: Role::Write,
                },
            )
            .await?;
        let is_unwanted = |record: &Record| {
            was_made_by(names, record) && !is_left_to_the_collector(record, primary)
        };
        let deletes = found
            .into_iter()
            .map(|found| self.delete_if(found.record, is_unwanted));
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
}

/// A child of the key's object goes with it, or stays if the user chose to orphan it.
fn is_left_to_the_collector(child: &Record, primary: &Record) -> bool {
    let owners = Lifecycle::of(child).unwrap_or_default().owner_references;
    can_own(primary, &child.reference())
        && (owners.is_empty() || owners.iter().any(|owner| owner.uid == primary.uid()))
}
