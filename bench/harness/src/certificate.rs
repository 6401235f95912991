//! A certificate for a server on loopback.

use std::{fs, path::Path};

use anyhow::Result;
use tempfile::TempDir;

/// A self-signed ECDSA certificate, as `tls.crt` and `tls.key` in a private folder.
pub struct Certificate {
    pub pem: String,
    pub der: Vec<u8>,
    folder: TempDir,
}

impl Certificate {
    /// It is valid for 127.0.0.1 and for `name`.
    pub fn new(name: &str) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), name.into()])?;
        let (pem, folder) = (made.cert.pem(), tempfile::tempdir()?);
        fs::write(folder.path().join("tls.crt"), &pem)?;
        fs::write(
            folder.path().join("tls.key"),
            made.signing_key.serialize_pem(),
        )?;
        let der = made.cert.der().to_vec();
        Ok(Self { pem, der, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}
