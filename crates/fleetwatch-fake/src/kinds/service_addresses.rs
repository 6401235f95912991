//! Hands out cluster IPs and node ports, in a cluster that has IPv4 alone.

use std::{collections::BTreeSet, net::Ipv4Addr, ops::RangeInclusive};

use serde_json::{Value, json};

use super::{
    SERVICES,
    service::{has_cluster_ip, has_health_check, has_node_ports, node_ports},
};
use crate::{
    cluster::Cluster,
    json::Json,
    status::{Result, Status, Subject},
    validation::{Errors, names},
};

/// A dry run has none, and gets numbers that cannot be used.
type Random<'a> = Option<&'a mut fastrand::Rng>;

const NETWORK: i64 = 0x0a60_0000;
const ADDRESSES: RangeInclusive<i64> = NETWORK + 1..=NETWORK + 0xfffe;
const PORTS: RangeInclusive<i64> = 30_000..=32_767;
/// The start of each range is left to those who ask for a number.
const STATIC_ADDRESSES: i64 = 256;
const STATIC_PORTS: i64 = 86;

pub(super) fn allocate(
    service: &mut Value,
    old: Option<&Value>,
    is_dry_run: bool,
    cluster: &mut Cluster,
) -> Result<()> {
    let (name, old_uid) = (
        service.meta("name").text().to_owned(),
        old.map(|old| old.meta("uid")),
    );
    let others: Vec<_> = cluster
        .store
        .values(SERVICES, "")
        .filter(|it| Some(it.meta("uid")) != old_uid)
        .map(|it| &it["spec"])
        .collect();
    let addresses = others
        .iter()
        .filter_map(|spec| address_of(spec["clusterIP"].text()))
        .collect();
    let ports = others
        .iter()
        .flat_map(|spec| {
            node_ports(spec)
                .into_iter()
                .chain(spec["healthCheckNodePort"].as_i64())
        })
        .collect();
    let (spec, old) = (
        service.slot("spec"),
        old.map_or(&Value::Null, |old| &old["spec"]),
    );
    keep_allocated(spec, old);
    let mut errors = Errors::default();
    let mut random = (!is_dry_run).then_some(&mut cluster.random);
    if has_cluster_ip(spec) {
        spec.or_set("ipFamilyPolicy", old["ipFamilyPolicy"].clone());
        choose_families(spec, &mut errors);
        if errors.is_empty() && old["clusterIP"].is_null() {
            allocate_address(spec, &addresses, &mut random, &mut errors)?;
        }
    }
    if errors.is_empty() && has_node_ports(spec) {
        allocate_ports(spec, ports, old.is_null(), &mut random, &mut errors)?;
        if errors.is_empty() && !old.is_null() {
            check_distinct(spec["ports"].items())?;
        }
    }
    Subject::new("", "Service", &name).check(errors)
}

/// An update fails on a repeated node port before it is validated.
fn check_distinct(ports: &[Value]) -> Result<()> {
    let mut seen = BTreeSet::new();
    let mut pairs = ports
        .iter()
        .filter_map(|it| Some((it["protocol"].text(), it["nodePort"].as_i64()?)));
    match pairs.find(|pair| !seen.insert(*pair)) {
        Some((protocol, port)) => Err(Status::unclassified(format!(
            "duplicate nodePort: {{{protocol} {port}}}"
        ))),
        None => Ok(()),
    }
}

fn address_of(text: &str) -> Option<i64> {
    text.parse::<Ipv4Addr>()
        .ok()
        .map(|address| address.to_bits().into())
}

/// A client need not send again what it was given.
fn keep_allocated(spec: &mut Value, old: &Value) {
    if has_cluster_ip(spec) && has_cluster_ip(old) {
        spec.or_set("clusterIP", old["clusterIP"].clone());
    }
    let is_list_stale =
        spec["clusterIPs"] == old["clusterIPs"] && spec["clusterIP"] != old["clusterIP"];
    if spec["clusterIPs"].is_null() || is_list_stale {
        spec.set(
            "clusterIPs",
            spec.get("clusterIP").map(|address| json!([address])),
        );
    }
    if has_node_ports(spec) && has_node_ports(old) {
        let sent = node_ports(spec);
        for port in spec.items_mut("ports") {
            let before = old["ports"]
                .items()
                .iter()
                .find(|it| it["name"] == port["name"]);
            port.or_set(
                "nodePort",
                before
                    .and_then(|it| it["nodePort"].as_i64())
                    .filter(|it| !sent.contains(it)),
            );
        }
    }
    if has_health_check(spec) && has_health_check(old) {
        spec.or_set("healthCheckNodePort", old["healthCheckNodePort"].clone());
    }
}

fn choose_families(spec: &mut Value, errors: &mut Errors) {
    let is_manual = spec["clusterIP"] == "None" && spec["selector"].is_null();
    spec.or_set(
        "ipFamilyPolicy",
        if is_manual {
            "RequireDualStack"
        } else {
            "SingleStack"
        },
    );
    if let Some(address) = spec["clusterIP"].as_str().filter(|it| *it != "None") {
        errors.text("spec.clusterIPs[0]", address, names::ip_address);
    }
    if spec["clusterIPs"][0] != spec["clusterIP"] {
        let detail = if spec["clusterIP"].is_null() {
            "must be empty when `clusterIP` is not specified"
        } else {
            "first value must match `clusterIP`"
        };
        errors.invalid_value("spec.clusterIPs", &spec["clusterIPs"], detail);
    }
    spec.or_set("ipFamilies", json!(["IPv4"]));
    if is_manual {
        if spec["ipFamilyPolicy"] != "SingleStack" && spec["ipFamilies"].items().len() == 1 {
            spec.push(
                "ipFamilies",
                if spec["ipFamilies"].has("IPv4") {
                    "IPv6"
                } else {
                    "IPv4"
                },
            );
        }
        return;
    }
    if spec["ipFamilyPolicy"] == "RequireDualStack" {
        errors.invalid_text(
            "spec.ipFamilyPolicy",
            "RequireDualStack",
            "this cluster is not configured for dual-stack services",
        );
    }
    if let Some(index) = spec["ipFamilies"]
        .items()
        .iter()
        .position(|it| it == "IPv6")
    {
        errors.invalid_text(
            &format!("spec.ipFamilies[{index}]"),
            "IPv6",
            "not configured on this cluster",
        );
    }
}

fn pick(
    range: RangeInclusive<i64>,
    reserved: i64,
    used: &BTreeSet<i64>,
    random: &mut fastrand::Rng,
) -> Result<i64> {
    let from = random.i64(range.start() + reserved..=*range.end());
    let mut candidates = (from..=*range.end()).chain((*range.start()..from).rev());
    candidates
        .find(|it| !used.contains(it))
        .ok_or_else(|| Status::internal("range is full"))
}

fn allocate_address(
    spec: &mut Value,
    used: &BTreeSet<i64>,
    random: &mut Random,
    errors: &mut Errors,
) -> Result<()> {
    let asked = spec["clusterIP"].text();
    let problem = match address_of(asked) {
        None if asked == "None" => return Ok(()),
        None if asked.is_empty() => {
            let bits = random.as_mut().map_or(Ok(NETWORK), |it| {
                pick(ADDRESSES, STATIC_ADDRESSES, used, it)
            })?;
            let address = Ipv4Addr::from_bits(bits as u32).to_string();
            spec.set("clusterIPs", json!([address]));
            spec.set("clusterIP", address);
            return Ok(());
        }
        Some(address) if used.contains(&address) => "provided IP is already allocated",
        Some(address) if ADDRESSES.contains(&address) => return Ok(()),
        _ if random.is_none() => &format!(
            "the provided IP ({asked}) is not in the valid range. The range of valid IPs is 10.96.0.0/16"
        ),
        _ => "the provided network does not match the current range",
    };
    errors.invalid_value(
        "spec.clusterIPs",
        &spec["clusterIPs"],
        format!("failed to allocate IP {asked}: {problem}"),
    );
    Ok(())
}

fn allocate_ports(
    spec: &mut Value,
    mut used: BTreeSet<i64>,
    is_new: bool,
    random: &mut Random,
    errors: &mut Errors,
) -> Result<()> {
    for (index, port) in spec["ports"].items().iter().enumerate() {
        let problem = match port["nodePort"].as_i64() {
            Some(port) if !PORTS.contains(&port) => {
                "provided port is not in the valid range. The range of valid ports is 30000-32767"
            }
            Some(port) if used.contains(&port) => "provided port is already allocated",
            _ => continue,
        };
        errors.invalid_value(
            &format!("spec.ports[{index}].nodePort"),
            &port["nodePort"],
            problem,
        );
        return Ok(());
    }
    used.extend(node_ports(spec));
    let mut last = node_ports(spec)
        .into_iter()
        .max()
        .unwrap_or(PORTS.end() + 1);
    let mut next = || {
        last = match random {
            Some(random) => pick(PORTS, STATIC_PORTS, &used, random)?,
            None => last + 1,
        };
        used.insert(last);
        Ok(last)
    };
    if spec["allocateLoadBalancerNodePorts"] != false || spec["type"] == "NodePort" {
        let ports = spec.items_mut("ports");
        for index in 0..ports.len() {
            if ports[index]["nodePort"].is_null() {
                // In a new Service, one number serves all the protocols of a port.
                let shared = ports
                    .iter()
                    .filter(|it| is_new && it["port"] == ports[index]["port"])
                    .find_map(|it| it["nodePort"].as_i64());
                ports[index].set("nodePort", shared.map_or_else(&mut next, Ok)?);
            }
        }
    }
    if has_health_check(spec) && spec["healthCheckNodePort"].is_null() {
        spec.set("healthCheckNodePort", next()?);
    }
    Ok(())
}
