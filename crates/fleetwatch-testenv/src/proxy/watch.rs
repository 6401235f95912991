//! Relays a watch event by event, so that it can be held, edited and ended from outside.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::{
    Failure,
    exchange::{Body, broken},
    fault::Action,
    rule::{Rewritten, Rule, rewrite},
};

#[derive(Clone)]
pub(super) enum Ending {
    Clean,
    Cut,
    CutInsideEvent,
    Error(Failure),
}

/// What the test wants from one request.
#[derive(Default)]
pub(super) struct Control {
    orders: Mutex<Orders>,
    changed: Notify,
}

#[derive(Clone, Default)]
struct Orders {
    rules: Vec<Arc<Rule>>,
    ending: Option<Ending>,
}

impl Control {
    pub(super) fn rules(&self) -> Vec<Arc<Rule>> {
        self.orders.lock().rules.clone()
    }

    pub(super) fn attach(&self, rule: Arc<Rule>) {
        self.orders.lock().rules.push(rule);
        self.changed.notify_one();
    }

    pub(super) fn detach(&self, rule: &Arc<Rule>) {
        let mut orders = self.orders.lock();
        let attached = orders
            .rules
            .iter()
            .position(|other| Arc::ptr_eq(other, rule));
        if let Some(index) = attached {
            orders.rules.remove(index);
            if matches!(rule.action, Action::Miss) {
                orders.ending = Some(Ending::Error(410.into()));
            }
            self.changed.notify_one();
        }
    }

    /// Returns false if the watch is ending already.
    pub(super) fn end(&self, ending: Ending) -> bool {
        let mut orders = self.orders.lock();
        let is_live = matches!(orders.ending, None | Some(Ending::CutInsideEvent));
        if is_live {
            orders.ending = Some(ending);
            self.changed.notify_one();
        }
        is_live
    }
}

impl Orders {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.rules.iter().map(|rule| &rule.action)
    }

    fn hold(&self) -> bool {
        self.actions()
            .any(|action| matches!(action, Action::Hold | Action::Miss | Action::Lag(_)))
    }

    fn delay(&self) -> Duration {
        self.actions()
            .filter_map(|action| {
                if let Action::DelayEvents(by) = action {
                    Some(*by)
                } else {
                    None
                }
            })
            .sum()
    }

    fn cut_after(&self, sent: usize) -> bool {
        self.actions()
            .any(|action| matches!(action, Action::CutAfterEvents(limit) if sent >= *limit))
    }
}

/// One line of a watch, with its fields in the server's order.
pub(super) fn event_line(kind: &str, object: &Value) -> Bytes {
    format!("{{\"type\":{},\"object\":{object}}}\n", Value::from(kind)).into()
}

/// `is_json` says whether events are lines. In any other encoding each chunk stands for an event.
pub(super) fn relay(upstream: Body, is_json: bool, control: Arc<Control>) -> Body {
    let relay = Relay {
        upstream,
        is_json,
        control,
        partial_line: BytesMut::new(),
        queue: VecDeque::new(),
        upstream_tail: None,
        sent: 0,
    };
    let parts = stream::unfold(Some(relay), |relay| async {
        let mut relay = relay?;
        Some(match relay.next().await {
            Step::Event(line) => (vec![Ok(line)], Some(relay)),
            Step::Last(tail) => (tail, None),
        })
    });
    parts.flat_map(stream::iter).boxed()
}

type Tail = Vec<io::Result<Bytes>>;

enum Step {
    Event(Bytes),
    Last(Tail),
}

struct Relay {
    upstream: Body,
    is_json: bool,
    control: Arc<Control>,
    partial_line: BytesMut,
    /// Events and when they arrived. It grows only while they are held or delayed: otherwise the server
    /// is read no faster than the client reads.
    queue: VecDeque<(Instant, Bytes)>,
    /// How the server's body ended, once it has.
    upstream_tail: Option<Tail>,
    sent: usize,
}

impl Relay {
    async fn next(&mut self) -> Step {
        loop {
            let orders = self.control.orders.lock().clone();
            match &orders.ending {
                Some(Ending::Clean) => return Step::Last(Vec::new()),
                Some(Ending::Cut) => return Step::Last(vec![Err(broken())]),
                Some(Ending::Error(failure)) => return Step::Last(vec![Ok(failure.to_event())]),
                _ if orders.cut_after(self.sent) => return Step::Last(vec![Err(broken())]),
                Some(Ending::CutInsideEvent) | None => {}
            }

            let due = self.queue.front().filter(|_| !orders.hold());
            let due = due.and_then(|(arrived, _)| arrived.checked_add(orders.delay()));
            if let Some((_, line)) = self
                .queue
                .pop_front_if(|_| due.is_some_and(|due| due <= Instant::now()))
            {
                let Some(line) = edit(&orders.rules, line) else {
                    continue;
                };
                if matches!(orders.ending, Some(Ending::CutInsideEvent)) {
                    return Step::Last(vec![Ok(line.slice(..line.len() / 2)), Err(broken())]);
                }
                self.sent += 1;
                return Step::Event(line);
            }
            if let Some(tail) = self.upstream_tail.take_if(|_| self.queue.is_empty()) {
                return Step::Last(tail);
            }

            tokio::select! {
                biased;
                () = self.control.changed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                chunk = self.upstream.next(), if self.upstream_tail.is_none() => self.receive(chunk),
            }
        }
    }

    fn receive(&mut self, chunk: Option<io::Result<Bytes>>) {
        match chunk {
            Some(Ok(chunk)) if self.is_json => {
                for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                    self.partial_line.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        self.queue
                            .push_back((Instant::now(), self.partial_line.split().freeze()));
                    }
                }
            }
            Some(Ok(chunk)) => self.queue.push_back((Instant::now(), chunk)),
            error_or_end => {
                let rest = Some(self.partial_line.split().freeze()).filter(|rest| !rest.is_empty());
                self.upstream_tail = Some(rest.map(Ok).into_iter().chain(error_or_end).collect());
            }
        }
    }
}

fn edit(rules: &[Arc<Rule>], line: Bytes) -> Option<Bytes> {
    match rewrite(rules, &line) {
        Rewritten::Unchanged => Some(line),
        Rewritten::Dropped => None,
        Rewritten::Changed(event) => Some(match (event["type"].as_str(), event.get("object")) {
            (Some(kind), Some(object))
                if event.as_object().is_some_and(|fields| fields.len() == 2) =>
            {
                event_line(kind, object)
            }
            _ => format!("{event}\n").into(),
        }),
    }
}
