//! The proxy's sockets, and the faults below HTTP: refusal and silence.

use std::{
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Result,
    background::RUNTIME,
    error::Context as _,
    port::{self, Port},
};

pub(super) struct Network {
    /// Absent in front of an in-memory cluster.
    port: Option<Port>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Kept here, not in the accepting task, so that refusal starts and ends before the call returns.
    listener: Option<TcpListener>,
    acceptor: Option<Waker>,
    refusals: usize,
    /// Each silences the connections numbered below it.
    blackholes: Vec<u64>,
    /// The open connections, with the waker of each that waits in a blackhole.
    connections: BTreeMap<u64, Option<Waker>>,
    next_connection: u64,
    close_connections: CancellationToken,
}

#[derive(Clone, Copy)]
pub(super) enum Reach {
    AllConnections,
    OpenConnections,
}

impl Network {
    pub(super) fn in_memory() -> Self {
        Self {
            port: None,
            state: Mutex::default(),
        }
    }

    pub(super) fn on_loopback() -> Result<(Self, SocketAddr)> {
        let port = Port::reserve()?;
        let listener = listen(port.address()).context("listen on loopback")?;
        let address = port.address();
        let network = Self {
            port: Some(port),
            state: Mutex::new(State {
                listener: Some(listener),
                ..State::default()
            }),
        };
        Ok((network, address))
    }

    fn listen(&self) -> io::Result<Option<TcpListener>> {
        self.port
            .as_ref()
            .map(|port| listen(port.address()))
            .transpose()
    }

    pub(super) fn accepts_connections(&self) -> bool {
        self.state.lock().refusals == 0
    }

    pub(super) fn open<S>(self: &Arc<Self>, socket: S) -> Connection<S> {
        self.register(&mut self.state.lock(), socket)
    }

    fn register<S>(self: &Arc<Self>, state: &mut State, socket: S) -> Connection<S> {
        let number = state.next_connection;
        state.next_connection += 1;
        state.connections.insert(number, None);
        Connection {
            socket,
            number,
            closed: state.close_connections.clone(),
            network: self.clone(),
        }
    }

    pub(super) fn open_connections(&self) -> usize {
        self.state.lock().connections.len()
    }

    pub(super) async fn accept(self: &Arc<Self>) -> io::Result<Connection<TcpStream>> {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            state.acceptor = Some(cx.waker().clone());
            if state.refusals == 0 && state.listener.is_none() {
                state.listener = self.listen()?;
            }
            let Some(listener) = &state.listener else {
                return Poll::Pending;
            };
            let (socket, _) = ready!(listener.poll_accept(cx))?;
            socket.set_nodelay(true)?;
            Poll::Ready(Ok(self.register(&mut state, socket)))
        })
        .await
    }

    /// A refusal that is never lifted.
    pub(super) fn shut_down(&self) {
        let mut state = self.state.lock();
        state.refusals += 1;
        state.listener = None;
        std::mem::take(&mut state.close_connections).cancel();
    }

    pub(super) fn refuse(self: &Arc<Self>) -> Outage {
        self.shut_down();
        Outage {
            network: self.clone(),
            kind: OutageKind::Refusal,
        }
    }

    pub(super) fn blackhole(self: &Arc<Self>, reach: Reach) -> Outage {
        let mut state = self.state.lock();
        let below = match reach {
            Reach::AllConnections => u64::MAX,
            Reach::OpenConnections => state.next_connection,
        };
        state.blackholes.push(below);
        Outage {
            network: self.clone(),
            kind: OutageKind::Blackhole { below },
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let _runtime = RUNTIME.enter();
    port::bind(address)?.listen(1024)
}

/// Keeps a proxy unreachable until it is dropped.
#[must_use = "the outage ends when this is dropped"]
pub struct Outage {
    network: Arc<Network>,
    kind: OutageKind,
}

#[derive(Debug)]
enum OutageKind {
    Refusal,
    Blackhole { below: u64 },
}

impl Drop for Outage {
    fn drop(&mut self) {
        let mut state = self.network.state.lock();
        match self.kind {
            OutageKind::Refusal => {
                state.refusals -= 1;
                if state.refusals == 0 {
                    // If this fails, the accepting task keeps trying.
                    state.listener = self.network.listen().ok().flatten();
                    state.acceptor.take().into_iter().for_each(Waker::wake);
                }
            }
            OutageKind::Blackhole { below } => {
                if let Some(index) = state.blackholes.iter().position(|&other| other == below) {
                    state.blackholes.swap_remove(index);
                }
                state
                    .connections
                    .values_mut()
                    .filter_map(Option::take)
                    .for_each(Waker::wake);
            }
        }
    }
}

impl fmt::Debug for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outage").field(&self.kind).finish()
    }
}

/// A client's socket, which neither reads nor writes inside a blackhole.
pub(super) struct Connection<S> {
    socket: S,
    pub(super) number: u64,
    pub(super) closed: CancellationToken,
    network: Arc<Network>,
}

impl<S> Connection<S> {
    fn poll_flowing(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.network.state.lock();
        if state.blackholes.iter().any(|&below| self.number < below) {
            state
                .connections
                .insert(self.number, Some(cx.waker().clone()));
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Waits until the connection is in no blackhole.
    pub(super) async fn flowing(&self) {
        poll_fn(|cx| self.poll_flowing(cx)).await;
    }
}

impl Connection<TcpStream> {
    fn poll_socket(&mut self, cx: &Context<'_>) -> Poll<Pin<&mut TcpStream>> {
        self.poll_flowing(cx).map(|()| Pin::new(&mut self.socket))
    }
}

impl AsyncRead for Connection<TcpStream> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_socket(cx)).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection<TcpStream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_socket(cx)).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_socket(cx)).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_socket(cx)).poll_shutdown(cx)
    }
}

impl<S> Drop for Connection<S> {
    fn drop(&mut self) {
        self.network.state.lock().connections.remove(&self.number);
    }
}
