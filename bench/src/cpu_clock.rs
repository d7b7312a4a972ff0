//! The CPU time of the calling thread.

use std::time::Duration;

#[expect(unsafe_code, reason = "std has no CPU clock")]
pub(crate) fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    let result = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    assert_eq!(result, 0, "this system has no per-thread CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
