//! A manager's webhooks before it starts: what to install for them, and how they are started.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use prometheus::Registry;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    admission::Webhook,
    certificates::Keeper,
    configuration::{KINDS, Registration},
    conversion::Conversion,
    decisions::{Decisions, Metrics},
    endpoint::{Endpoint, Handler},
    registrar::Registrar,
    served::{Listener, Served},
    settings::{DEFAULT_PORT, Serving},
};
use crate::{
    Controller, Error, Grant, Result,
    cache::Subscription,
    context::{names::WEBHOOKS, runtime::Runtime},
    controller::spec::ControllerSpec,
    server::{Server, Tls, TlsFiles},
};

/// The time that a Service takes to stop sending to a pod that is being deleted.
const DRAIN: Duration = Duration::from_secs(5);

/// The webhooks of a manager that has not started, from [`Manager::webhooks`](crate::Manager::webhooks).
///
/// Each method takes the namespace that the manager will run in, and fails for a setting that would fail its start.
#[derive(Default)]
pub struct Webhooks {
    manager: String,
    admission: Vec<Arc<Webhook>>,
    conversions: Vec<Conversion>,
    pub(crate) serving: Serving,
    pub(crate) decisions: Decisions,
}

/// What the manager has to run for its webhooks.
pub(crate) struct Parts {
    pub served: Served,
    pub listener: Option<Listener>,
    pub registrar: Option<ControllerSpec>,
    pub warm: Vec<Subscription>,
}

/// What the webhooks take from the manager's other settings.
pub(crate) struct Surroundings {
    pub is_in_pod: bool,
    pub is_inspected: bool,
    pub confined_to: Vec<String>,
}

impl Webhooks {
    /// The name that the container's port has to have, for the Service to find it.
    pub const PORT_NAME: &str = "webhooks";

    pub(crate) fn new(manager: &str) -> Self {
        Self {
            manager: manager.into(),
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, webhook: Webhook) {
        self.admission.push(Arc::new(webhook));
    }

    pub(crate) fn add_conversion<Hub>(&mut self, conversion: &Conversion<Hub>) {
        self.conversions.push(conversion.copy());
    }

    /// Whether there is neither an admission webhook nor a conversion.
    pub fn is_empty(&self) -> bool {
        self.admission.is_empty() && self.conversions.is_empty()
    }

    /// The conversions.
    pub fn conversions(&self) -> &[Conversion] {
        &self.conversions
    }

    /// The port that a pod listens on.
    pub fn port(&self) -> u16 {
        self.serving
            .listen
            .map_or(DEFAULT_PORT, |address| address.port())
    }

    /// For each conversion, one CRD with all its versions. It names the webhook from the start, because a server that
    /// knows of none would convert by dropping fields. It has no `caBundle`, so applying it again keeps that.
    pub fn crds(&self, namespace: &str) -> Result<Vec<Value>> {
        let registration = self.registration(namespace)?;
        let crd = |conversion: &Conversion| {
            let mut crd = conversion.crd();
            crd["spec"]["conversion"] = registration.conversion(conversion);
            crd
        };
        Ok(self.conversions.iter().map(crd).collect())
    }

    /// The Service for the pods with these labels, and the Secret and the two configurations, all empty. A pod fills them
    /// and never makes a configuration, so none is left once these are deleted.
    pub fn manifests(&self, namespace: &str, pod_labels: &Value) -> Result<Vec<Value>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let registration = self.registration(namespace)?;
        let metadata = registration.installation.metadata(true);
        let port = json!({"name": Self::PORT_NAME, "port": registration.installation.port, "targetPort": Self::PORT_NAME});
        let spec = json!({"selector": pod_labels, "ports": [port]});
        let mut objects: Vec<_> = KINDS.map(|(kind, _)| registration.empty(kind)).into();
        objects.push(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        );
        if self.serving.files.is_none() {
            objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}));
        }
        Ok(objects)
    }

    /// The rights to keep those objects and the CRDs right. Each is limited to their names. What the handlers read is not
    /// among them.
    pub fn grants(&self, namespace: &str) -> Result<Vec<Grant>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let installation = self.registration(namespace)?.installation;
        let (verbs, configurations) = (
            ["list", "patch", "watch"],
            [
                "mutatingwebhookconfigurations",
                "validatingwebhookconfigurations",
            ],
        );
        let mut grants = vec![
            Grant::new("admissionregistration.k8s.io", &configurations, &verbs)
                .named(&[&installation.configuration()]),
        ];
        if !self.conversions.is_empty() {
            let names: Vec<_> = self.conversions.iter().map(Conversion::crd_name).collect();
            grants.push(
                Grant::new(
                    "apiextensions.k8s.io",
                    &["customresourcedefinitions"],
                    &verbs,
                )
                .named(&names),
            );
        }
        if self.serving.files.is_none() {
            let secret = Grant::new("", &["secrets"], &["create", "list", "patch", "watch"]);
            grants.push(
                secret
                    .named(&[&installation.service()])
                    .in_namespace(namespace),
            );
        }
        Ok(grants)
    }

    fn registration(&self, namespace: &str) -> Result<Registration> {
        self.admission
            .iter()
            .try_for_each(|webhook| webhook.validate())?;
        self.conversions.iter().try_for_each(Conversion::validate)?;
        let mut names = self
            .admission
            .iter()
            .map(|it| it.name.as_str())
            .chain(self.conversions.iter().map(Conversion::crd_name));
        let mut seen = BTreeSet::new();
        if let Some(name) = names.find(|name| !seen.insert(*name)) {
            return Err(Error::config(format!("two webhooks are named {name:?}")));
        }
        Ok(Registration {
            installation: self.serving.installation(&self.manager, namespace)?,
            webhooks: self.admission.clone(),
            conversions: self.conversions.clone(),
            confined_to: Vec::new(),
            is_deployed: false,
        })
    }

    /// Whether their URL can be reached only from this machine.
    pub(crate) fn is_on_loopback(&self) -> bool {
        let installation = self.serving.installation(&self.manager, "default");
        installation.is_ok_and(|it| it.default_listen().ip().is_loopback())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.is_empty() {
            Ok(())
        } else {
            self.registration("default").map(drop)
        }
    }

    /// Opens the port. Nothing runs yet.
    pub(crate) fn open(
        self,
        runtime: &Arc<Runtime>,
        registry: &Registry,
        around: Surroundings,
    ) -> Result<Option<Parts>> {
        if self.is_empty() {
            return Ok(None);
        }
        let registers = around.is_in_pod || self.serving.names_an_address();
        let registration = self.registration(&runtime.namespace)?;
        let is_deployed =
            around.is_in_pod || (registers && registration.installation.url.is_none());
        let registration = Arc::new(Registration {
            confined_to: around.confined_to,
            is_deployed,
            ..registration
        });
        let (installation, serving) = (&registration.installation, &self.serving);
        let unregistered = "this process is in no pod, so its webhooks are not registered; \
                            give the address at which the API server reaches it with --webhook-url";
        if registers {
            let is_exempt = |it: &&Arc<Webhook>| {
                registration
                    .exempt(&it.kind)
                    .contains(&runtime.namespace.as_str())
            };
            for webhook in self.admission.iter().filter(is_exempt) {
                let (name, kind) = (&webhook.name, &webhook.kind);
                tracing::info!(
                    "the webhook {name} sees no {kind} in {}, the manager's own namespace",
                    runtime.namespace
                );
            }
        } else {
            tracing::warn!("{unregistered}");
        }
        let reason = if registers {
            "this replica has not registered the webhooks yet"
        } else {
            unregistered
        };
        let (report, outcome) = watch::channel(Err(Error::config(reason)));
        let registrar = registers.then(|| {
            let registrar = Arc::new(Registrar::new(
                registration.clone(),
                serving.clone(),
                report,
            ));
            Controller::per_cluster(WEBHOOKS, move |cx| registrar.clone().run(cx))
                .on_home()
                .into_spec(())
        });

        let mut listener = None;
        if registers || (serving.listen.is_some() && serving.files.is_some()) {
            let (tls, keeper) = match &serving.files {
                Some(folder) => (
                    TlsFiles::new(folder.join("tls.crt"), folder.join("tls.key")).load()?,
                    None,
                ),
                None => {
                    let (tls, installation) = (Tls::replaceable(), installation.clone());
                    (
                        tls.clone(),
                        Some(Keeper {
                            installation,
                            lifetime: serving.lifetime,
                            tls,
                            known: Default::default(),
                        }),
                    )
                }
            };
            let farewell = format!(
                "the webhooks stay registered, and refuse their requests until they are served again; to remove them: \
                 kubectl delete --ignore-not-found mutatingwebhookconfiguration,validatingwebhookconfiguration {}",
                installation.configuration()
            );
            listener = Some(Listener {
                server: Server::bind(
                    serving
                        .listen
                        .unwrap_or_else(|| installation.default_listen()),
                )?
                .tls(tls),
                keeper,
                drain: serving
                    .drain
                    .unwrap_or(if is_deployed { DRAIN } else { Duration::ZERO }),
                farewell: (installation.url.is_some() && !self.admission.is_empty())
                    .then_some(farewell),
            });
        }

        let warm = self.admission.iter().flat_map(|webhook| &webhook.warm);
        let warm = warm
            .map(|query| runtime.home.hold(query))
            .collect::<Result<_>>()?;
        let admission = self
            .admission
            .into_iter()
            .map(|it| (it.path(), Handler::Admission(it)));
        let handlers = admission.chain(
            self.conversions
                .into_iter()
                .map(|it| (it.path(), Handler::Conversion(it))),
        );
        let decisions = around.is_inspected.then_some(self.decisions);
        let endpoint = Arc::new(Endpoint::new(
            runtime.clone(),
            handlers,
            Metrics::register(registry)?,
            decisions,
        ));
        let address = listener.as_ref().map(|listener| listener.server.address());
        Ok(Some(Parts {
            served: Served {
                endpoint,
                registration,
                address,
                outcome,
            },
            listener,
            registrar,
            warm,
        }))
    }
}
