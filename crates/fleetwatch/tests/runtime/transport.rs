//! The wire: HTTP versions, headers, compression and proxies.

use std::time::Duration;

use fleetwatch::prelude::*;
use fleetwatch_testenv::{FaultProxy, Match};
use futures::future::{join_all, try_join_all};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
};

use crate::fixture::{Fixture, Valued, child, config_maps};

/// A write behind a full connection would wait for a watch to end, and so miss its deadline.
async fn write_beside_watches(f: &Fixture, count: usize) {
    let (_manager, cx) = f.context().await;
    try_join_all((0..count).map(|index| {
        cx.get::<Valued>(format!("o{index}"))
            .dedicated()
            .into_future()
    }))
    .await
    .unwrap();
    f.proxy
        .wait_for_watches(Match::watch("configmaps"), count)
        .await;
    cx.apply_dynamic(&config_maps(), &child("o0", "1"))
        .await
        .unwrap();
    assert!(cx.get::<Valued>("o0").dedicated().await.unwrap().is_some());
}

#[tokio::test]
async fn more_watches_than_one_http2_connection_holds_open_a_second_and_block_nothing() {
    let f = Fixture::new().await;
    write_beside_watches(&f, 120).await;
    let requests = f.proxy.requests();
    assert!(requests.iter().all(|request| request.is_http2()));
    let watches = f.proxy.requests_matching(Match::watch("configmaps"));
    let connections: std::collections::BTreeSet<_> =
        watches.iter().map(|watch| watch.connection()).collect();
    assert!((2..10).contains(&connections.len()), "{connections:?}");
}

#[tokio::test]
async fn a_server_without_http2_is_spoken_to_in_http1() {
    let mut f = Fixture::new().await;
    f.proxy = FaultProxy::builder().http1_only().start(f.plane).unwrap();
    write_beside_watches(&f, 3).await;
    assert!(f.proxy.requests().iter().all(|request| !request.is_http2()));
}

#[tokio::test]
async fn every_request_names_the_program_and_the_library() {
    let f = Fixture::new().await;
    let (manager, cx) = f.context().await;
    cx.apply_dynamic(&Kind::new("v1", "ConfigMap"), &child("a", "1"))
        .await
        .unwrap();
    manager
        .home()
        .raw_client()
        .apiserver_version()
        .await
        .unwrap();
    assert_eq!(manager.home().get_path("/livez").await.unwrap(), "ok");
    for request in f.proxy.requests() {
        assert_eq!(
            request.header("user-agent").unwrap(),
            concat!("test fleetwatch/", env!("CARGO_PKG_VERSION")),
            "{request:?}"
        );
    }
}

/// An HTTP proxy that tunnels to one address, whatever it is asked for. It reports each request's head,
/// and after each tunnel the number of bytes that came back.
async fn serve_tunnels(
    listener: TcpListener,
    server: String,
    reports: mpsc::UnboundedSender<(String, u64)>,
) {
    let mut tunnels = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let (server, reports) = (server.clone(), reports.clone());
        tunnels.spawn(async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await.unwrap() > 2 {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let (from_server, to_server) = TcpStream::connect(server).await.unwrap().into_split();
            let mut server = tokio::io::join(
                tokio::io::AsyncReadExt::take(from_server, u64::MAX),
                to_server,
            );
            let _ = copy_bidirectional(&mut client, &mut server).await;
            let _ = reports.send((head, u64::MAX - server.reader().limit()));
        });
    }
}

#[tokio::test]
async fn a_list_comes_compressed_and_whole_through_a_connect_proxy() {
    let f = Fixture::new().await;
    let large = "x".repeat(200_000);
    join_all(["a", "b", "c"].map(|name| f.put(name, &large))).await;
    let (listener, (reporter, mut reports)) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        mpsc::unbounded_channel(),
    );
    let server = f.plane.url().replace("https://", "");
    let mut config = f.plane.config();
    config.proxy_url = Some(
        format!("http://user:p%40ss@{}", listener.local_addr().unwrap())
            .parse()
            .unwrap(),
    );
    tokio::spawn(serve_tunnels(listener, server.clone(), reporter));

    let manager = f.start_with(|manager| manager.config(config)).await;
    // Before 1.37, only a list that is not streamed is compressed.
    let listed = manager
        .context("c")
        .list::<Valued>()
        .namespace(&f.namespace)
        .live_untracked()
        .await
        .unwrap();
    assert_eq!(listed[2].data.value, large);
    manager.running.shutdown().await.unwrap();
    let (head, bytes) = tokio::time::timeout(Duration::from_secs(60), reports.recv())
        .await
        .unwrap()
        .unwrap();
    assert!(
        head.starts_with(&format!("CONNECT {server} ")) && head.contains("Basic dXNlcjpwQHNz"),
        "{head}"
    );
    assert!(bytes < 100_000, "{bytes} bytes");
}
