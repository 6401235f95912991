//! What a start costs with ten times the keys, for reads that could make each key pay for all the others.

use anyhow::Result;
use fleetwatch_testenv::ControlPlane;
use serde_json::json;

use crate::{Options, api::Api, contender::Contender, results::Sheet};

const READS: [(&str, &str); 4] = [
    ("selector", "A selector of two values each"),
    ("dedicated", "A dedicated get each"),
    ("namespace", "The Secrets of a namespace each"),
    ("derived", "One derived value over all objects"),
];

pub async fn run(options: &Options, most: usize) -> Result<Sheet> {
    let (us, plane) = (
        Contender::Fleetwatch,
        ControlPlane::builder().system_masters().start().await?,
    );
    let (api, mut made) = (Api::of(&plane), 0);
    let mut sheet = Sheet::new("CPU until every key has run".into())?;
    for keys in [most / 10, most] {
        for kind in ["ServiceAccount", "ConfigMap"] {
            let object = |number: usize| {
                let name = format!("key-{number}");
                json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default", "labels": {"app": name}}})
            };
            api.create_all((made..keys).map(object)).await?;
        }
        made = keys;
        for (read, title) in READS {
            let mut process = us
                .start(
                    options,
                    &plane.kubeconfig_path(),
                    &["keys", read, &keys.to_string()],
                )
                .await?;
            let millis = process.usage.cpu()?.as_secs_f64() * 1e3;
            sheet.record(us, &format!("{title} with {keys} keys, ms"), millis)?;
        }
    }
    Ok(sheet)
}
