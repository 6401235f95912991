//! Running a provider's function again whenever what it read changes.

use std::sync::Arc;

use tokio::{sync::Notify, time::timeout};

use crate::{
    ClusterName, Context, Key,
    context::{
        key_handle::{KeyHandle, KeyRunner},
        rerun::Reruns,
        runtime::Runtime,
    },
    lease::Term,
};

#[derive(Default)]
struct Woken(Notify);

impl KeyRunner for Woken {
    fn wake(&self, _: Arc<KeyHandle>) {
        self.0.notify_one();
    }
}

/// `read` says whether it succeeded, and is retried with backoff if not. Its context cannot write. This never returns.
pub(crate) async fn follow<F: Future<Output = bool>>(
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
    let (mut _dependencies, mut reruns) = (None, Reruns::new(runtime));
    loop {
        handle.take_wakes();
        let cx = Context::at_home(runtime, name, handle.clone(), Term::Absent);
        let run = cx.run_cx().run.clone();
        let (run_state, pause) = reruns.end(&run, read(cx).await);
        _dependencies = Some(run_state.dependencies);
        let _ = timeout(pause, woken.0.notified()).await;
    }
}
