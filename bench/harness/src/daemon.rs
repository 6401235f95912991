//! Programs that are run as they ship, and so do not talk with the harness.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result, bail};
use fleetwatch_testenv::ControlPlane;
use tokio::process::{Child, Command};

use crate::{Options, usage::Usage};

const LOG_LINES_SHOWN: usize = 10;

/// A running program with a log in its control plane's folder. It is killed when this is dropped.
pub struct Daemon {
    pub usage: Usage,
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// `command` is a path among the benchmark's programs, and then its arguments.
    pub fn start(options: &Options, plane: &ControlPlane, command: &[String]) -> Result<Self> {
        let (program, arguments) = command.split_first().context("the command is empty")?;
        let log = plane.folder().join(program.replace('/', "-") + ".log");
        let (program, output) = (options.programs.join(program), File::create(&log)?);
        let child = Command::new(&program)
            .args(arguments)
            .env_clear()
            .env("KUBECONFIG", plane.kubeconfig_path())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let usage = Usage::of(child.id().context("it has no process id")?);
        Ok(Self { usage, child, log })
    }

    /// Fails with the end of its log if it has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("a program ended with {status}\n{}", self.log_tail()),
            None => Ok(()),
        }
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        format!("{} ends with:\n{tail}", self.log.display())
    }

    pub async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
