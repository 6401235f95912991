//! A request to the API server, described in Kubernetes' terms.

use std::fmt::Write;

use bytes::Bytes;
use http::{
    Method, Request,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE},
};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    Cause, Error, Kind, Result,
    object::Scope,
    protobuf,
    types::{kind::Route, name::path_of},
    util::digest::digest,
    wire::json,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
pub(super) const JSON: &str = "application/json";
// The list form on a watch gives an empty stream, and the single form on a list is refused.
const METADATA: &str = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Apply,
    Patch,
    JsonPatch,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Apply => "apply",
            Self::Patch | Self::JsonPatch => "patch",
            Self::Delete => "delete",
        }
    }

    pub(super) fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

#[derive(Clone)]
pub(crate) struct ApiRequest {
    pub verb: Verb,
    pub kind: Kind,
    pub namespace: Option<String>,
    /// For a create, this only names the object in errors.
    pub name: Option<String>,
    pub subresource: Option<String>,
    pub dry_run: bool,
    query: String,
    metadata_only: bool,
    is_streamed_list: bool,
    pub(super) protobuf: bool,
    body: Bytes,
}

impl ApiRequest {
    pub fn new(verb: Verb, kind: &Kind, namespace: Option<&str>, name: Option<&str>) -> Self {
        Self {
            verb,
            kind: kind.clone(),
            namespace: namespace.map(String::from),
            name: name.map(String::from),
            subresource: None,
            dry_run: false,
            query: String::new(),
            metadata_only: false,
            is_streamed_list: false,
            protobuf: false,
            body: Bytes::new(),
        }
    }

    /// A list or watch of a scope.
    pub fn over(verb: Verb, kind: &Kind, scope: &Scope) -> Self {
        let mut call = Self::new(verb, kind, scope.namespace.as_deref(), None);
        call.metadata_only = scope.metadata_only;
        if verb == Verb::Watch {
            call = call
                .param("watch", "true")
                .param("allowWatchBookmarks", "true");
        }
        let Some(selectors) = &scope.dedicated else {
            return call;
        };
        call.param("labelSelector", &selectors.labels.to_string())
            .param("fieldSelector", &selectors.fields.to_string())
    }

    /// Has a watch open with the current state.
    pub fn streamed_list(self) -> Self {
        let call = Self {
            is_streamed_list: true,
            ..self
        };
        call.param("sendInitialEvents", "true")
            .param("resourceVersionMatch", "NotOlderThan")
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            let lead = if self.query.is_empty() { '?' } else { '&' };
            let _ = write!(
                self.query,
                "{lead}{name}={}",
                utf8_percent_encode(value, ESCAPED)
            );
        }
        self
    }

    /// Prefers protobuf, if the tables describe the reply. The server may still answer in JSON.
    pub fn protobuf(self, wanted: bool) -> Self {
        Self {
            protobuf: wanted && (self.metadata_only || protobuf::covers(&self.kind)),
            ..self
        }
    }

    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }.param("dryRun", if dry_run { "All" } else { "" })
    }

    pub fn subresource(self, name: &str) -> Self {
        Self {
            subresource: Some(name.to_owned()),
            ..self
        }
    }

    pub fn body(self, body: &impl serde::Serialize) -> Self {
        Self {
            body: escape_for_yaml(
                serde_json::to_string(body).expect("a value serialises into memory"),
            )
            .into(),
            ..self
        }
    }

    #[cfg(test)]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[cfg(test)]
    pub fn query(&self) -> &str {
        &self.query
    }

    /// Equal for a call and its retries. The body is left out, since it may hold the time, and so is a
    /// generated name, since each attempt has another.
    pub(super) fn retry_key(&self) -> u64 {
        let is_create = self.verb == Verb::Create && self.subresource.is_none();
        let prefix = if is_create {
            json::value_at(&self.body, ["metadata", "generateName"])
        } else {
            None
        };
        let name = prefix.or(self.name.as_deref().map(str::as_bytes));
        digest((
            self.verb.name(),
            &self.kind,
            &self.namespace,
            name,
            &self.subresource,
            &self.query,
        ))
    }

    /// Names this call in an error.
    pub fn with_context(&self, error: Error) -> Error {
        let mut object = match (&self.namespace, &self.name) {
            (None, None) => None,
            (namespace, name) => Some(path_of(
                namespace.as_deref(),
                name.as_deref().unwrap_or("*"),
            )),
        };
        let verb = match (self.subresource.as_deref(), &mut object) {
            (Some("status"), _) => "write the status of",
            (Some("eviction"), _) => "evict",
            (Some("binding"), _) => "bind",
            (Some(_), _) => "call a subresource of",
            (None, _) => self.verb.name(),
        };
        let is_write = self.verb.is_write();
        error
            .doing(verb, &self.kind, object)
            .with(|details| details.in_doubt &= is_write)
    }

    pub(super) fn request(&self, route: &Route, gzip: bool) -> Result<Request<Body>> {
        let (method, content_type) = match self.verb {
            Verb::Get | Verb::List | Verb::Watch => (Method::GET, JSON),
            Verb::Create => (Method::POST, JSON),
            Verb::Update => (Method::PUT, JSON),
            Verb::Apply => (Method::PATCH, "application/apply-patch+yaml"),
            Verb::Patch => (Method::PATCH, "application/merge-patch+json"),
            Verb::JsonPatch => (Method::PATCH, "application/json-patch+json"),
            Verb::Delete => (Method::DELETE, JSON),
        };
        let gzip = gzip && (self.verb == Verb::List || self.is_streamed_list);
        let mut request = Request::builder()
            .method(method)
            .uri(self.path(route)? + &self.query)
            .header(ACCEPT, self.accept())
            .header(ACCEPT_ENCODING, if gzip { "gzip" } else { "identity" });
        if !self.body.is_empty() {
            request = request.header(CONTENT_TYPE, content_type);
        }
        request
            .body(self.body.clone().into())
            .map_err(|error| Error::caused_by(Cause::Invalid, "bad request", error))
    }

    fn accept(&self) -> String {
        let form = match (self.metadata_only, self.verb) {
            (false, _) => "",
            (true, Verb::List) => METADATA_LIST,
            (true, _) => METADATA,
        };
        let preferred = [
            (self.protobuf, protobuf::MEDIA_TYPE),
            (self.metadata_only, JSON),
        ];
        let preferred = preferred
            .iter()
            .filter(|(wanted, _)| *wanted)
            .flat_map(|(_, media)| [media, form, ","]);
        preferred.chain([JSON]).collect()
    }

    fn path(&self, route: &Route) -> Result<String> {
        let invalid = |problem: String| Err(Error::new(Cause::Invalid, problem));
        let mut segments = match self.kind.group() {
            "" => vec!["api", self.kind.version()],
            group => vec!["apis", group, self.kind.version()],
        };
        match (self.namespace.as_deref(), route.namespaced) {
            (Some(namespace), true) => segments.extend(["namespaces", namespace]),
            (Some(_), false) => return invalid("this kind has no namespaces".into()),
            (None, true) if !matches!(self.verb, Verb::List | Verb::Watch) => {
                return invalid("this kind needs a namespace".into());
            }
            (None, _) => {}
        }
        segments.push(&route.plural);
        segments.extend(
            self.name
                .as_deref()
                .filter(|_| self.verb != Verb::Create || self.subresource.is_some()),
        );
        segments.extend(self.subresource.as_deref());
        // An empty name would address the whole collection.
        if let Some(bad) = segments
            .iter()
            .find(|segment| matches!(**segment, "" | "." | "..") || segment.contains('/'))
        {
            return invalid(format!("{bad:?} is not a valid name"));
        }
        let mut path = String::with_capacity(128 + self.query.len());
        for segment in segments {
            path.push('/');
            path.extend(utf8_percent_encode(segment, ESCAPED));
        }
        Ok(path)
    }
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves bare.
/// Only those are escaped, because YAML refuses the surrogate pairs that others would need.
fn escape_for_yaml(json: String) -> String {
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                let _ = write!(escaped, "\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
