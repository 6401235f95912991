//! The webhooks of a running manager: their server, from its first certificate to its drain.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::CONNECTION};
use http_body_util::Full;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{
    certificates::Keeper,
    configuration::{KINDS, Registration},
    endpoint::Endpoint,
};
use crate::{
    Result,
    context::{names::WEBHOOKS, runtime::Runtime},
    providers::follow::follow,
    server::Server,
    util::log_limit::log_limited,
};

/// The webhooks of a running manager, from [`Handle::webhooks`](crate::Handle::webhooks). This is mostly for tests.
#[derive(Clone)]
pub struct Served {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) registration: Arc<Registration>,
    pub(super) address: Option<SocketAddr>,
    pub(super) outcome: watch::Receiver<Result<()>>,
}

impl Served {
    /// The address that they are served on, if any.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Whether this replica has registered them, or else why not. Only the leader does.
    pub fn registered(&self) -> Result<()> {
        self.outcome.borrow().clone()
    }

    /// The two configurations as they are registered, but without a `caBundle`.
    pub fn configurations(&self) -> Vec<Value> {
        let configuration = |(kind, is_mutating)| {
            let mut configuration = self.registration.empty(kind);
            configuration["webhooks"] = self.registration.entries(is_mutating).into();
            configuration
        };
        KINDS.map(configuration).into()
    }

    /// Answers a review as the server does, without a socket.
    pub async fn answer(
        &self,
        request: Request<impl http_body::Body<Data = Bytes>>,
    ) -> Response<Full<Bytes>> {
        self.endpoint.answer(request).await
    }
}

/// The open port.
pub(crate) struct Listener {
    pub(super) server: Server,
    /// Absent with certificate files.
    pub(super) keeper: Option<Keeper>,
    pub(super) drain: Duration,
    /// What to log at the end.
    pub(super) farewell: Option<String>,
}

impl Listener {
    /// `unready` is told what holds the server up, and is dropped once it serves. `idle` completes when the controllers,
    /// whose last writes may need these webhooks, have stopped.
    pub async fn serve(
        self,
        served: Served,
        runtime: Arc<Runtime>,
        unready: impl Fn(&str) + Send,
        stopping: CancellationToken,
        idle: impl Future<Output = ()>,
    ) -> Result<()> {
        let (unready, certified) = (Mutex::new(Some(unready)), Notify::new());
        let keep = async {
            let Some(keeper) = &self.keeper else {
                certified.notify_one();
                return std::future::pending().await;
            };
            let (unready, certified, runtime) = (&unready, &certified, &runtime);
            follow(runtime, WEBHOOKS, |cx| async move {
                match keeper.follow(&cx).await {
                    Ok(true) => certified.notify_one(),
                    Ok(false) => {}
                    Err(error) => {
                        let problem =
                            format!("the webhooks cannot keep their certificate: {error}");
                        unready.lock().iter().for_each(|explain| explain(&problem));
                        log_limited!(runtime.env.log, WARN, "webhooks", &error, problem);
                        return false;
                    }
                }
                true
            })
            .await;
        };
        let serve = async {
            if stopping
                .run_until_cancelled(certified.notified())
                .await
                .is_none()
            {
                return Ok(());
            }
            unready.lock().take();
            tracing::info!(address = %self.server.address(), "serving webhooks");
            let is_stopping = stopping.clone();
            let answer = move |request| {
                let (endpoint, stopping) = (served.endpoint.clone(), is_stopping.clone());
                async move {
                    let mut response = endpoint.answer(request).await;
                    // The API server does not repeat a request that it sent just as we closed the connection.
                    if stopping.is_cancelled() {
                        response
                            .headers_mut()
                            .insert(CONNECTION, HeaderValue::from_static("close"));
                    }
                    response
                }
            };
            let drained = async {
                stopping.cancelled().await;
                tokio::join!(tokio::time::sleep(self.drain), idle);
            };
            self.server.serve(answer, drained).await?;
            self.farewell
                .iter()
                .for_each(|farewell| tracing::warn!("{farewell}"));
            Ok(())
        };
        tokio::select! {
            biased;
            outcome = serve => outcome,
            () = keep => Ok(()),
        }
    }
}
