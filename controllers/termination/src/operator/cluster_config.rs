//! Reading OpenShift's cluster-wide settings: the platform and the proxy.

use fleetwatch::{Readable, prelude::*};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::platform::Platform;

pub(super) fn config_kind(name: &str) -> Kind {
    Kind::new("config.openshift.io/v1", name)
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Infrastructure {
    status: InfrastructureStatus,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct InfrastructureStatus {
    platform_status: PlatformStatus,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct PlatformStatus {
    r#type: String,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Proxy {
    spec: ProxySettings,
    status: ProxySettings,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct ProxySettings {
    http_proxy: String,
    https_proxy: String,
    no_proxy: String,
}

pub(super) async fn platform(cx: &Context) -> Result<Platform> {
    let infrastructure = settings::<Infrastructure>(cx, "Infrastructure").await?;
    let problem = match infrastructure
        .as_ref()
        .map(|found| found.status.platform_status.r#type.as_str())
    {
        None => "the cluster has no Infrastructure named cluster",
        Some("") => "the Infrastructure cluster has no status.platformStatus.type",
        Some(name) => return Ok(Platform::reported_as(name)),
    };
    Err(Error::terminal(format!(
        "the platform is unknown: {problem}; name it with --platform"
    )))
}

/// The environment variables that send a container through the cluster's proxy, if it has one.
pub(super) async fn proxy_variables(cx: &Context) -> Result<Vec<Value>> {
    let Some(proxy) = settings::<Proxy>(cx, "Proxy").await? else {
        return Ok(Vec::new());
    };
    let Proxy { spec, status } = &*proxy;
    // Only the status has the addresses that the cluster itself adds to `noProxy`.
    let variables = [
        ("HTTP_PROXY", &status.http_proxy, &spec.http_proxy),
        ("HTTPS_PROXY", &status.https_proxy, &spec.https_proxy),
        ("NO_PROXY", &status.no_proxy, &status.no_proxy),
    ];
    let in_effect = variables
        .into_iter()
        .filter(|(_, accepted, _)| !accepted.is_empty());
    Ok(in_effect
        .map(|(name, _, value)| json!({"name": name, "value": value}))
        .collect())
}

/// The one object of a kind, or `None` if it or its kind is missing.
async fn settings<V: Readable>(cx: &Context, kind: &str) -> Result<Option<Object<V>>> {
    match cx
        .get_dynamic(&config_kind(kind), "cluster")
        .dedicated()
        .await
    {
        Err(error) if error.cause() == Cause::NotServed => Ok(None),
        found => found,
    }
}
