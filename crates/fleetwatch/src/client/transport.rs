//! One set of credentials on one pool of connections.

use std::sync::Arc;

use http::{
    HeaderValue, Request, Response,
    header::{AUTHORIZATION, USER_AGENT},
};
use kube::client::Body;
use parking_lot::Mutex;

use super::{
    body::ResponseBody,
    call_state::CallState,
    credentials::{Credentials, Login},
    dial::Dialer,
    pool::Pool,
};
use crate::{Result, Tuning};

pub(super) struct Transport {
    pub credentials: Arc<Credentials>,
    pub user_agent: HeaderValue,
    pool: Mutex<Arc<Pool>>,
    tuning: Arc<Tuning>,
}

impl Transport {
    pub fn new(
        credentials: Arc<Credentials>,
        user_agent: HeaderValue,
        tuning: Arc<Tuning>,
    ) -> Self {
        let pool = Pool::new(Dialer::new(credentials.latest().endpoint.clone(), &tuning));
        Self {
            credentials,
            user_agent,
            pool: Mutex::new(pool),
            tuning,
        }
    }

    /// A new token keeps the connections. A new certificate, authority or proxy needs new ones.
    fn pool(&self) -> Arc<Pool> {
        let mut pool = self.pool.lock();
        let endpoint = &self.credentials.latest().endpoint;
        if !Arc::ptr_eq(&pool.dialer.endpoint, endpoint) {
            *pool = Pool::new(Dialer::new(endpoint.clone(), &self.tuning));
        }
        pool.clone()
    }

    /// Makes sure that a connection is open. A service needs none.
    pub async fn connect(&self) -> Result<()> {
        if self.credentials.latest().service.is_some() {
            return Ok(());
        }
        self.pool().connect().await
    }

    pub async fn send(
        &self,
        login: &Login,
        mut request: Request<Body>,
        call_state: &CallState<'_>,
    ) -> Result<Response<ResponseBody>> {
        let headers = request.headers_mut();
        headers.remove(AUTHORIZATION);
        for (name, value) in &login.headers {
            headers.append(name, value.clone());
        }
        headers
            .entry(USER_AGENT)
            .or_insert_with(|| self.user_agent.clone());
        if let Some(service) = &login.service {
            return service.send(request, call_state).await;
        }
        self.pool().send(request, call_state).await
    }
}
