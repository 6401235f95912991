//! Running a provider's function again whenever what it read changes.

use std::sync::Arc;

use tokio::{sync::Notify, time::timeout};

use crate::{
    ClusterName, Context, Key,
    context::{
        key_handle::{KeyHandle, KeyRunner},
        runtime::Installation,
    },
    lease::Term,
    types::tuning::LONGEST_WAIT,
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
    installation: &Arc<Installation>,
    name: &str,
    read: impl Fn(Context) -> F,
) {
    let (woken, key) = (Arc::<Woken>::default(), Key { cluster: ClusterName::home(), object: None });
    let handle = KeyHandle::new(installation, name, key, woken.clone());
    let (mut _dependencies, mut failures, mut random) = (None, 0, installation.tuning.random());
    loop {
        handle.take_wakes();
        let cx = Context::at_home(installation, name, handle.clone(), Term::Absent);
        let run = cx.link().run.clone();
        let succeeded = read(cx).await;
        failures = if succeeded { 0 } else { failures + 1 };
        if !succeeded {
            run.requeue_after(Backoff::RECONNECT.delay(failures, &mut random));
        }
        let progress = run.end(succeeded);
        _dependencies = Some(progress.dependencies);
        let _ = timeout(progress.requeue_after.unwrap_or(LONGEST_WAIT), woken.0.notified()).await;
    }
}
