//! The flags that say where webhooks are served.

use std::{net::SocketAddr, path::PathBuf};

use crate::Manager;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where the API server reaches the webhooks, such as https://127.0.0.1:9443 [default: their Service in a pod, else nowhere]
    #[arg(long, value_name = "URL")]
    pub webhook_url: Option<String>,
    /// Serve the webhooks on this address [default: that of a URL on loopback, else 0.0.0.0:9443]
    #[arg(long, value_name = "ADDR")]
    pub webhook_listen: Option<SocketAddr>,
    /// Serve tls.crt and tls.key from this folder, such as cert-manager's, and keep no authority
    #[arg(long, value_name = "FOLDER")]
    pub webhook_certificates: Option<PathBuf>,
    /// What their Service, Secret and configurations are named after [default: the manager's name]
    #[arg(long, value_name = "NAME")]
    webhook_name: Option<String>,
}

impl Args {
    pub fn install(&self, manager: Manager) -> Manager {
        manager.serve_webhooks(|mut serving| {
            if let Some(url) = self.webhook_url.as_ref().filter(|url| !url.is_empty()) {
                serving = serving.url(url);
            }
            if let Some(address) = self.webhook_listen {
                serving = serving.listen(address);
            }
            if let Some(folder) = &self.webhook_certificates {
                serving = serving.certificate_files(folder);
            }
            if let Some(name) = &self.webhook_name {
                serving = serving.name(name);
            }
            serving
        })
    }
}

/// The flags of `crds` in a program that converts.
#[derive(clap::Args)]
#[group(skip)]
pub struct CrdArgs {
    /// The namespace that `manifests` is given, where the conversion webhook is [default: the usual one]
    #[arg(long, short, env = "POD_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// The name that `manifests` is given [default: after the program]
    #[arg(long)]
    pub name: Option<String>,
    /// The URL that `run` is given, in place of those two
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
}

impl CrdArgs {
    pub fn install(&self, manager: Manager) -> Manager {
        let (webhook_url, webhook_name) = (self.webhook_url.clone(), self.name.clone());
        Args {
            webhook_url,
            webhook_name,
            webhook_listen: None,
            webhook_certificates: None,
        }
        .install(manager)
    }
}
