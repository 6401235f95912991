//! Standard output.

use std::io::{self, Write};

use serde::Serialize;

use crate::BoxError;

pub fn yaml(documents: &[impl Serialize]) -> Result<String, BoxError> {
    let mut yaml = String::new();
    for document in documents {
        yaml.extend(["---\n", &serde_saphyr::to_string(document)?]);
    }
    Ok(yaml)
}

/// Writes to standard output. Unlike `print!`, it does not panic if the reader has gone.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), BoxError> {
    match io::stdout().write_all(text.as_ref()) {
        // A reader such as `head` may have seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}
