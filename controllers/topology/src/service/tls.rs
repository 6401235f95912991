//! The extender's TLS options.

use fleetwatch::{
    Error, Result,
    server::{Tls, TlsFiles},
};

use crate::Options;

/// Also refuses options that would let anyone on the network place pods.
pub fn from_options(options: &Options) -> Result<Option<Tls>> {
    let (address, client_ca) = (options.extender_listen, &options.extender_client_ca);
    if !(address.ip().to_canonical().is_loopback()
        || client_ca.is_some()
        || options.extender_insecure)
    {
        return Err(Error::config(format!(
            "--extender-listen {address} is not a loopback address, and whoever reaches it can place pods: \
             give --extender-tls-cert, --extender-tls-key and --extender-client-ca, or --extender-insecure"
        )));
    }
    let mut files = match (&options.extender_tls_cert, &options.extender_tls_key) {
        (Some(certificate), Some(key)) => TlsFiles::new(certificate, key),
        (None, None) if client_ca.is_none() => return Ok(None),
        _ => {
            return Err(Error::config(
                "TLS needs both --extender-tls-cert and --extender-tls-key",
            ));
        }
    };
    if let Some(file) = client_ca {
        files = files.client_authority(file);
    }
    files.load().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::options;

    /// No socket is opened here.
    fn check(flags: &str) -> Result<bool, String> {
        from_options(&options(flags))
            .map(|tls| tls.is_some())
            .map_err(|error| error.to_string())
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
