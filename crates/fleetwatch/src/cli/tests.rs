//! What an [`Operator`] makes of its command line.

use std::{cell::Cell, rc::Rc};

use clap::{ArgMatches, FromArgMatches};
use serde_json::{Value, json};

use super::{Operator, Program, RunFlags, command_line, program};
use crate::{BoxError, Error, Grant, Manager, Replicas};

const RBAC: &str = r#"
everyNamespace: [{apiGroups: [apps], resources: [deployments], verbs: [patch]}]
ownNamespace: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
"#;

/// Never the help of a command.
#[derive(clap::Args)]
struct Own {
    #[arg(long)]
    greeting: Option<String>,
    #[arg(long, short, action = clap::ArgAction::Count)]
    verbose: u8,
    #[arg(long, hide_env_values = true)]
    token: Option<String>,
}

fn shop(manager: Manager) -> Operator {
    Operator::new(manager)
        .rbac(RBAC)
        .flags(|manager, _: Own| Ok::<_, Error>(manager))
}

fn plain() -> Operator {
    shop(Manager::new("shop"))
}

fn parse(operator: &Operator, line: &str) -> Result<ArgMatches, BoxError> {
    let mut matches = command_line(operator).try_get_matches_from(line.split(' '))?;
    Ok(matches.remove_subcommand().unwrap().1)
}

fn yaml(operator: Operator, flags: &str) -> Result<String, BoxError> {
    let matches = parse(
        &operator,
        format!("shop manifests --image a:1 {flags}").trim_end(),
    )?;
    program::manifests(operator, &matches)
}

fn objects(operator: Operator, flags: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&yaml(operator, flags).unwrap()).unwrap()
}

/// Each kind, with the namespace of a Role.
fn kinds(objects: &[Value]) -> String {
    let kind = |object: &Value| match object["kind"].as_str().unwrap() {
        "Role" => format!("Role:{}", object["metadata"]["namespace"].as_str().unwrap()),
        other => other.into(),
    };
    let kinds: Vec<_> = objects
        .iter()
        .map(kind)
        .filter(|kind| !kind.ends_with("Binding"))
        .collect();
    kinds.join(" ")
}

fn arguments(objects: &[Value]) -> Vec<String> {
    let deployment = objects
        .iter()
        .find(|it| it["kind"] == "Deployment")
        .unwrap();
    serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone())
        .unwrap()
}

fn manager_for(operator: Operator, line: &str) -> Result<Manager, BoxError> {
    let matches = parse(&operator, line)?;
    let mut flags = RunFlags::from_arg_matches(&matches)?;
    let manager = operator.manager(&mut flags, &matches)?;
    flags.apply_to(manager)
}

#[test]
fn run_elects_a_leader_unless_it_is_told_not_to() {
    command_line(&plain()).debug_assert();
    assert!(manager_for(plain(), "shop run").unwrap().replicas.is_some());
    assert!(
        manager_for(plain(), "shop run --leader-elect=false")
            .unwrap()
            .replicas
            .is_none()
    );
    assert!(manager_for(plain(), "shop run --leader-elect=false --lease-name a").is_err());
    let confined = manager_for(plain(), "shop run --watch-namespaces a,b").unwrap();
    assert_eq!(confined.watch_namespaces.unwrap(), ["a", "b"]);
    for mistake in [
        "--watch-namespaces=",
        "--watch-namespaces=a,,b",
        "--watch-namespaces=*",
    ] {
        assert!(
            manager_for(plain(), &format!("shop run {mistake}")).is_err(),
            "{mistake}"
        );
    }
}

#[test]
fn the_manifests_have_the_files_rights_and_no_crd() {
    let objects = objects(plain().crd(Default::default()), "");
    assert_eq!(
        kinds(&objects),
        "Namespace ServiceAccount ClusterRole Role:shop-system FlowSchema Deployment"
    );
    assert_eq!(
        objects[2]["rules"],
        json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["patch"]}])
    );
    assert_eq!(objects[4]["rules"][0]["resources"], json!(["secrets"]));
    assert_eq!(objects[4]["rules"][2]["resourceNames"], json!(["shop"]));
    assert_eq!(
        arguments(&objects),
        [
            "run",
            "--lease-name=shop",
            "--listen=0.0.0.0:8080",
            "--namespace=shop-system"
        ]
    );
}

#[test]
fn a_second_installation_does_not_print_the_first_ones_namespace() {
    assert_eq!(
        objects(plain(), "--name second")[0]["metadata"]["name"],
        "second-system"
    );
}

#[test]
fn a_confined_operator_gets_roles_and_nothing_outside_a_namespace() {
    let expected = "ServiceAccount Role:a Role:b Role:ops Deployment";
    let by_flag = objects(plain(), "-n ops --watch-namespaces a,b");
    assert_eq!(kinds(&by_flag), expected);
    assert!(
        arguments(&by_flag)
            .ends_with(&["--watch-namespaces=a".into(), "--watch-namespaces=b".into()])
    );
    let in_code = shop(
        Manager::new("shop")
            .namespace("ops")
            .watch_namespaces(["a", "b"]),
    );
    assert_eq!(kinds(&objects(in_code, "")), expected);
}

#[test]
fn the_pods_get_the_operators_own_flags_and_its_lease_but_no_secret() {
    let operator =
        || shop(Manager::new("shop").replicas(Replicas::shard().lease_name("old.example.com")));
    let flags = "--greeting $(HOME) -vv --token hunter2";
    let arguments = arguments(&objects(operator(), flags));
    let expected = "run --greeting=$$(HOME) --lease-name=old.example.com --listen=0.0.0.0:8080 \
                    --namespace=shop-system --shard --verbose --verbose";
    assert_eq!(arguments.join(" "), expected);
    let text = yaml(operator(), flags).unwrap();
    assert!(
        !text.contains("hunter2") && text.contains("# --token is confidential"),
        "{text}"
    );
    let replicas = manager_for(operator(), "shop run")
        .unwrap()
        .replicas
        .unwrap();
    assert!(replicas.is_sharded() && replicas.lease_name.is_some());
}

#[test]
fn what_could_not_work_or_would_grant_too_much_is_refused() {
    let wildcard = plain().grant(Grant::new("", &["*"], &["get"]));
    for (operator, flags, cause) in [
        (
            plain(),
            "--replicas 2 --leader-elect=false",
            "all write at once",
        ),
        (plain(), "--for-member", "needs a fleet"),
        (wildcard, "", "wildcard"),
        (plain().rbac("cluster: 1"), "", "RBAC file is not valid"),
        (Operator::new(Manager::new("shop")), "", "no RBAC file"),
    ] {
        let error = yaml(operator, flags).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(parse(&plain(), "shop manifests").is_err());
    assert!(!kinds(&objects(shop(Manager::new("kube")), "")).contains("Namespace"));
}

#[tokio::test]
async fn a_command_of_its_own_gets_its_flags() {
    let verbosity = Rc::new(Cell::new(0));
    let seen = verbosity.clone();
    let operator = plain().command("greet", async move |own: Own| {
        seen.set(own.verbose);
        Ok::<_, Error>(())
    });
    let help = command_line(&operator).render_help().to_string();
    assert_eq!(help.matches("Never the help").count(), 1, "{help}");
    let matches = parse(&operator, "shop greet -vvv").unwrap();
    operator.own_command("greet", &matches).await.unwrap();
    assert_eq!(verbosity.get(), 3);
}

fn validating() -> Operator {
    use crate::{
        Labels,
        k8s_openapi::api::core::v1::Pod,
        webhook::{Review, Verdict, Webhook},
    };
    let allow = async |_: Labels<Pod>, _: Review<_>, _| Ok::<_, Error>(Verdict::allow());
    shop(Manager::new("shop").webhook(Webhook::validating("pods", allow)))
}

#[test]
fn webhooks_get_a_service_to_their_port_and_the_name_of_their_deployment() {
    let printed = objects(validating(), "--name blue --webhook-listen 0.0.0.0:7443");
    let of = |kind: &str| printed.iter().find(|it| it["kind"] == kind).unwrap();
    let (service, pod) = (of("Service"), &of("Deployment")["spec"]["template"]);
    assert_eq!(
        (&service["metadata"]["name"], &service["spec"]["selector"]),
        (&json!("blue-webhooks"), &pod["metadata"]["labels"])
    );
    let port = json!({"name": service["spec"]["ports"][0]["targetPort"], "containerPort": 7443});
    assert_eq!(pod["spec"]["containers"][0]["ports"][1], port);
    assert!(arguments(&printed).contains(&"--webhook-name=blue".into()));
    assert_eq!(
        of("ClusterRole")["rules"][1]["resourceNames"],
        json!(["blue.blue-system.fleetwatch.dev"])
    );
    assert!(kinds(&printed).ends_with(
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration Service Secret Deployment"
    ));

    let files = "--webhook-certificates /etc/fleetwatch/tls";
    assert!(
        yaml(validating(), files)
            .unwrap_err()
            .to_string()
            .contains("--mount")
    );
    assert!(
        !kinds(&objects(
            validating(),
            &format!("{files} --mount secret/tls")
        ))
        .contains("Secret")
    );
}
