//! What becomes of each member that has or needs a copy. Every deletion of a copy is decided here.

use std::collections::{BTreeMap, BTreeSet};

use super::{Subject, placing::Placed};
use crate::{
    api::{
        outcome::Outcome,
        record::{Removal, Role, Shares},
    },
    records::collected,
};

/// Members may come and go without end, and a record has to stay small.
const MAX_FORMER: usize = 64;

impl Subject<'_> {
    pub(super) fn roles(&self, placed: &Placed) -> BTreeMap<String, Role> {
        let had = |name: &str| self.previous.roles.get(name) == Some(Role::Follows);
        let stays = |name: &str| {
            self.members
                .get(name)
                .is_some_and(|it| !it.is_deleted || (it.cascades && had(name)))
        };
        // A follower goes only after its leader's copy has. One that is being deleted has only the leaders that hold it.
        let is_in_use = |name: &str| {
            self.removal().deletes()
                && self
                    .previous
                    .roles
                    .get(name)
                    .is_some_and(|it| !it.is_leaving())
        };
        let followed = self
            .leaders
            .iter()
            .flat_map(|leader| leader.plan.members())
            .filter(|(name, _)| !self.source.is_deleted || is_in_use(name));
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
        let runs_once = self.config.runs_once() && self.source.asks_for_copies();
        let returned = self
            .returned()
            .map(|(name, share)| (name, Role::Scheduled(share)));
        for (name, before) in self
            .previous
            .members()
            .chain(returned)
            .filter(|(name, _)| !placed.shares.contains_key(*name))
        {
            let Some(member) = self.members.get(name) else {
                continue;
            };
            let outcome = self.outcomes.outcome(name);
            let is_removed = || {
                self.record
                    .is_some_and(|record| self.outcomes.is_removed(name, record))
            };
            // A member that is removed from the federation keeps its copies, unless it asks otherwise.
            if member.is_deleted && !member.cascades {
                let held = self.record.filter(|_| self.config.runs_once());
                let release =
                    held.and_then(|it| self.outcomes.release_in(name, member.is_ready, it));
                roles.extend(release.map(|role| (name.into(), role)));
                continue;
            }
            let role = match before {
                Role::Leaving(_) | Role::Follows if roles.contains_key(name) => continue,
                Role::Leaving(removal)
                    if is_removed() && (removal.deletes() || self.may_leave_behind) =>
                {
                    continue;
                }
                Role::Retained if is_removed() => continue,
                Role::Leaving(Removal::DeleteUnlessEnded) if outcome == Some(Outcome::Ended) => {
                    Role::Retained
                }
                Role::Leaving(removal) => Role::Leaving(removal.after(outcome)),
                _ if self.source.is_deleted && roles.contains_key(name) => continue,
                _ if self.previous.state.needed_in.contains(name) && !roles.contains_key(name) => {
                    Role::Leaving(Removal::Orphan)
                }
                _ if self.source.is_deleted || member.is_deleted => Role::Leaving(self.removal()),
                Role::Scheduled(share) if placed.failed.contains(name) => Role::Replaced(share),
                Role::Replaced(_)
                    if self.source.policy().is_some()
                        && !(member.is_ready && self.has_replacements(placed)) =>
                {
                    before
                }
                _ if roles.contains_key(name) => continue,
                _ if self.config.holds_data() => Role::Retained,
                Role::Retained if runs_once => before,
                _ if runs_once => Role::Leaving(Removal::DeleteUnlessEnded),
                _ => Role::Leaving(Removal::Delete),
            };
            roles.insert(name.into(), role);
        }
        roles
    }

    /// The members that were removed with their copies, and have been added again.
    pub(super) fn returned(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        let former = self
            .previous
            .state
            .former
            .iter()
            .map(|(name, share)| (name.as_str(), *share));
        former.filter(|(name, _)| {
            self.members
                .get(name)
                .is_some_and(|it| it.is_ready && !it.is_deleted)
        })
    }

    /// The next [`State::former`](crate::api::record::State::former).
    pub(super) fn former(&self) -> Shares {
        let mut former = self.previous.state.former.clone();
        for (name, _) in self.returned() {
            former.remove(name);
        }
        for (name, role) in self.previous.members() {
            let is_removed = self
                .members
                .get(name)
                .is_none_or(|it| it.is_deleted && !it.cascades);
            if is_removed && matches!(role, Role::Scheduled(_) | Role::Replaced(_)) {
                if former.len() >= MAX_FORMER {
                    former.pop_first();
                }
                former.insert(name.into(), role.replicas());
            }
        }
        former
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
                    false => self.outcomes.outcome(name) == Some(Outcome::Ok),
                }
        };
        placed.state.problem.is_none()
            && placed.shares == self.previous.roles.scheduled()
            && placed.shares.keys().all(is_ready)
    }
}
