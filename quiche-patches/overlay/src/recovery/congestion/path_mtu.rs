//! Path MTU discovery for a caller that sends batches of equal datagrams (RFC 8899, RFC 9000 §14.3).

use std::time::{Duration, Instant};

use super::recovery::Acked;
use super::Congestion;
use crate::events::Loss;
use crate::packet::Epoch;
use crate::path::Path;
use crate::recovery::{RecoveryOps, MINIMUM_WINDOW_PACKETS};
use crate::{clock, BufFactory, Connection, Result, SendInfo};

/// RFC 8899 §5.1.
const BASE_PLPMTU: usize = crate::MIN_CLIENT_INITIAL_LEN;
const MAX_PROBES: u8 = 3;
const PMTU_RAISE_TIMER: Duration = Duration::from_secs(600);

/// The search ends when the next probe would gain less.
const MIN_GAIN: usize = 16;

/// A connection that has sent less would spend more on a probe than it saves.
const MIN_SENT_BYTES: u64 = 12_000;

/// This many lost large packets, with none as large acknowledged after them, show a black hole.
const BLACK_HOLE_LOSSES: usize = 3;

#[derive(Default)]
pub(crate) struct MtuSearch {
    /// What the path carries, once a probe or a black hole has shown it.
    size: Option<usize>,
    logged_size: Option<usize>,
    /// The smallest size that has failed in this search.
    too_large: Option<usize>,
    probe: Probe,
    lost_probes: u8,
    rests_until: Option<Instant>,
    suspects: Option<Suspects>,
    black_holes: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Probe {
    #[default]
    None,
    Writing(usize),
    InFlight(u64),
}

/// Large packets that were lost.
struct Suspects {
    count: usize,
    smallest: usize,
    last: u64,
}

impl MtuSearch {
    pub(crate) fn is_writing_probe(&self) -> bool {
        matches!(self.probe, Probe::Writing(_))
    }

    /// Tries the ceiling first, which most paths carry, and then halves the range.
    fn next_probe(&mut self, current: usize, ceiling: usize, now: Instant) -> Option<usize> {
        if self.probe != Probe::None || self.rests_until.is_some_and(|until| now < until) {
            return None;
        }
        let size = self.too_large.map_or(ceiling, |too_large| (current + too_large) / 2);
        if size < current + MIN_GAIN {
            (self.too_large, self.rests_until) = (None, Some(now + PMTU_RAISE_TIMER));
            return None;
        }
        Some(size)
    }

    /// A packet beyond the `usual` size held a large DATAGRAM frame, and says nothing of the others.
    pub(super) fn on_lost(&mut self, lost: &Loss, usual: usize) {
        if self.probe == Probe::InFlight(lost.pkt_num) {
            (self.probe, self.lost_probes) = (Probe::None, (self.lost_probes + 1) % MAX_PROBES);
            self.too_large = (self.lost_probes == 0).then_some(lost.size).or(self.too_large);
        } else if (BASE_PLPMTU + 1..=usual).contains(&lost.size) {
            let before = self.suspects.take();
            self.suspects = Some(Suspects {
                count: before.as_ref().map_or(0, |before| before.count) + 1,
                smallest: before.map_or(lost.size, |before| before.smallest.min(lost.size)),
                last: lost.pkt_num,
            });
        }
    }

    /// Call after the same frame's losses. Gives the datagram size if it has changed.
    pub(super) fn on_acked(&mut self, acked: &[Acked], now: Instant) -> Option<usize> {
        let before = self.size;
        for packet in acked {
            if self.probe == Probe::InFlight(packet.pkt_num) {
                (self.size, self.probe, self.lost_probes) = (Some(packet.size), Probe::None, 0);
            }
            self.suspects
                .take_if(|lost| packet.pkt_num > lost.last && packet.size >= lost.smallest);
        }
        if self.suspects.take_if(|lost| lost.count >= BLACK_HOLE_LOSSES).is_some() {
            // Congestion can look the same, so the first new search comes soon.
            let rest = Duration::from_secs(4u64.saturating_pow(self.black_holes));
            *self = Self {
                size: Some(BASE_PLPMTU),
                logged_size: self.logged_size,
                rests_until: Some(now + rest.min(PMTU_RAISE_TIMER)),
                black_holes: self.black_holes + 1,
                ..Self::default()
            };
        }
        self.size.filter(|_| self.size != before)
    }
}

impl Congestion {
    /// RFC 9002 §7.2: the window moves in datagrams, and has room for two.
    pub(super) fn set_datagram_size(&mut self, size: usize) {
        self.max_datagram_size = size;
        self.minimum_window = self.minimum_window.max(size * MINIMUM_WINDOW_PACKETS);
        self.congestion_window = self.congestion_window.max(self.minimum_window);
    }
}

impl<F: BufFactory> Connection<F> {
    fn mtu_search(&self) -> Option<&MtuSearch> {
        Some(&self.paths.get_active().ok()?.recovery.legacy()?.mtu)
    }

    fn mtu_search_mut(&mut self) -> Option<&mut MtuSearch> {
        Some(&mut self.paths.get_active_mut().ok()?.recovery.legacy_mut()?.mtu)
    }

    /// The size that discovery has found for the active path. After a probe timeout it is the
    /// smallest, so that the probes pass a black hole and their ACK reveals it.
    pub fn discovered_datagram_size(&self) -> Option<usize> {
        self.owes_loss_probe().then_some(BASE_PLPMTU).or(self.mtu_search()?.size)
    }

    /// Whether a probe timeout has expired after the handshake, and its probes are yet to be sent.
    pub fn owes_loss_probe(&self) -> bool {
        let owes = |path: &Path| path.recovery.loss_probes(Epoch::Application) > 0;
        self.handshake_confirmed && self.paths.get_active().is_ok_and(owes)
    }

    /// The size of the probe to send now, if any. Datagrams have `current` bytes at present.
    pub fn next_mtu_probe(&mut self, current: usize, ceiling: usize) -> Option<usize> {
        let path = self.paths.get_active().ok()?;
        let room = path.recovery.cwnd_available();
        let is_useful = self.streams.tx_buffered() > current && path.sent_bytes >= MIN_SENT_BYTES;
        let is_calm = self.handshake_confirmed
            && self.local_error.is_none()
            && path.validated()
            && room != usize::MAX;
        if !(is_useful && is_calm) {
            return None;
        }
        let ceiling = ceiling.min(self.peer_transport_params.max_udp_payload_size as usize);
        let size = self.mtu_search_mut()?.next_probe(current, ceiling, clock::now());
        size.filter(|size| *size <= room)
    }

    /// Fills `out` with a probe. Its length must be what [`next_mtu_probe`](Self::next_mtu_probe) gave.
    pub fn send_mtu_probe(&mut self, out: &mut [u8]) -> Result<(usize, SendInfo)> {
        let path = self.paths.get_active()?;
        let (from, to) = (path.local_addr(), path.peer_addr());
        self.mtu_search_mut().into_iter().for_each(|mtu| mtu.probe = Probe::Writing(out.len()));
        let sent = self.send_on_path(out, Some(from), Some(to));
        let probe = sent.as_ref().map_or(Probe::None, |_| Probe::InFlight(self.next_pkt_num - 1));
        self.mtu_search_mut().into_iter().for_each(|mtu| mtu.probe = probe);
        sent
    }

    pub(crate) fn largest_datagram(&self) -> usize {
        let found = self.mtu_search().and_then(|mtu| match mtu.probe {
            Probe::Writing(size) => Some(size),
            _ => mtu.size,
        });
        self.max_send_udp_payload_size().max(found.unwrap_or(0))
    }

    pub(crate) fn log_datagram_size(&mut self, now: Instant) {
        let is_logging = self.is_logging();
        let Some(mtu) = self.mtu_search_mut().filter(|_| is_logging) else { return };
        let (old, new) = (std::mem::replace(&mut mtu.logged_size, mtu.size), mtu.size);
        if old != new {
            let mut data = serde_json::json!({ "new": new });
            old.into_iter().for_each(|old| data["old"] = old.into());
            self.log_json("quic:mtu_updated", data, now);
        }
    }
}
