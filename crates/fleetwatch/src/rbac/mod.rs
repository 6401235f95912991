//! The rights that an operator needs: recorded while its tests run, and kept in a file for `manifests`.
//!
//! Most users need only `RbacCheck` from `fleetwatch-testenv`, and `cli::Operator::rbac`.

mod file;
mod recorder;
mod rules;

pub(crate) use self::recorder::{Intent, Namespace, Part, WATCH};
pub use self::{recorder::Recorder, rules::Rules};
