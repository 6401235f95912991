//! JSON patches: lists of operations, as in RFC 6902.

use serde_json::{Value, json};

use super::{
    Planned, author::Author, edit_options::EditOptions, precondition::Precondition, refuse,
    same_object,
};
use crate::{Cause, Result, cache::FieldPath, client::Verb, object::Record};

const VERSION_PATH: &str = "/metadata/resourceVersion";

pub(crate) struct JsonPatch<'a> {
    target: &'a Record,
    operations: Vec<Value>,
    /// The version that the operations set, which the server takes for a precondition.
    pub required: Precondition,
    pub options: EditOptions,
}

impl<'a> JsonPatch<'a> {
    pub fn new(target: &'a Record, patch: Value, mut options: EditOptions) -> Result<Self> {
        let Value::Array(operations) = patch else {
            return Err(refuse(
                &target.reference(),
                Cause::Invalid,
                "a JSON patch must be a list of operations",
            ));
        };
        // Our own guard would overwrite a version that the caller sets.
        let (versions, operations): (Vec<_>, Vec<_>) =
            operations.into_iter().partition(sets_version);
        let required = versions
            .last()
            .map(|it| Precondition::at_version(&it["value"]))
            .unwrap_or_default();
        let changes: Vec<_> = operations
            .iter()
            .filter(|it| !is_test(it))
            .map(field_path)
            .collect();
        options.check_reaches(target, &changes)?;
        // A position means another item once the list has changed.
        if operations.iter().flat_map(segments).any(is_position) && !operations.iter().any(is_test)
        {
            options.precondition = Precondition::unchanged(target);
        }
        Ok(Self {
            target,
            operations,
            required,
            options,
        })
    }

    pub fn paths(&self) -> Vec<FieldPath> {
        self.operations.iter().map(field_path).collect()
    }

    pub fn plan(&self, author: Author, live: Option<&Record>) -> Planned {
        let object = self.target.reference();
        self.required.check(&object, live)?;
        self.options.precondition.check(&object, live)?;
        let live = same_object(live, self.target)?;
        if !self.options.is_scale() {
            self.check_leading_tests(live)?;
        }
        let guard = json!({"op": "replace", "path": VERSION_PATH, "value": live.version()});
        let guarded: Value = self.operations.iter().cloned().chain([guard]).collect();
        Ok(Some(
            self.options
                .request(author, Verb::JsonPatch, live)
                .body(&guarded),
        ))
    }

    /// The server refuses a failed test without a reason, like a malformed patch.
    fn check_leading_tests(&self, live: &Record) -> Result<()> {
        if !self.operations.first().is_some_and(is_test) {
            return Ok(());
        }
        let stored: Value = live.decode()?;
        for test in self.operations.iter().take_while(|it| is_test(it)) {
            if stored.pointer(pointer(test)).unwrap_or(&Value::Null) != &test["value"] {
                let problem = format!("the test of {} does not hold", pointer(test));
                return Err(refuse(&live.reference(), Cause::Conflict, problem));
            }
        }
        Ok(())
    }

    /// A kind that keeps its status apart ignores these operations, and says nothing (G11).
    pub fn check_was_stored(&self, status_before: u64, after: &Record) -> Result<()> {
        if self.options.subresource.is_some() || after.digests.status != status_before {
            return Ok(());
        }
        let stored: Value = after.decode()?;
        for operation in self.operations.iter().filter(|it| !is_test(it)) {
            let is_in_status = field_path(operation)
                .first()
                .is_some_and(|field| field == "status");
            if is_in_status && stored.pointer(pointer(operation)) != operation.get("value") {
                let problem = "the server ignored the status; use `subresource(\"status\")`";
                return Err(refuse(&after.reference(), Cause::Invalid, problem));
            }
        }
        Ok(())
    }
}

fn is_test(operation: &Value) -> bool {
    operation["op"] == "test"
}

fn sets_version(operation: &Value) -> bool {
    pointer(operation) == VERSION_PATH && (operation["op"] == "replace" || operation["op"] == "add")
}

fn pointer(operation: &Value) -> &str {
    operation["path"].as_str().unwrap_or_default()
}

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
