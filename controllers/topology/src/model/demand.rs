//! What a pod asks of a node.

use std::collections::BTreeMap;

use fleetwatch::Quantity;
use serde::Deserialize;

use super::{Class, Request, Zones, or_default};

pub(super) type Quantities = BTreeMap<String, Quantity>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

#[derive(Debug, PartialEq)]
pub struct Demand {
    pub qos: Qos,
    /// In the order in which the kubelet admits them.
    pub containers: Vec<Container>,
    /// The most that its containers request at one time, plus overhead.
    pub effective: Request,
    /// The most that its containers have aligned at one time.
    pub aligned: Request,
    /// What its sidecars and app containers have aligned, which is what an exporter reports.
    pub lasting: Request,
}

#[derive(Debug, PartialEq)]
pub struct Container {
    pub role: Role,
    pub request: Request,
    /// The part of the request that the kubelet takes from particular zones, if the zones list it.
    pub aligned: Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    App,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireContainer {
    restart_policy: Option<String>,
    #[serde(deserialize_with = "or_default")]
    resources: WireResources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireResources {
    #[serde(deserialize_with = "or_default")]
    requests: Quantities,
    #[serde(deserialize_with = "or_default")]
    limits: Quantities,
}

impl Demand {
    pub(super) fn new(
        qos_class: &str,
        init: &[WireContainer],
        apps: &[WireContainer],
        pod_level: &WireResources,
        overhead: &Quantities,
    ) -> Result<Self, String> {
        let mut all = init
            .iter()
            .chain(apps)
            .flat_map(|container| &container.resources.requests)
            .chain(overhead);
        if let Some((name, quantity)) = all.find(|(_, quantity)| **quantity < Quantity::ZERO) {
            return Err(format!("the request for {name} is negative: {quantity}"));
        }
        let qos = match qos_class {
            "Guaranteed" => Qos::Guaranteed,
            "Burstable" => Qos::Burstable,
            "BestEffort" => Qos::BestEffort,
            "" => qos_of(init.iter().chain(apps)),
            other => return Err(format!("{other:?} is no QoS class")),
        };
        // The CPU and memory managers pass over a pod that has pod-level resources.
        let pinned =
            qos == Qos::Guaranteed && pod_level.requests.is_empty() && pod_level.limits.is_empty();
        let mut containers = Vec::with_capacity(init.len() + apps.len());
        for wire in init {
            let role = if wire.restart_policy.as_deref() == Some("Always") {
                Role::Sidecar
            } else {
                Role::Init
            };
            containers.push(Container::new(role, wire, pinned));
        }
        containers.extend(
            apps.iter()
                .map(|wire| Container::new(Role::App, wire, pinned)),
        );

        let (mut effective, _) = peak_and_lasting(&containers, |container| &container.request);
        effective.add(&Request::from(overhead));
        let (aligned, lasting) = peak_and_lasting(&containers, |container| &container.aligned);
        Ok(Self {
            qos,
            containers,
            effective,
            aligned,
            lasting,
        })
    }

    /// A measure of the work that placing it takes.
    pub fn size(&self) -> usize {
        self.containers
            .iter()
            .map(|container| container.request.amounts().len().max(1))
            .sum::<usize>()
            .max(self.effective.amounts().len())
    }

    /// Whether, on a node with these zones, it holds part of one for as long as it runs.
    pub fn is_exclusive(&self, zones: &Zones) -> bool {
        self.lasting
            .positive()
            .any(|amount| amount.class != Class::Device || zones.find(&amount.resource).is_some())
    }

    /// Whether it would be exclusive if the zones, which are not known yet, list its devices.
    pub fn may_be_exclusive(&self) -> bool {
        !self.lasting.is_zero()
    }
}

impl Container {
    fn new(role: Role, wire: &WireContainer, pinned: bool) -> Self {
        let request = Request::from(&wire.resources.requests);
        let aligned = request.only(|amount| match amount.class {
            Class::Cpu => pinned && amount.quantity.is_whole() && !amount.quantity.is_zero(),
            Class::Memory => pinned,
            // The device manager gives hints even for a request of zero.
            Class::Device => true,
            Class::Other => false,
        });
        Self {
            role,
            request,
            aligned,
        }
    }
}

/// An init container runs beside the sidecars before it, and the app containers beside all sidecars.
fn peak_and_lasting(
    containers: &[Container],
    part: fn(&Container) -> &Request,
) -> (Request, Request) {
    let (mut peak, mut lasting) = (
        BTreeMap::<&str, Quantity>::new(),
        BTreeMap::<&str, Quantity>::new(),
    );
    for container in containers {
        for amount in part(container).amounts() {
            let running =
                lasting.get(&*amount.resource).copied().unwrap_or_default() + amount.quantity;
            let most = peak.entry(&amount.resource).or_default();
            *most = running.max(*most);
            if container.role != Role::Init {
                lasting.insert(&amount.resource, running);
            }
        }
    }
    (Request::from(&peak), Request::from(&lasting))
}

fn qos_of<'a>(containers: impl Iterator<Item = &'a WireContainer>) -> Qos {
    let (mut any, mut all_capped) = (false, true);
    for container in containers {
        for resource in ["cpu", "memory"] {
            let [request, limit] = [&container.resources.requests, &container.resources.limits]
                .map(|amounts| amounts.get(resource).filter(|quantity| !quantity.is_zero()));
            any |= request.is_some() || limit.is_some();
            all_capped &= limit.is_some() && request == limit;
        }
    }
    match (any, all_capped) {
        (false, _) => Qos::BestEffort,
        (true, true) => Qos::Guaranteed,
        (true, false) => Qos::Burstable,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures::*;

    #[test]
    fn a_pod_needs_the_most_that_runs_at_one_time_and_aligns_neither_overhead_nor_parts_of_cpus() {
        let pod = demand_with(json!({
            "initContainers": [container("cpu=5 memory=1Gi"), sidecar("cpu=1 memory=1536Mi a/b=1")],
            "containers": [container("cpu=1500m memory=1Gi"), container("cpu=2 memory=1Gi")],
            "overhead": {"cpu": "250m"},
        }));
        assert_eq!(
            pod.effective,
            demand(&["cpu=5250m memory=3584Mi a/b=1"]).effective
        );
        assert_eq!(
            pod.aligned,
            demand(&["cpu=5 memory=3584Mi a/b=1"]).effective
        );
        assert_eq!(
            pod.lasting,
            demand(&["cpu=3 memory=3584Mi a/b=1"]).effective
        );
    }

    #[test]
    fn qos_follows_cpu_and_memory_unless_the_status_has_it() {
        assert_eq!(demand(&["cpu=1 memory=1Gi"]).qos, Qos::Guaranteed);
        assert_eq!(demand(&["cpu=1 memory=1Gi", "cpu=1"]).qos, Qos::Burstable);
        assert_eq!(demand(&["cpu=0 a/b=1"]).qos, Qos::BestEffort);
        let resources =
            json!({"requests": {"cpu": 1, "memory": 1}, "limits": {"cpu": 2, "memory": 1}});
        let spec = json!({"containers": [{"resources": resources}]});
        assert_eq!(demand_with(spec.clone()).qos, Qos::Burstable);
        let stated = facts(json!({"spec": spec, "status": {"qosClass": "Guaranteed"}}));
        assert_eq!(stated.demand.qos, Qos::Guaranteed);
    }

    #[test]
    fn a_pod_is_exclusive_if_a_lasting_container_holds_part_of_a_zone() {
        let zones = nrt("pod", &["cpu=8 a/listed=1"]).zones;
        let guaranteed = |request| {
            let pod = json!({"spec": {"containers": [container(request)]}, "status": {"qosClass": "Guaranteed"}});
            facts(pod).demand
        };
        for (pod, exclusive) in [
            (guaranteed("cpu=2"), true),
            (guaranteed("cpu=1500m"), false),
            (guaranteed("cpu=1500m hugepages-2Mi=2Mi"), true),
            (demand(&["cpu=500m memory=1Gi"]), true),
            (demand(&["cpu=2"]), false),
            (demand(&["a/listed=1"]), true),
            (demand(&["a/unlisted=1"]), false),
            (
                demand_with(json!({"initContainers": [container("a/listed=1")]})),
                false,
            ),
            (
                demand_with(json!({"initContainers": [sidecar("a/listed=1")]})),
                true,
            ),
        ] {
            assert_eq!(pod.is_exclusive(&zones), exclusive, "{pod:?}");
        }
    }
}
