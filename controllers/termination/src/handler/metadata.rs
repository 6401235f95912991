//! HTTP to the instance metadata service.
//!
//! Each request has a TCP connection of its own. There is no code here that could use a proxy or
//! follow a redirect, and no pooled connection to go stale.

use std::{fmt, future::pending, str::FromStr, time::Duration};

use bytes::Bytes;
use fleetwatch::BoxError;
use http::{Method, Request, StatusCode, Uri, header, response::Parts, uri::Authority};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};

/// The service is on the machine's own host, and a notice is short-lived: a new poll beats a long wait.
pub(super) const DEADLINE: Duration = Duration::from_secs(3);
const LARGEST_BODY: usize = 256 << 10;
const LONGEST_QUOTE: usize = 80;

/// Where the metadata service is.
#[derive(Clone, Debug)]
pub(crate) struct MetadataService {
    authority: Authority,
    port: u16,
    prefix: String,
}

impl FromStr for MetadataService {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("http"));
        let uri = uri.ok_or("write it as http://HOST or http://HOST:PORT")?;
        let authority = uri
            .authority()
            .filter(|at| !at.host().is_empty())
            .ok_or("it names no host")?
            .clone();
        if authority.as_str().contains('@') || url.contains(['?', '#']) {
            return Err("it cannot have a user, a query or a fragment".into());
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => 80,
            Some(port @ 1..) => port,
            _ => return Err("its port is not a number from 1 to 65535".into()),
        };
        Ok(Self {
            authority,
            port,
            prefix: uri.path().trim_end_matches('/').into(),
        })
    }
}

impl fmt::Display for MetadataService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}{}", self.authority, self.prefix)
    }
}

/// A whole reply.
pub(super) struct Reply {
    request: String,
    pub status: StatusCode,
    pub etag: Option<String>,
    pub body: Bytes,
}

impl Reply {
    /// This reply, if it is a 200.
    pub fn ok(self) -> Result<Self, String> {
        match self.status {
            StatusCode::OK => Ok(self),
            status => Err(format!("{} answered {status}", self.request)),
        }
    }

    /// The body without surrounding white space. It is empty unless it is UTF-8.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap_or_default().trim()
    }

    /// An error for a body that is not what it should be.
    pub fn garbled(&self, expected: &str) -> String {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(LONGEST_QUOTE)]);
        format!(
            "{} answered {start:?}, which is not {expected}",
            self.request
        )
    }
}

impl MetadataService {
    /// Sends a request with the one header that each cloud asks for.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        header: Option<(&str, &str)>,
        deadline: Duration,
    ) -> Result<Reply, String> {
        let path = format!("{}{path}", self.prefix);
        let request = format!("{method} http://{}{path}", self.authority);
        match timeout(deadline, self.exchange(method, &path, header)).await {
            Ok(Ok((head, body))) => {
                let etag = head
                    .headers
                    .get(header::ETAG)
                    .and_then(|etag| etag.to_str().ok());
                Ok(Reply {
                    request,
                    status: head.status,
                    etag: etag.map(String::from),
                    body,
                })
            }
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(format!(
                "{request} answered with more than {LARGEST_BODY} bytes"
            )),
            Ok(Err(error)) => Err(format!("{request} failed: {error}")),
            Err(_) => Err(format!("{request} took longer than {deadline:?}")),
        }
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        own_header: Option<(&str, &str)>,
    ) -> Result<(Parts, Bytes), BoxError> {
        let mut request = Request::builder()
            .uri(path)
            .header(header::HOST, self.authority.as_str());
        if method == Method::PUT {
            request = request.header(header::CONTENT_LENGTH, 0);
        }
        if let Some((name, value)) = own_header {
            request = request.header(name, value);
        }
        let request = request.method(method).body(Empty::<Bytes>::new())?;
        let stream =
            TcpStream::connect((self.authority.host().trim_matches(['[', ']']), self.port)).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let reply = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok((
                head,
                Limited::new(body, LARGEST_BODY).collect().await?.to_bytes(),
            ))
        };
        // The reply reports the connection's failure, and may still be read after its end.
        let drive = async {
            let _ = connection.await;
            pending().await
        };
        tokio::select! {
            reply = reply => reply,
            never = drive => never,
        }
    }
}
