//! Scanning JSON without decoding it, and what a list or a watch yields in either encoding.

pub(crate) mod frame;
pub(crate) mod json;
