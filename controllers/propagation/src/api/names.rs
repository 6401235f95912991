//! The labels, annotations and finalizers. They are a format: see `docs/stored-formats.md`.

/// What begins with one of these is addressed to the federation, and does not reach a member.
pub const PREFIXES: [&str; 3] = [
    "kubeadmiral.io/",
    "internal.kubeadmiral.io/",
    "propagation.fleetwatch.dev/",
];

pub const POLICY: &str = "kubeadmiral.io/propagation-policy-name";
pub const CLUSTER_POLICY: &str = "kubeadmiral.io/cluster-propagation-policy-name";
pub const OVERRIDES: &str = "kubeadmiral.io/override-policy-name";
pub const CLUSTER_OVERRIDES: &str = "kubeadmiral.io/cluster-override-policy-name";

pub const SOURCE_LABELS: [&str; 4] = [POLICY, CLUSTER_POLICY, OVERRIDES, CLUSTER_OVERRIDES];

pub const MODE: &str = "kubeadmiral.io/scheduling-mode";
pub const STICKY: &str = "kubeadmiral.io/sticky-cluster";
pub const PLACEMENTS: &str = "kubeadmiral.io/placements";
pub const SELECTOR: &str = "kubeadmiral.io/clusterSelector";
pub const AFFINITY: &str = "kubeadmiral.io/affinity";
pub const TOLERATIONS: &str = "kubeadmiral.io/tolerations";
pub const MAX_CLUSTERS: &str = "kubeadmiral.io/maxClusters";
pub const MIGRATION: &str = "kubeadmiral.io/migration-configuration";
pub const NO_SCHEDULING: &str = "kubeadmiral.io/no-scheduling";
pub const DRY_RUN: &str = "kubeadmiral.io/dry-run";
pub const NOT_FEDERATED: &str = "kubeadmiral.io/no-federated-resource";
pub const RETAIN_REPLICAS: &str = "kubeadmiral.io/retain-replicas";
pub const CONFLICTS: &str = "kubeadmiral.io/conflict-resolution";
pub const ADOPT_IN: &str = "kubeadmiral.io/clusters-to-adopt";
pub const ORPHAN: &str = "kubeadmiral.io/orphan";
pub const FOLLOWERS: &str = "kubeadmiral.io/followers";
pub const NO_FOLLOWING: &str = "kubeadmiral.io/disable-following";

/// The annotations whose change places a source anew.
pub const SCHEDULING: [&str; 8] = [
    MODE,
    STICKY,
    PLACEMENTS,
    SELECTOR,
    AFFINITY,
    TOLERATIONS,
    MAX_CLUSTERS,
    MIGRATION,
];
pub const OTHER_ANNOTATIONS: [&str; 9] = [
    NO_SCHEDULING,
    DRY_RUN,
    NOT_FEDERATED,
    RETAIN_REPLICAS,
    CONFLICTS,
    ADOPT_IN,
    ORPHAN,
    FOLLOWERS,
    NO_FOLLOWING,
];

/// On a copy.
pub const MANAGED: &str = "kubeadmiral.io/managed";
pub const ADOPTED: &str = "kubeadmiral.io/adopted";
pub const ORPHANED: &str = "propagation.fleetwatch.dev/orphaned";
/// On a FederatedCluster: since when it has not been ready.
pub const DOWN_SINCE: &str = "propagation.fleetwatch.dev/down-since";
/// On a type config: what of it has no effect.
pub const IGNORED: &str = "propagation.fleetwatch.dev/ignored";
/// On a record.
pub const STATE: &str = "propagation.fleetwatch.dev/state";
/// Among the collected fields of a member, under shards.
pub const SUMMARY: &str = "propagation.fleetwatch.dev/summary";

pub const SOURCE_FINALIZER: &str = "kubeadmiral.io/federate-controller";
pub const RECORD_FINALIZER: &str = "kubeadmiral.io/sync-controller";
pub const COPY_FINALIZER: &str = "kubeadmiral.io/retain-terminating-object";
/// On a FederatedCluster, a finalizer and an annotation.
pub const CASCADE: &str = "kubeadmiral.io/cascading-delete";

/// The `controller` of a record's placements.
pub const SCHEDULER: &str = "kubeadmiral.io/global-scheduler";
pub const FOLLOWER: &str = "kubeadmiral.io/follower-controller";
pub const FAILOVER: &str = "propagation.fleetwatch.dev/failover";
pub const RETAINED: &str = "propagation.fleetwatch.dev/retained";

pub fn is_control(key: &str) -> bool {
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}
