//! An authority, with the files of a server and a client that it has signed.

use std::{fs, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let this = Self(TempDir::new().unwrap());
        let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(rcgen::DnType::CommonName, "authority");
        fs::write(
            this.path("ca.crt"),
            authority.self_signed(&key).unwrap().pem(),
        )
        .unwrap();
        let issuer = Issuer::new(authority, key);
        for name in ["server", "client"] {
            let (params, key) = (
                CertificateParams::new(["127.0.0.1".into()]).unwrap(),
                KeyPair::generate().unwrap(),
            );
            fs::write(
                this.path(&format!("{name}.crt")),
                params.signed_by(&key, &issuer).unwrap().pem(),
            )
            .unwrap();
            fs::write(this.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        this
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn flags(&self) -> String {
        let folder = self.0.path().display();
        format!(
            "--extender-tls-cert {folder}/server.crt --extender-tls-key {folder}/server.key \
             --extender-client-ca {folder}/ca.crt"
        )
    }
}
