//! Serves an in-memory cluster over TLS on loopback, for clients in other processes.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{net::TcpStream, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::host::{Frames, Handler, frames, refused};
use crate::{Result, background::RUNTIME, error::Context, pki::Pki, port};

/// Far above the API server's own limit, so that its 413 is what a client sees.
pub(crate) const MAX_REQUEST_BYTES: usize = 64 << 20;

/// Serves until the handle is dropped.
pub(crate) fn serve(
    handler: Arc<dyn Handler>,
    pki: &Pki,
) -> Result<(SocketAddr, AbortOnDropHandle<()>)> {
    let _runtime = RUNTIME.enter();
    let listener = port::bind(([127, 0, 0, 1], 0).into()).and_then(|socket| socket.listen(1024));
    let listener = listener.context("listen on loopback")?;
    let address = listener.local_addr().context("listen on loopback")?;
    let mut tls = pki.server_config()?;
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let tls = TlsAcceptor::from(Arc::new(tls));
    let server = RUNTIME.spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    drop(connections.spawn(converse(handler.clone(), socket, tls.clone())))
                }
                // Out of file descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    });
    Ok((address, AbortOnDropHandle::new(server)))
}

async fn converse(
    handler: Arc<dyn Handler>,
    socket: TcpStream,
    tls: TlsAcceptor,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(socket).await?);
    let service = service_fn(move |request| answer(handler.clone(), request));
    let http = auto::Builder::new(TokioExecutor::new());
    http.serve_connection(stream, service)
        .await
        .map_err(io::Error::other)
}

async fn answer(
    handler: Arc<dyn Handler>,
    request: Request<Incoming>,
) -> io::Result<Response<Frames>> {
    let (mut parts, body) = request.into_parts();
    // Within one process no token is needed. Here any user of the machine can connect, and gets a 401.
    parts
        .headers
        .entry(AUTHORIZATION)
        .or_insert(HeaderValue::from_static("Bearer anonymous"));
    let body = Limited::new(body, MAX_REQUEST_BYTES)
        .collect()
        .await
        .map_err(io::Error::other)?;
    if !handler.accepts_connections() {
        return Err(refused());
    }
    let response = handler
        .handle(Request::from_parts(parts, body.to_bytes()))
        .await?;
    Ok(response.map(frames))
}
