//! An address in memory, and the service through which clients reach it.

use std::{
    io,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::world::World;

/// An error, in place of a response or inside its body, is a broken connection.
pub(crate) type Body = BoxStream<'static, io::Result<Bytes>>;
pub(crate) type Reply = BoxFuture<'static, io::Result<Response<Body>>>;
pub(crate) type Frames = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// An API server or a proxy.
pub(crate) trait Handler: Send + Sync {
    fn accepts_connections(&self) -> bool;

    fn handle(self: Arc<Self>, request: Request<Bytes>) -> Reply;
}

pub(crate) struct Host {
    pub url: String,
    pub world: Arc<World>,
    pub handler: Arc<dyn Handler>,
}

impl Handler for Host {
    fn accepts_connections(&self) -> bool {
        self.handler.accepts_connections()
    }

    fn handle(self: Arc<Self>, request: Request<Bytes>) -> Reply {
        if !self.handler.accepts_connections() {
            return std::future::ready(Err(refused())).boxed();
        }
        self.handler.clone().handle(request)
    }
}

/// It does not keep its host alive, so a cluster that is dropped refuses connections like a real one.
#[derive(Clone)]
pub(crate) struct HostService(Weak<dyn Handler>);

impl HostService {
    pub fn of(host: &Arc<impl Handler + 'static>) -> Self {
        let host = Arc::downgrade(host);
        Self(host)
    }
}

impl tower::Service<Request<kube::client::Body>> for HostService {
    type Response = Response<Frames>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    /// A client knows from a failure here that it has sent nothing.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let accepts = self
            .0
            .upgrade()
            .is_some_and(|host| host.accepts_connections());
        Poll::Ready(if accepts { Ok(()) } else { Err(refused()) })
    }

    fn call(&mut self, request: Request<kube::client::Body>) -> Self::Future {
        let host = self.0.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            let reply = host
                .upgrade()
                .ok_or_else(refused)?
                .handle(Request::from_parts(parts, body));
            Ok(reply.await?.map(frames))
        })
    }
}

pub(crate) fn frames(body: Body) -> Frames {
    StreamBody::new(body.map_ok(Frame::data).boxed())
}

pub(crate) fn refused() -> io::Error {
    io::ErrorKind::ConnectionRefused.into()
}
