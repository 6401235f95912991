//! What an event costs beside few and beside many dependencies on its kind, and what a dependency weighs.

use anyhow::Result;
use fleetwatch_testenv::ControlPlane;
use serde_json::json;

use super::{micros_each, paced};
use crate::{Options, api::Api, contender::Contender, results::Sheet};

/// The contender runs one key for each ServiceAccount, and waits for this many.
const KEYS: usize = 100;
const EVENTS: usize = 1_000;
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub async fn run(options: &Options, dependencies: usize) -> Result<Sheet> {
    let (us, plane, events) = (
        Contender::Fleetwatch,
        ControlPlane::builder().system_masters().start().await?,
        options.scaled(EVENTS),
    );
    let (api, busy) = (Api::of(&plane), format!("{CONFIG_MAPS}/busy"));
    let object = |kind: &str, name: String| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}});
    api.create_all((0..KEYS).map(|number| object("ServiceAccount", format!("key-{number}"))))
        .await?;
    api.create(object("ConfigMap", "busy".into())).await?;

    let mut sheet = Sheet::new(format!(
        "Dependencies on single objects; {events} events that wake one key"
    ))?;
    let few = (dependencies / 100 / KEYS).max(1);
    let (many, mut sizes) = ((dependencies / KEYS).max(few + 1), Vec::new());
    for per_key in [few, many] {
        api.patch(&busy, &json!({"data": null})).await?;
        let mut process = us
            .start(
                options,
                &plane.kubeconfig_path(),
                &["dependencies", &per_key.to_string()],
            )
            .await?;
        sizes.push(process.settled_rss_mib().await?);
        let before = process.usage.cpu()?;
        paced(events - 1, 200, async |number| {
            api.patch(&busy, &json!({"data": {"count": number.to_string()}}))
                .await
                .map(drop)
        })
        .await?;
        let mut changes = api.watch(CONFIG_MAPS).await?;
        api.patch(&busy, &json!({"data": {"last": "yes"}})).await?;
        changes.until("\"seen\"").await?;
        let metric = format!("CPU per event with {} dependencies, µs", per_key * KEYS);
        sheet.record(
            us,
            &metric,
            micros_each(process.usage.cpu()? - before, events),
        )?;
    }
    let bytes = (sizes[1] - sizes[0]) * 1024.0 * 1024.0 / ((many - few) * KEYS) as f64;
    sheet.record(us, "RSS per dependency, bytes", bytes)?;
    Ok(sheet)
}
