//! HTTP to one API server: connections, credentials, deadlines, retries and discovery.
//!
//! The ways in return boxed futures, and are never inlined. An `async fn` is compiled again in each crate that awaits
//! it, and the whole HTTP stack would be with it.

mod body;
mod bucket;
mod call_state;
mod concurrency;
mod credentials;
mod dial;
mod discovery;
mod endpoint;
mod environment;
mod exchange;
pub(crate) mod kubeconfig;
mod material;
mod pool;
mod proxy;
mod recording;
mod request;
mod request_counts;
mod retries;
mod service;
mod socket;
mod status_error;
pub(crate) mod tls;
mod transport;

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, header::ACCEPT};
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
    environment::{Environment, Routing},
    kubeconfig::ConfigSource,
    request::{ApiRequest, Verb},
    service::ApiService,
    status_error::status_error,
};
use self::{
    bucket::RequestLimit,
    call_state::{CallState, Stage},
    concurrency::ConcurrencyLimit,
    credentials::{Credentials, Login},
    discovery::Routes,
    request_counts::Requests,
    retries::RetryBudget,
    transport::Transport,
};
use crate::{
    Cause, ClusterName, Error, Kind, Result, Tuning,
    util::{backoff::stretch, digest::digest, log_limit::log_limited},
};

const CONCURRENT_BACKGROUND_CALLS: usize = 4;
const REMEMBERED_WARNINGS: usize = 256;

/// Asked as each attempt to write goes on the wire. An error stops the attempt.
pub(crate) type Fence<'a> = &'a (dyn Fn() -> Result<()> + Sync);

pub(crate) struct Reply {
    pub code: u16,
    pub body: Vec<u8>,
}

/// Sends requests to one API server, with its credentials, deadlines, retries and limits.
pub(crate) struct Client {
    pub cluster: ClusterName,
    /// Tells this client from another of the same cluster name.
    pub id: u64,
    pub tuning: Arc<Tuning>,
    pub env: Arc<Environment>,
    transport: RwLock<Arc<Transport>>,
    /// Cancelled, and replaced, when other credentials are adopted.
    watches: Mutex<CancellationToken>,
    concurrency: ConcurrencyLimit,
    retries: Option<RetryBudget>,
    limit: Option<RequestLimit>,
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

impl Client {
    /// Loads the credentials. It does not contact the server.
    pub async fn new(
        cluster: ClusterName,
        source: ConfigSource,
        program: &str,
        tuning: Arc<Tuning>,
        env: Arc<Environment>,
    ) -> Result<Self> {
        let user_agent = format!("{program} fleetwatch/{}", env!("CARGO_PKG_VERSION"));
        let user_agent = HeaderValue::try_from(user_agent).map_err(|_| {
            Error::new(
                Cause::Config,
                format!("{program:?} cannot be part of a User-Agent"),
            )
        })?;
        let credentials = Credentials::load(source, tuning.clone(), env).await?;
        let (retries, limit) = (
            Some(RetryBudget::default()),
            tuning.request_limit.map(RequestLimit::new),
        );
        let transport = Transport::new(credentials, user_agent, tuning.clone());
        Ok(Self {
            retries,
            limit,
            ..Self::over(cluster, transport, tuning)
        })
    }

    /// A client that shares only the credentials. It has its own connections, and no budget or limit.
    pub fn express(&self, tuning: Arc<Tuning>) -> Self {
        let shared = self.transport();
        let transport = Transport::new(
            shared.credentials.clone(),
            shared.user_agent.clone(),
            tuning.clone(),
        );
        Self::over(self.cluster.clone(), transport, tuning)
    }

    fn over(cluster: ClusterName, transport: Transport, tuning: Arc<Tuning>) -> Self {
        let env = transport.credentials.env.clone();
        Self {
            cluster,
            id: env.unique_id(),
            env,
            tuning,
            transport: RwLock::new(Arc::new(transport)),
            retries: None,
            limit: None,
            watches: Mutex::default(),
            concurrency: ConcurrencyLimit::default(),
            background_calls: Semaphore::new(CONCURRENT_BACKGROUND_CALLS),
            routes: Mutex::default(),
            requests: Mutex::default(),
            warnings: Mutex::default(),
            unstreamable: Mutex::default(),
            json_only: Mutex::default(),
        }
    }

    fn transport(&self) -> Arc<Transport> {
        self.transport.read().clone()
    }

    fn login(&self) -> Arc<Login> {
        self.transport().credentials.latest()
    }

    /// Takes over the credentials and connections of another client of the same cluster, and ends the
    /// watches that use the old ones.
    pub fn adopt(&self, other: &Self) {
        *self.transport.write() = other.transport();
        std::mem::take(&mut *self.watches.lock()).cancel();
    }

    pub fn default_namespace(&self) -> String {
        self.login().settings.config.default_namespace.clone()
    }

    /// Equal for clients of the same address that trust the same authorities.
    pub fn address_digest(&self) -> u64 {
        let config = &self.login().settings.config;
        digest((&config.cluster_url, &config.root_cert))
    }

    /// A `kube` client on the same connections and credentials.
    pub fn raw(self: &Arc<Self>) -> kube::Client {
        let client = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let client = client.clone();
            client.note_raw(&request);
            async move { client.send_raw(request).await }
        });
        kube::Client::new(service, self.default_namespace())
    }

    /// Makes sure that a connection is open.
    pub async fn connect(&self) -> Result<()> {
        let call_state = CallState::unfenced();
        let connect = |transport: Arc<Transport>, _| async move { transport.connect().await };
        let connecting = self.with_credentials(&call_state, connect).boxed();
        self.within(self.deadline(), &call_state, connecting)
            .await
            .map_err(|error| error.in_cluster(&self.cluster))
    }

    /// Sends a list or watch once, and returns when the headers arrive.
    pub async fn open(&self, call: &ApiRequest) -> Result<BodyReader> {
        let until = (call.verb == Verb::Watch).then(|| self.watches.lock().clone());
        let call_state = CallState::unfenced();
        let opening = async {
            let mut body = self.attempt(call, &call_state).await?.1;
            body.until = until;
            Ok(body)
        };
        self.within(self.deadline(), &call_state, opening)
            .await
            .map_err(|error| self.with_context(call, error))
    }

    /// Sends a call and reads its reply, waiting out `Retry-After` while the deadline allows.
    #[inline(never)]
    pub fn call<'a>(
        &'a self,
        call: &'a ApiRequest,
        fence: Fence<'a>,
    ) -> BoxFuture<'a, Result<Reply>> {
        Box::pin(self.call_with_retries(call, fence))
    }

    async fn call_with_retries(&self, call: &ApiRequest, fence: Fence<'_>) -> Result<Reply> {
        let (deadline, call_state) = (self.deadline(), CallState::new(fence));
        let attempts = async {
            let _turn = self.concurrency.take(&call.kind).await;
            loop {
                let error = match self.attempt(call, &call_state).await {
                    Ok((code, body)) => {
                        return Ok(Reply {
                            code,
                            body: body.read_to_end().await?,
                        });
                    }
                    Err(error) => error,
                };
                // Only these two promise that nothing was done.
                let turned_away =
                    error.cause() == Cause::Unavailable && matches!(error.code(), Some(429 | 503));
                let wait = error.details().retry_after.filter(|_| turned_away);
                let wait = wait.map(|wait| {
                    stretch(
                        wait.max(Duration::from_millis(100)),
                        0.25,
                        &mut self.env.random(),
                    )
                });
                call_state.enter(Stage::Waiting);
                match wait {
                    Some(wait) if Instant::now() + wait < deadline => sleep(wait).await,
                    _ => return Err(error),
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.within(deadline, &call_state, Box::pin(attempts)) => outcome,
            error = call_state.term_ended(), if call.verb.is_write() => Err(error),
        };
        match outcome {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self
                .confirm_not_served(call, self.with_context(call, error))
                .await),
        }
    }

    /// Gets a path that is no resource, such as `/healthz`.
    #[inline(never)]
    pub fn get_path<'a>(
        &'a self,
        path: &'a str,
        accept: &'static str,
    ) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            let request = |_: &Login| {
                let request = Request::get(path)
                    .header(ACCEPT, accept)
                    .body(Body::empty())
                    .inspect(|request| self.note_raw(request));
                request.map_err(|error| {
                    Error::caused_by(Cause::Invalid, &format!("bad path {path:?}"), error)
                })
            };
            let call_state = CallState::unfenced();
            let exchange = async {
                self.exchange(None, &request, &call_state)
                    .await?
                    .1
                    .read_to_end()
                    .await
            };
            self.within(self.deadline(), &call_state, exchange)
                .await
                .map_err(|error| error.in_cluster(&self.cluster))
        })
    }

    pub fn with_context(&self, call: &ApiRequest, error: Error) -> Error {
        call.with_context(error).in_cluster(&self.cluster)
    }

    async fn attempt(
        &self,
        call: &ApiRequest,
        call_state: &CallState<'_>,
    ) -> Result<(u16, BodyReader)> {
        let route = self.route(&call.kind).await?;
        call_state.check_fence()?;
        let request = |login: &Login| call.request(&route, login.endpoint.wants_gzip);
        let exchange = self.exchange(Some(call), &request, call_state);
        let outcome = match &self.retries {
            // A watch is only ever an informer's, which has its own backoff.
            Some(retries) if call.verb != Verb::Watch => {
                Box::pin(retries.spend(call, exchange)).await
            }
            _ => exchange.await,
        };
        if outcome
            .as_ref()
            .is_err_and(|error| error.cause() == Cause::NotServed)
        {
            self.forget_route(&call.kind);
        }
        outcome
    }

    /// Frees what is remembered of calls that failed long ago (G8).
    pub fn forget_old_failures(&self) {
        if let Some(retries) = &self.retries {
            retries.forget_old_failures();
        }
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
            log_limited!(self.env.log, WARN, "clients", &self.cluster, message, cluster = %self.cluster);
        }
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.tuning.request_timeout
    }

    async fn within<T>(
        &self,
        deadline: Instant,
        call_state: &CallState<'_>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout_at(deadline, work)
            .await
            .unwrap_or_else(|_| Err(call_state.overdue(self.tuning.request_timeout)))
    }
}

pub(crate) fn timeout_error(waited: Duration) -> Error {
    Error::new(Cause::Unreachable, format!("no answer within {waited:?}"))
        .with(|details| details.in_doubt = true)
}
