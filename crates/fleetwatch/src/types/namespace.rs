//! Checking a namespace that a caller names.

use super::name::is_dns_label;
use crate::{Cause, Error, Result};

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
