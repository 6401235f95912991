//! What the webhooks have decided: the latest decisions for the inspector, and the counts for the metrics.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry,
};
use serde::Serialize;

use crate::{Error, Result};

const KEPT: usize = 256;
const LONGEST_TEXT: usize = 1024;
const LONGEST_LIST: usize = 32;

/// One answer of a webhook. It has nothing of an object's content, and for a Secret none of the handler's words.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Decision {
    pub time: String,
    /// Its path.
    pub webhook: String,
    pub operation: String,
    pub kind: String,
    pub object: String,
    pub user: String,
    pub dry_run: bool,
    /// `allowed`, `changed`, `refused`, `failed` or `converted`.
    pub outcome: &'static str,
    pub message: String,
    pub warnings: Vec<String>,
    /// JSON pointers.
    pub changed: Vec<String>,
    pub seconds: f64,
}

#[derive(Clone, Default)]
pub(crate) struct Decisions(Arc<Mutex<VecDeque<Decision>>>);

impl Decisions {
    /// Oldest first.
    pub fn recent(&self) -> Vec<Decision> {
        self.0.lock().iter().cloned().collect()
    }

    pub(super) fn add(&self, mut decision: Decision) {
        decision.warnings.truncate(LONGEST_LIST);
        decision.changed.truncate(LONGEST_LIST);
        let texts = [
            &mut decision.object,
            &mut decision.user,
            &mut decision.message,
        ];
        for text in texts
            .into_iter()
            .chain(&mut decision.warnings)
            .chain(&mut decision.changed)
        {
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
            text.shrink_to_fit();
        }
        let mut recent = self.0.lock();
        if recent.len() == KEPT {
            recent.pop_front();
        }
        recent.push_back(decision);
    }
}

pub(super) struct Metrics {
    requests: IntCounterVec,
    in_flight: IntGaugeVec,
    latency: HistogramVec,
    outcomes: IntCounterVec,
    pub panics: IntCounter,
    pub conversion_panics: IntCounter,
}

/// The series of one webhook.
pub(super) struct Series {
    path: String,
    requests: IntCounter,
    in_flight: IntGauge,
    latency: Histogram,
    outcomes: IntCounterVec,
}

/// Counts a request as in flight until it is dropped.
pub(super) struct InFlight<'a>(&'a IntGauge);

impl Metrics {
    pub fn register(registry: &Registry) -> Result<Self> {
        let register = || {
            let counters = |name, help, labels| IntCounterVec::new(Opts::new(name, help), labels);
            let latency = HistogramOpts::new(
                "controller_runtime_webhook_latency_seconds",
                "Time to answer a review",
            );
            let in_flight = Opts::new(
                "controller_runtime_webhook_requests_in_flight",
                "Reviews that are being answered",
            );
            let metrics = Self {
                requests: counters(
                    "controller_runtime_webhook_requests_total",
                    "Reviews by HTTP status",
                    &["webhook", "code"],
                )?,
                in_flight: IntGaugeVec::new(in_flight, &["webhook"])?,
                latency: HistogramVec::new(
                    latency.buckets(prometheus::exponential_buckets(10e-9, 10.0, 12)?),
                    &["webhook"],
                )?,
                outcomes: counters(
                    "fleetwatch_webhook_decisions_total",
                    "Reviews by outcome",
                    &["webhook", "outcome"],
                )?,
                panics: IntCounter::new(
                    "controller_runtime_webhook_panics_total",
                    "Panics of validators and mutators",
                )?,
                conversion_panics: IntCounter::new(
                    "controller_runtime_conversion_webhook_panics_total",
                    "Panics of conversions",
                )?,
            };
            registry.register(Box::new(metrics.requests.clone()))?;
            registry.register(Box::new(metrics.in_flight.clone()))?;
            registry.register(Box::new(metrics.latency.clone()))?;
            registry.register(Box::new(metrics.outcomes.clone()))?;
            registry.register(Box::new(metrics.panics.clone()))?;
            registry.register(Box::new(metrics.conversion_panics.clone()))?;
            prometheus::Result::Ok(metrics)
        };
        register().map_err(Error::config)
    }

    pub fn of(&self, path: &str) -> Series {
        Series {
            path: path.into(),
            requests: self.requests.with_label_values(&[path, "200"]),
            in_flight: self.in_flight.with_label_values(&[path]),
            latency: self.latency.with_label_values(&[path]),
            outcomes: self.outcomes.clone(),
        }
    }
}

impl Series {
    pub fn begin(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }

    pub fn count(&self, outcome: &str, took: Duration) {
        self.requests.inc();
        self.latency.observe(took.as_secs_f64());
        self.outcomes
            .with_label_values(&[&*self.path, outcome])
            .inc();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
