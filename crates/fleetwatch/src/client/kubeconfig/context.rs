//! One context of a kubeconfig, and what kubectl makes of its fields.

use std::path::Path;

use http::Uri;
use kube::{
    Config,
    config::{
        AuthInfo, Cluster, Context, ExecAuthCluster, Kubeconfig, NamedAuthInfo, NamedCluster,
        NamedContext,
    },
};

use super::{Settings, drop_empty_user_fields};
use crate::client::{material, proxy};

pub(crate) const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";
/// The address and a path together must fit in a URL.
pub(crate) const MAX_SERVER: usize = 2048;

/// A kubeconfig that holds this context and nothing else. The problem names nothing from the file.
pub(crate) fn single_context(whole: &Kubeconfig, name: &str) -> Result<Kubeconfig, &'static str> {
    let context = whole
        .contexts
        .iter()
        .find(|named| named.name == name)
        .and_then(|named| named.context.as_ref());
    let context = context.ok_or("the context is not defined")?;
    let cluster = whole
        .clusters
        .iter()
        .find(|named| named.name == context.cluster)
        .and_then(|named| named.cluster.clone());
    let user = match &context.user {
        Some(user) => whole
            .auth_infos
            .iter()
            .find(|named| named.name == *user)
            .ok_or("its user is not defined")?
            .auth_info
            .clone(),
        None => None,
    };
    let mut single = from_parts(
        cluster.ok_or("its cluster is not defined")?,
        user.unwrap_or_default(),
    );
    for only in single
        .contexts
        .iter_mut()
        .flat_map(|named| &mut named.context)
    {
        only.namespace.clone_from(&context.namespace);
    }
    Ok(single)
}

pub(crate) fn from_parts(cluster: Cluster, user: AuthInfo) -> Kubeconfig {
    let name = || "only".to_owned();
    let context = Context {
        cluster: name(),
        user: Some(name()),
        ..Context::default()
    };
    Kubeconfig {
        clusters: vec![NamedCluster {
            name: name(),
            cluster: Some(cluster),
            ..NamedCluster::default()
        }],
        auth_infos: vec![NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..NamedAuthInfo::default()
        }],
        contexts: vec![NamedContext {
            name: name(),
            context: Some(context),
            ..NamedContext::default()
        }],
        current_context: Some(name()),
        ..Kubeconfig::default()
    }
}

/// The cluster, the user and the namespace of a kubeconfig with a single context.
pub(crate) fn into_parts(mut single: Kubeconfig) -> (Cluster, AuthInfo, Option<String>) {
    (
        single
            .clusters
            .pop()
            .and_then(|named| named.cluster)
            .unwrap_or_default(),
        single
            .auth_infos
            .pop()
            .and_then(|named| named.auth_info)
            .unwrap_or_default(),
        single
            .contexts
            .pop()
            .and_then(|named| named.context?.namespace),
    )
}

/// The settings of a kubeconfig with a single context. Blocks.
pub(crate) fn settings_of(single: Kubeconfig, is_secret: bool) -> Result<Settings, String> {
    let (cluster, mut user, namespace) = into_parts(single);
    drop_empty_user_fields(&mut user);
    let mut config = Config::new(server_of(&cluster, &user)?);
    if let Some(namespace) = namespace {
        config.default_namespace = namespace;
    }
    config.disable_compression = cluster.disable_compression == Some(true);
    config.proxy_url = match &cluster.proxy_url {
        Some(url) => Some(url.parse().map_err(|_| "its proxy-url is not a URL")?),
        None => proxy::from_environment(&config.cluster_url)?,
    };
    // Over plain http kubectl sends no credentials, since anyone on the way could take them.
    if config.cluster_url.scheme_str() == Some("http") {
        let AuthInfo {
            impersonate,
            impersonate_uid,
            impersonate_groups,
            impersonate_user_extra,
            ..
        } = user;
        config.auth_info = AuthInfo {
            impersonate,
            impersonate_uid,
            impersonate_groups,
            impersonate_user_extra,
            ..AuthInfo::default()
        };
        return Ok(Settings {
            is_secret,
            ..config.into()
        });
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    let (data, file) = (
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.as_deref(),
    );
    let unusable = |problem| format!("its certificate authority cannot be loaded: {problem}");
    let authority = material::inline_or_file(data, file, is_secret).map_err(unusable)?;
    if let Some(authority) = &authority {
        config.root_cert = Some(material::certificates(authority).map_err(unusable)?);
    }
    if data.is_none() {
        config.root_cert_file = file.map(Into::into);
    }
    config.auth_info = chosen_credentials(user)?;
    if let Some(exec) = config
        .auth_info
        .exec
        .as_mut()
        .filter(|exec| exec.provide_cluster_info)
    {
        let extension = cluster
            .extensions
            .into_iter()
            .flatten()
            .find(|one| one.name == EXEC_EXTENSION);
        exec.cluster = Some(ExecAuthCluster {
            server: cluster.server,
            insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
            certificate_authority_data: authority,
            proxy_url: cluster.proxy_url,
            tls_server_name: cluster.tls_server_name,
            config: extension.map(|one| one.extension),
        });
    }
    Ok(Settings {
        is_secret,
        ..config.into()
    })
}

fn server_of(cluster: &Cluster, user: &AuthInfo) -> Result<Uri, &'static str> {
    let server = cluster
        .server
        .as_deref()
        .ok_or("its cluster has no server")?;
    let expects_tls = cluster.certificate_authority.is_some()
        || cluster.certificate_authority_data.is_some()
        || cluster.insecure_skip_tls_verify == Some(true)
        || has_certificate(user);
    let url = match server.contains("://") {
        true => server.parse(),
        // kubectl would speak plain http to it, and be turned away.
        false if expects_tls => return Err("its server has no scheme; begin it with https://"),
        false => format!("http://{server}").parse(),
    };
    url.map_err(|_| "its server is not a URL")
}

fn has_certificate(user: &AuthInfo) -> bool {
    user.client_certificate.is_some() || user.client_certificate_data.is_some()
}

/// Leaves out the credentials that kubectl passes over in favour of others.
fn chosen_credentials(mut user: AuthInfo) -> Result<AuthInfo, &'static str> {
    if user.token.is_some()
        && let Some(file) = &user.token_file
    {
        // The file may rotate, so the inline token only stands in for a file that cannot be used.
        match material::token_in(Path::new(file), true) {
            Ok(_) => user.token = None,
            Err(_) => user.token_file = None,
        }
    }
    let has_token = user.token.is_some() || user.token_file.is_some();
    if has_token && user.username.is_some() {
        return Err("its user has both a token and a password");
    }
    if has_token || user.username.is_some() || has_certificate(&user) {
        user.exec = None;
    } else if user.exec.is_none() && user.auth_provider.is_none() {
        return Err("its user has no credentials: no token, client certificate or plugin");
    }
    Ok(user)
}
