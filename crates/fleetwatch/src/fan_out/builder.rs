//! Declaring a fan-out.

use std::{any::Any, marker::PhantomData, time::Duration};

use futures::FutureExt;
use serde::Serialize;

use super::{FanOut, sides::MemberSide};
use crate::{
    BoxError, Cleanup, Controller, Object, Query, Readable, View,
    context::{api::Context, write::to_json},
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
    /// [`Cleanup::Done`], or has left the fleet. Several calls add up.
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
