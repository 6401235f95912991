//! Custom resources, no two of them alike.

use std::collections::BTreeMap;

use bench_common::children::DEFAULTS;
use serde_json::{Value, json};

use super::{NAMESPACES, namespace, random::Random};

pub fn apps(count: usize, with_status: bool) -> impl Iterator<Item = Value> {
    let mut random = Random::new(1);
    (0..count).map(move |number| {
        let (name, namespace, port) = (
            random.workload_name(number),
            random.namespace(),
            random.number(3000..=9999),
        );
        let [env, settings]: [BTreeMap<_, _>; 2] = [(); 2].map(|()| {
            (0..random.number(3..=16))
                .map(|_| random.variable())
                .collect()
        });
        let env: Vec<_> = env
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let status =
            json!({"observedGeneration": 1, "endpoint": format!("{name}.{namespace}:{port}")});
        json!({
            "apiVersion": "bench.example.com/v1",
            "kind": "App",
            "metadata": {
                "name": name,
                "namespace": namespace,
                "labels": {"app.kubernetes.io/name": name, "team": random.word()},
                "annotations": {"example.com/commit": random.hex(40)},
            },
            "spec": {
                "image": random.image(&name),
                "replicas": random.number(1..=9),
                "port": port,
                "env": env,
                "settings": settings,
            },
            "status": with_status.then_some(status),
        })
    })
}

pub fn defaults() -> impl Iterator<Item = Value> {
    (0..NAMESPACES).map(|number| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": DEFAULTS, "namespace": namespace(number)},
            "data": {"LOG_LEVEL": "info", "TEAM": namespace(number)},
        })
    })
}
