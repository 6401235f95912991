//! Faults below HTTP, and the proxy's protocols.

use fleetwatch_testenv::{ControlPlane, FaultProxy, Match, eventually};
use futures::future::join_all;
use http::Version;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::timeout;

use super::{
    Scene, VERSIONS,
    client::{Client, QUIET},
};

#[tokio::test]
async fn a_blackhole_is_silent_and_then_lets_everything_through() {
    for version in VERSIONS {
        let scene = Scene::new(version).await;
        let mut watch = scene.watch().await;
        let half_open = scene.proxy.blackhole_open_connections();
        assert_eq!(scene.create("a").await.unwrap().status, 201);
        assert!(watch.is_silent().await);

        let blackhole = scene.proxy.blackhole();
        assert!(timeout(QUIET, scene.client.connect()).await.is_err());
        drop((half_open, blackhole));
        assert_eq!(watch.next_name().await, "a");
    }
}

#[tokio::test]
async fn a_refusal_closes_connections_and_keeps_the_port() {
    for version in VERSIONS {
        let scene = Scene::new(version).await;
        let watch = scene.watch().await;
        assert_eq!(scene.proxy.open_connections(), 1);
        let refusal = scene.proxy.refuse_connections();
        assert!(watch.rest().await.is_err());
        assert!(scene.client.connect().await.is_err());
        eventually("nothing to be open", async || {
            scene.proxy.open_connections() + scene.proxy.in_flight(Match::any()) == 0
        })
        .await;
        drop(refusal);

        eventually("the port", async || scene.client.connect().await).await;
        let watch = scene.watch().await;
        drop(scene.proxy);
        assert!(watch.rest().await.is_err());
    }
}

#[tokio::test]
async fn a_crash_lets_exactly_the_chosen_writes_commit() {
    let scene = Scene::new(Version::HTTP_2).await;
    let crash = scene.proxy.crash_after(3, Match::any());
    assert_eq!(scene.create("Invalid_Name").await.unwrap().status, 422);
    assert_eq!(scene.create("first").await.unwrap().status, 201);
    assert!(!crash.has_happened());

    let replies = join_all(["a", "b", "c", "d", "e"].map(|name| scene.create(name))).await;
    crash.wait().await;
    assert!(replies.iter().filter(|reply| reply.is_ok()).count() <= 1);
    assert_eq!(
        (
            crash.committed().len(),
            scene.cp.list(&scene.maps).await.len()
        ),
        (3, 3)
    );
    assert!(scene.client.get("/version").await.is_err());

    drop(crash);
    assert_eq!(
        eventually("a write", async || scene.create("after").await)
            .await
            .status,
        201
    );
}

#[tokio::test]
async fn fifty_proxies_share_a_server_and_negotiate_their_protocol() {
    let cp = ControlPlane::shared().await;
    let mut proxies: Vec<_> = (0..49)
        .map(|_| (FaultProxy::start(cp).unwrap(), Version::HTTP_2))
        .collect();
    proxies.push((
        FaultProxy::builder().http1_only().start(cp).unwrap(),
        Version::HTTP_11,
    ));
    for (proxy, version) in &proxies {
        let client = Client::new(&proxy.config(), "not-a-token", Version::HTTP_2);
        assert_eq!(client.get("/api").await.unwrap().status, 401);
        assert_eq!(proxy.requests()[0].is_http2(), *version == Version::HTTP_2);
    }
}

#[tokio::test]
async fn the_stream_limit_is_announced() {
    let cp = ControlPlane::shared().await;
    let proxy = FaultProxy::builder()
        .max_concurrent_streams(2)
        .start(cp)
        .unwrap();
    let stream = TokioIo::new(
        Client::new(&proxy.config(), "", Version::HTTP_2)
            .connect()
            .await
            .unwrap(),
    );
    let (sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream)
        .await
        .unwrap();
    tokio::spawn(connection);
    let get = |path: &str| {
        let request = http::Request::get(format!("{}{path}", proxy.url()));
        let request = request.header("authorization", format!("Bearer {}", cp.token()));
        sender
            .clone()
            .send_request(request.body(String::new()).unwrap())
    };
    let watch = "/api/v1/nodes?watch=true&resourceVersion=0";
    let (first, _second) = (get(watch).await.unwrap(), get(watch).await.unwrap());
    let mut third = Box::pin(get("/version"));
    assert!(timeout(QUIET, &mut third).await.is_err());
    drop(first);
    assert_eq!(third.await.unwrap().status(), 200);
}
