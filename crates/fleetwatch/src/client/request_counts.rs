//! What a client has sent, for the metrics.

use http::{Method, Request, Response, StatusCode};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Client, body::ResponseBody, call_state::CallState, credentials::Login, transport::Transport,
};
use crate::{Result, types::permission_log::Need, util::histogram::Histogram};

/// client-go's.
const LATENCY_BOUNDS: &[f64] = &[
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0,
];

#[derive(Clone, Default)]
pub(crate) struct Requests {
    /// A request that got no answer has no status.
    pub counts: Vec<((Method, Option<StatusCode>), u64)>,
    /// Kept for the home cluster alone: in a fleet these would outnumber all other series.
    pub latencies: Vec<(Method, Histogram)>,
}

impl Client {
    pub(super) async fn send(
        &self,
        transport: &Transport,
        login: &Login,
        request: Request<Body>,
        call_state: &CallState<'_>,
    ) -> Result<Response<ResponseBody>> {
        let began = self.cluster.is_home().then(Instant::now);
        let mut sent = Sent {
            requests: &self.requests,
            method: request.method().clone(),
            began,
            status: None,
        };
        let logged = self
            .env
            .rights
            .as_ref()
            .and_then(|log| Some((log, Box::new(Need::of(&request)?))));
        let response = transport.send(login, request, call_state).await?;
        sent.status = Some(response.status());
        if let Some((log, need)) = logged {
            log.note(self.cluster.is_home(), &need, response.status());
        }
        Ok(response)
    }

    pub fn requests(&self) -> Requests {
        self.requests.lock().clone()
    }

    /// The server's host and port, without the rest of its URL, which may hold a password.
    pub fn host(&self) -> String {
        let login = self.login();
        let url = &login.settings.config.cluster_url;
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        format!("{}{port}", url.host().unwrap_or_default())
    }
}

/// Counts when it is dropped, so that a request which is given up at its deadline counts too.
struct Sent<'a> {
    requests: &'a Mutex<Requests>,
    method: Method,
    began: Option<Instant>,
    status: Option<StatusCode>,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        let mut requests = self.requests.lock();
        *entry(
            &mut requests.counts,
            (self.method.clone(), self.status),
            || 0,
        ) += 1;
        if let Some(began) = self.began {
            entry(&mut requests.latencies, self.method.clone(), || {
                Histogram::new(LATENCY_BOUNDS)
            })
            .observe(began.elapsed());
        }
    }
}

/// A handful of entries take less room in a list than in a map.
fn entry<K: PartialEq, V>(entries: &mut Vec<(K, V)>, key: K, new: impl FnOnce() -> V) -> &mut V {
    let position = entries
        .iter()
        .position(|(other, _)| *other == key)
        .unwrap_or_else(|| {
            entries.push((key, new()));
            entries.len() - 1
        });
    &mut entries[position].1
}
