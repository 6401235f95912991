//! Metrics, probes and logs, as an operator sees them.

mod logs;
mod metrics;
mod probes;

use std::{collections::BTreeMap, fmt};

use fleetwatch::{Handle, Manager};
use fleetwatch_testenv::eventually;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub fn listening(manager: Manager) -> Manager {
    manager.listen(([127, 0, 0, 1], 0).into())
}

/// The status code, a space, and the body.
pub async fn get(manager: &Handle, path: &str) -> String {
    let mut stream = TcpStream::connect(manager.listen_address().unwrap())
        .await
        .unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    format!(
        "{} {}",
        &reply[9..12],
        reply.split_once("\r\n\r\n").unwrap().1
    )
}

/// One answer of `/metrics`: each value by its series, which is written as it is served but without quotes.
pub struct Scrape(pub BTreeMap<String, f64>);

impl Scrape {
    pub async fn of(manager: &Handle) -> Self {
        let (reply, mut samples) = (get(manager, "/metrics").await, BTreeMap::new());
        for line in reply
            .strip_prefix("200 ")
            .unwrap()
            .lines()
            .filter(|line| !line.starts_with('#'))
        {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let earlier = samples.insert(series.replace('"', ""), value.parse().unwrap());
            assert_eq!(earlier, None, "{series} is served twice");
        }
        Self(samples)
    }

    /// The first scrape that passes `check`.
    pub async fn when(manager: &Handle, what: &str, check: impl Fn(&Self) -> bool) -> Self {
        eventually(what, async || {
            let scrape = Self::of(manager).await;
            if check(&scrape) {
                Ok(scrape)
            } else {
                Err(scrape)
            }
        })
        .await
    }

    pub async fn showing(manager: &Handle, series: &str, value: f64) -> Self {
        Self::when(manager, &format!("{series} {value}"), |scrape| {
            scrape.value(series) == value
        })
        .await
    }

    /// NaN if it is absent, which fails every comparison.
    pub fn value(&self, series: &str) -> f64 {
        self.0.get(series).copied().unwrap_or(f64::NAN)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.keys().any(|series| series.contains(text))
    }

    /// Each line of `expected` is a series and its value.
    #[track_caller]
    pub fn assert_has(&self, expected: &str) {
        for (series, value) in expected
            .lines()
            .filter_map(|line| line.trim().rsplit_once(' '))
        {
            assert_eq!(
                self.value(series),
                value.parse::<f64>().unwrap(),
                "{series} in\n{self}"
            );
        }
    }
}

impl fmt::Display for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut samples = self
            .0
            .iter()
            .filter(|(series, _)| !series.contains("_bucket"));
        samples.try_for_each(|(series, value)| writeln!(f, "{series} {value}"))
    }
}
