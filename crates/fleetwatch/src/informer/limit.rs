//! The fleet-wide limit on lists in flight. Permits have deadlines, so hanging servers cannot keep them.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use crate::{Kind, Tuning};

const MAX_SILENCE: Duration = Duration::from_secs(2);
const MAX_HOLD: Duration = Duration::from_secs(20);

pub(crate) struct ListLimits {
    common: Arc<Semaphore>,
    by_kind: Vec<(Kind, Arc<Semaphore>)>,
}

impl ListLimits {
    pub fn new(tuning: &Tuning) -> Self {
        let semaphore = |limit: usize| Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
        Self {
            common: semaphore(tuning.list_limit),
            by_kind: tuning
                .kind_list_limits
                .iter()
                .map(|(kind, limit)| (kind.clone(), semaphore(*limit)))
                .collect(),
        }
    }

    pub fn turn_for(&self, kind: &Kind) -> ListPermit {
        let own = self.by_kind.iter().rfind(|(limited, _)| limited == kind);
        let limit = own.map_or(&self.common, |(_, limit)| limit).clone();
        ListPermit {
            limit: Some(limit),
            ..ListPermit::default()
        }
    }
}

/// One informer's place under the limit. The default one is under none.
#[derive(Default)]
pub(crate) struct ListPermit {
    limit: Option<Arc<Semaphore>>,
    held: Option<(OwnedSemaphorePermit, Instant)>,
    /// The last permit ran out. Until this server answers again, it does not queue with healthy ones.
    overdue: bool,
}

impl ListPermit {
    /// A further place under the same limit.
    pub fn another(&self) -> Self {
        Self {
            limit: self.limit.clone(),
            ..Self::default()
        }
    }

    pub async fn before_request(&mut self) {
        if !self.overdue {
            self.acquire().await;
        }
    }

    pub async fn before_first_body(&mut self) {
        if std::mem::take(&mut self.overdue) {
            self.acquire().await;
        }
    }

    async fn acquire(&mut self) {
        if let Some(limit) = self.limit.clone() {
            self.held = limit
                .acquire_owned()
                .await
                .ok()
                .map(|permit| (permit, Instant::now() + MAX_HOLD));
        }
    }

    /// Awaits the server. If that takes too long, the permit goes back and the list goes on without.
    pub async fn wait_for<T>(&mut self, server: impl Future<Output = T>) -> T {
        let mut server = pin!(server);
        if let Some((_, expiry)) = &self.held {
            match timeout_at((*expiry).min(Instant::now() + MAX_SILENCE), &mut server).await {
                Ok(answer) => return answer,
                Err(_) => (self.held, self.overdue) = (None, true),
            }
        }
        server.await
    }

    pub fn release(&mut self) {
        self.held = None;
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// The second at which each of ten lists is sent, if every answer takes this long.
    async fn starts(answer: Duration) -> Vec<u64> {
        let (limits, began) = (
            ListLimits::new(&Tuning::default().list_limit(3)),
            Instant::now(),
        );
        let list = async || {
            let mut turn = limits.turn_for(&Kind::new("v1", "Pod"));
            turn.before_request().await;
            let sent = began.elapsed().as_secs();
            turn.wait_for(tokio::time::sleep(answer)).await;
            sent
        };
        join_all((0..10).map(|_| list())).await
    }

    #[tokio::test(start_paused = true)]
    async fn three_lists_load_at_once_and_a_silent_one_gives_up_its_place() {
        assert_eq!(
            starts(Duration::from_secs(1)).await,
            [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]
        );
        assert_eq!(
            starts(Duration::from_secs(3600)).await,
            [0, 0, 0, 2, 2, 2, 4, 4, 4, 6]
        );
    }
}
