//! Service accounts with chosen permissions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use fleetwatch::Grant;
use http::Method;
use k8s_openapi::api::rbac::v1::PolicyRule;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    ControlPlane, Request, Result, Verb,
    endpoint::Endpoint,
    error::or_fail,
    rest::{Rest, found},
    wait::{DEADLINE, Pacer},
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// Every role also allows a made-up resource in this group, named after the role. Asking about that shows
/// when this very role is in effect, whatever other roles allow.
const MARKER_GROUP: &str = "marker.testenv.invalid";
const TOKEN_LIFETIME_SECONDS: u32 = 30 * 24 * 3600;

/// A service account and its token. Its methods panic when the server refuses.
pub struct Identity {
    rest: Rest,
    endpoint: Endpoint,
    namespace: String,
    name: String,
    bindings: Mutex<Vec<Value>>,
    grants: Mutex<Vec<Grant>>,
}

/// Identities.
impl ControlPlane {
    /// Creates a service account in an existing namespace, and waits until `grants` are in effect.
    pub async fn identity(
        &self,
        namespace: &str,
        name: &str,
        grants: impl IntoIterator<Item = Grant>,
    ) -> Identity {
        let metadata = json!({ "namespace": namespace, "name": name });
        self.apply(json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }))
            .await;
        let mut identity = Identity {
            rest: self.rest.clone(),
            endpoint: self.rest.endpoint.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            bindings: Mutex::default(),
            grants: Mutex::default(),
        };
        identity.endpoint.token = identity.issue_token().await;
        identity.grant(grants).await;
        identity
    }
}

impl Identity {
    /// The name that the API server knows it by: `system:serviceaccount:namespace:name`.
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// Its bearer token.
    pub fn token(&self) -> &str {
        &self.endpoint.token
    }

    /// A client configuration with its token.
    pub fn config(&self) -> kube::Config {
        self.endpoint.config()
    }

    /// `config` with its token in place of the credentials, as for a proxy or a [`Perturbation`](crate::Perturbation).
    pub fn sign_in(&self, config: kube::Config) -> kube::Config {
        let mut signed_in = config;
        signed_in.auth_info = self.config().auth_info;
        signed_in
    }

    /// A new client with its token.
    pub fn client(&self) -> kube::Client {
        self.endpoint.client()
    }

    /// A kubeconfig with its token, as YAML.
    pub fn kubeconfig(&self) -> String {
        self.endpoint.kubeconfig()
    }

    /// Issues another token. Earlier ones stay valid.
    pub async fn issue_token(&self) -> String {
        let path = format!(
            "/api/v1/namespaces/{}/serviceaccounts/{}/token",
            self.namespace, self.name
        );
        let request = json!({ "spec": { "expirationSeconds": TOKEN_LIFETIME_SECONDS } });
        let reply = or_fail(self.rest.post(&path, &request).await);
        reply["status"]["token"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Adds permissions, and waits until they are in effect.
    pub async fn grant(&self, grants: impl IntoIterator<Item = Grant>) {
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        for grant in grants {
            roles
                .entry(grant.namespace().map(String::from))
                .or_default()
                .push(grant.rule().clone());
            self.grants.lock().push(grant);
        }
        for (namespace, rules) in roles {
            or_fail(self.bind(namespace, rules).await);
        }
    }

    /// What it was granted, but did not use in any of its own among these requests of a
    /// [`FaultProxy`](crate::FaultProxy). They are sorted, and written like `patch nodes/status`.
    ///
    /// Whatever is watched counts as listed too, since a server without streaming lists needs that. Verbs
    /// that the server checks on the side, such as `bind`, are never seen in use. Names are not compared.
    pub fn unused_rights(&self, requests: &[Request]) -> Vec<String> {
        let own: Vec<_> = requests
            .iter()
            .filter(|request| request.token() == self.token())
            .collect();
        let mut unused = BTreeSet::new();
        for grant in self.grants.lock().iter() {
            for resource in grant.rule().resources.iter().flatten() {
                let is_used = |verb: &&String| {
                    own.iter()
                        .any(|request| needs(request, grant, resource, verb))
                };
                let verbs = grant.rule().verbs.iter().filter(|verb| !is_used(verb));
                unused.extend(verbs.map(|verb| format!("{verb} {resource}")));
            }
        }
        unused.into_iter().collect()
    }

    /// Takes away every granted permission, and waits until requests get 403. Open watches keep running.
    pub async fn revoke(&self) {
        self.grants.lock().clear();
        let bindings = std::mem::take(&mut *self.bindings.lock());
        for binding in &bindings {
            let path = or_fail(self.rest.path_of(binding).await);
            or_fail(found(self.rest.request(Method::DELETE, &path, None).await));
            or_fail(self.await_effect(binding, false).await);
        }
    }

    async fn bind(&self, namespace: Option<String>, mut rules: Vec<PolicyRule>) -> Result<()> {
        let name = format!("{}-{:016x}", self.name, self.rest.endpoint.random().u64(..));
        let kind = if namespace.is_some() {
            "Role"
        } else {
            "ClusterRole"
        };
        let metadata = json!({ "namespace": namespace, "name": name });
        rules.push(Grant::new(MARKER_GROUP, &[&name], &["get"]).rule().clone());
        let api_version = format!("{RBAC}/v1");
        let role = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules });
        let binding = json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": { "apiGroup": RBAC, "kind": kind, "name": name },
            "subjects": [{ "kind": "ServiceAccount", "namespace": self.namespace, "name": self.name }],
        });
        self.rest.apply(&role).await?;
        self.rest.apply(&binding).await?;
        self.bindings.lock().push(binding.clone());
        self.await_effect(&binding, true).await
    }

    async fn await_effect(&self, binding: &Value, allowed: bool) -> Result<()> {
        let review = json!({ "spec": {
            "user": self.username(),
            "resourceAttributes": {
                "group": MARKER_GROUP,
                "resource": binding["metadata"]["name"],
                "namespace": binding["metadata"]["namespace"],
                "verb": "get",
            },
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let mut pacer = Pacer::new(DEADLINE);
        while self.rest.post(path, &review).await?["status"]["allowed"] != allowed {
            pacer
                .wait_for(&format!("the permissions of {} to change", self.username()))
                .await?;
        }
        Ok(())
    }
}

/// Whether the request took one verb on one resource of a grant.
fn needs(request: &Request, grant: &Grant, resource: &str, verb: &str) -> bool {
    let verbs: &[&str] = match request.verb() {
        Verb::Get => &["get"],
        Verb::List => &["list"],
        Verb::Watch => &["list", "watch"],
        Verb::Create => &["create"],
        Verb::Update => &["update"],
        // An apply creates its object unless that happens to exist.
        Verb::Apply if request.subresource().is_empty() => &["create", "patch"],
        Verb::Apply | Verb::Patch => &["patch"],
        Verb::Delete if request.name().is_empty() => &["deletecollection"],
        Verb::Delete => &["delete"],
    };
    verbs.contains(&verb)
        && resource.split_once('/').unwrap_or((resource, ""))
            == (request.resource(), request.subresource())
        && grant
            .rule()
            .api_groups
            .iter()
            .flatten()
            .any(|group| group == request.group())
        && grant
            .namespace()
            .is_none_or(|namespace| namespace == request.namespace())
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.username()).finish()
    }
}
