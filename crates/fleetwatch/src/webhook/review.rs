//! What the API server asks an admission webhook.

use std::{borrow::Cow, fmt, marker::PhantomData};

use bytes::Bytes;
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::Deserialize;

use super::decode::{decode, members};
use crate::{Cause, Error, Kind, Result, View, wire::json};

/// What a request does to its object. A patch or an apply is one of the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// The object is new.
    Create,
    /// The object exists, and [`Review::old`] has it as it is stored.
    Update,
    /// The object is about to be deleted.
    Delete,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// The request that a webhook is asked about, beside the object itself.
pub struct Review<V> {
    request: Request,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Review<V> {
    pub(super) fn new(request: Request) -> Self {
        Self {
            request,
            view: PhantomData,
        }
    }

    /// In an update, the object as it is stored. It is decoded by this call, and fails with
    /// [`Cause::Undecodable`] if it does not fit, so that a handler can still let a broken object be mended.
    pub fn old(&self) -> Result<Option<V>> {
        let is_update = self.request.operation == Operation::Update;
        is_update
            .then(|| decode(&Kind::of::<V::Kind>(), &self.request.old))
            .transpose()
    }
}

impl<V> Review<V> {
    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.request.operation
    }

    /// The object's name. A mutator finds it empty if the server has yet to generate it.
    pub fn name(&self) -> &str {
        &self.request.name
    }

    /// The object's namespace, if its kind has one.
    pub fn namespace(&self) -> Option<&str> {
        self.request.namespace.as_deref()
    }

    /// Who sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.request.user
    }

    /// Whether the server will store nothing.
    pub fn is_dry_run(&self) -> bool {
        self.request.is_dry_run
    }
}

/// Prints no content, which may be a Secret's.
impl<V> fmt::Debug for Review<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Review({} {})",
            self.operation().name(),
            self.request.path()
        )
    }
}

/// The `request` of an AdmissionReview, whose objects are still JSON.
#[derive(Clone)]
pub(super) struct Request {
    pub operation: Operation,
    pub name: String,
    pub namespace: Option<String>,
    pub user: std::sync::Arc<UserInfo>,
    pub is_dry_run: bool,
    /// In a delete, the object that goes.
    pub object: Bytes,
    old: Bytes,
}

#[derive(Deserialize)]
struct KindName<'a> {
    #[serde(default, borrow)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
}

impl Request {
    /// An error quotes nothing of the body but its kind.
    pub fn parse(body: &Bytes, expected: &Kind) -> Result<Self> {
        let broken = |problem: &str| {
            Error::new(Cause::Undecodable, format!("the AdmissionReview {problem}"))
        };
        let request = json::value_at(body, ["request"])
            .ok_or_else(|| broken("is not JSON with a request"))?;
        let names = [
            "kind",
            "operation",
            "name",
            "namespace",
            "userInfo",
            "dryRun",
            "object",
            "oldObject",
        ];
        let [kind, operation, name, namespace, user, dry_run, object, old] =
            members(request, names).ok_or_else(|| broken("has a request that is no object"))?;

        let kind = kind.and_then(|kind| serde_json::from_slice::<KindName>(kind).ok());
        let KindName {
            group,
            version,
            kind,
        } = kind.ok_or_else(|| broken("names no kind"))?;
        if (&*group, &*version, &*kind) != (expected.group(), expected.version(), expected.name()) {
            return Err(broken(&format!(
                "is about {kind:.64} at {version:.64}, and this webhook takes {expected:?}"
            )));
        }
        let text =
            |value: Option<&[u8]>| value.and_then(json::text).unwrap_or_default().into_owned();
        let operation = text(operation);
        let operation = [Operation::Create, Operation::Update, Operation::Delete]
            .into_iter()
            .find(|it| it.name() == operation)
            .ok_or_else(|| broken("is about no create, update or delete"))?;
        let subject = if operation == Operation::Delete {
            old
        } else {
            object
        };
        let is_namespaced = expected.route().is_some_and(|route| route.namespaced);
        Ok(Self {
            operation,
            name: text(name),
            // The server gives a Namespace its own name as its namespace.
            namespace: Some(text(namespace)).filter(|it| is_namespaced && !it.is_empty()),
            user: serde_json::from_slice(user.unwrap_or(b"{}"))
                .map_err(|_| broken("has a broken userInfo"))?,
            is_dry_run: dry_run == Some(b"true"),
            object: body.slice_ref(subject.ok_or_else(|| broken("has no object"))?),
            old: old.map(|old| body.slice_ref(old)).unwrap_or_default(),
        })
    }

    pub fn path(&self) -> String {
        crate::types::name::path_of(self.namespace.as_deref(), &self.name)
    }
}
