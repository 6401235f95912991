//! A proxy in front of an API server that breaks traffic on demand and records it.

mod crash;
mod emulate;
mod exchange;
mod failure;
mod fault;
mod in_memory;
mod matcher;
mod network;
mod observe;
mod query;
mod request;
mod rule;
mod server;
mod traffic;
mod watch;

use std::{borrow::Borrow, fmt, sync::Arc};

use fleetwatch::Manager;
use tokio_util::task::AbortOnDropHandle;

pub use self::{
    crash::Crash,
    failure::Failure,
    fault::Fault,
    matcher::Match,
    network::Outage,
    request::{Request, Verb},
    rule::Injection,
};
use self::{
    fault::Action,
    network::{Network, Reach},
    traffic::Traffic,
    watch::Ending,
};
use crate::{
    ControlPlane, Result,
    background::RUNTIME,
    endpoint::{Address, Endpoint},
    error::or_fail,
    rest::Rest,
};

/// A proxy in front of a [`ControlPlane`]'s API server: with TLS on loopback, or in memory if that is.
///
/// [`connect`](Self::connect) the manager under test through the proxy, and arrange objects through the control
/// plane, which no fault touches. Credentials pass through, so RBAC applies. Upgraded connections (exec,
/// attach, port-forward) are not carried.
///
/// ```no_run
/// use fleetwatch_testenv::{ControlPlane, Failure, Fault, FaultProxy, Match};
///
/// # async fn example() -> fleetwatch_testenv::Result<()> {
/// let proxy = FaultProxy::start(ControlPlane::shared().await)?;
/// let overload = Fault::status(Failure::new(429).retry_after(1));
/// let throttled = proxy.inject(Match::list("pods").times(2), overload);
///
/// // Start the controller with `proxy.connect(manager)`.
/// proxy.wait_for_watches(Match::watch("pods"), 1).await;
/// assert_eq!(throttled.hits(), 2);
/// proxy.expire_watches(Match::watch("pods"));
/// # Ok(())
/// # }
/// ```
pub struct FaultProxy {
    pub(crate) endpoint: Endpoint,
    shared: Arc<Shared>,
    _server: Option<AbortOnDropHandle<()>>,
}

struct Shared {
    upstream: Rest,
    network: Arc<Network>,
    traffic: Arc<Traffic>,
    protobuf: bool,
}

/// The options of a [`FaultProxy`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FaultProxyBuilder {
    http1_only: bool,
    protobuf: bool,
    max_concurrent_streams: u32,
}

impl FaultProxyBuilder {
    /// Does not offer HTTP/2.
    pub fn http1_only(mut self) -> Self {
        self.http1_only = true;
        self
    }

    /// Lets clients ask for protobuf. By default the server is asked for JSON alone, since the faults
    /// that edit, count or make up objects and events know no other encoding.
    pub fn allow_protobuf(mut self) -> Self {
        self.protobuf = true;
        self
    }

    /// Limits the streams of one HTTP/2 connection. The default is 100, like the API server's.
    pub fn max_concurrent_streams(mut self, streams: u32) -> Self {
        self.max_concurrent_streams = streams;
        self
    }

    /// Starts listening.
    pub fn start(self, plane: &ControlPlane) -> Result<FaultProxy> {
        let share = |network| {
            let (upstream, network) = (plane.rest.clone(), Arc::new(network));
            Arc::new(Shared {
                upstream,
                network,
                traffic: Arc::default(),
                protobuf: self.protobuf,
            })
        };
        let (address, shared, server);
        match &plane.rest.endpoint.address {
            Address::Loopback(_, pki) => {
                let (network, socket) = Network::on_loopback()?;
                (address, shared) = (Address::Loopback(socket, pki.clone()), share(network));
                let serving = server::serve(shared.clone(), pki.server_config()?, self);
                server = Some(AbortOnDropHandle::new(RUNTIME.spawn(serving)));
            }
            Address::Memory(host) => {
                shared = share(Network::in_memory());
                (address, server) = (Address::Memory(host.world.host(shared.clone())), None);
            }
        }
        let endpoint = Endpoint {
            address,
            ..plane.rest.endpoint.clone()
        };
        Ok(FaultProxy {
            endpoint,
            shared,
            _server: server,
        })
    }
}

impl FaultProxy {
    /// Starts a proxy that offers HTTP/2 and HTTP/1.1.
    pub fn start(plane: &ControlPlane) -> Result<Self> {
        Self::builder().start(plane)
    }

    /// Chooses options for a new proxy.
    pub fn builder() -> FaultProxyBuilder {
        FaultProxyBuilder {
            http1_only: false,
            protobuf: false,
            max_concurrent_streams: 100,
        }
    }

    /// The proxy's address, as `https://127.0.0.1:port`.
    pub fn url(&self) -> String {
        self.endpoint.url()
    }

    /// Connects a manager through the proxy, as [`ControlPlane::connect`] does.
    pub fn connect(&self, manager: Manager) -> Manager {
        self.endpoint
            .admit(manager, Vec::new())
            .config(self.config())
    }

    /// The administrator's client configuration, through the proxy.
    pub fn config(&self) -> kube::Config {
        self.endpoint.config()
    }

    /// [`config`](Self::config) with another bearer token.
    pub fn config_with_token(&self, token: &str) -> kube::Config {
        self.endpoint.with_token(token).config()
    }

    /// A new administrator's client, through the proxy.
    pub fn client(&self) -> kube::Client {
        self.endpoint.client()
    }

    /// The administrator's kubeconfig as YAML, through the proxy.
    pub fn kubeconfig(&self) -> String {
        self.endpoint.kubeconfig()
    }

    /// [`kubeconfig`](Self::kubeconfig) with another bearer token.
    pub fn kubeconfig_with_token(&self, token: &str) -> String {
        self.endpoint.with_token(token).kubeconfig()
    }
}

/// Faults.
impl FaultProxy {
    /// Applies `fault` to matching requests until the guard is dropped.
    ///
    /// Faults combine, oldest first. One that answers by itself hides the request from newer ones.
    pub fn inject(&self, matching: impl Borrow<Match>, fault: Fault) -> Injection {
        self.shared
            .traffic
            .add_rule(matching.borrow().clone(), fault.action)
    }

    /// Queues the events of open and new watches, and delivers them when the guard is dropped.
    pub fn hold_watches(&self, matching: impl Borrow<Match>) -> Injection {
        self.inject(
            matching,
            Fault {
                action: Action::Hold,
            },
        )
    }

    /// Withholds the events of open and new watches. When the guard is dropped they are discarded and the
    /// watches expire, so the client relists and never sees the states in between.
    pub fn miss_events(&self, matching: impl Borrow<Match>) -> Injection {
        self.inject(
            matching,
            Fault {
                action: Action::Miss,
            },
        )
    }

    /// Plays a replica that stops following etcd now, and catches up when the guard is dropped.
    ///
    /// Matching gets and lists are answered as of this moment, or with 504 if they demand a newer resource
    /// version. Watches are held. Writes reach the real server.
    ///
    /// # Panics
    ///
    /// If the API server cannot be reached.
    pub async fn lag(&self, matching: impl Borrow<Match>) -> Injection {
        // Held first, so that no event newer than the frozen revision slips out.
        let _hold = self.hold_watches(matching.borrow());
        let revision = or_fail(emulate::current_revision(&self.shared.upstream).await);
        self.inject(
            matching,
            Fault {
                action: Action::Lag(revision),
            },
        )
    }

    /// Breaks the open watches between two events. Returns how many there were.
    pub fn cut_watches(&self, matching: impl Borrow<Match>) -> usize {
        self.shared
            .traffic
            .end_watches(matching.borrow(), &Ending::Cut)
    }

    /// Makes each open watch break halfway through its next event. Returns how many there are.
    pub fn cut_watches_inside_event(&self, matching: impl Borrow<Match>) -> usize {
        self.shared
            .traffic
            .end_watches(matching.borrow(), &Ending::CutInsideEvent)
    }

    /// Ends the open watches cleanly, as their timeout would. Returns how many there were.
    pub fn end_watches(&self, matching: impl Borrow<Match>) -> usize {
        self.shared
            .traffic
            .end_watches(matching.borrow(), &Ending::Clean)
    }

    /// Ends the open watches with an in-stream 410, discarding held events. Returns how many there were.
    pub fn expire_watches(&self, matching: impl Borrow<Match>) -> usize {
        self.fail_watches(matching, 410)
    }

    /// Ends the open watches with an `ERROR` event, discarding held events. Returns how many there were.
    pub fn fail_watches(&self, matching: impl Borrow<Match>, failure: impl Into<Failure>) -> usize {
        self.shared
            .traffic
            .end_watches(matching.borrow(), &Ending::Error(failure.into()))
    }

    /// Stops all bytes on open and new connections, without a reset.
    ///
    /// They flow again when the guard is dropped, so a request sent meanwhile may arrive late.
    pub fn blackhole(&self) -> Outage {
        self.shared.network.blackhole(Reach::AllConnections)
    }

    /// [`blackhole`](Self::blackhole) for the connections that are open now. New ones work.
    pub fn blackhole_open_connections(&self) -> Outage {
        self.shared.network.blackhole(Reach::OpenConnections)
    }

    /// Closes every connection, and refuses new ones until the guard is dropped.
    pub fn refuse_connections(&self) -> Outage {
        self.shared.network.refuse()
    }

    /// Lets `writes` matching writes commit, drops the last one's reply, and then refuses connections until
    /// the guard is dropped: to the cluster, the client has died just after that write.
    ///
    /// Matching writes are passed on one at a time, so the count is exact. Refused writes and dry runs do
    /// not count; a write that changes nothing does. With 0, the crash is immediate.
    pub fn crash_after(&self, writes: usize, matching: impl Borrow<Match>) -> Crash {
        Crash::arm(self, writes, matching.borrow())
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.shared.network.shut_down();
    }
}

impl fmt::Debug for FaultProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FaultProxy").field(&self.url()).finish()
    }
}
