//! Where the library reads the time.

use std::cell::Cell;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

thread_local!(static VIRTUAL_START: Cell<Option<(Instant, SystemTime)>> = const { Cell::new(None) });

/// Makes everything on this thread go by tokio's clock: loss recovery, ticket ages, key rotation.
///
/// On a current-thread runtime whose time is paused, a test over a slow link then takes no time.
pub fn follow_tokio() {
    quiche::clock::set_source(|| tokio::time::Instant::now().into_std());
    if VIRTUAL_START.get().is_none() {
        VIRTUAL_START.set(Some((tokio::time::Instant::now().into_std(), SystemTime::now())));
    }
}

/// Sets the wall clock of a thread that [follows tokio](follow_tokio), as an operator or NTP might.
pub fn step_wall_to(time: SystemTime) {
    VIRTUAL_START.set(VIRTUAL_START.get().map(|_| (now(), time)));
}

pub(crate) fn now() -> Instant {
    match VIRTUAL_START.get() {
        Some(_) => tokio::time::Instant::now().into_std(),
        None => Instant::now(),
    }
}

/// The wall-clock time that tickets and replay stores go by.
pub fn wall() -> SystemTime {
    match VIRTUAL_START.get() {
        Some((instant, wall)) => wall + now().saturating_duration_since(instant),
        None => SystemTime::now(),
    }
}

pub(crate) fn posix_seconds() -> u64 {
    wall().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) struct TlsClock;

impl boringssl_patches::Clock for TlsClock {
    fn now() -> SystemTime {
        wall()
    }
}
