//! Both controllers on three real API servers, with the rights that they declare and accounts that the join mints.

use std::{process::Command, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{Manager, Running};
use fleetwatch_federation::{member_rights, minting_rights};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Identity, Match, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};

use crate::world::*;

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kubeadmiral-controller-manager:kubeadmiral-member";

struct Federation {
    host: ControlPlane,
    proxy: FaultProxy,
    account: Identity,
    members: [(ControlPlane, FaultProxy); 2],
}

impl Federation {
    async fn new() -> Self {
        let start = async |controller| {
            ControlPlane::builder()
                .controller_manager([controller])
                .start()
                .await
                .unwrap()
        };
        let (host, eu, us) = tokio::join!(
            start("garbagecollector"),
            start("serviceaccount-token"),
            start("serviceaccount-token")
        );
        furnish(&host).await;
        let members = [eu, us]
            .map(|plane| (FaultProxy::start(&plane).unwrap(), plane))
            .map(|(proxy, plane)| (plane, proxy));
        for (name, (plane, proxy)) in ["eu", "us"].into_iter().zip(&members) {
            let bootstrap = plane
                .identity(
                    "default",
                    "bootstrap",
                    [member_rights(SYSTEM), minting_rights(SYSTEM)].concat(),
                )
                .await;
            let kubeconfig = plane.kubeconfig();
            let authority = kubeconfig
                .split_once("certificate-authority-data: ")
                .unwrap()
                .1
                .lines()
                .next();
            let data = json!({"certificate-authority-data": authority, "bootstrap-token-data": BASE64_STANDARD.encode(bootstrap.token())});
            host.create(
                &format!("/api/v1/namespaces/{SYSTEM}/secrets"),
                json!({"metadata": {"name": name}, "data": data}),
            )
            .await;
            let spec = json!({"apiEndpoint": proxy.url(), "secretRef": {"name": name}, "useServiceAccount": true});
            host.apply(object("FederatedCluster", name, spec)).await;
        }
        let account = host
            .identity(
                SYSTEM,
                "both",
                [
                    fleetwatch_federation::rights(SYSTEM),
                    fleetwatch_propagation::rights(),
                ]
                .concat(),
            )
            .await;
        Self {
            proxy: FaultProxy::start(&host).unwrap(),
            host,
            account,
            members,
        }
    }

    async fn start(&self, propagates: bool) -> Running {
        let (mut joining, mut placing) = (
            fleetwatch_federation::Options::default(),
            fleetwatch_propagation::Options::default(),
        );
        (
            joining.cluster_health_check_period,
            joining.cluster_status_threshold,
        ) = (Duration::from_secs(2), Duration::from_secs(4));
        (joining.grants_writes, placing.failover_after) = (propagates, Some(Duration::ZERO));
        let manager = Manager::new("test")
            .config(self.account.sign_in(self.proxy.config()))
            .namespace(SYSTEM);
        let mut manager = fleetwatch_federation::install(manager, joining).unwrap();
        if propagates {
            manager = fleetwatch_propagation::install(manager, placing).unwrap();
        }
        manager.start().await.unwrap()
    }

    async fn wait_for(&self, path: &str, pointer: &str, wanted: [Value; 2]) {
        eventually(
            format!("{pointer} of {path} to be {wanted:?}"),
            async || {
                let mut found = Vec::new();
                for (plane, _) in &self.members {
                    found.push(
                        plane
                            .get_opt(path)
                            .await
                            .and_then(|it| it.pointer(pointer).cloned())
                            .unwrap_or_default(),
                    );
                }
                if found == wanted {
                    Ok(())
                } else {
                    Err(format!(
                        "{found:?}, with {:?}",
                        self.host.get_opt(RECORD).await
                    ))
                }
            },
        )
        .await;
    }

    async fn kubectl(&self, arguments: &str) -> String {
        let mut command = Command::new(self.host.kubectl().await.unwrap());
        command
            .arg("--kubeconfig")
            .arg(self.host.kubeconfig_path())
            .arg("--cache-dir")
            .arg(self.host.folder().join("kubectl"));
        command
            .args(["--namespace", "shop"])
            .args(arguments.split(' '));
        let output = tokio::task::spawn_blocking(move || command.output())
            .await
            .unwrap()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_federation_is_upgraded_places_a_workload_loses_a_member_and_cleans_up() {
    let all = Federation::new().await;
    let (host, [(eu, _), (us, to_us)]) = (&all.host, &all.members);
    let running = all.start(false).await;
    for name in ["eu", "us"] {
        let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
        let conditions = async || host.get(&cluster(name)).await["status"]["conditions"].take();
        eventually("a ready member", async || {
            conditions()
                .await
                .as_array()
                .is_some_and(|all| all.iter().any(is_ready))
        })
        .await;
    }
    running.shutdown().await.unwrap();
    let reading = eu.get(ROLE).await["rules"].take();

    let running = all.start(true).await;
    let mut everything = type_config("example.com", "Anything", json!({}));
    everything["spec"]["sourceType"]["pluralName"] = "*".into();
    for object in [
        type_config("batch", "Job", json!({})),
        everything,
        divide(&[("eu", 2), ("us", 1)]),
        settings("1"),
        web(6),
    ] {
        host.apply(object).await;
    }
    all.wait_for(WEB, "/spec/replicas", [json!(4), json!(2)])
        .await;
    all.wait_for(SETTINGS, "/data/value", [json!("1"), json!("1")])
        .await;
    assert!(
        all.kubectl("rollout status deployment/web --watch=false")
            .await
            .starts_with("Waiting")
    );
    eu.kubelet().roll_out("shop").await;
    us.kubelet().roll_out("shop").await;
    assert!(
        all.kubectl("rollout status deployment/web --timeout=60s")
            .await
            .contains("successfully rolled out")
    );
    wait_until_at_rest(&running).await;
    let table = all.kubectl("get fo").await;
    assert!(
        table.contains("In eu (4), us (2), by PropagationPolicy p")
            && table.contains("following Deployment web"),
        "{table}"
    );
    let rules = eu.get(ROLE).await["rules"].take();
    let writable: Vec<_> = rules.as_array().unwrap()[2..]
        .iter()
        .map(|rule| rule["resources"].clone())
        .collect();
    assert_eq!(
        json!(writable),
        json!([["configmaps"], ["deployments"], ["jobs"], ["namespaces"]])
    );

    host.delete(&format!("{API}/federatedtypeconfigs/anythings.example.com"))
        .await;
    a_job_runs_once_in_each_member(&all, &running).await;
    only_the_node_ports_that_were_asked_for_are_copied(&all, &running).await;

    running.shutdown().await.unwrap();
    let proxies = [&all.proxy, &all.members[0].1, to_us];
    proxies.into_iter().for_each(FaultProxy::clear_requests);
    let running = all.start(true).await;
    running.fleet_synced().await;
    wait_until_at_rest(&running).await;
    // The probes go on.
    let writes = Match::any()
        .writes()
        .filter(|it| (it.resource(), it.subresource()) != ("federatedclusters", "status"));
    assert_eq!(proxies.map(|proxy| proxy.count(&writes)), [0; 3]);

    let outage = to_us.refuse_connections();
    all.wait_for(WEB, "/spec/replicas", [json!(6), json!(2)])
        .await;
    eu.kubelet().roll_out("shop").await;
    drop(outage);
    all.wait_for(WEB, "/spec/replicas", [json!(6), Value::Null])
        .await;

    host.request(
        "DELETE",
        WEB,
        Some(json!({"propagationPolicy": "Foreground"})),
    )
    .await
    .unwrap();
    all.wait_for(SETTINGS, "/kind", [Value::Null, Value::Null])
        .await;
    let is_clean = async || {
        host.get_opt(WEB).await.is_none()
            && host
                .list(&format!("{API}/federatedobjects"))
                .await
                .is_empty()
    };
    eventually("the source and the records to go", is_clean).await;
    assert_eq!(eu.get_opt(WEB).await, None);

    running.shutdown().await.unwrap();
    let running = all.start(false).await;
    all.wait_for(ROLE, "/rules", [reading.clone(), reading])
        .await;

    running.shutdown().await.unwrap();
    let _running = all.start(true).await;
    uninstalling_leaves_no_finalizer(&all).await;
}

async fn a_job_runs_once_in_each_member(all: &Federation, running: &Running) {
    let (host, [(eu, _), (us, _)]) = (&all.host, &all.members);
    host.apply(job()).await;
    all.wait_for(JOB, "/kind", [json!("Job"), json!("Job")])
        .await;
    let uid = eu.kubelet().complete_job("shop", "once").await["metadata"]["uid"].take();
    // As its time to live would.
    eu.request(
        "DELETE",
        JOB,
        Some(json!({"propagationPolicy": "Background"})),
    )
    .await
    .unwrap();
    wait_until_at_rest(running).await;
    assert_eq!(eu.get(JOB).await["metadata"]["uid"], uid);
    us.kubelet().complete_job("shop", "once").await;
    assert!(
        all.kubectl("wait job/once --for=condition=Complete --timeout=60s")
            .await
            .contains("condition met")
    );
    wait_until_at_rest(running).await;
    assert_eq!(host.get(JOB).await["status"]["succeeded"], 2);
    assert_eq!(eu.get_opt(JOB).await, None);
    host.request(
        "DELETE",
        JOB,
        Some(json!({"propagationPolicy": "Background"})),
    )
    .await
    .unwrap();
    all.wait_for(JOB, "/kind", [Value::Null, Value::Null]).await;
    eventually("the Job to go", async || host.get_opt(JOB).await.is_none()).await;
    wait_until_at_rest(running).await;
}

async fn only_the_node_ports_that_were_asked_for_are_copied(all: &Federation, running: &Running) {
    const SERVICES: &str = "/api/v1/namespaces/shop/services";
    let (host, [(eu, _), _]) = (&all.host, &all.members);
    let service = |name: &str, ports: Value| json!({"metadata": {"name": name}, "spec": {"type": "NodePort", "ports": ports}});
    let ports = json!([{"name": "a", "port": 80, "nodePort": 30001}, {"name": "b", "port": 81}]);
    let assigned =
        host.create(SERVICES, service("entry", ports)).await["spec"]["ports"][1]["nodePort"].take();
    eu.create(
        SERVICES,
        service("own", json!([{"port": 80, "nodePort": assigned}])),
    )
    .await;

    let path = format!("{SERVICES}/entry");
    host.apply(type_config("", "Service", json!({}))).await;
    host.patch(&path, json!({"metadata": {"labels": {POLICY: "p"}}}))
        .await;
    all.wait_for(
        &path,
        "/spec/ports/0/nodePort",
        [json!(30001), json!(30001)],
    )
    .await;

    wait_until_at_rest(running).await;
    let changed = json!([{"name": "a", "port": 80, "nodePort": 30001}, {"name": "b", "port": 81, "nodePort": 30002}]);
    host.patch(&path, json!({"spec": {"ports": changed}})).await;
    all.wait_for(
        &path,
        "/spec/ports/1/nodePort",
        [json!(30002), json!(30002)],
    )
    .await;

    host.delete(&path).await;
    eventually("the Service to go", async || {
        host.get_opt(&path).await.is_none()
    })
    .await;
    wait_until_at_rest(running).await;
}

async fn uninstalling_leaves_no_finalizer(all: &Federation) {
    all.host.apply(job()).await;
    all.wait_for(JOB, "/kind", [json!("Job"), json!("Job")])
        .await;
    all.kubectl("delete federatedclusters --all --timeout=60s")
        .await;
    all.kubectl("delete customresourcedefinitions --all --timeout=60s")
        .await;
    assert_eq!(
        all.kubectl("get customresourcedefinitions --output=name")
            .await,
        ""
    );
    for plane in [&all.host, &all.members[0].0, &all.members[1].0] {
        assert_eq!(plane.get(JOB).await["metadata"]["finalizers"], Value::Null);
    }
}
