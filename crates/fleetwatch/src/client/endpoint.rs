//! Where a server is, and the proxy and the TLS on the way there.

use std::{net::IpAddr, sync::Arc};

use http::{Uri, uri::PathAndQuery};
use kube::Config;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};

use super::{
    kubeconfig::MAX_SERVER,
    tls::{self, ClientCertificate, Trust},
};
use crate::util::digest::digest;

pub(super) struct Endpoint {
    /// The scheme, host and port.
    pub server: Uri,
    /// What comes before the path of each request, without a final slash.
    base: String,
    pub tls: Option<Tls>,
    pub proxy: Option<Proxy>,
    pub wants_gzip: bool,
    pub fingerprint: u64,
}

pub(super) struct Tls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
}

pub(super) struct Proxy {
    pub address: Uri,
    pub is_socks: bool,
    pub tls: Option<Tls>,
    /// The user and the password.
    pub login: Option<[String; 2]>,
}

impl Endpoint {
    /// Equal for settings whose connections are interchangeable.
    pub fn fingerprint_of(
        config: &Config,
        trust: &Trust,
        client: Option<&ClientCertificate>,
    ) -> u64 {
        digest((
            &config.cluster_url,
            &config.proxy_url,
            &config.tls_server_name,
            trust,
            client,
        ))
    }

    /// Blocks.
    pub fn new(
        config: &Config,
        trust: &Trust,
        client: Option<&ClientCertificate>,
    ) -> Result<Self, String> {
        let url = &config.cluster_url;
        let unusable = || "the server's address is not an http(s) URL".to_owned();
        let (scheme, host) = url.scheme_str().zip(url.host()).ok_or_else(unusable)?;
        let tls_to = |host: &str, protocols: &[&str]| {
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
                .map_err(|_| format!("{host:?} is not a valid TLS server name"))?;
            let mut config = tls::client_config(trust, client)?;
            config.alpn_protocols = protocols
                .iter()
                .map(|protocol| protocol.as_bytes().to_vec())
                .collect();
            Ok::<_, String>(Tls {
                config: Arc::new(config),
                name,
            })
        };
        let (tls, default_port) = match scheme {
            "https" => (
                Some(tls_to(
                    config.tls_server_name.as_deref().unwrap_or(host),
                    &["h2", "http/1.1"],
                )?),
                443,
            ),
            "http" => (None, 80),
            _ => return Err(unusable()),
        };
        let port = url
            .port_u16()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let base = format!(
            "{scheme}://{host}{port}{}",
            url.path().trim_end_matches('/')
        );
        if base.len() > MAX_SERVER {
            return Err(format!(
                "the server's address is longer than {MAX_SERVER} bytes"
            ));
        }
        let mut proxy = None;
        if let Some(url) = &config.proxy_url {
            let (scheme, host) = (
                url.scheme_str().unwrap_or_default(),
                url.host().unwrap_or_default(),
            );
            let (tls, default_port) = match scheme {
                "http" => (None, 80),
                // As in kubectl, the cluster's authorities vouch for the proxy too.
                "https" => (Some(tls_to(host, &[])?), 443),
                "socks5" | "socks5h" => (None, 1080),
                _ => {
                    return Err(
                        "a proxy's address must begin with http://, https:// or socks5://".into(),
                    );
                }
            };
            let address = address(url, default_port).ok_or("the proxy's address is not a URL")?;
            proxy = Some(Proxy {
                address,
                is_socks: scheme.starts_with("socks"),
                tls,
                login: login_in(url),
            });
        }
        // On loopback, compressing only costs both sides time.
        let is_local = host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|host| host.is_loopback());
        Ok(Self {
            server: address(url, default_port).ok_or_else(unusable)?,
            base,
            tls,
            wants_gzip: !config.disable_compression && (proxy.is_some() || !is_local),
            proxy,
            fingerprint: Self::fingerprint_of(config, trust, client),
        })
    }

    pub fn url_of(&self, request: &Uri) -> Result<Uri, http::uri::InvalidUri> {
        [
            self.base.as_str(),
            request.path_and_query().map_or("/", PathAndQuery::as_str),
        ]
        .concat()
        .try_into()
    }
}

fn address(url: &Uri, default_port: u16) -> Option<Uri> {
    format!(
        "{}://{}:{}",
        url.scheme_str()?,
        url.host()?,
        url.port_u16().unwrap_or(default_port)
    )
    .parse()
    .ok()
}

fn login_in(url: &Uri) -> Option<[String; 2]> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some([user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()))
}
