//! The columns that `kubectl get` prints.

use serde_json::{Value, json};

use crate::{clock, json::Json, resource::Resource};

/// Each column has the form of a CRD's `additionalPrinterColumns`.
pub(super) fn columns(resource: &Resource) -> Vec<Value> {
    let column =
        |name: &str, ty: &str, path: &str| json!({ "name": name, "type": ty, "jsonPath": path });
    let mut columns = vec![column("Name", "string", ".metadata.name")];
    columns[0].set("format", "name");
    if !resource.columns.is_blank() {
        columns.extend_from_slice(resource.columns.items());
        return columns;
    }
    let own: &[(&str, &str)] = match resource.kind.as_str() {
        _ if resource.is_custom => &[],
        "Namespace" | "Pod" | "PersistentVolumeClaim" => &[("Status", ".status.phase")],
        "Deployment" | "ReplicaSet" | "StatefulSet" => &[
            ("Desired", ".spec.replicas"),
            ("Ready", ".status.readyReplicas"),
        ],
        "DaemonSet" => &[
            ("Desired", ".status.desiredNumberScheduled"),
            ("Ready", ".status.numberReady"),
        ],
        "Service" => &[("Type", ".spec.type"), ("Cluster-IP", ".spec.clusterIP")],
        "Secret" => &[("Type", ".type")],
        "CronJob" => &[("Schedule", ".spec.schedule")],
        "Lease" => &[("Holder", ".spec.holderIdentity")],
        "Event" if resource.group.is_empty() => &[
            ("Type", ".type"),
            ("Reason", ".reason"),
            ("Message", ".message"),
        ],
        "Event" => &[
            ("Type", ".type"),
            ("Reason", ".reason"),
            ("Message", ".note"),
        ],
        _ => &[],
    };
    columns.extend(own.iter().map(|(name, path)| column(name, "string", path)));
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    columns
}

pub(super) fn definition(column: &Value) -> Value {
    json!({
        "name": column["name"],
        "type": column["type"],
        "format": column["format"].text(),
        "description": column["description"].text(),
        "priority": column["priority"].int(),
    })
}

pub(super) fn cell(column: &Value, object: &Value, now: i64) -> Value {
    match (
        column["type"].text(),
        follow(object, column["jsonPath"].text()),
    ) {
        (_, None | Some(Value::Null)) => Value::Null,
        ("date", Some(time)) => age(now.saturating_sub(clock::seconds_of(time.text()))).into(),
        ("string", Some(value)) if !value.is_string() => value.to_string().into(),
        (_, Some(value)) => value.clone(),
    }
}

/// The first match of a JSONPath made of fields, indexes, `[*]` and filters for equality.
fn follow<'a>(mut value: &'a Value, mut path: &str) -> Option<&'a Value> {
    while !path.is_empty() {
        if let Some(rest) = path.strip_prefix('[') {
            let (inside, rest) = rest.split_once(']')?;
            let unquote = |text: &str| text.trim().trim_matches(['"', '\'']).to_owned();
            value = match inside
                .strip_prefix("?(@.")
                .and_then(|it| it.strip_suffix(')')?.split_once("=="))
            {
                Some((field, wanted)) => value
                    .items()
                    .iter()
                    .find(|item| *item.dig(field.trim()) == unquote(wanted))?,
                None if inside == "*" => value.items().first()?,
                None => inside.parse().map_or_else(
                    |_| value.get(unquote(inside)),
                    |index: usize| value.get(index),
                )?,
            };
            path = rest;
        } else {
            let rest = path.strip_prefix('.')?;
            let ends_field = |(index, it): &(usize, char)| {
                *it == '[' || *it == '.' && !rest[..*index].ends_with('\\')
            };
            let end = rest
                .char_indices()
                .find(ends_field)
                .map_or(rest.len(), |(index, _)| index);
            value = value.get(rest[..end].replace('\\', ""))?;
            path = &rest[end..];
        }
    }
    Some(value)
}

fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{}s", seconds.max(0)),
        120..10_800 => format!("{}m", seconds / 60),
        10_800..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
