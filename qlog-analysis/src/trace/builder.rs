//! Folds one connection's records, in order of time, into a trace.

use super::acks::Acks;
use super::kept::Kept;
use super::reach::Reach;
use super::record::{Flow, Kind, Metrics, Packet, Record, Signal};
use super::series::{Point, Series};
use super::waits::Watcher;
use super::{Facts, Origin, Trace};
use crate::cause::Side;
use crate::time::Micros;

pub(super) struct Builder {
    side: Side,
    now: Micros,
    sent: Kept<Packet>,
    received: Kept<Packet>,
    response: Option<u64>,
    omitted: Reach,
    signals: Kept<(Micros, Signal)>,
    watcher: Watcher,
    acks: Acks,
    metrics: Metrics,
    point: Point,
    series: Series,
    has_frames: bool,
}

impl Builder {
    pub(super) fn new(side: Side, had_retry: bool) -> Self {
        Self {
            side,
            now: 0,
            sent: Kept::default(),
            received: Kept::default(),
            response: None,
            omitted: Reach::default(),
            signals: Kept::default(),
            watcher: Watcher::new(side, had_retry),
            acks: Acks::default(),
            metrics: Metrics::default(),
            point: Point::default(),
            series: Series::default(),
            has_frames: false,
        }
    }

    /// The packets and signals that it holds.
    pub(super) fn len(&self) -> usize {
        self.sent.len() + self.received.len() + self.signals.len()
    }

    pub(super) fn add(&mut self, time: Micros, record: Record) {
        let now = time.max(self.now);
        self.now = now;
        match record {
            Record::Sent(mut packet) => {
                packet.time = now;
                self.watcher.on_sent(&packet, &self.metrics);
                self.acks.on_sent(&packet);
                self.point.sent = self.point.sent.saturating_add(packet.stream_bytes());
                self.keep(packet, self.side);
            }
            Record::Received(mut packet, acked) => {
                packet.time = now;
                self.watcher.on_received(&packet);
                self.point.latest_rtt =
                    self.acks.on_received(&packet, &acked).or(self.point.latest_rtt);
                self.point.received = self.point.received.saturating_add(packet.stream_bytes());
                self.keep(packet, self.side.peer());
            }
            Record::Metrics(metrics) => {
                if metrics.probe_count.unwrap_or(0) > self.metrics.probe_count.unwrap_or(0) {
                    self.signals.push((now, Signal::ProbeTimeout));
                }
                self.metrics.update(&metrics);
                self.point.latest_rtt = metrics.latest_rtt.or(self.point.latest_rtt);
            }
            Record::Signal(signal) => drop(self.signals.push((now, signal))),
            Record::Blocked(cause) => self.watcher.on_blocked(now, cause),
            Record::TlsCpu(duration) => self.watcher.on_tls_cpu(now, duration),
        }
        self.watcher.settle(now, &self.metrics);
        let Metrics { window, in_flight, smoothed_rtt, .. } = self.metrics;
        // Before its first sample, a stack's estimate is only a guess.
        let smoothed_rtt = self.point.latest_rtt.and(smoothed_rtt);
        self.series.push(Point { time: now, window, in_flight, smoothed_rtt, ..self.point });
    }

    fn keep(&mut self, packet: Packet, sender: Side) {
        self.has_frames |= packet.has_frames;
        if sender == Side::Server && self.response.is_none() {
            let mut heads = packet.pieces.iter().filter(|piece| piece.data.contains(&0));
            self.response = heads.find_map(|piece| piece.flow.request());
        }
        let is_sent = sender == self.side;
        let packets = if is_sent { &mut self.sent } else { &mut self.received };
        let response = self.response.map(Flow::Stream);
        // Past the beginning, only what bears on the first response is worth its memory.
        let matters = |flow| {
            packet.has(flow)
                || (sender == Side::Client
                    && packet.kind == Kind::OneRtt
                    && packet.pieces.is_empty())
        };
        if (packets.has_capacity() || response.is_none_or(matters))
            && let Some(omitted) = packets.push(packet)
            && !is_sent
        {
            omitted.pieces.iter().for_each(|piece| self.omitted.extend(piece.flow, piece.data.end));
        }
    }

    pub(super) fn finish(mut self, origin: Origin, facts: Facts) -> Trace {
        for packet in self.sent.iter_mut() {
            packet.is_acked = packet.key().is_some_and(|key| self.acks.covers(key));
        }
        // Before the handshake's end a stack may log its guess, and quinn logs seconds.
        let is_sampled =
            self.has_frames && self.received.iter().any(|packet| packet.kind == Kind::Handshake);
        let logged = self.metrics.min_rtt.or(self.metrics.latest_rtt).filter(|_| is_sampled);
        Trace {
            side: self.side,
            origin,
            sent: self.sent,
            received: self.received,
            response: self.response,
            omitted: self.omitted,
            signals: self.signals,
            waits: self.watcher.finish(self.now, &facts),
            facts,
            series: self.series,
            round_trip: self.acks.shortest.or(logged),
            has_frames: self.has_frames,
            knows_lost_packets: self.has_frames,
            is_mirrored: false,
        }
    }
}
