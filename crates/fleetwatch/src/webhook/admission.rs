//! Declaring an admission webhook.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::Serialize;

use super::{
    decode::decode,
    patch::{self, Change},
    review::{Operation, Request, Review},
    verdict::{Mutated, Verdict},
};
use crate::{
    BoxError, Context, Error, Kind, LabelSelector, Query, Result, View, cache::ReadSpec,
    types::name::is_dns_label,
};

type Judged = BoxFuture<'static, Result<(Verdict, Vec<Change>), BoxError>>;

/// A validator or a mutator, and the requests that it sees. Give it to [`Manager::webhook`](crate::Manager::webhook).
///
/// Its name is a DNS label, unique within the manager. It sees creates and updates of its view's kind, whichever version
/// they were sent in. Its context reads like a run's, in the request's namespace by default, and cannot write.
/// An error, a panic or a timeout refuses the request.
///
/// It never sees `kube-system`, or what the manager needs in its own namespace.
#[must_use = "a webhook does nothing unless it is added to a manager"]
pub struct Webhook {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) is_mutating: bool,
    pub(super) operations: Vec<Operation>,
    pub(super) objects: Vec<String>,
    pub(super) namespaces: Vec<String>,
    pub(super) timeout: Duration,
    pub(super) fails_open: bool,
    pub(super) warm: Vec<ReadSpec>,
    pub(super) judge: Arc<dyn Fn(Request, Context) -> Result<Judged> + Send + Sync>,
}

impl Webhook {
    /// Asks `validate` about each object as it would be stored, after all mutators. In a delete it gets the object that goes.
    pub fn validating<V: View, Fut, E>(
        name: &str,
        validate: impl Fn(V, Review<V>, Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Verdict, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::new::<V>(name, false, move |request, cx| {
            let object = decode(&Kind::of::<V::Kind>(), &request.object)?;
            let verdict = validate(object, Review::new(request), cx);
            Ok(async move { Ok((verdict.await.map_err(Into::into)?, Vec::new())) }.boxed())
        })
    }

    /// Lets `mutate` change each object. It returns the value, or [a verdict with it](Verdict::with). Only what it
    /// changed is sent back, so the fields that `V` lacks stay as they are.
    ///
    /// It is called again if a later mutator changes the object, so a second call must change nothing more.
    pub fn mutating<V: View + Serialize, Fut, M, E>(
        name: &str,
        mutate: impl Fn(V, Review<V>, Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<M, E>> + Send + 'static,
        M: Into<Mutated<V>>,
        E: Into<BoxError>,
    {
        Self::new::<V>(name, true, move |request, cx| {
            let sent = request.object.clone();
            let object: V = decode(&Kind::of::<V::Kind>(), &sent)?;
            let before = to_bytes(&object, sent.len())?;
            let mutated = mutate(object, Review::new(request), cx);
            Ok(async move {
                let Mutated { object, verdict } = mutated.await.map_err(Into::into)?.into();
                let changes = patch::between(&sent, &before, &to_bytes(&object, before.len())?)?;
                Ok((verdict, changes))
            }
            .boxed())
        })
    }

    fn new<V: View>(
        name: &str,
        is_mutating: bool,
        judge: impl Fn(Request, Context) -> Result<Judged> + Send + Sync + 'static,
    ) -> Self {
        let kind = Kind::of::<V::Kind>();
        Self {
            name: name.into(),
            // Our own pods need a node.
            fails_open: (kind.group(), kind.name()) == ("", "Node"),
            kind,
            is_mutating,
            operations: vec![Operation::Create, Operation::Update],
            objects: Vec::new(),
            namespaces: Vec::new(),
            timeout: Duration::from_secs(10),
            warm: Vec::new(),
            judge: Arc::new(judge),
        }
    }

    /// Sees these operations, in place of creates and updates.
    pub fn operations(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        Self {
            operations: operations.into_iter().collect(),
            ..self
        }
    }

    /// Sees only objects whose old or new labels match a selector, such as `tier=db`. Whoever writes an object
    /// chooses its labels, so this suits a webhook that objects opt in to. Several calls add up.
    pub fn matching(mut self, selector: impl Display) -> Self {
        self.objects.push(selector.to_string());
        self
    }

    /// Sees only namespaces whose labels match a selector. Several calls add up.
    pub fn in_namespaces(mut self, selector: impl Display) -> Self {
        self.namespaces.push(selector.to_string());
        self
    }

    /// How long the API server waits, from 1 s to 30 s. Default 10 s. The handler gets nine tenths of it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whether a request goes on when the webhook is unreachable or fails. The default is to refuse it, except for Nodes,
    /// without which no replica could come back.
    pub fn fail_open(self, fails_open: bool) -> Self {
        Self { fails_open, ..self }
    }

    /// Loads these objects from the start and keeps them cached on every replica, so that no request has to wait for them.
    pub fn warm<V>(mut self, query: Query<V>) -> Self {
        self.warm.push(query.spec);
        self
    }

    pub(super) fn path(&self) -> String {
        format!(
            "/{}/{}",
            if self.is_mutating {
                "mutate"
            } else {
                "validate"
            },
            self.name
        )
    }

    pub(super) fn validate(&self) -> Result<()> {
        let fail = |problem: &dyn Display| {
            Err(Error::config(format!("webhook {:?}: {problem}", self.name)))
        };
        if !is_dns_label(&self.name) {
            return fail(&"a name has at most 63 lower-case letters, digits and inner dashes");
        }
        if self.operations.is_empty() {
            return fail(&"it has no operations");
        }
        if self.is_mutating && self.operations.contains(&Operation::Delete) {
            return fail(&"a delete has no object to mutate");
        }
        if !(Duration::from_secs(1)..=Duration::from_secs(30)).contains(&self.timeout) {
            return fail(&"the API server takes only timeouts from 1 s to 30 s");
        }
        if self.kind.group() == "admissionregistration.k8s.io" {
            return fail(&format!(
                "the API server shows no {} to a webhook",
                self.kind
            ));
        }
        let mut selectors = self.objects.iter().chain(&self.namespaces);
        let checked = selectors.try_for_each(|text| requirements(text).map(drop));
        checked
            .and_then(|()| {
                self.warm
                    .iter()
                    .try_for_each(|query| query.selection().map(drop))
            })
            .or_else(|error| fail(&error))
    }
}

/// A selector as `matchExpressions`.
pub(super) fn requirements(selector: &str) -> Result<Vec<serde_json::Value>> {
    selector.parse::<LabelSelector>()?.expressions()
}

fn to_bytes(value: &impl Serialize, about: usize) -> Result<Vec<u8>> {
    let mut json = Vec::with_capacity(about + 256);
    serde_json::to_writer(&mut json, value)?;
    Ok(json)
}
