//! A recorded request, classified as the API server would.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Instant,
};

use bytes::Bytes;
use http::{HeaderMap, Method, Version, request::Parts};
use serde_json::Value;

use super::query::Query;
use crate::wait::now;

/// A Kubernetes verb. A read of a path that is not a resource, such as discovery, is a `Get`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a collection.
    List,
    /// Follows a collection. Includes streaming lists.
    Watch,
    /// A `POST`.
    Create,
    /// A `PUT`.
    Update,
    /// A patch that is not a server-side apply.
    Patch,
    /// A server-side apply.
    Apply,
    /// Deletes one object or a collection.
    Delete,
}

impl Verb {
    /// Whether it is anything but a get, a list or a watch.
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

/// A request as the client sent it. Its status and its end are filled in as they happen.
#[derive(Clone)]
pub struct Request(Arc<Record>);

struct Record {
    verb: Verb,
    target: Target,
    method: Method,
    path: String,
    query: Query,
    version: Version,
    headers: HeaderMap,
    body: Bytes,
    connection: u64,
    received_at: Instant,
    status: OnceLock<u16>,
    finished_at: OnceLock<Instant>,
}

/// What a path addresses. Parts that it does not have are empty.
#[derive(Debug, Default, PartialEq)]
struct Target {
    group: String,
    namespace: String,
    resource: String,
    name: String,
    subresource: String,
}

impl Target {
    fn parse(path: &str) -> Self {
        let segments: Vec<_> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _version, rest @ ..] => ("", rest),
            ["apis", group, _version, rest @ ..] => (*group, rest),
            _ => return Self::default(),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, inside @ ..] if !inside.is_empty() => (*namespace, inside),
            _ => ("", rest),
        };
        let segment = |index: usize| {
            percent_encoding::percent_decode_str(rest.get(index).unwrap_or(&""))
                .decode_utf8_lossy()
                .into_owned()
        };
        Self {
            group: group.to_owned(),
            namespace: namespace.to_owned(),
            resource: segment(0),
            name: segment(1),
            subresource: segment(2),
        }
    }
}

impl Request {
    pub(super) fn new(parts: &Parts, body: Bytes, connection: u64) -> Self {
        let mut target = Target::parse(parts.uri.path());
        let query = Query::parse(parts.uri.query().unwrap_or_default());
        let content_type = parts
            .headers
            .get("content-type")
            .map_or(&[][..], |value| value.as_bytes());
        let verb = match parts.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH if content_type.starts_with(b"application/apply-patch") => Verb::Apply,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if target.resource.is_empty() || !target.name.is_empty() => Verb::Get,
            _ if query.is_true("watch") => Verb::Watch,
            _ => Verb::List,
        };
        if verb == Verb::Create && target.name.is_empty() {
            let object: Value = serde_json::from_slice(&body).unwrap_or_default();
            target.name = object["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
        }
        // Copied, because hyper's values would keep its whole read buffer alive for as long as the log.
        let headers = parts.headers.iter().filter_map(|(name, value)| {
            Some((
                name.clone(),
                http::HeaderValue::from_bytes(value.as_bytes()).ok()?,
            ))
        });
        Self(Arc::new(Record {
            verb,
            target,
            method: parts.method.clone(),
            path: parts.uri.path().to_owned(),
            query,
            version: parts.version,
            headers: headers.collect(),
            body: Bytes::copy_from_slice(&body),
            connection,
            received_at: now(),
            status: OnceLock::new(),
            finished_at: OnceLock::new(),
        }))
    }

    /// The Kubernetes verb.
    pub fn verb(&self) -> Verb {
        self.0.verb
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        &self.0.target.group
    }

    /// The plural name of the resource; empty for discovery and other paths without one.
    pub fn resource(&self) -> &str {
        &self.0.target.resource
    }

    /// The subresource, or empty.
    pub fn subresource(&self) -> &str {
        &self.0.target.subresource
    }

    /// The namespace, or empty.
    pub fn namespace(&self) -> &str {
        &self.0.target.namespace
    }

    /// The object's name, or empty. For a create it is taken from the body.
    pub fn name(&self) -> &str {
        &self.0.target.name
    }

    /// The path, without the query.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// The query, with percent-encoding removed.
    pub fn query(&self) -> String {
        self.0.query.decoded()
    }

    /// The decoded value of one query parameter.
    pub fn param(&self, key: &str) -> Option<&str> {
        self.0.query.get(key)
    }

    /// Whether it is a watch that asks for initial events.
    pub fn is_streaming_list(&self) -> bool {
        self.verb() == Verb::Watch && self.0.query.is_true("sendInitialEvents")
    }

    /// The value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers.get(name)?.to_str().ok()
    }

    /// The `Accept` header, or empty.
    pub fn accept(&self) -> &str {
        self.header("accept").unwrap_or_default()
    }

    /// The bearer token, or empty.
    pub fn token(&self) -> &str {
        self.header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default()
    }

    /// Whether it came over HTTP/2.
    pub fn is_http2(&self) -> bool {
        self.0.version == Version::HTTP_2
    }

    /// The number of the connection that carried it, counted from 0.
    pub fn connection(&self) -> u64 {
        self.0.connection
    }

    /// The body; empty for a read.
    pub fn body(&self) -> &[u8] {
        &self.0.body
    }

    /// The body as JSON; null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.body()).unwrap_or_default()
    }

    /// When it arrived.
    pub fn received_at(&self) -> Instant {
        self.0.received_at
    }

    /// The status of the response, once there is one. If the reply was dropped, the status that it had.
    pub fn status(&self) -> Option<u16> {
        self.0.status.get().copied()
    }

    /// When the response ended or either side gave up.
    pub fn finished_at(&self) -> Option<Instant> {
        self.0.finished_at.get().copied()
    }

    pub(super) fn method(&self) -> &Method {
        &self.0.method
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    pub(super) fn parameters(&self) -> &Query {
        &self.0.query
    }

    pub(super) fn is_open_watch(&self) -> bool {
        self.verb() == Verb::Watch && self.status() == Some(200) && self.finished_at().is_none()
    }

    pub(super) fn record_status(&self, status: u16) {
        self.0.status.get_or_init(|| status);
    }

    pub(super) fn record_finish(&self) {
        self.0.finished_at.get_or_init(now);
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}?{}", self.verb(), self.path(), self.query())?;
        self.status()
            .map_or(Ok(()), |status| write!(f, " -> {status}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Target;

    #[test]
    fn paths_are_split_as_the_server_splits_them() {
        for (path, expected) in [
            ("/version", ["", "", "", "", ""]),
            ("/api/v1/namespaces/a", ["", "", "namespaces", "a", ""]),
            (
                "/api/v1/namespaces/a/finalize",
                ["", "", "namespaces", "a", "finalize"],
            ),
            ("/api/v1/namespaces/a/pods", ["", "a", "pods", "", ""]),
            ("/api/v1/nodes/a%3Ab", ["", "", "nodes", "a:b", ""]),
            (
                "/apis/apps/v1/namespaces/a/daemonsets/b/status",
                ["apps", "a", "daemonsets", "b", "status"],
            ),
        ] {
            let Target {
                group,
                namespace,
                resource,
                name,
                subresource,
            } = Target::parse(path);
            assert_eq!(
                [group, namespace, resource, name, subresource],
                expected,
                "{path}"
            );
        }
    }
}
