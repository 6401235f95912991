//! One key for each FederatedCluster. It holds one that is being deleted until its copies have been dealt with, and
//! notes since when one is down.

use fleetwatch::prelude::*;

use crate::{
    api::{
        self,
        member::{self, Member},
        names,
        record::{self, Record},
        type_config,
    },
    reports::{Cx, pause_for},
};

pub async fn reconcile(cluster: Object<Metadata>, cx: Cx) -> Result<()> {
    let Some(member) = cx
        .get_dynamic::<Member>(&member::kind(), cluster.name())
        .await?
    else {
        return Ok(());
    };
    if member.is_deleted {
        let left = copies_left(&member, &cx).await?;
        if left > 0 {
            pause_for(left, &cx).await;
            return Ok(());
        }
    } else if note_outage(&member, &cluster, &cx).await? {
        return Ok(());
    }
    let finalizers = cluster.finalizers.as_deref().unwrap_or_default();
    api::set_finalizer(
        &cx,
        &cluster,
        finalizers,
        names::CASCADE,
        !member.is_deleted,
    )
    .await
}

/// How many have yet to be deleted or, without a cascade, to lose their finalizer.
async fn copies_left(member: &Object<Member>, cx: &Cx) -> Result<usize> {
    let kinds = cx.derived(type_config::kinds).await?;
    let is_due = |record: &&Object<Record>| {
        type_config::runs_once((record.kind.group(), record.kind.name()))
            || (member.cascades && kinds.find(&record.kind).is_some())
    };
    let mut left = 0;
    for namespaced in [true, false] {
        let records = api::none_unless_served(record::having(cx, namespaced, member.name()).await)?;
        left += records.iter().filter(is_due).count();
    }
    Ok(left)
}

/// The condition's own time starts anew with each change between `False` and `Unknown`. Returns whether it wrote.
async fn note_outage(member: &Object<Member>, cluster: &Object<Metadata>, cx: &Cx) -> Result<bool> {
    let since = member.down_since.map(|time| format!("{time:.0}"));
    let noted = cluster
        .annotations
        .as_ref()
        .and_then(|all| all.get(names::DOWN_SINCE));
    if noted == since.as_ref() {
        return Ok(false);
    }
    api::set_annotation(cx, cluster, names::DOWN_SINCE, since.as_deref()).await?;
    // The finalizer may still be due.
    cx.requeue_after(std::time::Duration::ZERO);
    Ok(true)
}
