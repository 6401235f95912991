//! What a run and its key remember about their writes. These are plain data, with no I/O.

pub(crate) mod applied_sets;
pub(crate) mod inventory;
pub(crate) mod steps;
pub(crate) mod unconfirmed_writes;
pub(crate) mod writes;

/// For each patch set and each target's uid, the merge patch that restores it.
pub(crate) type UndoMemory = foldhash::HashMap<u64, foldhash::HashMap<Box<str>, Box<str>>>;
