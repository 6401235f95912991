//! The view of a NodeResourceTopology.

use std::collections::BTreeMap;

use fleetwatch::Quantity;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Fingerprint, Zones, or_default,
    zones::{Stock, Zone},
};

/// An exporter's report on one node.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "WireNrt")]
pub struct Nrt {
    pub settings: Settings,
    pub zones: Zones,
    pub fingerprint: Option<Fingerprint>,
    /// The fingerprint comes from the annotation, which always covers all pods.
    pub fingerprint_is_annotation: bool,
    /// The exporter says that the fingerprint leaves out pods that are not exclusive.
    pub fingerprints_exclusive_pods: bool,
}

/// How the kubelet's topology manager is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub policy: Policy,
    pub scope: Scope,
    pub most_zones: u16,
}

impl Settings {
    /// Whether the kubelet fails a pod that does not fit one zone.
    pub fn insists_on_one_zone(self) -> bool {
        self.policy == Policy::SingleNumaNode
    }

    /// Whether the kubelet fails a pod that it cannot align.
    pub fn is_strict(self) -> bool {
        matches!(self.policy, Policy::Restricted | Policy::SingleNumaNode)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Container,
    Pod,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireNrt {
    #[serde(default)]
    metadata: WireMetadata,
    zones: Vec<WireZone>,
    #[serde(default, deserialize_with = "or_default")]
    attributes: Vec<Named<String>>,
    #[serde(default, deserialize_with = "or_default")]
    topology_policies: Vec<String>,
}

#[derive(Default, Deserialize)]
struct WireMetadata {
    #[serde(default, deserialize_with = "or_default")]
    annotations: WireAnnotations,
}

#[derive(Default, Deserialize)]
struct WireAnnotations {
    #[serde(rename = "topology.node.k8s.io/fingerprint")]
    fingerprint: Option<String>,
}

#[derive(Deserialize)]
struct WireZone {
    name: String,
    r#type: String,
    #[serde(default, deserialize_with = "or_default")]
    costs: Vec<Named<i64>>,
    #[serde(default, deserialize_with = "or_default")]
    resources: Vec<WireResource>,
}

#[derive(Deserialize)]
struct WireResource {
    name: String,
    /// Parsed later, since a fault in a zone that is not used does no harm.
    #[serde(default)]
    available: Value,
    allocatable: Option<Value>,
    capacity: Option<Value>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    value: T,
}

impl TryFrom<WireNrt> for Nrt {
    type Error = String;

    fn try_from(wire: WireNrt) -> Result<Self, String> {
        let mut zones = BTreeMap::new();
        for zone in wire.zones.iter().filter(|zone| zone.r#type == "Node") {
            let Some(id) = zone_id(&zone.name) else {
                continue;
            };
            let parsed = zone
                .parse()
                .map_err(|problem| format!("zone {}: {problem}", zone.name))?;
            if zones.insert(id, parsed).is_some() {
                return Err(format!("zone {} is listed twice", zone.name));
            }
        }
        let attribute = |name| {
            let found = wire
                .attributes
                .iter()
                .find(|pair| pair.name == name && !pair.value.is_empty());
            found.map(|pair| pair.value.as_str())
        };
        let stated = attribute("nodeTopologyPodsFingerprint");
        let annotated = wire
            .metadata
            .annotations
            .fingerprint
            .as_deref()
            .filter(|text| !text.is_empty());
        Ok(Self {
            settings: wire.settings(),
            zones: Zones::new(&zones)?,
            fingerprint: stated
                .or(annotated)
                .map(|text| Fingerprint::received(text.into())),
            fingerprint_is_annotation: stated.is_none(),
            fingerprints_exclusive_pods: attribute("nodeTopologyPodsFingerprintMethod")
                == Some("with-exclusive-resources"),
        })
    }
}

impl WireNrt {
    fn settings(&self) -> Settings {
        let older = self
            .topology_policies
            .first()
            .and_then(|name| older_form(name));
        let (policy, scope) = older.unwrap_or((Policy::None, Scope::Container));
        let mut settings = Settings {
            policy,
            scope,
            most_zones: 8,
        };
        for Named { name, value } in &self.attributes {
            match (name.as_str(), value.as_str()) {
                ("topologyManagerPolicy", "none") => settings.policy = Policy::None,
                ("topologyManagerPolicy", "best-effort") => settings.policy = Policy::BestEffort,
                ("topologyManagerPolicy", "restricted") => settings.policy = Policy::Restricted,
                ("topologyManagerPolicy", "single-numa-node") => {
                    settings.policy = Policy::SingleNumaNode
                }
                ("topologyManagerScope", "container") => settings.scope = Scope::Container,
                ("topologyManagerScope", "pod") => settings.scope = Scope::Pod,
                ("topologyManagerMaxNUMANodes", number) => {
                    if let Ok(number @ 2..) = number.parse::<u64>() {
                        settings.most_zones = number.min(1024) as u16;
                    }
                }
                _ => {}
            }
        }
        settings
    }
}

fn older_form(name: &str) -> Option<(Policy, Scope)> {
    let (policy, scope) = match name.strip_suffix("PodLevel") {
        Some(policy) => (policy, Scope::Pod),
        None => (name.strip_suffix("ContainerLevel")?, Scope::Container),
    };
    match policy {
        "SingleNUMANode" => Some((Policy::SingleNumaNode, scope)),
        "BestEffort" => Some((Policy::BestEffort, scope)),
        "Restricted" => Some((Policy::Restricted, scope)),
        _ => None,
    }
}

impl WireZone {
    fn parse(&self) -> Result<Zone, String> {
        let mut zone = Zone::default();
        for WireResource {
            name,
            available,
            allocatable,
            capacity,
        } in &self.resources
        {
            let read = |field, value: &Value| {
                Quantity::deserialize(value).map_err(|error| format!("{field} {name}: {error}"))
            };
            let at_least = |least: Quantity, field, value: &Option<Value>| match value {
                Some(value) => read(field, value).map(|stated| stated.max(least)),
                None => Ok(least),
            };
            // An exporter that subtracts can end below zero, which leaves nothing to give out.
            let available = read("available", available)?.max(Quantity::ZERO);
            let allocatable = at_least(available, "allocatable", allocatable)?;
            let capacity = at_least(allocatable, "capacity", capacity)?;
            if zone
                .resources
                .insert(
                    name.clone(),
                    Stock {
                        available,
                        allocatable,
                        capacity,
                    },
                )
                .is_some()
            {
                return Err(format!("{name} is listed twice"));
            }
        }
        zone.costs.extend(
            self.costs
                .iter()
                .filter_map(|cost| Some((zone_id(&cost.name)?, cost.value))),
        );
        Ok(zone)
    }
}

fn zone_id(name: &str) -> Option<u8> {
    name.strip_prefix("node-")?
        .parse()
        .ok()
        .filter(|&id| id < 64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn settings(older: &[&str], attributes: &[(&str, &str)]) -> (Policy, Scope, u16) {
        let attributes: Vec<Value> = attributes
            .iter()
            .map(|(name, value)| json!({"name": format!("topologyManager{name}"), "value": value}))
            .collect();
        let wire = json!({"zones": [], "topologyPolicies": older, "attributes": attributes});
        let Settings {
            policy,
            scope,
            most_zones,
        } = Nrt::deserialize(wire).unwrap().settings;
        (policy, scope, most_zones)
    }

    #[test]
    fn attributes_override_the_older_form_and_invalid_ones_are_skipped() {
        let older = &["SingleNUMANodePodLevel", "RestrictedContainerLevel"];
        assert_eq!(settings(&[], &[]), (Policy::None, Scope::Container, 8));
        assert_eq!(
            settings(&["SingleNUMANode"], &[]),
            (Policy::None, Scope::Container, 8)
        );
        assert_eq!(
            settings(&older[1..], &[]),
            (Policy::Restricted, Scope::Container, 8)
        );
        let invalid = [
            ("Policy", "Restricted"),
            ("Scope", "node"),
            ("MaxNUMANodes", "1"),
        ];
        assert_eq!(
            settings(older, &invalid),
            (Policy::SingleNumaNode, Scope::Pod, 8)
        );
        let valid = [
            ("Policy", "best-effort"),
            ("Scope", "container"),
            ("MaxNUMANodes", "70000"),
        ];
        assert_eq!(
            settings(older, &valid),
            (Policy::BestEffort, Scope::Container, 1024)
        );
    }

    fn zone(name: &str, kind: &str, cpu: Value) -> Value {
        json!({"name": name, "type": kind, "resources": [{"name": "cpu", "available": cpu}]})
    }

    #[test]
    fn only_numa_nodes_with_an_id_below_64_are_used_in_the_order_of_ids() {
        let zones = [
            zone("node-63", "Node", json!(3)),
            zone("node-9", "Node", json!("1500m")),
            zone("node-10", "Node", json!("-2")),
            zone("node-64", "Node", json!("junk")),
            zone("node-1", "Socket", json!("junk")),
            zone("numa-2", "Node", json!("junk")),
        ];
        let zones = Nrt::deserialize(json!({"zones": zones})).unwrap().zones;
        let cpu = zones.find("cpu").unwrap();
        let millis: Vec<i64> = zones
            .all()
            .iter()
            .map(|zone| zones.available(cpu, zone).millis())
            .collect();
        assert_eq!(millis, [1500, 0, 3000]);
    }

    #[test]
    fn a_malformed_nrt_is_refused_with_the_cause() {
        let good = zone("node-0", "Node", json!(1));
        let listing = |names: Vec<String>| {
            let resources: Vec<Value> = names
                .iter()
                .map(|name| json!({"name": name, "available": 1}))
                .collect();
            json!({"zones": [{"name": "node-0", "type": "Node", "resources": resources}]})
        };
        for (wire, cause) in [
            (json!({}), "zones"),
            (
                json!({"zones": [zone("node-0", "Node", json!("lots"))]}),
                "zone node-0: available cpu",
            ),
            (
                json!({"zones": [zone("node-0", "Node", Value::Null)]}),
                "zone node-0: available cpu",
            ),
            (json!({"zones": [good, good]}), "node-0 is listed twice"),
            (listing(vec!["cpu".into(); 2]), "cpu is listed twice"),
            (
                listing((0..257).map(|n| format!("a/{n}")).collect()),
                "more than 256",
            ),
        ] {
            let error = Nrt::deserialize(wire).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_annotation_is_a_fallback() {
        let read = |attribute: &str| {
            let nrt = Nrt::deserialize(json!({
                "metadata": {"annotations": {"topology.node.k8s.io/fingerprint": "annotated"}},
                "zones": [],
                "attributes": [
                    {"name": attribute, "value": "stated"},
                    {"name": "nodeTopologyPodsFingerprintMethod", "value": "with-exclusive-resources"},
                ],
            }))
            .unwrap();
            assert!(nrt.fingerprints_exclusive_pods);
            (
                nrt.fingerprint.unwrap().to_string(),
                nrt.fingerprint_is_annotation,
            )
        };
        assert_eq!(
            read("nodeTopologyPodsFingerprint"),
            ("stated".into(), false)
        );
        assert_eq!(read("other"), ("annotated".into(), true));
    }
}
