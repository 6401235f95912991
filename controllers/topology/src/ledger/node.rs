//! One node's account: its reports, its pods, its reservations and the claims on it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{
    Census, Inquiry, Notice, is_ours, reservations::Reservations, residents::Residents,
    snapshot::Snapshot,
};
use crate::{
    ForeignPods, Options, ResyncScope,
    model::{Allocatable, Demand, Fingerprint, Nrt, PodFacts, PodHash},
    placement::{Filter, Rejection, Room},
};

/// After this, an NRT that cannot be checked is taken to show a change. It is twice the period of Node
/// Feature Discovery.
const EXPORTER_PATIENCE: Duration = Duration::from_secs(120);

/// The latest state of a node's NRT.
#[derive(Default)]
pub enum Report {
    #[default]
    Absent,
    Malformed,
    Valid(Nrt),
}

#[derive(Default)]
pub struct Node {
    pub id: u64,
    pub name: Arc<str>,
    allocatable: Option<Allocatable>,
    report: Report,
    /// The report has not been the snapshot yet.
    report_is_unused: bool,
    /// No pod that needs a zone has arrived since the report did.
    report_follows_pods: bool,
    /// The report has no usable fingerprint, and the user has been told.
    unsigned: bool,
    /// The snapshot's pods that have gone since the report came. It may list them under a successor's name.
    departed: Vec<PodHash>,
    /// Since when the node has waited for a report that it can check.
    waits_since: Option<Instant>,
    snapshot: Option<Snapshot>,
    pods: Residents,
    reservations: Reservations,
    /// The unbound pods for which others were preempted here.
    claims: Vec<PodFacts>,
    /// The report, the pods or the reservations differ from those of the last attempt to resync.
    changed: bool,
    /// A pod that was turned away might be accepted now.
    roomier: bool,
}

/// What is known.
impl Node {
    pub fn new(id: u64, name: Arc<str>) -> Self {
        Self {
            id,
            name,
            ..Self::default()
        }
    }

    pub fn room(&self) -> Room<'_> {
        match (&self.snapshot, &self.report) {
            (Some(snapshot), _) => snapshot.room(),
            (None, Report::Absent) => Room::Unreported,
            (None, _) => Room::Malformed,
        }
    }

    pub fn allocatable(&self) -> &Allocatable {
        self.allocatable.as_ref().unwrap_or(Allocatable::basic())
    }

    pub fn take_roomier(&mut self) -> bool {
        std::mem::take(&mut self.roomier)
    }

    pub fn is_empty(&self) -> bool {
        self.allocatable.is_none()
            && matches!(self.report, Report::Absent)
            && self.pods.is_empty()
            && self.reservations.is_empty()
            && self.claims.is_empty()
    }

    pub fn count(&self, census: &mut Census) {
        census.reported += usize::from(!matches!(self.report, Report::Absent));
        census.malformed += usize::from(matches!(self.report, Report::Malformed));
        census.without_fingerprint += usize::from(self.unsigned);
        census.claimed += usize::from(
            self.claims
                .iter()
                .any(|claim| self.room().matters_to(&claim.demand)),
        );
        if let Some(snapshot) = &self.snapshot {
            census.dirty += usize::from(snapshot.dirty);
            census.stale += usize::from(snapshot.stale);
            census.reservations += self.reservations.count();
        }
    }

    pub fn inquiries(&self, now: Instant) -> impl Iterator<Item = Inquiry> {
        self.reservations.inquiries(&self.name, now)
    }
}

/// What happens.
impl Node {
    pub fn set_allocatable(&mut self, allocatable: Option<Allocatable>) {
        (self.allocatable, self.roomier) = (allocatable, true);
    }

    pub fn set_report(&mut self, report: Report) {
        self.report = report;
        self.departed.clear();
        (
            self.changed,
            self.report_is_unused,
            self.report_follows_pods,
        ) = (true, true, true);
    }

    pub fn set_pod(&mut self, pod: &PodFacts, options: &Options) {
        let arrived = self.pods.get(&pod.uid).is_none();
        // A pod can arrive without a bind of ours: from another scheduler, or from the process before this one.
        let reserve = arrived
            && keeps_cache(options)
            && (is_ours(pod, options) || self.detects(pod, options));
        self.pods.set(pod, reserve);
        self.changed = true;
        self.report_follows_pods &= !arrived || pod.demand.aligned.is_zero();
        self.with_reservations(|held| held.see(pod, reserve));
    }

    pub fn remove_pod(&mut self, pod: &PodFacts) {
        self.pods.remove(&pod.uid);
        if self
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.counts(&pod.uid))
        {
            self.departed.push(PodHash::of(&pod.name));
        }
        self.changed = true;
        self.with_reservations(|held| held.close(&pod.uid));
    }

    fn detects(&self, foreign: &PodFacts, options: &Options) -> bool {
        match (options.foreign_pods_detect, &self.report) {
            (ForeignPods::All, _) => true,
            (ForeignPods::OnlyExclusiveResources, Report::Valid(nrt)) => {
                foreign.demand.is_exclusive(&nrt.zones)
            }
            (ForeignPods::OnlyExclusiveResources, _) => foreign.demand.may_be_exclusive(),
            (ForeignPods::None, _) => false,
        }
    }

    /// A node without an NRT keeps the reservation too, in case one appears before the pod runs.
    pub fn reserve_for_bind(&mut self, pod: &PodFacts, options: &Options) {
        if keeps_cache(options) && self.pods.get(&pod.uid).is_none() {
            self.with_reservations(|held| held.begin_bind(pod));
        }
    }

    pub fn with_reservations(&mut self, change: impl FnOnce(&mut Reservations)) {
        let closed = self.reservations.closed();
        change(&mut self.reservations);
        self.changed |= self.reservations.closed() != closed;
        if self.snapshot.is_none() {
            self.reservations.drop_closed();
        }
    }

    pub fn add_claim(&mut self, pod: &PodFacts) {
        self.claims.push(pod.clone());
    }

    pub fn remove_claim(&mut self, uid: &str) {
        self.claims.retain(|claim| *claim.uid != *uid);
        self.roomier = true;
    }
}

/// What kube-scheduler asks. Each `filter` is that of `pod`.
impl Node {
    pub fn check(
        &self,
        pod: &PodFacts,
        filter: &mut Filter,
        allocatable: &Allocatable,
    ) -> Result<(), Rejection> {
        if self.is_held_against(pod) {
            return Err(Rejection::Claimed);
        }
        filter.check(self.room(), allocatable)
    }

    /// The filter, with the pod's own reservation left out.
    pub fn check_for_bind(&self, pod: &PodFacts) -> Result<(), Rejection> {
        let mut filter = Filter::new(&pod.demand);
        match (&self.snapshot, &self.report) {
            _ if self.pods.get(&pod.uid).is_some() => Ok(()),
            (Some(snapshot), Report::Valid(nrt)) if !self.is_held_against(pod) => {
                let least =
                    snapshot.least(nrt, &self.pods, &self.reservations.total(Some(&pod.uid)));
                filter.check(snapshot.room_above(&least), self.allocatable())
            }
            _ => self.check(pod, &mut filter, self.allocatable()),
        }
    }

    /// Even a pod that needs no zone would use up the totals, and the claimant would preempt once more.
    pub fn is_held_against(&self, pod: &PodFacts) -> bool {
        let outranks = |claim: &PodFacts| {
            claim.priority >= pod.priority && self.room().matters_to(&claim.demand)
        };
        self.claims.iter().any(outranks)
            && self.claims.iter().all(|claim| claim.uid != pod.uid)
            && !pod.demand.effective.is_zero()
    }

    pub fn has_victims_for(&self, pod: &PodFacts) -> bool {
        pod.may_preempt && self.pods.has_priority_below(pod.priority)
    }

    pub fn awaits_report(&self) -> bool {
        self.snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.awaits_report(&self.reservations.total(None)))
    }

    pub fn may_gain_room(&self, demand: &Demand) -> bool {
        self.snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.may_gain_room(demand, self.allocatable()))
    }

    pub fn may_fit_by_preemption(&self, pod: &PodFacts, filter: &mut Filter) -> bool {
        match &self.snapshot {
            _ if !self.room().matters_to(&pod.demand) => true,
            Some(snapshot) => {
                snapshot.may_fit_by_preemption(pod, &self.pods, filter, self.allocatable())
            }
            None => false,
        }
    }

    pub fn fits_without(
        &self,
        victims: &HashSet<&str>,
        pod: &PodFacts,
        filter: &mut Filter,
    ) -> bool {
        match &self.snapshot {
            _ if self.is_held_against(pod) => false,
            _ if !self.room().matters_to(&pod.demand) => true,
            Some(snapshot) => {
                let reserved = self.reservations.total(Some(&pod.uid));
                snapshot.fits_without(victims, &self.pods, &reserved, filter, self.allocatable())
            }
            None => false,
        }
    }
}

/// Which report is the snapshot.
impl Node {
    /// Brings the snapshot up to date after any change.
    pub fn resync(&mut self, options: &Options, notices: &mut Vec<Notice>) {
        if std::mem::take(&mut self.changed) {
            self.follow_report(options, notices);
        }
        if let (Some(snapshot), Report::Valid(nrt)) = (&mut self.snapshot, &self.report) {
            self.roomier |= snapshot.update_bounds(nrt, &self.pods, &self.reservations.total(None));
        }
    }

    /// Takes an NRT that cannot be checked, once the exporter has had time to show the changes before now.
    pub fn outwait_exporter(&mut self, now: Instant, options: &Options, notices: &mut Vec<Notice>) {
        let is_dirty = self
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.dirty);
        if !is_dirty || !(self.unsigned || self.pods.has_any_name_of(&self.departed)) {
            self.waits_since = None;
            return;
        }
        match self.waits_since {
            None => {
                self.reservations.age_closed();
                self.waits_since = Some(now);
            }
            Some(since) if now >= since + EXPORTER_PATIENCE => {
                if self.unsigned {
                    self.reservations.drop_aged();
                    self.take_snapshot();
                }
                // A successor in its predecessor's zone leaves the exporter nothing to write.
                self.departed.clear();
                self.changed = true;
                self.resync(options, notices);
            }
            Some(_) => {}
        }
    }

    fn follow_report(&mut self, options: &Options, notices: &mut Vec<Notice>) {
        let Report::Valid(nrt) = &self.report else {
            self.roomier |= std::mem::take(&mut self.report_is_unused);
            (self.snapshot, self.unsigned) = (None, false);
            return self.reservations.drop_closed();
        };
        if !keeps_cache(options) {
            if self.report_is_unused {
                self.take_snapshot();
            }
            return;
        }
        let (node, fingerprint) = (self.name.clone(), fingerprint_of(nrt));
        if let Err(why) = &fingerprint
            && !self.unsigned
        {
            notices.push(Notice::Unsigned {
                node: node.clone(),
                why: why.clone(),
            });
        }
        self.unsigned = fingerprint.is_err();
        let reconfigured = |snapshot: &Snapshot| snapshot.settings != nrt.settings;
        let unlisted = match (fingerprint, &self.snapshot) {
            (_, Some(snapshot))
                if options.resync_scope == ResyncScope::All && reconfigured(snapshot) =>
            {
                Ok(Vec::new())
            }
            (Ok(_), Some(_)) if self.pods.has_any_name_of(&self.departed) => {
                Err("a pod has replaced one of the same name since its NRT was written".into())
            }
            (Ok(fingerprint), _) => self.pods.match_fingerprint(fingerprint, nrt, options),
            (Err(_), Some(snapshot)) => self.check_unsigned(nrt, snapshot).map(|()| Vec::new()),
            (Err(_), None) => Ok(Vec::new()),
        };
        let why = match unlisted {
            Ok(unlisted) => {
                self.accept_report(&unlisted);
                return notices.push(Notice::Resynced { node });
            }
            Err(why) => why,
        };
        notices.push(Notice::OutOfStep { node, why });
        let stale = self.snapshot.as_ref().is_none_or(|snapshot| snapshot.stale);
        if stale {
            self.take_snapshot();
        }
        if let Some(snapshot) = &mut self.snapshot {
            (snapshot.dirty, snapshot.stale) = (true, stale);
        }
    }

    fn check_unsigned(&self, nrt: &Nrt, snapshot: &Snapshot) -> Result<(), String> {
        let can_miss_no_pod = !nrt.zones.lists_any(&self.reservations.closed_total());
        if (can_miss_no_pod && (self.report_is_unused || !snapshot.has_lost_pods(&self.pods)))
            || (self.report_follows_pods && self.pods.match_amounts(&nrt.zones))
        {
            return Ok(());
        }
        Err("its NRT has no fingerprint, and has other amounts in use than its pods hold".into())
    }

    /// Drops the reservations of the admitted pods, except those that the report does not list.
    fn accept_report(&mut self, unlisted: &[Arc<str>]) {
        self.reservations.drop_closed();
        self.take_snapshot();
        for uid in unlisted {
            let (Some(snapshot), Some(pod)) = (&mut self.snapshot, self.pods.get(uid)) else {
                continue;
            };
            snapshot.uncount(uid);
            if pod.reserved && pod.holds_resources() {
                self.reservations.add_closed(&pod.demand);
            }
        }
    }

    fn take_snapshot(&mut self) {
        let Report::Valid(nrt) = &self.report else {
            return;
        };
        match &mut self.snapshot {
            Some(snapshot) if !snapshot.stale && snapshot.settings == nrt.settings => {
                snapshot.replace(nrt, &self.pods)
            }
            other => (*other, self.roomier) = (Some(Snapshot::new(nrt, &self.pods)), true),
        }
        (self.report_is_unused, self.waits_since) = (false, None);
    }
}

fn fingerprint_of(nrt: &Nrt) -> Result<&Fingerprint, String> {
    let fingerprint = nrt
        .fingerprint
        .as_ref()
        .ok_or("its NRT carries no pod fingerprint")?;
    match fingerprint.defect() {
        Some(defect) => Err(format!(
            "the pod fingerprint in its NRT is {defect}: {fingerprint}"
        )),
        None => Ok(fingerprint),
    }
}

fn keeps_cache(options: &Options) -> bool {
    !options.resync_period.is_zero()
}
