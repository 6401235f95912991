//! What a process has used, as Linux reports it in `/proc`.

use std::{collections::HashMap, fs, time::Duration};

use anyhow::{Context, Result, bail};

/// `USER_HZ` is 100 on every architecture that Kubernetes runs on.
const TICK: Duration = Duration::from_millis(10);

pub struct Usage {
    pid: u32,
    threads: HashMap<String, u64>,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        Self {
            pid,
            threads: HashMap::new(),
        }
    }

    /// User and system time so far.
    ///
    /// The process's total is rounded down to ticks. The threads' times are exact, but miss the end of a
    /// thread that has gone. Neither is ever too high, so the larger one counts.
    pub fn cpu(&mut self) -> Result<Duration> {
        for thread in fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten() {
            let times = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            if let Some(nanoseconds) = times.split(' ').next().and_then(|time| time.parse().ok()) {
                self.threads
                    .insert(thread.file_name().to_string_lossy().into(), nanoseconds);
            }
        }
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let after_name = stat
            .rsplit_once(") ")
            .context("/proc has no process name")?
            .1;
        let ticks: u32 = after_name
            .split(' ')
            .skip(11)
            .take(2)
            .map(str::parse::<u32>)
            .sum::<Result<u32, _>>()?;
        Ok(Duration::from_nanos(self.threads.values().sum()).max(TICK * ticks))
    }

    /// Waits until the process uses next to no CPU for a second.
    pub async fn idle(&mut self) -> Result<()> {
        for _ in 0..600 {
            let before = self.cpu()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.cpu()? - before <= TICK {
                return Ok(());
            }
        }
        bail!("it is still busy after ten minutes")
    }

    pub fn rss_mib(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    /// Without mapped files, which are the program and its libraries.
    pub fn anonymous_rss_mib(&self) -> Result<f64> {
        self.memory("RssAnon:")
    }

    pub fn peak_rss_mib(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .context("the process has ended")?;
        Ok(value.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

/// The machine's load over the last minute.
pub fn load_average() -> Result<f64> {
    Ok(fs::read_to_string("/proc/loadavg")?
        .split(' ')
        .next()
        .unwrap_or_default()
        .parse()?)
}

pub fn hardware() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism()?;
    Ok(format!(
        "{cores} cores, {}",
        model.map_or(std::env::consts::ARCH, |(_, model)| model)
    ))
}
