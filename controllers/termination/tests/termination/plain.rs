//! The operator on plain Kubernetes, and the handler that it deploys there.

use fleetwatch::Manager;
use fleetwatch_testenv::{
    ControlPlane, Fault, FaultProxy, Match, NodeTemplate, Perturbation, audit, eventually,
    wait_until_at_rest,
};
use serde_json::{Value, json};

use crate::{
    mock::Mock,
    openshift::{CLUSTER_OPERATOR, OpenShift},
    support::{
        HANDLER, Program, daemon_set_path, is_evicted, node_path, operator, operator_account,
        operator_as, pod, try_handler, wait_until_marked,
    },
};

const IMAGE: &str = "--image=example.com/fleetwatch:1";

async fn pod_spec(plane: &ControlPlane, namespace: &str) -> Value {
    plane.get(&daemon_set_path(namespace)).await["spec"]["template"]["spec"].take()
}

fn rbac_path(plural: &str, namespace: &str) -> String {
    format!("/apis/rbac.authorization.k8s.io/v1/{plural}/{HANDLER}:{namespace}")
}

#[tokio::test]
async fn the_deployed_handler_drains_with_its_own_arguments_and_account() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("AWS").await);
    let (namespace, node) = (&plane.namespace("plain").await, "plain-spot");
    let flags = [
        IMAGE,
        "--platform=AWS",
        "--metadata-url",
        mock.url(),
        "--grace-period-seconds=9",
    ];
    let operator = Program::start(operator(plane, namespace, &flags).await).await;
    audit(&operator).await;
    assert_eq!(operator.errors(), [""; 0]);
    assert_eq!(
        plane
            .list(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"))
            .await
            .len(),
        0
    );
    let spec = pod_spec(plane, namespace).await;
    let container = &spec["containers"][0];
    assert_eq!(container["image"], "example.com/fleetwatch:1");
    assert!(spec["volumes"].is_null() && container["volumeMounts"].is_null());

    let account = spec["serviceAccountName"].as_str().unwrap();
    let may = async |verb: &str, resource: &str| {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{namespace}:{account}"),
            "resourceAttributes": {"verb": verb, "resource": resource},
        }});
        plane
            .create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
            .await["status"]["allowed"]
            == true
    };
    eventually("the role to take effect", async || {
        may("watch", "nodes").await
    })
    .await;
    for (verb, resource) in [
        ("delete", "nodes"),
        ("patch", "pods"),
        ("create", "pods"),
        ("list", "secrets"),
    ] {
        assert!(!may(verb, resource).await, "{verb} {resource}");
    }

    // As the kubelet would start it.
    let token_path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    let token = plane.create(&token_path, json!({"spec": {}})).await;
    let mut config = plane.config();
    config.auth_info.token = Some(token["status"]["token"].as_str().unwrap().into());
    let args = container["args"].to_string().replace("$(NODE_NAME)", node);
    let args: Vec<&str> = serde_json::from_str(&args).unwrap();
    assert_eq!(args[..2], ["run", "termination-handler"]);
    assert_eq!(
        container["env"][0]["valueFrom"]["fieldRef"]["fieldPath"],
        "spec.nodeName"
    );
    plane.kubelet().register_node(node).await;
    let workloads = &plane.namespace("workloads").await;
    plane.apply(pod(workloads, "app", node)).await;
    mock.give_notice();
    let handler = Program::start(
        try_handler(Manager::new("test").config(config), &mock, &args[2..]).unwrap(),
    )
    .await;

    wait_until_marked(plane, node).await;
    eventually("the eviction", async || {
        is_evicted(plane, workloads, "app").await
    })
    .await;
    assert_eq!(
        plane.get(&node_path(node)).await["spec"]["unschedulable"],
        true
    );
    let evicted = plane
        .get(&format!("/api/v1/namespaces/{workloads}/pods/app"))
        .await;
    assert_eq!(evicted["metadata"]["deletionGracePeriodSeconds"], 9);
    audit(&handler).await;
    assert_eq!(handler.errors(), [""; 0]);
}

#[tokio::test]
async fn the_handlers_get_their_clouds_poll_interval_and_the_operators_settings() {
    let plane = ControlPlane::shared().await;
    let namespace = &plane.namespace("settings").await;
    let all = "--poll-interval-seconds=0.5 --on-notice=cordon --grace-period-seconds=20 --notice-seconds=120 \
               --maintenance-lead-seconds=3600 --metadata-url=http://[::1]:1338";
    for (platform, flags, expected) in [
        ("--platform=AWS", "", "--poll-interval-seconds=5 --drain"),
        ("--platform=Azure", "", "--poll-interval-seconds=1 --drain"),
        (
            "--platform=GCP",
            "--drain",
            "--poll-interval-seconds=1 --drain",
        ),
        ("--platform=AWS", all, all),
        (
            "--platform=AWS",
            "--metadata-url=http://127.0.0.1/$(A)",
            "--poll-interval-seconds=5 --drain --metadata-url=http://127.0.0.1/$$(A)",
        ),
    ] {
        let flags: Vec<_> = flags.split_whitespace().chain([IMAGE, platform]).collect();
        let program = Program::start(operator(plane, namespace, &flags).await).await;
        wait_until_at_rest(&program).await;
        let own = [
            "run",
            "termination-handler",
            platform,
            "--node-name=$(NODE_NAME)",
        ];
        let expected: Value = own.into_iter().chain(expected.split(' ')).collect();
        assert_eq!(
            pod_spec(plane, namespace).await["containers"][0]["args"],
            expected
        );
    }
}

#[tokio::test]
async fn handlers_run_on_nodes_with_any_spot_label_unless_flags_choose_others() {
    let plane = &ControlPlane::builder()
        .controller_manager(["daemonset"])
        .start()
        .await
        .unwrap();
    for (name, key, value) in [
        ("aks", "kubernetes.azure.com/scalesetpriority", "spot"),
        ("eks", "eks.amazonaws.com/capacityType", "SPOT"),
        ("gke", "cloud.google.com/gke-spot", "true"),
        ("karpenter", "karpenter.sh/capacity-type", "spot"),
        ("on-demand", "karpenter.sh/capacity-type", "on-demand"),
        ("preemptible", "cloud.google.com/gke-preemptible", "true"),
    ] {
        let node = NodeTemplate::new(name)
            .label(key, value)
            .label("pool", name)
            .label("initial", &name[..1]);
        plane.kubelet().register_node(node).await;
    }
    for (flags, expected) in [
        ("--platform=AWS", "eks karpenter"),
        ("--platform=gcp", "gke karpenter preemptible"),
        ("--platform=Azure", "aks karpenter"),
        (
            "--platform=AWS --node-selector=pool=gke --node-selector=initial=g",
            "gke",
        ),
        (
            "--platform=AWS --node-selector-term=pool=aks --node-selector-term=pool=on-demand,initial=o",
            "aks on-demand",
        ),
        (
            "--platform=AWS --node-selector=initial=a --node-selector-term=pool=aks --node-selector-term=pool=eks",
            "aks",
        ),
    ] {
        let namespace = &plane.namespace("selector").await;
        let flags: Vec<_> = flags.split(' ').chain([IMAGE]).collect();
        let program = Program::start(operator(plane, namespace, &flags).await).await;
        wait_until_at_rest(&program).await;
        let count = expected.split(' ').count();
        eventually(format!("handlers on {expected}"), async || {
            let pods = plane
                .list(&format!("/api/v1/namespaces/{namespace}/pods"))
                .await;
            let node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                        /nodeSelectorTerms/0/matchFields/0/values/0";
            let mut nodes: Vec<_> = pods
                .iter()
                .filter_map(|pod| pod.pointer(node)?.as_str())
                .collect();
            nodes.sort_unstable();
            let desired =
                plane.get(&daemon_set_path(namespace)).await["status"]["desiredNumberScheduled"]
                    .take();
            if nodes.join(" ") == expected && desired == count {
                Ok(())
            } else {
                Err(format!("{nodes:?} of {desired}"))
            }
        })
        .await;
        assert_eq!(
            pod_spec(plane, namespace).await["nodeSelector"]["kubernetes.io/os"],
            "linux"
        );
    }
}

#[tokio::test]
async fn the_pods_are_admitted_where_system_priorities_need_a_quota_as_on_gke() {
    let scope =
        json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
        }}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, admission.to_string()).unwrap();
    let flag = format!("--admission-control-config-file={}", file.path().display());
    let plane = &ControlPlane::builder()
        .api_server_flag(flag)
        .start()
        .await
        .unwrap();
    let namespace = &plane.namespace("gke").await;
    let program =
        Program::start(operator(plane, namespace, &[IMAGE, "--platform=GCP"]).await).await;
    audit(&program).await;

    let pod = json!({"metadata": {"name": "handler"}, "spec": pod_spec(plane, namespace).await});
    let start_in = async |namespace: &str| {
        plane
            .request(
                "POST",
                &format!("/api/v1/namespaces/{namespace}/pods"),
                Some(pod.clone()),
            )
            .await
    };
    eventually("the pod to be admitted", async || start_in(namespace).await).await;
    let refusal = start_in(&plane.namespace("no-quota").await)
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("insufficient quota"), "{refusal}");
}

#[tokio::test]
async fn no_rights_are_bound_to_an_account_that_could_not_be_applied() {
    let plane = ControlPlane::shared().await;
    let (namespace, flags) = (&plane.namespace("unbound").await, [IMAGE, "--platform=AWS"]);
    let (account, proxy) = (
        operator_account(plane, namespace, &flags).await,
        FaultProxy::start(plane).unwrap(),
    );
    let refusal = proxy.inject(Match::write("serviceaccounts"), Fault::status(403));
    let program = Program::start(operator_as(&account, proxy.config(), namespace, &flags)).await;
    program.fails_with("ServiceAccount").await;
    let binding = rbac_path("clusterrolebindings", namespace);
    assert!(
        plane.get_opt(&binding).await.is_none()
            && plane.get_opt(&daemon_set_path(namespace)).await.is_some()
    );
    drop(refusal);
    eventually("the binding", async || plane.get_opt(&binding).await).await;
}

#[tokio::test]
async fn without_a_platform_it_asks_for_the_flag() {
    let plane = ControlPlane::shared().await;
    let program =
        Program::start(operator(plane, &plane.namespace("nowhere").await, &[IMAGE]).await).await;
    program
        .fails_with("the cluster has no Infrastructure named cluster; name it with --platform")
        .await;
}

#[tokio::test]
async fn openshifts_own_daemon_set_and_account_are_left_alone() {
    let cluster = OpenShift::on("AWS").await;
    drop(cluster.install(cluster.config()).await);
    let (account, proxy) = (
        operator_account(&cluster, &cluster.namespace, &[IMAGE]).await,
        FaultProxy::start(&cluster).unwrap(),
    );
    let program = Program::start(operator_as(
        &account,
        proxy.config(),
        &cluster.namespace,
        &[IMAGE],
    ))
    .await;
    wait_until_at_rest(&program).await;
    assert_eq!(proxy.count(Match::any().writes()), 0);
    program
        .fails_with("runs OpenShift's own handler; choose another namespace with --namespace")
        .await;

    cluster.delete(&cluster.daemon_set()).await;
    wait_until_at_rest(&program).await;
    assert_eq!(
        pod_spec(&cluster, &cluster.namespace).await["containers"][0]["args"][0],
        "run"
    );
}

#[tokio::test]
async fn the_plain_install_leaves_openshifts_cluster_operator_alone() {
    let cluster = OpenShift::on("GCP").await;
    drop(cluster.install(cluster.config()).await);
    let (before, namespace) = (
        cluster.get(CLUSTER_OPERATOR).await,
        &cluster.namespace("spot").await,
    );
    let (account, proxy) = (
        operator_account(&cluster, namespace, &[IMAGE]).await,
        FaultProxy::start(&cluster).unwrap(),
    );
    let program = Program::start(operator_as(&account, proxy.config(), namespace, &[IMAGE])).await;
    wait_until_at_rest(&program).await;
    assert_eq!(
        pod_spec(&cluster, namespace).await["containers"][0]["args"][2],
        "--platform=GCP"
    );
    assert_eq!(cluster.get(CLUSTER_OPERATOR).await, before);
    assert_eq!(proxy.count(Match::any().resource("clusteroperators")), 0);

    // The operator holds the handler's rights only because it could not grant them otherwise.
    let handlers = [
        "create events",
        "create pods/eviction",
        "delete pods",
        "list nodes",
        "list pods",
        "patch events",
        "patch nodes",
        "patch nodes/status",
        "watch nodes",
        "watch pods",
    ];
    assert_eq!(account.unused_rights(&proxy.requests()), handlers);
}

#[tokio::test]
async fn every_object_is_restored_after_crashes_and_late_or_missed_events() {
    let plane = ControlPlane::shared().await;
    let namespace = &plane.namespace("restored").await;
    let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{HANDLER}");
    let deleted = [
        daemon_set_path(namespace),
        account,
        rbac_path("clusterrolebindings", namespace),
    ];
    let role = rbac_path("clusterroles", namespace);
    let flags = [IMAGE, "--platform=GCP"];
    let identity = operator_account(plane, namespace, &flags).await;
    Perturbation::new(plane, |config| {
        operator_as(&identity, config, namespace, &flags)
    })
    .max_crashes(4)
    .run(async |trial| {
        let rules = trial.get(&role).await["rules"].take();
        trial
            .patch(
                &role,
                json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}),
            )
            .await;
        for path in &deleted {
            trial.delete(path).await;
        }
        trial.settle().await;
        assert_eq!(trial.get(&role).await["rules"], rules);
        for path in &deleted {
            assert!(trial.get_opt(path).await.is_some(), "{path}");
        }
    })
    .await;
}
