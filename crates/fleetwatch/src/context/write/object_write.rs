//! Takes the apply of one object through its requests.

use std::sync::Arc;

use serde_json::Value;

use super::{
    executor::Executor,
    plan::{
        apply::{ApplyOptions, ApplyPlan},
        delete::DeleteOptions,
        desired::Desired,
        managed_fields::Entry,
        refuse,
        step::Step,
    },
    receipt::Receipt,
    steps,
};
use crate::{
    Cause, Error, Kind, ObjectName, Result,
    client::{ApiRequest, Verb},
    context::{
        memory::steps::Terms,
        names::SET_LABEL,
        reader::{Live, namespace_of},
    },
    object::{Record, WireObject},
    types::name::path_of,
};

struct ObjectWrite<'a> {
    executor: Executor<'a>,
    plan: ApplyPlan<'a>,
    /// The latest known state, which each request of this write moves on.
    live: Live,
}

pub(super) async fn apply(
    executor: Executor<'_>,
    desired: Desired,
    live: Live,
    options: &ApplyOptions,
) -> Result<Receipt> {
    let (author, object) = (executor.author(), &desired.object);
    let step = if options.dry_run {
        Step::new(author.names, object, "", 0)
    } else {
        let alone = !options.exclusive.is_empty() || options.replace.is_some();
        let terms = Terms {
            alone,
            set: desired.label(SET_LABEL),
        };
        steps::begin(executor, object, "", &desired.body, &terms)?
    };
    let live = executor
        .catch_up(object, live, &desired.precondition)
        .await?;
    desired.check_copy(live.as_deref())?;
    let plan = ApplyPlan::new(author, desired, options, step);
    let mut write = ObjectWrite {
        executor,
        plan,
        live,
    };
    let receipt = match write.plan.skip(write.live.as_ref())? {
        Some(record) => Receipt::unchanged(record),
        None => Box::pin(write.send()).await?,
    };
    if !receipt.is_terminating() && !options.dry_run {
        write.plan.remember(receipt.as_cached(&write.live));
        steps::end(
            executor.run,
            &write.plan.desired.object,
            "",
            &receipt.record,
        );
    }
    Ok(receipt)
}

impl ObjectWrite<'_> {
    async fn send(&mut self) -> Result<Receipt> {
        let mut races = 0;
        loop {
            let error = match self.attempt().await {
                Ok(receipt) => return Ok(receipt),
                Err(error) => error,
            };
            if matches!(error.cause(), Cause::Conflict | Cause::Gone) && !error.details().lasting {
                self.live = self
                    .executor
                    .refetch(&self.plan.desired.object, &self.live, error, &mut races)
                    .await?;
            } else if !self.plan.drop_refused_nulls(&error)
                && !self.take_refused_defaults(&error).await?
            {
                return self.replace(error).await;
            }
            if let Some(record) = self.plan.skip(self.live.as_ref())? {
                return Ok(Receipt::unchanged(record));
            }
        }
    }

    async fn attempt(&mut self) -> Result<Receipt> {
        let (executor, object) = (self.executor, self.plan.desired.object.clone());
        let Some(mut live) = self.live.clone() else {
            if self.plan.would_outlive_its_key() {
                executor.check_primary_exists().await?;
            }
            return executor.send(&self.plan.create(), &object, None).await;
        };
        if self.plan.needs_managed_fields(&live) {
            live = self.with_managed_fields(&live).await?;
        }
        self.plan.judge(&live)?;
        for reference in self.plan.missing_owners(&live)? {
            if self.has_left(&reference).await? {
                self.plan.leave_out_owner(&reference, &live)?;
            }
        }
        if self.plan.may_take_over() {
            live = self.with_managed_fields(&live).await?;
            let taken = executor
                .rewrite_managed_fields(&live, |entries, live| self.plan.take_over(entries, live))
                .await?;
            live = self.advance(&live, taken)?;
            self.plan.desired.precondition.move_to(&live);
        }
        let judged = live.clone();
        if let Some(request) = self.plan.remove_additions(&live)? {
            live = executor.send(&request, &object, Some(&live)).await?.record;
            self.live = Some(live.clone());
        }
        match self.plan.apply(&judged, &live) {
            Some(request) => executor.send(&request, &object, Some(&live)).await,
            None => Ok(Receipt::unchanged(live)),
        }
    }

    async fn with_managed_fields(&mut self, live: &Arc<Record>) -> Result<Arc<Record>> {
        let later = self.executor.with_managed_fields(live).await?;
        let desired = &self.plan.desired;
        desired.precondition.check(&desired.object, Some(&later))?;
        self.advance(live, later)
    }

    /// Goes on with a later state of the same content. Any other change has to be judged from the start.
    fn advance(&mut self, judged: &Record, later: Arc<Record>) -> Result<Arc<Record>> {
        if later.version() != judged.version() && later.digests != judged.digests {
            return Err(refuse(
                &self.plan.desired.object,
                Cause::Conflict,
                "it changed while it was being applied",
            ));
        }
        Ok(self.live.insert(later).clone())
    }

    async fn take_refused_defaults(&mut self, error: &Error) -> Result<bool> {
        let take = |entries: &mut Vec<Entry>, live: &Record| {
            self.plan.take_refused_defaults(error, entries, live)
        };
        let has_any = |live: &Record| take(&mut Entry::all_of(live), live);
        let Some(live) = self.live.clone().filter(|live| has_any(live)) else {
            return Ok(false);
        };
        let taken = self.executor.rewrite_managed_fields(&live, take).await?;
        // The server ignores entries that it cannot parse, and trying again would then never end.
        let succeeded = !has_any(&taken);
        self.live = Some(taken);
        Ok(succeeded)
    }

    /// Deletes the object and makes it anew, if the plan says so.
    async fn replace(&mut self, error: Error) -> Result<Receipt> {
        let (Some((propagation, trial)), Some(live)) =
            (self.plan.replacement(&error), self.live.clone())
        else {
            return Err(error);
        };
        match self
            .executor
            .exchange(&trial, &self.plan.desired.object)
            .await
        {
            Err(error) if error.cause() != Cause::AlreadyExists => return Err(error),
            _ => {}
        }
        let deleted = self
            .executor
            .delete(&live, &DeleteOptions::if_unchanged(propagation))
            .await?;
        if deleted.is_terminating() {
            return Ok(deleted);
        }
        self.live = None;
        self.attempt().await
    }

    /// Whether the owner that a reference names is deleted or being deleted, as the server has it now.
    async fn has_left(&self, reference: &Value) -> Result<bool> {
        let (desired, cluster) = (&self.plan.desired, self.executor.cluster);
        let text = |key: &str| reference[key].as_str().unwrap_or_default();
        let known = desired
            .owner
            .as_ref()
            .filter(|owner| owner.uid() == text("uid"));
        let kind = known.map_or_else(
            || Kind::new(text("apiVersion"), text("kind")),
            |it| it.origin.kind.clone(),
        );
        let find = async {
            let namespaced = cluster.client().route(&kind).await?.namespaced;
            let namespace = desired.object.name.namespace().filter(|_| namespaced);
            let name = ObjectName::from_path(&path_of(namespace, text("name")));
            match self.executor.reader().fetch(&kind, &name).await {
                // The owner may have been read with only the right to `get`.
                Err(error) if error.cause() == Cause::Forbidden => {
                    let request = ApiRequest::new(Verb::Get, &kind, namespace, Some(name.name()));
                    let reply = cluster.client().call(&request, &|| Ok(())).await?;
                    let origin = cluster.cache().origin(&kind, namespace_of(&name));
                    Ok(Some(WireObject::parse(&reply.body)?.into_record(&origin)))
                }
                found => found,
            }
        };
        match find.await {
            Ok(found) => Ok(found.is_none_or(|owner| owner.deleting || owner.uid() != text("uid"))),
            Err(error) if error.cause() == Cause::Gone => Ok(true),
            Err(error) if error.is_transient() => Err(error),
            // The caller wrote a reference to something that it cannot read, so there is no telling.
            Err(_) => Ok(false),
        }
    }
}
