//! The rights that the runtime needs on a controller's behalf, for a test's recorder.

use super::{primary::ExtraKeys, spec::ControllerSpec};
use crate::{
    Cluster,
    cache::ReadSpec,
    rbac::{Part, WATCH},
};

/// `cluster` is where the controller's own objects are.
pub(super) fn note(
    spec: &ControllerSpec,
    query: &ReadSpec,
    extra: Option<&ExtraKeys>,
    cluster: &Cluster,
) {
    let client = cluster.client();
    let need =
        |part, verbs| client.note_intent(&query.kind, part, query.namespace.as_deref(), verbs);
    need(Part::Object, WATCH);
    // For an object that does not decode.
    need(Part::Events, &["create", "patch"]);
    if spec.has_finalizer() {
        need(Part::Object, &["patch"]);
    }
    if spec
        .extension
        .as_ref()
        .is_some_and(|it| it.status_field().is_some())
    {
        need(Part::Subresource("status".into()), &["patch"]);
    }
    if let Some(ExtraKeys {
        kind, selection, ..
    }) = extra
    {
        let verbs = &["get", "list", "watch", "create", "patch", "delete"];
        client.note_intent(
            kind,
            Part::Object,
            selection.scope.namespace.as_deref(),
            verbs,
        );
    }
}
