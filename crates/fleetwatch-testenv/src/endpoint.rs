//! An address and a token, in the forms that clients want them.

use std::{net::SocketAddr, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    error::{Context, or_fail},
    pki::Pki,
};

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(crate) pki: Arc<Pki>,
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
        format!("https://{}", self.address)
    }

    pub(crate) fn config(&self) -> kube::Config {
        let mut config = kube::Config::new(
            self.url()
                .parse()
                .expect("a socket address makes a valid URL"),
        );
        config.root_cert = Some(vec![self.pki.authority.der().to_vec()]);
        config.auth_info.token = Some(self.token.clone().into());
        config
    }

    pub(crate) fn client(&self) -> kube::Client {
        or_fail(kube::Client::try_from(self.config()).context("build a client"))
    }

    pub(crate) fn kubeconfig(&self) -> String {
        let server = self.url();
        let authority = BASE64_STANDARD.encode(self.pki.authority.pem());
        let quoted_token = serde_json::Value::from(self.token.as_str());
        format!(
            "\
apiVersion: v1
kind: Config
current-context: testenv
clusters:
- name: testenv
  cluster:
    server: {server}
    certificate-authority-data: {authority}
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
