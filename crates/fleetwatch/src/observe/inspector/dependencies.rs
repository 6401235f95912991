//! What can wake a key, as the API shows it.

use serde::Serialize;
use serde_json::{Value, json};

use super::{listing::Listing, shorten};
use crate::{
    ObjectName,
    cache::{DependencySummary, Role},
    scheduler::tracker::Dependency,
};

pub(super) const ROLES: &[&str] = &[
    "own", "blocked", "read", "derived", "write", "fleet", "source",
];
const MAX_EXAMPLES: usize = 3;
const MAX_READS_OF_DERIVED: usize = 8;
const MAX_TEXT: usize = 400;

#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shown {
    role: &'static str,
    cluster: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    filter: String,
    wakes_on: String,
}

impl Shown {
    pub fn new(dependency: &Dependency) -> Self {
        let other = |role, name: Option<&str>, wakes_on: &str| Self {
            role,
            name: name.map(String::from),
            wakes_on: wakes_on.into(),
            ..Self::default()
        };
        match dependency {
            Dependency::Own(summary) => Self::objects(summary),
            Dependency::Objects(subscription) => Self::objects(&subscription.summary()),
            Dependency::Fleet(member) => other(
                "fleet",
                member.map(|name| name.as_str()),
                "a member joining, leaving or failing",
            ),
            Dependency::Source(name) => other("source", Some(name), "its trigger"),
            Dependency::Derived(value) => {
                let reads: Vec<_> = value
                    .reads(MAX_READS_OF_DERIVED)
                    .iter()
                    .map(Self::objects)
                    .map(Self::in_words)
                    .collect();
                Self {
                    filter: shorten(&reads.join("; "), MAX_TEXT),
                    ..other("derived", Some(value.name()), "a change to its result")
                }
            }
        }
    }

    fn objects(summary: &DependencySummary) -> Self {
        let (role, wakes_on) = match summary.role {
            Role::Primary => ("own", summary.wakes_on.as_str()),
            Role::Read | Role::Stream => ("read", summary.wakes_on.as_str()),
            Role::Write => ("write", summary.wakes_on.as_str()),
            Role::Recovery | Role::Hold | Role::Wait => ("blocked", "the kind becoming readable"),
        };
        Self {
            role,
            cluster: Some(summary.cluster.as_str().into()),
            kind: Some(summary.kind.name().into()),
            namespace: summary.namespace.clone(),
            name: summary.name.as_deref().map(|name| shorten(name, MAX_TEXT)),
            filter: shorten(&summary.filter, MAX_TEXT),
            wakes_on: shorten(wakes_on, MAX_TEXT),
        }
    }

    fn in_words(self) -> String {
        let place = [self.namespace, self.name]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("/");
        let words = [self.kind.unwrap_or_default(), place, self.filter].into_iter();
        words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn order(&self) -> (Option<usize>, &Self) {
        (ROLES.iter().position(|role| *role == self.role), self)
    }
}

/// The dependencies that a listing asks for, each with the objects that it selects now.
pub(super) fn page<'a>(
    listing: &Listing,
    dependencies: impl Iterator<Item = Dependency<'a>>,
) -> Value {
    let mut all: Vec<_> = dependencies
        .map(|dependency| (Shown::new(&dependency), dependency))
        .collect();
    all.retain(
        |(
            Shown {
                cluster,
                kind,
                namespace,
                name,
                filter,
                ..
            },
            _,
        )| {
            let [cluster, kind, namespace, name] =
                [cluster, kind, namespace, name].map(|text| text.as_deref().unwrap_or_default());
            listing.finds(&[cluster, kind, namespace, name, filter])
        },
    );
    all.sort_by(|a, b| a.0.cmp(&b.0));
    // The last success and a failed attempt often hold the same ones.
    all.dedup_by(|(a, one), (b, other)| match (one, other) {
        (Dependency::Objects(one), Dependency::Objects(other)) => {
            one.identity() == other.identity()
        }
        (Dependency::Derived(one), Dependency::Derived(other)) => {
            one.identity() == other.identity()
        }
        _ => a == b,
    });
    listing.page(
        all.into_iter().map(|item| (item.0.role, item)),
        |_, (shown, dependency)| {
            let mut item = json!(shown);
            if let Dependency::Objects(subscription) = dependency {
                match subscription.snapshot(MAX_EXAMPLES) {
                    Ok((objects, examples)) => {
                        item["objects"] = objects.into();
                        item["examples"] = examples.iter().map(ObjectName::path).collect();
                    }
                    Err(error) => item["error"] = error.to_string().into(),
                }
            }
            item
        },
    )
}
