//! Helpers that know nothing of Kubernetes.

pub(crate) mod backoff;
pub(crate) mod digest;
pub(crate) mod histogram;
pub(crate) mod log_limit;
pub(crate) mod memory_limit;
pub(crate) mod ordered;
pub(crate) mod room;
pub(crate) mod shared_names;
pub(crate) mod struct_fields;
pub(crate) mod tasks;
