//! The one place where writes are fenced and sent, and where their replies are accounted for.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    plan::{
        Planned,
        author::Author,
        delete::{DeleteOptions, Propagation},
        desired::Lifecycle,
        gone,
        managed_fields::{self, Entry},
        merge::merge,
        precondition::Precondition,
        refuse, same_object,
    },
    receipt::Receipt,
};
use crate::{
    Cause, Cluster, Error, ObjectRef, Result, WriteRecord,
    cache::Written,
    client::{ApiRequest, Reply, Verb},
    context::{
        reader::{Live, Objects, Reader, namespace_of},
        run::Run,
        run_context::RunContext,
    },
    object::{Record, WireObject},
    wire::json,
};

const MAX_ATTEMPTS: usize = 6;
const PRIMARY_TIMEOUT: Duration = Duration::from_secs(2);
/// How many members of one set are written at once.
const CONCURRENT_MEMBERS: usize = 8;

/// Carries out a run's [plans](super::plan) in one cluster.
#[derive(Clone, Copy)]
pub(crate) struct Executor<'a> {
    pub run: &'a Run,
    pub cluster: &'a Cluster,
    reader: Reader<'a>,
}

impl<'a> Executor<'a> {
    pub fn of(run_cx: &'a RunContext) -> Self {
        Self {
            run: &run_cx.run,
            cluster: &run_cx.cluster,
            reader: run_cx.reader(),
        }
    }

    pub fn reader(&self) -> Reader<'a> {
        self.reader
    }

    pub fn author(&self) -> Author<'a> {
        let run = self.run;
        Author {
            manager: &run.runtime.name,
            names: run.names(),
            primary: run.primary.get(),
            former_managers: run.former_managers(),
            finalizers: run.finalizers(),
            live_keys: &run.runtime.live_keys,
            memory: &run.write_memory,
        }
    }

    /// `live`, unless the caller's precondition names a later state than the cache has.
    pub async fn catch_up(
        &self,
        object: &ObjectRef,
        live: Live,
        precondition: &Precondition,
    ) -> Result<Live> {
        if precondition.is_ahead_of(live.as_deref()) {
            self.reader.fetch(&object.kind, &object.name).await
        } else {
            Ok(live)
        }
    }

    /// For a write that puts back what has vanished, and that no garbage collector would remove again. A restore of
    /// etcd may have taken the key's object too, which its cache can be the last to show (G10).
    pub async fn check_primary_exists(&self) -> Result<()> {
        let Some(primary) = self.run.primary.get().filter(|primary| !primary.deleting) else {
            return Ok(());
        };
        let object = primary.reference();
        let cluster = &self.run.runtime.cluster(&object.cluster)?;
        let ask = async || {
            let fetch = Reader {
                cluster,
                ..self.reader
            }
            .fetch(&object.kind, &object.name);
            // A hub that does not answer must not keep a member from being repaired.
            let answer = timeout(PRIMARY_TIMEOUT, fetch).await;
            matches!(answer, Ok(Ok(live)) if same_object(live.as_deref(), primary).is_err())
        };
        if *self
            .run
            .primary_is_gone
            .get_or_init(|| Box::pin(ask()))
            .await
        {
            return Err(gone(&object));
        }
        Ok(())
    }

    /// The same object with its `managedFields`, from the server if the cache has not kept them.
    pub async fn with_managed_fields(&self, live: &Arc<Record>) -> Result<Arc<Record>> {
        if live.has_managed_fields() {
            return Ok(live.clone());
        }
        self.reader.fetch_again(live).await
    }

    /// Stores the entries as `edit` leaves them, if it returns true. Returns the latest known state.
    pub async fn rewrite_managed_fields(
        &self,
        live: &Arc<Record>,
        edit: impl Fn(&mut Vec<Entry>, &Record) -> bool,
    ) -> Result<Arc<Record>> {
        if !edit(&mut Entry::all_of(live), live) {
            return Ok(live.clone());
        }
        let plan = |now: Option<&Record>| {
            Ok(managed_fields::rewrite(
                self.author(),
                same_object(now, live)?,
                &edit,
            ))
        };
        // The cache's copy of the entries lacks their times.
        let fresh = self.reader.fetch_again(live).await?;
        Ok(self
            .converge(&live.reference(), Some(fresh), plan)
            .await?
            .record)
    }

    /// Sends what `plan` makes of the live object, if anything. When the object turns out to have
    /// changed, it is fetched and planned for again.
    pub async fn converge(
        &self,
        object: &ObjectRef,
        mut live: Live,
        mut plan: impl FnMut(Option<&Record>) -> Planned,
    ) -> Result<Receipt> {
        let mut attempts = 0;
        loop {
            let Some(request) = plan(live.as_deref())? else {
                return live.map(Receipt::unchanged).ok_or_else(|| gone(object));
            };
            let error = match self.send(&request, object, live.as_deref()).await {
                Err(error) if matches!(error.cause(), Cause::Conflict | Cause::Gone) => error,
                // The server runs the operations before it looks at the version, so they can fail on a later state.
                Err(error) if request.verb == Verb::JsonPatch && error.code() == Some(422) => error,
                outcome => return outcome,
            };
            live = self
                .refetch(object, &live, error, &mut attempts)
                .await
                .map_err(|error| {
                    // The object is still there, so it is the subresource that is not.
                    if live.is_some() && error.code() == Some(404) && error.cause() == Cause::Gone {
                        self.no_such_subresource(&request)
                    } else {
                        error
                    }
                })?;
        }
    }

    /// After a refusal that a change to the object could explain, its new state. It gives `refusal` back if the
    /// object is still `planned_on`, or keeps changing.
    pub async fn refetch(
        &self,
        object: &ObjectRef,
        planned_on: &Live,
        refusal: Error,
        attempts: &mut usize,
    ) -> Result<Live> {
        *attempts += 1;
        let fresh = self.reader.fetch(&object.kind, &object.name).await?;
        let state = |live: &Live| live.as_deref().map(Record::event_id);
        if state(&fresh) == state(planned_on) || *attempts == MAX_ATTEMPTS {
            return Err(refusal);
        }
        Ok(fresh)
    }

    /// Sends a write whose reply is the object. `guard` is the state that its preconditions name.
    pub async fn send(
        &self,
        request: &ApiRequest,
        object: &ObjectRef,
        guard: Option<&Record>,
    ) -> Result<Receipt> {
        let reply = self.exchange(request, object).await?;
        let kind = || json::value_at(&reply.body, ["kind"]).and_then(json::text);
        if let Some(guard) = guard.filter(|_| {
            request.subresource.is_some() && kind().as_deref() != Some(object.kind.name())
        }) {
            return Box::pin(self.receipt_of_part(request, &reply, guard)).await;
        }
        let record = self.record_of(request, object, &reply)?;
        if request.dry_run {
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
        self.reader
            .note_write(&object.kind, &written(record.clone()));
        let event_id = if removed {
            record.deletion_event_id()
        } else {
            record.event_id()
        };
        let verb = request.subresource.as_deref().unwrap_or(if created {
            "create"
        } else {
            request.verb.name()
        });
        self.account(
            verb,
            object,
            changed.then_some(event_id),
            created || guard.is_some(),
        );
        Ok(Receipt::new(record, changed))
    }

    pub async fn delete(&self, target: &Arc<Record>, options: &DeleteOptions) -> Result<Receipt> {
        let Some(request) = options.plan(target) else {
            return Ok(Receipt::unchanged(target.clone()));
        };
        let object = target.reference();
        let reply = unless_gone(self.exchange(&request, &object).await)?;
        if options.dry_run {
            return Ok(Receipt::new(target.clone(), reply.is_some()));
        }
        // The reply is a Status, or the object: sometimes also when it is gone.
        let is_object = |body: &[u8]| json::value_at(body, ["metadata", "uid"]).is_some();
        let left = reply.as_ref().filter(|reply| is_object(&reply.body));
        let left = left
            .map(|reply| self.record_of(&request, &object, reply))
            .transpose()?;
        let held = left
            .filter(|left| left.deleting && Lifecycle::of(left).is_ok_and(|life| !life.is_over()));
        if let Some(record) = held {
            let changed = record.version() != target.version();
            self.reader
                .note_write(&object.kind, &Written::Stored(record.clone()));
            self.account("delete", &object, changed.then(|| record.event_id()), false);
            return Ok(Receipt::new(record, changed));
        }
        self.reader
            .note_write(&object.kind, &Written::Removed(target.clone()));
        if reply.is_some() {
            self.account("delete", &object, Some(target.deletion_event_id()), true);
        }
        Ok(Receipt::new(target.clone(), reply.is_some()))
    }

    /// Deletes an object if it is `unwanted` as the server has it, which the cache may have yet to see.
    pub async fn delete_if(
        &self,
        mut target: Arc<Record>,
        unwanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Receipt>> {
        let object = target.reference();
        let mut attempts = 1;
        while unwanted(&target) {
            match self
                .delete(
                    &target,
                    &DeleteOptions::if_unchanged(Propagation::Background),
                )
                .await
            {
                Err(error) if error.cause() == Cause::Conflict && attempts < MAX_ATTEMPTS => {
                    attempts += 1
                }
                outcome => return outcome.map(Some),
            }
            match self.reader.fetch(&object.kind, &object.name).await? {
                Some(fresh) if fresh.uid() == target.uid() => target = fresh,
                _ => break,
            }
        }
        Ok(None)
    }

    /// Posts to a subresource, whose reply does not say what became of the object.
    pub async fn post(&self, target: &Record, subresource: &str, mut body: Value) -> Result<Value> {
        self.reader.need(
            Objects::of(target).subresource(Some(subresource)),
            &["create"],
        );
        let object = target.reference();
        merge(
            &mut body,
            &json!({"metadata": {"name": target.name(), "uid": target.uid()}}),
        );
        let request = self
            .author()
            .request(Verb::Create, &object)
            .subresource(subresource)
            .body(&body);
        let reply = self.exchange(&request, &object).await?;
        self.run.mark_unconfirmed(&object);
        self.account(
            subresource,
            &object,
            Some(target.deletion_event_id()),
            false,
        );
        parse_reply(&object, &reply)
    }

    /// For a subresource whose reply is not the object, such as `scale`, though it has the object's version.
    async fn receipt_of_part(
        &self,
        request: &ApiRequest,
        reply: &Reply,
        guard: &Record,
    ) -> Result<Receipt> {
        let object = guard.reference();
        let part = parse_reply(&object, reply)?;
        let version = part["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default();
        if !request.dry_run {
            self.run.mark_unconfirmed(&object);
        }
        let record = self
            .reader
            .fetch(&object.kind, &object.name)
            .await?
            .ok_or_else(|| gone(&object))?;
        if request.dry_run {
            return Ok(Receipt {
                record,
                changed: true,
                dry_run_result: Some(Arc::new(part)),
            });
        }
        let changed = version != guard.version();
        self.reader
            .note_write(&object.kind, &Written::Stored(record.clone()));
        self.run
            .with_state(|run_state| run_state.memory.unconfirmed_writes.remove(&object));
        let verb = request.subresource.as_deref().unwrap_or_default();
        self.account(
            verb,
            &object,
            changed.then(|| record.event_id()),
            record.version() == version,
        );
        Ok(Receipt::new(record, changed))
    }

    /// Until the server gives a definite answer, the write is unconfirmed: also if the run is dropped here.
    pub async fn exchange(&self, request: &ApiRequest, object: &ObjectRef) -> Result<Reply> {
        let mut unconfirmed = UnconfirmedWrite {
            run: self.run,
            object: (!request.dry_run).then_some(object),
        };
        let outcome = self
            .cluster
            .client()
            .call(request, &|| self.may_write())
            .await;
        if !outcome.as_ref().is_err_and(Error::may_have_committed) {
            unconfirmed.object = None;
        }
        match outcome {
            Err(error) if error.cause() == Cause::NotServed && request.subresource.is_some() => {
                Err(self.no_such_subresource(request))
            }
            outcome => outcome,
        }
    }

    fn no_such_subresource(&self, request: &ApiRequest) -> Error {
        let name = request.subresource.as_deref().unwrap_or_default();
        let problem = format!("the server does not serve the subresource {name:?} of this kind");
        self.cluster
            .client()
            .with_context(request, Error::new(Cause::NotServed, problem))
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
        request: &ApiRequest,
        object: &ObjectRef,
        reply: &Reply,
    ) -> Result<Arc<Record>> {
        let parsed = WireObject::parse(&reply.body).map_err(|error| {
            self.run.mark_unconfirmed(object);
            self.cluster
                .client()
                .with_context(request, error.with(|details| details.in_doubt = true))
        })?;
        Ok(parsed.into_passing_record(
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
    run: &'a Run,
    object: Option<&'a ObjectRef>,
}

impl Drop for UnconfirmedWrite<'_> {
    fn drop(&mut self) {
        if let Some(object) = self.object {
            self.run.mark_unconfirmed(object);
        }
    }
}

pub(super) fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.cause() == Cause::Gone => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn parse_reply(object: &ObjectRef, reply: &Reply) -> Result<Value> {
    serde_json::from_slice(&reply.body)
        .map_err(|_| refuse(object, Cause::Undecodable, "the reply is not JSON"))
}

/// Runs all writes, a few at a time, even if some fail.
pub(super) async fn write_all<T>(writes: Vec<impl Future<Output = Result<T>>>) -> Vec<Result<T>> {
    futures::stream::iter(writes)
        .buffered(CONCURRENT_MEMBERS)
        .collect()
        .await
}
