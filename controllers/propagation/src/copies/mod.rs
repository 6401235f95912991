//! One key for each record and each of its members. It writes or removes the copy, and reports on it.

mod removal;
mod room;
mod view;

use std::time::Duration;

use fleetwatch::{Receipt, prelude::*};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use self::view::Copy;
use crate::{
    api::{
        self, Json,
        member::{self, Member},
        names,
        outcome::Outcome,
        record::{Record, Removal, Role},
        source::{self, Source, has_ended, replicas_in},
        type_config::{self, TypeConfig},
    },
    content::{node_ports, render::render, status},
    policies,
    reports::{Cx, Report},
};

const LONGEST_MESSAGE: usize = 400;
/// What makes a copy invalid may lie in the member, such as a node port that is taken, and no watch shows its end.
const RETRY_REFUSED: Duration = Duration::from_secs(120);

/// One run.
struct Task<'a> {
    cx: &'a Cx,
    record: &'a Object<Record>,
    config: &'a TypeConfig,
    kind: Kind,
    member: Object<Member>,
    report: Report,
    /// The outcome if a call fails now.
    failure: Outcome,
}

pub async fn reconcile(record: Object<Record>, cx: Cx) -> Result<()> {
    let (hub, name) = (cx.hub(), cx.key().cluster());
    let member = hub
        .get_dynamic::<Member>(&member::kind(), name.as_str())
        .await?
        .filter(|it| it.is_ready);
    let kinds = hub.derived(type_config::kinds).await?;
    let role = record
        .plan
        .roles
        .get(name.as_str())
        .filter(|_| record.has_state);
    let stand_in =
        (role == Some(Role::Leaving(Removal::Release))).then(|| TypeConfig::bare(&record.kind));
    let config = kinds.find(&record.kind).or(stand_in.as_ref());
    let (Some(member), Some(config), Some(role)) = (member, config, role) else {
        return Ok(());
    };
    let (kind, report) = (config.source_type.to_kind(), Report::default());
    let mut task = Task {
        cx: &cx,
        record: &record,
        config,
        kind,
        member,
        report,
        failure: Outcome::CreationFailed,
    };
    task.report.summary.generation = record.generation;
    let done = match role {
        Role::Leaving(removal) => task.remove(removal).await,
        _ => task.keep(role).await,
    };
    if let Err(error) = &done {
        match error.cause() {
            // A lost race says nothing about the member.
            Cause::Conflict | Cause::Gone | Cause::Lagging | Cause::NotOwner | Cause::Stopped => {
                return done;
            }
            Cause::Unreachable => task.conclude(Outcome::ClusterNotReady, "it cannot be reached"),
            _ if role == Role::Leaving(Removal::Release) => task.fail_to_release(error),
            _ => task.conclude(task.failure, &error.to_string()),
        }
    }
    cx.state().post(&record, name, task.report);
    done.map_err(|error| {
        if error.cause() == Cause::Invalid {
            cx.requeue_after(RETRY_REFUSED);
            Error::terminal(error)
        } else {
            error
        }
    })
}

fn collectable(mut copy: Value) -> Value {
    // The first wakes nobody, and the second may quote a Secret.
    copy["metadata"]["resourceVersion"].take();
    if let Some(Value::Object(annotations)) = copy.pointer_mut("/metadata/annotations") {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    if let Some(metadata) = copy["metadata"].as_object_mut() {
        metadata.retain(|key, value| key != "managedFields" && !value.is_null());
    }
    copy
}

impl Task<'_> {
    fn conclude(&mut self, outcome: Outcome, message: &str) {
        self.report.outcome = Some(outcome);
        self.report.message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].into();
    }

    async fn keep(&mut self, role: Role) -> Result<()> {
        let (hub, name) = (self.cx.hub(), &self.record.source);
        let copy = api::get::<Copy, _>(self.cx, &self.kind, name).await?;
        if role == Role::Retained && copy.is_none() {
            self.conclude(Outcome::Removed, "");
            return Ok(());
        }
        let status = copy
            .as_ref()
            .filter(|copy| copy.is_managed)
            .map(|copy| copy.status.value())
            .unwrap_or_default();
        if let Some(copy) = &copy {
            self.failure = Outcome::UpdateFailed;
            if copy.is_refused {
                self.release(copy).await?;
                self.conclude(Outcome::ManagedLabelFalse, "");
                return Ok(());
            }
            if copy.is_managed {
                self.observe(&status).await?;
            }
        }

        // An ended copy is held, so that it is not written again.
        let deleted = copy.as_ref().filter(|it| it.is_deleted);
        if let Some(copy) = deleted.filter(|_| !has_ended(&status)) {
            self.release(copy).await?;
        }

        let Some(source) = api::get::<Source, _>(&hub, &self.kind, name)
            .await?
            .filter(|it| !it.is_deleted)
        else {
            return Ok(());
        };
        if self.config.runs_once() && source.has_ended {
            // No copy is written from now on, so none has to be held.
            if let Some(copy) = deleted.filter(|_| has_ended(&status)) {
                self.release(copy).await?;
            }
            self.conclude(copy.map_or(Outcome::Ended, |_| Outcome::Ok), "");
            self.report.summary.is_ready = true;
            return Ok(());
        }
        let mut template = source::template(&source)?;
        if source.inputs(&template, self.config) != self.record.plan.state.inputs {
            return Ok(());
        }
        node_ports::remove(&mut template, &self.record.plan.state.assigned_ports);
        let migration = self.record.plan.state.migrate_after.map(|seconds| {
            (
                seconds,
                api::at(&template, &self.config.path_definition.label_selector).clone(),
            )
        });
        let place = (self.member.name(), &self.member.labels);
        let overrides = policies::overrides(&hub, &source).await?;
        let body = match overrides
            .and_then(|all| render(template, self.config, role.replicas(), &all, place))
        {
            Ok(body) => body,
            Err(problem) => {
                self.conclude(Outcome::ApplyOverridesFailed, &problem);
                return Ok(());
            }
        };
        let Some((receipt, replicas)) = self.write(body, &source, copy.as_ref()).await? else {
            self.report.collected = Json::default();
            self.report.summary.status = Json::default();
            self.conclude(Outcome::AlreadyExists, "");
            return Ok(());
        };
        if receipt.is_terminating() && !has_ended(&status) {
            self.conclude(
                Outcome::PendingCreate,
                "an earlier object of this name is being deleted",
            );
            return Ok(());
        }
        self.conclude(Outcome::Ok, "");
        self.report.copy_generation = receipt.generation();
        let seen = status["observedGeneration"].as_i64();
        let is_current = copy.is_some_and(|it| it.uid() == receipt.uid())
            && (seen.is_none() || seen >= receipt.generation());
        self.report.summary.observed = (is_current && seen.is_some()).then_some(source.generation);
        let paths = &self.config.path_definition;
        let counted = [
            &paths.available_replicas_status,
            &paths.ready_replicas_status,
        ]
        .into_iter()
        .find(|path| !path.is_empty());
        let path = counted
            .and_then(|path| path.strip_prefix("status."))
            .unwrap_or("readyReplicas");
        let lacking =
            replicas.filter(|wanted| api::at(&status, path).as_u64().unwrap_or_default() < *wanted);
        self.report.summary.is_ready = is_current && lacking.is_none();
        let is_rolled_out = self.report.summary.is_ready && status::is_updated(&status);
        self.report.summary.rolled_out = is_rolled_out.then_some(source.generation);
        if let (Some(wanted), Some((seconds, selector)), Role::Scheduled(Some(_))) =
            (lacking, migration, role)
        {
            self.report.summary.room =
                room::estimate(self.cx, name, &selector, wanted, seconds).await?;
        }
        Ok(())
    }

    /// Notes what is to be added up and collected.
    async fn observe(&mut self, status: &Value) -> Result<()> {
        if status::has_sum(self.config) {
            self.report.summary.status = Json::new(&status::reduce(status, self.config));
        }
        let collection = &self.config.status_collection;
        if !collection.enabled {
            return Ok(());
        }
        // A view of the whole copy would be kept in memory.
        let is_in_status = |path: &String| path.split('.').next() == Some("status");
        let copy = match collection.fields.iter().all(is_in_status) {
            true => Some(json!({"status": status})),
            false => api::get::<Json, _>(self.cx, &self.kind, &self.record.source)
                .await?
                .map(|whole| collectable(whole.value())),
        };
        if let Some(copy) = copy {
            let mut fields = json!({});
            for path in collection
                .fields
                .iter()
                .filter(|path| !api::at(&copy, path).is_null())
            {
                api::put(&mut fields, path, api::at(&copy, path).clone());
            }
            self.report.collected = Json::new(&fields);
        }
        Ok(())
    }

    /// Returns the replicas that the copy was given too, or `None` if the name is taken by the member's own object.
    async fn write(
        &self,
        mut body: Value,
        source: &Source,
        copy: Option<&Object<Copy>>,
    ) -> Result<Option<(Receipt, Option<u64>)>> {
        let (name, replicas_path) = (
            &self.record.source,
            &self.config.path_definition.replicas_spec,
        );
        let is_asked = copy.is_some() && source.adopts_in(self.member.name()).unwrap_or_default();
        if copy.is_some_and(|copy| copy.is_orphaned) && !is_asked {
            return Ok(None);
        }
        let metadata = &mut body["metadata"];
        (metadata["name"], metadata["namespace"]) = (name.name().into(), name.namespace().into());
        metadata["labels"][names::MANAGED] = "true".into();
        if copy.is_some_and(|copy| copy.is_adopted || (is_asked && !copy.is_managed)) {
            metadata["annotations"][names::ADOPTED] = "true".into();
        }
        if self.config.runs_once() {
            metadata["finalizers"] = json!([names::COPY_FINALIZER]);
        }
        // Leaving the field out would reset it for as long as no autoscaler has set it.
        let mut scaled = None;
        if source.is_set(names::RETAIN_REPLICAS) && copy.is_some() {
            scaled = api::get::<Json, _>(self.cx, &self.kind, name).await?;
            if let Some(replicas) = scaled
                .as_ref()
                .and_then(|it| replicas_in(&it.value(), self.config))
            {
                api::put(&mut body, replicas_path, replicas.into());
            }
        }
        let apply = || {
            let mut apply = self.cx.apply_dynamic(&self.kind, &body);
            if is_asked || copy.is_some_and(|copy| copy.is_kubeadmirals) {
                apply = apply.adopt();
            }
            match &scaled {
                Some(read) => apply.if_unchanged(read),
                None => apply,
            }
        };
        let mut applied = apply().await;
        if applied
            .as_ref()
            .is_err_and(|error| error.cause() == Cause::NoNamespace)
        {
            let namespace = json!({"metadata": {"name": name.namespace()}});
            match self
                .cx
                .create_dynamic(&Kind::of::<Namespace>(), &namespace)
                .unowned()
                .untracked()
                .await
            {
                Err(error) if error.cause() != Cause::AlreadyExists => return Err(error),
                _ => applied = apply().await,
            }
        }
        match applied {
            Ok(receipt) => Ok(Some((receipt, replicas_in(&body, self.config)))),
            Err(error)
                if matches!(error.cause(), Cause::NotOurs | Cause::Conflict)
                    && !error.is_transient() =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
