//! A `tower::Service` in place of the network.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use super::{
    body::{ResponseBody, broken},
    call_state::CallState,
};
use crate::{BoxError, Cause, Error, Result};

#[derive(Clone)]
pub(crate) struct ApiService(BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>);

impl ApiService {
    pub fn new<S, B>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let boxed =
            |response: Response<B>| response.map(|body| body.map_err(Into::into).boxed_unsync());
        Self(BoxCloneSyncService::new(
            service.map_response(boxed).map_err(Into::into),
        ))
    }

    pub(super) async fn send(
        &self,
        request: Request<Body>,
        call_state: &CallState<'_>,
    ) -> Result<Response<ResponseBody>> {
        let ready = self.0.clone().ready_oneshot().await;
        let mut service =
            ready.map_err(|error| Error::caused_by(Cause::Unreachable, "cannot connect", error))?;
        // Nothing may wait between this check and the call.
        call_state.begin_sending()?;
        service.call(request).await.map_err(broken)
    }
}
