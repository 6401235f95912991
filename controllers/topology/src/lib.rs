//! NUMA-aware scheduling as a kube-scheduler extender.
//!
//! A kubelet with the `single-numa-node` or `restricted` policy fails a pod that it cannot align to NUMA
//! zones. This service reads each node's `NodeResourceTopology` (NRT) and keeps such pods away from such nodes.
//!
//! | Module | Its job |
//! |---|---|
//! | `model` | pods and NRTs, decoded once into the form that decisions need |
//! | `placement` | whether a pod fits a node's zones, and how well |
//! | `ledger` | what is free on each node, given reports that are always late, and where preemption helps |
//! | `service` | all I/O: HTTP, watches, bindings and the retry annotation |
//! | `publish` | the Service that leads to the leader |

mod crd;
mod ledger;
mod model;
mod options;
mod placement;
mod publish;
mod rights;
mod service;

use fleetwatch::{Manager, Result};

pub use self::{
    crd::crds,
    options::{
        ForeignPods, InformerMode, Options, ResourceWeight, ResyncMethod, ResyncScope, Strategy,
    },
    rights::rights,
    service::{Extender, RETRY_ANNOTATION},
};

/// Opens the extender's port and adds it to a manager. [`Extender`] also tells which port that is.
pub fn install(manager: Manager, options: Options) -> Result<Manager> {
    Ok(Extender::listen(options)?.install(manager))
}
