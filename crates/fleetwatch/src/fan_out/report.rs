//! A member's entry in the status of a hub object. Its JSON is a stored format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What became of a hub object in one member.
///
/// Give the hub object's status a field `members: BTreeMap<String, Report<R>>`, where `R` is what the
/// reconciler of [`Controller::per_member`](crate::Controller::per_member) returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "What became of this object in one member cluster.")]
#[non_exhaustive]
pub struct Report<R> {
    /// How the last run in the member ended.
    pub state: ReportState,
    /// The generation that the run saw. It is absent while the member cannot be connected to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// What the run returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<R>,
    /// Why the run failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How the last run for a hub object in one member ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ReportState {
    /// The reconciler succeeded.
    Reconciled,
    /// The reconciler or the clean-up failed, or the member cannot be connected to.
    Failed,
    /// The object is being deleted, and its clean-up has more to do.
    CleaningUp,
    /// The object is being deleted, and its clean-up is done.
    CleanedUp,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ReportState::*, *};
    use crate::{Context, Controller, Labels, Object, Result, k8s_openapi::api::core::v1::Node};

    #[test]
    fn stored_entries_never_change() {
        let states = json!([Reconciled, Failed, CleaningUp, CleanedUp]);
        assert_eq!(
            states,
            json!(["Reconciled", "Failed", "CleaningUp", "CleanedUp"])
        );
        let report = Report {
            state: Failed,
            observed_generation: Some(2),
            result: Some(7),
            error: Some("why".into()),
        };
        let stored =
            json!({"state": "Failed", "observedGeneration": 2, "result": 7, "error": "why"});
        assert_eq!(json!(report), stored);
        assert_eq!(Report::deserialize(stored).unwrap(), report);
    }

    #[test]
    fn the_names_under_which_entries_are_written_never_change() {
        let spec = Controller::per_member("copy", async |_: Object<Labels<Node>>, _: Context| {
            Result::<()>::Ok(())
        })
        .into_spec(());
        let names = |sharded| {
            spec.extension
                .as_ref()
                .unwrap()
                .companions(&spec, sharded)
                .iter()
                .map(|side| side.name.to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(names(false), ["copy.hub"]);
        assert_eq!(names(true), ["copy.hub", "copy.reports"]);
    }
}
