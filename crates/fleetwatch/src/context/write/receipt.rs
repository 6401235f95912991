//! What a write reports. Content comes only from reads, which are tracked.

use std::{fmt, sync::Arc};

use serde_json::Value;

use crate::{ObjectName, object::Record, wire::json};

/// The outcome of one write.
#[derive(Clone)]
pub struct Receipt {
    pub(super) record: Arc<Record>,
    pub(super) changed: bool,
    pub(super) dry_run_result: Option<Arc<Value>>,
}

impl Receipt {
    /// The reply, or the cache's copy if that is of the same version. A server before 1.34 writes a
    /// `null` or two that its protobuf does not tell of, and the copy's digests then differ.
    pub(super) fn as_cached<'a>(&'a self, cached: &'a Option<Arc<Record>>) -> &'a Record {
        cached
            .as_ref()
            .filter(|cached| cached.event_id() == self.record.event_id())
            .unwrap_or(&self.record)
    }

    pub(super) fn new(record: Arc<Record>, changed: bool) -> Self {
        Self {
            record,
            changed,
            dry_run_result: None,
        }
    }

    pub(crate) fn record(&self) -> &Arc<Record> {
        &self.record
    }

    pub(super) fn unchanged(record: Arc<Record>) -> Self {
        Self::new(record, false)
    }

    /// The object's name, which a `generateName` leaves open until the write.
    pub fn name(&self) -> &str {
        self.record.name()
    }

    /// The object's uid.
    pub fn uid(&self) -> &str {
        self.record.uid()
    }

    /// The object's generation after the write, if its kind has one.
    pub fn generation(&self) -> Option<i64> {
        serde_json::from_slice(json::value_at(
            &self.record.pooled_json(),
            ["metadata", "generation"],
        )?)
        .ok()
    }

    /// After a dry run, what the server would have stored, with its defaults and the work of its webhooks.
    pub fn dry_run_result(&self) -> Option<&Value> {
        self.dry_run_result.as_deref()
    }

    /// Whether the write changed anything, or for a dry run whether it would have.
    pub fn changed(&self) -> bool {
        self.changed
    }

    /// Whether the object is being deleted. An apply leaves such an object alone, and the key runs
    /// again once it is gone.
    pub fn is_terminating(&self) -> bool {
        self.record.deleting
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.record.reference(),
            if self.changed { "changed" } else { "unchanged" }
        )
    }
}

/// The outcome of applying a set or a patch set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetReceipt {
    /// One receipt for each member, in the order given. A patch set leaves out targets that have vanished.
    pub members: Vec<Receipt>,
    /// The former members that this run deleted or restored, and those that are still terminating.
    pub removed: Vec<ObjectName>,
}
