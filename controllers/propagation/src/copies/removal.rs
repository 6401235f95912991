//! Deleting or orphaning the copy in a member that leaves a record.

use std::time::Duration;

use fleetwatch::prelude::*;
use serde_json::json;
use tokio::time::Instant;

use super::{Task, view::Copy};
use crate::{
    api::{self, names, outcome::Outcome, record::Removal, source::has_ended},
    content::followers,
    reports,
};

/// For so long a member may fail to let go of a copy's finalizer, before its removal or an uninstall goes on without.
const RELEASE_PATIENCE: Duration = Duration::from_secs(60);

impl Task<'_> {
    pub(super) async fn remove(&mut self, removal: Removal) -> Result<()> {
        self.failure = Outcome::DeletionFailed;
        let Some(copy) = self.own_copy().await? else {
            self.conclude(Outcome::Removed, "");
            return Ok(());
        };
        let is_namespace = self.config.source_type.id() == ("", "Namespace");
        let is_orphaned = removal == Removal::Orphan;
        let stays_ended = || !self.record.plan.state.is_ending && has_ended(&copy.status.value());
        // The record has to say that these stay, since their followers go by it.
        let obstacle = match removal {
            _ if removal.deletes() && copy.is_refused => Some(Outcome::ManagedLabelFalse),
            Removal::OrphanAdopted if copy.is_adopted => Some(Outcome::Adopted),
            Removal::DeleteUnlessEnded if stays_ended() => Some(Outcome::Ended),
            _ => None,
        };
        if let Some(outcome) = obstacle {
            self.conclude(outcome, "");
            return Ok(());
        }
        if copy.finalizers.iter().any(|it| it == names::COPY_FINALIZER) {
            // The change runs this key again.
            self.release(&copy).await?;
        } else if removal == Removal::Release {
            self.conclude(Outcome::Removed, "");
            return Ok(());
        } else if is_namespace || is_orphaned {
            let annotations = json!({names::ORPHANED: is_orphaned.then_some("true")});
            if copy.is_managed {
                self.cx.patch(&copy, json!({"metadata": {"labels": {names::MANAGED: null}, "annotations": annotations}})).await?;
            }
            self.conclude(Outcome::Removed, "");
            return Ok(());
        } else if !copy.is_deleted && !self.cx.delete(&copy).if_unchanged().await?.is_terminating()
        {
            self.conclude(Outcome::Removed, "");
            return Ok(());
        }
        self.conclude(Outcome::WaitingForRemoval, "");
        Ok(())
    }

    /// Reports `DeletionFailed` only once the failure has lasted, since that takes the member off the record.
    pub(super) fn fail_to_release(&mut self, error: &Error) {
        let earlier = self.cx.state().with(self.record, |memory| {
            reports::find(&memory.reports, self.member.name())?.failing_since
        });
        let since = *self
            .report
            .failing_since
            .insert(earlier.unwrap_or_else(Instant::now));
        let outcome = if since.elapsed() < RELEASE_PATIENCE {
            Outcome::WaitingForRemoval
        } else {
            Outcome::DeletionFailed
        };
        self.conclude(outcome, &error.to_string());
    }

    /// Takes the finalizer off a Job or a Pod.
    pub(super) async fn release(&self, copy: &Object<Copy>) -> Result<()> {
        api::set_finalizer(
            self.cx,
            copy,
            &copy.finalizers,
            names::COPY_FINALIZER,
            false,
        )
        .await
    }

    /// The object of the source's name, if this key or KubeAdmiral made it. Its labels alone would not prove that.
    async fn own_copy(&self) -> Result<Option<Object<Copy>>> {
        let name = &self.record.source;
        // At a takeover, a follower may seem unwanted only because its leader's record has yet to name it.
        if self.record.plan.state.is_ending || !followers::can_follow(&self.config.source_type) {
            match api::get::<Copy, _>(self.cx, &self.kind, name).await {
                Ok(Some(copy)) if copy.is_kubeadmirals => return Ok(Some(copy)),
                Err(error) if error.cause() != Cause::NotServed => return Err(error),
                _ => {}
            }
        }
        let mut owned = self.cx.list_dynamic::<Copy>(&self.kind).owned();
        if let Some(namespace) = name.namespace() {
            owned = owned.namespace(namespace);
        }
        match owned.await {
            Ok(owned) => Ok(owned
                .into_iter()
                .find(|copy| copy.name() == name.name() && !copy.is_orphaned)),
            Err(error) if error.cause() == Cause::NotServed => Ok(None),
            Err(error) => Err(error),
        }
    }
}
