//! The memory limit of the container that this process runs in.

/// Where cgroups v2 and v1 show it to a container.
const FILES: [&str; 2] = [
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
];

pub(crate) fn memory_limit() -> Option<usize> {
    FILES
        .iter()
        .find_map(|file| parse(&std::fs::read_to_string(file).ok()?))
}

/// Without a limit, v2 says `max`, and v1 gives nearly the largest signed number.
fn parse(text: &str) -> Option<usize> {
    let bytes = text
        .trim()
        .parse::<u64>()
        .ok()
        .filter(|bytes| *bytes < 1 << 62)?;
    bytes.try_into().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_versions_of_cgroups_are_read() {
        let limits = ["268435456\n", "max\n", "9223372036854771712\n"].map(super::parse);
        assert_eq!(limits, [Some(256 << 20), None, None]);
    }
}
