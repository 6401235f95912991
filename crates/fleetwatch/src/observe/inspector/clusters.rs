//! The lists of members and of informers.

use serde_json::{Value, json};

use super::{listing::Params, site::Refusal};
use crate::{Cause, Cluster, Error, InformerStatus, MemberStatus, context::runtime::Runtime};

const MEMBER_STATES: &[&str] = &[
    "failing",
    "stale",
    "connecting",
    "loading",
    "healthy",
    "elsewhere",
];
const INFORMER_STATES: &[&str] = &["failing", "stale", "loading", "synced", "absent"];

fn informer_state(informer: &InformerStatus) -> &'static str {
    match (informer.synced, &informer.error, informer.stale_for) {
        (_, Some(error), _) if error.cause() == Cause::NotServed => "absent",
        (false, Some(_), _) => "failing",
        (false, None, _) => "loading",
        (true, None, None) => "synced",
        (true, ..) => "stale",
    }
}

fn member_state(member: &MemberStatus) -> &'static str {
    let has = |state: &&str| {
        member
            .informers
            .iter()
            .any(|informer| informer_state(informer) == *state)
    };
    match (&member.error, member.connected) {
        (Some(_), _) => "failing",
        (None, false) => "connecting",
        (None, true) => ["failing", "stale", "loading"]
            .into_iter()
            .find(has)
            .unwrap_or("healthy"),
    }
}

/// A kind that is not served may be optional. If it is not, the keys that need it fail.
fn problem(member: &MemberStatus) -> Option<&Error> {
    let mut errors = member.informers.iter().filter_map(|it| it.error.as_ref());
    member
        .error
        .as_ref()
        .or_else(|| errors.find(|error| error.cause() != Cause::NotServed))
}

fn text(error: Option<&Error>) -> Option<String> {
    error.map(ToString::to_string)
}

fn sizes<'a>(informers: impl Iterator<Item = &'a InformerStatus>) -> (usize, usize) {
    informers.fold((0, 0), |(objects, bytes), informer| {
        (objects + informer.objects, bytes + informer.bytes)
    })
}

/// This replica knows only their names.
fn of_other_replicas(runtime: &Runtime) -> impl Iterator<Item = MemberStatus> {
    runtime
        .fleet
        .all()
        .into_iter()
        .flatten()
        .filter_map(|(name, cluster)| {
            let is_elsewhere = cluster.is_err_and(|error| error.cause() == Cause::NotOwner);
            is_elsewhere.then(|| MemberStatus {
                name: name.clone(),
                labels: runtime
                    .fleet
                    .labelled(&name)
                    .map(|it| it.labels().clone())
                    .unwrap_or_default(),
                connected: false,
                error: None,
                informers: Vec::new(),
            })
        })
}

pub(super) fn members(runtime: &Runtime, mut params: Params) -> Result<Value, Refusal> {
    let (wanted, listing) = (params.cluster(), params.into_listing(MEMBER_STATES)?);
    let own = runtime
        .fleet
        .members()
        .into_iter()
        .map(|member| (member_state(&member), member));
    let all = own.chain(of_other_replicas(runtime).map(|member| ("elsewhere", member)));
    let found = all.filter(|(state, it)| {
        let labels: Vec<_> = it
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let problem = text(problem(it)).unwrap_or_default();
        wanted.as_ref().is_none_or(|wanted| *wanted == it.name)
            && listing.finds(&[it.name.as_str(), state, &problem, &labels.join(" ")])
    });
    Ok(listing.page(found, |state, member| {
        let (objects, bytes) = sizes(member.informers.iter());
        let stalest = member
            .informers
            .iter()
            .filter_map(|informer| informer.stale_for)
            .max();
        json!({
            "name": member.name.as_str(),
            "state": state,
            "labels": member.labels,
            "connected": member.connected,
            "error": text(problem(&member)),
            "informers": member.informers.len(),
            "objects": objects,
            "bytes": bytes,
            "staleSeconds": stalest.map(|stale| stale.as_secs_f64()),
        })
    }))
}

pub(super) fn informers(runtime: &Runtime, mut params: Params) -> Result<Value, Refusal> {
    let (wanted, listing) = (params.cluster(), params.into_listing(INFORMER_STATES)?);
    let mut clusters = runtime.clusters();
    clusters.retain(|cluster| {
        wanted
            .as_ref()
            .is_none_or(|wanted| wanted == cluster.name())
    });
    let found = clusters
        .iter()
        .flat_map(Cluster::informers)
        .filter(|informer| {
            let InformerStatus {
                cluster,
                kind,
                scope,
                error,
                ..
            } = informer;
            let error = text(error.as_ref()).unwrap_or_default();
            listing.finds(&[
                &cluster.to_string(),
                kind.name(),
                kind.api_version(),
                scope,
                &error,
                informer_state(informer),
            ])
        });
    Ok(listing.page(
        found.map(|informer| (informer_state(&informer), informer)),
        |_, informer| show_informer(&informer),
    ))
}

pub(super) fn show_informer(informer: &InformerStatus) -> Value {
    json!({
        "cluster": informer.cluster.as_str(),
        "kind": informer.kind.name(),
        "apiVersion": informer.kind.api_version(),
        "scope": informer.scope,
        "state": informer_state(informer),
        "error": text(informer.error.as_ref()),
        "staleSeconds": informer.stale_for.map(|stale| stale.as_secs_f64()),
        "objects": informer.objects,
        "bytes": informer.bytes,
        "lists": informer.lists,
        "dependents": informer.dependents,
    })
}

/// The sums over members, and over informers.
pub(super) fn totals(runtime: &Runtime) -> (Value, Value) {
    let (members, home) = (runtime.fleet.members(), runtime.home.informers());
    let informers = || {
        home.iter()
            .chain(members.iter().flat_map(|member| &member.informers))
    };
    let is_trouble = |state: &&str| matches!(*state, "failing" | "stale");
    let (objects, bytes) = sizes(informers());
    let elsewhere = of_other_replicas(runtime).count();
    let provider_errors = runtime.fleet.provider_errors();
    let members_total = json!({
        "total": members.len() + elsewhere,
        "elsewhere": elsewhere,
        "troubled": members.iter().map(member_state).filter(is_trouble).count(),
        "providerErrors": provider_errors.iter().map(ToString::to_string).collect::<Value>(),
    });
    let informers_total = json!({
        "total": informers().count(),
        "troubled": informers().map(informer_state).filter(is_trouble).count(),
        "objects": objects,
        "bytes": bytes,
    });
    (members_total, informers_total)
}
