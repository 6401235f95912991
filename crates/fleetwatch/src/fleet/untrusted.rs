//! Vetting a kubeconfig that came from a cluster object (G9). No error here quotes it.

use kube::config::{AuthInfo, Cluster, ExecInteractiveMode};
use rustls::pki_types::ServerName;

use crate::{
    Cause, Error, Result,
    client::kubeconfig::{MAX_SERVER, Settings, into_parts, parse, settings_of, single_context},
};

const LABEL: &str = "its kubeconfig";

/// Something that an untrusted kubeconfig may do only if the operator allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Permit {
    /// Run programs (`exec`, `auth-provider`). Whoever can write the kubeconfig can then run code in this process's pod.
    Programs,
    /// Read local files (`tokenFile`, certificate paths), and so send any of them to a server of its choice.
    LocalFiles,
    /// Send traffic through a `proxy-url`.
    Proxy,
    /// Use plain http, `insecure-skip-tls-verify` or a password.
    Insecure,
    /// Act as another user (`as`, `as-groups`).
    Impersonation,
}

/// Blocks, if it may read files.
pub(super) fn settings(bytes: &[u8], permits: &[Permit]) -> Result<Settings> {
    let whole = parse(bytes).map_err(|problem| refuse(&problem))?;
    let name = whole
        .current_context
        .as_ref()
        .ok_or_else(|| refuse("it has no current-context"))?;
    let mut kubeconfig = single_context(&whole, name).map_err(refuse)?;
    let (cluster, user, _) = into_parts(kubeconfig.clone());
    vet(&cluster, &user, permits)?;
    // An interactive plugin would share this process's input and its log.
    for exec in kubeconfig
        .auth_infos
        .iter_mut()
        .filter_map(|named| named.auth_info.as_mut()?.exec.as_mut())
    {
        exec.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    settings_of(kubeconfig, true).map_err(|problem| refuse(&problem))
}

pub(crate) fn vet(cluster: &Cluster, user: &AuthInfo, permits: &[Permit]) -> Result<()> {
    let server = cluster
        .server
        .as_deref()
        .filter(|server| server.len() <= MAX_SERVER);
    let server = server.and_then(|server| server.parse::<http::Uri>().ok());
    let server = server.filter(|url| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url
                .authority()
                .is_some_and(|host| !host.as_str().contains('@'))
    });
    let server = server.ok_or_else(|| refuse("its server is not an https URL"))?;
    if cluster
        .tls_server_name
        .as_deref()
        .is_some_and(|name| ServerName::try_from(name).is_err())
    {
        return Err(refuse("its tls-server-name is not a host name"));
    }
    let impersonates = user.impersonate.is_some()
        || user.impersonate_uid.is_some()
        || user.impersonate_groups.is_some()
        || user.impersonate_user_extra.is_some();
    let oidc = |key: &str| {
        user.auth_provider
            .as_ref()
            .and_then(|provider| provider.config.get(key))
    };
    let uses = [
        ("exec", user.exec.is_some(), Permit::Programs),
        (
            "auth-provider",
            user.auth_provider.is_some(),
            Permit::Programs,
        ),
        ("tokenFile", user.token_file.is_some(), Permit::LocalFiles),
        (
            "client-certificate",
            user.client_certificate.is_some(),
            Permit::LocalFiles,
        ),
        ("client-key", user.client_key.is_some(), Permit::LocalFiles),
        (
            "certificate-authority",
            cluster.certificate_authority.is_some(),
            Permit::LocalFiles,
        ),
        (
            "idp-certificate-authority",
            oidc("idp-certificate-authority").is_some_and(|path| !path.is_empty()),
            Permit::LocalFiles,
        ),
        (
            "an OIDC issuer without https",
            oidc("idp-issuer-url").is_some_and(|url| !url.starts_with("https://")),
            Permit::Insecure,
        ),
        ("proxy-url", cluster.proxy_url.is_some(), Permit::Proxy),
        (
            "an http server",
            server.scheme_str() == Some("http"),
            Permit::Insecure,
        ),
        (
            "insecure-skip-tls-verify",
            cluster.insecure_skip_tls_verify == Some(true),
            Permit::Insecure,
        ),
        (
            "a password",
            user.username.is_some() || user.password.is_some(),
            Permit::Insecure,
        ),
        ("impersonation", impersonates, Permit::Impersonation),
    ];
    match uses
        .iter()
        .find(|(_, used, permit)| *used && !permits.contains(permit))
    {
        Some((what, _, permit)) => Err(refuse(&format!(
            "it uses {what}, which is refused without the permit {permit:?}"
        ))),
        None => Ok(()),
    }
}

fn refuse(problem: &str) -> Error {
    Error::new(Cause::Config, format!("{LABEL}: {problem}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_files_and_plain_http_of_an_identity_provider_need_their_own_permits() {
        let cluster = Cluster {
            server: Some("https://127.0.0.1:1".into()),
            ..Cluster::default()
        };
        for (config, permit) in [
            (
                json!({"idp-certificate-authority": "ca.crt"}),
                Permit::LocalFiles,
            ),
            (
                json!({"idp-issuer-url": "http://127.0.0.1:1"}),
                Permit::Insecure,
            ),
        ] {
            let user = serde_json::from_value(
                json!({"auth-provider": {"name": "oidc", "config": config}}),
            )
            .unwrap();
            assert!(vet(&cluster, &user, &[Permit::Programs]).is_err());
            assert!(vet(&cluster, &user, &[Permit::Programs, permit]).is_ok());
        }
    }
}
