//! `fleetwatch manifests`.

use fleetwatch_testenv::{ControlPlane, eventually};
use serde_json::{Value, json};

use crate::{deployed::Deployed, mistakes::assert_complains, process::fleetwatch, usage::stdout};

async fn restricted_namespace(plane: &ControlPlane) -> String {
    let metadata = json!({"generateName": "restricted-", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    plane
        .create("/api/v1/namespaces", json!({"metadata": metadata}))
        .await["metadata"]["name"]
        .as_str()
        .unwrap()
        .into()
}

#[tokio::test]
async fn every_layout_applies_strictly_is_admitted_as_restricted_and_has_arguments_that_parse() {
    let plane = ControlPlane::shared().await;
    for layout in [
        "nic-policy",
        "termination termination-handler --platform GCP --image example.com/fleetwatch:1",
        "termination --platform AWS --on-notice evict --node-selector-term a=b,c=d --metadata-url http://127.0.0.1:1",
        "termination --image example.com/fleetwatch:1 --mount configmap/a.b --images-json /etc/fleetwatch/a.b/images.json",
        "topology --replicas 2 --retry-period 1s --resource-weight cpu=3 --name no",
        "federation --replicas 3 --shard --memory-limit 1e9",
        "federation propagation --failover-after 5m --leader-elect",
        "nic-policy --members-from secrets,cluster-api,cluster-profiles,federated-clusters --permit proxy",
        "nic-policy --members-from contexts --mount secret/fleet --kubeconfig /etc/fleetwatch/fleet/config",
        "nic-policy termination topology federation --leader-elect",
    ] {
        let namespace = restricted_namespace(plane).await;
        let deployed = Deployed::apply(plane, &format!("{layout} --namespace {namespace}")).await;
        assert!(!deployed.kinds().contains(&"Namespace"), "{layout}");
        let rules: Value = deployed
            .0
            .iter()
            .map(|object| object["rules"].clone())
            .collect();
        assert!(!rules.to_string().contains('*'), "{layout}: {rules}");

        let (pods, mut pod) = (
            format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"),
            deployed.pod().clone(),
        );
        plane
            .create(&pods, json!({"metadata": {"name": "pod"}, "spec": pod}))
            .await;
        pod["securityContext"].take();
        let refusal = plane
            .request(
                "POST",
                &pods,
                Some(json!({"metadata": {"name": "pod"}, "spec": pod})),
            )
            .await;
        assert!(
            refusal
                .unwrap_err()
                .to_string()
                .contains("violates PodSecurity")
        );

        // A command line that does not parse ends with 2. These get as far as their first missing file.
        let output = deployed.command().output().await.unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1)
                && ["no-such-kubeconfig", "/etc/fleetwatch/"]
                    .iter()
                    .any(|file| complaint.contains(file)),
            "{layout}: {complaint}"
        );
    }
}

async fn printed(arguments: &str) -> Deployed {
    let yaml = stdout(fleetwatch(&["manifests"]).args(arguments.split_whitespace())).await;
    Deployed(serde_saphyr::from_multiple(&yaml).unwrap())
}

#[tokio::test]
async fn one_replica_is_recreated_and_more_elect_a_leader_under_a_lease_of_their_own() {
    let (one, two) = (
        printed("nic-policy").await,
        printed("nic-policy --replicas 2").await,
    );
    let common = [
        "--listen=0.0.0.0:8080",
        "--namespace=nvidia-network-operator",
    ];
    assert_eq!(one.args(), [&["run", "nic-policy"], &common[..]].concat());
    let elected = [
        "run",
        "nic-policy",
        "--leader-elect",
        "--lease-name=fleetwatch-nic-policy",
    ];
    assert_eq!(two.args(), [&elected, &common[..]].concat());
    let strategy =
        |deployed: &Deployed| deployed.the("Deployment")["spec"]["strategy"]["type"].clone();
    assert_eq!(
        [strategy(&one), strategy(&two)],
        ["Recreate", "RollingUpdate"]
    );
    let has_leases = |deployed: &Deployed, kind| deployed.the(kind).to_string().contains("leases");
    assert!(
        has_leases(&two, "Role") && !has_leases(&two, "ClusterRole") && !has_leases(&one, "Role")
    );
    let added: Vec<_> = two
        .kinds()
        .into_iter()
        .filter(|kind| !one.kinds().contains(kind))
        .collect();
    assert_eq!(added, ["FlowSchema", "PodDisruptionBudget"]);
}

#[tokio::test]
async fn the_server_gives_the_leases_of_replicas_the_priority_of_elections() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("priority").await;
    let deployed = Deployed::apply(
        plane,
        &format!("nic-policy --replicas 2 --namespace {namespace}"),
    )
    .await;
    let mut config = plane.config();
    config.auth_info.token = Some(deployed.token(plane).await.into());
    let client = fleetwatch::kube::Client::try_from(config).unwrap();
    let level_of = async |request: http::request::Builder| {
        let response = client
            .send(request.body(Vec::new().into()).unwrap())
            .await
            .unwrap();
        response.headers()["x-kubernetes-pf-prioritylevel-uid"]
            .to_str()
            .unwrap()
            .to_owned()
    };
    let uid_of = async |level: &str| {
        let path =
            format!("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/{level}");
        plane.get(&path).await["metadata"]["uid"].clone()
    };

    let lease =
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/fleetwatch-nic-policy");
    let elections = uid_of("leader-election").await;
    eventually("the priority of a renewal", async || {
        elections == level_of(http::Request::put(&lease)).await
    })
    .await;
    assert_eq!(
        uid_of("workload-low").await,
        level_of(http::Request::get("/api/v1/nodes")).await
    );
}

#[tokio::test]
async fn the_termination_handlers_settings_reach_its_operator() {
    let deployed =
        printed("termination --poll-interval-seconds 2 --node-selector-term a=b,c=d --drain").await;
    for argument in [
        "--poll-interval-seconds=2",
        "--node-selector-term=a=b,c=d",
        "--drain",
    ] {
        assert!(
            deployed.args().contains(&argument.into()),
            "{:?}",
            deployed.args()
        );
    }
}

#[tokio::test]
async fn the_usual_namespace_is_printed_and_is_privileged_only_where_host_pods_will_run() {
    for (arguments, name, level) in [
        ("nic-policy", "nvidia-network-operator", json!("privileged")),
        (
            "nic-policy --members-from secrets",
            "nvidia-network-operator",
            json!(null),
        ),
        (
            "nic-policy --members-from secrets --for-member",
            "nvidia-network-operator",
            json!("privileged"),
        ),
        ("termination", "openshift-machine-api", json!("privileged")),
        ("topology", "fleetwatch-system", json!(null)),
    ] {
        let metadata = printed(arguments).await.the("Namespace")["metadata"].clone();
        assert_eq!(metadata["name"], name);
        assert_eq!(
            metadata["labels"]["pod-security.kubernetes.io/enforce"], level,
            "{arguments}"
        );
    }
    // It would make the member unjoinable.
    assert_eq!(
        printed("federation --for-member").await.kinds(),
        ["ServiceAccount", "ClusterRole", "ClusterRoleBinding"]
    );
}

#[tokio::test]
async fn the_printed_roles_are_the_declared_rights() {
    use fleetwatch_federation::{member_rights, minting_rights};
    let identify = fleetwatch::Grant::new("", &["namespaces"], &["get"]).named(&["kube-system"]);
    for (arguments, declared) in [
        ("nic-policy", fleetwatch_nic_policy::rights("ns")),
        ("federation", fleetwatch_federation::rights("ns")),
        (
            "federation --for-member --use-service-account",
            [vec![identify], member_rights("ns"), minting_rights("ns")].concat(),
        ),
    ] {
        let mut found = Vec::new();
        for role in printed(&format!("{arguments} -n ns")).await.0 {
            let rules = role["rules"].as_array().into_iter().flatten();
            found.extend(rules.map(|rule| json!([role["metadata"]["namespace"], rule])));
        }
        let declared: Vec<_> = declared
            .iter()
            .map(|grant| json!([grant.namespace(), grant.rule()]))
            .collect();
        assert!(
            found.len() == declared.len() && declared.iter().all(|it| found.contains(it)),
            "{found:?}"
        );
    }
}

#[tokio::test]
async fn what_no_pod_could_run_gets_one_line() {
    for (arguments, expected) in [
        (
            "termination-handler",
            "use `fleetwatch manifests termination`",
        ),
        (
            "termination --node-name a",
            "--node-name cannot be chosen here",
        ),
        ("termination --platform VSphere", "VSphere"),
        (
            "termination --images-json images.json",
            "--images-json images.json would not be in the pod",
        ),
        ("nic-policy federation", "choose one with --namespace"),
        ("nic-policy -n My_Space", "\"My_Space\""),
        (
            "nic-policy --listen 127.0.0.1:8080",
            "could not be reached in a pod",
        ),
        (
            "nic-policy --lease-name a",
            "--lease-name needs --leader-elect",
        ),
        ("nic-policy --for-member", "needs a fleet"),
        ("nic-policy --members-from contexts", "needs a --kubeconfig"),
        (
            "nic-policy --mount secret/a,configmap/a",
            "two mounts would share /etc/fleetwatch/a",
        ),
        (
            "topology --members-from secrets",
            "topology serves one cluster",
        ),
        ("topology --listen 0.0.0.0:8888", "both use port 8888"),
        ("federation --worker-count 0", "--worker-count"),
        ("propagation", "gets its members from federation"),
    ] {
        assert_complains(
            &[vec!["manifests"], arguments.split(' ').collect()].concat(),
            expected,
        )
        .await;
    }
}
