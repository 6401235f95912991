//! What a witness is told about a run beyond its record. Without a witness, none of it is gathered.

use std::sync::Arc;

use super::spec::Plan;
use crate::{
    ClusterName, Key, RunRecord,
    cache::{Interest, Lens, Outline, Role, Selection},
    scheduler::{
        tracker::{Dependencies, Dependency},
        wake::Transition,
    },
};

/// Called by the dispatcher after each run, so it must be quick.
pub(crate) type Witness = Arc<dyn Fn(&Trace<'_>) + Send + Sync>;

impl Dependency<'_> {
    pub(crate) fn own(plan: &Plan, key: &Key) -> Option<Self> {
        let (spec, name) = (plan.primary.as_ref()?, key.object()?);
        let lens = if plan.extension.is_none() { spec.lens.clone() } else { Lens::OutsideStatus };
        let cluster = if plan.objects_are_at_home { &ClusterName::home() } else { key.cluster() };
        let interest = Interest { selection: Selection::default().named(name), lens, role: Role::Primary };
        Some(Self::Own(Box::new(Outline::new(cluster, &spec.kind, &interest))))
    }
}

pub(crate) struct Trace<'a> {
    pub record: &'a RunRecord,
    /// One for each of the record's reasons that is an update.
    pub transitions: &'a [Arc<Transition>],
    pub(crate) plan: &'a Plan,
    pub(crate) dependencies: &'a Dependencies,
}

impl Trace<'_> {
    /// What the run read, or looked at in order to write it.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        Dependency::own(self.plan, &self.record.key).into_iter().chain(self.dependencies.iter())
    }
}
