//! Bad flags are refused before anything starts.

use clap::CommandFactory;
use fleetwatch::Manager;
use fleetwatch_termination::install;

use crate::{
    mock::Mock,
    support::{CommandLine, parse, try_handler},
};

#[test]
fn the_default_service_is_the_link_local_address() {
    let command = CommandLine::command();
    let default = |flag| {
        command
            .get_arguments()
            .find(|arg| arg.get_long() == Some(flag))
            .unwrap()
            .get_default_values()
    };
    assert_eq!(default("metadata-url"), ["http://169.254.169.254"]);
}

#[test]
fn a_bad_value_is_refused_with_its_cause() {
    for (flags, cause) in [
        ("--platform=Amazon", "use one of AWS, GCP, Azure, OpenStack"),
        ("--image=", "the image name is empty"),
        ("--image=https://example.com/a", "no scheme"),
        ("--image=a --images-json=b", "cannot be used with"),
        ("--node-selector=a=b --images-json=b", "cannot be used with"),
        ("--node-selector=spot", "KEY=VALUE"),
        ("--node-selector=a!=b", r#""a!" is not a label key"#),
        ("--node-selector=a==b", r#""=b" is not a label value"#),
        ("--node-name=$(NODE_NAME)", "no such environment variable"),
        ("--node-name=a,b", "a node's name has only"),
        ("--metadata-url=127.0.0.1", "write it as http://"),
        ("--metadata-url=https://127.0.0.1", "write it as http://"),
        ("--metadata-url=http://127.0.0.1:99999", "port"),
        ("--metadata-url=http://127.0.0.1/?a", "a query"),
        ("--node-selector-term=a=1,a=2", "both labels a=1 and a=2"),
        ("--node-selector-term=a=1,", "KEY=VALUE"),
        ("--on-notice=evict --drain", "cannot be used with"),
        ("--on-notice=cordon --images-json=b", "cannot be used with"),
        ("--grace-period-seconds=0", "a whole number from 1"),
        ("--grace-period-seconds -1", "a whole number from 1"),
        ("--notice-seconds=2m", "a whole number from 1"),
        ("--maintenance-lead-seconds=99999999999", "90 days"),
        ("--poll-interval-seconds=0", "from 0.01 to 3600"),
        ("--poll-interval-seconds -1", "from 0.01 to 3600"),
        ("--poll-interval-seconds=NaN", "from 0.01 to 3600"),
    ] {
        let error = parse(&flags.split(' ').collect::<Vec<_>>())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{flags}: {error}");
    }
}

#[test]
fn the_operator_refuses_flags_that_do_not_fit_together() {
    let images = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&images, r#"{"machineAPIOperator": "a"}"#).unwrap();
    for (flags, cause) in [
        (
            &["--platform=AWS"][..],
            "needs --image on plain Kubernetes, or --images-json",
        ),
        (
            &["--image=a", "--platform=VSphere"],
            "VSphere sends no termination notices",
        ),
        (
            &["--image=a", "--node-selector=k=1", "--node-selector=k=2"],
            "k=1 and k=2",
        ),
        (
            &[
                "--image=a",
                "--node-selector=k=1",
                "--node-selector-term=k=2",
            ],
            "k=1 and k=2",
        ),
        (
            &["--images-json=/no/such/file"],
            "cannot read the images file /no/such/file",
        ),
        (
            &[
                "--platform=GCP",
                "--images-json",
                images.path().to_str().unwrap(),
            ],
            "clusterAPIControllerGCP",
        ),
    ] {
        let error = install(Manager::new("test"), parse(flags).unwrap())
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause), "{flags:?}: {error}");
    }
}

#[tokio::test]
async fn the_handler_needs_a_node_and_a_cloud() {
    let mock = Mock::start("AWS").await;
    for (flags, cause) in [
        (&["--node-name=a"][..], "needs --platform"),
        (&["--platform=AWS"], "needs --node-name"),
        (
            &["--platform=None", "--node-name=a"],
            "None sends no termination notices",
        ),
    ] {
        let error = try_handler(Manager::new("test"), &mock, flags)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause), "{flags:?}: {error}");
    }
}
