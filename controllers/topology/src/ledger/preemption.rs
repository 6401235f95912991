//! Keeps kube-scheduler from preempting pods in vain.
//!
//! kube-scheduler picks victims by a node's totals, and tries again as soon as they are gone. The freed node
//! has no report yet by then, so left alone it would go on to the next node. Two answers steer it:
//!
//! - `/preempt` drops the candidates on which the pod is not sure to fit.
//! - `/filter` *bars* nodes by calling them unresolvable. kube-scheduler takes that even for nodes that it did
//!   not offer, and then looks for no victims there. This needs no `preemptVerb`.
//!
//! A pod for which others were preempted has a *claim* on that node. The claim outlives the nomination in the
//! pod's status, which kube-scheduler clears when it finds no candidate.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{Ledger, Notice, Offer, is_ours};
use crate::{
    model::PodFacts,
    placement::{Filter, Rejection},
};

/// Time for the watch to show the nomination and the victims that follow from an approval.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);
/// How long a pod that has cost no victim waits for a report that may make preemption needless.
const REPORT_PATIENCE: Duration = Duration::from_secs(180);
/// Of a claim whose node is neither nominated nor offered. kube-scheduler tries a pod every five minutes.
const CLAIM_LIFETIME: Duration = Duration::from_secs(360);

/// Why no pod should be preempted on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    AwaitsReport,
    WasInVain,
    Hopeless,
    Claimed,
}

impl Bar {
    pub fn message(self) -> &'static str {
        match self {
            Self::AwaitsReport => "no preemption until a topology report arrives",
            Self::WasInVain => "no second preemption without the extender's preemptVerb",
            Self::Hopeless => "no preemption would make room in a zone",
            Self::Claimed => Rejection::Claimed.message(),
        }
    }
}

/// A node on which kube-scheduler would preempt, with the UIDs of its victims.
pub struct Candidate<'a> {
    pub node: &'a str,
    pub victims: HashSet<&'a str>,
}

/// An unbound pod that has preempted others, or could.
#[derive(Default)]
pub struct Preemptor {
    /// As last seen in its status.
    nominated: Option<Box<str>>,
    claim: Option<Box<str>>,
    claim_lapses: Option<Instant>,
    /// When `/preempt` last left it a candidate.
    approved: Option<Instant>,
    /// The nodes that refused it but whose next report may show room, and since when there have been any.
    hopes: Vec<Arc<str>>,
    hopes_since: Option<Instant>,
    /// It was told to wait for a report, so it needs a retry when that wait is over.
    waiter: Option<PodFacts>,
}

impl Ledger {
    /// The nodes besides the offered ones that a filter call with these verdicts should bar.
    pub fn bar_preemption<'a>(
        &mut self,
        pod: &PodFacts,
        offers: impl Iterator<Item = Offer<'a>>,
        verdicts: &[Result<(), Rejection>],
        now: Instant,
    ) -> Vec<(Arc<str>, Bar)> {
        if verdicts.is_empty() || verdicts.iter().any(Result::is_ok) {
            return Vec::new();
        }
        // The call may be ahead of the watch.
        if self.waiting.is_watched(&pod.uid) {
            self.follow_nomination(pod);
        }
        if !self.preemptors.contains_key(&pod.uid)
            && !self.nodes.values().any(|node| node.has_victims_for(pod))
        {
            return Vec::new();
        }
        let preemptor = self.preemptors.entry(pod.uid.clone()).or_default();
        let mut offered = HashSet::default();
        preemptor.hopes.clear();
        for (offer, verdict) in offers.zip(verdicts) {
            offered.insert(offer.node);
            if let Some(node) = self.nodes.get(offer.node)
                && *verdict != Err(Rejection::Claimed)
                && node.may_gain_room(&pod.demand)
            {
                preemptor.hopes.push(node.name.clone());
            }
        }
        if !preemptor.hopes.is_empty() {
            preemptor.hopes_since.get_or_insert(now);
        }
        if preemptor
            .claim
            .as_deref()
            .is_some_and(|claim| offered.contains(claim))
        {
            preemptor.claim_lapses = None;
        }

        let (waits, claim) = self.review(pod, now);
        let (mut filter, mut bars) = (Filter::new(&pod.demand), Vec::new());
        for node in self.nodes.values() {
            if !node.has_victims_for(pod) || offered.contains(&*node.name) {
                continue;
            }
            let elsewhere = claim.as_deref() != Some(&*node.name);
            let bar = if node.is_held_against(pod) {
                Bar::Claimed
            } else if !node.may_fit_by_preemption(pod, &mut filter) {
                Bar::Hopeless
            } else if elsewhere && waits {
                Bar::AwaitsReport
            } else if elsewhere && claim.is_some() && node.room().matters_to(&pod.demand) {
                Bar::WasInVain
            } else {
                continue;
            };
            bars.push((node.name.clone(), bar));
        }
        bars
    }

    /// For each candidate, whether its victims are worth preempting.
    pub fn approve_preemption(
        &mut self,
        pod: &PodFacts,
        candidates: &[Candidate],
        now: Instant,
    ) -> Vec<bool> {
        self.preemptors.entry(pod.uid.clone()).or_default();
        let (waits, claim) = self.review(pod, now);
        let mut filter = Filter::new(&pod.demand);
        let mut approve = |candidate: &Candidate| {
            let node = self.nodes.get(candidate.node);
            (!waits || claim.as_deref() == Some(candidate.node))
                && node.is_none_or(|node| node.fits_without(&candidate.victims, pod, &mut filter))
        };
        let approvals: Vec<bool> = candidates.iter().map(&mut approve).collect();
        if approvals.contains(&true)
            && let Some(preemptor) = self.preemptors.get_mut(&pod.uid)
        {
            // The same node may be nominated again.
            (
                preemptor.approved,
                preemptor.nominated,
                preemptor.hopes_since,
            ) = (Some(now), None, None);
        }
        approvals
    }

    /// For a pod that fits nowhere: whether it should wait for a report, and the claim that it still has.
    fn review(&mut self, pod: &PodFacts, now: Instant) -> (bool, Option<Box<str>>) {
        let Some(preemptor) = self.preemptors.get(&pod.uid) else {
            return (false, None);
        };
        let waits = self.waits_for_report(pod, preemptor, now);
        let claimed = preemptor
            .claim
            .as_deref()
            .and_then(|claim| self.nodes.get(claim));
        // Without `/preempt`, nothing says that a second attempt would do better than the first.
        let keeps_claim = claimed.is_some_and(|node| node.room().matters_to(&pod.demand))
            && (waits || preemptor.approved.is_none());
        if !keeps_claim {
            self.release_claim(&pod.uid);
        }
        let Some(preemptor) = self.preemptors.get_mut(&pod.uid) else {
            return (false, None);
        };
        preemptor.waiter = waits.then(|| pod.clone());
        (waits, preemptor.claim.clone())
    }

    fn waits_for_report(&self, pod: &PodFacts, preemptor: &Preemptor, now: Instant) -> bool {
        let claimed = preemptor
            .claim
            .as_deref()
            .and_then(|claim| self.nodes.get(claim));
        let mut hopes = preemptor
            .hopes
            .iter()
            .filter_map(|name| self.nodes.get(name));
        preemptor
            .approved
            .is_some_and(|approved| now < approved + WATCH_PATIENCE)
            || claimed
                .is_some_and(|node| node.room().matters_to(&pod.demand) && node.awaits_report())
            || (preemptor
                .hopes_since
                .is_some_and(|since| now < since + REPORT_PATIENCE)
                && hopes.any(|node| node.may_gain_room(&pod.demand)))
    }

    /// Moves an unbound pod's claim to the node that it is newly nominated for.
    pub(super) fn follow_nomination(&mut self, pod: &PodFacts) {
        if pod.terminating {
            return self.forget_preemptor(&pod.uid);
        }
        if !is_ours(pod, &self.options)
            || (pod.nominated.is_none() && !self.preemptors.contains_key(&pod.uid))
        {
            return;
        }
        let preemptor = self.preemptors.entry(pod.uid.clone()).or_default();
        if preemptor.nominated == pod.nominated {
            return;
        }
        preemptor.nominated.clone_from(&pod.nominated);
        let Some(name) = &pod.nominated else { return };
        preemptor.claim_lapses = None;
        if preemptor.claim == pod.nominated {
            return;
        }
        let unasked = self.started && preemptor.approved.is_none();
        if let Some(earlier) = preemptor.claim.replace(name.clone()) {
            self.change(&earlier, |node, _| node.remove_claim(&pod.uid));
        }
        let matters = self.change(name, |node, _| {
            node.add_claim(pod);
            node.room().matters_to(&pod.demand)
        });
        if unasked && matters {
            self.notices.push(Notice::PreemptedUnasked {
                pod: pod.name.clone(),
                node: name.clone(),
            });
        }
    }

    /// Ends the claims and waits whose time is up, and forgets the pods that the watch has never shown.
    pub(super) fn age_preemptors(&mut self, now: Instant) {
        for uid in self.preemptors.keys().cloned().collect::<Vec<_>>() {
            let Some(preemptor) = self.preemptors.get(&uid) else {
                continue;
            };
            let has_waited = preemptor
                .waiter
                .as_ref()
                .is_some_and(|pod| !self.waits_for_report(pod, preemptor, now));
            let Some(preemptor) = self.preemptors.get_mut(&uid) else {
                continue;
            };
            if has_waited {
                preemptor.waiter = None;
                self.waiting.ask_for_retry(&uid, &mut self.notices);
            }
            if !self.waiting.knows(&uid)
                && preemptor
                    .approved
                    .is_none_or(|approved| now >= approved + WATCH_PATIENCE)
            {
                self.forget_preemptor(&uid);
            } else if preemptor.claim.is_some()
                && preemptor.nominated.is_none()
                && now >= *preemptor.claim_lapses.get_or_insert(now + CLAIM_LIFETIME)
            {
                self.release_claim(&uid);
            }
        }
    }

    pub(super) fn forget_preemptor(&mut self, uid: &str) {
        self.release_claim(uid);
        self.preemptors.remove(uid);
    }

    fn release_claim(&mut self, uid: &str) {
        if let Some(name) = self
            .preemptors
            .get_mut(uid)
            .and_then(|preemptor| preemptor.claim.take())
        {
            self.change(&name, |node, _| node.remove_claim(uid));
        }
    }
}
