//! Answering reviews. Whatever goes wrong, the answer is a well-formed review.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Method, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    admission::Webhook,
    conversion::Conversion,
    decisions::{Decision, Decisions, Metrics, Series},
    decode::{members, uid},
    patch::Change,
    review::Request,
    verdict::Verdict,
};
use crate::{
    Cause, ClusterName, Context, Error, Key, ObjectName, Result,
    context::{
        key_handle::{KeyHandle, KeyRunner},
        run::Run,
        runtime::Runtime,
    },
    lease::Term,
    types::{
        error::{describe, describe_panic},
        name::path_of,
    },
    util::{log_limit::log_limited, tasks::YieldBudget},
    wire::json,
};

/// An old and a new object of the 3 MiB that the API server takes, and the rest.
const ADMISSION_LIMIT: usize = 7 << 20;
/// A conversion may be of a whole list.
const CONVERSION_LIMIT: usize = 64 << 20;
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);
const WITHHELD: &str = "(withheld, since it is about a Secret)";

tokio::task_local! {
    static HOLDS_SECRET: bool;
}

/// Whether the caller is within the handler of a Secret, so that the message of a panic may quote that.
pub(crate) fn is_reviewing_secret() -> bool {
    HOLDS_SECRET.try_with(|holds| *holds).unwrap_or(false)
}

pub(super) enum Handler {
    Admission(Arc<Webhook>),
    Conversion(Conversion),
}

pub(super) struct Endpoint {
    runtime: Arc<Runtime>,
    routes: BTreeMap<String, (Handler, Series)>,
    metrics: Metrics,
    /// Only for the inspector.
    decisions: Option<Decisions>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Admitted<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<R> {
    api_version: &'static str,
    kind: &'static str,
    response: R,
}

/// Wakes nobody, since a review is not repeated.
struct Nobody;

impl KeyRunner for Nobody {
    fn wake(&self, _: Arc<KeyHandle>) {}
}

/// Ends the run also when the API server hangs up, so that a context which outlives it holds no watch.
struct Ending(Arc<Run>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(false);
    }
}

impl Endpoint {
    pub fn new(
        runtime: Arc<Runtime>,
        handlers: impl Iterator<Item = (String, Handler)>,
        metrics: Metrics,
        decisions: Option<Decisions>,
    ) -> Self {
        let routes = handlers
            .map(|(path, handler)| (path.clone(), (handler, metrics.of(&path))))
            .collect();
        Self {
            runtime,
            routes,
            metrics,
            decisions,
        }
    }

    pub async fn answer(
        &self,
        request: http::Request<impl http_body::Body<Data = Bytes>>,
    ) -> Response<Full<Bytes>> {
        let Some((path, (handler, series))) = self.routes.get_key_value(request.uri().path())
        else {
            return respond(
                StatusCode::NOT_FOUND,
                "text/plain",
                "this process has no such webhook\n".into(),
            );
        };
        if request.method() != Method::POST {
            return respond(
                StatusCode::METHOD_NOT_ALLOWED,
                "text/plain",
                "a review is sent with POST\n".into(),
            );
        }
        let (began, _in_flight) = (Instant::now(), series.begin());
        let (limit, patience) = match handler {
            // Early enough for the refusal to reach the API server.
            Handler::Admission(webhook) => (ADMISSION_LIMIT, webhook.timeout / 10 * 9),
            Handler::Conversion(_) => (CONVERSION_LIMIT, CONVERSION_TIMEOUT),
        };
        let (mut chunks, deadline) = (Vec::new(), began + patience);
        let read = timeout_at(deadline, read(request.into_body(), limit, &mut chunks)).await;
        let read = read.unwrap_or_else(|_| {
            Err(Error::new(
                Cause::Unreachable,
                "the review did not arrive in time",
            ))
        });
        let body = if chunks.len() == 1 {
            chunks.remove(0)
        } else {
            chunks.concat().into()
        };
        let uid = uid(&body).unwrap_or_default();

        let mut decision = Decision::default();
        let (kind, reply) = match handler {
            Handler::Admission(webhook) => {
                let request = read.and_then(|()| Request::parse(&body, &webhook.kind));
                (
                    &webhook.kind,
                    self.admit(webhook, &uid, request, deadline, &mut decision)
                        .await,
                )
            }
            Handler::Conversion(conversion) => (
                conversion.kind(),
                self.convert(conversion, &uid, read.map(|()| body), &mut decision)
                    .await,
            ),
        };
        series.count(decision.outcome, began.elapsed());
        if kind.is_secret() {
            let texts = [&mut decision.message]
                .into_iter()
                .chain(&mut decision.warnings);
            for text in texts.filter(|text| !text.is_empty()) {
                *text = WITHHELD.into();
            }
        }
        let Decision {
            object,
            outcome,
            message,
            ..
        } = &decision;
        if *outcome == "failed" {
            let message = format!("a webhook failed: {message:.1024}");
            log_limited!(
                self.runtime.env.log,
                WARN,
                path,
                &(),
                message,
                webhook = path,
                object
            );
        } else {
            tracing::debug!(webhook = path, object, outcome, "a webhook answered");
        }
        if let Some(decisions) = &self.decisions {
            decisions.add(Decision {
                time: self.runtime.env.now().to_string(),
                webhook: path.clone(),
                kind: kind.name().into(),
                seconds: began.elapsed().as_secs_f64(),
                ..decision
            });
        }
        respond(StatusCode::OK, "application/json", reply)
    }

    async fn admit(
        &self,
        webhook: &Webhook,
        uid: &str,
        request: Result<Request>,
        deadline: Instant,
        decision: &mut Decision,
    ) -> Vec<u8> {
        let (mut name, mut response) = (
            String::new(),
            Admitted {
                uid,
                ..Admitted::default()
            },
        );
        let judged = match request {
            Ok(request) => {
                decision.object = request.path();
                decision.operation = request.operation.name().into();
                decision.user = request.user.username.clone().unwrap_or_default();
                decision.dry_run = request.is_dry_run;
                name.clone_from(&request.name);
                self.judge(webhook, request, deadline).await
            }
            Err(error) => Err(error.to_string()),
        };
        match judged {
            Ok((verdict, changes)) => {
                response.allowed = verdict.is_allowed();
                decision.outcome = "allowed";
                if !verdict.is_allowed() {
                    (decision.outcome, decision.message) = ("refused", verdict.message());
                    response.status = Some(verdict.status(&webhook.kind, &name));
                } else if !changes.is_empty() {
                    response.patch = Some(BASE64_STANDARD.encode(to_bytes(&changes)));
                    response.patch_type = Some("JSONPatch");
                    decision.outcome = "changed";
                    decision.changed = changes.into_iter().map(|change| change.path).collect();
                }
                decision.warnings = verdict.warnings;
            }
            Err(problem) => {
                // The sender may have no right to read the stored Secret, and may log what it is told.
                let told = if webhook.kind.is_secret() {
                    WITHHELD
                } else {
                    &problem
                };
                if webhook.fails_open {
                    response.allowed = true;
                    let warning = format!(
                        "the webhook {} failed, and was skipped: {told:.256}",
                        webhook.name
                    );
                    decision.warnings = Verdict::allow().warn(warning).warnings;
                } else {
                    let message = format!("the webhook failed: {told}");
                    response.status =
                        Some(json!({"code": 500, "reason": "InternalError", "message": message}));
                }
                (decision.outcome, decision.message) = ("failed", problem);
            }
        }
        response.warnings = &decision.warnings;
        to_bytes(&Envelope {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        })
    }

    async fn judge(
        &self,
        webhook: &Webhook,
        request: Request,
        deadline: Instant,
    ) -> Result<(Verdict, Vec<Change>), String> {
        let key = Key {
            cluster: ClusterName::home(),
            object: Some(ObjectName::from_path(&request.path())),
        };
        // No controller has such a name, so this key owns nothing.
        let name = format!("webhook/{}", webhook.name);
        let handle = KeyHandle::new(&self.runtime, &name, key, Arc::new(Nobody));
        let cx = Context::at_home(&self.runtime, &name, handle, Term::Unlimited);
        let run = Ending(cx.run_cx().run.clone());
        run.0.with_state(|run_state| run_state.is_review = true);
        let work = AssertUnwindSafe(async { (webhook.judge)(request, cx)?.await }).catch_unwind();
        match timeout_at(deadline, HOLDS_SECRET.scope(webhook.kind.is_secret(), work)).await {
            Ok(Ok(judged)) => judged.map_err(|error| describe(&*error)),
            Ok(Err(panic)) => {
                self.metrics.panics.inc();
                Err(describe_panic(&*panic))
            }
            Err(_) => Err(format!(
                "it took longer than {:?}",
                webhook.timeout / 10 * 9
            )),
        }
    }

    async fn convert(
        &self,
        conversion: &Conversion,
        uid: &str,
        body: Result<Bytes>,
        decision: &mut Decision,
    ) -> Vec<u8> {
        decision.operation = "CONVERT".into();
        let converted = async {
            let body = body?;
            let broken = || Error::new(Cause::Undecodable, "the body is no ConversionReview");
            let request = json::value_at(&body, ["request"])
                .and_then(|it| members(it, ["desiredAPIVersion", "objects"]));
            let [wanted, objects] = request.ok_or_else(broken)?;
            let wanted = wanted.and_then(json::text).ok_or_else(broken)?;
            let objects: Vec<&serde_json::value::RawValue> =
                serde_json::from_slice(objects.unwrap_or(b"[]")).map_err(|_| broken())?;
            let (mut converted, mut budget) = (Vec::new(), YieldBudget::default());
            for object in objects {
                budget.spend(object.get().len() * 8).await;
                let object: Value = serde_json::from_str(object.get())?;
                let metadata = &object["metadata"];
                decision.object = path_of(
                    metadata["namespace"].as_str(),
                    metadata["name"].as_str().unwrap_or_default(),
                );
                let outcome =
                    catch_unwind(AssertUnwindSafe(|| conversion.convert(object, &wanted)));
                let object = outcome.unwrap_or_else(|panic| {
                    self.metrics.conversion_panics.inc();
                    Err(Error::other(describe_panic(&*panic)))
                });
                let object = object.map_err(|error| {
                    Error::other(format!("cannot convert {}: {error}", decision.object))
                })?;
                converted.push(serde_json::value::to_raw_value(&object)?);
            }
            decision.message = format!("{} to {wanted}", converted.len());
            Ok::<_, Error>(converted)
        };
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Converted<'a> {
            uid: &'a str,
            result: Value,
            converted_objects: Vec<Box<serde_json::value::RawValue>>,
        }
        let (outcome, result, converted_objects) = match converted.await {
            Ok(objects) => ("converted", json!({"status": "Success"}), objects),
            Err(error) => {
                decision.message = error.to_string();
                (
                    "failed",
                    json!({"status": "Failure", "message": decision.message}),
                    Vec::new(),
                )
            }
        };
        decision.outcome = outcome;
        let response = Converted {
            uid,
            result,
            converted_objects,
        };
        to_bytes(&Envelope {
            api_version: "apiextensions.k8s.io/v1",
            kind: "ConversionReview",
            response,
        })
    }
}

/// Keeps only the start of a body that is too large, but reads all of it, since the sender reads no answer before that.
async fn read(
    body: impl http_body::Body<Data = Bytes>,
    limit: usize,
    chunks: &mut Vec<Bytes>,
) -> Result<()> {
    let (mut body, mut length) = (pin!(body), 0_usize);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Error::new(Cause::Unreachable, "the connection broke"))?;
        if let Ok(data) = frame.into_data() {
            let is_kept = length <= limit;
            length = length.saturating_add(data.len());
            chunks.extend(is_kept.then_some(data));
        }
    }
    if length > limit {
        return Err(Error::new(
            Cause::Invalid,
            format!("the review has {length} bytes, and the limit is {limit}"),
        ));
    }
    Ok(())
}

fn to_bytes(reply: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(reply).expect("it holds only JSON and strings")
}

fn respond(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
