//! The main figures as an SVG bar chart.

use clap::ValueEnum;

use crate::{
    contender::Contender,
    report::rounded,
    results::{Results, Sheet},
    workloads::Workload,
};

const PANELS: [(Workload, &str); 8] = [
    (Workload::Pods, "Settled RSS, MiB"),
    (Workload::Pods, "Peak RSS with a relist, MiB"),
    (Workload::Pods, "CPU to sync, s"),
    (Workload::Pods, "CPU per event, µs"),
    (Workload::CustomResources, "Settled RSS, MiB"),
    (Workload::Members, "RSS per member, KiB"),
    (Workload::Operator, "CPU to converge, s"),
    (Workload::Reads, "Repeated scan through a view, ms"),
];
const WIDTH: usize = 440;
const HEIGHT: usize = 165;
const LABELS: usize = 175;
const LONGEST_BAR: f64 = 205.0;

pub fn draw(results: &Results) -> String {
    let measured = PANELS
        .iter()
        .filter_map(|(workload, metric)| Some((results.workloads.get(workload)?, *metric)));
    let panels: Vec<_> = measured
        .enumerate()
        .map(|(place, (sheet, metric))| panel(place, sheet, metric))
        .collect();
    let (width, height) = (2 * WIDTH, panels.len().div_ceil(2) * HEIGHT + 10);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-family='sans-serif' \
         font-size='12' fill='#1f2328'>\n<title>fleetwatch beside its peers. Shorter is better.</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
        panels.concat()
    )
}

fn panel(place: usize, sheet: &Sheet, metric: &str) -> String {
    let values: Vec<_> = Contender::value_variants()
        .iter()
        .filter_map(|it| Some((*it, sheet.value(metric, *it)?)))
        .collect();
    let largest = values
        .iter()
        .map(|(_, value)| *value)
        .fold(f64::MIN_POSITIVE, f64::max);
    let bars = values.iter().enumerate().map(|(row, (contender, value))| {
        let (top, length) = (52 + row * 21, value / largest * LONGEST_BAR);
        let colour = if *contender == Contender::Fleetwatch {
            "#0969da"
        } else {
            "#afb8c1"
        };
        let (baseline, end) = (top + 12, LABELS as f64 + length + 5.0);
        format!(
            "<text x='15' y='{baseline}'>{contender}</text>\
             <rect x='{LABELS}' y='{top}' width='{length:.1}' height='16' fill='{colour}'/>\
             <text x='{end:.1}' y='{baseline}'>{}</text>\n",
            rounded(*value)
        )
    });
    format!(
        "<g transform='translate({} {})'>\n<text x='15' y='26' font-size='14' font-weight='bold'>{metric}</text>\n\
         <text x='15' y='42' fill='#59636e'>{}</text>\n{}</g>\n",
        place % 2 * WIDTH,
        place / 2 * HEIGHT,
        sheet.title.split(';').next().unwrap_or_default(),
        bars.collect::<String>()
    )
}
