//! `fleetwatch crds`.

use fleetwatch::BoxError;

use crate::{
    controllers::{self, Bundled},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    /// The controllers whose CRDs to print [default: all]
    #[arg(value_name = controllers::VALUE_NAME)]
    controllers: Vec<Bundled>,
}

pub fn print(args: &Args) -> Result<(), BoxError> {
    let named = if args.controllers.is_empty() {
        controllers::ALL
    } else {
        &args.controllers
    };
    let mut crds: Vec<_> = controllers::distinct(named)
        .flat_map(|controller| (controller.crds)())
        .collect();
    // Two controllers may need the same kind.
    crds.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    crds.dedup_by(|a, b| a.metadata.name == b.metadata.name);
    output::print(output::yaml(&crds)?)
}
