//! Whether the node is about to go down, given the cloud's answers, the Node's record and the time.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::notice::{Due, Notice, Reading};

/// The shortest notice that a cloud documents, assumed where a notice leaves no time or names none.
const SHORTEST_NOTICE: Duration = Duration::from_secs(30);
/// EC2's times are approximate, and a hibernation's is the present. An older notice starts no drain.
const STILL_FRESH: Duration = Duration::from_secs(30);
/// A node that was drained in time stays closed this long, in case the cloud is only late.
const STILL_HELD: Duration = Duration::from_secs(5 * 60);

/// The notice that the handler has acted on. It is kept on the Node, to outlast a restart and a reboot.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Record {
    pub item: String,
    pub id: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// When the handler began to act.
    pub since: Timestamp,
}

/// A notice to act on now.
#[derive(Debug, PartialEq)]
pub(super) struct Active<'a> {
    pub notice: &'a Notice,
    pub record: Record,
    /// When the machine goes down, if that is known.
    pub deadline: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict<'a> {
    Act(Active<'a>),
    /// The node is in no danger. The record stays while the cloud may still list its notice.
    Release {
        keep_record: bool,
    },
    /// The cloud has not said yet, so the node stays as it is.
    Wait,
}

pub(super) struct Decision<'a> {
    pub verdict: Verdict<'a>,
    /// Notices that it is too early to act on.
    pub upcoming: Vec<&'a Notice>,
    /// The next time at which the same answers give another verdict.
    pub changes_at: Option<Timestamp>,
}

pub(super) struct Facts<'a> {
    pub readings: &'a [Reading],
    pub record: Option<&'a Record>,
    pub boot_id: &'a str,
    /// The length of a notice that names no time, if the user has given it.
    pub notice_period: Option<Duration>,
    pub now: Timestamp,
}

impl<'a> Facts<'a> {
    pub fn decide(&self) -> Decision<'a> {
        let (mut active, mut upcoming, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_outlived = false;
        for reading in self.readings {
            for notice in reading.notices.iter().flatten() {
                let record = self
                    .record
                    .filter(|record| record.item == reading.item && record.id == notice.id);
                let slack = if record.is_some() {
                    STILL_HELD
                } else {
                    STILL_FRESH
                };
                let end = notice.over_by.map(|time| after(time, slack));
                if end.is_some_and(|end| end <= self.now) {
                    continue;
                }
                changes.extend(end);
                if let Some(start) = notice.act_from.filter(|start| self.now < *start) {
                    changes.push(start);
                    upcoming.push(notice);
                } else if record.is_some() && self.has_rebooted() && self.has_begun(notice) {
                    is_outlived = true;
                } else {
                    active.push(self.act_on(reading.item, notice, record));
                }
            }
        }
        let verdict = match active
            .into_iter()
            .min_by_key(|it| it.deadline.unwrap_or(Timestamp::MAX))
        {
            Some(first) => Verdict::Act(first),
            None => self.without_notice(is_outlived),
        };
        Decision {
            verdict,
            upcoming,
            changes_at: changes.into_iter().min(),
        }
    }

    fn has_rebooted(&self) -> bool {
        let is_known = |boot_id: &str| !boot_id.is_empty();
        self.record.is_some_and(|it| {
            is_known(&it.boot_id) && is_known(self.boot_id) && it.boot_id != self.boot_id
        })
    }

    /// A reboot before the notice's time is not the one that it announced.
    fn has_begun(&self, notice: &Notice) -> bool {
        match notice.due {
            Due::At(time) => time <= self.now,
            Due::Started => true,
            Due::Soon | Due::Unknown => false,
        }
    }

    fn act_on(&self, item: &str, notice: &'a Notice, record: Option<&Record>) -> Active<'a> {
        let record = match record {
            Some(record) if record.boot_id == self.boot_id => record.clone(),
            _ => Record {
                item: item.into(),
                id: notice.id.clone(),
                boot_id: self.boot_id.into(),
                since: notice.seen.max(notice.act_from.unwrap_or(Timestamp::MIN)),
            },
        };
        let deadline = match notice.due {
            Due::At(time) if record.since < time => Some(time),
            Due::Unknown => self.notice_period.map(|period| after(record.since, period)),
            Due::Soon => Some(after(
                record.since,
                self.notice_period.unwrap_or(SHORTEST_NOTICE),
            )),
            Due::At(_) | Due::Started => Some(after(record.since, SHORTEST_NOTICE)),
        };
        Active {
            notice,
            record,
            deadline,
        }
    }

    fn without_notice(&self, is_outlived: bool) -> Verdict<'a> {
        if !self.readings.iter().all(|reading| reading.polled) {
            return Verdict::Wait;
        }
        // Marks with no record stand for a spot notice, whose item is the first.
        let recorded = self
            .readings
            .iter()
            .find(|it| self.record.is_some_and(|record| record.item == it.item));
        if recorded
            .or(self.readings.first())
            .is_some_and(|reading| reading.notices.is_some())
        {
            Verdict::Release {
                keep_record: is_outlived,
            }
        } else if self.has_rebooted() {
            Verdict::Release { keep_record: true }
        } else {
            Verdict::Wait
        }
    }
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn notice(id: &str, due: Due) -> Notice {
        Notice {
            seen: at(0),
            ..Notice::new(id, "", due)
        }
    }

    fn answer(notices: Vec<Notice>) -> Vec<Reading> {
        vec![Reading {
            item: "item",
            polled: true,
            notices: Some(notices),
            problem: None,
        }]
    }

    fn record(boot_id: &str) -> Record {
        Record {
            item: "item".into(),
            id: "a".into(),
            boot_id: boot_id.into(),
            since: at(0),
        }
    }

    /// The verdict in short, and when it changes.
    fn decide(readings: &[Reading], record: Option<Record>, now: i64) -> (String, Option<i64>) {
        let facts = Facts {
            readings,
            record: record.as_ref(),
            boot_id: "boot",
            notice_period: None,
            now: at(now),
        };
        let Decision {
            verdict,
            changes_at,
            ..
        } = facts.decide();
        let verdict = match verdict {
            Verdict::Act(it) => format!(
                "{} by {:?}",
                it.notice.id,
                it.deadline.map(Timestamp::as_second)
            ),
            Verdict::Release { keep_record: true } => "release, keep the record".into(),
            Verdict::Release { keep_record: false } => "release".into(),
            Verdict::Wait => "wait".into(),
        };
        (verdict, changes_at.map(Timestamp::as_second))
    }

    #[test]
    fn a_past_time_starts_no_drain_and_ends_one_five_minutes_later() {
        let spot = answer(vec![Notice {
            over_by: Some(at(120)),
            ..notice("a", Due::At(at(120)))
        }]);
        assert_eq!(
            decide(&spot, None, 149),
            ("a by Some(120)".into(), Some(150))
        );
        assert_eq!(decide(&spot, None, 150), ("release".into(), None));
        assert_eq!(
            decide(&spot, Some(record("boot")), 419),
            ("a by Some(120)".into(), Some(420))
        );
        assert_eq!(
            decide(&spot, Some(record("boot")), 420),
            ("release".into(), None)
        );
    }

    #[test]
    fn the_notice_with_the_first_deadline_counts() {
        let mut notices = vec![notice("scale-in", Due::Unknown)];
        assert_eq!(
            decide(&answer(notices.clone()), None, 1).0,
            "scale-in by None"
        );
        notices.extend([
            notice("late", Due::At(at(600))),
            notice("early", Due::At(at(120))),
        ]);
        assert_eq!(decide(&answer(notices), None, 1).0, "early by Some(120)");
    }

    #[test]
    fn a_notice_that_leaves_no_time_counts_as_the_shortest() {
        for due in [Due::Soon, Due::Started, Due::At(at(-500))] {
            assert_eq!(
                decide(&answer(vec![notice("a", due)]), None, 1).0,
                "a by Some(30)"
            );
        }
    }

    #[test]
    fn a_longer_notice_period_does_not_stretch_a_notice_whose_time_has_come() {
        for (due, seconds) in [(Due::Soon, 900), (Due::Started, 30), (Due::At(at(-5)), 30)] {
            let (readings, notice_period) = (
                answer(vec![notice("a", due)]),
                Some(Duration::from_secs(900)),
            );
            let facts = Facts {
                readings: &readings,
                record: None,
                boot_id: "boot",
                notice_period,
                now: at(1),
            };
            let Verdict::Act(active) = facts.decide().verdict else {
                panic!("no notice is in force")
            };
            assert_eq!(active.deadline, Some(at(seconds)));
        }
    }

    #[test]
    fn a_reboot_ends_only_the_recorded_notice_whose_time_has_come() {
        for (id, due, boot_id, expected) in [
            ("a", Due::At(at(50)), "earlier", "release, keep the record"),
            ("a", Due::Started, "earlier", "release, keep the record"),
            ("a", Due::At(at(500)), "earlier", "a by Some(500)"),
            ("a", Due::Soon, "earlier", "a by Some(30)"),
            ("a", Due::Unknown, "earlier", "a by None"),
            ("b", Due::Started, "earlier", "b by Some(30)"),
            ("a", Due::Started, "boot", "a by Some(30)"),
            ("a", Due::Started, "", "a by Some(30)"),
        ] {
            assert_eq!(
                decide(&answer(vec![notice(id, due)]), Some(record(boot_id)), 100).0,
                expected
            );
        }
    }

    #[test]
    fn only_the_recorded_item_withdraws_a_notice_and_only_once_all_were_polled() {
        let mut readings = answer(Vec::new());
        readings.push(Reading::new("other"));
        assert_eq!(decide(&readings, Some(record("boot")), 1).0, "wait");
        readings[1].polled = true;
        assert_eq!(decide(&readings, Some(record("boot")), 1).0, "release");
        assert_eq!(
            decide(
                &readings,
                Some(Record {
                    item: "other".into(),
                    ..record("boot")
                }),
                1
            )
            .0,
            "wait"
        );
    }
}
