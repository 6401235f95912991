//! What every replica does with the Secret: fill it if it is empty, and serve a certificate from its authority.
//!
//! This cannot be left to the leader. In a rollout that may be a release without webhooks, which stays until we are ready.

use std::time::Duration;

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::Secret,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{authority::Authority, rotation::Authorities};
use crate::{
    Cause, Context, Error, Kind, Object, ObjectName, Result,
    client::{ApiRequest, Verb},
    context::write::plan::precondition::{guarded, only_if_absent},
    server::Tls,
    webhook::settings::Installation,
};

/// Fails if the Secret is someone else's.
pub(crate) async fn read_secret(
    cx: &Context,
    installation: &Installation,
) -> Result<Option<Object<Value>>> {
    let (name, namespace) = (installation.service(), &installation.namespace);
    let secret = cx
        .get_dynamic::<Value>(&Kind::of::<Secret>(), &name)
        .namespace(namespace)
        .dedicated()
        .await?;
    match secret {
        Some(secret) if !installation.has_label(&secret) => {
            let problem = "it exists, and was not made for these webhooks; delete it, or give them another name";
            Err(secret.record.error(Cause::NotOurs, "use", problem))
        }
        secret => Ok(secret),
    }
}

pub(crate) struct Keeper {
    pub installation: Installation,
    pub lifetime: Duration,
    pub tls: Tls,
    /// What the Secret last held.
    pub known: Mutex<Option<Authorities>>,
}

impl Keeper {
    /// Returns whether there is a certificate to serve. It has to be called again when the Secret changes.
    pub async fn follow(&self, cx: &Context) -> Result<bool> {
        let (secret, now) = (read_secret(cx, &self.installation).await?, cx.now());
        let known = self.known.lock().clone();
        let Some(stored) = secret
            .as_ref()
            .and_then(|secret| Authorities::from_data(&secret["data"], now))
        else {
            // The API server still trusts what we know, so that goes back. Whoever removed it wants it replaced.
            let known = known.and_then(|known| Authorities::from_data(&known.to_data(), now));
            let wanted = match known {
                Some(known) => known.rotating(now, self.lifetime)?,
                None => Authorities::new(Authority::generate(now, self.lifetime)?),
            };
            return self.fill(cx, secret, &wanted).await.map(|()| false);
        };
        if known.is_none_or(|known| known.signing != stored.signing) {
            let (certificate, key) = stored.signing.issue(&self.installation.host(), now)?;
            self.tls.replace(certificate, key).map_err(Error::config)?;
            tracing::info!(expires = %stored.signing.expires, "the webhooks have a new certificate");
        }
        // To notice an authority that has expired because no leader could replace it.
        let left =
            Duration::try_from(stored.signing.expires.duration_since(now)).unwrap_or_default();
        cx.requeue_after((left + Duration::from_secs(1)).min(Duration::from_hours(1)));
        *self.known.lock() = Some(stored);
        Ok(true)
    }

    /// A pod outlives the deletion of its manifests by a moment, and must not put the Secret back then.
    async fn check_installed(&self, cx: &Context) -> Result<()> {
        let (kind, name) = (
            Kind::of::<ValidatingWebhookConfiguration>(),
            self.installation.configuration(),
        );
        if self.installation.url.is_none()
            && cx
                .run_cx()
                .reader()
                .fetch(&kind, &ObjectName::cluster_scoped(&name))
                .await?
                .is_none()
        {
            return Err(Error::config(format!(
                "the {kind} {name} does not exist; apply the operator's manifests"
            )));
        }
        Ok(())
    }

    /// The write holds only if the Secret is as it was read, so of replicas that race one wins. All then read its result.
    async fn fill(
        &self,
        cx: &Context,
        secret: Option<Object<Value>>,
        wanted: &Authorities,
    ) -> Result<()> {
        let (name, mut data) = (self.installation.service(), wanted.to_data());
        let request = |verb| {
            ApiRequest::new(
                verb,
                &Kind::of::<Secret>(),
                Some(&self.installation.namespace),
                Some(&name),
            )
        };
        let request = match secret {
            Some(secret) => {
                request(Verb::Patch).body(&guarded(json!({"data": data}), &secret.record))
            }
            None => {
                self.check_installed(cx).await?;
                if let Some(data) = data.as_object_mut() {
                    data.retain(|_, value| !value.is_null());
                }
                let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": self.installation.metadata(true), "data": data});
                // Unlike a create, an apply can be allowed for one name.
                request(Verb::Apply).body(&only_if_absent(body))
            }
        };
        match cx
            .connection()
            .client()
            .call(&request.param("fieldManager", "webhooks"), &|| Ok(()))
            .await
        {
            Err(error)
                if !matches!(
                    error.cause(),
                    Cause::Conflict | Cause::AlreadyExists | Cause::Gone
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
