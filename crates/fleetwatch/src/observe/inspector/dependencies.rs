//! What can wake a key, as the API shows it.

use serde::Serialize;
use serde_json::{Value, json};

use super::{listing::Listing, shorten};
use crate::{
    Cause, ClusterName, Kind, ObjectName, Reason,
    cache::{DependencySummary, Role},
    fleet::Aspect,
    scheduler::tracker::Dependency,
    util::digest::digest,
};

pub(super) const ROLES: &[&str] = &[
    "own",
    "awaited",
    "blocked",
    "read",
    "derived",
    "write",
    "fleet",
    "source",
    "untracked",
];
const MAX_EXAMPLES: usize = 3;
const MAX_READS_OF_DERIVED: usize = 8;
const MAX_FIELDS: usize = 32;
const MAX_TEXT: usize = 400;

/// Which objects a dependency is on. The history keeps this much of each.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Shown {
    role: &'static str,
    cluster: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    filter: String,
}

impl Shown {
    pub fn new(dependency: &Dependency) -> Self {
        Self::of(dependency, &summaries(dependency, MAX_READS_OF_DERIVED))
    }

    fn of(dependency: &Dependency, summaries: &[DependencySummary]) -> Self {
        let other = |role, name: Option<&str>| Self {
            role,
            name: name.map(String::from),
            ..Self::default()
        };
        match dependency {
            Dependency::Own(_) | Dependency::Objects(_) => {
                summaries.first().map(Self::objects).unwrap_or_default()
            }
            Dependency::Awaited(summary) => Self {
                role: "awaited",
                ..Self::objects(summary)
            },
            Dependency::Fleet(_, member) => other("fleet", member.map(ClusterName::as_str)),
            Dependency::Source(name) => other("source", Some(name)),
            Dependency::Derived(value) => {
                let reads: Vec<_> = summaries
                    .iter()
                    .map(|it| Self::objects(it).in_words())
                    .collect();
                Self {
                    filter: shorten(&reads.join("; "), MAX_TEXT),
                    ..other("derived", Some(value.name()))
                }
            }
        }
    }

    fn objects(summary: &DependencySummary) -> Self {
        let role = match summary.role {
            Role::Primary => "own",
            Role::Read | Role::Stream => "read",
            Role::Write => "write",
            Role::Hold if !summary.informers.iter().any(|it| it.is_of_nothing()) => "untracked",
            Role::Recovery | Role::Hold | Role::Wait => "blocked",
        };
        Self {
            role,
            cluster: Some(summary.cluster.as_str().into()),
            kind: Some(summary.kind.name().into()),
            namespace: summary.namespace.clone(),
            name: summary.name.as_deref().map(|name| shorten(name, MAX_TEXT)),
            filter: shorten(&summary.filter, MAX_TEXT),
        }
    }

    fn in_words(&self) -> String {
        let place = [self.namespace.as_deref(), self.name.as_deref()];
        let place = place.into_iter().flatten().collect::<Vec<_>>().join("/");
        let words = [
            self.kind.as_deref().unwrap_or_default(),
            &place,
            &self.filter,
        ];
        words
            .into_iter()
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn order(&self) -> (Option<usize>, &Self) {
        (ROLES.iter().position(|role| *role == self.role), self)
    }
}

/// The reads of caches behind a dependency. Only a derived value has several.
pub(super) fn summaries(dependency: &Dependency, most: usize) -> Vec<DependencySummary> {
    match dependency {
        Dependency::Own(summary) | Dependency::Awaited(summary) => vec![(**summary).clone()],
        Dependency::Objects(subscription) => vec![subscription.summary()],
        Dependency::Derived(value) => value.reads(most),
        Dependency::Fleet(..) | Dependency::Source(_) => Vec::new(),
    }
}

/// The ids of the dependencies that a reason has come through, if no cache has told them.
pub(super) fn behind(reason: &Reason) -> Vec<u64> {
    match reason {
        Reason::Member(member) => vec![digest(Some(member)), digest(None::<&ClusterName>)],
        Reason::Fleet => vec![digest(None::<&ClusterName>)],
        Reason::Source(name) => vec![digest(&**name)],
        Reason::Availability(cluster, kind) => vec![digest((cluster, kind))],
        _ => Vec::new(),
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InformerName {
    cluster: String,
    kind: String,
    api_version: String,
    scope: String,
}

impl InformerName {
    pub fn new(cluster: &ClusterName, kind: &Kind, scope: String) -> Self {
        Self {
            cluster: cluster.as_str().into(),
            kind: kind.name().into(),
            api_version: kind.api_version().into(),
            scope,
        }
    }

    pub fn serving(summary: &DependencySummary) -> impl Iterator<Item = Self> {
        let scopes = summary.informers.iter();
        scopes.map(|scope| Self::new(&summary.cluster, &summary.kind, scope.to_string()))
    }
}

/// A dependency that a key has now.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Present {
    #[serde(flatten)]
    shown: Shown,
    wakes_on: String,
    fields: Vec<String>,
    informers: Vec<InformerName>,
    #[serde(skip)]
    ids: Vec<u64>,
}

impl Present {
    pub fn new(dependency: &Dependency) -> Self {
        let summaries = summaries(dependency, MAX_READS_OF_DERIVED);
        let shown = Shown::of(dependency, &summaries);
        let plain = |words: &str| (words.to_owned(), Vec::new());
        let (ids, (wakes_on, mut fields)) = match (dependency, summaries.first()) {
            (Dependency::Fleet(Aspect::Connection, member), _) => (
                vec![digest(member)],
                plain("a member joining, leaving or failing"),
            ),
            (Dependency::Fleet(Aspect::Labels, member), _) => (
                vec![digest(member)],
                plain("a member joining, leaving or getting other labels"),
            ),
            (Dependency::Source(name), _) => (vec![digest(name)], plain("its trigger")),
            (Dependency::Derived(value), _) => {
                let mut fields = Vec::new();
                for read in &summaries {
                    fields.extend(
                        read.wakes_on()
                            .1
                            .iter()
                            .map(|path| format!("{} {path}", read.kind.name())),
                    );
                }
                let words = if fields.is_empty() {
                    "a new result"
                } else {
                    "a new result, as after a change to"
                };
                (vec![digest(value.name())], (words.into(), fields))
            }
            (_, Some(it)) if shown.role == "blocked" => (
                vec![digest((&it.cluster, &it.kind))],
                plain("the kind becoming readable"),
            ),
            (_, Some(it)) if shown.role != "untracked" => (it.ids.clone(), it.wakes_on()),
            _ => (Vec::new(), plain("nothing, since the read is untracked")),
        };
        fields.dedup();
        if fields.len() > MAX_FIELDS {
            let rest = fields.drain(MAX_FIELDS..).count();
            fields.push(format!("and {rest} more"));
        }
        let mut informers: Vec<_> = summaries.iter().flat_map(InformerName::serving).collect();
        informers.sort();
        informers.dedup();
        Self {
            shown,
            wakes_on: shorten(&wakes_on, MAX_TEXT),
            fields: fields.iter().map(|path| shorten(path, MAX_TEXT)).collect(),
            informers,
            ids,
        }
    }

    /// What a search looks through.
    pub fn words(&self) -> String {
        let Shown { role, cluster, .. } = &self.shown;
        let place = cluster
            .as_deref()
            .filter(|it| !it.is_empty())
            .map(|it| format!("in {it}"));
        let (what, fields) = (self.shown.in_words(), self.fields.join(" "));
        let every = self.shown.namespace.as_ref().map(|it| format!("{it}/*"));
        let (every, place) = (every.unwrap_or_default(), place.unwrap_or_default());
        format!(
            "{role} {what} {every} {place} wakes on {} {fields}",
            self.wakes_on
        )
    }
}

/// Each once, since the last success and a failed attempt often hold the same ones.
pub(super) fn distinct<'a>(
    dependencies: impl Iterator<Item = Dependency<'a>>,
) -> Vec<(Present, Dependency<'a>)> {
    let mut all: Vec<_> = dependencies.map(|it| (Present::new(&it), it)).collect();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all.dedup_by(|(a, one), (b, other)| match (one, other) {
        (Dependency::Derived(one), Dependency::Derived(other)) => {
            one.identity() == other.identity()
        }
        _ => a == b,
    });
    all
}

/// What a dependency selects now, or why that cannot be told.
fn census(dependency: &Dependency) -> Value {
    let Dependency::Objects(subscription) = dependency else {
        return json!({});
    };
    match subscription.snapshot(MAX_EXAMPLES) {
        Ok((objects, examples)) => {
            json!({"objects": objects, "examples": examples.iter().map(ObjectName::path).collect::<Value>()})
        }
        Err(error) => {
            json!({"error": error.to_string(), "absent": error.cause() == Cause::NotServed})
        }
    }
}

/// The dependencies that a listing asks for. `woken_through` are the ids of those that woke the key's last run.
pub(super) fn page<'a>(
    listing: &Listing,
    dependencies: impl Iterator<Item = Dependency<'a>>,
    woken_through: &[u64],
) -> Value {
    let found = distinct(dependencies)
        .into_iter()
        .filter(|(present, dependency)| {
            let words = present.words();
            listing.finds(&[&words]) || {
                let census = census(dependency);
                listing.finds(&[
                    &words,
                    &census["examples"].to_string(),
                    census["error"].as_str().unwrap_or_default(),
                ])
            }
        });
    listing.page(
        found.map(|item| (item.0.shown.role, item)),
        |role, (present, dependency)| {
            let mut item = census(&dependency);
            item["woke"] = (role != "awaited"
                && present.ids.iter().any(|id| woken_through.contains(id)))
            .into();
            if let (Value::Object(item), Value::Object(present)) = (&mut item, json!(present)) {
                item.extend(present);
            }
            item
        },
    )
}
