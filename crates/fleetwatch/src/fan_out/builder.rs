//! Declaring a fan-out.

use std::{any::Any, marker::PhantomData, sync::Arc, time::Duration};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    FanOut, Reports,
    choice::Chooser,
    sides::MemberSide,
    summary::{Summarizer, without_reports},
};
use crate::{
    BoxError, Cleanup, Controller, Error, IntoSelector, Member, Object, Query, Readable, View,
    context::{api::Context, write::to_json},
    object::Reading,
};

/// Marks a [`Controller`] that runs once for each hub object, seen as a `V`, and member.
pub struct PerMember<V>(PhantomData<V>);

impl<V: Readable, S: Send + Sync + 'static> Controller<PerMember<V>, S> {
    /// Runs `reconcile` for each object in the home cluster and each member of the fleet. The context is
    /// the member's, and the object comes without its status. A sick member fails only its own keys.
    ///
    /// Any change to the object outside its status runs it again, whatever the view.
    ///
    /// What it returns, or its error, becomes the member's [`Report`](crate::Report) in the object's
    /// `status.members`. The entries of members that have left are dropped.
    pub fn per_member<Fut, R, E>(
        name: &str,
        reconcile: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        V: View,
        Fut: Future<Output = Result<R, E>> + Send + 'static,
        R: Serialize,
        E: Into<BoxError>,
    {
        Self::per_member_in(name, Query::all(), reconcile)
    }

    /// Like [`per_member`](Self::per_member), for only the hub objects that a query selects. What was made
    /// for one that leaves the selection stays in the members.
    pub fn per_member_in<Fut, R, E>(
        name: &str,
        objects: Query<V>,
        reconcile: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<R, E>> + Send + 'static,
        R: Serialize,
        E: Into<BoxError>,
    {
        let reporting = move |object, cx: Context<S>| {
            let run = cx.run_cx().run.clone();
            reconcile(object, cx).map(move |outcome| {
                let result = to_json(&outcome.map_err(Into::into)?)?;
                run.with_state(|run_state| run_state.result = Some(result));
                Ok::<_, BoxError>(())
            })
        };
        let mut controller = Self::for_objects(name, objects, reporting);
        controller.spec.extension = Some(Box::new(MemberSide(FanOut::new(name))));
        (
            controller.spec.objects_are_at_home,
            controller.spec.hides_status,
        ) = (true, true);
        controller.on_members()
    }

    /// Keeps a finalizer on each hub object from before any member is written to. When the object is
    /// deleted, `hook` runs in each member, and the finalizer goes once every member has returned
    /// [`Cleanup::Done`], or has left the fleet. It also runs in a member that [stops being
    /// chosen](Self::members_where). Several calls add up.
    pub fn cleanup<Fut, E>(
        self,
        finalizer: &str,
        hook: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Cleanup, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.with_cleanup(finalizer, hook)
    }

    /// Runs only in the members whose [labels](Member::labels) match. The rest is as with
    /// [`members_where`](Self::members_where).
    pub fn members_matching<Form>(self, selector: impl IntoSelector<Form>) -> Self {
        self.with_fan_out(|fan_out| match selector.into_selector() {
            Ok(selector) => fan_out.choosers.push(Arc::new(move |_, member: Member, _| {
                std::future::ready(Ok(selector.matches(member.labels()))).boxed()
            })),
            Err(error) => fan_out.mistake = Some(error),
        })
    }

    /// Runs only in the members that `choose` accepts for the object. Several calls must all accept.
    ///
    /// A member that is not chosen has no run and no report. In one that stops being chosen, the
    /// [`cleanup`](Self::cleanup) hook runs, and its report goes once that is done.
    ///
    /// `choose` gets a context in the home cluster, and is asked again when the object, the member's labels or
    /// anything that it read changes. It is asked often, so it should only read. While it fails for a member, nothing
    /// changes there, and an Event on the object says why. The choice is kept in an annotation on the object, which
    /// takes the right to `patch` it.
    ///
    /// ```no_run
    /// # use fleetwatch::{Member, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
    /// # async fn copy(_: Object<ConfigMap>, _: Context) -> Result<()> { Ok(()) }
    /// async fn is_wanted(original: Object<ConfigMap>, member: Member, _hub: Context) -> Result<bool> {
    ///     let selector = original.data.as_ref().and_then(|data| data.get("members"));
    ///     selector.map_or(Ok(false), |selector| member.matches(selector))
    /// }
    ///
    /// let copy = Controller::per_member("copy", copy).members_where(is_wanted).without_reports();
    /// ```
    pub fn members_where<Fut, E>(
        self,
        choose: impl Fn(Object<V>, Member, Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<bool, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let whole = self.is_whole();
        let chooser: Chooser = Arc::new(move |record, member, hub| {
            let cx = Context::new(hub, Arc::new(()));
            let asked = Object::decode(record, Reading::of_one(whole))
                .map(|object| choose(object, member, cx));
            async move { asked.map_err(Error::terminal)?.await.map_err(Into::into) }.boxed()
        });
        self.with_fan_out(|fan_out| fan_out.choosers.push(chooser))
    }

    /// Applies what `summarize` makes of the members' [`Reports`] to the hub object's status, as
    /// [`Context::apply_status`] does. `R` is what the reconciler returns. Several calls add up.
    ///
    /// It gets a context in the home cluster, and runs after each batch of reports, and when the object or anything
    /// that it read changes. It may return the kind's whole status, with the field of the reports left empty.
    ///
    /// ```no_run
    /// # use fleetwatch::{Reports, prelude::*, serde_json::{Value, json}};
    /// async fn summarize<Policy>(policy: Object<Policy>, reports: Reports<u32>, hub: Context) -> Result<Value> {
    ///     let message = format!("{} of {} members", reports.reconciled(), reports.len());
    ///     let mut conditions = hub.conditions(&policy).await?;
    ///     conditions.set("Ready", reports.all_reconciled(), "Counted", &message);
    ///     Ok(json!({"nodes": reports.results().sum::<u32>(), "conditions": conditions.into_vec()}))
    /// }
    /// ```
    pub fn summarize<R, Fut, T, E>(
        self,
        summarize: impl Fn(Object<V>, Reports<R>, Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        R: DeserializeOwned,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize,
        E: Into<BoxError>,
    {
        let (whole, summarize) = (self.is_whole(), Arc::new(summarize));
        let summarizer: Summarizer = Arc::new(move |record, entries, field, hub| {
            let (summarize, cx) = (summarize.clone(), Context::new(hub, Arc::new(())));
            Box::pin(async move {
                let object = Object::<V>::decode(record.clone(), Reading::of_one(whole))?;
                let asked = summarize(
                    object.clone(),
                    Reports::decode(&record, entries)?,
                    cx.clone(),
                );
                let status = to_json(&asked.await.map_err(Into::into)?)?;
                let status = without_reports(&record, status, field.as_deref())?;
                cx.apply_status(&object, status).await?;
                Ok::<_, BoxError>(())
            })
        });
        self.with_fan_out(|fan_out| fan_out.summarizers.push(summarizer))
    }

    /// How long a deleted hub object waits for members that cannot clean up, counted from when this process
    /// first asks them. Default 5 min. The object is then put in a Secret in the manager's namespace, from
    /// which those members clean up when they can. Without the rights to Secrets there, it goes on waiting.
    pub fn cleanup_timeout(self, timeout: Duration) -> Self {
        self.with_fan_out(|fan_out| fan_out.cleanup_timeout = timeout)
    }

    /// Puts the reports in this field of the status, in place of `members`.
    pub fn reports_in(self, field: &str) -> Self {
        self.with_fan_out(|fan_out| fan_out.field = Some(field.into()))
    }

    /// Publishes no reports, for a kind that has no status or no room in it.
    pub fn without_reports(self) -> Self {
        self.with_fan_out(|fan_out| fan_out.field = None)
    }

    fn is_whole(&self) -> bool {
        self.spec
            .primary
            .as_ref()
            .is_some_and(|query| query.is_whole())
    }

    fn with_fan_out(mut self, change: impl FnOnce(&mut FanOut)) -> Self {
        let extension = self
            .spec
            .extension
            .as_deref_mut()
            .map(|extension| extension as &mut dyn Any);
        if let Some(MemberSide(fan_out)) = extension.and_then(<dyn Any>::downcast_mut) {
            change(fan_out);
        }
        self
    }
}
