//! An in-memory API server that can be stopped, and whose answers take a moment of virtual time.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use fleetwatch_fake::ApiServer;
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::host::{Handler, Reply, refused};

pub(crate) struct MemoryCluster {
    pub server: ApiServer,
    /// Absent on a real clock, where a delay would only cost time.
    latency: Option<Mutex<fastrand::Rng>>,
    /// Cancelled while the server is stopped.
    running: Mutex<CancellationToken>,
}

impl MemoryCluster {
    pub fn new(server: ApiServer, latency: Option<fastrand::Rng>) -> Arc<Self> {
        Arc::new(Self {
            server,
            latency: latency.map(Mutex::new),
            running: Mutex::default(),
        })
    }

    pub fn stop(&self) {
        self.running.lock().cancel();
    }

    /// Like a new process, it has no history for watches to resume from.
    pub fn start(&self) {
        self.stop();
        self.server.restart();
        self.server.compact();
        *self.running.lock() = CancellationToken::new();
    }

    /// The seed decides these delays, and with them the order in which things happen.
    async fn delay(&self, milliseconds: &[u64]) {
        let chosen = self
            .latency
            .as_ref()
            .and_then(|random| random.lock().choice(milliseconds));
        if let Some(&milliseconds @ 1..) = chosen {
            sleep(Duration::from_millis(milliseconds)).await;
        }
    }
}

impl Handler for MemoryCluster {
    fn accepts_connections(&self) -> bool {
        !self.running.lock().is_cancelled()
    }

    fn handle(self: Arc<Self>, request: Request<Bytes>) -> Reply {
        let running = self.running.lock().clone();
        Box::pin(async move {
            // Never zero, or a controller in a hot loop would keep the clock from moving.
            self.delay(&[1, 1, 2, 3]).await;
            if running.is_cancelled() {
                return Err(refused());
            }
            let response = self.server.respond(request).await;
            self.delay(&[0, 0, 1, 2]).await;
            Ok(response.map(|body| {
                let chunks = body.into_data_stream().map_err(io::Error::other).boxed();
                let next = |(mut chunks, cluster, running): (
                    super::host::Body,
                    Arc<Self>,
                    CancellationToken,
                )| async move {
                    let Some(chunk) = running.run_until_cancelled(chunks.try_next()).await else {
                        return Err(io::ErrorKind::ConnectionReset.into());
                    };
                    cluster.delay(&[0, 0, 0, 2]).await;
                    Ok(chunk?.map(|chunk| (chunk, (chunks, cluster, running))))
                };
                stream::try_unfold((chunks, self, running), next).boxed()
            }))
        })
    }
}
