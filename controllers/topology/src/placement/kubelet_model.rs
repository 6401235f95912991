//! A naive model of the kubelet's admission, as of Kubernetes 1.34, against which the filter is tested.
//!
//! It lists every hint of every manager, merges every combination of them, and keeps what is free apart from
//! what is reusable. It shares no code with the filter.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Filter, Room};
use crate::model::{Nrt, Role, fixtures::*};

const NAMES: [&str; 5] = ["cpu", "memory", "hugepages-2Mi", "a/nic", "a/gpu"];
const CPU: usize = 0;
const MEMORY: [usize; 2] = [1, 2];
const DEVICES: [usize; 2] = [3, 4];

/// By resource. CPUs are in halves.
type Asked = [Option<u32>; 5];

#[derive(Debug)]
struct Pod {
    guaranteed: bool,
    containers: Vec<(Role, Asked)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cell {
    free: u32,
    reusable: u32,
    allocatable: u32,
    capacity: u32,
}

#[derive(Clone, Copy)]
struct Hint {
    mask: u32,
    preferred: bool,
}

#[derive(Clone, Debug)]
struct Kubelet {
    single_numa_node: bool,
    pod_scope: bool,
    /// Whether a manager aligns the resource.
    managed: [bool; 5],
    zones: Vec<[Cell; 5]>,
    /// For each zone, the mask as part of which it has given out memory, or 0.
    groups: Vec<u32>,
    /// By mask and resource.
    reusable_memory: BTreeMap<(u32, usize), u32>,
}

impl Kubelet {
    fn admits(mut self, pod: &Pod) -> bool {
        let pinned: Vec<(Role, Asked)> = pod
            .containers
            .iter()
            .map(|&(role, asked)| (role, self.pinned(asked, pod.guaranteed)))
            .collect();
        let whole_pod = whole_pod(&pinned);
        let pod_hint = self.merge(whole_pod);
        for (role, asked) in pinned {
            let hint = if self.pod_scope {
                pod_hint
            } else {
                self.merge(asked)
            };
            if !hint.is_some_and(|mask| self.allocate(role, asked, mask)) {
                return false;
            }
        }
        true
    }

    fn pinned(&self, mut asked: Asked, guaranteed: bool) -> Asked {
        asked[CPU] = asked[CPU]
            .filter(|halves| halves % 2 == 0)
            .map(|halves| halves / 2);
        for (resource, amount) in asked.iter_mut().enumerate() {
            if !self.managed[resource] || !(guaranteed || DEVICES.contains(&resource)) {
                *amount = None;
            }
        }
        asked
    }

    fn members(&self, mask: u32) -> Vec<usize> {
        (0..self.zones.len())
            .filter(|zone| mask >> zone & 1 == 1)
            .collect()
    }

    fn sum(&self, mask: u32, resource: usize, part: fn(Cell) -> u32) -> u32 {
        self.members(mask)
            .into_iter()
            .map(|zone| part(self.zones[zone][resource]))
            .sum()
    }

    fn hints(&self, could_hold: impl Fn(u32) -> bool, holds: impl Fn(u32) -> bool) -> Vec<Hint> {
        let masks = || 1..1u32 << self.zones.len();
        let narrowest = masks()
            .filter(|&mask| could_hold(mask))
            .map(u32::count_ones)
            .min();
        let hint = |mask: u32| Hint {
            mask,
            preferred: Some(mask.count_ones()) == narrowest,
        };
        masks().filter(|&mask| holds(mask)).map(hint).collect()
    }

    fn unit_hints(&self, resource: usize, wanted: u32) -> Vec<Hint> {
        self.hints(
            |mask| self.sum(mask, resource, |cell| cell.capacity) >= wanted,
            |mask| {
                self.sum(!mask, resource, |cell| cell.reusable) == 0
                    && self.sum(mask, resource, |cell| cell.free + cell.reusable) >= wanted
            },
        )
    }

    fn memory_hints(&self, asked: Asked) -> Vec<Hint> {
        let wanted = |resource: usize| asked[resource].unwrap_or(0);
        let reusable = |mask, resource| {
            self.reusable_memory
                .get(&(mask, resource))
                .copied()
                .unwrap_or(0)
        };
        self.hints(
            |mask| {
                MEMORY
                    .iter()
                    .all(|&kind| self.sum(mask, kind, |cell| cell.allocatable) >= wanted(kind))
            },
            |mask| {
                self.members(mask)
                    .iter()
                    .all(|&zone| [0, mask].contains(&self.groups[zone]))
                    && MEMORY.iter().all(|&kind| {
                        self.sum(mask, kind, |cell| cell.free) + reusable(mask, kind)
                            >= wanted(kind)
                    })
            },
        )
    }

    /// The mask of the best hint, if the policy admits it.
    fn merge(&self, asked: Asked) -> Option<u32> {
        let all = (1 << self.zones.len()) - 1;
        let mut merged = vec![(
            None,
            Hint {
                mask: all,
                preferred: true,
            },
        )];
        for resource in (0..5).filter(|&resource| asked[resource].is_some()) {
            let mut hints = if MEMORY.contains(&resource) {
                self.memory_hints(asked)
            } else {
                self.unit_hints(resource, asked[resource]?)
            };
            hints.retain(|hint| !self.single_numa_node || hint.mask.count_ones() == 1);
            let mut next = Vec::new();
            for (first, so_far) in merged {
                for hint in &hints {
                    let first = first.unwrap_or(hint.mask);
                    let preferred = so_far.preferred && hint.preferred && hint.mask == first;
                    next.push((
                        Some(first),
                        Hint {
                            mask: so_far.mask & hint.mask,
                            preferred,
                        },
                    ));
                }
            }
            merged = next;
        }
        let preferred = merged
            .into_iter()
            .filter(|(_, hint)| hint.preferred)
            .map(|(_, hint)| hint.mask);
        preferred.min_by_key(|&mask| (mask.count_ones(), mask))
    }

    fn allocate(&mut self, role: Role, asked: Asked, mask: u32) -> bool {
        (0..5).all(|resource| match asked[resource] {
            None => true,
            Some(wanted) if MEMORY.contains(&resource) => {
                self.allocate_memory(role, resource, wanted, mask)
            }
            Some(wanted) => self.allocate_units(role, resource, wanted, mask),
        })
    }

    fn allocate_units(&mut self, role: Role, resource: usize, wanted: u32, mask: u32) -> bool {
        let mut order = self.members(mask);
        let mut missing = wanted;
        let pool = |cell: Cell| {
            (
                cell.free + cell.reusable < cell.capacity,
                cell.free + cell.reusable,
            )
        };
        let pools: Vec<_> = self.zones.iter().map(|zone| pool(zone[resource])).collect();
        for &zone in &order {
            let cell = &mut self.zones[zone][resource];
            let reused = missing.min(cell.reusable);
            missing -= reused;
            cell.reusable -= if role == Role::Init { 0 } else { reused };
        }
        if resource == CPU {
            order.sort_by_key(|&zone| pools[zone]);
        }
        for zone in order {
            let cell = &mut self.zones[zone][resource];
            let taken = missing.min(cell.free);
            missing -= taken;
            cell.free -= taken;
            cell.reusable += if role == Role::Init { taken } else { 0 };
        }
        missing == 0
    }

    fn allocate_memory(&mut self, role: Role, resource: usize, wanted: u32, mask: u32) -> bool {
        let members = self.members(mask);
        let reusable = self.reusable_memory.entry((mask, resource)).or_default();
        let mut missing = wanted.saturating_sub(*reusable);
        *reusable = if role == Role::Init {
            wanted.max(*reusable)
        } else {
            reusable.saturating_sub(wanted)
        };
        for zone in members {
            let cell = &mut self.zones[zone][resource];
            let taken = missing.min(cell.free);
            missing -= taken;
            cell.free -= taken;
            self.groups[zone] = mask;
        }
        missing == 0
    }

    fn random(rng: &mut Rng) -> Self {
        let has_memory = rng.bool();
        let zone = |rng: &mut Rng| {
            [8, 8, 4, 2, 2].map(|capacity: u32| {
                let allocatable = capacity - u32::from(rng.u8(..4) == 0);
                let free = if rng.u8(..3) > 0 {
                    allocatable
                } else {
                    rng.u32(..=allocatable)
                };
                Cell {
                    free,
                    reusable: 0,
                    allocatable,
                    capacity,
                }
            })
        };
        let mut kubelet = Self {
            single_numa_node: rng.bool(),
            pod_scope: rng.u8(..3) == 0,
            managed: [rng.u8(..8) > 0, has_memory, has_memory, true, rng.bool()],
            zones: (0..rng.usize(1..=3)).map(|_| zone(rng)).collect(),
            groups: Vec::new(),
            reusable_memory: BTreeMap::new(),
        };
        kubelet.find_groups();
        kubelet
    }

    /// The pods that are there have their memory in one zone each.
    fn find_groups(&mut self) {
        let in_use = |cells: &[Cell; 5]| {
            MEMORY
                .iter()
                .any(|&kind| cells[kind].free < cells[kind].allocatable)
        };
        self.groups = self
            .zones
            .iter()
            .enumerate()
            .map(|(zone, cells)| u32::from(in_use(cells)) << zone)
            .collect();
    }

    fn report(&self) -> Nrt {
        let zone = |cells: &[Cell; 5]| {
            let listed = (0..5)
                .filter(|&resource| self.managed[resource])
                .map(|resource| {
                    let Cell {
                        free,
                        allocatable,
                        capacity,
                        ..
                    } = cells[resource];
                    format!("{}={free}/{allocatable}/{capacity} ", NAMES[resource])
                });
            listed.collect::<String>()
        };
        let zones: Vec<String> = self.zones.iter().map(zone).collect();
        nrt_with(
            if self.single_numa_node {
                "single-numa-node"
            } else {
                "restricted"
            },
            if self.pod_scope { "pod" } else { "container" },
            &zones.iter().map(String::as_str).collect::<Vec<_>>(),
            |_, _| None,
        )
    }
}

/// The greater of what lasts and of each init container with the sidecars before it.
fn whole_pod(containers: &[(Role, Asked)]) -> Asked {
    std::array::from_fn(|resource| {
        let sum = |containers: &[(Role, Asked)], role| -> u32 {
            containers
                .iter()
                .filter(|it| it.0 == role)
                .filter_map(|it| it.1[resource])
                .sum()
        };
        let mut most = sum(containers, Role::Sidecar) + sum(containers, Role::App);
        for index in 0..containers.len() {
            most = most.max(
                sum(&containers[..index], Role::Sidecar)
                    + sum(&containers[index..=index], Role::Init),
            );
        }
        let counts = |role| role == Role::App || !MEMORY.contains(&resource);
        containers
            .iter()
            .any(|&(role, asked)| counts(role) && asked[resource].is_some())
            .then_some(most)
    })
}

impl Pod {
    fn random(rng: &mut Rng) -> Self {
        let mut roles: Vec<Role> = (0..rng.usize(..3))
            .map(|_| {
                if rng.bool() {
                    Role::Init
                } else {
                    Role::Sidecar
                }
            })
            .collect();
        roles.extend(vec![Role::App; rng.usize(1..=2)]);
        let container = |role| {
            let large = rng.u8(..5) == 0;
            let amount = |rng: &mut Rng| {
                if large {
                    rng.u32(7..=12)
                } else {
                    rng.u32(1..=4)
                }
            };
            let halves = 2 * amount(rng) + u32::from(rng.u8(..5) == 0);
            let memory = amount(rng);
            let [pages, nics, gpus] =
                [1..=3, 0..=3, 1..=1].map(|range| (rng.u8(..5) == 0).then(|| rng.u32(range)));
            (role, [Some(halves), Some(memory), pages, nics, gpus])
        };
        let containers = roles.into_iter().map(container).collect();
        Self {
            containers,
            guaranteed: rng.u8(..8) > 0,
        }
    }

    fn passes(&self, room: Room<'_>) -> bool {
        let (mut init, mut apps) = (Vec::<Value>::new(), Vec::<Value>::new());
        for (role, asked) in &self.containers {
            let mut text = format!("cpu={}m", asked[CPU].unwrap() * 500);
            for resource in 1..5 {
                text.extend(asked[resource].map(|amount| format!(" {}={amount}", NAMES[resource])));
            }
            match role {
                Role::Init => init.push(container(&text)),
                Role::Sidecar => init.push(sidecar(&text)),
                Role::App => apps.push(container(&text)),
            }
        }
        let pod = facts(json!({
            "spec": {"initContainers": init, "containers": apps, "overhead": {"cpu": 1, "memory": 1}},
            "status": {"qosClass": if self.guaranteed { "Guaranteed" } else { "Burstable" }},
        }));
        Filter::new(&pod.demand)
            .check(room, &allocatable("hugepages-2Mi=1 a/nic=1 a/gpu=1"))
            .is_ok()
    }
}

#[test]
fn the_filter_passes_exactly_the_pods_that_the_model_admits() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let (kubelet, pod) = (Kubelet::random(&mut rng), Pod::random(&mut rng));
        let admitted = kubelet.clone().admits(&pod);
        assert_eq!(
            pod.passes((&kubelet.report()).into()),
            admitted,
            "seed {seed}: {pod:?} on {kubelet:?}"
        );
        *outcomes
            .entry((kubelet.single_numa_node, kubelet.pod_scope, admitted))
            .or_default() += 1;
    }
    assert!(
        outcomes.len() == 8 && outcomes.values().all(|&count| count > 300),
        "{outcomes:?}"
    );
}

#[test]
fn a_pod_that_passes_while_a_report_is_due_is_admitted_whatever_is_free_within_the_bounds() {
    let mut passed = 0;
    for seed in 0..5_000 {
        let mut rng = Rng::with_seed(seed);
        let actual = Kubelet {
            single_numa_node: true,
            ..Kubelet::random(&mut rng)
        };
        let (mut least, mut most, pod) = (actual.clone(), actual.clone(), Pod::random(&mut rng));
        for cell in least.zones.iter_mut().flatten() {
            cell.free -= if rng.u8(..4) == 0 {
                rng.u32(..=cell.free)
            } else {
                0
            };
        }
        for cell in most.zones.iter_mut().flatten() {
            cell.free = rng.u32(cell.free..=cell.allocatable);
        }
        let (least, most) = (least.report(), most.report());
        if pod.passes(Room::Known {
            settings: least.settings,
            least: &least.zones,
            most: &most.zones,
        }) {
            assert!(
                actual.clone().admits(&pod),
                "seed {seed}: {pod:?} on {actual:?}"
            );
            passed += 1;
        }
    }
    assert!(passed > 500, "{passed}");
}
