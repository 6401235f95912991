//! All I/O: the HTTP server, the watches, bindings and the retry annotation, around one ledger.

mod bind;
mod feed;
mod handler;
mod metrics;
mod protocol;
mod repeats;
mod retry;
mod tls;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use fleetwatch::{Error, Handle, Manager, Result, Triggers, server::Server};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::retry::RETRY_ANNOTATION;
use self::{feed::Watches, handler::Handler, metrics::Metrics, repeats::Repeats};
use crate::{
    Options,
    ledger::{Ledger, Notice},
    publish::Route,
};

/// The name in field managers.
const NAME: &str = "topology";

/// The extender, with its port open.
pub struct Extender {
    server: Server,
    route: Option<Route>,
    state: Arc<State>,
}

impl Extender {
    /// Checks the options, reads the certificates and opens the port.
    pub fn listen(options: Options) -> Result<Self> {
        let tls = tls::from_options(&options)?;
        let mut server = Server::bind(options.extender_listen)
            .map_err(|error| Error::config(format!("--extender-listen: {error}")))?;
        if let Some(tls) = tls {
            server = server.tls(tls);
        }
        Ok(Self {
            route: Route::from_options(&options, server.address().port())?,
            server,
            state: Arc::new(State::new(options)?),
        })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// Adds it to a manager, which has it serve that manager's home cluster.
    pub fn install(mut self, manager: Manager) -> Manager {
        let manager = self
            .route
            .take()
            .into_iter()
            .fold(manager, |manager, route| route.install(manager));
        let state = self.state.clone();
        manager
            .add(retry::controller(&state))
            .task(NAME, |handle| self.run(handle))
            .leader_task("the topology ledger", move |handle| {
                keep_ledger(state.clone(), handle)
            })
    }

    async fn run(self, handle: Handle) -> Result<()> {
        let Self { server, state, .. } = self;
        metrics::register(&state, handle.metrics()).map_err(Error::other)?;
        let watches = Watches::start(handle.home(), &state.options)?;
        let handler = Handler::new(handle.clone(), state.clone(), watches.clone());
        let tls = state.options.extender_tls_cert.is_some();
        tracing::info!(tls, address = %server.address(), "the scheduler extender is listening");
        let _served = state.served.clone().drop_guard();
        let serve = async {
            server
                .serve(
                    move |request| handler.clone().answer(request),
                    handle.stopping(),
                )
                .await?;
            state.binds.close();
            state.binds.wait().await;
            Ok(())
        };
        tokio::select! {
            served = serve => served,
            never = feed::hold_until_loaded(&state, &watches, &handle) => match never {},
        }
    }
}

/// Each term has a new ledger, as after a restart, since another leader may have reserved room meanwhile.
async fn keep_ledger(state: Arc<State>, handle: Handle) -> Result<()> {
    let _term = LedgerTerm::begin(&state);
    let watches = Watches::start(handle.home(), &state.options)?;
    // The ledger is fed for as long as calls are answered, which includes a graceful shutdown.
    tokio::select! {
        () = state.served.cancelled() => Ok(()),
        () = feed::feed(&state, &watches) => Ok(()),
        never = feed::keep_resyncing(&state) => match never {},
        never = bind::keep_settling(&state, &handle) => match never {},
    }
}

/// No call is answered from the ledger once this is dropped.
struct LedgerTerm<'a>(&'a State);

impl<'a> LedgerTerm<'a> {
    fn begin(state: &'a State) -> Self {
        *state.ledger.lock() = Ledger::new(state.options.clone());
        Self(state)
    }
}

impl Drop for LedgerTerm<'_> {
    fn drop(&mut self) {
        self.0.loaded.send_replace(false);
    }
}

struct State {
    options: Arc<Options>,
    ledger: Mutex<Ledger>,
    /// Whether the ledger has seen every pod, node and NRT.
    loaded: watch::Sender<bool>,
    /// Whether it has loaded all that its role needs, since the start.
    ready: watch::Sender<bool>,
    /// Cancelled when the last call has been answered.
    served: CancellationToken,
    /// The binds under way. A shutdown waits for them, even if their callers have hung up.
    binds: TaskTracker,
    /// The way to wake the retry controller, once that runs.
    retries: Mutex<Option<Triggers>>,
    /// Keeps this process's retry annotations apart from those of the one before.
    started_at_millis: u128,
    metrics: Metrics,
    refusals: Repeats,
}

impl State {
    fn new(options: Options) -> Result<Self> {
        let options = Arc::new(options);
        Ok(Self {
            ledger: Mutex::new(Ledger::new(options.clone())),
            options,
            loaded: watch::Sender::new(false),
            ready: watch::Sender::new(false),
            served: CancellationToken::new(),
            binds: TaskTracker::new(),
            retries: Mutex::default(),
            started_at_millis: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis(),
            metrics: Metrics::new().map_err(Error::other)?,
            refusals: Repeats::default(),
        })
    }

    /// Runs one critical section, and then acts on its notices.
    fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let (result, notices) = (change(&mut ledger), ledger.take_notices());
        drop(ledger);
        for notice in notices {
            match notice {
                Notice::Retry(pod) => self
                    .retries
                    .lock()
                    .iter()
                    .for_each(|retries| retries.wake(pod.clone())),
                Notice::Resynced { node } => {
                    self.metrics.count_resync("matched");
                    tracing::debug!(%node, "resynced");
                }
                Notice::OutOfStep { node, why } => {
                    self.metrics.count_resync("mismatched");
                    tracing::debug!(%node, "not resynced: {why}");
                }
                Notice::Unsigned { node, why } => {
                    tracing::warn!(%node, "reservations on this node may last minutes longer than needed: {why}");
                }
                Notice::PreemptedUnasked { pod, node } => tracing::warn!(
                    %pod, %node,
                    "kube-scheduler preempted pods without asking; add `preemptVerb: preempt` to its extender"
                ),
            }
        }
        result
    }
}
