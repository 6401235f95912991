//! The text of a kubeconfig, read as kubectl reads it.
//!
//! kube's types cannot be parsed directly: they refuse a repeated key, a null and an unfinished entry.

use std::collections::HashMap;

use kube::config::{self, ExecInteractiveMode, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

type Text = Option<String>;
type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    current_context: Text,
    clusters: List<NamedCluster>,
    users: List<NamedUser>,
    contexts: List<NamedContext>,
}

#[derive(Deserialize)]
struct NamedCluster {
    name: Text,
    cluster: Option<Cluster>,
}

#[derive(Deserialize)]
struct NamedUser {
    name: Text,
    user: Option<User>,
}

#[derive(Deserialize)]
struct NamedContext {
    name: Text,
    context: Option<Context>,
}

#[derive(Deserialize)]
struct Context {
    cluster: Text,
    user: Text,
    namespace: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: Text,
    tls_server_name: Text,
    insecure_skip_tls_verify: Option<bool>,
    certificate_authority: Text,
    certificate_authority_data: Text,
    proxy_url: Text,
    disable_compression: Option<bool>,
    extensions: List<Extension>,
}

#[derive(Deserialize)]
struct Extension {
    name: Text,
    extension: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    token: Text,
    #[serde(rename = "tokenFile")]
    token_file: Text,
    username: Text,
    password: Text,
    client_certificate: Text,
    client_certificate_data: Text,
    client_key: Text,
    client_key_data: Text,
    r#as: Text,
    as_uid: Text,
    as_groups: List<String>,
    as_user_extra: Option<HashMap<String, List<String>>>,
    auth_provider: Option<AuthProvider>,
    exec: Option<Exec>,
}

#[derive(Deserialize)]
struct AuthProvider {
    name: Text,
    config: Option<HashMap<String, Text>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exec {
    api_version: Text,
    command: Text,
    args: List<String>,
    env: List<Variable>,
    install_hint: Text,
    interactive_mode: Option<Interactivity>,
    provide_cluster_info: Option<bool>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: Text,
}

#[derive(Deserialize)]
enum Interactivity {
    Never,
    #[serde(alias = "")]
    IfAvailable,
    Always,
}

/// The problem gives only a position: a YAML error quotes the lines around it, and those may hold a token.
pub(crate) fn parse(mut bytes: &[u8]) -> Result<Kubeconfig, String> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let mut whole = Kubeconfig::default();
    for document in serde_saphyr::read_with_options::<_, Document>(&mut bytes, options) {
        let document = document.map_err(|error| match error.location() {
            Some(at) => format!(
                "it is not a valid kubeconfig (line {}, column {})",
                at.line(),
                at.column()
            ),
            None => "it is not a valid kubeconfig".to_owned(),
        })?;
        append(&mut whole, document.into());
    }
    Ok(whole)
}

/// The first to define a name wins.
pub(super) fn append(whole: &mut Kubeconfig, next: Kubeconfig) {
    // Merging fails only for a `kind` or an `apiVersion`, and neither is kept.
    *whole = std::mem::take(whole).merge(next).unwrap_or_default();
}

impl From<Document> for Kubeconfig {
    fn from(document: Document) -> Self {
        let mut whole = Self {
            current_context: document.current_context,
            ..Self::default()
        };
        drop_empty([&mut whole.current_context]);
        for NamedCluster { name, cluster } in document.clusters.unwrap_or_default() {
            let (name, cluster) = (name.unwrap_or_default(), cluster.map(Into::into));
            whole.clusters.push(config::NamedCluster {
                name,
                cluster,
                ..Default::default()
            });
        }
        for NamedUser { name, user } in document.users.unwrap_or_default() {
            let (name, auth_info) = (name.unwrap_or_default(), user.map(Into::into));
            whole.auth_infos.push(config::NamedAuthInfo {
                name,
                auth_info,
                ..Default::default()
            });
        }
        for NamedContext { name, context } in document.contexts.unwrap_or_default() {
            let (name, context) = (name.unwrap_or_default(), context.map(Into::into));
            whole.contexts.push(config::NamedContext {
                name,
                context,
                ..Default::default()
            });
        }
        whole
    }
}

impl From<Context> for config::Context {
    fn from(
        Context {
            cluster,
            mut user,
            mut namespace,
        }: Context,
    ) -> Self {
        drop_empty([&mut user, &mut namespace]);
        Self {
            cluster: cluster.unwrap_or_default(),
            user,
            namespace,
            ..Self::default()
        }
    }
}

impl From<Cluster> for config::Cluster {
    fn from(written: Cluster) -> Self {
        let extension = |Extension { name, extension }| config::NamedExtension {
            name: name.unwrap_or_default(),
            extension: extension.unwrap_or_default(),
        };
        let mut cluster = Self {
            server: written.server,
            tls_server_name: written.tls_server_name,
            insecure_skip_tls_verify: written.insecure_skip_tls_verify,
            certificate_authority: written.certificate_authority,
            certificate_authority_data: written.certificate_authority_data,
            proxy_url: written.proxy_url,
            disable_compression: written.disable_compression,
            extensions: written
                .extensions
                .map(|all| all.into_iter().map(extension).collect()),
            ..Self::default()
        };
        drop_empty_cluster_fields(&mut cluster);
        cluster
    }
}

impl From<User> for config::AuthInfo {
    fn from(written: User) -> Self {
        let mut user = Self {
            token: written.token.map(Into::into),
            token_file: written.token_file,
            username: written.username,
            password: written.password.map(Into::into),
            client_certificate: written.client_certificate,
            client_certificate_data: written.client_certificate_data,
            client_key: written.client_key,
            client_key_data: written.client_key_data.map(Into::into),
            impersonate: written.r#as,
            impersonate_uid: written.as_uid,
            impersonate_groups: written.as_groups,
            impersonate_user_extra: Some(without_nulls(written.as_user_extra)),
            auth_provider: written
                .auth_provider
                .map(|provider| config::AuthProviderConfig {
                    name: provider.name.unwrap_or_default(),
                    config: without_nulls(provider.config),
                    ..Default::default()
                }),
            exec: written.exec.map(Into::into),
            ..Self::default()
        };
        drop_empty_user_fields(&mut user);
        user
    }
}

impl From<Exec> for config::ExecConfig {
    fn from(exec: Exec) -> Self {
        let variable = |Variable { name, value }| {
            HashMap::from([
                ("name".to_owned(), name),
                ("value".to_owned(), value.unwrap_or_default()),
            ])
        };
        Self {
            api_version: exec.api_version,
            command: exec.command,
            args: exec.args,
            env: exec.env.map(|all| all.into_iter().map(variable).collect()),
            install_hint: exec.install_hint,
            interactive_mode: exec.interactive_mode.map(|mode| match mode {
                Interactivity::Never => ExecInteractiveMode::Never,
                Interactivity::IfAvailable => ExecInteractiveMode::IfAvailable,
                Interactivity::Always => ExecInteractiveMode::Always,
            }),
            provide_cluster_info: exec.provide_cluster_info.unwrap_or_default(),
            ..Self::default()
        }
    }
}

fn without_nulls<T>(map: Option<HashMap<String, Option<T>>>) -> HashMap<String, T> {
    map.into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

/// Go cannot tell an empty field from an absent one, so tools write either.
pub(crate) fn drop_empty_cluster_fields(cluster: &mut config::Cluster) {
    drop_empty([
        &mut cluster.server,
        &mut cluster.tls_server_name,
        &mut cluster.certificate_authority,
        &mut cluster.certificate_authority_data,
        &mut cluster.proxy_url,
    ]);
}

pub(crate) fn drop_empty_user_fields(user: &mut config::AuthInfo) {
    drop_empty([
        &mut user.token_file,
        &mut user.username,
        &mut user.client_certificate,
        &mut user.client_certificate_data,
        &mut user.client_key,
        &mut user.impersonate,
        &mut user.impersonate_uid,
    ]);
    for secret in [
        &mut user.token,
        &mut user.password,
        &mut user.client_key_data,
    ] {
        secret.take_if(|secret: &mut SecretString| secret.expose_secret().trim().is_empty());
    }
    user.impersonate_groups.take_if(|groups| groups.is_empty());
    user.impersonate_user_extra
        .take_if(|extra| extra.is_empty());
}

fn drop_empty<const N: usize>(fields: [&mut Text; N]) {
    for field in fields {
        field.take_if(|text| text.is_empty());
    }
}
