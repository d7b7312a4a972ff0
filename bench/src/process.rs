//! A process's memory, CPU time and descriptors, from Linux's /proc.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// In bytes.
pub(crate) fn resident(process: u32) -> anyhow::Result<f64> {
    status_field(process, "VmRSS:")
}

pub(crate) fn peak_resident(process: u32) -> anyhow::Result<f64> {
    status_field(process, "VmHWM:")
}

fn status_field(process: u32, name: &str) -> anyhow::Result<f64> {
    let path = format!("/proc/{process}/status");
    let status = std::fs::read_to_string(&path).context("this needs Linux's /proc")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
    Ok(line.with_context(|| format!("{path} has no {name}"))?.trim().parse::<f64>()? * 1024.0)
}

/// The nanoseconds that each of a process's threads has run, in user space and in the kernel.
pub(crate) struct ThreadTimes(HashMap<OsString, u64>);

impl ThreadTimes {
    pub(crate) fn read(process: u32) -> anyhow::Result<Self> {
        let threads = std::fs::read_dir(format!("/proc/{process}/task"));
        let times = threads.context("this needs Linux's /proc")?.filter_map(|thread| {
            // It may have just ended.
            let thread = thread.ok()?;
            let line = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), line.split(' ').next()?.parse().ok()?))
        });
        let times: HashMap<_, _> = times.collect();
        anyhow::ensure!(times.values().any(|time| *time > 0), "this kernel keeps no schedstat");
        Ok(Self(times))
    }

    /// Thread by thread, because an idle thread that ends takes its time out of the total.
    pub(crate) fn since(&self, earlier: &Self) -> Duration {
        let before = |thread| earlier.0.get(thread).copied().unwrap_or(0);
        let spent = self.0.iter().map(|(thread, time)| time.saturating_sub(before(thread)));
        Duration::from_nanos(spent.sum())
    }
}

/// Thousands of clients have a socket each. If this fails, opening one reports it.
pub(crate) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(1 << 20)), maximum });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_end_or_begin_do_not_distort_the_time() {
        let times =
            |list: [(&str, u64); 2]| ThreadTimes(list.map(|(id, time)| (id.into(), time)).into());
        let (before, after) = (times([("1", 100), ("2", 900)]), times([("1", 130), ("3", 7)]));
        assert_eq!(after.since(&before), Duration::from_nanos(37));
    }
}
