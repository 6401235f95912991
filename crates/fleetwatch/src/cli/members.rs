//! The flags of `run` that choose a fleet.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use kube::config::ExecConfig;
use serde::Deserialize;

use crate::{
    BoxError, Grant, Manager,
    providers::{
        self, ClusterApi, ClusterProfiles, Contexts, FederatedClusters, ProfileInput, Provider,
        Secrets,
    },
};

#[derive(clap::Args)]
#[group(id = "fleet")]
pub struct Args {
    /// Run in every member that this source lists, instead of the home cluster. With several sources,
    /// a member's name begins with its source and a #
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    members_from: Vec<MemberSource>,

    /// Look for members and their Secrets only in this namespace [default: all for cluster-api and
    /// cluster-profiles, else --namespace]
    #[arg(long, value_name = "NAME", requires = "members_from")]
    pub members_namespace: Option<String>,

    /// Allow kubeconfigs from Secrets something that is otherwise refused
    #[arg(
        long,
        value_name = "WHAT",
        value_delimiter = ',',
        requires = "members_from"
    )]
    permit: Vec<Permit>,

    /// The consumer that the Secrets of ClusterProfiles are labelled for
    #[arg(
        long,
        value_name = "NAME",
        default_value = "fleetwatch",
        requires = "members_from"
    )]
    cluster_profile_consumer: String,

    /// Reach ClusterProfiles through the credential plugins in this file, instead of Secrets:
    /// {providers: [{name, execConfig}]}
    #[arg(
        long,
        value_name = "FILE",
        requires = "members_from",
        conflicts_with = "cluster_profile_consumer"
    )]
    cluster_profile_providers: Option<PathBuf>,

    #[arg(skip)]
    pub is_provided: bool,
}

/// A value of `--members-from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[non_exhaustive]
pub enum MemberSource {
    /// Labelled kubeconfig Secrets in --namespace
    Secrets,
    /// The contexts of the kubeconfig
    Contexts,
    /// Cluster API's Clusters
    ClusterApi,
    /// ClusterProfiles
    ClusterProfiles,
    /// KubeAdmiral's joined FederatedClusters
    FederatedClusters,
}

#[derive(Clone, Copy, ValueEnum)]
enum Permit {
    /// exec and auth-provider
    Programs,
    /// tokenFile, and certificates by path
    LocalFiles,
    /// proxy-url
    Proxy,
    /// http, insecure-skip-tls-verify and passwords
    Insecure,
    /// as, as-groups and the like
    Impersonation,
}

impl From<&Permit> for providers::Permit {
    fn from(permit: &Permit) -> Self {
        match permit {
            Permit::Programs => Self::Programs,
            Permit::LocalFiles => Self::LocalFiles,
            Permit::Proxy => Self::Proxy,
            Permit::Insecure => Self::Insecure,
            Permit::Impersonation => Self::Impersonation,
        }
    }
}

impl Args {
    pub fn sources(&self) -> Vec<MemberSource> {
        let mut sources = self.members_from.clone();
        sources.sort();
        sources.dedup();
        sources
    }

    /// The sources that need a provider.
    fn unprovided(&self) -> Vec<MemberSource> {
        if self.is_provided {
            Vec::new()
        } else {
            self.sources()
        }
    }

    pub fn reads_kubeconfig(&self) -> bool {
        self.members_from.contains(&MemberSource::Contexts)
    }

    /// What the providers need in the home cluster.
    pub fn rights(&self, own_namespace: &str) -> Vec<Grant> {
        let chosen = self.members_namespace.as_deref();
        let read = |group, resource, namespace: Option<&str>| {
            namespace.into_iter().fold(
                Grant::new(group, &[resource], &["list", "watch"]),
                Grant::in_namespace,
            )
        };
        let own_secrets = || read("", "secrets", chosen.or(Some(own_namespace)));
        let of = |source: &MemberSource| match source {
            MemberSource::Secrets => vec![own_secrets()],
            MemberSource::Contexts => Vec::new(),
            MemberSource::ClusterApi => {
                vec![
                    read("cluster.x-k8s.io", "clusters", chosen),
                    read("", "secrets", chosen),
                ]
            }
            MemberSource::ClusterProfiles => {
                let secrets = self
                    .cluster_profile_providers
                    .is_none()
                    .then(|| read("", "secrets", chosen));
                [read("multicluster.x-k8s.io", "clusterprofiles", chosen)]
                    .into_iter()
                    .chain(secrets)
                    .collect()
            }
            MemberSource::FederatedClusters => {
                vec![
                    read("core.kubeadmiral.io", "federatedclusters", None),
                    own_secrets(),
                ]
            }
        };
        self.unprovided().iter().flat_map(of).collect()
    }

    pub fn install(
        &self,
        mut manager: Manager,
        kubeconfig: Option<&Path>,
    ) -> Result<Manager, BoxError> {
        if self.members_from.is_empty() {
            return Ok(manager);
        }
        let sources = self.unprovided();
        // Its own members keep their names, which are stored in clusters.
        let has_its_own = !manager.providers.is_empty();
        let namespace = || self.members_namespace.iter();
        let permits = || self.permit.iter().map(providers::Permit::from);
        for source in &sources {
            let name = source
                .to_possible_value()
                .filter(|_| sources.len() > 1 || has_its_own);
            let prefix = name.as_ref().map(|name| name.get_name());
            manager = match source {
                MemberSource::Secrets => {
                    let secrets = namespace().fold(Secrets::default(), Secrets::namespace);
                    add(manager, prefix, permits().fold(secrets, Secrets::permit))
                }
                MemberSource::Contexts => add(
                    manager,
                    prefix,
                    kubeconfig
                        .into_iter()
                        .fold(Contexts::default(), Contexts::file),
                ),
                MemberSource::ClusterApi => {
                    let clusters = namespace().fold(ClusterApi::default(), ClusterApi::namespace);
                    add(
                        manager,
                        prefix,
                        permits().fold(clusters, ClusterApi::permit),
                    )
                }
                MemberSource::ClusterProfiles => {
                    let profiles = namespace().fold(self.profiles()?, ClusterProfiles::namespace);
                    add(
                        manager,
                        prefix,
                        permits().fold(profiles, ClusterProfiles::permit),
                    )
                }
                MemberSource::FederatedClusters => add(
                    manager,
                    prefix,
                    namespace().fold(FederatedClusters::default(), FederatedClusters::namespace),
                ),
            };
        }
        Ok(manager.run_on_members())
    }

    fn profiles(&self) -> Result<ClusterProfiles, String> {
        #[derive(Deserialize)]
        struct Plugins {
            providers: Vec<Plugin>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Plugin {
            name: String,
            exec_config: ExecConfig,
            #[serde(rename = "profileSourcedCLIArgsPolicy")]
            arguments_policy: Option<String>,
            #[serde(rename = "profileSourcedEnvVarsPolicy")]
            variables_policy: Option<String>,
        }
        let Some(file) = &self.cluster_profile_providers else {
            return Ok(ClusterProfiles::with_secrets(
                &self.cluster_profile_consumer,
            ));
        };
        let unusable = |problem: String| {
            format!(
                "{}: {}",
                file.display(),
                problem.lines().next().unwrap_or_default()
            )
        };
        let text = std::fs::read_to_string(file).map_err(|error| unusable(error.to_string()))?;
        let plugins: Plugins =
            serde_saphyr::from_str(&text).map_err(|error| unusable(error.to_string()))?;
        let mut profiles = ClusterProfiles::with_access_providers(
            plugins
                .providers
                .iter()
                .map(|it| (it.name.clone(), it.exec_config.clone())),
        );
        for Plugin {
            name,
            arguments_policy,
            variables_policy,
            ..
        } in plugins.providers
        {
            profiles = match arguments_policy.as_deref() {
                None | Some("" | "Ignore") => profiles,
                Some("Append") => profiles.accept(&name, ProfileInput::Arguments),
                Some(other) => {
                    return Err(unusable(format!(
                        "profileSourcedCLIArgsPolicy is Append or Ignore, not {other:?}"
                    )));
                }
            };
            profiles = match variables_policy.as_deref() {
                None | Some("" | "Ignore") => profiles,
                Some("AppendIfNotExists") => profiles.accept(name, ProfileInput::NewVariables),
                Some("Replace") => profiles.accept(name, ProfileInput::AllVariables),
                Some(other) => {
                    let known = "AppendIfNotExists, Replace or Ignore";
                    return Err(unusable(format!(
                        "profileSourcedEnvVarsPolicy is {known}, not {other:?}"
                    )));
                }
            };
        }
        Ok(profiles)
    }
}

fn add(manager: Manager, prefix: Option<&str>, provider: impl Provider) -> Manager {
    match prefix {
        Some(prefix) => manager.members_as(prefix, provider),
        None => manager.members(provider),
    }
}
