//! An interest in words, for people. It holds nothing of any object's content.

use super::{ChangeFilter, Interest, ReadState, Role, Selection, Subscription, index::Indexer};
use crate::{
    ClusterName, Kind, ObjectName, Result,
    object::Scope,
    util::{digest::digest, struct_fields::member_path},
};

#[derive(Clone)]
pub(crate) struct DependencySummary {
    /// Each wake of this interest carries one of these. A confined manager has one for each namespace.
    pub ids: Vec<u64>,
    pub cluster: ClusterName,
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// What else selects the objects. It is empty if nothing does.
    pub filter: String,
    pub changes: ChangeFilter,
    pub role: Role,
    /// The scopes of the informers that serve it.
    pub informers: Vec<Scope>,
}

impl Interest {
    /// Tells it from a key's other interests.
    pub fn id(&self, cluster: &ClusterName, kind: &Kind) -> u64 {
        digest((cluster, kind, self))
    }
}

impl DependencySummary {
    pub fn new(cluster: &ClusterName, kind: &Kind, interest: &Interest) -> Self {
        let selection = &interest.selection;
        let name = selection.name.as_ref();
        let namespace = name
            .and_then(ObjectName::namespace)
            .or(selection.scope.namespace.as_deref());
        Self {
            ids: Vec::new(),
            cluster: cluster.clone(),
            kind: kind.clone(),
            namespace: namespace.map(String::from),
            name: name.map(|name| name.name().to_owned()),
            filter: describe_filter(selection),
            changes: interest.filter.clone(),
            role: interest.role,
            informers: Vec::new(),
        }
    }

    /// Which changes to the objects matter, and the fields that this names. It may call a view's code.
    pub fn wakes_on(&self) -> (String, Vec<String>) {
        let plain = |words: &str| (words.to_owned(), Vec::new());
        let fields = match &self.changes {
            ChangeFilter::Whole | ChangeFilter::Version => return plain("any change"),
            ChangeFilter::OutsideStatus | ChangeFilter::OutsideStatusAnd(_) => {
                return plain("a change outside status");
            }
            ChangeFilter::Status => vec!["status".to_owned()],
            ChangeFilter::View(view) => match (view.fields)() {
                Some(fields) => fields,
                None => {
                    return plain(&format!(
                        "a change to what {} decodes",
                        without_modules((view.name)())
                    ));
                }
            },
            ChangeFilter::Fields(paths) => {
                let in_words = |path: &Vec<String>| {
                    path.iter()
                        .fold(String::new(), |text, name| member_path(&text, name))
                };
                paths.iter().map(in_words).collect()
            }
        };
        if fields.is_empty() {
            return plain("an object coming or going");
        }
        ("a change to".into(), fields)
    }
}

impl Subscription {
    pub fn summary(&self) -> DependencySummary {
        let (interest, groups) = (self.interest(), self.groups());
        let state = self.cache().state.lock();
        let held = groups
            .iter()
            .map(|group| state.interests.get(*group).interest());
        let informers = groups.iter().filter_map(|group| state.informer_of(*group));
        DependencySummary {
            ids: held.map(|it| it.id(&state.cluster, &state.kind)).collect(),
            informers: informers.map(|it| it.scope.clone()).collect(),
            ..DependencySummary::new(&state.cluster, &state.kind, &interest)
        }
    }

    /// Far cheaper than a summary.
    pub fn is_on(&self, cluster: &ClusterName, kind: &Kind) -> bool {
        let state = self.cache().state.lock();
        state.kind == *kind && state.cluster == *cluster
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
    if let Some(selectors) = &selection.scope.dedicated
        && !selection.scope.is_of_nothing()
    {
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

/// `a::Labels<b::Node>` becomes `Labels<Node>`.
pub(crate) fn without_modules(type_name: &str) -> String {
    let pieces = type_name.split_inclusive(['<', '>', ',', ' ', '(', ')']);
    pieces
        .filter_map(|piece| piece.rsplit("::").next())
        .collect()
}
