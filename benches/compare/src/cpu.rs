//! Pinning to a core, and reading a process's CPU time.

use std::{fs, io, ops::Sub, sync::LazyLock};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The first two that this process was allowed at its start. They are the same if it had only one.
pub(crate) static CORES: LazyLock<Cores> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
    let proxy = cores.next().unwrap_or(0);
    Cores { proxy, load: cores.next().unwrap_or(proxy) }
});

#[derive(Clone, Copy)]
pub(crate) struct Cores {
    pub(crate) proxy: usize,
    pub(crate) load: usize,
}

/// The unit of the times in `/proc`, whatever the kernel's own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

/// Pins the calling thread, and with it any process that it starts.
pub(crate) fn pin_to(cores: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set)
        .map_err(|error| io::Error::other(format!("cannot run on cores {cores:?}: {error}")))
}

/// Seconds of CPU, over all the threads of a process.
#[derive(Clone, Copy)]
pub(crate) struct CpuTime {
    pub(crate) user: f64,
    pub(crate) kernel: f64,
}

impl CpuTime {
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        Self::parse(&stat).ok_or_else(|| io::Error::other(format!("no CPU times in {stat:?}")))
    }

    /// The seconds of only those threads that are named as workers.
    pub(crate) fn of_workers(pid: u32) -> io::Result<f64> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
        let stats = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("stat")).ok());
        let workers = stats.filter(|stat| stat.contains("worker"));
        Ok(workers.filter_map(|stat| Self::parse(&stat)).map(Self::total).sum())
    }

    /// The times are fields 14 and 15. Field 2, the name, may hold spaces and brackets.
    fn parse(stat: &str) -> Option<Self> {
        let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(11);
        let mut seconds = || Some(fields.next()?.parse::<f64>().ok()? / TICKS_PER_SECOND);
        Some(Self { user: seconds()?, kernel: seconds()? })
    }

    pub(crate) fn total(self) -> f64 {
        self.user + self.kernel
    }
}

impl Sub for CpuTime {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { user: self.user - earlier.user, kernel: self.kernel - earlier.kernel }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_times_are_found_after_any_name() {
        let time =
            CpuTime::parse("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 250 125 3 4 20 0").unwrap();
        assert_eq!((time.user, time.kernel), (2.5, 1.25));
    }
}
