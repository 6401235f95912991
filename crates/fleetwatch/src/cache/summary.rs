//! An interest in words, for people. It holds nothing of any object's content.

use super::{ChangeFilter, Interest, ReadState, Role, Selection, Subscription, index::Indexer};
use crate::{ClusterName, Kind, ObjectName, Result};

const MAX_PATHS: usize = 6;

pub(crate) struct DependencySummary {
    pub cluster: ClusterName,
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// What else selects the objects. It is empty if nothing does.
    pub filter: String,
    /// Which changes to them matter.
    pub wakes_on: String,
    pub role: Role,
}

impl DependencySummary {
    pub fn new(
        cluster: &ClusterName,
        kind: &Kind,
        Interest {
            selection,
            filter,
            role,
        }: &Interest,
    ) -> Self {
        let name = selection.name.as_ref();
        let namespace = name
            .and_then(ObjectName::namespace)
            .or(selection.scope.namespace.as_deref());
        Self {
            cluster: cluster.clone(),
            kind: kind.clone(),
            namespace: namespace.map(String::from),
            name: name.map(|name| name.name().to_owned()),
            filter: describe_filter(selection),
            wakes_on: describe_changes(filter),
            role: *role,
        }
    }
}

impl Subscription {
    pub fn summary(&self) -> DependencySummary {
        let state = self.cache().state.lock();
        DependencySummary::new(
            &state.cluster,
            &state.kind,
            &state.interests.get(self.identity().1).interest,
        )
    }

    /// How many objects it selects now, and the first few by name.
    pub fn snapshot(&self, most: usize) -> Result<(usize, Vec<ObjectName>)> {
        let found = match self.read(None, None) {
            ReadState::Ready(found) => found,
            other => self.finish_read(other)?,
        };
        let mut paths: Vec<&str> = found.iter().map(|found| found.record.path()).collect();
        if paths.len() > most {
            paths.select_nth_unstable(most);
            paths.truncate(most);
        }
        paths.sort_unstable();
        Ok((
            found.len(),
            paths.into_iter().map(ObjectName::from_path).collect(),
        ))
    }
}

fn describe_filter(selection: &Selection) -> String {
    let mut parts = Vec::new();
    if let Some(selectors) = &selection.scope.dedicated {
        parts.extend([selectors.labels.to_string(), selectors.fields.to_string()]);
    }
    if let Some(criteria) = &selection.criteria {
        parts.push(criteria.labels.to_string());
        // Only a digest of the value is kept.
        parts.extend(criteria.terms.iter().map(|term| match &term.indexer {
            Indexer::Field(path) => format!("by {path}"),
            Indexer::User(_) => "by an index".to_owned(),
        }));
    }
    parts.retain(|part| !part.is_empty());
    parts.join(", ")
}

fn describe_changes(filter: &ChangeFilter) -> String {
    match filter {
        ChangeFilter::Whole | ChangeFilter::Version => "any change".into(),
        ChangeFilter::View(view) => format!("a change to {}", without_modules((view.name)())),
        ChangeFilter::OutsideStatus | ChangeFilter::OutsideStatusAnd(_) => {
            "a change outside status".into()
        }
        ChangeFilter::Status => "a change to status".into(),
        ChangeFilter::Fields(paths) if paths.is_empty() => "an object coming or going".into(),
        ChangeFilter::Fields(paths) => {
            let shown: Vec<_> = paths
                .iter()
                .take(MAX_PATHS)
                .map(|path| path.join("."))
                .collect();
            format!(
                "a change to {}{}",
                shown.join(", "),
                if paths.len() > MAX_PATHS { ", …" } else { "" }
            )
        }
    }
}

/// `a::Labels<b::Node>` becomes `Labels<Node>`.
pub(crate) fn without_modules(type_name: &str) -> String {
    let pieces = type_name.split_inclusive(['<', '>', ',', ' ', '(', ')']);
    pieces
        .filter_map(|piece| piece.rsplit("::").next())
        .collect()
}
