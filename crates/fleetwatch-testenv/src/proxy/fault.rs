//! The faults that a rule can inject.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Failure, Request, Verb, crash::Countdown, query::Query};

/// No field of a built-in kind holds a fraction.
const GARBAGE: f64 = -0.5;

type Rewriter = Arc<Mutex<dyn FnMut(&mut Value) -> bool + Send>>;

/// What the proxy does to a matching request. See [`FaultProxy::inject`](super::FaultProxy::inject).
///
/// Rewrites and [`delay_events`](Self::delay_events) also reach watches that are already open, and stop
/// when the guard is dropped. The other faults take hold of a request as it arrives.
#[derive(Clone)]
#[must_use]
pub struct Fault {
    pub(super) action: Action,
}

#[derive(Clone)]
pub(super) enum Action {
    Answer(Answer),
    Reset,
    Delay(Duration),
    DelayReply(Duration),
    DelayEvents(Duration),
    Hang,
    HangReply,
    DropReply,
    CutAfterBytes(usize),
    CutAfterEvents(usize),
    ReplaceBytes(Bytes, Bytes),
    Rewrite(Rewriter),
    RewriteQuery(Arc<dyn Fn(Query) -> Query + Send + Sync>),
    EmulateStreamingList,
    Gzip,
    Hold,
    Miss,
    Lag(u64),
    Crash(Arc<Countdown>),
}

/// A response that the proxy makes up.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) code: StatusCode,
    pub(super) content_type: &'static str,
    pub(super) retry_after: Option<u32>,
    pub(super) body: Bytes,
}

impl Answer {
    pub(super) fn ok(body: impl Into<Bytes>) -> Self {
        Self {
            code: StatusCode::OK,
            content_type: "application/json",
            retry_after: None,
            body: body.into(),
        }
    }
}

impl Action {
    /// Whether the fault means anything for `request`. If not, the request is no hit.
    pub(super) fn concerns(&self, request: &Request) -> bool {
        match self {
            Self::Hold | Self::Miss | Self::DelayEvents(_) | Self::CutAfterEvents(_) => {
                request.verb() == Verb::Watch
            }
            Self::EmulateStreamingList => request.is_streaming_list(),
            Self::Gzip => request
                .header("accept-encoding")
                .is_some_and(|accepted| accepted.contains("gzip")),
            Self::Lag(_) => !request.verb().is_write() && !request.resource().is_empty(),
            Self::Crash(_) => request.verb().is_write() && request.param("dryRun").is_none(),
            _ => true,
        }
    }

    pub(super) fn reaches_open_watches(&self) -> bool {
        matches!(
            self,
            Self::Hold | Self::Miss | Self::Lag(_) | Self::DelayEvents(_) | Self::Rewrite(_)
        )
    }

    pub(super) fn replaces_the_server(&self) -> bool {
        matches!(self, Self::Answer(_) | Self::Reset)
    }
}

impl Fault {
    /// Answers with an error. The server never sees the request.
    pub fn status(failure: impl Into<Failure>) -> Self {
        Self {
            action: Action::Answer(failure.into().to_answer()),
        }
    }

    /// Answers 200 with this body, labelled as JSON whatever it is.
    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self {
            action: Action::Answer(Answer::ok(body.into())),
        }
    }

    /// Answers a watch with 200, one `ERROR` event and the end of the body.
    pub fn watch_error(failure: impl Into<Failure>) -> Self {
        Self::ok(failure.into().to_event())
    }

    /// Answers a watch with 200 and no body.
    pub fn empty_watch() -> Self {
        Self::ok("")
    }

    /// Replaces `from` with `to` in each piece of the reply's body, whatever its encoding. A small
    /// reply or event is one piece.
    pub fn replace_bytes(from: &[u8], to: &[u8]) -> Self {
        Self {
            action: Action::ReplaceBytes(Bytes::copy_from_slice(from), Bytes::copy_from_slice(to)),
        }
    }

    /// Breaks off without an answer. The server never sees the request.
    pub fn reset() -> Self {
        Self {
            action: Action::Reset,
        }
    }

    /// Lets the server handle the request, then breaks off without an answer.
    pub fn drop_reply() -> Self {
        Self {
            action: Action::DropReply,
        }
    }

    /// Waits before passing the request on. If the client gives up meanwhile, the server never sees it.
    pub fn delay(duration: Duration) -> Self {
        Self {
            action: Action::Delay(duration),
        }
    }

    /// Lets the server handle the request, then waits before answering.
    pub fn delay_reply(duration: Duration) -> Self {
        Self {
            action: Action::DelayReply(duration),
        }
    }

    /// Delivers each watch event this long after the server sent it.
    pub fn delay_events(duration: Duration) -> Self {
        Self {
            action: Action::DelayEvents(duration),
        }
    }

    /// Keeps the request from the server until the guard is dropped.
    pub fn hang() -> Self {
        Self {
            action: Action::Hang,
        }
    }

    /// Lets the server handle the request, and keeps the reply until the guard is dropped.
    pub fn hang_reply() -> Self {
        Self {
            action: Action::HangReply,
        }
    }

    /// Breaks the response once this many bytes of its body are sent.
    pub fn cut_after_bytes(bytes: usize) -> Self {
        Self {
            action: Action::CutAfterBytes(bytes),
        }
    }

    /// Breaks a watch once this many events are sent.
    pub fn cut_after_events(events: usize) -> Self {
        Self {
            action: Action::CutAfterEvents(events),
        }
    }

    /// Edits each watch event (`{"type": …, "object": …}`), and each other successful JSON reply as a whole.
    ///
    /// Returning false drops the event, or breaks off the reply.
    pub fn rewrite(edit: impl FnMut(&mut Value) -> bool + Send + 'static) -> Self {
        Self {
            action: Action::Rewrite(Arc::new(Mutex::new(edit))),
        }
    }

    /// Edits each object, whether it comes alone, in a list or in an event. Bookmarks are left out.
    pub fn rewrite_objects(mut edit: impl FnMut(&mut Value) + Send + 'static) -> Self {
        Self::rewrite(move |message| {
            if message["kind"].is_null() {
                let is_change = matches!(
                    message["type"].as_str(),
                    Some("ADDED" | "MODIFIED" | "DELETED")
                );
                message
                    .get_mut("object")
                    .filter(|_| is_change)
                    .into_iter()
                    .for_each(&mut edit);
            } else if message["metadata"]["name"].is_string() {
                edit(message);
            } else if let Some(Value::Array(items)) = message.get_mut("items") {
                items.iter_mut().for_each(&mut edit);
            }
            true
        })
    }

    /// Makes objects with this name unfit for their type: `spec`, `data` and every other field outside
    /// the metadata become a number. The JSON stays valid and the metadata intact.
    pub fn corrupt(name: &str) -> Self {
        Self::rewrite_named(name, |object| {
            object["spec"] = GARBAGE.into();
            object["data"] = GARBAGE.into();
            for (key, value) in object.as_object_mut().into_iter().flatten() {
                if !matches!(key.as_str(), "apiVersion" | "kind" | "metadata") {
                    *value = GARBAGE.into();
                }
            }
        })
    }

    /// Makes the labels of objects with this name a number, so that not even their metadata decodes.
    pub fn corrupt_metadata(name: &str) -> Self {
        Self::rewrite_named(name, |object| object["metadata"]["labels"] = json!(GARBAGE))
    }

    fn rewrite_named(name: &str, edit: fn(&mut Value)) -> Self {
        let name = name.to_owned();
        Self::rewrite_objects(move |object| {
            if object["metadata"]["name"] == name {
                edit(object);
            }
        })
    }

    /// Replaces the query, which `edit` gets and returns percent-encoded. The log keeps the original.
    pub fn rewrite_query(edit: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self {
            action: Action::RewriteQuery(Arc::new(move |query| {
                Query::parse(&edit(&query.to_string()))
            })),
        }
    }

    /// Sets one query parameter, such as a small `limit` or `timeoutSeconds`.
    pub fn set_param(key: &str, value: &str) -> Self {
        let (key, value) = (key.to_owned(), value.to_owned());
        Self {
            action: Action::RewriteQuery(Arc::new(move |query| query.with(&key, &value))),
        }
    }

    /// Compresses the reply if the client accepts that, each piece or event as a gzip member of its own.
    /// Kubernetes 1.37 sends a streaming list that way.
    pub fn gzip() -> Self {
        Self {
            action: Action::Gzip,
        }
    }

    /// Serves streaming lists from a real list and a real watch, where the server's etcd is too old for them.
    pub fn emulate_streaming_lists() -> Self {
        Self {
            action: Action::EmulateStreamingList,
        }
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fault").finish_non_exhaustive()
    }
}
