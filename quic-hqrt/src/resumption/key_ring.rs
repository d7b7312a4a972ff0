//! Ticket keys with their validity periods, as they are stored.

use std::time::Duration;

use boringssl_patches::TicketKey;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::stored::Blob;
use crate::random::random;

/// Long enough for a client that connects daily, and half of what BoringSSL allows by default.
pub(crate) const TICKET_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// How far ahead a key may be scheduled to start sealing.
pub(super) const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ring {
    pub(super) keys: Vec<Key>,
}

/// Times are POSIX seconds.
#[derive(Serialize, Deserialize)]
pub(super) struct Key {
    pub(super) name: Blob,
    secret: Blob,
    pub(super) seals_from: u64,
    pub(super) seals_until: u64,
    pub(super) expires: u64,
}

impl Key {
    pub(super) fn new(seals_from: u64, seals_until: u64) -> Self {
        Self {
            name: random::<8>()[..].into(),
            secret: Zeroizing::new(random::<32>())[..].into(),
            seals_from,
            seals_until,
            expires: seals_until + TICKET_LIFETIME.as_secs(),
        }
    }

    /// A key that was made while the clock was far ahead would not be erased for as long.
    pub(super) fn is_from_the_future(&self, now: u64) -> bool {
        self.seals_from > now + MAX_DELAY.as_secs()
    }

    pub(super) fn stop_sealing_at(&mut self, time: u64) {
        (self.seals_until, self.expires) = (time, time + TICKET_LIFETIME.as_secs());
    }

    pub(super) fn for_tls(&self) -> Option<TicketKey> {
        let secret = Zeroizing::new(self.secret.0[..].try_into().ok()?);
        Some(TicketKey { name: self.name.0[..].try_into().ok()?, secret })
    }
}
