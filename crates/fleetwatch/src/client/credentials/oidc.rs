//! The auth-provider `oidc`: an ID token in the kubeconfig, and a refresh token to get the next one.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{
    Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Builder,
};
use k8s_openapi::jiff::Timestamp;
use kube::{Config, client::Body};
use serde_json::Value;

use super::issued::{Issued, RENEWAL_LEAD};
use crate::{
    Tuning,
    client::{
        BodyReader, call_state::CallState, dial::Dialer, endpoint::Endpoint, kubeconfig::Settings,
        material, pool::Pool, proxy, tls::Trust,
    },
};

/// `outdated` holds newer tokens than `provider` does, if there has been a refresh.
pub(super) async fn token(
    provider: &HashMap<String, String>,
    outdated: Option<&Issued>,
    settings: &Settings,
    tuning: &Tuning,
) -> Result<Issued, String> {
    let setting = |name: &str| {
        provider
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    };
    let (id_token, refresh_token) = match outdated {
        Some(issued) => (issued.token.as_deref(), issued.refresh_token.as_deref()),
        None => (setting("id-token"), setting("refresh-token")),
    };
    // Without a refresh token, a token is used to its end.
    let needed_until = Timestamp::now()
        + if refresh_token.is_some() {
            RENEWAL_LEAD
        } else {
            Default::default()
        };
    if let Some(token) = id_token
        && expiry_of(token).is_none_or(|expiry| needed_until < expiry)
    {
        return Ok(issued(token, refresh_token));
    }
    let required = |name| {
        setting(name).ok_or_else(|| format!("the id-token has expired, and there is no {name}"))
    };
    let used = refresh_token.map_or_else(|| required("refresh-token"), Ok)?;
    let (data, file) = (
        setting("idp-certificate-authority-data"),
        setting("idp-certificate-authority"),
    );
    let unusable = |problem| format!("idp-certificate-authority: {problem}");
    let trust = match material::inline_or_file(data, file, settings.is_secret).map_err(unusable)? {
        Some(pem) => Trust::Authorities(material::certificates(&pem).map_err(unusable)?),
        None => Trust::System,
    };
    let issuer = Issuer {
        url: required("idp-issuer-url")?,
        trust,
        tuning,
    };
    let reply = issuer
        .refresh(used, required("client-id")?, setting("client-secret"))
        .await;
    let reply = reply.map_err(|problem| format!("the id-token cannot be refreshed: {problem}"))?;
    let token = reply["id_token"].as_str().filter(|token| !token.is_empty());
    let token = token.ok_or("the identity provider returned no id_token")?;
    let next = reply["refresh_token"]
        .as_str()
        .filter(|next| !next.is_empty())
        .unwrap_or(used);
    // The provider may have cancelled the old refresh token, which kubectl and the next start would need.
    if next != used {
        for file in &settings.files {
            if let Err(error) = save(file, (used, next), id_token.map(|old| (old, token))) {
                tracing::warn!(file = %file.display(), %error, "cannot save the new OIDC refresh token");
            }
        }
    }
    Ok(issued(token, Some(next)))
}

fn issued(token: &str, refresh_token: Option<&str>) -> Issued {
    let refresh_token = refresh_token.map(String::from);
    Issued {
        token: Some(token.into()),
        refresh_token,
        ..Issued::default()
    }
    .expiring(expiry_of(token))
}

fn expiry_of(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? as i64)
        .ok()
}

struct Issuer<'a> {
    url: &'a str,
    trust: Trust,
    tuning: &'a Tuning,
}

impl Issuer<'_> {
    async fn refresh(
        &self,
        token: &str,
        client: &str,
        secret: Option<&str>,
    ) -> Result<Value, String> {
        let discovery = format!(
            "{}/.well-known/openid-configuration",
            self.url.trim_end_matches('/')
        );
        let (status, document) = self
            .send(&discovery, Request::builder(), String::new())
            .await?;
        let url = document["token_endpoint"].as_str();
        let url = url.ok_or_else(|| {
            format!(
                "the issuer names no token_endpoint (HTTP {})",
                status.as_u16()
            )
        })?;

        let encode =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let grant = format!("grant_type=refresh_token&refresh_token={}", encode(token));
        let post = || {
            Request::builder()
                .method("POST")
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let mut form = format!("{grant}&client_id={}", encode(client));
        // Some providers want the secret in a header, and others in the form.
        if let Some(secret) = secret.map(encode) {
            let basic = format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{}:{secret}", encode(client)))
            );
            let (status, reply) = self
                .send(url, post().header(AUTHORIZATION, basic), grant)
                .await?;
            if status.is_success() {
                return Ok(reply);
            }
            form = format!("{form}&client_secret={secret}");
        }
        match self.send(url, post(), form).await? {
            (status, reply) if status.is_success() => Ok(reply),
            (status, _) => Err(format!(
                "the issuer answers HTTP {}; log in again",
                status.as_u16()
            )),
        }
    }

    async fn send(
        &self,
        url: &str,
        request: Builder,
        body: String,
    ) -> Result<(StatusCode, Value), String> {
        let mut url = url
            .parse::<http::Uri>()
            .map_err(|_| "the issuer's address is not a URL")?
            .into_parts();
        let path = url
            .path_and_query
            .replace(http::uri::PathAndQuery::from_static("/"));
        let mut config = Config::new(
            url.try_into()
                .map_err(|_| "the issuer's address is not a URL")?,
        );
        config.proxy_url = proxy::from_environment(&config.cluster_url)?;
        let pool = Pool::new(Dialer::new(
            Arc::new(Endpoint::new(&config, &self.trust, None)?),
            self.tuning,
        ));
        let request = request
            .uri(path.as_ref().map_or("/", |path| path.as_str()))
            .body(Body::from(body.into_bytes()));
        let request = request.map_err(|error| error.to_string())?;
        let response = pool
            .send(request, &CallState::unfenced())
            .await
            .map_err(|error| error.to_string())?;
        let status = response.status();
        let body = BodyReader::new(response)
            .read_to_end()
            .await
            .map_err(|error| error.to_string())?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

/// Replaces the old tokens with the new ones, and leaves the rest of the file as it is.
fn save(
    file: &Path,
    refresh_token: (&str, &str),
    id_token: Option<(&str, &str)>,
) -> io::Result<()> {
    let mut text = std::fs::read_to_string(file)?;
    if !text.contains(refresh_token.0) {
        return Ok(());
    }
    // A short token could match other text, and other characters could mean something in YAML.
    let is_plain = |token: &str| {
        token.len() >= 16
            && token
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte))
    };
    for (old, new) in [refresh_token].into_iter().chain(id_token) {
        if !is_plain(old) || !is_plain(new) {
            return Err(io::Error::other(
                "a token is too short, or would need quoting",
            ));
        }
        text = text.replace(old, new);
    }
    let file = file.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    draft.write_all(text.as_bytes())?;
    draft
        .as_file()
        .set_permissions(file.metadata()?.permissions())?;
    draft.persist(&file)?;
    Ok(())
}
