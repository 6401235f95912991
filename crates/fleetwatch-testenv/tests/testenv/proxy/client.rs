//! A client that shows exactly what came over the wire, and never retries.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Uri, Version};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

pub type Error = Box<dyn std::error::Error + Send + Sync>;

const DEADLINE: Duration = Duration::from_secs(60);
/// Only for showing that nothing happens, which no condition can signal.
pub const QUIET: Duration = Duration::from_millis(200);

/// Opens a connection for each request.
#[derive(Clone)]
pub struct Client {
    url: Uri,
    tls: TlsConnector,
    token: String,
    version: Version,
    pub accept: &'static str,
}

impl Client {
    pub fn new(config: &kube::Config, token: &str, version: Version) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(config.root_cert.clone().unwrap().remove(0).into())
            .unwrap();
        #[allow(deprecated, reason = "the tests need no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        if version == Version::HTTP_2 {
            tls.alpn_protocols.insert(0, b"h2".to_vec());
        }
        let (url, token) = (config.cluster_url.clone(), token.to_owned());
        Self {
            url,
            tls: Arc::new(tls).into(),
            token,
            version,
            accept: "application/json",
        }
    }

    pub async fn connect(&self) -> Result<TlsStream<TcpStream>, Error> {
        let socket = TcpStream::connect(self.url.authority().unwrap().as_str()).await?;
        socket.set_nodelay(true)?;
        Ok(self.tls.connect("127.0.0.1".try_into()?, socket).await?)
    }

    pub async fn get(&self, path: &str) -> Result<Reply, Error> {
        timeout(DEADLINE, self.send("GET", path, String::new()))
            .await
            .unwrap()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Reply, Error> {
        timeout(DEADLINE, self.send("POST", path, body.to_string()))
            .await
            .unwrap()
    }

    async fn send(&self, method: &str, path: &str, body: String) -> Result<Reply, Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("https://{}{path}", self.url.authority().unwrap()))
            .header("authorization", format!("Bearer {}", self.token))
            .header("accept", self.accept)
            .header("content-type", "application/json")
            .body(Full::<Bytes>::from(body))?;
        let stream = self.connect().await?;
        let response = if self.version == Version::HTTP_2
            && stream.get_ref().1.alpn_protocol() == Some(b"h2")
        {
            let (mut sender, connection) =
                conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        } else {
            let (mut sender, connection) = conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        };
        let (parts, body) = response.into_parts();
        Ok(Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body,
            unread: Vec::new(),
        })
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    unread: Vec<u8>,
}

impl Reply {
    /// Returns false at the clean end of the body.
    async fn read(&mut self) -> hyper::Result<bool> {
        let frame = timeout(DEADLINE, self.body.frame())
            .await
            .unwrap()
            .transpose()?;
        Ok(frame
            .map(|frame| self.unread.extend(frame.into_data().unwrap()))
            .is_some())
    }

    pub async fn event(&mut self) -> Value {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap();
            }
            assert!(self.read().await.unwrap(), "the watch ended");
        }
    }

    pub async fn next_name(&mut self) -> Value {
        self.event().await["object"]["metadata"]["name"].take()
    }

    pub async fn is_silent(&mut self) -> bool {
        timeout(QUIET, self.event()).await.is_err()
    }

    /// The rest of the body: `Ok` if it ends cleanly, `Err` if it breaks.
    pub async fn rest(mut self) -> Result<String, String> {
        loop {
            match self.read().await {
                Ok(true) => {}
                Ok(false) => return Ok(String::from_utf8(self.unread).unwrap()),
                Err(_) => return Err(String::from_utf8(self.unread).unwrap()),
            }
        }
    }

    pub async fn json(self) -> Value {
        serde_json::from_str(&self.rest().await.unwrap()).unwrap()
    }
}
