//! Runs this binary's tests once more, each on in-memory clusters of its own and on virtual time.

use std::{cell::Cell, process::Command, thread::LocalKey};

use fleetwatch::Manager;
use fleetwatch_testenv::{ControlPlane, ControlPlaneBuilder, Result};
use tokio::sync::OnceCell;

const SWITCH: &str = "FLEETWATCH_TESTS_IN_MEMORY";

/// Parts of the names of the tests that run only against a real server.
#[rustfmt::skip]
const NEED_A_REAL_PROCESS: &[&str] = &[
    // They test the wire, or ask the real server what is right.
    "connections::", "parsers::", "protobuf::", "transport::", "websockets::",
    "a_streaming_list_may_come_compressed", "a_server_that_refuses_the_connection", "requests_are_counted_by_code",
    "a_federated_cluster_is_a_member", "kubeconfigs_work_as_people_save_them", "sick_members_show_in_the_metrics",
    // They need files, other processes or real threads.
    "a_rotated_token_is_picked_up", "replicas::rival::", "replicas::stalls::", "observe::logs::", "nothing_is_left_of_10000_objects",
    // They write without a pause, so that virtual time would never move.
    "a_flooding_kind_delays_no_other", "beside_fifty_sick_ones_and_a_flood",
    // They need a watch cache, an extension server or a ResourceQuota.
    "a_restore_under_a_running_api_server", "a_broken_extension_api", "echoes_start_no_run",
    // They need webhook configurations, and a server that calls over TLS.
    "webhooks::certificates::", "a_configuration_that_is_edited", "behind_its_service", "a_replica_that_converts",
    // They choose their clusters themselves.
    "in_memory::", "simulation::", "examples::app_operator::", "examples::database_operator::",
];

type Slot = Cell<Option<&'static ControlPlane>>;

thread_local! {
    // Each test has a thread of its own.
    static SHARED: Slot = const { Cell::new(None) };
    static OTHER: Slot = const { Cell::new(None) };
}

pub fn is_in_memory() -> bool {
    std::env::var_os(SWITCH).is_some()
}

fn plane_builder() -> ControlPlaneBuilder {
    let builder = ControlPlane::builder();
    if is_in_memory() {
        builder.in_memory()
    } else {
        builder
    }
}

async fn of_this_test(slot: &'static LocalKey<Slot>) -> &'static ControlPlane {
    if let Some(plane) = slot.get() {
        return plane;
    }
    let started = plane_builder().start().await.unwrap();
    // Another part of the test may have been quicker.
    let plane = slot.get().unwrap_or_else(|| Box::leak(Box::new(started)));
    slot.set(Some(plane));
    plane
}

pub async fn shared_plane() -> &'static ControlPlane {
    if is_in_memory() {
        of_this_test(&SHARED).await
    } else {
        ControlPlane::shared().await
    }
}

/// A second cluster beside the shared one.
pub async fn other_plane() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    if is_in_memory() {
        return of_this_test(&OTHER).await;
    }
    PLANE
        .get_or_init(async || ControlPlane::start().await.unwrap())
        .await
}

/// A cluster that the test may stop and restore.
pub async fn own_plane() -> Result<ControlPlane> {
    own_plane_with([]).await
}

/// The same with controllers of kube-controller-manager.
pub async fn own_plane_with<const N: usize>(controllers: [&str; N]) -> Result<ControlPlane> {
    if is_in_memory() {
        shared_plane().await;
    }
    plane_builder()
        .controller_manager(controllers)
        .start()
        .await
}

/// A manager that can find the test's clusters by their configurations.
pub fn new_manager(name: impl Into<String>) -> Manager {
    match SHARED.get().or(OTHER.get()) {
        Some(plane) => plane.connect(Manager::new(name)),
        None => Manager::new(name),
    }
}

/// Sets up what the tests on the shared cluster have in common.
pub async fn once_per_plane(done: &OnceCell<()>, set_up: impl Future<Output = ()>) {
    if is_in_memory() {
        set_up.await;
    } else {
        done.get_or_init(|| set_up).await;
    }
}

#[test]
fn the_other_tests_pass_in_memory_too() {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    // With one thread, the tests would share it.
    tests
        .arg("--test-threads=2")
        .env(SWITCH, "1")
        .env("FLEETWATCH_SEED", "1");
    let output = tests
        .args(NEED_A_REAL_PROCESS.iter().flat_map(|name| ["--skip", name]))
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !report.contains(" 0 passed"),
        "{report}"
    );
}
