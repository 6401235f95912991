//! The runtime that carries this crate's I/O.
//!
//! Every `#[tokio::test]` has a runtime of its own, and a connection dies with the runtime that opened it.
//! Keeping ours apart also keeps them out of a test's task counts and away from its paused clock.

use std::{panic::resume_unwind, sync::LazyLock};

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("testenv")
        .enable_all()
        .build()
        .expect("the test environment needs two threads and an event queue")
});

/// Runs `future` on the background runtime, and cancels it if the caller stops waiting.
pub(crate) async fn run<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let task = AbortOnDropHandle::new(RUNTIME.spawn(future));
    task.await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Runs `work` on a thread that may block.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    RUNTIME
        .spawn_blocking(work)
        .await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
