//! Clean-ups that outlive their hub object, because a member was down when it was deleted (G10).
//!
//! A Secret in the manager's namespace keeps the object, which may be confidential, with a label for each member
//! that has yet to clean up. That member's key runs the hooks on it, and the last one deletes the Secret.

use std::sync::Arc;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

use super::FanOut;
use crate::{
    Cause, ClusterName, Kind, LabelSelector, ObjectName, ObjectRef, Result,
    cache::{ChangeFilter, Interest, Role, Selection},
    client::Verb,
    context::{
        run_context::RunContext,
        runtime::Runtime,
        write::{Executor, plan::precondition::guarded},
    },
    object::{Record, Scope, ServerSelectors, WireObject},
    types::name::stored_hash,
    wire::json,
};

const CONTROLLER_LABEL: &str = "fleetwatch.dev/cleanup-by";
const OBJECT_LABEL: &str = "fleetwatch.dev/cleanup-of";
const MEMBER_PREFIX: &str = "fleetwatch.dev/cleanup-in-";
const OBJECT_ANNOTATION: &str = "fleetwatch.dev/cleanup-of";
/// For people, who cannot tell the members from their labels.
const MEMBERS_ANNOTATION: &str = "fleetwatch.dev/cleanup-in";
const DATA_KEY: &str = "object";

fn member_label(member: &ClusterName) -> String {
    format!("{MEMBER_PREFIX}{}", stored_hash(&[member.as_str()]))
}

pub(crate) fn kind() -> Kind {
    Kind::of::<Secret>()
}

/// The hub object that a Secret keeps.
pub(crate) fn object_name(secret: &Record) -> Option<ObjectName> {
    let json = secret.json();
    let path = json::value_at(&json, ["metadata", "annotations", OBJECT_ANNOTATION])
        .and_then(json::text)?;
    Some(ObjectName::from_path(&path))
}

/// Narrows a member's Secrets to those of one hub object.
pub(crate) fn of_object(selection: &Selection, object: &ObjectName) -> Selection {
    let label = LabelSelector::equals(OBJECT_LABEL, &stored_hash(&[object.path()]));
    selection
        .clone()
        .narrowed(|criteria| criteria.labels = std::mem::take(&mut criteria.labels).and(label))
}

impl FanOut {
    fn scope(&self, runtime: &Runtime) -> Scope {
        let labels = LabelSelector::equals(CONTROLLER_LABEL, &self.hash(runtime));
        let selectors = ServerSelectors {
            labels,
            ..ServerSelectors::default()
        };
        Scope {
            namespace: Some(runtime.namespace.as_str().into()),
            dedicated: Some(Arc::new(selectors)),
            metadata_only: false,
        }
    }

    fn hash(&self, runtime: &Runtime) -> String {
        stored_hash(&[&runtime.name, &self.controller])
    }

    /// The Secrets that wait for one member.
    pub fn deferred_in(&self, runtime: &Runtime, member: &ClusterName) -> Selection {
        let all = Selection {
            scope: self.scope(runtime),
            ..Selection::default()
        };
        all.narrowed(|criteria| criteria.labels = LabelSelector::equals(&member_label(member), ""))
    }

    /// Stores the object for these members. Once this has succeeded, its finalizers can go.
    pub(crate) async fn defer(
        &self,
        record: &Record,
        members: &[&ClusterName],
        run_cx: &RunContext,
    ) -> Result<()> {
        let runtime = &run_cx.run.runtime;
        // A Secret that this process may not read would never be acted on.
        let selection = Selection {
            scope: self.scope(runtime),
            ..Selection::default()
        };
        run_cx
            .reader()
            .read(
                &kind(),
                Interest {
                    selection,
                    filter: ChangeFilter::Whole,
                    role: Role::Hold,
                },
            )
            .await?;

        let hash = self.hash(runtime);
        let name = format!(
            "{}-cleanup-{}",
            self.controller,
            stored_hash(&[&hash, record.uid()])
        );
        let mut labels =
            json!({CONTROLLER_LABEL: hash, OBJECT_LABEL: stored_hash(&[record.path()])});
        for member in members {
            labels[member_label(member)] = "".into();
        }
        let names: Vec<_> = members.iter().map(|member| member.as_str()).collect();
        let annotations =
            json!({OBJECT_ANNOTATION: record.path(), MEMBERS_ANNOTATION: names.join(",")});
        let secret = json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "type": "fleetwatch.dev/cleanup",
            "data": {DATA_KEY: ByteString(record.without_status()?.json())},
        });
        let name = ObjectName::namespaced(&runtime.namespace, &name);
        let object = ObjectRef {
            cluster: ClusterName::home(),
            kind: kind(),
            name,
        };
        let executor = Executor::of(run_cx);
        match executor
            .send(
                &executor
                    .author()
                    .request(Verb::Create, &object)
                    .body(&secret),
                &object,
                None,
            )
            .await
        {
            Err(error) if error.cause() != Cause::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }
}

/// The hub object as it was when it went.
pub(crate) fn object_in(hub: &RunContext, secret: &Record, kind: &Kind) -> Result<Arc<Record>> {
    let json = secret
        .decode::<Secret>()?
        .data
        .unwrap_or_default()
        .remove(DATA_KEY)
        .unwrap_or_default()
        .0;
    let damaged = |_| {
        secret.error(
            Cause::Undecodable,
            "read",
            "it holds no object to clean up after; delete it",
        )
    };
    let origin = hub.cluster.cache().origin(kind, Scope::default());
    Ok(WireObject::parse(&json)
        .map_err(damaged)?
        .into_record(&origin))
}

/// Takes the member off the Secret, and deletes that if no member is left.
pub(crate) async fn finish(
    hub: &RunContext,
    secret: &Arc<Record>,
    member: &ClusterName,
) -> Result<()> {
    let (object, ours) = (secret.reference(), member_label(member));
    let is_last = |secret: &Record| {
        let mut labels = secret.labels().into_iter().flat_map(|labels| labels.iter());
        labels.all(|(key, _)| key == ours || !key.starts_with(MEMBER_PREFIX))
    };
    let executor = Executor::of(hub);
    // The last label goes with the Secret, so that no crash can leave one that nobody looks for.
    let plan = |live: Option<&Record>| {
        let patch = json!({"metadata": {"labels": {&ours: Value::Null}}});
        let shared = live.filter(|live| !is_last(live));
        Ok(shared.map(|live| {
            executor
                .author()
                .request(Verb::Patch, &object)
                .body(&guarded(patch, live))
        }))
    };
    match executor.converge(&object, Some(secret.clone()), plan).await {
        Ok(receipt) if receipt.changed() => Ok(()),
        Ok(receipt) => executor
            .delete_if(receipt.record().clone(), is_last)
            .await
            .map(drop),
        Err(error) if error.cause() == Cause::Gone => Ok(()),
        Err(error) => Err(error),
    }
}
