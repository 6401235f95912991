//! What the metadata service has said, in the same terms for every cloud.

use k8s_openapi::jiff::Timestamp;

/// The cloud's word that it will take the machine down.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Notice {
    /// Tells this notice from others of the same item.
    pub id: String,
    /// What will happen, as a sentence for an Event.
    pub summary: String,
    pub due: Due,
    /// Maintenance is announced days ahead, and the node stays in use until this time.
    pub act_from: Option<Timestamp>,
    /// A machine that still runs well after this time was spared.
    pub over_by: Option<Timestamp>,
    /// When this process first read the notice.
    pub seen: Timestamp,
}

/// When the machine goes down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Due {
    At(Timestamp),
    /// The cloud says that it has begun.
    Started,
    /// The cloud names no time, and its notices are short.
    Soon,
    /// It depends on settings that the machine cannot see, and may be hours away.
    Unknown,
}

impl Notice {
    pub fn new(id: impl Into<String>, summary: impl Into<String>, due: Due) -> Self {
        let (id, summary) = (id.into(), summary.into());
        Self {
            id,
            summary,
            due,
            act_from: None,
            over_by: None,
            seen: Timestamp::now(),
        }
    }
}

/// What is known of one item of the metadata service.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reading {
    pub item: &'static str,
    /// Whether a poll has ended, with an answer or without.
    pub polled: bool,
    /// The last answer. A failed poll withdraws no notice.
    pub notices: Option<Vec<Notice>>,
    /// Why the polls fail, once several have in a row.
    pub problem: Option<String>,
}

impl Reading {
    pub fn new(item: &'static str) -> Self {
        Self {
            item,
            polled: false,
            notices: None,
            problem: None,
        }
    }

    pub fn answered(&mut self, mut notices: Vec<Notice>) {
        for notice in &mut notices {
            if let Some(known) = self
                .notices
                .iter()
                .flatten()
                .find(|known| known.id == notice.id)
            {
                notice.seen = known.seen;
            }
        }
        *self = Self {
            item: self.item,
            polled: true,
            notices: Some(notices),
            problem: None,
        };
    }
}
