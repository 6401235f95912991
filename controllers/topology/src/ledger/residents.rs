//! The pods that are bound to a node, and whether a report covers them.

use std::sync::Arc;

use fleetwatch::Quantity;
use foldhash::HashMap;

use crate::{
    InformerMode, Options, ResyncMethod,
    model::{Demand, Fingerprint, Nrt, Phase, PodFacts, PodHash, Zones},
};

pub struct Resident {
    hash: PodHash,
    arrival: u64,
    start_time: Option<Box<str>>,
    pub phase: Phase,
    pub terminating: bool,
    pub priority: i32,
    pub demand: Arc<Demand>,
    /// It got a reservation when it arrived.
    pub reserved: bool,
}

impl Resident {
    /// Whether the kubelet has set resources aside for it.
    pub fn holds_resources(&self) -> bool {
        !matches!(self.phase, Phase::Pending | Phase::Finished)
    }
}

#[derive(Default)]
pub struct Residents {
    pods: HashMap<Arc<str>, Resident>,
    arrivals: u64,
    lowest_priority: Option<i32>,
}

impl Residents {
    pub fn get(&self, uid: &str) -> Option<&Resident> {
        self.pods.get(uid)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Resident)> {
        self.pods.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn has_any_name_of(&self, others: &[PodHash]) -> bool {
        self.pods.values().any(|pod| others.contains(&pod.hash))
    }

    pub fn has_priority_below(&self, priority: i32) -> bool {
        self.lowest_priority.is_some_and(|lowest| lowest < priority)
    }

    /// `reserved` counts only for a pod that is new.
    pub fn set(&mut self, pod: &PodFacts, reserved: bool) {
        self.arrivals += 1;
        let (arrival, reserved) = self
            .get(&pod.uid)
            .map_or((self.arrivals, reserved), |known| {
                (known.arrival, known.reserved)
            });
        let PodFacts {
            phase,
            terminating,
            priority,
            ..
        } = *pod;
        let (hash, start_time, demand) = (
            PodHash::of(&pod.name),
            pod.start_time.clone(),
            pod.demand.clone(),
        );
        self.pods.insert(
            pod.uid.clone(),
            Resident {
                hash,
                arrival,
                start_time,
                phase,
                terminating,
                priority,
                demand,
                reserved,
            },
        );
        self.find_lowest_priority();
    }

    pub fn remove(&mut self, uid: &str) {
        self.pods.remove(uid);
        self.find_lowest_priority();
    }

    fn find_lowest_priority(&mut self) {
        let unfinished = self
            .pods
            .values()
            .filter(|pod| pod.phase != Phase::Finished);
        self.lowest_priority = unfinished.map(|pod| pod.priority).min();
    }

    /// Checks that an NRT was made while all running pods were on the node, and none that has gone. Returns
    /// the UIDs of the pods that have yet to run and that it does not list.
    pub fn match_fingerprint(
        &self,
        reported: &Fingerprint,
        nrt: &Nrt,
        options: &Options,
    ) -> Result<Vec<Arc<str>>, String> {
        let only_exclusive = match options.resync_method {
            ResyncMethod::All => false,
            ResyncMethod::OnlyExclusiveResources => !nrt.fingerprint_is_annotation,
            ResyncMethod::Autodetect => {
                !nrt.fingerprint_is_annotation && nrt.fingerprints_exclusive_pods
            }
        };
        let listed = self
            .pods
            .iter()
            .filter(|(_, pod)| !only_exclusive || pod.demand.is_exclusive(&nrt.zones));
        let hashes = |phases: &[Phase]| -> Vec<PodHash> {
            listed
                .clone()
                .filter(|(_, pod)| phases.contains(&pod.phase))
                .map(|(_, pod)| pod.hash)
                .collect()
        };
        // The kubelet lists a pod as soon as it learns of it, which it does in the order of binding.
        let mut early: Vec<_> = listed
            .clone()
            .filter(|(_, pod)| matches!(pod.phase, Phase::Pending | Phase::Starting))
            .collect();
        early.sort_unstable_by_key(|&(_, pod)| {
            (pod.phase == Phase::Pending, &pod.start_time, pod.arrival)
        });
        // Kubelets list finished pods through Kubernetes 1.33, and by default not after that.
        let acceptable: &[&[Phase]] = match options.informer_mode {
            InformerMode::Shared => &[&[Phase::Running, Phase::Unknown]],
            InformerMode::Dedicated => &[
                &[Phase::Running, Phase::Unknown],
                &[Phase::Running, Phase::Unknown, Phase::Finished],
            ],
        };
        for phases in acceptable {
            if let Some(covered) =
                reported.covers(hashes(phases), early.iter().map(|(_, pod)| pod.hash))
            {
                return Ok(early[covered..]
                    .iter()
                    .map(|&(uid, _)| uid.clone())
                    .collect());
            }
        }
        let expected =
            Fingerprint::of(hashes(&[Phase::Starting, Phase::Running, Phase::Unknown]).into_iter());
        Err(format!(
            "its NRT has fingerprint {reported}, and its pods have {expected}"
        ))
    }

    /// Whether the zones have as much of each resource in use as the admitted pods hold.
    pub fn match_amounts(&self, zones: &Zones) -> bool {
        zones.rows().all(|(resource, row)| {
            let admitted = self.pods.values().filter(|pod| pod.holds_resources());
            let held: Quantity = admitted
                .filter_map(|pod| pod.demand.lasting.get(resource))
                .sum();
            held == zones.all().iter().map(|zone| zones.in_use(row, zone)).sum()
        })
    }
}
