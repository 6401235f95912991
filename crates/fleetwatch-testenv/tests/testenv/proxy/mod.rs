//! The fault proxy, in front of the shared control plane.

mod client;
mod connections;
mod requests;
mod watches;

use fleetwatch_testenv::{ControlPlane, FaultProxy};
use http::Version;
use serde_json::Value;

use self::client::{Client, Reply};
use crate::fixtures::{config_map, config_maps};

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

/// A proxy, and a namespace for ConfigMaps.
struct Scene {
    cp: &'static ControlPlane,
    proxy: FaultProxy,
    client: Client,
    namespace: String,
    maps: String,
}

impl Scene {
    async fn new(version: Version) -> Self {
        let cp = ControlPlane::shared().await;
        let proxy = FaultProxy::start(cp).unwrap();
        let namespace = cp.namespace("proxy").await;
        let client = Client::new(&proxy.config(), cp.token(), version);
        Self {
            cp,
            proxy,
            client,
            maps: config_maps(&namespace),
            namespace,
        }
    }

    /// Writes past the proxy.
    async fn put(&self, name: &str, value: &str) -> Value {
        self.cp
            .apply(config_map(&self.namespace, name, value))
            .await
    }

    async fn get(&self, suffix: &str) -> Reply {
        self.client
            .get(&format!("{}{suffix}", self.maps))
            .await
            .unwrap()
    }

    async fn create(&self, name: &str) -> Result<Reply, client::Error> {
        self.client
            .post(&self.maps, &config_map(&self.namespace, name, ""))
            .await
    }

    /// Watches from now on.
    async fn watch(&self) -> Reply {
        self.get(&format!(
            "?watch=true&resourceVersion={}",
            self.cp.revision().await.unwrap()
        ))
        .await
    }
}
