//! Queues and keys, as each controller's dispatcher has them at the moment of asking.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    History, dependencies,
    history::MAX_ERROR,
    listing::{Listing, Params, Totals},
    shorten,
    site::Refusal,
};
use crate::{
    ClusterName, Key, Kind, ObjectName,
    controller::{
        dispatcher::handle::ControllerHandle,
        view::{DispatcherView, KeyView},
    },
    scheduler::queue::Activity,
};

const STATES: &[&str] = &[
    "failing",
    "slowed",
    "running",
    "waiting",
    "queued",
    "scheduled",
    "idle",
];
const MAX_WAITS: usize = 5;

fn state_of(key: &KeyView) -> &'static str {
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

struct Row {
    controller: Arc<str>,
    kind: Option<Kind>,
    key: Key,
    state: &'static str,
    error: Option<String>,
    due_in: Option<Duration>,
}

impl Row {
    fn new(view: &DispatcherView, key: &KeyView) -> Self {
        Self {
            controller: view.controller().clone(),
            kind: view.kind().cloned(),
            key: key.key.clone(),
            state: state_of(key),
            error: key.error().map(|error| shorten(error, MAX_ERROR)),
            due_in: key.due_in(),
        }
    }

    fn show(self) -> Value {
        json!({
            "controller": self.controller,
            "cluster": self.key.cluster.as_str(),
            "object": self.key.object().map(ObjectName::path),
            "kind": self.kind.as_ref().map(Kind::name),
            "state": self.state,
            "error": self.error,
            "dueSeconds": self.due_in.map(|due| due.as_secs_f64()),
        })
    }
}

/// What each controller that is still running makes of `look`.
async fn ask_all<T: Send + 'static>(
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
        let waits = status.waiting.iter().take(MAX_WAITS).map(|wait| {
            let error = wait.error.as_ref().map(ToString::to_string);
            json!({"cluster": wait.cluster.as_str(), "source": wait.source, "error": error})
        });
        Some(json!({
            "name": status.name,
            "kind": kind.as_ref().map(Kind::name),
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
    let (mut totals, mut rows) = (listing.totals(), Vec::new());
    for (counts, part) in parts.await {
        totals.add(&counts);
        rows.extend(part);
    }
    let page = listing.cut(rows, |(a, one), (b, other)| {
        (a, &one.controller, &one.key).cmp(&(b, &other.controller, &other.key))
    });
    Ok(listing.answer(&totals, page.into_iter().map(|(_, row)| row.show())))
}

/// This holds up the dispatcher, so it copies only the keys that can be on the page.
fn search(
    view: &DispatcherView,
    cluster: Option<&ClusterName>,
    listing: &Listing,
) -> (Totals, Vec<(usize, Row)>) {
    let mut totals = listing.totals();
    let matching = view.keys().filter(|key| {
        let Key {
            cluster: its,
            object,
        } = key.key;
        let object = object.as_ref().map_or("", ObjectName::path);
        cluster.is_none_or(|cluster| cluster == its)
            && listing.finds(&[
                object,
                its.as_str(),
                view.controller(),
                key.error().unwrap_or_default(),
            ])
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
    let found = ask_all(controllers, move |view| {
        let key = view.key(&wanted).filter(|_| *view.controller() == name)?;
        Some((
            Row::new(view, &key),
            dependencies::page(&listing, key.dependencies()),
        ))
    });
    let (found, runs) = (found.await.pop(), history.of_key(&controller, &key));
    let (row, dependencies) = match found {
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
            },
            nothing,
        ),
    };
    Ok(json!({"key": row.show(), "dependencies": dependencies, "runs": runs}))
}
