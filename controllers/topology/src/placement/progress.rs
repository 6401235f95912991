//! A node part of the way through a pod's admission: what the containers so far have left, and have tied.

use fleetwatch::Quantity;

use super::hints::{Need, lowest_set};
use crate::model::{Class, Role, Row, ZoneSet, Zones};

/// The amounts include what init containers hold, since the containers that follow may reuse it.
#[derive(Clone, Default)]
pub struct Progress {
    pub least: Zones,
    pub most: Zones,
    reusable: Vec<Reusable>,
    /// The sets of zones from which the containers so far have memory.
    memory_groups: Vec<ZoneSet>,
}

/// CPUs or devices of an init container that no later container has taken over.
#[derive(Clone)]
struct Reusable {
    row: Row,
    zone: usize,
    amount: Quantity,
}

impl Progress {
    /// Keeps its buffers, so that it serves all the nodes of a call.
    pub fn clear(&mut self) {
        self.reusable.clear();
        self.memory_groups.clear();
    }

    pub fn set_bounds(&mut self, least: &Zones, most: &Zones) {
        self.least.clone_from(least);
        self.most.clone_from(most);
    }

    /// The set of `size` zones out of `among` that the kubelet picks if `free` is what is free.
    pub fn choose(
        &self,
        needs: &[Need],
        size: usize,
        free: &Zones,
        among: ZoneSet,
    ) -> Option<ZoneSet> {
        // The CPU and device managers drop every hint that leaves out something reusable.
        let is_needed = |held: &&Reusable| needs.iter().any(|need| need.row == held.row);
        let tied: ZoneSet = self
            .reusable
            .iter()
            .filter(is_needed)
            .map(|held| held.zone)
            .collect();
        let within = |allowed: ZoneSet| lowest_set(needs, free, size, tied, allowed.and(among));
        if needs.iter().all(|need| need.class != Class::Memory) {
            return within(among);
        }
        // A zone gives memory either alone or as part of one group, and never both.
        let mut unused = if size == 1 {
            among
        } else {
            among.without(free.with_memory_in_use())
        };
        for &group in self
            .memory_groups
            .iter()
            .filter(|group| size > 1 || group.size() > 1)
        {
            unused = unused.without(group);
        }
        let same_size = self
            .memory_groups
            .iter()
            .filter(|group| size > 1 && group.size() == size);
        same_size.copied().chain([unused]).filter_map(within).min()
    }

    pub fn allocate(&mut self, needs: &[Need], set: ZoneSet, role: Role) {
        for need in needs {
            if need.class == Class::Memory && !self.memory_groups.contains(&set) {
                self.memory_groups.push(set);
            }
            if set.size() == 1 {
                set.iter()
                    .for_each(|zone| self.assign(need, zone, need.wanted, role));
                continue;
            }
            for (zone, share) in self.shares(need, set) {
                self.assign(need, zone, share, role);
            }
        }
    }

    /// What is reusable goes first. Then CPUs come from whole zones and from the fullest of the others, and
    /// the rest from the lowest zones.
    fn shares(&self, need: &Need, set: ZoneSet) -> Vec<(usize, Quantity)> {
        let (mut shares, mut missing) = (Vec::new(), need.wanted);
        for zone in set.iter() {
            let held = self
                .reusable
                .iter()
                .find(|held| held.row == need.row && held.zone == zone);
            let reused = held.map_or(Quantity::ZERO, |held| held.amount.min(missing));
            missing -= reused;
            shares.push((zone, reused));
        }
        let available = |zone| self.least.available(need.row, zone);
        if need.class == Class::Cpu {
            shares.sort_by_key(|&(zone, _)| {
                (
                    available(zone) < self.least.capacity(need.row, zone),
                    available(zone),
                )
            });
        }
        for (zone, share) in &mut shares {
            let more = missing.min(available(*zone) - *share);
            *share += more;
            missing -= more;
        }
        shares
    }

    fn assign(&mut self, need: &Need, zone: usize, share: Quantity, role: Role) {
        let row = need.row;
        let held = self
            .reusable
            .iter_mut()
            .find(|held| held.row == row && held.zone == zone);
        if role == Role::Init {
            match held {
                Some(held) => held.amount = share.max(held.amount),
                None if need.class == Class::Memory => {}
                None => self.reusable.push(Reusable {
                    row,
                    zone,
                    amount: share,
                }),
            }
            // If the kubelet picked this zone, it has at least that much.
            let short = share - self.least.available(row, zone);
            self.least.release(row, zone, short.max(Quantity::ZERO));
        } else {
            if let Some(held) = held {
                held.amount -= share;
            }
            self.least.take(row, zone, share);
            self.most.take(row, zone, share);
        }
        self.reusable.retain(|held| held.amount > Quantity::ZERO);
    }
}
