//! What the inspector is told about a run beyond its record. Without the inspector, none of it is gathered.

use std::sync::Arc;

use super::spec::ControllerSpec;
use crate::{
    ClusterName, Key, RunRecord,
    cache::{ChangeFilter, DependencySummary, Interest, Role, Selection},
    scheduler::{
        tracker::{Dependencies, Dependency},
        wake::{OWN_OBJECT, Trail, Transition},
    },
};

/// The inspector's history. The dispatcher calls it after each run, so it must be quick.
pub(crate) type TraceObserver = Arc<dyn Fn(&Trace<'_>) + Send + Sync>;

impl Dependency<'_> {
    pub(crate) fn own(spec: &ControllerSpec, key: &Key) -> Option<Self> {
        let (query, name) = (spec.primary.as_ref()?, key.object()?);
        let filter = if spec.extension.is_none() {
            query.filter.clone()
        } else {
            ChangeFilter::OutsideStatus
        };
        let cluster = if spec.objects_are_at_home {
            &ClusterName::home()
        } else {
            key.cluster()
        };
        let interest = Interest {
            selection: Selection::default().named(name),
            filter,
            role: Role::Primary,
        };
        let summary = DependencySummary::new(cluster, &query.kind, &interest);
        Some(Self::Own(Box::new(DependencySummary {
            ids: vec![OWN_OBJECT],
            ..summary
        })))
    }
}

pub(crate) struct Trace<'a> {
    pub record: &'a RunRecord,
    /// One for each of the record's reasons that is an update.
    pub transitions: &'a [Arc<Transition>],
    pub trail: &'a Trail,
    pub(crate) spec: &'a ControllerSpec,
    pub(crate) dependencies: &'a Dependencies,
}

impl Trace<'_> {
    /// What the run read, or looked at in order to write it.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        Dependency::own(self.spec, &self.record.key)
            .into_iter()
            .chain(self.dependencies.iter())
    }
}
