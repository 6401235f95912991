//! Label and field selectors, in the server's syntax and with the server's meaning.

mod convert;
mod field;
mod label;

pub use self::{convert::IntoSelector, label::LabelSelector};
pub(crate) use self::{
    field::{FieldSelector, FieldTerm, field_value},
    label::is_label_key,
};
