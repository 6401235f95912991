//! The user's tasks, which run beside the controllers.

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, timeout};

use super::Handle;
use crate::{BoxError, Cause, Cluster, Error, Result};

pub(super) type Task = Box<dyn FnOnce(Handle) -> BoxFuture<'static, Result<()>> + Send>;

pub(super) fn named<Fut, E>(name: &str, task: impl FnOnce(Handle) -> Fut + Send + 'static) -> Task
where
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError>,
{
    let name = name.to_owned();
    Box::new(move |handle| {
        async move {
            task(handle)
                .await
                .map_err(|error| Error::caused_by(Cause::Other, &name, error))
        }
        .boxed()
    })
}

/// Runs `task` once in each term as leader, until the manager stops.
pub(super) async fn in_each_term<Fut, E>(
    handle: Handle,
    mut task: impl FnMut(Handle) -> Fut,
) -> Result<(), BoxError>
where
    Fut: Future<Output = Result<(), E>>,
    E: Into<BoxError>,
{
    let (runtime, stopping) = (&handle.0.runtime, &handle.0.stopping);
    while let Some(term) = stopping
        .run_until_cancelled(runtime.leases.leader_term())
        .await
    {
        let work = async {
            let caught_up = catch_up(&runtime.home, term.began());
            if stopping.run_until_cancelled(caught_up).await.is_some() {
                task(handle.clone()).await.map_err(Into::into)?;
                stopping.cancelled().await;
            }
            Ok::<_, BoxError>(())
        };
        term.during(work).await.transpose()?;
    }
    Ok(())
}

async fn catch_up(home: &Cluster, since: Option<Instant>) {
    while timeout(
        home.client().tuning.sync_timeout,
        home.cache().caught_up(since),
    )
    .await
    .is_err()
    {
        let cause = home
            .informers()
            .into_iter()
            .find_map(|informer| informer.error);
        tracing::warn!(
            cause = cause.map(tracing::field::display),
            "a leader task still waits for the caches to catch up"
        );
    }
}
