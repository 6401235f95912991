//! Carries out the machine's steps against a server and hands the results to the sink.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    Sink,
    check::{Checks, MAX_COMPARED_AT_REST, Verdict},
    compare::{Comparison, Extent, Findings},
    framing::WatchFramer,
    limit::ListPermit,
    list::{Lister, yield_if_busy},
    state::{HEALTHY_AFTER, ReflectorState, Step},
};
use crate::{
    Cause, Error, Result,
    client::{ApiRequest, BodyReader, Client, Verb, status_error, timeout_error},
    object::{Origin, Record, WireObject},
    protobuf,
    util::backoff::stretch,
    wire::frame::WatchEvent,
};

/// For a kind that has no watch. It is how often metrics-server has new figures.
const POLL_PERIOD: Duration = Duration::from_secs(15);
/// A server that streams a list does not pause for this long before the end marker.
const MAX_PAUSE_IN_STREAM: Duration = Duration::from_secs(5);

const WRONG: &str = "the watch has missed a change, or etcd was restored; listing again";
const STILL_WRONG: &str = "the server's watch keeps contradicting what it stores; if etcd was restored, \
                           restart the API servers";

pub(crate) struct Reflector<S> {
    client: Arc<Client>,
    origin: Arc<Origin>,
    sink: Arc<S>,
    relist: Arc<Notify>,
    turn: ListPermit,
    state: ReflectorState,
    /// Discovery has confirmed that the kind is not served, so further 404s need no confirming.
    is_absent: bool,
    /// The status says that the checks keep failing.
    is_unchecked: bool,
    checks: Checks,
    /// The requests of a check, which run beside the watch.
    comparison: Option<BoxFuture<'static, Result<Findings>>>,
}

/// An open watch. It is a streaming list for as long as `staged` is present.
struct OpenWatch {
    call: ApiRequest,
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
        if body.is_protobuf {
            Self::Protobuf(Default::default())
        } else {
            Self::Json(Default::default())
        }
    }

    fn is_inside_event(&self) -> bool {
        match self {
            Self::Json(framer) => framer.is_inside_event(),
            Self::Protobuf(framer) => framer.is_inside_event(),
        }
    }
}

impl<S: Sink> Reflector<S> {
    pub fn new(
        client: Arc<Client>,
        origin: Arc<Origin>,
        sink: S,
        relist: Arc<Notify>,
        turn: ListPermit,
    ) -> Self {
        let can_stream = !client.unstreamable.lock().contains(&origin.kind);
        let state = ReflectorState::new(
            can_stream,
            client.tuning.relist_period,
            client.env.random(),
            Instant::now(),
        );
        let checks = Checks::new(
            client.tuning.check_interval,
            client.env.random(),
            Instant::now(),
        );
        Self {
            client,
            origin,
            sink: Arc::new(sink),
            relist,
            turn,
            state,
            is_absent: false,
            is_unchecked: false,
            checks,
            comparison: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            while self.state.next() > Instant::now() {
                if timeout_at(self.state.next(), self.relist.notified())
                    .await
                    .is_ok()
                {
                    self.state.request_relist();
                }
            }
            if self.relist.notified().now_or_never().is_some() {
                self.state.request_relist();
            }
            let step = self.state.start(Instant::now());
            if step != Step::Watch {
                self.note_break();
            }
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
                    if error.cause() == Cause::Undecodable
                        && trusted_protobuf
                        && !self.trusts_protobuf() => {}
                Err(error) => Box::pin(self.fail(step, error)).await,
                Ok(()) => {}
            }
        }
    }

    fn trusts_protobuf(&self) -> bool {
        self.client.trusts_protobuf(&self.origin.kind)
    }

    fn call(&self, verb: Verb) -> ApiRequest {
        ApiRequest::over(verb, &self.origin.kind, &self.origin.scope)
            .protobuf(self.trusts_protobuf())
    }

    async fn begin_list(&mut self) -> Result<()> {
        // Connecting comes first, so that an unreachable server takes no permit.
        self.client
            .connect()
            .await
            .map_err(|error| self.call(Verb::List).with_context(error))?;
        self.turn.before_request().await;
        // This list answers any request for one made so far.
        self.relist.notified().now_or_never();
        self.sink.begin_list();
        Ok(())
    }

    async fn list(&mut self, paged: bool) -> Result<()> {
        self.begin_list().await?;
        let (call, mut staged) = (self.call(Verb::List), Vec::new());
        let (sink, origin) = (&*self.sink, &self.origin);
        let version = Lister::new(&self.client, &mut self.turn)
            .all_pages(&call, paged, &mut |object| {
                staged.push(record_of(object, sink, origin))
            })
            .await?;
        self.publish(staged, &version);
        if !self.state.can_stream() {
            self.client
                .unstreamable
                .lock()
                .insert(self.origin.kind.clone());
        }
        Ok(())
    }

    fn publish(&mut self, records: Vec<Arc<Record>>, version: &str) {
        self.turn.release();
        self.is_absent = false;
        self.state.handle_snapshot(version, Instant::now());
        self.checks.handle_snapshot(&records, Instant::now());
        self.sink.publish(records, version);
    }

    /// Goes on from the cursor, unless a reader asks for a list before the server has answered.
    async fn resume(&mut self, step: Step) -> Result<()> {
        let relist = self.relist.clone();
        let request = async {
            if step == Step::CheckVersion {
                return Box::pin(self.check_version()).await.map(|()| None);
            }
            let call = self
                .call(Verb::Watch)
                .param("resourceVersion", self.state.cursor());
            self.open(call, None).await.map(Some)
        };
        let opened = tokio::select! {
            biased;
            opened = request => opened?,
            () = relist.notified() => {
                self.state.request_relist();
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
        let mut turn = ListPermit::default();
        let mut lister = Lister::new(&self.client, &mut turn);
        let end = lister.page(&call, true, &mut |_| {}).await?;
        self.state.handle_version(&end.resource_version);
        Ok(())
    }

    async fn open(
        &mut self,
        call: ApiRequest,
        staged: Option<Vec<Arc<Record>>>,
    ) -> Result<OpenWatch> {
        let seconds = stretch(
            self.client.tuning.watch_timeout,
            1.0,
            &mut self.client.env.random(),
        )
        .as_secs()
        .max(1);
        let call = call.param("timeoutSeconds", &seconds.to_string());
        let body = self
            .turn
            .wait_for(Box::pin(self.client.open(&call)))
            .await?;
        Ok(OpenWatch {
            call,
            timeout: Duration::from_secs(seconds),
            framer: Framer::of(&body),
            body,
            staged,
        })
    }

    async fn stream(&mut self) -> Result<()> {
        self.begin_list().await?;
        let call = self.call(Verb::Watch).streamed_list();
        let mut watch = self.open(call, Some(Vec::new())).await?;
        self.turn.before_first_body().await;
        // A server that ignores the request may go on sending events, and never the end marker.
        let give_up = Instant::now() + watch.timeout;
        let max_wait = MAX_PAUSE_IN_STREAM.min(self.client.tuning.request_timeout);
        while watch.staged.is_some() {
            let asked = Instant::now();
            let chunk = Lister::new(&self.client, &mut self.turn)
                .chunk_within(max_wait, &mut watch.body)
                .await;
            let Some(chunk) = chunk.ok().flatten().filter(|_| asked < give_up) else {
                let stalled = asked.elapsed() >= max_wait || asked >= give_up;
                self.state.handle_unfinished_stream(stalled);
                return Ok(());
            };
            self.ingest(&mut watch, &chunk)?;
        }
        // The server would go on to compress each event alone, and we would keep a decoder for each informer.
        if watch.body.is_compressed() {
            return Ok(());
        }
        self.follow(watch).await
    }

    async fn follow(&mut self, mut watch: OpenWatch) -> Result<()> {
        let relist = self.relist.clone();
        let mut relist = pin!(relist.notified());
        let mut periodic = pin!(sleep_until(self.state.relist_at()));
        // On a half-open connection not even the end of the body arrives.
        let max_wait = watch.timeout + self.client.tuning.request_timeout;
        let mut overdue = pin!(sleep(max_wait));
        // A 200 proves nothing, since errors also arrive inside the body.
        let (mut proof, mut proven) = (pin!(sleep(HEALTHY_AFTER)), false);
        // A server sends a bookmark about once a minute. Where it sends none, a renewal costs little.
        let (longest_silence, mut heard) = (self.client.tuning.check_interval, Instant::now());
        let mut quiet = pin!(sleep(longest_silence));
        self.checks.handle_open_watch(heard);
        let mut check_timer = pin!(sleep_until(heard));
        let problem = loop {
            let check_due = self.checks.due();
            if let Some(due) = check_due.filter(|due| *due != check_timer.deadline()) {
                check_timer.as_mut().reset(due);
            }
            yield_if_busy().await;
            tokio::select! {
                // A flood of events must not hold back what comes before them here. What follows is about silence.
                biased;
                () = &mut proof, if !proven => {
                    proven = true;
                    self.sink.watching();
                }
                () = &mut check_timer, if check_due.is_some() => {
                    if self.advance_check(None) {
                        return Ok(());
                    }
                }
                Some(answer) = OptionFuture::from(self.comparison.as_mut()) => {
                    if self.advance_check(Some(answer)) {
                        return Ok(());
                    }
                }
                () = &mut periodic => return Ok(()),
                () = &mut relist => {
                    self.state.request_relist();
                    return Ok(());
                }
                chunk = watch.body.chunk() => match chunk {
                    Ok(Some(chunk)) => {
                        heard = Instant::now();
                        self.ingest(&mut watch, &chunk)?;
                    }
                    Ok(None) if watch.framer.is_inside_event() => {
                        break Error::new(Cause::Unreachable, "the watch was cut inside an event");
                    }
                    Ok(None) => {
                        self.state.handle_end(watch.timeout, Instant::now());
                        if self.state.next() <= Instant::now() {
                            return Ok(());
                        }
                        let error = Error::new(Cause::Unavailable, "the server ends each watch at once");
                        self.sink.interrupted(Some(self.client.with_context(&watch.call, error)));
                        return Ok(());
                    }
                    Err(error) => break error,
                },
                () = &mut quiet => {
                    if heard.elapsed() >= longest_silence {
                        self.checks.handle_silence();
                        self.state.handle_renewal();
                        return Ok(());
                    }
                    quiet.as_mut().reset(heard + longest_silence);
                }
                () = &mut overdue => break timeout_error(max_wait),
            }
        };
        Err(self.client.with_context(&watch.call, problem))
    }

    fn ingest(&mut self, watch: &mut OpenWatch, chunk: &[u8]) -> Result<()> {
        let OpenWatch {
            call,
            framer,
            staged,
            ..
        } = watch;
        let client = self.client.clone();
        let mut on_event = |event: WatchEvent| match (event, &mut *staged) {
            (WatchEvent::Error(status), _) => Err(status_error(Some(call), None, None, status)),
            (event, Some(records)) => self.stage(event, records).map(|end| {
                if let Some(version) = end {
                    self.publish(staged.take().unwrap_or_default(), &version);
                }
            }),
            (event, None) => self.apply(event),
        };
        let outcome = match framer {
            Framer::Json(framer) => framer.push(chunk, &mut on_event),
            Framer::Protobuf(framer) => framer
                .push(chunk, &mut on_event)
                .map_err(|error| client.distrust_protobuf(&call.kind, error)),
        };
        outcome.map_err(|error| client.with_context(call, error))
    }

    /// Returns the snapshot's version once it is whole. The initial events carry no usable one.
    fn stage(&self, event: WatchEvent, staged: &mut Vec<Arc<Record>>) -> Result<Option<String>> {
        match event {
            WatchEvent::Stored(object) => staged.push(record_of(
                WireObject::parse(object)?,
                &*self.sink,
                &self.origin,
            )),
            WatchEvent::Deleted(object) => {
                let path = WireObject::parse(object)?.path;
                staged.retain(|record| record.path() != path);
            }
            WatchEvent::Bookmark {
                version,
                ends_initial_events: true,
            } => return Ok(Some(version)),
            WatchEvent::Bookmark { .. } | WatchEvent::Error(_) => {}
        }
        Ok(None)
    }

    fn apply(&mut self, event: WatchEvent) -> Result<()> {
        match event {
            WatchEvent::Stored(object) => {
                let object = WireObject::parse(object)?;
                if self.admit(Some(&object.path), &object.version) {
                    self.sink.store(
                        object.into_deferred_record(&self.origin),
                        self.state.cursor(),
                    );
                }
            }
            WatchEvent::Deleted(object) => {
                let object = WireObject::parse(object)?;
                if self.admit(Some(&object.path), &object.version) {
                    self.sink.remove(&object.path, self.state.cursor());
                }
            }
            WatchEvent::Bookmark { version, .. } => {
                self.admit(None, &version);
                self.sink.advance(self.state.cursor());
            }
            WatchEvent::Error(_) => {}
        }
        Ok(())
    }

    /// Returns whether the event is to be applied.
    fn admit(&mut self, path: Option<&str>, version: &str) -> bool {
        if self.checks.is_on_probation() {
            self.checks.handle_event(path, version);
            return false;
        }
        let is_new = self.state.handle_event(version);
        if is_new {
            self.checks.handle_event(path, version);
        } else if path.is_some() {
            self.checks.handle_event_from_the_past(Instant::now());
        }
        is_new
    }

    /// Takes a check one step further. Returns whether the open watch must end.
    fn advance_check(&mut self, answer: Option<Result<Findings>>) -> bool {
        let now = Instant::now();
        self.comparison = None;
        match answer {
            Some(Ok(findings)) => self.checks.handle_findings(findings, now),
            Some(Err(error)) => {
                tracing::debug!("could not check a cache: {error}");
                let has_lasted = self.checks.handle_failure(error.details().retry_after, now);
                if has_lasted && !std::mem::replace(&mut self.is_unchecked, true) {
                    self.sink.mismatched(Some(Error::caused_by(
                        error.cause(),
                        "its cache cannot be checked against the server",
                        error,
                    )));
                }
            }
            None if self.checks.is_under_way() => {}
            None => self.start_check(),
        }
        let was_on_probation = self.checks.is_on_probation();
        match self.checks.judge(self.state.cursor(), now) {
            // The next watch brings the events that this one did not apply.
            Some(Verdict::Right) => {
                if std::mem::take(&mut self.is_unchecked) || was_on_probation {
                    self.sink.mismatched(None);
                }
                return was_on_probation;
            }
            None => return false,
            Some(Verdict::Wrong {
                again,
                relist_after,
            }) => {
                let error = Error::new(Cause::Unavailable, if again { STILL_WRONG } else { WRONG });
                self.sink.mismatched(Some(
                    self.client.with_context(&self.call(Verb::Watch), error),
                ));
                self.state.relist_after(relist_after, now);
            }
        }
        true
    }

    fn start_check(&mut self) {
        let objects = self.sink.object_count();
        let (extent, to_get) = self.checks.start(
            &self.origin.scope,
            objects,
            self.state.cursor(),
            Instant::now(),
        );
        // The many small checks of a fleet at rest must not hold up its real lists.
        let is_large = matches!(extent, Extent::Everything) && objects > MAX_COMPARED_AT_REST;
        let turn = if is_large {
            self.turn.another()
        } else {
            ListPermit::default()
        };
        let (client, origin, sink) = (self.client.clone(), self.origin.clone(), self.sink.clone());
        self.comparison = Some(
            Comparison {
                client,
                origin,
                sink,
                turn,
                extent,
                to_get,
            }
            .run()
            .boxed(),
        );
    }

    fn note_break(&mut self) {
        self.comparison = None;
        self.checks.handle_break(Instant::now());
    }

    async fn fail(&mut self, step: Step, mut error: Error) {
        self.note_break();
        if step == Step::Watch && error.code() == Some(405) {
            let period = POLL_PERIOD.min(self.client.tuning.check_interval);
            self.state.relist_after(
                stretch(period, 0.25, &mut self.client.env.random()),
                Instant::now(),
            );
            return self.sink.polling();
        }
        if !self.is_absent {
            let verb = if matches!(step, Step::Stream | Step::Watch) {
                Verb::Watch
            } else {
                Verb::List
            };
            let call = self.call(verb);
            error = self.client.confirm_not_served(&call, error).await;
        }
        self.is_absent = error.cause() == Cause::NotServed;
        let notable = self.state.handle_failure(&error, Instant::now());
        if self.is_absent && self.sink.is_synced() {
            return self.sink.kind_gone(error);
        }
        self.sink.interrupted(notable.then_some(error));
    }
}

/// Reuses what the sink already has, so that a relist does not hold two copies of the cache.
fn record_of(object: WireObject, sink: &impl Sink, origin: &Arc<Origin>) -> Arc<Record> {
    let stored = sink
        .current(&object.path)
        .filter(|record| object.is_stored_as(record));
    stored.unwrap_or_else(|| {
        let record = object.into_record(origin);
        sink.stage(&record);
        record
    })
}
