//! The gauge of managed objects. It is read from the caches at each scrape, so no series can outlive its cache.

use std::sync::Weak;

use fleetwatch::{
    Fleet,
    prometheus::{
        self, IntGaugeVec, Opts,
        core::{Collector, Desc},
        proto::MetricFamily,
    },
};

use crate::types::{Followed, Kinds};

pub struct ObjectGauge {
    fleet: Fleet,
    kinds: Weak<Kinds>,
    /// Never set: it only describes the metric.
    blank: IntGaugeVec,
}

impl ObjectGauge {
    pub fn new(fleet: Fleet, kinds: Weak<Kinds>) -> prometheus::Result<Self> {
        Ok(Self {
            fleet,
            kinds,
            blank: gauge()?,
        })
    }
}

fn gauge() -> prometheus::Result<IntGaugeVec> {
    let help =
        "Managed objects of a federated kind in a member. Absent while that cache is not synced.";
    IntGaugeVec::new(
        Opts::new("fleetwatch_federated_objects", help),
        &["cluster", "kind"],
    )
}

impl Collector for ObjectGauge {
    fn desc(&self) -> Vec<&Desc> {
        self.blank.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (Some(kinds), Ok(gauge)) = (self.kinds.upgrade(), gauge()) else {
            return Vec::new();
        };
        for member in self.fleet.members() {
            for Followed { label, informer } in kinds.lock().values() {
                let status = informer
                    .member(&member.name)
                    .ok()
                    .and_then(|informer| informer.status());
                if let Some(status) = status.filter(|status| status.synced) {
                    let objects = status.objects.try_into().unwrap_or(i64::MAX);
                    gauge
                        .with_label_values(&[member.name.as_str(), label])
                        .set(objects);
                }
            }
        }
        gauge.collect()
    }
}
