//! Applies printed manifests, and plays the kubelet for their Deployment.

use std::{ffi::OsStr, fs, path::Path};

use fleetwatch_testenv::{ControlPlane, eventually};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{process::fleetwatch, usage::stdout};

/// The printed objects.
pub struct Deployed(pub Vec<Value>);

impl Deployed {
    /// Applies the output of `fleetwatch manifests` strictly, and waits until its bindings are in effect.
    pub async fn apply(plane: &ControlPlane, arguments: &str) -> Self {
        let yaml = stdout(fleetwatch(&["manifests"]).args(arguments.split_whitespace())).await;
        let (client, mut objects) = (plane.client(), Vec::new());
        for document in yaml.split("---\n").skip(1) {
            let object: Value = serde_saphyr::from_str(document).unwrap();
            // The server's YAML parser is the one that counts.
            let path = format!(
                "{}?fieldManager=test&fieldValidation=Strict",
                plane.path_of(&object).await
            );
            let request =
                http::Request::patch(path).header("content-type", "application/apply-patch+yaml");
            let stored = client
                .request::<Value>(request.body(document.into()).unwrap())
                .await;
            stored.unwrap_or_else(|error| panic!("{error}\n{document}"));
            objects.push(object);
        }
        let deployed = Self(objects);
        for role in deployed
            .0
            .iter()
            .filter(|object| object["rules"].is_array())
        {
            let rule = &role["rules"][0];
            let attributes = json!({
                "namespace": role["metadata"]["namespace"], "verb": rule["verbs"][0], "group": rule["apiGroups"][0],
                "resource": rule["resources"][0], "name": rule["resourceNames"][0],
            });
            eventually("the role to take effect", async || {
                deployed.may(plane, &attributes).await
            })
            .await;
        }
        deployed
    }

    pub fn kinds(&self) -> Vec<&str> {
        self.0
            .iter()
            .map(|object| object["kind"].as_str().unwrap())
            .collect()
    }

    pub fn the(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    pub fn pod(&self) -> &Value {
        &self.the("Deployment")["spec"]["template"]["spec"]
    }

    pub fn args(&self) -> Vec<String> {
        serde_json::from_value(self.pod()["containers"][0]["args"].clone()).unwrap()
    }

    fn account(&self) -> [&str; 2] {
        ["namespace", "name"].map(|field| {
            self.the("ServiceAccount")["metadata"][field]
                .as_str()
                .unwrap()
        })
    }

    pub async fn may(&self, plane: &ControlPlane, attributes: &Value) -> bool {
        let user = format!("system:serviceaccount:{}", self.account().join(":"));
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        plane
            .create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
            .await["status"]["allowed"]
            == true
    }

    pub async fn token(&self, plane: &ControlPlane) -> String {
        let [namespace, name] = self.account();
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        plane.create(&path, json!({"spec": {}})).await["status"]["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Writes a kubeconfig for the printed account into `folder`, and returns its path.
    pub async fn kubeconfig(
        &self,
        plane: &ControlPlane,
        folder: &Path,
    ) -> impl AsRef<OsStr> + use<> {
        let path = folder.join(self.account().join("."));
        fs::write(
            &path,
            plane
                .kubeconfig()
                .replace(plane.token(), &self.token(plane).await),
        )
        .unwrap();
        path
    }

    /// The container's command, but listening on free loopback ports.
    pub fn command(&self) -> Command {
        let on_loopback = |arg: String| match arg.split_once("listen=") {
            Some((prefix, _)) => format!("{prefix}listen=127.0.0.1:0"),
            None => arg,
        };
        let mut command = fleetwatch(&[]);
        command.args(self.args().into_iter().map(on_loopback));
        command
    }
}
