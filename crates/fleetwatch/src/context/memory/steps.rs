//! The applies of each object so far in one run, and the rules for adding another.

use std::sync::Arc;

use crate::{Cluster, ObjectRef, Result, object::Record, util::ordered::OrderedMap};

const MAX_STEPS: usize = 16;

/// The applies of one run so far, by object and subresource.
#[derive(Default)]
pub(crate) struct Steps(pub OrderedMap<(ObjectRef, &'static str), Taken>);

pub(crate) struct Taken {
    pub cluster: Cluster,
    /// For each step, a digest of which fields it sets.
    pub shapes: Vec<u64>,
    pub alone: bool,
    pub set: Option<String>,
    /// The types of the conditions that the steps have set, each with the number of its step.
    pub conditions: Vec<(usize, String)>,
    pub last: Option<Arc<Record>>,
}

/// What an apply has to agree on with the others of its object.
#[derive(Default)]
pub(crate) struct Terms<'a> {
    /// It removes or replaces what it does not set, and so cannot be one step of several.
    pub alone: bool,
    pub set: Option<&'a str>,
}

impl Taken {
    /// Returns the number of the step. An apply of the same fields as an earlier one repeats that step.
    pub fn admit(&mut self, shape: u64, terms: &Terms) -> Result<usize, String> {
        if let Some(set) = terms.set
            && self.set.get_or_insert_with(|| set.into()) != set
        {
            return Err("this run has put it in another set".into());
        }
        let repeated = self.shapes.iter().position(|earlier| *earlier == shape);
        let steps = self.shapes.len() + usize::from(repeated.is_none());
        if steps > 1 && (self.alone || terms.alone) {
            return Err(
                "this run has applied it with other fields, which `exclusive` and `replace_if_immutable` \
                        would remove; build one body"
                    .into(),
            );
        }
        if steps > MAX_STEPS {
            return Err(format!(
                "this run has applied it with {MAX_STEPS} different sets of fields; build one body"
            ));
        }
        self.alone |= terms.alone;
        Ok(repeated.unwrap_or_else(|| {
            self.shapes.push(shape);
            steps - 1
        }))
    }
}
