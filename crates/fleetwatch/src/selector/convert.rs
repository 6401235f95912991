//! The forms in which a caller can give a label selector.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use super::LabelSelector;
use crate::Result;

/// What a label selector can be given as:
///
/// - text in the syntax of `kubectl -l`, or a [`LabelSelector`];
/// - a map or a list of labels, all of which an object must have. An empty one selects everything;
/// - a reference to the `LabelSelector` in an object's spec.
///
/// A value in a map is only ever a value: one with a comma in it is an error, and no second requirement.
/// `Form` only keeps the implementations apart, and is always inferred.
///
/// ```
/// use fleetwatch::IntoSelector;
///
/// assert_eq!([("app", "web"), ("tier", "1")].into_selector()?, "tier=1,app=web".into_selector()?);
/// # Ok::<(), fleetwatch::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a label selector",
    label = "expected text, a map of labels, or a reference to a `LabelSelector`"
)]
pub trait IntoSelector<Form> {
    /// Fails with [`Cause::Invalid`](crate::Cause::Invalid) if the server would refuse it.
    fn into_selector(self) -> Result<LabelSelector>;
}

impl<T: Display> IntoSelector<String> for T {
    fn into_selector(self) -> Result<LabelSelector> {
        self.to_string().parse()
    }
}

impl<T, K, V> IntoSelector<BTreeMap<K, V>> for T
where
    T: IntoIterator<Item = (K, V)>,
    K: AsRef<str>,
    V: AsRef<str>,
{
    fn into_selector(self) -> Result<LabelSelector> {
        LabelSelector::of_labels(self)
    }
}

impl IntoSelector<meta::LabelSelector> for &meta::LabelSelector {
    fn into_selector(self) -> Result<LabelSelector> {
        self.try_into()
    }
}
