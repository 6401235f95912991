//! The built-in metrics. Each scrape reads them from the parts that exist at that moment, so a series
//! cannot outlive its member, kind or controller (G8).

mod clusters;
mod controllers;
mod process;
mod replicas;
mod samples;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use prometheus::{
    Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use self::samples::Samples;
use crate::{context::runtime::Runtime, controller::registry::Controllers};

/// A registry with the built-in metrics. It keeps nothing running.
pub(crate) fn registry(
    runtime: &Arc<Runtime>,
    controllers: &Controllers,
    blocked_for: impl Fn() -> Duration + Send + Sync + 'static,
) -> Registry {
    let families = [
        controllers::FAMILIES,
        clusters::FAMILIES,
        replicas::FAMILIES,
        process::FAMILIES,
    ]
    .concat();
    let built_in = BuiltIn {
        runtime: Arc::downgrade(runtime),
        controllers: controllers.clone(),
        blocked_for: Box::new(blocked_for),
        descriptions: families.iter().map(|family| family.describe()).collect(),
    };
    let registry = Registry::new();
    registry
        .register(Box::new(built_in))
        .expect("the built-in names are distinct");
    registry
}

struct BuiltIn {
    runtime: Weak<Runtime>,
    controllers: Controllers,
    blocked_for: Box<dyn Fn() -> Duration + Send + Sync>,
    /// With these, the registry refuses a user's metric that has one of our names.
    descriptions: Vec<Desc>,
}

impl Collector for BuiltIn {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut samples = Samples::default();
        for controller in self.controllers.all() {
            controllers::measure(&controller, &mut samples);
        }
        controllers::measure_runtime((self.blocked_for)(), &mut samples);
        if let Some(runtime) = self.runtime.upgrade() {
            clusters::measure(&runtime, &mut samples);
            replicas::measure(&runtime, &mut samples);
        }
        process::measure(&mut samples);
        samples.into_families()
    }
}
