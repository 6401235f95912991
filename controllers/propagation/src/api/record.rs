//! FederatedObject: the record of where one source is, and why. It has none of the source's content.
//!
//! A member is in the record before anything is written there, and until it has reported that its copy is gone.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Index, List, ObjectName, Readable, prelude::*};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    fnv32, names,
    outcome::Outcome,
    source::PolicyRef,
    type_config::SourceType,
    typed::{ClusterFederatedObject, FederatedObject, Typed},
};

const LONGEST_NAME: usize = 253;

/// Records by their members, followers, policies and sources.
pub static NAMESPACED: Index<Typed<FederatedObject, Record>> = Index::new(|it| it.0.index_values());
pub static CLUSTER_SCOPED: Index<Typed<ClusterFederatedObject, Record>> =
    Index::new(|it| it.0.index_values());

pub fn kind(namespaced: bool) -> Kind {
    if namespaced {
        Kind::of::<FederatedObject>()
    } else {
        Kind::of::<ClusterFederatedObject>()
    }
}

/// The records that have a member's name, a [`follower_key`], a [`source_key`] or a [`policy_key`].
pub fn having<V: Readable, S>(cx: &Context<S>, namespaced: bool, value: &str) -> List<V> {
    let all = cx.list_dynamic(&kind(namespaced));
    if namespaced {
        all.indexed(&NAMESPACED, value)
    } else {
        all.indexed(&CLUSTER_SCOPED, value)
    }
}

/// No member's name has a slash.
pub fn follower_key(namespace: &str, follower: &str) -> String {
    format!("{namespace}/{follower}")
}

pub fn source_key(kind: &Kind, source: &ObjectName) -> String {
    format!("//{}/{}/{source}", kind.group(), kind.name())
}

/// The record of a source. Its name is no guide, since the plural in that may have been corrected since.
pub async fn of_source<S>(
    cx: &Context<S>,
    kind: &Kind,
    source: &ObjectName,
) -> Result<Option<Object<Record>>> {
    let all = having(cx, source.namespace().is_some(), &source_key(kind, source)).await?;
    Ok(all.into_iter().next())
}

pub fn policy_key(kind: &str, policy: &ObjectName) -> String {
    format!("/{kind}/{policy}")
}

/// As KubeAdmiral names it under a type config of the usual name.
pub fn name_for(source: &ObjectName, kind: &SourceType) -> ObjectName {
    let mut stem = String::new();
    for letter in source.name().chars().map(|it| it.to_ascii_lowercase()) {
        let letter = if letter.is_ascii_alphanumeric() || letter == '-' {
            letter
        } else {
            '.'
        };
        // A dot may stand only between letters or digits.
        match (stem.chars().next_back(), letter) {
            (None | Some('.'), '.' | '-') | (Some('-'), '.') => {}
            _ => stem.push(letter),
        }
    }
    let mut name = format!("{}-{}", stem.trim_end_matches('.'), kind.resource());
    if stem != source.name() || stem.ends_with('.') {
        name = format!(
            "{}-{}",
            name.trim_start_matches('-'),
            fnv32(&[source.name()])
        );
    }
    if name.len() > LONGEST_NAME {
        let hash = fnv32(&[&name]).to_string();
        name = format!(
            "{}-{hash}",
            name[..LONGEST_NAME - hash.len() - 1].trim_end_matches('.')
        );
    }
    super::beside(source, &name)
}

/// Members, each with its replicas if they are divided.
pub type Shares = BTreeMap<String, Option<u64>>;

/// Why a member has a copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The policy chose it, with these replicas if they are divided.
    Scheduled(Option<u64>),
    /// It failed, and keeps these replicas until it is back and their replacements are ready.
    Replaced(Option<u64>),
    Follows,
    /// The copy may hold data or has run to its end, and so stays although nothing needs it.
    Retained,
    Leaving(Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Removal {
    Delete,
    /// For what runs once, and would run again if the member came back into the placement.
    DeleteUnlessEnded,
    Orphan,
    OrphanAdopted,
    /// The copy loses its finalizer, and otherwise stays as it is.
    Release,
}

impl Removal {
    /// Whether it means to delete. The member's outcome may yet [call that off](Self::after).
    pub fn deletes(self) -> bool {
        !matches!(self, Self::Orphan | Self::Release)
    }

    /// It becomes `Orphan` if the copy turns out to stay, so that its followers stay too.
    pub fn after(self, outcome: Option<Outcome>) -> Self {
        match outcome {
            Some(Outcome::ManagedLabelFalse | Outcome::Adopted) if self.deletes() => Self::Orphan,
            _ => self,
        }
    }
}

impl Role {
    pub fn replicas(self) -> Option<u64> {
        match self {
            Self::Scheduled(replicas) | Self::Replaced(replicas) => replicas,
            _ => None,
        }
    }

    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Leaving(_))
    }

    fn controller(self) -> Option<&'static str> {
        match self {
            Self::Scheduled(_) => Some(names::SCHEDULER),
            Self::Replaced(_) => Some(names::FAILOVER),
            Self::Follows => Some(names::FOLLOWER),
            Self::Retained => Some(names::RETAINED),
            Self::Leaving(_) => None,
        }
    }
}

/// The members of a record, sorted by name. A map would take several times the memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roles(Box<[(String, Role)]>);

impl From<BTreeMap<String, Role>> for Roles {
    fn from(roles: BTreeMap<String, Role>) -> Self {
        Self(roles.into_iter().collect())
    }
}

impl Roles {
    pub fn get(&self, member: &str) -> Option<Role> {
        Some(
            self.0[self
                .0
                .binary_search_by(|(name, _)| name.as_str().cmp(member))
                .ok()?]
            .1,
        )
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, Role)> {
        self.0.iter().map(|(name, role)| (name.as_str(), *role))
    }

    pub fn scheduled(&self) -> Shares {
        let scheduled = self
            .iter()
            .filter(|(_, role)| matches!(role, Role::Scheduled(_)));
        scheduled
            .map(|(name, role)| (name.into(), role.replicas()))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
        }
    }
}

/// What KubeAdmiral's schema has no field for, kept in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// The source's [inputs](super::source::Source::inputs) that the placement is for. While it is empty, no copy changes.
    pub inputs: String,
    /// A digest of all that would place it anew.
    #[serde(skip_serializing_if = "is_default")]
    pub triggers: String,
    #[serde(skip_serializing_if = "is_default")]
    pub policies: Vec<PolicyRef>,
    /// Each as `Kind/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub followers: Vec<String>,
    /// The members that were passed over only because they were not ready, or had yet to join.
    #[serde(skip_serializing_if = "is_default")]
    pub awaited: BTreeSet<String>,
    /// The shares of the members that were removed from the federation with their copies.
    #[serde(skip_serializing_if = "is_default")]
    pub former: Shares,
    /// How many replicas a member has room for, if that is fewer than it was given.
    #[serde(skip_serializing_if = "is_default")]
    pub room: BTreeMap<String, u64>,
    /// The node ports of a Service that the host chose, and each member chooses for itself.
    #[serde(skip_serializing_if = "is_default")]
    pub assigned_ports: Vec<u64>,
    /// For how many seconds a pod may be unschedulable, if replicas migrate.
    #[serde(skip_serializing_if = "is_default")]
    pub migrate_after: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<Box<Problem>>,
    #[serde(skip_serializing_if = "is_default")]
    pub notices: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_dry_run: bool,
    /// For a follower: the members in which a leader's copy is left behind, and still needs it.
    #[serde(skip_serializing_if = "is_default")]
    pub needed_in: BTreeSet<String>,
    /// The record is about to go, and its copies stay.
    #[serde(skip_serializing_if = "is_default")]
    pub is_abandoned: bool,
    /// The source is being deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub is_ending: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
struct Annotated {
    #[serde(flatten)]
    state: State,
    #[serde(default, skip_serializing_if = "is_default")]
    leaving: BTreeMap<String, Removal>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leader {
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// What is decided about a source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub roles: Roles,
    pub follows: Vec<Leader>,
    pub state: State,
}

impl Plan {
    /// The members that may have a copy.
    pub fn members(&self) -> impl Iterator<Item = (&str, Role)> {
        self.roles.iter().filter(|_| !self.state.is_dry_run)
    }

    /// The members whose copies are being left behind.
    pub fn left_behind(&self) -> impl Iterator<Item = &str> {
        let stays = |role| match role {
            Role::Leaving(removal) => !removal.deletes(),
            _ => self.state.is_abandoned,
        };
        self.members()
            .filter(move |(_, role)| stays(*role))
            .map(|(name, _)| name)
    }

    /// The JSON pointer and the value that store the state. What KubeAdmiral's controllers noted is dropped.
    pub fn annotation_patch(&self, has_state: bool) -> (String, Value) {
        match has_state {
            true => (
                format!("/metadata/annotations/{}", names::STATE.replace('/', "~1")),
                self.annotation().into(),
            ),
            false => (
                "/metadata/annotations".into(),
                json!({names::STATE: self.annotation()}),
            ),
        }
    }

    pub fn annotation(&self) -> String {
        let leaving = self.roles.iter().filter_map(|(name, role)| match role {
            Role::Leaving(removal) => Some((name.into(), removal)),
            _ => None,
        });
        serde_json::to_string(&Annotated {
            state: self.state.clone(),
            leaving: leaving.collect(),
        })
        .unwrap_or_default()
    }

    pub fn spec(&self, kind: &Kind, source: &ObjectName, replicas_path: &str) -> Value {
        let path = format!("/{}", replicas_path.replace('.', "/"));
        let (mut placements, mut overrides) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (member, role) in self.roles.iter() {
            let Some(controller) = role.controller() else {
                continue;
            };
            placements
                .entry(controller)
                .or_default()
                .push(json!({"cluster": member}));
            if let Some(replicas) = role.replicas() {
                let patch = json!({"op": "replace", "path": path, "value": replicas});
                overrides
                    .entry(controller)
                    .or_default()
                    .push(json!({"cluster": member, "patches": [patch]}));
            }
        }
        let listed = |all: BTreeMap<&str, Vec<Value>>, field: &str| -> Value {
            all.into_iter()
                .map(|(controller, members)| json!({"controller": controller, field: members}))
                .collect()
        };
        json!({
            "template": {"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": source.name()}},
            "placements": listed(placements, "placement"),
            "overrides": listed(overrides, "clusters"),
            "follows": self.follows,
        })
    }
}

/// The view of a record without its status.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Record {
    pub kind: Kind,
    pub source: ObjectName,
    pub plan: Plan,
    pub generation: i64,
    /// False for one that KubeAdmiral wrote.
    pub has_state: bool,
    pub owner_uid: Option<String>,
    pub finalizers: Vec<String>,
    pub is_deleted: bool,
}

impl Record {
    fn index_values(&self) -> Vec<String> {
        let (state, namespace) = (
            &self.plan.state,
            self.source.namespace().unwrap_or_default(),
        );
        let members = self.plan.members().map(|(name, _)| name.into());
        let followers = state
            .followers
            .iter()
            .map(|follower| follower_key(namespace, follower));
        let policies = state
            .policies
            .iter()
            .map(|policy| policy_key(&policy.kind, &policy.seen_from(&self.source)));
        members
            .chain(followers)
            .chain(policies)
            .chain([source_key(&self.kind, &self.source)])
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    namespace: Option<String>,
    generation: i64,
    annotations: super::Strings,
    owner_references: Vec<Named>,
    finalizers: Vec<String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Template,
    placements: Option<Vec<ByController>>,
    overrides: Option<Vec<ByController>>,
    follows: Option<Vec<Leader>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Template {
    api_version: String,
    kind: String,
    metadata: Named,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ByController {
    controller: String,
    #[serde(alias = "clusters")]
    placement: Option<Vec<InMember>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InMember {
    cluster: String,
    patches: Vec<Patch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Patch {
    value: Value,
}

impl From<Stored> for Record {
    fn from(Stored { metadata, spec }: Stored) -> Self {
        let annotated = metadata
            .annotations
            .get(names::STATE)
            .and_then(|text| serde_json::from_str(text).ok());
        let has_state = annotated.is_some();
        let Annotated { state, leaving } = annotated.unwrap_or_default();
        let shares = spec
            .overrides
            .iter()
            .flatten()
            .filter(|it| [names::SCHEDULER, names::FAILOVER].contains(&&*it.controller));
        let shares = shares.flat_map(|it| it.placement.iter().flatten());
        let shares: BTreeMap<_, _> = shares
            .filter_map(|it| Some((&it.cluster, it.patches.first()?.value.as_u64()?)))
            .collect();
        let mut roles: BTreeMap<_, _> = leaving
            .into_iter()
            .map(|(name, removal)| (name, Role::Leaving(removal)))
            .collect();
        for ByController {
            controller,
            placement,
        } in spec.placements.into_iter().flatten()
        {
            for InMember { cluster, .. } in placement.into_iter().flatten() {
                let role = match &*controller {
                    names::SCHEDULER => Role::Scheduled(shares.get(&cluster).copied()),
                    names::FAILOVER => Role::Replaced(shares.get(&cluster).copied()),
                    names::FOLLOWER => Role::Follows,
                    _ => Role::Retained,
                };
                if matches!(role, Role::Scheduled(_)) || !roles.contains_key(&cluster) {
                    roles.insert(cluster, role);
                }
            }
        }
        let Template {
            api_version,
            kind,
            metadata: Named { name, .. },
        } = spec.template;
        Self {
            kind: Kind::new(api_version, kind),
            source: match &metadata.namespace {
                Some(namespace) => ObjectName::namespaced(namespace, &name),
                None => ObjectName::cluster_scoped(&name),
            },
            plan: Plan {
                roles: roles.into(),
                follows: spec.follows.unwrap_or_default(),
                state,
            },
            generation: metadata.generation,
            has_state,
            owner_uid: metadata
                .owner_references
                .into_iter()
                .find(|owner| owner.name == name)
                .map(|owner| owner.uid),
            finalizers: metadata.finalizers,
            is_deleted: metadata.deletion_timestamp.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_records_never_change() {
        let kind = SourceType {
            group: "apps".into(),
            plural_name: "deployments".into(),
            ..SourceType::default()
        };
        let name = |source: &str| {
            name_for(&ObjectName::cluster_scoped(source), &kind)
                .name()
                .to_owned()
        };
        assert_eq!(name("web.1"), "web.1-deployments.apps");
        assert_eq!(fnv32(&["a"]), 0x050c_5d7e);
        assert_eq!(super::super::digest(&1), 0xaf63_ac4c_8601_9afc);
        assert_eq!(
            name("system::Web"),
            format!("system.web-deployments.apps-{}", fnv32(&["system::Web"]))
        );
        let valid =
            regex::Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
                .unwrap();
        let odd = [
            "-a",
            "a-:b",
            "a:-b",
            ":",
            "a:",
            "a.",
            "ü",
            &"a.".repeat(126),
            &"a".repeat(253),
            &"a".repeat(252),
        ];
        let names: BTreeSet<_> = odd.iter().map(|source| name(source)).collect();
        assert_eq!(names.len(), odd.len());
        assert!(
            names
                .iter()
                .all(|name| valid.is_match(name) && name.len() <= 253),
            "{names:?}"
        );
    }
}
