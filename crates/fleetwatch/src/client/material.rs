//! Certificates, keys and tokens, given inline or in files. All of it blocks, and no problem quotes them.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Inline base64 wins over the file.
pub(super) fn inline_or_file(
    data: Option<&str>,
    file: Option<&str>,
    is_secret: bool,
) -> Result<Option<Vec<u8>>, String> {
    if let Some(data) = data {
        let unwrapped: String = data.split_ascii_whitespace().collect();
        return BASE64_STANDARD
            .decode(unwrapped)
            .map(Some)
            .map_err(|_| "it is not base64".into());
    }
    file.map(|file| read(Path::new(file), is_secret))
        .transpose()
}

/// `is_secret` keeps the path out of the problem.
pub(super) fn read(file: &Path, is_secret: bool) -> Result<Vec<u8>, String> {
    let name = if is_secret {
        "the file".into()
    } else {
        file.display().to_string()
    };
    // Reading a pipe or a device might never end.
    if file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(format!("{name} is not a regular file"));
    }
    std::fs::read(file).map_err(|error| format!("cannot read {name}: {error}"))
}

pub(super) fn token_in(file: &Path, is_secret: bool) -> Result<String, String> {
    let token = String::from_utf8_lossy(&read(file, is_secret)?)
        .trim()
        .to_owned();
    if token.is_empty() {
        Err("the file is empty".into())
    } else {
        Ok(token)
    }
}

/// Each certificate in DER.
pub(super) fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .flatten()
        .map(|der| der.to_vec())
        .collect();
    if found.is_empty() {
        Err("it holds no certificate in PEM".into())
    } else {
        Ok(found)
    }
}
