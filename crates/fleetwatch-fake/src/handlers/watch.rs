//! Watches: the events, the bookmarks and the timeout.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use serde_json::json;
use tokio::{
    runtime::Handle,
    sync::mpsc,
    time::{Instant, Sleep, sleep_until},
};

use super::{
    Input, Renderer, Reply,
    list::{Filter, parse_version},
    respond, respond_bytes,
};
use crate::{
    Body,
    cluster::Cluster,
    json::{Json, to_bytes},
    request::{Call, Form},
    status::Status,
    store::{Change, Stored},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// How long before the timeout the last bookmark comes.
const LAST_BOOKMARK: Duration = Duration::from_secs(2);

pub(crate) struct Watch {
    filter: Filter,
    renderer: Renderer,
    /// The initial events, or those from the history.
    backlog: VecDeque<Bytes>,
    changes: mpsc::UnboundedReceiver<Arc<Change>>,
    /// Changes up to this revision are skipped. It is ahead of the server's after a restore.
    after: u64,
    revision: Arc<AtomicU64>,
    deadline: Instant,
    next_bookmark: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Cluster {
    pub(super) fn watch(&mut self, call: &Call, input: &Input, mut renderer: Renderer) -> Reply {
        renderer.is_raw = true;
        let (query, collection) = (&input.query, &call.resource.collection);
        let filter = Filter::new(call, query, true)?;
        let version = parse_version(query.text("resourceVersion"))?;
        let seconds = query
            .number("timeoutSeconds")?
            .filter(|seconds| *seconds > 0);
        let timeout = seconds.map_or(DEFAULT_TIMEOUT, |it| {
            Duration::from_secs(it.min(i32::MAX.into()) as u64)
        });
        let (asks_initial, has_bookmarks) = (
            query.flag("sendInitialEvents"),
            query.flag("allowWatchBookmarks") == Some(true),
        );
        let (sends_initial, current, oldest) = (
            asks_initial.unwrap_or(version == 0),
            self.store.revision(),
            self.store.oldest(collection),
        );
        if renderer.form == Form::MetadataList {
            return Ok(respond_bytes(200, ""));
        }
        if sends_initial && version > current {
            return Ok(failed(&Status::too_large_version(version, current)));
        }
        if !sends_initial && (1..oldest).contains(&version) {
            return Ok(failed(&Status::expired(format!(
                "too old resource version: {version} ({oldest})"
            ))));
        }
        let now = Instant::now();
        let mut watch = Watch {
            filter,
            renderer,
            backlog: VecDeque::new(),
            changes: self.store.watch(collection),
            after: version,
            revision: self.store.shared_revision(),
            deadline: now + timeout,
            next_bookmark: None,
            timer: None,
        };
        if has_bookmarks {
            watch.plan_bookmark(now);
        }
        if sends_initial {
            let selected = self
                .store
                .list(collection, &call.namespace)
                .filter(|(_, stored)| watch.filter.matches(stored));
            watch.backlog = selected
                .map(|(_, stored)| line("ADDED", &watch.renderer.object(stored)))
                .collect();
            if has_bookmarks && asks_initial.is_some() {
                watch.backlog.push_back(watch.bookmark(current, true));
            }
        } else if version > 0 {
            let missed = self.store.changes_after(collection, version);
            watch.backlog = missed.filter_map(|change| watch.event(change)).collect();
        }
        Ok(respond(200, "application/json", Body::watch(watch)))
    }
}

impl Watch {
    pub fn poll_line(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if let Some(line) = self.backlog.pop_front() {
            return Poll::Ready(Some(line));
        }
        loop {
            // Read first, so that a bookmark is never ahead of an event that is still queued.
            let revision = self.revision.load(Ordering::SeqCst);
            match self.changes.poll_recv(cx) {
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Ready(Some(change)) => {
                    match (self.event(&change), crate::webhooks::conversion_failure()) {
                        (_, Err(status)) => {
                            self.changes = mpsc::unbounded_channel().1;
                            return Poll::Ready(Some(line("ERROR", &to_bytes(&status.to_value()))));
                        }
                        (Some(line), _) => return Poll::Ready(Some(line)),
                        (None, _) => continue,
                    }
                }
                // tokio also makes a busy task wait.
                Poll::Pending if !self.changes.is_empty() || Handle::try_current().is_err() => {
                    return Poll::Pending;
                }
                Poll::Pending => {}
            }
            let due = self.next_bookmark.unwrap_or(self.deadline);
            ready!(
                self.timer
                    .get_or_insert_with(|| Box::pin(sleep_until(due)))
                    .as_mut()
                    .poll(cx)
            );
            self.timer = None;
            if self.next_bookmark.is_none() {
                self.changes.close();
                continue;
            }
            self.plan_bookmark(Instant::now());
            if revision >= self.after {
                return Poll::Ready(Some(self.bookmark(revision, false)));
            }
        }
    }

    fn plan_bookmark(&mut self, now: Instant) {
        let last = self
            .deadline
            .checked_sub(LAST_BOOKMARK)
            .filter(|last| *last > now);
        self.next_bookmark = last.map(|last| last.min(now + BOOKMARK_PERIOD));
    }

    fn bookmark(&self, revision: u64, ends_initial_events: bool) -> Bytes {
        let mut metadata = json!({ "resourceVersion": revision.to_string() });
        if ends_initial_events {
            metadata.set(
                "annotations",
                json!({ "k8s.io/initial-events-end": "true" }),
            );
        }
        line("BOOKMARK", &self.renderer.bookmark(metadata))
    }

    fn event(&self, change: &Change) -> Option<Bytes> {
        if change.revision <= self.after {
            return None;
        }
        let old = change.old.as_ref().filter(|it| self.filter.matches(it));
        Some(
            match (
                old,
                change.new.as_ref().filter(|it| self.filter.matches(it)),
            ) {
                (None, None) => return None,
                (None, Some(new)) => line("ADDED", &self.renderer.object(new)),
                (Some(_), Some(new)) => line("MODIFIED", &self.renderer.object(new)),
                (Some(old), None) => {
                    let mut last = old.value.clone();
                    last.set_meta("resourceVersion", change.revision.to_string());
                    line(
                        "DELETED",
                        &self.renderer.object(&Stored::new(last, old.form)),
                    )
                }
            },
        )
    }
}

fn line(kind: &str, object: &[u8]) -> Bytes {
    [
        br#"{"type":""#,
        kind.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ]
    .concat()
    .into()
}

/// A watch that fails has begun with 200.
fn failed(status: &Status) -> http::Response<Body> {
    respond_bytes(200, line("ERROR", &to_bytes(&status.to_value())))
}
