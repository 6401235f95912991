//! The usual `process_` metrics. They come from `/proc`, and are absent where there is none.

use std::fs;

use super::samples::{Samples, families};

/// The unit of times in `/proc`, which is part of Linux's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

families! {
    CPU: COUNTER "process_cpu_seconds_total" [] "CPU time, user and system.";
    STARTED: GAUGE "process_start_time_seconds" [] "When the process started, in Unix time.";
    RESIDENT: GAUGE "process_resident_memory_bytes" [] "Resident memory.";
    VIRTUAL: GAUGE "process_virtual_memory_bytes" [] "Virtual memory.";
    THREADS: GAUGE "process_threads" [] "Threads of the operating system.";
    OPEN_FILES: GAUGE "process_open_fds" [] "Open file descriptors.";
    MAX_FILES: GAUGE "process_max_fds" [] "The limit on open file descriptors.";
}

pub(super) fn measure(samples: &mut Samples) {
    let [stat, status, limits, system] = ["self/stat", "self/status", "self/limits", "stat"]
        .map(|file| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default());
    // Fields are numbered as in proc(5). The second is the program's name, which may contain anything.
    let seconds = |field: usize| {
        let ticks: f64 = stat
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(field - 3)?
            .parse()
            .ok()?;
        Some(ticks / TICKS_PER_SECOND)
    };
    let sum = |one: Option<f64>, other: Option<f64>| Some(one? + other?);
    let values = [
        (CPU, sum(seconds(14), seconds(15))),
        (STARTED, sum(number_after("btime", &system), seconds(22))),
        (
            RESIDENT,
            number_after("VmRSS:", &status).map(|kib| kib * 1024.0),
        ),
        (
            VIRTUAL,
            number_after("VmSize:", &status).map(|kib| kib * 1024.0),
        ),
        (THREADS, number_after("Threads:", &status)),
        (
            OPEN_FILES,
            fs::read_dir("/proc/self/fd")
                .ok()
                .map(|open| open.count() as f64),
        ),
        (MAX_FILES, number_after("Max open files", &limits)),
    ];
    for (family, value) in values {
        if let Some(value) = value {
            samples.put(family, &[], value);
        }
    }
}

fn number_after(label: &str, text: &str) -> Option<f64> {
    text.lines()
        .find_map(|line| line.strip_prefix(label))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
