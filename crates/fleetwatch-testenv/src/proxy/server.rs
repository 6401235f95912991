//! Accepts connections, and speaks TLS and HTTP on them.

use std::{io, sync::Arc, time::Duration};

use futures::TryStreamExt;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio_rustls::TlsAcceptor;

use super::{FaultProxyBuilder, Request, Shared, exchange, network::Connection};
use crate::memory::loopback::MAX_REQUEST_BYTES;

pub(super) async fn serve(
    shared: Arc<Shared>,
    mut tls: rustls::ServerConfig,
    options: FaultProxyBuilder,
) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    // A client that stops many informers at once is not a flood.
    http.http2()
        .max_concurrent_streams(options.max_concurrent_streams)
        .max_pending_accept_reset_streams(usize::MAX);
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    if options.http1_only {
        http = http.http1_only();
        tls.alpn_protocols.remove(0);
    }
    let tls = TlsAcceptor::from(Arc::new(tls));
    loop {
        match shared.network.accept().await {
            Ok(connection) => {
                let closed = connection.closed.clone();
                let conversation = converse(shared.clone(), connection, tls.clone(), http.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        () = closed.cancelled() => {}
                        result = conversation => {
                            if let Err(error) = result {
                                tracing::debug!(%error, "a connection to the fault proxy broke");
                            }
                        }
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "the fault proxy cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
}

async fn converse(
    shared: Arc<Shared>,
    connection: Connection<tokio::net::TcpStream>,
    tls: TlsAcceptor,
    http: auto::Builder<TokioExecutor>,
) -> io::Result<()> {
    let (number, closed) = (connection.number, connection.closed.clone());
    let service = service_fn(move |incoming: http::Request<Incoming>| {
        let (shared, closed) = (shared.clone(), closed.clone());
        let answer = async move {
            let (parts, body) = incoming.into_parts();
            let body = Limited::new(body, MAX_REQUEST_BYTES)
                .collect()
                .await
                .map_err(io::Error::other)?;
            let response =
                exchange::respond(&shared, Request::new(&parts, body.to_bytes(), number)).await?;
            Ok(response.map(|body| StreamBody::new(body.map_ok(Frame::data))))
        };
        // An HTTP/2 request runs on a task of its own, and must not reach the server after a refusal.
        async move {
            tokio::select! {
                biased;
                () = closed.cancelled() => Err(exchange::broken()),
                response = answer => response,
            }
        }
    });
    let stream = TokioIo::new(tls.accept(connection).await?);
    http.serve_connection(stream, service)
        .await
        .map_err(io::Error::other)
}
