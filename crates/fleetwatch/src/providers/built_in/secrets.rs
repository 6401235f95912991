//! Members from labelled Secrets, and the view of a Secret that all providers share.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::Deserialize;

use super::{ListedMember, Meta, Permit, Provider, Roster, permit_method, sort_out};
use crate::{
    BoxError, Cause, Connection, Context, Error, Object, Result, View, types::name::split_path,
};

#[derive(PartialEq, Deserialize)]
pub(super) struct SecretData {
    metadata: Meta,
    #[serde(default)]
    pub data: BTreeMap<String, ByteString>,
}

impl View for SecretData {
    type Kind = Secret;
}

/// An empty value counts as missing.
pub(super) fn value<'a>(data: &'a BTreeMap<String, ByteString>, key: &str) -> Option<&'a [u8]> {
    data.get(key)
        .map(|value| value.0.as_slice())
        .filter(|value| !value.is_empty())
}

/// Watches this one Secret and no other.
pub(super) async fn named_secret(
    cx: &Context,
    namespace: &str,
    name: &str,
) -> Result<Object<SecretData>> {
    let secret = cx
        .get::<SecretData>(name)
        .namespace(namespace)
        .dedicated()
        .await?;
    secret.ok_or_else(|| {
        Error::new(
            Cause::Config,
            format!("its Secret {namespace}/{name} does not exist"),
        )
    })
}

pub(super) fn kubeconfig_in(
    secret: &Object<SecretData>,
    key: &str,
    permits: &[Permit],
) -> Result<Connection> {
    let missing = || {
        Error::new(
            Cause::Config,
            format!(
                "its Secret {} has no value for {key:?}",
                secret.object_name()
            ),
        )
    };
    Ok(Connection::untrusted(
        value(&secret.data, key).ok_or_else(missing)?,
        permits,
    ))
}

/// One member for each labelled Secret in a namespace of the home cluster, named after the Secret.
///
/// The conventions are those of multicluster-runtime: the label
/// `sigs.k8s.io/multicluster-runtime-kubeconfig=true`, and a kubeconfig under the key `kubeconfig`. A Secret
/// whose value is missing or empty is no member. No other Secret is cached.
#[derive(Clone, Debug)]
#[must_use]
pub struct Secrets {
    namespace: Option<String>,
    selector: String,
    key: String,
    permits: Vec<Permit>,
}

impl Default for Secrets {
    fn default() -> Self {
        let selector = "sigs.k8s.io/multicluster-runtime-kubeconfig=true".into();
        Self {
            namespace: None,
            selector,
            key: "kubeconfig".into(),
            permits: Vec::new(),
        }
    }
}

impl Secrets {
    /// The namespace of the Secrets. The default is the manager's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// The label selector that marks the Secrets.
    pub fn matching(self, selector: impl Into<String>) -> Self {
        Self {
            selector: selector.into(),
            ..self
        }
    }

    /// The key that holds the kubeconfig.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            ..self
        }
    }

    permit_method!();

    async fn list(&self, cx: Context) -> Result<Vec<ListedMember>> {
        let namespace = self.namespace.as_deref().unwrap_or(cx.own_namespace());
        let listed = cx
            .list::<SecretData>()
            .namespace(namespace)
            .matching(&self.selector)
            .dedicated()
            .each()
            .await?;
        let (secrets, mut members) = sort_out(listed, |path| split_path(path).1);
        for secret in secrets
            .iter()
            .filter(|secret| secret.metadata.deletion_timestamp.is_none())
        {
            if let Some(kubeconfig) = value(&secret.data, &self.key) {
                let connection = Ok(Connection::untrusted(kubeconfig, &self.permits));
                members.push(
                    ListedMember::new(secret.name(), connection)
                        .labels(secret.metadata.labels.clone()),
                );
            }
        }
        Ok(members)
    }
}

impl Provider for Secrets {
    async fn run(&self, roster: Roster) -> Result<(), BoxError> {
        roster.follow_labelled(|cx| self.list(cx)).await
    }
}
