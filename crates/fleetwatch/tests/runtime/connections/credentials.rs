//! Credentials and authorities that expire, rotate, hang or stop working.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use fleetwatch::{Connection, Replicas, prelude::*, providers::Contexts};
use fleetwatch_testenv::{Failure, Fault, FaultProxy, Match, eventually};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rustls::version::{TLS12, TLS13};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command, time::timeout};

use super::{
    Folder, authority_of, cluster_entry,
    front::{Gateway, checking_clients, http_server, serving},
    kubeconfig, pem, username,
};
use crate::{
    fixture::{Fixture, child, config_maps, read},
    fleet::{Listed, healthy_members, problem_of},
    replicas::patient,
};

fn through_proxy(f: &Fixture, user: Value) -> String {
    kubeconfig(cluster_entry(&f.proxy.url(), &authority_of(f.plane)), user).to_string()
}

fn manager(f: &Fixture, folder: &Folder, kubeconfig: impl ToString) -> Manager {
    Manager::new("test")
        .kubeconfig(folder.save("config", kubeconfig.to_string()))
        .namespace(&f.namespace)
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

/// Writes a new value from outside, and waits until the cache has it.
async fn sees_a_change(f: &Fixture, cx: &Context, value: &str) {
    f.put("a", value).await;
    eventually(format!("the value {value}"), async || {
        read(cx, "a").await.is_ok_and(|read| read == value)
    })
    .await;
}

#[tokio::test]
async fn a_plugins_certificate_that_the_handshake_refuses_is_replaced() {
    for (version, protocol) in [(&TLS13, "h2"), (&TLS12, "h2"), (&TLS13, "http/1.1")] {
        let (f, folder) = (Fixture::new().await, Folder::new());
        // The first certificate is refused only once the gateway restarts and begins to ask for one.
        let gateway = Gateway::start(f.plane, serving("server", version, protocol)).await;
        let issue = |name: &str| {
            let (certificate, key) = (pem(&format!("{name}.crt")), pem(&format!("{name}.key")));
            json!({"token": f.plane.token(), "clientCertificateData": certificate, "clientKeyData": key})
        };
        folder.issue(issue("expired-client"));
        let content = kubeconfig(
            cluster_entry(&gateway.url(), &pem("authority.crt")),
            json!({"exec": folder.plugin()}),
        );
        let running = manager(&f, &folder, content).start().await.unwrap();
        let cx = running.context("reader");
        sees_a_change(&f, &cx, "1").await;

        folder.issue(issue("client"));
        gateway.restart(checking_clients(version, protocol));
        sees_a_change(&f, &cx, "2").await;
        assert_eq!(folder.plugin_runs(), 2, "{version:?} {protocol}");
    }
}

#[tokio::test]
async fn a_rotated_authority_is_read_again_for_the_home_cluster_and_for_a_member() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    let gateway = Gateway::start(f.plane, serving("server", &TLS13, "h2")).await;
    let user = json!({"token": f.plane.token()});
    let home =
        |authority: &str| kubeconfig(cluster_entry(&gateway.url(), &pem(authority)), user.clone());
    let by_file = kubeconfig(
        json!({"server": gateway.url(), "certificate-authority": "ca.crt"}),
        user.clone(),
    );
    folder.save("ca.crt", pem("authority.crt"));
    let members = Contexts::default().file(folder.save("members", by_file.to_string()));
    let running = manager(&f, &folder, home("authority.crt"))
        .members(members)
        .start()
        .await
        .unwrap();
    healthy_members(&running, &["x"]).await;
    let cx = running.context("reader");
    let member = cx.cluster("x").await.unwrap();
    sees_a_change(&f, &cx, "1").await;
    sees_a_change(&f, &member, "1").await;

    folder.save("ca.crt", pem("self-signed.crt"));
    folder.save("config", home("self-signed.crt").to_string());
    gateway.restart(serving("self-signed", &TLS13, "h2"));
    sees_a_change(&f, &cx, "2").await;
    sees_a_change(&f, &member, "2").await;
}

#[tokio::test]
async fn a_hanging_plugin_and_its_children_are_ended_and_hold_up_no_other_member() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    let fifo = folder.path().join("alive");
    assert!(
        Command::new("mkfifo")
            .arg(&fifo)
            .status()
            .await
            .unwrap()
            .success()
    );
    // Each process of the plugin holds the pipe open, so its end says that all of them are gone.
    let mut alive = pipe::OpenOptions::new().open_receiver(&fifo).unwrap();
    let hanging = folder.script("exec 3> alive; echo >&3; sleep 45; true");
    let permits = [fleetwatch::providers::Permit::Programs];
    let members = Listed::new();
    members.put(
        "hanging",
        Ok(Connection::untrusted(
            through_proxy(&f, json!({"exec": hanging})).as_bytes(),
            &permits,
        )),
    );
    let hasty =
        |manager: Manager| manager.tune(|tuning| tuning.request_timeout(Duration::from_secs(2)));
    let started = f
        .start_with(|manager| hasty(manager).members(members.provider()))
        .await;
    let problem = problem_of(&started, "hanging", Cause::Config)
        .await
        .to_string();
    assert!(problem.contains("did not load within 2s"), "{problem}");
    members.add("healthy", f.plane.config());
    eventually("a second attempt", async || {
        folder.plugin_runs() > 1 && started.fleet().get("healthy").is_ok()
    })
    .await;

    started.running.shutdown().await.unwrap();
    let mut lines = Vec::new();
    timeout(Duration::from_secs(30), alive.read_to_end(&mut lines))
        .await
        .unwrap()
        .unwrap();
    assert!(!lines.is_empty());
}

#[tokio::test]
async fn one_run_of_a_plugin_serves_the_lease_and_every_call_until_the_token_expires() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    folder.issue(json!({"token": f.plane.token(), "expirationTimestamp": in_seconds(59)}));
    let manager = manager(
        &f,
        &folder,
        through_proxy(&f, json!({"exec": folder.plugin()})),
    );
    let running = manager
        .replicas(patient(Replicas::leader_elect()))
        .start()
        .await
        .unwrap();
    for _ in 0..20 {
        running.home().get_path("/version").await.unwrap();
    }
    assert_eq!((running.is_leader(), folder.plugin_runs()), (true, 1));
}

#[tokio::test]
async fn a_reload_keeps_the_context_that_the_process_began_with() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    let (first, next) = (
        f.plane.identity(&f.namespace, "first", []).await,
        f.plane.identity(&f.namespace, "next", []).await,
    );
    let running = manager(
        &f,
        &folder,
        through_proxy(&f, json!({"token": first.token()})),
    )
    .start()
    .await
    .unwrap();
    let mut moved: Value =
        serde_json::from_str(&through_proxy(&f, json!({"token": next.token()}))).unwrap();
    moved["users"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "admin", "user": {"token": f.plane.token()}}));
    moved["contexts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "admin", "context": {"cluster": "c", "user": "admin"}}));
    moved["current-context"] = "admin".into();
    folder.save("config", moved.to_string());
    let _expired = f
        .proxy
        .inject(Match::any().token(first.token()), Fault::status(401));
    eventually("a reload", async || {
        running.home().get_path("/api").await.is_ok()
    })
    .await;
    assert_eq!(username(running.home()).await.unwrap(), next.username());
}

#[tokio::test]
async fn an_expired_token_is_replaced_before_it_is_refused_even_if_the_current_context_has_moved() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    let next = f.plane.identity(&f.namespace, "next", []).await;
    folder.issue(json!({"token": f.plane.token(), "expirationTimestamp": in_seconds(1)}));
    let content = through_proxy(&f, json!({"exec": folder.plugin()}));
    let running = manager(&f, &folder, content).start().await.unwrap();
    let runs = folder.plugin_runs();
    folder.save("config", f.plane.kubeconfig());
    folder.issue(json!({"token": next.token(), "expirationTimestamp": in_seconds(3600)}));
    eventually("the next token", async || {
        username(running.home()).await.unwrap() == next.username()
    })
    .await;
    assert_eq!(folder.plugin_runs(), runs + 1);
}

#[tokio::test]
async fn a_server_that_is_down_does_not_make_the_plugin_run_again() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    folder.issue(json!({"token": f.plane.token()}));
    let content = through_proxy(&f, json!({"exec": folder.plugin()}));
    let down = f.proxy.inject(Match::any(), Fault::status(503));
    let members = Contexts::default().file(folder.save("members", content));
    let running = Manager::new("test")
        .config(f.plane.config())
        .namespace(&f.namespace)
        .members(members);
    let running = running.start().await.unwrap();
    down.wait_for_hits(3).await;
    drop(down);
    healthy_members(&running, &["x"]).await;

    let _down = f.proxy.refuse_connections();
    let member = running.context("reader").cluster("x").await.unwrap();
    assert_eq!(
        read(&member, "a").await.unwrap_err().cause(),
        Cause::Unreachable
    );
    assert_eq!(folder.plugin_runs(), 1);
}

/// How Rancher answers a token that it does not know.
fn unauthenticated() -> Fault {
    let message = r#"clusters.management.cattle.io "c" is forbidden: User "system:unauthenticated" cannot get it"#;
    Fault::status(Failure::new(403).message(message))
}

#[tokio::test]
async fn a_token_that_a_gateway_takes_for_nobodys_is_reloaded() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    let old = f.plane.identity(&f.namespace, "old", []).await;
    folder.issue(json!({"token": old.token()}));
    let content = through_proxy(&f, json!({"exec": folder.plugin()}));
    let running = manager(&f, &folder, content).start().await.unwrap();
    folder.issue(json!({"token": f.plane.token()}));
    let _expired = f
        .proxy
        .inject(Match::any().token(old.token()), unauthenticated());
    running
        .context("writer")
        .create_dynamic(&config_maps(), &child("a", "1"))
        .await
        .unwrap();
}

#[tokio::test]
async fn credentials_that_reach_no_api_server_do_not_replace_those_that_do() {
    let (f, members) = (Fixture::new().await, Listed::new());
    members.add("m", f.plane.config());
    let started = f
        .start_with(|manager| manager.members(members.provider()))
        .await;
    for (fault, cause) in [
        (unauthenticated(), Cause::Unauthorized),
        (
            Fault::status(Failure::new(403).plain_text("Forbidden")),
            Cause::Forbidden,
        ),
        (
            Fault::status(Failure::new(404).plain_text("404 page not found")),
            Cause::Unavailable,
        ),
        (Fault::ok("<html>Sign in</html>"), Cause::Unreachable),
    ] {
        healthy_members(&started, &["m"]).await;
        let gateway = FaultProxy::start(f.plane).unwrap();
        let _answer = gateway.inject(Match::any(), fault);
        members.add("m", gateway.config());
        problem_of(&started, "m", cause).await;
        assert_eq!(
            started
                .fleet()
                .get("m")
                .unwrap()
                .get_path("/livez")
                .await
                .unwrap(),
            "ok"
        );
        members.add("m", f.plane.config());
    }
}

#[tokio::test]
async fn empty_fields_in_a_members_kubeconfig_need_no_permit() {
    let (f, members) = (Fixture::new().await, Listed::new());
    let mut cluster = cluster_entry(&f.plane.url(), &authority_of(f.plane));
    let mut user = json!({"token": f.plane.token(), "as-user-extra": {}, "as-groups": []});
    for field in ["proxy-url", "certificate-authority", "tls-server-name"] {
        cluster[field] = "".into();
    }
    for field in [
        "as",
        "as-uid",
        "username",
        "password",
        "tokenFile",
        "client-certificate",
        "client-key",
    ] {
        user[field] = "".into();
    }
    members.put(
        "m",
        Ok(Connection::untrusted(
            kubeconfig(cluster, user).to_string().as_bytes(),
            &[],
        )),
    );
    let started = f
        .start_with(|manager| manager.members(members.provider()))
        .await;
    let first = eventually("an attempt", async || {
        started
            .fleet()
            .members()
            .pop()
            .filter(|member| member.connected || member.problem().is_some())
    });
    assert_eq!(first.await.problem().map(Error::to_string), None);
}

#[tokio::test]
async fn an_expired_oidc_token_is_refreshed_and_the_next_refresh_token_is_saved() {
    let (f, folder) = (Fixture::new().await, Folder::new());
    let user = f.plane.identity(&f.namespace, "user", []).await;
    let (id_token, grants) = (user.token().to_owned(), Arc::new(Mutex::new(Vec::new())));
    let log = grants.clone();
    let issuer = http_server(move |request| {
        if request.starts_with("GET /.well-known/openid-configuration ") {
            let host = request
                .lines()
                .find_map(|line| line.strip_prefix("host: "))
                .unwrap();
            return (
                200,
                json!({"token_endpoint": format!("http://{host}/token")}).to_string(),
            );
        }
        log.lock().unwrap().push(request.to_owned());
        (
            200,
            json!({"id_token": id_token, "refresh_token": "second-refresh-token"}).to_string(),
        )
    })
    .await;
    let expired = format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let settings = json!({
        "idp-issuer-url": format!("http://{}/", issuer.address), "client-id": "id", "client-secret": "a b",
        "id-token": expired, "refresh-token": "first-refresh-token",
    });
    let content = through_proxy(
        &f,
        json!({"auth-provider": {"name": "oidc", "config": settings}}),
    );
    let running = manager(&f, &folder, &content).start().await.unwrap();
    assert_eq!(username(running.home()).await.unwrap(), user.username());

    let [grant] = &grants.lock().unwrap().clone()[..] else {
        panic!("{grants:?}")
    };
    assert!(
        grant.ends_with("grant_type=refresh_token&refresh_token=first-refresh-token"),
        "{grant}"
    );
    assert!(grant.contains("Basic aWQ6YSti"), "{grant}");
    let saved = fs::read_to_string(folder.path().join("config")).unwrap();
    assert_eq!(
        saved,
        content
            .replace("first-refresh", "second-refresh")
            .replace(&expired, user.token())
    );
}
