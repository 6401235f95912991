//! Listing a scope, page by page, at the server's current version.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};

use super::{framing::ListFramer, limit::ListPermit};
use crate::{
    Cause, Kind, Result,
    client::{ApiRequest, BodyReader, Client, Verb, timeout_error},
    object::{Scope, WireObject},
    protobuf,
    util::backoff::{Backoff, stretch},
    wire::frame::PageEnd,
};

const PAGE_SIZE: &str = "500";

pub(crate) type OnObject<'a> = &'a mut (dyn FnMut(WireObject) + Send);

/// Lists a scope outside any informer. Returns the list's version.
pub(crate) async fn list_once(
    client: &Client,
    kind: &Kind,
    scope: &Scope,
    on_object: OnObject<'_>,
) -> Result<String> {
    let call = ApiRequest::over(Verb::List, kind, scope);
    let mut lister = Lister {
        client,
        turn: &mut ListPermit::default(),
        is_one_off: true,
    };
    match Box::pin(lister.all_pages(&call, true, on_object)).await {
        Ok(version) => Ok(version),
        Err(error) => Err(client.confirm_not_served(&call, error).await),
    }
}

pub(super) struct Lister<'a> {
    client: &'a Client,
    turn: &'a mut ListPermit,
    /// No informer will start it again.
    is_one_off: bool,
}

impl<'a> Lister<'a> {
    pub fn new(client: &'a Client, turn: &'a mut ListPermit) -> Self {
        Self {
            client,
            turn,
            is_one_off: false,
        }
    }

    /// No resource version is sent: any that is lets a lagging replica answer from the past.
    pub async fn all_pages(
        &mut self,
        list: &ApiRequest,
        paged: bool,
        on_object: OnObject<'_>,
    ) -> Result<String> {
        let first = list
            .clone()
            .param("limit", if paged { PAGE_SIZE } else { "" });
        let mut token = String::new();
        loop {
            let end = self
                .page(
                    &first.clone().param("continue", &token),
                    token.is_empty(),
                    on_object,
                )
                .await?;
            // Only the token tells the end: under a selector, a page can be short or empty.
            match end.next_page.filter(|token| !token.is_empty()) {
                Some(next) => token = next,
                None => return Ok(end.resource_version),
            }
        }
    }

    pub async fn page(
        &mut self,
        call: &ApiRequest,
        first: bool,
        on_object: OnObject<'_>,
    ) -> Result<PageEnd> {
        let mut body = self.open(call, first).await?;
        if first {
            self.turn.before_first_body().await;
        }
        let mut on_item = |item: &[u8]| WireObject::parse(item).map(&mut *on_object);
        let is_protobuf = body.is_protobuf;
        let read = async {
            if is_protobuf {
                let mut framer = protobuf::ListFramer::default();
                while let Some(chunk) = self.chunk(&mut body).await? {
                    framer
                        .push(&chunk, &mut on_item)
                        .map_err(|error| self.client.distrust_protobuf(&call.kind, error))?;
                }
                return framer.finish();
            }
            let mut framer = ListFramer::default();
            while let Some(chunk) = self.chunk(&mut body).await? {
                framer.push(&chunk, &mut on_item)?;
            }
            framer.finish(&mut on_item)
        };
        read.await
            .map_err(|error| self.client.with_context(call, error))
    }

    /// Asks again for a page that is turned away, so that the earlier pages are not lost. An informer's first
    /// page is left to the informer, which reports the trouble meanwhile.
    async fn open(&mut self, call: &ApiRequest, first: bool) -> Result<BodyReader> {
        let deadline = Instant::now() + self.client.tuning.request_timeout;
        let (mut failures, mut random) = (0, self.client.env.random());
        loop {
            let error = match self.turn.wait_for(self.client.open(call)).await {
                Err(error) if error.cause() == Cause::Unavailable => error,
                outcome => return outcome,
            };
            failures += 1;
            let retry_after = error.details().retry_after;
            let asked = stretch(retry_after.unwrap_or_default(), 0.25, &mut random);
            let wait = Backoff::RECONNECT.delay(failures, &mut random).max(asked);
            let may_retry = !first || (self.is_one_off && retry_after.is_some());
            if !may_retry || Instant::now() + wait >= deadline {
                return Err(error);
            }
            self.turn.wait_for(sleep(wait)).await;
        }
    }

    async fn chunk(&mut self, body: &mut BodyReader) -> Result<Option<Bytes>> {
        self.chunk_within(self.client.tuning.request_timeout, body)
            .await
    }

    pub async fn chunk_within(
        &mut self,
        max_wait: Duration,
        body: &mut BodyReader,
    ) -> Result<Option<Bytes>> {
        yield_if_busy().await;
        self.turn
            .wait_for(timeout(max_wait, body.chunk()))
            .await
            .unwrap_or_else(|_| Err(timeout_error(max_wait)))
    }
}

/// A flooding body is always ready, so its reader has to step aside by itself.
pub(super) async fn yield_if_busy() {
    // An eighth of tokio's budget for one turn of a task.
    for _ in 0..16 {
        tokio::task::coop::consume_budget().await;
    }
}
