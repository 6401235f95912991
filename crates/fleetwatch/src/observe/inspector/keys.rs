//! Queues and keys, as each controller's dispatcher has them at the moment of asking.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    History, dependencies,
    history::MAX_ERROR,
    key_in_words,
    listing::{Listing, Params, Totals},
    shorten,
    site::Refusal,
};
use crate::{
    Cause, ClusterName, Key, Kind, ObjectName, Wait,
    controller::{
        dispatcher::handle::ControllerHandle,
        view::{DispatcherView, KeyView},
    },
    scheduler::queue::Activity,
};

pub(super) const STATES: &[&str] = &[
    "failing",
    "slowed",
    "running",
    "waiting",
    "queued",
    "scheduled",
    "idle",
];
const MAX_WAITS: usize = 5;

pub(super) fn state_of(key: &KeyView) -> &'static str {
    match key.activity() {
        _ if key.error().is_some() => "failing",
        _ if key.is_slowed() => "slowed",
        Activity::Working => "running",
        Activity::Parked => "waiting",
        Activity::Queued => "queued",
        Activity::Scheduled => "scheduled",
        Activity::Idle => "idle",
    }
}

pub(super) struct Row {
    controller: Arc<str>,
    kind: Option<Kind>,
    key: Key,
    state: &'static str,
    error: Option<String>,
    due_in: Option<Duration>,
    /// Further members of its JSON.
    pub more: Vec<(&'static str, Value)>,
}

impl Row {
    pub fn new(view: &DispatcherView, key: &KeyView) -> Self {
        Self {
            controller: view.controller().clone(),
            kind: view.kind().cloned(),
            key: key.key.clone(),
            state: state_of(key),
            error: key.error().map(|error| shorten(error, MAX_ERROR)),
            due_in: key.due_in(),
            more: Vec::new(),
        }
    }

    fn show(self) -> Value {
        let mut row = json!({
            "controller": self.controller,
            "cluster": self.key.cluster.as_str(),
            "object": self.key.object().map(ObjectName::path),
            "kind": self.kind.as_ref().map(Kind::name),
            "state": self.state,
            "error": self.error,
            "dueSeconds": self.due_in.map(|due| due.as_secs_f64()),
        });
        for (name, value) in self.more {
            row[name] = value;
        }
        row
    }
}

/// What each controller that is still running makes of `look`.
pub(super) async fn ask_all<T: Send + 'static>(
    controllers: &[ControllerHandle],
    look: impl Fn(&DispatcherView) -> Option<T> + Clone + Send + 'static,
) -> Vec<T> {
    let answers = join_all(
        controllers
            .iter()
            .map(|controller| controller.look(look.clone())),
    )
    .await;
    answers.into_iter().flatten().flatten().collect()
}

pub(super) async fn queues(controllers: &[ControllerHandle]) -> Value {
    let queue = async |controller: &ControllerHandle| {
        let status = controller.status().await?;
        let (kind, workers) = controller
            .look(|view| (view.kind().cloned(), view.workers()))
            .await?;
        let is_absent = |wait: &Wait| {
            controller.spec.optional
                && wait
                    .error
                    .as_ref()
                    .is_some_and(|it| it.cause() == Cause::NotServed)
        };
        let waits = status.waiting.iter().take(MAX_WAITS).map(|wait| {
            let error = wait.error.as_ref().map(ToString::to_string);
            json!({"cluster": wait.cluster.as_str(), "source": wait.source, "error": error, "absent": is_absent(wait)})
        });
        // A member that has not started is that member's trouble.
        let mut at_home = status
            .waiting
            .iter()
            .filter(|wait| wait.cluster.is_home())
            .peekable();
        let state = match at_home.peek().is_some() {
            true if at_home.any(is_absent) => "absent",
            true => "starting",
            false if !status.failing.is_empty() => "failing",
            false if status.queued + status.running > 0 => "working",
            false => "at rest",
        };
        Some(json!({
            "name": status.name,
            "kind": kind.as_ref().map(Kind::name),
            "state": state,
            "workers": workers,
            "keys": status.keys,
            "queued": status.queued,
            "running": status.running,
            "failing": status.failing.len(),
            "slowed": status.slowed.len(),
            "runs": status.runs,
            "dependencies": status.dependencies,
            "waits": waits.collect::<Value>(),
            "waitsTotal": status.waiting.len(),
        }))
    };
    let mut queues = Vec::new();
    for controller in controllers {
        queues.extend(queue(controller).await);
    }
    queues.into()
}

pub(super) async fn list(
    controllers: &[ControllerHandle],
    mut params: Params,
) -> Result<Value, Refusal> {
    let (controller, cluster) = (params.take("controller"), params.cluster());
    let listing = params.into_listing(STATES)?;
    let asked = listing.clone();
    let parts = ask_all(controllers, move |view| {
        let is_wanted = controller
            .as_deref()
            .is_none_or(|name| *name == **view.controller());
        is_wanted.then(|| search(view, cluster.as_ref(), &asked))
    });
    Ok(merge(&listing, parts.await))
}

/// One page out of what each controller has found, each row with the rank of its state.
pub(super) fn merge(listing: &Listing, parts: Vec<(Totals, Vec<(usize, Row)>)>) -> Value {
    let (mut totals, mut rows) = (listing.totals(), Vec::new());
    for (counts, part) in parts {
        totals.add(&counts);
        rows.extend(part);
    }
    let page = listing.cut(rows, |(a, one), (b, other)| {
        (a, &one.controller, &one.key).cmp(&(b, &other.controller, &other.key))
    });
    listing.answer(&totals, page.into_iter().map(|(_, row)| row.show()))
}

/// Searches all that the page shows of a key, and `more`.
pub(super) fn is_found(
    listing: &Listing,
    view: &DispatcherView,
    key: &KeyView,
    more: &str,
) -> bool {
    listing.finds_all()
        || listing.finds(&[
            &key_in_words(key.key),
            view.controller(),
            view.kind().map_or("", Kind::name),
            key.error().unwrap_or_default(),
            state_of(key),
            more,
        ])
}

/// This holds up the dispatcher, so it copies only the keys that can be on the page.
fn search(
    view: &DispatcherView,
    cluster: Option<&ClusterName>,
    listing: &Listing,
) -> (Totals, Vec<(usize, Row)>) {
    let mut totals = listing.totals();
    let matching = view.keys().filter(|key| {
        cluster.is_none_or(|cluster| *cluster == key.key.cluster)
            && is_found(listing, view, key, "")
    });
    let mut found: Vec<_> = matching
        .filter_map(|key| Some((listing.count(&mut totals, state_of(&key))?, key)))
        .collect();
    listing.trim(&mut found, |(a, one), (b, other)| {
        (a, one.key).cmp(&(b, other.key))
    });
    (
        totals,
        found
            .iter()
            .map(|(rank, key)| (*rank, Row::new(view, key)))
            .collect(),
    )
}

/// One key with its runs. The list parameters apply to its dependencies.
pub(super) async fn one(
    controllers: &[ControllerHandle],
    history: &History,
    mut params: Params,
) -> Result<Value, Refusal> {
    let unnamed =
        || Refusal::bad_request("name a controller, and the key's cluster or object".into());
    let controller: Arc<str> = params.take("controller").ok_or_else(unnamed)?.into();
    let key = Key {
        cluster: params.cluster().unwrap_or_else(ClusterName::home),
        object: params
            .take("object")
            .map(|path| ObjectName::from_path(&path)),
    };
    let listing = params.into_listing(dependencies::ROLES)?;
    let nothing = listing.answer(&listing.totals(), []);
    let (name, wanted) = (controller.clone(), key.clone());
    let (runs, woken_through) = history.of_key(&controller, &key);
    let found = ask_all(controllers, move |view| {
        let key = view.key(&wanted).filter(|_| *view.controller() == name)?;
        Some((
            Row::new(view, &key),
            dependencies::page(&listing, key.dependencies(), &woken_through),
        ))
    });
    let (row, dependencies) = match found.await.pop() {
        Some(found) => found,
        None if runs.is_empty() => {
            let problem =
                format!("controller {controller:?} has no key {key}, and no run of it is kept");
            return Err(Refusal(StatusCode::NOT_FOUND, problem));
        }
        None => (
            Row {
                controller,
                kind: None,
                key,
                state: "gone",
                error: None,
                due_in: None,
                more: Vec::new(),
            },
            nothing,
        ),
    };
    Ok(json!({"key": row.show(), "dependencies": dependencies, "runs": runs}))
}
