//! A set of rights, how it differs from another, and the grants that it stands for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::{Grant, types::permission_log::Target};

/// The order in which people write them.
const VERBS: [&str; 8] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];

/// The content of an RBAC file. It parses from the file's text, and displays as that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules(pub(super) BTreeSet<Right>);

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Right {
    pub in_members: bool,
    pub place: Place,
    pub target: Target,
    pub verb: String,
    pub name: Option<String>,
}

/// None covers another, since a confined manager has only some of `EveryNamespace`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// For kinds that have no namespaces.
    Cluster,
    EveryNamespace,
    OwnNamespace,
    Namespace(String),
}

impl Right {
    fn for_any_name(&self) -> Self {
        Self {
            name: None,
            ..self.clone()
        }
    }
}

impl Rules {
    /// Each right of `needed` that these rules do not give, in words.
    pub fn missing(&self, needed: &Self) -> Vec<String> {
        self.missing_rights(needed)
            .iter()
            .map(Right::to_string)
            .collect()
    }

    /// Each right here that nothing in `needed` calls for, in words.
    pub fn unused(&self, needed: &Self) -> Vec<String> {
        self.0
            .difference(&self.used_rights(needed))
            .map(Right::to_string)
            .collect()
    }

    /// These rules with the missing rights, and without the unused ones. One that has `resourceNames` keeps them
    /// for as long as they suffice.
    #[must_use]
    pub fn updated(&self, needed: &Self) -> Self {
        let missing = self.missing_rights(needed);
        let mut rights = self.used_rights(needed);
        rights.retain(|right| !missing.contains(&right.for_any_name()));
        rights.extend(missing);
        Self(rights)
    }

    fn missing_rights(&self, needed: &Self) -> BTreeSet<Right> {
        let not_by_name = needed.0.difference(&self.0).map(Right::for_any_name);
        not_by_name
            .filter(|right| !self.0.contains(right))
            .collect()
    }

    fn used_rights(&self, needed: &Self) -> BTreeSet<Right> {
        let serving = needed
            .0
            .iter()
            .flat_map(|right| [right.clone(), right.for_any_name()]);
        serving.filter(|right| self.0.contains(right)).collect()
    }

    /// What the account needs in the home cluster. `confined_to` is empty for a manager that covers all namespaces.
    pub fn grants(&self, own_namespace: &str, confined_to: &[String]) -> Vec<Grant> {
        self.grants_in(false, own_namespace, confined_to)
    }

    /// Like [`grants`](Self::grants), for each member of the fleet.
    pub fn member_grants(&self, own_namespace: &str, confined_to: &[String]) -> Vec<Grant> {
        self.grants_in(true, own_namespace, confined_to)
    }

    fn grants_in(
        &self,
        in_members: bool,
        own_namespace: &str,
        confined_to: &[String],
    ) -> Vec<Grant> {
        let mut grants = Vec::new();
        for (place, rules) in self.by_place(in_members) {
            let namespaces = match place {
                Place::Cluster => Vec::new(),
                Place::EveryNamespace => confined_to.iter().map(String::as_str).collect(),
                Place::OwnNamespace => vec![own_namespace],
                Place::Namespace(name) => vec![name.as_str()],
            };
            for grant in rules.into_iter().map(Grant::from) {
                grants.extend(namespaces.iter().map(|it| grant.clone().in_namespace(it)));
                grants.extend(namespaces.is_empty().then_some(grant));
            }
        }
        grants
    }

    /// One rule for each resource and name, so that a change to the code changes one line of the file.
    pub(super) fn by_place(&self, in_members: bool) -> BTreeMap<&Place, Vec<PolicyRule>> {
        let mut verbs = BTreeMap::<_, Vec<String>>::new();
        for right in self.0.iter().filter(|right| right.in_members == in_members) {
            let rule = (&right.place, &right.target, &right.name);
            verbs.entry(rule).or_default().push(right.verb.clone());
        }
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for ((place, target, name), mut verbs) in verbs {
            verbs.sort_by_key(|verb| VERBS.iter().position(|usual| usual == verb));
            let mut rule = PolicyRule {
                verbs,
                resource_names: name.clone().map(|name| vec![name]),
                ..PolicyRule::default()
            };
            match target.clone() {
                Target::Resource { group, resource } => {
                    (rule.api_groups, rule.resources) = (Some(vec![group]), Some(vec![resource]));
                }
                Target::Path(path) => rule.non_resource_urls = Some(vec![path]),
            }
            places.entry(place).or_default().push(rule);
        }
        places
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Resource { group, resource } if !group.is_empty() => {
                write!(f, "{} {resource} of {group}", self.verb)?;
            }
            Target::Resource { resource: name, .. } | Target::Path(name) => {
                write!(f, "{} {name}", self.verb)?
            }
        }
        if let Some(name) = &self.name {
            write!(f, " named {name}")?;
        }
        match &self.place {
            Place::Cluster => {}
            Place::EveryNamespace => f.write_str(" in every namespace")?,
            Place::OwnNamespace => f.write_str(" in its own namespace")?,
            Place::Namespace(name) => write!(f, " in namespace {name}")?,
        }
        f.write_str(if self.in_members {
            ", in the members"
        } else {
            ""
        })
    }
}
