//! The one place where quiche reads the time, so that a simulation can replace it.

use std::cell::Cell;
use std::time::Instant;

thread_local!(static SOURCE: Cell<fn() -> Instant> = const { Cell::new(Instant::now) });

/// The time that connections on this thread go by.
pub fn now() -> Instant {
    SOURCE.get()()
}

/// Makes connections on this thread go by `source`, which must never run backwards.
pub fn set_source(source: fn() -> Instant) {
    SOURCE.set(source);
}
