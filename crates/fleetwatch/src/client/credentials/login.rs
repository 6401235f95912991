//! One loading of a configuration: its files read, its plugin run, and its headers and TLS made.

use std::{path::Path, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use kube::config::AuthInfo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::{Reload, issued::Issued, oidc, plugin};
use crate::{
    Cause, Error, Result, Tuning,
    client::{
        ConfigSource,
        endpoint::Endpoint,
        environment::Environment,
        kubeconfig::Settings,
        material,
        service::ApiService,
        tls::{ClientCertificate, Trust},
    },
    util::digest::digest,
};

/// The kubelet replaces a pod's token minutes before it expires.
const TOKEN_FILE_PERIOD: Duration = Duration::from_secs(60);
pub(in crate::client) struct Login {
    pub settings: Arc<Settings>,
    pub endpoint: Arc<Endpoint>,
    /// It takes the requests, in place of the endpoint.
    pub service: Option<ApiService>,
    /// Added to each request.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) renew_at: Option<Instant>,
    issued: Option<Issued>,
}

impl Login {
    pub(super) async fn load(
        source: Arc<ConfigSource>,
        earlier: Option<(Arc<Self>, Reload)>,
        tuning: &Tuning,
        env: &Environment,
    ) -> Result<Self> {
        let settings = match &earlier {
            None => Arc::new(blocking(env, move || source.load(None)).await?),
            Some((earlier, Reload::NamedFiles)) => earlier.settings.clone(),
            // The kubeconfig may be half written, or its context may have moved to another cluster.
            Some((earlier, _)) => {
                let context = earlier.settings.context.clone();
                match blocking(env, move || source.load(context.as_deref())).await {
                    Ok(read) if read.config.cluster_url == earlier.settings.config.cluster_url => {
                        Arc::new(read)
                    }
                    _ => earlier.settings.clone(),
                }
            }
        };
        let routed = env
            .routing
            .as_ref()
            .and_then(|routing| routing(&settings.config.cluster_url));
        let service = settings.service.clone().or(routed);
        let user = &settings.config.auth_info;
        let same_user = earlier
            .as_ref()
            .filter(|(earlier, _)| is_same_user(&earlier.settings.config.auth_info, user));
        let issued = match same_user
            .and_then(|(earlier, reload)| Some((earlier.issued.as_ref()?, *reload)))
        {
            Some((issued, reload)) if issued.is_good_after(reload) => Some(issued.clone()),
            outdated => issue(&settings, outdated.map(|(issued, _)| issued), tuning)
                .await
                .map_err(unusable)?,
        };
        let endpoint = earlier.map(|(earlier, _)| earlier.endpoint.clone());
        blocking(env, move || {
            Self::assemble(settings, service, issued, endpoint).map_err(unusable)
        })
        .await
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.issued
            .as_ref()
            .is_some_and(|issued| issued.expires_at.is_some_and(|at| at <= now))
    }

    /// Blocks.
    fn assemble(
        settings: Arc<Settings>,
        service: Option<ApiService>,
        issued: Option<Issued>,
        earlier: Option<Arc<Endpoint>>,
    ) -> Result<Self, String> {
        let (config, is_secret) = (&settings.config, settings.is_secret);
        let user = &config.auth_info;
        let trust = match (&config.root_cert_file, &config.root_cert) {
            // Nothing is dialled for a service.
            _ if config.accept_invalid_certs || service.is_some() => Trust::Anyone,
            (Some(file), _) => {
                let listed =
                    material::read(file, is_secret).and_then(|pem| material::certificates(&pem));
                Trust::Authorities(
                    listed.map_err(|problem| format!("the certificate authority: {problem}"))?,
                )
            }
            (None, Some(listed)) => Trust::Authorities(listed.clone()),
            (None, None) => Trust::System,
        };
        let Issued {
            token,
            certificate,
            mut renew_at,
            ..
        } = issued.clone().unwrap_or_default();
        let certificate = if certificate.is_some() {
            certificate
        } else {
            own_certificate(user, is_secret)?
        };
        let fingerprint = Endpoint::fingerprint_of(config, &trust, certificate.as_ref());
        let endpoint = match earlier {
            Some(same) if same.fingerprint == fingerprint => same,
            _ => Arc::new(Endpoint::new(config, &trust, certificate.as_ref())?),
        };

        let authorization = if let Some(token) = token {
            Some(format!("Bearer {}", token.trim()))
        } else if let Some(username) = &user.username {
            let password = user
                .password
                .as_ref()
                .map_or("", ExposeSecret::expose_secret);
            Some(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{username}:{password}"))
            ))
        } else if let Some(token) = &user.token {
            Some(format!("Bearer {}", token.expose_secret().trim()))
        } else if let Some(file) = &user.token_file {
            renew_at = Some(Instant::now() + TOKEN_FILE_PERIOD);
            let token = material::token_in(Path::new(file), is_secret);
            Some(format!(
                "Bearer {}",
                token.map_err(|problem| format!("tokenFile: {problem}"))?
            ))
        } else {
            None
        };
        let mut headers = [config.headers.clone(), impersonation(user)?].concat();
        if let Some(authorization) = authorization {
            let mut value = HeaderValue::try_from(authorization)
                .map_err(|_| "the token has control characters")?;
            value.set_sensitive(true);
            headers.push((AUTHORIZATION, value));
        }
        Ok(Self {
            settings,
            service,
            endpoint,
            headers,
            renew_at,
            issued,
        })
    }
}

fn is_same_user(one: &AuthInfo, other: &AuthInfo) -> bool {
    let [one, other] =
        [one, other].map(|user| digest(serde_json::to_value(user).unwrap_or_default()));
    one == other
}

/// Asks the plugin or the identity provider, unless the user has a token or a password of its own.
async fn issue(
    settings: &Settings,
    outdated: Option<&Issued>,
    tuning: &Tuning,
) -> Result<Option<Issued>, String> {
    let user = &settings.config.auth_info;
    if user.token.is_some() || user.token_file.is_some() || user.username.is_some() {
        return Ok(None);
    }
    match (&user.auth_provider, &user.exec) {
        (Some(provider), _) => match provider.name.as_str() {
            "oidc" => oidc::token(&provider.config, outdated, settings, tuning)
                .await
                .map(Some),
            "gcp" => Err(
                "kubectl has dropped the auth-provider gcp; use the plugin gke-gcloud-auth-plugin"
                    .into(),
            ),
            "azure" => {
                Err("kubectl has dropped the auth-provider azure; use the plugin kubelogin".into())
            }
            _ => Err("the only auth-provider is oidc".into()),
        },
        (None, Some(exec)) => plugin::run(exec, settings.is_secret).await.map(Some),
        (None, None) => Ok(None),
    }
}

/// A key without a certificate is ignored, as kubectl ignores it.
fn own_certificate(user: &AuthInfo, is_secret: bool) -> Result<Option<ClientCertificate>, String> {
    let chain = material::inline_or_file(
        user.client_certificate_data.as_deref(),
        user.client_certificate.as_deref(),
        is_secret,
    );
    let Some(chain) = chain.map_err(|problem| format!("client-certificate: {problem}"))? else {
        return Ok(None);
    };
    let data = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    let key = material::inline_or_file(data, user.client_key.as_deref(), is_secret);
    let key = key.map_err(|problem| format!("client-key: {problem}"))?;
    Ok(Some(ClientCertificate {
        chain,
        key: key.ok_or("there is a client-certificate, but no client-key")?,
    }))
}

fn impersonation(user: &AuthInfo) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
    let mut fields = Vec::new();
    fields.extend(
        user.impersonate_uid
            .iter()
            .map(|uid| ("uid".to_owned(), uid)),
    );
    fields.extend(
        user.impersonate_groups
            .iter()
            .flatten()
            .map(|group| ("group".to_owned(), group)),
    );
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let name = format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        fields.extend(values.iter().map(|value| (name.clone(), value)));
    }
    match &user.impersonate {
        Some(name) => fields.push(("user".to_owned(), name)),
        None if fields.is_empty() => {}
        None => return Err("as-uid, as-groups and as-user-extra cannot be used without as".into()),
    }
    let header = |(name, value): (String, &String)| {
        Some((
            format!("impersonate-{name}").try_into().ok()?,
            value.try_into().ok()?,
        ))
    };
    let headers: Option<_> = fields.into_iter().map(header).collect();
    headers.ok_or_else(|| "a name to impersonate has control characters".into())
}

fn unusable(problem: String) -> Error {
    Error::new(
        Cause::Config,
        format!("cannot load the credentials: {problem}"),
    )
}

async fn blocking<T: Send + 'static>(
    env: &Environment,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    env.blocking(work)
        .await
        .unwrap_or_else(|_| Err(unusable("the attempt broke off".into())))
}
