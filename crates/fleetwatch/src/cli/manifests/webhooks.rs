//! What the manifests have for a manager's webhooks.

use std::{net::Ipv4Addr, path::Path};

use super::plan::Manifests;
use crate::{BoxError, Manager, webhook::Webhooks};

impl Manifests {
    /// Adds the port, the objects and the rights for a manager's webhooks, if it has any.
    pub fn add_webhooks(&mut self, mut manager: Manager) -> Result<(), BoxError> {
        if manager.webhooks().is_empty() {
            return Ok(());
        }
        // Two Deployments in one namespace must not share a Service.
        if self.name != manager.name() {
            self.flags.or_insert("webhook-name", &self.name);
            manager = manager.serve_webhooks(|serving| serving.name(&self.name));
        }
        let flags = &self.args.run.webhooks;
        let is_mounted = |folder: &Path| {
            self.mounts
                .iter()
                .any(|mount| folder == Path::new(&mount.folder()))
        };
        if let Some(folder) = flags
            .webhook_certificates
            .as_deref()
            .filter(|folder| !is_mounted(folder))
        {
            return Err(format!(
                "--webhook-certificates {} would not be in the pod: add --mount secret/NAME, and name /etc/fleetwatch/NAME",
                folder.display()
            )
            .into());
        }
        let manager = flags.install(manager);
        let webhooks = manager.webhooks();
        // Such pods would be ready, and the API server could not call them.
        if webhooks.is_on_loopback() {
            return Err("--webhook-url (or FLEETWATCH_WEBHOOK_URL) is on loopback, where no pod can be reached; leave it out".into());
        }
        if self.flags.has("kubeconfig") && flags.webhook_url.is_none() {
            return Err("with --kubeconfig, the webhooks need a --webhook-url, since that cluster may not have their Service".into());
        }
        let address = flags
            .webhook_listen
            .unwrap_or((Ipv4Addr::UNSPECIFIED, webhooks.port()).into());
        self.listen(Webhooks::PORT_NAME, "webhook-listen", address)?;
        self.grants.extend(webhooks.grants(&self.namespace)?);
        let labels = self.labels();
        for mut object in webhooks.manifests(&self.namespace, &labels)? {
            for (key, value) in labels.as_object().into_iter().flatten() {
                object["metadata"]["labels"][key] = value.clone();
            }
            self.objects.push(object);
        }
        Ok(())
    }
}
