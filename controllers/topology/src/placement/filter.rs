//! Whether the kubelet will admit a pod.

use super::{
    Room,
    hints::{Need, has_room, needs_of, preferred_size},
    progress::Progress,
};
use crate::model::{
    Allocatable, Class, Container, Demand, Policy, Request, Role, Scope, ZoneSet, Zones,
};

/// How many of the kubelet's possible choices are followed on a node whose report is due.
const MOST_BRANCHES: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    InvalidData,
    Pod,
    InitContainer,
    Sidecar,
    Container,
    Claimed,
}

impl Rejection {
    pub fn message(self) -> &'static str {
        match self {
            Self::InvalidData => "invalid node topology data",
            Self::Pod => "cannot align pod",
            Self::InitContainer => "cannot align init container",
            Self::Sidecar => "cannot align sidecar container",
            Self::Container => "cannot align container",
            Self::Claimed => "node is held for a pod that preempted others",
        }
    }

    fn of(role: Role) -> Self {
        match role {
            Role::Init => Self::InitContainer,
            Role::Sidecar => Self::Sidecar,
            Role::App => Self::Container,
        }
    }
}

/// Tries one pod on any number of nodes.
pub struct Filter<'a> {
    demand: &'a Demand,
    /// What the kubelet picks zones by in pod scope. It overlooks huge pages that no app container names.
    hinted: Request,
    needs: Vec<Need>,
    progress: Progress,
}

impl<'a> Filter<'a> {
    pub fn new(demand: &'a Demand) -> Self {
        let apps = || {
            demand
                .containers
                .iter()
                .filter(|container| container.role == Role::App)
        };
        let hinted = demand.aligned.only(|amount| {
            amount.class != Class::Memory
                || apps().any(|app| app.aligned.get(&amount.resource).is_some())
        });
        Self {
            demand,
            hinted,
            needs: Vec::new(),
            progress: Progress::default(),
        }
    }

    pub fn check(&mut self, room: Room<'_>, allocatable: &Allocatable) -> Result<(), Rejection> {
        let (settings, least, most) = match room {
            Room::Known {
                settings,
                least,
                most,
            } if settings.is_strict() => (settings, least, most),
            Room::Malformed | Room::Stale(..) if room.matters_to(self.demand) => {
                return Err(Rejection::InvalidData);
            }
            _ => return Ok(()),
        };
        if !self
            .demand
            .effective
            .positive()
            .all(|amount| allocatable.has(&amount.resource))
        {
            return Err(if settings.scope == Scope::Pod {
                Rejection::Pod
            } else {
                Rejection::Container
            });
        }
        self.progress.clear();
        if settings.scope == Scope::Pod {
            return self
                .admit_pod(settings.policy, least, most)
                .ok_or(Rejection::Pod);
        }
        self.progress.set_bounds(least, most);
        let mut admission = Admission {
            policy: settings.policy,
            needs: &mut self.needs,
            branches_left: MOST_BRANCHES,
        };
        admission.admit(&self.demand.containers, &mut self.progress)
    }

    fn admit_pod(&mut self, policy: Policy, least: &Zones, most: &Zones) -> Option<()> {
        let (progress, needs) = (&mut self.progress, &mut self.needs);
        look_up(needs, &self.hinted, least);
        if needs.is_empty() {
            return Some(());
        }
        let size = preferred_size(needs, policy, least)?;
        let surest = progress.choose(needs, size, least, least.all())?;
        if self.hinted.amounts().len() == self.demand.aligned.amounts().len() {
            return Some(());
        }
        progress.set_bounds(least, most);
        let earlier = zones_before(surest, progress, needs)?;
        look_up(needs, &self.demand.aligned, least);
        let mut sets = earlier
            .iter()
            .map(|zone| ZoneSet::EMPTY.with(zone))
            .chain([surest]);
        sets.all(|set| has_room(needs, least, set)).then_some(())
    }
}

/// Container scope. The kubelet gives each container its zones in turn, and never goes back.
struct Admission<'a> {
    policy: Policy,
    needs: &'a mut Vec<Need>,
    branches_left: u32,
}

impl Admission<'_> {
    fn admit(
        &mut self,
        containers: &[Container],
        progress: &mut Progress,
    ) -> Result<(), Rejection> {
        for (index, container) in containers.iter().enumerate() {
            look_up(self.needs, &container.aligned, &progress.least);
            if self.needs.is_empty() {
                continue;
            }
            let rejection = Rejection::of(container.role);
            let size = preferred_size(self.needs, self.policy, &progress.least).ok_or(rejection)?;
            let surest = progress
                .choose(self.needs, size, &progress.least, progress.least.all())
                .ok_or(rejection)?;
            let rest = &containers[index + 1..];
            if !rest
                .iter()
                .any(|next| needs_of(&next.aligned, &progress.least).next().is_some())
            {
                break;
            }
            // More room can do harm: it may draw this container to a zone that fails a later one.
            for zone in zones_before(surest, progress, self.needs)
                .ok_or(rejection)?
                .iter()
            {
                self.branches_left = self.branches_left.checked_sub(1).ok_or(rejection)?;
                let mut branch = progress.clone();
                branch.allocate(self.needs, ZoneSet::EMPTY.with(zone), container.role);
                self.admit(rest, &mut branch)?;
                look_up(self.needs, &container.aligned, &progress.least);
            }
            progress.allocate(self.needs, surest, container.role);
        }
        Ok(())
    }
}

fn look_up(needs: &mut Vec<Need>, request: &Request, zones: &Zones) {
    needs.clear();
    needs.extend(needs_of(request, zones));
}

/// The zones that may have room, and that the kubelet would then pick before the lowest set that is sure to.
/// `None` if sets of several zones may come first, which are too many to follow.
fn zones_before(surest: ZoneSet, progress: &Progress, needs: &[Need]) -> Option<ZoneSet> {
    let (all, mut earlier) = (progress.most.all(), ZoneSet::EMPTY);
    while let Some(set) =
        progress.choose(needs, surest.size(), &progress.most, all.without(earlier))
        && set < surest
    {
        if set.size() > 1 {
            return None;
        }
        earlier = earlier.or(set);
    }
    Some(earlier)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Nrt, fixtures::*};

    fn check<'a>(pod: &Demand, room: impl Into<Room<'a>>) -> Result<(), Rejection> {
        let node = allocatable(
            "a/nic=2 a/license=1 storage=1 hugepages-2Mi=1Gi hugepages-1Gi=1Gi other=1",
        );
        Filter::new(pod).check(room.into(), &node)
    }

    fn restricted(scope: &str, zones: &[&str]) -> Nrt {
        nrt_with("restricted", scope, zones, |_, _| None)
    }

    #[test]
    fn a_node_whose_room_is_unknown_refuses_only_what_its_kubelet_might() {
        let (huge, strict) = (demand(&["cpu=99 memory=1Gi"]), nrt("pod", &["cpu=1"]));
        assert_eq!(check(&demand(&["cpu=1"]), Room::Malformed), Ok(()));
        assert_eq!(
            check(&demand(&["a/nic=1"]), Room::Malformed),
            Err(Rejection::InvalidData)
        );
        assert_eq!(check(&huge, Room::Unreported), Ok(()));
        let stale = Room::Stale(strict.settings, &strict.zones);
        assert_eq!(check(&huge, stale), Err(Rejection::InvalidData));
        assert_eq!(
            check(&demand(&["cpu=500m memory=1Gi a/license=1"]), stale),
            Ok(())
        );
        for policy in ["none", "best-effort"] {
            let lenient = nrt_with(policy, "pod", &["cpu=1"], |_, _| None);
            assert_eq!(check(&huge, &lenient), Ok(()));
            assert_eq!(
                check(&huge, Room::Stale(lenient.settings, &lenient.zones)),
                Ok(())
            );
        }
    }

    #[test]
    fn each_resource_allows_the_zones_of_its_class() {
        let node = nrt(
            "pod",
            &[
                "cpu=8 memory=16Gi a/gone=1",
                "cpu=4 memory=16Gi a/nic=1 hugepages-2Mi=2Mi",
            ],
        );
        for (request, fits) in [
            ("cpu=8 memory=16Gi", true),
            ("cpu=8500m memory=1Gi", true),
            ("cpu=1 memory=17179869185", false),
            ("cpu=1e20 memory=1Gi", false),
            ("cpu=1 memory=1Gi a/gone=0", true),
            ("cpu=1 memory=1Gi a/gone=1", false),
            (
                "cpu=1 memory=1Gi a/license=5 ephemeral-storage=1Ti storage=1Ti other=1",
                true,
            ),
            ("cpu=1 memory=1Gi hugepages-1Gi=1Gi", true),
            ("cpu=4 memory=1Gi a/nic=1", true),
            ("cpu=5 memory=1Gi a/nic=1", false),
            ("cpu=1 memory=1Gi hugepages-2Mi=4Mi", false),
            // Burstable from here on.
            ("cpu=99 hugepages-2Mi=4Mi a/nic=1", true),
            ("cpu=1 a/nic=2", false),
        ] {
            assert_eq!(check(&demand(&[request]), &node).is_ok(), fits, "{request}");
        }
    }

    #[test]
    fn cpus_are_not_aligned_where_none_is_allocatable() {
        let pod = demand(&["cpu=4 memory=1Gi"]);
        assert_eq!(check(&pod, &nrt("pod", &["cpu=0/0/8"; 2])), Ok(()));
        assert_eq!(
            check(&pod, &nrt("pod", &["cpu=0/0/8", "cpu=0/8/8"])),
            Err(Rejection::Pod)
        );
    }

    #[test]
    fn app_containers_take_the_lowest_fitting_zone_without_backtracking() {
        let node = nrt(
            "container",
            &["cpu=8 memory=16Gi a/nic=1", "cpu=4 memory=16Gi a/nic=1"],
        );
        let (small, large) = ("cpu=4 memory=1Gi", "cpu=8 memory=1Gi");
        assert_eq!(check(&demand(&[large, small]), &node), Ok(()));
        assert_eq!(
            check(&demand(&[small, large]), &node),
            Err(Rejection::Container)
        );
        assert_eq!(check(&demand(&["cpu=9 a/nic=1"; 2]), &node), Ok(()));
        assert_eq!(
            check(&demand(&["cpu=9 a/nic=1"; 3]), &node),
            Err(Rejection::Container)
        );
    }

    #[test]
    fn a_rejection_names_the_kind_of_container() {
        let node = nrt("container", &["cpu=8 memory=16Gi"]);
        let (full, over) = ("cpu=8 memory=1Gi", "cpu=9 memory=1Gi");
        let pod =
            |init| demand_with(json!({"initContainers": [init], "containers": [container(full)]}));
        assert_eq!(check(&pod(container(full)), &node), Ok(()));
        assert_eq!(
            check(&pod(container(over)), &node),
            Err(Rejection::InitContainer)
        );
        assert_eq!(check(&pod(sidecar(over)), &node), Err(Rejection::Sidecar));
        assert_eq!(check(&pod(sidecar(full)), &node), Err(Rejection::Container));
    }

    #[test]
    fn restricted_wants_one_set_of_zones_that_every_manager_prefers() {
        let node = restricted("pod", &["cpu=7/7/8 memory=8Gi a/nic=1"; 2]);
        for (request, fits) in [
            ("cpu=8 memory=1Gi", false),
            ("cpu=9 memory=1Gi", false),
            ("cpu=9 memory=9Gi", true),
            ("cpu=9 memory=9Gi a/nic=1", false),
            ("cpu=9 memory=9Gi a/nic=2", true),
        ] {
            assert_eq!(check(&demand(&[request]), &node).is_ok(), fits, "{request}");
        }
        let in_use = restricted("pod", &["memory=7Gi/8Gi", "memory=8Gi"]);
        assert_eq!(
            check(&demand(&["cpu=1 memory=9Gi"]), &in_use),
            Err(Rejection::Pod)
        );
    }

    #[test]
    fn sixty_four_zones_are_checked_without_trying_every_set() {
        let zones: Vec<&str> = (0..64)
            .map(|zone| if zone < 32 { "cpu=1/2" } else { "cpu=2" })
            .collect();
        let node = restricted("pod", &zones);
        assert_eq!(check(&demand(&["cpu=64 memory=1Gi"]), &node), Ok(()));
        assert_eq!(
            check(&demand(&["cpu=66 memory=1Gi"]), &node),
            Err(Rejection::Pod)
        );
    }
}
