//! When the bytes of a crypto or application stream were sent, and when they could be read.

use rangemap::RangeSet;

use super::Trace;
use super::record::{Flow, Packet};
use crate::time::Micros;

/// A packet that made more of a flow readable.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) flow: Flow,
    pub(crate) packet: &'a Packet,
    /// The first position that had been missing.
    pub(crate) position: u64,
    /// Up to where the flow can now be read.
    pub(crate) readable: u64,
}

impl Trace {
    pub(crate) fn arrivals(&self, flow: Flow) -> impl Iterator<Item = Arrival<'_>> {
        let (mut present, mut readable) = (RangeSet::new(), 0);
        let is_response = flow.request().is_some() && flow.request() == self.response;
        self.received.iter().enumerate().filter_map(move |(index, packet)| {
            if is_response && index == crate::limits::KEPT_PACKETS && self.omitted_response > 0 {
                present.insert(0..self.omitted_response);
                readable = readable.max(self.omitted_response);
            }
            let position = readable;
            for piece in packet.pieces_of(flow) {
                present.insert(piece.positions());
                readable = present.get(&0).map_or(0, |prefix| prefix.end);
            }
            (readable > position).then_some(Arrival { flow, packet, position, readable })
        })
    }

    /// The last arrival up to `time`, which is what anything done at that time can depend on.
    pub(crate) fn arrival_by(&self, flow: Flow, time: Micros) -> Option<Arrival<'_>> {
        self.arrivals(flow).take_while(|arrival| arrival.packet.time <= time).last()
    }

    pub(crate) fn last_arrival(&self, flow: Flow) -> Option<Arrival<'_>> {
        self.arrivals(flow).last()
    }

    /// The arrival that made the flow readable up to `end`.
    pub(crate) fn arrival_of(&self, flow: Flow, end: u64) -> Option<Arrival<'_>> {
        self.arrivals(flow).find(|arrival| arrival.readable >= end)
    }

    /// The sent packets with this position, in order.
    pub(crate) fn copies(&self, flow: Flow, position: u64) -> impl Iterator<Item = &Packet> {
        self.sent.iter().filter(move |packet| packet.carries(flow, position))
    }

    /// Which of the sent packets this arrival was.
    pub(crate) fn departure(&self, arrival: &Arrival<'_>) -> Option<&Packet> {
        let key = arrival.packet.key();
        // Numbers start again after some stacks' Version Negotiation or Retry.
        self.sent.iter().rfind(|packet| key.is_some() && packet.key() == key)
    }

    /// How far into a flow the sent packets reach.
    pub(crate) fn sent_bytes(&self, flow: Flow) -> u64 {
        let pieces = self.sent.iter().flat_map(|packet| packet.pieces_of(flow));
        pieces.map(|piece| piece.data.end).max().unwrap_or(0)
    }
}
