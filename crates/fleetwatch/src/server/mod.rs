//! A small HTTP server, for what a controller serves beside its work, such as a scheduler extender.
//!
//! The manager's probes and its inspector use it too.
//!
//! ```no_run
//! use fleetwatch::{Manager, server::Server};
//!
//! # fn example() -> fleetwatch::Result<()> {
//! let server = Server::bind(([127, 0, 0, 1], 8000).into())?;
//! let manager = Manager::new("shop").task("greeter", async |handle| {
//!     let answer = async |_request| http::Response::new("hello".to_owned());
//!     server.serve(answer, handle.stopping()).await
//! });
//! # Ok(())
//! # }
//! ```

mod tls;

use std::{convert::Infallible, io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use http::{Request, Response};
pub use hyper::body::Incoming;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

pub use self::tls::{Tls, TlsFiles};
use crate::{
    BoxError, Cause, Error, Result,
    util::{
        log_limit::{LogLimit, log_limited},
        tasks::Tasks,
    },
};

/// Longer than the 90 s of Go's client, so that it never sends a request on a connection that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// An open port that has yet to be served.
#[derive(Debug)]
#[must_use = "a server does nothing unless it is served"]
pub struct Server {
    /// It belongs to no runtime yet, since another thread may serve it.
    listener: std::net::TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

struct Serving<A> {
    answer: A,
    tls: Option<Tls>,
    draining: CancellationToken,
    log: Arc<LogLimit>,
}

impl Server {
    /// Opens the port. It fails with [`Cause::Config`] if that is taken.
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let open = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Self {
                address: listener.local_addr()?,
                listener,
                tls: None,
            })
        };
        open().map_err(|error| {
            Error::caused_by(Cause::Config, &format!("cannot listen on {address}"), error)
        })
    }

    /// Serves HTTPS, and no plain HTTP.
    pub fn tls(self, tls: Tls) -> Self {
        Self {
            tls: Some(tls),
            ..self
        }
    }

    /// The address that it listens on, with the port that was chosen for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers HTTP/1.1 requests until `stop` completes. It then closes the port, and returns once the requests
    /// under way have been answered. Dropping it ends them at once.
    pub async fn serve<A, Fut, B>(self, answer: A, stop: impl Future<Output = ()>) -> Result<()>
    where
        A: Fn(Request<Incoming>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Response<B>> + Send + 'static,
        B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let listener = TcpListener::from_std(self.listener).map_err(Error::other)?;
        let (draining, log) = Default::default();
        let serving = Arc::new(Serving {
            answer,
            tls: self.tls,
            draining,
            log,
        });
        let connections = Tasks::new();
        let _end_connections = connections.stop_on_drop();
        let (mut stop, mut summaries) = (pin!(stop), pin!(serving.log.clone().keep_summarising()));
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut stop => break,
                accepted = listener.accept() => accepted,
                () = &mut summaries => continue,
            };
            match accepted {
                Ok((stream, peer)) => connections.spawn(serving.clone().connect(stream, peer)),
                // Out of file descriptors, most likely.
                Err(error) => {
                    log_limited!(
                        serving.log,
                        WARN,
                        "server",
                        &(),
                        format!("cannot accept a connection: {error}")
                    );
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(listener);
        serving.draining.cancel();
        connections.join().await;
        Ok(())
    }
}

impl<A, Fut, B> Serving<A>
where
    A: Fn(Request<Incoming>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Response<B>> + Send + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    async fn connect(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        // Without this, the last part of a long reply can wait 40 ms for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else {
            return self.converse(stream).await;
        };
        match self.draining.run_until_cancelled(tls.accept(stream)).await {
            Some(Ok(stream)) => self.converse(stream).await,
            // A TCP probe hangs up like this.
            Some(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Some(Err(error)) => {
                log_limited!(self.log, WARN, "server", &(), format!("a TLS handshake failed: {error}"), %peer);
            }
            None => {}
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| (self.answer)(request).map(Ok::<_, Infallible>));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        if self
            .draining
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
