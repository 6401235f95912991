//! Answers one HTTP request.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use fleetwatch::Handle;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use serde::Serialize;

use super::{
    NAME, State, bind,
    feed::Watches,
    protocol::{BindCall, BindReply, PlacementCall, PreemptCall},
};

/// Enough for 5,000 whole Nodes of 13 kB.
const LARGEST_BODY_MIB: usize = 64;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Verb {
    Filter,
    Prioritize,
    Preempt,
    Bind,
}

/// The status and the cause.
type Refusal = (StatusCode, String);

pub struct Handler {
    handle: Handle,
    state: Arc<State>,
    watches: Watches,
}

impl Handler {
    pub fn new(handle: Handle, state: Arc<State>, watches: Watches) -> Arc<Self> {
        Arc::new(Self {
            handle,
            state,
            watches,
        })
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let began = Instant::now();
        let (label, verb) = match request.uri().path() {
            "/filter" => ("filter", Verb::Filter),
            "/prioritize" => ("prioritize", Verb::Prioritize),
            "/preempt" => ("preempt", Verb::Preempt),
            "/bind" => ("bind", Verb::Bind),
            _ => {
                return respond(Err((
                    StatusCode::NOT_FOUND,
                    "try /filter, /prioritize, /preempt or /bind".into(),
                )));
            }
        };
        let outcome = self.serve(verb, request).await;
        // kube-scheduler reports the status of a refusal, but not its body.
        if let Err((status, cause)) = &outcome
            && let Some(times) = self.state.refusals.note(cause)
        {
            tracing::warn!(
                verb = label,
                status = status.as_u16(),
                times,
                "refused a call: {cause:.500}"
            );
        }
        let response = respond(outcome);
        self.state
            .metrics
            .count_call(label, response.status(), began.elapsed());
        response
    }

    async fn serve(
        self: &Arc<Self>,
        verb: Verb,
        request: Request<Incoming>,
    ) -> Result<Vec<u8>, Refusal> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "only POST is served".into()));
        }
        let body = read(request.into_body()).await?;
        // Made first, so that a bind belongs to the term in which it was admitted.
        let cx = self.handle.context(NAME);
        if !self.handle.is_leader() {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "this replica is not the leader".into(),
            ));
        }
        if !*self.state.loaded.borrow() {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                self.watches.why_not_loaded(),
            ));
        }
        let malformed = |cause| {
            (
                StatusCode::BAD_REQUEST,
                format!("malformed request: {cause:.1000}"),
            )
        };
        match verb {
            Verb::Filter => {
                let call = PlacementCall::parse(&body).map_err(malformed)?;
                let (verdicts, bars) = self.state.update(|ledger| {
                    let now = Instant::now();
                    let verdicts = ledger.filter(&call.pod, call.offers(), now);
                    let bars = ledger.bar_preemption(&call.pod, call.offers(), &verdicts, now);
                    (verdicts, bars)
                });
                encode(call.filter_reply(&verdicts, &bars))
            }
            Verb::Preempt => {
                let call = PreemptCall::parse(&body).map_err(malformed)?;
                let candidates = call.candidates();
                let approvals = self.state.update(|ledger| {
                    ledger.approve_preemption(&call.pod, &candidates, Instant::now())
                });
                encode(call.reply(&approvals))
            }
            Verb::Prioritize => {
                let call = PlacementCall::parse(&body).map_err(malformed)?;
                let scores = self.state.ledger.lock().score(&call.pod, call.offers());
                encode(call.prioritize_reply(&scores))
            }
            Verb::Bind => {
                let (call, this) = (BindCall::parse(&body).map_err(malformed)?, self.clone());
                // In a task of its own, so that it is seen through if the caller hangs up.
                let bind = async move {
                    let bound = bind::bind(&this.state, &cx, &this.watches.pods, &call).await;
                    this.state.metrics.count_bind(bound.is_ok());
                    bound
                };
                let bind = self.state.served.clone().run_until_cancelled_owned(bind);
                let bound = self
                    .state
                    .binds
                    .spawn(bind)
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or_else(|| Err("the bind was cut short".into()));
                encode(BindReply {
                    error: bound.err().unwrap_or_default(),
                })
            }
        }
    }
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    const LIMIT: usize = LARGEST_BODY_MIB << 20;
    let too_large = || {
        let cause = format!(
            "the request is over {LARGEST_BODY_MIB} MiB; nodeCacheCapable: true makes it smaller"
        );
        (StatusCode::PAYLOAD_TOO_LARGE, cause)
    };
    if body.size_hint().lower() > LIMIT as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_DEADLINE, Limited::new(body, LIMIT).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((
            StatusCode::BAD_REQUEST,
            format!("cannot read the request: {error}"),
        )),
        Err(_) => Err((
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {BODY_DEADLINE:?} to arrive"),
        )),
    }
}

fn encode(reply: impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(&reply)
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn respond(outcome: Result<Vec<u8>, Refusal>) -> Response<Full<Bytes>> {
    let (status, body) = match outcome {
        Ok(body) => (StatusCode::OK, body),
        Err((status, cause)) => (
            status,
            serde_json::json!({"Error": cause}).to_string().into_bytes(),
        ),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    if status == StatusCode::METHOD_NOT_ALLOWED {
        response
            .headers_mut()
            .insert(header::ALLOW, HeaderValue::from_static("POST"));
    }
    if status == StatusCode::SERVICE_UNAVAILABLE {
        // Or kube-scheduler would keep its connection to a replica that no longer leads.
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
