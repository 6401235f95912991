//! G9: a kubeconfig from a Secret runs nothing, reads nothing, and is never quoted.

use std::{
    io::Write,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{
    kube::config::Kubeconfig,
    prelude::*,
    providers::{Permit, Secrets},
};
use fleetwatch_testenv::{FaultProxy, eventually};
use serde_json::{Value, json};

use super::{member_secret, problem_of, status_of};
use crate::in_memory::{new_manager, shared_plane};

const CANARY: &str = "hunter2-canary";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn nothing_is_run_read_or_dialled_for_a_kubeconfig_that_asks_too_much() {
    let (plane, folder, log) = (
        shared_plane().await,
        tempfile::tempdir().unwrap(),
        Log::default(),
    );
    let (namespace, server) = (
        plane.namespace("g9").await,
        FaultProxy::start(plane).unwrap(),
    );
    let (ran, token_file) = (folder.path().join("ran"), folder.path().join("token"));
    std::fs::write(&token_file, plane.token()).unwrap();
    let good = json!(Kubeconfig::from_yaml(&server.kubeconfig_with_token(CANARY)).unwrap());
    let with = |section: &str, key: &str, value: Value| {
        let mut kubeconfig = good.clone();
        kubeconfig[format!("{section}s")][0][section][key] = value;
        kubeconfig.to_string()
    };
    let exec =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]});
    let gcp = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": ran}});
    let cases = [
        ("exec", with("user", "exec", exec)),
        ("auth-provider", with("user", "auth-provider", gcp)),
        ("tokenFile", with("user", "tokenFile", json!(token_file))),
        (
            "client-certificate",
            with("user", "client-certificate", json!(token_file)),
        ),
        ("client-key", with("user", "client-key", json!(token_file))),
        ("impersonation", with("user", "as", json!(CANARY))),
        ("password", with("user", "password", json!(CANARY))),
        (
            "control characters",
            with("user", "token", json!(format!("{CANARY}\nX: y"))),
        ),
        (
            "certificate-authority",
            with("cluster", "certificate-authority", json!(token_file)),
        ),
        (
            "authority cannot",
            with("cluster", "certificate-authority-data", json!(CANARY)),
        ),
        (
            "proxy-url",
            with(
                "cluster",
                "proxy-url",
                json!(server.url().replace("https", "http")),
            ),
        ),
        (
            "insecure-skip-tls-verify",
            with("cluster", "insecure-skip-tls-verify", json!(true)),
        ),
        (
            "an http server",
            with(
                "cluster",
                "server",
                json!(server.url().replace("https", "http")),
            ),
        ),
        (
            "not an https URL",
            with(
                "cluster",
                "server",
                json!(server.url().replace("//", &format!("//a:{CANARY}@"))),
            ),
        ),
        (
            "not an https URL",
            with(
                "cluster",
                "server",
                json!(format!("{}/{}", server.url(), "a".repeat(65_500))),
            ),
        ),
        (
            "tls-server-name",
            with("cluster", "tls-server-name", json!(format!("{CANARY} !"))),
        ),
        ("not a valid kubeconfig", format!("users: {CANARY}: [")),
        ("not defined", format!("current-context: {CANARY}")),
    ];
    for (position, (_, kubeconfig)) in cases.iter().enumerate() {
        plane
            .apply(member_secret(
                &namespace,
                &format!("m{position}"),
                kubeconfig,
            ))
            .await;
    }
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(move || writer.clone());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let start = |secrets: Secrets| {
        new_manager("test")
            .config(plane.config())
            .namespace(&namespace)
            .members(secrets)
            .start()
    };
    let running = start(Secrets::default()).await.unwrap();

    for (position, (named, _)) in cases.iter().enumerate() {
        let error = problem_of(&running, &format!("m{position}"), Cause::Config)
            .await
            .to_string();
        assert!(
            error.contains(named) && !error.contains(CANARY),
            "{named}: {error}"
        );
    }
    assert_eq!(
        (
            ran.exists(),
            server.requests().len(),
            server.open_connections()
        ),
        (false, 0, 0)
    );
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(
        log.contains("it uses exec")
            && !log.contains(CANARY)
            && !log.contains(&BASE64_STANDARD.encode(&cases[0].1))
    );

    // The same Secrets once the operator opts in, which also shows that they were dangerous.
    let mut by_file = good.clone();
    by_file["users"][0]["user"] = json!({"tokenFile": token_file});
    plane
        .apply(member_secret(&namespace, "by-file", &by_file.to_string()))
        .await;
    let mut by_program = serde_json::from_str::<Value>(&cases[0].1).unwrap();
    by_program["users"][0]["user"]["token"] = Value::Null;
    by_program["users"][0]["user"]["exec"]["args"] =
        json!([ran, folder.path().join(CANARY).join("fails")]);
    plane
        .apply(member_secret(
            &namespace,
            "by-program",
            &by_program.to_string(),
        ))
        .await;
    problem_of(&running, "by-program", Cause::Config).await;
    assert!(!ran.exists() && !status_of(&running, "by-file").unwrap().connected);
    let trusting = start(
        Secrets::default()
            .permit(Permit::Programs)
            .permit(Permit::LocalFiles),
    )
    .await
    .unwrap();
    eventually("the file and the program", async || {
        trusting.fleet().get("by-file").is_ok() && ran.exists()
    })
    .await;
    let failure = problem_of(&trusting, "by-program", Cause::Config)
        .await
        .to_string();
    assert!(
        failure.contains("the plugin failed") && !failure.contains(CANARY),
        "{failure}"
    );
}
