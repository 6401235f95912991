//! Carries out the machine's steps against a server and hands the results to the sink.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Sink,
    framing::WatchFramer,
    limit::ListTurn,
    list::{Lister, share_the_thread},
    machine::{HEALTHY_AFTER, Machine, Step},
};
use crate::{
    Cause, Error, Result,
    backoff::stretch,
    client::{BodyReader, Call, Client, Verb, refusal, silence},
    frame::WatchEvent,
    object::{Origin, Record, WireObject},
    protobuf,
};

pub(crate) struct Driver<S> {
    client: Arc<Client>,
    origin: Arc<Origin>,
    sink: S,
    relist: Arc<Notify>,
    turn: ListTurn,
    machine: Machine,
}

/// An open watch. It is a streaming list for as long as `staged` is present.
struct OpenWatch {
    call: Call,
    timeout: Duration,
    body: BodyReader,
    framer: Framer,
    staged: Option<Vec<Arc<Record>>>,
}

enum Framer {
    Json(WatchFramer),
    Protobuf(protobuf::WatchFramer),
}

impl Framer {
    fn of(body: &BodyReader) -> Self {
        if body.is_protobuf { Self::Protobuf(Default::default()) } else { Self::Json(Default::default()) }
    }

    fn is_inside_event(&self) -> bool {
        match self {
            Self::Json(framer) => framer.is_inside_event(),
            Self::Protobuf(framer) => framer.is_inside_event(),
        }
    }
}

impl<S: Sink> Driver<S> {
    pub fn new(
        client: Arc<Client>,
        origin: Arc<Origin>,
        sink: S,
        relist: Arc<Notify>,
        turn: ListTurn,
    ) -> Self {
        let can_stream = !client.unstreamable.lock().contains(&origin.kind);
        let machine =
            Machine::new(can_stream, client.tuning.relist_period, fastrand::Rng::new(), Instant::now());
        Self { client, origin, sink, relist, turn, machine }
    }

    pub async fn run(mut self) {
        loop {
            if self.machine.next() > Instant::now() {
                sleep_until(self.machine.next()).await;
            }
            if self.relist.notified().now_or_never().is_some() {
                self.machine.request_relist();
            }
            let step = self.machine.start(Instant::now());
            let trusted_protobuf = self.trusts_protobuf();
            // Boxed, so that an informer at rest holds only what its watch needs.
            let outcome = match step {
                Step::Stream => Box::pin(self.stream()).await,
                Step::List { paged } => Box::pin(self.list(paged)).await,
                Step::CheckVersion | Step::Watch => Box::pin(self.resume(step)).await,
            };
            self.turn.release();
            match outcome {
                // The cursor is still before what could not be read, so the same step in JSON leaves no gap.
                Err(error)
                    if error.cause() == Cause::Undecodable && trusted_protobuf && !self.trusts_protobuf() => {
                }
                Err(error) => Box::pin(self.fail(error)).await,
                Ok(()) => {}
            }
        }
    }

    fn trusts_protobuf(&self) -> bool {
        self.client.trusts_protobuf(&self.origin.kind)
    }

    fn call(&self, verb: Verb) -> Call {
        Call::over(verb, &self.origin.kind, &self.origin.scope).protobuf(self.trusts_protobuf())
    }

    async fn begin_list(&mut self) -> Result<()> {
        // Connecting comes first, so that an unreachable server takes no permit.
        self.client.connect().await.map_err(|error| self.call(Verb::List).blame(error))?;
        self.turn.before_request().await;
        // This list answers any request for one made so far.
        self.relist.notified().now_or_never();
        self.sink.begin_list();
        Ok(())
    }

    async fn list(&mut self, paged: bool) -> Result<()> {
        self.begin_list().await?;
        let (call, mut staged) = (self.call(Verb::List), Vec::new());
        let (sink, origin) = (&self.sink, &self.origin);
        let version = Lister { client: &self.client, turn: &mut self.turn }
            .all_pages(&call, paged, &mut |object| staged.push(record_of(object, sink, origin)))
            .await?;
        self.publish(staged, &version);
        if !self.machine.can_stream() {
            self.client.unstreamable.lock().insert(self.origin.kind.clone());
        }
        Ok(())
    }

    fn publish(&mut self, records: Vec<Arc<Record>>, version: &str) {
        self.turn.release();
        self.machine.handle_snapshot(version, Instant::now());
        self.sink.publish(records, version);
    }

    /// Goes on from the cursor, unless a reader asks for a list before the server has answered.
    async fn resume(&mut self, step: Step) -> Result<()> {
        let relist = self.relist.clone();
        let request = async {
            if step == Step::CheckVersion {
                return Box::pin(self.check_version()).await.map(|()| None);
            }
            let call = self.call(Verb::Watch).param("resourceVersion", self.machine.cursor());
            self.open(call, None).await.map(Some)
        };
        let opened = tokio::select! {
            opened = request => opened?,
            () = relist.notified() => {
                self.machine.request_relist();
                None
            }
        };
        match opened {
            Some(watch) => self.follow(watch).await,
            None => Ok(()),
        }
    }

    async fn check_version(&mut self) -> Result<()> {
        let call = self.call(Verb::List).param("limit", "1");
        let mut lister = Lister { client: &self.client, turn: &mut ListTurn::default() };
        let end = lister.page(&call, true, &mut |_| {}).await?;
        self.machine.handle_version(&end.resource_version);
        Ok(())
    }

    async fn open(&mut self, call: Call, staged: Option<Vec<Arc<Record>>>) -> Result<OpenWatch> {
        let seconds =
            stretch(self.client.tuning.watch_timeout, 1.0, &mut fastrand::Rng::new()).as_secs().max(1);
        let call = call.param("timeoutSeconds", &seconds.to_string());
        let body = self.turn.wait_for(Box::pin(self.client.open(&call))).await?;
        Ok(OpenWatch { call, timeout: Duration::from_secs(seconds), framer: Framer::of(&body), body, staged })
    }

    async fn stream(&mut self) -> Result<()> {
        self.begin_list().await?;
        let call = self
            .call(Verb::Watch)
            .param("sendInitialEvents", "true")
            .param("resourceVersionMatch", "NotOlderThan");
        let mut watch = self.open(call, Some(Vec::new())).await?;
        self.turn.before_first_body().await;
        // A server that ignores the request may go on sending events, and never the end marker.
        let give_up = Instant::now() + watch.timeout;
        while watch.staged.is_some() {
            let asked = Instant::now();
            let chunk = Lister { client: &self.client, turn: &mut self.turn }.chunk(&mut watch.body).await;
            let Some(chunk) = chunk.ok().flatten().filter(|_| asked < give_up) else {
                let stalled = asked.elapsed() >= self.client.tuning.request_timeout || asked >= give_up;
                self.machine.handle_unfinished_stream(stalled);
                return Ok(());
            };
            self.ingest(&mut watch, &chunk)?;
        }
        self.follow(watch).await
    }

    async fn follow(&mut self, mut watch: OpenWatch) -> Result<()> {
        let relist = self.relist.clone();
        let mut relist = pin!(relist.notified());
        let mut periodic = pin!(sleep_until(self.machine.relist_at()));
        // On a half-open connection not even the end of the body arrives.
        let patience = watch.timeout + self.client.tuning.request_timeout;
        let mut overdue = pin!(sleep(patience));
        // A 200 proves nothing, since errors also arrive inside the body.
        let (mut proof, mut proven) = (pin!(sleep(HEALTHY_AFTER)), false);
        let problem = loop {
            share_the_thread().await;
            tokio::select! {
                chunk = watch.body.chunk() => match chunk {
                    Ok(Some(chunk)) => self.ingest(&mut watch, &chunk)?,
                    Ok(None) if watch.framer.is_inside_event() => {
                        break Error::new(Cause::Unreachable, "the watch was cut inside an event");
                    }
                    Ok(None) => {
                        self.machine.handle_end(watch.timeout, Instant::now());
                        if self.machine.next() <= Instant::now() {
                            return Ok(());
                        }
                        let error = Error::new(Cause::Unavailable, "the server ends each watch at once");
                        self.sink.interrupted(Some(self.client.blame(&watch.call, error)));
                        return Ok(());
                    }
                    Err(error) => break error,
                },
                () = &mut proof, if !proven => {
                    proven = true;
                    self.sink.watching();
                }
                () = &mut overdue => break silence(patience),
                () = &mut periodic => return Ok(()),
                () = &mut relist => {
                    self.machine.request_relist();
                    return Ok(());
                }
            }
        };
        Err(self.client.blame(&watch.call, problem))
    }

    fn ingest(&mut self, watch: &mut OpenWatch, chunk: &[u8]) -> Result<()> {
        let OpenWatch { call, framer, staged, .. } = watch;
        let client = self.client.clone();
        let mut on_event = |event: WatchEvent| match (event, &mut *staged) {
            (WatchEvent::Error(status), _) => Err(refusal(Some(call), None, None, status)),
            (event, Some(records)) => self.stage(event, records).map(|end| {
                if let Some(version) = end {
                    self.publish(staged.take().unwrap_or_default(), &version);
                }
            }),
            (event, None) => self.apply(event),
        };
        let outcome = match framer {
            Framer::Json(framer) => framer.push(chunk, &mut on_event),
            Framer::Protobuf(framer) => {
                framer.push(chunk, &mut on_event).map_err(|error| client.distrust_protobuf(&call.kind, error))
            }
        };
        outcome.map_err(|error| client.blame(call, error))
    }

    /// Returns the snapshot's version once it is whole. The initial events carry no usable one.
    fn stage(&self, event: WatchEvent, staged: &mut Vec<Arc<Record>>) -> Result<Option<String>> {
        match event {
            WatchEvent::Stored(object) => {
                staged.push(record_of(WireObject::parse(object)?, &self.sink, &self.origin))
            }
            WatchEvent::Deleted(object) => {
                let path = WireObject::parse(object)?.path;
                staged.retain(|record| record.path() != path);
            }
            WatchEvent::Bookmark { version, ends_initial_events: true } => return Ok(Some(version)),
            WatchEvent::Bookmark { .. } | WatchEvent::Error(_) => {}
        }
        Ok(None)
    }

    fn apply(&mut self, event: WatchEvent) -> Result<()> {
        match event {
            WatchEvent::Stored(object) => {
                let object = WireObject::parse(object)?;
                if self.machine.handle_event(&object.version) {
                    self.sink.store(object.into_young_record(&self.origin), self.machine.cursor());
                }
            }
            WatchEvent::Deleted(object) => {
                let object = WireObject::parse(object)?;
                if self.machine.handle_event(&object.version) {
                    self.sink.remove(&object.path, self.machine.cursor());
                }
            }
            WatchEvent::Bookmark { version, .. } => {
                self.machine.handle_event(&version);
                self.sink.advance(self.machine.cursor());
            }
            WatchEvent::Error(_) => {}
        }
        Ok(())
    }

    async fn fail(&mut self, error: Error) {
        let notable = self.machine.handle_failure(&error, Instant::now());
        // A 404 alone could come from a proxy. Discovery has to agree before objects are dropped.
        if error.cause() == Cause::NotServed
            && self.sink.is_synced()
            && matches!(self.client.look_up(&self.origin.kind).await, Ok(None))
        {
            return self.sink.kind_gone(error);
        }
        self.sink.interrupted(notable.then_some(error));
    }
}

/// Reuses what the sink already has, so that a relist does not hold two copies of the cache.
fn record_of(object: WireObject, sink: &impl Sink, origin: &Arc<Origin>) -> Arc<Record> {
    let stored = sink.current(&object.path).filter(|record| object.is_stored_as(record));
    stored.unwrap_or_else(|| object.into_record(origin))
}
