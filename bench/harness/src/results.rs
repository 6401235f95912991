//! The figures, and the JSON file that keeps them.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{contender::Contender, usage, workloads::Workload};

#[derive(Default, Deserialize, Serialize)]
pub struct Results {
    pub workloads: BTreeMap<Workload, Sheet>,
}

/// The figures of one workload.
#[derive(Deserialize, Serialize)]
pub struct Sheet {
    /// What was run, with its sizes.
    pub title: String,
    pub hardware: String,
    /// How many runs each figure is the median of.
    pub runs: usize,
    /// Whether the peers' figures are from an earlier run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub peers_kept: bool,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Figure {
    /// What was measured, then a comma and the unit. Less is better.
    pub metric: String,
    pub contender: Contender,
    pub value: f64,
    pub load_average: f64,
}

impl Results {
    pub fn load(file: &Path) -> Result<Self> {
        match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            read => serde_json::from_slice(&read?)
                .with_context(|| format!("cannot read {}", file.display())),
        }
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        fs::write(file, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

impl Sheet {
    pub fn new(title: String) -> Result<Self> {
        Ok(Self {
            title,
            hardware: usage::hardware()?,
            runs: 1,
            peers_kept: false,
            figures: Vec::new(),
        })
    }

    pub fn median(mut sheets: Vec<Self>) -> Option<Self> {
        let mut median = sheets.pop()?;
        for figure in &mut median.figures {
            let others = sheets
                .iter()
                .filter_map(|it| it.value(&figure.metric, figure.contender));
            let mut values: Vec<_> = others.chain([figure.value]).collect();
            figure.value = percentile(&mut values, 50);
        }
        median.runs = sheets.len() + 1;
        Some(median)
    }

    /// Adds the peers' figures of an earlier run, which must have had the same sizes and hardware.
    pub fn with_peers_of(mut self, earlier: Option<&Self>) -> Result<Self> {
        let Some(earlier) = earlier else {
            return Ok(self);
        };
        for figure in earlier
            .figures
            .iter()
            .filter(|it| it.contender != Contender::Fleetwatch)
        {
            ensure!(
                (&earlier.title, &earlier.hardware) == (&self.title, &self.hardware),
                "the peers' figures cannot be kept: they are of {:?} on {}",
                earlier.title,
                earlier.hardware
            );
            self.figures.push(figure.clone());
            self.peers_kept = true;
        }
        Ok(self)
    }

    pub fn record(&mut self, contender: Contender, metric: &str, value: f64) -> Result<()> {
        let value = (value * 1000.0).round() / 1000.0;
        eprintln!("{contender:>24}  {metric}: {value}");
        self.figures.push(Figure {
            metric: metric.into(),
            contender,
            value,
            load_average: usage::load_average()?,
        });
        Ok(())
    }

    /// The metrics, in the order in which they were first measured.
    pub fn metrics(&self) -> Vec<&str> {
        let mut metrics = Vec::new();
        for figure in &self.figures {
            if !metrics.contains(&figure.metric.as_str()) {
                metrics.push(&figure.metric);
            }
        }
        metrics
    }

    pub fn value(&self, metric: &str, contender: Contender) -> Option<f64> {
        self.of(metric)
            .find(|figure| figure.contender == contender)
            .map(|figure| figure.value)
    }

    pub fn best_peer(&self, metric: &str) -> Option<f64> {
        let peers = self
            .of(metric)
            .filter(|figure| figure.contender != Contender::Fleetwatch);
        peers.map(|figure| figure.value).reduce(f64::min)
    }

    /// The best peer's figure, divided by fleetwatch's.
    pub fn ratio(&self, metric: &str) -> Option<f64> {
        let (best, ours) = (
            self.best_peer(metric)?,
            self.value(metric, Contender::Fleetwatch)?,
        );
        Some(if best == ours { 1.0 } else { best / ours })
    }

    fn of(&self, metric: &str) -> impl Iterator<Item = &Figure> {
        self.figures
            .iter()
            .filter(move |figure| figure.metric == metric)
    }
}

/// The nearest-rank percentile of at least one sample.
pub fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}
