//! Authorization by roles and their bindings.

use std::{collections::BTreeSet, sync::LazyLock};

use serde_json::{Value, json};

use super::User;
use crate::{
    cluster::Cluster,
    json::{Json, quote},
    request::Call,
    status::{Result, Status, Subject},
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// A real cluster starts with these roles too.
const NOT_MODELLED: [&str; 3] = ["admin", "edit", "view"];

static CLUSTER_ADMIN: LazyLock<Value> = LazyLock::new(
    || json!([{ "verbs": ["*"], "apiGroups": ["*"], "resources": ["*"] }, { "verbs": ["*"], "nonResourceURLs": ["*"] }]),
);

/// What a cluster's first roles allow to everyone who has signed in.
static FOR_EVERYONE: LazyLock<Value> = LazyLock::new(|| {
    json!([
        { "verbs": ["get"], "nonResourceURLs": [
            "/api", "/api/*", "/apis", "/apis/*", "/healthz", "/livez", "/openapi", "/openapi/*", "/readyz", "/version", "/version/",
        ] },
        { "verbs": ["create"], "apiGroups": ["authorization.k8s.io"], "resources": ["selfsubjectaccessreviews", "selfsubjectrulesreviews"] },
        { "verbs": ["create"], "apiGroups": ["authentication.k8s.io"], "resources": ["selfsubjectreviews"] },
    ])
});

/// What a request does.
#[derive(Default, Clone, Copy)]
pub(crate) struct Attributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    /// Set in place of the resource.
    pub path: Option<&'a str>,
}

impl<'a> Attributes<'a> {
    pub fn of_path(verb: &'a str, path: &'a str) -> Self {
        Self {
            verb,
            path: Some(path),
            ..Self::default()
        }
    }

    pub fn of_call(verb: &'a str, call: &'a Call) -> Self {
        let (group, resource) = (&call.resource.group, &call.resource.plural);
        Self {
            verb,
            group,
            resource,
            subresource: call.subresource,
            namespace: &call.namespace,
            name: &call.name,
            path: None,
        }
    }

    fn full_resource(&self) -> String {
        match self.subresource {
            "" => self.resource.to_owned(),
            subresource => format!("{}/{subresource}", self.resource),
        }
    }

    fn is_allowed_by(&self, rule: &Value) -> bool {
        let lists = |field: &str, wanted: &str| rule[field].has("*") || rule[field].has(wanted);
        let covers = |url: &Value, path: &str| {
            url == path
                || url
                    .text()
                    .strip_suffix('*')
                    .is_some_and(|it| path.starts_with(it))
        };
        lists("verbs", self.verb)
            && match self.path {
                Some(path) => rule["nonResourceURLs"]
                    .items()
                    .iter()
                    .any(|url| covers(url, path)),
                None => {
                    lists("apiGroups", self.group)
                        && (lists("resources", &self.full_resource())
                            || !self.subresource.is_empty()
                                && rule["resources"].has(&format!("*/{}", self.subresource)))
                        && (rule["resourceNames"].is_blank()
                            || rule["resourceNames"].has(self.name))
                }
            }
    }
}

impl User {
    fn is_in(&self, group: &str) -> bool {
        match self {
            User::Administrator => group == "system:masters",
            User::Named { groups, .. } => groups.iter().any(|it| it == group),
        }
    }

    fn is(&self, subject: &Value, binding: &Value) -> bool {
        let name = subject["name"].text();
        match subject["kind"].text() {
            "User" => self.name() == name,
            "Group" => self.is_in(name),
            _ => {
                self.name()
                    == format!(
                        "system:serviceaccount:{}:{name}",
                        namespace_of(subject, binding)
                    )
            }
        }
    }
}

fn namespace_of<'a>(subject: &'a Value, binding: &'a Value) -> &'a str {
    subject
        .get("namespace")
        .unwrap_or(binding.meta("namespace"))
        .text()
}

impl Cluster {
    pub fn authorize(&self, user: &User, wanted: &Attributes) -> Result<()> {
        let Err(reason) = self.decide(user, wanted) else {
            return Ok(());
        };
        let object = match (wanted.path, wanted.namespace) {
            (Some(path), _) => format!("path {}", quote(path)),
            (None, namespace) => {
                let scope = if namespace.is_empty() {
                    "at the cluster scope".into()
                } else {
                    format!("in the namespace {}", quote(namespace))
                };
                format!(
                    "resource {} in API group {} {scope}",
                    quote(&wanted.full_resource()),
                    quote(wanted.group)
                )
            }
        };
        let colon = if reason.is_empty() { "" } else { ": " };
        let why = format!(
            "User {} cannot {} {object}{colon}{reason}",
            quote(user.name()),
            wanted.verb
        );
        Err(Subject::new(wanted.group, wanted.resource, wanted.name).forbidden(why))
    }

    /// Both answers have a reason, which may be empty.
    pub(super) fn decide(&self, user: &User, wanted: &Attributes) -> Result<String, String> {
        let allows = |rules: &Value| rules.items().iter().any(|rule| wanted.is_allowed_by(rule));
        if user.is_in("system:masters")
            || user.is_in("system:authenticated") && allows(&FOR_EVERYONE)
        {
            return Ok(String::new());
        }
        let mut missing = Vec::new();
        for (binding, subject) in self.bindings_of(user, wanted.namespace) {
            match self.rules_of(binding) {
                Ok(rules) if allows(rules) => return Ok(describe(binding, subject)),
                Err(status) if !missing.contains(&status.message) => missing.push(status.message),
                _ => {}
            }
        }
        Err(match missing.as_slice() {
            [] => String::new(),
            [only] => format!("RBAC: {only}"),
            several => format!("RBAC: [{}]", several.join(", ")),
        })
    }

    fn bindings_of<'a>(
        &'a self,
        user: &'a User,
        namespace: &str,
    ) -> impl Iterator<Item = (&'a Value, &'a Value)> + use<'a> {
        let local = (!namespace.is_empty()).then(|| self.store.values("rolebindings", namespace));
        let bindings = self
            .store
            .values("clusterrolebindings", "")
            .chain(local.into_iter().flatten());
        bindings.filter_map(|binding| {
            Some((
                binding,
                binding["subjects"]
                    .items()
                    .iter()
                    .find(|it| user.is(it, binding))?,
            ))
        })
    }

    fn rules_of(&self, binding: &Value) -> Result<&Value> {
        let name = binding["roleRef"]["name"].text();
        let (role, kind) = match binding["roleRef"]["kind"].text() {
            "Role" => (
                self.store.find(
                    "roles",
                    &format!("{}/{name}", binding.meta("namespace").text()),
                ),
                "role",
            ),
            _ => (self.store.find("clusterroles", name), "clusterrole"),
        };
        match role {
            Some(role) => Ok(&role["rules"]),
            None if kind == "clusterrole" && name == "cluster-admin" => Ok(&CLUSTER_ADMIN),
            None => Err(Subject::new(RBAC, kind, name).not_found()),
        }
    }

    /// Refuses a binding to one of the roles that only a real cluster starts with.
    pub fn check_role_is_modelled(&self, binding: &Value) -> Result<()> {
        let name = binding["roleRef"]["name"].text();
        let is_initial = NOT_MODELLED.contains(&name) || name.starts_with("system:");
        if binding["roleRef"]["kind"] == "ClusterRole"
            && is_initial
            && self.rules_of(binding).is_err()
        {
            return Err(Status::not_modelled(format!(
                "the default ClusterRole {}; create it first",
                quote(name)
            )));
        }
        Ok(())
    }

    /// Nobody may grant what they do not hold, unless they may `escalate` the role or `bind` it.
    pub fn check_escalation(&self, call: &Call, object: &Value) -> Result<()> {
        let (user, role) = (&call.user, &object["roleRef"]);
        let (bound, name) = (
            format!("{}s", role["kind"].text().to_lowercase()),
            object.meta("name").text(),
        );
        let exemption = match role {
            Value::Null => Attributes::of_call("escalate", call),
            _ => Attributes {
                resource: &bound,
                name: role["name"].text(),
                ..Attributes::of_call("bind", call)
            },
        };
        if self.decide(user, &exemption).is_ok() {
            return Ok(());
        }
        if role["name"] == "" {
            return Err(Status::bad_request("Name parameter required."));
        }
        let rules = if role.is_null() {
            &object["rules"]
        } else {
            self.rules_of(object)
                .map_err(|_| call.resource.subject(role["name"].text()).not_found())?
        };
        let mut lacking = BTreeSet::new();
        for rule in rules.items() {
            let each = |field: &'static str| rule[field].items().iter().map(Json::text);
            let names: Vec<_> = if rule["resourceNames"].is_blank() {
                vec![""]
            } else {
                each("resourceNames").collect()
            };
            for verb in each("verbs") {
                let pairs = each("apiGroups")
                    .flat_map(|group| each("resources").map(move |resource| (group, resource)));
                let resources = pairs.flat_map(|(group, full)| {
                    let (resource, subresource) = full.split_once('/').unwrap_or((full, ""));
                    names.iter().map(move |name| Attributes {
                        verb,
                        group,
                        resource,
                        subresource,
                        name,
                        namespace: &call.namespace,
                        path: None,
                    })
                });
                let all = resources
                    .chain(each("nonResourceURLs").map(|path| Attributes::of_path(verb, path)));
                lacking.extend(all.filter(|it| self.decide(user, it).is_err()).map(|it| {
                    match it.path {
                        Some(path) => format!(
                            "{{NonResourceURLs:[{}], Verbs:[{}]}}",
                            quote(path),
                            quote(verb)
                        ),
                        None => format!(
                            "{{APIGroups:[{}], Resources:[{}], Verbs:[{}]}}",
                            quote(it.group),
                            quote(&it.full_resource()),
                            quote(verb)
                        ),
                    }
                }));
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let groups: Vec<_> = user.to_value()["groups"]
            .items()
            .iter()
            .map(Value::to_string)
            .collect();
        Err(call.resource.subject(name).forbidden(format!(
            "user {} (groups=[{}]) is attempting to grant RBAC permissions not currently held:\n{}",
            quote(user.name()),
            groups.join(" "),
            Vec::from_iter(lacking).join("\n"),
        )))
    }
}

fn describe(binding: &Value, subject: &Value) -> String {
    let qualified = |name: &Value, namespace: &str| match namespace {
        "" => name.to_string(),
        _ => quote(&format!("{}/{namespace}", name.text())),
    };
    let namespace = if subject["kind"] == "ServiceAccount" {
        namespace_of(subject, binding)
    } else {
        ""
    };
    format!(
        "RBAC: allowed by {} {} of {} {} to {} {}",
        binding["kind"].text(),
        qualified(binding.meta("name"), binding.meta("namespace").text()),
        binding["roleRef"]["kind"].text(),
        binding["roleRef"]["name"],
        subject["kind"].text(),
        qualified(&subject["name"], namespace),
    )
}
