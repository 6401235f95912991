//! Get, create, update, patch and apply, up to the point where they share the write path.

use std::sync::Arc;

use http::header;
use serde_json::Value;

use super::{
    Input, Renderer, Reply,
    decode::{
        check_name, check_namespace, check_type, invalid_patch, report_unknown, resets_managers,
        with_field_manager,
    },
    list::parse_version,
};
use crate::{
    cluster::Cluster,
    json::Json,
    patch::patch,
    request::{BodyType, Call},
    status::{Result, Status},
    store::Stored,
};

impl Cluster {
    pub fn existing(&self, call: &Call) -> Result<Arc<Stored>> {
        self.store
            .get(&call.key())
            .cloned()
            .ok_or_else(|| call.subject().not_found())
    }

    pub(super) fn get(&self, call: &Call, input: &Input, renderer: &Renderer) -> Reply {
        self.check_reached(parse_version(input.query.text("resourceVersion"))?)?;
        renderer.reply(200, &*self.existing(call)?)
    }

    pub(super) fn post(&mut self, call: &mut Call, input: &Input, renderer: &Renderer) -> Reply {
        self.check_definition_takes_objects(call)?;
        input.read_options(call, "CreateOptions", false)?;
        let (mut object, is_reset) = input.object(call)?;
        check_namespace(call, &mut object)?;
        clear_system_fields(&mut object);
        drop_repeated_owners(call, &mut object, "");
        with_field_manager(call, self.clock.now(), |it| {
            it.update(&it.empty_object(), &mut object, is_reset)
        });
        renderer.reply(201, &*self.create(call, object)?)
    }

    pub(super) fn put(&mut self, call: &mut Call, input: &Input, renderer: &Renderer) -> Reply {
        input.read_options(call, "UpdateOptions", false)?;
        let (mut object, is_reset) = input.object(call)?;
        check_name(call, &mut object)?;
        drop_repeated_owners(call, &mut object, "");
        let old = self.store.get(&call.key()).cloned();
        if old.is_none() && !call.resource.strategy.rules().creates_on_update {
            return Err(call.subject().not_found());
        }
        let uid = old.as_ref().map_or("", |old| old.value.meta("uid").text());
        check_precondition(call, "UID", object.meta("uid"), uid)?;
        if let Some(old) = old {
            return renderer.reply(200, &*self.replace(call, &old, object, is_reset)?);
        }
        with_field_manager(call, self.clock.now(), |it| {
            it.update(&it.empty_object(), &mut object, is_reset)
        });
        renderer.reply(201, &*self.create_by_update(call, object)?)
    }

    /// Updates an object, and records the call's manager.
    pub fn replace(
        &mut self,
        call: &Call,
        old: &Stored,
        mut object: Value,
        is_reset: bool,
    ) -> Result<Arc<Stored>> {
        let live = call.resource.read(old);
        with_field_manager(call, self.clock.now(), |it| {
            it.update(&live, &mut object, is_reset)
        });
        self.update(call, old, &live, object)
    }

    pub(super) fn patch(&mut self, call: &mut Call, input: &Input, renderer: &Renderer) -> Reply {
        let body_type =
            BodyType::of_patch(input.header(header::CONTENT_TYPE), call.resource.is_custom)?;
        input.read_options(call, "PatchOptions", body_type == BodyType::Apply)?;
        let BodyType::Patch(kind) = body_type else {
            return self.apply(call, input, renderer);
        };
        let (old, resource) = (self.existing(call)?, &call.resource);
        let live = resource.read(&old);
        let mut object = patch(kind, &resource.ty, Value::clone(&live), input.body())?;
        let is_reset = resets_managers(call, &object);
        if !resource.is_custom {
            object.or_set("apiVersion", resource.api_version.as_str());
            object.or_set("kind", resource.kind.as_str());
        }
        check_type(&object, &resource.api_version, &resource.kind)?;
        let decoded = resource.strategy.decode(&resource.ty, &mut object, false);
        decoded
            .and_then(|unknown| report_unknown(call, &unknown))
            .map_err(|why| invalid_patch(&why))?;
        check_name(call, &mut object)?;
        with_field_manager(call, self.clock.now(), |it| {
            it.update(&live, &mut object, is_reset)
        });
        drop_repeated_owners(call, &mut object, " after mutating admission happens");
        renderer.reply(200, &*self.update(call, &old, &live, object)?)
    }

    fn apply(&mut self, call: &Call, input: &Input, renderer: &Renderer) -> Reply {
        let resource = &call.resource;
        let old = self.store.get(&call.key()).cloned();
        if old.is_none()
            && !call.subresource.is_empty()
            && !resource.strategy.rules().creates_on_update
        {
            return Err(call.subject().not_found());
        }
        let applied = input.applied(&resource.api_version, &resource.kind)?;
        let live = old.as_ref().map(|old| resource.read(old));
        let force = input.query.flag("force") == Some(true);
        let mut object = with_field_manager(call, self.clock.now(), |it| match &live {
            Some(live) => it.apply(live, &applied, force),
            None => it.apply(&it.empty_object(), &applied, force),
        })?;
        let decoded = resource.strategy.decode(&resource.ty, &mut object, true);
        decoded.map_err(|why| {
            Status::unclassified(format!(
                "failed to convert new object to proper version: {why}"
            ))
        })?;
        if let (Some(old), Some(live)) = (&old, &live) {
            check_name(call, &mut object)?;
            return renderer.reply(200, &*self.update(call, old, live, object)?);
        }
        if let Some(uid) = object.meta("uid").as_str() {
            let why = format!(
                "uid mismatch: the provided object specified uid {uid}, and no existing object was found"
            );
            return Err(call.subject().conflict(why));
        }
        check_name(call, &mut object)?;
        self.check_definition_takes_objects(call)?;
        renderer.reply(201, &*self.create_by_update(call, object)?)
    }

    fn create_by_update(&mut self, call: &Call, mut object: Value) -> Result<Arc<Stored>> {
        object.set_meta("selfLink", Value::Null);
        if !call.is_dry_run {
            object.set_meta("resourceVersion", Value::Null);
        }
        // The real server makes a Service that has no address.
        if !call.subresource.is_empty() {
            return Err(Status::not_modelled(
                "creating a Service by a write to its status",
            ));
        }
        self.create(call, object)
    }
}

fn clear_system_fields(object: &mut Value) {
    for field in [
        "uid",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "selfLink",
    ] {
        object.set_meta(field, Value::Null);
    }
}

fn drop_repeated_owners(call: &Call, object: &mut Value, when: &str) {
    let (mut seen, mut repeated) = (Vec::new(), Vec::new());
    object.slot("metadata").retain("ownerReferences", |owner| {
        let is_new = !seen.contains(owner);
        if is_new {
            seen.push(owner.clone());
        } else {
            repeated.push(owner["uid"].text().to_owned());
        }
        is_new
    });
    if !repeated.is_empty() {
        call.warn(format!(".metadata.ownerReferences contains duplicate entries{when}; API server dedups owner references in 1.20+, and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: {}", repeated.join(", ")));
    }
}

/// The check that the storage makes, in its words.
pub(super) fn check_precondition(
    call: &Call,
    what: &str,
    wanted: &Value,
    actual: &str,
) -> Result<()> {
    if wanted.is_blank() || wanted == actual {
        return Ok(());
    }
    Err(failed_precondition(call, what, wanted.text(), actual))
}

pub(super) fn failed_precondition(call: &Call, what: &str, wanted: &str, actual: &str) -> Status {
    let (key, root) = (call.key(), if call.is_dry_run { "" } else { "/registry" });
    call.subject().conflict(format!(
        "StorageError: invalid object, Code: 4, Key: {root}/{}/{}, ResourceVersion: 0, AdditionalErrorMsg: Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}",
        key.collection, key.path,
    ))
}
