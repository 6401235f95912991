//! Deletes: preconditions, grace periods, finalizers and propagation.

use std::sync::Arc;

use http::header;
use serde_json::Value;

use super::{Input, Renderer, Reply, list::Filter, respond_json, verbs::failed_precondition};
use crate::{
    clock,
    cluster::Cluster,
    json::Json,
    kinds::{DEFINITIONS, NAMESPACES, PODS, definition},
    request::{BodyType, Call, Query, parse_body},
    schema::{builtin, decode::decode},
    status::{Result, Status, success},
    store::Stored,
    validation::metadata::{FOREGROUND, ORPHAN},
};

const PERMANENT_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

pub(crate) struct Deletion {
    object: Arc<Stored>,
    is_gone: bool,
}

impl Cluster {
    pub(super) fn delete_one(
        &mut self,
        call: &mut Call,
        input: &Input,
        mut renderer: Renderer,
    ) -> Reply {
        let options = read_options(call, input)?;
        if *call.resource.collection == *NAMESPACES
            && PERMANENT_NAMESPACES.contains(&call.name.as_str())
        {
            return Err(call
                .subject()
                .forbidden("this namespace may not be deleted"));
        }
        let Deletion { object, is_gone } = self.delete(call, &options)?;
        if is_gone && !call.resource.strategy.rules().returns_deleted {
            let mut details = call.subject().details();
            details.copy("uid", &object.value["metadata"]);
            return Ok(respond_json(200, &success(details)));
        }
        renderer.is_raw = !is_gone;
        let is_accepted = !is_gone && options["orphanDependents"] == false;
        renderer.reply(if is_accepted { 202 } else { 200 }, &object)
    }

    pub(super) fn delete_collection(
        &mut self,
        call: &mut Call,
        input: &Input,
        renderer: &Renderer,
    ) -> Reply {
        let filter = Filter::new(call, &input.query, false)?;
        let options = read_options(call, input)?;
        let page = self.page(call, &input.query, &filter)?;
        for stored in &page.items {
            call.name = stored.value.meta("name").text().to_owned();
            // The real server skips what is special about deleting a CRD here, so its objects stay stored.
            self.delete_by(call, &options, false)?;
        }
        renderer.list(&page)
    }

    pub fn delete(&mut self, call: &Call, options: &Value) -> Result<Deletion> {
        self.delete_by(
            call,
            options,
            [NAMESPACES, DEFINITIONS].contains(&&*call.resource.collection),
        )
    }

    /// `is_special` starts by marking the object, for a controller to empty it.
    fn delete_by(&mut self, call: &Call, options: &Value, is_special: bool) -> Result<Deletion> {
        let old = self.existing(call)?;
        let mut object = call.resource.read(&old).into_owned();
        let is_ending = !object.meta("deletionTimestamp").is_null();
        let collection = &*call.resource.collection;

        check_preconditions(call, &object, &options["preconditions"], is_special)?;
        crate::webhooks::conversion_failure()?;
        self.call_validators(call, None, Some(&object))?;
        if collection == NAMESPACES && is_ending && !object["spec"]["finalizers"].is_blank() {
            return Ok(Deletion {
                object: old,
                is_gone: false,
            });
        }
        if is_special && !is_ending {
            let now = self.clock.now();
            object.set_meta("deletionTimestamp", now.as_str());
            if collection == NAMESPACES {
                object.slot("status").set("phase", "Terminating");
                set_propagation(call, &mut object, options);
            } else {
                definition::start_deletion(&mut object, &now);
            }
            let object = self.save(call, call.key(), object, Some(&old))?;
            return Ok(Deletion {
                object,
                is_gone: false,
            });
        }
        let mut grace = None;
        if collection == PODS && (!is_ending || object.meta("deletionGracePeriodSeconds").int() > 0)
        {
            grace = self.start_grace_period(&mut object, options);
            if grace.is_none() {
                return Ok(Deletion {
                    object: old,
                    is_gone: false,
                });
            }
        }
        set_propagation(call, &mut object, options);
        let has_finalizers = !object.meta("finalizers").is_blank();
        let lost_finalizers = !has_finalizers && !old.value.meta("finalizers").is_blank();
        if grace.is_none()
            && lost_finalizers
            && options["preconditions"]["resourceVersion"].is_string()
        {
            // The real server replaces the precondition with the version of a write that it did not make.
            let version = object.meta("resourceVersion").text();
            return Err(failed_precondition(call, "ResourceVersion", "", version));
        }
        if grace.is_none() && has_finalizers {
            self.mark_deleted(&mut object, 0);
        }
        let mut last = old.clone();
        if grace.is_some() || has_finalizers {
            last = self.save(call, call.key(), object, Some(&old))?;
            if has_finalizers || grace > Some(0) {
                return Ok(Deletion {
                    object: last,
                    is_gone: false,
                });
            }
        }
        if !call.is_dry_run {
            last = self.store.versioned(last.value.clone(), last.form);
            self.store.write(call.key(), None);
        }
        Ok(Deletion {
            object: last,
            is_gone: true,
        })
    }

    /// Starts or shortens a pod's grace period. `None` if the one that is running stays.
    fn start_grace_period(&self, pod: &mut Value, options: &Value) -> Option<i64> {
        let asked = options["gracePeriodSeconds"]
            .as_i64()
            .map(|it| if it < 0 { 1 } else { it });
        let Some(deadline) = pod
            .meta("deletionTimestamp")
            .as_str()
            .map(clock::seconds_of)
        else {
            let is_running = !pod["spec"]["nodeName"].is_blank()
                && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
            let period = if is_running {
                asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int())
            } else {
                0
            };
            self.mark_deleted(pod, period);
            return Some(period);
        };
        let running = pod.meta("deletionGracePeriodSeconds").int();
        let period = asked.filter(|asked| *asked < running)?;
        let (deadline, now) = (
            deadline.saturating_sub(running - period),
            self.clock.seconds(),
        );
        pod.set_meta("deletionTimestamp", clock::format(deadline.max(now)));
        pod.set_meta(
            "deletionGracePeriodSeconds",
            if deadline < now {
                period.min(1)
            } else {
                period
            },
        );
        Some(period)
    }

    fn mark_deleted(&self, object: &mut Value, grace: i64) {
        let deadline = self.clock.seconds().saturating_add(grace);
        let earlier = object
            .meta("deletionTimestamp")
            .as_str()
            .map(clock::seconds_of);
        let generation = object.meta("generation").int();
        if earlier.is_none() && generation > 0 {
            object.set_meta("generation", generation.saturating_add(1));
        }
        object.set_meta(
            "deletionTimestamp",
            clock::format(earlier.unwrap_or(deadline).min(deadline)),
        );
        object.set_meta("deletionGracePeriodSeconds", grace);
    }
}

fn read_options(call: &mut Call, input: &Input) -> Result<Value> {
    let options = if input.body().is_empty() {
        input.query.delete_options()?
    } else {
        let body_type = BodyType::of_object(input.header(header::CONTENT_TYPE), input.body())?;
        let mut options = parse_body(body_type, input.body()).map_err(Status::bad_request)?;
        decode(&builtin::named("meta.DeleteOptions"), &mut options).map_err(Status::bad_request)?;
        options
    };
    if options["ignoreStoreReadErrorWithClusterBreakingPotential"].is_true() {
        return Err(Status::not_modelled("the deletion of corrupt objects"));
    }
    call.is_dry_run = Query::check_delete_options(&options)?;
    Ok(options)
}

pub(super) fn check_preconditions(
    call: &Call,
    object: &Value,
    preconditions: &Value,
    is_special: bool,
) -> Result<()> {
    let checks = [
        ("uid", "UID", "deleted and then recreated"),
        ("resourceVersion", "ResourceVersion", "modified"),
    ];
    for (field, what, fate) in checks {
        let actual = object.meta(field).text();
        let Some(wanted) = preconditions[field]
            .as_str()
            .filter(|wanted| *wanted != actual)
        else {
            continue;
        };
        return Err(match is_special {
            true => call.subject().conflict(format!("Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}")),
            false => call.resource.kind_subject(&call.name).conflict(format!(
                "the {what} in the precondition ({wanted}) does not match the {what} in record ({actual}). The object might have been {fate}"
            )),
        });
    }
    Ok(())
}

/// Sets the finalizer that tells the garbage collector what to do with the dependents.
fn set_propagation(call: &Call, object: &mut Value, options: &Value) {
    // Events cannot have dependents.
    if &*call.resource.collection == "events" {
        return;
    }
    let present = object
        .meta("finalizers")
        .items()
        .iter()
        .map(Json::text)
        .find_map(|it| [ORPHAN, FOREGROUND].into_iter().find(|known| *known == it));
    let wanted = match (
        options["orphanDependents"].as_bool(),
        options["propagationPolicy"].text(),
    ) {
        (Some(true), _) | (None, "Orphan") => Some(ORPHAN),
        (None, "Foreground") => Some(FOREGROUND),
        (Some(false), _) | (None, "Background") => None,
        _ => present.or((&*call.resource.collection == "jobs").then_some(ORPHAN)),
    };
    if wanted != present {
        let metadata = object.slot("metadata");
        metadata.retain("finalizers", |it| it != ORPHAN && it != FOREGROUND);
        if let Some(wanted) = wanted {
            metadata.push("finalizers", wanted);
        }
    }
}
