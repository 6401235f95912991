//! The connections to one server: shared ones for HTTP/2, one per request for HTTP/1.1.

use std::{
    error::Error as _,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response,
    header::{HOST, UPGRADE},
};
use http_body::Frame;
use hyper::{body::Incoming, client::conn::http1};
use kube::client::Body;
use parking_lot::Mutex;

use http_body_util::BodyExt;

use super::{
    body::{ResponseBody, broken},
    call_state::{CallState, Stage},
    dial::{Connection, DialError, Dialer, Multiplexed},
};
use crate::{BoxError, Cause, Error, Result};

/// A request beyond the server's limit would wait in silence behind watches. So a connection gets a
/// sibling at nine tenths of that limit, or at this many streams.
const STREAMS_PER_CONNECTION: usize = 90;
/// How often a request is sent if connections keep closing before the server takes it.
const MAX_SENDS: usize = 7;
const IDLE_HTTP1_CONNECTIONS: usize = 8;

pub(super) struct Pool {
    pub dialer: Dialer,
    connections: Mutex<Connections>,
    /// Held while dialling a server that may speak HTTP/2, so that a burst opens one connection.
    dialing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Connections {
    /// Each stream holds a clone, so the reference count is the number of streams plus one.
    shared: Vec<Arc<Multiplexed>>,
    idle: Vec<http1::SendRequest<Body>>,
    http1_only: bool,
}

enum Checkout {
    Stream(Arc<Multiplexed>),
    Exclusive(http1::SendRequest<Body>),
}

impl Pool {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self {
            dialer,
            connections: Mutex::default(),
            dialing: tokio::sync::Mutex::new(()),
        })
    }

    /// Makes sure that a connection is open.
    pub async fn connect(&self) -> Result<()> {
        let checkout = self.check_out().await?;
        self.check_in(checkout);
        Ok(())
    }

    /// The request has the path that follows the server's address.
    pub async fn send(
        self: Arc<Self>,
        request: Request<Body>,
        call_state: &CallState<'_>,
    ) -> Result<Response<ResponseBody>> {
        let (mut head, body) = request.into_parts();
        head.uri = self
            .dialer
            .endpoint
            .url_of(&head.uri)
            .map_err(bad_request)?;
        let request = Request::from_parts(head, body.collect_bytes().await.map_err(bad_request)?);
        let (mut sends, is_upgrade) = (0, request.headers().contains_key(UPGRADE));
        loop {
            let mut checkout = if is_upgrade {
                self.dial_for_upgrade().await?
            } else {
                self.check_out().await?
            };
            let mut copy = request.clone().map(Body::from);
            // Nothing may wait between this check and the wire.
            call_state.begin_sending()?;
            let outcome = match &mut checkout {
                Checkout::Stream(shared) => shared.sender.clone().try_send_request(copy).await,
                Checkout::Exclusive(sender) => {
                    move_host_to_header(&mut copy).map_err(bad_request)?;
                    sender.try_send_request(copy).await
                }
            };
            let mut failure = match outcome {
                Ok(reply) => {
                    let held = (!is_upgrade).then_some((self, checkout));
                    return Ok(reply
                        .map(|body| PooledBody { body, held }.map_err(Into::into).boxed_unsync()));
                }
                Err(failure) => failure,
            };
            // The request comes back if the connection closed before any of it was written.
            let (came_back, error) = (failure.take_message().is_some(), failure.into_error());
            let is_unprocessed =
                came_back || matches!(checkout, Checkout::Stream(_)) && is_unprocessed(&error);
            if !is_unprocessed {
                return Err(broken(error));
            }
            call_state.enter(Stage::Waiting);
            if let Checkout::Stream(closing) = &checkout {
                self.connections
                    .lock()
                    .shared
                    .retain(|shared| !Arc::ptr_eq(shared, closing));
            }
            sends += 1;
            if sends == MAX_SENDS {
                return Err(Error::caused_by(
                    Cause::Unreachable,
                    "the server keeps closing its connections",
                    error,
                ));
            }
        }
    }

    /// A WebSocket, as for `exec`, takes over a whole connection, and HTTP/2 cannot upgrade to one.
    async fn dial_for_upgrade(&self) -> Result<Checkout> {
        match self.dialer.dial(true).await.map_err(unreachable)? {
            Connection::Http1(sender) => Ok(Checkout::Exclusive(sender)),
            Connection::Http2(_) => Err(Error::new(
                Cause::Unreachable,
                "the server speaks only HTTP/2, which has no WebSockets",
            )),
        }
    }

    async fn check_out(&self) -> Result<Checkout> {
        if let Some(checkout) = self.reuse().await {
            return Ok(checkout);
        }
        let http1_only = self.connections.lock().http1_only;
        let _turn = if http1_only {
            None
        } else {
            Some(self.dialing.lock().await)
        };
        if let Some(checkout) = self.reuse().await {
            return Ok(checkout);
        }
        let connection = self.dialer.dial(false).await.map_err(unreachable)?;
        let mut connections = self.connections.lock();
        connections.http1_only = matches!(connection, Connection::Http1(_));
        Ok(match connection {
            Connection::Http1(sender) => Checkout::Exclusive(sender),
            Connection::Http2(shared) => {
                let shared = Arc::new(shared);
                connections.shared.push(shared.clone());
                Checkout::Stream(shared)
            }
        })
    }

    async fn reuse(&self) -> Option<Checkout> {
        loop {
            let mut idle = {
                let mut connections = self.connections.lock();
                connections
                    .shared
                    .retain(|shared| !shared.sender.is_closed());
                let has_room = |shared: &&Arc<_>| Arc::strong_count(shared) <= capacity(shared);
                if let Some(shared) = connections.shared.iter().find(has_room) {
                    return Some(Checkout::Stream(shared.clone()));
                }
                connections.idle.pop()?
            };
            if idle.ready().await.is_ok() {
                return Some(Checkout::Exclusive(idle));
            }
        }
    }

    fn check_in(&self, checkout: Checkout) {
        let mut connections = self.connections.lock();
        match checkout {
            Checkout::Exclusive(sender) if connections.idle.len() < IDLE_HTTP1_CONNECTIONS => {
                connections.idle.push(sender);
            }
            Checkout::Exclusive(_) => {}
            Checkout::Stream(sender) => {
                drop(sender);
                // Close a spare connection once the one before it is half empty.
                if let [.., before, last] = &connections.shared[..]
                    && Arc::strong_count(last) == 1
                    && Arc::strong_count(before) <= capacity(before).div_ceil(2)
                {
                    connections.shared.pop();
                }
            }
        }
    }
}

fn capacity(connection: &Multiplexed) -> usize {
    let most = connection.most_streams.load(Relaxed);
    (most - most / 10).min(STREAMS_PER_CONNECTION)
}

/// Whether HTTP/2 promises that the server did nothing with the request: its stream was never opened,
/// was refused, or came after the last one that a GOAWAY named.
fn is_unprocessed(error: &hyper::Error) -> bool {
    let Some(cause) = error
        .source()
        .and_then(|cause| cause.downcast_ref::<h2::Error>())
    else {
        return error.is_canceled();
    };
    cause.is_remote() && (cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
}

/// HTTP/1.1 has only the path in its first line.
fn move_host_to_header(request: &mut Request<Body>) -> Result<(), BoxError> {
    let url = std::mem::take(request.uri_mut());
    let host = url.authority().map_or("", |authority| authority.as_str());
    request
        .headers_mut()
        .insert(HOST, HeaderValue::from_str(host)?);
    *request.uri_mut() = url
        .path_and_query()
        .map_or("/", |path| path.as_str())
        .parse()?;
    Ok(())
}

fn bad_request(error: impl Into<BoxError>) -> Error {
    Error::caused_by(Cause::Invalid, "bad request", error)
}

fn unreachable(error: DialError) -> Error {
    Error::caused_by(Cause::Unreachable, "", error)
}

/// A response body that keeps its place on a connection until it ends.
struct PooledBody {
    body: Incoming,
    held: Option<(Arc<Pool>, Checkout)>,
}

impl http_body::Body for PooledBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = std::task::ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none()
            && let Some((pool, checkout)) = self.held.take()
        {
            pool.check_in(checkout);
        }
        Poll::Ready(frame)
    }
}

impl Drop for PooledBody {
    fn drop(&mut self) {
        // An HTTP/1.1 connection with an unread body is of no further use.
        if let Some((pool, stream @ Checkout::Stream(_))) = self.held.take() {
            pool.check_in(stream);
        }
    }
}
