//! The accept loop of a small HTTP server.

use std::{convert::Infallible, time::Duration};

use futures::FutureExt;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::util::tasks::Tasks;

/// Answers requests until it is dropped. Its connections end with `tasks`.
pub(super) async fn serve<Answer>(
    listener: std::net::TcpListener,
    tasks: Tasks,
    answer: impl Fn(Request<Incoming>) -> Answer + Clone + Send + Sync + 'static,
) where
    Answer: Future<Output = Response<String>> + Send + 'static,
{
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot serve HTTP: {error}"),
    };
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answer = answer.clone();
        let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service);
        tasks.spawn(connection.map(drop));
    }
}
