//! Tells a test's [`Recorder`](crate::rbac::Recorder) what a run sets out to do. Without one, all of this does nothing.
//!
//! A test uses a few namespaces, and production others. So one counts as fixed only if the run cannot have taken it
//! from its key, or from an object that it has read.

use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;

use super::Reader;
use crate::{
    Kind, ObjectRef,
    cache::{Found, Interest, Role},
    context::names::is_mark,
    lease::Term,
    object::Record,
    rbac::{Intent, Namespace, Part, WATCH},
};

type Words = HashSet<String>;

/// What a right is needed on.
pub(crate) struct Objects<'a> {
    pub kind: &'a Kind,
    pub part: Part,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl<'a> Objects<'a> {
    pub fn all(kind: &'a Kind, namespace: Option<&'a str>) -> Self {
        Self {
            kind,
            part: Part::Object,
            namespace,
            name: None,
        }
    }

    pub fn named(object: &'a ObjectRef) -> Self {
        Self {
            name: Some(object.name.name()),
            ..Self::all(&object.kind, object.name.namespace())
        }
    }

    pub fn of(record: &'a Record) -> Self {
        Self {
            name: Some(record.name()),
            ..Self::all(&record.origin.kind, record.namespace())
        }
    }

    pub fn subresource(self, subresource: Option<&str>) -> Self {
        Self {
            part: subresource.map_or(Part::Object, |name| Part::Subresource(name.into())),
            ..self
        }
    }
}

impl Reader<'_> {
    pub fn need(self, objects: Objects, verbs: &'static [&'static str]) {
        let Some((recorder, own)) = &self.run.runtime.env.recording else {
            return;
        };
        // `manifests` prints these rights with the webhooks, whose names the RBAC file cannot know.
        if *self.run.controller == *crate::context::names::WEBHOOKS {
            return;
        }
        let note = |namespace| {
            recorder.note(Intent {
                in_members: !self.cluster.name().is_home(),
                kind: objects.kind.clone(),
                part: objects.part.clone(),
                namespace,
                name: objects.name.map(String::from),
                verbs,
            });
        };
        let variable = objects
            .namespace
            .filter(|it| self.could_be_another(it, own));
        if let Some(namespace) = variable {
            recorder.stands_for_any(namespace);
            note(Namespace::Any);
        }
        // An object in the manager's namespace hides which of the two the code meant.
        if variable.is_none_or(|namespace| namespace == own) {
            note(Namespace::constant(objects.namespace, own));
        }
    }

    pub(super) fn need_to_watch(self, kind: &Kind, interest: &Interest) {
        if self.run.runtime.env.recording.is_none() || interest.role == Role::Recovery {
            return;
        }
        let scope = &interest.selection.scope;
        let mut terms = scope
            .dedicated
            .iter()
            .flat_map(|selectors| &selectors.fields.0);
        let name = terms.find(|term| term.equal && &*term.field == "metadata.name");
        let name = name.map(|term| term.value.as_str());
        // That watch only waits for the kind to be served.
        if name != Some(".") {
            self.need(
                Objects {
                    name,
                    ..Objects::all(kind, scope.namespace.as_deref())
                },
                WATCH,
            );
        }
    }

    /// Servers that enforce permissions on owner references ask for this, as OpenShift's does.
    pub fn need_to_be_owned_by(self, owner: Option<&Arc<Record>>) {
        if let Some(owner) = owner.filter(|owner| owner.origin.cluster == *self.cluster.name()) {
            self.need(
                Objects::of(owner).subresource(Some("finalizers")),
                &["update"],
            );
        }
    }

    pub fn need_to_publish(self, about: &Record) {
        let objects = Objects {
            part: Part::Events,
            name: None,
            ..Objects::of(about)
        };
        self.need(objects, &["create", "patch"]);
    }

    /// Notes what the user's code is given. Objects from a namespace that the read `named` say nothing new about that one.
    pub fn note_read(self, found: &[Found], named: Option<&str>) {
        if self.run.runtime.env.recording.is_none() {
            return;
        }
        let mut words = Words::default();
        for found in found {
            add_words(&found.record.decode().unwrap_or_default(), &mut words);
        }
        words.retain(|word| Some(word.as_str()) != named);
        self.run
            .with_state(|run_state| run_state.seen.words.extend(words));
    }

    fn could_be_another(self, namespace: &str, own: &str) -> bool {
        let (run, key) = (self.run, &self.run.handle.key);
        let primary: Value = run
            .primary
            .get()
            .and_then(|it| it.decode().ok())
            .unwrap_or_default();
        let mut of_key = Words::default();
        add_words(&primary, &mut of_key);
        let seen = run.with_state(|it| (it.seen.words.contains(namespace), it.seen.derived_value));
        let (was_read, has_read_derived) = seen.unwrap_or_default();
        let is_the_keys =
            key.object.as_ref().and_then(|object| object.namespace()) == Some(namespace);
        if is_the_keys || was_read || of_key.contains(namespace) {
            return true;
        }
        if namespace == own || namespace.starts_with("kube-") {
            return false;
        }
        // It may be made of these, as `team-a` is of `a`.
        let mut parts = Words::default();
        parts.extend(
            key.object
                .iter()
                .flat_map(|object| object.path().split('/'))
                .map(String::from),
        );
        add_words(&primary["spec"], &mut parts);
        for member in run.runtime.fleet.members() {
            parts.extend(
                member
                    .labels
                    .values()
                    .cloned()
                    .chain([member.name.as_str().into()]),
            );
        }
        // A derived value, a task or a webhook may be given any namespace.
        let is_provider = matches!(run.term, Term::Absent) && !run.is_derivation();
        (run.settings.is_none() && !is_provider)
            || has_read_derived
            || parts
                .iter()
                .any(|part| format!("-{namespace}-").contains(&format!("-{part}-")))
    }
}

fn add_words(value: &Value, words: &mut Words) {
    match value {
        Value::String(text) => {
            let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
            words.extend(
                parts
                    .filter(|part| (1..64).contains(&part.len()))
                    .map(String::from),
            );
        }
        Value::Array(items) => items.iter().for_each(|item| add_words(item, words)),
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(key, _)| !is_mark(key)) {
                words.insert(key.clone());
                add_words(value, words);
            }
        }
        _ => {}
    }
}
