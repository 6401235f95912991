//! Tells a test's recorder of rights what is needed in this cluster.

use http::Request;

use super::Client;
use crate::{
    Kind,
    rbac::{Intent, Namespace, Part},
    types::permission_log::Need,
};

impl Client {
    /// For code that is no run, and so names its namespace itself.
    pub fn note_intent(
        &self,
        kind: &Kind,
        part: Part,
        namespace: Option<&str>,
        verbs: &'static [&'static str],
    ) {
        if let Some((recorder, own)) = &self.env.recording {
            recorder.note(Intent {
                in_members: !self.cluster.is_home(),
                kind: kind.clone(),
                part,
                namespace: Namespace::constant(namespace, own),
                name: None,
                verbs,
            });
        }
    }

    /// For a request that the user's code has made up.
    pub(super) fn note_raw<B>(&self, request: &Request<B>) {
        if let Some((recorder, own)) = &self.env.recording
            && let Some(need) = Need::of(request)
        {
            recorder.note_raw(!self.cluster.is_home(), &need, own);
        }
    }
}
