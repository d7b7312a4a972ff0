//! When a handshake's flights are retransmitted, and what is sent first.

use std::time::{Duration, Instant};

use crate::packet::Epoch;
use crate::recovery::RecoveryOps;
use crate::{BufFactory, Connection};

/// RFC 9002 §6.2.3 allows retransmission before the probe timeout "a limited number of times".
const MAX_EARLY_RETRANSMISSIONS_BY_SERVER: u8 = 3;
const MAX_EARLY_RETRANSMISSIONS_BY_CLIENT: u8 = 1;

/// Both sides' timers are set from the same round trip, so a duplicate ClientHello often arrives
/// just as the server has retransmitted its own flight.
const MIN_RETRANSMISSION_GAP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Flights {
    pub(crate) enabled: bool,
    early_retransmissions: u8,
    last_retransmission: Option<Instant>,
    pub(crate) holds_tickets: bool,
    pub(crate) timeouts_in_a_row: u8,
    /// Of the two that RFC 9002 §6.2.4 allows after a timeout.
    pending_probes: u8,
}

impl Flights {
    pub(crate) fn on_datagram_written(&mut self, was_written: bool) {
        self.pending_probes = if was_written { self.pending_probes.saturating_sub(1) } else { 0 };
    }
}

impl<F: BufFactory> Connection<F> {
    /// Until the handshake is confirmed, makes a probe carry all that is unacknowledged, in every
    /// packet number space, and retransmits it early when the peer shows that it was lost.
    ///
    /// Two datagrams of a retransmission are probes, and the rest wait for the congestion window.
    /// `Bbr2Gcongestion` does not do this.
    pub fn enable_flight_retransmission(&mut self) {
        self.flights.enabled = true;
    }

    /// Starts the current path from a round trip that an earlier connection measured (RFC 9002
    /// §6.2.2). The handshake's first probe timeout is then two round trips, where the RFC has
    /// three. `Bbr2Gcongestion` does not do this.
    pub fn remember_rtt(&mut self, rtt: Duration) {
        if let Ok(path) = self.paths.get_active_mut() {
            path.recovery.remember_rtt(rtt);
        }
    }

    /// Delays this server's tickets, or releases them.
    pub fn hold_tickets(&mut self, hold: bool) {
        self.flights.holds_tickets = hold;
    }

    pub(crate) fn may_send_crypto(&self, epoch: Epoch) -> bool {
        !(epoch == Epoch::Application && self.flights.holds_tickets)
    }

    pub(crate) fn retransmit_flight_on_timeout(&mut self, now: Instant) {
        self.flights.timeouts_in_a_row = self.flights.timeouts_in_a_row.saturating_add(1);
        if self.retransmit_flight("probe_timeout", now) && self.flights.timeouts_in_a_row > 1 {
            self.flights.pending_probes = 2;
        }
    }

    /// Call before sending. A flight of one datagram that has been lost twice goes in two copies.
    pub(crate) fn duplicate_single_probe(&mut self, now: Instant) {
        if self.flights.pending_probes == 1
            && self.paths.get_active_path_id().and_then(|id| self.write_pkt_type(id)).is_err()
        {
            self.retransmit_flight("probe_timeout", now);
        }
    }

    fn retransmit_flight(&mut self, trigger: &str, now: Instant) -> bool {
        if !self.flights.enabled || self.handshake_confirmed {
            return false;
        }
        let has_data =
            self.paths.get_active_mut().is_ok_and(|path| path.recovery.retransmit_flight());
        if has_data {
            self.flights.last_retransmission = Some(now);
            self.log_retransmission(trigger);
        }
        has_data
    }

    fn retransmit_early(&mut self, limit: u8, trigger: &str, now: Instant) {
        if self.flights.early_retransmissions < limit
            && self
                .flights
                .last_retransmission
                .is_none_or(|last| last + MIN_RETRANSMISSION_GAP <= now)
            && self.retransmit_flight(trigger, now)
        {
            self.flights.early_retransmissions += 1;
        }
    }

    /// Call before CRYPTO data at `offset` is processed.
    pub(crate) fn detect_duplicate_hello(&mut self, epoch: Epoch, offset: u64, now: Instant) {
        let has_start = self.crypto_ctx[epoch].crypto_stream.recv.off_front() > 0;
        if self.is_server && epoch == Epoch::Initial && offset == 0 && has_start {
            self.retransmit_early(MAX_EARLY_RETRANSMISSIONS_BY_SERVER, "duplicate_hello", now);
        }
    }

    /// Call before sending, when all that has arrived is processed.
    pub(crate) fn detect_missing_initial(&mut self, now: Instant) {
        if self.lacks_server_initial() {
            self.retransmit_early(MAX_EARLY_RETRANSMISSIONS_BY_CLIENT, "missing_initial", now);
        }
    }
}
