//! Federation replicas that are paused, cut off, killed and stopped, each under its own
//! account. Every member is probed each second, and each probe is a write. The audit log is the witness.

use std::{collections::BTreeMap, fs};

use fleetwatch::k8s_openapi::jiff::{SignedDuration, Timestamp};
use fleetwatch_testenv::{ControlPlane, Fault, FaultProxy, Grant, Match, eventually};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{
    federation::{API_VERSION, declare_joined_member, prepare_host},
    process::{Process, fleetwatch},
};

const MEMBERS: usize = 9;
const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(5);

struct Replica {
    name: &'static str,
    proxy: FaultProxy,
    process: Process,
    _kubeconfig: NamedTempFile,
}

struct Scene {
    plane: ControlPlane,
    namespace: String,
    mode: &'static str,
}

/// A write by a replica that the server accepted.
#[derive(Debug)]
struct Write {
    at: Timestamp,
    by: String,
    to_lease: bool,
    object: String,
}

impl Scene {
    async fn new(mode: &'static str) -> Self {
        let plane = ControlPlane::builder().audit_log().start().await.unwrap();
        let namespace = prepare_host(&plane).await;
        for number in 0..MEMBERS {
            declare_joined_member(&plane, &format!("m{number}")).await;
        }
        Self {
            plane,
            namespace,
            mode,
        }
    }

    async fn start(&self, name: &'static str) -> Replica {
        let identity = self
            .plane
            .identity(&self.namespace, name, [Grant::new("*", &["*"], &["*"])])
            .await;
        let (proxy, kubeconfig) = (
            FaultProxy::start(&self.plane).unwrap(),
            NamedTempFile::new().unwrap(),
        );
        fs::write(&kubeconfig, proxy.kubeconfig_with_token(identity.token())).unwrap();
        let mut command = fleetwatch(&["run", "federation", self.mode, "-n", &self.namespace]);
        command.args([
            "--lease-duration=5s",
            "--renew-deadline=3s",
            "--retry-period=500ms",
        ]);
        command
            .arg("--cluster-health-check-period=1s")
            .env("KUBECONFIG", kubeconfig.path())
            .env("HOSTNAME", name);
        let process = Process::spawn(&mut command);
        process.rest_of_line("running federation").await;
        Replica {
            name,
            proxy,
            process,
            _kubeconfig: kubeconfig,
        }
    }

    /// In the order in which they arrived.
    fn writes(&self) -> Vec<Write> {
        let write = |event: &Value| {
            let (about, text) = (&event["objectRef"], |value: &Value| {
                value.as_str().map(String::from)
            });
            let (_, by) = event["user"]["username"]
                .as_str()?
                .split_once(&format!(":{}:", self.namespace))?;
            let counts = ["create", "update", "patch"].contains(&event["verb"].as_str()?)
                && event["responseStatus"]["code"].as_u64()? < 300
                && !event["requestURI"].as_str()?.contains("dryRun")
                && (about["resource"] == "leases" || about["subresource"] == "status");
            let at = event["requestReceivedTimestamp"]
                .as_str()?
                .parse()
                .ok()
                .filter(|_| counts)?;
            Some(Write {
                at,
                by: by.into(),
                to_lease: about["resource"] == "leases",
                object: text(&about["name"])?,
            })
        };
        let mut writes: Vec<_> = self.plane.audit_events().iter().filter_map(write).collect();
        writes.sort_by_key(|write| write.at);
        writes
    }

    /// Waits until every member has been written again by one of these. Returns the writer of the first.
    async fn served_by(&self, replicas: &[&Replica]) -> String {
        let since = Timestamp::now();
        let is_live = |write: &Write| replicas.iter().any(|replica| replica.name == write.by);
        eventually("a write for each member", async || {
            let recent = self
                .writes()
                .into_iter()
                .filter(|it| !it.to_lease && it.at > since && is_live(it));
            let mut writers: BTreeMap<_, _> =
                recent.map(|write| (write.object, write.by)).collect();
            let logs = || {
                replicas
                    .iter()
                    .map(|replica| replica.process.output())
                    .collect::<String>()
            };
            let all = (writers.len() == MEMBERS).then(|| writers.pop_first().unwrap().1);
            all.ok_or_else(|| format!("{writers:?}\n{}", logs()))
        })
        .await
    }

    async fn leases(&self) -> Vec<Value> {
        self.plane
            .list(&format!(
                "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
                self.namespace
            ))
            .await
    }

    fn guards(&self, lease: &str, member: &str) -> bool {
        if self.mode == "--shard" {
            lease.starts_with(&format!("fleetwatch-member-{member}-"))
        } else {
            lease == "fleetwatch"
        }
    }

    /// Whoever wrote for a member was the last to have written its Lease, so no two terms overlap.
    fn assert_one_writer_at_a_time(&self) {
        let writes = self.writes();
        for (position, write) in writes
            .iter()
            .enumerate()
            .filter(|(_, write)| !write.to_lease)
        {
            let lease = writes[..position]
                .iter()
                .rfind(|it| it.to_lease && self.guards(&it.object, &write.object));
            assert_eq!(
                lease.map(|lease| &lease.by),
                Some(&write.by),
                "{write:?} came after {lease:?}"
            );
        }
    }

    /// Nobody took the first member from this replica, after `since`, within a lease duration of its last renewal.
    fn assert_waited_for(&self, silent: &str, since: Timestamp) {
        let writes = self.writes();
        let is_takeover = |it: &&Write| {
            it.at > since && it.by != silent && it.to_lease && self.guards(&it.object, "m0")
        };
        let takeover = writes.iter().find(is_takeover).unwrap();
        let is_renewal = |it: &&Write| it.by == silent && it.to_lease && it.at < takeover.at;
        let renews =
            |it: &&Write| (self.mode == "--shard") == it.object.starts_with("fleetwatch-replica-");
        let renewal = writes.iter().filter(is_renewal).rfind(renews).unwrap();
        assert!(
            renewal.at + LEASE_DURATION <= takeover.at,
            "{takeover:?} came too soon after {renewal:?}"
        );
    }

    /// Takes out the replica that serves the first member, once every replica has had its say in that.
    async fn victim(&self, replicas: &mut Vec<Replica>) -> Replica {
        let holder = async || {
            let leases = self.leases().await;
            let lease = leases
                .iter()
                .find(|it| self.guards(it["metadata"]["name"].as_str().unwrap(), "m0"))?;
            Some(
                lease["spec"]["holderIdentity"]
                    .as_str()?
                    .split('_')
                    .next()?
                    .to_owned(),
            )
        };
        let all: Vec<_> = replicas.iter().collect();
        let steady = eventually("a steady holder", async || {
            let (before, writer) = (holder().await?, self.served_by(&all).await);
            (before == writer && self.served_by(&all).await == writer && holder().await? == writer)
                .then_some(writer)
        });
        let name = steady.await;
        replicas.remove(
            replicas
                .iter()
                .position(|replica| replica.name == name)
                .unwrap(),
        )
    }
}

async fn survive_everything(mode: &'static str) {
    let scene = Scene::new(mode).await;
    let mut replicas = Vec::from(<[_; 2]>::from(tokio::join!(
        scene.start("ctl-0"),
        scene.start("ctl-1")
    )));
    let served =
        async |replicas: &[Replica]| scene.served_by(&replicas.iter().collect::<Vec<_>>()).await;

    let paused = scene.victim(&mut replicas).await;
    paused.process.signal("STOP").await;
    let since = Timestamp::now();
    served(&replicas).await;
    scene.assert_waited_for(paused.name, since);
    paused.process.signal("CONT").await;
    paused.process.rest_of_line(" no longer ").await;
    replicas.push(paused);

    // Only from its Leases, so that nothing but the fence keeps it from writing.
    let cut_off = scene.victim(&mut replicas).await;
    let leases = || Match::any().resource("leases");
    let cut = (
        cut_off.proxy.hold_watches(leases()),
        cut_off.proxy.inject(leases().writes(), Fault::reset()),
    );
    served(&replicas).await;
    drop(cut);
    replicas.extend([cut_off, scene.start("ctl-2").await]);

    let mut killed = scene.victim(&mut replicas).await;
    killed.process.end_with("KILL").await;
    let since = Timestamp::now();
    served(&replicas).await;
    scene.assert_waited_for(killed.name, since);

    let mut stopped = scene.victim(&mut replicas).await;
    assert_eq!(stopped.process.end_with("TERM").await.code(), Some(0));
    assert!(
        !scene
            .leases()
            .await
            .iter()
            .any(|lease| lease["spec"].to_string().contains(stopped.name))
    );
    served(&replicas).await;
    scene.assert_one_writer_at_a_time();
    let status = scene
        .plane
        .get(&format!("/apis/{API_VERSION}/federatedclusters/m0"))
        .await["status"]
        .to_string();
    assert!(status.contains("ClusterReachable"), "{status}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_two_leaders_write_at_once_and_each_new_one_serves_every_member() {
    survive_everything("--leader-elect").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_two_shards_write_for_one_member_and_each_member_is_served_after_each_handover() {
    survive_everything("--shard").await;
}
