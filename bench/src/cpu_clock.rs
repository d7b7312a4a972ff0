//! The CPU time of a thread or a process.

#![expect(unsafe_code, reason = "std has no CPU clock")]

use std::io;
use std::time::Duration;

use anyhow::Context;

#[derive(Clone, Copy)]
pub(crate) struct CpuClock(libc::clockid_t);

/// That of the calling thread.
pub(crate) fn now() -> Duration {
    CpuClock(libc::CLOCK_THREAD_CPUTIME_ID).read().expect("this system has no per-thread CPU clock")
}

impl CpuClock {
    /// A clock that other threads can read.
    pub(crate) fn of_this_thread() -> io::Result<Self> {
        // SAFETY: the thread is alive, and `clock` is a valid place for the result.
        Self::find(|clock| unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), clock) })
    }

    pub(crate) fn of_process(id: u32) -> anyhow::Result<Self> {
        let id = libc::pid_t::try_from(id)?;
        // SAFETY: `clock` is a valid place for the result.
        let found = Self::find(|clock| unsafe { libc::clock_getcpuclockid(id, clock) });
        found.with_context(|| format!("cannot read the CPU time of process {id}"))
    }

    fn find(call: impl FnOnce(&mut libc::clockid_t) -> libc::c_int) -> io::Result<Self> {
        let mut clock = 0;
        match call(&mut clock) {
            0 => Ok(Self(clock)),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    pub(crate) fn read(self) -> io::Result<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place for the result.
        match unsafe { libc::clock_gettime(self.0, &mut time) } {
            0 => Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
