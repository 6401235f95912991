//! Configures, starts and stops the Kubernetes servers.

use std::time::Duration;

use serde_json::{Value, json};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{AUDIT_LOG, Backend, ControlPlane, KUBECONFIG, in_memory};
use crate::{
    Error, Result,
    binaries::{self, Program},
    error::{Context, or_fail},
    port::Port,
    wait::{Pacer, within},
};

const COMPONENT_KUBECONFIG: &str = "components.kubeconfig";
const START_DEADLINE: Duration = Duration::from_secs(180);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

/// Processes.
impl ControlPlane {
    /// Kills the API server without draining it. Its port refuses connections until it is started again.
    pub fn stop_api_server(&self) {
        match &self.backend {
            Backend::Processes(processes) => processes.sandbox.kill(Program::ApiServer),
            Backend::Memory { cluster, .. } => cluster.stop(),
        }
    }

    /// Starts the API server on its old port with its old certificates, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        if let Some(cluster) = self.memory() {
            cluster.start();
            return Ok(());
        }
        let mut flags = serving_flags(&self.processes()?.api_server_port);
        flags.push(format!("--etcd-servers={}", super::etcd::CLIENT_URL));
        flags.extend(
            [
                "--advertise-address=127.0.0.1",
                // Endpoints may not hold a loopback address.
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://127.0.0.1",
                "--service-account-key-file=token-signing.pub",
                "--service-account-signing-key-file=token-signing.key",
                "--disable-admission-plugins=ServiceAccount",
                "--allow-privileged=true",
            ]
            .map(String::from),
        );
        if self.options.audit_log {
            flags.push("--audit-policy-file=audit-policy.json".into());
            flags.push(format!("--audit-log-path={AUDIT_LOG}"));
            // A rotation would hide earlier events.
            flags.push("--audit-log-maxsize=100000".into());
        }
        flags.extend_from_slice(&self.options.api_server_flags);

        // The built-in namespaces are created in the background, and readiness does not cover them.
        let paths = [
            "/readyz",
            "/api/v1/namespaces/kube-node-lease",
            "/api/v1/namespaces/default",
        ];
        self.run_until_ready(Program::ApiServer, &flags, || async move {
            for path in paths {
                self.rest.get(path).await?;
            }
            Ok(())
        })
        .await
    }

    /// Kills the API server and starts it again. Watches break, and its watch history is lost.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        self.start_api_server().await
    }

    /// Starts kube-controller-manager with these controllers, in place of one that is running.
    ///
    /// The garbage collector looks for new kinds only every 30 seconds, so it is quicker to start it
    /// after installing CRDs.
    pub async fn start_controller_manager(
        &self,
        controllers: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        let controllers: Vec<String> = controllers.into_iter().map(Into::into).collect();
        let is_running = |name: &String| {
            in_memory::CONTROLLERS.contains(&name.as_str()) && !self.options.controllers.is_empty()
        };
        if self.memory().is_some() && controllers.iter().all(is_running) {
            return Ok(());
        }
        let flags = [
            &format!("--controllers={}", controllers.join(",")),
            &format!("--kubeconfig={COMPONENT_KUBECONFIG}"),
            "--service-account-private-key-file=token-signing.key",
            "--root-ca-file=authority.crt",
            // The default is a system folder, which it would create.
            "--flex-volume-plugin-dir=volume-plugins",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ];
        let added = self
            .options
            .controller_manager_flags
            .iter()
            .map(String::as_str);
        let flags: Vec<_> = flags.into_iter().chain(added).collect();
        self.start_component(Program::ControllerManager, &flags, "/healthz")
            .await
    }

    /// Kills kube-controller-manager.
    ///
    /// # Panics
    ///
    /// In memory, where the controllers are part of the server.
    pub fn stop_controller_manager(&self) {
        or_fail(self.processes())
            .sandbox
            .kill(Program::ControllerManager);
    }

    /// Starts kube-scheduler, in place of one that is running.
    ///
    /// `config_yaml` is a `KubeSchedulerConfiguration`, and may be empty. The connection is filled in, as
    /// are `apiVersion` and `kind` if they are missing, and leader election is off.
    pub async fn start_scheduler(&self, config_yaml: &str) -> Result<()> {
        let action = "read the scheduler's configuration";
        let parsed: Option<serde_json::Map<String, Value>> =
            serde_saphyr::from_str(config_yaml).context(action)?;
        let mut config = parsed.unwrap_or_default();
        config
            .entry("apiVersion")
            .or_insert("kubescheduler.config.k8s.io/v1".into());
        config
            .entry("kind")
            .or_insert("KubeSchedulerConfiguration".into());
        let connection = config
            .entry("clientConnection")
            .or_insert(json!({}))
            .as_object_mut();
        connection
            .ok_or_else(|| Error::failed(action, "clientConnection is not a mapping"))?
            .insert("kubeconfig".into(), COMPONENT_KUBECONFIG.into());
        self.processes()?
            .sandbox
            .write("scheduler.json", Value::from(config).to_string())?;
        self.start_component(Program::Scheduler, &["--config=scheduler.json"], "/readyz")
            .await
    }

    async fn start_component(
        &self,
        program: Program,
        own_flags: &[&str],
        health_path: &str,
    ) -> Result<()> {
        let port = Port::reserve()?;
        let mut flags = serving_flags(&port);
        flags.push("--leader-elect=false".into());
        flags.extend(own_flags.iter().copied().map(String::from));
        let health = &format!("https://{}{health_path}", port.address());
        self.run_until_ready(program, &flags, || {
            self.rest.send(http::Request::get(health), None)
        })
        .await
    }

    pub(super) async fn run_until_ready<T, F: Future<Output = Result<T>>>(
        &self,
        program: Program,
        flags: &[String],
        probe: impl Fn() -> F,
    ) -> Result<()> {
        self.processes()?
            .sandbox
            .spawn(program, &binaries::locate(program).await?, flags)?;
        let mut pacer = Pacer::new(START_DEADLINE);
        let cause = loop {
            let failure = match within(PROBE_DEADLINE, probe()).await {
                Some(Ok(_)) => return Ok(()),
                Some(Err(error)) => error.to_string(),
                None => "it does not answer".to_owned(),
            };
            if let Some(status) = self.processes()?.sandbox.exit_status(program) {
                break format!("it ended with {status}");
            }
            if pacer.expired() {
                break format!("it is not ready after {START_DEADLINE:?} ({failure})");
            }
            pacer.pause().await;
        };
        self.processes()?.sandbox.kill(program);
        Err(Error::Start {
            program: program.name(),
            cause,
            log_tail: self.processes()?.sandbox.log_tail(program),
        })
    }

    /// The servers run inside the sandbox's folder, so their flags name these files by relative paths.
    pub(super) fn write_configuration(&self) -> Result<()> {
        let (endpoint, pki) = (&self.rest.endpoint, &self.processes()?.pki);
        let audit_policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{ "level": "None", "users": ["system:apiserver"] }, { "level": "Metadata" }],
        });
        [
            ("authority.crt", pki.authority.pem()),
            ("serving.crt", pki.serving.pem()),
            ("serving.key", pki.serving_key.serialize_pem()),
            ("token-signing.key", pki.token_signing_key.serialize_pem()),
            ("token-signing.pub", pki.token_signing_key.public_key_pem()),
            ("tokens.csv", self.token_file()),
            ("audit-policy.json", audit_policy.to_string()),
            (KUBECONFIG, self.kubeconfig()),
            (
                COMPONENT_KUBECONFIG,
                endpoint.with_token(&endpoint.master_token).kubeconfig(),
            ),
        ]
        .into_iter()
        .try_for_each(|(name, contents)| self.processes()?.sandbox.write(name, contents))
    }
}

fn serving_flags(port: &Port) -> Vec<String> {
    vec![
        "--bind-address=127.0.0.1".into(),
        format!("--secure-port={}", port.address().port()),
        "--cert-dir=.".into(),
        "--tls-cert-file=serving.crt".into(),
        "--tls-private-key-file=serving.key".into(),
    ]
}

/// Going around the API server.
impl ControlPlane {
    /// Puts an object straight into etcd, under a key such as `/registry/pods/default/web`. The API
    /// server then serves it, though no validation or admission has seen it.
    pub async fn store_unchecked(&self, key: &str, object: &serde_json::Value) -> Result<()> {
        let [key, value] = [key, &object.to_string()].map(|text| BASE64_STANDARD.encode(text));
        let body = json!({ "key": key, "value": value });
        self.call_etcd("put", body).await.map(drop)
    }
}
