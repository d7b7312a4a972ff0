//! A path for whole IP packets. It reads no clock and touches no device.
//!
//! It is laid out like the point-to-point link of ns-3, on which the QUIC Interop Runner's
//! simulator is built. A packet is seen at its near end once it has left the queue, and at its far
//! end after loss, corruption and the NAT. So one that found the queue full is seen at neither.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::flight::{FlightRecorder, is_version_negotiation};
use crate::ip_packet::{Datagram, is_unicast};
use crate::link::ActiveLink;
use crate::nat::Nat;
use crate::{Direction, Path, Rebinding};

/// The PPP header, which takes up the rate too.
const FRAMING_BYTES: usize = 2;

/// With this many observations still to come, further packets are lost.
const MAX_PENDING: usize = 100_000;

/// A packet at one end of an [`IpPath`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observation {
    /// When it was there.
    pub time: Instant,
    /// Which way it is going.
    pub direction: Direction,
    /// Whether this is the far end, where it is to be delivered.
    pub has_arrived: bool,
    /// The packet, from its IP header on.
    pub packet: Vec<u8>,
}

/// Carries IPv4 and IPv6 packets. The links' chances and scripted drops apply to UDP alone, and
/// QUIC's Version Negotiation is never corrupted, since a client could not tell and would give up.
pub struct IpPath {
    links: [ActiveLink; 2],
    nat: Option<Nat>,
    recorder: FlightRecorder,
    pending: BTreeMap<(Instant, u64), Observation>,
    added: u64,
}

impl IpPath {
    /// With `rebinding`, the clients' UDP goes through a NAT.
    pub fn new(path: Path, rebinding: Option<Rebinding>) -> Self {
        Self {
            links: [
                ActiveLink::new(path.to_server, path.seed),
                ActiveLink::new(path.to_client, !path.seed),
            ],
            nat: rebinding.map(|rebinding| Nat::new(rebinding, path.seed)),
            recorder: FlightRecorder::default(),
            pending: BTreeMap::new(),
            added: 0,
        }
    }

    /// Takes a packet in. Multicasts, and bytes that are no IP packet, are dropped.
    pub fn send(&mut self, direction: Direction, packet: &[u8], now: Instant) {
        if !is_unicast(packet) || self.pending.len() >= MAX_PENDING {
            return;
        }
        let link = &mut self.links[direction as usize];
        let size = packet.len() + FRAMING_BYTES;
        let (passage, carried) = match Datagram::parse(packet) {
            Some(mut datagram) => {
                if direction == Direction::ToServer {
                    self.recorder.observe(&datagram);
                }
                let is_spared = is_version_negotiation(&datagram.payload);
                let exposed = if is_spared { &mut [][..] } else { &mut datagram.payload };
                (link.carry_datagram(exposed, size, now), datagram.to_packet())
            }
            None => (link.carry_unharmed(size, now), packet.into()),
        };
        let Some(passage) = passage else { return };
        let packet = packet.into();
        self.add(Observation { time: passage.start, direction, has_arrived: false, packet });
        for time in passage.arrivals.into_iter().flatten() {
            self.add(Observation { time, direction, has_arrived: true, packet: carried.clone() });
        }
    }

    /// Sends the latest first flight that had 0-RTT packets again, from `port` of the same address.
    /// Returns the number of its datagrams.
    pub fn replay(&mut self, port: u16, now: Instant) -> usize {
        let flight = self.recorder.flight().to_vec();
        let count = flight.len();
        for mut datagram in flight {
            datagram.source.set_port(port);
            self.send(Direction::ToServer, &datagram.to_packet(), now);
        }
        count
    }

    /// When [`Self::pop_due`] should next be called.
    pub fn next_time(&self) -> Option<Instant> {
        self.pending.first_key_value().map(|((time, _), _)| *time)
    }

    /// The earliest observation up to `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<Observation> {
        loop {
            let due = self.pending.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
            if let Some(observation) = self.through_nat(due) {
                return Some(observation);
            }
        }
    }

    fn add(&mut self, observation: Observation) {
        self.added += 1;
        self.pending.insert((observation.time, self.added), observation);
    }

    fn through_nat(&mut self, observation: Observation) -> Option<Observation> {
        let Some(nat) = self.nat.as_mut().filter(|_| observation.has_arrived) else {
            return Some(observation);
        };
        let Some(mut datagram) = Datagram::parse(&observation.packet) else {
            return Some(observation);
        };
        match observation.direction {
            Direction::ToServer => {
                datagram.source = nat.outside(datagram.source, observation.time)?
            }
            Direction::ToClient => {
                datagram.destination = nat.inside(datagram.destination, observation.time)?;
            }
        }
        Some(Observation { packet: datagram.to_packet(), ..observation })
    }
}
