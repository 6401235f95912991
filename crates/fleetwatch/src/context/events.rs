//! Kubernetes Events: sent in the background, with repeats folded into a series.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Cause, Cluster, Kind,
    client::{ApiRequest, Verb},
    lease::Term,
    object::Record,
    util::{digest::digest, log_limit::log_limited, ordered::OrderedMap},
};

const MAX_UNSENT: u32 = 4096;
const MAX_SERIES: usize = 4096;
const CLOSE_AFTER: Duration = Duration::from_secs(6 * 60);
const REFRESH_AFTER: Duration = Duration::from_secs(30 * 60);

/// A Kubernetes Event, for [`Context::publish`](crate::Context::publish).
#[derive(Clone, Debug)]
#[must_use]
pub struct Event {
    type_: &'static str,
    reason: String,
    action: String,
    note: String,
}

impl Event {
    /// An Event of type `Normal`. The reason is a short word in UpperCamelCase, the note is for people.
    pub fn normal(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self {
            type_: "Normal",
            reason: reason.into(),
            action: "Reconcile".into(),
            note: note.into(),
        }
    }

    /// An Event of type `Warning`.
    pub fn warning(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self {
            type_: "Warning",
            ..Self::normal(reason, note)
        }
    }

    /// What the controller was doing. The default is `Reconcile`.
    pub fn action(self, action: impl Into<String>) -> Self {
        Self {
            action: action.into(),
            ..self
        }
    }
}

#[derive(Clone, Copy)]
struct Occurrences {
    count: u32,
    last: Timestamp,
    /// The count when it last followed another note of its reason. That is sent soon, or the other would
    /// pass for the latest.
    returned_at: u32,
}

#[derive(Default)]
struct Open {
    series: OrderedMap<u64, watch::Sender<Occurrences>>,
    /// For each object and reason, the series that occurred last.
    latest: HashMap<u64, u64>,
}

pub(crate) struct Recorder {
    instance: String,
    open: Mutex<Open>,
    unsent: Arc<Semaphore>,
}

impl Recorder {
    pub fn new(program: &str) -> Self {
        let instance = std::env::var("HOSTNAME")
            .ok()
            .filter(|host| !host.is_empty())
            .unwrap_or(program.into());
        Self {
            instance,
            open: Mutex::default(),
            unsent: Arc::new(Semaphore::new(MAX_UNSENT as usize)),
        }
    }

    pub fn publish(
        &self,
        cluster: &Cluster,
        (reporter, term): (&str, Term),
        about: &Record,
        event: &Event,
    ) {
        let subject = digest((
            cluster.name(),
            about.uid(),
            reporter,
            term.began(),
            event.type_,
            &event.reason,
            &event.action,
        ));
        let (id, now) = (digest((subject, &event.note)), cluster.client().env.now());
        let Open { series, latest } = &mut *self.open.lock();
        if let Some(open) = series.get(&id).filter(|open| !open.is_closed()) {
            let returns = latest.insert(subject, id) != Some(id);
            return open.send_modify(|seen| {
                (seen.count, seen.last) = (seen.count.saturating_add(1), now);
                if returns {
                    seen.returned_at = seen.count;
                }
            });
        }
        let Ok(unsent) = self.unsent.clone().try_acquire_owned() else {
            return tracing::debug!(object = %about.reference(), "too many Events are waiting; dropped one");
        };
        if series.len() >= MAX_SERIES
            && let Some(any) = series.keys().next().copied()
        {
            series.swap_remove(&any);
        }
        let (sender, occurrences) = watch::channel(Occurrences {
            count: 1,
            last: now,
            returned_at: 0,
        });
        latest.insert(subject, id);
        series.insert(id, sender);
        let body = self.body(
            reporter,
            about,
            event,
            cluster.client().env.random().u64(..),
            now,
        );
        let series = Series {
            cluster: cluster.clone(),
            term,
            body,
        };
        cluster.tasks().spawn(series.run(occurrences, unsent));
    }

    fn body(
        &self,
        reporter: &str,
        about: &Record,
        event: &Event,
        suffix: u64,
        now: Timestamp,
    ) -> Value {
        let cut = |text: &str, bytes: usize| text[..text.floor_char_boundary(bytes)].to_owned();
        // Names such as `system:foo` are legal for some kinds, but not for an Event.
        let stem = about
            .name()
            .to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let stem = format!("{}.{:016x}", cut(&stem, 200).trim_matches('-'), suffix);
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": stem.trim_start_matches('.'), "namespace": about.namespace().unwrap_or("default")},
            "eventTime": MicroTime(now),
            "type": event.type_,
            "reason": cut(&event.reason, 128),
            "action": cut(&event.action, 128),
            "note": cut(&event.note, 1024),
            "reportingController": reporter,
            "reportingInstance": cut(&self.instance, 128),
            "regarding": {
                "apiVersion": about.origin.kind.api_version(),
                "kind": about.origin.kind.name(),
                "namespace": about.namespace(),
                "name": about.name(),
                "uid": about.uid(),
            },
        })
    }

    pub fn forget_closed_series(&self) {
        let Open { series, latest } = &mut *self.open.lock();
        series.retain(|_, open| !open.is_closed());
        latest.retain(|_, id| series.contains_key(id));
    }

    /// Waits until every Event has been sent once.
    pub async fn flush(&self) {
        drop(self.unsent.acquire_many(MAX_UNSENT).await);
    }
}

struct Series {
    cluster: Cluster,
    term: Term,
    body: Value,
}

impl Series {
    /// Creates the Event, patches it on its second occurrence, and from then on mostly counts.
    async fn run(
        mut self,
        mut occurrences: watch::Receiver<Occurrences>,
        unsent: OwnedSemaphorePermit,
    ) {
        self.send(Verb::Create, &self.body).await;
        drop(unsent);
        let (mut sent, mut sent_at, mut returns_pause) =
            (1, Instant::now(), Duration::from_secs(1));
        loop {
            let open = matches!(
                timeout(CLOSE_AFTER, occurrences.changed()).await,
                Ok(Ok(()))
            );
            if sent > 1 && occurrences.borrow().returned_at > sent {
                // Two notes that take turns in every run must not cost a request each.
                sleep_until(sent_at + returns_pause).await;
                returns_pause = (returns_pause * 2).min(CLOSE_AFTER);
            }
            let Occurrences {
                count,
                last,
                returned_at,
            } = *occurrences.borrow_and_update();
            let is_due =
                sent == 1 || returned_at > sent || !open || sent_at.elapsed() >= REFRESH_AFTER;
            if count > sent && is_due {
                self.body["series"] = json!({"count": count.min(i32::MAX as u32), "lastObservedTime": MicroTime(last)});
                if self
                    .send(Verb::Patch, &json!({"series": self.body["series"]}))
                    .await
                    == Some(Cause::Gone)
                {
                    self.send(Verb::Create, &self.body).await;
                }
                (sent, sent_at) = (count, Instant::now());
            }
            if !open {
                return;
            }
        }
    }

    /// Returns the cause of a failure, which concerns no run.
    async fn send(&self, verb: Verb, body: &Value) -> Option<Cause> {
        let (client, metadata) = (self.cluster.client(), &self.body["metadata"]);
        let kind = Kind::of::<k8s_openapi::api::events::v1::Event>();
        let call = ApiRequest::new(
            verb,
            &kind,
            metadata["namespace"].as_str(),
            metadata["name"].as_str(),
        )
        .body(body);
        let _turn = client.background_calls.acquire().await;
        let fence = || self.term.check().and_then(|()| self.cluster.term().check());
        let error = client.call(&call, &fence).await.err()?;
        if !matches!(error.cause(), Cause::Gone | Cause::NotOwner)
            && client.is_news(("event", error.cause()))
        {
            log_limited!(client.env.log, WARN, "events", &error, error);
        }
        Some(error.cause())
    }
}
