//! Getting a handshake's flights through: when to repeat one, and what goes first.

use std::time::{Duration, Instant};

use crate::packet::Epoch;
use crate::recovery::RecoveryOps;
use crate::{BufFactory, Connection};

/// RFC 9002 §6.2.3 allows repeats before the probe timeout "a limited number of times".
const MAX_EARLY_REPEATS_BY_SERVER: u8 = 3;
const MAX_EARLY_REPEATS_BY_CLIENT: u8 = 1;

/// Both sides' timers are set from the same round trip, so a repeated hello often arrives just as
/// the server has repeated its own flight.
const MIN_REPEAT_GAP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Flights {
    pub(crate) enabled: bool,
    early_repeats: u8,
    last_repeat: Option<Instant>,
    pub(crate) holds_tickets: bool,
    pub(crate) timeouts_in_a_row: u8,
    /// Of the two that RFC 9002 §6.2.4 allows after a timeout.
    probes_owed: u8,
}

impl Flights {
    pub(crate) fn on_datagram_written(&mut self, was_written: bool) {
        self.probes_owed = if was_written { self.probes_owed.saturating_sub(1) } else { 0 };
    }
}

impl<F: BufFactory> Connection<F> {
    /// Until the handshake is confirmed, makes a probe repeat all that is unacknowledged, in every
    /// packet number space, and repeats it early when the peer shows that it was lost.
    ///
    /// Two datagrams of a repeat are probes, and the rest wait for the congestion window. Only Reno
    /// and CUBIC do this.
    pub fn repeat_whole_flights(&mut self) {
        self.flights.enabled = true;
    }

    /// Starts the present path from a round trip that an earlier connection measured (RFC 9002
    /// §6.2.2). The handshake's first probe timeout is then two round trips, where the RFC has
    /// three. Only Reno and CUBIC do this.
    pub fn remember_rtt(&mut self, rtt: Duration) {
        if let Ok(path) = self.paths.get_active_mut() {
            path.recovery.remember_rtt(rtt);
        }
    }

    /// Keeps this server's tickets back, or lets them go.
    pub fn hold_tickets(&mut self, hold: bool) {
        self.flights.holds_tickets = hold;
    }

    pub(crate) fn may_send_crypto(&self, epoch: Epoch) -> bool {
        !(epoch == Epoch::Application && self.flights.holds_tickets)
    }

    pub(crate) fn repeat_flight_on_timeout(&mut self, now: Instant) {
        self.flights.timeouts_in_a_row = self.flights.timeouts_in_a_row.saturating_add(1);
        if self.repeat_flight("probe_timeout", now) && self.flights.timeouts_in_a_row > 1 {
            self.flights.probes_owed = 2;
        }
    }

    /// Call before sending. A flight of one datagram that has been lost twice goes in two copies.
    pub(crate) fn repeat_lone_probe(&mut self, now: Instant) {
        if self.flights.probes_owed == 1
            && self.paths.get_active_path_id().and_then(|id| self.write_pkt_type(id)).is_err()
        {
            self.repeat_flight("probe_timeout", now);
        }
    }

    fn repeat_flight(&mut self, trigger: &str, now: Instant) -> bool {
        if !self.flights.enabled || self.handshake_confirmed {
            return false;
        }
        let repeats = self.paths.get_active_mut().is_ok_and(|path| path.recovery.repeat_flight());
        if repeats {
            self.flights.last_repeat = Some(now);
            self.log_repeat(trigger);
        }
        repeats
    }

    fn repeat_early(&mut self, limit: u8, trigger: &str, now: Instant) {
        if self.flights.early_repeats < limit
            && self.flights.last_repeat.is_none_or(|last| last + MIN_REPEAT_GAP <= now)
            && self.repeat_flight(trigger, now)
        {
            self.flights.early_repeats += 1;
        }
    }

    /// Call before CRYPTO data at `offset` is taken in.
    pub(crate) fn notice_repeated_hello(&mut self, epoch: Epoch, offset: u64, now: Instant) {
        let has_start = self.crypto_ctx[epoch].crypto_stream.recv.off_front() > 0;
        if self.is_server && epoch == Epoch::Initial && offset == 0 && has_start {
            self.repeat_early(MAX_EARLY_REPEATS_BY_SERVER, "duplicate_hello", now);
        }
    }

    /// Call before sending, when all that has arrived is taken in.
    pub(crate) fn notice_missing_initial(&mut self, now: Instant) {
        if self.lacks_server_initial() {
            self.repeat_early(MAX_EARLY_REPEATS_BY_CLIENT, "missing_initial", now);
        }
    }
}
