//! What a run can do: read, write and publish Events, in any cluster. It knows nothing of scheduling.
//!
//! A read registers a dependency with the cache before it looks, and the cache wakes the key through its
//! [`KeyHandle`](key_handle::KeyHandle). A write does the same, and also tells the cache to hold this key's reads
//! back until it shows that write.

pub(crate) mod api;
pub(crate) mod cleanup;
pub(crate) mod conditions;
pub(crate) mod derived;
pub(crate) mod events;
pub(crate) mod key_handle;
pub(crate) mod live_keys;
pub(crate) mod memory;
pub(crate) mod names;
pub(crate) mod read;
pub(crate) mod reader;
pub(crate) mod rerun;
pub(crate) mod run;
pub(crate) mod run_context;
pub(crate) mod runtime;
pub(crate) mod write;

pub use self::{
    api::Context,
    cleanup::Cleanup,
    conditions::Conditions,
    events::Event,
    read::{Get, List},
    write::{
        Apply, Create, Delete, Edit, Migrate, PatchSet, Propagation, Receipt, Set, SetReceipt,
    },
};
