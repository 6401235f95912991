//! Running a credential plugin. No problem quotes its arguments, its environment or its output (G9).

use std::{
    io::{ErrorKind, IsTerminal},
    process::Stdio,
};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use super::issued::Issued;
use crate::client::tls::ClientCertificate;

const MAX_OUTPUT: u64 = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

/// Dropping the future kills the plugin.
pub(super) async fn run(exec: &ExecConfig, is_secret: bool) -> Result<Issued, String> {
    let has_terminal = std::io::stdin().is_terminal();
    let interactive = match exec.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) if !has_terminal => {
            return Err(
                "the plugin needs a terminal (interactiveMode: Always), and there is none".into(),
            );
        }
        _ => has_terminal,
    };
    let program = exec
        .command
        .as_deref()
        .filter(|program| !program.is_empty());
    let program = program.ok_or("the plugin has no command")?;
    let child = command(program, exec, interactive)
        .spawn()
        .map_err(|error| {
            if is_secret {
                return format!("the plugin cannot be started: {error}");
            }
            let hint = exec
                .install_hint
                .as_deref()
                .filter(|_| error.kind() == ErrorKind::NotFound);
            let hint: Vec<_> = hint.unwrap_or_default().split_whitespace().collect();
            format!(
                "the plugin {program} cannot be started: {error}. {}",
                hint.join(" ")
            )
            .trim_end()
            .to_owned()
        })?;
    let mut process = Process {
        child,
        leads_group: !interactive,
    };
    let lost = |error| format!("the plugin cannot be followed: {error}");
    let mut output = Vec::new();
    if let Some(stdout) = process.child.stdout.take() {
        stdout
            .take(MAX_OUTPUT + 1)
            .read_to_end(&mut output)
            .await
            .map_err(lost)?;
    }
    if output.len() as u64 > MAX_OUTPUT {
        return Err("the plugin printed more than 1 MiB".into());
    }
    let status = process.child.wait().await.map_err(lost)?;
    if !status.success() {
        return Err(format!(
            "the plugin failed with {status}; run it by hand to see why"
        ));
    }
    parse(&output).map_err(Into::into)
}

fn command(program: &str, exec: &ExecConfig, interactive: bool) -> Command {
    let mut command = Command::new(program);
    command
        .args(exec.args.iter().flatten())
        .kill_on_drop(true)
        .stdout(Stdio::piped());
    for variable in exec.env.iter().flatten() {
        if let Some(name) = variable.get("name") {
            command.env(name, variable.get("value").map_or("", String::as_str));
        }
    }
    let mut info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(exec.cluster);
    }
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    for name in exec.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    // Others may print where to log in, even without a terminal.
    if exec.interactive_mode == Some(ExecInteractiveMode::Never) {
        command.stderr(Stdio::null());
    }
    if !interactive {
        command.stdin(Stdio::null());
        // A process in a group of its own could not read the terminal.
        #[cfg(unix)]
        command.process_group(0);
    }
    command
}

/// Kills what an unfinished plugin has started too, since many plugins are scripts.
struct Process {
    child: Child,
    #[cfg_attr(not(unix), allow(dead_code))]
    leads_group: bool,
}

#[cfg(unix)]
impl Drop for Process {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // A child has an id until it has been waited for, and until then no other process can get it.
        let id = self.child.id().filter(|_| self.leads_group);
        if let Some(group) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn parse(output: &[u8]) -> Result<Issued, &'static str> {
    // client-go accepts YAML here too.
    let credential: ExecCredential = serde_saphyr::from_slice(output)
        .map_err(|_| "the plugin's output is not an ExecCredential")?;
    let status = credential.status.unwrap_or_default();
    let [token, chain, key, expiry] = [
        status.token,
        status.client_certificate_data,
        status.client_key_data,
        status.expiration_timestamp,
    ]
    .map(|field| field.filter(|text| !text.trim().is_empty()));
    let certificate = match (chain, key) {
        (Some(chain), Some(key)) => Some(ClientCertificate {
            chain: chain.into(),
            key: key.into(),
        }),
        (None, None) if token.is_some() => None,
        (None, None) => return Err("the plugin returned neither a token nor a certificate"),
        _ => return Err("the plugin returned only one of a certificate and its key"),
    };
    let expiry = expiry.map(|text| text.parse::<Timestamp>()).transpose();
    let expiry = expiry.map_err(|_| "the plugin's expirationTimestamp is not a time")?;
    // Go prints a time that was never set as the year 1.
    Ok(Issued {
        token,
        certificate,
        ..Issued::default()
    }
    .expiring(expiry.filter(|at| at.as_second() > 0)))
}
