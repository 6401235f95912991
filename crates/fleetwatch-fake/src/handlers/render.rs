//! Writes objects and lists in the form that the client asked for.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Input, Reply, list::Page, respond_bytes, respond_json, table};
use crate::{
    json::{Json, to_bytes},
    request::{Call, Form},
    resource::Resource,
    schema::decode::zero,
    status::Status,
    store::Stored,
};

const META: &str = "meta.k8s.io/v1";

pub(super) struct Renderer {
    resource: Arc<Resource>,
    pub form: Form,
    /// Watches, subresources and unfinished deletes skip the last changes that a kind makes to a reply.
    pub is_raw: bool,
    /// What a table's row has of its object: `None`, `Metadata` or `Object`.
    include: String,
    /// For the ages in a table.
    now: i64,
}

impl Renderer {
    pub fn new(call: &Call, form: Form, input: &Input, now: i64) -> Self {
        let (resource, include) = (
            call.resource.clone(),
            input.query.text("includeObject").to_owned(),
        );
        Self {
            resource,
            form,
            is_raw: !call.subresource.is_empty(),
            include,
            now,
        }
    }

    fn read<'a>(&self, stored: &'a Stored) -> Cow<'a, Value> {
        let mut object = self.resource.read(stored);
        let hidden = self
            .resource
            .strategy
            .hidden(&object, self.form != Form::Whole, self.is_raw);
        if let Some((parent, field)) = hidden.and_then(|pointer| pointer.rsplit_once('/'))
            && let Some(parent) = object.to_mut().pointer_mut(parent)
        {
            parent.unset(field);
            if parent.is_blank() {
                object.to_mut().set_meta("annotations", Value::Null);
            }
        }
        object
    }

    pub fn object(&self, stored: &Stored) -> Bytes {
        let object = self.read(stored);
        let value = match (self.form, object) {
            (Form::Whole, Cow::Borrowed(_)) => return stored.json().clone(),
            (Form::Whole, Cow::Owned(object)) => object,
            (Form::Metadata | Form::MetadataList, object) => partial(&object["metadata"]),
            (Form::Table, object) => self.table(
                json!({ "resourceVersion": object.meta("resourceVersion") }),
                &[object],
            ),
        };
        to_bytes(&value).into()
    }

    pub fn reply(&self, code: u16, stored: &Stored) -> Reply {
        if self.form == Form::MetadataList {
            return Err(not_acceptable(
                "PartialObjectMetadataList, but the requested object is not a list",
            ));
        }
        Ok(respond_bytes(code, self.object(stored)))
    }

    pub fn list(&self, page: &Page) -> Reply {
        let resource = &self.resource;
        let mut metadata = page.metadata.clone();
        let (api_version, kind) = match self.form {
            Form::Metadata => {
                return Err(not_acceptable(
                    "PartialObjectMetadata, but the requested object is a list",
                ));
            }
            Form::MetadataList => (META, "PartialObjectMetadataList"),
            Form::Whole => (resource.api_version.as_str(), resource.list_kind.as_str()),
            Form::Table => {
                let objects: Vec<_> = page.items.iter().map(|stored| self.read(stored)).collect();
                return Ok(respond_json(200, &self.table(metadata, &objects)));
            }
        };
        if resource.is_custom && self.form == Form::Whole {
            metadata.or_set("continue", "");
        }
        let (kind, api_version) = (Value::from(kind), Value::from(api_version));
        let mut json =
            format!(r#"{{"kind":{kind},"apiVersion":{api_version},"metadata":{metadata},"items":"#)
                .into_bytes();
        if self.form == Form::MetadataList && page.items.is_empty() {
            json.extend(b"null}");
            return Ok(respond_bytes(200, json));
        }
        json.push(b'[');
        for (index, stored) in page.items.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            if resource.is_custom || self.form != Form::Whole {
                json.extend_from_slice(&self.object(stored));
            } else {
                let object = self.read(stored);
                let fields = object
                    .entries()
                    .filter(|(key, _)| *key != "apiVersion" && *key != "kind");
                json.extend(to_bytes(&fields.collect::<BTreeMap<_, _>>()));
            }
        }
        json.extend(b"]}");
        Ok(respond_bytes(200, json))
    }

    pub fn bookmark(&self, metadata: Value) -> Vec<u8> {
        let resource = &self.resource;
        to_bytes(&match self.form {
            Form::Metadata | Form::MetadataList => partial(&metadata),
            Form::Table => self.table(
                json!({ "resourceVersion": metadata["resourceVersion"] }),
                &[],
            ),
            Form::Whole => {
                let mut object = if resource.is_custom {
                    json!({})
                } else {
                    zero(&resource.ty)
                };
                object.set("apiVersion", resource.api_version.as_str());
                object.set("kind", resource.kind.as_str());
                object.set("metadata", metadata);
                object
            }
        })
    }

    fn table(&self, metadata: Value, objects: &[Cow<Value>]) -> Value {
        let columns = table::columns(&self.resource);
        let row = |object: &Cow<Value>| {
            let included = match self.include.as_str() {
                "None" => Value::Null,
                "Object" => object.clone().into_owned(),
                _ => partial(&object["metadata"]),
            };
            let cells: Vec<_> = columns
                .iter()
                .map(|column| table::cell(column, object, self.now))
                .collect();
            json!({ "cells": cells, "object": included })
        };
        let rows: Vec<_> = objects.iter().map(row).collect();
        let definitions: Vec<_> = columns.iter().map(table::definition).collect();
        json!({ "kind": "Table", "apiVersion": META, "metadata": metadata, "columnDefinitions": definitions, "rows": rows })
    }
}

fn partial(metadata: &Value) -> Value {
    json!({ "kind": "PartialObjectMetadata", "apiVersion": META, "metadata": metadata })
}

fn not_acceptable(what: &str) -> Status {
    Status::new(406, "NotAcceptable", format!("you requested {what}"))
}
