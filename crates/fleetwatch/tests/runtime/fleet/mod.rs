//! Many clusters: providers, members coming and going, reads across them, and fan-out.

mod absence;
mod choice;
pub mod example;
mod fan_out;
mod isolation;
mod members;
pub mod observed;
mod providers;
mod reads;
mod untrusted;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{
    Connection, Handle, MemberStatus, RunRecord,
    k8s_openapi::api::core::v1::ConfigMap,
    kube::Config,
    prelude::*,
    providers::{Provider, Roster},
};
use fleetwatch_testenv::eventually;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{in_memory::other_plane, support::Runs};

const MEMBER_LABEL: &str = "sigs.k8s.io/multicluster-runtime-kubeconfig";

/// Members that a test lists by hand.
pub struct Listed(watch::Sender<BTreeMap<String, Result<Connection>>>);

impl Listed {
    pub fn new() -> Self {
        Self(watch::Sender::default())
    }

    pub fn add(&self, name: &str, config: Config) -> &Self {
        self.put(name, Ok(Connection::trusted(config)))
    }

    pub fn put(&self, name: &str, connection: Result<Connection>) -> &Self {
        self.0
            .send_modify(|members| drop(members.insert(name.into(), connection)));
        self
    }

    pub fn remove(&self, name: &str) {
        self.0.send_modify(|members| drop(members.remove(name)));
    }

    pub fn provider(&self) -> impl Provider + use<> {
        let members = self.0.subscribe();
        move |roster: Roster| {
            let mut members = members.clone();
            async move {
                loop {
                    let listed = members.borrow_and_update().clone();
                    roster.set(
                        listed
                            .into_iter()
                            .map(|(name, connection)| (name.into(), connection)),
                    );
                    members.changed().await?;
                }
            }
        }
    }
}

fn secret(namespace: &str, name: &str, labels: Value, key: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "data": {key: BASE64_STANDARD.encode(value)},
    })
}

pub fn member_secret(namespace: &str, name: &str, kubeconfig: &str) -> Value {
    secret(
        namespace,
        name,
        json!({MEMBER_LABEL: "true"}),
        "kubeconfig",
        kubeconfig,
    )
}

/// A CRD that accepts anything.
fn open_crd(api_version: &str, kind: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
        },
    })
}

/// Runs for the ConfigMaps of one namespace in every member, and does nothing.
fn observer(namespace: &str) -> Controller<fleetwatch::PerObject<ConfigMap>> {
    let nothing = async |_: Object<ConfigMap>, _: Context| Ok::<_, Error>(());
    Controller::per_object_in("observer", Query::all().namespace(namespace), nothing).on_members()
}

fn runs_of(runs: &Runs, member: &str, object: &str) -> Vec<RunRecord> {
    let is_it = |run: &RunRecord| {
        run.key.cluster().as_str() == member
            && run.key.object().is_some_and(|name| name.name() == object)
    };
    runs.all().into_iter().filter(is_it).collect()
}

async fn reconciled(runs: &Runs, member: &str, object: &str) {
    let succeeded = async || {
        runs_of(runs, member, object)
            .iter()
            .any(|run| run.error.is_none())
    };
    eventually(format!("a run for {object} in {member}"), succeeded).await;
}

fn status_of(manager: &Handle, member: &str) -> Option<MemberStatus> {
    manager
        .fleet()
        .members()
        .into_iter()
        .find(|status| status.name.as_str() == member)
}

/// Waits until the member names a problem of this cause, and returns it.
pub async fn problem_of(manager: &Handle, member: &str, cause: Cause) -> Error {
    let named = async || {
        status_of(manager, member)?
            .problem()
            .filter(|error| error.cause() == cause)
            .cloned()
    };
    eventually(format!("{member} to report {cause:?}"), named).await
}

/// Waits until exactly these members are listed, each connected and with nothing wrong.
pub async fn healthy_members(manager: &Handle, expected: &[&str]) {
    eventually(format!("the members {expected:?}"), async || {
        let members = manager.fleet().members();
        let fine = members
            .iter()
            .map(|member| member.name.as_str())
            .eq(expected.iter().copied())
            && members.iter().all(MemberStatus::is_healthy);
        fine.then_some(()).ok_or_else(|| format!("{members:?}"))
    })
    .await;
}
