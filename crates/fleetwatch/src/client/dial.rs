//! Opening one connection: TCP, a proxy if there is one, TLS, and whichever HTTP the server offers.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::BoxFuture, task::AtomicWaker};
use http::HeaderValue;
use hyper::client::conn::{http1, http2};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        dns::GaiResolver,
        proxy::{SocksV5, Tunnel},
    },
    rt::{TokioIo, TokioTimer},
};
use kube::client::Body;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::{
    endpoint::{Endpoint, Proxy, Tls},
    socket::BatchedSocket,
};
use crate::{BoxError, Tuning};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// What a server may send ahead of the reader, which bounds the memory that a list in flight takes.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 16 << 20;

pub(super) enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(Multiplexed),
}

pub(super) struct Multiplexed {
    pub sender: http2::SendRequest<Body>,
    /// How many streams the server allows at once.
    pub most_streams: Arc<AtomicUsize>,
}

/// A failure before any request was sent.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {server}")]
pub(super) struct DialError {
    server: String,
    source: BoxError,
    /// The server was reached and broke the handshake off, as it does to refuse a client certificate.
    pub was_turned_away: bool,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub(super) struct Dialer {
    pub endpoint: Arc<Endpoint>,
    timeout: Duration,
    ping_interval: Duration,
}

impl Dialer {
    pub fn new(endpoint: Arc<Endpoint>, tuning: &Tuning) -> Self {
        Self {
            endpoint,
            timeout: DIAL_TIMEOUT.min(tuning.request_timeout),
            ping_interval: tuning.ping_interval,
        }
    }

    #[inline(never)]
    pub fn dial(&self, http1_only: bool) -> BoxFuture<'_, Result<Connection, DialError>> {
        Box::pin(async move {
            let outcome = tokio::time::timeout(self.timeout, self.connect(http1_only)).await;
            outcome.unwrap_or_else(|_| {
                Err(self.failure(format!("no answer within {:?}", self.timeout), false))
            })
        })
    }

    fn failure(&self, source: impl Into<BoxError>, was_turned_away: bool) -> DialError {
        let server = self
            .endpoint
            .server
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        DialError {
            server,
            source: source.into(),
            was_turned_away,
        }
    }

    async fn connect(&self, http1_only: bool) -> Result<Connection, DialError> {
        let mut stream = self
            .open()
            .await
            .map_err(|error| self.failure(error, false))?;
        let mut multiplexed = false;
        if let Some(Tls { config, name }) = &self.endpoint.tls {
            let mut config = config.clone();
            if http1_only {
                Arc::make_mut(&mut config).alpn_protocols = vec![b"http/1.1".to_vec()];
            }
            let tls = TlsConnector::from(config)
                .connect(name.clone(), stream)
                .await;
            let tls = tls.map_err(|error| {
                let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
                let distrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
                self.failure(error, !distrusted)
            })?;
            multiplexed = tls.get_ref().1.alpn_protocol() == Some(b"h2");
            stream = Box::new(tls);
        }
        let connection = if multiplexed {
            self.http2(stream).await
        } else {
            http1(stream).await
        };
        connection.map_err(|error| self.failure(error, true))
    }

    /// A stream that ends at the server.
    async fn open(&self) -> Result<Box<dyn Stream>, BoxError> {
        let (direct, server) = (
            connector(GaiResolver::new(), self.timeout),
            self.endpoint.server.clone(),
        );
        let Some(Proxy {
            address,
            is_socks,
            tls,
            login,
        }) = &self.endpoint.proxy
        else {
            return Ok(Box::new(BatchedSocket::new(
                direct.oneshot(server).await?.into_inner(),
            )));
        };
        if *is_socks {
            let mut socks = SocksV5::new(address.clone(), direct);
            if let Some([user, password]) = login.clone() {
                socks = socks.with_auth(user, password);
            }
            return Ok(Box::new(BatchedSocket::new(
                socks.oneshot(server).await?.into_inner(),
            )));
        }
        let tcp = direct.oneshot(address.clone()).await;
        let tcp =
            tcp.map_err(|error| format!("the proxy: {}", crate::types::error::describe(&error)))?;
        let mut stream: Box<dyn Stream> = Box::new(BatchedSocket::new(tcp.into_inner()));
        if let Some(Tls { config, name }) = tls {
            let tls = TlsConnector::from(config.clone())
                .connect(name.clone(), stream)
                .await;
            stream = Box::new(tls.map_err(|error| format!("the proxy: {error}"))?);
        }
        let mut stream = Some(TokioIo::new(stream));
        let opened = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or("the stream is taken"))
        });
        let mut tunnel = Tunnel::new(address.clone(), opened);
        if let Some(login) = login {
            let basic = format!("Basic {}", BASE64_STANDARD.encode(login.join(":")));
            tunnel = tunnel.with_auth(HeaderValue::try_from(basic)?);
        }
        Ok(tunnel.oneshot(server).boxed().await?.into_inner())
    }

    /// Returns once the server has sent its settings. They hold its limit on streams, and under TLS 1.3
    /// they are the first sign that it accepts the client certificate.
    async fn http2(&self, stream: Box<dyn Stream>) -> Result<Connection, BoxError> {
        let call_state = Arc::new(AtomicWaker::new());
        let (sender, mut connection) = http2::Builder::new(Announcing(call_state.clone()))
            .timer(TokioTimer::new())
            .keep_alive_interval(self.ping_interval)
            .keep_alive_timeout(self.ping_interval)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(0)
            .handshake(TokioIo::new(stream))
            .await?;
        let settled = poll_fn(|cx| {
            call_state.register(cx.waker());
            match connection.poll_unpin(cx) {
                Poll::Ready(Ok(())) => {
                    Poll::Ready(Err(BoxError::from("the server closed the connection")))
                }
                Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
                Poll::Pending if connection.current_max_send_streams() == 0 => Poll::Pending,
                Poll::Pending => Poll::Ready(Ok(connection.current_max_send_streams())),
            }
        });
        let most_streams = Arc::new(AtomicUsize::new(settled.await?));
        let latest = most_streams.clone();
        // The task ends when the connection fails or its last user is dropped.
        tokio::spawn(poll_fn(move |cx| {
            latest.store(connection.current_max_send_streams(), Relaxed);
            connection.poll_unpin(cx)
        }));
        Ok(Connection::Http2(Multiplexed {
            sender,
            most_streams,
        }))
    }
}

async fn http1(stream: Box<dyn Stream>) -> Result<Connection, BoxError> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Connection::Http1(sender))
}

fn connector<R>(resolver: R, timeout: Duration) -> HttpConnector<R> {
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    // It is divided among a host's addresses, so that one which drops packets leaves time for the others.
    connector.set_connect_timeout(Some(timeout));
    connector
}

/// Spawns hyper's tasks, and wakes a waiter whenever one has run. hyper has no other way to tell that a
/// server's settings have arrived.
#[derive(Clone)]
struct Announcing(Arc<AtomicWaker>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Announcing {
    fn execute(&self, task: F) {
        let (waiter, mut task) = (self.0.clone(), Box::pin(task));
        tokio::spawn(poll_fn(move |cx| {
            let polled = Pin::new(&mut task).poll(cx);
            waiter.wake();
            polled
        }));
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        net::{TcpListener, TcpSocket, TcpStream},
        time::timeout,
    };

    use super::*;

    #[tokio::test]
    async fn an_address_that_drops_packets_leaves_time_for_the_next() {
        // A listener whose queue is full answers nothing.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (full, live) = (
            socket.listen(1).unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let addresses = [full.local_addr().unwrap(), live.local_addr().unwrap()];
        let mut queued = Vec::new();
        while let Ok(stream) =
            timeout(Duration::from_millis(200), TcpStream::connect(addresses[0])).await
        {
            queued.push(stream.unwrap());
        }
        let resolver = tower::service_fn(move |_| {
            std::future::ready(std::io::Result::Ok(addresses.into_iter()))
        });
        let dial = connector(resolver, Duration::from_secs(2))
            .oneshot(http::Uri::from_static("http://localhost"));
        let stream = timeout(Duration::from_secs(30), dial)
            .await
            .unwrap()
            .unwrap();
        assert_eq!(stream.inner().peer_addr().unwrap(), addresses[1]);
    }
}
