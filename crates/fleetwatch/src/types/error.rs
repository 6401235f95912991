//! The one error type: what was tried, on which object and cluster, and a cause to match on.

use std::{error::Error as StdError, fmt, sync::Arc, time::Duration};

use crate::{ClusterName, FieldError, Kind};

/// Any error. Reconcilers and sources may return every type that converts into it.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// RBAC or admission refused the request. The message names the verb and the resource.
    Forbidden,
    /// The server rejected the credentials.
    Unauthorized,
    /// The server does not serve this kind at this version, as when a CRD is not installed.
    NotServed,
    /// No connection could be made, it broke, or the deadline passed without an answer.
    Unreachable,
    /// The server is overloaded, starting or failing (429 or 5xx).
    Unavailable,
    /// An object does not fit the type it was read as, or a reply is malformed or over a limit.
    Undecodable,
    /// The cache has not finished loading.
    NotSynced,
    /// The cache has not caught up with this key's own write in time.
    Lagging,
    /// The object addressed was deleted, or replaced by another of the same name.
    Gone,
    /// The namespace to write in does not exist or is being deleted.
    NoNamespace,
    /// An object of that name exists already.
    AlreadyExists,
    /// Someone else changed the object meanwhile, or another owner controls it.
    Conflict,
    /// The write would overwrite an object, or a field, that this key did not make and was not told to adopt.
    NotOurs,
    /// A disruption budget refuses the eviction for now.
    DisruptionBudget,
    /// The request is wrong as it stands: a bad selector, an invalid or oversized object.
    Invalid,
    /// A kubeconfig or a setting cannot be used.
    Config,
    /// The fleet has no member of that name.
    UnknownCluster,
    /// This replica does not hold the Lease for it: it is not the leader, its term has ended, or the member
    /// belongs to another shard.
    NotOwner,
    /// The run is over, the cluster has left the fleet, or the manager has stopped.
    Stopped,
    /// An error of the user's own, from [`Error::other`] or [`Error::terminal`].
    Other,
}

/// A failure, with its [`Cause`] and the cluster, kind and object that it concerns.
///
/// It prints as one line, through `Debug` too, so that `main` can return it.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    cause: Cause,
    message: String,
    verb: Option<&'static str>,
    pub cluster: Option<ClusterName>,
    kind: Option<Kind>,
    object: Option<String>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    pub code: Option<u16>,
    pub retry_after: Option<Duration>,
    pub in_doubt: bool,
    pub field_errors: Vec<FieldError>,
    /// It stays until someone changes the object, though its cause is one that usually passes.
    pub lasting: bool,
    /// The server has not reached the resource version that was asked for.
    pub version_ahead: bool,
}

impl Error {
    /// Wraps an error or a message of your own. A run that fails with it is retried with backoff.
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self::caused_by(Cause::Other, "", error)
    }

    /// Wraps a mistake in a setting, such as a flag or a provider's entry for a member, as [`Cause::Config`].
    pub fn config(error: impl Into<BoxError>) -> Self {
        Self::caused_by(Cause::Config, "", error)
    }

    /// Wraps an error that retrying cannot cure. The key runs again only when something that it
    /// read changes. The mark survives being wrapped in another error type that keeps its source.
    pub fn terminal(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let own = error.downcast_ref::<Self>().cloned();
        own.unwrap_or_else(|| Self::new(Cause::Other, describe(&*error)))
            .with(|details| details.source = Some(Arc::new(Terminal(error))))
    }

    /// The cause, to match on.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The cluster concerned.
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.0.cluster.as_ref()
    }

    /// The kind concerned.
    pub fn kind(&self) -> Option<&Kind> {
        self.0.kind.as_ref()
    }

    /// The object concerned, as `namespace/name` or `name`; `namespace/*` for a list.
    pub fn object(&self) -> Option<&str> {
        self.0.object.as_deref()
    }

    /// The HTTP status code, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.0.code
    }

    /// What the server found wrong with each field, if it refused the write as [`Cause::Invalid`].
    pub fn field_errors(&self) -> &[FieldError] {
        &self.0.field_errors
    }

    /// Whether the server refused to change a field that is immutable. Only a new object can have the value:
    /// see [`Apply::replace_if_immutable`](crate::Apply::replace_if_immutable).
    pub fn is_immutable(&self) -> bool {
        self.field_errors().iter().any(FieldError::is_immutable)
    }

    /// Whether a write that failed this way may have been stored all the same.
    pub fn may_have_committed(&self) -> bool {
        self.0.in_doubt
    }

    /// Whether the same call can succeed later without anyone changing an object or a permission.
    pub fn is_transient(&self) -> bool {
        use Cause::{Conflict, DisruptionBudget, Lagging, NotSynced, Unavailable, Unreachable};
        !self.0.lasting
            && matches!(
                self.cause(),
                Unreachable | Unavailable | NotSynced | Lagging | Conflict | DisruptionBudget
            )
    }

    pub(crate) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            cause,
            message: message.into(),
            verb: None,
            cluster: None,
            kind: None,
            object: None,
            source: None,
            code: None,
            retry_after: None,
            in_doubt: false,
            field_errors: Vec::new(),
            lasting: false,
            version_ahead: false,
        }))
    }

    pub(crate) fn caused_by(cause: Cause, lead: &str, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let text = describe(&*source);
        let message = if lead.is_empty() {
            text
        } else {
            format!("{lead}: {text}")
        };
        Self::new(cause, message).with(|details| details.source = Some(source.into()))
    }

    pub(crate) fn details(&self) -> &Details {
        &self.0
    }

    pub(crate) fn with(mut self, edit: impl FnOnce(&mut Details)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn in_cluster(self, cluster: &ClusterName) -> Self {
        self.with(|details| details.cluster = Some(cluster.clone()))
    }

    /// Leaves out what was being done, where that was only a means to an end.
    pub(crate) fn without_subject(self) -> Self {
        self.with(|details| (details.verb, details.kind, details.object) = (None, None, None))
    }

    /// Says what was being done, unless a deeper layer already has.
    pub(crate) fn doing(self, verb: &'static str, kind: &Kind, object: Option<String>) -> Self {
        if self.0.verb.is_some() {
            return self;
        }
        self.with(|details| {
            details.verb = Some(verb);
            details.kind = Some(kind.clone());
            details.object = object;
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            verb,
            kind,
            object,
            cluster,
            message,
            ..
        } = &*self.0;
        if let (Some(verb), Some(kind)) = (verb, kind) {
            write!(f, "cannot {verb} {kind}")?;
            if let Some(object) = object {
                write!(f, " {object}")?;
            }
            f.write_str(if cluster.is_some() { " in " } else { ": " })?;
        }
        match cluster {
            Some(cluster) if cluster.is_home() => write!(f, "the home cluster: {message}"),
            Some(cluster) => write!(f, "cluster {cluster}: {message}"),
            None => f.write_str(message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self.cause() {
            Cause::Conflict | Cause::Gone | Cause::Unavailable => Some(&*self.0),
            _ => self.0.source(),
        }
    }
}

/// For the causes that decide how a run is retried, the details are a link in the source chain. That is how
/// they are found behind a transparent wrapper, which hides the error that it holds.
impl StdError for Details {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.cause)
    }
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// As [`Cause::Other`].
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::other(error)
    }
}

/// Whether the failure is a lost race with another writer, after which the next run will know better.
pub(crate) fn is_lost_race(error: &(dyn StdError + 'static)) -> bool {
    let details = chain(error).find_map(|link| link.downcast_ref::<Details>());
    details.is_some_and(|details| {
        matches!(details.cause, Cause::Conflict | Cause::Gone) && !details.lasting
    })
}

/// How long an overloaded server has asked to be left alone.
pub(crate) fn retry_after(error: &(dyn StdError + 'static)) -> Option<Duration> {
    let mut details = chain(error).filter_map(|link| link.downcast_ref::<Details>());
    details
        .find(|details| details.cause == Cause::Unavailable)?
        .retry_after
}

/// A link in the source chain, because transparent wrappers hide the error that they hold.
#[derive(Debug, thiserror::Error)]
#[error("not retried until something changes")]
struct Terminal(#[source] BoxError);

fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn is_terminal(error: &(dyn StdError + 'static)) -> bool {
    chain(error).any(|link| link.is::<Terminal>())
}

/// An error and its sources on one line, without repeating what a wrapper already said.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut line = String::new();
    for text in chain(error)
        .filter(|link| !link.is::<Details>())
        .map(ToString::to_string)
    {
        let text = text.lines().next().unwrap_or_default();
        if !line.contains(text) {
            line.push_str(if line.is_empty() { "" } else { ": " });
            line.push_str(text);
        }
    }
    line
}

pub(crate) fn describe_panic(payload: &(dyn std::any::Any + Send)) -> String {
    let text = payload
        .downcast_ref::<&str>()
        .copied()
        .or(payload.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", text.unwrap_or("no message"))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Error);

    #[test]
    fn the_terminal_mark_survives_a_transparent_wrapper() {
        assert!(is_terminal(&Transparent(Error::terminal("bad spec"))));
        assert!(!is_terminal(&Transparent(Error::other("try later"))));
    }

    #[test]
    fn a_lost_race_is_recognised_behind_a_transparent_wrapper() {
        let conflict = Error::new(Cause::Conflict, "changed");
        assert!(is_lost_race(&Transparent(conflict.clone())));
        assert_eq!(describe(&Transparent(conflict.clone())), "changed");
        assert!(!is_lost_race(&Transparent(
            conflict.with(|details| details.lasting = true)
        )));
    }

    #[test]
    fn a_terminal_error_keeps_what_it_is_about() {
        let error =
            Error::new(Cause::Invalid, "bad").doing("patch", &Kind::of::<Pod>(), Some("a".into()));
        let terminal = Error::terminal(error.clone());
        assert_eq!(
            (terminal.object(), terminal.to_string()),
            (Some("a"), error.to_string())
        );
    }

    #[test]
    fn the_message_names_verb_kind_object_and_cluster() {
        let error = Error::new(Cause::Gone, "it was deleted")
            .doing("patch", &Kind::of::<Pod>(), Some("web/a".into()))
            .in_cluster(&"eu".into());
        assert_eq!(
            error.to_string(),
            "cannot patch Pod web/a in cluster eu: it was deleted"
        );
    }
}
