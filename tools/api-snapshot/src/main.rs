//! Prints a crate's public API from its rustdoc JSON, one item on each line.

use std::{collections::BTreeSet, error::Error};

/// Users rely on `Send`, `Sync` and `Unpin`. These others come and go with private fields.
const UNPROMISED: [&str; 4] = [
    "Freeze for",
    "UnwindSafe for",
    "UnsafeUnpin for",
    "StructuralPartialEq for",
];

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args()
        .nth(1)
        .ok_or("usage: api-snapshot CRATE.json")?;
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    let is_promised = |line: &String| {
        // That a type lacks a trait promises nothing.
        !line.contains(" !core::") && !UNPROMISED.iter().any(|marker| line.contains(marker))
    };
    let lines: BTreeSet<String> = api
        .items()
        .map(ToString::to_string)
        .filter(is_promised)
        .collect();
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}
