//! A server's certificates, from files that may be replaced while the process runs.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{Error, Result, client::tls::crypto};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The PEM files of a [`Tls`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TlsFiles {
    certificate: PathBuf,
    key: PathBuf,
    client_authority: Option<PathBuf>,
}

/// TLS for a [`Server`](super::Server). Each new connection gets the certificates that the files hold then.
/// While those are unusable, the last good ones stay in use.
pub struct Tls {
    files: TlsFiles,
    /// What the files held when they were last read, and the last configuration that worked.
    loaded: Mutex<(Contents, Arc<ServerConfig>)>,
}

#[derive(PartialEq)]
struct Contents {
    certificate: Vec<u8>,
    key: Vec<u8>,
    client_authority: Option<Vec<u8>>,
}

impl TlsFiles {
    /// A certificate with its chain, and its private key.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            certificate: certificate.into(),
            key: key.into(),
            client_authority: None,
        }
    }

    /// Admits only clients with a certificate from one of the authorities in this file.
    pub fn client_authority(self, file: impl Into<PathBuf>) -> Self {
        Self {
            client_authority: Some(file.into()),
            ..self
        }
    }

    /// Reads the files for the first time. An error names the one that is wrong.
    pub fn load(self) -> Result<Tls> {
        let contents = self.read().map_err(Error::config)?;
        let config = self.config(&contents).map_err(Error::config)?;
        Ok(Tls {
            files: self,
            loaded: Mutex::new((contents, config)),
        })
    }

    fn read(&self) -> Result<Contents, String> {
        let read = |path: &Path| {
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        Ok(Contents {
            certificate: read(&self.certificate)?,
            key: read(&self.key)?,
            client_authority: self.client_authority.as_deref().map(read).transpose()?,
        })
    }

    fn config(&self, contents: &Contents) -> Result<Arc<ServerConfig>, String> {
        let provider = crypto()?;
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let (Some(path), Some(pem)) = (&self.client_authority, &contents.client_authority) {
            let unusable = |error: &dyn fmt::Display| format!("{}: {error}", path.display());
            let mut roots = RootCertStore::empty();
            for authority in certificates(path, pem)? {
                roots.add(authority).map_err(|error| unusable(&error))?;
            }
            let builder =
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone());
            verifier = builder.build().map_err(|error| unusable(&error))?;
        }
        let chain = certificates(&self.certificate, &contents.certificate)?;
        let (certificate_file, key_file) = (self.certificate.display(), self.key.display());
        // The parser's own message may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&contents.key)
            .map_err(|_| format!("{key_file} holds no PEM private key"))?;
        ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(chain, key)
            })
            .map(Arc::new)
            .map_err(|error| format!("cannot use {certificate_file} with {key_file}: {error}"))
    }
}

impl Tls {
    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let files = self.files.clone();
        let read = tokio::task::spawn_blocking(move || files.read()).await?;
        if let Err(problem) = read.and_then(|contents| self.reload(contents)) {
            tracing::warn!("the server keeps its earlier certificates: {problem}");
        }
        let acceptor = TlsAcceptor::from(self.loaded.lock().1.clone());
        tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await?
    }

    fn reload(&self, contents: Contents) -> Result<(), String> {
        let mut loaded = self.loaded.lock();
        if loaded.0 != contents {
            loaded.0 = contents;
            loaded.1 = self.files.config(&loaded.0)?;
            tracing::info!("the server has loaded new certificates");
        }
        Ok(())
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.files).finish()
    }
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(format!("{} holds no valid PEM certificate", path.display())),
    }
}
