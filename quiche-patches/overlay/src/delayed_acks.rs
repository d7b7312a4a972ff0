//! Delayed acknowledgements (RFC 9000 §13.2).

use std::time::{Duration, Instant};

use crate::packet::{Epoch, PktNumSpace};
use crate::{BufFactory, Connection, Ecn};

/// One packet number space's.
#[derive(Default)]
pub struct DelayedAck {
    /// Until then an ACK goes only in a packet that is sent anyway.
    pub(crate) due: Option<Instant>,
    /// Since the last ACK, a packet has come out of order or with a congestion mark.
    is_urgent: bool,
}

impl<F: BufFactory> Connection<F> {
    /// Once the handshake is confirmed, lets the ACK of a single packet wait this long for other
    /// frames. The delay is kept within the `max_ack_delay` that we advertise.
    pub fn delay_acks(&mut self, delay: Duration) {
        let advertised = Duration::from_millis(self.local_transport_params.max_ack_delay);
        self.ack_delay = Some(delay.min(advertised));
    }

    /// Call before the packet is recorded as received.
    pub(crate) fn schedule_ack(&mut self, epoch: Epoch, number: u64, elicits: bool, now: Instant) {
        let delay = self.ack_delay.filter(|_| epoch == Epoch::Application);
        let PktNumSpace { delayed_ack, largest_rx_pkt_num, ack_elicited, .. } =
            &mut self.pkt_num_spaces[epoch];
        // RFC 9000 §13.2.1.
        delayed_ack.is_urgent |= number != *largest_rx_pkt_num + 1 || self.ecn.incoming == Ecn::Ce;
        // RFC 9000 §13.2.2: every second packet is acknowledged at once.
        if delayed_ack.is_urgent || (elicits && *ack_elicited) {
            delayed_ack.due = None;
        } else if elicits && self.handshake_confirmed {
            delayed_ack.due = delay.map(|delay| now + delay);
        }
    }

    pub(crate) fn ack_timer(&self) -> Option<Instant> {
        self.pkt_num_spaces[Epoch::Application].delayed_ack.due
    }

    pub(crate) fn on_ack_timeout(&mut self, now: Instant) {
        self.pkt_num_spaces[Epoch::Application].delayed_ack.due.take_if(|due| *due <= now);
    }
}
