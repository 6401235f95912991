//! The operator: one key for each cluster, which applies either OpenShift's objects or the plain ones.

mod cluster_config;
mod images;
mod objects;
mod openshift;
mod plain;
mod rollout;
mod status;

use std::{path::PathBuf, time::Duration};

use fleetwatch::prelude::*;

use self::{images::Images, objects::Nodes};
pub(crate) use self::{
    objects::{CONTROLLERS, HANDLER, handler_role},
    status::NAME as CLUSTER_OPERATOR,
};
use crate::{Options, options::all_labels, platform::Platform, settings::Settings};

struct Operator {
    flavor: Flavor,
    platform: Option<Platform>,
    handler: Settings,
}

enum Flavor {
    OpenShift {
        images_json: PathBuf,
        release: String,
    },
    Plain {
        image: String,
        nodes: Nodes,
    },
}

/// Adds the operator, as the controller `termination`. It works in the manager's namespace.
///
/// It fails if the flags do not fit together, or the images file cannot be used.
pub fn install(manager: Manager, options: Options) -> Result<Manager> {
    let flavor = flavor_of(&options).map_err(Error::terminal)?;
    let controller = Controller::per_cluster("termination", sync)
        .backoff(Duration::from_millis(5), Duration::from_secs(60));
    Ok(manager.add_with_state(
        controller,
        Operator {
            flavor,
            platform: options.platform,
            handler: options.handler,
        },
    ))
}

fn flavor_of(options: &Options) -> Result<Flavor, String> {
    if let Some(file) = &options.images_json {
        let images = Images::parse(file, std::fs::read(file))?;
        options
            .platform
            .map(|platform| images.of(platform))
            .transpose()?;
        let release = options
            .release_version
            .clone()
            .filter(|release| !release.is_empty());
        let release = release.unwrap_or_else(|| {
            tracing::warn!("RELEASE_VERSION is not set, so this program's own version is reported");
            env!("CARGO_PKG_VERSION").into()
        });
        return Ok(Flavor::OpenShift {
            images_json: file.clone(),
            release,
        });
    }
    let image = options.image.clone();
    let image = image
        .ok_or("termination needs --image on plain Kubernetes, or --images-json on OpenShift")?;
    options.platform.map(Platform::cloud).transpose()?;
    let labels =
        all_labels(options.node_selector.clone()).map_err(|it| format!("--node-selector: {it}"))?;
    for term in &options.node_selector_term {
        let both = all_labels(labels.clone().into_iter().chain(term.clone()));
        both.map_err(|it| format!("--node-selector with --node-selector-term: {it}"))?;
    }
    Ok(Flavor::Plain {
        image,
        nodes: Nodes {
            labels,
            terms: options.node_selector_term.clone(),
        },
    })
}

async fn sync(cx: Context<Operator>) -> Result<()> {
    let Operator {
        flavor,
        platform,
        handler,
    } = cx.state();
    let cx = cx.without_state();
    let platform = match platform {
        Some(platform) => *platform,
        None => cluster_config::platform(&cx).await?,
    };
    match (flavor, platform) {
        (
            Flavor::OpenShift {
                images_json,
                release,
            },
            _,
        ) => openshift::sync(&cx, platform, images_json, release, handler).await,
        (Flavor::Plain { image, nodes }, Platform::Cloud(cloud)) => {
            plain::sync(&cx, cloud, image, nodes, handler).await
        }
        (Flavor::Plain { .. }, _) => {
            tracing::warn!(
                "the platform {platform} sends no termination notices, so no handler is deployed"
            );
            Ok(())
        }
    }
}
