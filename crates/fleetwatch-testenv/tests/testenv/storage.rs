//! Restarts, snapshots and compaction, on a control plane of their own.

use std::net::TcpStream;

use fleetwatch_testenv::{ControlPlane, FaultProxy};

use crate::fixtures::{config_map, config_maps};

#[tokio::test]
async fn a_restore_goes_back_and_a_restart_does_not() {
    let cp = ControlPlane::start().await.unwrap();
    let proxy = FaultProxy::start(&cp).unwrap();
    let (client, maps) = (proxy.client(), config_maps("default"));
    client.apiserver_version().await.unwrap();
    cp.apply(config_map("default", "kept", "old")).await;
    let snapshot = cp.snapshot().await.unwrap();
    for round in 0..50 {
        cp.apply(config_map("default", "kept", &round.to_string()))
            .await;
    }
    cp.apply(config_map("default", "lost", "")).await;
    let before = cp.revision().await.unwrap();

    cp.restore(&snapshot).await.unwrap();
    assert_eq!(
        cp.get(&format!("{maps}/kept")).await["data"]["value"],
        "old"
    );
    assert_eq!(cp.get_opt(&format!("{maps}/lost")).await, None);
    let restored = cp.revision().await.unwrap();
    assert!(restored < before, "{restored} is not below {before}");

    cp.apply(config_map("default", "later", "")).await;
    cp.compact().await.unwrap();
    cp.compact().await.unwrap();
    cp.stop_api_server();
    assert!(client.apiserver_version().await.is_err());
    cp.start_api_server().await.unwrap();
    client.apiserver_version().await.unwrap();
    assert_eq!(cp.list(&maps).await.len(), 2);
    let past = format!("{maps}?resourceVersion={restored}&resourceVersionMatch=Exact");
    assert_eq!(
        cp.request("GET", &past, None).await.unwrap_err().code(),
        Some(410)
    );

    let foreign = ControlPlane::shared()
        .await
        .restore(&snapshot)
        .await
        .unwrap_err();
    assert!(foreign.to_string().contains("another control plane"));

    // Unwinding drops it, and the drop returns only when everything is gone.
    let folder = cp.folder().to_owned();
    let connection = TcpStream::connect(cp.url().trim_start_matches("https://")).unwrap();
    let failing_test = std::thread::spawn(move || {
        let _owned = cp;
        panic!("a test fails");
    });
    assert!(failing_test.join().is_err());
    assert!(!folder.exists());
    assert!(matches!(connection.peek(&mut [0]), Ok(0) | Err(_)));
}

#[tokio::test]
async fn saved_data_starts_another_control_plane() {
    let (first, kept) = (ControlPlane::shared().await, tempfile::tempdir().unwrap());
    let (namespace, folder) = (first.namespace("saved").await, kept.path().join("data"));
    first.save_data(&folder).await.unwrap();

    let second = ControlPlane::builder()
        .saved_data(folder)
        .start()
        .await
        .unwrap();
    let path = format!("/api/v1/namespaces/{namespace}");
    assert_eq!(second.get(&path).await, first.get(&path).await);
}
