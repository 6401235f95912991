//! The sets that one run has applied. A second call with other members would prune those of the first (G11).

use std::sync::Arc;

use foldhash::HashMap;

/// For each set in each cluster, the namespaces that it was applied in, with a digest of the members there.
#[derive(Default)]
pub(crate) struct AppliedSets(HashMap<u64, HashMap<Option<Arc<str>>, u64>>);

impl AppliedSets {
    /// Returns false if the set has been applied with other members in a namespace that overlaps with this one.
    pub fn admit(&mut self, set: u64, namespace: &Option<Arc<str>>, members: u64) -> bool {
        let earlier = self.0.entry(set).or_default();
        let agrees = |theirs: &u64| *theirs == members;
        let is_admitted = match namespace {
            None => earlier.values().all(agrees),
            Some(_) => [namespace, &None]
                .iter()
                .all(|overlapping| earlier.get(overlapping).is_none_or(agrees)),
        };
        earlier.entry(namespace.clone()).or_insert(members);
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_other_members_in_an_overlapping_namespace_are_refused() {
        let (a, b) = (Some("a".into()), Some("b".into()));
        for (first, second, members, is_admitted) in [
            (&a, &a, 1, true),
            (&a, &a, 2, false),
            (&a, &b, 2, true),
            (&a, &None, 2, false),
            (&None, &a, 2, false),
        ] {
            let mut sets = AppliedSets::default();
            assert!(sets.admit(0, first, 1) && sets.admit(7, second, 9));
            assert_eq!(
                sets.admit(0, second, members),
                is_admitted,
                "{first:?} {second:?}"
            );
        }
    }
}
