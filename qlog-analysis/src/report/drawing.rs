//! What a report draws of one connection, taken while its traces are at hand.

use std::collections::HashMap;

use crate::cause::Side;
use crate::connection::Connection;
use crate::explain::Timeline;
use crate::time::{self, Micros};
use crate::trace::series::Point;
use crate::trace::waits::Span;
use crate::trace::{Flow, Kind, Packet, Signal};

/// Packets of each side that are looked at, and arrows and marks that are drawn.
const PACKETS: usize = 2000;
const ARROWS: usize = 60;
const MARKS: usize = 200;

/// All times are on the client's clock.
pub(crate) struct Drawing {
    pub(crate) connection: Connection,
    pub(super) end: Micros,
    /// Whether packets before the response's end are left out.
    pub(super) is_partial: bool,
    pub(super) arrows: Vec<Arrow>,
    /// For the client and the server.
    pub(super) sides: [Lifeline; 2],
}

pub(super) struct Lifeline {
    pub(super) is_logged: bool,
    pub(super) blocked: Vec<Span>,
    pub(super) timeouts: Vec<Micros>,
    pub(super) points: Vec<Point>,
}

/// Packets that left together and fared alike.
pub(super) struct Arrow {
    pub(super) from: Side,
    pub(super) sent: Micros,
    pub(super) delivery: Delivery,
    pub(super) packets: usize,
    pub(super) contents: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    Read(Micros),
    Lost,
    /// The receiver's log ends too soon to tell.
    Unknown,
}

fn contents(packet: &Packet, from: Side) -> &'static str {
    match packet.pieces.iter().any(|piece| piece.flow.request().is_some()) {
        true if packet.kind == Kind::ZeroRtt => "early request",
        true if from == Side::Client => "request",
        true => "response",
        false if packet.has(Flow::HELLO) => "hello",
        false if packet.pieces.is_empty() && packet.largest_acked.is_some() => "ACK",
        false => packet.kind.name(),
    }
}

impl Drawing {
    pub(crate) fn new(timeline: &Timeline, connection: Connection) -> Self {
        let wanted = connection.ttlb_ms.or(connection.ttfb_ms).and_then(time::from_ms);
        let grain = connection.ttfb_ms.and_then(time::from_ms).unwrap_or(timeline.rtt()) / 60;
        let mut arrows: Vec<_> = [Side::Client, Side::Server]
            .into_iter()
            .flat_map(|side| arrows(timeline, side, grain))
            .collect();
        arrows.retain(|arrow| wanted.is_none_or(|end| arrow.sent < end) || arrow.sent == 0);
        arrows.sort_by_key(|arrow| arrow.sent);
        let is_partial = arrows.len() > ARROWS;
        arrows.truncate(ARROWS);
        let last = arrows.last().map_or(0, |arrow| arrow.sent + timeline.rtt() / 2);
        let end = wanted.filter(|_| !is_partial).unwrap_or(last).max(1);
        let sides = [Side::Client, Side::Server].map(|side| Lifeline::new(timeline, side, end));
        Self { connection, end, is_partial, arrows, sides }
    }
}

fn arrows(timeline: &Timeline, from: Side, grain: Micros) -> Vec<Arrow> {
    let (receiver, shift) = (timeline.trace(from.peer()), timeline.shift(from.peer()));
    let received = receiver.received.iter().take(2 * PACKETS);
    let read: HashMap<_, _> =
        received.filter_map(|packet| Some((packet.key()?, packet.time + shift))).collect();
    let heard_until = receiver.series.points.last().map_or(0, |point| point.time + shift);
    let mut arrows: Vec<Arrow> = Vec::new();
    for packet in timeline.trace(from).sent.iter().take(PACKETS) {
        let sent = packet.time + timeline.shift(from);
        let delivery = match packet.key().and_then(|key| read.get(&key)) {
            Some(time) => Delivery::Read(*time),
            // An ACK may have come after its keys were dropped, and a hello may have drawn a Retry.
            None if packet.pieces.is_empty() || sent + timeline.rtt() / 2 > heard_until => {
                Delivery::Unknown
            }
            None if is_before_retry(timeline, from, packet.time) => Delivery::Unknown,
            None => Delivery::Lost,
        };
        let joins = |arrow: &&mut Arrow| match (arrow.delivery, delivery) {
            (Delivery::Read(one), Delivery::Read(other)) => (one - other).abs() <= grain,
            (one, other) => one == other,
        };
        let what = contents(packet, from);
        let mut recent = arrows.iter_mut().rev().take_while(|arrow| sent - arrow.sent <= grain);
        match recent.find(joins) {
            Some(arrow) => {
                arrow.packets += 1;
                arrow.contents.extend((!arrow.contents.contains(&what)).then_some(what));
            }
            None => arrows.push(Arrow { from, sent, delivery, packets: 1, contents: vec![what] }),
        }
    }
    // A server's Retry is in the client's log alone.
    for packet in receiver.received.iter().chain(receiver.sent.iter()).take(2 * PACKETS) {
        let is_retry = packet.follows_retry || packet.kind == Kind::Retry;
        if from == Side::Server
            && is_retry
            && !arrows.iter().any(|arrow| arrow.contents == ["retry"])
        {
            let (sent, delivery) = (packet.time - timeline.rtt() / 2, Delivery::Read(packet.time));
            arrows.push(Arrow { from, sent, delivery, packets: 1, contents: vec!["retry"] });
        }
    }
    arrows
}

fn is_before_retry(timeline: &Timeline, from: Side, time: Micros) -> bool {
    let client = timeline.trace(Side::Client);
    let mut early = client.received.iter().take(8).chain(client.sent.iter().take(64));
    let retry = early.find(|packet| packet.follows_retry || packet.kind == Kind::Retry);
    from == Side::Client
        && retry.is_some_and(|retry| (1..=timeline.rtt() * 3 / 2).contains(&(retry.time - time)))
}

impl Lifeline {
    fn new(timeline: &Timeline, side: Side, end: Micros) -> Self {
        let (trace, shift) = (timeline.trace(side), timeline.shift(side));
        let blocked = trace.waits.blocked.within(-shift, end - shift).into_iter().take(MARKS);
        let timeouts = trace
            .signals_between(-shift, end - shift)
            .filter(|(_, signal)| *signal == Signal::ProbeTimeout);
        let points = trace.series.points.iter().filter(|_| !trace.is_mirrored);
        // quinn logs its round trips in seconds.
        let in_micros = |time: Option<Micros>| {
            time.map(|time| {
                if !trace.knows_lost_packets && time < timeline.rtt() / 100 {
                    1000 * time
                } else {
                    time
                }
            })
        };
        Self {
            is_logged: !trace.is_mirrored,
            blocked: blocked
                .map(|span| Span {
                    start: span.start + shift,
                    end: end.min(span.end + shift),
                    ..span
                })
                .collect(),
            timeouts: timeouts.map(|(time, _)| time + shift).take(MARKS).collect(),
            points: points
                .map(|point| Point {
                    time: point.time + shift,
                    latest_rtt: in_micros(point.latest_rtt),
                    smoothed_rtt: in_micros(point.smoothed_rtt),
                    ..*point
                })
                .collect(),
        }
    }
}
