//! A path in use: both links, what is on its way, and a capture.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Instant;

use crate::Path;
use crate::link::ActiveLink;

/// A capture stops growing here.
const MAX_CAPTURED: usize = 50_000;

/// Beyond this many datagrams on their way to one place, more are lost.
const MAX_IN_FLIGHT: usize = 100_000;

/// Which way a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From a client.
    ToServer = 0,
    /// From the server.
    ToClient = 1,
}

/// A datagram as it entered the path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Captured {
    /// When it was sent.
    pub sent: Instant,
    /// When it is due, unless it was lost.
    pub arrives: Option<Instant>,
    /// Which way it went.
    pub direction: Direction,
    /// The client that sent it or was meant to get it.
    pub client: SocketAddr,
    /// Its contents.
    pub payload: Vec<u8>,
}

pub(crate) struct Wire {
    links: [ActiveLink; 2],
    capture: Option<Vec<Captured>>,
}

impl Wire {
    pub(crate) fn new(path: Path) -> Self {
        Self { links: links(path), capture: None }
    }

    pub(crate) fn set_path(&mut self, path: Path) {
        self.links = links(path);
    }

    pub(crate) fn start_capture(&mut self) {
        self.capture = Some(Vec::new());
    }

    pub(crate) fn captured(&self) -> Vec<Captured> {
        self.capture.clone().unwrap_or_default()
    }

    /// Puts what survives of a datagram on `schedule`.
    pub(crate) fn carry<H: Clone>(
        &mut self,
        direction: Direction,
        client: SocketAddr,
        headers: H,
        payload: &[u8],
        now: Instant,
        schedule: &mut Schedule<H>,
    ) {
        let mut carried = payload.to_vec();
        let arrivals = self.links[direction as usize].carry(&mut carried, now);
        if let Some(capture) = self.capture.as_mut().filter(|capture| capture.len() < MAX_CAPTURED)
        {
            capture.push(Captured {
                sent: now,
                arrives: arrivals[0],
                direction,
                client,
                payload: payload.into(),
            });
        }
        let datagram = InFlight { direction, client, headers, payload: carried };
        if let Some(again) = arrivals[1] {
            schedule.add(again, datagram.clone());
        }
        if let Some(arrival) = arrivals[0] {
            schedule.add(arrival, datagram);
        }
    }
}

fn links(path: Path) -> [ActiveLink; 2] {
    [ActiveLink::new(path.to_server, path.seed), ActiveLink::new(path.to_client, !path.seed)]
}

#[derive(Clone)]
pub(crate) struct InFlight<H> {
    pub(crate) direction: Direction,
    pub(crate) client: SocketAddr,
    /// Whatever else the receiver is to be told.
    pub(crate) headers: H,
    pub(crate) payload: Vec<u8>,
}

/// Datagrams by their time of arrival, and then in the order of sending.
pub(crate) struct Schedule<H> {
    datagrams: BTreeMap<(Instant, u64), InFlight<H>>,
    added: u64,
}

impl<H> Default for Schedule<H> {
    fn default() -> Self {
        Self { datagrams: BTreeMap::new(), added: 0 }
    }
}

impl<H> Schedule<H> {
    fn add(&mut self, arrival: Instant, datagram: InFlight<H>) {
        if self.datagrams.len() < MAX_IN_FLIGHT {
            self.added += 1;
            self.datagrams.insert((arrival, self.added), datagram);
        }
    }

    pub(crate) fn next_arrival(&self) -> Option<Instant> {
        self.datagrams.first_key_value().map(|((arrival, _), _)| *arrival)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<InFlight<H>> {
        self.datagrams
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
            .map(|entry| entry.remove())
    }
}
