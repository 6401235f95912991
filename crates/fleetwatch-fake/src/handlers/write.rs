//! The path that every create and update takes: admission, the kind's strategy, validation and storage.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use crate::{
    apply::ignore_new_times,
    auth::Attributes,
    cluster::Cluster,
    json::Json,
    kinds::NAMESPACES,
    request::Call,
    resource::{REPLY_FORM, Resource},
    schema::decode::zero,
    status::{Result, Status, Subject},
    store::{Key, Stored},
    validation::{At, Errors},
    webhooks::conversion_failure,
};

const OBJECT_LIMIT: usize = 3 << 19;
const NAME_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const LONGEST_PREFIX: usize = 58;
const MODIFIED: &str =
    "the object has been modified; please apply your changes to the latest version and try again";

impl Cluster {
    /// Mutating admission.
    fn admit(&self, call: &Call, object: &mut Value, old: Option<&Value>) -> Result<()> {
        if call.resource.is_namespaced && old.is_none() {
            let namespace = self.store.find(NAMESPACES, &call.namespace);
            let namespace = namespace
                .ok_or_else(|| Subject::new("", "namespaces", &call.namespace).not_found())?;
            if namespace["status"]["phase"] == "Terminating" {
                let why = format!(
                    "unable to create new content in namespace {} because it is being terminated",
                    call.namespace
                );
                let name = object["metadata"]
                    .get("name")
                    .unwrap_or(object.meta("generateName"));
                let mut status = call
                    .resource
                    .subject(name.as_str().unwrap_or("Unknown"))
                    .forbidden(why);
                let message = format!("namespace {} is being terminated", call.namespace);
                let cause = json!({ "reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace" });
                status.details.push("causes", cause);
                return Err(status);
            }
        }
        call.resource.strategy.admit(object, old, call, self)?;
        self.call_mutators(call, object, old)
    }

    pub fn create(&mut self, call: &Call, mut object: Value) -> Result<Arc<Stored>> {
        let (resource, now) = (&*call.resource, self.clock.now());
        let (strategy, rules) = (&resource.strategy, resource.strategy.rules());
        self.admit(call, &mut object, None)?;
        object.set_meta("uid", self.new_uid());
        object.set_meta("creationTimestamp", now.as_str());
        if object.meta("name").is_blank() && !object.meta("generateName").is_blank() {
            let name = self.generate_name(call, object.meta("generateName").text());
            object.set_meta("name", name);
        }
        strategy.allocate(&mut object, None, call, self)?;
        if resource.has("status") && !rules.keeps_status_on_create {
            let empty = resource
                .ty
                .child("status")
                .filter(|_| !resource.is_custom)
                .map(zero);
            object.set("status", empty);
        }
        if rules.has_generation {
            object.set_meta("generation", 1);
        }
        strategy.prepare(&mut object, None, &now);
        validate(call, &object, None)?;
        // A request with a name in its path was authorized as an update or a patch.
        if !call.name.is_empty() {
            self.authorize(&call.user, &Attributes::of_call("create", call))?;
        }
        strategy.approve(&object, None, call, self)?;
        self.call_validators(call, Some(&object), None)?;
        if !object.meta("resourceVersion").is_blank()
            && object.meta("resourceVersion") != "0"
            && !call.is_dry_run
        {
            return Err(Status::unclassified(
                "resourceVersion should not be set on objects to be created",
            ));
        }
        let name = object.meta("name").text();
        let key = resource.key(&call.namespace, name);
        if let Some(existing) = self.store.get(&key) {
            let is_ending = !existing.value.meta("deletionTimestamp").is_null();
            return Err(resource.subject(name).already_exists(if is_ending {
                "object is being deleted: "
            } else {
                ""
            }));
        }
        self.save(call, key, object, None)
    }

    /// `live` is `old` in the call's version.
    pub fn update(
        &mut self,
        call: &Call,
        old: &Stored,
        live: &Value,
        mut object: Value,
    ) -> Result<Arc<Stored>> {
        let strategy = &call.resource.strategy;
        self.admit(call, &mut object, Some(live))?;

        check_version(call, &mut object, live)?;
        object
            .slot("metadata")
            .copy("generation", &live["metadata"]);
        match call.subresource {
            "status" => {
                object.copy("spec", live);
                strategy.prepare_status(&mut object, live);
            }
            "finalize" => object.copy("status", live),
            _ => {
                strategy.allocate(&mut object, Some(live), call, self)?;
                if call.resource.has("status") {
                    object.copy("status", live);
                }
                strategy.prepare(&mut object, Some(live), &self.clock.now());
                if strategy.rules().has_generation && strategy.starts_generation(&object, live) {
                    object.set_meta(
                        "generation",
                        live.meta("generation").int().saturating_add(1),
                    );
                }
            }
        }
        let (metadata, before) = (object.slot("metadata"), &live["metadata"]);
        metadata.or_set("uid", before["uid"].clone());
        metadata.or_set(
            "deletionGracePeriodSeconds",
            before["deletionGracePeriodSeconds"].clone(),
        );
        metadata.copy("creationTimestamp", before);
        metadata.unset("selfLink");
        if !before["deletionTimestamp"].is_null() {
            metadata.copy("deletionTimestamp", before);
        }
        validate(call, &object, Some(live))?;
        ignore_new_times(&mut object, live);
        strategy.approve(&object, Some(live), call, self)?;
        self.call_validators(call, Some(&object), Some(live))?;
        conversion_failure()?;
        let is_ending = !before["deletionTimestamp"].is_null()
            && before["deletionGracePeriodSeconds"].int() == 0;
        if is_ending && !has_finalizers(&call.resource, &object) {
            if !call.is_dry_run {
                self.store.write(call.key(), None);
            }
            // The reply has not been through the storage. Only a built-in kind has been converted.
            let form = match call.resource.form {
                _ if call.resource.is_custom => REPLY_FORM,
                Some(form) => form,
                None => {
                    strategy.write(&call.resource.ty, &mut object);
                    0
                }
            };
            return Ok(Arc::new(Stored::new(object, form)));
        }
        self.save(call, call.key(), object, Some(old))
    }

    /// Stores an object, unless this is a dry run or nothing has changed.
    pub fn save(
        &mut self,
        call: &Call,
        key: Key,
        mut object: Value,
        old: Option<&Stored>,
    ) -> Result<Arc<Stored>> {
        let strategy = &call.resource.strategy;
        strategy.write(&call.resource.ty, &mut object);
        conversion_failure()?;
        let form = call
            .resource
            .form
            .filter(|_| !strategy.changes_on_read(&object))
            .unwrap_or_default();
        if call.is_dry_run || old.is_some_and(|old| is_unchanged(&call.resource, old, &object)) {
            return Ok(Arc::new(Stored::new(object, form)));
        }
        let stored = self.store.versioned(object, form);
        if call.resource.is_custom && stored.json().len() > OBJECT_LIMIT {
            return Err(Status::unclassified("etcdserver: request is too large"));
        }
        self.store.write(key, Some(stored.clone()));
        Ok(stored)
    }

    fn generate_name(&mut self, call: &Call, prefix: &str) -> String {
        loop {
            let mut name = prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)].to_owned();
            // A `usize` would make the names depend on the platform.
            let mut pick =
                || NAME_CHARACTERS[usize::from(self.random.u8(..NAME_CHARACTERS.len() as u8))];
            name.extend((0..5).map(|_| char::from(pick())));
            if self
                .store
                .get(&call.resource.key(&call.namespace, &name))
                .is_none()
            {
                return name;
            }
        }
    }
}

/// The real server compares with both the stored object and what it reads from that. Where those two
/// differ, as after an apply of empty labels, every write makes a version.
fn is_unchanged(resource: &Resource, old: &Stored, object: &Value) -> bool {
    if old.value != *object {
        return false;
    }
    let Cow::Owned(mut read) = resource.read(old) else {
        return true;
    };
    resource.strategy.write(&resource.ty, &mut read);
    read == *object
}

fn has_finalizers(resource: &Resource, object: &Value) -> bool {
    !object.meta("finalizers").is_blank()
        || *resource.collection == *NAMESPACES && !object["spec"]["finalizers"].is_blank()
}

fn check_version(call: &Call, object: &mut Value, live: &Value) -> Result<()> {
    let sent = object.meta("resourceVersion").text();
    let version: u64 = match sent {
        "" => 0,
        _ => sent.parse().map_err(|_| {
            Status::unclassified(format!(
                "strconv.ParseUint: parsing \"{sent}\": invalid syntax"
            ))
        })?,
    };
    if version == 0 && call.resource.strategy.rules().needs_version_to_update {
        let errors = Errors::of(|errors| {
            errors.invalid_value(
                "metadata.resourceVersion",
                0,
                "must be specified for an update",
            )
        });
        return Err(call.subject().invalid(&errors));
    }
    if version != 0 && live.meta("resourceVersion").text().parse() != Ok(version) {
        return Err(call.subject().conflict(MODIFIED));
    }
    object
        .slot("metadata")
        .copy("resourceVersion", &live["metadata"]);
    Ok(())
}

fn validate(call: &Call, object: &Value, old: Option<&Value>) -> Result<()> {
    let (strategy, root) = (&call.resource.strategy, At::new(object, ""));
    let (metadata, mut errors) = (root.at("metadata"), Errors::default());
    errors.metadata(&metadata);
    // A write to a CronJob's status has no checks of its own.
    let is_unchecked = call.subresource == "status" && call.resource.kind == "CronJob";
    if !strategy.rules().takes_any_finalizer && !is_unchecked {
        errors.standard_finalizers(&metadata);
    }
    match old {
        Some(old) => errors.metadata_update(&metadata, &old["metadata"]),
        None => errors.object_name(&metadata, strategy.rules().name),
    }
    let of_metadata = errors.0.len();
    match (call.subresource, old) {
        ("status", Some(old)) => strategy.validate_status(&root, old, &mut errors),

        _ => strategy.validate(&root, old, &mut errors),
    }
    if old.is_none() && strategy.rules().checks_metadata_last && errors.0.len() > of_metadata {
        errors.0.drain(..of_metadata);
    }
    call.resource
        .kind_subject(object.meta("name").text())
        .check(errors)
}
