//! The inspector: a read-only page and JSON API that say what the process watches, and why each key ran.

mod clusters;
mod decisions;
mod dependencies;
mod dependents;
mod fields;
mod history;
mod keys;
mod listing;
mod rbac;
mod site;

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

pub(crate) use self::history::History;
use self::{listing::Params, site::Refusal};
use crate::{
    context::runtime::Runtime, controller::registry::Controllers, lease::LeaseScope,
    server::Server, webhook::Decisions,
};

/// An answer may walk every key, so many open pages must not take the controllers' time.
const CONCURRENT_ANSWERS: usize = 2;
const DEADLINE: Duration = Duration::from_secs(20);

pub(crate) struct Inspector {
    runtime: Arc<Runtime>,
    controllers: Controllers,
    history: Arc<History>,
    /// Absent if the manager has no webhooks.
    decisions: Option<Decisions>,
    began: Instant,
    turns: Semaphore,
}

impl Inspector {
    pub fn new(
        runtime: Arc<Runtime>,
        controllers: Controllers,
        history: Arc<History>,
        decisions: Option<Decisions>,
    ) -> Self {
        let turns = Semaphore::new(CONCURRENT_ANSWERS);
        Self {
            runtime,
            controllers,
            history,
            decisions,
            began: Instant::now(),
            turns,
        }
    }

    pub async fn serve(self, server: Server) {
        let (address, inspector) = (server.address(), Arc::new(self));
        if !address.ip().is_loopback() {
            tracing::warn!(%address, "the inspector asks for no credentials, and is reachable from other hosts");
        }
        let answer = move |request| inspector.clone().answer(request);
        if let Err(error) = server.serve(answer, std::future::pending()).await {
            tracing::error!("cannot serve the inspector: {error}");
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        let (request, _) = request.into_parts();
        let answer = async {
            site::admit(&request)?;
            let Some(endpoint) = request.uri.path().strip_prefix("/api/") else {
                return site::file(request.uri.path());
            };
            let _turn = self.turns.acquire().await;
            self.api(
                endpoint,
                Params::parse(request.uri.query().unwrap_or_default()),
            )
            .await
        };
        let late = |_| {
            Err(Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("no answer within {DEADLINE:?}"),
            ))
        };
        timeout(DEADLINE, answer)
            .await
            .unwrap_or_else(late)
            .unwrap_or_else(Refusal::into_response)
    }

    async fn api(&self, endpoint: &str, params: Params) -> Result<Response<String>, Refusal> {
        let body = match endpoint {
            "overview" => self.overview().await,
            "members" => clusters::members(&self.runtime, params)?,
            "informers" => clusters::informers(&self.runtime, params)?,
            "informer" => {
                dependents::informer(&self.runtime, &self.controllers.all(), params).await?
            }
            "keys" => keys::list(&self.controllers.all(), params).await?,
            "key" => keys::one(&self.controllers.all(), &self.history, params).await?,
            "runs" => self.history.list(params)?,
            "decisions" => decisions::list(self.decisions.as_ref(), params)?,
            "rbac" => {
                return Ok(site::respond(
                    "text/plain; charset=utf-8",
                    rbac::yaml(&self.runtime, &self.controllers.all()),
                ));
            }
            _ => {
                let known =
                    "overview, members, informers, informer, keys, key, runs, decisions and rbac";
                return Err(Refusal(
                    StatusCode::NOT_FOUND,
                    format!("the API has {known}"),
                ));
            }
        };
        Ok(site::respond(site::JSON, body.to_string()))
    }

    async fn overview(&self) -> Value {
        let (members, informers) = clusters::totals(&self.runtime);
        let leases = &self.runtime.leases;
        let replica = leases.lease_name.as_ref().map(|lease| {
            let follower = if leases.is_sharded() {
                "shard"
            } else {
                "standby"
            };
            let role = if leases.term(&LeaseScope::Leader).check().is_ok() {
                "leader"
            } else {
                follower
            };
            json!({"role": role, "sharded": leases.is_sharded(), "lease": lease})
        });
        json!({
            "name": self.runtime.name,
            "namespace": self.runtime.namespace,
            "version": env!("CARGO_PKG_VERSION"),
            "uptimeSeconds": self.began.elapsed().as_secs(),
            "replica": replica,
            "controllers": keys::queues(&self.controllers.all()).await,
            "hasWebhooks": self.decisions.is_some(),
            "members": members,
            "informers": informers,
            "history": self.history.totals(),
        })
    }
}

/// A key as the page names it, for a search.
fn key_in_words(key: &crate::Key) -> String {
    match (key.object(), key.cluster().as_str()) {
        (None, "") => "home cluster (home)".into(),
        (None, member) => format!("cluster {member}"),
        (Some(object), "") => format!("{object} (home)"),
        (Some(object), member) => format!("{object} in {member}"),
    }
}

/// At most `most` bytes of a text, and a mark if there was more.
fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(most)])
    }
}
