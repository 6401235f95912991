//! The labels of members, which come from their providers' objects.

use std::collections::BTreeMap;

use super::{
    Fleet,
    registry::{MemberLabels, Registry},
};
use crate::{Cause, ClusterName, Error, IntoSelector, Result};

/// A listed member and its labels, which are those of its provider's object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    name: ClusterName,
    labels: MemberLabels,
}

impl Member {
    /// Its name in the fleet.
    pub fn name(&self) -> &ClusterName {
        &self.name
    }

    /// Its labels. A member from a kubeconfig file has none.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    /// Whether a selector selects it. This fails only if the selector is invalid.
    pub fn matches<Form>(&self, selector: impl IntoSelector<Form>) -> Result<bool> {
        Ok(selector.into_selector()?.matches(&self.labels))
    }
}

impl Registry {
    fn labelled(&self, name: &ClusterName) -> Result<Member> {
        match self.members.get(name).and_then(|it| it.labels.clone()) {
            Some(labels) => Ok(Member {
                name: name.clone(),
                labels,
            }),
            None if self.members.contains_key(name) => {
                let problem =
                    "its labels are not known, since its provider cannot decode its object";
                Err(Error::new(Cause::Undecodable, problem).in_cluster(name))
            }
            None => Err(self.why_unlisted(name)),
        }
    }
}

impl Fleet {
    pub(crate) fn labelled(&self, name: &ClusterName) -> Result<Member> {
        self.0.registry.lock().labelled(name)
    }

    /// It fails until all providers have listed their members.
    pub(crate) fn all_labelled(&self) -> Result<BTreeMap<ClusterName, Result<Member>>> {
        let registry = self.0.registry.lock();
        registry.check_known()?;
        let names = registry.members.keys();
        Ok(names
            .map(|name| (name.clone(), registry.labelled(name)))
            .collect())
    }
}
