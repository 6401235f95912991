//! Starting the binary and following what it prints.

use std::{
    fs::{self, File},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use fleetwatch_testenv::{eventually, eventually_within};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};

/// The binary, cut off from any cluster that the developer's environment names.
pub fn fleetwatch(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetwatch"));
    command
        .args(arguments)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .env("KUBECONFIG", "no-such-kubeconfig");
    for variable in [
        "KUBERNETES_SERVICE_HOST",
        "POD_NAMESPACE",
        "RELEASE_VERSION",
        "RUST_LOG",
        "CLICOLOR_FORCE",
    ] {
        command.env_remove(variable);
    }
    for variable in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if variable.starts_with("FLEETWATCH_") && !variable.starts_with("FLEETWATCH_TESTENV_") {
            command.env_remove(variable);
        }
    }
    command
}

/// A process in the background, with its standard output and error in one file.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(output.path()).unwrap();
        Self {
            child: command.stdout(append()).stderr(append()).spawn().unwrap(),
            output,
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for a whole line with `text` in it, and returns what follows the text on that line.
    pub async fn rest_of_line(&self, text: &str) -> String {
        // Long enough for the whole demo on a busy machine.
        eventually_within(
            Duration::from_secs(300),
            format!("a line with {text:?}"),
            async || {
                let output = self.output();
                let rest = output
                    .split_once(text)
                    .and_then(|(_, rest)| rest.split_once('\n'));
                rest.map(|(rest, _)| rest.to_owned())
                    .ok_or_else(|| output.clone())
            },
        )
        .await
    }

    pub async fn signal(&self, signal: &str) {
        let script = format!("kill -s {signal} {}", self.child.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    pub async fn end_with(&mut self, signal: &str) -> ExitStatus {
        self.signal(signal).await;
        eventually("the process to end", async || {
            self.child.try_wait().unwrap()
        })
        .await
    }
}

/// Sends one request, such as `GET /metrics`, and returns the whole reply.
pub async fn http(address: &str, request: &str, body: &str) -> String {
    let head = format!(
        "{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}
