//! Makes a sequence that differs as short as it can.

use serde_json::{Value, json};

use super::{
    case::{Case, Mode},
    compare::Difference,
    pair::Pair,
    patches::pointers,
};

struct Shrinker<'a> {
    pair: &'a mut Pair,
    case: Case,
    difference: Difference,
    attempts_left: usize,
}

impl Shrinker<'_> {
    /// Keeps the change if the servers still differ in the same way.
    async fn attempt(&mut self, change: impl FnOnce(&mut Case)) -> bool {
        if self.attempts_left == 0 {
            return false;
        }
        self.attempts_left -= 1;
        let mut case = self.case.clone();
        change(&mut case);
        let Some(difference) = self
            .pair
            .run(&case)
            .await
            .filter(|it| it.kind() == self.difference.kind())
        else {
            return false;
        };
        case.steps.truncate(difference.step + 1);
        (self.case, self.difference) = (case, difference);
        true
    }
}

pub async fn shrink(pair: &mut Pair, mut case: Case, difference: Difference) -> (Case, Difference) {
    case.steps.truncate(difference.step + 1);
    // A difference in a state takes seconds to confirm.
    let attempts_left = if case.mode == Mode::Requests { 150 } else { 15 };
    let mut it = Shrinker {
        pair,
        case,
        difference,
        attempts_left,
    };
    for size in [8, 3, 1, 1] {
        let mut end = it.case.steps.len();
        while end > 0 {
            let start = end.saturating_sub(size);
            it.attempt(|case| drop(case.steps.drain(start..end))).await;
            end = start.min(it.case.steps.len());
        }
    }
    for index in (0..it.case.steps.len()).rev() {
        let mut next = 0;
        while let Some(path) = it
            .case
            .steps
            .get(index)
            .and_then(|step| pointers(&step.body).into_iter().nth(next))
        {
            let is_needed =
                ["/apiVersion", "/kind", "/metadata", "/metadata/name"].contains(&path.as_str());
            if is_needed
                || !it
                    .attempt(|case| remove(&mut case.steps[index].body, &path))
                    .await
            {
                next += 1;
            }
        }
    }
    (it.case, it.difference)
}

fn remove(body: &mut Value, path: &str) {
    let patch: json_patch::Patch =
        serde_json::from_value(json!([{ "op": "remove", "path": path }])).expect("a patch");
    json_patch::patch(body, &patch).expect("a path that exists");
}
