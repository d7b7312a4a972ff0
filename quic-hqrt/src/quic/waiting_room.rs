//! New clients whose handshakes have yet to start. An overloaded server finishes what it has begun
//! while they wait here, and what they repeat meanwhile costs it no answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use tokio::sync::mpsc;

use super::routes::FirstId;
use super::{Connection, Datagram, Server};
use crate::clock;
use crate::net::MIN_DATAGRAM_SIZE;

/// 0-RTT that overtook its Initial waits for this long, from this many clients, up to a first flight.
const HOLD_TIME: Duration = Duration::from_secs(2);
const MAX_HELD_FLIGHTS: usize = 512;
const MAX_HELD_BYTES: usize = 16 << 10;

/// For a client in line: twice the largest initial window.
const MAX_FLIGHT_BYTES: usize = 256 << 10;

/// Once the line holds this much, a client in it keeps only a hello's datagrams.
const MAX_LINE_BYTES: usize = 32 << 20;
const HELLO_DATAGRAMS: usize = 2;

#[derive(Default)]
pub(super) struct WaitingRoom {
    held: LinkedHashMap<FirstId, (Instant, Vec<Datagram>)>,
    line: LinkedHashMap<FirstId, Newcomer>,
    line_bytes: usize,
}

/// A client that has passed the acceptor's checks.
pub(super) struct Newcomer {
    pub(super) config: Arc<Server>,
    /// The destination ID that the client used before our Retry.
    pub(super) retried_from: Option<Vec<u8>>,
    /// The round trip of the last visit, if a token from it has proved the address.
    pub(super) last_rtt: Option<Duration>,
    /// It begins with an Initial packet.
    pub(super) flight: Vec<Datagram>,
    pub(super) accepted: mpsc::Sender<Connection>,
}

fn cost<'a>(datagrams: impl IntoIterator<Item = &'a Datagram>) -> usize {
    datagrams.into_iter().map(|datagram| datagram.payload.len().max(MIN_DATAGRAM_SIZE)).sum()
}

impl WaitingRoom {
    pub(super) fn in_line(&self) -> usize {
        self.line.len()
    }

    pub(super) fn join(&mut self, id: FirstId, mut newcomer: Newcomer) {
        let held = self.held.remove(&id).filter(|(since, _)| *since + HOLD_TIME >= clock::now());
        newcomer.flight.extend(held.into_iter().flat_map(|(_, held)| held));
        self.line_bytes += cost(&newcomer.flight);
        self.line.insert(id, newcomer);
    }

    /// Keeps a further datagram of a client in line, if there is room. Says whether it is in line.
    pub(super) fn add_to_flight(&mut self, id: &FirstId, datagram: &Datagram) -> bool {
        let Some(Newcomer { flight, .. }) = self.line.get_mut(id) else { return false };
        let has_room = self.line_bytes < MAX_LINE_BYTES || flight.len() < HELLO_DATAGRAMS;
        if has_room && cost(flight.iter().chain([datagram])) <= MAX_FLIGHT_BYTES {
            self.line_bytes += cost([datagram]);
            flight.push(datagram.clone());
        }
        true
    }

    pub(super) fn hold_early_data(&mut self, id: FirstId, datagram: &Datagram) {
        if self.add_to_flight(&id, datagram) {
            return;
        }
        let now = clock::now();
        while self.held.len() >= MAX_HELD_FLIGHTS
            || self.held.front().is_some_and(|(_, (since, _))| *since + HOLD_TIME < now)
        {
            self.held.pop_front();
        }
        let (_, flight) = self.held.entry(id).or_insert((now, Vec::new()));
        if cost(flight.iter().chain([datagram])) <= MAX_HELD_BYTES {
            flight.push(datagram.clone());
        }
    }

    pub(super) fn next(&mut self) -> Option<(FirstId, Newcomer)> {
        let first = self.line.pop_front()?;
        self.line_bytes -= cost(&first.1.flight);
        Some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Certificates, ServerConfig};

    #[test]
    fn a_flight_and_the_whole_line_keep_to_their_limits() {
        let identity = Certificates::request(["localhost"]).issue().unwrap().identity().unwrap();
        let config = ServerConfig::builder(identity).build().unwrap().current();
        let (accepted, _connections) = mpsc::channel(1);
        let datagram = Datagram::new(([192, 0, 2, 1], 1).into(), &[0; 2048][..]);
        let mut room = WaitingRoom::default();
        let crowd = |room: &mut WaitingRoom, clients: u8| {
            for number in 0..clients {
                let id = (datagram.from, vec![number]);
                let newcomer = Newcomer {
                    config: config.clone(),
                    retried_from: None,
                    last_rtt: None,
                    flight: vec![datagram.clone()],
                    accepted: accepted.clone(),
                };
                room.join(id.clone(), newcomer);
                (0..200).for_each(|_| assert!(room.add_to_flight(&id, &datagram)));
            }
            std::iter::from_fn(|| Some(room.next()?.1.flight.len())).collect::<Vec<_>>()
        };
        // 128 datagrams make 256 KiB, and 128 such flights make 32 MiB.
        assert_eq!(crowd(&mut room, 130), [&[128; 128][..], &[2, 2]].concat());
        assert_eq!(crowd(&mut room, 1), [128], "those that left gave their room back");
    }
}
