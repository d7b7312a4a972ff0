//! Keeps keys and tickets out of core dumps.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Each step may be denied, as under the packaged unit, which has the same effect by itself.
pub(crate) fn prevent() {
    // Linux passes a dump to a handler under a limit of 0, and under a limit of 1 it does not.
    let maximum = getrlimit(Resource::Core).maximum;
    let current = Some(maximum.map_or(1, |maximum| maximum.min(1)));
    let _ = setrlimit(Resource::Core, Rlimit { current, maximum });
    // A dump that is made all the same has no memory in it.
    #[cfg(target_os = "linux")]
    let _ = std::fs::write("/proc/self/coredump_filter", "0");
}
