//! Writes touch only what is the key's own (G10), drop nothing in silence (G11), and never get stuck.

mod as_given;
mod never_stuck;
mod ownership;
mod patch_sets;
mod released;
mod remove_all;
mod restore;
mod steps;
mod verbs;

use fleetwatch::{PerObject, prelude::*};
use fleetwatch_testenv::eventually;
use serde_json::{Value, json};

use crate::fixture::{Fixture, Started, Valued, child, config_maps, widgets};

/// Keeps a member for each word of the parent's value.
fn members(f: &Fixture) -> Controller<PerObject<Valued>> {
    Controller::per_object_in(
        "members",
        f.parents(),
        |parent: Object<Valued>, cx: Context| async move {
            let members = parent
                .data
                .value
                .split_whitespace()
                .map(|name| child(name, parent.name()));
            let set = cx
                .set_dynamic(&config_maps(), "s")
                .namespace(cx.own_namespace());
            set.apply(members).await.map(drop).map_err(Error::terminal)
        },
    )
}

/// Creates what a dump of `object` would restore, under another field manager.
async fn create_from(
    f: &Fixture,
    mut object: Value,
    name: &str,
    with_managed_fields: bool,
) -> Value {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| match key.as_str() {
        "managedFields" => with_managed_fields,
        key => !["uid", "resourceVersion", "creationTimestamp", "generation"].contains(&key),
    });
    metadata.insert("name".into(), name.into());
    let path = f.plane.path_of(&object).await;
    f.plane
        .create(
            &format!("{}?fieldManager=restorer", path.rsplit_once('/').unwrap().0),
            object,
        )
        .await
}

async fn widget(f: &Fixture, cx: &Context) -> Object<Value> {
    cx.get_dynamic(&widgets(), "w")
        .namespace(&f.namespace)
        .await
        .unwrap()
        .unwrap()
}

fn all_widgets(f: &Fixture) -> Query<Value> {
    Query::dynamic(&widgets()).namespace(&f.namespace)
}

async fn first_error(started: &Started) -> String {
    eventually("a failed run", async || {
        started.runs.all().into_iter().find_map(|run| run.error)
    })
    .await
}

fn deployment(name: &str, pod: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

fn deployment_path(f: &Fixture, name: &str) -> String {
    format!(
        "/apis/apps/v1/namespaces/{}/deployments/{name}",
        f.namespace
    )
}

fn deployments() -> Kind {
    Kind::new("apps/v1", "Deployment")
}

async fn events(f: &Fixture) -> Vec<Value> {
    f.plane
        .list(&format!(
            "/apis/events.k8s.io/v1/namespaces/{}/events",
            f.namespace
        ))
        .await
}
