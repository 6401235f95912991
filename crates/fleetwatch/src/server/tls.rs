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
#[derive(Clone)]
pub struct Tls(Arc<Certificates>);

struct Certificates {
    /// Absent if the certificate is given in memory.
    files: Option<TlsFiles>,
    /// What the files held when they were last read.
    contents: Mutex<Option<Contents>>,
    /// The last configuration that worked.
    config: Mutex<Option<Arc<ServerConfig>>>,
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
        Ok(Tls(Arc::new(Certificates {
            files: Some(self),
            contents: Mutex::new(Some(contents)),
            config: Mutex::new(Some(config)),
        })))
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
    /// It fails every handshake until [`replace`](Self::replace) is called.
    pub(crate) fn replaceable() -> Self {
        Self(Arc::new(Certificates {
            files: None,
            contents: Mutex::default(),
            config: Mutex::default(),
        }))
    }

    /// Gives new connections this certificate.
    pub(crate) fn replace(
        &self,
        certificate: CertificateDer<'static>,
        key: PrivateKeyDer<'static>,
    ) -> Result<(), String> {
        let config = ServerConfig::builder_with_provider(crypto()?.clone())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_no_client_auth()
                    .with_single_cert(vec![certificate], key)
            });
        *self.0.config.lock() = Some(Arc::new(config.map_err(|error| error.to_string())?));
        Ok(())
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        if self.0.files.is_some() {
            let this = self.clone();
            if let Err(problem) = tokio::task::spawn_blocking(move || this.reload()).await? {
                tracing::warn!("the server keeps its earlier certificates: {problem}");
            }
        }
        let config = self.0.config.lock().clone();
        let acceptor = TlsAcceptor::from(
            config.ok_or_else(|| io::Error::other("there is no certificate yet"))?,
        );
        tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await?
    }

    fn reload(&self) -> Result<(), String> {
        let Some(files) = &self.0.files else {
            return Ok(());
        };
        let (read, mut contents) = (files.read()?, self.0.contents.lock());
        if contents.as_ref() != Some(&read) {
            let config = files.config(contents.insert(read))?;
            *self.0.config.lock() = Some(config);
            tracing::info!("the server has loaded new certificates");
        }
        Ok(())
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.0.files).finish()
    }
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(format!("{} holds no valid PEM certificate", path.display())),
    }
}
