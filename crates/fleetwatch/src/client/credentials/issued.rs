//! A credential that a plugin or an identity provider has handed out, and when to replace it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{RELOAD_INTERVAL, Reload};
use crate::{client::tls::ClientCertificate, types::tuning::MAX_WAIT};

/// How long before its expiry a credential is replaced.
pub(super) const RENEWAL_LEAD: Duration = Duration::from_secs(10);

/// What a plugin or an identity provider has handed out.
#[derive(Clone, Default)]
pub(super) struct Issued {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub refresh_token: Option<String>,
    pub renew_at: Option<Instant>,
    pub expires_at: Option<Instant>,
}

impl Issued {
    pub fn expiring(self, at: Option<Timestamp>) -> Self {
        let Some(at) = at else { return self };
        // If this clock says that it has expired already, the server's may not.
        let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
        let left = left.clamp(RELOAD_INTERVAL, MAX_WAIT);
        // A plugin with a cache returns the same credential again, and is then left alone until the end.
        let lead = if left > RENEWAL_LEAD {
            RENEWAL_LEAD
        } else {
            Duration::ZERO
        };
        let now = Instant::now();
        Self {
            renew_at: Some(now + (left - lead)),
            expires_at: Some(now + left),
            ..self
        }
    }

    pub fn is_good_after(&self, reload: Reload) -> bool {
        let is_suspect = match reload {
            Reload::NamedFiles | Reload::Files => false,
            Reload::Certificate => self.certificate.is_some(),
            Reload::Everything => true,
        };
        !is_suspect && self.renew_at.is_none_or(|at| Instant::now() < at)
    }
}
