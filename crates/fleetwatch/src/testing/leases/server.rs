//! Leases as the API server keeps them: with preconditions, and with no meaning.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::coordination::v1::Lease;

use crate::lease::{
    claim::{Answer, Request},
    names::LeaseName,
    record,
};

pub type Leases = BTreeMap<LeaseName, Arc<Lease>>;

#[derive(Default)]
pub struct Server {
    pub leases: Leases,
    /// Every change, in order.
    pub history: Vec<(LeaseName, Option<Arc<Lease>>)>,
    pub careless_deletes: bool,
}

impl Server {
    pub fn serve(&mut self, name: &LeaseName, request: Request) -> Answer {
        let stored = self.leases.get(name).cloned();
        match (request, stored) {
            (Request::Create(lease), None) => self.store(name, lease),
            (Request::Create(_), Some(_)) => Answer::Conflict,
            (_, None) => Answer::Absent,
            (Request::Read, Some(stored)) => Answer::Stored(stored),
            (Request::Update(lease), Some(stored)) if lease == *stored => Answer::Stored(stored),
            (Request::Update(lease), Some(stored)) if lease.metadata == stored.metadata => {
                self.store(name, lease)
            }
            (Request::Delete(lease), Some(stored))
                if lease.metadata == stored.metadata || self.careless_deletes =>
            {
                self.leases.remove(name);
                self.history.push((name.clone(), None));
                Answer::Absent
            }
            (Request::Update(_) | Request::Delete(_), Some(_)) => Answer::Conflict,
        }
    }

    pub fn holder(&self, name: &str) -> &str {
        self.leases
            .get(name)
            .map_or("", |lease| record::holder(lease))
    }

    fn store(&mut self, name: &LeaseName, mut lease: Lease) -> Answer {
        let version = (self.history.len() + 1).to_string();
        lease
            .metadata
            .uid
            .get_or_insert_with(|| format!("uid-{version}"));
        lease.metadata.resource_version = Some(version);
        let lease = Arc::new(lease);
        self.leases.insert(name.clone(), lease.clone());
        self.history.push((name.clone(), Some(lease.clone())));
        Answer::Stored(lease)
    }
}
