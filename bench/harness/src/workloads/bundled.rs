//! Runs the controllers of the `fleetwatch` binary.

use anyhow::{Result, ensure};
use fleetwatch_testenv::ControlPlane;
use tokio::process::Command;

use crate::{Options, contender::Process};

const PROGRAM: &str = "release/fleetwatch";

pub async fn install_crds(options: &Options, plane: &ControlPlane, controller: &str) -> Result<()> {
    let printed = Command::new(options.programs.join(PROGRAM))
        .args(["crds", controller])
        .output()
        .await?;
    ensure!(
        printed.status.success(),
        "fleetwatch crds: {}",
        String::from_utf8_lossy(&printed.stderr)
    );
    plane.apply_yaml(&String::from_utf8(printed.stdout)?).await;
    Ok(())
}

pub fn run(options: &Options, plane: &ControlPlane, arguments: &[&str]) -> Result<Process> {
    Process::spawn(
        &options.programs.join(PROGRAM),
        &plane.kubeconfig_path(),
        &[&["run"], arguments].concat(),
    )
}
