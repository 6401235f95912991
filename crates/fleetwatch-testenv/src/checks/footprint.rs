//! The objects that a trial wrote: finding them, and putting them back as they were.

use http::Method;
use serde_json::{Value, json};

use crate::{
    Request, Result, Verb,
    rest::{Rest, elements, found},
    wait::{DEADLINE, Pacer},
};

/// The written objects, in the order of their first write.
pub(super) struct Footprint(Vec<Written>);

struct Written {
    path: String,
    /// The object before the trial, if there was one.
    original: Option<Value>,
}

/// A consistent list of any kind carries etcd's revision.
pub(super) async fn current_revision(rest: &Rest) -> Result<String> {
    let list = rest.get("/api/v1/namespaces?limit=1").await?;
    Ok(list["metadata"]["resourceVersion"]
        .as_str()
        .unwrap_or_default()
        .to_owned())
}

impl Footprint {
    /// `writes` are all those sent since `revision`.
    pub(super) async fn of(rest: &Rest, mut writes: Vec<Request>, revision: &str) -> Result<Self> {
        // One that has no status may have committed all the same.
        writes.retain(|write| {
            write.resource() != "events" && write.status().is_none_or(|code| code < 300)
        });
        writes.sort_by_key(Request::received_at);
        let mut all: Vec<Written> = Vec::new();
        for write in &writes {
            let collection = collection_of(write);
            let past =
                format!("{collection}?resourceVersion={revision}&resourceVersionMatch=Exact");
            for name in names_written(rest, write, &past).await? {
                let path = format!("{collection}/{name}");
                if all.iter().any(|known| known.path == path) {
                    continue;
                }
                let original = match is_creation(write) {
                    true => None,
                    false => items(rest, &format!("{past}&fieldSelector=metadata.name={name}"))
                        .await?
                        .pop(),
                };
                all.push(Written { path, original });
            }
        }
        Ok(Self(all))
    }

    /// Those that exist now, each with its path.
    pub(super) async fn objects(&self, rest: &Rest) -> Result<Vec<(String, Value)>> {
        let mut objects = Vec::new();
        for Written { path, .. } in &self.0 {
            objects.extend(found(rest.get(path).await)?.map(|object| (path.clone(), object)));
        }
        Ok(objects)
    }

    /// Those that existed before the trial, as they were then.
    pub(super) fn originals(&self) -> Vec<(String, Value)> {
        self.0
            .iter()
            .filter_map(|written| Some((written.path.clone(), written.original.clone()?)))
            .collect()
    }

    pub(super) async fn undo(&self, rest: &Rest) -> Result<()> {
        // Newest first, so that a namespace or a CRD goes after what is in it.
        for written in self
            .0
            .iter()
            .rev()
            .filter(|written| written.original.is_none())
        {
            remove(rest, &written.path).await?;
        }
        for Written { path, original } in &self.0 {
            if let Some(original) = original {
                restore(rest, path, original.clone()).await?;
            }
        }
        Ok(())
    }
}

pub(super) fn is_creation(write: &Request) -> bool {
    write.status() == Some(201) && write.subresource().is_empty()
}

fn collection_of(write: &Request) -> &str {
    let levels = match (write.subresource(), write.verb(), write.name()) {
        ("", Verb::Create, _) | (_, _, "") => 0,
        ("", ..) => 1,
        _ => 2,
    };
    write
        .path()
        .rsplitn(levels + 1, '/')
        .last()
        .unwrap_or_default()
}

/// A create with `generateName` and the delete of a collection do not say which objects they concern.
async fn names_written(rest: &Rest, write: &Request, past: &str) -> Result<Vec<String>> {
    let name = |object: &Value| {
        object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    if !write.name().is_empty() {
        return Ok(vec![write.name().to_owned()]);
    }
    if write.verb() == Verb::Delete {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(
                ["labelSelector", "fieldSelector"].map(|key| (key, write.param(key).unwrap_or(""))),
            )
            .finish();
        return Ok(items(rest, &format!("{past}&{query}"))
            .await?
            .iter()
            .map(name)
            .collect());
    }
    let prefix = write.json()["metadata"]["generateName"].clone();
    if prefix.is_null() {
        return Ok(Vec::new());
    }
    let older: Vec<_> = items(rest, past).await?.iter().map(name).collect();
    let present = items(rest, write.path()).await?;
    let generated = present
        .iter()
        .filter(|object| object["metadata"]["generateName"] == prefix);
    Ok(generated
        .map(name)
        .filter(|name| !older.contains(name))
        .collect())
}

async fn items(rest: &Rest, path: &str) -> Result<Vec<Value>> {
    let list = found(rest.get(path).await)?.unwrap_or_default();
    // The items of a built-in kind do not say what they are.
    let kind = list["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"));
    let complete = |mut item: Value| {
        (item["apiVersion"], item["kind"]) = (list["apiVersion"].clone(), kind.into());
        item
    };
    Ok(elements(&list["items"]).cloned().map(complete).collect())
}

/// Does the part of the kubelet, the namespace controller and the owners of finalizers.
async fn remove(rest: &Rest, path: &str) -> Result<()> {
    let mut pacer = Pacer::new(DEADLINE);
    let at_once = json!({ "gracePeriodSeconds": 0, "propagationPolicy": "Background" });
    loop {
        found(rest.request(Method::DELETE, path, Some(&at_once)).await).or_else(unless_conflict)?;
        let Some(mut left) = found(rest.get(path).await)? else {
            return Ok(());
        };
        let released = if left["kind"] == "Namespace" && left["metadata"]["finalizers"].is_null() {
            left["spec"]["finalizers"] = json!([]);
            rest.request(Method::PUT, &format!("{path}/finalize"), Some(&left))
                .await
        } else {
            rest.patch(path, &json!({ "metadata": { "finalizers": null } }))
                .await
        };
        found(released).or_else(unless_conflict)?;
        pacer.wait_for(&format!("{path} to go")).await?;
    }
}

fn unless_conflict(error: crate::Error) -> Result<Option<Value>> {
    if error.code() == Some(409) {
        Ok(None)
    } else {
        Err(error)
    }
}

/// Keeps the uid where it can, since objects outside the trial may refer to it.
async fn restore(rest: &Rest, path: &str, mut original: Value) -> Result<()> {
    let live = found(rest.get(path).await)?
        .map(|live| live["metadata"].clone())
        .unwrap_or_default();
    if live["resourceVersion"] == original["metadata"]["resourceVersion"] {
        return Ok(());
    }
    let mut replaced = None;
    if live["uid"] == original["metadata"]["uid"] && live["deletionTimestamp"].is_null() {
        original["metadata"]["resourceVersion"] = live["resourceVersion"].clone();
        replaced = match rest.request(Method::PUT, path, Some(&original)).await {
            // An immutable field has been set, such as a pod's node.
            Err(error) if error.code() == Some(422) => None,
            result => Some(result?),
        };
    }
    let mut stored = match replaced {
        Some(stored) => stored,
        None => {
            remove(rest, path).await?;
            original["metadata"]["resourceVersion"] = Value::Null;
            rest.post(path.rsplit_once('/').unwrap_or_default().0, &original)
                .await?
        }
    };
    if stored["status"] != original["status"] {
        stored["status"] = original["status"].take();
        found(
            rest.request(Method::PUT, &format!("{path}/status"), Some(&stored))
                .await,
        )?;
    }
    Ok(())
}
