//! Declaring a server-side apply of one object.

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    builder_methods::{apply_methods, ownership_methods},
    executor::Executor,
    inventory, object_write,
    plan::{
        apply::ApplyOptions,
        desired::{Claim, Ownership},
        inventory::is_needed_for,
        precondition::Precondition,
        refuse,
    },
    receipt::Receipt,
};
use crate::{
    Cause, Kind, Object, Result,
    context::{
        memory::inventory::Place,
        reader::{Objects, Reader, namespace_of, only_named},
        run_context::RunContext,
    },
};

/// An apply, from [`Context::apply`](crate::Context::apply). Await it for the [`Receipt`].
///
/// An object that names no namespace goes to the key's, or else to the manager's. Its `status` is ignored if the
/// kind has that subresource. A `resourceVersion` or `uid` in the body is a precondition.
///
/// It leaves alone an object that exists and is not the key's. It then fails with [`Cause::NotOurs`], or with
/// [`Cause::Conflict`] if another owner controls the object.
#[must_use = "a write does nothing unless it is awaited"]
pub struct Apply {
    run_cx: RunContext,
    kind: Kind,
    body: Result<Value>,
    ownership: Ownership,
    options: ApplyOptions,
    precondition: Option<Precondition>,
    dedicated: bool,
}

impl Apply {
    pub(crate) fn new(run_cx: RunContext, kind: &Kind, body: Result<Value>) -> Self {
        let (ownership, options) = Default::default();
        Self {
            run_cx,
            kind: kind.clone(),
            body,
            ownership,
            options,
            precondition: None,
            dedicated: false,
        }
    }

    ownership_methods!();

    apply_methods!();

    /// Watches this one object and not its whole namespace, which an RBAC rule with `resourceNames` allows.
    pub fn dedicated(self) -> Self {
        Self {
            dedicated: true,
            ..self
        }
    }

    /// Also removes whatever others add to a top-level field such as `spec`, which an apply alone
    /// would leave. What the body leaves out goes back to the server's default, so this does not suit
    /// a field in which someone else assigns values, such as an autoscaler's replicas.
    ///
    /// Each apply that is sent to an existing object is then preceded by a merge patch.
    pub fn exclusive(mut self, field: impl Into<String>) -> Self {
        self.options.exclusive.push(field.into());
        self
    }

    /// Fails with [`Cause::Conflict`] if the object has changed in any way since it was `read`.
    pub fn if_unchanged<V>(self, read: &Object<V>) -> Self {
        Self {
            precondition: Some(Precondition::unchanged(&read.record)),
            ..self
        }
    }

    /// Has the server check the apply, and store nothing. See [`Receipt::dry_run_result`].
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }
}

impl IntoFuture for Apply {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            run_cx,
            kind,
            body,
            ownership,
            options,
            precondition,
            dedicated,
        } = self;
        Box::pin(async move {
            let executor = Executor::of(&run_cx);
            let (reader, author) = (executor.reader(), executor.author());
            let namespace = reader
                .is_namespaced(&kind)
                .await?
                .then(|| run_cx.default_namespace());
            let mut desired =
                author.desired(run_cx.cluster.name(), &kind, namespace, body?, &ownership)?;
            desired.precondition = precondition.unwrap_or(desired.precondition);
            let reserved = ["apiVersion", "kind", "metadata", "status"];
            if let Some(field) = options
                .exclusive
                .iter()
                .find(|field| reserved.contains(&field.as_str()))
            {
                return Err(refuse(
                    &desired.object,
                    Cause::Invalid,
                    format!("{field} cannot be exclusive"),
                ));
            }
            need_to_apply(
                reader,
                || Objects::named(&desired.object),
                &options,
                desired.claim,
            );
            reader.need_to_be_owned_by(desired.owner.as_ref());
            let name = &desired.object.name;
            let scope = if dedicated {
                only_named(name)
            } else {
                namespace_of(name)
            };
            let live = reader.watch_child_in(scope, &desired.object).await?;
            if !options.dry_run && is_needed_for(author, &desired) {
                let place = Place::of(&run_cx, &kind, name.namespace());
                inventory::add(
                    &run_cx,
                    if dedicated {
                        place.only(name.name())
                    } else {
                        place
                    },
                )
                .await?;
            }
            object_write::apply(executor, desired, live, &options).await
        })
    }
}

pub(super) fn need_to_apply<'a>(
    reader: Reader,
    objects: impl Fn() -> Objects<'a>,
    options: &ApplyOptions,
    claim: Claim,
) {
    reader.need(
        objects(),
        if claim == Claim::Primary {
            &["patch"]
        } else {
            &["create", "patch"]
        },
    );
    // Servers that enforce permissions on owner references let only those add one who could delete the object.
    let may_adopt = options.adopt || !reader.run.former_managers().is_empty();
    if claim == Claim::Whole && may_adopt || options.replace.is_some() {
        reader.need(objects(), &["delete"]);
    }
    // The new object is tried with a plain create, which no rule with `resourceNames` allows.
    if options.replace.is_some() {
        reader.need(
            Objects {
                name: None,
                ..objects()
            },
            &["create"],
        );
    }
}
