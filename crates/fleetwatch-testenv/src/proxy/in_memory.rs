//! The proxy in front of an in-memory cluster. Each request counts as a connection of its own.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Request, Shared, exchange, network::Connection};
use crate::memory::host::{Body, Handler, Reply};

impl Handler for Shared {
    fn accepts_connections(&self) -> bool {
        self.network.accepts_connections()
    }

    fn handle(self: Arc<Self>, request: http::Request<Bytes>) -> Reply {
        let connection = self.network.open(());
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let exchange = async {
                connection.flowing().await;
                exchange::respond(&self, Request::new(&parts, body, connection.number)).await
            };
            let response = receive(&connection, exchange).await?;
            let next = |(mut body, connection): (Body, Connection<()>)| async move {
                let chunk = receive(&connection, body.try_next()).await?;
                Ok(chunk.map(|chunk| (chunk, (body, connection))))
            };
            Ok(response.map(|body| stream::try_unfold((body, connection), next).boxed()))
        })
    }
}

/// Hands on what the server sends, once no blackhole is in the way and unless the connection has been closed.
async fn receive<T>(
    connection: &Connection<()>,
    sent: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let arrival = async {
        let sent = sent.await;
        connection.flowing().await;
        sent
    };
    tokio::select! {
        biased;
        () = connection.closed.cancelled() => Err(exchange::broken()),
        arrived = arrival => arrived,
    }
}
