//! Choosing members and their shares. Nothing here reads a cluster or a clock.

mod planner;
mod request;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{api::core::v1::Taint, jiff::Timestamp};
use serde::Serialize;

use self::planner::{Bidder, Rules};
pub use self::request::Request;
use crate::api::{
    digest,
    member::{Member, Members, Resources},
    policy::{Preferences, Strategy, Toleration, selects},
    record::{Problem, Shares},
};

/// How far a member is closed to an object, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Bar {
    /// It keeps what it has, and gets no more.
    NoSchedule,
    /// It has been down for longer than `--failover-after`.
    Failed,
    Evicted,
}

/// The members that are closed to an object.
#[derive(Default)]
pub struct Bars<'a> {
    pub by_member: BTreeMap<&'a str, Bar>,
    /// When the passing of time alone will change that.
    pub changes_in: Option<Duration>,
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == "Exists"
            || toleration.value == taint.value.as_deref().unwrap_or_default())
}

impl<'a> Bars<'a> {
    pub fn new(
        request: &Request,
        members: &'a Members,
        current: &Shares,
        failover_after: Option<Duration>,
        now: Timestamp,
    ) -> Self {
        let (mut by_member, mut changes_in) = (BTreeMap::new(), None::<Duration>);
        let mut has_passed = |start: Timestamp, span: Duration| {
            let end = start.checked_add(span).unwrap_or(Timestamp::MAX);
            let left = Duration::try_from(end.duration_since(now))
                .ok()
                .filter(|left| !left.is_zero());
            changes_in = changes_in.into_iter().chain(left).min();
            left.is_none()
        };
        let policy = &request.policy;
        // What happens to a member that the object could not go to is no reason to decide again.
        let matters = |(name, member): &(&str, &Member)| {
            current.contains_key(*name)
                || selects(
                    &policy.cluster_selector,
                    &policy.cluster_affinity,
                    name,
                    &member.labels,
                )
        };
        let listed = policy
            .placement
            .iter()
            .map(|it| &it.cluster)
            .chain(current.keys());
        let candidates: Vec<_> = match policy.placement.is_empty() {
            true => members.iter().collect(),
            false => listed.filter_map(|name| members.entry(name)).collect(),
        };
        for (name, member) in candidates.into_iter().filter(matters) {
            let failure = member.down_since.zip(failover_after);
            let mut bar = failure
                .is_some_and(|(since, span)| has_passed(since, span))
                .then_some(Bar::Failed);
            for taint in &member.taints {
                let mut tolerations = request
                    .policy
                    .tolerations
                    .iter()
                    .filter(|it| tolerates(it, taint));
                let mut has_expired = |toleration: &Toleration| {
                    let timed = taint.time_added.as_ref().zip(toleration.toleration_seconds);
                    timed.is_some_and(|(added, seconds)| {
                        has_passed(added.0, Duration::from_secs(seconds.max(0).unsigned_abs()))
                    })
                };
                bar = bar.max(match &*taint.effect {
                    "NoSchedule" => tolerations.next().is_none().then_some(Bar::NoSchedule),
                    "NoExecute" => tolerations.all(&mut has_expired).then_some(Bar::Evicted),
                    _ => None,
                });
            }
            for eviction in request
                .migration
                .workload_migrations
                .iter()
                .filter(|it| it.cluster == name)
            {
                if eviction
                    .valid_until
                    .as_ref()
                    .is_none_or(|end| !has_passed(end.0, Duration::ZERO))
                {
                    bar = Some(Bar::Evicted);
                }
            }
            by_member.extend(bar.map(|bar| (name, bar)));
        }
        Self {
            by_member,
            changes_in,
        }
    }
}

/// All that one decision rests on.
pub struct Scheduler<'a> {
    pub request: &'a Request,
    pub members: &'a Members,
    pub bars: &'a Bars<'a>,
    /// The kind, as [`served_as`](crate::api::member::served_as) gives it.
    pub kind: u64,
    pub key: &'a str,
    /// Present if they are to be divided.
    pub replicas: Option<u64>,
    /// The resource whose free amount gives dynamic weights.
    pub weighed_by: &'a str,
    pub current: &'a Shares,
    pub room: &'a BTreeMap<String, u64>,
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    /// If no member fits, these are the current ones.
    pub shares: Shares,
    /// The members that were passed over only because they were not ready.
    pub awaited: BTreeSet<String>,
    pub problem: Option<Problem>,
}

struct Candidate<'a> {
    name: &'a str,
    member: &'a Member,
    preferences: Preferences,
}

impl Scheduler<'_> {
    /// A digest of what, among the members, is a reason to decide again.
    pub fn triggers(&self) -> u64 {
        let when = &self.request.policy.reschedule_policy.reschedule_when;
        let joined = || {
            self.members
                .iter()
                .filter(|(_, member)| member.is_ready || member.down_since.is_some())
        };
        let names = when
            .cluster_joined
            .then(|| joined().map(|(name, _)| name).collect::<Vec<_>>());
        let labels = when.cluster_labels_changed.then(|| {
            joined()
                .map(|(name, it)| (name, &it.labels))
                .collect::<Vec<_>>()
        });
        let serving = || {
            joined()
                .filter(|(_, member)| self.is_served_by(member))
                .map(|(name, _)| name)
                .collect::<Vec<_>>()
        };
        digest(&(
            &self.bars.by_member,
            self.room,
            names,
            labels,
            when.cluster_api_resources_changed.then(serving),
        ))
    }

    fn is_served_by(&self, member: &Member) -> bool {
        member.served.is_empty() || member.served.contains(&self.kind)
    }

    /// Why a member cannot be chosen, whether or not it is ready.
    fn objection(&self, name: &str, member: &Member, is_listed: bool) -> Option<&'static str> {
        let policy = &self.request.policy;
        Some(match self.bars.by_member.get(name) {
            _ if !is_listed => "not in the placement",
            _ if !selects(
                &policy.cluster_selector,
                &policy.cluster_affinity,
                name,
                &member.labels,
            ) =>
            {
                "not selected"
            }
            _ if member.is_deleted => "being deleted",
            Some(Bar::Evicted) => "tainted or migrated from",
            Some(Bar::Failed) => "down",
            Some(Bar::NoSchedule) if !self.current.contains_key(name) => "tainted",
            // A kind that is missing for a moment is no reason to forget a copy.
            _ if !self.is_served_by(member) && !self.current.contains_key(name) => {
                "without the kind"
            }
            _ => return None,
        })
    }

    pub fn decide(&self, resources: &BTreeMap<String, Resources>) -> Decision {
        let policy = &self.request.policy;
        let listed: BTreeMap<_, _> = policy
            .placement
            .iter()
            .map(|it| (it.cluster.as_str(), it.preferences))
            .collect();
        let (mut chosen, mut awaited, mut objections) =
            (Vec::new(), BTreeSet::new(), BTreeMap::<_, usize>::new());
        for (name, member) in self.members.iter() {
            let mut objection =
                self.objection(name, member, listed.is_empty() || listed.contains_key(name));
            if objection.is_none() && !member.is_ready {
                let has_copy = self.current.contains_key(name);
                awaited.extend((!has_copy || self.replicas.is_some()).then(|| name.to_owned()));
                objection = (!has_copy).then_some("not ready");
            }
            match objection {
                Some(objection) => *objections.entry(objection).or_default() += 1,
                None => chosen.push(Candidate {
                    name,
                    member,
                    preferences: listed.get(name).copied().unwrap_or_default(),
                }),
            }
        }
        if policy.max_clusters.is_some() || policy.replicas_strategy == Strategy::Binpack {
            // What already runs somewhere is not moved for a better score.
            chosen.sort_by_cached_key(|it| {
                Reverse((
                    it.preferences.priority,
                    self.current.contains_key(it.name),
                    self.score(it, resources.get(it.name)),
                ))
            });
            chosen.truncate(
                policy
                    .max_clusters
                    .and_then(|most| most.try_into().ok())
                    .unwrap_or(usize::MAX),
            );
        }
        let (shares, unplaced) = match self.replicas {
            Some(total) => self.divide(total, &chosen, resources),
            None => (chosen.iter().map(|it| (it.name.into(), None)).collect(), 0),
        };
        let problem = if chosen.is_empty() {
            let counts: Vec<_> = objections
                .iter()
                .map(|(objection, count)| format!("{count} {objection}"))
                .collect();
            let why = if counts.is_empty() {
                "there are none".into()
            } else {
                counts.join(", ")
            };
            Some(Problem::new(
                "NoMemberFits",
                format!("No member fits: {why}"),
            ))
        } else {
            let message = format!("{unplaced} replicas fit within no member's weight and limits");
            (unplaced > 0).then(|| Problem::new("ReplicasNotPlaced", message))
        };
        Decision {
            shares: if shares.is_empty() {
                self.current.clone()
            } else {
                shares
            },
            awaited,
            problem,
        }
    }

    /// Higher for fewer taints, more free CPU and memory, those two in balance, and preferred terms.
    fn score(&self, candidate: &Candidate, resources: Option<&Resources>) -> i64 {
        let (member, tolerations) = (candidate.member, &self.request.policy.tolerations);
        let frowns = |taint: &Taint| {
            taint.effect == "PreferNoSchedule" && !tolerations.iter().any(|it| tolerates(it, taint))
        };
        let [cpu, memory] = ["cpu", "memory"].map(|resource| {
            let (all, free) = amounts(resources, resource);
            (100.0 * free as f64 / all.max(1) as f64).clamp(0.0, 100.0) as i64
        });
        let preferred = self
            .request
            .preferred
            .iter()
            .filter(|it| it.preference.matches(candidate.name, &member.labels));
        (cpu + memory) / 2 - (cpu - memory).abs() / 4
            + preferred.map(|it| i64::from(it.weight)).sum::<i64>()
            - 100 * member.taints.iter().filter(|taint| frowns(taint)).count() as i64
    }

    /// The shares, and how many replicas are in none.
    fn divide(
        &self,
        total: u64,
        chosen: &[Candidate],
        resources: &BTreeMap<String, Resources>,
    ) -> (Shares, u64) {
        let policy = &self.request.policy;
        if total == 0 {
            let has_any = chosen.iter().any(|it| self.current.contains_key(it.name));
            let kept = chosen
                .iter()
                .filter(|it| !has_any || self.current.contains_key(it.name));
            return (kept.map(|it| (it.name.into(), Some(0))).collect(), 0);
        }
        let weights = if policy
            .placement
            .iter()
            .any(|it| it.preferences.weight.is_some())
        {
            chosen
                .iter()
                .map(|it| it.preferences.weight.unwrap_or_default())
                .collect()
        } else {
            let amounts: Vec<_> = chosen
                .iter()
                .map(|it| amounts(resources.get(it.name), self.weighed_by))
                .collect();
            planner::dynamic_weights(&amounts)
        };
        let mut bidders: Vec<_> = chosen
            .iter()
            .zip(weights)
            .map(|(it, weight)| self.bidder(it, weight, total))
            .collect();
        let rules = Rules {
            key: self.key,
            binpack: policy.replicas_strategy == Strategy::Binpack,
            avoid_disruption: policy
                .reschedule_policy
                .replica_rescheduling
                .avoid_disruption
                != Some(false),
            keep_unschedulable: policy
                .auto_migration
                .as_ref()
                .is_some_and(|it| it.keep_unschedulable_replicas),
        };
        let mut planned = planner::plan(total, &bidders, rules);
        // A member with no free capacity may be full of these very replicas, so it takes what no other can.
        let is_dynamic = policy
            .placement
            .iter()
            .all(|it| it.preferences.weight.is_none());
        if is_dynamic && planned.iter().map(|share| share.planned).sum::<u64>() < total {
            for bidder in &mut bidders {
                bidder.weight = bidder.weight.max(1);
            }
            planned = planner::plan(total, &bidders, rules);
        }
        let counts = bidders
            .iter()
            .zip(planned)
            .map(|(bidder, share)| (bidder.name, share.planned + share.overflow));
        let shares: Shares = counts
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| (name.into(), Some(count)))
            .collect();
        let unplaced = total.saturating_sub(shares.values().flatten().sum());
        (shares, unplaced)
    }

    fn bidder<'c>(&self, candidate: &Candidate<'c>, weight: u64, total: u64) -> Bidder<'c> {
        let Candidate {
            name,
            member,
            preferences,
        } = *candidate;
        // A member of a duplicated workload runs all of its replicas.
        let current = self
            .current
            .get(name)
            .map_or(0, |share| share.unwrap_or(total));
        let is_closed = !member.is_ready || self.bars.by_member.contains_key(name);
        let by_hand = self
            .request
            .migration
            .replicas_migrations
            .iter()
            .filter(|it| it.cluster == name);
        let limits = by_hand
            .map(|it| it.limited_capacity)
            .chain(preferences.max_replicas)
            .chain(is_closed.then_some(current));
        Bidder {
            name,
            weight,
            min: preferences.min_replicas,
            max: limits.min(),
            room: self.room.get(name).copied(),
            current,
        }
    }
}

/// What is allocatable and available, in whole units.
fn amounts(resources: Option<&Resources>, resource: &str) -> (i64, i64) {
    let units = |all: &BTreeMap<String, fleetwatch::Quantity>| {
        all.get(resource).map_or(0, |amount| amount.units())
    };
    resources.map_or((0, 0), |it| (units(&it.allocatable), units(&it.available)))
}
