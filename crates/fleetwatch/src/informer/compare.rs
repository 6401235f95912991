//! Asking the server for the names and versions of some objects, and holding a cache against them.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Sink, limit::ListPermit, list::Lister};
use crate::{
    Cause, Result,
    client::{ApiRequest, Client, Verb},
    object::{Origin, Scope, ServerSelectors, WireObject},
    selector::FieldSelector,
    types::name::split_path,
    util::digest::digest,
};

pub(super) enum Extent {
    Everything,
    /// The object with this path.
    One(String),
    /// Only the server's resource version.
    Version,
}

pub(super) struct Comparison<S> {
    pub client: Arc<Client>,
    pub origin: Arc<Origin>,
    pub sink: Arc<S>,
    pub turn: ListPermit,
    pub extent: Extent,
    /// An object to read with a get too. The API server may answer a list from its own cache, but not a get.
    pub to_get: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings {
    /// The server's resource version.
    pub version: String,
    pub differences: Vec<Difference>,
    pub get_is_forbidden: bool,
}

/// An object that the server has in another state than the cache. Its event may still be on the way.
pub(super) struct Difference {
    pub path: String,
    /// That event's version is at most this. Empty if unknown.
    pub changed_by: String,
}

impl<S: Sink> Comparison<S> {
    pub async fn run(mut self) -> Result<Findings> {
        let mut findings = self.list().await?;
        if let Some(path) = self.to_get.take() {
            self.get(path, &mut findings).await?;
        }
        Ok(findings)
    }

    async fn list(&mut self) -> Result<Findings> {
        let kind = &self.origin.kind;
        let call = ApiRequest::over(Verb::List, kind, &self.scope())
            .protobuf(self.client.trusts_protobuf(kind));
        self.turn.before_request().await;
        let mut lister = Lister::new(&self.client, &mut self.turn);
        let only = match &self.extent {
            Extent::Everything => None,
            Extent::One(path) => Some(path),
            Extent::Version => {
                let end = lister
                    .page(&call.param("limit", "1"), true, &mut |_| {})
                    .await?;
                return Ok(Findings {
                    version: end.resource_version,
                    ..Findings::default()
                });
            }
        };

        let (mut listed, mut differences) = (HashSet::default(), Vec::new());
        let mut compare = |object: WireObject| {
            // Some extension servers ignore field selectors.
            if only.is_some_and(|path| *path != object.path) {
                return;
            }
            listed.insert(digest(&*object.path));
            if self
                .sink
                .current(&object.path)
                .is_none_or(|cached| cached.event_id() != object.event_id())
            {
                differences.push(Difference {
                    path: object.path,
                    changed_by: object.version.into(),
                });
            }
        };
        let version = lister.all_pages(&call, true, &mut compare).await?;
        self.turn.release();
        let cached = match only {
            Some(path) => Vec::from_iter(self.sink.current(path)),
            None => self.sink.records(),
        };
        for record in cached
            .iter()
            .filter(|record| !listed.contains(&digest(record.path())))
        {
            differences.push(Difference {
                path: record.path().into(),
                changed_by: version.clone(),
            });
        }
        Ok(Findings {
            version,
            differences,
            get_is_forbidden: false,
        })
    }

    fn scope(&self) -> Scope {
        let mut scope = Scope {
            metadata_only: true,
            ..self.origin.scope.clone()
        };
        let mut selectors = scope.dedicated.as_deref().cloned().unwrap_or_default();
        match &self.extent {
            Extent::Everything => return scope,
            Extent::One(path) => {
                let (namespace, name) = split_path(path);
                scope.namespace = namespace.map(Arc::from);
                selectors.fields = selectors.fields.and(FieldSelector::name(name));
            }
            // A selector that matches nothing has the server read the whole kind. A role may demand the name.
            Extent::Version => {
                selectors
                    .fields
                    .0
                    .retain(|term| &*term.field == "metadata.name");
                selectors = ServerSelectors {
                    fields: selectors.fields,
                    ..ServerSelectors::default()
                };
            }
        }
        Scope {
            dedicated: Some(Arc::new(selectors)),
            ..scope
        }
    }

    async fn get(&mut self, path: String, findings: &mut Findings) -> Result<()> {
        let cached = self.sink.current(&path).map(|record| record.event_id());
        if cached.is_none() && self.origin.scope.dedicated.is_some() {
            // It may only have left the selector.
            return Ok(());
        }
        let (namespace, name) = split_path(&path);
        let scope = Scope {
            namespace: namespace.map(Arc::from),
            dedicated: None,
            metadata_only: true,
        };
        let mut call = ApiRequest::over(Verb::Get, &self.origin.kind, &scope);
        call.name = Some(name.into());
        let stored = match self.client.call(&call, &|| Ok(())).await {
            Ok(reply) => Some(WireObject::parse(&reply.body)?.event_id()),
            Err(error) if error.cause() == Cause::Gone => None,
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {
                findings.get_is_forbidden = true;
                return Ok(());
            }
        };
        if stored != cached {
            findings.differences.push(Difference {
                path,
                changed_by: String::new(),
            });
        }
        Ok(())
    }
}
