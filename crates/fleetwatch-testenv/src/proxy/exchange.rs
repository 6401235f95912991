//! Takes one request through its faults, to the server and back.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, TryStreamExt, stream};
use http::{
    HeaderMap, HeaderValue, Response,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER},
};
use tokio::time::sleep;

use super::{
    Request, Shared, Verb, emulate,
    fault::{Action, Answer},
    query::Query,
    rule::{Rewritten, Rule, rewrite},
    traffic::Ticket,
    watch,
};
pub(super) use crate::memory::host::Body;
use crate::rest::Rest;

/// Breaking a stream discards what hyper has not written yet, and it cannot be asked to flush first.
const FLUSH_TIME: Duration = Duration::from_millis(50);
/// These describe one hop. Without a length, a client sees a body end only after the log has.
const HOP_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn broken() -> io::Error {
    io::Error::new(
        io::ErrorKind::ConnectionAborted,
        "broken by the fault proxy",
    )
}

pub(super) async fn respond(shared: &Shared, request: Request) -> io::Result<Response<Body>> {
    let ticket = shared.traffic.admit(request);
    let rules = ticket.control.rules();
    let mut response = obtain(shared, &ticket.request, &rules).await?;
    ticket.request.record_status(response.status().as_u16());

    let mut byte_limit = usize::MAX;
    for rule in &rules {
        match rule.action {
            Action::DropReply => return Err(broken()),
            Action::DelayReply(duration) => sleep(duration).await,
            Action::HangReply => rule.lifted.cancelled().await,
            Action::CutAfterBytes(limit) => byte_limit = byte_limit.min(limit),
            Action::ReplaceBytes(ref from, ref to) => {
                let (from, to) = (from.clone(), to.clone());
                response = response.map(|body| {
                    body.map_ok(move |piece| replace(&piece, &from, &to))
                        .boxed()
                });
            }
            _ => {}
        }
    }
    if response.status().is_success() {
        if ticket.request.verb() == Verb::Watch {
            let is_json = is_json(&response);
            response = response.map(|body| watch::relay(body, is_json, ticket.control.clone()));
        } else if is_json(&response)
            && rules
                .iter()
                .any(|rule| matches!(rule.action, Action::Rewrite(_)))
        {
            response = rewrite_reply(response, &rules).await?;
        }
    }
    if rules.iter().any(|rule| matches!(rule.action, Action::Gzip)) {
        response
            .headers_mut()
            .insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response = response.map(|body| body.map(|piece| gzip(&piece?)).boxed());
    }
    Ok(response.map(|body| deliver(body, byte_limit, ticket)))
}

/// Applies the faults that act before the server does, and gets a response from whoever is to give it.
async fn obtain(
    shared: &Shared,
    request: &Request,
    rules: &[Arc<Rule>],
) -> io::Result<Response<Body>> {
    let mut call = Call::new(&shared.upstream, request);
    if !shared.protobuf {
        call.avoid_protobuf();
    }
    let (mut frozen_at, mut emulate_streaming, mut countdown) = (None, false, None);
    for rule in rules {
        match &rule.action {
            Action::Answer(answer) => return Ok(answer.clone().into()),
            Action::Reset => return Err(broken()),
            Action::Delay(duration) => sleep(*duration).await,
            Action::Hang => rule.lifted.cancelled().await,
            Action::RewriteQuery(edit) => call.query = edit(call.query),
            Action::Lag(revision) => frozen_at = frozen_at.or(Some(*revision)),
            Action::EmulateStreamingList => emulate_streaming = true,
            Action::Crash(crash) => countdown = countdown.or(Some(crash.clone())),
            _ => {}
        }
    }
    match (request.verb(), frozen_at, countdown) {
        (_, _, Some(countdown)) => countdown.commit(call).await,
        (Verb::List, Some(revision), _) => emulate::list_as_of(call, revision).await,
        (Verb::Get, Some(revision), _) => emulate::get_as_of(call, revision).await,
        _ if emulate_streaming => emulate::streaming_list(call).await,
        _ => call.send().await,
    }
}

/// A request to the real server, at first a copy of the client's.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) upstream: Rest,
    pub(super) request: Request,
    pub(super) path: String,
    pub(super) query: Query,
    pub(super) headers: HeaderMap,
}

impl Call {
    fn new(upstream: &Rest, request: &Request) -> Self {
        let mut headers = end_to_end(request.headers());
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Self {
            upstream: upstream.clone(),
            request: request.clone(),
            path: request.path().to_owned(),
            query: request.parameters().clone(),
            headers,
        }
    }

    /// A client that accepts nothing else still gets protobuf.
    fn avoid_protobuf(&mut self) {
        let others: Vec<&str> = self
            .request
            .accept()
            .split(',')
            .filter(|media| !media.contains("protobuf"))
            .collect();
        let accept = HeaderValue::try_from(others.join(","))
            .ok()
            .filter(|accept| !accept.is_empty());
        if let Some(accept) = accept {
            self.headers.insert(ACCEPT, accept);
        }
    }

    pub(super) async fn send(self) -> io::Result<Response<Body>> {
        // The path starts with a slash, so no request can change the host.
        let uri = match self.query.to_string() {
            query if query.is_empty() => self.path,
            query => format!("{}?{query}", self.path),
        };
        let mut outgoing = http::Request::new(Bytes::copy_from_slice(self.request.body()));
        *outgoing.method_mut() = self.request.method().clone();
        *outgoing.uri_mut() = uri.parse().map_err(io::Error::other)?;
        *outgoing.headers_mut() = self.headers;
        let mut response = self.upstream.exchange(outgoing).await?;
        *response.headers_mut() = end_to_end(response.headers());
        Ok(response)
    }
}

fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    for name in HOP_HEADERS {
        headers.remove(name);
    }
    headers
}

impl From<Answer> for Response<Body> {
    fn from(answer: Answer) -> Self {
        let mut response = Response::new(whole(answer.body));
        *response.status_mut() = answer.code;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(answer.content_type));
        response.headers_mut().extend(
            answer
                .retry_after
                .map(|seconds| (RETRY_AFTER, seconds.into())),
        );
        response
    }
}

fn is_json(response: &Response<Body>) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/json"))
}

fn replace(mut piece: &[u8], from: &[u8], to: &[u8]) -> Bytes {
    let mut edited = Vec::new();
    while let Some((first, rest)) = piece.split_first() {
        let after = piece.strip_prefix(from).filter(|_| !from.is_empty());
        edited.extend_from_slice(if after.is_some() {
            to
        } else {
            std::slice::from_ref(first)
        });
        piece = after.unwrap_or(rest);
    }
    edited.into()
}

fn gzip(piece: &[u8]) -> io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(piece)?;
    Ok(encoder.finish()?.into())
}

fn whole(body: impl Into<Bytes>) -> Body {
    stream::iter([Ok(body.into())]).boxed()
}

pub(super) async fn collect(body: Body) -> io::Result<Vec<u8>> {
    Ok(body.try_collect::<Vec<_>>().await?.concat())
}

async fn rewrite_reply(
    response: Response<Body>,
    rules: &[Arc<Rule>],
) -> io::Result<Response<Body>> {
    let (parts, body) = response.into_parts();
    let original = collect(body).await?;
    let body = match rewrite(rules, &original) {
        Rewritten::Unchanged => whole(original),
        Rewritten::Changed(reply) => whole(reply.to_string()),
        Rewritten::Dropped => return Err(broken()),
    };
    Ok(Response::from_parts(parts, body))
}

/// Sends at most `byte_limit` bytes, and keeps the request in flight until the body ends or is dropped.
fn deliver(body: Body, byte_limit: usize, ticket: Ticket) -> Body {
    let chunks = stream::try_unfold(
        (body, byte_limit, ticket),
        |(mut body, bytes_left, ticket)| async move {
            let next = if bytes_left == 0 {
                Some(Err(broken()))
            } else {
                body.next().await
            };
            match next {
                Some(Ok(mut chunk)) => {
                    chunk.truncate(bytes_left);
                    let bytes_left = bytes_left - chunk.len();
                    Ok(Some((chunk, (body, bytes_left, ticket))))
                }
                Some(Err(error)) => {
                    drop((body, ticket));
                    sleep(FLUSH_TIME).await;
                    Err(error)
                }
                None => Ok(None),
            }
        },
    );
    chunks.boxed()
}
