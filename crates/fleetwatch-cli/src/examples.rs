//! The examples at the end of each command's help.

use std::fmt::Write;

use clap::{Command, builder::StyledStr};

/// What an example does, and its command line.
type Example = (&'static str, &'static str);

pub fn attach(command: Command) -> Command {
    let (header, mut text) = (command.get_styles().get_header(), StyledStr::new());
    let _ = write!(text, "{header}Examples:{header:#}");
    for (purpose, line) in of(command.get_name()) {
        let _ = write!(text, "\n  # {purpose}\n  {line}\n");
    }
    command.after_help(text)
}

fn of(command: &str) -> &'static [Example] {
    match command {
        "demo" => &[
            (
                "Watch the repairs, and then try your own with kubectl",
                "fleetwatch demo",
            ),
            ("Check this installation", "fleetwatch demo --check"),
        ],
        "dev-cluster" => &[
            ("Serve a real API server", "fleetwatch dev-cluster"),
            (
                "Serve the in-memory one, for KUBECONFIG=dev.yaml",
                "fleetwatch dev-cluster --in-memory --write-kubeconfig dev.yaml",
            ),
        ],
        "new" => &[
            ("Start an operator", "fleetwatch new gadget-operator"),
            (
                "Start one that runs in every member of a fleet",
                "fleetwatch new --fleet gadget-operator",
            ),
        ],
        "run" => &[
            (
                "Run against a cluster of your kubeconfig",
                "fleetwatch run nic-policy --context staging",
            ),
            (
                "Serve probes and metrics",
                "fleetwatch run federation --listen 127.0.0.1:8080",
            ),
            (
                "See in a browser why each key ran",
                "fleetwatch run nic-policy --inspect",
            ),
            (
                "Run in every cluster that has a kubeconfig Secret",
                "fleetwatch run nic-policy --members-from secrets",
            ),
            (
                "Take a flag from the environment",
                "FLEETWATCH_SCORING_STRATEGY=MostAllocated fleetwatch run topology",
            ),
        ],
        "crds" => &[
            (
                "Install one controller's CRDs",
                "fleetwatch crds nic-policy | kubectl apply -f -",
            ),
            ("Save them all", "fleetwatch crds > crds.yaml"),
        ],
        "manifests" => &[
            (
                "Deploy a leader and a standby",
                "fleetwatch manifests nic-policy --image example.com/fleetwatch:1 --replicas 2 | kubectl apply -f -",
            ),
            (
                "Pass flags of `run` on to the pods",
                "fleetwatch manifests termination --platform AWS",
            ),
            (
                "Spread a fleet over three replicas",
                "fleetwatch manifests nic-policy --members-from secrets --replicas 3 --shard",
            ),
            (
                "Print what each member must grant",
                "fleetwatch manifests nic-policy --members-from secrets --for-member",
            ),
        ],
        "completions" => &[
            (
                "bash",
                "fleetwatch completions bash > ~/.local/share/bash-completion/completions/fleetwatch",
            ),
            (
                "zsh, with ~/.zfunc in fpath",
                "fleetwatch completions zsh > ~/.zfunc/_fleetwatch",
            ),
            (
                "fish",
                "fleetwatch completions fish > ~/.config/fish/completions/fleetwatch.fish",
            ),
        ],
        _ => &[
            (
                "Install a controller's CRDs",
                "fleetwatch crds nic-policy | kubectl apply -f -",
            ),
            ("Run it from this machine", "fleetwatch run nic-policy"),
            (
                "Or deploy it",
                "fleetwatch manifests nic-policy --image example.com/fleetwatch:1 | kubectl apply -f -",
            ),
        ],
    }
}
