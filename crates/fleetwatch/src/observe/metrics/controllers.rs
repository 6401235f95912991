//! The metrics of runs, queues and keys.

use std::time::Duration;

use super::sheet::{Sheet, families};
use crate::controller::dispatcher::{census::Census, handle::ControllerHandle};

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

pub(super) fn measure_runtime(blocked_for: Duration, sheet: &mut Sheet) {
    sheet.put(BLOCKED, &[], blocked_for.as_secs_f64());
}

pub(super) fn measure(controller: &ControllerHandle, sheet: &mut Sheet) {
    let Some(census) = controller.census() else { return };
    sheet.put(STALLED, &[controller.name()], controller.saturated_for().as_secs_f64());
    measure_runs(controller.name(), &census, sheet);
    measure_queue(controller.name(), &census, sheet);
    for (cluster, lane) in &census.lanes {
        let labels = &[cluster.as_str(), controller.name()];
        sheet.put(KEYS, labels, lane.keys as f64);
        sheet.put(FAILING, labels, lane.failing as f64);
        sheet.put(WAITING, labels, lane.waiting.into());
    }
}

fn measure_runs(name: &str, census: &Census, sheet: &mut Sheet) {
    let tally = &census.tally;
    // No run can end in `requeue`, but queries written for controller-runtime may expect the series.
    let results = [
        ("success", tally.settled),
        ("error", tally.errors),
        ("requeue_after", tally.requeued),
        ("requeue", 0),
    ];
    for (result, runs) in results {
        sheet.put(RESULTS, &[name, result], runs as f64);
    }
    for (reason, runs) in &tally.runs {
        sheet.put(REASONS, &[name, reason], *runs as f64);
    }
    sheet.put(ERRORS, &[name], tally.errors as f64);
    sheet.put(TERMINAL_ERRORS, &[name], tally.terminal_errors as f64);
    sheet.put(PANICS, &[name], tally.panics as f64);
    sheet.put(TIMEOUTS, &[name], tally.timeouts as f64);
    sheet.put_histogram(RUN_TIME, &[name], &tally.run_time);
    sheet.put(WORKERS, &[name], census.workers as f64);
    sheet.put(WORKING, &[name], census.working as f64);
    sheet.put(SLOWED, &[name], census.slowed as f64);
}

fn measure_queue(name: &str, census: &Census, sheet: &mut Sheet) {
    let (labels, ages) = (&[name, name], census.running_for.iter());
    // controller-runtime's numbers for an ordinary item and for one from an initial list.
    sheet.put(DEPTH, &[name, name, "0"], census.fresh as f64);
    sheet.put(DEPTH, &[name, name, "-100"], census.backlog as f64);
    sheet.put(ADDS, labels, census.adds as f64);
    sheet.put(RETRIES, labels, census.tally.timers as f64);
    sheet.put_histogram(QUEUE_TIME, labels, &census.tally.queue_time);
    sheet.put_histogram(WORK_TIME, labels, &census.tally.work_time);
    sheet.put(UNFINISHED, labels, ages.clone().sum::<Duration>().as_secs_f64());
    sheet.put(LONGEST, labels, ages.max().map_or(0.0, Duration::as_secs_f64));
}
