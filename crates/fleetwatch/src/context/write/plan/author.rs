//! The key on whose behalf a write is planned.

use std::sync::Arc;

use crate::{
    ObjectRef,
    client::{ApiRequest, Verb},
    context::{
        live_keys::LiveKeys,
        memory::writes::WriteMemory,
        names::{self, StoredNames},
    },
    object::Record,
};

/// All that a plan may know of a run: plain data, and no way to reach a cluster.
#[derive(Clone, Copy)]
pub(crate) struct Author<'a> {
    /// The name of the manager, and not of a field manager.
    pub manager: &'a str,
    pub names: &'a StoredNames,
    /// The object that the run is for.
    pub primary: Option<&'a Arc<Record>>,
    /// The field managers whose fields its applies take over.
    pub former_managers: &'a [String],
    pub finalizers: &'a [String],
    pub live_keys: &'a LiveKeys,
    pub memory: &'a WriteMemory,
}

impl Author<'_> {
    /// A write under the key's field manager.
    pub fn request(&self, verb: Verb, object: &ObjectRef) -> ApiRequest {
        request_as(&self.names.field_manager, verb, object)
    }

    pub fn shared_label(&self, object: &ObjectRef) -> String {
        names::shared_label(self.manager, object)
    }

    /// A member that was down cleans up after an object that has gone. A hook that writes to that object must
    /// not fail for ever.
    pub fn is_cleaning_up_after(&self, target: &Record) -> bool {
        self.primary
            .is_some_and(|own| own.deleting && own.uid() == target.uid())
    }
}

pub(crate) fn request_as(field_manager: &str, verb: Verb, object: &ObjectRef) -> ApiRequest {
    let request = ApiRequest::new(
        verb,
        &object.kind,
        object.name.namespace(),
        Some(object.name.name()),
    );
    let validation = match verb {
        Verb::Delete => return request,
        // An apply refuses unknown fields in any case. Validation would only have the server parse the
        // body a second time, for repeated keys, which ours cannot have.
        Verb::Apply => "Ignore",
        // Otherwise the server drops a field that the kind does not have (G11).
        _ => "Strict",
    };
    request
        .param("fieldManager", field_manager)
        .param("fieldValidation", validation)
}
