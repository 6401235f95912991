//! An address and a token, in the forms that clients want them.

use std::{net::SocketAddr, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetwatch::Manager;
use http::{HeaderValue, Request, header::AUTHORIZATION};
use k8s_openapi::jiff::Timestamp;
use tower::ServiceExt;

use crate::{
    error::{Context, or_fail},
    memory::host::{Host, HostService},
    pki::Pki,
};

/// A manager that cannot find an in-memory cluster fails to read this file, and its error then says what to do.
const HINT: &str = "(this cluster is in memory: pass the manager to ControlPlane::connect)";

#[derive(Clone)]
pub(crate) enum Address {
    Loopback(SocketAddr, Arc<Pki>),
    Memory(Arc<Host>),
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    pub(crate) token: String,
    /// For the kit's own requests and the control plane's components. Its user is in `system:masters`.
    pub(crate) master_token: String,
}

impl Endpoint {
    pub(crate) fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self.clone()
        }
    }

    pub(crate) fn url(&self) -> String {
        match &self.address {
            Address::Loopback(address, _) => format!("https://{address}"),
            Address::Memory(host) => host.url.clone(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        match &self.address {
            Address::Loopback(..) => Timestamp::now(),
            Address::Memory(host) => host.world.now(),
        }
    }

    pub(crate) fn random(&self) -> fastrand::Rng {
        match &self.address {
            Address::Loopback(..) => fastrand::Rng::new(),
            Address::Memory(host) => host.world.random(),
        }
    }

    pub(crate) fn config(&self) -> kube::Config {
        let mut config = kube::Config::new(
            self.url()
                .parse()
                .expect("a socket address makes a valid URL"),
        );
        match &self.address {
            Address::Loopback(_, pki) => {
                config.root_cert = Some(vec![pki.authority.der().to_vec()])
            }
            Address::Memory(_) => config.root_cert_file = Some(HINT.into()),
        }
        config.auth_info.token = Some(self.token.clone().into());
        config
    }

    /// Lets a manager reach this address, if that takes more than a configuration. What it sends to the URL of
    /// a detour goes to that service.
    pub(crate) fn admit(
        &self,
        mut manager: Manager,
        detours: Vec<(String, HostService)>,
    ) -> Manager {
        let world = match &self.address {
            Address::Loopback(..) if detours.is_empty() => return manager,
            Address::Loopback(..) => None,
            Address::Memory(host) => Some(host.world.clone()),
        };
        if let Some(world) = &world {
            manager = world.tune(manager);
        }
        manager.transport(move |address| {
            match detours
                .iter()
                .find(|(url, _)| address.to_string().trim_end_matches('/') == url)
            {
                Some((_, service)) => Some(service.clone()),
                None => world.as_ref()?.find(address),
            }
        })
    }

    pub(crate) fn client(&self) -> kube::Client {
        let Address::Memory(host) = &self.address else {
            return or_fail(kube::Client::try_from(self.config()).context("build a client"));
        };
        let token = or_fail(
            HeaderValue::try_from(format!("Bearer {}", self.token)).context("use the token"),
        );
        let host = HostService::of(host);
        // kube's client would take a refusal before the call for the end of the service.
        let service = tower::service_fn(move |mut request: Request<kube::client::Body>| {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
            host.clone().oneshot(request)
        });
        kube::Client::new(service, "default")
    }

    pub(crate) fn kubeconfig(&self) -> String {
        let server = self.url();
        let authority = match &self.address {
            Address::Loopback(_, pki) => {
                format!(
                    "\n    certificate-authority-data: {}",
                    BASE64_STANDARD.encode(pki.authority.pem())
                )
            }
            Address::Memory(_) => String::new(),
        };
        let quoted_token = serde_json::Value::from(self.token.as_str());
        format!(
            "\
apiVersion: v1
kind: Config
current-context: testenv
clusters:
- name: testenv
  cluster:
    server: {server}{authority}
users:
- name: testenv
  user:
    token: {quoted_token}
contexts:
- name: testenv
  context:
    cluster: testenv
    user: testenv
"
        )
    }
}
