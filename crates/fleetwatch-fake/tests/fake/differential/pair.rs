//! Runs one sequence on both servers.

use std::{collections::BTreeMap, time::Duration};

use fleetwatch_fake::{ApiServer, Snapshot};
use fleetwatch_testenv::{ControlPlane, eventually};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::client::ConfigExt;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tower::{BoxError, ServiceBuilder};

use super::{
    case::{Case, DOOMED, Mode, NAMESPACE, Step},
    compare::{Difference, compare},
    normalize::Normalizer,
    objects::{clean_up, set_up, state},
    side::{ABORTED, Server, Side, Stream, events_until},
    template::{Kind, plain_object},
};

/// What a sequence may ask for although it is not modelled.
const REFUSED: [&str; 3] = [
    "the schema keyword \"unknown\"",
    "creating a Service by a write to its status",
    "an apply to the scale of a custom resource",
];
const LAST: &str = "x-z";

pub struct Pair {
    pub real: Side,
    pub fake: Side,
    server: ApiServer,
    start: Snapshot,
    /// How many replies had each code, which shows how much of a run was valid.
    pub codes: BTreeMap<u16, usize>,
}

impl Pair {
    pub async fn new(cp: &ControlPlane) -> Self {
        let client = |token: &str| {
            let mut config = cp.config();
            config.auth_info.token = Some(token.to_owned().into());
            // kube's own client retries, and lets the kernel delay small packets.
            let mut tcp = HttpConnector::new();
            tcp.set_nodelay(true);
            tcp.enforce_http(false);
            let connector = config
                .rustls_https_connector_with_connector(tcp)
                .expect("TLS");
            let service = ServiceBuilder::new()
                .layer(config.base_uri_layer())
                .option_layer(config.auth_layer().expect("a token"))
                .map_err(BoxError::from);
            kube::Client::new(
                service.service(Client::builder(TokioExecutor::new()).build(connector)),
                NAMESPACE,
            )
        };
        let server = ApiServer::builder().garbage_collector(false).build();
        let mut real = Side::new(Server::Real(client(cp.token()), client(cp.token())));
        let token = set_up(&mut real).await;
        real.server = Server::Real(client(cp.token()), client(&token));
        let mut pair = Self {
            real,
            fake: Side::new(Server::Fake(server.clone(), String::new())),
            start: server.snapshot(),
            server: server.clone(),
            codes: BTreeMap::new(),
        };
        pair.use_fake(server).await;
        for kind in [
            "example.com/v1 Widget",
            "example.com/v1 Gadget",
            "example.com/v1 Blob",
            "example.com/v1 Formula",
        ]
        .map(Kind::named)
        {
            let watch = Step::new(
                "GET",
                kind.collection(NAMESPACE) + "?watch=true&resourceVersion=0",
                Value::Null,
            );
            eventually("a custom kind's cache", async || {
                (pair.real.open(&watch).await.status() == 200).then_some(())
            })
            .await;
        }
        pair
    }

    async fn use_fake(&mut self, server: ApiServer) {
        self.fake.server = Server::Fake(server.clone(), String::new());
        self.fake.server = Server::Fake(server.clone(), set_up(&mut self.fake).await);
        (self.start, self.server) = (server.snapshot(), server);
    }

    pub async fn start_controllers(&mut self, cp: &ControlPlane) {
        cp.start_controller_manager(["garbagecollector", "namespace", "pvc-protection"])
            .await
            .expect("the controllers");
        self.use_fake(ApiServer::new()).await;
        self.await_collector().await;
    }

    /// Once the collector has removed a new piece of garbage, it has seen what came before.
    async fn await_collector(&mut self) {
        let kind = Kind::named("v1 ConfigMap");
        let mut garbage = plain_object(kind, LAST);
        garbage["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent" }]);
        self.real
            .send(&Step::new("POST", kind.collection("default"), garbage))
            .await;
        let get = Step::new(
            "GET",
            format!("{}/{LAST}", kind.collection("default")),
            Value::Null,
        );
        eventually("the garbage collector", async || {
            (self.real.open(&get).await.status() == 404).then_some(())
        })
        .await;
    }

    pub async fn run(&mut self, case: &Case) -> Option<Difference> {
        self.server.restore(&self.start);
        self.real.known.clear();
        self.fake.known.clear();
        let difference = self.run_steps(case).await.err();
        clean_up(&mut self.real, case).await;
        difference
    }

    async fn run_steps(&mut self, case: &Case) -> Result<(), Difference> {
        let has_controllers = case.mode != Mode::Requests;
        let (mut of_real, mut of_fake) = (
            Normalizer::new(has_controllers),
            Normalizer::new(has_controllers),
        );
        let watches = if has_controllers {
            Vec::new()
        } else {
            self.open_watches(case).await
        };
        for (index, step) in case.steps.iter().enumerate() {
            let (real, fake) = (self.real.send(step).await, self.fake.send(step).await);
            let code = if fake.code == 501 { 501 } else { real.code };
            *self.codes.entry(code).or_default() += 1;
            if code == ABORTED {
                println!(
                    "the real server gave no reply to {} {} {}",
                    step.method, step.path, step.body
                );
            }
            let is_refused = REFUSED.iter().any(|it| {
                fake.body["message"]
                    .as_str()
                    .is_some_and(|message| message.ends_with(it))
            });
            let is_misfit_schema = real.code == 500
                && fake.code >= 400
                && real.body["message"]
                    .to_string()
                    .contains(".openAPIV3Schema");
            match (
                is_refused || is_misfit_schema || is_empty_map_refused(step, &real.body),
                real.code,
            ) {
                (true, 422) if fake.code < 400 => return Ok(()),
                // The two states may differ now.
                (_, ABORTED) | (true, ..400) => return Ok(()),
                (true, _) => continue,
                (false, _) => {}
            }
            compare(index, "reply", &of_real.reply(real), &of_fake.reply(fake))?;
            if has_controllers {
                self.await_same_state(case, index, &mut of_real, &mut of_fake)
                    .await?;
            }
        }
        let end = case.steps.len();
        if case.mode == Mode::Garbage {
            self.await_collector().await;
            self.await_same_state(case, end, &mut of_real, &mut of_fake)
                .await?;
        }
        for kind in case.kinds.iter().filter(|_| !has_controllers) {
            let last = Step::new("POST", kind.collection(NAMESPACE), plain_object(kind, LAST));
            let reply = self.real.send(&last).await;
            assert!([201, 409].contains(&reply.code), "{}", reply.body);
            self.fake.send(&last).await;
        }
        for (real, fake) in watches {
            let (real, fake) = (
                events_until(real, LAST).await,
                events_until(fake, LAST).await,
            );
            compare(end, "events", &of_real.events(real), &of_fake.events(fake))?;
        }
        Ok(())
    }

    /// For each kind, one watch of everything and at times one of the metadata under a selector.
    async fn open_watches(&mut self, case: &Case) -> Vec<(Stream, Stream)> {
        let mut watches = Vec::new();
        for collection in case.kinds.iter().map(|kind| kind.collection(NAMESPACE)) {
            let list = self
                .real
                .send(&Step::new(
                    "GET",
                    format!("{collection}?limit=1"),
                    Value::Null,
                ))
                .await
                .body;
            let versions = [
                list["metadata"]["resourceVersion"]
                    .as_str()
                    .expect("a version")
                    .to_owned(),
                self.server.revision().to_string(),
            ];
            for selector in
                ["", "tier%3Da"]
                    .into_iter()
                    .take(if case.watches_selector { 2 } else { 1 })
            {
                let [real, fake] = versions.each_ref().map(|version| Step {
                    wants_metadata: !selector.is_empty(),
                    ..Step::new("GET", format!("{collection}?watch=true&resourceVersion={version}&labelSelector={selector}"), Value::Null)
                });
                watches.push((
                    self.real.open(&real).await.into_body(),
                    self.fake.open(&fake).await.into_body(),
                ));
            }
        }
        watches
    }

    async fn await_same_state(
        &mut self,
        case: &Case,
        index: usize,
        of_real: &mut Normalizer,
        of_fake: &mut Normalizer,
    ) -> Result<(), Difference> {
        let patience = if case.namespace() == DOOMED { 20 } else { 3 };
        let (deadline, mut pace) = (
            Instant::now() + Duration::from_secs(patience),
            interval(Duration::from_millis(20)),
        );
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let fake = of_fake.value(state(&mut self.fake, case).await);
        loop {
            pace.tick().await;
            let outcome = compare(
                index,
                "state",
                &of_real.value(state(&mut self.real, case).await),
                &fake,
            );
            if outcome.is_ok() || Instant::now() > deadline {
                return outcome;
            }
        }
    }
}

/// Go tells an empty map from an absent one when it checks that something immutable is unchanged.
fn is_empty_map_refused(step: &Step, real: &Value) -> bool {
    let is_emptied = |path| {
        let map = step.body.pointer(path).and_then(Value::as_object);
        map.is_some_and(|map| map.values().all(Value::is_null))
    };
    let says = |words| {
        real["message"]
            .as_str()
            .is_some_and(|it| it.contains(words))
    };
    says("when `immutable` is set") && (is_emptied("/data") || is_emptied("/binaryData"))
        || says("spec.resources[storage]") && is_emptied("/spec/resources/requests")
}
