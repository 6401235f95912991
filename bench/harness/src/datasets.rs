//! Control planes that are full of objects. Loading takes minutes, so etcd's data is kept between runs.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use bench_common::App;
use fleetwatch_testenv::ControlPlane;
use kube::CustomResourceExt;

use crate::{api::Api, generate};

#[derive(Clone, Copy, PartialEq)]
pub enum Dataset {
    /// A hundred pods for each workload, on average.
    Pods,
    /// Every pod has a template of its own.
    UniquePods,
    /// Custom resources with a status.
    Apps,
    /// Custom resources that no operator has seen.
    Parents,
}

impl Dataset {
    pub async fn start(self, count: usize) -> Result<ControlPlane> {
        self.start_with(count, &[]).await
    }

    pub async fn start_with(self, count: usize, flags: &[&str]) -> Result<ControlPlane> {
        let plane = flags
            .iter()
            .fold(ControlPlane::builder(), |builder, flag| {
                builder.api_server_flag(*flag)
            })
            .system_masters()
            .saved_data(self.load(count).await?)
            .start()
            .await?;
        self.warm(&plane).await?;
        Ok(plane)
    }

    /// Waits until the server's watch cache holds the objects.
    pub async fn warm(self, plane: &ControlPlane) -> Result<()> {
        let path = format!(
            "{}?resourceVersion=0&labelSelector=absent&limit=1",
            self.collection()
        );
        fleetwatch_testenv::eventually("the watch cache", async || {
            Api::of(plane).get(&path).await.ok()
        })
        .await;
        Ok(())
    }

    pub fn collection(self) -> &'static str {
        match self {
            Self::Pods | Self::UniquePods => "/api/v1/pods",
            Self::Apps | Self::Parents => "/apis/bench.example.com/v1/apps",
        }
    }

    /// Returns the folder with the data, which it makes if there is none.
    pub async fn load(self, count: usize) -> Result<PathBuf> {
        let name = match self {
            Self::Pods => "pods",
            Self::UniquePods => "unique-pods",
            Self::Apps => "apps",
            Self::Parents => "parents",
        };
        let cache = cache_folder()?;
        let folder = cache.join(format!("{name}-{count}"));
        if folder.exists() {
            return Ok(folder);
        }
        eprintln!("loading {count} {name} into {}", folder.display());
        let plane = ControlPlane::builder()
            .system_masters()
            .api_server_flag("--watch-cache=false")
            .api_server_flag("--enable-priority-and-fairness=false")
            .start()
            .await?;
        let api = Api::of(&plane);
        api.create_all(generate::namespaces()).await?;
        match self {
            Self::Pods => {
                api.create_all(generate::pods(count, count.div_ceil(100)))
                    .await?
            }
            Self::UniquePods => api.create_all(generate::pods(count, count)).await?,
            Self::Apps | Self::Parents => {
                plane.install_crds([App::crd()]).await;
                api.create_all(generate::defaults()).await?;
                api.create_all(generate::apps(count, self == Self::Apps))
                    .await?;
            }
        }
        plane.compact().await?;
        // A run that is interrupted must not leave half a folder under the real name.
        let unfinished = cache.join(format!("unfinished-{}", std::process::id()));
        fs::create_dir_all(&cache)?;
        plane.save_data(&unfinished).await?;
        fs::rename(unfinished, &folder)?;
        Ok(folder)
    }
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    let user_cache = chosen
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("HOME is not set")?;
    Ok(user_cache.join("fleetwatch-bench"))
}
