//! The harness's own requests to an API server.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleetwatch_testenv::ControlPlane;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{Request, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::timeout;

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
/// The cheapest form for the server to answer in, where the answer is not read.
const UNREAD: &str = "application/vnd.kubernetes.protobuf, application/json";
const DEADLINE: Duration = Duration::from_secs(120);

pub struct Api(kube::Client);

impl Api {
    pub fn of(plane: &ControlPlane) -> Self {
        Self(plane.client())
    }

    /// A plain HTTP server on this machine.
    pub fn local(port: u16) -> Result<Self> {
        Ok(Self(
            kube::Config::new(format!("http://127.0.0.1:{port}").parse()?).try_into()?,
        ))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(
            &self.send("GET", path, JSON, JSON, Vec::new()).await?,
        )?)
    }

    pub async fn post(&self, path: &str, body: Vec<u8>) -> Result<Vec<u8>> {
        self.send("POST", path, JSON, JSON, body).await
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        Ok(serde_json::from_slice(
            &self
                .send("PATCH", path, MERGE_PATCH, JSON, patch.to_string().into())
                .await?,
        )?)
    }

    /// Creates an object, and writes its status as a second field manager, as a cluster would.
    pub async fn create(&self, mut object: Value) -> Result<()> {
        let (status, collection) = (object["status"].take(), collection_of(&object));
        let path = format!("{collection}?fieldManager=kube-controller-manager");
        self.send("POST", &path, JSON, UNREAD, object.to_string().into())
            .await?;
        if !status.is_null() {
            let path = format!("{}/status?fieldManager=kubelet", path_of(&object));
            self.send(
                "PATCH",
                &path,
                MERGE_PATCH,
                UNREAD,
                json!({"status": status}).to_string().into(),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        stream::iter(objects)
            .map(|object| self.create(object))
            .buffer_unordered(16)
            .try_collect()
            .await
    }

    pub async fn for_each(&self, collection: &str, mut visit: impl FnMut(Value)) -> Result<()> {
        let mut token = String::new();
        loop {
            let mut page = self
                .get(&format!("{collection}?limit=500&continue={token}"))
                .await?;
            items(&mut page).into_iter().for_each(&mut visit);
            token = text(&page["metadata"]["continue"]).into();
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    /// The changes to a collection from now on.
    pub async fn watch(&self, collection: &str) -> Result<Watch> {
        let page = self.get(&format!("{collection}?limit=1")).await?;
        let path = format!(
            "{collection}?watch=1&resourceVersion={}",
            text(&page["metadata"]["resourceVersion"])
        );
        Ok(Watch(
            self.0
                .request_stream(Request::get(path).body(Vec::new())?)
                .await?
                .lines()
                .boxed(),
        ))
    }

    /// The sum of those of the server's metrics that `counts` accepts, given each name with its labels.
    pub async fn metric(&self, counts: impl Fn(&str) -> bool) -> Result<f64> {
        let page = String::from_utf8(
            self.send("GET", "/metrics", JSON, "text/plain", Vec::new())
                .await?,
        )?;
        let series = page
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(name, _)| counts(name));
        Ok(series
            .map(|(_, value)| value.parse::<f64>())
            .sum::<Result<f64, _>>()?
            + 0.0)
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        sent: &str,
        accept: &str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let request = Request::builder().method(method).uri(path);
        let request = request
            .header(header::CONTENT_TYPE, sent)
            .header(header::ACCEPT, accept);
        let exchange = async {
            let (head, body) = self.0.send(request.body(body.into())?).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            ensure!(
                head.status.is_success(),
                "{}: {}",
                head.status,
                String::from_utf8_lossy(&body)
            );
            Ok(body.into())
        };
        timeout(DEADLINE, exchange)
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .context(format!("{method} {path}"))
    }
}

pub struct Watch(BoxStream<'static, std::io::Result<String>>);

impl Watch {
    /// Waits for an event whose JSON has this text.
    pub async fn until(&mut self, wanted: &str) -> Result<()> {
        let search = async {
            while let Some(event) = self.0.try_next().await? {
                if event.contains(wanted) {
                    return Ok(());
                }
            }
            bail!("the watch ended")
        };
        timeout(DEADLINE, search)
            .await
            .with_context(|| format!("nothing wrote {wanted}"))?
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &mut Value) -> Vec<Value> {
    list["items"]
        .as_array_mut()
        .map(std::mem::take)
        .unwrap_or_default()
}

pub fn path_of(object: &Value) -> String {
    format!(
        "{}/{}",
        collection_of(object),
        text(&object["metadata"]["name"])
    )
}

fn collection_of(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .map(|name| format!("/namespaces/{name}"));
    let singular = text(&object["kind"]).to_lowercase();
    let stem = singular
        .strip_suffix('y')
        .map_or(singular.clone(), |stem| format!("{stem}ie"));
    format!("/{root}/{version}{}/{stem}s", namespace.unwrap_or_default())
}
