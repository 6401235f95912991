//! Declaring metric families, and writing down one scrape's samples of them.

use std::collections::BTreeMap;

use prometheus::{
    core::Desc,
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::util::histogram::Histogram;

pub(super) struct Family {
    pub sort: MetricType,
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// Declares a constant for each family, and `FAMILIES` with all of them.
macro_rules! families {
    ($($constant:ident: $sort:ident $name:literal [$($label:ident),*] $help:literal;)+) => {
        $(const $constant: &super::samples::Family = &super::samples::Family {
            sort: prometheus::proto::MetricType::$sort,
            name: $name,
            labels: &[$(stringify!($label)),*],
            help: $help,
        };)+
        pub(super) const FAMILIES: &[&super::samples::Family] = &[$($constant),+];
    };
}
pub(super) use families;

impl Family {
    pub fn describe(&self) -> Desc {
        let labels = self.labels.iter().map(ToString::to_string).collect();
        Desc::new(
            self.name.into(),
            self.help.into(),
            labels,
            Default::default(),
        )
        .expect("the built-in names are valid")
    }
}

#[derive(Default)]
pub(super) struct Samples(BTreeMap<&'static str, MetricFamily>);

impl Samples {
    /// Adds a sample of a counter or a gauge.
    pub fn put(&mut self, family: &Family, labels: &[&str], value: f64) {
        self.add(family, labels, |metric| {
            if family.sort == MetricType::COUNTER {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
        });
    }

    pub fn put_histogram(&mut self, family: &Family, labels: &[&str], observed: &Histogram) {
        let buckets = observed.buckets().map(|(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        });
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(observed.count());
        histogram.set_sample_sum(observed.sum);
        self.add(family, labels, |metric| metric.set_histogram(histogram));
    }

    pub fn into_families(self) -> Vec<MetricFamily> {
        self.0.into_values().collect()
    }

    fn add(&mut self, family: &Family, labels: &[&str], fill: impl FnOnce(&mut Metric)) {
        debug_assert_eq!(family.labels.len(), labels.len(), "{}", family.name);
        // To Prometheus an empty label is an absent one.
        let labels = family
            .labels
            .iter()
            .zip(labels)
            .filter(|(_, value)| !value.is_empty());
        let labels = labels.map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_string());
            pair.set_value(value.to_string());
            pair
        });
        let mut metric = Metric::from_label(labels.collect());
        fill(&mut metric);
        let samples = self.0.entry(family.name).or_insert_with(|| {
            let mut samples = MetricFamily::default();
            samples.set_name(family.name.into());
            samples.set_help(family.help.into());
            samples.set_field_type(family.sort);
            samples
        });
        samples.mut_metric().push(metric);
    }
}
