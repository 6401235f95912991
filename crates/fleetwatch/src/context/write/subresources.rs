//! Calls to subresources that are neither applied nor patched.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    executor::{Executor, parse_reply, unless_gone},
    plan::same_object,
};
use crate::{
    Result,
    cache::ChangeFilter,
    client::{ApiRequest, Verb},
    context::{reader::Objects, run_context::RunContext},
    object::Record,
};

pub(crate) async fn evict(run_cx: &RunContext, pod: &Record) -> Result<()> {
    let options = json!({"preconditions": {"uid": pod.uid()}});
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options});
    unless_gone(Executor::of(run_cx).post(pod, "eviction", eviction).await).map(drop)
}

/// A subresource is a view of its object, so any change to that may change it.
pub(crate) async fn get(
    run_cx: &RunContext,
    target: &Arc<Record>,
    subresource: &str,
) -> Result<Value> {
    run_cx
        .reader()
        .need(Objects::of(target).subresource(Some(subresource)), &["get"]);
    let live = run_cx
        .reader()
        .latest(target, ChangeFilter::Whole, false)
        .await?;
    same_object(live.as_deref(), target)?;
    let request = ApiRequest::new(
        Verb::Get,
        &target.origin.kind,
        target.namespace(),
        Some(target.name()),
    );
    let reply = run_cx
        .cluster
        .client()
        .call(&request.subresource(subresource), &|| Ok(()))
        .await?;
    parse_reply(&target.reference(), &reply)
}
