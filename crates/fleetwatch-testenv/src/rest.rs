//! JSON requests to a control plane, as a member of `system:masters`.

use std::{collections::HashMap, io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::{
    Method, Request, Response,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
    request::Builder,
};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use crate::{
    Error, Result, background,
    endpoint::{Address, Endpoint},
    error::Context,
    memory::host::{Handler, Host, Reply},
    pki::Pki,
    wait::{DEADLINE, within},
};

const FIELD_MANAGER: &str = "fleetwatch-testenv";
/// Tests write selectors into paths as kubectl takes them.
const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone)]
pub(crate) struct Rest {
    pub(crate) endpoint: Endpoint,
    transport: Transport,
    /// By API version and kind.
    resources: Arc<Mutex<HashMap<(String, String), Resource>>>,
}

#[derive(Clone)]
enum Transport {
    /// Its connections end with the runtime that drives it, so a shared one needs the background runtime.
    Http(reqwest::Client),
    Memory(Arc<Host>),
}

#[derive(Clone)]
struct Resource {
    plural: String,
    namespaced: bool,
}

impl Rest {
    pub(crate) fn new(endpoint: Endpoint) -> Result<Self> {
        let transport = match &endpoint.address {
            Address::Memory(host) => Transport::Memory(host.clone()),
            Address::Loopback(_, pki) => {
                Transport::Http(http_client(pki)?.build().context("build an HTTP client")?)
            }
        };
        Ok(Self {
            endpoint,
            transport,
            resources: Arc::default(),
        })
    }

    /// For a server on a Unix socket.
    #[cfg_attr(not(unix), allow(unused))]
    pub(crate) fn on_socket(&self, socket: PathBuf) -> Result<Self> {
        let Address::Loopback(_, pki) = &self.endpoint.address else {
            return Err(Error::failed("open a socket", "the cluster is in memory"));
        };
        let client = http_client(pki)?;
        #[cfg(unix)]
        let client = client.unix_socket(socket);
        let transport = Transport::Http(client.build().context("build an HTTP client")?);
        Ok(Self {
            transport,
            ..self.clone()
        })
    }

    /// Sends a request as it is. One with only a path in its URI goes to the endpoint.
    pub(crate) fn exchange(&self, request: Request<Bytes>) -> Reply {
        let client = match &self.transport {
            Transport::Memory(host) => return host.clone().handle(request),
            Transport::Http(client) => client.clone(),
        };
        let (parts, body) = request.into_parts();
        let url = match parts.uri.authority() {
            Some(_) => parts.uri.to_string(),
            None => format!("{}{}", self.endpoint.url(), parts.uri),
        };
        Box::pin(async move {
            let request = client
                .request(parts.method, url)
                .headers(parts.headers)
                .body(body);
            let reply = request.send().await.map_err(io::Error::other)?;
            let (status, headers) = (reply.status(), reply.headers().clone());
            let chunks = stream::try_unfold(reply, |mut reply| async {
                Ok(reply
                    .chunk()
                    .await
                    .map_err(io::Error::other)?
                    .map(|chunk| (chunk, reply)))
            });
            let mut response = Response::new(chunks.boxed());
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok(response)
        })
    }

    /// A reply that is not JSON is returned as a string.
    pub(crate) async fn send(&self, request: Builder, body: Option<&Value>) -> Result<Value> {
        let body = body
            .map(|body| Bytes::from(body.to_string()))
            .unwrap_or_default();
        let request = request.body(body).context("build a request")?;
        let summary = format!("{} {}", request.method(), request.uri().path());
        let reply = self.exchange(request);
        let mut whole = async move {
            let (parts, body) = reply.await?.into_parts();
            io::Result::Ok((parts.status, body.try_collect::<Vec<_>>().await?.concat()))
        }
        .boxed();
        if let Transport::Http(_) = self.transport {
            whole = background::run(whole).boxed();
        }
        let late = || Error::failed(&summary, format!("no answer within {DEADLINE:?}"));
        let (status, bytes) = within(DEADLINE, whole)
            .await
            .ok_or_else(late)?
            .context(&summary)?;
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

    fn prepare(&self, method: Method, path: &str) -> Builder {
        let path = utf8_percent_encode(path.trim_start_matches('/'), NOT_IN_URI);
        Request::builder()
            .method(method)
            .uri(format!("/{path}"))
            .header(
                AUTHORIZATION,
                format!("Bearer {}", self.endpoint.master_token),
            )
            .header(USER_AGENT, FIELD_MANAGER)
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
        let mut request = self.prepare(method, path);
        if body.is_some() {
            request = request.header(CONTENT_TYPE, content_type);
        }
        self.send(request, body).await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.request(Method::GET, path, None).await
    }

    pub(crate) async fn get_as(&self, path: &str, accept: &str) -> Result<Value> {
        self.send(self.prepare(Method::GET, path).header(ACCEPT, accept), None)
            .await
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
        self.send(request, Some(object)).await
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

impl Handler for Rest {
    fn accepts_connections(&self) -> bool {
        match &self.transport {
            Transport::Http(_) => true,
            Transport::Memory(host) => host.accepts_connections(),
        }
    }

    fn handle(self: Arc<Self>, request: Request<Bytes>) -> Reply {
        self.exchange(request)
    }
}

fn http_client(pki: &Pki) -> Result<reqwest::ClientBuilder> {
    let builder = reqwest::Client::builder().tls_backend_preconfigured(pki.client_config()?);
    Ok(builder
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none()))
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
