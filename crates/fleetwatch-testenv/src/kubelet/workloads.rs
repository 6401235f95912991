//! Reports the progress of workloads, as their controllers would. No pod is made.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::Kubelet;
use crate::rest::elements;

/// How far the rollout of a Deployment, a StatefulSet or a DaemonSet has got.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rollout {
    desired: u32,
    updated: u32,
    ready: u32,
}

impl Rollout {
    /// This many pods, all up to date and ready.
    pub fn complete(pods: u32) -> Self {
        Self {
            desired: pods,
            updated: pods,
            ready: pods,
        }
    }

    /// Only this many pods have the current template.
    pub fn updated(self, updated: u32) -> Self {
        Self { updated, ..self }
    }

    /// Only this many pods are ready and available.
    pub fn ready(self, ready: u32) -> Self {
        Self { ready, ..self }
    }

    fn is_complete(self) -> bool {
        self.updated >= self.desired && self.ready >= self.desired
    }

    fn unavailable(self) -> u32 {
        self.desired.saturating_sub(self.ready)
    }
}

/// Workloads.
impl Kubelet<'_> {
    /// Finishes the rollout of every Deployment and StatefulSet in a namespace, and lets its Jobs succeed.
    /// What is paused, suspended, finished or being deleted stays as it is, and so do the pods that a
    /// StatefulSet's `partition` or `OnDelete` holds back.
    pub async fn roll_out(self, namespace: &str) {
        // A list in a misspelt namespace would only be empty.
        self.plane
            .get(&format!("/api/v1/namespaces/{namespace}"))
            .await;
        for (group, plural) in [
            ("apps", "deployments"),
            ("apps", "statefulsets"),
            ("batch", "jobs"),
        ] {
            for workload in self
                .plane
                .list(&format!("/apis/{group}/v1/namespaces/{namespace}/{plural}"))
                .await
            {
                let (spec, name) = (
                    &workload["spec"],
                    workload["metadata"]["name"].as_str().unwrap_or_default(),
                );
                let is_going = !workload["metadata"]["deletionTimestamp"].is_null();
                if is_going || spec["paused"] == true || spec["suspend"] == true {
                    continue;
                }
                let complete = Rollout::complete(count(&spec["replicas"]));
                match plural {
                    "deployments" => self.set_deployment_rollout(namespace, name, complete).await,
                    "statefulsets" => {
                        self.set_stateful_set_rollout(
                            namespace,
                            name,
                            complete.updated(updatable(&workload)),
                        )
                        .await
                    }
                    _ if has_finished(&workload) => continue,
                    _ => self.complete_job(namespace, name).await,
                };
            }
        }
    }

    /// Reports a rollout of a Deployment's current generation.
    pub async fn set_deployment_rollout(
        self,
        namespace: &str,
        name: &str,
        rollout: Rollout,
    ) -> Value {
        let available = if rollout.unavailable() == 0 {
            ("Available", true, "MinimumReplicasAvailable")
        } else {
            ("Available", false, "MinimumReplicasUnavailable")
        };
        let progress = if rollout.is_complete() {
            "NewReplicaSetAvailable"
        } else {
            "ReplicaSetUpdated"
        };
        self.update(&status_path("apps", namespace, "deployments", name), |deployment| {
            json!({ "status": {
                "observedGeneration": deployment["metadata"]["generation"],
                "replicas": rollout.desired,
                "updatedReplicas": rollout.updated,
                "readyReplicas": rollout.ready,
                "availableReplicas": rollout.ready,
                "unavailableReplicas": rollout.unavailable(),
                "conditions": self.conditions(deployment, &[available, ("Progressing", true, progress)]),
            }})
        })
        .await
    }

    /// Reports a rollout of a StatefulSet's current template.
    pub async fn set_stateful_set_rollout(
        self,
        namespace: &str,
        name: &str,
        rollout: Rollout,
    ) -> Value {
        self.update(
            &status_path("apps", namespace, "statefulsets", name),
            |set| {
                let (generation, is_updated) = (
                    &set["metadata"]["generation"],
                    rollout.updated >= rollout.desired,
                );
                let revision = revision_of(set);
                let earlier = set["status"]["currentRevision"]
                    .as_str()
                    .filter(|_| !is_updated);
                let current = earlier.unwrap_or(&revision);
                let current_replicas = if current == revision {
                    rollout.updated
                } else {
                    rollout.desired - rollout.updated
                };
                json!({ "status": {
                    "observedGeneration": generation,
                    "replicas": rollout.desired,
                    "currentReplicas": current_replicas,
                    "updatedReplicas": rollout.updated,
                    "readyReplicas": rollout.ready,
                    "availableReplicas": rollout.ready,
                    "currentRevision": current,
                    "updateRevision": revision,
                }})
            },
        )
        .await
    }

    /// Reports a rollout of a DaemonSet's current generation.
    pub async fn set_daemon_set_rollout(
        self,
        namespace: &str,
        name: &str,
        rollout: Rollout,
    ) -> Value {
        self.update(&status_path("apps", namespace, "daemonsets", name), |set| {
            json!({ "status": {
                "observedGeneration": set["metadata"]["generation"],
                "desiredNumberScheduled": rollout.desired,
                "currentNumberScheduled": rollout.desired,
                "updatedNumberScheduled": rollout.updated,
                "numberReady": rollout.ready,
                "numberAvailable": rollout.ready,
                "numberUnavailable": rollout.unavailable(),
                "numberMisscheduled": 0,
            }})
        })
        .await
    }

    /// Reports that a Job has all its completions.
    pub async fn complete_job(self, namespace: &str, name: &str) -> Value {
        self.update(&status_path("batch", namespace, "jobs", name), |job| {
            let completions = count(&job["spec"]["completions"]);
            let mut status = self.finished(
                job,
                ["SuccessCriteriaMet", "Complete"],
                "CompletionsReached",
            );
            (status["succeeded"], status["completionTime"]) =
                (completions.into(), self.now().into());
            if job["spec"]["completionMode"] == "Indexed" && completions > 0 {
                let last = completions - 1;
                status["completedIndexes"] = if last == 0 {
                    "0".into()
                } else {
                    format!("0-{last}").into()
                };
            }
            json!({ "status": status })
        })
        .await
    }

    /// Reports that a Job has failed more often than its `backoffLimit` allows.
    pub async fn fail_job(self, namespace: &str, name: &str) -> Value {
        self.update(&status_path("batch", namespace, "jobs", name), |job| {
            let mut status =
                self.finished(job, ["FailureTarget", "Failed"], "BackoffLimitExceeded");
            status["failed"] = count(&job["spec"]["backoffLimit"])
                .saturating_add(1)
                .min(i32::MAX as u32)
                .into();
            json!({ "status": status })
        })
        .await
    }

    fn finished(self, job: &Value, types: [&str; 2], reason: &str) -> Value {
        json!({
            "startTime": job["status"]["startTime"].as_str().map_or_else(|| self.now(), String::from),
            "active": null,
            "ready": 0,
            "conditions": self.conditions(job, &types.map(|type_| (type_, true, reason))),
        })
    }

    /// A condition whose status stays keeps its transition time.
    fn conditions(self, workload: &Value, wanted: &[(&str, bool, &str)]) -> Vec<Value> {
        let condition = |&(type_, holds, reason): &(&str, bool, &str)| {
            let status = if holds { "True" } else { "False" };
            let same = elements(&workload["status"]["conditions"])
                .find(|it| it["type"] == type_ && it["status"] == status);
            let since =
                same.map_or_else(|| self.now().into(), |it| it["lastTransitionTime"].clone());
            json!({ "type": type_, "status": status, "reason": reason, "lastTransitionTime": since })
        };
        wanted.iter().map(condition).collect()
    }
}

fn status_path(group: &str, namespace: &str, plural: &str, name: &str) -> String {
    format!("/apis/{group}/v1/namespaces/{namespace}/{plural}/{name}/status")
}

/// Only another template makes another revision.
fn revision_of(set: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    set["spec"]["template"].hash(&mut hasher);
    let name = set["metadata"]["name"].as_str().unwrap_or_default();
    format!("{name}-{:08x}", hasher.finish() as u32)
}

/// How many pods of a StatefulSet its strategy lets have the current template.
fn updatable(set: &Value) -> u32 {
    let (replicas, strategy) = (
        count(&set["spec"]["replicas"]),
        &set["spec"]["updateStrategy"],
    );
    let current = &set["status"]["currentRevision"];
    if current.is_null() || *current == revision_of(set) {
        return replicas;
    }
    match &strategy["rollingUpdate"]["partition"] {
        _ if strategy["type"] == "OnDelete" => 0,
        Value::Null => replicas,
        partition => replicas.saturating_sub(count(partition)),
    }
}

fn count(field: &Value) -> u32 {
    field
        .as_u64()
        .and_then(|count| count.try_into().ok())
        .unwrap_or(1)
}

fn has_finished(job: &Value) -> bool {
    elements(&job["status"]["conditions"])
        .any(|it| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True")
}
