//! The last NRT that was known to cover a node's pods, and what may be free given all that happened since.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::residents::Residents;
use crate::{
    model::{Allocatable, Demand, Nrt, Phase, PodFacts, Request, Settings, Zones},
    placement::{Filter, Room, fits_wherever_they_were, spreads_memory},
};

pub struct Snapshot {
    pub settings: Settings,
    zones: Zones,
    /// The pods that hold part of the zones.
    counted: HashMap<Arc<str>, Arc<Demand>>,
    /// The bounds of what is free, kept ready because they are read far more often than they change.
    least: Zones,
    most: Zones,
    /// The latest NRT does not cover the node's pods.
    pub dirty: bool,
    /// Neither did this one.
    pub stale: bool,
}

impl Snapshot {
    pub fn new(nrt: &Nrt, pods: &Residents) -> Self {
        let holders = pods
            .iter()
            .filter(|(_, pod)| pod.holds_resources() && !pod.demand.aligned.is_zero());
        Self {
            settings: nrt.settings,
            zones: nrt.zones.clone(),
            counted: holders
                .map(|(uid, pod)| (uid.clone(), pod.demand.clone()))
                .collect(),
            least: nrt.zones.clone(),
            most: nrt.zones.clone(),
            dirty: false,
            stale: false,
        }
    }

    /// Keeps the old bounds, so that their next update can tell whether they have improved.
    pub fn replace(&mut self, nrt: &Nrt, pods: &Residents) {
        let old = std::mem::replace(self, Self::new(nrt, pods));
        (self.least, self.most) = (old.least, old.most);
    }

    pub fn counts(&self, uid: &str) -> bool {
        self.counted.contains_key(uid)
    }

    pub fn uncount(&mut self, uid: &str) {
        self.counted.remove(uid);
    }

    pub fn room(&self) -> Room<'_> {
        self.room_above(&self.least)
    }

    pub fn room_above<'a>(&'a self, least: &'a Zones) -> Room<'a> {
        if self.stale {
            return Room::Stale(self.settings, &self.zones);
        }
        Room::Known {
            settings: self.settings,
            least,
            most: &self.most,
        }
    }

    /// Says whether a pod that was refused might pass now.
    pub fn update_bounds(&mut self, latest: &Nrt, pods: &Residents, reserved: &Request) -> bool {
        let (least, mut most) = (self.least(latest, pods, reserved), self.zones.clone());
        for (uid, demand) in &self.counted {
            if pods
                .get(uid)
                .is_none_or(|pod| pod.terminating || !pod.holds_resources())
            {
                most.release_in_every_zone(&demand.lasting);
            }
        }
        let better = least.has_more_than(&self.least) || self.most.has_more_than(&most);
        (self.least, self.most) = (least, most);
        better
    }

    pub fn least(&self, latest: &Nrt, pods: &Residents, reserved: &Request) -> Zones {
        let mut least = self.zones.clone();
        self.deduct(&mut least, pods, reserved, &HashSet::default());
        // Whichever pods it covers, it may show that a device has failed.
        least.limit_to(&latest.zones);
        least
    }

    /// Takes off what the NRT does not show to be in use.
    fn deduct(
        &self,
        zones: &mut Zones,
        pods: &Residents,
        reserved: &Request,
        victims: &HashSet<&str>,
    ) {
        zones.take_from_every_zone(reserved);
        let mut has_memory_group = false;
        for (uid, pod) in pods.iter() {
            if pod.phase == Phase::Finished
                || pod.demand.aligned.is_zero()
                || victims.contains(&**uid)
            {
                continue;
            }
            if pod.reserved && self.counted.contains_key(uid) {
                self.deduct_init_leftovers(zones, &pod.demand);
            }
            has_memory_group |= spreads_memory(&pod.demand, self.settings, zones);
        }
        // Any zone with memory in use may be part of that group.
        if has_memory_group {
            zones.exhaust_memory_in_use();
        }
    }

    /// What init containers need beyond the others stays theirs for the pod's life, and no exporter is told.
    fn deduct_init_leftovers(&self, zones: &mut Zones, demand: &Demand) {
        if demand.aligned == demand.lasting {
            return;
        }
        for amount in demand.aligned.beyond(&demand.lasting).amounts() {
            let Some(row) = zones.find(&amount.resource) else {
                continue;
            };
            // The containers that follow take over part of it, so its zone has some in use.
            let is_reused = demand
                .lasting
                .get(&amount.resource)
                .is_some_and(|lasting| !lasting.is_zero());
            for zone in row
                .listed_by
                .iter()
                .filter(|&zone| !is_reused || !self.zones.in_use(row, zone).is_zero())
            {
                zones.take(row, zone, amount.quantity);
            }
        }
    }

    pub fn has_lost_pods(&self, pods: &Residents) -> bool {
        self.counted
            .keys()
            .any(|uid| pods.get(uid).is_none_or(|pod| !pod.holds_resources()))
    }

    /// Whether the next report may change what is known to be free.
    pub fn awaits_report(&self, reserved: &Request) -> bool {
        self.stale || self.dirty || self.most != self.zones || self.zones.lists_any(reserved)
    }

    /// Whether a report may yet show room for a pod for which kube-scheduler finds the node's totals enough.
    pub fn may_gain_room(&self, demand: &Demand, node: &Allocatable) -> bool {
        let fits = |zones: &Zones| {
            Filter::new(demand)
                .check(Room::exactly(self.settings, zones), node)
                .is_ok()
        };
        // kube-scheduler has then seen a pod go that is still counted here.
        let totals_fall_short = demand.aligned.positive().any(|amount| {
            let Some(row) = self.most.find(&amount.resource) else {
                return false;
            };
            amount.quantity
                > self
                    .most
                    .all()
                    .iter()
                    .map(|zone| self.most.available(row, zone))
                    .sum()
        });
        if self.stale || totals_fall_short {
            fits(&self.zones.emptied())
        } else {
            fits(&self.most)
        }
    }

    /// Whether the pod might fit if all pods of lower priority went.
    pub fn may_fit_by_preemption(
        &self,
        pod: &PodFacts,
        pods: &Residents,
        filter: &mut Filter,
        node: &Allocatable,
    ) -> bool {
        let mut best = if self.stale {
            self.zones.emptied()
        } else {
            self.most.clone()
        };
        for (_, victim) in pods
            .iter()
            .filter(|(_, resident)| resident.priority < pod.priority)
        {
            best.release_in_every_zone(&victim.demand.lasting);
        }
        filter
            .check(Room::exactly(self.settings, &best), node)
            .is_ok()
            || filter.check(self.room(), node).is_ok()
    }

    /// Whether the pod is sure to fit once the victims have gone and a report shows that.
    pub fn fits_without(
        &self,
        victims: &HashSet<&str>,
        pods: &Residents,
        reserved: &Request,
        filter: &mut Filter,
        node: &Allocatable,
    ) -> bool {
        if self.stale {
            return false;
        }
        let (mut leaving, mut staying, mut reserved) = (Vec::new(), Vec::new(), reserved.clone());
        for (uid, demand) in &self.counted {
            let stays =
                pods.get(uid).is_some_and(|pod| pod.holds_resources()) && !victims.contains(&**uid);
            if stays { &mut staying } else { &mut leaving }.push(&**demand);
        }
        for (uid, pod) in pods.iter() {
            if pod.reserved && !self.counted.contains_key(uid) && victims.contains(&**uid) {
                reserved = reserved.beyond(&pod.demand.aligned);
            }
        }
        let mut left = Zones::default();
        fits_wherever_they_were(
            &self.zones,
            self.settings.scope,
            &leaving,
            &staying,
            &mut |zones| {
                left.clone_from(zones);
                self.deduct(&mut left, pods, &reserved, victims);
                filter
                    .check(
                        Room::Known {
                            settings: self.settings,
                            least: &left,
                            most: zones,
                        },
                        node,
                    )
                    .is_ok()
            },
        )
    }
}
