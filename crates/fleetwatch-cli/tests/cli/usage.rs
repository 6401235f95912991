//! Help, the version, completions and the environment.

use tokio::process::Command;

use crate::process::fleetwatch;

const COMMANDS: &[&str] = &[
    #[cfg(feature = "demo")]
    "demo",
    "new",
    "run",
    "crds",
    "manifests",
    "completions",
];

pub async fn stdout(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{command:?}: {output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

async fn stderr(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn the_version_is_the_packages() {
    assert_eq!(
        stdout(&mut fleetwatch(&["--version"])).await,
        concat!("fleetwatch ", env!("CARGO_PKG_VERSION"), "\n")
    );
}

#[tokio::test]
async fn every_command_has_examples_that_the_binary_accepts() {
    for command in COMMANDS.iter().map(std::slice::from_ref).chain([&[][..]]) {
        let help = stdout(fleetwatch(command).arg("--help")).await;
        let lines = help
            .split_once("\nExamples:\n")
            .unwrap()
            .1
            .lines()
            .filter(|line| !line.starts_with("  #"));
        let examples: Vec<_> = lines
            .filter_map(|line| line.split_once("fleetwatch "))
            .collect();
        assert!(examples.len() >= 2, "{help}");
        for (_, example) in examples {
            let words: Vec<_> = example
                .split(' ')
                .take_while(|word| !["|", ">"].contains(word))
                .collect();
            assert!(words.starts_with(command), "{example}");
            if ["demo", "new", "run"].contains(&words[0]) {
                // A mistake before it is reported in place of the help.
                stdout(fleetwatch(&words).arg("--help")).await;
            } else {
                stdout(&mut fleetwatch(&words)).await;
            }
        }
    }
}

#[tokio::test]
async fn every_flag_has_a_variable_that_no_service_sets_and_that_the_help_never_shows() {
    for command in COMMANDS {
        let help = stdout(&mut fleetwatch(&[command, "--help"])).await;
        let heads = help
            .lines()
            .filter(|line| line.starts_with("      --") || line.starts_with("  -"));
        let flags = heads.filter_map(|line| line.split_once("--")?.1.split([' ', '[']).next());
        let mut with_values = fleetwatch(&[command, "--help"]);
        for flag in flags.filter(|flag| *flag != "help") {
            let variable = format!("FLEETWATCH_{}", flag.to_uppercase().replace('-', "_"));
            assert!(help.contains(&format!("[env: {variable}")), "{variable}");
            // A Service named fleetwatch or fleetwatch-x sets *_SERVICE_HOST and *_PORT*.
            assert!(
                !variable.ends_with("_SERVICE_HOST") && !variable.contains("_PORT"),
                "{variable}"
            );
            with_values.env(variable, "confidential");
        }
        with_values
            .env("POD_NAMESPACE", "confidential")
            .env("RELEASE_VERSION", "confidential");
        assert_eq!(stdout(&mut with_values).await, help);
    }
}

#[tokio::test]
async fn a_variable_stands_in_for_its_flag_unless_that_is_typed() {
    let print = async |flags: &str, variables: &[(&str, &str)]| {
        let mut command = fleetwatch(&["manifests", "topology", "federation"]);
        stdout(
            command
                .args(flags.split_whitespace())
                .envs(variables.iter().copied()),
        )
        .await
    };
    let variables = [
        ("FLEETWATCH_NAMESPACE", "ours"),
        ("POD_NAMESPACE", "the-pods"),
        ("FLEETWATCH_WORKER_COUNT", "2"),
        ("FLEETWATCH_EXTENDER_INSECURE", "1"),
        ("FLEETWATCH_SCHEDULER_NAME", "a,b"),
        ("FLEETWATCH_RESOURCE_AGGREGATION_NODE_FILTER", "a=b,c;d"),
        ("FLEETWATCH_REPLICAS", ""),
        ("FLEETWATCH_USE_SERVICE_ACCOUNT", "false"),
        ("FLEETWATCH_PORT", "tcp://127.0.0.1:1"),
        ("FLEETWATCH_SERVICE_HOST", "127.0.0.1"),
    ];
    let typed = "-n ours --worker-count 3 --extender-insecure --scheduler-name a --scheduler-name b \
                 --resource-aggregation-node-filter a=b,c --resource-aggregation-node-filter d";
    let expected = print(typed, &[]).await;
    assert!(
        expected.contains("--worker-count=3") && expected.contains("filter=a=b,c"),
        "{expected}"
    );
    assert_eq!(print("--worker-count 3", &variables).await, expected);
}

#[tokio::test]
async fn a_bad_variable_is_named() {
    for variable in ["FLEETWATCH_LISTEN", "FLEETWATCH_EXTENDER_INSECURE"] {
        let complaint = stderr(fleetwatch(&["run", "nic-policy"]).env(variable, "perhaps")).await;
        assert!(
            complaint.contains(&format!("the environment sets {variable}")),
            "{complaint}"
        );
    }
}

#[tokio::test]
async fn completions_know_the_commands_and_bash_offers_the_controllers() {
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert!(
            stdout(&mut fleetwatch(&["completions", shell]))
                .await
                .contains("members-from"),
            "{shell}"
        );
    }
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &script,
        stdout(&mut fleetwatch(&["completions", "bash"])).await,
    )
    .unwrap();
    let ask = r#"source "$0"; COMP_WORDS=(fleetwatch run ni); COMP_CWORD=2; _fleetwatch fleetwatch ni run; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        stdout(Command::new("bash").args(["-c", ask]).arg(script.path())).await,
        "nic-policy\n"
    );
    assert!(
        stderr(&mut fleetwatch(&["completions", "csh"]))
            .await
            .contains("possible values: bash")
    );
}
