//! Updates: the object that was read, with the caller's changes, sent whole.

use foldhash::HashMap;
use serde_json::Value;

use super::{
    Planned,
    author::Author,
    desired::fold_string_data,
    edit_options::EditOptions,
    field_digests::identity,
    merge::difference,
    merge_patch::paths_of,
    precondition::{Precondition, guarded},
    refuse, same_object,
};
use crate::{Cause, Result, client::Verb, object::Record};

pub(crate) struct Update<'a> {
    target: &'a Record,
    before: Value,
    after: Value,
    /// The merge patch that leads from `before` to `after`.
    pub changes: Value,
    required: Precondition,
    options: &'a EditOptions,
}

impl<'a> Update<'a> {
    pub fn new(
        target: &'a Record,
        before: Value,
        mut after: Value,
        options: &'a EditOptions,
    ) -> Result<Self> {
        if target.origin.kind.is_secret() {
            fold_string_data(&mut after);
        }
        let (Some(from), Some(to), false) =
            (before.as_object(), after.as_object(), options.is_scale())
        else {
            let problem = "an update takes the object itself; use `patch` for its scale";
            return Err(refuse(&target.reference(), Cause::Invalid, problem));
        };
        let mut changes = Value::from(difference(from, to));
        // The caller's copy may come from an earlier read than the target.
        let required = Precondition::take_from(&mut changes);
        options.check_reaches(target, &paths_of(&changes))?;
        Ok(Self {
            target,
            before,
            after,
            changes,
            required,
            options,
        })
    }

    pub fn plan(&self, author: Author, live: Option<&Record>) -> Planned {
        let object = self.target.reference();
        Precondition::unchanged(self.target).check(&object, live)?;
        self.required.check(&object, live)?;
        let live = same_object(live, self.target)?;
        if paths_of(&self.changes).is_empty() && !self.options.dry_run {
            return Ok(None);
        }
        let body = guarded(overlay(&live.decode()?, &self.before, &self.after), live);
        Ok(Some(
            self.options.request(author, Verb::Update, live).body(&body),
        ))
    }
}

/// Makes in `stored` the changes that lead from `before` to `after`. What the caller's type does not know stays.
pub(crate) fn overlay(stored: &Value, before: &Value, after: &Value) -> Value {
    match (stored, after) {
        _ if before == after => stored.clone(),
        (Value::Object(stored), Value::Object(after)) => {
            let mut fields = stored.clone();
            fields.retain(|key, _| after.contains_key(key) || before.get(key).is_none());
            for (key, wanted) in after
                .iter()
                .filter(|(key, wanted)| before.get(key) != Some(wanted))
            {
                let changed = fields
                    .get(key)
                    .map_or_else(|| wanted.clone(), |old| overlay(old, &before[key], wanted));
                fields.insert(key.clone(), changed);
            }
            fields.into()
        }
        (Value::Array(stored), Value::Array(after)) => {
            let before = before
                .as_array()
                .filter(|before| before.len() == stored.len());
            let before = before.map_or(&[][..], Vec::as_slice);
            let places: HashMap<_, _> = before
                .iter()
                .enumerate()
                .rev()
                .map(|(place, it)| (identity(it), place))
                .collect();
            // Items may share a name, as two mounts of one volume do. So one that is unchanged is looked for first.
            let unchanged: HashMap<_, _> = before
                .iter()
                .enumerate()
                .rev()
                .map(|(place, it)| (it, place))
                .collect();
            let item = |(position, wanted): (usize, &Value)| {
                let same = (before.get(position) == Some(wanted)).then_some(position);
                if let Some(place) = same.or(unchanged.get(wanted).copied()) {
                    return stored[place].clone();
                }
                let in_place = before
                    .get(position)
                    .filter(|old| identity(old) == identity(wanted))
                    .map(|_| position);
                // An item that has no name, and has changed, is known only by where it stands.
                let edited =
                    (before.len() == after.len() && identity(wanted) == wanted).then_some(position);
                match in_place
                    .or(places.get(identity(wanted)).copied())
                    .or(edited)
                {
                    Some(place) => overlay(&stored[place], &before[place], wanted),
                    None => wanted.clone(),
                }
            };
            after.iter().enumerate().map(item).collect()
        }
        _ => after.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_type_does_not_know_survives_in_maps_and_in_items_that_move() {
        let stored = json!({"new": 1, "gone": 1, "list": [{"name": "a", "new": 1}, {"name": "b", "x": 1, "new": 2}]});
        let before =
            json!({"gone": 1, "default": 0, "list": [{"name": "a"}, {"name": "b", "x": 1}]});
        let after =
            json!({"added": 1, "default": 0, "list": [{"name": "b", "x": 2}, {"name": "c"}]});
        let expected =
            json!({"new": 1, "added": 1, "list": [{"name": "b", "x": 2, "new": 2}, {"name": "c"}]});
        assert_eq!(overlay(&stored, &before, &after), expected);
    }
}
