//! What a request asks for.

mod media;
mod protobuf;
mod query;

use std::{cell::RefCell, sync::Arc};

use http::Method;
use percent_encoding::percent_decode_str;

pub(crate) use self::{
    media::{BodyType, Form, parse_body},
    query::Query,
};
use crate::{auth::User, resource::Resource, status::Subject, store::Key};

/// The parts of a path that leads to a resource.
#[derive(Default)]
pub(crate) struct Target {
    pub group: String,
    pub version: String,
    pub namespace: String,
    pub plural: String,
    pub name: String,
    pub subresource: String,
    /// Whether the path goes on after the subresource.
    pub has_more: bool,
}

impl Target {
    pub fn parse(segments: &[&str]) -> Option<Self> {
        let (group, version, rest) = match segments {
            ["api", version, rest @ ..] => (&"", version, rest),
            ["apis", group, version, rest @ ..] => (group, version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            [] => return None,
            ["namespaces", name] | ["namespaces", name, "status" | "finalize"] => (*name, rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let part = |index: usize| decode(rest.get(index).unwrap_or(&""));
        Some(Self {
            group: decode(group),
            version: decode(version),
            namespace: decode(namespace),
            plural: part(0),
            name: part(1),
            subresource: part(2),
            has_more: rest.len() > 3,
        })
    }

    /// The verb that RBAC checks. It is empty for a method that the API does not have.
    pub fn verb(&self, method: &Method, query: &Query) -> &'static str {
        match (method.as_str(), self.name.is_empty()) {
            ("GET", true) if query.flag("watch") == Some(true) => "watch",
            ("GET", true) => "list",
            ("GET", false) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", true) => "deletecollection",
            ("DELETE", false) => "delete",
            _ => "",
        }
    }
}

/// A request for a resource that is served.
#[derive(Clone)]
pub(crate) struct Call {
    pub user: User,
    pub resource: Arc<Resource>,
    /// Empty for all namespaces, and for a kind that has none.
    pub namespace: String,
    pub name: String,
    pub subresource: &'static str,
    pub manager: String,
    pub is_dry_run: bool,
    pub unknown_fields: UnknownFields,
    pub warnings: RefCell<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnknownFields {
    Ignore,
    Warn,
    Strict,
}

impl Call {
    /// A call that one of the server's own controllers makes.
    pub fn internal(
        resource: Arc<Resource>,
        key: &Key,
        subresource: &'static str,
        manager: &str,
    ) -> Self {
        let (namespace, name) = key.parts();
        Self {
            user: User::Administrator,
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            subresource,
            manager: manager.to_owned(),
            is_dry_run: false,
            unknown_fields: UnknownFields::Ignore,
            warnings: RefCell::default(),
        }
    }

    pub fn key(&self) -> Key {
        self.resource.key(&self.namespace, &self.name)
    }

    pub fn subject(&self) -> Subject<'_> {
        self.resource.subject(&self.name)
    }

    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}
