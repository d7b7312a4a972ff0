//! Runs quiche's BBRv2 model on the loss recovery of Reno and CUBIC, which our patches extend.

use std::time::{Duration, Instant};

use super::recovery::Acked;
use super::{Congestion, CongestionControlOps};
use crate::events::Loss;
use crate::recovery::gcongestion::{self as model, BBRv2, BbrParams, CongestionControl};
use crate::recovery::rtt::RttStats;
use crate::recovery::{RecoveryStats, Sent};

const MIN_WINDOW_PACKETS: usize = 4;
const MAX_WINDOW_PACKETS: usize = 20_000;

/// The model only ever lowers its first guess.
const UNKNOWN_RTT: Duration = Duration::from_secs(10);

/// The model needs more than these hooks are told, so recovery calls it directly.
pub(super) static BBR: CongestionControlOps = CongestionControlOps {
    on_init: |cc| cc.bbr = Some(Box::new(Bbr::new(cc.congestion_window, cc.max_datagram_size))),
    on_packet_sent: |_, _, _, _| (),
    on_packets_acked: |_, _, _, _, _| (),
    congestion_event: |_, _, _, _, _| (),
    checkpoint: |_| (),
    rollback: |_| false,
    #[cfg(feature = "qlog")]
    state_str: |cc, _| cc.bbr.as_ref().map_or("", |bbr| bbr.model.state_str()),
    debug_fmt: |_, _| Ok(()),
};

pub(super) struct Bbr {
    model: BBRv2,
    stats: RecoveryStats,
    lost: Vec<model::Lost>,
    is_marked: bool,
    initial_window: usize,
    /// In bytes a second, once there is an RTT sample.
    pub(super) pacing_rate: Option<u64>,
}

impl Bbr {
    fn new(initial_window: usize, datagram: usize) -> Self {
        let params = BbrParams { min_cwnd_packets: Some(MIN_WINDOW_PACKETS), ..Default::default() };
        let packets = initial_window / datagram;
        Self {
            model: BBRv2::new(packets, MAX_WINDOW_PACKETS, datagram, UNKNOWN_RTT, Some(&params)),
            stats: RecoveryStats::default(),
            lost: Vec::new(),
            is_marked: false,
            initial_window,
            pacing_rate: None,
        }
    }

    pub(super) fn on_sent(&mut self, packet: &Sent, in_flight: usize, now: Instant) {
        self.model.on_packet_sent(now, in_flight, packet.pkt_num, packet.size, packet.size > 0);
    }

    pub(super) fn on_lost(&mut self, lost: &Loss) {
        if lost.is_mtu_probe {
            self.model.on_packet_neutered(lost.pkt_num);
        } else if lost.size > 0 {
            self.lost.push(model::Lost { packet_number: lost.pkt_num, bytes_lost: lost.size });
        }
    }

    /// The model knows no ECN, so the next packet that is acknowledged counts as lost.
    pub(super) fn on_mark(&mut self) {
        self.is_marked = true;
    }

    pub(super) fn on_app_limited(&mut self, in_flight: usize) {
        self.model.on_app_limited(in_flight);
    }

    /// For a packet number space that is discarded.
    pub(super) fn forget<'a>(&mut self, sent: impl Iterator<Item = &'a Sent>) {
        let open = sent.filter(|packet| packet.time_acked.or(packet.time_lost).is_none());
        open.for_each(|packet| self.model.on_packet_neutered(packet.pkt_num));
    }
}

impl Congestion {
    /// `oldest` has each space's first packet on record. `in_flight` is without `acked` and the losses.
    pub(super) fn update_bbr(
        &mut self,
        acked: &[Acked],
        oldest: impl Iterator<Item = u64>,
        in_flight: usize,
        rtt: &RttStats,
        now: Instant,
    ) {
        let Some(bbr) = &mut self.bbr else { return };
        let mut acked: Vec<_> = acked.iter().filter(|packet| packet.size > 0).collect();
        if let Some(marked) = acked.pop_if(|_| std::mem::take(&mut bbr.is_marked)) {
            bbr.lost.push(model::Lost { packet_number: marked.pkt_num, bytes_lost: marked.size });
        }
        let lost = std::mem::take(&mut bbr.lost);
        let numbers = acked.iter().map(|packet| packet.pkt_num);
        let Some(last) = numbers.chain(lost.iter().map(|lost| lost.packet_number)).max() else {
            return;
        };
        let sizes = acked.iter().map(|packet| packet.size);
        let left = sizes.chain(lost.iter().map(|lost| lost.bytes_lost)).sum::<usize>();
        let acked: Vec<_> = acked
            .iter()
            .map(|packet| model::Acked { pkt_num: packet.pkt_num, time_sent: packet.time_sent })
            .collect();

        // Careful Resume and persistent congestion move the window too.
        bbr.model.set_congestion_window(self.congestion_window);
        bbr.model.on_congestion_event(
            !acked.is_empty(),
            in_flight + left,
            in_flight,
            now,
            &acked,
            &lost,
            oldest.min().unwrap_or(last + 1),
            rtt,
            &mut bbr.stats,
        );
        self.congestion_window = bbr.model.get_congestion_window().max(self.minimum_window);

        // A handshake's few packets, or a receiver's, give the model far too low a rate.
        let is_starting = bbr.stats.startup_exit.is_none();
        let floor = if is_starting { 2 * bbr.initial_window } else { self.minimum_window };
        let floor = (floor as f64 / rtt.rtt().as_secs_f64().max(1e-6)) as u64;
        bbr.pacing_rate =
            Some(bbr.model.pacing_rate(in_flight, rtt).to_bytes_per_second().max(floor));
    }
}
