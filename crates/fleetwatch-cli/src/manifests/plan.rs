//! What is to be deployed, with every default filled in and every mistake refused.

use std::{net::SocketAddr, path::Path};

use clap::ArgMatches;
use fleetwatch::{BoxError, Manager};
use serde_json::{Value, json};

use super::{Args, DEFAULT_IMAGE, LEASE_FLAGS, Mount, PodFlags, is_namespace_name};
use crate::{
    controllers::{self, Bundled, FEDERATION, HANDLER, TERMINATION, TOPOLOGY},
    run,
};

/// For controllers that have no usual namespace.
const OWN_NAMESPACE: &str = "fleetwatch-system";
const TLS_FILES: [(&str, &str); 3] = [
    ("extender-tls-cert", "tls.crt"),
    ("extender-tls-key", "tls.key"),
    ("extender-client-ca", "ca.crt"),
];

pub struct Plan {
    pub args: Args,
    pub controllers: Vec<&'static Bundled>,
    pub name: String,
    pub namespace: String,
    /// Somebody else's namespace is not printed, or deleting the manifests would delete it.
    pub owns_namespace: bool,
    pub image: String,
    pub flags: PodFlags,
    pub probe_port: u16,
    /// The name and the port of the extender's Service.
    pub extender: Option<(String, u16)>,
}

impl Plan {
    pub fn new(args: Args, mut flags: PodFlags, matches: &ArgMatches) -> Result<Self, BoxError> {
        let controllers: Vec<_> = controllers::distinct(&args.run.controllers)
            .filter(|it| it.name != HANDLER)
            .collect();
        let names: Vec<_> = controllers
            .iter()
            .map(|controller| controller.name)
            .collect();
        if args.run.controllers.iter().any(|it| it.name == HANDLER) && !names.contains(&TERMINATION)
        {
            return Err(format!(
                "{HANDLER} runs in a DaemonSet that its operator makes; use `fleetwatch manifests {TERMINATION}`"
            )
            .into());
        }
        let namespace = run::namespace(&args.run)?
            .unwrap_or(OWN_NAMESPACE)
            .to_owned();
        let namespaces = [
            ("namespace", Some(&*namespace)),
            ("members-namespace", flags.get("members-namespace")),
        ];
        for (flag, given) in namespaces {
            if let Some(bad) = given.filter(|given| !is_namespace_name(given)) {
                return Err(format!(
                    "--{flag} {bad:?} may have at most 63 lower-case letters, digits and inner dashes"
                )
                .into());
            }
        }
        let owns_namespace = !flags.has("namespace") && !flags.has("images-json");
        flags.or_insert("namespace", &namespace);
        let listen = matches
            .get_one("listen")
            .copied()
            .ok_or("--listen is missing")?;
        let mut plan = Self {
            name: args
                .name
                .clone()
                .unwrap_or_else(|| format!("fleetwatch-{}", names.join("-"))),
            image: matches
                .get_one::<String>("image")
                .map_or(DEFAULT_IMAGE, String::as_str)
                .into(),
            probe_port: reachable_port(&mut flags, "listen", listen)?,
            extender: None,
            args,
            controllers,
            namespace,
            owns_namespace,
            flags,
        };
        plan.complete_flags()?;
        plan.check_files()?;
        plan.check_controllers()?;
        Ok(plan)
    }

    pub fn runs(&self, controller: &str) -> bool {
        self.controllers.iter().any(|it| it.name == controller)
    }

    pub fn uses_leases(&self) -> bool {
        self.flags.has("leader-elect") || self.flags.has("shard")
    }

    /// The labels of every object, which also select the pods.
    pub fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": "fleetwatch", "app.kubernetes.io/instance": self.name})
    }

    pub fn metadata(&self, namespace: Option<&str>, name: &str) -> Value {
        let mut metadata = json!({"name": name, "labels": self.labels()});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        metadata
    }

    /// What the reader has yet to do.
    pub fn notes(&self) -> Vec<String> {
        let (mut notes, namespace) = (Vec::new(), &self.namespace);
        if self.args.for_member {
            notes.push(format!(
                "Apply this in each member, and give the hub a token of the account kube-system/{}.",
                self.name
            ));
            if self.runs(FEDERATION) && !self.args.use_service_account {
                notes.push("Also let that account list and watch each federated kind.".into());
            }
            return notes;
        }
        let with_crds = self.controllers.iter().filter(|it| !(it.crds)().is_empty());
        notes.extend(
            with_crds.map(|it| format!("Needs the CRDs of `fleetwatch crds {}`.", it.name)),
        );
        if !self.owns_namespace {
            notes.push(format!("Needs the namespace {namespace}."));
        }
        notes.extend(self.args.mount.iter().map(|mount| match mount {
            Mount::Secret(name) => format!("Needs the Secret {namespace}/{name}."),
            Mount::ConfigMap(name) => format!("Needs the ConfigMap {namespace}/{name}."),
        }));
        if self.image == DEFAULT_IMAGE {
            notes.push(format!(
                "The image {DEFAULT_IMAGE} is in no registry: build it, and name yours with --image."
            ));
        }
        if self.runs(TERMINATION) && !self.flags.has("platform") && !self.flags.has("images-json") {
            notes.push("Outside OpenShift, termination needs --platform.".into());
        }
        if self.runs(FEDERATION) || self.flags.has("members-from") {
            notes.push("--for-member prints what each member must grant.".into());
        }
        notes
    }

    fn complete_flags(&mut self) -> Result<(), BoxError> {
        if self.args.replicas > 1 && !self.uses_leases() {
            self.flags.switch_on("leader-elect");
        }
        // Every Deployment in a namespace would otherwise contend for one Lease.
        if self.uses_leases() {
            self.flags.or_insert("lease-name", &self.name);
        } else if let Some(flag) = LEASE_FLAGS.iter().find(|flag| self.flags.has(flag)) {
            return Err(
                format!("--{flag} needs --leader-elect, --shard or several --replicas").into(),
            );
        }
        self.flags.remove("image");
        if self.runs(TERMINATION) && !self.flags.has("images-json") {
            self.flags.or_insert("image", &self.image);
        }
        if self.runs(TOPOLOGY) {
            self.expose_extender()?;
        }
        Ok(())
    }

    fn expose_extender(&mut self) -> Result<(), BoxError> {
        let options = &mut self.args.run.flags.topology;
        let port = reachable_port(&mut self.flags, "extender-listen", options.extender_listen)?;
        if port == self.probe_port {
            return Err(format!("--listen and --extender-listen both use port {port}").into());
        }
        let service = self.flags.or_insert("publish-service", &self.name);
        super::dns_label(&service)
            .map_err(|problem| format!("--publish-service {service:?}: {problem}"))?;
        options.publish_service = Some(service.clone());
        self.extender = Some((service, port));
        if !options.extender_insecure && !TLS_FILES.iter().all(|(flag, _)| self.flags.has(flag)) {
            let secret = Mount::Secret(format!("{}-tls", self.name));
            for (flag, key) in TLS_FILES {
                self.flags
                    .or_insert(flag, format!("{}/{key}", secret.folder()));
            }
            self.args.mount.retain(|mount| *mount != secret);
            self.args.mount.push(secret);
        }
        Ok(())
    }

    fn check_files(&self) -> Result<(), String> {
        let mounts = &self.args.mount;
        for (position, mount) in mounts.iter().enumerate() {
            if mounts[..position]
                .iter()
                .any(|earlier| earlier.name() == mount.name())
            {
                return Err(format!("two mounts would share {}", mount.folder()));
            }
        }
        let is_mounted = |path| {
            mounts
                .iter()
                .any(|mount| Path::new(path).parent() == Some(mount.folder().as_ref()))
        };
        match self.flags.files().find(|(_, path)| !is_mounted(*path)) {
            None => Ok(()),
            Some((flag, path)) => Err(format!(
                "--{flag} {path} would not be in the pod: add --mount secret/NAME or --mount configmap/NAME, \
                 and name /etc/fleetwatch/NAME/KEY"
            )),
        }
    }

    /// Finds now what would otherwise crash every pod.
    fn check_controllers(&self) -> Result<(), BoxError> {
        let run = &self.args.run;
        let named: Vec<Bundled> = self.controllers.iter().copied().cloned().collect();
        run.members.sources(&named)?;
        if run.members.reads_kubeconfig() && !self.flags.has("kubeconfig") {
            return Err(
                "--members-from contexts needs a --kubeconfig in the pod, from a --mount".into(),
            );
        }
        // Installing these would open a port here, or read a file that only the pod has.
        let has_effects =
            |name| name == TOPOLOGY || (name == TERMINATION && self.flags.has("images-json"));
        for controller in self.controllers.iter().filter(|it| !has_effects(it.name)) {
            drop((controller.install)(
                Manager::new(run::INSTALLATION),
                &run.flags,
            )?);
        }
        Ok(())
    }
}

fn reachable_port(flags: &mut PodFlags, flag: &str, address: SocketAddr) -> Result<u16, String> {
    if !address.ip().is_unspecified() || address.port() == 0 {
        return Err(format!(
            "--{flag} {address} could not be reached in a pod; use 0.0.0.0:PORT or [::]:PORT"
        ));
    }
    flags.or_insert(flag, address);
    Ok(address.port())
}
