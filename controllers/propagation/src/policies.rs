//! Reading the policies that a source names, and counting the sources that name a policy.

use std::collections::BTreeMap;

use fleetwatch::{ObjectName, prelude::*};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        self, API_VERSION, Json, Spec, WithSpec, record,
        source::{PolicyRef, Source},
        type_config,
    },
    content::render::Overrides,
    reports::{Cx, pause_for},
};

/// The policy, or why the source cannot have it.
pub async fn read<T: Spec + PartialEq + Send + Sync + 'static>(
    hub: &Cx,
    policy: &PolicyRef,
    source: &ObjectName,
) -> Result<Result<Object<WithSpec<T>>, String>> {
    if policy.is_namespaced() && source.namespace().is_none() {
        return Ok(Err(format!(
            "an object without a namespace cannot have {policy}; name a Cluster{}",
            policy.kind
        )));
    }
    let found = api::get::<WithSpec<T>, _>(
        hub,
        &Kind::new(API_VERSION, &policy.kind),
        &policy.seen_from(source),
    )
    .await?;
    Ok(found
        .ok_or_else(|| format!("{policy} does not exist"))
        .and_then(|found| match &found.spec.content {
            Ok(_) => Ok(found),
            Err(problem) => Err(format!("{policy}: {problem}")),
        }))
}

pub async fn overrides(hub: &Cx, source: &Object<Source>) -> Result<Result<Overrides, String>> {
    let mut all = Overrides::new();
    for name in source.override_policies() {
        match read(hub, &name, &source.object_name()).await? {
            Ok(policy) => all.push((name, policy)),
            Err(problem) => return Ok(Err(problem)),
        }
    }
    Ok(Ok(all))
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Counted {
    status: Json,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Referrer {
    spec: ReferrerSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct ReferrerSpec {
    template: Typed,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Typed {
    api_version: String,
    kind: String,
}

/// Keeps a policy's `refCount` and `typedRefCount`.
pub async fn count(policy: Object<Counted>, cx: Cx) -> Result<()> {
    let key = record::policy_key(policy.kind().name(), &policy.object_name());
    let mut referrers = record::having::<Referrer, _>(&cx, true, &key).await?;
    if policy.namespace().is_none() {
        referrers.extend(record::having(&cx, false, &key).await?);
    }
    let mut by_kind = BTreeMap::<_, usize>::new();
    for it in &referrers {
        *by_kind.entry(&it.spec.template).or_default() += 1;
    }
    let kinds = cx.derived(type_config::kinds).await?;
    let entry = |(typed, count): (&Typed, usize)| {
        let kind = &kinds
            .find(&Kind::new(&typed.api_version, &typed.kind))?
            .source_type;
        Some(json!({"group": kind.group, "resource": kind.plural_name, "count": count}))
    };
    let (typed, stored): (Vec<_>, _) = (
        by_kind.into_iter().filter_map(entry).collect(),
        policy.status.value(),
    );
    if stored["refCount"].as_u64().unwrap_or_default() != referrers.len() as u64
        || api::items(&stored["typedRefCount"]) != typed
    {
        let typed = if typed.is_empty() {
            Value::Null
        } else {
            typed.into()
        };
        cx.patch_status(
            &policy,
            json!({"refCount": referrers.len(), "typedRefCount": typed}),
        )
        .await?;
    }
    pause_for(referrers.len(), &cx).await;
    Ok(())
}
