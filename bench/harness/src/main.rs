//! Runs the contenders as separate processes against real API servers, and measures them from outside.
//!
//! `bench/run` builds everything and starts this.

mod api;
mod certificate;
mod chart;
mod contender;
mod daemon;
mod datasets;
mod generate;
mod report;
mod results;
mod targets;
mod usage;
mod workloads;

use std::{fs, panic::AssertUnwindSafe, path::PathBuf, time::Instant};

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use futures::FutureExt;

use crate::{contender::Contender, results::Results, workloads::Workload};

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";

/// Measures fleetwatch beside kube-runtime, controller-runtime and Karmada.
#[derive(Parser)]
#[command(name = "bench")]
struct Options {
    /// The workloads to run [default: all]
    workloads: Vec<Workload>,
    /// The contenders to run, separated by commas [default: all; for the operator, only the tuned peers]
    #[arg(long = "contenders", value_delimiter = ',')]
    chosen: Vec<Contender>,
    /// Use a twentieth of the objects and events
    #[arg(long)]
    short: bool,
    /// Use this many objects, parents or members, in place of the workload's own number
    #[arg(long, value_parser = clap::value_parser!(u32).range(20..))]
    size: Option<u32>,
    /// Run each workload this many times, and report the median of each figure
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The JSON file for the figures. Those that it has of other workloads stay.
    #[arg(long, default_value = "bench/target/results.json")]
    results: PathBuf,
    /// Keep the figures in bench/results.json, and put them into docs/performance.md and its chart
    #[arg(long, conflicts_with_all = ["short", "size", "results", "chosen"])]
    publish: bool,
    /// Run only fleetwatch, and keep the peers' figures that the JSON file has. The report says so.
    #[arg(long, conflicts_with = "chosen")]
    keep_peers: bool,
    /// Only load the data that the workloads keep between runs
    #[arg(long, conflicts_with = "report_only")]
    load_only: bool,
    /// Only report the figures that the JSON file has
    #[arg(long)]
    report_only: bool,
    /// Where the contenders' programs are
    #[arg(long, env = "FLEETWATCH_BENCH_PROGRAMS", hide = true)]
    programs: PathBuf,
}

impl Options {
    /// Those that were chosen, or else the `usual` ones.
    fn contenders_or<'a>(&'a self, usual: &'a [Contender]) -> &'a [Contender] {
        if self.chosen.is_empty() {
            usual
        } else {
            &self.chosen
        }
    }

    fn contenders(&self) -> &[Contender] {
        self.contenders_or(&Contender::LIBRARIES)
    }

    fn size(&self, full: usize) -> usize {
        self.size.map_or(self.scaled(full), |size| size as usize)
    }

    fn scaled(&self, full: usize) -> usize {
        if self.short { full / 20 } else { full }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut options = Options::parse();
    if options.workloads.is_empty() {
        options.workloads = Workload::value_variants().to_vec();
    }
    if options.publish {
        options.results = "bench/results.json".into();
    }
    if options.keep_peers {
        options.chosen = vec![Contender::Fleetwatch];
    }
    let (mut results, mut failed) = (Results::load(&options.results)?, Vec::new());
    for workload in options.workloads.iter().filter(|_| !options.report_only) {
        eprintln!("== {workload}");
        let began = Instant::now();
        // The test kit panics when a wait is in vain, which must not cost the later workloads.
        let outcome = AssertUnwindSafe(workload.median(&options))
            .catch_unwind()
            .await;
        eprintln!("== {workload} took {} s", began.elapsed().as_secs());
        let earlier = results
            .workloads
            .get(workload)
            .filter(|_| options.keep_peers);
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        match outcome.and_then(|sheet| sheet.map(|it| it.with_peers_of(earlier)).transpose()) {
            Ok(Some(sheet)) => {
                results.workloads.insert(*workload, sheet);
                results.save(&options.results)?;
            }
            Ok(None) => {}
            Err(error) => {
                eprintln!("error: {error:#}");
                failed.push(workload.to_string());
            }
        }
    }
    report::parts(&results)
        .iter()
        .for_each(|(_, text)| println!("\n{}", text.trim_end()));
    if options.publish {
        fs::write(CHART, chart::draw(&results))?;
        fs::write(PAGE, report::fill(fs::read_to_string(PAGE)?, &results)?)?;
    }
    ensure!(
        failed.is_empty(),
        "these workloads failed: {}",
        failed.join(", ")
    );
    Ok(())
}
