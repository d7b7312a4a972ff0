//! What a client does when the server's answer to its 0-RTT data is known.

use std::time::Instant;

use crate::packet::Epoch;
use crate::recovery::RecoveryOps;
use crate::{BufFactory, Connection, Error, Result, TransportParams};

/// The state of a client's 0-RTT data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlyData {
    /// None was offered, or this is a server.
    NotOffered,
    /// The server has not answered yet.
    Offered,
    /// The server accepted it.
    Accepted,
    /// The server refused it. Every stream and every queued DATAGRAM is forgotten, and the
    /// application writes again what it still wants to send (RFC 9001 §4.6.2).
    Refused,
}

// Values of BoringSSL's `ssl_early_data_reason_t`.
const REASON_UNKNOWN: u32 = 0;
const REASON_ACCEPTED: u32 = 2;

impl<F: BufFactory> Connection<F> {
    /// The state of this client's 0-RTT data.
    pub fn early_data(&self) -> EarlyData {
        self.early_data
    }

    /// Sets the server's transport parameters from the connection that gave the ticket, as the
    /// limits for 0-RTT data.
    pub fn set_remembered_transport_params(&mut self, encoded: &[u8]) -> Result<()> {
        let tracked = self.peer_transport_params_track_unknown;
        let remembered = TransportParams::decode(encoded, self.is_server, tracked)?;
        let defaults = TransportParams::default();
        // RFC 9000 §7.4.1: these belong to the old connection.
        self.process_peer_transport_params(TransportParams {
            ack_delay_exponent: defaults.ack_delay_exponent,
            max_ack_delay: defaults.max_ack_delay,
            stateless_reset_token: None,
            ..remembered
        })
    }

    /// Follows TLS's verdict. Runs before the server's new limits are applied.
    pub(crate) fn track_early_data(&mut self, now: Instant) {
        match (self.early_data, self.handshake.early_data_reason()) {
            (EarlyData::NotOffered, _) if !self.is_server && self.is_in_early_data() => {
                self.early_data = EarlyData::Offered;
            }
            (EarlyData::Offered, REASON_UNKNOWN) => (),
            (EarlyData::Offered, REASON_ACCEPTED) => self.early_data = EarlyData::Accepted,
            (EarlyData::Offered, _) => {
                self.early_data = EarlyData::Refused;
                self.forget_early_data(now);
            }
            _ => (),
        }
    }

    fn forget_early_data(&mut self, now: Instant) {
        // Once TLS is done, the 1-RTT key has taken the 0-RTT key's place.
        if !self.handshake.is_completed() {
            self.crypto_ctx[Epoch::Application].crypto_seal = None;
        }
        // RFC 9002 §6.4: these packets will never be acknowledged, and are no sign of congestion.
        let status = self.handshake_status();
        for (_, path) in self.paths.iter_mut() {
            path.recovery.on_pkt_num_space_discarded(Epoch::Application, status, now);
        }

        self.streams.reset_all();
        self.dgram_send_queue.purge(|_| true);
        self.peer_transport_params = TransportParams::default();
        (self.tx_data, self.last_tx_data, self.max_tx_data, self.tx_cap) = (0, 0, 0, 0);
        (self.blocked_limit, self.reported_blocked_limit) = (None, None);
        self.streams_blocked_bidi_state = Default::default();
        self.streams_blocked_uni_state = Default::default();
    }

    /// Carries accepted 0-RTT streams over to the server's current limits.
    pub(crate) fn adopt_limits(&mut self, current: &TransportParams) -> Result<()> {
        if self.early_data != EarlyData::Accepted {
            return Ok(());
        }
        let limits = |params: &TransportParams| {
            [
                params.initial_max_data,
                params.initial_max_stream_data_bidi_local,
                params.initial_max_stream_data_bidi_remote,
                params.initial_max_stream_data_uni,
                params.initial_max_streams_bidi,
                params.initial_max_streams_uni,
                params.max_datagram_frame_size.unwrap_or(0),
            ]
        };
        // RFC 9000 §7.4.1, RFC 9221 §3: a server that accepts 0-RTT data must not lower a limit.
        let remembered = limits(&self.peer_transport_params);
        if limits(current).iter().zip(remembered).any(|(now, before)| *now < before) {
            return Err(Error::InvalidState);
        }
        self.streams.raise_send_limits(current);
        Ok(())
    }
}
