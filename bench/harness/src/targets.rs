//! What the project sets out to reach, and whether the figures do.

use crate::{
    contender::Contender,
    report::{markdown, rounded},
    results::{Results, Sheet},
    workloads::Workload::{self, *},
};

/// The metric, its name here, and the least and the hoped-for ratio of the best peer's figure to ours.
#[rustfmt::skip]
const AGAINST_PEERS: [(Workload, &str, &str, f64, f64); 24] = [
    (Pods, "Settled RSS, MiB", "Pods: settled RSS", 11.0, 20.0),
    (Pods, "Peak RSS with a relist, MiB", "Pods: peak RSS with a relist", 25.0, 40.0),
    (Pods, "CPU to sync, s", "Pods: CPU to sync", 5.0, 10.0),
    (Pods, "CPU per event, µs", "CPU per watch event", 2.5, 5.0),
    (Pods, "CPU per event with a whole-pod handler, µs", "The same with a whole-pod handler", 1.0, 2.0),
    (Reads, "Repeated scan through a view, ms", "A repeated scan through a view", 0.33, 1.0),
    (Reads, "RSS after scans through a view, MiB", "RSS with that view", 8.0, 8.0),
    (Reads, "Repeated scan of whole pods, ms", "A repeated scan of whole pods", 0.2, 0.5),
    (UniquePods, "Settled RSS, MiB", "Pods without replicas: RSS", 5.0, 10.0),
    (CustomResources, "Settled RSS, MiB", "Custom resources: RSS", 5.0, 10.0),
    (Operator, "CPU to converge, s", "Operator: CPU to converge", 2.0, 4.0),
    (Operator, "CPU for a restart, s", "Operator: CPU for a restart", 2.0, 5.0),
    (Operator, "Peak RSS, MiB", "Operator: peak RSS", 2.5, 5.0),
    (Operator, "CPU per change, µs", "Operator: CPU per change", 2.5, 5.0),
    (Operator, "Writes after a restart", "Operator: writes after a restart", 1.0, 2.0),
    (Operator, "Change to write at p50, ms", "Operator: change to write, p50", 1.0, 2.0),
    (Operator, "Change to write at p99, ms", "Operator: change to write, p99", 1.0, 2.0),
    (Members, "RSS per member, KiB", "RSS per member", 4.0, 10.0),
    (Admission, "CPU per review, µs", "Admission: CPU per review", 2.0, 2.0),
    (Admission, "A review at p99, ms", "Admission: a review, p99", 1.0, 1.0),
    (Propagation, "Peak RSS, MiB", "Propagation: peak RSS", 10.0, 25.0),
    (Propagation, "CPU to converge, s", "Propagation: CPU to converge", 5.0, 20.0),
    (Propagation, "CPU for a restart, s", "Propagation: CPU for a restart", 5.0, 20.0),
    (Propagation, "Change to write at p99, ms", "Propagation: change to write, p99", 3.0, 10.0),
];

enum Measure {
    /// The figure whose metric begins so.
    Figure(&'static str),
    /// The last figure whose metric begins so, divided by the first.
    Growth(&'static str),
    /// The same, over the second half of those figures.
    LateGrowth(&'static str),
}

/// The name, what is measured, and the most that it may be.
const ON_ITS_OWN: [(Workload, &str, Measure, f64); 25] = [
    (
        Fleet,
        "The large fleet: peak RSS",
        Measure::Figure("Peak RSS"),
        500.0,
    ),
    (
        Fleet,
        "A healthy member's p99, with sick members and without",
        Measure::Growth("Change to write at p99"),
        2.0,
    ),
    (
        Reads,
        "A repeated read",
        Measure::Figure("Repeated read of whole"),
        1.0,
    ),
    (
        Reads,
        "A first read through a view",
        Measure::Figure("First read through a view"),
        5.0,
    ),
    (
        Keys,
        "Ten times the keys, with a selector each",
        Measure::Growth("A selector"),
        10.0,
    ),
    (
        Keys,
        "With a dedicated get each",
        Measure::Growth("A dedicated"),
        10.0,
    ),
    (
        Keys,
        "With a namespace each",
        Measure::Growth("The Secrets"),
        10.0,
    ),
    (
        Keys,
        "With one derived value",
        Measure::Growth("One derived"),
        10.0,
    ),
    (
        Dependencies,
        "An event beside 100 times the dependencies",
        Measure::Growth("CPU per event"),
        2.0,
    ),
    (
        Dependencies,
        "RSS per dependency",
        Measure::Figure("RSS per dependency"),
        200.0,
    ),
    (
        Growth,
        "Ten times the pods: CPU to sync",
        Measure::Growth("CPU to sync"),
        10.0,
    ),
    (
        Growth,
        "Ten times the pods: RSS",
        Measure::Growth("Settled RSS"),
        10.0,
    ),
    (
        Churn,
        "RSS after ten hours' churn and after five",
        Measure::LateGrowth("RSS after"),
        1.01,
    ),
    (
        Federation,
        "`fleetwatch run federation`: peak RSS",
        Measure::Figure("Peak RSS"),
        45.0,
    ),
    (
        Federation,
        "The same with paged lists",
        Measure::Figure("With paged lists: peak RSS"),
        45.0,
    ),
    (
        Shards,
        "Ten times the sharded members: CPU to start",
        Measure::Growth("CPU to start"),
        10.0,
    ),
    (
        Propagation,
        "Propagation: writes after a restart",
        Measure::Figure("Writes after a restart"),
        0.0,
    ),
    (
        FanOut,
        "100 objects to the large fleet: peak RSS",
        Measure::Figure("Peak RSS"),
        1024.0,
    ),
    (
        FanOut,
        "To ten times the members: peak RSS",
        Measure::Growth("Peak RSS"),
        10.0,
    ),
    (
        FanOut,
        "To ten times the members: CPU",
        Measure::Growth("CPU to converge"),
        10.0,
    ),
    (
        NicPolicy,
        "A driver pod's change beside ten times the nodes",
        Measure::Growth("CPU per change"),
        1.5,
    ),
    (
        Topology,
        "The extender's filter plus prioritize: p99",
        Measure::Figure("Filter plus prioritize at p99"),
        10.0,
    ),
    (
        Load,
        "The slowest probe under load",
        Measure::Figure("Slowest probe"),
        100.0,
    ),
    (
        Testing,
        "The tutorial's test in memory and on a real server",
        Measure::Growth("The test"),
        0.01,
    ),
    (
        Testing,
        "Its perturbation in memory and on a real server",
        Measure::Growth("The perturbation"),
        0.033,
    ),
];

pub fn against_peers(results: &Results) -> String {
    let rows = AGAINST_PEERS
        .iter()
        .filter_map(|&(workload, metric, name, least, aim)| {
            let sheet = results.workloads.get(&workload)?;
            let (ours, ratio) = (
                sheet.value(metric, Contender::Fleetwatch)?,
                sheet.ratio(metric)?,
            );
            Some(vec![
                name.into(),
                with_unit(ours, metric),
                with_unit(sheet.best_peer(metric)?, metric),
                format!("{ratio:.2}x"),
                format!("{least}x"),
                format!("{aim}x"),
                verdict(ratio >= least),
            ])
        });
    markdown(
        &[
            "Figure",
            "fleetwatch",
            "Best peer",
            "Ratio",
            "Target",
            "Aim",
            "",
        ],
        rows,
    )
}

pub fn on_its_own(results: &Results) -> String {
    let rows = ON_ITS_OWN
        .iter()
        .filter_map(|(workload, name, measure, most)| {
            let (Measure::Figure(start) | Measure::Growth(start) | Measure::LateGrowth(start)) =
                measure;
            let figures = ours(results.workloads.get(workload)?, start);
            let (metric, last) = *figures.last()?;
            let first = match measure {
                Measure::Figure(_) => {
                    let (value, limit) = (with_unit(last, metric), with_unit(*most, metric));
                    return Some(vec![name.to_string(), value, limit, verdict(last <= *most)]);
                }
                Measure::Growth(_) => figures[0].1,
                Measure::LateGrowth(_) => figures[(figures.len() - 1) / 2].1,
            };
            let value = format!(
                "{} and {}: {:.3}x",
                rounded(last),
                with_unit(first, metric),
                last / first
            );
            Some(vec![
                name.to_string(),
                value,
                format!("{most}x"),
                verdict(last / first <= *most),
            ])
        });
    markdown(&["Figure", "Measured", "At most", ""], rows)
}

fn ours<'a>(sheet: &'a Sheet, start: &str) -> Vec<(&'a str, f64)> {
    let metrics = sheet
        .metrics()
        .into_iter()
        .filter(|metric| metric.starts_with(start));
    metrics
        .filter_map(|metric| Some((metric, sheet.value(metric, Contender::Fleetwatch)?)))
        .collect()
}

fn with_unit(value: f64, metric: &str) -> String {
    let number = rounded(value);
    metric
        .rsplit_once(", ")
        .map_or(number.clone(), |(_, unit)| format!("{number} {unit}"))
}

fn verdict(met: bool) -> String {
    if met { "met" } else { "**missed**" }.into()
}
