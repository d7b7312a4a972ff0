//! Key updates that this side starts, the AEAD limits, and the end of old keys (RFC 9001 §6, §4.9).

use std::time::{Duration, Instant};

use crate::crypto::Algorithm;
use crate::packet::{Epoch, KeyUpdate};
use crate::recovery::RecoveryOps;
use crate::{BufFactory, Connection, Error, Result, WireErrorCode};

/// RFC 9001 §6.6, for AES-GCM. ChaCha20-Poly1305's is out of reach.
const CONFIDENTIALITY_LIMIT: u64 = 1 << 23;

/// Packets kept in reserve for the close.
const CLOSING_PACKETS: u64 = 16;

/// Stands for the packet number and the deadline of an update that the peer has not answered.
const UNANSWERED: (u64, Duration) = (u64::MAX, Duration::from_secs(365 * 24 * 3600));

pub(crate) struct KeyUpdates {
    packets_per_key: u64,
    wanted: bool,
    /// Packet numbers run on through all spaces, so counting from here errs on the safe side.
    first_pkt_num: u64,
    phase: Phase,
    early_key_expires: Option<Instant>,
    forgeries: u64,
    pub(crate) count: u64,
}

/// How far the current key is on its way to being replaceable.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unacknowledged,
    AskedForAck,
    /// §6.5: the peer may still have the key before it, and not yet the next.
    SettlingUntil(Instant),
    Settled,
}

impl Default for KeyUpdates {
    fn default() -> Self {
        Self {
            packets_per_key: CONFIDENTIALITY_LIMIT / 2,
            wanted: false,
            first_pkt_num: 0,
            phase: Phase::Unacknowledged,
            early_key_expires: None,
            forgeries: 0,
            count: 0,
        }
    }
}

impl KeyUpdates {
    /// Either side has started an update, and our packets from `next_pkt_num` on use the new key.
    pub(crate) fn begin_phase(&mut self, next_pkt_num: u64) {
        (self.first_pkt_num, self.wanted) = (next_pkt_num, false);
        self.phase = Phase::Unacknowledged;
        self.count += 1;
    }

    pub(crate) fn timer(&self) -> Option<Instant> {
        let settles = if let Phase::SettlingUntil(time) = self.phase { Some(time) } else { None };
        settles.into_iter().chain(self.early_key_expires).min()
    }
}

impl<F: BufFactory> Connection<F> {
    /// Starts a key update as soon as RFC 9001 allows one.
    pub fn update_keys(&mut self) {
        self.key_updates.wanted = true;
    }

    /// Sets after how many packets a key update starts by itself. The default is also the maximum:
    /// half of AES-GCM's limit.
    pub fn set_packets_per_key(&mut self, packets: u64) {
        self.key_updates.packets_per_key = packets.min(CONFIDENTIALITY_LIMIT / 2);
    }

    /// How many key updates there have been, whoever started them.
    pub fn key_update_count(&self) -> u64 {
        self.key_updates.count
    }

    fn uses_chacha(&self, epoch: Epoch) -> bool {
        let open = self.crypto_ctx[epoch].crypto_open.as_ref();
        open.is_some_and(|open| open.alg() == Algorithm::ChaCha20_Poly1305)
    }

    fn three_probe_timeouts(&self) -> Duration {
        let pto = self.paths.get_active().map_or(Duration::ZERO, |path| path.recovery.pto());
        3 * (pto + Duration::from_millis(self.peer_transport_params.max_ack_delay))
    }

    pub(crate) fn on_key_timeout(&mut self, now: Instant) {
        if matches!(self.key_updates.phase, Phase::SettlingUntil(time) if time <= now) {
            self.key_updates.phase = Phase::Settled;
        }
        if self.key_updates.early_key_expires.take_if(|time| *time <= now).is_some() {
            self.crypto_ctx[Epoch::Application].crypto_0rtt_open = None;
        }
    }

    fn detect_acknowledgement(&mut self, now: Instant) {
        let KeyUpdates { phase, first_pkt_num, count, .. } = self.key_updates;
        let is_acknowledged = || {
            self.paths.iter().any(|(_, path)| {
                path.recovery.get_largest_acked_on_epoch(Epoch::Application) >= Some(first_pkt_num)
            })
        };
        if matches!(phase, Phase::Unacknowledged | Phase::AskedForAck) && is_acknowledged() {
            self.key_updates.phase = match count {
                0 => Phase::Settled,
                _ => Phase::SettlingUntil(now + self.three_probe_timeouts()),
            };
        }
    }

    /// Call before each datagram is written.
    pub(crate) fn update_keys_if_due(&mut self, now: Instant) -> Result<()> {
        self.detect_acknowledgement(now);
        let updates = &self.key_updates;
        let used = self.next_pkt_num - updates.first_pkt_num;
        if !(updates.wanted || used >= updates.packets_per_key) || self.local_error.is_some() {
            return Ok(());
        }
        if used >= CONFIDENTIALITY_LIMIT - CLOSING_PACKETS && !self.uses_chacha(Epoch::Application)
        {
            return self.close(false, WireErrorCode::AeadLimitReached as u64, b"");
        }
        // §6.1. A client that lacks HANDSHAKE_DONE may not expect new keys.
        if !self.handshake_confirmed || (self.is_server && !self.handshake_done_acked) {
            return Ok(());
        }
        match updates.phase {
            Phase::Unacknowledged => {
                self.key_updates.phase = Phase::AskedForAck;
                self.send_ack_eliciting()
            }
            Phase::Settled if self.crypto_ctx[Epoch::Application].key_update.is_none() => {
                self.start_key_update(now)
            }
            _ => Ok(()),
        }
    }

    fn start_key_update(&mut self, now: Instant) -> Result<()> {
        let keys = &mut self.crypto_ctx[Epoch::Application];
        let (Some(open), Some(seal)) = (&mut keys.crypto_open, &mut keys.crypto_seal) else {
            return Err(Error::InvalidState);
        };
        let next_open = open.derive_next_packet_key()?;
        *seal = seal.derive_next_packet_key()?;
        keys.key_update = Some(KeyUpdate {
            crypto_open: std::mem::replace(open, next_open),
            pn_on_update: UNANSWERED.0,
            update_acked: true,
            timer: now + UNANSWERED.1,
        });
        self.key_phase = !self.key_phase;
        self.key_updates.begin_phase(self.next_pkt_num);
        self.log_local_key_update(now);
        self.send_ack_eliciting()
    }

    /// A 1-RTT packet was opened with the current key. After the first such, the key before it
    /// stays for three probe timeouts, whether that was a 1-RTT key (§6.5) or the 0-RTT key (§4.9.3).
    pub(crate) fn opened_with_current_key(&mut self, pkt_num: u64, now: Instant) {
        let keys = &self.crypto_ctx[Epoch::Application];
        if keys.crypto_0rtt_open.is_none() && keys.key_update.is_none() {
            return;
        }
        let expires = now + self.three_probe_timeouts();
        let keys = &mut self.crypto_ctx[Epoch::Application];
        if keys.crypto_0rtt_open.is_some() {
            self.key_updates.early_key_expires.get_or_insert(expires);
        }
        if let Some(update) = &mut keys.key_update {
            if update.pn_on_update == UNANSWERED.0 {
                update.timer = expires;
            }
            update.pn_on_update = update.pn_on_update.min(pkt_num);
        }
    }

    /// §6.6: counts a packet that failed authentication against the integrity limit.
    pub(crate) fn count_forgery(&mut self) {
        self.key_updates.forgeries += 1;
        let limit = if self.uses_chacha(Epoch::Application) { 1 << 36 } else { 1 << 52 };
        if self.key_updates.forgeries > limit {
            self.close(false, WireErrorCode::AeadLimitReached as u64, b"").ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_utils::{emit_flight, Pipe};

    fn connected() -> Pipe {
        let mut pipe = Pipe::new("cubic").unwrap();
        pipe.handshake().unwrap();
        pipe.client.send_ack_eliciting().unwrap();
        pipe.advance().unwrap();
        pipe
    }

    fn close_code(connection: &Connection) -> Option<u64> {
        connection.local_error().map(|error| error.error_code)
    }

    #[test]
    fn a_key_that_cannot_be_replaced_is_not_used_past_its_limit() {
        for (used, expected) in [
            (CONFIDENTIALITY_LIMIT - 100, None),
            (CONFIDENTIALITY_LIMIT - CLOSING_PACKETS, Some(WireErrorCode::AeadLimitReached as u64)),
        ] {
            let mut pipe = connected();
            // The peer never hears of this update, so no second one can follow.
            pipe.client.update_keys();
            emit_flight(&mut pipe.client).unwrap();
            assert_eq!(pipe.client.key_update_count(), 1);
            pipe.client.next_pkt_num += used;
            emit_flight(&mut pipe.client).unwrap();
            assert_eq!(close_code(&pipe.client), expected);
        }
    }

    #[test]
    fn forgeries_past_the_integrity_limit_end_the_connection() {
        let mut pipe = connected();
        pipe.server.key_updates.forgeries = (1 << 52) - 1;
        for expected in [None, Some(WireErrorCode::AeadLimitReached as u64)] {
            pipe.client.send_ack_eliciting().unwrap();
            let (mut datagram, _) = emit_flight(&mut pipe.client).unwrap().remove(0);
            *datagram.last_mut().unwrap() ^= 1;
            pipe.server_recv(&mut datagram).unwrap();
            assert_eq!(close_code(&pipe.server), expected);
        }
    }
}
