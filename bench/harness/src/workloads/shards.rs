//! A fleet that is sharded over one replica, and over three.

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use super::members::{checksum_of, small_cluster, write_kubeconfig};
use crate::{
    Options,
    contender::{Contender, Process},
    results::Sheet,
};

pub async fn run(options: &Options, most: usize) -> Result<Sheet> {
    let (us, (plane, objects)) = (Contender::Fleetwatch, small_cluster().await?);
    let mut sheet = Sheet::new(format!(
        "Up to {most} sharded members with 3 kinds; {} objects in each",
        objects.len()
    ))?;
    for (members, count) in [(most.div_ceil(10), 1), (most, 1), (most, 3)] {
        let kubeconfig = write_kubeconfig(&plane, members, None)?;
        // A name of its own, so that the Leases of the round before are nothing to it.
        let arguments = ["shard", &format!("bench-{members}-{count}")];
        let mut replicas =
            try_join_all((0..count).map(|_| us.start(options, &kubeconfig, &arguments))).await?;
        try_join_all(replicas.iter_mut().map(quiet)).await?;
        if let [only] = &mut replicas[..] {
            let cpu = only.usage.cpu()?.as_secs_f64();
            sheet.record(us, &format!("CPU to start {members} members, s"), cpu)?;
        }
        let (mut largest, mut shares) = (0.0_f64, Vec::new());
        for replica in &mut replicas {
            // The size comes first, since a checksum decodes every object.
            largest = largest.max(replica.usage.rss_mib()?);
            let checksum = replica.ask("checksum").await?;
            let share = checksum
                .split(':')
                .next()
                .unwrap_or_default()
                .parse::<usize>()?
                / objects.len();
            ensure!(
                checksum == checksum_of(&objects, share),
                "a replica holds other objects than the server"
            );
            shares.push(share);
        }
        ensure!(
            shares.iter().sum::<usize>() == members && !shares.contains(&0),
            "the shares are {shares:?}"
        );
        if members < most {
            continue;
        }
        let fullest = shares.into_iter().max().unwrap_or_default();
        sheet.record(
            us,
            &format!("Members of the fullest replica of {count}"),
            fullest as f64,
        )?;
        sheet.record(
            us,
            &format!("RSS of the largest replica of {count}, MiB"),
            largest,
        )?;
    }
    Ok(sheet)
}

/// Idle for longer than a replica waits before it takes or gives up a member.
async fn quiet(replica: &mut Process) -> Result<()> {
    for _ in 0..6 {
        replica.usage.idle().await?;
    }
    Ok(())
}
