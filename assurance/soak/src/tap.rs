//! A client's socket. It stands in for a load balancer, a lossy link and a wiretap.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use fastrand::Rng;
use quic_hqrt::{Datagram, Socket, Transmit};
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;

use crate::attacker::{Attacker, Flight, Route};
use crate::ledger::Ledger;
use crate::sync::lock;

/// The fleet's one address, as clients know it. Nothing is sent to it.
pub(crate) const FLEET: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 443));

const LOSS: f64 = 0.15;
const MAX_FLIGHT_DATAGRAMS: usize = 8;

#[derive(Clone)]
pub(crate) struct Tap {
    socket: Arc<UdpSocket>,
    attacker: Arc<Attacker>,
    ledger: Arc<Ledger>,
    connection: Arc<Mutex<Option<Connection>>>,
}

/// What happens to one connection's datagrams.
pub(crate) struct Conditions {
    pub(crate) node: SocketAddr,
    /// How many may be lost, in both directions together.
    pub(crate) losses: u8,
    /// The attacker's copy of the first flight leaves ahead of the flight.
    pub(crate) overtaken: Option<Route>,
    pub(crate) random: Rng,
}

struct Connection {
    conditions: Conditions,
    flight: Flight,
    is_answered: bool,
}

impl Tap {
    pub(crate) fn new(attacker: Arc<Attacker>, ledger: Arc<Ledger>) -> io::Result<Self> {
        let socket = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        Ok(Self { socket, attacker, ledger, connection: Arc::default() })
    }

    pub(crate) fn begin(&self, conditions: Conditions) {
        *lock(&self.connection) =
            Some(Connection { conditions, flight: Vec::new(), is_answered: false });
    }

    /// All that the client sent before it had an answer, lost or not.
    pub(crate) fn first_flight(&self) -> Flight {
        lock(&self.connection)
            .as_mut()
            .map(|connection| std::mem::take(&mut connection.flight))
            .unwrap_or_default()
    }

    fn loses(&self, conditions: &mut Conditions) -> bool {
        let is_lost = conditions.losses > 0 && conditions.random.f64() < LOSS;
        if is_lost {
            conditions.losses -= 1;
            self.ledger.count("attack: datagrams lost");
        }
        is_lost
    }
}

/// Short headers may be left over from the connection before.
fn has_long_header(datagram: &[u8]) -> bool {
    datagram.first().is_some_and(|first| first & 0x80 != 0)
}

impl Socket for Tap {
    fn local_address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap_or(FLEET)
    }

    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        received: &mut Vec<Datagram>,
    ) -> Poll<io::Result<()>> {
        let mut space = [0; 1500];
        loop {
            let mut buffer = ReadBuf::new(&mut space);
            ready!(self.socket.poll_recv_from(cx, &mut buffer))?;
            let mut connection = lock(&self.connection);
            let Some(connection) = connection.as_mut() else { continue };
            if !self.loses(&mut connection.conditions) {
                connection.is_answered |= has_long_header(buffer.filled());
                received.push(Datagram::new(FLEET, buffer.filled()));
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let mut connection = lock(&self.connection);
        let Some(Connection { conditions, flight, is_answered }) = connection.as_mut() else {
            return Ok(());
        };
        for datagram in transmit.datagrams() {
            if !*is_answered && has_long_header(datagram) && flight.len() < MAX_FLIGHT_DATAGRAMS {
                flight.push(datagram.into());
                conditions.overtaken.inspect(|route| self.attacker.send(*route, datagram));
            }
            if !self.loses(conditions) {
                // A node that is down is one more loss.
                let _ = self.socket.try_send_to(datagram, conditions.node);
            }
        }
        Ok(())
    }
}
