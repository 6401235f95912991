//! Creating an object once.

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    builder_methods::ownership_methods,
    executor::Executor,
    inventory,
    plan::{
        desired::{Claim, Ownership},
        inventory::is_needed_for,
    },
    receipt::Receipt,
};
use crate::{
    Cause, Kind, Result,
    client::Verb,
    context::{memory::inventory::Place, reader::Objects, run_context::RunContext},
};

/// As many as the server would try.
const MAX_GENERATED_NAMES: usize = 8;

/// A create, from [`Context::create`](crate::Context::create). Await it for the [`Receipt`].
///
/// Namespace, owner and status are treated as in an [`Apply`](crate::Apply).
#[must_use = "a write does nothing unless it is awaited"]
pub struct Create {
    run_cx: RunContext,
    kind: Kind,
    body: Result<Value>,
    ownership: Ownership,
    tracked: bool,
    dry_run: bool,
}

impl Create {
    pub(crate) fn new(run_cx: RunContext, kind: &Kind, body: Result<Value>) -> Self {
        Self {
            run_cx,
            kind: kind.clone(),
            body,
            ownership: Ownership::default(),
            tracked: true,
            dry_run: false,
        }
    }

    ownership_methods!();

    /// Does not depend on the new object, and so needs no right to list or watch its kind.
    pub fn untracked(self) -> Self {
        Self {
            tracked: false,
            ..self
        }
    }

    /// Has the server check the object, and store nothing. See [`Receipt::dry_run_result`].
    pub fn dry_run(self) -> Self {
        Self {
            dry_run: true,
            ..self
        }
    }
}

impl IntoFuture for Create {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (given, mut attempts) = (self.body.as_ref().map_err(Clone::clone)?, 1);
            loop {
                let body = with_generated_name(given.clone(), self.run_cx.run.runtime.env.random());
                let may_rename = body["metadata"]["name"] != given["metadata"]["name"]
                    && attempts < MAX_GENERATED_NAMES;
                match self.send(body).await {
                    Err(error)
                        if may_rename
                            && error.cause() == Cause::AlreadyExists
                            && !error.may_have_committed() =>
                    {
                        attempts += 1
                    }
                    outcome => return outcome,
                }
            }
        })
    }
}

impl Create {
    async fn send(&self, body: Value) -> Result<Receipt> {
        let (run_cx, kind) = (&self.run_cx, &self.kind);
        let executor = Executor::of(run_cx);
        let (reader, author) = (executor.reader(), executor.author());
        let namespace = reader
            .is_namespaced(kind)
            .await?
            .then(|| run_cx.default_namespace());
        let mut desired = author.desired(
            run_cx.cluster.name(),
            kind,
            namespace,
            body,
            &self.ownership,
        )?;
        desired.check_copy(None)?;
        if desired.claim == Claim::Fields {
            desired.set_label(&author.shared_label(&desired.object), "");
        }
        reader.need(
            Objects::all(kind, desired.object.name.namespace()),
            &["create"],
        );
        reader.need_to_be_owned_by(desired.owner.as_ref());
        // The owner reference has to follow its owner to another version.
        let converted = run_cx
            .run
            .runtime
            .converted
            .get()
            .map_or(&[][..], Vec::as_slice);
        if desired.owner.as_ref().is_some_and(|owner| {
            converted
                .iter()
                .any(|kind| kind.is_version_of(&owner.origin.kind))
        }) {
            reader.need(
                Objects::all(kind, desired.object.name.namespace()),
                &["list", "patch"],
            );
        }
        if self.tracked
            && let Some(existing) = reader.watch_child(&desired.object).await?
        {
            super::owner_versions::note_child(run_cx, &existing);
        }
        if !self.dry_run && is_needed_for(author, &desired) {
            executor.check_primary_exists().await?;
            inventory::add(
                run_cx,
                Place::of(run_cx, kind, desired.object.name.namespace()),
            )
            .await?;
        }
        let request = author
            .request(Verb::Create, &desired.object)
            .dry_run(self.dry_run)
            .body(&desired.body);
        executor.send(&request, &desired.object, None).await
    }
}

/// Does the server's work here, so that the name is known even if the reply is lost.
fn with_generated_name(mut body: Value, mut random: fastrand::Rng) -> Value {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let metadata = &body["metadata"];
    if let (None | Some(""), Some(prefix)) =
        (metadata["name"].as_str(), metadata["generateName"].as_str())
    {
        let mut name = prefix[..prefix.floor_char_boundary(58)].to_owned();
        name.extend((0..5).map(|_| char::from(ALPHABET[random.usize(..ALPHABET.len())])));
        body["metadata"]["name"] = name.into();
    }
    body
}
