//! Members from the ClusterProfile API.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::config::{AuthInfo, Cluster, ExecConfig, ExecInteractiveMode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Condition, ListedMember, Meta, Permit, Provider, Roster, is_true, member_of, permit_method,
    secrets::{SecretData, kubeconfig_in, value},
    sort_out,
};
use crate::{
    BoxError, Cause, Connection, Context, Error, Index, Kind, Labels, Object, Result,
    client::kubeconfig::{EXEC_EXTENSION, drop_empty_cluster_fields, from_parts},
    fleet::untrusted::vet,
};

const CONSUMER_LABEL: &str = "x-k8s.io/cluster-inventory-consumer";
const PROFILE_LABEL: &str = "x-k8s.io/cluster-profile";
const PROFILE_NAMESPACE_LABEL: &str = "x-k8s.io/cluster-profile-namespace";
const ARGUMENTS_EXTENSION: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-args";
const VARIABLES_EXTENSION: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-envs";

/// One member, named `namespace/name`, for each `multicluster.x-k8s.io` ClusterProfile whose condition
/// `ControlPlaneHealthy` is true. It reads `v1alpha1` for as long as that is served, and else `v1alpha2`.
#[derive(Clone)]
#[must_use]
pub struct ClusterProfiles {
    credentials: Credentials,
    namespace: Option<String>,
    permits: Vec<Permit>,
    inputs: Vec<(String, ProfileInput)>,
}

/// What a ClusterProfile may pass to a local plugin. Whoever can write its status then steers that program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProfileInput {
    /// Arguments, after the plugin's own.
    Arguments,
    /// Environment variables that the plugin's configuration does not set.
    NewVariables,
    /// Environment variables, also in place of those of the plugin's configuration.
    AllVariables,
}

#[derive(Clone)]
enum Credentials {
    Secrets { consumer: String },
    Plugins(Vec<(String, ExecConfig)>),
}

#[derive(PartialEq, Deserialize)]
struct Profile {
    metadata: Meta,
    #[serde(default)]
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    access_providers: Vec<Access>,
    credential_providers: Vec<Access>,
}

#[derive(PartialEq, Deserialize)]
struct Access {
    name: String,
    #[serde(default)]
    cluster: Value,
}

impl ClusterProfiles {
    /// Takes each kubeconfig from the key `Config` or `config` of one Secret: the one beside the profile that
    /// is labelled for it and this consumer, or else the one in the manager's namespace that is labelled for it.
    pub fn with_secrets(consumer: impl Into<String>) -> Self {
        Self::new(Credentials::Secrets {
            consumer: consumer.into(),
        })
    }

    /// Takes each address from the profile, and the credentials from the first of these local plugins
    /// whose name the profile offers. What a profile suggests for the plugin is ignored, unless it is
    /// [accepted](Self::accept).
    pub fn with_access_providers(plugins: impl IntoIterator<Item = (String, ExecConfig)>) -> Self {
        Self::new(Credentials::Plugins(plugins.into_iter().collect()))
    }

    fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            namespace: None,
            permits: Vec::new(),
            inputs: Vec::new(),
        }
    }

    /// Only the profiles in this namespace. The default is all.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Lets profiles pass this to the plugin of the named access provider.
    pub fn accept(mut self, provider: impl Into<String>, input: ProfileInput) -> Self {
        self.inputs.push((provider.into(), input));
        self
    }

    permit_method!();

    async fn list(&self, cx: Context) -> Result<Vec<ListedMember>> {
        let read = cx
            .list_dynamic::<Profile>(&served_kind(&cx).await)
            .namespace(self.namespace.as_ref());
        let (mut profiles, mut members) = sort_out(read.each().await?, |path| path);
        profiles.retain(|profile| is_true(&profile.status.conditions, "ControlPlaneHealthy"));
        let connections =
            join_all(profiles.iter().map(|profile| self.connection(&cx, profile))).await;
        for (profile, connection) in profiles.iter().zip(connections) {
            members.push(member_of(profile, &profile.metadata, connection));
        }
        Ok(members)
    }

    async fn connection(&self, cx: &Context, profile: &Object<Profile>) -> Result<Connection> {
        let consumer = match &self.credentials {
            Credentials::Secrets { consumer } => consumer,
            Credentials::Plugins(plugins) => return self.through_plugin(plugins, &profile.status),
        };
        // One watch for each namespace serves all of its profiles.
        let read = cx.list::<SecretData>().namespace(profile.namespace());
        let read = read.matching([(CONSUMER_LABEL, consumer)]).dedicated();
        let mut found = read.indexed(&BY_PROFILE, profile.name()).await?;
        // KEP-4322 has the producer put the Secret in the consumer's namespace.
        let own = self.namespace.as_deref().unwrap_or(cx.own_namespace());
        if found.is_empty() {
            let read = cx
                .list::<SecretData>()
                .namespace(own)
                .matching(PROFILE_LABEL)
                .dedicated();
            let for_anyone = profile.object_name().to_string();
            found = read.indexed(&BY_ADDRESSEE, &for_anyone).await?;
            let read = cx
                .list::<SecretData>()
                .namespace(own)
                .matching(PROFILE_LABEL)
                .dedicated();
            found.extend(
                read.indexed(&BY_ADDRESSEE, format!("{for_anyone} {consumer}"))
                    .await?,
            );
        }
        let [secret] = &found[..] else {
            let problem = format!(
                "{} Secrets are labelled for it and the consumer {consumer:?}, not one, beside it or in namespace {own}",
                found.len()
            );
            return Err(Error::new(Cause::Config, problem));
        };
        let key = if value(&secret.data, "Config").is_none() && secret.data.contains_key("config") {
            "config"
        } else {
            "Config"
        };
        kubeconfig_in(secret, key, &self.permits)
    }

    fn through_plugin(
        &self,
        plugins: &[(String, ExecConfig)],
        status: &Status,
    ) -> Result<Connection> {
        let unusable = |problem: &str| Error::new(Cause::Config, problem);
        let offered = |name: &str| {
            status
                .access_providers
                .iter()
                .chain(&status.credential_providers)
                .find(|one| one.name == name)
        };
        let chosen = plugins
            .iter()
            .find_map(|(name, plugin)| Some((offered(name)?, plugin)));
        let (access, plugin) =
            chosen.ok_or_else(|| unusable("it offers none of the configured access providers"))?;
        let offer = Cluster::deserialize(&access.cluster)
            .map_err(|_| unusable("its access provider's cluster is malformed"))?;
        let exec = self.plugin_for(&access.name, plugin, &offer)?;
        let mut cluster = Cluster {
            certificate_authority: None,
            extensions: offer.extensions.map(|all| {
                all.into_iter()
                    .filter(|one| one.name == EXEC_EXTENSION)
                    .collect()
            }),
            ..offer
        };
        drop_empty_cluster_fields(&mut cluster);
        vet(&cluster, &AuthInfo::default(), &self.permits)?;
        let user = AuthInfo {
            exec: Some(exec),
            ..AuthInfo::default()
        };
        Ok(Connection::of_context(
            from_parts(cluster, user),
            "its access provider".into(),
        ))
    }

    /// The local plugin, with as much of what the profile suggests as is accepted.
    fn plugin_for(
        &self,
        provider: &str,
        plugin: &ExecConfig,
        offer: &Cluster,
    ) -> Result<ExecConfig> {
        let accepts = |input| {
            self.inputs
                .iter()
                .any(|(name, accepted)| name == provider && *accepted == input)
        };
        let mut exec = ExecConfig {
            interactive_mode: Some(ExecInteractiveMode::Never),
            provide_cluster_info: true,
            ..plugin.clone()
        };
        if accepts(ProfileInput::Arguments) {
            exec.args
                .get_or_insert_default()
                .extend(extension::<Vec<String>>(offer, ARGUMENTS_EXTENSION)?);
        }
        if accepts(ProfileInput::NewVariables) || accepts(ProfileInput::AllVariables) {
            let suggested =
                extension::<BTreeMap<String, String>>(offer, VARIABLES_EXTENSION)?.into_iter();
            let suggested = suggested.map(|(name, value)| {
                HashMap::from([("name".into(), name), ("value".into(), value)])
            });
            // Of two variables with one name, the later wins.
            let variables = exec.env.get_or_insert_default();
            let position = if accepts(ProfileInput::AllVariables) {
                variables.len()
            } else {
                0
            };
            variables.splice(position..position, suggested);
        }
        Ok(exec)
    }
}

/// The older version comes first, because only it has `credentialProviders`.
async fn served_kind(cx: &Context) -> Kind {
    let [older, newer] = ["v1alpha1", "v1alpha2"]
        .map(|version| Kind::new(format!("multicluster.x-k8s.io/{version}"), "ClusterProfile"));
    let client = cx.connection().client();
    let is_gone = client
        .route(&older)
        .await
        .is_err_and(|error| error.cause() == Cause::NotServed);
    if is_gone && client.route(&newer).await.is_ok() {
        newer
    } else {
        older
    }
}

fn extension<T: DeserializeOwned + Default>(cluster: &Cluster, name: &str) -> Result<T> {
    let Some(found) = cluster
        .extensions
        .iter()
        .flatten()
        .find(|one| one.name == name)
    else {
        return Ok(T::default());
    };
    T::deserialize(&found.extension)
        .map_err(|_| Error::new(Cause::Config, format!("its extension {name} is malformed")))
}

static BY_PROFILE: Index<Labels<Secret>> =
    Index::new(|labels| labels.get(PROFILE_LABEL).cloned().into_iter().collect());

/// The profile as `namespace/name`, and after a space the consumer if one is named.
static BY_ADDRESSEE: Index<Labels<Secret>> = Index::new(|labels| {
    let namespace = labels
        .get(PROFILE_NAMESPACE_LABEL)
        .map_or("default", String::as_str);
    let consumer = labels
        .get(CONSUMER_LABEL)
        .map(|consumer| format!(" {consumer}"))
        .unwrap_or_default();
    labels
        .get(PROFILE_LABEL)
        .map(|name| format!("{namespace}/{name}{consumer}"))
        .into_iter()
        .collect()
});

impl Provider for ClusterProfiles {
    async fn run(&self, roster: Roster) -> Result<(), BoxError> {
        roster.follow_labelled(|cx| self.list(cx)).await
    }
}
