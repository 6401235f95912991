//! Building status conditions that come out the same when nothing has changed.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

const MAX_MESSAGE: usize = 32_768;

/// The conditions that a run reports. A transition time moves only when the status does, so a run
/// that finds nothing new writes nothing. One that this key set before, and now neither sets nor keeps, is
/// dropped. Those of other writers stay.
///
/// ```
/// # use fleetwatch::prelude::*;
/// # async fn report<App>(app: Object<App>, cx: Context) -> Result<()> {
/// let mut conditions = cx.conditions(&app).await?;
/// conditions.set("Ready", true, "RolledOut", "All pods are available").keep("Migrated");
/// cx.apply_status(&app, serde_json::json!({"conditions": conditions.into_vec()})).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "conditions are stored only by `apply_status`"]
pub struct Conditions {
    previous: Vec<Condition>,
    current: Vec<Condition>,
    generation: Option<i64>,
    /// The time of a transition, if not the system's.
    now: Option<Timestamp>,
}

impl Conditions {
    /// Starts from conditions that you have read yourself, where
    /// [`Context::conditions`](crate::Context::conditions) does not fit. `generation` becomes the
    /// `observedGeneration` of each that is set.
    pub fn after<'a>(
        previous: impl IntoIterator<Item = &'a Condition>,
        generation: Option<i64>,
    ) -> Self {
        Self {
            previous: previous.into_iter().cloned().collect(),
            current: Vec::new(),
            generation,
            now: None,
        }
    }

    /// The time of any transition, such as [`Context::now`](crate::Context::now), in place of the system's.
    pub fn at(self, now: Timestamp) -> Self {
        Self {
            now: Some(now),
            ..self
        }
    }

    /// Sets a condition. The status is `true`, `false`, or `None` for `Unknown`.
    pub fn set(
        &mut self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> &mut Self {
        let status = match status.into() {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let unchanged = self
            .previous
            .iter()
            .find(|previous| previous.type_ == type_ && previous.status == status);
        let condition = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].into(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(Time(self.now.unwrap_or_else(Timestamp::now)), |same| {
                    same.last_transition_time.clone()
                }),
        };
        self.put(condition)
    }

    /// Reports a condition exactly as it was before this run, in place of any set so far. If the object
    /// had none of that type, this does nothing.
    pub fn keep(&mut self, type_: &str) -> &mut Self {
        match self
            .previous
            .iter()
            .find(|previous| previous.type_ == type_)
        {
            Some(previous) => self.put(previous.clone()),
            None => self,
        }
    }

    fn put(&mut self, condition: Condition) -> &mut Self {
        match self
            .current
            .iter_mut()
            .find(|current| current.type_ == condition.type_)
        {
            Some(current) => *current = condition,
            None => self.current.push(condition),
        }
        self
    }

    /// The conditions in the order in which they were first set.
    pub fn into_vec(self) -> Vec<Condition> {
        self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut first = Conditions::after(&[], Some(1));
        first
            .set("Ready", true, "A", "")
            .set("Degraded", false, "A", "")
            .set("Dropped", None, "A", "");
        let mut previous = first.into_vec();
        for condition in &mut previous {
            condition.last_transition_time = Time(Timestamp::UNIX_EPOCH);
        }

        let mut second = Conditions::after(&previous, Some(2));
        second
            .set("Ready", true, "B", "other words")
            .set("Degraded", true, "B", "");
        let kept: Vec<_> = second
            .into_vec()
            .iter()
            .map(|c| c.last_transition_time.0 == Timestamp::UNIX_EPOCH)
            .collect();
        assert_eq!(kept, [true, false]);
    }
}
