//! A path between endpoints in memory.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use quic_hqrt::{Datagram, Ecn, Socket, Transmit};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::wire::{Schedule, Wire};
use crate::{Captured, Direction, Path, lock};

/// One server and any number of clients, joined by one [`Path`]. It goes by tokio's clock.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    wire: Wire,
    hosts: HashMap<SocketAddr, Host>,
    /// The address that the server sees for a client, where that is not its own.
    translations: HashMap<SocketAddr, SocketAddr>,
    server_addresses: HashSet<SocketAddr>,
    sockets_made: u64,
    send_delay: Option<Box<dyn Fn() -> Duration + Send>>,
}

#[derive(Default)]
struct Host {
    /// With each datagram, its sender and its ECN field.
    schedule: Schedule<(SocketAddr, Ecn)>,
    receiver: Option<Waker>,
    socket: u64,
}

/// A socket on a [`Network`].
pub struct NetworkSocket {
    network: Network,
    address: SocketAddr,
    number: u64,
    timer: Mutex<Option<Pin<Box<Sleep>>>>,
}

impl Network {
    /// The server's address, from the range for documentation. Nothing is really sent to it.
    pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 443);

    /// A network in real time.
    pub fn new(path: Path) -> Self {
        let state = State {
            wire: Wire::new(path),
            hosts: HashMap::new(),
            translations: HashMap::new(),
            server_addresses: [Self::SERVER].into(),
            sockets_made: 0,
            send_delay: None,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    /// A network for a current-thread runtime whose time is paused. It makes this thread's endpoints
    /// go by that time too, which moves in whole milliseconds.
    pub fn in_virtual_time(path: Path) -> Self {
        quic_hqrt::clock::follow_tokio();
        Self::new(path)
    }

    /// The server's socket. It cuts off any earlier one, as a crash and a restart would.
    pub fn server_socket(&self) -> NetworkSocket {
        self.socket(Self::SERVER)
    }

    /// A further socket of the server's, as for a preferred address.
    pub fn server_socket_at(&self, address: SocketAddr) -> NetworkSocket {
        lock(&self.0).server_addresses.insert(address);
        self.socket(address)
    }

    /// A socket for a client, on a new port of the one client host.
    pub fn client_socket(&self) -> NetworkSocket {
        let port = 1024 + (lock(&self.0).sockets_made % 60_000) as u16;
        self.socket(([198, 51, 100, 1], port).into())
    }

    /// A socket with an address of the caller's choice.
    pub fn socket(&self, address: SocketAddr) -> NetworkSocket {
        let mut state = lock(&self.0);
        state.sockets_made += 1;
        let number = state.sockets_made;
        state.hosts.insert(address, Host { socket: number, ..Host::default() });
        NetworkSocket { network: self.clone(), address, number, timer: Mutex::default() }
    }

    /// Makes the server see `client` as `public` from now on, as a NAT that rebinds would.
    pub fn translate(&self, client: SocketAddr, public: SocketAddr) {
        lock(&self.0).translations.insert(client, public);
    }

    /// Sends a datagram to the server as if from `client`.
    pub fn inject(&self, client: SocketAddr, payload: &[u8]) {
        lock(&self.0).send(client, Self::SERVER, Ecn::NotEct, payload);
    }

    /// Sends a datagram to `client` as if from the server.
    pub fn inject_to_client(&self, client: SocketAddr, payload: &[u8]) {
        lock(&self.0).send(Self::SERVER, client, Ecn::NotEct, payload);
    }

    /// Changes the path, and counts datagrams from 0 again.
    pub fn set_path(&self, path: Path) {
        lock(&self.0).wire.set_path(path);
    }

    /// Has each datagram leave so much later than tokio's clock says. In virtual time, that can be
    /// the CPU time used since the clock last moved.
    pub fn delay_sends(&self, delay: impl Fn() -> Duration + Send + 'static) {
        lock(&self.0).send_delay = Some(Box::new(delay));
    }

    /// Wakes the sockets that have a datagram due, which tokio's timers do only at whole
    /// milliseconds. Gives the time of the next arrival, which is now if it woke any.
    pub fn deliver_due(&self) -> Option<Instant> {
        let (mut state, now) = (lock(&self.0), Instant::now().into_std());
        let later = state.hosts.values_mut().filter_map(|host| {
            let arrival = host.schedule.next_arrival()?;
            if arrival <= now {
                host.receiver.take()?.wake();
            }
            Some(arrival.max(now))
        });
        later.min().map(Instant::from_std)
    }

    /// Begins a new capture, of up to 50,000 datagrams.
    pub fn start_capture(&self) {
        lock(&self.0).wire.start_capture();
    }

    /// The capture so far.
    pub fn captured(&self) -> Vec<Captured> {
        lock(&self.0).wire.captured()
    }
}

impl State {
    fn send(&mut self, from: SocketAddr, to: SocketAddr, ecn: Ecn, payload: &[u8]) {
        let (direction, client, host) = if self.server_addresses.contains(&from) {
            let behind_nat = self
                .translations
                .iter()
                .find(|(_, public)| **public == to)
                .map(|(client, _)| *client);
            (
                Direction::ToClient,
                to,
                behind_nat.or(Some(to).filter(|to| !self.translations.contains_key(to))),
            )
        } else {
            (Direction::ToServer, *self.translations.get(&from).unwrap_or(&from), Some(to))
        };
        let mut nobody = Host::default();
        let host = host.and_then(|address| self.hosts.get_mut(&address)).unwrap_or(&mut nobody);
        let sender = if direction == Direction::ToServer { client } else { from };
        let delay = self.send_delay.as_ref().map_or(Duration::ZERO, |delay| delay());
        let now = Instant::now().into_std() + delay;
        self.wire.carry(direction, client, (sender, ecn), payload, now, &mut host.schedule);
        if let Some(receiver) = host.receiver.take() {
            receiver.wake();
        }
    }

    fn host_of(&mut self, socket: &NetworkSocket) -> Option<&mut Host> {
        self.hosts.get_mut(&socket.address).filter(|host| host.socket == socket.number)
    }
}

impl Socket for NetworkSocket {
    fn local_address(&self) -> SocketAddr {
        self.address
    }

    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        received: &mut Vec<Datagram>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut state = lock(&self.network.0);
            let Some(host) = state.host_of(self) else { return Poll::Pending };
            let now = Instant::now().into_std();
            received.extend(std::iter::from_fn(|| host.schedule.pop_due(now)).map(|due| {
                let (sender, ecn) = due.headers;
                let mut datagram = Datagram::new(sender, &due.payload);
                datagram.ecn = ecn;
                datagram
            }));
            if !received.is_empty() {
                return Poll::Ready(Ok(()));
            }
            host.receiver = Some(cx.waker().clone());
            let Some(arrival) = host.schedule.next_arrival() else { return Poll::Pending };
            drop(state);
            ready!(
                lock(&self.timer).insert(Box::pin(sleep_until(arrival.into()))).as_mut().poll(cx)
            );
        }
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let mut state = lock(&self.network.0);
        if state.host_of(self).is_some() {
            transmit
                .datagrams()
                .for_each(|datagram| state.send(self.address, transmit.to, transmit.ecn, datagram));
        }
        Ok(())
    }

    fn max_segments(&self) -> usize {
        64
    }
}

impl Drop for NetworkSocket {
    fn drop(&mut self) {
        let mut state = lock(&self.network.0);
        if state.host_of(self).is_some() {
            state.hosts.remove(&self.address);
        }
    }
}
