//! The RBAC rights that requests have needed, worked out from each request as the server does.

use std::collections::{BTreeMap, BTreeSet};

use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;

/// A right that is used in more namespaces than this counts as used in all.
pub(crate) const MAX_NAMESPACES: usize = 32;
const MAX_RIGHTS: usize = 4096;
/// Kubernetes lets every account get these, and the discovery documents under the first three.
const OPEN_PATHS: [&str; 7] = [
    "api", "apis", "openapi", "version", "healthz", "livez", "readyz",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// `resource` may be `pods/eviction`.
    Resource {
        group: String,
        resource: String,
    },
    Path(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Right {
    pub in_home: bool,
    /// The server's latest answer was 403.
    pub refused: bool,
    pub target: Target,
    pub verb: &'static str,
}

/// Where a right was needed. `None` is the whole cluster.
pub(crate) type Places = BTreeSet<Option<String>>;

/// What one request needs.
pub(crate) struct Need {
    pub target: Target,
    pub verbs: &'static [&'static str],
    pub namespace: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct RightsLog(Mutex<BTreeMap<Right, Places>>);

impl RightsLog {
    pub(crate) fn note(&self, in_home: bool, need: &Need, status: StatusCode) {
        // These answers may come before authorisation, so they say nothing about it.
        if status.is_server_error() || matches!(status.as_u16(), 401 | 429) {
            return;
        }
        let (refused, mut rights) = (status == StatusCode::FORBIDDEN, self.0.lock());
        for verb in need.verbs {
            let right = Right {
                in_home,
                refused,
                target: need.target.clone(),
                verb,
            };
            if !refused
                && let Some(places) = rights.get_mut(&Right {
                    refused: true,
                    ..right.clone()
                })
            {
                places.remove(&need.namespace);
            }
            if rights.len() < MAX_RIGHTS || rights.contains_key(&right) {
                add_place(rights.entry(right).or_default(), &need.namespace, refused);
            }
        }
    }

    pub fn all(&self) -> BTreeMap<Right, Places> {
        self.0.lock().clone()
    }
}

fn add_place(places: &mut Places, place: &Option<String>, refused: bool) {
    if refused {
        places.extend((places.len() < MAX_NAMESPACES).then(|| place.clone()));
    } else if !places.contains(&None) && !places.contains(place) {
        if place.is_none() || places.len() == MAX_NAMESPACES {
            *places = [None].into();
        } else {
            places.insert(place.clone());
        }
    }
}

impl Need {
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let path = request.uri().path();
        let segments: Vec<&str> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let (group, rest) = match segments[..] {
            ["api", _, ref rest @ ..] if !rest.is_empty() => ("", rest),
            ["apis", group, _, ref rest @ ..] if !rest.is_empty() => (group, rest),
            [first, ..] if !OPEN_PATHS.contains(&first) && request.method() == Method::GET => {
                return Some(Self {
                    target: Target::Path(path.into()),
                    verbs: &["get"],
                    namespace: None,
                });
            }
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => {
                (Some((*namespace).to_owned()), rest)
            }
            _ => (None, rest),
        };
        let (resource, named, subresource) = (rest.first()?, rest.len() > 1, rest.get(2));
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_apply = request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|it| it == "application/apply-patch+yaml");
        let verbs: &[&str] = match *request.method() {
            Method::GET if named => &["get"],
            // An informer that streams its list still lists after a broken watch.
            Method::GET if query.any(|pair| matches!(pair, "watch=true" | "watch=1")) => {
                &["list", "watch"]
            }
            Method::GET => &["list"],
            Method::POST => &["create"],
            Method::PUT => &["update"],
            // The same apply creates the object once somebody has deleted it.
            Method::PATCH if is_apply && subresource.is_none() => &["create", "patch"],
            Method::PATCH => &["patch"],
            Method::DELETE if named => &["delete"],
            Method::DELETE => &["deletecollection"],
            _ => return None,
        };
        let resource =
            subresource.map_or_else(|| (*resource).to_owned(), |sub| format!("{resource}/{sub}"));
        Some(Self {
            target: Target::Resource {
                group: group.into(),
                resource,
            },
            verbs,
            namespace,
        })
    }
}
