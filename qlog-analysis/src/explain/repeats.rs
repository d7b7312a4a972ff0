//! Why the same data was sent more than once.

use std::collections::HashSet;

use super::Timeline;
use super::steps::Steps;
use crate::cause::{Cause, Evidence, Side};
use crate::limits::KEPT_PACKETS;
use crate::time::{MILLISECOND, Micros, REACTION};
use crate::trace::flow::Arrival;
use crate::trace::{Flow, Kind, Packet, Signal, Trace};

/// A packet this short has room for little but an acknowledgement.
const MAX_ACK_SIZE: u32 = 50;

/// That of a client which has yet to measure its path, in our stack and in quic-go.
const FIRST_PROBE_TIMEOUT: Micros = 200 * MILLISECOND;

/// The packets in which `sender` sent this position, without early data that was refused.
pub(super) fn copies(
    timeline: &Timeline,
    sender: Side,
    flow: Flow,
    position: u64,
    kind: Kind,
) -> Vec<&Packet> {
    let counts_early_data = kind == Kind::ZeroRtt || !timeline.handshake.is_refused();
    let copies = timeline.trace(sender).copies(flow, position);
    copies.filter(|packet| counts_early_data || packet.kind != Kind::ZeroRtt).collect()
}

/// Explains the time from the data's first copy to `departure`. Gives that copy's time and kind.
/// `earliest` is when the sender could first have had the data. Both are on the sender's clock.
pub(super) fn back_to_first(
    timeline: &Timeline,
    steps: &mut Steps<'_>,
    sender: Side,
    arrival: &Arrival<'_>,
    departure: &Packet,
    earliest: Option<Micros>,
) -> (Micros, Kind) {
    let (own, shift) = (timeline.trace(sender), timeline.shift(sender));
    let mut copies = copies(timeline, sender, arrival.flow, arrival.position, departure.kind);
    copies.retain(|copy| copy.time < departure.time);
    let mut later = departure;
    while let Some(mut earlier) = copies.pop() {
        if let Some((cause, time)) = redirection(own, earlier.time, later.time) {
            // A probe sent while the Retry was on its way cost nothing.
            while time - earlier.time < timeline.rtt() * 3 / 4
                && let Some(before) = copies.pop()
            {
                earlier = before;
            }
            steps.back_to(earlier.time + shift, sender, cause, Evidence::Measured);
        } else {
            recovery(timeline, steps, sender, earlier, later.time);
        }
        later = earlier;
    }
    if own.knows_lost_packets {
        return (later.time, later.kind);
    }
    // What was sent before a Retry is not in the server's log.
    if let Some(first) = own.sent.iter().next().filter(|_| earliest.is_none())
        && let Some((cause, _)) = redirection(own, first.time, later.time)
    {
        steps.back_to(first.time + shift, sender, cause, Evidence::Inferred);
        return (first.time, later.kind);
    }
    if let Some(time) = unseen_copy(own, arrival, later, earliest, timeline.rtt()) {
        recovery(timeline, steps, sender, &Packet { time, ..Packet::default() }, later.time);
        return (time, later.kind);
    }
    (later.time, later.kind)
}

/// A packet that made the client start again, and its time.
fn redirection(own: &Trace, after: Micros, until: Micros) -> Option<(Cause, Micros)> {
    let logged = own.received_between(after - 1, until).find_map(|packet| match packet.kind {
        Kind::Retry => Some((Cause::Retry, packet.time)),
        Kind::VersionNegotiation => Some((Cause::VersionNegotiation, packet.time)),
        _ => None,
    });
    let unlogged =
        || Some((Cause::Retry, own.sent.iter().find(|packet| packet.follows_retry)?.time));
    logged
        .or_else(unlogged)
        .filter(|(_, time)| own.side == Side::Client && after < *time && *time <= until)
}

/// Explains the time from a lost packet to its repeat.
fn recovery(
    timeline: &Timeline,
    steps: &mut Steps<'_>,
    sender: Side,
    lost: &Packet,
    repeated: Micros,
) {
    let (own, shift, rtt) = (timeline.trace(sender), timeline.shift(sender), timeline.rtt());
    // Some stacks log a timer's expiry just after the probe that it made them send.
    let (after, until) = (lost.time + MILLISECOND, repeated + MILLISECOND);
    let timeout = |side: Side, delay: Micros| {
        let shift = timeline.shift(side) + delay - shift;
        let signals = timeline.trace(side).signals_between(after - shift, until - shift);
        signals
            .filter(|(_, signal)| *signal == Signal::ProbeTimeout)
            .map(|(time, _)| time + shift)
            .last()
    };
    let has_signal = |wanted: fn(&Signal) -> bool| {
        own.signals_between(lost.time, until).any(|(_, signal)| wanted(signal))
    };
    let is_declared = has_signal(|signal| matches!(signal, Signal::Lost(_) | Signal::Repeated));
    let detection = if is_declared { Evidence::Measured } else { Evidence::Inferred };

    // The peer's probe, too, can be what gets a stalled exchange going.
    if let Some(timeout) = timeout(sender, 0).max(timeout(sender.peer(), rtt / 2)) {
        if repeated - timeout > REACTION {
            steps.back_to(timeout + shift, sender, Cause::LossDetection, detection);
        }
        return steps.back_to(lost.time + shift, sender, Cause::ProbeTimeout, Evidence::Measured);
    }
    let is_overtaken = match lost.key() {
        Some((space, number)) => own.received_between(lost.time, repeated).any(|packet| {
            packet.kind.space() == Some(space) && packet.largest_acked > Some(number)
        }),
        // An acknowledgement takes a round trip and its delay. A probe timeout takes longer.
        None => repeated - lost.time < rtt * 3 / 2 + REACTION,
    };
    // A stack that logs its timers would have logged a timeout.
    let is_detected = is_overtaken || (is_declared && own.facts.logs_blocking);
    match is_detected {
        true => steps.back_to(lost.time + shift, sender, Cause::LossDetection, detection),
        false => steps.back_to(lost.time + shift, sender, Cause::ProbeTimeout, Evidence::Inferred),
    }
}

/// When a copy that never arrived was probably sent, for a sender known only by what did arrive.
fn unseen_copy(
    own: &Trace,
    arrival: &Arrival<'_>,
    first_seen: &Packet,
    earliest: Option<Micros>,
    rtt: Micros,
) -> Option<Micros> {
    let before = || own.sent.iter().take_while(|packet| packet.time <= first_seen.time);
    let is_further = |packet: &&Packet| {
        packet.pieces_of(arrival.flow).any(|piece| piece.data.start > arrival.position)
    };
    let overtaken = before().find(is_further).map(|packet| packet.time);
    // No repeat comes sooner than this. Packets that swap places on the way are closer.
    let is_long_ago = |time: &Micros| {
        first_seen.time - time >= REACTION.max(rtt.min(FIRST_PROBE_TIMEOUT) * 3 / 4)
    };
    if let Some(time) = overtaken.filter(is_long_ago) {
        return Some(time);
    }

    // Further on, numbers are also missing because their packets were not kept.
    let (space, number) = first_seen.key().filter(|_| before().count() <= KEPT_PACKETS)?;
    let flow_so_far =
        before().filter(|packet| packet.time < first_seen.time && packet.has(arrival.flow)).last();
    let earliest = earliest.max(flow_so_far.map(|packet| packet.time))?;
    // A log without frames still has the packet, and the peer's log then lacks it.
    let is_missing = |packet: &&Packet| {
        !packet.has_frames
            && packet.kind == first_seen.kind
            && packet.time >= earliest
            && packet.size > MAX_ACK_SIZE
    };
    if !own.is_mirrored {
        return before().find(is_missing).map(|packet| packet.time).filter(is_long_ago);
    }
    let mut prompts = own.received_between(first_seen.time - REACTION, first_seen.time + REACTION);
    // A server that answers only the repeat of a hello has answered the first one too.
    if first_seen.kind == Kind::Initial
        && prompts.clone().any(|packet| packet.has(Flow::HELLO))
        && is_long_ago(&earliest)
        && own.side == Side::Server
    {
        return Some(earliest);
    }
    // Some stacks count their packets in one sequence for all spaces.
    let keys: Vec<_> =
        own.sent.iter().filter_map(|packet| Some((packet.key()?, packet.time))).collect();
    let in_spaces: HashSet<_> = keys.iter().map(|(key, _)| *key).collect();
    let is_one_sequence =
        keys.iter().map(|((_, number), _)| number).collect::<HashSet<_>>().len() == in_spaces.len();
    let mut seen: Vec<_> = keys
        .into_iter()
        .filter(|((other, _), _)| *other == space || is_one_sequence)
        .map(|((_, number), time)| (number, time))
        .filter(|(other, _)| *other <= number)
        .collect();
    seen.sort_unstable();
    // A first number far from 0 was chosen at random.
    let start = seen
        .first()
        .filter(|(first, _)| (1..64).contains(first))
        .map(|(_, time)| (earliest, *time));
    let holes =
        seen.windows(2).filter(|pair| pair[1].0 - pair[0].0 > 1).map(|pair| (pair[0].1, pair[1].1));
    // A number is also missing where a packet came after its keys were dropped. So a hole as old as
    // the sender's input counts only if an acknowledgement drew the repeat.
    let is_prompted =
        prompts.any(|packet| packet.kind.space() == Some(space) && packet.largest_acked.is_some());
    let threshold = earliest + if is_prompted { 0 } else { REACTION.min(rtt / 2) };
    let (previous, _) = start.into_iter().chain(holes).find(|(_, next)| *next >= threshold)?;
    Some(previous.max(earliest)).filter(is_long_ago)
}
