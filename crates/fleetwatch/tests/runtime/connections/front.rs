//! What stands between a client and its server: a gateway that ends TLS, or a proxy that tunnels.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use fleetwatch_testenv::ControlPlane;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{
    io::{
        self, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional,
    },
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;

use super::{authority_of, pem};

#[allow(deprecated, reason = "tests need no post-quantum key exchange")]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(authority: &str) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap())
        .unwrap();
    Arc::new(roots)
}

/// Serves with the certificate `name`.
pub fn serving(
    name: &str,
    version: &'static SupportedProtocolVersion,
    protocol: &str,
) -> ServerConfig {
    server_config(
        name,
        version,
        protocol,
        WebPkiClientVerifier::no_client_auth(),
    )
}

/// Turns away clients without a valid certificate.
pub fn checking_clients(
    version: &'static SupportedProtocolVersion,
    protocol: &str,
) -> ServerConfig {
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots(&pem("authority.crt")), crypto());
    server_config("server", version, protocol, clients.build().unwrap())
}

fn server_config(
    name: &str,
    version: &'static SupportedProtocolVersion,
    protocol: &str,
    clients: Arc<dyn ClientCertVerifier>,
) -> ServerConfig {
    let chain =
        vec![CertificateDer::from_pem_slice(pem(&format!("{name}.crt")).as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pem(&format!("{name}.key")).as_bytes()).unwrap();
    let mut tls = ServerConfig::builder_with_provider(crypto())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .unwrap();
    tls.alpn_protocols = vec![protocol.into()];
    tls
}

/// Listens on loopback, and counts connections.
pub struct Listening {
    pub address: String,
    accepted: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Listening {
    pub async fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, accepted) = (
            listener.local_addr().unwrap().to_string(),
            Arc::<AtomicUsize>::default(),
        );
        let count = accepted.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                tokio::spawn(serve(client));
            }
        });
        Self {
            address,
            accepted,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }
}

/// Ends TLS itself, as Teleport does, and passes the bytes on to the API server.
pub struct Gateway {
    pub listening: Listening,
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
}

impl Gateway {
    pub async fn start(plane: &ControlPlane, tls: ServerConfig) -> Self {
        let (tls, current) = watch::channel(Some(Arc::new(tls)));
        let server = plane.url().replace("https://", "");
        let upstream = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots(&authority_of(plane)))
            .with_no_client_auth();
        let listening = Listening::start(move |client| {
            let (mut current, server, mut upstream) =
                (current.clone(), server.clone(), upstream.clone());
            async move {
                let tls = current
                    .wait_for(Option::is_some)
                    .await
                    .map_err(io::Error::other)?
                    .clone()
                    .unwrap();
                upstream.alpn_protocols = tls.alpn_protocols.clone();
                let mut client = TlsAcceptor::from(tls).accept(client).await?;
                let (name, server) = (
                    "127.0.0.1".try_into().unwrap(),
                    TcpStream::connect(server).await?,
                );
                let mut server = TlsConnector::from(Arc::new(upstream))
                    .connect(name, server)
                    .await?;
                tokio::select! {
                    _ = copy_bidirectional(&mut client, &mut server) => {}
                    _ = current.changed() => {}
                }
                Ok(())
            }
        });
        Self {
            listening: listening.await,
            tls,
        }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.listening.address)
    }

    /// Closes every connection, and serves new ones in this way.
    pub fn restart(&self, tls: ServerConfig) {
        self.tls.send_replace(Some(Arc::new(tls)));
    }

    /// Closes every connection, and keeps new ones waiting until the next restart.
    pub fn stall(&self) {
        self.tls.send_replace(None);
    }
}

/// An HTTP proxy, behind TLS if there is any, that tunnels to the API server whatever it is asked for.
pub async fn tunnel(plane: &ControlPlane, tls: Option<ServerConfig>) -> Listening {
    async fn serve(client: impl AsyncRead + AsyncWrite + Unpin, server: String) -> io::Result<()> {
        let mut client = BufReader::new(client);
        while client.read_line(&mut String::new()).await? > 2 {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?)
            .await
            .map(drop)
    }
    let (server, tls) = (plane.url().replace("https://", ""), tls.map(Arc::new));
    let listening = Listening::start(move |client| {
        let (server, tls) = (server.clone(), tls.clone());
        async move {
            match tls {
                Some(tls) => serve(TlsAcceptor::from(tls).accept(client).await?, server).await,
                None => serve(client, server).await,
            }
        }
    });
    listening.await
}

/// An HTTP/1.1 server whose `answer` is given each request's head and body, and returns a status and JSON.
pub async fn http_server(answer: impl FnMut(&str) -> (u16, String) + Send + 'static) -> Listening {
    let answer = Arc::new(Mutex::new(answer));
    let listening = Listening::start(move |client| {
        let answer = answer.clone();
        async move {
            let (mut client, mut request) = (BufReader::new(client), String::new());
            while client.read_line(&mut request).await? > 2 {}
            let head = request.to_lowercase();
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            io::AsyncReadExt::read_exact(&mut client, &mut body).await?;
            let (status, json) =
                answer.lock().unwrap()(&(request + &String::from_utf8_lossy(&body)));
            let head = format!(
                "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Type: application/json"
            );
            client
                .write_all(
                    format!("{head}\r\nContent-Length: {}\r\n\r\n{json}", json.len()).as_bytes(),
                )
                .await
        }
    });
    listening.await
}
