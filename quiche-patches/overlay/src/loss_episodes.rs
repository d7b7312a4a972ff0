//! What later acknowledgements say about losses: that they were none (RFC 9438 §4.9), or that they
//! were persistent congestion (RFC 9002 §7.6).

use std::time::{Duration, Instant};

use crate::recovery::Sent;

/// RFC 9002 §7.6.1, in probe timeouts.
const PERSISTENT_CONGESTION_THRESHOLD: u32 = 3;

#[derive(Default)]
pub(crate) struct LossEpisodes {
    /// The losses behind the last reduction of the window, if that may be undone.
    open: Option<Losses>,
    /// Only packets sent after this can show persistent congestion.
    watched_since: Option<Instant>,
}

/// Packets that were declared lost and have not been acknowledged since.
#[derive(Clone, Copy)]
pub(crate) struct Losses {
    pub(crate) first: u64,
    pub(crate) count: usize,
}

impl LossEpisodes {
    pub(crate) fn on_losses(&mut self, losses: Losses, reduces_window: bool) {
        match &mut self.open {
            _ if reduces_window => self.open = Some(losses),
            Some(open) => open.count += losses.count,
            None => (),
        }
    }

    /// A congestion mark is never spurious.
    pub(crate) fn on_congestion_mark(&mut self) {
        self.open = None;
    }

    /// Call when a packet that was declared lost is acknowledged. Says whether that leaves the last
    /// reduction without a cause.
    pub(crate) fn refutes_reduction(&mut self, number: u64) -> bool {
        let Some(open) = self.open.as_mut().filter(|open| open.first <= number) else {
            return false;
        };
        open.count -= 1;
        self.open.take_if(|open| open.count == 0).is_some()
    }

    pub(crate) fn on_rtt_sample(&mut self, now: Instant) {
        self.watched_since.get_or_insert(now);
    }

    /// Call when losses have been declared. `pto` includes the peer's `max_ack_delay`.
    pub(crate) fn finds_persistent_congestion<'a>(
        &mut self,
        sent: impl Iterator<Item = &'a Sent>,
        pto: Duration,
        now: Instant,
    ) -> bool {
        let Some(since) = self.watched_since else { return false };
        let mut run_start = None;
        for packet in sent.filter(|packet| packet.time_sent > since) {
            match (packet.time_acked, packet.time_lost) {
                (None, None) => break,
                (Some(_), _) => run_start = None,
                (None, Some(_)) if !packet.ack_eliciting || packet.is_pmtud_probe => (),
                (None, Some(lost)) => {
                    let span = packet.time_sent - *run_start.get_or_insert(packet.time_sent);
                    if lost == now && span > pto * PERSISTENT_CONGESTION_THRESHOLD {
                        (self.open, self.watched_since) = (None, Some(now));
                        return true;
                    }
                }
            }
        }
        false
    }
}
