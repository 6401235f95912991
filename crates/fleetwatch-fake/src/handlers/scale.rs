//! The `scale` subresource, which shows an object's replicas as an object of their own.

use http::header;
use serde_json::{Value, json};

use super::{
    Input, Reply,
    decode::{BodyKind, check_name, invalid_patch, report_unknown},
    respond_json,
    verbs::check_precondition,
};
use crate::{
    apply::{FieldManager, FieldSet, Manager, Managers},
    cluster::Cluster,
    json::{Json, quote},
    patch::patch,
    request::{BodyType, Call},
    resource::ScalePaths,
    schema::{builtin, decode::decode},
    selector::LabelSelector,
    status::{Result, Status, Subject},
    validation::{At, Errors},
};

const SCALE: BodyKind = BodyKind {
    api_version: "autoscaling/v1",
    kind: "Scale",
    ty: "autoscaling.Scale",
};
const REPLICAS: &str = "spec.replicas";

impl Cluster {
    pub(super) fn scale(&mut self, call: &mut Call, verb: &str, input: &Input) -> Reply {
        let resource = call.resource.clone();
        let paths = resource.scale.as_ref().ok_or_else(Status::no_route)?;
        let mut body_type = BodyType::Json;
        let mut sent = None;
        if verb == "patch" {
            body_type = BodyType::of_patch(input.header(header::CONTENT_TYPE), resource.is_custom)?;
            input.read_options(call, "PatchOptions", body_type == BodyType::Apply)?;
            // Kubernetes 1.34 answers 500, for a reason that may not last.
            if resource.is_custom && body_type == BodyType::Apply {
                return Err(Status::not_modelled(
                    "an apply to the scale of a custom resource",
                ));
            }
        } else if verb == "update" {
            input.read_options(call, "UpdateOptions", false)?;
            check_name(call, sent.insert(input.body_of(&SCALE, Some(call))?))?;
        }
        let old = self.existing(call)?;
        let live = resource.read(&old);
        let mut current = scale_of(call, paths, &live)?;
        let has_replicas = !live.dig(&paths.wanted).is_null();
        if verb == "get" {
            if !has_replicas {
                return Err(Status::internal(format!(
                    "the spec replicas field {} does not exist",
                    quote(&format!(".{}", paths.wanted))
                )));
            }
            return Ok(respond_json(200, &current));
        }
        let uid = sent.as_ref().map_or(&Value::Null, |sent| sent.meta("uid"));
        check_precondition(call, "UID", uid, live.meta("uid").text())?;
        let replicas = FieldSet::of(&[&paths.wanted]);
        managers_of_scale(&live, &replicas).write_to(&mut current);
        if !has_replicas {
            // So that a patch that sets no replicas can be told from one that sets 0.
            current.slot("spec").set("replicas", i32::MIN);
        }
        let scale = self.new_scale(call, input, body_type, &current, sent)?;
        if scale.dig(REPLICAS) == i32::MIN {
            return Err(Status::bad_request(format!(
                "the spec replicas field {} cannot be empty",
                quote(&format!(".{}", paths.wanted))
            )));
        }
        if let Some(uid) = scale["metadata"]
            .get("uid")
            .filter(|uid| *uid != live.meta("uid") && !resource.is_custom)
        {
            let why = format!(
                "Precondition failed: UID in precondition: {}, UID in object meta: {}",
                uid.text(),
                live.meta("uid").text()
            );
            return Err(Subject::new(
                &resource.group,
                &format!("{}/scale", resource.plural),
                &call.name,
            )
            .conflict(why));
        }
        if !resource.is_custom {
            let errors = Errors::of(|errors| {
                errors.metadata(&At::new(&scale["metadata"], "metadata"));
                errors.not_negative(&At::new(&scale, ""), &[REPLICAS]);
            });
            Subject::new("autoscaling", "Scale", &call.name).check(errors)?;
        }
        let mut object = live.clone().into_owned();
        *paths.wanted.split('.').fold(&mut object, Json::slot) = scale.dig(REPLICAS).int().into();
        if !resource.is_custom || !scale.meta("resourceVersion").is_blank() {
            object
                .slot("metadata")
                .copy("resourceVersion", &scale["metadata"]);
        }
        managers_of_parent(
            &live,
            Managers::of(&scale),
            &replicas,
            &resource.api_version,
        )
        .write_to(&mut object);
        let stored = self.update(call, &old, &live, object)?;
        Ok(respond_json(
            200,
            &scale_of(call, paths, &resource.read(&stored))?,
        ))
    }

    fn new_scale(
        &self,
        call: &Call,
        input: &Input,
        body_type: BodyType,
        current: &Value,
        sent: Option<Value>,
    ) -> Result<Value> {
        let ty = builtin::named(SCALE.ty);
        let manager = FieldManager {
            ty: &ty,
            is_custom: false,
            api_version: SCALE.api_version,
            name: &call.manager,
            subresource: "scale",
            ignored: FieldSet::default(),
            type_of: &|_| None,
            converted: &|_, _| None,
            now: self.clock.now(),
        };
        let mut scale = match (sent, body_type) {
            (Some(sent), _) => sent,
            (None, BodyType::Patch(kind)) => patch(kind, &ty, current.clone(), input.body())?,
            (None, _) => {
                let applied = input.applied(SCALE.api_version, SCALE.kind)?;
                manager.apply(current, &applied, input.query.flag("force") == Some(true))?
            }
        };
        decode(&ty, &mut scale)
            .and_then(|unknown| report_unknown(call, &unknown))
            .map_err(|why| invalid_patch(&why))?;
        check_name(call, &mut scale)?;
        if body_type != BodyType::Apply {
            manager.update(current, &mut scale, false);
        }
        Ok(scale)
    }
}

fn scale_of(call: &Call, paths: &ScalePaths, object: &Value) -> Result<Value> {
    let mut scale = json!({ "apiVersion": SCALE.api_version, "kind": SCALE.kind, "spec": {} });
    for field in [
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "creationTimestamp",
    ] {
        scale.slot("metadata").copy(field, &object["metadata"]);
    }
    let selector = match paths.selector.as_ref().map(|path| object.dig(path)) {
        Some(selector) if !call.resource.is_custom => LabelSelector::from_value(selector)
            .ok_or_else(|| Status::bad_request("the selector is invalid"))?
            .to_query(),
        selector => selector.map_or("", Json::text).to_owned(),
    };
    scale.slot("spec").set(
        "replicas",
        Some(object.dig(&paths.wanted).int()).filter(|it| *it != 0),
    );
    scale
        .slot("status")
        .set("replicas", object.dig(&paths.current).int());
    scale
        .slot("status")
        .set("selector", Some(selector).filter(|it| !it.is_empty()));
    Ok(scale)
}

fn managers_of_scale(parent: &Value, replicas: &FieldSet) -> Managers {
    let mut managers = Managers::of(parent);
    managers
        .0
        .retain(|manager| !manager.fields.intersection(replicas).is_empty());
    for manager in &mut managers.0 {
        manager.fields = FieldSet::of(&[REPLICAS]);
        manager.api_version = SCALE.api_version.into();
    }
    managers
}

/// An updater's identity has its version, which differs on the scale. So the real server takes the replicas
/// from every updater, and gives them back in a second entry that has no time.
fn managers_of_parent(
    parent: &Value,
    mut of_scale: Managers,
    replicas: &FieldSet,
    api_version: &str,
) -> Managers {
    let before = Managers::of(parent);
    let mut managers = before.clone();
    for manager in &mut managers.0 {
        if !manager.fields.intersection(replicas).is_empty() && of_scale.take(manager).is_none() {
            manager.fields.subtract(replicas);
        }
    }
    for manager in of_scale.0 {
        if !manager
            .fields
            .intersection(&FieldSet::of(&[REPLICAS]))
            .is_empty()
        {
            let time = before
                .0
                .iter()
                .find(|it| it.is(&manager))
                .and_then(|it| it.time.clone());
            if manager.is_applier {
                managers.take(&manager);
            }
            managers.0.push(Manager {
                api_version: api_version.into(),
                time,
                fields: replicas.clone(),
                ..manager
            });
        }
    }
    managers
}
