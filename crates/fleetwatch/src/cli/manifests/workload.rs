//! The Deployment and its disruption budget.

use serde_json::{Value, json};

use super::{flags::MEMORY_REQUEST, plan::Manifests};

/// The manager's 25 s of grace, and time to send its last Events and release its Leases.
const GRACE_SECONDS: u32 = 40;

pub fn objects(plan: &Manifests) -> Vec<Value> {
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
    let mut objects = plan.objects.clone();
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

fn pod(plan: &Manifests, selector: &Value) -> Value {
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
    if !plan.mounts.is_empty() {
        let mounts = || plan.mounts.iter().zip((0..).map(|n| format!("files-{n}")));
        pod["volumes"] = mounts()
            .map(|(mount, volume)| mount.volume(&volume))
            .collect();
        pod["containers"][0]["volumeMounts"] = mounts()
            .map(|(mount, volume)| json!({"name": volume, "mountPath": mount.folder(), "readOnly": true}))
            .collect();
    }
    pod
}

fn container(plan: &Manifests) -> Value {
    let mut args = vec!["run".to_owned()];
    args.extend(plan.flags.to_arguments());
    let probe = |path: &str, period: u32, failures: u32| {
        let get = json!({"path": path, "port": "metrics"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    let ports = plan
        .ports
        .iter()
        .map(|(name, port)| json!({"name": name, "containerPort": port}));
    let mut container = json!({
        "name": plan.program,
        "image": plan.image,
        "args": args,
        "ports": ports.collect::<Vec<_>>(),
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
    if !plan.env.is_empty() {
        container["env"] = json!(plan.env);
    }
    container
}
