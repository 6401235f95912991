//! `fleetwatch dev-cluster`: a local cluster for kubectl and `cargo run`.

use std::{
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use fleetwatch::{BoxError, cli};
use fleetwatch_testenv::ControlPlane;
use tempfile::NamedTempFile;

#[derive(clap::Args)]
pub struct Args {
    /// Serve the in-memory API server, which starts at once and downloads nothing
    #[arg(long)]
    in_memory: bool,
    /// Where to put the kubeconfig, once the cluster answers [default: a temporary file]
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<(), BoxError> {
    let interrupted = fleetwatch::termination_signal()?;
    tokio::select! {
        outcome = serve(args) => outcome,
        () = interrupted => Ok(()),
    }
}

async fn serve(args: Args) -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let path = std::path::absolute(
        args.write_kubeconfig
            .unwrap_or_else(|| folder.path().join("kubeconfig")),
    )?;
    let unwritable =
        |error: &dyn std::fmt::Display| format!("cannot write {}: {error}", path.display());
    // Before the slow start, so that a wrong path fails at once and nobody finds an earlier cluster's file.
    remove_earlier(&path).map_err(|error| unwritable(&error))?;
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))
        .map_err(|error| unwritable(&error.kind()))?;

    let plane = start(args.in_memory).await?;
    let contents = with_first_line(&plane.kubeconfig());
    draft
        .write_all(contents.as_bytes())
        .map_err(|error| unwritable(&error))?;
    draft
        .persist_noclobber(&path)
        .map_err(|error| unwritable(&error.error))?;
    let _file = Written {
        path: &path,
        contents,
    };

    let quoted = path.display().to_string().replace('\'', r"'\''");
    cli::print(format!(
        "The cluster answers at {}. Ctrl-C stops it, and its objects are then gone.\n\nexport KUBECONFIG='{quoted}'\n",
        plane.url()
    ))?;
    std::future::pending().await
}

async fn start(in_memory: bool) -> Result<ControlPlane, BoxError> {
    let controllers = ["garbagecollector", "namespace"];
    if in_memory {
        let builder = ControlPlane::builder().in_memory().on_loopback();
        return Ok(builder.controller_manager(controllers).start().await?);
    }
    let plane = ControlPlane::start().await?;
    // A real server puts finalizers on claims and volumes, which only these take off.
    let controllers = controllers
        .into_iter()
        .chain(["pvc-protection", "pv-protection"]);
    // The downloads for macOS and for Arm have no kube-controller-manager.
    if let Err(error) = plane.start_controller_manager(controllers).await {
        tracing::warn!("nothing collects garbage or deletes namespaces: {error}");
    }
    Ok(plane)
}

/// By its first line, a file from an earlier run is told from one that must not be lost, such as one that
/// someone has edited.
fn with_first_line(kubeconfig: &str) -> String {
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(kubeconfig);
    format!(
        "# Written by `fleetwatch dev-cluster`, and valid while that runs. {digest:016x}\n{kubeconfig}"
    )
}

fn remove_earlier(path: &Path) -> Result<(), BoxError> {
    let is_file = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        metadata => metadata?.is_file(),
    };
    let is_ours = |text: String| {
        text.is_empty()
            || text
                .split_once('\n')
                .is_some_and(|(_, rest)| text == with_first_line(rest))
    };
    if !is_file || !fs::read_to_string(path).is_ok_and(is_ours) {
        return Err("it exists, and this command did not write it as it is; remove it, or name another file".into());
    }
    Ok(fs::remove_file(path)?)
}

/// Removes the kubeconfig at the end, unless someone has changed it.
struct Written<'a> {
    path: &'a Path,
    contents: String,
}

impl Drop for Written<'_> {
    fn drop(&mut self) {
        if fs::read_to_string(self.path).is_ok_and(|now| now == self.contents) {
            let _ = fs::remove_file(self.path);
        }
    }
}
