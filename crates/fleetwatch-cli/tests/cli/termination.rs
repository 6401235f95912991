//! `fleetwatch run termination termination-handler`.

use fleetwatch_testenv::{ControlPlane, eventually};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::process::{Process, fleetwatch};

#[tokio::test]
async fn the_operator_and_the_handler_share_one_platform_flag() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("termination").await;
    plane.kubelet().register_node("spot").await;
    let metadata = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut command = fleetwatch(&[
        "run",
        "termination",
        "termination-handler",
        "--platform=GCP",
    ]);
    command.args([
        "--image=example.com/fleetwatch:1",
        "--node-name=spot",
        "--namespace",
        &namespace,
    ]);
    command.arg(format!(
        "--metadata-url=http://{}",
        metadata.local_addr().unwrap()
    ));
    let mut process = Process::spawn(command.env("KUBECONFIG", plane.kubeconfig_path()));

    let give_notice = async {
        loop {
            let mut stream = BufReader::new(metadata.accept().await.unwrap().0);
            while stream.read_line(&mut String::new()).await.unwrap() > "\r\n".len() {}
            let _ = stream
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nTRUE")
                .await;
        }
    };
    let marked = eventually("the condition", async || {
        plane.get("/api/v1/nodes/spot").await["status"]
            .to_string()
            .contains("TerminationRequested")
    });
    tokio::select! {
        () = give_notice => {}
        () = marked => {}
    }
    let path =
        format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/machine-api-termination-handler");
    let daemon_set = eventually("the DaemonSet", async || plane.get_opt(&path).await).await;
    assert_eq!(
        daemon_set["spec"]["template"]["spec"]["containers"][0]["args"][2],
        "--platform=GCP"
    );
    assert_eq!(
        process.end_with("TERM").await.code(),
        Some(0),
        "{}",
        process.output()
    );
}
