//! Admission webhooks.
//!
//! A request is handled under one lock, and a webhook may itself read from the server. So a request that needs an answer
//! stops before it writes, and is handled again from the start once the answer is there.

use std::{collections::BTreeMap, pin::Pin, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    auth::User,
    cluster::Cluster,
    json::{Json, quote},
    kinds::NAMESPACES,
    request::Call,
    selector::LabelSelector,
    status::{Result, Status},
};

/// A webhook's AdmissionReview, or why it could not be reached.
pub type WebhookReply = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;

pub(crate) type Caller = Arc<dyn Fn(&Value, Value) -> WebhookReply + Send + Sync>;

pub(crate) struct Configuration {
    pub webhooks: Value,
    pub caller: Caller,
}

/// How the write that is under way gets its answers.
#[derive(Default)]
pub(crate) enum Asking {
    /// It needs none: it is the server's own, or goes to a subresource.
    Exempt,
    #[default]
    CannotWait,
    Round(Round),
}

/// What one request has been told so far.
#[derive(Default)]
pub(crate) struct Round {
    answers: BTreeMap<String, Result<Value, String>>,
    question: Option<Question>,
}

struct Question {
    key: String,
    webhook: Value,
    review: Value,
    caller: Caller,
}

impl Round {
    /// Returns false if the request has nothing to ask.
    pub async fn ask(&mut self) -> bool {
        let Some(Question {
            key,
            webhook,
            review,
            caller,
        }) = self.question.take()
        else {
            return false;
        };
        let patience = Duration::from_secs(webhook["timeoutSeconds"].as_u64().unwrap_or(10));
        let reply = tokio::time::timeout(patience, caller(&webhook["clientConfig"], review)).await;
        self.answers.insert(
            key,
            reply.unwrap_or_else(|_| Err("context deadline exceeded".into())),
        );
        true
    }
}

impl Cluster {
    /// Those that ask for it are called a second time if a later one has changed the object.
    pub fn call_mutators(
        &self,
        call: &Call,
        object: &mut Value,
        old: Option<&Value>,
    ) -> Result<()> {
        let mut left_behind = BTreeMap::new();
        for pass in 0..2 {
            for (index, (webhook, caller)) in self.webhooks_of(true).enumerate() {
                if pass == 1
                    && (webhook["reinvocationPolicy"] != "IfNeeded"
                        || left_behind.get(&index).is_none_or(|it| it == object))
                {
                    continue;
                }
                let Some((version, response)) =
                    self.consult(call, (webhook, caller), pass, Some(object), old)?
                else {
                    continue;
                };
                if let Some(patch) = response["patch"].as_str() {
                    let patch = BASE64_STANDARD.decode(patch).map_err(Status::internal)?;
                    let patch: json_patch::Patch =
                        serde_json::from_slice(&patch).map_err(Status::internal)?;
                    let mut patched = in_version(call, object, &version);
                    json_patch::patch(&mut patched, &patch).map_err(Status::internal)?;
                    *object = in_version(call, &patched, &call.resource.api_version);
                    call.resource
                        .strategy
                        .decode(&call.resource.ty, object, false)
                        .map_err(Status::internal)?;
                }
                left_behind.insert(index, object.clone());
            }
        }
        Ok(())
    }

    /// `object` is absent in a delete.
    pub fn call_validators(
        &self,
        call: &Call,
        object: Option<&Value>,
        old: Option<&Value>,
    ) -> Result<()> {
        self.webhooks_of(false)
            .try_for_each(|webhook| self.consult(call, webhook, 2, object, old).map(drop))
    }

    fn webhooks_of(&self, mutate: bool) -> impl Iterator<Item = (&Value, &Caller)> {
        let configurations = self
            .webhooks
            .iter()
            .filter(move |((is_mutating, _), _)| *is_mutating == mutate);
        configurations.flat_map(|(_, it)| {
            it.webhooks
                .items()
                .iter()
                .map(|webhook| (webhook, &it.caller))
        })
    }

    /// The version that the webhook takes and its response, if it has allowed the request.
    fn consult(
        &self,
        call: &Call,
        (webhook, caller): (&Value, &Caller),
        pass: u8,
        object: Option<&Value>,
        old: Option<&Value>,
    ) -> Result<Option<(String, Value)>> {
        let (operation, subject) = match (object, old) {
            (Some(object), None) => ("CREATE", object),
            (Some(object), Some(_)) => ("UPDATE", object),
            (None, old) => ("DELETE", old.unwrap_or(&Value::Null)),
        };
        let (mut asking, resource, name) = (
            self.asking.borrow_mut(),
            &call.resource,
            webhook["name"].text(),
        );
        let version =
            version_for(webhook, call, operation).filter(|_| !matches!(*asking, Asking::Exempt));
        let Some(version) = version.filter(|_| self.selects(webhook, call, subject, old)) else {
            return Ok(None);
        };
        if !webhook["matchConditions"].is_blank() {
            return Err(Status::not_modelled("the matchConditions of a webhook"));
        }
        let Asking::Round(round) = &mut *asking else {
            return Err(Status::not_modelled(
                "webhooks in a call that cannot wait; use `respond`",
            ));
        };
        let api_version = format!("{}/{version}", resource.group)
            .trim_start_matches('/')
            .to_owned();
        // An answer holds only for the stored state that it was about.
        let key = format!(
            "{name} {pass} {} {}",
            call.name,
            old.map_or("", |old| old.meta("resourceVersion").text())
        );
        let Some(answer) = round.answers.get(&key) else {
            let user = match &call.user {
                User::Administrator => {
                    json!({"username": call.user.name(), "groups": ["system:masters", "system:authenticated"]})
                }
                User::Named { name, uid, groups } => {
                    json!({"username": name, "uid": uid, "groups": groups})
                }
            };
            let request = json!({
                "uid": format!("{}-{}", self.store.revision(), round.answers.len()),
                "kind": {"group": resource.group, "version": version, "kind": resource.kind},
                "resource": {"group": resource.group, "version": version, "resource": resource.plural},
                "name": subject.meta("name").text(),
                "namespace": call.namespace,
                "operation": operation,
                "userInfo": user,
                "object": object.map(|it| in_version(call, it, &api_version)),
                "oldObject": old.map(|it| in_version(call, it, &api_version)),
                "dryRun": call.is_dry_run,
            });
            super::conversion_failure()?;
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
            round.question = Some(Question {
                key,
                webhook: webhook.clone(),
                review,
                caller: caller.clone(),
            });
            return Err(Status::unclassified("the request waits for a webhook"));
        };
        let response = match answer {
            Ok(review) => &review["response"],
            Err(_) if webhook["failurePolicy"] == "Ignore" => return Ok(None),
            Err(why) => {
                return Err(Status::internal(format!(
                    "failed calling webhook {}: {why}",
                    quote(name)
                )));
            }
        };
        for warning in response["warnings"].items() {
            if !call
                .warnings
                .borrow()
                .iter()
                .any(|earlier| earlier == warning)
            {
                call.warn(warning.text().to_owned());
            }
        }
        if response["allowed"].is_true() {
            return Ok(Some((api_version, response.clone())));
        }
        let status = &response["status"];
        let reasons = [
            "BadRequest",
            "Conflict",
            "Forbidden",
            "InternalError",
            "Invalid",
        ];
        let reason = reasons
            .into_iter()
            .find(|it| status["reason"] == *it)
            .unwrap_or_default();
        let message = format!(
            "admission webhook {} denied the request: {}",
            quote(name),
            status["message"].text()
        );
        Err(
            Status::new(status["code"].int().clamp(400, 599) as u16, reason, message)
                .with_details(status["details"].clone()),
        )
    }

    fn selects(&self, webhook: &Value, call: &Call, subject: &Value, old: Option<&Value>) -> bool {
        let matches = |selector: &str, object: &Value| {
            webhook[selector].is_blank()
                || LabelSelector::from_value(&webhook[selector])
                    .is_some_and(|it| it.matches(object.meta("labels")))
        };
        let namespace = match &*call.resource.collection {
            NAMESPACES => Some(subject),
            _ => self.store.find(NAMESPACES, &call.namespace),
        };
        namespace.is_none_or(|namespace| matches("namespaceSelector", namespace))
            && [Some(subject), old]
                .into_iter()
                .flatten()
                .any(|object| matches("objectSelector", object))
    }
}

/// The version in which a rule of the webhook's wants to see this call.
fn version_for<'a>(webhook: &'a Value, call: &'a Call, operation: &str) -> Option<&'a str> {
    let resource = &call.resource;
    webhook["rules"].items().iter().find_map(|rule| {
        let names = |list: &str, wanted: &str| rule[list].has(wanted) || rule[list].has("*");
        if !names("operations", operation)
            || !names("apiGroups", &resource.group)
            || !names("resources", &resource.plural)
        {
            None
        } else if names("apiVersions", &resource.version) {
            Some(resource.version.as_str())
        } else {
            let mut versions = rule["apiVersions"]
                .items()
                .iter()
                .map(Json::text)
                .filter(|_| webhook["matchPolicy"] != "Exact");
            versions.find(|version| {
                resource
                    .strategy
                    .type_of(&format!("{}/{version}", resource.group))
                    .is_some()
            })
        }
    })
}

fn in_version(call: &Call, object: &Value, api_version: &str) -> Value {
    call.resource
        .strategy
        .converted(object, api_version)
        .unwrap_or_else(|| {
            let mut object = object.clone();
            object.set("apiVersion", api_version);
            object
        })
}
