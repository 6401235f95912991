//! The conversation with the harness: a contender says `ready`, then answers each line with one line.
//!
//! | Command | Answer |
//! |---|---|
//! | `settle` | `ok`, after a collection where the language has one |
//! | `await NAMESPACE NAME VERSION` | `ok`, once the cache holds that version of the object |
//! | `checksum [NODE...]` | the checksum of all objects; pods are read through the node index |
//! | `identities` | the checksum of only the names, uids and versions |
//! | `subscribe` | `ok`, once a handler is given every changed object whole |
//! | `reads` | the nanoseconds of a repeated read, of a first read, and of a repeated scan of all objects |
//! | `view-reads` | the same for only the node's name, if the contender can read less than a whole pod |

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::Checksum;

const HOT_READS: u32 = 50_000;
/// The first few fill whatever caches there are, so the median is that of a repeated scan.
const SCANS: usize = 9;
const AWAIT_DEADLINE: Duration = Duration::from_secs(600);

pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
}

/// A contender's synced cache.
#[expect(async_fn_in_trait, reason = "the session runs on the main task")]
pub trait Subject {
    /// Reads one object whole, and returns its resource version.
    fn read(&self, namespace: &str, name: &str) -> Result<Option<String>>;
    /// Reads all objects whole, and counts them.
    fn scan(&self) -> Result<usize>;
    fn read_view(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        self.read(namespace, name)
    }
    fn scan_view(&self) -> Result<usize> {
        self.scan()
    }
    fn identities(&self) -> Result<Vec<Identity>>;
    fn checksum(&self, nodes: &[&str]) -> Result<Checksum>;
    async fn subscribe(&self) -> Result<()>;
}

fn say(line: &str) {
    println!("{line}");
}

/// Answers commands about one cache until the harness hangs up.
pub async fn serve<S: Subject>(subject: S) -> Result<()> {
    converse(async |command| match command {
        ["await", namespace, name, version] => {
            let began = Instant::now();
            while subject.read(namespace, name)?.as_deref() != Some(version) {
                ensure!(
                    began.elapsed() < AWAIT_DEADLINE,
                    "{namespace}/{name} never reached {version}"
                );
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok("ok".into())
        }
        ["checksum", nodes @ ..] => Ok(subject.checksum(nodes)?.to_string()),
        ["identities"] => {
            let mut checksum = Checksum::default();
            for Identity {
                namespace,
                name,
                uid,
                version,
            } in subject.identities()?
            {
                checksum.add_value(json!({"identity": [namespace, name, uid, version]}));
            }
            Ok(checksum.to_string())
        }
        ["subscribe"] => subject.subscribe().await.map(|()| "ok".into()),
        ["reads"] => time_reads(&subject, S::read, S::scan),
        ["view-reads"] => time_reads(&subject, S::read_view, S::scan_view),
        _ => bail!("unknown command {command:?}"),
    })
    .await
}

/// Answers `checksum`, for a contender with many caches.
pub async fn serve_checksum(checksum: impl Fn() -> Result<Checksum>) -> Result<()> {
    converse(async |command| match command {
        ["checksum"] => Ok(checksum()?.to_string()),
        _ => bail!("unknown command {command:?}"),
    })
    .await
}

/// Stays until the harness hangs up, for a contender that is judged by its writes.
pub async fn stay() -> Result<()> {
    converse(async |command| bail!("unknown command {command:?}")).await
}

async fn converse(answer: impl AsyncFn(&[&str]) -> Result<String>) -> Result<()> {
    say("ready");
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match line.split(' ').collect::<Vec<_>>().as_slice() {
            ["settle"] => say("ok"),
            command => say(&answer(command).await?),
        }
    }
    Ok(())
}

fn time_reads<S: Subject>(
    subject: &S,
    read: fn(&S, &str, &str) -> Result<Option<String>>,
    scan: fn(&S) -> Result<usize>,
) -> Result<String> {
    let all = subject.identities()?;
    let read = |object: &Identity| {
        black_box(read(subject, &object.namespace, &object.name)?)
            .context("an object is missing")
            .map(drop)
    };
    let began = Instant::now();
    all.iter().try_for_each(read)?;
    let (first, cold) = (all.first().context("the cache is empty")?, began.elapsed());

    let began = Instant::now();
    (0..HOT_READS).try_for_each(|_| read(first))?;
    let hot = began.elapsed() / HOT_READS;

    let mut scans = Vec::new();
    for _ in 0..SCANS {
        let began = Instant::now();
        ensure!(scan(subject)? == all.len(), "the scan is incomplete");
        scans.push(began.elapsed());
    }
    scans.sort();
    Ok(format!(
        "{} {} {}",
        hot.as_nanos(),
        cold.as_nanos() / all.len() as u128,
        scans[SCANS / 2].as_nanos()
    ))
}
