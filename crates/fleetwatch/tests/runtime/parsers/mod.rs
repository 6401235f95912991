//! Our parsers give the real server's answer, on generated input that is valid or nearly so.

mod depth;
mod fields;
mod labels;
mod quantities;

use fleetwatch::{Cause, Cluster, Labels, Query};
use fleetwatch_testenv::ControlPlane;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Now and then, drops a character or puts one of `pieces` anywhere.
fn slip(mut text: String, pieces: &[&str], random: &mut fastrand::Rng) -> String {
    let at = text.floor_char_boundary(random.usize(..=text.len()));
    match random.u8(..8) {
        0 | 1 => text.insert_str(at, pick(random, pieces)),
        2 if at < text.len() => drop(text.remove(at)),
        _ => {}
    }
    text
}

/// The names that the server selects, or `None` if it refuses the selector.
async fn server_selects(
    plane: &ControlPlane,
    path: &str,
    parameter: &str,
    text: &str,
) -> Option<Vec<String>> {
    let path = format!(
        "{path}?{parameter}={}",
        utf8_percent_encode(text, NON_ALPHANUMERIC)
    );
    let list = plane.request("GET", &path, None).await;
    let list = list
        .inspect_err(|error| assert_eq!(error.code(), Some(400), "{error}"))
        .ok()?;
    let items = list["items"].as_array().unwrap().iter();
    let mut names: Vec<_> = items
        .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    Some(names)
}

/// The names that a read selects, or `None` if it refuses the selector.
async fn we_select(cluster: &Cluster, query: Query<Labels>) -> Option<Vec<String>> {
    let informer = cluster
        .informer(query)
        .inspect_err(|error| assert_eq!(error.cause(), Cause::Invalid))
        .ok()?;
    informer.synced().await.unwrap();
    Some(
        informer
            .list()
            .unwrap()
            .iter()
            .map(|object| object.name().to_owned())
            .collect(),
    )
}

/// The CRD of a namespaced kind in `example.com/v1`, with this schema.
fn crd(kind: &str, schema: Value, selectable: &[&str]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let selectable: Vec<_> = selectable
        .iter()
        .map(|path| json!({"jsonPath": format!(".{path}")}))
        .collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "selectableFields": selectable,
            }],
        },
    })
}
