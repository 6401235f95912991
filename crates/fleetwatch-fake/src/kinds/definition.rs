//! CustomResourceDefinition.

use serde_json::{Value, json};

use super::{has_condition, is_built_in_group, set_condition};
use crate::{
    cluster::Cluster,
    custom,
    json::Json,
    request::Call,
    resource::{Rules, Strategy},
    schema::{Type, decode::decode},
    status::{Result, Status},
    validation::{At, Errors, names},
};

const DEEPEST_SCALE_PATH: usize = 32;

pub(crate) const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
const APPROVAL: &str = "api-approved.kubernetes.io";

pub(super) struct Definition;

fn default(definition: &mut Value) {
    let spec = definition.slot("spec");
    spec.or_set("conversion", json!({ "strategy": "None" }));
    let names = spec.slot("names");
    if let Some(kind) = names["kind"]
        .as_str()
        .filter(|it| !it.is_empty())
        .map(String::from)
    {
        names.or_set("singular", kind.to_lowercase());
        names.or_set("listKind", kind + "List");
    }
    if definition["status"]["storedVersions"].is_blank() {
        note_stored_version(definition);
    }
}

fn stored_version(definition: &Value) -> Option<&Value> {
    definition["spec"]["versions"]
        .items()
        .iter()
        .find(|it| it["storage"].is_true())
        .map(|it| &it["name"])
}

fn note_stored_version(definition: &mut Value) {
    if let Some(name) = stored_version(definition)
        .filter(|it| !definition["status"]["storedVersions"].has(it.text()))
        .cloned()
    {
        definition.slot("status").push("storedVersions", name);
    }
}

pub(crate) fn start_deletion(definition: &mut Value, now: &str) {
    if !definition.meta("finalizers").has(CLEANUP) {
        definition.slot("metadata").push("finalizers", CLEANUP);
    }
    let pending = json!({
        "type": "Terminating",
        "status": "True",
        "reason": "InstanceDeletionPending",
        "message": "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon",
    });
    set_condition(definition, pending, now);
}

impl Strategy for Definition {
    fn rules(&self) -> Rules {
        Rules {
            needs_version_to_update: true,
            takes_any_finalizer: true,
            not_in_status: &["spec", "metadata"],
            ..Rules::WITH_GENERATION
        }
    }

    fn decode(&self, ty: &Type, definition: &mut Value, _: bool) -> Result<Vec<String>, String> {
        let unknown = decode(ty, definition)?;
        let versions = definition.slot("spec").items_mut("versions").iter_mut();
        versions
            .filter_map(|it| it.pointer_mut("/schema/openAPIV3Schema"))
            .try_for_each(custom::decode_schema)?;
        default(definition);
        Ok(unknown)
    }

    fn admit(
        &self,
        definition: &mut Value,
        _: Option<&Value>,
        call: &Call,
        _: &Cluster,
    ) -> Result<()> {
        let spec = &definition["spec"];
        if spec["group"].text().contains('.') && is_built_in_group(spec["group"].text()) {
            return Err(Status::not_modelled(
                "CRDs in the groups of the built-in kinds",
            ));
        }
        let mut scale_paths = spec["versions"]
            .items()
            .iter()
            .flat_map(|version| version["subresources"]["scale"].entries());
        if scale_paths.any(|(_, path)| path.text().matches('.').count() > DEEPEST_SCALE_PATH) {
            return Err(Status::not_modelled("scale paths that nest this deeply"));
        }
        let mut versions = spec["versions"]
            .items()
            .iter()
            .filter(|_| call.subresource.is_empty());
        versions
            .try_for_each(|version| custom::check_modelled(&version["schema"]["openAPIV3Schema"]))
    }

    fn prepare(&self, definition: &mut Value, _: Option<&Value>, _: &str) {
        note_stored_version(definition);
    }

    fn prepare_status(&self, definition: &mut Value, old: &Value) {
        for field in ["labels", "annotations", "ownerReferences"] {
            definition.slot("metadata").copy(field, &old["metadata"]);
        }
    }

    fn validate(&self, definition: &At, old: Option<&Value>, errors: &mut Errors) {
        let (spec, group) = (definition.at("spec"), definition.at("spec.group"));
        if old.is_none()
            && *definition.meta("name")
                != format!("{}.{}", spec["names"]["plural"].text(), group.text())
        {
            errors.invalid_text(
                "metadata.name",
                definition.meta("name").text(),
                r#"must be spec.names.plural+"."+spec.group"#,
            );
        }
        if errors.present(&group) {
            match names::subdomain(group.text()).join(",").as_str() {
                "" if group.text().contains('.') => {}
                "" => errors.invalid(&group, "should be a domain with at least one dot"),
                problems => errors.invalid(&group, problems),
            }
        }
        let is_protected = ["k8s.io", "kubernetes.io"]
            .iter()
            .any(|it| *group == *it || group.text().ends_with(&format!(".{it}")));
        if is_protected && definition.meta("annotations")[APPROVAL].is_blank() {
            let detail = format!(
                "protected groups must have approval annotation \"{APPROVAL}\", see https://github.com/kubernetes/enhancements/pull/1111"
            );
            errors.required(&format!("metadata.annotations[{APPROVAL}]"), detail);
        }
        if errors.present(&spec.at("scope")) {
            errors.one_of(&spec.at("scope"), &["Cluster", "Namespaced"]);
        }
        if spec["preserveUnknownFields"].is_true() {
            errors.invalid(&spec.at("preserveUnknownFields"), "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead");
        }
        errors.one_of(&spec.at("conversion.strategy"), &["None", "Webhook"]);
        check_names(&spec.at("names"), errors);
        check_versions(&spec, errors);
        self.validate_status(definition, &Value::Null, errors);
        if let Some(old) = old {
            let fixed: &[_] = if has_condition(old, "Established") {
                &["group", "names.plural", "scope", "names.kind"]
            } else {
                &["group", "names.plural"]
            };
            for field in fixed {
                errors.immutable(&spec.at(field), old["spec"].dig(field));
            }
        }
    }

    fn validate_status(&self, definition: &At, _: &Value, errors: &mut Errors) {
        let (stored, versions) = (
            definition.at("status.storedVersions"),
            definition["spec"]["versions"].items(),
        );
        if stored.is_blank() {
            return errors.invalid(&stored, "must have at least one stored version");
        }
        for (index, version) in versions
            .iter()
            .enumerate()
            .filter(|(_, it)| it["storage"].is_true())
        {
            let is_repeated = versions[..index]
                .iter()
                .any(|it| it["name"] == version["name"]);
            if stored.has(version["name"].text()) && !is_repeated {
                continue;
            }
            errors.invalid(
                &stored,
                format!("must have the storage version {}", version["name"].text()),
            );
        }
        for name in definition
            .each("status.storedVersions")
            .filter(|name| !versions.iter().any(|it| it["name"] == **name))
        {
            let text = name.text();
            errors.invalid(&name, format!("missing from spec.versions; {text} was previously a storage version, and must remain in spec.versions until a storage migration ensures no data remains persisted in {text} and removes {text} from status.storedVersions"));
        }
    }
}

fn check_label(name: &At, errors: &mut Errors) {
    let problems = names::label_1035(name.text());
    if !problems.is_empty() {
        errors.invalid(name, problems.join(","));
    }
}

fn check_names(names: &At, errors: &mut Errors) {
    for field in ["plural", "singular", "kind", "listKind"] {
        let name = names.at(field);
        if !errors.present(&name) {
            continue;
        }
        let problems = names::label_1035(&name.text().to_lowercase());
        if ["plural", "singular"].contains(&field) {
            check_label(&name, errors);
        } else if !problems.is_empty() {
            errors.invalid(
                &name,
                format!(
                    "may have mixed case, but should otherwise match: {}",
                    problems.join(",")
                ),
            );
        }
    }
    for name in names.each("shortNames").chain(names.each("categories")) {
        check_label(&name, errors);
    }
    if !names["kind"].is_blank() && names["kind"] == names["listKind"] {
        errors.invalid(
            &names.at("listKind"),
            "kind and listKind may not be the same",
        );
    }
}

fn check_versions(spec: &At, errors: &mut Errors) {
    let all = spec["versions"].items();
    if all.iter().filter(|it| it["storage"].is_true()).count() != 1 {
        errors.invalid(
            &spec.at("versions"),
            "must have exactly one version marked as storage version",
        );
    }
    for (index, version) in spec.each("versions").enumerate() {
        check_label(&version.at("name"), errors);
        if all[..index]
            .iter()
            .any(|other| other["name"] == version["name"])
        {
            errors.invalid(&spec.at("versions"), "must contain unique version names");
        }
        // The server names a part that all versions share as the first API did.
        let part = |field: &str, shared: &str| match all
            .iter()
            .all(|other| other[field] == version[field])
        {
            true => At::new(&version.value[field], shared),
            false => version.at(field),
        };
        match part("schema", "spec.validation").find("openAPIV3Schema") {
            Some(schema) => {
                custom::check_schema(&schema, errors);
                if !version["subresources"]["status"].is_null()
                    && schema.get("type").is_some_and(|it| it != "object")
                {
                    errors.invalid(&schema.at("type"), r#"only "object" is allowed as the type at the root of the schema if the status subresource is enabled"#);
                }
            }
            None => errors.required(&version.child("schema.openAPIV3Schema"), ""),
        }
        if let Some(scale) = part("subresources", "spec.subresources").find("scale") {
            for (field, root) in [
                ("specReplicasPath", ".spec"),
                ("statusReplicasPath", ".status"),
            ] {
                if errors.present(&scale.at(field))
                    && !scale[field].text().starts_with(&format!("{root}."))
                {
                    errors.invalid(
                        &scale.at(field),
                        format!("should be a json path under {root}"),
                    );
                }
            }
        }
    }
}
