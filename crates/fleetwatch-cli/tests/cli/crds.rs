//! `fleetwatch crds`.

use std::process::Stdio;

use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};

use crate::process::fleetwatch;

pub async fn printed(arguments: &[&str]) -> String {
    let output = fleetwatch(&["crds"])
        .args(arguments)
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_server_accepts_every_document_as_it_is_printed() {
    let (plane, yaml) = (ControlPlane::shared().await, printed(&[]).await);
    assert!(yaml.contains("nicclusterpolicies.mellanox.com"));
    for document in yaml.strip_prefix("---\n").unwrap().split("\n---\n") {
        // The server's YAML parser is the one that counts.
        let parsed: Value = serde_saphyr::from_str(document).unwrap();
        let name = parsed["metadata"]["name"].as_str().unwrap();
        let query = "fieldManager=test&force=true&fieldValidation=Strict&dryRun=All";
        let request = http::Request::patch(format!(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}?{query}"
        ));
        let request = request.header("content-type", "application/apply-patch+yaml");
        let request = request.body(document.as_bytes().to_vec()).unwrap();
        let stored: Value = plane.client().request(request).await.unwrap();
        assert_eq!(
            stored["spec"]["names"]["kind"],
            parsed["spec"]["names"]["kind"]
        );
    }
}

#[tokio::test]
async fn a_controller_named_twice_has_its_crds_printed_once_and_unchanged() {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&printed(&["nic-policy", "nic-policy"]).await).unwrap();
    assert_eq!(json!(documents), json!(fleetwatch_nic_policy::crds()));
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let child = fleetwatch(&["crds"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}
