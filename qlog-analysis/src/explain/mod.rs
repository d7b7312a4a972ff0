//! Says where one connection's time went.

mod advice;
mod flights;
mod repeats;
mod steps;
mod timeline;
mod walk;

pub(crate) use self::timeline::Timeline;
use self::timeline::first_byte;
use crate::cause::{Cause, Evidence, Side};
use crate::connection::{Connection, Interval, shares};
use crate::time::{Micros, rounded, to_ms};
use crate::trace::flow::Arrival;
use crate::trace::{Flow, Kind, Trace};

pub(crate) fn explain(timeline: &Timeline) -> Connection {
    let client = timeline.trace(Side::Client);
    let (first, last) = (first_byte(client), last_byte(client));
    let time = |arrival: Option<Arrival<'_>>| arrival.map(|arrival| to_ms(arrival.packet.time));
    let walk = |arrival: Option<_>| {
        arrival.map(|arrival| walk::back_from(timeline, arrival)).unwrap_or_default()
    };
    let (intervals, mut last_byte_intervals) = (walk(first), walk(last));
    // The server's log stops in between.
    if let (Some(start_ms), Some(last)) = (time(first), last)
        && timeline.trace(Side::Server).departure(&last).is_none()
    {
        let (ms, evidence) = (rounded(to_ms(last.packet.time) - start_ms), Evidence::Inferred);
        let rest =
            Interval { cause: Cause::Unexplained, start_ms, ms, side: Side::Server, evidence };
        last_byte_intervals = intervals.iter().copied().chain((ms > 0.0).then_some(rest)).collect();
    }
    let [client_log, server_log] = timeline.files.clone();
    let mut connection = Connection {
        id: timeline.id.clone(),
        client_log,
        server_log,
        ttfb_ms: time(first),
        ttlb_ms: time(last),
        handshake_ms: handshake_time(client).map(to_ms),
        rtt_ms: timeline.round_trip.map(to_ms),
        clock_offset_ms: timeline.clock_offset.map(to_ms),
        response_bytes: response_length(client),
        handshake: timeline.handshake.clone(),
        careful_resume: timeline.trace(Side::Server).facts.careful_resume,
        advice: String::new(),
        causes: shares(&intervals),
        intervals,
        last_byte_causes: shares(&last_byte_intervals),
        last_byte_intervals,
    };
    connection.advice = advice::advise(&connection, timeline);
    connection
}

fn last_byte(client: &Trace) -> Option<Arrival<'_>> {
    client.arrival_of(Flow::Stream(client.response?), response_length(client)?)
}

fn response_length(client: &Trace) -> Option<u64> {
    let flow = Flow::Stream(client.response?);
    let mut pieces = client.received.iter().flat_map(|packet| packet.pieces_of(flow));
    pieces.find(|piece| piece.is_last).map(|piece| piece.data.end)
}

fn handshake_time(client: &Trace) -> Option<Micros> {
    if !client.has_frames {
        let last = client.sent.iter().find(|packet| packet.kind == Kind::OneRtt)?;
        return Some(last.time);
    }
    client.sent.iter().find(|packet| packet.has(Flow::FINISHED))?;
    Some(client.last_arrival(Flow::FINISHED)?.packet.time)
}
