//! A process's resident memory, from Linux's /proc.

use anyhow::Context;

/// In bytes. `process` is a process ID or `self`.
pub(crate) fn now(process: &str) -> anyhow::Result<f64> {
    field(process, "VmRSS:")
}

/// The most that it has been.
pub(crate) fn peak(process: &str) -> anyhow::Result<f64> {
    field(process, "VmHWM:")
}

fn field(process: &str, name: &str) -> anyhow::Result<f64> {
    let path = format!("/proc/{process}/status");
    let status = std::fs::read_to_string(&path).context("this needs Linux's /proc")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
    Ok(line.with_context(|| format!("{path} has no {name}"))?.trim().parse::<f64>()? * 1024.0)
}
