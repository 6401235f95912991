//! Finds the programs of a control plane: in the user's folder, in the cache, or by download.

mod catalog;
mod install;
#[cfg(test)]
mod tests;

use std::{
    env,
    path::{self, PathBuf},
};

use crate::{Error, Result, background, error::Context};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubectl,
}

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
        }
    }
}

/// The absolute path of `program`.
pub(crate) async fn locate(program: Program) -> Result<PathBuf> {
    let path = match folder_from("KUBEBUILDER_ASSETS").map(|assets| assets.join(program.name())) {
        Some(path) if path.is_file() => path,
        _ => {
            let archive = catalog::archive_with(program, env::consts::OS, env::consts::ARCH)?;
            let cache = cache_folder()?;
            background::run_blocking(move || install::ensure(&archive, &cache))
                .await?
                .join(program.name())
        }
    };
    path::absolute(&path).context(format!("resolve {}", path.display()))
}

fn cache_folder() -> Result<PathBuf> {
    let user_cache =
        || folder_from("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    folder_from("FLEETWATCH_TESTENV_CACHE")
        .or_else(|| Some(user_cache()?.join("fleetwatch-testenv")))
        .ok_or_else(|| {
            Error::failed(
                "choose a cache folder",
                "set HOME or FLEETWATCH_TESTENV_CACHE",
            )
        })
}

fn folder_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
