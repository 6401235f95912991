//! What becomes of each member that has or needs a copy. Every deletion of a copy is decided here.

use std::collections::{BTreeMap, BTreeSet};

use super::{Subject, placing::Placed};
use crate::{
    api::{
        outcome::Outcome,
        record::{Removal, Role},
    },
    records::collected,
};

impl Subject<'_> {
    pub(super) fn roles(&self, placed: &Placed) -> BTreeMap<String, Role> {
        let had = |name: &str| self.previous.roles.get(name) == Some(Role::Follows);
        let stays = |name: &str| {
            self.members
                .get(name)
                .is_some_and(|it| !it.is_deleted || (it.cascades && had(name)))
        };
        // A follower goes only after its leader's copy has.
        let followed = self
            .leaders
            .iter()
            .flat_map(|leader| leader.plan.members())
            .filter(|_| !self.source.is_deleted);
        let mut roles: BTreeMap<_, _> = followed
            .filter(|(name, _)| stays(name))
            .map(|(name, _)| (name.to_owned(), Role::Follows))
            .collect();
        roles.extend(
            placed
                .shares
                .iter()
                .map(|(name, share)| (name.clone(), Role::Scheduled(*share))),
        );
        for (name, before) in self
            .previous
            .members()
            .filter(|(name, _)| !placed.shares.contains_key(*name))
        {
            // A member that is removed from the federation keeps its copies, unless it asks otherwise.
            let Some(member) = self
                .members
                .get(name)
                .filter(|member| !member.is_deleted || member.cascades)
            else {
                continue;
            };
            let is_removed = || {
                self.record
                    .is_some_and(|record| self.outcomes.is_removed(name, record))
            };
            let role = match before {
                Role::Leaving(_) | Role::Follows if roles.contains_key(name) => continue,
                Role::Leaving(removal)
                    if is_removed() && (removal == Removal::Delete || self.may_leave_behind) =>
                {
                    continue;
                }
                Role::Leaving(_) => before,
                _ if self.source.is_deleted => Role::Leaving(self.removal()),
                _ if self.previous.state.needed_in.contains(name) && !roles.contains_key(name) => {
                    Role::Leaving(Removal::Orphan)
                }
                _ if member.is_deleted => Role::Leaving(self.removal()),
                Role::Scheduled(share) if placed.failed.contains(name) => Role::Replaced(share),
                Role::Replaced(_)
                    if self.source.policy().is_some()
                        && !(member.is_ready && self.has_replacements(placed)) =>
                {
                    before
                }
                _ if roles.contains_key(name) => continue,
                _ if self.holds_data() => Role::Retained,
                _ => Role::Leaving(Removal::Delete),
            };
            roles.insert(name.into(), role);
        }
        roles
    }

    fn holds_data(&self) -> bool {
        matches!(
            self.config.source_type.id(),
            ("", "PersistentVolumeClaim" | "PersistentVolume")
        )
    }

    /// For the deletion of the source or of a member.
    fn removal(&self) -> Removal {
        // Under `--cascade=orphan` the source has this finalizer until the record has lost its owner.
        let is_orphaning = self.source.finalizers.iter().any(|it| it == "orphan")
            || self.record.is_some_and(|it| it.owner_uid.is_none());
        if self.source.is_deleted && is_orphaning {
            Removal::Orphan
        } else {
            self.source.removal()
        }
    }

    /// Of its members, those in which a leader has left a copy behind, at any time.
    pub(super) fn needed_in(&self, roles: &BTreeMap<String, Role>) -> BTreeSet<String> {
        let now = self
            .leaders
            .iter()
            .flat_map(|leader| leader.plan.left_behind());
        let all = now.chain(self.previous.state.needed_in.iter().map(String::as_str));
        all.filter(|name| roles.contains_key(*name))
            .map(String::from)
            .collect()
    }

    /// Whether all replicas are placed and ready without the members that failed.
    fn has_replacements(&self, placed: &Placed) -> bool {
        let is_ready = |name: &String| {
            self.members.is_ready(name)
                && match collected::has_summaries(self.config) {
                    true => self
                        .fresh_summary(name)
                        .is_some_and(|summary| summary.is_ready),
                    false => self
                        .outcomes
                        .entry(name)
                        .is_some_and(|entry| entry.status == Outcome::Ok),
                }
        };
        placed.state.problem.is_none()
            && placed.shares == self.previous.roles.scheduled()
            && placed.shares.keys().all(is_ready)
    }
}
