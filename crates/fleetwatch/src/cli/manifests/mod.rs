//! `manifests`: the objects that run a program in a cluster.

mod access;
mod flags;
mod mount;
mod plan;
mod pod_flags;
mod webhooks;
mod workload;

pub(super) use self::flags::HEADING;
pub use self::{flags::ManifestFlags, mount::Mount, plan::Manifests, pod_flags::PodFlags};
use super::output;
use crate::BoxError;

impl Manifests {
    pub(super) fn into_yaml(mut self) -> Result<String, BoxError> {
        self.complete()?;
        let objects = if self.is_for_member() {
            access::in_member(&self)?
        } else {
            [access::at_home(&self), workload::objects(&self)].concat()
        };
        let notes: String = self
            .all_notes()
            .iter()
            .map(|note| format!("# {note}\n"))
            .collect();
        Ok(notes + &output::yaml(&objects)?)
    }
}
