//! The reads of a context: builders that are awaited.

use std::{collections::BTreeMap, marker::PhantomData, sync::Arc};

use futures::future::{BoxFuture, join_all};

use super::{
    reader::Objects,
    run_context::RunContext,
    write::{owner_versions::note_child, plan::ownership::was_made_by},
};
use crate::{
    Cause, ClusterName, LabelSelector, Object, Readable, Result,
    cache::{
        Found, Interest, ReadSpec, Role, Selection, decode_in_slices, narrowing_methods,
        select_among,
    },
    client::{ApiRequest, Verb},
    informer::list_once,
    object::{KEY_LABEL, Reading, Record, Scope, ServerSelectors, WireObject},
};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Tracked,
    Untracked,
    Live,
}

macro_rules! mode_methods {
    () => {
        /// Reads the cache without depending on the result: a change to it does not run the key again.
        /// It still starts an informer, waits for it, and needs the rights to `list` and `watch`.
        pub fn untracked(self) -> Self {
            Self {
                mode: Mode::Untracked,
                ..self
            }
        }

        /// Asks the server instead of the cache. Nothing is watched, so a change to the result does not
        /// run the key again.
        pub fn live_untracked(self) -> Self {
            Self {
                mode: Mode::Live,
                ..self
            }
        }
    };
}

/// A read of one object, from [`Context::get`](crate::Context::get). Await it for the object, or `None`.
#[must_use = "a read does nothing unless it is awaited"]
pub struct Get<V> {
    run_cx: RunContext,
    spec: ReadSpec,
    mode: Mode,
    view: PhantomData<fn() -> V>,
}

impl<V: Readable> Get<V> {
    pub(crate) fn new(run_cx: RunContext, mut spec: ReadSpec, name: &str) -> Self {
        spec.name = Some(name.to_owned());
        Self {
            run_cx,
            spec,
            mode: Mode::Tracked,
            view: PhantomData,
        }
    }

    /// The namespace to look in. The default is the key's, or the manager's if the key has none.
    /// `None` changes nothing.
    pub fn namespace<Form>(mut self, namespace: impl crate::IntoNamespace<Form>) -> Self {
        self.spec.namespace = namespace.into_namespace().or(self.spec.namespace);
        self
    }

    /// Watches this one object and nothing else of its kind, which an RBAC rule with
    /// `resourceNames` allows.
    pub fn dedicated(mut self) -> Self {
        self.spec.dedicated = true;
        self
    }

    mode_methods!();

    async fn run(mut self) -> Result<Option<Object<V>>> {
        if self.spec.namespace.is_none() && self.is_namespaced().await? {
            // Moved out of a reconciler, such a read would quietly look somewhere else.
            if self.run_cx.run.is_derivation() {
                return Err(self.spec.invalid(
                    "a derived value belongs to no key, so it has to name the namespace",
                ));
            }
            self.spec.namespace = Some(self.run_cx.default_namespace().into());
        }
        let found = find(&self.run_cx, &self.spec, self.mode).await?;
        for found in &found {
            note_child(&self.run_cx, &found.record);
        }
        found
            .into_iter()
            .next()
            .map(|found| found.decode(Reading::of_one(self.spec.is_whole())))
            .transpose()
    }

    async fn is_namespaced(&self) -> Result<bool> {
        match self.mode {
            Mode::Live => Ok(self
                .run_cx
                .reader()
                .route(&self.spec.kind)
                .await?
                .namespaced),
            Mode::Tracked | Mode::Untracked => {
                self.run_cx.reader().is_namespaced(&self.spec.kind).await
            }
        }
    }
}

impl<V: Readable> IntoFuture for Get<V> {
    type Output = Result<Option<Object<V>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// A read of many objects, from [`Context::list`](crate::Context::list). Await it for all of them,
/// sorted by namespace and name. It fails if one of them does not decode.
#[must_use = "a read does nothing unless it is awaited"]
pub struct List<V> {
    run_cx: RunContext,
    spec: ReadSpec,
    mode: Mode,
    owned: bool,
    view: PhantomData<fn() -> V>,
}

impl<V: Readable> List<V> {
    pub(crate) fn new(run_cx: RunContext, spec: ReadSpec) -> Self {
        Self {
            run_cx,
            spec,
            mode: Mode::Tracked,
            owned: false,
            view: PhantomData,
        }
    }

    narrowing_methods!();

    /// Only objects that this key applied or created, and not the copies that others made of them.
    pub fn owned(mut self) -> Self {
        self.spec.add_labels(Ok(LabelSelector::equals(
            KEY_LABEL,
            &self.run_cx.run.names().key_hash,
        )));
        Self {
            owned: true,
            ..self
        }
    }

    mode_methods!();

    /// Reads in every member of the fleet, and gives a result for each, so that a sick member is never
    /// taken for an empty one. See [`Context::members`](crate::Context::members) for what it waits for.
    pub async fn in_each_member(self) -> Result<BTreeMap<ClusterName, Result<Vec<Object<V>>>>> {
        let (names, contexts): (Vec<_>, Vec<_>) = self.run_cx.members().await?.into_iter().unzip();
        let (spec, mode, owned) = (&self.spec, self.mode, self.owned);
        let reads = contexts.into_iter().map(|run_cx| async move {
            Self {
                run_cx: run_cx?,
                spec: spec.clone(),
                mode,
                owned,
                view: PhantomData,
            }
            .await
        });
        Ok(names.into_iter().zip(join_all(reads).await).collect())
    }

    /// Reads, and puts an error in the place of each object that does not decode.
    pub async fn each(self) -> Result<Vec<Result<Object<V>>>> {
        if self.owned && self.run_cx.run.is_derivation() {
            return Err(self
                .spec
                .invalid("a derived value belongs to no key, so it owns nothing"));
        }
        let mut found = find(&self.run_cx, &self.spec, self.mode).await?;
        if self.owned {
            found.retain(|found| {
                found.decode_error.is_some() || was_made_by(self.run_cx.run.names(), &found.record)
            });
            for found in &found {
                note_child(&self.run_cx, &found.record);
            }
        }
        Ok(decode_in_slices(found, self.spec.is_whole()).await)
    }
}

impl<V: Readable> IntoFuture for List<V> {
    type Output = Result<Vec<Object<V>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.each().await?.into_iter().collect() })
    }
}

async fn find(run_cx: &RunContext, spec: &ReadSpec, mode: Mode) -> Result<Vec<Found>> {
    let selection = spec
        .selection()
        .map_err(|error| error.in_cluster(run_cx.cluster.name()))?;
    let role = match mode {
        Mode::Tracked => Role::Read,
        Mode::Untracked => Role::Hold,
        Mode::Live => return Box::pin(find_live(run_cx, spec, selection)).await,
    };
    let found = run_cx
        .reader()
        .read(
            &spec.kind,
            Interest {
                selection,
                filter: spec.filter.clone(),
                role,
            },
        )
        .await?;
    run_cx.reader().note_read(&found, spec.namespace.as_deref());
    Ok(found)
}

async fn find_live(
    run_cx: &RunContext,
    spec: &ReadSpec,
    selection: Selection,
) -> Result<Vec<Found>> {
    let (client, kind) = (run_cx.cluster.client(), &spec.kind);
    let origin = run_cx.cluster.cache().origin(kind, selection.scope.clone());
    let (name, namespace) = (spec.name.as_deref(), spec.namespace.as_deref());
    let verbs: &[&str] = if name.is_some() { &["get"] } else { &["list"] };
    run_cx.reader().need(
        Objects {
            name,
            ..Objects::all(kind, namespace)
        },
        verbs,
    );
    let mut records: Vec<Arc<Record>> = Vec::new();
    if let Some(name) = &selection.name {
        // No URL can hold such a name, and so no object has it. The cache says the same.
        if matches!(name.name(), "" | "." | "..") || name.name().contains(['/', '%']) {
            return Ok(Vec::new());
        }
        match client
            .call(
                &ApiRequest::new(Verb::Get, kind, name.namespace(), Some(name.name())),
                &|| Ok(()),
            )
            .await
        {
            Ok(reply) => records.push(WireObject::parse(&reply.body)?.into_record(&origin)),
            Err(error) if matches!(error.cause(), Cause::Gone | Cause::NoNamespace) => {}
            Err(error) => return Err(error),
        }
    } else {
        // Any server can select by label, which saves it sending the rest.
        let labels = selection
            .criteria
            .as_ref()
            .map(|criteria| criteria.labels.clone())
            .unwrap_or_default();
        let by_labels = Arc::new(ServerSelectors {
            labels,
            ..ServerSelectors::default()
        });
        let scope = Scope {
            dedicated: selection.scope.dedicated.clone().or(Some(by_labels)),
            ..selection.scope.clone()
        };
        let mut namespaces = vec![scope.namespace.clone()];
        if let (None, Some(watched)) = (&scope.namespace, &client.env.confined_to)
            && run_cx.reader().route(kind).await?.namespaced
        {
            namespaces = watched.iter().cloned().map(Some).collect();
        }
        for namespace in namespaces {
            let scope = Scope {
                namespace,
                ..scope.clone()
            };
            list_once(client, kind, &scope, &mut |object| {
                records.push(object.into_record(&origin))
            })
            .await?;
        }
    }
    let found = select_among(records, &selection);
    run_cx.reader().note_read(&found, spec.namespace.as_deref());
    Ok(found)
}
