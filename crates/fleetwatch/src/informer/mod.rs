//! Listing and watching one scope, through every gap and failure.

mod check;
mod compare;
pub(crate) mod framing;
mod limit;
mod list;
mod reflector;
pub(crate) mod state;

use std::sync::Arc;

pub(crate) use self::{limit::ListLimits, list::list_once, reflector::Reflector};
use crate::{Error, object::Record};

/// Where an informer delivers. No method may block, or the server drops the watch.
pub(crate) trait Sink: Send + Sync + 'static {
    /// A list is about to be requested, so it will reflect every write made so far.
    fn begin_list(&self);
    /// A new or changed object of that list has arrived.
    fn stage(&self, record: &Arc<Record>);
    fn current(&self, path: &str) -> Option<Arc<Record>>;
    fn records(&self) -> Vec<Arc<Record>>;
    fn object_count(&self) -> usize;
    fn is_synced(&self) -> bool;
    /// Replaces the whole content at once.
    fn publish(&self, records: Vec<Arc<Record>>, cursor: &str);
    fn store(&self, record: Arc<Record>, cursor: &str);
    fn remove(&self, path: &str, cursor: &str);
    fn advance(&self, cursor: &str);
    /// A watch is open and working.
    fn watching(&self);
    /// The kind has no watch, so only lists bring changes.
    fn polling(&self);
    /// The content may go stale from now on. A routine gap has no error.
    fn interrupted(&self, error: Option<Error>);
    /// A check has found the content wrong or, with `None`, right again. Lists and events do not end that.
    fn mismatched(&self, error: Option<Error>);
    /// The server no longer has this kind.
    fn kind_gone(&self, error: Error);
}
