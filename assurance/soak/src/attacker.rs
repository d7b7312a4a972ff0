//! Sends the nodes copies of first flights, and junk.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::ledger::Ledger;

/// Another loopback address than the clients', by which the origin knows a copy.
pub(crate) const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// A copy from a port that a node has seen it from would only join the first copy's connection.
const PORTS: usize = 16;

pub(crate) const COPY: &str = "attack: flights copied";

pub(crate) type Flight = Vec<Vec<u8>>;

pub(crate) struct Attacker {
    sockets: Vec<UdpSocket>,
    nodes: [SocketAddr; 2],
    ledger: Arc<Ledger>,
    copies_waiting: AtomicU64,
}

impl Attacker {
    pub(crate) fn new(nodes: [SocketAddr; 2], ledger: Arc<Ledger>) -> io::Result<Self> {
        let sockets =
            (0..PORTS).map(|_| UdpSocket::bind((ADDRESS, 0))).collect::<Result<_, _>>()?;
        Ok(Self { sockets, nodes, ledger, copies_waiting: AtomicU64::new(0) })
    }

    /// A way to one of the nodes, for the datagrams of one flight.
    pub(crate) fn choose_route(&self, random: &mut Rng) -> Route {
        Route { socket: random.usize(..PORTS), node: self.nodes[random.usize(..2)] }
    }

    pub(crate) fn send(&self, route: Route, datagram: &[u8]) {
        let _ = self.sockets[route.socket].send_to(datagram, route.node);
    }

    /// Most copies are fresh by H16. Some come at about its 10 s, and some long after.
    pub(crate) fn replay_later(self: &Arc<Self>, flight: Flight, random: &mut Rng) {
        let maximum = match random.u8(..10) {
            0..5 => 20,
            5..9 => 12_000,
            _ => 30_000,
        };
        // A short run should not have to wait for its copies.
        let delay = random.u64(..maximum.min(self.ledger.connections() - self.ledger.begun() + 20));
        let (attacker, route) = (self.clone(), self.choose_route(random));
        self.copies_waiting.fetch_add(1, Ordering::Relaxed);
        tokio::spawn(async move {
            sleep(Duration::from_millis(delay)).await;
            flight.iter().for_each(|datagram| attacker.send(route, datagram));
            attacker.ledger.count(COPY);
            attacker.copies_waiting.fetch_sub(1, Ordering::Relaxed);
        });
    }

    /// Noise, or a real datagram that is cut or changed. One in ten goes over TCP.
    pub(crate) fn send_junk(&self, flight: &Flight, random: &mut Rng) {
        let mut junk = flight.first().cloned().unwrap_or_else(|| vec![0xc0; 1200]);
        match random.u8(..4) {
            0 => {
                junk.resize(random.usize(..1500), 0);
                random.fill(&mut junk);
            }
            1 => junk.truncate(random.usize(..junk.len())),
            2 => *junk.get_mut(random.usize(..48)).unwrap_or(&mut 0) = random.u8(..),
            _ => {
                let place = random.usize(..junk.len());
                junk[place] ^= 1 << random.u8(..8);
            }
        }
        let route = self.choose_route(random);
        if random.u8(..10) > 0 {
            self.ledger.count("attack: junk datagrams");
            return self.send(route, &junk);
        }
        self.ledger.count("attack: junk TCP connections");
        tokio::spawn(async move { TcpStream::connect(route.node).await?.write_all(&junk).await });
    }

    /// Returns when the last copy has had time to reach the origin.
    pub(crate) async fn finish(&self) {
        while self.copies_waiting.load(Ordering::Relaxed) > 0 {
            sleep(Duration::from_millis(100)).await;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Route {
    socket: usize,
    node: SocketAddr,
}
