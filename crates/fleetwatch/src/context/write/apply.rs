//! Declaring a server-side apply of one object.

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    Live,
    desired::{Ownership, ownership_methods},
    object_write::ApplyOptions,
    precondition::Precondition,
    receipt::Receipt,
    refuse,
};
use crate::{
    Cause, Kind, Object, ObjectRef, Result,
    cache::{ChangeFilter, Interest, Role, Selection},
    context::{
        memory::inventory::Place,
        run_context::{RunContext, namespace_of, only_named},
    },
    object::Scope,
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

/// The builder methods that an apply and a set have in common.
macro_rules! apply_methods {
    () => {
        /// Takes an object that exists and that this key did not make, such as one that a user made by hand.
        /// It is then overwritten, and deleted like any other of the key's. One that another owner controls,
        /// or that another key of this process keeps, is still refused.
        pub fn adopt(mut self) -> Self {
            self.options.adopt = true;
            self
        }

        /// Deletes the object and creates it anew if the server refuses to change an immutable field. **All that
        /// the body does not have is lost**, and with it the dependents unless they are orphaned.
        ///
        /// Nothing is deleted unless a dry run shows that the new object is valid. While the old one is
        /// [terminating](crate::Receipt::is_terminating), the key waits to be run again.
        pub fn replace_if_immutable(mut self, propagation: crate::Propagation) -> Self {
            self.options.replace = Some(propagation);
            self
        }
    };
}
pub(super) use apply_methods;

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
            let namespace = run_cx
                .is_namespaced(&kind)
                .await?
                .then(|| run_cx.default_namespace());
            let mut desired = run_cx.desired(&kind, namespace, body?, &ownership)?;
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
            let name = &desired.object.name;
            let scope = if dedicated {
                only_named(name)
            } else {
                namespace_of(name)
            };
            let live = run_cx.watch_child_in(scope, &desired.object).await?;
            if !options.dry_run && run_cx.needs_inventory(&desired) {
                let place = Place::of(&run_cx, &kind, name.namespace());
                run_cx
                    .add_to_inventory(if dedicated {
                        place.only(name.name())
                    } else {
                        place
                    })
                    .await?;
            }
            run_cx.apply(desired, live, &options).await
        })
    }
}

impl RunContext {
    /// Depends on an object that this key is about to apply or create, and returns its cached state.
    pub(super) async fn watch_child(&self, object: &ObjectRef) -> Result<Live> {
        self.watch_child_in(namespace_of(&object.name), object)
            .await
    }

    async fn watch_child_in(&self, scope: Scope, object: &ObjectRef) -> Result<Live> {
        let selection = Selection {
            scope,
            name: Some(object.name.clone()),
            criteria: None,
        };
        let interest = Interest {
            selection,
            filter: ChangeFilter::OutsideStatus,
            role: Role::Write,
        };
        Ok(self
            .read(&object.kind, interest)
            .await?
            .pop()
            .map(|found| found.record))
    }
}
