//! One informer, and the keys that depend on it.

use foldhash::HashMap;
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    clusters,
    dependencies::{InformerName, distinct, summaries},
    keys::{self, Row},
    listing::Params,
    site::Refusal,
};
use crate::{
    ClusterName, InformerStatus,
    context::runtime::Runtime,
    controller::{dispatcher::handle::ControllerHandle, view::DispatcherView},
    scheduler::tracker::Dependency,
};

const MAX_DEPENDENCIES_OF_KEY: usize = 4;

/// The list parameters apply to its keys.
pub(super) async fn informer(
    runtime: &Runtime,
    controllers: &[ControllerHandle],
    mut params: Params,
) -> Result<Value, Refusal> {
    let informer = find(runtime, &mut params)?;
    let listing = params.into_listing(keys::STATES)?;
    let (asked, wanted) = (listing.clone(), informer.clone());
    let search = move |view: &DispatcherView| {
        let (mut totals, mut serves, mut found) =
            (asked.totals(), server_test(&wanted), Vec::new());
        for key in view.keys() {
            if !key.dependencies().any(|it| serves(&it)) {
                continue;
            }
            let is_found = asked.finds_all() || {
                let served = distinct(key.dependencies().filter(&mut serves));
                let words: Vec<_> = served.iter().map(|(it, _)| it.words()).collect();
                keys::is_found(&asked, view, &key, &words.join(" "))
            };
            if let Some(rank) = is_found
                .then(|| asked.count(&mut totals, keys::state_of(&key)))
                .flatten()
            {
                found.push((rank, key));
            }
        }
        asked.trim(&mut found, |(a, one), (b, other)| {
            (a, one.key).cmp(&(b, other.key))
        });
        let rows = found.iter().map(|(rank, key)| {
            let served = distinct(key.dependencies().filter(&mut serves));
            let first: Vec<_> = served
                .iter()
                .take(MAX_DEPENDENCIES_OF_KEY)
                .map(|(it, _)| it)
                .collect();
            let mut row = Row::new(view, key);
            row.more = vec![
                ("dependencies", json!(first)),
                ("dependenciesTotal", served.len().into()),
            ];
            (*rank, row)
        });
        Some((totals, rows.collect()))
    };
    let keys = keys::merge(&listing, keys::ask_all(controllers, search).await);
    Ok(json!({"informer": clusters::show_informer(&informer), "keys": keys}))
}

fn find(runtime: &Runtime, params: &mut Params) -> Result<InformerStatus, Refusal> {
    let cluster = params.cluster().unwrap_or_else(ClusterName::home);
    let [Some(kind), Some(version), Some(scope)] =
        ["kind", "apiVersion", "scope"].map(|name| params.take(name))
    else {
        return Err(Refusal::bad_request(
            "name the informer's kind, apiVersion and scope".into(),
        ));
    };
    let informers = runtime
        .cluster(&cluster)
        .map(|it| it.informers())
        .unwrap_or_default();
    let is_it = |it: &InformerStatus| {
        it.kind.name() == kind && it.kind.api_version() == version && it.scope == scope
    };
    informers.into_iter().find(is_it).ok_or_else(|| {
        let problem = format!("{cluster} has no informer of {kind} for {scope}; it may have stopped, or merged into a wider one");
        Refusal(StatusCode::NOT_FOUND, problem)
    })
}

/// Tells whether the informer serves a dependency. Many keys share a derived value, so those answers are kept.
fn server_test(informer: &InformerStatus) -> impl FnMut(&Dependency) -> bool {
    let name = InformerName::new(&informer.cluster, &informer.kind, informer.scope.clone());
    let mut known = HashMap::default();
    move |dependency| {
        let ask = || {
            summaries(dependency, usize::MAX)
                .iter()
                .flat_map(InformerName::serving)
                .any(|it| it == name)
        };
        match dependency {
            Dependency::Objects(it) if !it.is_on(&informer.cluster, &informer.kind) => false,
            Dependency::Derived(value) => *known.entry(value.identity()).or_insert_with(ask),
            _ => ask(),
        }
    }
}
