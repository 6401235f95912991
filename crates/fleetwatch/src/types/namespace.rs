//! A namespace that a caller names, and its check.

use std::sync::Arc;

use super::name::is_dns_label;
use crate::{Cause, Error, Result};

/// A namespace as text, or an `Option` of that, such as what [`Object::namespace`](crate::Object::namespace) returns.
///
/// `Form` only keeps the implementations apart, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the name of a namespace",
    label = "expected text, or an `Option` of text"
)]
pub trait IntoNamespace<Form> {
    /// The name, if there is one.
    fn into_namespace(self) -> Option<Arc<str>>;
}

impl<T: AsRef<str>> IntoNamespace<String> for T {
    fn into_namespace(self) -> Option<Arc<str>> {
        Some(self.as_ref().into())
    }
}

impl<T: AsRef<str>> IntoNamespace<Option<String>> for Option<T> {
    fn into_namespace(self) -> Option<Arc<str>> {
        self.map(|name| name.as_ref().into())
    }
}

/// The server would list a namespace that cannot exist, such as `a,b`, as an empty one.
pub(crate) fn check_namespace(namespace: Option<&str>) -> Result<()> {
    let problem = match namespace {
        Some("") => "the namespace is empty".into(),
        Some(name) if !is_dns_label(name) => {
            format!(
                "{name:?} is not the name of one namespace, which has lower-case letters, digits and dashes"
            )
        }
        _ => return Ok(()),
    };
    Err(Error::new(Cause::Invalid, problem))
}
