//! Calls to subresources that are neither applied nor patched.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{merge::merge, parse_reply, same_object, unless_gone};
use crate::{
    Result,
    cache::ChangeFilter,
    client::{ApiRequest, Verb},
    context::run_context::RunContext,
    object::Record,
};

impl RunContext {
    pub async fn evict(&self, pod: &Record) -> Result<()> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": {"preconditions": {"uid": pod.uid()}}});
        unless_gone(self.post(pod, "eviction", eviction).await).map(drop)
    }

    pub async fn post(&self, target: &Record, subresource: &str, mut body: Value) -> Result<Value> {
        let object = target.reference();
        merge(
            &mut body,
            &json!({"metadata": {"name": target.name(), "uid": target.uid()}}),
        );
        let call = self
            .call(Verb::Create, &object)
            .subresource(subresource)
            .body(&body);
        let reply = self.send_raw(&call, &object).await?;
        // The reply does not say what became of the object.
        self.run.doubt(&object);
        self.account(
            subresource,
            &object,
            Some(target.deletion_event_id()),
            false,
        );
        parse_reply(&object, &reply)
    }

    /// A subresource is a view of its object, so any change to that may change it.
    pub async fn get_subresource(&self, target: &Arc<Record>, subresource: &str) -> Result<Value> {
        let object = target.reference();
        same_object(
            self.latest(target, ChangeFilter::Whole, false)
                .await?
                .as_deref(),
            target,
        )?;
        let call = ApiRequest::new(
            Verb::Get,
            &object.kind,
            target.namespace(),
            Some(target.name()),
        )
        .subresource(subresource);
        parse_reply(
            &object,
            &self.cluster.client().call(&call, &|| Ok(())).await?,
        )
    }
}
