//! Calls the extender as kube-scheduler would.

use std::{io, net::SocketAddr};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

pub fn request(method: &str, path: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

/// Sends one request and returns the status and the body of the reply.
pub async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
) -> io::Result<(u16, String)> {
    // A server that refuses early may close before it has read everything, and its reply still counts.
    let sent = stream.write_all(request.as_bytes()).await;
    let mut reply = Vec::new();
    let received = stream.read_to_end(&mut reply).await;
    match String::from_utf8_lossy(&reply).split_once("\r\n\r\n") {
        Some((head, body)) => Ok((head[9..12].parse().unwrap(), body.to_owned())),
        None => Err(sent
            .and(received)
            .err()
            .unwrap_or_else(|| io::Error::other("no HTTP reply"))),
    }
}

pub fn binding(pod: &Value, node: &str) -> Value {
    let meta = &pod["metadata"];
    json!({"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"], "Node": node})
}

impl Client {
    pub async fn send(self, request: &str) -> io::Result<(u16, String)> {
        exchange(TcpStream::connect(self.0).await?, request).await
    }

    pub async fn try_call(self, verb: &str, body: &Value) -> Result<Value, String> {
        match self
            .send(&request("POST", &format!("/{verb}"), &body.to_string()))
            .await
        {
            Ok((200, reply)) => Ok(serde_json::from_str(&reply).unwrap()),
            other => Err(format!("{other:?}")),
        }
    }

    /// Why the node fails, or an empty string.
    pub async fn try_filter(self, pod: &Value, node: &str) -> Result<String, String> {
        let reply = self
            .try_call(
                "filter",
                &json!({"Pod": pod, "Nodes": null, "NodeNames": [node]}),
            )
            .await?;
        let reason = reply["FailedNodes"][node].as_str().unwrap_or_default();
        assert_eq!(
            reply["NodeNames"],
            if reason.is_empty() {
                json!([node])
            } else {
                json!([])
            }
        );
        Ok(reason.to_owned())
    }

    pub async fn filter(self, pod: &Value, node: &str) -> String {
        self.try_filter(pod, node).await.unwrap()
    }

    pub async fn score(self, pod: &Value, node: &str) -> Value {
        self.try_call("prioritize", &json!({"Pod": pod, "NodeNames": [node]}))
            .await
            .unwrap()[0]["Score"]
            .take()
    }

    /// The reply's `Error`.
    pub async fn bind(self, pod: &Value, node: &str) -> String {
        self.try_call("bind", &binding(pod, node)).await.unwrap()["Error"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}
