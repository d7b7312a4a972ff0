//! Keeps tickets that hold a KEM ciphertext, a datagram each, out of the first response's way.

use std::time::{Duration, Instant};

/// Besides a round trip, how long the application has to finish its first response.
const GRACE: Duration = Duration::from_millis(10);

/// Well within the 10 s for which the client keeps its KEM key (H5).
const LONGEST: Duration = Duration::from_secs(5);

/// What the server is doing.
pub(super) struct Progress {
    pub(super) established_at: Option<Instant>,
    pub(super) rtt: Duration,
    pub(super) has_responded: bool,
    pub(super) has_unsent_data: bool,
}

pub(super) enum TicketHold {
    /// An unproved address, and so a replay, gets no ciphertext.
    UntilEstablished,
    Until(Instant),
    Released,
}

impl TicketHold {
    pub(super) fn update(&mut self, progress: impl FnOnce() -> Progress, now: Instant) {
        if matches!(self, Self::Released) {
            return;
        }
        let Progress { established_at: Some(start), rtt, has_responded, has_unsent_data } =
            progress()
        else {
            return;
        };
        let deadline = match (has_unsent_data, has_responded) {
            (true, _) => start + LONGEST,
            (false, false) => start + (rtt + GRACE).min(LONGEST),
            (false, true) => start,
        };
        *self = if now < deadline { Self::Until(deadline) } else { Self::Released };
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        if let Self::Until(deadline) = self { Some(*deadline) } else { None }
    }
}
