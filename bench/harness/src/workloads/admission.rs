//! The same mutator and validator in each contender. The harness sends them reviews as an API server does.

use std::{cell::RefCell, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use bench_common::App;
use fleetwatch_testenv::{ControlPlane, eventually_within};
use http::{Request, header};
use k8s_openapi::ByteString;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{micros_each, millis_since, paced};
use crate::{
    Options,
    api::{Api, items, text},
    certificate::Certificate,
    contender::Contender,
    daemon::free_address,
    generate,
    results::{Sheet, percentile},
};

/// kube-runtime has no webhook server, and no tuning of controller-runtime's cache touches its own.
const CONTENDERS: [Contender; 2] = [Contender::Fleetwatch, Contender::ControllerRuntime];
const APPS: usize = 100;
const PER_SECOND: u32 = 500;
/// Opens the connections, and lets the heaps reach their size.
const WARM_UP: usize = 500;
const MUTATE: &str = "/mutate/app-defaults";
const VALIDATE: &str = "/validate/app-rules";

/// A review, and what must come of it.
struct Case {
    path: &'static str,
    review: Value,
    body: Vec<u8>,
    /// The object after the patch, or the field that is refused.
    outcome: Result<Value, &'static str>,
}

pub async fn run(options: &Options, reviews: usize) -> Result<Sheet> {
    let plane = ControlPlane::builder().system_masters().start().await?;
    let (cases, certificate) = (cases(&plane).await?, Certificate::new("localhost")?);
    let bytes = cases.iter().map(|case| case.body.len()).sum::<usize>() / cases.len();
    let mut sheet = Sheet::new(format!(
        "{reviews} admission reviews of {:.1} KB at {PER_SECOND} a second; half mutate and half validate",
        bytes as f64 / 1e3
    ))?;
    for contender in CONTENDERS {
        if !options.contenders_or(&CONTENDERS).contains(&contender) {
            continue;
        }
        let (address, folder) = (free_address()?, certificate.folder().to_string_lossy());
        let workload = ["admission", &address.to_string(), &folder];
        let mut process = contender
            .start(options, &plane.kubeconfig_path(), &workload)
            .await?;
        let client = client(address, &certificate)?;
        let answers = async || send(&client, &cases, 1).await;
        eventually_within(Duration::from_secs(60), "the webhook server", answers).await;
        send(&client, &cases, WARM_UP).await?;

        let before = process.usage.cpu()?;
        let answers = send(&client, &cases, reviews).await?;
        let cpu = process.usage.cpu()? - before;
        let mut latencies = Vec::new();
        for (case, answer, latency) in answers {
            case.verify(&answer)
                .with_context(|| format!("{contender} answered {answer}"))?;
            latencies.push(latency);
        }
        sheet.record(contender, "CPU per review, µs", micros_each(cpu, reviews))?;
        sheet.record(
            contender,
            "A review at p50, ms",
            percentile(&mut latencies, 50),
        )?;
        sheet.record(
            contender,
            "A review at p99, ms",
            percentile(&mut latencies, 99),
        )?;
        sheet.record(contender, "Peak RSS, MiB", process.usage.peak_rss_mib()?)?;
    }
    Ok(sheet)
}

/// It speaks HTTP/1.1 and keeps its connections, as an API server does with a Service.
fn client(address: SocketAddr, certificate: &Certificate) -> Result<kube::Client> {
    let mut config = kube::Config::new(format!("https://{address}").parse()?);
    config.root_cert = Some(vec![certificate.der.clone()]);
    Ok(config.try_into()?)
}

/// Returns each answer with its case and its milliseconds.
async fn send<'a>(
    client: &kube::Client,
    cases: &'a [Case],
    count: usize,
) -> Result<Vec<(&'a Case, String, f64)>> {
    let answers = RefCell::new(Vec::new());
    paced(count, PER_SECOND, async |number| {
        let case = &cases[number % cases.len()];
        let request = Request::post(case.path).header(header::CONTENT_TYPE, "application/json");
        let (request, began) = (request.body(case.body.clone())?, Instant::now());
        let answer = client.request_text(request).await?;
        answers
            .borrow_mut()
            .push((case, answer, millis_since(began)));
        Ok(())
    })
    .await?;
    Ok(answers.into_inner())
}

/// Two reviews of an update to each App, as a real server stores it. A fifth of the updates are invalid.
async fn cases(plane: &ControlPlane) -> Result<Vec<Case>> {
    let api = Api::of(plane);
    plane.install_crds([App::crd()]).await;
    api.create_all(generate::namespaces()).await?;
    api.create_all(generate::apps(APPS, true)).await?;
    let (mut stored, mut cases) = (
        api.get("/apis/bench.example.com/v1/apps").await?,
        Vec::new(),
    );
    for (number, old) in items(&mut stored).into_iter().enumerate() {
        let (field, value, refused) = match number % 10 {
            0 => ("replicas", json!(101), Some("spec.replicas")),
            1 => ("port", json!(80), Some("spec.port")),
            _ => (
                "image",
                json!(format!("{}-next", text(&old["spec"]["image"]))),
                None,
            ),
        };
        let mut new = old.clone();
        new["spec"][field] = value;
        let mut defaulted = new.clone();
        defaulted["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "bench".into();
        defaulted["spec"]["replicas"] = json!(new["spec"]["replicas"].as_i64().max(Some(2)));
        for (path, outcome) in [
            (MUTATE, Ok(defaulted)),
            (VALIDATE, refused.map_or(Ok(new.clone()), Err)),
        ] {
            let review = review(cases.len(), &old, &new);
            let body = review.to_string().into();
            cases.push(Case {
                path,
                review,
                body,
                outcome,
            });
        }
    }
    Ok(cases)
}

fn review(number: usize, old: &Value, new: &Value) -> Value {
    let kind = json!({"group": "bench.example.com", "version": "v1", "kind": "App"});
    let resource = json!({"group": "bench.example.com", "version": "v1", "resource": "apps"});
    let request = json!({
        "uid": format!("00000000-0000-4000-8000-{number:012}"),
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": new["metadata"]["name"],
        "namespace": new["metadata"]["namespace"],
        "operation": "UPDATE",
        "userInfo": {"username": "deployer", "groups": ["system:authenticated"]},
        "object": new,
        "oldObject": old,
        "dryRun": false,
        "options": {"kind": "UpdateOptions", "apiVersion": "meta.k8s.io/v1"},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

impl Case {
    fn verify(&self, answer: &str) -> Result<()> {
        let (request, response) = (
            &self.review["request"],
            &serde_json::from_str::<Value>(answer)?["response"],
        );
        ensure!(
            response["uid"] == request["uid"],
            "it is for another review"
        );
        ensure!(
            response["allowed"] == self.outcome.is_ok(),
            "the verdict is wrong"
        );
        match &self.outcome {
            Err(field) => ensure!(
                text(&response["status"]["message"]).contains(field),
                "it does not name {field}"
            ),
            Ok(wanted) => {
                let mut object = request["object"].clone();
                if let Some(patch) =
                    serde_json::from_value::<Option<ByteString>>(response["patch"].clone())?
                {
                    json_patch::patch(
                        &mut object,
                        &serde_json::from_slice::<json_patch::Patch>(&patch.0)?,
                    )?;
                }
                ensure!(object == *wanted, "the patch gives {object}");
            }
        }
        Ok(())
    }
}
