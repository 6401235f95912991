//! Server-side apply, and the tracking of who has set which field.

mod compare;
mod field_set;
mod managers;
mod merge;
mod typed;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use self::compare::{Comparison, compare};
pub(crate) use self::{
    field_set::FieldSet,
    managers::{Manager, Managers, are_equal_but, ignore_new_times},
};
use crate::{
    json::Json,
    schema::{Type, decode::zero},
    status::{Result, Status},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

static NEVER_OWNED: LazyLock<FieldSet> = LazyLock::new(|| {
    FieldSet::of(&[
        "apiVersion",
        "kind",
        "metadata",
        "metadata.name",
        "metadata.namespace",
        "metadata.creationTimestamp",
        "metadata.selfLink",
        "metadata.uid",
        "metadata.generation",
        "metadata.managedFields",
        "metadata.resourceVersion",
    ])
});

/// One write's view of the managed fields.
pub(crate) struct FieldManager<'a> {
    pub ty: &'a Type,
    pub is_custom: bool,
    pub api_version: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
    /// The fields that this endpoint does not write.
    pub ignored: FieldSet,
    /// The type of another version, if the object can be converted to it.
    pub type_of: &'a dyn Fn(&str) -> Option<Arc<Type>>,
    /// An object in another version, if a webhook converts it.
    pub converted: &'a dyn Fn(&Value, &str) -> Option<Value>,
    pub now: String,
}

impl FieldManager<'_> {
    /// What a create starts from.
    pub fn empty_object(&self) -> Value {
        if self.is_custom {
            json!({})
        } else {
            zero(self.ty)
        }
    }

    /// Records a create, update or patch in `new`.
    pub fn update(&self, live: &Value, new: &mut Value, is_reset: bool) {
        let sent = new.slot("metadata").unset("managedFields");
        let is_reset = is_reset || sent == json!([{}]);
        let mut managers = match Managers::from_value(&sent) {
            _ if !self.subresource.is_empty() => Managers::of(live),
            _ if is_reset => Managers::default(),
            Some(sent) if !sent.0.is_empty() => sent,
            _ => Managers::of(live),
        };
        // An object that has lost its entries is not tracked until the next apply.
        if managers.0.is_empty() && !live.meta("uid").is_blank() {
            return;
        }
        let live = without_managers(live);
        let fits = [&live, &*new]
            .iter()
            .all(|it| typed::check(self.ty, it, true).is_ok());
        // The write goes on without its entries if they cannot be computed.
        if fits && self.convert(&mut managers, &[&live, new]).is_ok() {
            self.record_update(&mut managers, self.name, &live, new);
            managers.write_to(new);
        }
    }

    /// The objects have to fit each manager's version, with no repeated items. Managers of a version that is out of reach are dropped.
    fn convert(&self, managers: &mut Managers, objects: &[&Value]) -> Result<()> {
        managers.0.retain(|it| {
            it.api_version == self.api_version || (self.type_of)(&it.api_version).is_some()
        });
        let others = managers
            .0
            .iter()
            .filter(|it| it.api_version != self.api_version);
        for (ty, version) in
            others.filter_map(|it| Some(((self.type_of)(&it.api_version)?, &it.api_version)))
        {
            let checked = objects.iter().try_for_each(|object| {
                typed::check(
                    &ty,
                    (self.converted)(object, version).as_ref().unwrap_or(object),
                    false,
                )
            });
            checked.map_err(|why| {
                Status::unclassified(format!(
                    "failed to convert the object to the version of another manager: {why}"
                ))
            })?;
        }
        Ok(())
    }

    fn record_update(&self, managers: &mut Managers, name: &str, live: &Value, new: &Value) {
        let comparison = self.compare(live, new);
        self.take_fields(managers, &comparison, (live, new));
        let mut own = self.manager(name, false, comparison.changed);
        if !own.fields.is_empty() {
            own.fields.add(
                managers
                    .take(&own)
                    .map(|before| before.fields)
                    .unwrap_or_default(),
            );
            managers.0.push(own);
        }
        managers.cap_updaters();
    }

    /// The object after an apply, before its defaults.
    pub fn apply(&self, live: &Value, applied: &Value, force: bool) -> Result<Value> {
        let mut managers = Managers::of(live);
        let live = &without_managers(live);
        self.check(applied, false, "patch")?;
        self.check(live, true, "live")?;
        if managers.0.is_empty() {
            self.record_update(
                &mut managers,
                "before-first-apply",
                &self.empty_object(),
                live,
            );
        }
        let mut own = self.manager(self.name, true, typed::fields_of(self.ty, applied));
        own.fields.subtract_trees(&self.ignored);
        let time = managers
            .0
            .iter()
            .find(|it| it.is(&own))
            .and_then(|it| it.time.clone());
        let mut merged = merge::merge(self.ty, live, applied);
        self.convert(&mut managers, &[live, &merged])?;
        if let Some(before) = managers.take(&own) {
            let mut owned = own.fields.clone();
            for manager in &managers.0 {
                owned.add(manager.fields.clone());
            }
            merged = match (
                self.in_version_of(&before, [&merged, applied]),
                before.fields,
            ) {
                (Some((ty, [other, other_applied])), fields) => {
                    owned.add(typed::fields_of(&ty, &other_applied));
                    let pruned = (self.converted)(
                        &merge::prune(&ty, other, fields, owned),
                        self.api_version,
                    );
                    merge::merge(self.ty, &pruned.unwrap_or(merged), applied)
                }
                (None, fields) => merge::prune(self.ty, merged, fields, owned),
            };
        }
        let comparison = self.compare(live, &merged);
        if !force {
            self.check_conflicts(&managers, &comparison.changed, (live, &merged))?;
        }
        self.take_fields(&mut managers, &comparison, (live, &merged));
        if merged == *live {
            own.time = time;
        }
        own.fields.subtract(&NEVER_OWNED);
        managers.0.push(own);
        if self.name == "kubectl" && !merged.meta("annotations")[LAST_APPLIED].is_blank() {
            let mut last = applied.clone();
            if let Some(annotations) = last.pointer_mut("/metadata/annotations") {
                annotations.unset(LAST_APPLIED);
            }
            merged
                .slot("metadata")
                .slot("annotations")
                .set(LAST_APPLIED, format!("{last}\n"));
        }
        managers.write_to(&mut merged);
        Ok(merged)
    }

    fn check(&self, object: &Value, allow_duplicates: bool, role: &str) -> Result<()> {
        typed::check(self.ty, object, allow_duplicates).map_err(|why| {
            let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
            let (namespace, name) = (object.meta("namespace").text(), object.meta("name").text());
            let kind = object["kind"].text();
            Status::unclassified(format!("failed to create typed {role} object ({namespace}/{name}; {group}/{version}, Kind={kind}): {why}"))
        })
    }

    fn manager(&self, name: &str, is_applier: bool, fields: FieldSet) -> Manager {
        Manager {
            name: name.to_owned(),
            is_applier,
            api_version: self.api_version.to_owned(),
            subresource: self.subresource.to_owned(),
            time: Some(self.now.clone()),
            fields,
        }
    }

    fn compare(&self, live: &Value, new: &Value) -> Comparison {
        self.compare_as(self.ty, live, new)
    }

    /// Objects as a manager of another version sees them, if a webhook converts them.
    fn in_version_of(
        &self,
        manager: &Manager,
        objects: [&Value; 2],
    ) -> Option<(Arc<Type>, [Value; 2])> {
        let version = Some(&manager.api_version).filter(|it| *it != self.api_version)?;
        let [first, second] = objects.map(|object| (self.converted)(object, version));
        Some(((self.type_of)(version)?, [first?, second?]))
    }

    fn compare_for(&self, manager: &Manager, (live, new): (&Value, &Value)) -> Option<Comparison> {
        let (ty, [live, new]) = self.in_version_of(manager, [live, new])?;
        Some(self.compare_as(&ty, &live, &new))
    }

    fn compare_as(&self, ty: &Type, live: &Value, new: &Value) -> Comparison {
        let mut comparison = compare(ty, Some(live), Some(new));
        comparison.changed.subtract_trees(&self.ignored);
        comparison.changed.subtract(&NEVER_OWNED);
        comparison.removed.subtract_trees(&self.ignored);
        comparison
    }

    /// Takes the changed and the removed fields from their managers.
    fn take_fields(
        &self,
        managers: &mut Managers,
        comparison: &Comparison,
        states: (&Value, &Value),
    ) {
        for manager in &mut managers.0 {
            let own = self.compare_for(manager, states);
            let comparison = own.as_ref().unwrap_or(comparison);
            manager.fields.subtract(&comparison.changed);
            manager.fields.subtract(&comparison.removed);
        }
        managers.0.retain(|manager| !manager.fields.is_empty());
    }

    fn check_conflicts(
        &self,
        others: &Managers,
        changed: &FieldSet,
        (live, new): (&Value, &Value),
    ) -> Result<()> {
        if changed.is_empty() {
            return Ok(());
        }
        let mut contested = changed.clone();
        // kubectl may take over what its client-side apply wrote, while that is unchanged.
        if self.name == "kubectl"
            && let Ok(last) =
                serde_json::from_str::<Value>(live.meta("annotations")[LAST_APPLIED].text())
        {
            let (mut unchanged, since) = (
                typed::fields_of(self.ty, &last),
                compare(self.ty, Some(&last), Some(live)),
            );
            unchanged.subtract(&since.changed);
            unchanged.subtract(&since.removed);
            contested.subtract(&unchanged);
        }
        let mut conflicts = Vec::new();
        for manager in &others.0 {
            let own = self.compare_for(manager, (live, new));
            let shared = manager
                .fields
                .intersection(own.as_ref().map_or(&contested, |own| &own.changed));
            if !shared.is_empty() {
                conflicts.push((manager.show(), shared.paths()));
            }
        }
        if conflicts.is_empty() {
            Ok(())
        } else {
            Err(conflict(conflicts))
        }
    }
}

fn without_managers(object: &Value) -> Value {
    let copy = |(key, value): (&String, &Value)| (key.clone(), value.clone());
    let metadata = object["metadata"]
        .entries()
        .filter(|(key, _)| *key != "managedFields");
    let mut bare = Value::Object(
        object
            .entries()
            .filter(|(key, _)| *key != "metadata")
            .map(copy)
            .collect(),
    );
    if object.get("metadata").is_some() {
        bare.set("metadata", Value::Object(metadata.map(copy).collect()));
    }
    bare
}

fn conflict(mut conflicts: Vec<(String, Vec<String>)>) -> Status {
    conflicts.sort();
    let (mut causes, mut lines) = (Vec::new(), Vec::new());
    for (manager, paths) in &conflicts {
        lines.push(format!("conflicts with {manager}:"));
        for path in paths {
            lines.push(format!("- {path}"));
            causes.push(json!({ "reason": "FieldManagerConflict", "message": format!("conflict with {manager}"), "field": path }));
        }
    }
    let message = match causes.as_slice() {
        [only] => format!(
            "Apply failed with 1 conflict: {}: {}",
            only["message"].text(),
            only["field"].text()
        ),
        _ => format!(
            "Apply failed with {} conflicts: {}",
            causes.len(),
            lines.join("\n")
        ),
    };
    Status::new(409, "Conflict", message).with_details(json!({ "causes": causes }))
}
