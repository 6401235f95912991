//! HTTP to one API server: connections, credentials, deadlines, retries and discovery.

mod body;
mod call;
mod dial;
mod discovery;
pub(crate) mod kubeconfig;
mod pool;
mod refusal;
mod requests;
mod socket;
mod transport;
mod turns;

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use http::{
    HeaderValue, Request,
    header::{ACCEPT, RETRY_AFTER, WARNING},
};
use kube::client::Body;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

pub use self::discovery::ServedKind;
pub(crate) use self::{
    body::BodyReader,
    call::{Call, Verb},
    kubeconfig::ConfigSource,
    refusal::refusal,
};
use self::{discovery::Routes, requests::Requests, transport::Transport, turns::Turns};
use crate::{
    Cause, ClusterName, Error, Kind, Result, Tuning, backoff::stretch, digest::digest, flood::sparingly,
    protobuf,
};

const CONCURRENT_BACKGROUND_CALLS: usize = 4;
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const REMEMBERED_WARNINGS: usize = 256;

/// Asked before each attempt to write. An error stops the attempt.
pub(crate) type Fence<'a> = &'a (dyn Fn() -> Result<()> + Sync);

pub(crate) struct Reply {
    pub code: u16,
    pub body: Vec<u8>,
}

pub(crate) struct Client {
    pub cluster: ClusterName,
    pub tuning: Arc<Tuning>,
    user_agent: HeaderValue,
    transport: RwLock<Arc<Transport>>,
    credentials: tokio::sync::Mutex<Credentials>,
    /// Cancelled, and replaced, when other credentials are adopted.
    watches: Mutex<CancellationToken>,
    turns: Turns,
    /// Taken first by calls that no run waits for, so that they never crowd out the others.
    pub background_calls: Semaphore,
    routes: Mutex<Routes>,
    requests: Mutex<Requests>,
    warnings: Mutex<HashSet<u64>>,
    /// Kinds for which this server cannot stream a list.
    pub unstreamable: Mutex<HashSet<Kind>>,
    /// Kinds whose protobuf from this server could not be read exactly.
    json_only: Mutex<HashSet<Kind>>,
}

struct Credentials {
    source: ConfigSource,
    reloaded: Option<Instant>,
}

impl Client {
    /// Loads the credentials. It does not contact the server.
    pub async fn new(
        cluster: ClusterName,
        source: ConfigSource,
        program: &str,
        tuning: Arc<Tuning>,
    ) -> Result<Self> {
        let user_agent = format!("{program} fleetwatch/{}", env!("CARGO_PKG_VERSION"));
        let user_agent = HeaderValue::try_from(user_agent)
            .map_err(|_| Error::new(Cause::Config, format!("{program:?} cannot be part of a User-Agent")))?;
        let transport = Transport::new(source.load().await?, user_agent.clone(), tuning.clone()).await?;
        Ok(Self {
            cluster,
            tuning,
            user_agent,
            transport: RwLock::new(transport),
            credentials: tokio::sync::Mutex::new(Credentials { source, reloaded: None }),
            watches: Mutex::default(),
            turns: Turns::default(),
            background_calls: Semaphore::new(CONCURRENT_BACKGROUND_CALLS),
            routes: Mutex::default(),
            requests: Mutex::default(),
            warnings: Mutex::default(),
            unstreamable: Mutex::default(),
            json_only: Mutex::default(),
        })
    }

    fn transport(&self) -> Arc<Transport> {
        self.transport.read().clone()
    }

    /// Takes over the credentials and connections of another client of the same cluster, and ends the
    /// watches that use the old ones.
    pub async fn adopt(&self, other: Self) {
        let mut credentials = self.credentials.lock().await;
        *self.transport.write() = other.transport();
        *credentials = other.credentials.into_inner();
        std::mem::take(&mut *self.watches.lock()).cancel();
    }

    pub fn default_namespace(&self) -> String {
        self.transport().config.default_namespace.clone()
    }

    /// A `kube` client on the same connections and credentials.
    pub fn raw(self: &Arc<Self>) -> kube::Client {
        let client = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let client = client.clone();
            async move { client.send(&client.transport(), request).await }
        });
        kube::Client::new(service, self.default_namespace())
    }

    /// Makes sure that a connection is open.
    pub async fn connect(&self) -> Result<()> {
        let transport = self.transport();
        let outcome = self.within(self.deadline(), transport.connect()).await;
        if outcome.is_err() {
            // A client certificate that has expired is refused in the handshake, not with a 401.
            self.reload(&transport).await;
        }
        outcome.map_err(|error| error.in_cluster(&self.cluster))
    }

    /// Sends a list or watch once, and returns when the headers arrive.
    pub async fn open(&self, call: &Call) -> Result<BodyReader> {
        let until = (call.verb == Verb::Watch).then(|| self.watches.lock().clone());
        let opening = async {
            let mut body = self.attempt(call, &|| Ok(())).await?.1;
            body.until = until;
            Ok(body)
        };
        self.within(self.deadline(), opening).await.map_err(|error| self.blame(call, error))
    }

    /// Sends a call and reads its reply, waiting out `Retry-After` while the deadline allows.
    pub async fn call(&self, call: &Call, fence: Fence<'_>) -> Result<Reply> {
        let deadline = self.deadline();
        let attempts = async {
            let _turn = self.turns.take(&call.kind).await;
            loop {
                let error = match self.attempt(call, fence).await {
                    Ok((code, body)) => return Ok(Reply { code, body: body.read_to_end().await? }),
                    Err(error) => error,
                };
                // Only these two promise that nothing was done.
                let turned_away =
                    error.cause() == Cause::Unavailable && matches!(error.code(), Some(429 | 503));
                let wait = error.details().retry_after.filter(|_| turned_away);
                let wait = wait.map(|wait| {
                    stretch(wait.max(Duration::from_millis(100)), 0.25, &mut fastrand::Rng::new())
                });
                match wait {
                    Some(wait) if Instant::now() + wait < deadline => sleep(wait).await,
                    _ => return Err(error),
                }
            }
        };
        match self.within(deadline, Box::pin(attempts)).await {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.confirm_not_served(call, self.blame(call, error)).await),
        }
    }

    /// Gets a path that is no resource, such as `/healthz`.
    pub async fn get_path(&self, path: &str, accept: &'static str) -> Result<Vec<u8>> {
        let request = |_: &Transport| {
            let request = Request::get(path).header(ACCEPT, accept).body(Body::empty());
            request.map_err(|error| Error::caused_by(Cause::Invalid, &format!("bad path {path:?}"), error))
        };
        let exchange = async { self.exchange(None, &request).await?.1.read_to_end().await };
        self.within(self.deadline(), Box::pin(exchange))
            .await
            .map_err(|error| error.in_cluster(&self.cluster))
    }

    pub fn blame(&self, call: &Call, error: Error) -> Error {
        call.blame(error).in_cluster(&self.cluster)
    }

    async fn attempt(&self, call: &Call, fence: Fence<'_>) -> Result<(u16, BodyReader)> {
        let route = self.route(&call.kind).await?;
        let request = |transport: &Transport| {
            fence()?;
            call.request(&route, transport.wants_gzip())
        };
        let outcome = Box::pin(self.exchange(Some(call), &request)).await;
        if outcome.as_ref().is_err_and(|error| error.cause() == Cause::NotServed) {
            self.forget_route(&call.kind);
        }
        outcome
    }

    /// One request, and one more with reloaded credentials if it is refused with a 401.
    async fn exchange(
        &self,
        call: Option<&Call>,
        request: &(dyn Fn(&Transport) -> Result<Request<Body>> + Sync),
    ) -> Result<(u16, BodyReader)> {
        let transport = self.transport();
        let mut response = self.send(&transport, request(&transport)?).await?;
        if response.status() == 401
            && let Some(fresh) = self.reload(&transport).await
        {
            response = self.send(&fresh, request(&fresh)?).await?;
        }
        if !call.is_some_and(|call| call.kind.is_secret()) {
            response.headers().get_all(WARNING).iter().for_each(|warning| self.log_once(warning));
        }
        let status = response.status();
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = BodyReader::new(response);
        if status.is_success() {
            return Ok((status.as_u16(), body));
        }
        let is_protobuf = body.is_protobuf;
        let mut body = body.read_to_end().await.unwrap_or_default();
        if is_protobuf && !body.is_empty() {
            body = match (protobuf::to_json(&body), call) {
                (Err(error), Some(call)) if call.protobuf => {
                    return Err(self.distrust_protobuf(&call.kind, error));
                }
                (json, _) => json.unwrap_or_default(),
            };
        }
        Err(refusal(call, Some(status.as_u16()), retry_after, &body))
    }

    pub fn trusts_protobuf(&self, kind: &Kind) -> bool {
        self.tuning.protobuf && !self.json_only.lock().contains(kind)
    }

    /// Reads a kind as JSON from now on, if `error` says that its protobuf was unreadable.
    pub fn distrust_protobuf(&self, kind: &Kind, error: Error) -> Error {
        if error.cause() == Cause::Undecodable && self.json_only.lock().insert(kind.clone()) {
            tracing::info!(cluster = %self.cluster, %kind, %error, "reading this kind as JSON from now on");
        }
        error
    }

    /// Reads the credentials again, unless that was just done. Returns them if they are newer than `refused`.
    async fn reload(&self, refused: &Arc<Transport>) -> Option<Arc<Transport>> {
        let mut credentials = self.credentials.lock().await;
        let current = self.transport();
        if !Arc::ptr_eq(&current, refused) {
            return Some(current);
        }
        if credentials.reloaded.is_some_and(|at| at.elapsed() < RELOAD_INTERVAL) {
            return None;
        }
        credentials.reloaded = Some(Instant::now());
        // A kubeconfig's current context may have moved to another cluster meanwhile.
        let config = Box::pin(credentials.source.load()).await.ok();
        let config = config.filter(|config| config.cluster_url == current.config.cluster_url)?;
        let fresh = Transport::new(config, self.user_agent.clone(), self.tuning.clone()).await.ok()?;
        *self.transport.write() = fresh.clone();
        Some(fresh)
    }

    /// Whether something that is worth one warning has not had it yet.
    pub fn is_news(&self, subject: impl std::hash::Hash) -> bool {
        let mut seen = self.warnings.lock();
        if seen.len() == REMEMBERED_WARNINGS {
            seen.clear();
        }
        seen.insert(digest(subject))
    }

    fn log_once(&self, warning: &HeaderValue) {
        if self.is_news(warning.as_bytes()) {
            let text = String::from_utf8_lossy(warning.as_bytes());
            let message = format!("the server warns: {}", text.trim_start_matches("299 - "));
            sparingly!(WARN, "clients", &self.cluster, message, cluster = %self.cluster);
        }
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.tuning.request_timeout
    }

    async fn within<T>(&self, deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(deadline, work).await.unwrap_or_else(|_| Err(silence(self.tuning.request_timeout)))
    }
}

pub(crate) fn silence(waited: Duration) -> Error {
    Error::new(Cause::Unreachable, format!("no answer within {waited:?}"))
        .with(|details| details.in_doubt = true)
}
