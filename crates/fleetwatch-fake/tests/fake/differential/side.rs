//! One of the two servers, and what it has said so far.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use bytes::Bytes;
use fleetwatch_fake::ApiServer;
use http::{Request, Response, header};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use serde_json::{Value, json};

use super::case::Step;

pub type Stream = UnsyncBoxBody<Bytes, String>;

pub const ABORTED: u16 = 599;
const DEADLINE: Duration = Duration::from_secs(30);

pub enum Server {
    /// The administrator's client, and the limited account's.
    Real(kube::Client, kube::Client),
    /// With the limited account's token.
    Fake(ApiServer, String),
}

pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

pub struct Side {
    pub server: Server,
    /// What each placeholder stands for.
    pub known: BTreeMap<String, Value>,
    /// Plants a difference.
    pub rewrite: fn(&str) -> String,
}

impl Side {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            known: BTreeMap::new(),
            rewrite: str::to_owned,
        }
    }

    pub async fn open(&self, step: &Step) -> Response<Stream> {
        let (method, content_type) = match step.method {
            "APPLY" => ("PATCH", "application/apply-patch+yaml"),
            "MERGE" => ("PATCH", "application/merge-patch+json"),
            "STRATEGIC" => ("PATCH", "application/strategic-merge-patch+json"),
            "JSON" => ("PATCH", "application/json-patch+json"),
            "PAGES" => ("GET", "application/json"),
            other => (other, "application/json"),
        };
        let accept = match step.wants_metadata {
            true if step.method == "PAGES"
                || step.method == "DELETE" && step.path.contains('?') =>
            {
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
            }
            true => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            false => "application/json",
        };
        let body = if step.body.is_null() {
            String::new()
        } else {
            self.fill_in(step.body.clone()).to_string()
        };
        let request = Request::builder()
            .method(method)
            .uri((self.rewrite)(&step.path));
        let request = request
            .header(header::CONTENT_TYPE, content_type)
            .header(header::ACCEPT, accept)
            .header(header::USER_AGENT, "agent/1.0");
        match &self.server {
            Server::Real(administrator, limited) => {
                let client = if step.is_limited {
                    limited
                } else {
                    administrator
                };
                let response = client
                    .send(request.body(body.into_bytes().into()).expect("a request"))
                    .await;
                // The real server closes the connection when a handler panics.
                let aborted = || {
                    Response::builder()
                        .status(ABORTED)
                        .body(kube::client::Body::empty())
                        .expect("a response")
                };
                response
                    .unwrap_or_else(|_| aborted())
                    .map(|body| body.map_err(|error| error.to_string()).boxed_unsync())
            }
            Server::Fake(server, token) => {
                let request = if step.is_limited {
                    request.header(header::AUTHORIZATION, format!("Bearer {token}"))
                } else {
                    request
                };
                let response = server.handle(request.body(body.into()).expect("a request"));
                response.map(|body| {
                    body.map_err(|never: Infallible| never.to_string())
                        .boxed_unsync()
                })
            }
        }
    }

    async fn exchange(&mut self, step: &Step) -> Reply {
        let (head, body) = self.open(step).await.into_parts();
        let bytes = body.collect().await.expect("a whole body").to_bytes();
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let warnings = head
            .headers
            .get_all(header::WARNING)
            .iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()).into());
        if !step.path.contains("dryRun") {
            self.note(&body);
        }
        Reply {
            code: head.status.as_u16(),
            body,
            warnings: warnings.collect(),
        }
    }

    pub async fn send(&mut self, step: &Step) -> Reply {
        if step.method == "EDIT" {
            let path = step
                .path
                .split('?')
                .next()
                .unwrap_or_default()
                .trim_end_matches("/finalize");
            let mut read = self.exchange(&Step::new("GET", path, Value::Null)).await;
            if read.code != 200 {
                return read;
            }
            json_patch::merge(&mut read.body, &step.body);
            return self
                .exchange(&Step {
                    method: "PUT",
                    body: read.body,
                    ..step.clone()
                })
                .await;
        }
        let mut reply = self.exchange(step).await;
        let mut last = reply.body["metadata"].clone();
        while let Some(token) = last["continue"]
            .as_str()
            .filter(|it| step.method == "PAGES" && !it.is_empty())
        {
            let page = self
                .exchange(&Step {
                    path: format!("{}&continue={token}", step.path),
                    ..step.clone()
                })
                .await
                .body;
            last = page["metadata"].clone();
            let pages = reply
                .body
                .as_object_mut()
                .expect("a list")
                .entry("laterPages")
                .or_insert(json!([]));
            pages.as_array_mut().expect("a list").push(page);
        }
        reply
    }

    pub fn note(&mut self, object: &Value) {
        let metadata = &object["metadata"];
        if let (Some(kind), Some(name), true) = (
            object["kind"].as_str(),
            metadata["name"].as_str(),
            metadata["resourceVersion"].is_string(),
        ) {
            self.known
                .insert(format!("$uid:{kind}/{name}"), metadata["uid"].clone());
            self.known.insert(
                format!("$version:{kind}/{name}"),
                metadata["resourceVersion"].clone(),
            );
            self.known
                .entry(format!("$stale:{kind}/{name}"))
                .or_insert(metadata["resourceVersion"].clone());
        }
    }

    fn fill_in(&self, value: Value) -> Value {
        match value {
            Value::String(text) if text.starts_with('$') && text.contains(':') => {
                self.known.get(&text).cloned().unwrap_or("1".into())
            }
            Value::Array(items) => items.into_iter().map(|item| self.fill_in(item)).collect(),
            Value::Object(map) => map
                .into_iter()
                .map(|(key, item)| (key, self.fill_in(item)))
                .collect(),
            plain => plain,
        }
    }
}

/// The events of a watch, up to the first one of the object named `last`.
pub async fn events_until(mut stream: Stream, last: &str) -> Vec<Value> {
    let (mut events, mut buffer) = (Vec::new(), Vec::new());
    loop {
        let lines = String::from_utf8_lossy(&buffer).into_owned();
        let (whole, _) = lines.split_at(lines.rfind('\n').map_or(0, |end| end + 1));
        buffer.drain(..whole.len());
        for line in whole.lines() {
            let event: Value = serde_json::from_str(line).expect("an event");
            if event["object"]["metadata"]["name"] == last {
                return events;
            }
            events.push(event);
        }
        match tokio::time::timeout(DEADLINE, stream.frame()).await {
            Ok(Some(Ok(frame))) => buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
            _ => return [events, vec!["the watch ended early".into()]].concat(),
        }
    }
}
