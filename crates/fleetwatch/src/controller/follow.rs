//! Running one function again whenever what it read changes, with no controller around it.

use std::{pin::pin, sync::Arc};

use tokio::time::{Instant, sleep_until};

use super::{
    Context, Installation,
    hot_loop::Lineage,
    inbox::{Inbox, KeyHandle, Message},
    link::Link,
    run::{Memory, Run},
};
use crate::{Key, backoff::Backoff, lease::Term};

/// `read` says whether it succeeded, and is retried with backoff if not. This never returns.
pub(crate) async fn follow<F: Future<Output = bool>>(
    installation: &Arc<Installation>,
    name: &str,
    read: impl Fn(Context) -> F,
) {
    let (inbox, mut messages) = Inbox::new();
    let handle = KeyHandle::new(
        installation,
        name,
        Key { cluster: installation.home.name().clone(), object: None },
        inbox,
    );
    let (mut _dependencies, mut failures) = (None, 0);
    loop {
        let run = Run::new(
            installation.clone(),
            name.into(),
            handle.clone(),
            Memory::default(),
            Lineage::default(),
            Term::Absent,
        );
        let mut reading =
            pin!(read(Context::new(Link::new(run.clone(), installation.home.clone()), Arc::new(()))));
        let (mut woken, mut done, mut timer) = (false, false, None);
        while !(woken && done) {
            tokio::select! {
                succeeded = &mut reading, if !done => {
                    failures = if succeeded { 0 } else { failures + 1 };
                    if !succeeded {
                        run.requeue_after(Backoff::RECONNECT.delay(failures, &mut installation.tuning.random()));
                    }
                    let progress = run.end(succeeded);
                    timer = progress.requeue_after.map(|delay| Instant::now() + delay);
                    (_dependencies, done) = (Some(progress.dependencies), true);
                }
                // Dropping a request for a worker grants it.
                Some(message) = messages.recv() => woken |= matches!(message, Message::Wake(..)),
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => woken = true,
            }
        }
        while messages.try_recv().is_ok() {}
        handle.take_wakes();
    }
}
