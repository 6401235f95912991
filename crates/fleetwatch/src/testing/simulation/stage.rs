//! What all actors share: the server, the cache, the clock and the dice.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::server::Server;
use crate::cache::KindCache;

/// A mistake made on purpose, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    RelistKeepsVanished,
    ReadBeforeRegistering,
    NoFloors,
}

/// Something hard that a seed got as far as, to show that the checks had work to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Widened,
    Merged,
    Split,
    CursorExpired,
    RestoreDetected,
    RestoreUnnoticed,
    KindGone,
    WaitedForOwnWrite,
    EchoIgnored,
    ReplyLost,
    ReadFailed,
    WokenDuringRun,
}

impl Milestone {
    pub const ALL: [Self; 12] = [
        Self::Widened,
        Self::Merged,
        Self::Split,
        Self::CursorExpired,
        Self::RestoreDetected,
        Self::RestoreUnnoticed,
        Self::KindGone,
        Self::WaitedForOwnWrite,
        Self::EchoIgnored,
        Self::ReplyLost,
        Self::ReadFailed,
        Self::WokenDuringRun,
    ];
}

pub struct Stage {
    pub server: Server,
    pub cache: Arc<KindCache>,
    pub now: Instant,
    pub random: fastrand::Rng,
    /// While things come to rest, nothing fails and nobody writes.
    pub calm: bool,
    pub flaw: Option<Flaw>,
    pub milestones: BTreeSet<Milestone>,
    pub verbose: bool,
}

impl Stage {
    /// True once in so many times, and never in a calm.
    pub fn mishap(&mut self, one_in: u32) -> bool {
        !self.calm && self.random.u32(..one_in) == 0
    }

    pub fn reach(&mut self, milestone: Milestone) {
        trace!(self, "  ({milestone:?})");
        self.milestones.insert(milestone);
    }
}
