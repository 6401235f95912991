//! Accepts connections, and lets the calls under way finish at shutdown.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{handler::Handler, tls::Tls};

/// Longer than the 90 s of Go's client, so that it never sends a call on a connection that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The server's tasks. A shutdown waits for them, and dropping the server ends them.
#[derive(Clone, Default)]
pub struct Work {
    tasks: TaskTracker,
    draining: CancellationToken,
    dropped: CancellationToken,
}

impl Work {
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.tasks
            .spawn(self.dropped.clone().run_until_cancelled_owned(task))
    }
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    handler: Arc<Handler>,
    stop: impl Future<Output = ()>,
) {
    let (work, tls, mut stop) = (Work::default(), tls.map(Arc::new), pin!(stop));
    let _end_tasks = work.dropped.clone().drop_guard();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted {
            Ok((stream, _)) => {
                drop(work.spawn(connect(stream, tls.clone(), handler.clone(), work.clone())))
            }
            Err(error) => {
                handler.log_refused_connection(
                    None,
                    &format!("the extender cannot accept a connection: {error}"),
                );
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
    drop(listener);
    work.draining.cancel();
    work.tasks.close();
    work.tasks.wait().await;
}

async fn connect(stream: TcpStream, tls: Option<Arc<Tls>>, handler: Arc<Handler>, work: Work) {
    // Without this, the last part of a long reply can wait 40 ms for an acknowledgement.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return converse(stream, handler, work).await;
    };
    let peer = stream.peer_addr().ok();
    match work.draining.run_until_cancelled(tls.accept(stream)).await {
        Some(Ok(stream)) => converse(stream, handler, work).await,
        // As a TCP probe does.
        Some(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
        Some(Err(error)) => handler.log_refused_connection(
            peer,
            &format!("a TLS handshake with the extender failed: {error}"),
        ),
        None => {}
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, handler: Arc<Handler>, work: Work) {
    let service = service_fn(|request| {
        handler
            .clone()
            .answer(request, work.clone())
            .map(Ok::<_, Infallible>)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service)
    );
    if work
        .draining
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
