//! Nothing outlives a control plane.

use std::{
    env,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Command, Stdio},
};

use fleetwatch_testenv::{ControlPlane, eventually};

const AS_PARENT: &str = "FLEETWATCH_TESTENV_TEST_AS_PARENT";

/// The id, parent and command of every process that is not a zombie.
fn processes() -> Vec<(u32, u32, String)> {
    let output = Command::new("ps")
        .args(["-A", "-o", "pid=,ppid=,stat=,comm="])
        .output()
        .unwrap();
    let table = String::from_utf8_lossy(&output.stdout);
    let rows = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| !row[2].starts_with('Z'))
        .map(|row| {
            (
                row[0].parse().unwrap(),
                row[1].parse().unwrap(),
                row[3..].join(" "),
            )
        })
        .collect()
}

#[tokio::test]
async fn a_killed_parent_leaves_nothing_behind() {
    // The test runs itself in a second process, to have a parent that it can kill.
    if env::var_os(AS_PARENT).is_some() {
        println!(
            "\nfolder={}",
            ControlPlane::shared().await.folder().display()
        );
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut parent = Command::new(env::current_exe().unwrap())
        .args([
            "--exact",
            "cleanup::a_killed_parent_leaves_nothing_behind",
            "--nocapture",
        ])
        .env(AS_PARENT, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines();
    let folder = lines
        .find_map(|line| Some(line.unwrap().strip_prefix("folder=")?.to_owned()))
        .unwrap();
    let children: Vec<_> = processes()
        .into_iter()
        .filter(|process| process.1 == parent.id())
        .collect();
    assert_eq!(
        children.len(),
        4,
        "etcd, the API server and two shells: {children:?}"
    );
    assert!(Path::new(&folder).is_dir());

    parent.kill().unwrap();
    parent.wait().unwrap();

    let is_child = |id| children.iter().any(|child| child.0 == id);
    eventually("the children to end", async || {
        !processes().iter().any(|process| is_child(process.0))
    })
    .await;
    assert!(!Path::new(&folder).exists());
}

#[tokio::test]
async fn a_failed_start_shows_the_log() {
    let error = ControlPlane::builder()
        .api_server_flag("--no-such-flag")
        .start()
        .await
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("kube-apiserver did not start"), "{error}");
    assert!(error.contains("unknown flag: --no-such-flag"), "{error}");
}
