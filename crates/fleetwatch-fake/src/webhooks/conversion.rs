//! Conversion webhooks. They are called in the midst of reads, so they cannot wait.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    json::Json,
    status::{Result, Status},
};

type Converter = Arc<dyn Fn(Value, &str) -> Result<Value, String> + Send + Sync>;

thread_local! {
    // Reading a stored object cannot fail otherwise. So whatever would store or send the result asks here first.
    static FAILURE: Cell<Option<Status>> = const { Cell::new(None) };
}

/// Fails, once, if a conversion has failed on this thread.
pub(crate) fn conversion_failure() -> Result<()> {
    FAILURE.take().map_or(Ok(()), Err)
}

/// By the name of their CRD.
#[derive(Clone, Default)]
pub(crate) struct Converters(Arc<Mutex<BTreeMap<String, Converter>>>);

impl Converters {
    pub fn insert(&self, definition: &str, converter: Converter) {
        self.0.lock().insert(definition.into(), converter);
    }

    /// Leaves the object as it is if that fails.
    pub fn convert(&self, definition: &str, object: &mut Value, api_version: &str) {
        if object["apiVersion"] == api_version || object["apiVersion"].is_null() {
            return;
        }
        let converter = self.0.lock().get(definition).cloned();
        let failure = match converter.map(|convert| convert(object.clone(), api_version)) {
            Some(Ok(mut converted)) => {
                let mut metadata = object.unset("metadata");
                metadata.copy("labels", &converted["metadata"]);
                metadata.copy("annotations", &converted["metadata"]);
                converted.set("metadata", metadata);
                *object = converted;
                return;
            }
            Some(Err(why)) => {
                let (from, kind) = (object["apiVersion"].text(), object["kind"].text());
                Status::unclassified(format!(
                    "conversion webhook for {from}, Kind={kind} failed: {why}"
                ))
            }
            None => Status::not_modelled(format!(
                "calls to an address, and was given no conversion for {definition}"
            )),
        };
        FAILURE.set(Some(failure));
    }
}
