//! A pod's status, as a kubelet would write it.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{elements, random::Random};
use crate::api::text;

const EPOCH: usize = 1_760_000_000;
const MONTH: usize = 30 * 86_400;

pub fn status(
    random: &mut Random,
    spec: &Value,
    host_ip: &str,
    pod_ip: &str,
    finished: bool,
) -> Value {
    let start = EPOCH + random.number(0..=MONTH);
    let ready = start + random.number(10..=90);
    let conditions = [
        ("PodReadyToStartContainers", start + random.number(1..=4)),
        ("Initialized", start + random.number(0..=8)),
        ("Ready", ready),
        ("ContainersReady", ready),
        ("PodScheduled", start),
    ]
    .map(|(kind, at)| {
        let mut condition =
            json!({"type": kind, "status": "True", "observedGeneration": 1, "lastTransitionTime": time(at)});
        if finished && kind.contains("Ready") {
            (condition["status"], condition["reason"]) = ("False".into(), "PodCompleted".into());
        }
        condition
    });
    let mut statuses = |list: &str, finished: bool| -> Vec<Value> {
        elements(&spec[list])
            .map(|container| container_status(random, container, start, finished))
            .collect()
    };
    json!({
        "observedGeneration": 1,
        "phase": if finished { "Succeeded" } else { "Running" },
        "conditions": conditions,
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": pod_ip,
        "podIPs": [{"ip": pod_ip}],
        "startTime": time(start),
        "containerStatuses": statuses("containers", finished),
        "initContainerStatuses": statuses("initContainers", true),
    })
}

fn container_status(
    random: &mut Random,
    container: &Value,
    pod_start: usize,
    finished: bool,
) -> Value {
    let (id, started) = (container_id(random), pod_start + random.number(2..=10));
    let mut mounts = container["volumeMounts"].clone();
    for mount in mounts
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter(|mount| mount["readOnly"] == true)
    {
        mount["recursiveReadOnly"] = "Disabled".into();
    }
    let state = match finished {
        true => terminated(random, &id, started, 0, "Completed"),
        false => json!({"running": {"startedAt": time(started)}}),
    };
    let mut status = json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": image_id(text(&container["image"])),
        "containerID": id,
        "ready": !finished,
        "started": !finished,
        "restartCount": 0,
        "state": state,
        "volumeMounts": mounts,
        "resources": container["resources"],
        "allocatedResources": container["resources"]["requests"],
    });
    if !finished && random.percent(8) {
        let earlier = container_id(random);
        status["restartCount"] = random.number(1..=20).into();
        status["lastState"] = terminated(random, &earlier, started - 700, 137, "OOMKilled");
    }
    status
}

fn terminated(random: &mut Random, id: &str, started: usize, code: u8, reason: &str) -> Value {
    json!({"terminated": {
        "exitCode": code,
        "reason": reason,
        "containerID": id,
        "startedAt": time(started),
        "finishedAt": time(started + random.number(1..=600)),
    }})
}

fn container_id(random: &mut Random) -> String {
    format!("containerd://{}", random.hex(64))
}

/// The same image has the same digest in every pod.
fn image_id(image: &str) -> String {
    let seed = image.bytes().fold(0, |seed: u64, byte| {
        seed.wrapping_mul(131).wrapping_add(byte.into())
    });
    format!(
        "{}@sha256:{}",
        image.split(':').next().unwrap_or(image),
        Random::new(seed).hex(64)
    )
}

fn time(seconds: usize) -> String {
    Timestamp::from_second(seconds as i64)
        .unwrap_or_default()
        .to_string()
}
