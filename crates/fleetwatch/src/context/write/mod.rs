//! Writes, and what they share: guards, retries after a conflict, and the bookkeeping of replies.
//!
//! Every write to an existing object carries the resource version that it was planned on. So the
//! reply tells exactly whether this write changed anything, and a write that changed nothing can
//! never pass off somebody else's change as its own echo.

mod applied;
mod apply;
mod conditions;
mod create;
mod delete;
mod desired;
mod edit;
mod edit_options;
mod exclusive;
mod field_digests;
mod finalizer;
mod inventory;
mod json_patch;
mod managed_fields;
mod merge;
mod nulls;
mod object_write;
mod ownership;
mod patch;
mod patch_set;
mod post;
mod precondition;
mod receipt;
mod remove_all;
mod serialize;
mod set;
mod status;
mod steps;
mod take_over;
mod undo;
mod unused_steps;
mod update;

use std::sync::Arc;

use serde_json::Value;

use self::precondition::Precondition;
pub use self::{
    apply::Apply,
    create::Create,
    delete::{Delete, Propagation},
    edit::Edit,
    patch_set::PatchSet,
    receipt::{Receipt, SetReceipt},
    set::Set,
};
pub(crate) use self::{
    desired::Lifecycle, edit::Change, nulls::strip_nulls, ownership::was_made_by,
    precondition::guarded, serialize::to_json,
};
use super::run_context::{RunContext, namespace_of};
use crate::{
    Cause, Error, ObjectRef, Result, WriteRecord,
    cache::{ChangeFilter, Interest, Role, Selection, Written},
    client::{ApiRequest, Reply, Verb},
    object::{Record, Scope, WireObject, version},
    wire::json,
};

const MAX_ATTEMPTS: usize = 6;
/// How many members of one set are written at once.
const CONCURRENT_MEMBERS: usize = 8;

type Live = Option<Arc<Record>>;

impl RunContext {
    pub fn call(&self, verb: Verb, object: &ObjectRef) -> ApiRequest {
        self.call_as(&self.run.names().field_manager, verb, object)
    }

    fn call_as(&self, manager: &str, verb: Verb, object: &ObjectRef) -> ApiRequest {
        let call = ApiRequest::new(
            verb,
            &object.kind,
            object.name.namespace(),
            Some(object.name.name()),
        );
        match verb {
            Verb::Delete => call,
            // An apply refuses unknown fields in any case. Validation would only have the server parse the
            // body a second time, for repeated keys, which ours cannot have.
            Verb::Apply => call
                .param("fieldManager", manager)
                .param("fieldValidation", "Ignore"),
            // Otherwise the server drops a field that the kind does not have (G11).
            _ => call
                .param("fieldManager", manager)
                .param("fieldValidation", "Strict"),
        }
    }

    /// `live`, unless the caller's precondition names a later state than the cache has.
    async fn catch_up(
        &self,
        object: &ObjectRef,
        live: Live,
        precondition: &Precondition,
    ) -> Result<Live> {
        if precondition.is_ahead_of(live.as_deref()) {
            self.fetch(&object.kind, &object.name).await
        } else {
            Ok(live)
        }
    }

    /// Depends on `target` through a filter, and returns its latest known state.
    async fn latest(
        &self,
        target: &Arc<Record>,
        filter: ChangeFilter,
        metadata_only: bool,
    ) -> Result<Live> {
        let (object, read_from) = (target.reference(), &target.origin.scope);
        // Whoever read through a dedicated informer wants no wider one, and may have no right to it.
        let scope = match read_from.dedicated {
            Some(_) => Scope {
                metadata_only: metadata_only && read_from.metadata_only,
                ..read_from.clone()
            },
            None => Scope {
                metadata_only,
                ..namespace_of(&object.name)
            },
        };
        let selection = Selection {
            scope,
            name: Some(object.name.clone()),
            criteria: None,
        };
        let cached = self
            .read(
                &object.kind,
                Interest {
                    selection,
                    filter,
                    role: Role::Write,
                },
            )
            .await?
            .pop();
        match cached.map(|found| found.record) {
            Some(cached) if !version::is_before(cached.version(), target.version()) => {
                Ok(Some(cached))
            }
            _ => self.fetch(&object.kind, &object.name).await,
        }
    }

    /// Sends what `plan` makes of the live object, if anything. When the object turns out to have
    /// changed, it is fetched and planned for again.
    pub async fn converge(
        &self,
        object: &ObjectRef,
        mut live: Live,
        mut plan: impl FnMut(Option<&Record>) -> Result<Option<ApiRequest>>,
    ) -> Result<Receipt> {
        let mut attempts = 0;
        loop {
            let Some(call) = plan(live.as_deref())? else {
                return live.map(Receipt::unchanged).ok_or_else(|| gone(object));
            };
            let error = match self.send(&call, object, live.as_deref()).await {
                Err(error) if matches!(error.cause(), Cause::Conflict | Cause::Gone) => error,
                // The server runs the operations before it looks at the version, so they can fail on a later state.
                Err(error) if call.verb == Verb::JsonPatch && error.code() == Some(422) => error,
                outcome => return outcome,
            };
            attempts += 1;
            let fresh = self.fetch(&object.kind, &object.name).await?;
            let event_id = |live: &Live| live.as_ref().map(|record| record.event_id());
            if event_id(&fresh) == event_id(&live) && fresh.is_some() && error.code() == Some(404) {
                return Err(self.no_such_subresource(&call));
            }
            if event_id(&fresh) == event_id(&live) || attempts == MAX_ATTEMPTS {
                return Err(error);
            }
            live = fresh;
        }
    }

    /// Sends a write whose reply is the object. `guard` is the state that its preconditions name.
    pub async fn send(
        &self,
        call: &ApiRequest,
        object: &ObjectRef,
        guard: Option<&Record>,
    ) -> Result<Receipt> {
        let reply = self.send_raw(call, object).await?;
        let kind = json::value_at(&reply.body, ["kind"]).and_then(json::text);
        if let Some(guard) = guard
            .filter(|_| call.subresource.is_some() && kind.as_deref() != Some(object.kind.name()))
        {
            return Box::pin(self.receipt_of_part(call, &reply, guard)).await;
        }
        let record = self.record_of(call, object, &reply)?;
        if call.dry_run {
            let changed = guard.is_none_or(|guard| guard.digests != record.digests);
            return Ok(Receipt {
                dry_run_result: Some(Arc::new(record.decode()?)),
                record,
                changed,
            });
        }
        let created = reply.code == 201;
        let removed =
            record.deleting && Lifecycle::of(&record).is_ok_and(|lifecycle| lifecycle.is_over());
        let changed = removed || guard.is_none_or(|guard| guard.version() != record.version());
        let written = if removed {
            Written::Removed
        } else {
            Written::Stored
        };
        self.note_write(&object.kind, &written(record.clone()));
        let event_id = if removed {
            record.deletion_event_id()
        } else {
            record.event_id()
        };
        let verb = call.subresource.as_deref().unwrap_or(if created {
            "create"
        } else {
            call.verb.name()
        });
        self.account(
            verb,
            object,
            changed.then_some(event_id),
            created || guard.is_some(),
        );
        Ok(Receipt::new(record, changed))
    }

    /// For a subresource whose reply is not the object, such as `scale`, though it has the object's version.
    async fn receipt_of_part(
        &self,
        call: &ApiRequest,
        reply: &Reply,
        guard: &Record,
    ) -> Result<Receipt> {
        let object = guard.reference();
        let part = parse_reply(&object, reply)?;
        let version = part["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default();
        if !call.dry_run {
            self.run.doubt(&object);
        }
        let record = self
            .fetch(&object.kind, &object.name)
            .await?
            .ok_or_else(|| gone(&object))?;
        if call.dry_run {
            return Ok(Receipt {
                record,
                changed: true,
                dry_run_result: Some(Arc::new(part)),
            });
        }
        let changed = version != guard.version();
        self.note_write(&object.kind, &Written::Stored(record.clone()));
        self.run
            .with_state(|run_state| run_state.memory.unconfirmed_writes.remove(&object));
        let verb = call.subresource.as_deref().unwrap_or_default();
        self.account(
            verb,
            &object,
            changed.then(|| record.event_id()),
            record.version() == version,
        );
        Ok(Receipt::new(record, changed))
    }

    /// Until the server gives a definite answer, the object is in doubt: also if the run is dropped here.
    async fn send_raw(&self, call: &ApiRequest, object: &ObjectRef) -> Result<Reply> {
        let mut doubt = UnconfirmedWrite {
            run_cx: self,
            object: (!call.dry_run).then_some(object),
        };
        let outcome = Box::pin(self.cluster.client().call(call, &|| self.may_write())).await;
        if !outcome.as_ref().is_err_and(Error::may_have_committed) {
            doubt.object = None;
        }
        match outcome {
            Err(error) if error.cause() == Cause::NotServed && call.subresource.is_some() => {
                Err(self.no_such_subresource(call))
            }
            outcome => outcome,
        }
    }

    fn no_such_subresource(&self, call: &ApiRequest) -> Error {
        let name = call.subresource.as_deref().unwrap_or_default();
        let problem = format!("the server does not serve the subresource {name:?} of this kind");
        self.cluster
            .client()
            .with_context(call, Error::new(Cause::NotServed, problem))
    }

    fn may_write(&self) -> Result<()> {
        if self.cluster.tasks().is_stopped() {
            return Err(Error::new(
                Cause::Stopped,
                "the manager has stopped, or the cluster has left the fleet",
            ));
        }
        self.run
            .may_write()
            .and_then(|()| self.cluster.term().check())
    }

    fn record_of(
        &self,
        call: &ApiRequest,
        object: &ObjectRef,
        reply: &Reply,
    ) -> Result<Arc<Record>> {
        let parsed = WireObject::parse(&reply.body).map_err(|error| {
            self.run.doubt(object);
            self.cluster
                .client()
                .with_context(call, error.with(|details| details.in_doubt = true))
        })?;
        Ok(parsed.into_deferred_record(
            &self
                .cluster
                .cache()
                .origin(&object.kind, namespace_of(&object.name)),
        ))
    }

    /// `event_id` is that of the change, if there was one. It is an echo only if it is `surely_ours`.
    fn account(&self, verb: &str, object: &ObjectRef, event_id: Option<u64>, surely_ours: bool) {
        let depth = event_id.map_or(0, |event_id| {
            self.run
                .wake_causes
                .note_write(object, event_id, &self.run.runtime.write_depths)
        });
        self.run.with_state(|run_state| {
            run_state.depth = run_state.depth.max(depth);
            run_state.echoes.extend(event_id.filter(|_| surely_ours));
            run_state.writes.push(WriteRecord {
                verb: verb.into(),
                object: object.clone(),
                changed: event_id.is_some(),
            });
        });
    }
}

struct UnconfirmedWrite<'a> {
    run_cx: &'a RunContext,
    object: Option<&'a ObjectRef>,
}

impl Drop for UnconfirmedWrite<'_> {
    fn drop(&mut self) {
        if let Some(object) = self.object {
            self.run_cx.run.doubt(object);
        }
    }
}

/// The live state, provided that it is still the object that was meant.
fn same_object<'a>(live: Option<&'a Record>, meant: &Record) -> Result<&'a Record> {
    live.filter(|live| live.uid() == meant.uid())
        .ok_or_else(|| gone(&meant.reference()))
}

fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.cause() == Cause::Gone => Ok(None),
        other => other.map(Some),
    }
}

fn parse_reply(object: &ObjectRef, reply: &Reply) -> Result<Value> {
    serde_json::from_slice(&reply.body)
        .map_err(|_| refuse(object, Cause::Undecodable, "the reply is not JSON"))
}

fn gone(object: &ObjectRef) -> Error {
    refuse(object, Cause::Gone, "it has been deleted")
}

fn refuse(object: &ObjectRef, cause: Cause, problem: impl Into<String>) -> Error {
    Error::new(cause, problem)
        .doing("write", &object.kind, Some(object.name.to_string()))
        .in_cluster(&object.cluster)
}

/// Runs all writes, a few at a time, even if some fail.
async fn write_all<T>(writes: Vec<impl Future<Output = Result<T>>>) -> Vec<Result<T>> {
    use futures::StreamExt;
    futures::stream::iter(writes)
        .buffered(CONCURRENT_MEMBERS)
        .collect()
        .await
}
