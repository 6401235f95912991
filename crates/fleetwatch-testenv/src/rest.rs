//! JSON requests to a control plane, as a member of `system:masters`.

use std::{collections::HashMap, sync::Arc};

use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::{Error, Result, background, endpoint::Endpoint, error::Context, wait::DEADLINE};

const FIELD_MANAGER: &str = "fleetwatch-testenv";

#[derive(Clone)]
pub(crate) struct Rest {
    pub(crate) endpoint: Endpoint,
    /// Only to be driven on the background runtime.
    pub(crate) http: reqwest::Client,
    /// By API version and kind.
    resources: Arc<Mutex<HashMap<(String, String), Resource>>>,
}

#[derive(Clone)]
struct Resource {
    plural: String,
    namespaced: bool,
}

impl Rest {
    pub(crate) fn new(endpoint: Endpoint) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(endpoint.pki.client_config()?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .context("build an HTTP client")?;
        Ok(Self {
            endpoint,
            http,
            resources: Arc::default(),
        })
    }

    fn prepare(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/{}", self.endpoint.url(), path.trim_start_matches('/'));
        self.http
            .request(method, url)
            .bearer_auth(&self.endpoint.master_token)
            .header("user-agent", FIELD_MANAGER)
    }

    pub(crate) async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self.prepare(method, path);
        send(match body {
            Some(body) => request
                .header(CONTENT_TYPE, content_type)
                .body(body.to_string()),
            None => request,
        })
        .await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.request(Method::GET, path, None).await
    }

    pub(crate) async fn get_as(&self, path: &str, accept: &str) -> Result<Value> {
        send(self.prepare(Method::GET, path).header(ACCEPT, accept)).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.request(Method::POST, path, Some(body)).await
    }

    pub(crate) async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.request(Method::PATCH, path, Some(patch)).await
    }

    pub(crate) async fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!(
            "{}?fieldManager={FIELD_MANAGER}&force=true",
            self.path_of(object).await?
        );
        let request = self
            .prepare(Method::PATCH, &path)
            .header(CONTENT_TYPE, "application/apply-patch+yaml");
        send(request.body(object.to_string())).await
    }

    pub(crate) async fn path_of(&self, object: &Value) -> Result<String> {
        let field = |pointer| {
            let value = object.pointer(pointer).and_then(Value::as_str);
            value.ok_or_else(|| Error::failed("address an object", format!("it has no {pointer}")))
        };
        let (api_version, kind, name) = (
            field("/apiVersion")?,
            field("/kind")?,
            field("/metadata/name")?,
        );
        let root = format!(
            "/{}/{api_version}",
            if api_version.contains('/') {
                "apis"
            } else {
                "api"
            }
        );
        let Resource { plural, namespaced } = self.discover(&root, kind).await?;
        Ok(if namespaced {
            format!(
                "{root}/namespaces/{}/{plural}/{name}",
                field("/metadata/namespace").unwrap_or("default")
            )
        } else {
            format!("{root}/{plural}/{name}")
        })
    }

    async fn discover(&self, root: &str, kind: &str) -> Result<Resource> {
        let key = (root.to_owned(), kind.to_owned());
        if let Some(known) = self.resources.lock().get(&key) {
            return Ok(known.clone());
        }
        let discovery = self.get(root).await?;
        let resource = elements(&discovery["resources"])
            .find_map(|resource| {
                let plural = resource["name"]
                    .as_str()
                    .filter(|name| !name.contains('/'))?
                    .to_owned();
                (resource["kind"] == kind).then(|| Resource {
                    plural,
                    namespaced: resource["namespaced"] == true,
                })
            })
            .ok_or_else(|| {
                Error::failed(
                    format!("address a {kind}"),
                    format!("{root} has no such kind"),
                )
            })?;
        self.resources.lock().insert(key, resource.clone());
        Ok(resource)
    }

    pub(crate) fn forget_discovery(&self) {
        self.resources.lock().clear();
    }
}

/// Sends a request. A reply that is not JSON is returned as a string.
pub(crate) async fn send(request: RequestBuilder) -> Result<Value> {
    let (client, request) = request.timeout(DEADLINE).build_split();
    let request = request.context("build a request")?;
    let summary = format!("{} {}", request.method(), request.url().path());
    let exchange = background::run(async move {
        let response = client.execute(request).await?;
        Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
    });
    let (status, bytes) = exchange.await.context(&summary)?;
    let text = || String::from_utf8_lossy(&bytes).trim_end().to_owned();
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_else(|_| text().into());
    if status.is_success() {
        return Ok(body);
    }
    let message = body["message"].as_str().map_or_else(text, str::to_owned);
    Err(Error::Refused {
        request: summary,
        code: status.as_u16(),
        message,
    })
}

/// The elements of a JSON array; none for any other value.
pub(crate) fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Maps a 404 to `None`.
pub(crate) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        result => result.map(Some),
    }
}
