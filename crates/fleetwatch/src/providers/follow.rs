//! Running a provider's function again whenever what it read changes.

use std::sync::Arc;

use tokio::{sync::Notify, time::timeout};

use crate::{
    ClusterName, Context, Key,
    context::{
        key_handle::{KeyHandle, KeyRunner},
        runtime::Runtime,
    },
    lease::Term,
    types::tuning::MAX_WAIT,
    util::backoff::Backoff,
};

#[derive(Default)]
struct Woken(Notify);

impl KeyRunner for Woken {
    fn wake(&self, _: Arc<KeyHandle>) {
        self.0.notify_one();
    }
}

/// `read` says whether it succeeded, and is retried with backoff if not. Its context cannot write. This never returns.
pub(super) async fn follow<F: Future<Output = bool>>(
    runtime: &Arc<Runtime>,
    name: &str,
    read: impl Fn(Context) -> F,
) {
    let (woken, key) = (
        Arc::<Woken>::default(),
        Key {
            cluster: ClusterName::home(),
            object: None,
        },
    );
    let handle = KeyHandle::new(runtime, name, key, woken.clone());
    let (mut _dependencies, mut failures, mut random) = (None, 0, runtime.env.random());
    loop {
        handle.take_wakes();
        let cx = Context::at_home(runtime, name, handle.clone(), Term::Absent);
        let run = cx.run_cx().run.clone();
        let succeeded = read(cx).await;
        failures = if succeeded { 0 } else { failures + 1 };
        if !succeeded {
            run.requeue_after(Backoff::RECONNECT.delay(failures, &mut random));
        }
        let run_state = run.end(succeeded);
        _dependencies = Some(run_state.dependencies);
        let _ = timeout(
            run_state.requeue_after.unwrap_or(MAX_WAIT),
            woken.0.notified(),
        )
        .await;
    }
}
