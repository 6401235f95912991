//! What the API server is told about the webhooks, with the exemptions that keep them from locking a cluster.

use serde_json::{Value, json};

use super::{
    admission::{Webhook, requirements},
    conversion::Conversion,
    settings::Installation,
};
use crate::Kind;

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The two kinds of configuration, each with whether it mutates.
pub(super) const KINDS: [(&str, bool); 2] = [
    ("MutatingWebhookConfiguration", true),
    ("ValidatingWebhookConfiguration", false),
];
pub(super) const API_VERSION: &str = "admissionregistration.k8s.io/v1";

/// Everything that is registered for one installation.
pub(super) struct Registration {
    pub installation: Installation,
    pub webhooks: Vec<std::sync::Arc<Webhook>>,
    pub conversions: Vec<Conversion>,
    /// The namespaces that the manager is confined to, or none.
    pub confined_to: Vec<String>,
    /// It runs in a pod, or behind the Service.
    pub is_deployed: bool,
}

impl Registration {
    /// A configuration without its webhooks.
    pub fn empty(&self, kind: &str) -> Value {
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": self.installation.metadata(false)})
    }

    /// The `webhooks` of a configuration, with every default of the server's, so that they can be compared.
    pub fn entries(&self, is_mutating: bool) -> Vec<Value> {
        self.webhooks
            .iter()
            .filter(|it| it.is_mutating == is_mutating)
            .map(|it| self.entry(it))
            .collect()
    }

    fn entry(&self, webhook: &Webhook) -> Value {
        let kind = &webhook.kind;
        let expressions = |selectors: &[String]| -> Vec<Value> {
            selectors
                .iter()
                .flat_map(|selector| requirements(selector).unwrap_or_default())
                .collect()
        };
        let mut namespaces = expressions(&webhook.namespaces);
        namespaces
            .push(json!({"key": NAME_LABEL, "operator": "NotIn", "values": self.exempt(kind)}));
        if !self.confined_to.is_empty() {
            namespaces
                .push(json!({"key": NAME_LABEL, "operator": "In", "values": self.confined_to}));
        }
        let objects = expressions(&webhook.objects);
        let mut operations: Vec<_> = webhook.operations.iter().map(|it| it.name()).collect();
        operations.sort_unstable();
        operations.dedup();
        let mut entry = json!({
            "name": format!("{}.{}", webhook.name, self.installation.configuration()),
            "admissionReviewVersions": ["v1"],
            "clientConfig": self.installation.client_config(&webhook.path()),
            "rules": [{
                "apiGroups": [kind.group()],
                "apiVersions": [kind.version()],
                "resources": [kind.route().map(|route| &*route.plural)],
                "operations": operations,
                "scope": "*",
            }],
            "matchPolicy": "Equivalent",
            "namespaceSelector": {"matchExpressions": namespaces},
            "objectSelector": if objects.is_empty() { json!({}) } else { json!({"matchExpressions": objects}) },
            "failurePolicy": if webhook.fails_open { "Ignore" } else { "Fail" },
            "sideEffects": "None",
            "timeoutSeconds": webhook.timeout.as_millis().div_ceil(1000) as u64,
        });
        if webhook.is_mutating {
            entry["reinvocationPolicy"] = "IfNeeded".into();
        }
        // Or else a stale `caBundle` could not be mended.
        if kind.name() == "CustomResourceDefinition"
            && kind.is_built_in()
            && !self.conversions.is_empty()
        {
            let ours: Vec<_> = self.conversions.iter().map(Conversion::crd_name).collect();
            let expression = format!("!(has(request.name) && request.name in {})", json!(ours));
            entry["matchConditions"] = json!([{"name": "not-our-own", "expression": expression}]);
        }
        entry
    }

    /// By namespace and not by a label, which anyone could give to an object that wants to slip past.
    pub fn exempt(&self, kind: &Kind) -> Vec<&str> {
        // A local run is often in `default`, where its author also tries the webhook.
        let is_needed = kind.is_built_in()
            && (self.is_deployed || ["Lease", "Pod", "Secret"].contains(&kind.name()));
        let mut exempt = vec!["kube-node-lease", "kube-system"];
        if is_needed && !exempt.contains(&self.installation.namespace.as_str()) {
            exempt.push(&self.installation.namespace);
        }
        exempt
    }

    /// A CRD's `spec.conversion`, without the `caBundle`. The other form of address is null, so that as a patch it removes that.
    pub fn conversion(&self, conversion: &Conversion) -> Value {
        let mut client = self.installation.client_config(&conversion.path());
        client[if self.installation.url.is_some() {
            "service"
        } else {
            "url"
        }] = Value::Null;
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}})
    }
}
