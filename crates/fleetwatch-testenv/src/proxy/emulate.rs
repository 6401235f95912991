//! Answers that this server cannot give, built from ones that it can: past states and streaming lists.

use std::io;

use futures::{StreamExt, stream};
use http::{
    HeaderValue, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION},
};
use serde_json::{Value, json};

use super::{
    Failure,
    exchange::{Body, Call, collect},
    fault::Answer,
    query::Query,
    watch::event_line,
};
use crate::{
    Result,
    error::Context,
    rest::{Rest, elements},
};

const VERSION: &str = "resourceVersion";
const VERSION_MATCH: &str = "resourceVersionMatch";

/// A consistent list of any kind carries etcd's revision.
pub(super) async fn current_revision(upstream: &Rest) -> Result<u64> {
    let list = upstream.get("/api/v1/namespaces?limit=1").await?;
    list["metadata"][VERSION]
        .as_str()
        .unwrap_or_default()
        .parse()
        .context("read the current revision")
}

fn demanded_version(query: &Query) -> Option<u64> {
    query.get(VERSION)?.parse().ok()
}

fn too_large() -> io::Result<Response<Body>> {
    Ok(Failure::resource_version_too_large().to_answer().into())
}

fn exactly(query: Query, revision: u64) -> Query {
    query
        .with(VERSION, &revision.to_string())
        .with(VERSION_MATCH, "Exact")
}

pub(super) async fn list_as_of(mut call: Call, revision: u64) -> io::Result<Response<Body>> {
    if demanded_version(&call.query) > Some(revision) {
        return too_large();
    }
    let is_later_page = call
        .query
        .get("continue")
        .is_some_and(|token| !token.is_empty());
    if !is_later_page && call.query.get(VERSION_MATCH) != Some("Exact") {
        call.query = exactly(call.query, revision);
    }
    call.send().await
}

/// The server has no get of a past state, so this lists one name.
pub(super) async fn get_as_of(mut call: Call, revision: u64) -> io::Result<Response<Body>> {
    let request = call.request.clone();
    // The caller's own get settles whether it may read; the list would need another permission.
    let present = call.clone().send().await?;
    let may_read = matches!(present.status(), StatusCode::OK | StatusCode::NOT_FOUND);
    let levels_below_collection = match request.subresource() {
        "" if may_read => 1,
        "status" if may_read => 2,
        _ => return Ok(present),
    };
    if demanded_version(&call.query) > Some(revision) {
        return too_large();
    }
    let collection = request
        .path()
        .trim_end_matches('/')
        .rsplitn(levels_below_collection + 1, '/')
        .last();
    call.path = collection.unwrap_or_default().to_owned();
    call.query = exactly(Query::default(), revision).with(
        "fieldSelector",
        &format!("metadata.name={}", request.name()),
    );
    let administrator =
        HeaderValue::try_from(format!("Bearer {}", call.upstream.endpoint.master_token));
    call.headers
        .insert(AUTHORIZATION, administrator.map_err(io::Error::other)?);

    Ok(match list(call).await? {
        Err(refusal) => refusal,
        Ok(list) => match typed_items(&list).next() {
            Some(object) => Answer::ok(object.to_string()).into(),
            None => {
                let (resource, name) = (request.resource(), request.name());
                let missing = Failure::new(404).message(&format!("{resource} {name:?} not found"));
                missing.object(resource, name).to_answer().into()
            }
        },
    })
}

pub(super) async fn streaming_list(mut call: Call) -> io::Result<Response<Body>> {
    call.query = call
        .query
        .without(&["sendInitialEvents", VERSION, VERSION_MATCH, "limit"]);
    let mut listing = call.clone();
    listing.query = listing
        .query
        .without(&["watch", "allowWatchBookmarks", "timeoutSeconds"]);
    let list = match list(listing).await? {
        Ok(list) => list,
        Err(refusal) => return Ok(refusal),
    };

    let version = list["metadata"][VERSION].as_str().unwrap_or_default();
    call.query = call.query.with(VERSION, version);
    call.headers.insert(ACCEPT, json_accept(&call, ""));
    let changes = call.send().await?;
    if !changes.status().is_success() {
        return Ok(changes);
    }
    let end = json!({
        "apiVersion": list["apiVersion"],
        "kind": item_kind(&list),
        "metadata": { VERSION: version, "annotations": { "k8s.io/initial-events-end": "true" } },
    });
    let mut initial: Vec<_> = typed_items(&list)
        .map(|object| Ok(event_line("ADDED", &object)))
        .collect();
    initial.push(Ok(event_line("BOOKMARK", &end)));
    Ok(changes.map(|changes| stream::iter(initial).chain(changes).boxed()))
}

/// The list, or the server's refusal to pass on.
async fn list(mut call: Call) -> io::Result<Result<Value, Response<Body>>> {
    call.headers.insert(ACCEPT, json_accept(&call, "List"));
    let response = call.send().await?;
    if !response.status().is_success() {
        return Ok(Err(response));
    }
    Ok(Ok(serde_json::from_slice(
        &collect(response.into_body()).await?,
    )?))
}

/// JSON, and only metadata if the client asked for that. Lists and single objects name that form differently.
fn json_accept(call: &Call, suffix: &str) -> HeaderValue {
    let metadata_only = call.request.accept().contains("as=PartialObjectMetadata");
    let accept = format!("application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1");
    accept
        .parse()
        .ok()
        .filter(|_| metadata_only)
        .unwrap_or(HeaderValue::from_static("application/json"))
}

fn item_kind(list: &Value) -> &str {
    let kind = list["kind"].as_str().unwrap_or_default();
    kind.strip_suffix("List").unwrap_or(kind)
}

/// The items with their type fields, which lists of built-in kinds leave out.
fn typed_items(list: &Value) -> impl Iterator<Item = Value> {
    elements(&list["items"]).filter_map(|item| {
        let mut fields = item.as_object()?.clone();
        fields
            .entry("apiVersion")
            .or_insert_with(|| list["apiVersion"].clone());
        fields
            .entry("kind")
            .or_insert_with(|| item_kind(list).into());
        Some(fields.into())
    })
}
