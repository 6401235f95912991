//! Terse helpers that arrange and inspect objects of any kind, as JSON.

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    ControlPlane, Result,
    error::{Context, or_fail},
    rest::{Rest, elements, found},
    wait::{DEADLINE, Pacer},
};

const AGGREGATED_DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Objects, as the administrator. A `path` is an API path such as `/api/v1/namespaces/a/pods/b`, and may
/// have a query. Helpers that return no `Result` panic when the server refuses.
impl ControlPlane {
    /// Creates a namespace whose name is `prefix` and a unique suffix.
    pub async fn namespace(&self, prefix: &str) -> String {
        let namespace = json!({ "metadata": { "generateName": format!("{prefix}-") } });
        let created = self.create("/api/v1/namespaces", namespace).await;
        created["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Applies an object by force as the field manager `fleetwatch-testenv`, and returns what was stored.
    pub async fn apply(&self, object: impl Serialize) -> Value {
        or_fail(self.try_apply(object).await)
    }

    /// [`apply`](Self::apply), returning a refusal.
    pub async fn try_apply(&self, object: impl Serialize) -> Result<Value> {
        self.rest.apply(&to_json(object)?).await
    }

    /// Applies each document in turn, waiting after a CRD until it is usable.
    pub async fn apply_yaml(&self, yaml: &str) -> Vec<Value> {
        let documents: Vec<Value> =
            or_fail(serde_saphyr::from_multiple(yaml).context("parse the YAML"));
        let mut stored = Vec::new();
        for document in documents.iter().filter(|document| !document.is_null()) {
            let object = self.apply(document).await;
            if object["kind"] == "CustomResourceDefinition" {
                or_fail(await_crd(&self.rest, &object).await);
            }
            stored.push(object);
        }
        stored
    }

    /// Applies CRDs, and waits until each served version is in discovery and can be watched.
    ///
    /// The API server delays creates by two seconds while a CRD is new. This backdates the `Established`
    /// condition to avoid that; use [`apply`](Self::apply) to see a CRD arrive as it does in production.
    pub async fn install_crds(&self, crds: impl IntoIterator<Item = impl Serialize>) {
        let mut stored = Vec::new();
        for crd in crds {
            stored.push(self.apply(crd).await);
        }
        for crd in &stored {
            or_fail(await_crd(&self.rest, crd).await);
        }
    }

    /// Posts an object to the collection or subresource at `path`.
    pub async fn create(&self, path: &str, object: impl Serialize) -> Value {
        or_fail(self.rest.post(path, &or_fail(to_json(object))).await)
    }

    /// Reads an object, or whatever else is at `path`.
    pub async fn get(&self, path: &str) -> Value {
        or_fail(self.rest.get(path).await)
    }

    /// Reads an object that may not exist.
    pub async fn get_opt(&self, path: &str) -> Option<Value> {
        or_fail(found(self.rest.get(path).await))
    }

    /// The items of the collection at `path`.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        elements(&self.get(path).await["items"]).cloned().collect()
    }

    /// Sends a JSON merge patch to an object, or to a subresource such as `…/status`.
    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        or_fail(self.rest.patch(path, &patch).await)
    }

    /// Deletes an object or a collection. Finalizers and grace periods are not waited for.
    pub async fn delete(&self, path: &str) {
        or_fail(self.rest.request(Method::DELETE, path, None).await);
    }

    /// The API path of an object that has an `apiVersion`, a `kind` and a name.
    pub async fn path_of(&self, object: impl Serialize) -> String {
        or_fail(self.rest.path_of(&or_fail(to_json(object))).await)
    }

    /// Sends any request. `PATCH` is a JSON merge patch, and a reply that is not JSON becomes a string.
    pub async fn request(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value> {
        let method = method
            .parse()
            .context(format!("use the method {method:?}"))?;
        self.rest.request(method, path, body.as_ref()).await
    }
}

fn to_json(object: impl Serialize) -> Result<Value> {
    serde_json::to_value(object).context("serialize an object")
}

async fn await_crd(rest: &Rest, crd: &Value) -> Result<()> {
    rest.forget_discovery();
    let path = rest.path_of(crd).await?;
    let mut pacer = Pacer::new(DEADLINE);
    while !backdate_established(rest, &path).await? {
        pacer.wait_for(&format!("{path} to be established")).await?;
    }
    let group = crd["spec"]["group"].as_str().unwrap_or_default();
    let plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default();
    for version in elements(&crd["spec"]["versions"]).filter(|version| version["served"] == true) {
        let version = version["name"].as_str().unwrap_or_default();
        while !is_served(rest, group, version, plural)
            .await
            .unwrap_or(false)
        {
            pacer
                .wait_for(&format!("{plural} to be served in {group}/{version}"))
                .await?;
        }
    }
    Ok(())
}

/// Returns false if the CRD is not established yet, or changed meanwhile.
async fn backdate_established(rest: &Rest, path: &str) -> Result<bool> {
    let mut crd = rest.get(path).await?;
    let conditions = crd
        .pointer_mut("/status/conditions")
        .and_then(Value::as_array_mut);
    let is_established = |condition: &&mut Value| {
        condition["type"] == "Established" && condition["status"] == "True"
    };
    let Some(established) = conditions.into_iter().flatten().find(is_established) else {
        return Ok(false);
    };
    established["lastTransitionTime"] = "2000-01-01T00:00:00Z".into();
    match rest
        .request(Method::PUT, &format!("{path}/status"), Some(&crd))
        .await
    {
        Err(error) if error.code() == Some(409) => Ok(false),
        result => result.map(|_| true),
    }
}

async fn is_served(rest: &Rest, group: &str, version: &str, plural: &str) -> Result<bool> {
    let root = format!("/apis/{group}/{version}");
    // Only the watch cache can answer this list, so it is refused for as long as a watch would be.
    rest.get(&format!(
        "{root}/{plural}?resourceVersion=0&labelSelector=fleetwatch-testenv-probe"
    ))
    .await?;
    let (plain, aggregated) = (
        rest.get(&root).await?,
        rest.get_as("/apis", AGGREGATED_DISCOVERY).await?,
    );
    let in_plain = elements(&plain["resources"]).any(|resource| resource["name"] == plural);
    let in_aggregated = elements(&aggregated["items"])
        .filter(|item| item["metadata"]["name"] == group)
        .flat_map(|item| elements(&item["versions"]))
        .filter(|item| item["version"] == version)
        .flat_map(|item| elements(&item["resources"]))
        .any(|resource| resource["resource"] == plural);
    Ok(in_plain && in_aggregated)
}
