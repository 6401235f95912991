//! Choosing the members of a hub object. The hub's key decides and stores the [`Placement`], and the members' keys follow it.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::json;

use super::{
    FanOut, ReportState,
    placement::{Placement, Verdicts},
    plain,
};
use crate::{
    BoxError, Cleanup, Event, Member, ObjectName, Result,
    client::Verb,
    context::{
        names::choice_annotation,
        reader::Objects,
        run_context::RunContext,
        write::{
            Executor,
            plan::{precondition::guarded, same_object},
        },
    },
    controller::spec::ControllerSpec,
    object::Record,
    scheduler::outcome::Outcome,
    types::error::describe,
    wire::json,
};

/// It is given the object without its status, and a context in the home cluster.
pub(super) type Chooser = Arc<
    dyn Fn(Arc<Record>, Member, RunContext) -> BoxFuture<'static, Result<bool, BoxError>>
        + Send
        + Sync,
>;

pub(super) fn text_of(record: &Record, annotation: &str) -> Option<String> {
    let json = record.json();
    let text =
        json::value_at(&json, ["metadata", "annotations", annotation]).and_then(json::text)?;
    Some(text.into())
}

impl FanOut {
    fn annotation(&self, run_cx: &RunContext) -> String {
        choice_annotation(&run_cx.run.runtime.name, &self.controller)
    }

    /// Absent if the fan-out runs in every member, or has not chosen for this object.
    pub(super) fn placement(&self, record: &Record, run_cx: &RunContext) -> Option<Placement> {
        if self.choosers.is_empty() {
            return None;
        }
        serde_json::from_str(&text_of(record, &self.annotation(run_cx))?).ok()
    }

    async fn is_chosen(
        &self,
        given: &Arc<Record>,
        member: &Member,
        hub: &RunContext,
    ) -> Result<bool, BoxError> {
        for chooser in &self.choosers {
            if !chooser(given.clone(), member.clone(), hub.clone()).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For a member's key. Returns how its run ends, unless it is to call the reconciler.
    pub(super) async fn follow_placement(
        &self,
        spec: &ControllerSpec,
        record: &Arc<Record>,
        run_cx: &RunContext,
    ) -> Result<Option<Outcome>, BoxError> {
        if self.choosers.is_empty() {
            return Ok(None);
        }
        let (member, hub) = (
            &run_cx.run.handle.key.cluster,
            run_cx.on(run_cx.run.runtime.home.clone()),
        );
        let mut placement = self.placement(record, run_cx).unwrap_or_default();
        let leaving = placement.leaving.remove(member.as_str());
        if leaving.is_none() && !placement.chosen.contains(member.as_str()) {
            return Ok(Some(Outcome::Absent));
        }
        // The placement may be from before the latest edit, so a member acts only while the two agree.
        let (given, labelled) = (spec.as_given(record)?, hub.labelled_member(member).await?);
        match (leaving, self.is_chosen(&given, &labelled, &hub).await?) {
            (None, true) => return Ok(None),
            (Some(since), false) => {
                let is_done = spec.clean_up(record, run_cx).await? == Cleanup::Done;
                // Not `CleanedUp`, which would stand for a later deletion if the member were chosen again meanwhile.
                self.post_report(
                    member,
                    record,
                    plain(ReportState::CleaningUp),
                    is_done.then_some(since),
                );
            }
            _ => {}
        }
        run_cx
            .run
            .with_state(|run_state| run_state.reports_on = None);
        Ok(Some(Outcome::Succeeded))
    }

    /// For the hub's key. Returns the object with its placement, and the first failure to judge a member.
    pub(super) async fn choose(
        &self,
        spec: &ControllerSpec,
        record: &Arc<Record>,
        run_cx: &RunContext,
    ) -> Result<(Arc<Record>, Result<(), BoxError>)> {
        if self.choosers.is_empty() {
            // One that an earlier release of the program stored would be out of date if a later one read it.
            if text_of(record, &self.annotation(run_cx)).is_none() {
                return Ok((record.clone(), Ok(())));
            }
            return Ok((
                self.store_placement(record, run_cx, |_| Ok(None)).await?,
                Ok(()),
            ));
        }
        let (given, members) = (spec.as_given(record)?, run_cx.labelled_members().await?);
        let (mut verdicts, mut judged) = (Verdicts::new(), Ok(()));
        for (name, member) in &members {
            let verdict = match member {
                Ok(member) => self.is_chosen(&given, member, run_cx).await.map(Some),
                Err(_) => Ok(None),
            };
            verdicts.insert(name.as_str(), verdict.as_ref().ok().copied().flatten());
            judged = judged.and(verdict.map(drop));
        }
        if let Err(error) = &judged {
            run_cx.publish(
                record,
                &Event::warning("CannotChooseMembers", describe(&**error)),
            );
        }
        self.remember_inventory(record, run_cx);
        let change = |live: &Record| {
            let mut placement = match self.placement(live, run_cx) {
                Some(placement) => placement,
                None => self.recover(live, &verdicts, run_cx)?,
            };
            placement.recovering &= !self.has_recovered(live, &verdicts);
            placement.choose(&verdicts, spec.has_finalizer().then_some(live.version()));
            Ok(Some(placement))
        };
        Ok((self.store_placement(record, run_cx, change).await?, judged))
    }

    /// For the hub's key that has the members' reports: takes those that have cleaned up off the placement.
    pub(super) async fn release(
        &self,
        name: &ObjectName,
        record: &Arc<Record>,
        run_cx: &RunContext,
    ) -> Result<Arc<Record>> {
        if self
            .placement(record, run_cx)
            .is_none_or(|it| it.leaving.is_empty())
        {
            return Ok(record.clone());
        }
        let change = |live: &Record| {
            let mut placement = self.placement(live, run_cx);
            if let (Some(placement), Some(reports)) =
                (&mut placement, self.store.objects.lock().get(name))
            {
                placement.leaving.retain(|member, since| {
                    let posted = reports
                        .posted
                        .get(&crate::ClusterName::from(member.as_str()));
                    posted.is_none_or(|it| it.uid != live.uid() || it.left.as_ref() != Some(since))
                });
            }
            Ok(placement)
        };
        self.store_placement(record, run_cx, change).await
    }

    async fn store_placement(
        &self,
        record: &Arc<Record>,
        run_cx: &RunContext,
        wanted: impl Fn(&Record) -> Result<Option<Placement>>,
    ) -> Result<Arc<Record>> {
        let (executor, object, annotation) = (
            Executor::of(run_cx),
            record.reference(),
            self.annotation(run_cx),
        );
        if !self.choosers.is_empty() {
            run_cx.reader().need(Objects::of(record), &["patch"]);
        }
        let plan = |live: Option<&Record>| {
            let live = same_object(live, record)?;
            let text = wanted(live)?.map(|placement| json!(placement).to_string());
            // From its deletion on, an object's placement says who has to clean up.
            if live.deleting || text == text_of(live, &annotation) {
                return Ok(None);
            }
            let mut patch = json!({"metadata": {"annotations": {&annotation: text}}});
            if let Some((name, places)) = self.lost_inventory(live, run_cx) {
                patch["metadata"]["annotations"][name] = places.into();
            }
            let request = executor.author().request(Verb::Patch, &object);
            Ok(Some(request.body(&guarded(patch, live))))
        };
        let receipt = executor
            .converge(&object, Some(record.clone()), plan)
            .await?;
        Ok(receipt.record().clone())
    }
}
