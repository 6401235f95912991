//! One request and its answer, with the credentials reloaded if they seem to be at fault.

use std::{error::Error as _, sync::Arc};

use futures::future::BoxFuture;
use http::{
    Request, Response,
    header::{RETRY_AFTER, WARNING},
};
use kube::client::Body;

use super::{
    ApiRequest, BodyReader, Client,
    body::ResponseBody,
    call_state::{CallState, Stage},
    credentials::{Login, Reload},
    dial::DialError,
    status_error,
    transport::Transport,
};
use crate::{Cause, Error, Result, protobuf};

/// What kube-apiserver and Rancher call a user whose credentials they do not know.
const NOBODIES: [&str; 2] = [
    r#"User "system:anonymous" "#,
    r#"User "system:unauthenticated" "#,
];

impl Client {
    /// The future's type is erased, or proving that a user's future is `Send` would pass the recursion limit.
    pub(super) fn exchange<'a>(
        &'a self,
        call: Option<&'a ApiRequest>,
        request: &'a (dyn Fn(&Login) -> Result<Request<Body>> + Sync),
        call_state: &'a CallState<'a>,
    ) -> BoxFuture<'a, Result<(u16, BodyReader)>> {
        let send = move |transport: Arc<Transport>, login: Arc<Login>| async move {
            self.wait_for_limit(call_state).await;
            self.accept(
                call,
                self.send(&transport, &login, request(&login)?, call_state)
                    .await?,
            )
            .await
        };
        Box::pin(self.with_credentials(call_state, send))
    }

    /// Sends a request of the raw client once. If it is refused, the next one gets reloaded credentials.
    pub(super) async fn send_raw(&self, request: Request<Body>) -> Result<Response<ResponseBody>> {
        let (transport, call_state) = (self.transport(), CallState::unfenced());
        self.wait_for_limit(&call_state).await;
        let login = transport.credentials.current().await?;
        let outcome = self.send(&transport, &login, request, &call_state).await;
        let reload = match &outcome {
            Ok(response) => (response.status() == 401).then_some(Reload::Everything),
            Err(error) => reload_after(error),
        };
        if let Some(reload) = reload {
            let _ = transport.credentials.reload(&login, reload).await;
        }
        outcome
    }

    /// Tries `work`, and once more if it failed without effect and a reload gives it a better chance.
    pub(super) async fn with_credentials<T, F: Future<Output = Result<T>>>(
        &self,
        call_state: &CallState<'_>,
        work: impl Fn(Arc<Transport>, Arc<Login>) -> F,
    ) -> Result<T> {
        let mut transport = self.transport();
        call_state.enter(Stage::AwaitingCredentials);
        let mut login = transport.credentials.current().await?;
        let mut is_first = true;
        loop {
            call_state.enter(Stage::Waiting);
            let error = match work(transport.clone(), login.clone()).await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let Some(reload) = reload_after(&error).filter(|_| is_first) else {
                return Err(error);
            };
            if error.may_have_committed() {
                transport.credentials.begin_reload(&login, reload);
                return Err(error);
            }
            let was_refused = reload == Reload::Everything;
            call_state.enter(if was_refused {
                Stage::AwaitingCredentials
            } else {
                Stage::Waiting
            });
            // Other credentials may have been adopted meanwhile.
            transport = self.transport();
            login = match transport.credentials.reload(&login, reload).await {
                Ok(Some(fresh))
                    if was_refused || !Arc::ptr_eq(&fresh.endpoint, &login.endpoint) =>
                {
                    fresh
                }
                Err(failure) if was_refused => {
                    return Err(Error::new(
                        Cause::Unauthorized,
                        format!("{error}, and {failure}"),
                    ));
                }
                _ => return Err(error),
            };
            is_first = false;
        }
    }

    async fn wait_for_limit(&self, call_state: &CallState<'_>) {
        if let Some(limit) = &self.limit {
            call_state.enter(Stage::AwaitingLimit);
            limit.wait().await;
            call_state.enter(Stage::Waiting);
        }
    }

    /// The body of a success, or the error that any other answer stands for.
    async fn accept(
        &self,
        call: Option<&ApiRequest>,
        response: Response<ResponseBody>,
    ) -> Result<(u16, BodyReader)> {
        if !call.is_some_and(|call| call.kind.is_secret()) {
            response
                .headers()
                .get_all(WARNING)
                .iter()
                .for_each(|warning| self.log_once(warning));
        }
        let status = response.status();
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let body = BodyReader::new(response);
        if status.is_success() {
            return Ok((status.as_u16(), body));
        }
        let is_protobuf = body.is_protobuf;
        let mut body = body.read_to_end().await.unwrap_or_default();
        if is_protobuf && !body.is_empty() {
            body = match (protobuf::to_json(&body), call) {
                (Err(error), Some(call)) if call.protobuf => {
                    return Err(self.distrust_protobuf(&call.kind, error));
                }
                (json, _) => json.unwrap_or_default(),
            };
        }
        let error = status_error(call, Some(status.as_u16()), retry_after, &body);
        if error.cause() == Cause::Forbidden
            && NOBODIES.iter().any(|user| error.to_string().contains(user))
        {
            let problem = "the server takes the credentials for anonymous (HTTP 403)";
            return Err(
                Error::new(Cause::Unauthorized, problem).with(|details| details.code = Some(403))
            );
        }
        Err(error)
    }
}

/// What may be out of date after this failure. A server that is merely down runs no plugin.
fn reload_after(error: &Error) -> Option<Reload> {
    let dial = error
        .source()
        .and_then(|source| source.downcast_ref::<DialError>());
    match error.cause() {
        Cause::Unauthorized => Some(Reload::Everything),
        Cause::Unreachable if dial.is_some_and(|dial| !dial.was_turned_away) => Some(Reload::Files),
        // With TLS 1.3 and HTTP/1.1, a refused certificate shows only when the first request breaks.
        Cause::Unreachable => Some(Reload::Certificate),
        _ => None,
    }
}
