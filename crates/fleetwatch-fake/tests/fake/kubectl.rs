//! kubectl works with the server, once that is behind a port.

use std::{path::PathBuf, process::Stdio};

use fleetwatch_fake::ApiServer;
use fleetwatch_testenv::ControlPlane;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpListener, process::Command};

use crate::support::{definition, get};

struct Kubectl {
    program: PathBuf,
    url: String,
    home: tempfile::TempDir,
}

impl Kubectl {
    async fn of(server: &ApiServer) -> Self {
        let (server, listener) = (
            server.clone(),
            TcpListener::bind("127.0.0.1:0").await.expect("a port"),
        );
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = server.clone();
                let service = hyper::service::service_fn(move |request| {
                    tower::ServiceExt::oneshot(server.clone(), request)
                });
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        let program = ControlPlane::shared()
            .await
            .kubectl()
            .await
            .expect("kubectl");
        Self {
            program,
            url,
            home: tempfile::tempdir().expect("a folder"),
        }
    }

    /// Returns all that it printed.
    async fn run(&self, arguments: &str, input: &Value) -> String {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("HOME", self.home.path())
            .args(["--server", &self.url])
            .args(arguments.split(' '));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a process");
        let mut stdin = child.stdin.take().expect("a pipe");
        if !input.is_null() {
            stdin
                .write_all(input.to_string().as_bytes())
                .await
                .expect("a reader");
        }
        drop(stdin);
        let output = child.wait_with_output().await.expect("an exit");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            .trim()
            .to_owned()
    }
}

#[tokio::test]
async fn kubectl_applies_gets_scales_and_deletes() {
    let (server, none) = (ApiServer::new(), &Value::Null);
    let kubectl = Kubectl::of(&server).await;
    assert_eq!(
        kubectl.run("create namespace shop", none).await,
        "namespace/shop created"
    );
    let deployment = |containers: Value| {
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "web" },
            "spec": {
                "selector": { "matchLabels": { "app": "web" } },
                "template": { "metadata": { "labels": { "app": "web" } }, "spec": { "containers": containers } },
            },
        })
    };
    let (main, side) = (
        json!({ "name": "main", "image": "web:1" }),
        json!({ "name": "side", "image": "side:1" }),
    );
    assert_eq!(
        kubectl
            .run("apply -f -", &deployment(json!([main, side])))
            .await,
        "deployment.apps/web created"
    );
    assert_eq!(
        kubectl.run("apply -f -", &deployment(json!([side]))).await,
        "deployment.apps/web configured"
    );
    assert_eq!(
        kubectl.run("apply -f -", &deployment(json!([side]))).await,
        "deployment.apps/web unchanged"
    );
    assert_eq!(
        kubectl
            .run("apply --server-side -f -", &deployment(json!([main])))
            .await,
        "deployment.apps/web serverside-applied"
    );
    assert_eq!(
        kubectl.run("scale deploy web --replicas=3", none).await,
        "deployment.apps/web scaled"
    );
    let spec = &get(&server, "/apis/apps/v1/namespaces/default/deployments/web").1["spec"];
    assert_eq!(
        (
            &spec["replicas"],
            spec["template"]["spec"]["containers"]
                .as_array()
                .unwrap()
                .len()
        ),
        (&json!(3), 1)
    );
    let misspelled = kubectl
        .run(
            "apply -f -",
            &deployment(json!([{ "name": "main", "imag": "web:1" }])),
        )
        .await;
    assert!(misspelled.contains("unknown field"), "{misspelled}");
    assert_eq!(
        kubectl.run("delete deploy web", none).await,
        r#"deployment.apps "web" deleted from default namespace"#
    );

    let mut widgets = definition(
        "Widget",
        json!({ "type": "object", "properties": { "size": { "type": "integer" } } }),
    );
    widgets["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{ "name": "Size", "type": "integer", "jsonPath": ".spec.size" }]);
    kubectl.run("apply -f -", &widgets).await;
    let widget = json!({ "apiVersion": "example.com/v1", "kind": "Widget", "metadata": { "name": "a" }, "spec": { "size": 7 } });
    assert_eq!(
        kubectl.run("apply -n shop -f -", &widget).await,
        "widget.example.com/a created"
    );
    assert_eq!(
        kubectl.run("get widgets -A", none).await,
        "NAMESPACE   NAME   SIZE\nshop        a      7"
    );
    assert_eq!(
        kubectl.run("delete namespace shop", none).await,
        r#"namespace "shop" deleted"#
    );
    assert_eq!(
        kubectl.run("get widgets -A", none).await,
        "No resources found"
    );
}
