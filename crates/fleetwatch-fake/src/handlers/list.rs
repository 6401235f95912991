//! Lists, their selectors and their pages.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Input, Renderer, Reply};
use crate::{
    cluster::Cluster,
    json::{Json, quote},
    request::{Call, Query},
    resource::Resource,
    selector::{FieldTerm, LabelSelector, parse_fields},
    status::{Result, Status},
    store::Stored,
};

const TOKEN_EXPIRED: &str = "The provided continue parameter is too old to display a consistent list result. You can start a new list without the continue parameter, or use the continue token in this response to retrieve the remainder of the results. Continuing with the provided token results in an inconsistent list - objects that were created, modified, or deleted between the time the first chunk was returned and now may show up in the list.";

/// The objects that a list or a watch is about.
pub(super) struct Filter {
    resource: Arc<Resource>,
    namespace: String,
    labels: LabelSelector,
    fields: Vec<FieldTerm>,
}

impl Filter {
    pub fn new(call: &Call, query: &Query, is_watch: bool) -> Result<Self> {
        let labels = LabelSelector::parse(query.text("labelSelector"))?;
        let fields = parse_fields(query.text("fieldSelector"))?;
        query.check_list_options(is_watch)?;
        for term in &fields {
            call.resource.check_selectable(&term.field)?;
        }
        let (resource, namespace) = (call.resource.clone(), call.namespace.clone());
        Ok(Self {
            resource,
            namespace,
            labels,
            fields,
        })
    }

    pub fn matches(&self, stored: &Stored) -> bool {
        let metadata = &stored.value["metadata"];
        if !self.namespace.is_empty() && metadata["namespace"] != self.namespace
            || !self.labels.matches(&metadata["labels"])
        {
            return false;
        }
        self.fields.is_empty() || {
            let object = self.resource.read(stored);
            let holds = |term: &FieldTerm| {
                (self
                    .resource
                    .selectable(&object, &term.field)
                    .unwrap_or_default()
                    == term.value)
                    == term.is_equal
            };
            self.fields.iter().all(holds)
        }
    }

    fn is_of_one_object(&self) -> bool {
        let is_named = self
            .fields
            .iter()
            .any(|term| term.field == "metadata.name" && term.is_equal);
        is_named && !(self.resource.is_namespaced && self.namespace.is_empty())
    }

    fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }
}

pub(super) struct Page {
    pub items: Vec<Arc<Stored>>,
    /// The list's own metadata.
    pub metadata: Value,
}

/// Zero stands for no version, too.
pub(super) fn parse_version(text: &str) -> Result<u64> {
    if text.is_empty() {
        return Ok(0);
    }
    text.parse().map_err(|_| {
        let text = quote(text);
        Status::bad_request(format!("invalid resource version: resourceVersion: Invalid value: {text}: strconv.ParseUint: parsing {text}: invalid syntax"))
    })
}

impl Cluster {
    pub(super) fn list(&self, call: &Call, input: &Input, renderer: &Renderer) -> Reply {
        let filter = Filter::new(call, &input.query, false)?;
        renderer.list(&self.page(call, &input.query, &filter)?)
    }

    pub(super) fn check_reached(&self, version: u64) -> Result<()> {
        match self.store.revision() {
            current if version > current => Err(Status::too_large_version(version, current)),
            _ => Ok(()),
        }
    }

    pub(super) fn page(&self, call: &Call, query: &Query, filter: &Filter) -> Result<Page> {
        let collection = &call.resource.collection;
        let version = parse_version(query.text("resourceVersion"))?;
        let mut limit = query
            .number("limit")?
            .and_then(|it| usize::try_from(it).ok())
            .filter(|it| *it > 0);
        let (mut revision, mut start) = (self.store.revision(), String::new());
        match (query.text("continue"), query.text("resourceVersionMatch")) {
            // The watch cache answers this, and it has no pages.
            ("", _) if query.text("resourceVersion") == "0" && &**collection != "events" => {
                limit = None
            }
            ("", matching) => {
                self.check_reached(version)?;
                if version > 0 && (matching == "Exact" || matching.is_empty() && limit.is_some()) {
                    revision = version;
                }
                if revision < self.store.oldest(collection) {
                    return Err(Status::expired(
                        "The resourceVersion for the provided list is too old.",
                    ));
                }
            }
            _ if version > 0 => {
                return Err(Status::bad_request(
                    "specifying resource version is not allowed when using continue",
                ));
            }
            (token, _) => {
                (revision, start) = read_token(token)?;
                self.check_reached(revision)?;
                if revision < self.store.oldest(collection) {
                    return Err(Status::expired(TOKEN_EXPIRED));
                }
            }
        }
        let objects = self.store.list_at(collection, &call.namespace, revision);
        let (mut rest, mut items) = (objects.range(start..), Vec::new());
        let mut metadata = json!({ "resourceVersion": revision.to_string() });
        while let Some((path, stored)) = rest.next() {
            if filter.matches(stored) {
                items.push(stored.clone());
            }
            if Some(items.len()) == limit {
                let remaining = rest.count();
                if remaining > 0 && !filter.is_of_one_object() {
                    let token = json!({ "v": "meta.k8s.io/v1", "rv": revision, "start": format!("{path}\0") });
                    metadata.set("continue", URL_SAFE_NO_PAD.encode(token.to_string()));
                    metadata.set(
                        "remainingItemCount",
                        (!filter.has_selectors()).then_some(remaining),
                    );
                }
                break;
            }
        }
        Ok(Page { items, metadata })
    }
}

fn read_token(token: &str) -> Result<(u64, String)> {
    let decoded = URL_SAFE_NO_PAD.decode(token).ok();
    let token: Value = decoded
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default();
    match (token["rv"].as_u64(), token["start"].as_str()) {
        (Some(revision), Some(start)) => Ok((revision, start.to_owned())),
        _ => Err(Status::bad_request(
            "invalid continue token: continue key is not valid",
        )),
    }
}
