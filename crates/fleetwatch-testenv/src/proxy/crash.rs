//! Cuts a client off just after a chosen write.

use std::{
    fmt, io,
    sync::{Arc, Weak},
};

use http::Response;
use parking_lot::Mutex;

use super::{
    Fault, FaultProxy, Injection, Match, Outage, Request,
    exchange::{Body, Call, broken},
    fault::Action,
    network::Network,
};
use crate::wait::until;

/// The guard of [`FaultProxy::crash_after`]. Dropping it lets clients connect again.
#[must_use = "the crash is called off when this is dropped"]
pub struct Crash {
    countdown: Arc<Countdown>,
    // The only strong reference, so that a write still in flight cannot prolong the outage.
    outage: Arc<Mutex<Option<Outage>>>,
    _injection: Injection,
}

pub(super) struct Countdown {
    limit: usize,
    turn: tokio::sync::Mutex<()>,
    committed: Mutex<Vec<Request>>,
    network: Arc<Network>,
    outage: Weak<Mutex<Option<Outage>>>,
}

impl Crash {
    pub(super) fn arm(proxy: &FaultProxy, limit: usize, matching: &Match) -> Self {
        let network = proxy.shared.network.clone();
        let outage = Arc::new(Mutex::new((limit == 0).then(|| network.refuse())));
        let countdown = Arc::new(Countdown {
            limit,
            turn: tokio::sync::Mutex::default(),
            committed: Mutex::default(),
            network,
            outage: Arc::downgrade(&outage),
        });
        let injection = proxy.inject(
            matching,
            Fault {
                action: Action::Crash(countdown.clone()),
            },
        );
        Self {
            countdown,
            outage,
            _injection: injection,
        }
    }

    /// The matching writes that have committed, in order.
    pub fn committed(&self) -> Vec<Request> {
        self.countdown.committed.lock().clone()
    }

    /// Whether the last write has committed and the client is cut off.
    pub fn has_happened(&self) -> bool {
        self.outage.lock().is_some()
    }

    /// Waits until it [has happened](Self::has_happened).
    ///
    /// # Panics
    ///
    /// After 60 seconds.
    pub async fn wait(&self) {
        until(&format!("write {} to commit", self.countdown.limit), || {
            self.has_happened().then_some(())
        })
        .await;
    }
}

impl Countdown {
    pub(super) async fn commit(self: Arc<Self>, call: Call) -> io::Result<Response<Body>> {
        // On its own task, because a write that the client abandons may still commit, and has to count.
        tokio::spawn(async move {
            let _turn = self.turn.lock().await;
            if self.committed.lock().len() >= self.limit {
                return Err(broken());
            }
            let request = call.request.clone();
            let response = call.send().await?;
            request.record_status(response.status().as_u16());
            if response.status().is_success() && self.count(request) {
                Err(broken())
            } else {
                Ok(response)
            }
        })
        .await?
    }

    /// Returns true if this write brings the crash.
    fn count(&self, write: Request) -> bool {
        let mut committed = self.committed.lock();
        committed.push(write);
        let outage = self
            .outage
            .upgrade()
            .filter(|_| committed.len() == self.limit);
        outage
            .map(|outage| *outage.lock() = Some(self.network.refuse()))
            .is_some()
    }
}

impl fmt::Debug for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crash")
            .field("after", &self.countdown.limit)
            .field("committed", &self.committed())
            .finish()
    }
}
