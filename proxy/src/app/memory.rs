//! Watches the process's memory, on a thread that no other work can hold up.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use crate::{
    config::{Measure, MemoryLimit},
    net::pressure,
    observe::{OverloadStats, Stats, panics::Vital},
};

/// The pause between samples is what it would take to use up the rest at this many bytes a second.
const FASTEST_GROWTH: f64 = 2e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Closing some connections frees few whole pages, though it leaves room in many. So more are closed
/// at once only if memory has grown by one in this many parts of the limit.
const GROWTH_STEPS: u64 = 400;

/// Without a limit, the first version of cgroups shows a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

pub(super) fn watch(limit: MemoryLimit) -> io::Result<()> {
    // Opened once, since descriptors may run out together with memory.
    let mut status = match File::open("/proc/self/status") {
        Ok(status) => status,
        Err(error) => {
            tracing::warn!(%error, "cannot read /proc, so the memory limit has no effect");
            return Ok(());
        }
    };
    let stats = Stats::<OverloadStats>::new("overload.envoy".into());
    let sample = move || {
        let _vital = Vital("the thread that watches memory");
        let (mut text, mut relieved, mut used_then) = (String::new(), Instant::now(), 0);
        loop {
            let used = resident(&mut status, &mut text).unwrap_or(0);
            enforce(&limit, used, &stats);
            let has_grown = used > used_then + limit.bytes / GROWTH_STEPS;
            let is_due = has_grown && pressure::calls_for(Measure::CloseConnections)
                || relieved.elapsed() >= LONGEST_PAUSE;
            if is_due && limit.measures_at(used).next().is_some() {
                pressure::ask_for_relief();
                (relieved, used_then) = (Instant::now(), used);
            }
            let left = limit.bytes.saturating_sub(used) as f64 / FASTEST_GROWTH;
            thread::sleep(Duration::from_secs_f64(left).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    };
    thread::Builder::new().name("memory".into()).spawn(sample).map(drop)
}

fn enforce(limit: &MemoryLimit, used: u64, stats: &OverloadStats) {
    pressure::enforce(limit.measures_at(used));
    stats.percent_used.set((used as f64 * 100.0 / limit.bytes as f64) as usize);
    stats.shrinking.set(pressure::calls_for(Measure::Shrink).into());
    stats.refusing_requests.set(pressure::calls_for(Measure::RefuseRequests).into());
    stats.refusing_connections.set(pressure::calls_for(Measure::RefuseConnections).into());
}

/// Without the program's code, which the kernel can drop and read again.
fn resident(status: &mut File, text: &mut String) -> Option<u64> {
    text.clear();
    status.rewind().and_then(|()| status.read_to_string(text)).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The lowest memory limit of the process's cgroup and of those above it.
pub(crate) fn cgroup_limit() -> Option<u64> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// A container may be told a path from the host's root, and have only its own cgroup mounted. That
/// is then the last of the ancestors.
fn lowest_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |group| fs::read_to_string(mount.join(controllers).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|it| read(it)?.trim().parse::<u64>().ok()).min()
    };
    memberships.lines().filter_map(limit).min().filter(|bytes| *bytes < UNLIMITED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts_in_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "2000\n"),
            ("pod/proxy/memory.max", "max\n"),
            ("pod/small/memory.max", "1000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/old/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |memberships| lowest_limit(memberships, mount.path());
        assert_eq!(limit("0::/pod/proxy\n"), Some(2000));
        assert_eq!(limit("0::/pod/small\n"), Some(1000));
        assert_eq!(limit("5:cpu:/pod\n4:memory:/old\n0::/\n"), Some(3000));
        assert_eq!(limit("4:memory:/free\n0::/\n"), None);

        fs::write(mount.path().join("memory.max"), "4000\n").unwrap();
        assert_eq!(limit("0::/\n"), Some(4000));
        assert_eq!(limit("0::/seen/from/the/host\n"), Some(4000));
    }
}
