//! The benchmark's workloads on fleetwatch, with its defaults and the system's allocator.

mod admission;
mod cache;
mod dependencies;
mod keys;
mod listers;
mod members;
mod operator;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["pods"] => cache::pods().await,
        ["apps"] => cache::apps().await,
        ["operator"] => operator::run().await,
        ["elected-operator"] => operator::run_elected().await,
        ["shard", name] => members::cache_a_share(name).await,
        ["members"] => members::cache_three_kinds().await,
        ["listers", address] => listers::run(address.parse()?).await,
        ["admission", address, folder] => admission::run(address.parse()?, folder).await,
        ["echo"] => members::echo().await,
        ["dependencies", per_key] => dependencies::run(per_key.parse()?).await,
        ["keys", read, count] => keys::run(read, count.parse()?).await,
        _ => bail!("unknown workload {arguments:?}"),
    }
}
