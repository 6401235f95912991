//! Selects requests, for faults and for counting.

use std::{fmt, sync::Arc};

use super::{Request, Verb};

type Condition = Arc<dyn Fn(&Request) -> bool + Send + Sync>;

/// A set of requests: those that meet every condition added to it.
///
/// A resource is named by its plural, such as `pods`, and includes its subresources unless
/// [`subresource`](Self::subresource) narrows it.
#[derive(Clone)]
#[must_use]
pub struct Match {
    /// Each with its description, for failure messages.
    conditions: Vec<(String, Condition)>,
    pub(super) skip: usize,
    pub(super) times: usize,
}

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self {
            conditions: Vec::new(),
            skip: 0,
            times: usize::MAX,
        }
    }

    /// Gets of a resource.
    pub fn get(resource: &str) -> Self {
        Self::any().verb(Verb::Get).resource(resource)
    }

    /// Lists of a resource. A streaming list is a watch.
    pub fn list(resource: &str) -> Self {
        Self::any().verb(Verb::List).resource(resource)
    }

    /// Watches of a resource.
    pub fn watch(resource: &str) -> Self {
        Self::any().verb(Verb::Watch).resource(resource)
    }

    /// Creates of a resource.
    pub fn create(resource: &str) -> Self {
        Self::any().verb(Verb::Create).resource(resource)
    }

    /// Updates of a resource.
    pub fn update(resource: &str) -> Self {
        Self::any().verb(Verb::Update).resource(resource)
    }

    /// Patches of a resource, other than applies.
    pub fn patch(resource: &str) -> Self {
        Self::any().verb(Verb::Patch).resource(resource)
    }

    /// Server-side applies of a resource.
    pub fn apply(resource: &str) -> Self {
        Self::any().verb(Verb::Apply).resource(resource)
    }

    /// Deletes of a resource.
    pub fn delete(resource: &str) -> Self {
        Self::any().verb(Verb::Delete).resource(resource)
    }

    /// Writes to a resource, by any verb.
    pub fn write(resource: &str) -> Self {
        Self::any().writes().resource(resource)
    }

    /// Only this verb.
    pub fn verb(self, verb: Verb) -> Self {
        self.verbs([verb])
    }

    /// Only these verbs.
    pub fn verbs(self, verbs: impl IntoIterator<Item = Verb>) -> Self {
        let verbs: Vec<_> = verbs.into_iter().collect();
        self.and(format!("{verbs:?}"), move |request| {
            verbs.contains(&request.verb())
        })
    }

    /// Only writes.
    pub fn writes(self) -> Self {
        self.and("writes".into(), |request| request.verb().is_write())
    }

    /// Only this API group; empty for the core group.
    pub fn group(self, group: &str) -> Self {
        self.equal("group", group, Request::group)
    }

    /// Only this resource; empty for discovery and other paths without one.
    pub fn resource(self, resource: &str) -> Self {
        self.equal("resource", resource, Request::resource)
    }

    /// Only this subresource; empty for the object itself.
    pub fn subresource(self, subresource: &str) -> Self {
        self.equal("subresource", subresource, Request::subresource)
    }

    /// Only this namespace; empty for cluster-wide requests.
    pub fn namespace(self, namespace: &str) -> Self {
        self.equal("namespace", namespace, Request::namespace)
    }

    /// Only the object with this name.
    pub fn name(self, name: &str) -> Self {
        self.equal("name", name, Request::name)
    }

    /// Only this bearer token.
    pub fn token(self, token: &str) -> Self {
        let token = token.to_owned();
        self.and("a token".into(), move |request| request.token() == token)
    }

    /// Only paths that start with `prefix`.
    pub fn path_prefix(self, prefix: &str) -> Self {
        let prefix = prefix.to_owned();
        self.and(format!("path {prefix}*"), move |request| {
            request.path().starts_with(&prefix)
        })
    }

    /// Only queries that contain `text` once they are decoded.
    pub fn query_contains(self, text: &str) -> Self {
        let text = text.to_owned();
        self.and(format!("query *{text}*"), move |request| {
            request.query().contains(&text)
        })
    }

    /// Only streaming lists, or only other requests.
    pub fn streaming_list(self, streaming: bool) -> Self {
        self.and(format!("streaming list: {streaming}"), move |request| {
            request.is_streaming_list() == streaming
        })
    }

    /// Only requests that pass a test, which must not call the proxy.
    pub fn filter(self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.and("a filter".into(), test)
    }

    /// Makes a fault or a wait pass over the first `count` matching requests. Counting ignores it.
    pub fn skip(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// Limits a fault to `count` requests. Counting ignores it.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    /// Whether `request` meets every condition.
    pub fn matches(&self, request: &Request) -> bool {
        self.conditions
            .iter()
            .all(|(_, condition)| condition(request))
    }

    fn equal(self, label: &str, expected: &str, field: fn(&Request) -> &str) -> Self {
        let expected = expected.to_owned();
        self.and(format!("{label} {expected:?}"), move |request| {
            field(request) == expected
        })
    }

    fn and(
        mut self,
        description: String,
        condition: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.conditions.push((description, Arc::new(condition)));
        self
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let descriptions: Vec<_> = self
            .conditions
            .iter()
            .map(|(description, _)| description.as_str())
            .collect();
        write!(f, "Match({})", descriptions.join(", "))
    }
}
