//! A real kubectl and a manager read the same kubeconfigs, and must end up as the same user, in the
//! same namespace and on the same route.

use std::{path::Path, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::prelude::*;
use fleetwatch_testenv::ControlPlane;
use rustls::version::TLS13;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Folder, authority_of, certificate, cluster_entry, credential,
    front::{http_server, serving, tunnel},
    kubeconfig, pem, unusual_plane, username,
};

type Variables<'a> = &'a [(&'a str, &'a str)];

/// Runs a program with this kubeconfig and these variables alone. Returns what it printed, or its complaint.
async fn output(
    mut command: Command,
    file: &Path,
    variables: Variables<'_>,
) -> Result<String, String> {
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", file.parent().unwrap());
    command
        .env("KUBECONFIG", file)
        .envs(variables.iter().copied())
        .stdin(Stdio::null());
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

async fn kubectl(arguments: &str, file: &Path, variables: Variables<'_>) -> Result<String, String> {
    let mut command = Command::new(unusual_plane().await.kubectl().await.unwrap());
    command.args(arguments.split(' '));
    output(command, file, variables).await
}

async fn user_of_kubectl(file: &Path, variables: Variables<'_>) -> Result<String, String> {
    kubectl(
        "auth whoami -o jsonpath={.status.userInfo.username}",
        file,
        variables,
    )
    .await
}

async fn user_of(manager: Manager) -> Result<String, String> {
    let running = manager.start().await.map_err(|error| error.to_string())?;
    username(running.home())
        .await
        .map_err(|error| error.to_string())
}

#[tokio::test]
#[ignore = "other tests run it in a process of its own, to give it environment variables"]
async fn print_user() {
    println!("user={}", user_of(Manager::new("test")).await.unwrap());
}

async fn user_of_own_process(file: &Path, variables: Variables<'_>) -> Result<String, String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        "--ignored",
        "--nocapture",
        "--exact",
        "connections::kubectl::print_user",
    ]);
    let printed = output(command, file, variables).await?;
    Ok(printed
        .split_once("user=")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .to_owned())
}

fn encoded(name: &str) -> String {
    BASE64_STANDARD.encode(pem(name))
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    base
}

fn own_cluster(plane: &ControlPlane) -> Value {
    cluster_entry(&plane.url(), &authority_of(plane))
}

#[tokio::test]
async fn a_kubeconfig_that_kubectl_accepts_gives_the_same_user() {
    let (plane, folder) = (unusual_plane().await, Folder::new());
    let namespace = plane.namespace("kubectl").await;
    let (ann, bob) = tokio::join!(
        plane.identity(&namespace, "ann", []),
        plane.identity(&namespace, "bob", [])
    );
    let (token, other_token) = (ann.token(), bob.token());
    let (ann, bob) = (&*ann.username(), &*bob.username());
    folder.save("token", format!("{token}\n"));
    folder.save("ca.crt", authority_of(plane));
    folder.save(
        "plugin.sh",
        format!("#!/bin/sh\necho '{}'", credential(json!({"token": token}))),
    );
    folder.issue(json!({"token": token}));
    let exec = folder.plugin();

    let user = |user: Value| kubeconfig(own_cluster(plane), user).to_string();
    let beside_token = |more: Value| user(merged(json!({"token": token}), more));
    let cluster = |more: Value| {
        kubeconfig(merged(own_cluster(plane), more), json!({"token": token})).to_string()
    };
    let inline = |name: &str| {
        let (certificate, key) = (
            encoded(&format!("{name}.crt")),
            encoded(&format!("{name}.key")),
        );
        json!({"client-certificate-data": certificate, "client-key-data": key})
    };
    let served_as = |host: &str, authority: &str| {
        cluster(json!({"tls-server-name": host, "certificate-authority-data": encoded(authority)}))
    };
    let plugin = |more: Value| user(json!({"exec": merged(exec.clone(), more)}));
    let printing = |status: Value| plugin(json!({"command": "echo", "args": [credential(status)]}));
    let checking = |test: &str| {
        let exec = folder.script(&format!("{test} && cat credential.json"));
        let more = json!({"provideClusterInfo": true, "env": [{"name": "A", "value": "b"}, {"name": "EMPTY"}]});
        user(json!({"exec": merged(exec, more)}))
    };
    let authority = BASE64_STANDARD.encode(authority_of(plane));
    let wrapped: Vec<_> = authority
        .as_bytes()
        .chunks(64)
        .map(|line| str::from_utf8(line).unwrap())
        .collect();
    let yaml = plane.kubeconfig().replace(plane.token(), token);
    let utf16 = |text: &str| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };

    let texts = [
        ("a token", ann, beside_token(json!({}))),
        (
            "an empty token beside exec",
            ann,
            user(json!({"token": "", "exec": exec})),
        ),
        (
            "an empty token beside a file",
            ann,
            user(json!({"token": "", "tokenFile": "token"})),
        ),
        (
            "a token file beside a token",
            ann,
            user(json!({"token": other_token, "tokenFile": "token"})),
        ),
        (
            "a missing file beside a token",
            ann,
            beside_token(json!({"tokenFile": "absent"})),
        ),
        (
            "an empty password",
            ann,
            beside_token(json!({"username": "", "password": ""})),
        ),
        (
            "empty paths",
            ann,
            beside_token(json!({"client-certificate": "", "client-key": "", "tokenFile": ""})),
        ),
        (
            "empty data",
            ann,
            beside_token(json!({"client-certificate-data": "", "client-key-data": ""})),
        ),
        (
            "a stray key",
            ann,
            beside_token(json!({"client-key-data": encoded("client.key")})),
        ),
        (
            "no impersonation",
            ann,
            beside_token(json!({"as": "", "as-groups": [], "as-user-extra": {}})),
        ),
        (
            "nulls",
            ann,
            beside_token(json!({"exec": null, "auth-provider": null, "extensions": null})),
        ),
        (
            "unknown fields",
            ann,
            beside_token(json!({"color": {"of": [1]}, "extensions": [{"name": "e"}]})),
        ),
        (
            "impersonation",
            bob,
            user(json!({"token": plane.token(), "as": bob, "as-user-extra": {"a/b": ["c"]}})),
        ),
        (
            "a token beside exec",
            bob,
            user(json!({"token": other_token, "exec": exec})),
        ),
        ("a certificate", "client", user(inline("client"))),
        ("a v1 certificate", "v1-client", user(inline("v1-client"))),
        ("a P-521 key", "p521-client", user(inline("p521-client"))),
        (
            "certificate files",
            "client",
            user(
                json!({"client-certificate": certificate("client.crt"), "client-key": certificate("client.key")}),
            ),
        ),
        (
            "a certificate beside exec",
            "client",
            user(merged(
                inline("client"),
                json!({"exec": folder.script("false")}),
            )),
        ),
        (
            "a relative plugin",
            ann,
            plugin(json!({"command": "./plugin.sh", "args": null, "env": null})),
        ),
        (
            "an older plugin",
            ann,
            plugin(json!({
                "apiVersion": "client.authentication.k8s.io/v1beta1", "interactiveMode": "", "provideClusterInfo": null,
                "command": "echo", "args": [credential(json!({"token": token})).replace("/v1", "/v1beta1")],
            })),
        ),
        (
            "a plugin's certificate",
            "client",
            printing(
                json!({"token": "", "clientCertificateData": pem("client.crt"), "clientKeyData": pem("client.key")}),
            ),
        ),
        (
            "a plugin's empty certificate",
            ann,
            printing(json!({"token": token, "clientCertificateData": "", "clientKeyData": ""})),
        ),
        (
            "a plugin's variables",
            ann,
            checking(r#"[ "$A${EMPTY-unset}" = b ]"#),
        ),
        (
            "a plugin's cluster",
            ann,
            checking(&format!(
                r#"echo "$KUBERNETES_EXEC_INFO" | grep -qF '{authority}'"#
            )),
        ),
        (
            "empty cluster fields",
            ann,
            cluster(json!({"tls-server-name": "", "proxy-url": "", "certificate-authority": ""})),
        ),
        (
            "empty data beside a path",
            ann,
            cluster(json!({"certificate-authority-data": "", "certificate-authority": "ca.crt"})),
        ),
        (
            "wrapped base64",
            ann,
            cluster(json!({"certificate-authority-data": wrapped.join("\r\n") + "\n"})),
        ),
        (
            "no verification",
            ann,
            cluster(json!({"certificate-authority-data": "", "insecure-skip-tls-verify": true})),
        ),
        (
            "a trailing slash",
            ann,
            cluster(json!({"server": plane.url() + "/"})),
        ),
        (
            "a self-signed server",
            ann,
            served_as("self-signed.test", "self-signed.crt"),
        ),
        (
            "a P-521 server",
            ann,
            served_as("p521.test", "p521-authority.crt"),
        ),
        (
            "a pinned server",
            ann,
            served_as("p521.test", "p521-server.crt"),
        ),
        (
            "a repeated key",
            ann,
            yaml.replace(
                "    token:",
                &format!("    token: {other_token}\n    token:"),
            ),
        ),
        (
            "a repeated section",
            ann,
            format!("users: []\ncurrent-context: other\n{yaml}"),
        ),
        (
            "an unfinished context",
            ann,
            format!("{yaml}- name: draft\n  context: {{}}\npreferences: {{}}\n"),
        ),
        (
            "a merge key",
            ann,
            format!(
                "base: &base {{token: {token}}}\n{}",
                yaml.replace(&format!("token: \"{token}\""), "<<: *base")
            ),
        ),
        ("documents", ann, format!("---\n{yaml}---\n")),
        (
            "Windows",
            ann,
            format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        ),
    ];
    let files = texts.map(|(name, user, text)| (name, user, text.into_bytes()));
    let mut wrong = Vec::new();
    for (name, expected, content) in files.into_iter().chain([("UTF-16", ann, utf16(&yaml))]) {
        let file = folder.save("config", content);
        let users = (
            user_of_kubectl(&file, &[]).await,
            user_of(Manager::new("test").kubeconfig(&file)).await,
        );
        if users != (Ok(expected.into()), Ok(expected.into())) {
            wrong.push(format!("{name}: {users:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn a_kubeconfig_that_proves_nothing_is_refused_with_its_cause_and_never_runs_as_anonymous() {
    let (plane, folder) = (unusual_plane().await, Folder::new());
    folder.save("empty", "\n");
    let user = |user: Value| kubeconfig(own_cluster(plane), user);
    let printing = |status: Value| {
        user(json!({"exec": folder.script(&format!("echo '{}'", credential(status)))}))
    };
    let served_as = |host: &str, authority: &str| {
        let cluster = merged(
            cluster_entry(&plane.url(), &pem(authority)),
            json!({"tls-server-name": host}),
        );
        kubeconfig(cluster, json!({"token": plane.token()}))
    };
    let absent = json!({"command": "./absent", "installHint": "ask your administrator"});
    let cases = [
        ("no credentials", user(json!({"token": ""}))),
        (
            "no credentials",
            user(json!({"client-key-data": encoded("client.key")})),
        ),
        ("is empty", user(json!({"tokenFile": "empty"}))),
        ("absent", user(json!({"tokenFile": "absent"}))),
        (
            "no client-key",
            user(json!({"client-certificate-data": encoded("client.crt")})),
        ),
        (
            "does not belong",
            user(
                json!({"client-certificate-data": encoded("client.crt"), "client-key-data": encoded("server.key")}),
            ),
        ),
        ("neither a token nor", printing(json!({"token": ""}))),
        (
            "ask your administrator",
            user(json!({"exec": merged(folder.plugin(), absent)})),
        ),
        (
            "terminal",
            user(json!({"exec": merged(folder.plugin(), json!({"interactiveMode": "Always"}))})),
        ),
        (
            "both a token and a password",
            user(json!({"token": plane.token(), "username": "a", "password": "b"})),
        ),
        (
            "without as",
            user(json!({"token": plane.token(), "as-groups": ["a"]})),
        ),
        (
            "gke-gcloud-auth-plugin",
            user(json!({"auth-provider": {"name": "gcp"}})),
        ),
        (
            "expired",
            served_as("expired.test", "expired-self-signed.crt"),
        ),
        (
            "invalid peer certificate",
            served_as("self-signed.test", "authority.crt"),
        ),
        (
            "invalid peer certificate",
            served_as("p521.test", "authority.crt"),
        ),
        ("not valid for name", {
            let cluster = merged(own_cluster(plane), json!({"tls-server-name": "other.test"}));
            kubeconfig(cluster, json!({"token": plane.token()}))
        }),
    ];
    let mut wrong = Vec::new();
    for (cause, content) in cases {
        let file = folder.save("config", content.to_string());
        let (theirs, ours) =
            tokio::join!(user_of_kubectl(&file, &[]), user_of_own_process(&file, &[]));
        if theirs.is_ok() || !ours.as_ref().is_err_and(|error| error.contains(cause)) {
            wrong.push(format!("{cause}: {theirs:?}, {ours:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn the_namespace_is_the_one_that_kubectl_uses() {
    let (plane, folder) = (unusual_plane().await, Folder::new());
    for (written, expected) in [
        (json!(null), "default"),
        (json!(""), "default"),
        (json!("kube-public"), "kube-public"),
    ] {
        let mut content = kubeconfig(own_cluster(plane), json!({"token": plane.token()}));
        content["contexts"][0]["context"]["namespace"] = written;
        let file = folder.save("config", content.to_string());
        let create = "create configmap a --dry-run=server -o jsonpath={.metadata.namespace}";
        assert_eq!(kubectl(create, &file, &[]).await.unwrap(), expected);
        assert_eq!(
            Manager::new("test")
                .kubeconfig(file)
                .start()
                .await
                .unwrap()
                .own_namespace(),
            expected
        );
    }
}

#[tokio::test]
async fn no_credentials_go_over_plain_http() {
    let (requests, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let server = http_server(move |request| {
        requests.send(request.to_owned()).unwrap();
        (200, "{}".into())
    })
    .await;
    for address in [format!("http://{}", server.address), server.address.clone()] {
        let folder = Folder::new();
        let file = folder.save(
            "config",
            kubeconfig(json!({"server": address}), json!({"token": "secret"})).to_string(),
        );
        kubectl("get --raw /version", &file, &[]).await.unwrap();
        drop(Manager::new("test").kubeconfig(file).start().await.unwrap());
        for _ in ["kubectl", "manager"] {
            assert!(!seen.try_recv().unwrap().contains("secret"));
        }
    }
}

#[tokio::test]
async fn the_proxy_is_the_one_that_kubectl_uses() {
    let (plane, folder) = (unusual_plane().await, Folder::new());
    let (plain, secure) = (
        tunnel(plane, None).await,
        tunnel(plane, Some(serving("server", &TLS13, "http/1.1"))).await,
    );
    let (bare, url) = (&*plain.address, &*format!("http://{}", plain.address));
    let secure_url = &*format!("https://{}", secure.address);
    // Only the lower-case name is exempt from proxies, so this one stands in for a remote server.
    let (local, remote) = (
        &*plane.url(),
        &*plane.url().replace("127.0.0.1", "LOCALHOST"),
    );
    let with_port = &*remote.replace("https://", "");
    let cases: &[(&str, &str, Variables, bool)] = &[
        (remote, "", &[("HTTPS_PROXY", url)], true),
        (
            remote,
            "",
            &[("HTTPS_PROXY", ""), ("https_proxy", bare)],
            true,
        ),
        (remote, "", &[("HTTP_PROXY", url)], false),
        (local, "", &[("HTTPS_PROXY", url)], false),
        (
            remote,
            "",
            &[("HTTPS_PROXY", url), ("NO_PROXY", "a.test, localhost,")],
            false,
        ),
        (
            remote,
            "",
            &[("HTTPS_PROXY", url), ("no_proxy", with_port)],
            false,
        ),
        (
            remote,
            "",
            &[
                ("HTTPS_PROXY", url),
                ("NO_PROXY", "localhost:1,host,.localhost,10.0.0.0/8,,"),
            ],
            true,
        ),
        (local, url, &[("NO_PROXY", "*")], true),
        (local, secure_url, &[], true),
    ];
    let mut wrong = Vec::new();
    for &(server, proxy_url, variables, proxied) in cases {
        let cluster = cluster_entry(server, &(authority_of(plane) + &pem("authority.crt")));
        let cluster = merged(cluster, json!({"proxy-url": proxy_url}));
        let file = folder.save(
            "config",
            kubeconfig(cluster, json!({"token": plane.token()})).to_string(),
        );
        let tunnels = || plain.accepted() + secure.accepted();
        let (before, theirs) = (tunnels(), user_of_kubectl(&file, variables).await);
        let (between, ours) = (tunnels(), user_of_own_process(&file, variables).await);
        let routes = [between > before, tunnels() > between];
        if theirs.is_err() || theirs != ours || routes != [proxied; 2] {
            wrong.push(format!(
                "{server} {proxy_url} {variables:?}: {theirs:?}, {ours:?}, {routes:?}"
            ));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
