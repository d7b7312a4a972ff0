//! Stands in for what a side did not log, from what its peer logged.

use std::collections::{HashMap, HashSet};

use rangemap::RangeSet;

use super::builder::Builder;
use super::record::{Flow, Kind, Packet, Record, Signal};
use super::{Facts, Kept, Origin, Trace};
use crate::cause::Side;
use crate::limits::KEPT_PACKETS;
use crate::time::Micros;

/// The peer's trace, with packets that take `delay` each way. Also gives the time of its first event
/// on `own`'s clock.
pub(crate) fn peer_of(own: &Trace, delay: Micros) -> (Trace, Micros) {
    let shifted = |packet: &Packet, by| Packet { time: packet.time + by, ..packet.clone() };
    let mut sent: Vec<_> = own.received.iter().map(|packet| shifted(packet, -delay)).collect();
    let mut received: Vec<_> = delivered(own).map(|packet| shifted(packet, delay)).collect();
    hold_for_keys(&mut received, own.side);
    if own.side == Side::Server && own.facts.had_retry {
        add_retry(&mut sent, &mut received, 2 * delay);
    }
    let mut records: Vec<_> = received
        .into_iter()
        .map(|packet| (packet.time, Record::Received(packet, Default::default())))
        .chain(sent.into_iter().map(|packet| (packet.time, Record::Sent(packet))))
        .collect();
    records.sort_by_key(|(time, _)| *time);
    let start = records.first().map_or(0, |(time, _)| *time);
    let mut builder = Builder::new(own.side.peer(), own.facts.had_retry);
    records.into_iter().for_each(|(time, record)| builder.add(time - start, record));

    let facts = Facts { had_retry: own.facts.had_retry, ..Facts::default() };
    let mut peer = builder.finish(Origin::default(), facts);
    (peer.is_mirrored, peer.knows_lost_packets) = (true, false);
    if own.sent.len() == 2 * KEPT_PACKETS {
        // Enough of them to be past any repeats of older data.
        let after_gap =
            own.sent.iter().skip(KEPT_PACKETS).take(1000).flat_map(|packet| &packet.pieces);
        after_gap.for_each(|piece| peer.omitted.extend(piece.flow, piece.data.start));
    }
    (peer, start)
}

/// The sent packets that were acknowledged, or at least neither given up on nor repeated.
fn delivered(own: &Trace) -> impl Iterator<Item = &Packet> {
    let lost = own.signals.iter().filter_map(|(_, signal)| match signal {
        Signal::Lost(key) => *key,
        _ => None,
    });
    let lost: HashSet<_> = lost.collect();
    let mut later: HashMap<Flow, RangeSet<u64>> = HashMap::new();
    let mut packets = Vec::new();
    for packet in own.sent.iter().rev() {
        let mut is_repeated = false;
        for piece in &packet.pieces {
            let positions = later.entry(piece.flow).or_default();
            is_repeated |= positions.overlaps(&piece.positions());
            positions.insert(piece.positions());
        }
        let is_lost = packet.key().is_some_and(|key| lost.contains(&key));
        // Once its keys are dropped, nothing in a space is acknowledged. What counts then is whether
        // the peer got further before the data was sent again.
        if packet.is_acked || !(is_lost || is_repeated) || was_answered(own, packet) {
            packets.push(packet);
        }
    }
    packets.into_iter().rev()
}

/// Whether the peer's next flight came within two round trips of this handshake packet, and before
/// any repeat of it could have arrived.
fn was_answered(own: &Trace, packet: &Packet) -> bool {
    let (Some(piece), Some(round_trip)) = (packet.pieces.first(), own.round_trip) else {
        return false;
    };
    if !matches!(packet.kind, Kind::Initial | Kind::Handshake) || own.side == Side::Client {
        return false;
    }
    let mut repeats =
        own.copies(piece.flow, piece.data.start).filter(|copy| copy.time > packet.time);
    let (repeat, answer_time) = (repeats.next().map(|copy| copy.time), round_trip * 9 / 10);
    let is_answered_between =
        |from, until| own.received_between(from, until).any(|answer| answer.has(Flow::FINISHED));
    let Some(repeat) = repeat else { return false };
    // On a long path, the client's first probe draws a repeat before any news of a loss could.
    // That copy was needed only if the answer follows it.
    let was_hasty = repeat < packet.time + answer_time
        && !is_answered_between(repeat + answer_time, repeat + round_trip * 11 / 10);
    was_hasty || is_answered_between(packet.time + answer_time, repeat + answer_time)
}

/// A packet cannot be read before the handshake data that gives its keys.
fn hold_for_keys(received: &mut [Packet], sender: Side) {
    let complete = |packets: &[Packet], flow| {
        let (mut present, mut time) = (RangeSet::new(), None);
        for packet in packets {
            for piece in packet.pieces_of(flow) {
                time = if present.gaps(&piece.positions()).next().is_some() {
                    Some(packet.time)
                } else {
                    time
                };
                present.insert(piece.positions());
            }
        }
        time
    };
    let after_hello = if sender == Side::Server { Kind::Handshake } else { Kind::ZeroRtt };
    for (flow, kind) in [(Flow::HELLO, after_hello), (Flow::FINISHED, Kind::OneRtt)] {
        if let Some(time) = complete(received, flow) {
            let held = received.iter_mut().filter(|packet| packet.kind == kind);
            held.for_each(|packet| packet.time = packet.time.max(time));
        }
    }
}

/// A server's log begins after its Retry.
fn add_retry(sent: &mut Vec<Packet>, received: &mut Vec<Packet>, round_trip: Micros) {
    let Some(time) = sent.first().map(|packet| packet.time) else { return };
    if received.iter().any(|packet| packet.kind == Kind::Retry) {
        return;
    }
    let flight = sent.iter().take_while(|packet| packet.time <= time + round_trip / 4);
    let earlier = flight.map(|packet| Packet {
        time: packet.time - round_trip,
        number: None,
        ..packet.clone()
    });
    sent.extend(earlier.collect::<Vec<_>>());
    received.push(Packet { time, kind: Kind::Retry, ..Packet::default() });
}

/// Gives a log without frames those of the same packets in its peer's log.
pub(crate) fn borrow_frames(own: &mut Trace, peer: &Trace) {
    fn fill(packets: &mut Kept<Packet>, from: &Kept<Packet>) {
        let known: HashMap<_, _> =
            from.iter().filter_map(|packet| Some((packet.key()?, packet))).collect();
        for packet in packets.iter_mut() {
            if let Some(same) = packet.key().and_then(|key| known.get(&key)) {
                let size = packet.size.max(same.size);
                *packet = Packet { time: packet.time, size, is_acked: false, ..(*same).clone() };
            }
        }
    }
    fill(&mut own.sent, &peer.received);
    fill(&mut own.received, &peer.sent);
    (own.has_frames, own.response) = (true, peer.response);
    // Such a log lacks the Retry too. The server's begins with the packet that followed it.
    if let Some(first) = own.sent.iter_mut().find(|packet| packet.has_frames) {
        first.follows_retry = peer.side == Side::Server && peer.facts.had_retry;
    }
}
