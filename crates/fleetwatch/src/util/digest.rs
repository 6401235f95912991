//! Hashes that stand in for values within one process. They are never stored in a cluster.

use std::{
    hash::{BuildHasher, Hash},
    sync::LazyLock,
};

use foldhash::quality::{FoldHasher, RandomState};

/// Seeded at random, so that nobody who writes objects can aim for a collision.
static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

pub(crate) fn digest(value: impl Hash) -> u64 {
    SEED.hash_one(value)
}

pub(crate) fn hasher() -> FoldHasher<'static> {
    SEED.build_hasher()
}
