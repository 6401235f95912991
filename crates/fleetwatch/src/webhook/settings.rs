//! Where the webhooks are served, and how the API server finds them.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use http::Uri;
use serde_json::{Value, json};

use crate::{
    Error, Result,
    types::{name::is_dns_label, tuning::MAX_WAIT},
};

pub(super) const DEFAULT_PORT: u16 = 9443;
const SERVICE_PORT: u16 = 443;

/// The settings of [`Manager::serve_webhooks`](crate::Manager::serve_webhooks). In a pod, the defaults suit the objects
/// that [`Webhooks::manifests`](super::Webhooks::manifests) returns.
#[derive(Clone, Debug)]
#[must_use]
pub struct Serving {
    name: Option<String>,
    pub(super) listen: Option<SocketAddr>,
    url: Option<String>,
    service_port: Option<u16>,
    pub(super) files: Option<PathBuf>,
    pub(super) lifetime: Duration,
    pub(super) pause: Duration,
    pub(super) drain: Option<Duration>,
}

impl Default for Serving {
    fn default() -> Self {
        Self {
            name: None,
            listen: None,
            url: None,
            service_port: None,
            files: None,
            lifetime: Duration::from_hours(365 * 24),
            pause: Duration::from_hours(1),
            drain: None,
        }
    }
}

impl Serving {
    /// What the Service, the Secret and the configurations are named after. The default is the manager's name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// The address to listen on. The default is `0.0.0.0:9443`, or that of the [`url`](Self::url) if it is on loopback.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self {
            listen: Some(address),
            ..self
        }
    }

    /// The address at which the API server reaches this process, such as `https://127.0.0.1:9443`, in place of the Service.
    /// Outside a pod, nothing is registered without it.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self {
            url: Some(url.into()),
            ..self
        }
    }

    /// Registers the Service with this port in place of 443, and does so also in a process that does not connect as its pod.
    pub fn service_port(self, port: u16) -> Self {
        Self {
            service_port: Some(port),
            ..self
        }
    }

    /// Serves `tls.crt` and `tls.key` from a folder, such as a mounted Secret of cert-manager's, and keeps no authority. The
    /// files may be replaced at any time. A `ca.crt` beside them becomes the `caBundle`, which is otherwise left alone.
    pub fn certificate_files(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            files: Some(folder.into()),
            ..self
        }
    }

    /// How long an authority is valid. It is replaced after two thirds of that. Default 365 days.
    pub fn authority_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// How long each step of a rotation waits for all API servers and replicas to catch up. Default 1 h.
    pub fn rotation_pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// How long a replica that is stopping goes on taking requests, while it is being taken out of the Service. The default
    /// is 5 s, and none outside a pod.
    pub fn drain(self, drain: Duration) -> Self {
        Self {
            drain: Some(drain),
            ..self
        }
    }

    /// Whether these settings alone tell the API server where to call.
    pub(super) fn names_an_address(&self) -> bool {
        self.url.is_some() || self.service_port.is_some()
    }

    pub(super) fn installation(&self, manager: &str, namespace: &str) -> Result<Installation> {
        crate::types::namespace::check_namespace(Some(namespace))?;
        let name = self.name.as_deref().unwrap_or(manager);
        let url = self.url.as_deref().map(parse_url).transpose()?;
        let fits_a_service = url.is_some() || name.starts_with(|c: char| c.is_ascii_lowercase());
        if !is_dns_label(name) || name.len() > 54 || !fits_a_service {
            return Err(Error::config(format!(
                "the webhooks' name {name:?} may have at most 54 lower-case letters, digits and inner dashes, a letter first"
            )));
        }
        if self.pause.is_zero() || self.pause > self.lifetime / 6 || self.lifetime > MAX_WAIT {
            return Err(Error::config(
                "an authority has to last from six rotation pauses to ten years",
            ));
        }
        Ok(Installation {
            name: name.into(),
            namespace: namespace.into(),
            url,
            port: self.service_port.unwrap_or(SERVICE_PORT),
        })
    }
}

fn parse_url(text: &str) -> Result<Uri> {
    let fail = |problem: &str| {
        Error::config(format!(
            "the webhooks' URL {problem}; it looks like https://127.0.0.1:9443"
        ))
    };
    let url: Uri = text.trim().parse().map_err(|_| fail("is not a URL"))?;
    let Some(authority) = url
        .authority()
        .filter(|it| url.scheme_str() == Some("https") && !it.host().is_empty())
    else {
        return Err(fail("has to start with https:// and a host"));
    };
    if authority.as_str().contains('@')
        || url.query().is_some()
        || text.contains('#')
        || url.path() != "/"
    {
        return Err(fail("can have no user, path, query or fragment"));
    }
    if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|port| port == 0) {
        return Err(fail("needs a port from 1 to 65535"));
    }
    Ok(url)
}

/// One deployment of a manager's webhooks, and the names of its objects.
#[derive(Clone)]
pub(super) struct Installation {
    name: String,
    pub namespace: String,
    pub url: Option<Uri>,
    pub port: u16,
}

impl Installation {
    /// Marks the objects that are the installation's to write.
    pub const LABEL: &str = "fleetwatch.dev/webhooks";

    pub fn metadata(&self, is_namespaced: bool) -> Value {
        let mut metadata =
            json!({"name": self.configuration(), "labels": {Self::LABEL: self.name}});
        if is_namespaced {
            (metadata["name"], metadata["namespace"]) =
                (self.service().into(), self.namespace.clone().into());
        }
        metadata
    }

    pub fn has_label(&self, object: &Value) -> bool {
        object["metadata"]["labels"][Self::LABEL] == self.name
    }

    /// Also the name of the Secret.
    pub fn service(&self) -> String {
        format!("{}-webhooks", self.name)
    }

    pub fn configuration(&self) -> String {
        format!("{}.{}.fleetwatch.dev", self.name, self.namespace)
    }

    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> String {
        match self.url.as_ref().and_then(Uri::host) {
            Some(host) => host.trim_matches(['[', ']']).to_owned(),
            None => format!("{}.{}.svc", self.service(), self.namespace),
        }
    }

    pub fn default_listen(&self) -> SocketAddr {
        let ip = match self.host().as_str() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.parse::<IpAddr>().ok().filter(IpAddr::is_loopback),
        };
        match ip.zip(self.url.as_ref()) {
            Some((ip, url)) => (ip, url.port_u16().unwrap_or(443)).into(),
            None => (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into(),
        }
    }

    /// A `clientConfig` without its `caBundle`.
    pub fn client_config(&self, path: &str) -> Value {
        match self.url.as_ref().and_then(Uri::authority) {
            Some(authority) => json!({"url": format!("https://{authority}{path}")}),
            None => {
                json!({"service": {"name": self.service(), "namespace": self.namespace, "port": self.port, "path": path}})
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_never_change() {
        let installation = Serving::default().installation("shop", "ops").unwrap();
        let labels = json!({"fleetwatch.dev/webhooks": "shop"});
        assert_eq!(
            installation.metadata(true),
            json!({"name": "shop-webhooks", "namespace": "ops", "labels": labels})
        );
        assert_eq!(
            installation.metadata(false),
            json!({"name": "shop.ops.fleetwatch.dev", "labels": labels})
        );
    }

    #[test]
    fn a_url_works_as_people_type_it_or_is_refused_without_being_quoted() {
        let parse = |url: &str| Serving::default().url(url).installation("a", "b");
        for url in ["https://[::1]:8443", " https://[::1]:8443/\n"] {
            let installation = parse(url).unwrap();
            assert_eq!(
                installation.client_config("/x"),
                json!({"url": "https://[::1]:8443/x"})
            );
            assert_eq!(installation.default_listen().to_string(), "[::1]:8443");
        }
        for rest in [
            "localhost:1",
            "http://localhost",
            "https://me:secret@localhost",
            "https://localhost/a",
            "https://localhost:99999",
            "",
        ] {
            let error = parse(rest).err().unwrap().to_string();
            assert!(
                error.contains("the webhooks' URL") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
