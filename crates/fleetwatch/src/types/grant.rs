//! The rights that a controller declares.

use k8s_openapi::api::rbac::v1::PolicyRule;

/// One RBAC rule, across the cluster or in one namespace.
///
/// A controller that declares its grants in one function can print its roles from them, and run its tests
/// under them. A tracked read needs `list` and `watch`, and only a live one `get`. An apply needs those two,
/// `create` and `patch`.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Grant {
    rule: PolicyRule,
    namespace: Option<String>,
}

impl Grant {
    /// Allows `verbs` on `resources` of an API `group` (empty for the core group) across the cluster.
    pub fn new(group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        Self::from(PolicyRule {
            api_groups: Some(owned(&[group])),
            resources: Some(owned(resources)),
            verbs: owned(verbs),
            ..PolicyRule::default()
        })
    }

    /// Limits the grant to one namespace.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// Limits the grant to objects with these names. That suits a `dedicated` read of one object and the
    /// writes of an apply, but no plain create, which the server authorises before it sees the name.
    pub fn named(mut self, names: &[&str]) -> Self {
        self.rule.resource_names = Some(owned(names));
        self
    }

    /// The rule, for a Role or a ClusterRole.
    pub fn rule(&self) -> &PolicyRule {
        &self.rule
    }

    /// The namespace of its Role, or `None` for a ClusterRole.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }
}

impl From<PolicyRule> for Grant {
    fn from(rule: PolicyRule) -> Self {
        Self {
            rule,
            namespace: None,
        }
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().copied().map(String::from).collect()
}
