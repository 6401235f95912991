//! The metrics of members, their caches and their requests. The home cluster has no `cluster` label.

use http::StatusCode;

use super::samples::{Samples, families};
use crate::{Cluster, InformerStatus, context::runtime::Runtime};

families! {
    REQUESTS: COUNTER "rest_client_requests_total" [cluster, code, host, method] "Requests to an API server.";
    LATENCY: HISTOGRAM "rest_client_request_duration_seconds" [host, verb]
        "How long the home cluster's API server took to begin its answers.";

    SYNCED: GAUGE "fleetwatch_cache_synced" [cluster, api_version, kind]
        "1 if every informer of the kind holds a complete snapshot.";
    STALE: GAUGE "fleetwatch_cache_stale_seconds" [cluster, api_version, kind]
        "The longest that a synced informer of the kind has now been without a working watch.";
    OBJECTS: GAUGE "fleetwatch_cache_objects" [cluster, api_version, kind] "Objects in the cache.";
    BYTES: GAUGE "fleetwatch_cache_bytes" [cluster, api_version, kind] "The size of those objects as stored.";
    RELISTS: COUNTER "fleetwatch_cache_relists_total" [cluster, api_version, kind]
        "Complete lists that informers loaded after their first.";
    WAKES: COUNTER "fleetwatch_cache_wakes_total" [cluster, api_version, kind]
        "Times that a change was passed to a key or subscriber that depends on it.";

    DECODED: GAUGE "fleetwatch_decoded_bytes" [] "The estimated size of the values that are kept decoded.";

    CONNECTED: GAUGE "fleetwatch_member_connected" [cluster] "1 once the member has accepted credentials.";
    HEALTHY: GAUGE "fleetwatch_member_healthy" [cluster]
        "1 if the member's latest credentials work and all its caches are synced and current.";
    PROVIDERS: GAUGE "fleetwatch_failing_providers" [] "Providers of members that report an error.";
}

pub(super) fn measure(runtime: &Runtime, samples: &mut Samples) {
    let Runtime { home, fleet, .. } = runtime;
    measure_cluster(home, &home.informers(), samples);
    samples.put(DECODED, &[], fleet.connector().shared.pools.spent() as f64);
    samples.put(PROVIDERS, &[], fleet.provider_errors().len() as f64);
    for member in fleet.members() {
        samples.put(CONNECTED, &[member.name.as_str()], member.connected.into());
        samples.put(HEALTHY, &[member.name.as_str()], member.is_healthy().into());
        if let Ok(cluster) = fleet.get(&member.name) {
            measure_cluster(&cluster, &member.informers, samples);
        }
    }
}

fn measure_cluster(cluster: &Cluster, informers: &[InformerStatus], samples: &mut Samples) {
    let (name, host, requests) = (
        cluster.name().as_str(),
        cluster.client().host(),
        cluster.client().requests(),
    );
    for ((method, status), count) in &requests.counts {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        samples.put(
            REQUESTS,
            &[name, code, &host, method.as_str()],
            *count as f64,
        );
    }
    for (method, latency) in &requests.latencies {
        samples.put_histogram(LATENCY, &[&host, method.as_str()], latency);
    }
    for activity in cluster.cache().activity() {
        let informers: Vec<_> = informers
            .iter()
            .filter(|informer| informer.kind == activity.kind)
            .collect();
        if informers.is_empty() {
            continue;
        }
        let labels = &[name, activity.kind.api_version(), activity.kind.name()];
        let stale_for = informers
            .iter()
            .filter_map(|informer| informer.stale_for)
            .max();
        samples.put(
            SYNCED,
            labels,
            informers.iter().all(|informer| informer.synced).into(),
        );
        samples.put(STALE, labels, stale_for.unwrap_or_default().as_secs_f64());
        samples.put(
            OBJECTS,
            labels,
            informers
                .iter()
                .map(|informer| informer.objects as f64)
                .sum(),
        );
        samples.put(
            BYTES,
            labels,
            informers.iter().map(|informer| informer.bytes as f64).sum(),
        );
        samples.put(RELISTS, labels, activity.relists as f64);
        samples.put(WAKES, labels, activity.wakes as f64);
    }
}
