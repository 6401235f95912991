//! What a follower has to know of its workloads beyond their records.

use std::time::Duration;

use fleetwatch::prelude::*;

use crate::{
    api::{
        self,
        record::{self, Record, Removal},
        source::Source,
        type_config::{Kinds, TypeConfig},
    },
    reports::Cx,
};

/// The deletion of a namespace, or of a file of manifests, may come to a follower this long before its workload.
const DELETED_TOGETHER: Duration = Duration::from_secs(30);

/// The leaders for which the copies of a deleted follower stay. A claim waits for all, as it does in one cluster. Any
/// other follower waits for one that is going too, and whose copies may be left behind.
pub(super) async fn holding(
    follower: &Source,
    config: &TypeConfig,
    leaders: Vec<Object<Record>>,
    kinds: &Kinds,
    cx: &Cx,
) -> Result<Vec<Object<Record>>> {
    if config.holds_data() {
        return Ok(leaders);
    }
    let waited = follower
        .deleted_at
        .map(|time| cx.now().duration_since(time).unsigned_abs());
    let time_left = DELETED_TOGETHER.saturating_sub(waited.unwrap_or(DELETED_TOGETHER));
    let mut holding = Vec::new();
    for leader in leaders
        .into_iter()
        .filter(|it| kinds.find(&it.kind).is_some())
        .collect::<Vec<_>>()
    {
        match api::get::<Source, _>(cx, &leader.kind, &leader.source)
            .await?
            .filter(|it| !it.is_deleted)
        {
            Some(alive) if alive.removal() == Removal::Delete || time_left.is_zero() => continue,
            Some(_) => cx.requeue_after(time_left),
            None => {}
        }
        holding.push(leader);
    }
    Ok(holding)
}

/// Whether the record of one of its leaders was removed by force, and is about to be made again.
pub(super) async fn awaits_record(
    follower: &Record,
    leaders: &[Object<Record>],
    kinds: &Kinds,
    cx: &Cx,
) -> Result<bool> {
    for leader in &follower.plan.follows {
        let is_it = |record: &Object<Record>| {
            record.kind.name() == leader.kind && record.source.name() == leader.name
        };
        let config = kinds.find(&Kind::new(
            format!("{}/v1", leader.group).trim_start_matches('/'),
            &leader.kind,
        ));
        let Some(config) = config.filter(|_| !leaders.iter().any(is_it)) else {
            continue;
        };
        let (kind, name) = (
            config.source_type.to_kind(),
            api::beside(&follower.source, &leader.name),
        );
        if record::of_source(cx, &kind, &name).await?.is_none()
            && api::get::<Source, _>(cx, &kind, &name)
                .await?
                .is_some_and(|it| it.asks_for_copies())
        {
            return Ok(true);
        }
    }
    Ok(false)
}
