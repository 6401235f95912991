//! `fleetwatch demo`: the controllers at work on a real control plane, a chapter for each.

mod fleet;
mod narrator;
mod nic_policy;
mod propagation;
mod stage;
mod termination;
mod topology;

use fleetwatch::BoxError;

use self::stage::Stage;

#[derive(clap::Args)]
pub struct Args {
    /// Exit at the end: with 0 only if every step converged
    #[arg(long)]
    check: bool,
}

async fn chapters(stage: &Stage) -> Result<(), BoxError> {
    nic_policy::chapter(stage).await?;
    termination::chapter(stage).await?;
    topology::chapter(stage).await?;
    fleet::chapter(stage).await?;
    propagation::chapter(stage).await?;
    Ok(())
}

/// However this ends, dropping the stage stops the control plane and removes its files.
pub async fn run(args: Args) -> Result<(), BoxError> {
    let interrupted = fleetwatch::termination_signal()?;
    tokio::select! {
        outcome = play(args.check) => return outcome,
        () = interrupted => {}
    }
    narrator::paragraph("Stopped. The control plane and its files are gone.");
    if args.check {
        Err("interrupted before the last step".into())
    } else {
        Ok(())
    }
}

async fn play(check: bool) -> Result<(), BoxError> {
    let stage = Stage::set_up().await?;
    chapters(&stage).await?;
    narrator::paragraph(format_args!("All {} steps converged.", stage.steps()));
    if !check {
        stage.invite().await;
        std::future::pending::<()>().await;
    }
    Ok(())
}
