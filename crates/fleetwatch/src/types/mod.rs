//! Names, kinds, errors and settings: the vocabulary of every other module.

pub(crate) mod error;
pub(crate) mod field_error;
pub(crate) mod grant;
pub(crate) mod kind;
pub(crate) mod name;
pub(crate) mod namespace;
pub(crate) mod permission_log;
pub(crate) mod quantity;
pub(crate) mod tuning;
