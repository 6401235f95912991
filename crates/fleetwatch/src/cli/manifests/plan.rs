//! What is to be deployed, with every default filled in and every mistake refused.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use serde_json::{Value, json};

use super::{
    flags::{Args, ManifestFlags, dns_label},
    mount::Mount,
    pod_flags::PodFlags,
};
use crate::{
    BoxError, Grant, Manager,
    cli::{RunFlags, replicas::LEASE_FLAGS},
    types::name::is_dns_label,
};

/// What `manifests` prints: a Deployment, its account and its roles. A [`Program`](crate::cli::Program) adds to it.
pub struct Manifests {
    pub(super) args: Args,
    pub(super) program: String,
    pub(super) name: String,
    pub(super) namespace: String,
    confined_to: Vec<String>,
    /// The container's ports, by their names. The first is that of the probes.
    pub(super) ports: Vec<(String, u16)>,
    /// The flag behind each port.
    port_flags: Vec<String>,
    /// Whether the Namespace is printed. Somebody else's must not be, or deleting the manifests would delete it.
    pub owns_namespace: bool,
    /// The labels of that Namespace.
    pub namespace_labels: BTreeMap<String, String>,
    /// The container's image.
    pub image: String,
    /// What follows `run` on the container's command line.
    pub flags: PodFlags,
    /// The container's environment, as `EnvVar`s.
    pub env: Vec<Value>,
    /// What is mounted in the container.
    pub mounts: Vec<Mount>,
    /// What the account needs in the home cluster, apart from its Leases and from `--members-from`.
    pub grants: Vec<Grant>,
    /// What it needs in each member, if there is a fleet.
    pub member_grants: Option<Vec<Grant>>,
    /// Further objects, which are printed before the Deployment.
    pub objects: Vec<Value>,
    /// What the reader has yet to do. Each becomes a comment at the top.
    pub notes: Vec<String>,
}

impl Manifests {
    /// `program` names the container. `name` and `namespace` stand in for the flags of those names.
    pub fn new(
        flags: ManifestFlags,
        program: &str,
        name: &str,
        namespace: &str,
    ) -> Result<Self, BoxError> {
        let ManifestFlags {
            mut args,
            for_pods: mut flags,
        } = flags;
        let namespace = args.run.namespace().unwrap_or(namespace).to_owned();
        for (flag, given) in [
            ("namespace", Some(&*namespace)),
            ("members-namespace", args.run.members_namespace()),
        ] {
            if let Some(bad) = given.filter(|given| !is_dns_label(given)) {
                let rule = "may have at most 63 lower-case letters, digits and inner dashes";
                return Err(format!("--{flag} {bad:?} {rule}").into());
            }
        }
        flags.remove("namespace");
        flags.or_insert("namespace", &namespace);
        let listen = args.run.listen.ok_or("--listen is missing")?;
        let mut manifests = Self {
            program: program.into(),
            name: args.name.take().unwrap_or(name.into()),
            owns_namespace: args.run.namespace().is_none() && !is_built_in(&namespace),
            namespace,
            confined_to: args.run.watch_namespaces().to_vec(),
            ports: Vec::new(),
            port_flags: Vec::new(),
            namespace_labels: BTreeMap::new(),
            image: String::new(),
            flags,
            env: Vec::new(),
            mounts: std::mem::take(&mut args.mount),
            grants: Vec::new(),
            member_grants: None,
            objects: Vec::new(),
            notes: Vec::new(),
            args,
        };
        manifests.listen("metrics", "listen", listen)?;
        Ok(manifests)
    }

    /// The name of the Deployment and of its account.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the Deployment runs.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The namespaces that the manager covers. It is empty for all.
    pub fn confined_to(&self) -> &[String] {
        &self.confined_to
    }

    /// The standard flags of `run`.
    pub fn run(&self) -> &RunFlags {
        &self.args.run
    }

    /// Whether only the [`member_grants`](Self::member_grants) are printed, with their account.
    pub fn is_for_member(&self) -> bool {
        self.args.for_member
    }

    /// Has the container listen on `address` by this flag, under a port of this name. It fails if the address could not
    /// be reached in a pod, or its port is taken.
    pub fn listen(
        &mut self,
        port_name: &str,
        flag: &str,
        address: SocketAddr,
    ) -> Result<u16, BoxError> {
        let port = address.port();
        if !address.ip().is_unspecified() || port == 0 {
            let advice = "use 0.0.0.0:PORT or [::]:PORT";
            return Err(
                format!("--{flag} {address} could not be reached in a pod; {advice}").into(),
            );
        }
        if let Some(taken) = self.ports.iter().position(|(_, other)| *other == port) {
            return Err(format!(
                "--{} and --{flag} both use port {port}",
                self.port_flags[taken]
            )
            .into());
        }
        self.flags.or_insert(flag, address);
        self.ports.push((port_name.into(), port));
        self.port_flags.push(flag.into());
        Ok(port)
    }

    /// Adds a Service in the Deployment's namespace.
    pub fn service(&mut self, name: &str, spec: Value) -> Result<(), BoxError> {
        let metadata = self.metadata(Some(&self.namespace), &dns_label(name)?);
        self.objects.push(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        );
        Ok(())
    }

    /// The labels of every object, which also select the pods.
    pub fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.program, "app.kubernetes.io/instance": self.name})
    }

    pub(super) fn metadata(&self, namespace: Option<&str>, name: &str) -> Value {
        let mut metadata = json!({"name": name, "labels": self.labels()});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        metadata
    }

    pub(super) fn uses_leases(&self) -> bool {
        self.args.run.uses_leases() || self.args.replicas > 1
    }

    /// Takes in what the code has set, where no flag overrides it.
    pub(in crate::cli) fn follow(&mut self, manager: &Manager) {
        self.owns_namespace &= manager.namespace.is_none();
        if self.confined_to.is_empty() {
            self.confined_to = manager.watch_namespaces.clone().unwrap_or_default();
        }
        if let Some(replicas) = manager.replicas.as_ref().filter(|_| self.uses_leases()) {
            if replicas.is_sharded() {
                self.flags.switch_on("shard");
            }
            if let Some(name) = &replicas.lease_name {
                self.flags.or_insert("lease-name", name);
            }
        }
    }

    pub(super) fn all_notes(&self) -> Vec<String> {
        let namespace = &self.namespace;
        let mut notes = Vec::new();
        if self.is_for_member() {
            let account = format!("kube-system/{}", self.name);
            notes.push(format!(
                "Apply this in each member, and give the hub a token of the account {account}."
            ));
        } else {
            notes.extend(
                (!self.owns_namespace).then(|| format!("Needs the namespace {namespace}.")),
            );
            notes.extend(self.mounts.iter().map(|mount| match mount {
                Mount::Secret(name) => format!("Needs the Secret {namespace}/{name}."),
                Mount::ConfigMap(name) => format!("Needs the ConfigMap {namespace}/{name}."),
            }));
            let withheld = self.flags.withheld.iter();
            notes.extend(withheld.map(|flag| {
                format!("--{flag} is confidential: set its variable in the pod, from a Secret.")
            }));
            notes.extend(
                self.member_grants
                    .is_some()
                    .then(|| "--for-member prints what each member must grant.".into()),
            );
        }
        let grants = if self.is_for_member() {
            self.member_grants.as_deref().unwrap_or_default()
        } else {
            &self.grants
        };
        let mut others: Vec<_> = grants.iter().filter_map(Grant::namespace).collect();
        others.retain(|it| it != namespace && !is_built_in(it));
        others.sort_unstable();
        others.dedup();
        notes.extend(
            others
                .iter()
                .map(|other| format!("Needs the namespace {other}.")),
        );
        [notes, self.notes.clone()].concat()
    }

    pub(super) fn complete(&mut self) -> Result<(), BoxError> {
        if self.args.replicas > 1 && !self.args.run.uses_leases() {
            if self.flags.has("leader-elect") {
                return Err(
                    "several --replicas would all write at once without --leader-elect".into(),
                );
            }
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
        if self.args.run.members.reads_kubeconfig() && !self.flags.has("kubeconfig") {
            return Err(
                "--members-from contexts needs a --kubeconfig in the pod, from a --mount".into(),
            );
        }
        if self.image.trim().is_empty() && !self.is_for_member() {
            return Err("--image is empty".into());
        }
        let has_wildcard = |grant: &&Grant| json!(grant.rule()).to_string().contains('*');
        if let Some(grant) = self.grants.iter().find(has_wildcard) {
            return Err(format!(
                "the rule {} has a wildcard; name what is needed",
                json!(grant.rule())
            )
            .into());
        }
        Ok(self.check_files()?)
    }

    fn check_files(&self) -> Result<(), String> {
        let mounts = &self.mounts;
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
}

fn is_built_in(namespace: &str) -> bool {
    ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&namespace)
}
