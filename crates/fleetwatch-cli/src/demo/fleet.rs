//! The demo's chapter on a fleet: a hub and two members, one of which goes down and comes back.

use std::time::Duration;

use fleetwatch::{BoxError, Handle, prelude::*, providers::Secrets};
use fleetwatch_testenv::ControlPlane;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{narrator, stage::Stage};

const NAMESPACE: &str = "fleet";
const COPY: &str = "/api/v1/namespaces/default/configmaps/settings";

/// The whole controller. It runs for each ConfigMap on the hub and each member.
async fn copy(original: Object<ConfigMap>, cx: Context) -> Result<()> {
    let copy = json!({"metadata": {"namespace": "default", "name": original.name()}, "data": original.data});
    cx.apply_json::<ConfigMap>(&copy).await?;
    Ok(())
}

pub async fn chapter(stage: &Stage) -> Result<(), BoxError> {
    narrator::chapter(
        "A fleet",
        "This cluster becomes the hub of two more, and a controller copies its settings to each of them.",
    );
    let (hub, [east, west]) = (&stage.plane, stage.start_members().await?);
    hub.create(
        "/api/v1/namespaces",
        json!({"metadata": {"name": NAMESPACE}}),
    )
    .await;
    let controller = Controller::per_member_in("copy", Query::all().namespace(NAMESPACE), copy);
    // Slow enough to read along while a member is down.
    let controller = controller
        .without_reports()
        .backoff(Duration::from_secs(2), Duration::from_secs(4));
    let manager = stage
        .start(
            stage
                .manager(NAMESPACE)
                .members(Secrets::default())
                .add(controller),
        )
        .await?;
    let both_have = async |wanted: &str| {
        let colours = [colour(east).await, colour(west).await];
        let healthy = manager
            .fleet()
            .members()
            .iter()
            .all(|member| member.is_healthy());
        (
            healthy && colours == [wanted; 2],
            format!("east has {} and west has {}", colours[0], colours[1]),
        )
    };

    let join = async || {
        set_colour(hub, "blue").await;
        for (name, member) in [("east", east), ("west", west)] {
            let labels = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"});
            let secret = json!({"metadata": {"name": name, "labels": labels}, "stringData": {"kubeconfig": member.kubeconfig()}});
            hub.create(&format!("/api/v1/namespaces/{NAMESPACE}/secrets"), secret)
                .await;
        }
    };
    stage
        .step(
            "Two kubeconfig Secrets appear on the hub",
            join,
            async || both_have("blue").await,
        )
        .await?;

    let outage = async || {
        west.stop_api_server();
        set_colour(hub, "green").await;
    };
    let east_is_served = async || {
        let (colour, trouble) = (colour(east).await, trouble_in(&manager, "west"));
        let state = trouble.map_or("healthy".into(), |cause| format!("reported as {cause:?}"));
        (
            colour == "green" && trouble.is_some(),
            format!("east has {colour}, and west is {state}"),
        )
    };
    stage
        .restless_step(
            "The API server of west is killed, and the settings change",
            outage,
            east_is_served,
        )
        .await?;

    let recover = async || {
        if let Err(error) = west.start_api_server().await {
            narrator::aside(error);
        }
    };
    stage
        .step("West comes back", recover, async || {
            both_have("green").await
        })
        .await?;

    stage.suggest(format!(
        "kubectl create configmap more --namespace {NAMESPACE} --from-literal a=b"
    ));
    stage.suggest(format!(
        "kubectl --kubeconfig \"{}\" delete configmap settings",
        west.kubeconfig_path().display()
    ));
    Ok(())
}

async fn set_colour(hub: &ControlPlane, colour: &str) {
    let metadata = json!({"namespace": NAMESPACE, "name": "settings"});
    hub.apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": colour}}),
    )
    .await;
}

async fn colour(member: &ControlPlane) -> String {
    let copy: Value = member.request("GET", COPY, None).await.unwrap_or_default();
    copy["data"]["colour"]
        .as_str()
        .unwrap_or("nothing")
        .to_owned()
}

fn trouble_in(manager: &Handle, name: &str) -> Option<Cause> {
    manager
        .fleet()
        .members()
        .iter()
        .find(|member| member.name.as_str() == name)?
        .problem()
        .map(Error::cause)
}
