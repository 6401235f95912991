//! The webhooks' recent decisions.

use fleetwatch::{
    k8s_openapi::api::core::v1::ConfigMap,
    prelude::*,
    webhook::{Review, Verdict, Webhook},
};
use serde_json::json;

use super::{any_port, api, lines};
use crate::{in_memory::shared_plane, support::config_map};

#[tokio::test]
async fn decisions_are_listed_newest_first_and_can_be_searched() {
    async fn judge(map: ConfigMap, _: Review<ConfigMap>, _: Context) -> Result<Verdict> {
        Ok(match map.metadata.name.as_deref() {
            Some("bad") => Verdict::refuse("a poor name"),
            _ => Verdict::allow(),
        })
    }
    let plane = shared_plane().await;
    let namespace = plane.namespace("decisions").await;
    let webhook = Webhook::validating("names", judge)
        .in_namespaces(format!("kubernetes.io/metadata.name={namespace}"));
    let manager = plane
        .connect(Manager::new("test"))
        .namespace(&namespace)
        .inspect(any_port());
    let manager = plane
        .start_with_webhooks(manager.webhook(webhook))
        .await
        .unwrap();
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    for (name, is_allowed) in [("bad", false), ("good", true)] {
        let map = config_map(&namespace, name, json!({}), json!({}));
        assert_eq!(
            plane.request("POST", &path, Some(map)).await.is_ok(),
            is_allowed
        );
    }

    assert_eq!(api(&manager, "overview").await["hasWebhooks"], true);
    let shown = ["/webhook", "/operation", "/object", "/outcome", "/message"];
    let expected = [
        format!("/validate/names CREATE {namespace}/good allowed"),
        format!("/validate/names CREATE {namespace}/bad refused a poor name"),
    ];
    assert_eq!(
        lines(&api(&manager, "decisions?limit=2").await["items"], &shown),
        expected
    );
    for query in ["state=refused", "q=Poor+name"] {
        assert_eq!(
            lines(
                &api(&manager, &format!("decisions?{query}")).await["items"],
                &shown
            ),
            expected[1..]
        );
    }
}
