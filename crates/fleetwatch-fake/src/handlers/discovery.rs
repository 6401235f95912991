//! The paths that are not resources: discovery, the version and health.

use std::cmp::Reverse;

use http::{Method, header};
use serde_json::{Value, json};

use super::{Input, Reply, page_not_found, respond, respond_json, respond_text};
use crate::{
    Body,
    auth::reviews::REVIEWS,
    cluster::Cluster,
    json::{Json, quote, to_bytes},
    kinds,
    resource::Resource,
    status::Status,
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

impl Cluster {
    pub(super) fn serve_path(&self, segments: &[&str], input: &Input) -> Reply {
        if input.request.method() != Method::GET {
            return Err(Status::method_not_allowed());
        }
        let accept = input.header(header::ACCEPT);
        let wants_aggregated = accept.split(',').any(|offer| {
            ["v=v2", "as=APIGroupDiscoveryList"]
                .iter()
                .all(|it| offer.split(';').any(|part| part.trim() == *it))
        });
        let document = match segments {
            ["healthz" | "livez" | "readyz"] => return Ok(respond_text(200, "ok")),
            ["version"] => Some(version()),
            [root @ ("api" | "apis")] if wants_aggregated => {
                return Ok(respond(
                    200,
                    AGGREGATED,
                    Body::whole(to_bytes(&self.aggregated(*root == "api"))),
                ));
            }
            ["api"] => Some(
                json!({ "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [] }),
            ),
            ["apis"] => {
                let groups = self.groups();
                let named: Vec<_> = groups
                    .iter()
                    .filter(|it| !it.0.is_empty())
                    .map(group)
                    .collect();
                Some(json!({ "kind": "APIGroupList", "apiVersion": "v1", "groups": named }))
            }
            ["apis", name] => self
                .groups()
                .iter()
                .find(|it| it.0 == *name)
                .map(group)
                .map(|mut group| {
                    group.set("kind", "APIGroup");
                    group.set("apiVersion", "v1");
                    group
                }),
            ["api", version] => self.resource_list("", version),
            ["apis", group, version] => self.resource_list(group, version),
            ["openapi", "v3", rest @ ..] => self.openapi(rest),
            _ => {
                return Err(Status::not_modelled(format!(
                    "the path {}",
                    quote(input.request.uri().path())
                )));
            }
        };
        match (document, segments) {
            (Some(document), _) => Ok(respond_json(200, &document)),
            (None, ["apis", group, ..]) if kinds::is_built_in_group(group) => Err(
                Status::not_modelled(format!("the API {}", segments[1..].join("/"))),
            ),
            (None, _) => Ok(page_not_found()),
        }
    }

    /// Each group's versions, with the preferred one first.
    pub(super) fn groups(&self) -> Vec<(&str, Vec<&str>)> {
        let mut groups = Vec::<(&str, Vec<&str>)>::new();
        let reviews = REVIEWS.iter().map(|review| (review.group, "v1"));
        for (name, version) in self
            .resources()
            .map(|it| (it.group.as_str(), it.version.as_str()))
            .chain(reviews)
        {
            match groups.iter_mut().find(|group| group.0 == name) {
                Some((_, versions)) if versions.contains(&version) => {}
                Some((_, versions)) => versions.push(version),
                None => groups.push((name, vec![version])),
            }
        }
        for (_, versions) in &mut groups {
            versions.sort_by_key(|version| (Reverse(rank(version)), *version));
        }
        groups
    }

    /// The resources and subresources of one version of a group, in the legacy form.
    fn entries(&self, group: &str, version: &str) -> Vec<Value> {
        let resources = self
            .resources()
            .filter(|it| it.group == group && it.version == version);
        let reviews = REVIEWS.iter().filter(|it| it.group == group && version == "v1").map(|review| {
            let kind = review.body.kind;
            json!({ "name": review.plural, "singularName": kind.to_lowercase(), "namespaced": false, "kind": kind, "verbs": ["create"] })
        });
        resources
            .flat_map(|resource| entries_of(resource))
            .chain(reviews)
            .collect()
    }

    fn resource_list(&self, group: &str, version: &str) -> Option<Value> {
        let resources = Some(self.entries(group, version)).filter(|it| !it.is_empty())?;
        Some(
            json!({ "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version(group, version), "resources": resources }),
        )
    }

    fn aggregated(&self, is_core: bool) -> Value {
        let version = |group: &str, version: &str| {
            let mut resources = Vec::<Value>::new();
            for entry in self.entries(group, version) {
                let own = |field: &str| entry[field].text().to_owned();
                let kind = json!({ "group": own("group"), "version": own("version"), "kind": own("kind") });
                let mut item = json!({ "responseKind": kind, "verbs": entry["verbs"] });
                if let (Some((_, subresource)), Some(parent)) =
                    (entry["name"].text().split_once('/'), resources.last_mut())
                {
                    item.set("subresource", subresource);
                    parent.push("subresources", item);
                    continue;
                }
                item.slot("responseKind").set("group", group);
                item.slot("responseKind").set("version", version);
                item.set("resource", own("name"));
                item.set("singularResource", own("singularName"));
                item.set(
                    "scope",
                    if entry["namespaced"].is_true() {
                        "Namespaced"
                    } else {
                        "Cluster"
                    },
                );
                item.copy("shortNames", &entry);
                item.copy("categories", &entry);
                resources.push(item);
            }
            json!({ "version": version, "resources": resources, "freshness": "Current" })
        };
        let item = |(name, versions): (&str, Vec<&str>)| {
            let versions: Vec<_> = versions.iter().map(|it| version(name, it)).collect();
            json!({ "metadata": if is_core { json!({}) } else { json!({ "name": name }) }, "versions": versions })
        };
        let items: Vec<_> = self
            .groups()
            .into_iter()
            .filter(|it| it.0.is_empty() == is_core)
            .map(item)
            .collect();
        json!({ "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items })
    }
}

fn entries_of(resource: &Resource) -> Vec<Value> {
    let mut verbs = vec![
        "create",
        "delete",
        "deletecollection",
        "get",
        "list",
        "patch",
        "update",
        "watch",
    ];
    verbs.retain(|verb| *verb != "deletecollection" || *resource.collection != *kinds::NAMESPACES);
    let entry = |name: &str, singular: &str, kind: &str, verbs: &[&str]| json!({ "name": name, "singularName": singular, "namespaced": resource.is_namespaced, "kind": kind, "verbs": verbs });
    let mut main = entry(&resource.plural, &resource.singular, &resource.kind, &verbs);
    main.set(
        "shortNames",
        Some(resource.short_names.clone()).filter(|it| !it.is_empty()),
    );
    main.set(
        "categories",
        Some(resource.categories.clone()).filter(|it| !it.is_empty()),
    );
    let subresources = resource.subresources.iter().map(|name| {
        let (group, kind, verbs): (_, _, &[&str]) = match *name {
            "binding" => (None, "Binding", &["create"]),
            "eviction" => (Some("policy"), "Eviction", &["create"]),
            "token" => (Some("authentication.k8s.io"), "TokenRequest", &["create"]),
            "finalize" => (None, "Namespace", &["update"]),
            "scale" => (Some("autoscaling"), "Scale", &["get", "patch", "update"]),
            _ => (None, resource.kind.as_str(), &["get", "patch", "update"]),
        };
        let mut entry = entry(&format!("{}/{name}", resource.plural), "", kind, verbs);
        entry.set("group", group);
        entry.set("version", group.map(|_| "v1"));
        entry
    });
    std::iter::once(main).chain(subresources).collect()
}

pub(super) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() {
        version.to_owned()
    } else {
        format!("{group}/{version}")
    }
}

fn group((name, versions): &(&str, Vec<&str>)) -> Value {
    let versions: Vec<_> = versions
        .iter()
        .map(|it| json!({ "groupVersion": api_version(name, it), "version": it }))
        .collect();
    json!({ "name": name, "preferredVersion": versions.first(), "versions": versions })
}

/// Stable comes before beta and alpha, and then the higher number. Other names come last.
fn rank(version: &str) -> Option<(u8, u32, u32)> {
    let number = version.strip_prefix('v')?;
    for (stage, name) in [(0, "alpha"), (1, "beta")] {
        if let Some((major, minor)) = number.split_once(name) {
            return Some((stage, major.parse().ok()?, minor.parse().ok()?));
        }
    }
    Some((2, number.parse().ok()?, 0))
}

fn version() -> Value {
    json!({
        "major": "1",
        "minor": "34",
        "gitVersion": "v1.34.3+fleetwatch-fake",
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": "memory",
    })
}
