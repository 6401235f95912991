//! One cluster of a trial, with a proxy for the scenario and one for the manager.

use std::{sync::Arc, time::Instant};

use crate::{
    ControlPlane, FaultProxy, Match, Request, Result, memory::host::HostService, rest::Rest,
};

pub(super) struct TrialCluster {
    /// `None` for the home cluster.
    pub name: Option<String>,
    /// The cluster behind the scenario's proxy.
    pub plane: ControlPlane,
    pub manager_proxy: FaultProxy,
    scenario_proxy: FaultProxy,
    own_url: String,
    to_manager_proxy: Arc<Rest>,
}

impl TrialCluster {
    pub fn new(name: Option<String>, plane: &ControlPlane) -> Result<Self> {
        let (scenario_proxy, manager_proxy) =
            (FaultProxy::start(plane)?, FaultProxy::start(plane)?);
        Ok(Self {
            name,
            plane: plane.behind(&scenario_proxy)?,
            own_url: plane.url(),
            to_manager_proxy: Arc::new(Rest::new(manager_proxy.endpoint.clone())?),
            manager_proxy,
            scenario_proxy,
        })
    }

    /// A manager finds a member by its own kubeconfig or by the scenario's, and still has to go through its proxy.
    pub fn detours(&self) -> [(String, HostService); 2] {
        [self.own_url.clone(), self.plane.url()]
            .map(|url| (url, HostService::of(&self.to_manager_proxy)))
    }

    /// The manager's writes that the server accepted before `end`.
    pub fn manager_writes(&self, end: Instant) -> Vec<Request> {
        let mut writes = self.manager_proxy.requests_matching(lasting_writes());
        writes.retain(|write| {
            write.received_at() < end && write.status().is_some_and(|code| code < 300)
        });
        writes
    }

    pub fn all_writes(&self) -> Vec<Request> {
        [&self.scenario_proxy, &self.manager_proxy]
            .map(|proxy| proxy.requests_matching(real_writes()))
            .concat()
    }

    /// Words to put after what happened in it.
    pub fn place(&self) -> String {
        self.name
            .as_ref()
            .map(|name| format!(" in {name}"))
            .unwrap_or_default()
    }
}

fn real_writes() -> Match {
    Match::any()
        .writes()
        .filter(|write| write.param("dryRun").is_none())
}

/// Events and Leases are written on a schedule of their own.
pub(super) fn lasting_writes() -> Match {
    real_writes().filter(|write| !matches!(write.resource(), "events" | "leases"))
}
