//! The members in which a hub object may have something, as its annotation stores them. This is a stored format.
//!
//! A member is stored before its first run and stays until it has cleaned up, so no crash loses one (G10).

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Members with unique names may come and go for ever, and an annotation has only so much room.
const MAX_AWAY: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Placement {
    pub chosen: BTreeSet<String>,
    /// Those that have yet to clean up, each with the version of the object at which it stopped being chosen.
    /// That tells its clean-up from an earlier one, which it may have run again since.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub leaving: BTreeMap<String, String>,
    /// Those that left the fleet without cleaning up, the latest last. One that returns unchosen does it then.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub away: Vec<String>,
    /// The object has lost its inventory. No member begins to clean up until a chosen one has listed the places again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recovering: bool,
}

/// For each listed member whether it is chosen, or `None` if that cannot be told now.
pub(super) type Verdicts<'a> = BTreeMap<&'a str, Option<bool>>;

impl Placement {
    pub fn holds(&self, member: &str) -> bool {
        self.chosen.contains(member)
            || self.leaving.contains_key(member)
            || self.away.iter().any(|away| away == member)
    }

    /// `version` is the object's. It is absent if there is no clean-up hook to wait for.
    pub fn choose(&mut self, verdicts: &Verdicts, version: Option<&str>) {
        let is_listed = |member: &String| verdicts.contains_key(member.as_str());
        let unlisted = self.chosen.extract_if(.., |member| !is_listed(member));
        self.away.extend(unlisted);
        let unlisted = self.leaving.extract_if(.., |member, _| !is_listed(member));
        self.away.extend(unlisted.map(|(member, _)| member));

        for (&member, verdict) in verdicts {
            let Some(is_chosen) = *verdict else { continue };
            let was_away = self.away.extract_if(.., |away| away == member).count() > 0;
            if is_chosen {
                self.leaving.remove(member);
                self.chosen.insert(member.into());
            } else if self.recovering && version.is_some() {
                self.chosen.extend(was_away.then(|| member.into()));
            } else if self.chosen.remove(member) || was_away {
                self.leaving
                    .insert(member.into(), version.unwrap_or_default().into());
            }
        }
        self.away.drain(..self.away.len().saturating_sub(MAX_AWAY));
        if version.is_none() {
            self.leaving.clear();
            self.away.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stored_placements_never_change() {
        let mut placement = Placement::default();
        placement.choose(
            &["a", "b", "c", "d"].map(|name| (name, Some(true))).into(),
            Some("1"),
        );
        let verdicts = [
            ("a", None),
            ("b", Some(false)),
            ("c", Some(true)),
            ("e", Some(false)),
        ];
        placement.choose(&verdicts.into(), Some("2"));
        let stored = json!({"chosen": ["a", "c"], "leaving": {"b": "2"}, "away": ["d"]});
        assert_eq!(json!(placement), stored);
        assert_eq!(Placement::deserialize(stored).unwrap(), placement);
        placement.recovering = true;
        assert_eq!(json!(placement)["recovering"], true);
        let name = crate::context::names::choice_annotation("fleet", "copy");
        assert_eq!(name, "fleetwatch.dev/members-b6db74f39c6a6210dbdc7d18");
    }

    #[test]
    fn only_the_latest_of_the_members_that_left_are_kept() {
        let mut placement = Placement::default();
        for number in 0..=MAX_AWAY + 1 {
            placement.choose(&[(&*number.to_string(), Some(true))].into(), Some("1"));
        }
        assert_eq!((placement.away.len(), &*placement.away[0]), (MAX_AWAY, "1"));
    }
}
