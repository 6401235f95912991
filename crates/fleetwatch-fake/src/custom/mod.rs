//! Custom resources: the versions that a CRD defines, and what their schemas do to objects.

mod cel;
mod cel_fields;
mod check;
mod formats;
mod prune;
mod schema;
mod strategy;
mod validate;

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::Value;

pub(crate) use self::check::{check_modelled, check_schema, decode_schema};
use self::{schema::Schema, strategy::Custom};
use crate::{
    json::Json,
    resource::{BUILT_IN_FORM, Resource, ScalePaths},
    webhooks::Converters,
};

/// The resources of one CRD.
pub(crate) struct Versions {
    pub served: Vec<Arc<Resource>>,
    /// It may not be served.
    pub stored: Arc<Resource>,
}

/// Changes with the spec and the accepted names, and is the same again after a restore.
fn form_of(definition: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    (
        definition.meta("uid"),
        definition.meta("generation"),
        &definition["status"]["acceptedNames"],
    )
        .hash(&mut hasher);
    hasher.finish().max(BUILT_IN_FORM + 1)
}

impl Versions {
    /// Takes a valid CRD.
    pub fn new(definition: &Value, converters: &Converters) -> Option<Self> {
        let versions = definition["spec"]["versions"].items();
        let schemas: Vec<_> = versions
            .iter()
            .map(|it| Arc::new(Schema::root(&it["schema"]["openAPIV3Schema"])))
            .collect();
        let stored = versions.iter().position(|it| it["storage"].is_true())?;
        let api_version = |version: &Value| {
            format!(
                "{}/{}",
                definition["spec"]["group"].text(),
                version["name"].text()
            )
        };
        let types = versions
            .iter()
            .zip(&schemas)
            .map(|(version, schema)| (api_version(version), schema.to_type(false)));
        let types = Arc::new(types.collect::<BTreeMap<_, _>>());
        let resource = |(version, schema): (&Value, &Arc<Schema>)| {
            let custom = Custom {
                schema: schema.clone(),
                stored_schema: schemas[stored].clone(),
                stored_version: api_version(&versions[stored]),
                version: api_version(version),
                webhook: (definition["spec"]["conversion"]["strategy"] == "Webhook").then(|| {
                    (
                        definition.meta("name").text().to_owned(),
                        converters.clone(),
                    )
                }),
                types: types.clone(),
                has_status: !version["subresources"]["status"].is_null(),
                scale: scale_paths(&version["subresources"]["scale"]),
                selectable: version["selectableFields"]
                    .items()
                    .iter()
                    .map(|it| path(&it["jsonPath"]))
                    .collect(),
            };
            Arc::new(resource(definition, version, custom))
        };
        let all: Vec<_> = versions.iter().zip(&schemas).map(resource).collect();
        let served = all
            .iter()
            .zip(versions)
            .filter(|(_, version)| version["served"].is_true());
        Some(Self {
            served: served.map(|(resource, _)| resource.clone()).collect(),
            stored: all[stored].clone(),
        })
    }

    pub fn is_of(&self, definition: &Value) -> bool {
        self.stored.form == Some(form_of(definition))
    }
}

fn path(json_path: &Value) -> String {
    json_path.text().trim_start_matches('.').to_owned()
}

fn scale_paths(scale: &Value) -> Option<ScalePaths> {
    scale.is_object().then(|| ScalePaths {
        wanted: path(&scale["specReplicasPath"]),
        current: path(&scale["statusReplicasPath"]),
        selector: scale.get("labelSelectorPath").map(path),
    })
}

fn resource(definition: &Value, version: &Value, custom: Custom) -> Resource {
    let (spec, names) = (&definition["spec"], &definition["status"]["acceptedNames"]);
    let text = |value: &Value| value.text().to_owned();
    let (group, plural, kind) = (
        text(&spec["group"]),
        text(&names["plural"]),
        text(&names["kind"]),
    );
    let api_version = format!("{group}/{}", version["name"].text());
    let subresources = [
        ("status", custom.has_status),
        ("scale", custom.scale.is_some()),
    ];
    let warning = version["deprecationWarning"].as_str().map_or_else(
        || format!("{api_version} {kind} is deprecated"),
        String::from,
    );
    Resource {
        version: text(&version["name"]),
        list_kind: text(&names["listKind"]),
        singular: text(&names["singular"]),
        short_names: names["shortNames"].items().iter().map(text).collect(),
        categories: names["categories"].items().iter().map(text).collect(),
        is_namespaced: spec["scope"] == "Namespaced",
        is_custom: true,
        collection: format!("{group}/{plural}").into(),
        form: version["storage"].is_true().then(|| form_of(definition)),
        ty: custom.types[&api_version].clone(),
        subresources: subresources
            .into_iter()
            .filter(|it| it.1)
            .map(|it| it.0)
            .collect(),
        scale: custom.scale.clone(),
        columns: version["additionalPrinterColumns"].clone(),
        warning: version["deprecated"].is_true().then_some(warning),
        strategy: Arc::new(custom),
        group,
        api_version,
        kind,
        plural,
    }
}
