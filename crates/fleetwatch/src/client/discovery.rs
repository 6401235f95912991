//! Which kinds a server serves, and where.

use std::time::Duration;

use foldhash::HashMap;
use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList, APIVersions};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{ApiRequest, Client, request::JSON, status_error::not_served};
use crate::{Cause, Error, Kind, Result, types::kind::Route};

const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";
const MISS_LIFETIME: Duration = Duration::from_secs(1);

/// A kind that a cluster serves.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ServedKind {
    /// The group, version and kind.
    pub kind: Kind,
    /// The name of the resource in URLs and RBAC rules.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
}

/// What discovery has said of the dynamic kinds in use.
#[derive(Default)]
pub(super) struct Routes {
    known: HashMap<Kind, Route>,
    missed: HashMap<Kind, Instant>,
}

impl Client {
    pub async fn route(&self, kind: &Kind) -> Result<Route> {
        if let Some(route) = kind.route() {
            return Ok(route.clone());
        }
        if let Some(route) = self.routes.lock().known.get(kind) {
            return Ok(route.clone());
        }
        if let Some(route) = self.look_up(kind).await? {
            if let Some((recorder, _)) = &self.env.recording {
                recorder.note_route(kind, &route);
            }
            self.routes.lock().known.insert(kind.clone(), route.clone());
            return Ok(route);
        }
        Err(Error::new(Cause::NotServed, not_served(kind)).in_cluster(&self.cluster))
    }

    /// Lets a 404 keep the cause `NotServed` only if discovery agrees. A gateway without a backend answers
    /// 404 to everything. Other errors pass unchanged.
    pub async fn confirm_not_served(&self, call: &ApiRequest, error: Error) -> Error {
        if error.cause() != Cause::NotServed || error.code().is_none() {
            return error;
        }
        let doubt = match self.look_up(&call.kind).await {
            Ok(None) => return error,
            Ok(Some(_)) if call.subresource.is_some() => return error,
            Ok(Some(_)) => misrouted("this kind, though discovery lists it"),
            Err(doubt) if doubt.is_transient() => doubt,
            Err(doubt) => {
                Error::caused_by(Cause::Unavailable, "discovery cannot confirm a 404", doubt)
            }
        };
        self.with_context(call, doubt)
    }

    /// Asks the server, unless it has just said no. An extension server or a gateway that is down gives an
    /// error, never `None`.
    #[inline(never)]
    fn look_up<'a>(&'a self, kind: &'a Kind) -> BoxFuture<'a, Result<Option<Route>>> {
        Box::pin(async move {
            {
                let mut routes = self.routes.lock();
                routes.missed.retain(|_, at| at.elapsed() < MISS_LIFETIME);
                if routes.missed.contains_key(kind) {
                    return Ok(None);
                }
            }
            let served = self.group_version(kind.api_version()).await?;
            let found = served.into_iter().find(|served| served.kind == *kind);
            if found.is_none() {
                self.routes
                    .lock()
                    .missed
                    .insert(kind.clone(), Instant::now());
            }
            Ok(found.map(|served| Route {
                plural: served.plural.into(),
                namespaced: served.namespaced,
            }))
        })
    }

    pub fn forget_route(&self, kind: &Kind) {
        self.routes.lock().known.remove(kind);
    }

    /// Every kind of every group version that answers.
    pub async fn served_kinds(&self) -> Result<Vec<ServedKind>> {
        let mut served = self.group_version("v1").await?;
        let body = self.index("/apis", AGGREGATED).await?;
        let document: Aggregated = self.parse(&body)?;
        if document.kind == "APIGroupDiscoveryList" {
            served.extend(document.into_served());
            return Ok(served);
        }
        for group in self.parse::<APIGroupList>(&body)?.groups {
            for version in group.versions {
                served.extend(
                    self.group_version(&version.group_version)
                        .await
                        .unwrap_or_default(),
                );
            }
        }
        Ok(served)
    }

    /// Empty if the server does not have this group version.
    async fn group_version(&self, api_version: &str) -> Result<Vec<ServedKind>> {
        let root = if api_version.contains('/') {
            "/apis"
        } else {
            "/api"
        };
        let path = format!("{root}/{api_version}");
        let list: APIResourceList = match self.get_path(&path, JSON).await {
            Err(error) if error.cause() == Cause::NotServed => {
                if self
                    .api_versions(root)
                    .await?
                    .iter()
                    .any(|listed| listed == api_version)
                {
                    return Err(misrouted(&format!("{path}, though {root} lists it"))
                        .in_cluster(&self.cluster));
                }
                return Ok(Vec::new());
            }
            answer => self.parse(&answer?)?,
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resources = list
            .resources
            .into_iter()
            .filter(|resource| !resource.name.contains('/'));
        let served = resources.map(|resource| {
            let kind = kind_in(
                (group, version),
                (resource.group, resource.version),
                resource.kind,
            );
            (
                ServedKind {
                    kind,
                    plural: resource.name,
                    namespaced: resource.namespaced,
                },
                resource.verbs,
            )
        });
        Ok(one_per_kind(served.collect()))
    }

    async fn api_versions(&self, root: &str) -> Result<Vec<String>> {
        let body = self.index(root, JSON).await?;
        if root == "/api" {
            return Ok(self.parse::<APIVersions>(&body)?.versions);
        }
        let versions = self
            .parse::<APIGroupList>(&body)?
            .groups
            .into_iter()
            .flat_map(|group| group.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    /// Gets `/api` or `/apis`, which every API server has.
    async fn index(&self, root: &str, accept: &'static str) -> Result<Vec<u8>> {
        match self.get_path(root, accept).await {
            Err(error) if error.cause() == Cause::NotServed => {
                Err(misrouted(root).in_cluster(&self.cluster))
            }
            answer => answer,
        }
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|error| {
            Error::caused_by(Cause::Undecodable, "discovery is malformed", error)
                .in_cluster(&self.cluster)
        })
    }
}

/// Of several resources of one kind, keeps the one that stores it, going by their verbs. OpenShift's
/// `processedtemplates` only takes a Template to fill it in.
fn one_per_kind(resources: Vec<(ServedKind, Vec<String>)>) -> Vec<ServedKind> {
    let mut best = Vec::<(ServedKind, [bool; 2])>::new();
    for (served, verbs) in resources {
        let rank = ["list", "get"].map(|wanted| verbs.iter().any(|verb| verb == wanted));
        match best.iter_mut().find(|(other, _)| other.kind == served.kind) {
            Some(other) if other.1 < rank => *other = (served, rank),
            Some(_) => {}
            None => best.push((served, rank)),
        }
    }
    best.into_iter().map(|(served, _)| served).collect()
}

fn misrouted(what: &str) -> Error {
    let message = format!("HTTP 404 for {what}; a gateway may have no route to the API server");
    Error::new(Cause::Unavailable, message)
}

/// A resource's own group and version win over those of the list that it is in.
fn kind_in(listed: (&str, &str), own: (Option<String>, Option<String>), kind: String) -> Kind {
    let group = own
        .0
        .as_deref()
        .filter(|group| !group.is_empty())
        .unwrap_or(listed.0);
    let version = own
        .1
        .as_deref()
        .filter(|version| !version.is_empty())
        .unwrap_or(listed.1);
    Kind::new(
        if group.is_empty() {
            version.to_owned()
        } else {
            format!("{group}/{version}")
        },
        kind,
    )
}

/// kube-core's types refuse `"verbs": null`, which a resource has if only its subresources are served.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Aggregated {
    kind: String,
    items: Vec<AggregatedGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AggregatedGroup {
    metadata: kube::api::ObjectMeta,
    versions: Vec<AggregatedVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AggregatedVersion {
    version: String,
    resources: Vec<AggregatedResource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregatedResource {
    resource: String,
    scope: String,
    response_kind: ResponseKind,
    verbs: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    group: Option<String>,
    version: Option<String>,
    kind: String,
}

impl Aggregated {
    fn into_served(self) -> Vec<ServedKind> {
        let mut served = Vec::new();
        for group in self.items {
            let name = group.metadata.name.unwrap_or_default();
            for AggregatedVersion { version, resources } in group.versions {
                let mut found = Vec::new();
                // A resource without a kind exists only as the parent of subresources.
                for resource in resources
                    .into_iter()
                    .filter(|resource| !resource.response_kind.kind.is_empty())
                {
                    let own = resource.response_kind;
                    let one = ServedKind {
                        kind: kind_in((&name, &version), (own.group, own.version), own.kind),
                        plural: resource.resource,
                        namespaced: resource.scope == "Namespaced",
                    };
                    found.push((one, resource.verbs.unwrap_or_default()));
                }
                served.extend(one_per_kind(found));
            }
        }
        served
    }
}
