//! From a body to an object of the kind that the path names.

use http::header;
use serde_json::Value;

use super::Input;
use crate::{
    apply::{FieldManager, FieldSet},
    json::{Json, normalize_numbers, quote},
    request::{BodyType, Call, UnknownFields, parse_body},
    schema::{
        builtin,
        decode::{self, decode},
    },
    status::{Result, Status, Subject},
    validation::Errors,
};

/// A kind that only occurs in bodies, such as `Scale`.
pub(crate) struct BodyKind {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// Its name in the table of types.
    pub ty: &'static str,
}

impl Input<'_> {
    pub fn read_options(&self, call: &mut Call, kind: &str, is_apply: bool) -> Result<()> {
        self.query
            .read_write_options(call, kind, is_apply, self.header(header::USER_AGENT))
    }

    fn parse(&self, api_version: &str, kind: &str, needs_kind: bool) -> Result<Value> {
        let body_type = BodyType::of_object(self.header(header::CONTENT_TYPE), self.body())?;
        let mut object =
            parse_body(body_type, self.body()).map_err(|why| unhandled(api_version, kind, &why))?;
        if needs_kind && object["kind"].is_blank() {
            return Err(unhandled(
                api_version,
                kind,
                "Object 'Kind' is missing in the body",
            ));
        }
        for (field, wanted) in [("apiVersion", api_version), ("kind", kind)] {
            if object[field].is_blank() && !needs_kind {
                object.set(field, wanted);
            }
        }
        check_type(&object, api_version, kind)?;
        Ok(object)
    }

    /// The object of a create or an update, and whether it asks to clear the managed fields.
    pub fn object(&self, call: &Call) -> Result<(Value, bool)> {
        let resource = &call.resource;
        let mut object = self.parse(&resource.api_version, &resource.kind, resource.is_custom)?;
        let is_reset = resets_managers(call, &object);
        let decoded = resource.strategy.decode(&resource.ty, &mut object, false);
        let checked = decoded.and_then(|unknown| report_unknown(call, &unknown));
        checked.map_err(|why| unhandled(&resource.api_version, &resource.kind, &why))?;
        Ok((object, is_reset))
    }

    pub fn body_of(&self, kind: &BodyKind, call: Option<&Call>) -> Result<Value> {
        let mut object = self.parse(kind.api_version, kind.kind, false)?;
        let decoded = decode::decode(&builtin::named(kind.ty), &mut object);
        let checked =
            decoded.and_then(|unknown| call.map_or(Ok(()), |call| report_unknown(call, &unknown)));
        checked.map_err(|why| unhandled(kind.api_version, kind.kind, &why))?;
        Ok(object)
    }

    /// The configuration of an apply.
    pub fn applied(&self, api_version: &str, kind: &str) -> Result<Value> {
        let mut applied = parse_body(BodyType::Apply, self.body())
            .map_err(|why| Status::bad_request(format!("error decoding YAML: {why}")))?;
        if applied["apiVersion"] != api_version || applied["kind"] != kind {
            let sent = applied["apiVersion"].text();
            let slash = if sent.contains('/') { "" } else { "/" };
            return Err(Status::bad_request(format!(
                "invalid object type: {slash}{sent}, Kind={}",
                applied["kind"].text()
            )));
        }
        // Entries that cannot be decoded fail later, as any other field of the wrong type.
        let entry_type = builtin::named("meta.ManagedFieldsEntry");
        let decodes = |entry: &Value| decode(&entry_type, &mut entry.clone()).is_ok();
        let entries = applied.meta("managedFields").as_array();
        if entries.is_some_and(|entries| entries.iter().all(decodes)) {
            return Err(Status::bad_request("metadata.managedFields must be nil"));
        }
        normalize_numbers(&mut applied);
        Ok(applied)
    }
}

/// An empty list is lost when a custom object is decoded.
pub(super) fn resets_managers(call: &Call, object: &Value) -> bool {
    !call.resource.is_custom
        && object
            .meta("managedFields")
            .as_array()
            .is_some_and(Vec::is_empty)
}

fn unhandled(api_version: &str, kind: &str, why: &str) -> Status {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    Status::bad_request(format!(
        "{kind} in version {} cannot be handled as a {kind}: {why}",
        quote(version)
    ))
}

pub(super) fn check_type(object: &Value, api_version: &str, kind: &str) -> Result<()> {
    if object["apiVersion"] != api_version {
        let sent = object["apiVersion"].text();
        return Err(Status::bad_request(format!(
            "the API version in the data ({sent}) does not match the expected API version ({api_version})"
        )));
    }
    if object["kind"] != kind {
        return Err(unhandled(
            api_version,
            kind,
            &format!("its kind is {}", object["kind"]),
        ));
    }
    Ok(())
}

pub(super) fn report_unknown(call: &Call, paths: &[String]) -> Result<(), String> {
    let complaints = paths
        .iter()
        .map(|path| format!("unknown field {}", quote(path)));
    match call.unknown_fields {
        UnknownFields::Strict if !paths.is_empty() => {
            return Err(format!(
                "strict decoding error: {}",
                complaints.collect::<Vec<_>>().join(", ")
            ));
        }
        UnknownFields::Warn => {
            for complaint in complaints {
                call.warn(complaint);
            }
        }
        _ => {}
    }
    Ok(())
}

/// The result of a patch cannot be decoded. The real server quotes all of it, even a Secret.
pub(super) fn invalid_patch(why: &str) -> Status {
    Subject::new("", "", "").invalid(&Errors::of(|errors| errors.invalid_text("patch", "", why)))
}

pub(crate) fn check_namespace(call: &Call, object: &mut Value) -> Result<()> {
    let sent = object.meta("namespace").text();
    if !sent.is_empty() && !call.namespace.is_empty() && sent != call.namespace {
        return Err(Status::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    object.set_meta(
        "namespace",
        Some(call.namespace.as_str()).filter(|it| !it.is_empty()),
    );
    Ok(())
}

pub(super) fn check_name(call: &Call, object: &mut Value) -> Result<()> {
    check_namespace(call, object)?;
    match object.meta("name").text() {
        name if name == call.name => Ok(()),
        "" => Err(Status::bad_request(format!(
            "the name of the object ({} based on URL) was undeterminable: name must be provided",
            call.name
        ))),
        name => Err(Status::bad_request(format!(
            "the name of the object ({name}) does not match the name on the URL ({})",
            call.name
        ))),
    }
}

/// Runs `work` with the field manager of a call.
pub(super) fn with_field_manager<T>(
    call: &Call,
    now: String,
    work: impl FnOnce(&FieldManager) -> T,
) -> T {
    let resource = &call.resource;
    let ignored = match call.subresource {
        "status" => resource.strategy.rules().not_in_status,
        _ if resource.has("status") => &["status"],
        _ => &[],
    };
    work(&FieldManager {
        ty: &resource.ty,
        is_custom: resource.is_custom,
        api_version: &resource.api_version,
        name: &call.manager,
        subresource: call.subresource,
        ignored: FieldSet::of(ignored),
        type_of: &|api_version| resource.strategy.type_of(api_version),
        converted: &|object, api_version| resource.strategy.converted(object, api_version),
        now,
    })
}
