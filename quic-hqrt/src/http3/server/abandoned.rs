//! A connection's requests that came to nothing.
//!
//! Such a request gives its stream back at once, while the work that it began may go on elsewhere,
//! as in a proxy's origin. So the limit on streams does not bound that work, and this does.

use std::time::Duration;

use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(60);

/// A browser that leaves a page cancels all its streams. It may do so this often in a period.
const FULL_CANCELLATIONS: u64 = 10;

const MIN_ALLOWANCE: u64 = 1000;

pub(super) struct Abandoned {
    allowance: u64,
    count: u64,
    since: Instant,
}

impl Abandoned {
    pub(super) fn new(streams: u64) -> Self {
        let allowance = MIN_ALLOWANCE.max(FULL_CANCELLATIONS * streams);
        Self { allowance, count: 0, since: Instant::now() }
    }

    pub(super) fn note(&mut self) {
        if !self.calls_for_goaway() && self.since.elapsed() >= PERIOD {
            (self.count, self.since) = (0, Instant::now());
        }
        self.count += 1;
    }

    /// An honest client then loses nothing but the connection.
    pub(super) fn calls_for_goaway(&self) -> bool {
        self.count >= self.allowance
    }

    /// Only a client that goes on after GOAWAY gets this far.
    pub(super) fn calls_for_close(&self) -> bool {
        self.count >= 2 * self.allowance
    }
}
