//! Notes where this source came from, for the projects that `fleetwatch new` writes.

use std::{env, fs, path::Path};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let package = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
    let root = Path::new(&package).ancestors().nth(2);
    if let Some((url, revision)) = root.and_then(git_source) {
        println!("cargo::rustc-env=FLEETWATCH_SOURCE_URL={url}");
        println!("cargo::rustc-env=FLEETWATCH_SOURCE_REVISION={revision}");
    }
}

/// `cargo install --git` builds in a checkout that it names after the revision. That is cloned from a bare
/// repository of cargo's, whose last fetch names the URL.
fn git_source(root: &Path) -> Option<(String, String)> {
    if !root.join(".cargo-ok").exists() {
        return None;
    }
    let repository = root.parent()?;
    let bare = repository
        .parent()?
        .with_file_name("db")
        .join(repository.file_name()?);
    let fetched = fs::read_to_string(bare.join("FETCH_HEAD")).ok()?;
    let url = fetched.lines().next()?.split_whitespace().last()?;
    Some((url.into(), root.file_name()?.to_str()?.into()))
}
