//! The keys and certificates of one control plane. All are ECDSA, which is quick to generate.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, crypto::CryptoProvider,
    pki_types::PrivatePkcs8KeyDer,
};

use crate::{Result, error::Context};

pub(crate) struct Pki {
    pub(crate) authority: rcgen::Certificate,
    /// Valid for loopback, so every server of the control plane can present it.
    pub(crate) serving: rcgen::Certificate,
    pub(crate) serving_key: KeyPair,
    pub(crate) token_signing_key: KeyPair,
}

impl Pki {
    pub(crate) fn generate() -> Result<Self, rcgen::Error> {
        let authority_key = KeyPair::generate()?;
        let mut authority_params = CertificateParams::default();
        authority_params
            .distinguished_name
            .push(DnType::CommonName, "fleetwatch-testenv authority");
        authority_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority_params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = authority_params.self_signed(&authority_key)?;

        let serving_key = KeyPair::generate()?;
        let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, "fleetwatch-testenv");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let serving =
            params.signed_by(&serving_key, &Issuer::new(authority_params, authority_key))?;

        Ok(Self {
            authority,
            serving,
            serving_key,
            token_signing_key: KeyPair::generate()?,
        })
    }

    pub(crate) fn server_config(&self) -> Result<ServerConfig> {
        let key = PrivatePkcs8KeyDer::from(self.serving_key.serialize_der());
        ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .and_then(|tls| {
                tls.with_no_client_auth()
                    .with_single_cert(vec![self.serving.der().clone()], key.into())
            })
            .context("set up TLS")
    }

    pub(crate) fn client_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots
            .add(self.authority.der().clone())
            .context("trust the test authority")?;
        Ok(ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .context("set up TLS")?
            .with_root_certificates(roots)
            .with_no_client_auth())
    }
}

/// Passed explicitly, because the process-wide default belongs to the code under test.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, which tests can do without"
)]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A bearer token that other users of the machine cannot guess.
pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    crypto()
        .secure_random
        .fill(&mut bytes)
        .map_err(rustls::Error::from)
        .context("generate a token")?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}
