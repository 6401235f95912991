//! What the reconcilers read of each kind. A change to anything else does not wake them.

mod nodes;
mod policies;
mod workloads;

pub use self::{
    nodes::{NodeLabels, PoolNode, WaitingNode},
    policies::{AnyPolicy, DriverWish, Policy},
    workloads::{ConfigMapKeys, DriverPod, PodCounts, Rollout},
};
