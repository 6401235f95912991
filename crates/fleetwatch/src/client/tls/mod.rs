//! The TLS settings of a client, which accept the certificates that kubectl accepts.

mod p521;
mod verifier;

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, InconsistentKeys,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::material;

/// Who may vouch for a server.
#[derive(Hash)]
pub(super) enum Trust {
    /// In DER.
    Authorities(Vec<Vec<u8>>),
    System,
    Anyone,
}

/// A client certificate with its chain, and its key, in PEM.
#[derive(Clone, Hash)]
pub(super) struct ClientCertificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

/// The process's provider, with P-521 if it lacks that.
static CRYPTO: LazyLock<Option<Arc<CryptoProvider>>> = LazyLock::new(|| {
    // rustls panics if a program links two providers and chooses neither. An earlier choice stands.
    #[cfg(feature = "ring")]
    #[allow(
        deprecated,
        reason = "ring needs no C toolchain beyond a compiler, unlike its successor"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut crypto = CryptoProvider::clone(CryptoProvider::get_default()?);
    let known = crypto.signature_verification_algorithms;
    if !known.supported_schemes().contains(&p521::SCHEME) {
        crypto.signature_verification_algorithms = WebPkiSupportedAlgorithms {
            all: [known.all, &p521::ALGORITHMS].concat().leak(),
            mapping: [known.mapping, &[(p521::SCHEME, &[&p521::Verify::Sha512])]]
                .concat()
                .leak(),
        };
    }
    Some(Arc::new(crypto))
});

pub(crate) fn crypto() -> Result<&'static Arc<CryptoProvider>, &'static str> {
    CRYPTO.as_ref().ok_or(
        "there is no TLS provider; enable the feature `ring`, or install one with rustls before the start",
    )
}

/// Blocks, to read the system's authorities.
pub(super) fn client_config(
    trust: &Trust,
    client: Option<&ClientCertificate>,
) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(crypto()?.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier::verifier(trust, crypto()?)?);
    let Some(client) = client else {
        return Ok(builder.with_no_client_auth());
    };
    let certified = certified_key(client)
        .map_err(|problem| format!("its client certificate cannot be used: {problem}"))?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified))))
}

fn certified_key(client: &ClientCertificate) -> Result<CertifiedKey, String> {
    let chain = material::certificates(&client.chain)?
        .into_iter()
        .map(Into::into)
        .collect();
    let der =
        PrivateKeyDer::from_pem_slice(&client.key).map_err(|_| "its key is not unencrypted PEM")?;
    let key = crypto()?
        .key_provider
        .load_private_key(der.clone_key())
        .ok()
        .or_else(|| p521::signing_key(&der));
    let key = key
        .ok_or("its key is none of RSA with 2048 to 4096 bits, P-256, P-384, P-521 and Ed25519")?;
    let certified = CertifiedKey::new(chain, key);
    // Any other error says that rustls cannot parse the certificate, as with X.509 v1. The server judges it.
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err("the key does not belong to it".into());
    }
    Ok(certified)
}
