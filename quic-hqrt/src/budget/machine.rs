//! The default budget, from what this process may use. Each figure is read once.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};

/// A quarter, since the kernel's buffers, the allocator and the service need the rest.
pub(super) fn memory_budget() -> u64 {
    static MEMORY: LazyLock<u64> = LazyLock::new(|| {
        let caps = [soft_limit(Resource::RLIMIT_DATA)].into_iter().flatten().chain(system_caps());
        caps.min().unwrap_or(u64::MAX) / 4
    });
    *MEMORY
}

/// The rest is for listeners, logs, idle connections to origins, and what is still closing.
pub(super) fn descriptor_budget() -> u64 {
    static DESCRIPTORS: LazyLock<u64> =
        LazyLock::new(|| soft_limit(Resource::RLIMIT_NOFILE).unwrap_or(1024) / 4 * 3);
    *DESCRIPTORS
}

fn soft_limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft)
}

#[cfg(target_os = "linux")]
fn system_caps() -> Vec<u64> {
    use std::fs::read_to_string;
    use std::path::Path;

    let physical = nix::sys::sysinfo::sysinfo().ok().map(|machine| machine.ram_total());
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let mount = Path::new("/sys/fs/cgroup");
    let files = Path::new(group).ancestors().map(|group| mount.join(group).join("memory.max"));
    let files = files.chain([mount.join("memory/memory.limit_in_bytes")]);
    let of_groups = files.map(|file| read_to_string(file).ok()?.trim().parse().ok());
    of_groups.chain([physical, soft_limit(Resource::RLIMIT_AS)]).flatten().collect()
}

#[cfg(not(target_os = "linux"))]
fn system_caps() -> Vec<u64> {
    vec![4 << 30]
}
