//! Making an authority, and certificates from it.

use k8s_openapi::jiff::Timestamp;

use crate::{Error, Result};

/// It has no `Debug`, because of the key.
#[derive(Clone, PartialEq)]
pub(crate) struct Authority {
    /// PEM, like the key.
    pub certificate: String,
    pub key: String,
    pub expires: Timestamp,
}

#[cfg(feature = "ring")]
mod issuing {
    use std::time::Duration;

    use rcgen::{
        BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
        KeyPair, KeyUsagePurpose, PublicKeyData,
    };
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject};
    use sha2::{Digest, Sha256};

    use super::{Authority, Error, Result, Timestamp};

    /// For an API server whose clock is behind.
    const BACKDATING: Duration = Duration::from_hours(24);

    fn since_1970(time: Timestamp) -> Duration {
        Duration::from_secs(time.as_second().try_into().unwrap_or_default())
    }

    fn params(
        hosts: Vec<String>,
        name: String,
        now: Timestamp,
        expires: Timestamp,
    ) -> Result<CertificateParams, rcgen::Error> {
        let (mut params, epoch) = (
            CertificateParams::new(hosts)?,
            rcgen::date_time_ymd(1970, 1, 1),
        );
        params.not_before = epoch + since_1970(now) - BACKDATING;
        params.not_after = epoch + since_1970(expires);
        params.distinguished_name.push(DnType::CommonName, name);
        Ok(params)
    }

    /// The name follows from the key, so that an issuer can be rebuilt without parsing its certificate.
    fn authority_params(
        key: &KeyPair,
        now: Timestamp,
        expires: Timestamp,
    ) -> Result<CertificateParams, rcgen::Error> {
        let id: String = Sha256::digest(key.der_bytes())[..8]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let mut params = params(
            Vec::new(),
            format!("fleetwatch webhooks {id}"),
            now,
            expires,
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params)
    }

    impl Authority {
        pub fn generate(now: Timestamp, lifetime: Duration) -> Result<Self> {
            let expires = Timestamp::from_second(now.as_second() + lifetime.as_secs() as i64)
                .map_err(Error::config)?;
            let generate = || {
                let key = KeyPair::generate()?;
                let certificate = authority_params(&key, now, expires)?
                    .self_signed(&key)?
                    .pem();
                Ok::<_, rcgen::Error>(Self {
                    certificate,
                    key: key.serialize_pem(),
                    expires,
                })
            };
            generate().map_err(Error::config)
        }

        /// A certificate and its key, which last as long as the authority. It fails if the authority is damaged or has expired.
        pub fn issue(
            &self,
            host: &str,
            now: Timestamp,
        ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
            let issue = || {
                let (signer, key) = (
                    KeyPair::from_pem(&self.key).ok()?,
                    KeyPair::generate().ok()?,
                );
                let issuer =
                    Issuer::new(authority_params(&signer, now, self.expires).ok()?, signer);
                let mut params =
                    params(vec![host.to_owned()], "webhooks".into(), now, self.expires).ok()?;
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                let certificate = params.signed_by(&key, &issuer).ok()?.der().clone();

                let root = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
                let algorithms = crate::client::tls::crypto()
                    .ok()?
                    .signature_verification_algorithms
                    .all;
                let (roots, time) = (
                    [webpki::anchor_from_trusted_cert(&root).ok()?],
                    UnixTime::since_unix_epoch(since_1970(now)),
                );
                let parsed = webpki::EndEntityCert::try_from(&certificate).ok()?;
                parsed
                    .verify_for_usage(
                        algorithms,
                        &roots,
                        &[],
                        time,
                        webpki::KeyUsage::server_auth(),
                        None,
                        None,
                    )
                    .ok()?;
                Some((
                    certificate.clone(),
                    PrivateKeyDer::Pkcs8(key.serialize_der().into()),
                ))
            };
            // A parser's own message may quote the key.
            issue().ok_or_else(|| {
                Error::config(format!(
                    "the authority cannot issue a certificate for {host}"
                ))
            })
        }
    }
}

#[cfg(not(feature = "ring"))]
impl Authority {
    const NEEDS_RING: &str =
        "making certificates needs the feature `ring`; enable it, or give certificate files";

    pub fn generate(_: Timestamp, _: std::time::Duration) -> Result<Self> {
        Err(Error::config(Self::NEEDS_RING))
    }

    pub fn issue(
        &self,
        _: &str,
        _: Timestamp,
    ) -> Result<(
        rustls::pki_types::CertificateDer<'static>,
        rustls::pki_types::PrivateKeyDer<'static>,
    )> {
        Err(Error::config(Self::NEEDS_RING))
    }
}
