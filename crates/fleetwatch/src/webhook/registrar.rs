//! The controller that keeps the configurations and the CRDs' conversion settings right, and rotates the authority.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use super::{
    certificates::{Authorities, Progress, read_secret},
    configuration::{KINDS, Registration},
    conversion::Conversion,
    settings::Serving,
};
use crate::{Cause, Context, Error, Kind, Object, Result, util::log_limit::log_limited};

/// On a CRD: the configuration name of the installation that converts it.
const CONVERTED_BY: &str = "fleetwatch.dev/converted-by";
/// Installations that share a CRD take turns this slowly, so that one which has gone is replaced.
const TURN: Duration = Duration::from_secs(60);
const FILE_POLL: Duration = Duration::from_secs(2);

pub(super) struct Registrar {
    registration: Arc<Registration>,
    serving: Serving,
    /// The outcome of the latest run.
    outcome: watch::Sender<Result<()>>,
    /// When each CRD was last seen with our settings.
    converted: Mutex<BTreeMap<String, Instant>>,
    /// The contents of `ca.crt`, each with when it was last seen.
    authority_files: Mutex<BTreeMap<String, Instant>>,
}

impl Registrar {
    pub fn new(
        registration: Arc<Registration>,
        serving: Serving,
        outcome: watch::Sender<Result<()>>,
    ) -> Self {
        Self {
            registration,
            serving,
            outcome,
            converted: Mutex::default(),
            authority_files: Mutex::default(),
        }
    }

    pub async fn run(self: Arc<Self>, cx: Context) -> Result<()> {
        let outcome = self.reconcile(&cx).await;
        self.outcome.send_modify(|latest| match &outcome {
            Ok(true) => *latest = Ok(()),
            Ok(false) => {}
            Err(error) => *latest = Err(error.clone()),
        });
        outcome.map(drop)
    }

    /// Returns false while a replica has yet to fill the Secret.
    async fn reconcile(&self, cx: &Context) -> Result<bool> {
        let Serving {
            files,
            lifetime,
            pause,
            ..
        } = &self.serving;
        if let Some(folder) = files {
            cx.requeue_after(FILE_POLL);
            return self
                .publish(cx, self.bundle_in(folder)?.as_deref())
                .await
                .map(|()| true);
        }
        let Some(secret) = read_secret(cx, &self.registration.installation).await? else {
            return Ok(false);
        };
        let Some(authorities) = Authorities::from_data(&secret["data"], cx.now()) else {
            return Ok(false);
        };
        self.publish(cx, Some(&authorities.bundle())).await?;
        match authorities.progress(cx.now(), *lifetime, *pause)? {
            Progress::Wait(time) => cx.requeue_after(time),
            Progress::Store(next) => drop(
                cx.patch(&secret, json!({"data": next.to_data()}))
                    .if_unchanged()
                    .await?,
            ),
        }
        Ok(true)
    }

    /// A former `ca.crt` stays for a pause, since the other replicas' files change at other times.
    fn bundle_in(&self, folder: &Path) -> Result<Option<String>> {
        let file = folder.join("ca.crt");
        let unusable = |problem: &dyn std::fmt::Display| {
            Error::config(format!("cannot use {}: {problem}", file.display()))
        };
        let text = match std::fs::read(&file) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(unusable(&error));
            }
            text => text.unwrap_or_default(),
        };
        if text.trim_ascii().is_empty() {
            return Ok(None);
        }
        // Written anew, so that a key in the same file is not published.
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&text)
            .map_while(Result::ok)
            .collect();
        if certificates.is_empty() {
            return Err(unusable(&"it holds no valid PEM certificate"));
        }
        let mut seen = self.authority_files.lock();
        seen.retain(|_, last| last.elapsed() < self.serving.pause);
        seen.extend(
            certificates
                .iter()
                .map(|certificate| (pem(certificate), Instant::now())),
        );
        Ok(Some(seen.keys().map(String::as_str).collect()))
    }

    /// One failure does not hold up the other objects.
    async fn publish(&self, cx: &Context, bundle: Option<&str>) -> Result<()> {
        let bundle = bundle.map(|pem| BASE64_STANDARD.encode(pem));
        let kinds = [
            Kind::of::<MutatingWebhookConfiguration>(),
            Kind::of::<ValidatingWebhookConfiguration>(),
        ];
        let (mut outcomes, mut is_installed) =
            (Vec::new(), self.registration.installation.url.is_some());
        for (kind, (_, is_mutating)) in kinds.iter().zip(KINDS) {
            let outcome = self
                .configure(cx, kind, is_mutating, bundle.as_deref())
                .await;
            is_installed |= matches!(outcome, Ok(true));
            outcomes.push(outcome.map(drop));
        }
        for conversion in &self.registration.conversions {
            outcomes.push(
                self.convert(cx, conversion, bundle.as_deref(), is_installed)
                    .await,
            );
        }
        outcomes.into_iter().collect()
    }

    /// Returns whether the configuration exists.
    async fn configure(
        &self,
        cx: &Context,
        kind: &Kind,
        is_mutating: bool,
        bundle: Option<&str>,
    ) -> Result<bool> {
        let installation = &self.registration.installation;
        let (name, mut entries) = (
            installation.configuration(),
            self.registration.entries(is_mutating),
        );
        let live = cx.get_dynamic::<Value>(kind, &name).dedicated().await?;
        for entry in &mut entries {
            let stored = live
                .iter()
                .filter_map(|live| live["webhooks"].as_array())
                .flatten();
            let stored = stored
                .clone()
                .find(|it| it["name"] == entry["name"])
                .or(stored.clone().next());
            let stored = stored.and_then(|it| it["clientConfig"]["caBundle"].as_str());
            if let Some(bundle) = self.bundle_for(live.as_ref(), bundle).or(stored) {
                entry["clientConfig"]["caBundle"] = bundle.into();
            }
        }
        let refuse = |cause, problem: &str| {
            Error::terminal(Error::new(cause, problem).doing("write", kind, Some(name.clone())))
        };
        match live {
            Some(live) if !installation.has_label(&live) => Err(refuse(
                Cause::NotOurs,
                "it exists, and was not made for these webhooks; delete it, or give them another name",
            )),
            Some(live) => {
                let entries = (!entries.is_empty()).then_some(entries);
                cx.patch(&live, json!({"webhooks": entries}))
                    .if_unchanged()
                    .await
                    .map(|_| true)
            }
            // A pod outlives the deletion of its manifests by a moment. What it made then would block the cluster for good.
            None if installation.url.is_none() => {
                // No error, which would hold up the rotation that the other objects need.
                let problem = format!(
                    "the {kind} {name} does not exist, so its webhooks are not called; apply the operator's manifests"
                );
                log_limited!(
                    cx.run_cx().run.runtime.env.log,
                    WARN,
                    "webhooks",
                    &(),
                    problem
                );
                Ok(false)
            }
            None if entries.is_empty() => Ok(false),
            None => {
                let mut configuration = self.registration.empty(kind.name());
                configuration["webhooks"] = entries.into();
                cx.create_dynamic(kind, &configuration)
                    .unowned()
                    .untracked()
                    .await
                    .map(|_| true)
            }
        }
    }

    async fn convert(
        &self,
        cx: &Context,
        conversion: &Conversion,
        bundle: Option<&str>,
        is_installed: bool,
    ) -> Result<()> {
        let (kind, name) = (
            Kind::of::<CustomResourceDefinition>(),
            conversion.crd_name(),
        );
        let Some(crd) = cx.get_dynamic::<Value>(&kind, name).dedicated().await? else {
            tracing::warn!("the CRD {name} is not installed, so nothing is converted yet");
            return Ok(());
        };
        let ours = self.registration.installation.configuration();
        // Without its manifests, the installation has no Service to point a CRD to.
        if !is_installed && crd["metadata"]["annotations"][CONVERTED_BY] != ours {
            return Ok(());
        }
        let is_anothers = crd["metadata"]["annotations"][CONVERTED_BY]
            .as_str()
            .is_some_and(|it| it != ours);
        let left = self
            .converted
            .lock()
            .get(name)
            .map(|since| TURN.saturating_sub(since.elapsed()));
        if let Some(left) = left.filter(|left| is_anothers && !left.is_zero()) {
            cx.requeue_after(left);
            return Ok(());
        }
        let mut settings = self.registration.conversion(conversion);
        if let Some(bundle) = self.bundle_for(Some(&crd), bundle) {
            settings["webhook"]["clientConfig"]["caBundle"] = bundle.into();
        }
        cx.patch(&crd, json!({"metadata": {"annotations": {CONVERTED_BY: ours}}, "spec": {"conversion": settings}})).await?;
        self.converted.lock().insert(name.into(), Instant::now());
        Ok(())
    }

    /// None where cert-manager's injector has been asked to keep it.
    fn bundle_for<'a>(
        &self,
        object: Option<&Object<Value>>,
        bundle: Option<&'a str>,
    ) -> Option<&'a str> {
        let annotations = object.and_then(|object| object["metadata"]["annotations"].as_object());
        let is_injected = annotations.is_some_and(|all| {
            all.keys()
                .any(|key| key.starts_with("cert-manager.io/inject-"))
        });
        bundle.filter(|_| !is_injected || self.serving.files.is_none())
    }
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
