//! Each cloud's protocol, and the replies that must not count as a notice.

use std::time::Duration;

use fleetwatch_testenv::{ControlPlane, eventually, wait_until_at_rest};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    mock::{
        Answer, LIFECYCLE_STATE, MACHINE, MAINTENANCE, Mock, instance_action, maintenance, reply,
        scheduled_event,
    },
    support::{
        Program, event_note, handler, in_seconds, terminating, wait_until_marked,
        wait_until_released,
    },
};

async fn start(mock: &Mock, node: &str) -> Program {
    let plane = ControlPlane::shared().await;
    plane.kubelet().register_node(node).await;
    Program::start(handler(plane.config(), mock, node, &[]).await).await
}

/// Plays the mock's script, which must leave the node alone, and then gives a notice, which must not.
async fn survives_the_script(mock: &Mock, node: &str) {
    let (plane, program) = (ControlPlane::shared().await, start(mock, node).await);
    mock.played_out().await;
    wait_until_at_rest(&program).await;
    assert!(terminating(plane, node).await.is_null());
    mock.give_notice();
    wait_until_marked(plane, node).await;
    assert_eq!(mock.strays(), [""; 0]);
}

/// Each of these carries the cloud's real notice, in a reply that cannot be trusted.
fn spoiled_notices(mock: &Mock) -> Vec<Answer> {
    let notice = mock.notice();
    let unfinished = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{notice}",
        notice.len() + 1
    );
    let redirect = format!(
        "HTTP/1.1 302 Found\r\nLocation: {}/elsewhere\r\n\r\n{notice}",
        mock.url()
    );
    vec![
        Answer::Stall(Vec::new()),
        Answer::Stall(unfinished.clone().into()),
        Answer::Bytes(unfinished.into()),
        Answer::Bytes(redirect.into()),
        Answer::Bytes(Vec::new()),
        Answer::Bytes(notice.clone().into()),
        Answer::Bytes(
            format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n{notice}").into(),
        ),
        reply(200, format!("{notice}{}", " ".repeat(1 << 20))),
        reply(200, &notice[..notice.len() - 1]),
        reply(200, format!("<html>{notice}</html>")),
        reply(200, b"\xff\xfe\x00"),
        reply(200, ""),
        reply(206, &notice),
        reply(429, &notice),
        reply(503, &notice),
    ]
}

#[tokio::test]
async fn aws_takes_nothing_but_an_action_with_a_time_for_a_notice() {
    let mock = Mock::start("AWS").await;
    mock.script(spoiled_notices(&mock));
    let bad_time = r#"{"action": "stop", "time": "2030-13-45T18:02:00Z"}"#;
    mock.script([
        reply(200, "none"),
        reply(200, bad_time),
        reply(401, ""),
        reply(401, ""),
    ]);
    mock.script([reply(200, instance_action("none", in_seconds(120)))]);
    mock.side_script([
        reply(403, "token-0"),
        reply(200, ""),
        reply(200, "a\r\nb: c"),
        reply(200, "stale"),
    ]);
    survives_the_script(&mock, "aws-spoiled").await;
}

#[tokio::test]
async fn an_aws_notice_whose_time_has_passed_marks_nothing() {
    for (node, age) in [("aws-stale", 60), ("aws-ancient", 2 * 365 * 86_400)] {
        let mock = Mock::start("AWS").await;
        mock.answer(reply(200, instance_action("terminate", in_seconds(-age))));
        survives_the_script(&mock, node).await;
    }
}

#[tokio::test]
async fn an_aws_stop_or_hibernation_is_a_notice() {
    for (action, warning) in [("stop", 120), ("hibernate", 0)] {
        let (mock, node) = (Mock::start("AWS").await, &format!("aws-{action}"));
        let _program = start(&mock, node).await;
        mock.answer(reply(200, instance_action(action, in_seconds(warning))));
        wait_until_marked(ControlPlane::shared().await, node).await;
    }
}

#[tokio::test]
async fn an_auto_scaling_state_that_takes_the_instance_down_is_a_notice() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("AWS").await,
        "aws-scale-in",
    );
    let _program = start(&mock, node).await;
    for (down, up) in [
        ("Terminated", "InService"),
        ("Warmed:Stopped", "Warmed:Running"),
        ("Warmed:Hibernated", "Standby"),
        ("Warmed:Terminated", "Detached"),
    ] {
        mock.set_item(LIFECYCLE_STATE, reply(200, down));
        wait_until_marked(plane, node).await;
        mock.set_item(LIFECYCLE_STATE, reply(200, up));
        wait_until_released(plane, node).await;
    }
}

#[tokio::test]
async fn aws_maintenance_counts_from_fifteen_minutes_before_until_it_is_over_or_moved() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("AWS").await,
        "aws-maintenance",
    );
    let schedule = |state, seconds| {
        mock.set_item(
            MAINTENANCE,
            reply(200, maintenance(state, in_seconds(seconds))),
        )
    };
    schedule("active", 14 * 86_400);
    let program = start(&mock, node).await;
    assert!(
        event_note(plane, node, "MaintenanceScheduled")
            .await
            .contains("system-reboot")
    );
    wait_until_at_rest(&program).await;
    assert!(terminating(plane, node).await.is_null());

    // Nothing but the timer can end this wait.
    schedule("active", 900 + 2);
    wait_until_marked(plane, node).await;
    for (state, seconds) in [
        ("canceled", 600),
        ("completed", 600),
        ("active", 86_400),
        ("active", -86_400),
    ] {
        schedule(state, seconds);
        wait_until_released(plane, node).await;
        schedule("active", 600);
        wait_until_marked(plane, node).await;
    }
    let without_end = maintenance("active", in_seconds(-3 * 86_400)).replace("NotAfter", "Unknown");
    mock.set_item(MAINTENANCE, reply(200, without_end));
    wait_until_released(plane, node).await;
}

#[tokio::test]
async fn an_aws_item_that_fails_hides_neither_the_notice_of_another_nor_its_end() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("AWS").await,
        "aws-one-item",
    );
    mock.set_item(MAINTENANCE, Answer::Stall(Vec::new()));
    mock.set_item(LIFECYCLE_STATE, reply(200, "<html>"));
    mock.give_notice();
    let _program = start(&mock, node).await;
    wait_until_marked(plane, node).await;
    mock.withdraw_notice();
    wait_until_released(plane, node).await;
}

#[tokio::test]
async fn without_a_token_aws_is_polled_with_imds_v1() {
    for (node, refusal) in [
        ("aws-v1-refused", reply(403, "")),
        ("aws-v1-silent", Answer::Stall(Vec::new())),
    ] {
        let mock = Mock::start("AWS").await;
        mock.allow_imds_v1();
        mock.side_script([refusal]);
        survives_the_script(&mock, node).await;
        assert_eq!(mock.tokens_issued(), 0);
    }
}

#[tokio::test]
async fn polls_that_keep_failing_show_in_readiness_and_in_an_event() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("AWS").await,
        "aws-unready",
    );
    plane.kubelet().register_node(node).await;
    let manager = handler(plane.config(), &mock, node, &[])
        .await
        .listen(([127, 0, 0, 1], 0).into());
    let program = Program::start(manager).await;
    let readyz = async || {
        let (mut stream, mut text) = (
            TcpStream::connect(program.listen_address().unwrap())
                .await
                .unwrap(),
            String::new(),
        );
        stream
            .write_all(b"GET /readyz HTTP/1.0\r\n\r\n")
            .await
            .unwrap();
        stream.read_to_string(&mut text).await.unwrap();
        text
    };
    eventually("readiness", async || readyz().await.contains("200 OK")).await;
    mock.answer(reply(503, ""));
    eventually("the cause", async || {
        readyz().await.contains("spot/instance-action answered 503")
    })
    .await;
    assert!(
        event_note(plane, node, "MetadataUnavailable")
            .await
            .contains("answered 503")
    );
    mock.withdraw_notice();
    eventually("readiness", async || readyz().await.contains("200 OK")).await;
}

#[tokio::test]
async fn gcp_is_asked_to_wait_for_a_change_from_the_last_answer() {
    let (mock, node) = (Mock::start("GCP").await, "gcp-waiting");
    mock.script([Answer::Bytes(
        b"HTTP/1.1 200 OK\r\nETag: 411261ca\r\nContent-Length: 5\r\n\r\nFALSE".into(),
    )]);
    mock.answer(Answer::Later);
    let _program = start(&mock, node).await;
    eventually("a request that waits", async || {
        mock.last_poll()
            .ends_with("?wait_for_change=true&timeout_sec=5&last_etag=411261ca")
    })
    .await;
    mock.give_notice();
    wait_until_marked(ControlPlane::shared().await, node).await;
}

#[tokio::test]
async fn a_scale_sets_terminate_is_a_notice() {
    let (mock, node) = (Mock::start("Azure").await, "azure-terminate");
    mock.answer(reply(200, scheduled_event("Terminate", &[MACHINE])));
    let _program = start(&mock, node).await;
    wait_until_marked(ControlPlane::shared().await, node).await;
}

#[tokio::test]
async fn gcp_takes_nothing_but_true_for_a_notice() {
    let mock = Mock::start("GCP").await;
    mock.script(spoiled_notices(&mock));
    mock.script(["true", "TRUE TRUE", "NOT TRUE"].map(|body| reply(200, body)));
    survives_the_script(&mock, "gcp-spoiled").await;
}

#[tokio::test]
async fn azure_takes_nothing_but_its_own_preemption_for_a_notice() {
    let mock = Mock::start("Azure").await;
    mock.script(spoiled_notices(&mock));
    let neighbour = scheduled_event("Preempt", &["aks-spot-vmss_30"]);
    let others = [
        scheduled_event("Reboot", &[MACHINE]),
        scheduled_event("Freeze", &[MACHINE]),
    ];
    let misshapen = [
        "{}",
        "[]",
        r#"{"Events": "Preempt"}"#,
        r#"{"Events": [{"EventType": 1}]}"#,
    ];
    mock.script(
        others
            .iter()
            .map(String::as_str)
            .chain(misshapen)
            .map(|body| reply(200, body)),
    );
    mock.script(vec![reply(200, neighbour); 4]);
    mock.side_script([
        reply(500, "aks-spot-vmss_30"),
        reply(200, ""),
        reply(200, "<html>"),
    ]);
    survives_the_script(&mock, "azure-spoiled").await;
}

#[tokio::test]
async fn an_azure_event_that_names_the_node_or_nobody_needs_no_machine_name() {
    for (node, machines) in [
        ("azure-named", &["other", "Azure-Named"][..]),
        ("azure-unnamed", &[]),
    ] {
        let mock = Mock::start("Azure").await;
        mock.side_script(vec![reply(500, ""); 10_000]);
        mock.answer(reply(200, scheduled_event("Preempt", machines)));
        let _program = start(&mock, node).await;
        wait_until_marked(ControlPlane::shared().await, node).await;
    }
}

#[tokio::test]
async fn an_aws_token_is_kept_until_it_is_refused_or_expires() {
    let mock = Mock::start("AWS").await;
    let _program = start(&mock, "aws-token").await;
    mock.played_out().await;
    assert_eq!(mock.tokens_issued(), 1);

    mock.revoke_tokens();
    mock.played_out().await;
    assert_eq!(mock.tokens_issued(), 2);

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(6 * 3600)).await;
    tokio::time::resume();
    eventually("a new token", async || mock.tokens_issued() >= 3).await;
}

/// The variables are set for a child process, because setting them here would reach the other tests.
#[tokio::test]
async fn polls_bypass_the_proxy_in_the_environment() {
    if std::env::var_os("BEHIND_MOCK_PROXY").is_some() {
        return survives_the_script(&Mock::start("GCP").await, "behind-proxy").await;
    }
    let proxy = Mock::start("GCP").await;
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child
        .args([
            "--exact",
            "clouds::polls_bypass_the_proxy_in_the_environment",
        ])
        .env("BEHIND_MOCK_PROXY", "1");
    child.envs(["HTTP_PROXY", "http_proxy"].map(|name| (name, proxy.url())));
    let output = child
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}"
    );
    assert_eq!((proxy.polls(), proxy.strays()), (0, Vec::new()));
}
