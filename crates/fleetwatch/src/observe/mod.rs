//! The HTTP endpoint for probes and metrics.

#[cfg(feature = "inspector")]
pub(crate) mod inspector;
pub(crate) mod metrics;
pub(crate) mod probes;

use std::{future::pending, sync::Arc};

use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::body::Incoming;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::sync::Mutex;

use self::probes::{Check, Probe};
use crate::{BoxError, server::Server};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(crate) struct Endpoint {
    /// Locked during a scrape, so that many at once do not multiply its memory.
    registry: Arc<Mutex<Registry>>,
    checks: Box<dyn Fn(Probe) -> Vec<Check> + Send + Sync>,
}

impl Endpoint {
    pub fn new(
        registry: Registry,
        checks: impl Fn(Probe) -> Vec<Check> + Send + Sync + 'static,
    ) -> Self {
        Self {
            registry: Arc::new(Mutex::new(registry)),
            checks: Box::new(checks),
        }
    }

    pub async fn serve(self, server: Server) {
        let endpoint = Arc::new(self);
        if let Err(error) = server
            .serve(move |request| endpoint.clone().answer(request), pending())
            .await
        {
            tracing::error!("cannot serve the probes: {error}");
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        let query = request.uri().query().unwrap_or_default();
        let ((status, body), content_type) = match request.uri().path() {
            "/healthz" => (self.probe(Probe::Liveness, query), PLAIN_TEXT),
            "/readyz" => (self.probe(Probe::Readiness, query), PLAIN_TEXT),
            "/metrics" => match self.scrape().await {
                Ok(text) => ((StatusCode::OK, text), TEXT_FORMAT),
                Err(error) => (
                    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
                    PLAIN_TEXT,
                ),
            },
            _ => (
                (
                    StatusCode::NOT_FOUND,
                    "try /healthz, /readyz or /metrics\n".to_owned(),
                ),
                PLAIN_TEXT,
            ),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }

    fn probe(&self, probe: Probe, query: &str) -> (StatusCode, String) {
        probes::answer(probe, &(self.checks)(probe), query)
    }

    /// On a thread of its own, since a large fleet or a user's collector may take a while.
    async fn scrape(&self) -> Result<String, BoxError> {
        let registry = self.registry.clone().lock_owned().await;
        let encode = move || TextEncoder::new().encode_to_string(&registry.gather());
        Ok(tokio::task::spawn_blocking(encode).await??)
    }
}
