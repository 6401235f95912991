//! The metrics of runs, queues and keys.

use std::time::Duration;

use super::samples::{Samples, families};
use crate::controller::dispatcher::{handle::ControllerHandle, snapshot::MetricsSnapshot};

families! {
    RESULTS: COUNTER "controller_runtime_reconcile_total" [controller, result] "Finished runs, by result.";
    ERRORS: COUNTER "controller_runtime_reconcile_errors_total" [controller] "Runs that failed.";
    TERMINAL_ERRORS: COUNTER "controller_runtime_terminal_reconcile_errors_total" [controller]
        "Runs that failed with an error that is not retried.";
    PANICS: COUNTER "controller_runtime_reconcile_panics_total" [controller] "Runs that panicked.";
    TIMEOUTS: COUNTER "controller_runtime_reconcile_timeouts_total" [controller]
        "Runs that were ended by the controller's timeout.";
    RUN_TIME: HISTOGRAM "controller_runtime_reconcile_time_seconds" [controller]
        "How long runs took, waits for caches included.";
    WORKERS: GAUGE "controller_runtime_max_concurrent_reconciles" [controller] "The controller's workers.";
    WORKING: GAUGE "controller_runtime_active_workers" [controller] "Runs that hold a worker.";

    DEPTH: GAUGE "workqueue_depth" [controller, name, priority] "Keys that are due and have not started.";
    ADDS: COUNTER "workqueue_adds_total" [controller, name] "Times that a key entered the queue.";
    RETRIES: COUNTER "workqueue_retries_total" [controller, name]
        "Times that a key was put off until later, by a retry or by its own timer.";
    QUEUE_TIME: HISTOGRAM "workqueue_queue_duration_seconds" [controller, name]
        "How long keys were in the queue before they started.";
    WORK_TIME: HISTOGRAM "workqueue_work_duration_seconds" [controller, name]
        "How long keys took once they had started.";
    UNFINISHED: GAUGE "workqueue_unfinished_work_seconds" [controller, name]
        "The summed age of the runs under way.";
    LONGEST: GAUGE "workqueue_longest_running_processor_seconds" [controller, name]
        "The age of the oldest run under way.";

    REASONS: COUNTER "fleetwatch_controller_runs_total" [controller, reason]
        "Finished runs, by what woke them first.";
    SLOWED: GAUGE "fleetwatch_controller_slowed_keys" [controller]
        "Keys that are slowed down because they keep waking themselves or each other.";
    STALLED: GAUGE "fleetwatch_controller_stalled_seconds" [controller]
        "How long every worker has been busy, with no run ending other than by its timeout.";
    BLOCKED: GAUGE "fleetwatch_runtime_blocked_seconds" []
        "How long every thread of the runtime has been too busy to start a task.";
    KEYS: GAUGE "fleetwatch_controller_keys" [cluster, controller] "Keys that the controller knows.";
    FAILING: GAUGE "fleetwatch_controller_failing_keys" [cluster, controller] "Keys whose last run failed.";
    WAITING: GAUGE "fleetwatch_controller_waiting" [cluster, controller]
        "1 while the controller's own objects or syncing sources have not loaded.";
}

pub(super) fn measure_runtime(blocked_for: Duration, samples: &mut Samples) {
    samples.put(BLOCKED, &[], blocked_for.as_secs_f64());
}

pub(super) fn measure(controller: &ControllerHandle, samples: &mut Samples) {
    let Some(snapshot) = controller.snapshot() else {
        return;
    };
    samples.put(
        STALLED,
        &[controller.name()],
        controller.saturated_for().as_secs_f64(),
    );
    measure_runs(controller.name(), &snapshot, samples);
    measure_queue(controller.name(), &snapshot, samples);
    for (cluster, cluster_state) in &snapshot.clusters {
        let labels = &[cluster.as_str(), controller.name()];
        samples.put(KEYS, labels, cluster_state.keys as f64);
        samples.put(FAILING, labels, cluster_state.failing as f64);
        samples.put(WAITING, labels, cluster_state.waiting.into());
    }
}

fn measure_runs(name: &str, snapshot: &MetricsSnapshot, samples: &mut Samples) {
    let counters = &snapshot.counters;
    // No run can end in `requeue`, but queries written for controller-runtime may expect the series.
    let results = [
        ("success", counters.settled),
        ("error", counters.errors),
        ("requeue_after", counters.requeued),
        ("requeue", 0),
    ];
    for (result, runs) in results {
        samples.put(RESULTS, &[name, result], runs as f64);
    }
    for (reason, runs) in &counters.runs {
        samples.put(REASONS, &[name, reason], *runs as f64);
    }
    samples.put(ERRORS, &[name], counters.errors as f64);
    samples.put(TERMINAL_ERRORS, &[name], counters.terminal_errors as f64);
    samples.put(PANICS, &[name], counters.panics as f64);
    samples.put(TIMEOUTS, &[name], counters.timeouts as f64);
    samples.put_histogram(RUN_TIME, &[name], &counters.run_time);
    samples.put(WORKERS, &[name], snapshot.workers as f64);
    samples.put(WORKING, &[name], snapshot.working as f64);
    samples.put(SLOWED, &[name], snapshot.slowed as f64);
}

fn measure_queue(name: &str, snapshot: &MetricsSnapshot, samples: &mut Samples) {
    let (labels, ages) = (&[name, name], snapshot.running_for.iter());
    // controller-runtime's numbers for an ordinary item and for one from an initial list.
    samples.put(DEPTH, &[name, name, "0"], snapshot.normal as f64);
    samples.put(DEPTH, &[name, name, "-100"], snapshot.low as f64);
    samples.put(ADDS, labels, snapshot.adds as f64);
    samples.put(RETRIES, labels, snapshot.counters.timers as f64);
    samples.put_histogram(QUEUE_TIME, labels, &snapshot.counters.queue_time);
    samples.put_histogram(WORK_TIME, labels, &snapshot.counters.work_time);
    samples.put(
        UNFINISHED,
        labels,
        ages.clone().sum::<Duration>().as_secs_f64(),
    );
    samples.put(
        LONGEST,
        labels,
        ages.max().map_or(0.0, Duration::as_secs_f64),
    );
}
