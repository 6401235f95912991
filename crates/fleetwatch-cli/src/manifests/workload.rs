//! The Deployment, its disruption budget, and the extender's Service.

use serde_json::{Value, json};

use super::Plan;

pub const MEMORY_REQUEST: &str = "64Mi";
/// The manager's 25 s of grace, and time to send its last Events and release its Leases.
const GRACE_SECONDS: u32 = 40;

pub fn objects(plan: &Plan) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = plan.metadata(Some(&plan.namespace), name);
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let selector = json!({"matchLabels": plan.labels()});
    let strategy = if plan.uses_leases() {
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
    } else {
        // Without a Lease, the old pod has to end before the new one starts.
        json!({"type": "Recreate"})
    };
    let deployment = json!({
        "replicas": plan.args.replicas,
        "strategy": strategy,
        "selector": selector,
        "template": {"metadata": {"labels": plan.labels()}, "spec": pod(plan, &selector)},
    });
    let mut objects = Vec::new();
    if let Some((name, port)) = &plan.extender {
        // It has no selector, because the leader writes its EndpointSlice.
        objects.push(object(
            "v1",
            "Service",
            name,
            json!({"ports": [{"name": "extender", "port": port}]}),
        ));
    }
    objects.push(object("apps/v1", "Deployment", &plan.name, deployment));
    if plan.args.replicas > 1 {
        let budget = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector});
        objects.push(object(
            "policy/v1",
            "PodDisruptionBudget",
            &plan.name,
            budget,
        ));
    }
    objects
}

fn pod(plan: &Plan, selector: &Value) -> Value {
    let mut pod = json!({
        "serviceAccountName": plan.name,
        // Or else Services named like this program would set FLEETWATCH_* variables.
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        // The image names the user, since OpenShift refuses a pod that does.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container(plan)],
    });
    if plan.args.replicas > 1 {
        pod["topologySpreadConstraints"] = json!([{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        }]);
    }
    if !plan.args.mount.is_empty() {
        let mounts = || {
            plan.args
                .mount
                .iter()
                .zip((0..).map(|n| format!("files-{n}")))
        };
        pod["volumes"] = mounts()
            .map(|(mount, volume)| mount.volume(&volume))
            .collect();
        pod["containers"][0]["volumeMounts"] = mounts()
            .map(|(mount, volume)| json!({"name": volume, "mountPath": mount.folder(), "readOnly": true}))
            .collect();
    }
    pod
}

fn container(plan: &Plan) -> Value {
    let mut args = vec!["run".to_owned()];
    args.extend(
        plan.controllers
            .iter()
            .map(|controller| controller.name.to_owned()),
    );
    args.extend(plan.flags.to_arguments());
    let probe = |path: &str, period: u32, failures: u32| {
        let get = json!({"path": path, "port": "metrics"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    let metrics = json!({"name": "metrics", "containerPort": plan.probe_port});
    let mut container = json!({
        "name": "fleetwatch",
        "image": plan.image,
        "args": args,
        "ports": [metrics],
        // The port opens only once the API server has answered.
        "startupProbe": probe("/healthz", 2, 60),
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 5, 3),
        "resources": {
            "requests": {"cpu": "50m", "memory": MEMORY_REQUEST},
            "limits": {"memory": plan.args.memory_limit},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });
    if let Some((_, port)) = plan.extender {
        container["ports"] = json!([metrics, {"name": "extender", "containerPort": port}]);
        container["env"] = json!([{"name": "FLEETWATCH_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
    }
    container
}
