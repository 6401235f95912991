//! Exec, attach and port forwarding through the raw client, with a real API server and a stand-in kubelet.

use std::sync::Arc;

use fleetwatch::k8s_openapi::api::core::v1::Pod;
use fleetwatch_testenv::ControlPlane;
use futures::{SinkExt, StreamExt};
use kube::{Api, api::AttachParams};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tokio_rustls::{TlsAcceptor, rustls};
use tokio_tungstenite::tungstenite::{
    Message,
    handshake::server::{Request, Response},
};

use crate::{fleet::Listed, support::manager};

const PORT: u16 = 5432;

/// Answers an exec or an attach with the path that it was asked for, and echoes on a forwarded port.
async fn serve_as_kubelet(listener: TcpListener) {
    let certified = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new({
        #[allow(deprecated, reason = "tests need no post-quantum key exchange")]
        rustls::crypto::ring::default_provider()
    }))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![certified.cert.der().clone()], key.into());
    let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
    loop {
        let stream = acceptor
            .accept(listener.accept().await.unwrap().0)
            .await
            .unwrap();
        let mut path = String::new();
        let greet = |request: &Request, mut response: Response| {
            path = request.uri().to_string();
            response.headers_mut().insert(
                "sec-websocket-protocol",
                "v4.channel.k8s.io".parse().unwrap(),
            );
            Ok(response)
        };
        let mut socket = tokio_tungstenite::accept_hdr_async(stream, greet)
            .await
            .unwrap();
        // The first byte of a message is its channel.
        let message = |channel: u8, content: &[u8]| Message::binary([&[channel], content].concat());
        if path.starts_with("/portForward") {
            for channel in [0, 1] {
                socket
                    .send(message(channel, &PORT.to_le_bytes()))
                    .await
                    .unwrap();
            }
            let received = socket.next().await.unwrap().unwrap();
            socket.send(received).await.unwrap();
        } else {
            socket.send(message(1, path.as_bytes())).await.unwrap();
            socket
                .send(message(3, br#"{"status":"Success"}"#))
                .await
                .unwrap();
        }
        tokio::spawn(async move { while let Some(Ok(_)) = socket.next().await {} });
    }
}

#[tokio::test]
async fn exec_attach_and_port_forwarding_work_in_the_home_cluster_and_in_a_member() {
    // Otherwise the server would speak SPDY to the kubelet.
    let plane = ControlPlane::builder()
        .api_server_flag("--feature-gates=TranslateStreamCloseWebsocketRequests=false");
    let plane = plane.start().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
    });
    tokio::spawn(serve_as_kubelet(listener));
    plane
        .create(
            "/api/v1/nodes",
            json!({"metadata": {"name": "n"}, "status": status}),
        )
        .await;
    let namespace = plane.namespace("exec").await;
    let pod = json!({"metadata": {"name": "db"}, "spec": {"nodeName": "n", "containers": [{"name": "main", "image": "a"}]}});
    plane
        .create(&format!("/api/v1/namespaces/{namespace}/pods"), pod)
        .await;

    let members = Listed::new();
    members.add("east", plane.config());
    let running = manager(plane.config(), &namespace)
        .0
        .members(members.provider())
        .start()
        .await
        .unwrap();
    let home = running.context("direct");
    for cx in [home.cluster("east").await.unwrap(), home] {
        let pods = Api::<Pod>::namespaced(cx.connection().raw_client(), &namespace);
        let exec = pods
            .exec("db", ["psql"], &AttachParams::default())
            .await
            .unwrap();
        let attach = pods.attach("db", &AttachParams::default()).await.unwrap();
        for (mut process, expected) in [(exec, "/db/main?command=psql"), (attach, "/attach/")] {
            let mut output = String::new();
            process
                .stdout()
                .unwrap()
                .read_to_string(&mut output)
                .await
                .unwrap();
            assert!(output.contains(expected), "{output}");
        }

        let mut forwarder = pods.portforward("db", &[PORT]).await.unwrap();
        let (mut stream, mut echo) = (forwarder.take_stream(PORT).unwrap(), [0; 4]);
        stream.write_all(b"ping").await.unwrap();
        stream.read_exact(&mut echo).await.unwrap();
        assert_eq!(&echo, b"ping");
        // The shared connections are as they were.
        assert!(cx.get::<Pod>("db").await.unwrap().is_some());
    }
}
