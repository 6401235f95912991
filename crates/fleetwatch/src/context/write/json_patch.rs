//! JSON patches: lists of operations, as in RFC 6902.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    edit_options::EditOptions, patch::filter_for, precondition::Precondition, receipt::Receipt,
    refuse, same_object,
};
use crate::{
    Cause, Result, cache::FieldPath, client::Verb, context::run_context::RunContext, object::Record,
};

const VERSION_PATH: &str = "/metadata/resourceVersion";

fn segments(operation: &Value) -> impl Iterator<Item = &str> {
    [&operation["path"], &operation["from"]]
        .into_iter()
        .filter_map(Value::as_str)
        .flat_map(|path| path.split('/'))
}

fn is_position(segment: &str) -> bool {
    segment.parse::<usize>().is_ok()
}

/// The field that an operation touches, or the list that it reaches into.
fn field_path(operation: &Value) -> FieldPath {
    let path = operation["path"]
        .as_str()
        .unwrap_or_default()
        .split('/')
        .skip(1);
    let fields = path.take_while(|segment| *segment != "-" && !is_position(segment));
    fields
        .map(|segment| segment.replace("~1", "/").replace("~0", "~"))
        .collect()
}

impl RunContext {
    pub(super) async fn json_patch(
        &self,
        target: &Arc<Record>,
        patch: Value,
        mut options: EditOptions,
    ) -> Result<Receipt> {
        let object = target.reference();
        let Value::Array(operations) = patch else {
            return Err(refuse(
                &object,
                Cause::Invalid,
                "a JSON patch must be a list of operations",
            ));
        };
        // The guard below would overwrite a version that the caller sets as a precondition.
        let sets_version = |operation: &Value| {
            operation["path"] == VERSION_PATH
                && (operation["op"] == "replace" || operation["op"] == "add")
        };
        let (versions, operations): (Vec<_>, Vec<_>) =
            operations.into_iter().partition(sets_version);
        let required = versions
            .last()
            .map(|it| Precondition::at_version(&it["value"]))
            .unwrap_or_default();
        let is_test = |operation: &&Value| operation["op"] == "test";
        let paths: Vec<_> = operations.iter().map(field_path).collect();
        let changes = operations.iter().filter(|it| !is_test(it)).map(field_path);
        options.check_reaches(target, &changes.collect::<Vec<_>>())?;
        let touches_status = |operation: &Value| {
            !is_test(&operation)
                && field_path(operation)
                    .first()
                    .is_some_and(|it| it == "status")
        };
        // A position means another item once the list has changed.
        if operations.iter().flat_map(segments).any(is_position)
            && !operations.iter().any(|it| is_test(&it))
        {
            options.precondition = Precondition::unchanged(target);
        }
        let (filter, metadata_only) = filter_for(paths, &options);
        let live = self.latest(target, filter, metadata_only).await?;
        let live = self.catch_up(&object, live, &required).await?;
        let mut status_before = 0;
        let plan = |live: Option<&Record>| {
            required.check(&object, live)?;
            options.precondition.check(&object, live)?;
            let live = same_object(live, target)?;
            // The server refuses a failed test without a reason, like a malformed patch.
            for test in operations
                .iter()
                .take_while(is_test)
                .filter(|_| !options.is_scale())
            {
                let path = test["path"].as_str().unwrap_or_default();
                if live
                    .decode::<Value>()?
                    .pointer(path)
                    .unwrap_or(&Value::Null)
                    != &test["value"]
                {
                    return Err(refuse(
                        &object,
                        Cause::Conflict,
                        format!("the test of {path} does not hold"),
                    ));
                }
            }
            status_before = live.digests.status;
            let guard = json!({"op": "replace", "path": VERSION_PATH, "value": live.version()});
            let guarded: Value = operations.iter().cloned().chain([guard]).collect();
            Ok(Some(
                options.call(self, Verb::JsonPatch, target).body(&guarded),
            ))
        };
        let receipt = self.converge(&object, live, plan).await?;
        if options.subresource.is_none() && receipt.record.digests.status == status_before {
            let stored = receipt.record.decode::<Value>()?;
            let is_stored = |it: &Value| {
                stored.pointer(it["path"].as_str().unwrap_or_default()) == it.get("value")
            };
            if operations
                .iter()
                .any(|operation| touches_status(operation) && !is_stored(operation))
            {
                return Err(refuse(
                    &object,
                    Cause::Invalid,
                    "the server ignored the status; use `subresource(\"status\")`",
                ));
            }
        }
        Ok(receipt)
    }
}
