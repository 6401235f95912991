//! `fleetwatch run federation propagation`, on the manual's example.

use fleetwatch_testenv::{ControlPlane, eventually};
use serde_json::{Value, json};

use crate::{
    crds,
    deployed::Deployed,
    federation::API_VERSION,
    process::{Process, fleetwatch},
};

const MANUAL: &str = include_str!("../../../../docs/controllers/propagation.md");
const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const SYSTEM: &str = "kube-admiral-system";

#[tokio::test]
async fn the_manuals_example_is_placed_with_the_printed_rights_and_a_minted_account() {
    let member = ControlPlane::builder()
        .controller_manager(["serviceaccount-token"])
        .start();
    let (host, eu) = tokio::try_join!(ControlPlane::start(), member).unwrap();
    host.apply_yaml(&crds::printed(&["federation", "propagation"]).await)
        .await;
    let deployed = Deployed::apply(&host, "federation propagation").await;
    assert!(deployed.kinds().contains(&"ValidatingWebhookConfiguration"));
    for block in MANUAL.split("```yaml\n").skip(1) {
        host.apply_yaml(block.split("```").next().unwrap()).await;
    }
    let secret =
        json!({"metadata": {"name": "eu"}, "stringData": {"bootstrap-token-data": eu.token()}});
    host.create(&format!("/api/v1/namespaces/{SYSTEM}/secrets"), secret)
        .await;
    let spec = json!({"apiEndpoint": eu.url(), "insecure": true, "secretRef": {"name": "eu"}, "useServiceAccount": true});
    let metadata = json!({"name": "eu", "labels": {"region": "eu"}});
    host.apply(json!({"apiVersion": API_VERSION, "kind": "FederatedCluster", "metadata": metadata, "spec": spec})).await;
    let labels = json!({"kubeadmiral.io/propagation-policy-name": "two-to-one", "kubeadmiral.io/override-policy-name": "mirror"});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "nginx", "image": "nginx"}]}});
    let spec =
        json!({"replicas": 6, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    host.create(
        WEB.trim_end_matches("/web"),
        json!({"metadata": {"name": "web", "labels": labels}, "spec": spec}),
    )
    .await;

    let kubeconfig = deployed.kubeconfig(&host, host.folder()).await;
    let mut command = fleetwatch(&[
        "run",
        "federation",
        "propagation",
        "--cluster-health-check-period",
        "2s",
    ]);
    let mut process = Process::spawn(command.env("KUBECONFIG", kubeconfig));

    let copy: Value = eventually("the copy", async || {
        eu.get_opt(WEB).await.ok_or_else(|| process.output())
    })
    .await;
    let container = &copy["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        [
            &copy["spec"]["replicas"],
            &container["image"],
            &container["env"][0]["value"]
        ],
        [&json!(6), &json!("eu.example.com/nginx"), &json!("eu")]
    );
    host.delete(WEB).await;
    eventually("the source to go", async || {
        host.get_opt(WEB).await.is_none()
    })
    .await;
    assert_eq!(eu.get_opt(WEB).await, None);
    assert_eq!(process.end_with("TERM").await.code(), Some(0));
}
