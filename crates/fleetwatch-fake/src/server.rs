//! The public face of the server.

use std::{
    convert::Infallible,
    fmt,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Buf, BufMut, Bytes};
use http::{Request, Response};
use http_body_util::BodyExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Body,
    clock::{Clock, FIXED_START},
    cluster::Cluster,
    handlers::{BODY_LIMIT, failure},
    status::Status,
    store::Contents,
    webhooks::{Asking, Caller, Configuration, Round, WebhookReply},
};

/// An API server and its storage. Clones are the same server.
///
/// A request is handled at once, under one lock. So is the garbage collection that it causes, after the
/// reply is made.
#[derive(Clone)]
pub struct ApiServer {
    cluster: Arc<Mutex<Cluster>>,
}

/// The options of an [`ApiServer`].
#[derive(Clone)]
#[must_use]
pub struct ApiServerBuilder {
    seed: u64,
    garbage_collector: bool,
    admin_token: Option<String>,
    start: Timestamp,
}

/// All objects at one revision.
#[derive(Clone)]
pub struct Snapshot(Contents);

impl ApiServerBuilder {
    /// Decides the uids, generated names, addresses and tokens. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Whether to collect dependents, empty deleted namespaces and release unused claims, as
    /// kube-controller-manager does. The default is to do so.
    pub fn garbage_collector(mut self, enabled: bool) -> Self {
        self.garbage_collector = enabled;
        self
    }

    /// A bearer token of the administrator. A request without an `Authorization` header is the
    /// administrator's too, so whatever serves this on a port has to demand the header.
    pub fn admin_token(mut self, token: impl Into<String>) -> Self {
        self.admin_token = Some(token.into());
        self
    }

    /// The time of day when it is built. The default is the start of 2030.
    pub fn start_time(mut self, start: Timestamp) -> Self {
        self.start = start;
        self
    }

    /// Makes the server, with the four namespaces that every cluster has. It needs no runtime. To follow a
    /// paused clock, build it in that clock's runtime.
    pub fn build(self) -> ApiServer {
        let cluster = Cluster::new(
            Clock::new(self.start),
            self.seed,
            self.garbage_collector,
            self.admin_token,
        );
        ApiServer {
            cluster: Arc::new(Mutex::new(cluster)),
        }
    }
}

impl ApiServer {
    /// A server with the default options.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default options.
    pub fn builder() -> ApiServerBuilder {
        ApiServerBuilder {
            seed: 0,
            garbage_collector: true,
            admin_token: None,
            start: FIXED_START,
        }
    }

    /// Answers a request, whose URI may be absolute or only a path. Only the body of a watch waits, so a
    /// request that an admission webhook has to see is refused: use [`respond`](Self::respond).
    pub fn handle(&self, request: Request<Bytes>) -> Response<Body> {
        self.cluster
            .lock()
            .handle(&request, &mut Asking::CannotWait)
    }

    /// Like [`handle`](Self::handle), and waits for the admission webhooks.
    pub async fn respond(&self, request: Request<Bytes>) -> Response<Body> {
        let (mut asking, mut seed) = (Asking::Round(Round::default()), None);
        loop {
            let response = {
                let mut cluster = self.cluster.lock();
                if cluster.webhooks.is_empty() {
                    return cluster.handle(&request, &mut asking);
                }
                // Each attempt has to give the object the name and the uid that the webhooks were shown.
                let own =
                    fastrand::Rng::with_seed(*seed.get_or_insert_with(|| cluster.random.u64(..)));
                let shared = std::mem::replace(&mut cluster.random, own);
                let response = cluster.handle(&request, &mut asking);
                cluster.random = shared;
                response
            };
            let Asking::Round(round) = &mut asking else {
                return response;
            };
            if !round.ask().await {
                return response;
            }
        }
    }

    /// Has the webhooks of a mutating or a validating configuration see the writes of whole objects, in place of those of an
    /// earlier one of that name. `call` stands for the network: it gets a webhook's `clientConfig` and an AdmissionReview.
    pub fn call_webhooks(
        &self,
        configuration: &Value,
        call: impl Fn(&Value, Value) -> WebhookReply + Send + Sync + 'static,
    ) {
        let name = configuration["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let (webhooks, caller): (_, Caller) = (configuration["webhooks"].clone(), Arc::new(call));
        let is_mutating = configuration["kind"] == "MutatingWebhookConfiguration";
        self.cluster
            .lock()
            .webhooks
            .insert((is_mutating, name), Configuration { webhooks, caller });
    }

    /// Has `convert` stand for the conversion webhook of the CRD with this name. It gets an object and the `apiVersion` that is
    /// wanted, and must not call the server.
    pub fn convert_with(
        &self,
        crd: &str,
        convert: impl Fn(Value, &str) -> Result<Value, String> + Send + Sync + 'static,
    ) {
        self.cluster
            .lock()
            .converters
            .insert(crd, Arc::new(convert));
    }

    /// The version of the latest write.
    pub fn revision(&self) -> u64 {
        self.cluster.lock().store.revision()
    }

    /// Copies the objects, for [`ApiServer::restore`].
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.cluster.lock().store.contents())
    }

    /// Goes back to a snapshot, as a restore of etcd does: watches end, the history is gone, and the
    /// versions after the snapshot's are used again.
    pub fn restore(&self, snapshot: &Snapshot) {
        self.cluster.lock().restore(&snapshot.0);
    }

    /// Drops the history, so that a watch, a list or a page of an older version gets 410. Open watches go on.
    pub fn compact(&self) {
        self.cluster.lock().store.compact();
    }

    /// Ends the open watches. A real server also loses the history that they would resume from; for that,
    /// call [`ApiServer::compact`] too.
    pub fn restart(&self) {
        self.cluster.lock().store.end_all_watches();
    }

    /// The distinct messages with which it has refused what it does not model, up to a hundred. A
    /// controller may retry such a request in silence, so a test does well to look here.
    pub fn refusals(&self) -> Vec<String> {
        self.cluster.lock().refusals.clone()
    }
}

impl Default for ApiServer {
    fn default() -> Self {
        Self::new()
    }
}

impl<B: http_body::Body + Send + 'static> tower::Service<Request<B>> for ApiServer {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let server = self.clone();
        let (head, body) = request.into_parts();
        Box::pin(async move {
            Ok(match read(body).await {
                Some(body) => server.respond(Request::from_parts(head, body)).await,
                None => failure(&Status::bad_request("the request's body could not be read")),
            })
        })
    }
}

/// Stops once the body is too large.
async fn read(body: impl http_body::Body) -> Option<Bytes> {
    let (mut body, mut bytes) = (pin!(body), Vec::new());
    while bytes.len() <= BODY_LIMIT {
        let Some(frame) = body.frame().await else {
            break;
        };
        if let Ok(data) = frame.ok()?.into_data() {
            bytes.put(data.take(BODY_LIMIT + 1));
        }
    }
    Some(bytes.into())
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServer")
            .field("revision", &self.revision())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for ApiServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServerBuilder")
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("revision", &self.0.revision)
            .finish_non_exhaustive()
    }
}
