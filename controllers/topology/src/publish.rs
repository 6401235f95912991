//! Sends kube-scheduler to the leader alone, through the EndpointSlice of a Service without a selector.
//!
//! Readiness cannot do that: standbys that were never ready would stall every rollout.

use std::{collections::BTreeMap, net::SocketAddr};

use fleetwatch::prelude::*;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use serde::Deserialize;
use serde_json::json;

use crate::Options;

/// A Service, and the address that it should lead to.
pub struct Route {
    service: String,
    address: SocketAddr,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Front {
    metadata: Lifecycle,
    spec: Spec,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Spec {
    selector: BTreeMap<String, String>,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Port {
    name: String,
}

impl View for Front {
    type Kind = Service;
}

impl Route {
    /// The route that the options ask for, to an extender on this port.
    pub fn from_options(options: &Options, port: u16) -> Result<Option<Self>> {
        let Some(service) = options.publish_service.clone() else {
            return Ok(None);
        };
        let ip = options
            .pod_ip
            .ok_or_else(|| Error::config("--publish-service needs --pod-ip"))?
            .to_canonical();
        if ip.is_loopback() || ip.is_unspecified() {
            return Err(Error::config(format!(
                "no Service can lead to --pod-ip {ip}; give the pod's own address"
            )));
        }
        if ip.is_ipv6() && options.extender_listen.is_ipv4() {
            return Err(Error::config(format!(
                "--pod-ip {ip} is IPv6, so use --extender-listen [::]:{port}"
            )));
        }
        Ok(Some(Self {
            service,
            address: SocketAddr::new(ip, port),
        }))
    }

    /// Like any controller on the home cluster, it runs only on the leader, and its writes are fenced.
    pub fn install(self, manager: Manager) -> Manager {
        manager.add_with_state(
            Controller::per_cluster("topology-route", publish).on_home(),
            self,
        )
    }
}

async fn publish(cx: Context<Route>) -> Result<()> {
    let (
        Route {
            service: name,
            address,
        },
        namespace,
    ) = (cx.state(), cx.own_namespace());
    // Only a change to the Service can cure these, and that wakes the key.
    let unusable = |problem| {
        Error::terminal(format!(
            "cannot publish Service {namespace}/{name}: {problem}"
        ))
    };
    let service = cx
        .get::<Front>(name)
        .namespace(namespace)
        .dedicated()
        .await?;
    let service = service.filter(|service| service.metadata.deletion_timestamp.is_none());
    let service = service.ok_or_else(|| unusable("it does not exist"))?;
    if !service.spec.selector.is_empty() {
        return Err(unusable(
            "it has a selector, which would send calls to standbys too",
        ));
    }
    let [port] = &service.spec.ports[..] else {
        return Err(unusable("it must have exactly one port"));
    };
    let slice = json!({
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/service-name": name,
                "endpointslice.kubernetes.io/managed-by": "topology.fleetwatch.dev",
            },
        },
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [address.ip()], "conditions": {"ready": true}}],
        "ports": [{"name": port.name, "port": address.port(), "protocol": "TCP"}],
    });
    cx.apply_json::<EndpointSlice>(&slice)
        .owner(&service)
        .await
        .map(drop)
}
