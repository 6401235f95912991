//! Rewriting the objects of a custom resource in the version that is stored now.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    executor::{Executor, unless_gone, write_all},
    owner_versions::{is_outdated, move_references},
    plan::{desired::Lifecycle, gone, precondition::guarded, same_object},
};
use crate::{
    Cause, Error, Kind, ObjectName, ObjectRef, Result, StaticKind,
    client::Verb,
    context::{reader::Objects, run_context::RunContext},
    informer::list_once,
    object::{Record, Scope},
};

const DISCOVERY_ATTEMPTS: u32 = 50;
const DISCOVERY_PAUSE: Duration = Duration::from_millis(200);

/// A migration, from [`Context::migrate`](crate::Context::migrate). Await it for the number of objects that it wrote.
#[must_use = "a migration does nothing unless it is awaited"]
pub struct Migrate {
    run_cx: RunContext,
    kind: Kind,
    children: Vec<Kind>,
}

impl Migrate {
    pub(crate) fn new(run_cx: RunContext, kind: Kind) -> Self {
        Self {
            run_cx,
            kind,
            children: Vec::new(),
        }
    }

    /// Also moves the owner references in all objects of this kind to the version that is migrated to, whoever made them.
    /// It needs `list` and `patch` on them. Several calls add up.
    pub fn children<K: StaticKind>(mut self) -> Self {
        self.children.push(Kind::of::<K>());
        self
    }

    async fn run(self) -> Result<usize> {
        let (executor, kind) = (Executor::of(&self.run_cx), &self.kind);
        let plural = executor.reader().route(kind).await?.plural;
        let definition = ObjectRef {
            cluster: self.run_cx.cluster.name().clone(),
            kind: Kind::of::<CustomResourceDefinition>(),
            name: ObjectName::cluster_scoped(&format!("{plural}.{}", kind.group())),
        };
        let reader = executor.reader();
        reader.need(Objects::named(&definition), &["list"]);
        reader.need(
            Objects::named(&definition).subresource(Some("status")),
            &["patch"],
        );
        for kind in self.children.iter().chain([kind]) {
            reader.need(Objects::all(kind, None), &["list", "patch"]);
        }
        let record = executor
            .reader()
            .fetch(&definition.kind, &definition.name)
            .await?
            .ok_or_else(|| gone(&definition))?;
        let crd: Value = record.decode()?;
        let versions = |flag: &'static str| {
            let all = crd["spec"]["versions"].as_array().into_iter().flatten();
            all.filter(move |version| version[flag] == true)
                .filter_map(|version| version["name"].as_str())
        };
        if !versions("storage").eq([kind.version()]) {
            let problem = format!(
                "its storage version is not {}; apply the current CRD first",
                kind.version()
            );
            return Err(record.error(Cause::Invalid, "migrate", problem));
        }
        let stored = json!([kind.version()]);
        let is_stale = crd["status"]["storedVersions"] != stored;
        if is_stale {
            self.await_server(&plural).await?;
        }

        let served: Vec<_> = versions("served")
            .map(|version| format!("{}/{version}", kind.group()))
            .collect();
        let objects = self.list(kind, |_| true).await?;
        let mut outcomes = write_all(
            objects
                .into_iter()
                .map(|it| rewrite(executor, it, &served, is_stale))
                .collect(),
        )
        .await;
        for children in &self.children {
            let is_ours = |child: &Record| {
                Lifecycle::of(child)
                    .is_ok_and(|it| it.owner_references.iter().any(|it| is_outdated(it, kind)))
            };
            let children = self.list(children, is_ours).await?;
            outcomes.extend(
                write_all(
                    children
                        .into_iter()
                        .map(|child| move_references(executor, child, kind))
                        .collect(),
                )
                .await,
            );
        }
        let written = outcomes
            .into_iter()
            .map(|outcome| outcome.map(usize::from))
            .sum::<Result<usize>>()?;

        // Other namespaces may still have objects in the former version.
        let has_seen_all = self.namespaces(kind).await? == [None];
        if is_stale && has_seen_all {
            // If the CRD has changed meanwhile, objects may have been stored in another version.
            let body = guarded(json!({"status": {"storedVersions": stored}}), &record);
            let request = executor
                .author()
                .request(Verb::Patch, &definition)
                .subresource("status")
                .body(&body);
            executor.send(&request, &definition, Some(&record)).await?;
        }
        Ok(written)
    }

    /// For a moment after the CRD has changed, the server still stores the former version.
    async fn await_server(&self, plural: &str) -> Result<()> {
        let kind = &self.kind;
        let expected =
            BASE64_STANDARD.encode(&Sha256::digest(format!("{}/{kind}", kind.api_version()))[..8]);
        for _ in 0..DISCOVERY_ATTEMPTS {
            let path = format!("/apis/{}", kind.api_version());
            let discovery: Value = serde_json::from_slice(
                &self
                    .run_cx
                    .cluster
                    .client()
                    .get_path(&path, "application/json")
                    .await?,
            )?;
            let resource = discovery["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|it| it["name"] == plural);
            if resource.is_some_and(|it| {
                it["storageVersionHash"]
                    .as_str()
                    .is_none_or(|hash| hash == expected)
            }) {
                return Ok(());
            }
            self.run_cx
                .run
                .parked(tokio::time::sleep(DISCOVERY_PAUSE))
                .await;
        }
        Err(Error::new(
            Cause::Unavailable,
            "the server still stores another version",
        )
        .doing("migrate", kind, None))
    }

    /// Those that the manager is confined to, or else `None` for all.
    async fn namespaces(&self, kind: &Kind) -> Result<Vec<Option<Arc<str>>>> {
        Ok(match &self.run_cx.run.runtime.env.confined_to {
            Some(namespaces) if self.run_cx.reader().route(kind).await?.namespaced => {
                namespaces.iter().cloned().map(Some).collect()
            }
            _ => vec![None],
        })
    }

    async fn list(
        &self,
        kind: &Kind,
        is_wanted: impl Fn(&Record) -> bool + Send + Sync,
    ) -> Result<Vec<Arc<Record>>> {
        let (cluster, mut records) = (&self.run_cx.cluster, Vec::new());
        for namespace in self.namespaces(kind).await? {
            let scope = Scope {
                namespace,
                metadata_only: true,
                ..Scope::default()
            };
            let origin = cluster.cache().origin(kind, scope.clone());
            list_once(cluster.client(), kind, &scope, &mut |object| {
                records.extend(
                    Some(object.with_managed_fields().into_record(&origin))
                        .filter(|it| is_wanted(it)),
                );
            })
            .await?;
        }
        Ok(records)
    }
}

/// Any write stores the object anew. It also drops the field managers of versions that are not served, since every apply
/// would fail once such a version has left the CRD.
async fn rewrite(
    executor: Executor<'_>,
    listed: Arc<Record>,
    served: &[String],
    is_stale: bool,
) -> Result<bool> {
    let object = listed.reference();
    let plan = |live: Option<&Record>| {
        let live = same_object(live, &listed)?;
        let (json, end) = live.unpack();
        let entries =
            (end < json.len()).then(|| serde_json::from_slice::<Vec<Value>>(&json[end..]));
        let (kept, dropped): (Vec<_>, Vec<_>) = entries
            .transpose()?
            .into_iter()
            .flatten()
            .partition(|entry| served.iter().any(|it| entry["apiVersion"] == *it));
        let body = match (&kept[..], &dropped[..]) {
            (_, []) if !is_stale => return Ok(None),
            (_, []) => guarded(json!({}), live),
            // The server would take an empty list for no change.
            ([], _) => guarded(json!({"metadata": {"managedFields": [{}]}}), live),
            _ => guarded(json!({"metadata": {"managedFields": kept}}), live),
        };
        Ok(Some(
            executor.author().request(Verb::Patch, &object).body(&body),
        ))
    };
    let receipt = unless_gone(executor.converge(&object, Some(listed.clone()), plan).await)?;
    Ok(receipt.is_some_and(|receipt| receipt.changed()))
}

impl IntoFuture for Migrate {
    type Output = Result<usize>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
