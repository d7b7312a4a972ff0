//! When a server's tickets go. Those that hold a KEM ciphertext, a datagram each, stay out of the
//! first response's way.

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
    pub(super) has_spoken: bool,
    pub(super) has_unsent_data: bool,
}

pub(super) enum TicketHold {
    /// An unproved address, and so a replay, gets no ciphertext.
    UntilEstablished,
    Until(Instant),
    /// Firefox drops a ticket that comes before HTTP/3's SETTINGS.
    UntilSpoken(Instant),
    Released,
}

impl TicketHold {
    pub(super) fn new(has_ciphertexts: bool, is_established: bool, now: Instant) -> Self {
        match (has_ciphertexts, is_established) {
            (true, _) => Self::UntilEstablished,
            (false, true) => Self::UntilSpoken(now + GRACE),
            // With early data the application speaks in the first flight.
            (false, false) => Self::Released,
        }
    }

    pub(super) fn update(&mut self, progress: impl FnOnce() -> Progress, now: Instant) {
        match self {
            Self::Released => return,
            Self::UntilSpoken(deadline) => {
                if now >= *deadline || progress().has_spoken {
                    *self = Self::Released;
                }
                return;
            }
            Self::UntilEstablished | Self::Until(_) => (),
        }
        let Progress { established_at: Some(start), rtt, has_responded, has_unsent_data, .. } =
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
        match self {
            Self::Until(deadline) | Self::UntilSpoken(deadline) => Some(*deadline),
            Self::UntilEstablished | Self::Released => None,
        }
    }
}
