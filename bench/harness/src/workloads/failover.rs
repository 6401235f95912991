//! Two replicas of the operator share a Lease, and the leader is ended.

use anyhow::Result;
use tokio::time::Instant;

use super::operator::{change_images, converged, rest};
use crate::{
    Options,
    api::Api,
    contender::Contender,
    datasets::Dataset,
    results::{Sheet, percentile},
};

/// kube-runtime has no leader election.
const ELECTORS: [Contender; 2] = [Contender::Fleetwatch, Contender::ControllerRuntimeTuned];
/// The signal, and how often it is sent. A kill takes a whole lease duration to be noticed.
const ENDINGS: [(&str, usize); 2] = [("TERM", 3), ("KILL", 1)];

pub async fn run(options: &Options, parents: usize) -> Result<Sheet> {
    let mut sheet = Sheet::new(format!(
        "Two replicas of the operator, with {parents} parents"
    ))?;
    for contender in ELECTORS
        .into_iter()
        .filter(|it| options.contenders().contains(it))
    {
        let plane = Dataset::Parents.start(parents).await?;
        let (api, kubeconfig) = (Api::of(&plane), plane.kubeconfig_path());
        let start = async || {
            contender
                .start(options, &kubeconfig, &["elected-operator"])
                .await
        };
        let mut leader = converged(&api, parents, start()).await?;
        for (signal, times) in ENDINGS {
            let mut seconds = Vec::new();
            for _ in 0..times {
                let mut standby = start().await?;
                rest(&mut standby).await?;
                let began = Instant::now();
                leader.signal(signal).await?;
                // Only now can the change be sure to reach the standby alone.
                leader.ended().await?;
                change_images(&api, 1).await?;
                seconds.push(began.elapsed().as_secs_f64());
                leader = standby;
            }
            sheet.record(
                contender,
                &format!("Failover after SIG{signal}, s"),
                percentile(&mut seconds, 50),
            )?;
        }
    }
    Ok(sheet)
}
