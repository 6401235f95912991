//! The extender's metrics.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use fleetwatch::prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result,
    core::{Collector, Desc},
    exponential_buckets,
    proto::MetricFamily,
};
use http::StatusCode;

use super::State;

pub struct Metrics {
    calls: HistogramVec,
    binds: IntCounterVec,
    resyncs: IntCounterVec,
    pub resync_rounds: IntCounter,
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help)
        .namespace("fleetwatch")
        .subsystem("topology")
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let calls = HistogramOpts::from(opts(
            "call_duration_seconds",
            "Time taken to answer kube-scheduler",
        ));
        Ok(Self {
            calls: HistogramVec::new(
                calls.buckets(exponential_buckets(0.000_5, 2.0, 14)?),
                &["verb", "code"],
            )?,
            binds: IntCounterVec::new(opts("binds_total", "Calls of bind"), &["result"])?,
            resyncs: IntCounterVec::new(
                opts("resyncs_total", "Attempts to resync a node"),
                &["result"],
            )?,
            resync_rounds: IntCounter::with_opts(opts("resync_rounds_total", "Periodic resyncs"))?,
        })
    }

    pub fn count_call(&self, verb: &str, status: StatusCode, took: Duration) {
        self.calls
            .with_label_values(&[verb, status.as_str()])
            .observe(took.as_secs_f64());
    }

    pub fn count_bind(&self, bound: bool) {
        self.binds
            .with_label_values(&[if bound { "bound" } else { "error" }])
            .inc();
    }

    pub fn count_resync(&self, result: &str) {
        self.resyncs.with_label_values(&[result]).inc();
    }
}

pub fn register(state: &Arc<State>, registry: &Registry) -> Result<()> {
    let Metrics {
        calls,
        binds,
        resyncs,
        resync_rounds,
    } = &state.metrics;
    registry.register(Box::new(calls.clone()))?;
    registry.register(Box::new(binds.clone()))?;
    registry.register(Box::new(resyncs.clone()))?;
    registry.register(Box::new(resync_rounds.clone()))?;
    registry.register(Box::new(CensusTaker {
        state: Arc::downgrade(state),
        nodes: IntGaugeVec::new(
            opts("nodes", "Nodes with an NRT; the states overlap"),
            &["state"],
        )?,
        reservations: IntGauge::with_opts(opts(
            "reservations",
            "Pods that are deducted from a snapshot",
        ))?,
    }))
}

/// Counts when it is scraped.
struct CensusTaker {
    state: Weak<State>,
    nodes: IntGaugeVec,
    reservations: IntGauge,
}

impl Collector for CensusTaker {
    fn desc(&self) -> Vec<&Desc> {
        [self.nodes.desc(), self.reservations.desc()].concat()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let census = self
            .state
            .upgrade()
            .map(|state| state.ledger.lock().census())
            .unwrap_or_default();
        for (state, count) in [
            ("reported", census.reported),
            ("dirty", census.dirty),
            ("stale", census.stale),
            ("malformed", census.malformed),
            ("without_fingerprint", census.without_fingerprint),
            ("claimed", census.claimed),
        ] {
            self.nodes.with_label_values(&[state]).set(count as i64);
        }
        self.reservations.set(census.reservations as i64);
        [self.nodes.collect(), self.reservations.collect()].concat()
    }
}
