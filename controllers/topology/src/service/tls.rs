//! TLS and client certificates, from files that may be replaced while the process runs.

use std::{
    io,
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

use crate::Options;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub struct Tls {
    files: Files,
    /// What the files held when they were last read, and the last configuration that worked.
    loaded: Mutex<(Contents, Arc<ServerConfig>)>,
}

#[derive(Clone)]
struct Files {
    cert: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Tls {
    /// Also refuses options that would let anyone on the network place pods.
    pub fn from_options(options: &Options) -> Result<Option<Self>, String> {
        let (address, client_ca) = (options.extender_listen, options.extender_client_ca.clone());
        if !(address.ip().to_canonical().is_loopback()
            || client_ca.is_some()
            || options.extender_insecure)
        {
            return Err(format!(
                "--extender-listen {address} is not a loopback address, and whoever reaches it can place pods: \
                 give --extender-tls-cert, --extender-tls-key and --extender-client-ca, or --extender-insecure"
            ));
        }
        let files = match (
            options.extender_tls_cert.clone(),
            options.extender_tls_key.clone(),
        ) {
            (Some(cert), Some(key)) => Files {
                cert,
                key,
                client_ca,
            },
            (None, None) if client_ca.is_none() => return Ok(None),
            _ => return Err("TLS needs both --extender-tls-cert and --extender-tls-key".into()),
        };
        let contents = files.read()?;
        let config = contents.config()?;
        Ok(Some(Self {
            files,
            loaded: Mutex::new((contents, config)),
        }))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let files = self.files.clone();
        let read = tokio::task::spawn_blocking(move || files.read()).await?;
        if let Err(problem) = read.and_then(|contents| self.reload(contents)) {
            tracing::warn!("the extender keeps its earlier certificates: {problem}");
        }
        let acceptor = TlsAcceptor::from(self.loaded.lock().1.clone());
        tokio::time::timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream)).await?
    }

    fn reload(&self, contents: Contents) -> Result<(), String> {
        let mut loaded = self.loaded.lock();
        if loaded.0 != contents {
            loaded.0 = contents;
            loaded.1 = loaded.0.config()?;
            tracing::info!("the extender has loaded new certificates");
        }
        Ok(())
    }
}

impl Files {
    fn read(&self) -> Result<Contents, String> {
        let read = |flag: &str, path: &Path| {
            std::fs::read(path)
                .map_err(|error| format!("cannot read {flag} {}: {error}", path.display()))
        };
        Ok(Contents {
            cert: read("--extender-tls-cert", &self.cert)?,
            key: read("--extender-tls-key", &self.key)?,
            client_ca: self
                .client_ca
                .as_ref()
                .map(|path| read("--extender-client-ca", path))
                .transpose()?,
        })
    }
}

impl Contents {
    fn config(&self) -> Result<Arc<ServerConfig>, String> {
        #[allow(
            deprecated,
            reason = "ring, the workspace's provider, has no post-quantum key exchange"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                for authority in certificates("--extender-client-ca", pem)? {
                    roots
                        .add(authority)
                        .map_err(|error| format!("--extender-client-ca: {error}"))?;
                }
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
                    .build()
                    .map_err(|error| format!("--extender-client-ca: {error}"))?
            }
        };
        let chain = certificates("--extender-tls-cert", &self.cert)?;
        // The parser's own message may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| "--extender-tls-key holds no PEM private key")?;
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(chain, key)
            })
            .map(Arc::new)
            .map_err(|error| {
                format!("cannot use --extender-tls-cert with --extender-tls-key: {error}")
            })
    }
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    parsed
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{flag} holds no valid PEM certificate"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::options;

    /// No socket is opened here.
    fn check(flags: &str) -> Result<bool, String> {
        Tls::from_options(&options(flags)).map(|tls| tls.is_some())
    }

    #[test]
    fn client_certificates_are_required_off_loopback_unless_waived() {
        for address in [
            "127.0.0.1:1",
            "127.9.9.9:1",
            "[::1]:1",
            "[::ffff:127.0.0.1]:1",
        ] {
            assert_eq!(check(&format!("--extender-listen {address}")), Ok(false));
        }
        for flags in [
            "0.0.0.0:1",
            "[::]:1",
            "0.0.0.0:1 --extender-tls-cert c --extender-tls-key k",
        ] {
            let error = check(&format!("--extender-listen {flags}")).unwrap_err();
            assert!(error.contains("not a loopback address"), "{error}");
        }
        assert_eq!(
            check("--extender-listen 0.0.0.0:1 --extender-insecure"),
            Ok(false)
        );
    }

    #[test]
    fn half_a_tls_setup_is_refused() {
        for flags in [
            "--extender-tls-cert c",
            "--extender-tls-key k",
            "--extender-listen 0.0.0.0:1 --extender-client-ca a",
        ] {
            assert!(check(flags).unwrap_err().contains("needs both"), "{flags}");
        }
    }
}
