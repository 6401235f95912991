//! The demo's chapter on spot termination. It plays the kubelet, and a metadata service on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use clap::{Args, Command, FromArgMatches};
use fleetwatch::BoxError;
use fleetwatch_termination::{Options, install, install_handler};
use fleetwatch_testenv::NodeTemplate;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::{narrator, stage::Stage};

const NAMESPACE: &str = "spot-termination";
const NODE: &str = "spot-1";
const DAEMON_SET: &str = "machine-api-termination-handler";

pub async fn chapter(stage: &Stage) -> Result<(), BoxError> {
    narrator::chapter(
        "Spot termination",
        "An operator keeps a handler on each spot node, and the handler drains its node when the cloud\n\
         is about to take the machine. A small local server stands in for the cloud.",
    );
    stage
        .plane
        .create(
            "/api/v1/namespaces",
            json!({"metadata": {"name": NAMESPACE}}),
        )
        .await;
    keep_the_handler_deployed(stage).await?;
    drain_on_notice(stage).await?;

    stage.suggest(format!(
        "kubectl delete daemonset {DAEMON_SET} --namespace {NAMESPACE}"
    ));
    stage.suggest(format!("kubectl uncordon {NODE}"));
    Ok(())
}

async fn keep_the_handler_deployed(stage: &Stage) -> Result<(), BoxError> {
    let plane = &stage.plane;
    let flags = options(&["--platform=GCP", "--image=example.com/fleetwatch:demo"])?;
    stage
        .start(install(stage.manager(NAMESPACE), flags)?)
        .await?;

    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{DAEMON_SET}");
    let disable = async || {
        let pod = json!({"nodeSelector": {"no-such-label": "true"}});
        plane
            .patch(&path, json!({"spec": {"template": {"spec": pod}}}))
            .await;
    };
    let enabled = async || {
        let selector = plane.get(&path).await["spec"]["template"]["spec"]["nodeSelector"].take();
        (
            selector["no-such-label"].is_null(),
            format!("the DaemonSet's node selector is {selector}"),
        )
    };
    stage
        .step(
            "Someone keeps the handler off every node, by adding to its node selector",
            disable,
            enabled,
        )
        .await
}

async fn drain_on_notice(stage: &Stage) -> Result<(), BoxError> {
    let plane = &stage.plane;
    plane
        .kubelet()
        .register_node(NodeTemplate::new(NODE).label("cloud.google.com/gke-spot", "true"))
        .await;
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    let spec =
        json!({"nodeName": NODE, "containers": [{"name": "main", "image": "example.com/batch:1"}]});
    plane
        .create(
            &pods,
            json!({"metadata": {"name": "batch-job"}, "spec": spec}),
        )
        .await;

    let (listener, preempted) = (
        TcpListener::bind("127.0.0.1:0").await?,
        Arc::<AtomicBool>::default(),
    );
    let flags = options(&[
        "--platform=GCP",
        &format!("--node-name={NODE}"),
        &format!("--metadata-url=http://{}", listener.local_addr()?),
        "--poll-interval-seconds=0.2",
        "--drain",
    ])?;
    let answer = preempted.clone();
    let manager = stage
        .manager(NAMESPACE)
        .task("the metadata service", |_| serve_metadata(listener, answer));
    stage.start(install_handler(manager, flags)?).await?;

    let drained = async || {
        let node = plane.get(&format!("/api/v1/nodes/{NODE}")).await;
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let marked = conditions.any(|it| it["type"] == "Terminating" && it["status"] == "True");
        let cordoned = node["spec"]["unschedulable"] == true;
        let is_staying = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null();
        let staying = plane.list(&pods).await.iter().filter(is_staying).count();
        let found = format!(
            "{NODE} has Terminating={marked}, unschedulable={cordoned} and {staying} pods to evict"
        );
        (marked && cordoned && staying == 0, found)
    };
    let title = format!("The cloud gives notice that it will take {NODE}");
    stage
        .step(&title, async || preempted.store(true, Relaxed), drained)
        .await
}

fn options(flags: &[&str]) -> Result<Options, clap::Error> {
    let command = Options::augment_args(Command::new("demo").no_binary_name(true));
    Options::from_arg_matches(&command.try_get_matches_from(flags)?)
}

/// Answers every request as Compute Engine answers one for `instance/preempted`.
async fn serve_metadata(listener: TcpListener, preempted: Arc<AtomicBool>) -> std::io::Result<()> {
    async fn answer(stream: TcpStream, body: &str) -> std::io::Result<()> {
        let mut stream = BufReader::new(stream);
        while stream.read_line(&mut String::new()).await? > "\r\n".len() {}
        let reply = format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(reply.as_bytes()).await
    }
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(answer(
            stream,
            if preempted.load(Relaxed) {
                "TRUE"
            } else {
                "FALSE"
            },
        ));
    }
}
