//! A standing subscription whose reads and notices are checked against a full scan of its informer.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    query::{Query, Seen},
    server::{Objects, PLACES, Place},
    stage::Stage,
};
use crate::{
    cache::{Notice, ReadState, Role, Selection, Subscription, Watcher},
    object::Record,
};

/// The old and the new record of each change.
#[derive(Default)]
struct Notices(Mutex<Vec<[Option<Arc<Record>>; 2]>>);

impl Watcher for Notices {
    fn notify(&self, notice: Notice<'_>) {
        if let Notice::Changed { old, new, .. } = notice {
            self.0.lock().push([old.cloned(), new.cloned()]);
        }
    }
}

pub struct Observer {
    query: Query,
    role: Role,
    subscription: Subscription,
    notices: Arc<Notices>,
    /// What the notices add up to. A reader, unlike a stream, is not told of the first load.
    told: Option<[Option<Seen>; PLACES]>,
    last_scan: Option<Objects>,
    /// The oldest version that each object may still be seen at.
    oldest_allowed: [u64; PLACES],
}

impl Observer {
    pub fn new(query: Query, role: Role, stage: &Stage) -> Self {
        let notices = Arc::new(Notices::default());
        let subscription = stage
            .cache
            .subscribe(query.interest(role), &(notices.clone() as _));
        let told = role.streams().then(Default::default);
        Self {
            query,
            role,
            subscription,
            notices,
            told,
            last_scan: None,
            oldest_allowed: [0; PLACES],
        }
    }

    fn read(&self, selection: Option<&Selection>, stage: &Stage) -> Option<Objects> {
        let ReadState::Ready(found) = self.subscription.read(selection, None) else {
            return None;
        };
        Some(
            stage
                .server
                .states_of(found.iter().map(|found| &found.record)),
        )
    }

    pub fn check(&mut self, stage: &Stage) {
        let query = self.query;
        let notices = std::mem::take(&mut *self.notices.0.lock());
        let scan = self.read(Some(&Selection::default()), stage);
        if notices.is_empty() && scan == self.last_scan {
            return;
        }
        for notice in notices {
            let [old, new] =
                notice.map(|record| record.map(|record| stage.server.state_of(&record)));
            let place = old.or(new).expect("a change has an object").place;
            assert_ne!(
                query.sees(old),
                query.sees(new),
                "{query:?} was woken for nothing"
            );
            if let Some(told) = &mut self.told {
                assert_eq!(
                    told[place.0],
                    query.sees(old),
                    "{query:?} was told of a change from another state"
                );
                told[place.0] = query.sees(new);
            }
        }
        let expected = query.sees_all(&scan.unwrap_or_default());
        assert_eq!(
            self.told.unwrap_or(expected),
            expected,
            "{query:?} was not woken as a full scan says"
        );
        self.told = (scan.is_some() || self.role.streams()).then_some(expected);

        let selected =
            scan.map(|scan| scan.map(|state| state.filter(|_| query.sees(state).is_some())));
        assert_eq!(
            self.read(None, stage),
            selected,
            "{query:?} finds other objects than a full scan"
        );
        if stage.server.restores == 0 {
            self.check_order(&scan.unwrap_or_default());
        }
        self.last_scan = scan;
    }

    fn check_order(&mut self, scan: &Objects) {
        for place in Place::all().filter(|place| self.query.may_include(*place)) {
            let oldest = &mut self.oldest_allowed[place.0];
            match (self.last_scan.and_then(|last| last[place.0]), scan[place.0]) {
                (_, Some(state)) => {
                    assert!(
                        state.version >= *oldest,
                        "{:?} went back to {state:?}",
                        self.query
                    );
                    *oldest = state.version;
                }
                (Some(gone), None) => *oldest = gone.version + 1,
                (None, None) => {}
            }
        }
    }
}
