//! The contenders, and the conversation with one that runs. `bench_common::session` has its words.

use std::{fmt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::{Options, api::text, usage::Usage};

const ANSWER_DEADLINE: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Fleetwatch,
    KubeRuntime,
    KubeRuntimeTuned,
    ControllerRuntime,
    ControllerRuntimeTuned,
    Karmada,
}

impl Contender {
    /// Those with which any controller can be written.
    pub const LIBRARIES: [Self; 5] = [
        Self::Fleetwatch,
        Self::KubeRuntime,
        Self::KubeRuntimeTuned,
        Self::ControllerRuntime,
        Self::ControllerRuntimeTuned,
    ];

    /// Starts it on a workload, and waits until it is ready.
    pub async fn start(
        self,
        options: &Options,
        kubeconfig: &Path,
        workload: &[&str],
    ) -> Result<Process> {
        let (program, setup) = match self {
            Self::Fleetwatch => ("release/bench-fleetwatch", None),
            Self::KubeRuntime => ("release/kube-runtime-default", None),
            Self::KubeRuntimeTuned => ("release/kube-runtime-tuned", None),
            Self::ControllerRuntime => ("go/controller-runtime", Some("default")),
            Self::ControllerRuntimeTuned => ("go/controller-runtime", Some("tuned")),
            Self::Karmada => bail!("Karmada runs only the workload `propagation`"),
        };
        let arguments: Vec<_> = setup.iter().chain(workload).copied().collect();
        let mut process = Process::spawn(&options.programs.join(program), kubeconfig, &arguments)?;
        let greeting = process.hear().await?;
        ensure!(
            greeting == "ready",
            "{self} said {greeting:?} in place of ready"
        );
        Ok(process)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A running program, which is killed when this is dropped.
pub struct Process {
    pub usage: Usage,
    name: String,
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub fn spawn(program: &Path, kubeconfig: &Path, arguments: &[&str]) -> Result<Self> {
        let name = format!("{} {}", program.display(), arguments.join(" "));
        let mut child = Command::new(program)
            .args(arguments)
            // Variables such as GOGC or HTTPS_PROXY would change what is measured.
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {name}"))?;
        Ok(Self {
            usage: Usage::of(child.id().context("it has no process id")?),
            input: child.stdin.take().context("it has no input")?,
            output: BufReader::new(child.stdout.take().context("it has no output")?).lines(),
            name,
            child,
        })
    }

    pub async fn hear(&mut self) -> Result<String> {
        let line = tokio::time::timeout(ANSWER_DEADLINE, self.output.next_line()).await;
        let line = line.with_context(|| format!("{} does not answer", self.name))??;
        line.with_context(|| format!("{} has ended", self.name))
    }

    pub async fn ask(&mut self, command: &str) -> Result<String> {
        self.input
            .write_all(format!("{command}\n").as_bytes())
            .await?;
        self.hear().await
    }

    /// Fails unless the answer to a checksum command is the one expected.
    pub async fn prove(&mut self, command: &str, expected: &str) -> Result<()> {
        let answer = self.ask(command).await?;
        ensure!(
            answer == expected,
            "{} has the checksum {answer}, and the server {expected}",
            self.name
        );
        Ok(())
    }

    /// Waits until its cache holds this state of an object.
    pub async fn catch_up(&mut self, object: &Value) -> Result<()> {
        let [namespace, name, version] =
            ["namespace", "name", "resourceVersion"].map(|field| text(&object["metadata"][field]));
        self.ask(&format!("await {namespace} {name} {version}"))
            .await
            .map(drop)
    }

    pub async fn settled_rss_mib(&mut self) -> Result<f64> {
        self.ask("settle").await?;
        self.usage.idle().await?;
        self.usage.rss_mib()
    }

    pub async fn ended(&mut self) -> Result<()> {
        let waited = tokio::time::timeout(ANSWER_DEADLINE, self.child.wait()).await;
        waited.with_context(|| format!("{} does not end", self.name))??;
        Ok(())
    }

    pub async fn signal(&self, signal: &str) -> Result<()> {
        let script = format!(
            "kill -s {signal} {}",
            self.child.id().context("it has ended")?
        );
        ensure!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .await?
                .success(),
            "{script} failed"
        );
        Ok(())
    }
}
