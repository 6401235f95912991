//! Updates: the object that was read, with the caller's changes, sent whole.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::{
    desired::fold_string_data,
    edit_options::EditOptions,
    field_digests::identity,
    merge::{difference, leaves},
    patch::{check_was_stored, filter_for},
    precondition::{Precondition, guarded},
    receipt::Receipt,
    refuse, same_object,
};
use crate::{Cause, Result, client::Verb, context::run_context::RunContext, object::Record};

impl RunContext {
    pub(super) async fn update(
        &self,
        target: &Arc<Record>,
        before: &Value,
        after: &Value,
        options: &EditOptions,
    ) -> Result<Receipt> {
        let object = target.reference();
        let mut after = after.clone();
        if object.kind.is_secret() {
            fold_string_data(&mut after);
        }
        let (Some(from), Some(to), false) =
            (before.as_object(), after.as_object(), options.is_scale())
        else {
            return Err(refuse(
                &object,
                Cause::Invalid,
                "an update takes the object itself; use `patch` for its scale",
            ));
        };
        let mut changes = Value::from(difference(from, to));
        // The copy may come from an earlier read than the target.
        let required = Precondition::take_from(&mut changes);
        let paths = leaves(&changes).into_iter().map(|(path, _)| path);
        let paths: Vec<_> = paths.filter(|path| path != &["metadata"]).collect();
        options.check_reaches(target, &paths)?;
        let is_needed = !paths.is_empty() || options.dry_run;
        // Never from metadata alone, since all the rest is sent too.
        let live = self
            .latest(target, filter_for(paths, options).0, false)
            .await?;
        let plan = |live: Option<&Record>| {
            Precondition::unchanged(target).check(&object, live)?;
            required.check(&object, live)?;
            let live = same_object(live, target)?;
            let body = guarded(&overlay(&live.decode()?, before, &after), live);
            Ok(is_needed.then(|| options.call(self, Verb::Update, target).body(&body)))
        };
        let receipt = self.converge(&object, live, plan).await?;
        check_was_stored(&changes, &receipt, options)?;
        Ok(receipt)
    }
}

/// Makes in `stored` the changes that lead from `before` to `after`. What the caller's type does not know stays.
fn overlay(stored: &Value, before: &Value, after: &Value) -> Value {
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
            let item = |(position, wanted): (usize, &Value)| {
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
