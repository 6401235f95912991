use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    apply::{ApplyOptions, ApplyPlan},
    author::Author,
    delete::{DeleteOptions, Propagation},
    desired::Ownership,
    edit_options::EditOptions,
    finalizers, inventory,
    json_patch::JsonPatch,
    merge::merge,
    merge_patch::MergePatch,
    patch_set::Patcher,
    precondition::Precondition,
    set,
    status::StatusPlan,
    step::Step,
    undo::Marks,
    update::Update,
};
use crate::{
    Cause, ClusterName, Key, Kind, ObjectName, Result,
    cache::Found,
    client::ApiRequest,
    context::{
        live_keys::LiveKeys,
        memory::{inventory::Place, writes::WriteMemory},
        names::StoredNames,
    },
    object::{Origin, Record, WireObject},
};

/// A key for the ConfigMap `n/parent`, whose controller has the finalizer `ours`.
struct Run {
    names: StoredNames,
    primary: Arc<Record>,
    finalizers: Vec<String>,
    live_keys: LiveKeys,
    memory: WriteMemory,
}

impl Run {
    fn of(name: &str) -> Self {
        let key = Key {
            cluster: ClusterName::home(),
            object: Some(ObjectName::namespaced("n", name)),
        };
        Self {
            names: StoredNames::new("m", "c", &key),
            primary: stored(json!({"metadata": {"name": name, "uid": name}})),
            finalizers: vec!["ours".into()],
            live_keys: LiveKeys::default(),
            memory: WriteMemory::default(),
        }
    }

    fn new() -> Self {
        Self::of("parent")
    }

    fn author(&self) -> Author<'_> {
        Author {
            manager: "m",
            names: &self.names,
            primary: Some(&self.primary),
            former_managers: &[],
            finalizers: &self.finalizers,
            live_keys: &self.live_keys,
            memory: &self.memory,
        }
    }

    fn apply<'a>(
        &'a self,
        data: Value,
        ownership: &Ownership,
        options: &'a ApplyOptions,
    ) -> ApplyPlan<'a> {
        let body = json!({"metadata": {"name": "a"}, "data": data});
        let desired = self
            .author()
            .desired(&ClusterName::home(), &kind(), Some("n"), body, ownership)
            .unwrap();
        let step = Step::new(&self.names, &desired.object, "", 0);
        ApplyPlan::new(self.author(), desired, options, step)
    }
}

fn kind() -> Kind {
    Kind::new("v1", "ConfigMap")
}

/// The ConfigMap `n/a` at version 5, with these fields.
fn stored(fields: Value) -> Arc<Record> {
    let mut object =
        json!({"metadata": {"namespace": "n", "name": "a", "uid": "u", "resourceVersion": "5"}});
    merge(&mut object, &fields);
    let json = object.to_string();
    WireObject::parse(json.as_bytes())
        .unwrap()
        .with_managed_fields()
        .into_record(&Origin::detached(kind()))
}

fn body(planned: Result<Option<ApiRequest>>) -> Option<Value> {
    planned.unwrap().map(|request| request.json())
}

fn cause<T>(outcome: Result<T>) -> Option<Cause> {
    outcome.err().map(|error| error.cause())
}

fn with_guard(mut patch: Value) -> Option<Value> {
    merge(
        &mut patch,
        &json!({"metadata": {"uid": "u", "resourceVersion": "5"}}),
    );
    Some(patch)
}

#[test]
fn an_apply_of_an_absent_object_can_only_create_it() {
    let (run, options) = (Run::new(), ApplyOptions::default());
    let sent = run
        .apply(json!({"k": "v"}), &Ownership::Key, &options)
        .create()
        .json();
    assert_eq!(sent["metadata"]["resourceVersion"], "1");
    assert_eq!(sent["metadata"]["ownerReferences"][0]["uid"], "parent");
}

#[test]
fn an_apply_takes_only_its_own_object_or_one_that_it_is_told_to_adopt() {
    let (run, options) = (Run::new(), ApplyOptions::default());
    let adopt = ApplyOptions {
        adopt: true,
        ..ApplyOptions::default()
    };
    let made_by = |run: &Run| {
        stored(
            run.apply(json!({}), &Ownership::Key, &options)
                .create()
                .json(),
        )
    };
    let judged =
        |live: &Record, options| cause(run.apply(json!({}), &Ownership::Key, options).judge(live));

    assert_eq!(judged(&made_by(&run), &options), None);
    assert_eq!(judged(&stored(json!({})), &options), Some(Cause::NotOurs));
    assert_eq!(judged(&stored(json!({})), &adopt), None);
    assert_eq!(
        judged(&made_by(&Run::of("other")), &adopt),
        Some(Cause::Conflict)
    );
}

#[test]
fn an_apply_is_skipped_until_its_body_or_the_object_changes() {
    let (run, options) = (Run::new(), ApplyOptions::default());
    let plan = |value| run.apply(json!({"k": value}), &Ownership::Key, &options);
    let live = stored(plan("1").create().json());
    let is_skipped = |value, live| plan(value).skip(Some(live)).unwrap().is_some();
    assert!(!is_skipped("1", &live));
    plan("1").remember(&live);
    assert!(is_skipped("1", &live));
    assert!(!is_skipped("2", &live));
    let edited = stored(json!({"data": {"k": "edited"}}));
    assert!(!is_skipped("1", &edited));
}

#[test]
fn fields_in_someone_elses_object_are_not_forced_and_cannot_be_exclusive() {
    let (run, live) = (Run::new(), stored(json!({"data": {"k": "theirs"}})));
    let options = ApplyOptions {
        exclusive: vec!["data".into()],
        ..ApplyOptions::default()
    };
    let mut plan = run.apply(json!({"k": "v"}), &Ownership::Nobody, &options);
    plan.judge(&live).unwrap();
    assert!(!plan.may_take_over());
    assert!(!plan.apply(&live, &live).unwrap().query().contains("force"));
    assert_eq!(cause(plan.remove_additions(&live)), Some(Cause::NotOurs));
}

#[test]
fn an_owner_that_has_left_is_not_put_back() {
    let (run, options, orphan) = (Run::new(), ApplyOptions::default(), stored(json!({})));
    let mut plan = run.apply(json!({}), &Ownership::Key, &options);
    let missing = plan.missing_owners(&orphan).unwrap();
    assert_eq!(missing.len(), 1);
    plan.leave_out_owner(&missing[0], &orphan).unwrap();
    assert_eq!(
        plan.apply(&orphan, &orphan).unwrap().json()["metadata"].get("ownerReferences"),
        None
    );
}

#[test]
fn an_apply_is_known_from_managed_fields_only_if_they_are_exactly_its_own() {
    let run = Run::new();
    let step = Step::new(&run.names, &stored(json!({})).reference(), "", 0);
    for (wanted, owned, is_applied) in [
        (json!({"a": "1"}), json!({"f:a": {}}), true),
        (json!({"a": "2"}), json!({"f:a": {}}), false),
        (json!({"a": "1"}), json!({"f:a": {}, "f:b": {}}), false),
        (json!({"a": "1", "b": "1"}), json!({"f:a": {}}), false),
    ] {
        let entry = json!({"manager": step.manager, "operation": "Apply", "apiVersion": "v1", "fieldsV1": {"f:data": owned}});
        let live =
            stored(json!({"metadata": {"managedFields": [entry]}, "data": {"a": "1", "b": "1"}}));
        let body = json!({"metadata": {"name": "a"}, "data": wanted});
        assert_eq!(
            super::applied::was_applied_before(&run.memory, &step, "", &body, &live),
            is_applied,
            "{body} {owned}"
        );
    }
}

#[test]
fn a_merge_patch_is_guarded_and_sent_only_if_it_changes_something() {
    let (run, live) = (Run::new(), stored(json!({"data": {"k": "1"}})));
    let plan = |patch: Value, now: &Record| {
        MergePatch::new(&live, patch, EditOptions::default())?
            .plan(run.author(), Some(now), |_| Ok(None))
    };
    assert_eq!(
        body(plan(json!({"data": {"k": "1", "absent": null}}), &live)),
        None
    );
    assert_eq!(
        body(plan(json!({"data": {"k": "2"}}), &live)),
        with_guard(json!({"data": {"k": "2"}}))
    );
    assert_eq!(
        cause(plan(json!({"metadata": {"resourceVersion": "4"}}), &live)),
        Some(Cause::Conflict)
    );
    assert_eq!(
        cause(plan(
            json!({}),
            &stored(json!({"metadata": {"uid": "successor"}}))
        )),
        Some(Cause::Gone)
    );
    assert_eq!(cause(plan(json!([]), &live)), Some(Cause::Invalid));
}

#[test]
fn a_json_patch_by_position_holds_only_for_the_state_that_was_read() {
    let (run, read) = (Run::new(), stored(json!({"list": ["x"]})));
    let later = stored(json!({"metadata": {"resourceVersion": "6"}, "list": ["y", "x"]}));
    let plan = |patch: Value, live: &Record| {
        JsonPatch::new(&read, patch, EditOptions::default())?.plan(run.author(), Some(live))
    };
    let (remove, test) = (
        json!({"op": "remove", "path": "/list/0"}),
        json!({"op": "test", "path": "/list/0", "value": "x"}),
    );
    let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": "5"});
    assert_eq!(
        body(plan(json!([remove]), &read)),
        Some(json!([remove, guard]))
    );
    assert_eq!(cause(plan(json!([remove]), &later)), Some(Cause::Conflict));
    assert_eq!(
        cause(plan(json!([test, remove]), &later)),
        Some(Cause::Conflict)
    );
    assert!(
        plan(
            json!([{"op": "add", "path": "/list/-", "value": "z"}]),
            &later
        )
        .is_ok()
    );
}

#[test]
fn an_update_keeps_unknown_fields_and_needs_the_state_that_was_read() {
    let (run, options, read) = (
        Run::new(),
        EditOptions::default(),
        stored(json!({"known": 1, "unknown": 1})),
    );
    let plan = |known: i32, live: &Record| {
        Update::new(
            &read,
            json!({"known": 1}),
            json!({"known": known}),
            &options,
        )?
        .plan(run.author(), Some(live))
    };
    assert_eq!(body(plan(1, &read)), None);
    let sent = body(plan(2, &read)).unwrap();
    assert_eq!([&sent["known"], &sent["unknown"]], [2, 1]);
    assert_eq!(
        cause(plan(
            2,
            &stored(json!({"metadata": {"resourceVersion": "6"}}))
        )),
        Some(Cause::Conflict)
    );
}

#[test]
fn a_status_is_sent_if_it_differs_and_its_precondition_holds() {
    let (run, live) = (Run::new(), stored(json!({"status": {"phase": "Old"}})));
    let step = Step::new(&run.names, &live.reference(), "status", 0);
    let plan = |phase: &str, precondition| {
        let options = EditOptions {
            precondition,
            ..EditOptions::default()
        };
        StatusPlan::new(run.author(), &live, &step, json!({"phase": phase}), options)
            .plan(Some(&live))
    };
    assert_eq!(body(plan("Old", Precondition::default())), None);
    let request = plan("New", Precondition::default()).unwrap().unwrap();
    assert_eq!(request.subresource.as_deref(), Some("status"));
    assert_eq!(
        [
            &request.json()["status"]["phase"],
            &request.json()["metadata"]["uid"]
        ],
        ["New", "u"]
    );
    assert_eq!(
        cause(plan("New", Precondition::at_version(&json!("4")))),
        Some(Cause::Conflict)
    );
}

#[test]
fn finalizers_of_others_stay_and_none_is_added_to_an_object_that_is_going() {
    let run = Run::new();
    let with = |all: &[&str]| json!({"metadata": {"finalizers": all}});
    assert_eq!(
        body(finalizers::add(run.author(), &stored(with(&["theirs"])))),
        with_guard(with(&["theirs", "ours"]))
    );
    assert_eq!(
        body(finalizers::add(run.author(), &stored(with(&["ours"])))),
        None
    );
    let going = stored(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    assert_eq!(body(finalizers::add(run.author(), &going)), None);
    assert_eq!(
        body(finalizers::remove(
            run.author(),
            &stored(with(&["ours", "theirs"]))
        )),
        with_guard(with(&["theirs"]))
    );
    assert_eq!(
        body(finalizers::remove(run.author(), &stored(with(&["theirs"])))),
        None
    );
}

#[test]
fn a_delete_names_its_object_and_never_rounds_a_grace_period_to_zero() {
    let going = stored(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    assert!(DeleteOptions::default().plan(&going).is_none());
    let options = DeleteOptions {
        grace_period: Some(Duration::from_millis(1)),
        ..DeleteOptions::if_unchanged(Propagation::Orphan)
    };
    let expected = json!({
        "preconditions": {"uid": "u", "resourceVersion": "5"},
        "propagationPolicy": "Orphan", "gracePeriodSeconds": 1, "dryRun": null,
    });
    assert_eq!(options.plan(&going).unwrap().json(), expected);
}

#[test]
fn a_set_prunes_no_copy_and_nothing_where_a_member_failed() {
    let (run, options) = (Run::new(), ApplyOptions::default());
    let mut plan = run.apply(json!({}), &Ownership::Key, &options);
    plan.desired.join_set(&run.names.key_hash, "hash");
    let mut member = plan.create().json();
    assert!(set::is_member(&run.names, &stored(member.clone()), "hash"));
    member["metadata"]["name"] = "copy".into();
    assert!(!set::is_member(&run.names, &stored(member), "hash"));

    let found =
        [("n", "wanted"), ("n", "old"), ("failing", "old")].map(|(namespace, name)| Found {
            record: stored(json!({"metadata": {"namespace": namespace, "name": name}})),
            decode_error: None,
        });
    let (wanted, failed) = (
        ObjectName::namespaced("n", "wanted"),
        ObjectName::namespaced("failing", "new"),
    );
    let unwanted = set::unwanted(
        found.into(),
        &[wanted].into_iter().collect(),
        [&failed].into_iter(),
    );
    assert_eq!(
        unwanted
            .iter()
            .map(|record| record.path())
            .collect::<Vec<_>>(),
        ["n/old"]
    );
}

#[test]
fn a_patch_set_restores_what_it_remembers_and_not_what_an_annotation_claims() {
    let (run, marks) = (Run::new(), Marks::new("hash"));
    let (patcher, patch) = (
        Patcher {
            author: run.author(),
            marks: &marks,
        },
        json!({"data": {"k": "new"}}),
    );
    let extension = patcher
        .extend(
            &stored(json!({"data": {"k": "old"}})),
            &patch,
            &json!({}),
            false,
        )
        .unwrap();
    assert_eq!(extension.undo, r#"{"data":{"k":"old"}}"#);

    let mut patched = extension.patch.unwrap();
    patched["metadata"]["annotations"][&marks.marker] = r#"{"data":{"other":"forged"}}"#.into();
    let restored = |remembered| {
        patcher
            .restore(&stored(patched.clone()), remembered)
            .unwrap()
            .json()
    };
    assert_eq!(
        restored(Some(json!({"data": {"k": "old"}})))["data"],
        json!({"k": "old"})
    );
    assert_eq!(restored(None).get("data"), None);
}

#[test]
fn a_place_is_added_to_the_inventory_once() {
    let run = Run::new();
    let place: Place =
        serde_json::from_value(json!({"apiVersion": "v1", "kind": "Secret"})).unwrap();
    let patch = body(inventory::add(
        run.author(),
        "made",
        &place,
        &stored(json!({})),
    ))
    .unwrap();
    assert_eq!(
        patch["metadata"]["annotations"]["made"],
        r#"[{"apiVersion":"v1","kind":"Secret"}]"#
    );
    assert_eq!(
        body(inventory::add(run.author(), "made", &place, &stored(patch))),
        None
    );
}
