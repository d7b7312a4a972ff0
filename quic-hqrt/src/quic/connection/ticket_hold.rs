//! When a server's tickets go. Those that hold a KEM ciphertext, a datagram each, stay out of the
//! first response's way.

use std::time::{Duration, Instant};

/// Besides a round trip, how long the application has to finish its first response.
const GRACE: Duration = Duration::from_millis(10);

/// Well within the 10 s for which the client keeps its KEM key (H5).
const MAX_HOLD: Duration = Duration::from_secs(5);

/// What the server is doing.
pub(crate) struct Progress {
    pub(crate) established_at: Option<Instant>,
    pub(crate) rtt: Duration,
    pub(crate) has_responded: bool,
    pub(crate) has_written: bool,
    pub(crate) has_unsent_data: bool,
}

pub(crate) enum TicketHold {
    /// An unvalidated address, and so a replay, gets no ciphertext.
    UntilEstablished,
    Until(Instant),
    /// Firefox drops a ticket that comes before HTTP/3's SETTINGS.
    UntilFirstWrite(Instant),
    Released,
}

impl TicketHold {
    pub(crate) fn new(has_ciphertexts: bool, is_established: bool, now: Instant) -> Self {
        match (has_ciphertexts, is_established) {
            (true, _) => Self::UntilEstablished,
            (false, true) => Self::UntilFirstWrite(now + GRACE),
            // With early data the application writes in the first flight.
            (false, false) => Self::Released,
        }
    }

    pub(crate) fn update(&mut self, progress: impl FnOnce() -> Progress, now: Instant) {
        match self {
            Self::Released => return,
            Self::UntilFirstWrite(deadline) => {
                if now >= *deadline || progress().has_written {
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
            (true, _) => start + MAX_HOLD,
            (false, false) => start + (rtt + GRACE).min(MAX_HOLD),
            (false, true) => start,
        };
        *self = if now < deadline { Self::Until(deadline) } else { Self::Released };
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Until(deadline) | Self::UntilFirstWrite(deadline) => Some(*deadline),
            Self::UntilEstablished | Self::Released => None,
        }
    }
}
