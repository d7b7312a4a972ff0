//! A path between real UDP sockets.
//!
//! It runs on threads of its own, because tokio's timers would add up to a millisecond each way.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::wire::{InFlight, Schedule, Wire};
use crate::{Captured, Direction, Path, lock};

/// Each takes a thread and a socket. Datagrams of further clients are lost.
const MAX_CLIENTS: usize = 512;

const CLIENT_IDLE_TIME: Duration = Duration::from_secs(40);

/// How soon the threads notice that the relay was dropped.
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Relays datagrams between clients and one server on this machine, until it is dropped.
pub struct Relay {
    shared: Arc<Shared>,
    address: SocketAddr,
}

struct Shared {
    front: UdpSocket,
    server: SocketAddr,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    wire: Wire,
    schedule: Schedule<()>,
    /// A socket towards the server for each client, and when that client last spoke.
    backs: HashMap<SocketAddr, (Arc<UdpSocket>, Instant)>,
    stopped: bool,
}

impl Relay {
    /// Listens on a free port of `server`'s address.
    pub fn start(server: SocketAddr, path: Path) -> io::Result<Self> {
        let front = bind_beside(server)?;
        let address = front.local_addr()?;
        let state = State {
            wire: Wire::new(path),
            schedule: Schedule::default(),
            backs: HashMap::new(),
            stopped: false,
        };
        let shared =
            Arc::new(Shared { front, server, state: Mutex::new(state), changed: Condvar::new() });
        let relay = Self { shared: shared.clone(), address };
        let deliverer = shared.clone();
        thread::Builder::new().spawn(move || deliverer.deliver())?;
        thread::Builder::new().spawn(move || shared.listen_to_clients())?;
        Ok(relay)
    }

    /// Where clients send.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes the path, and counts datagrams from 0 again.
    pub fn set_path(&self, path: Path) {
        lock(&self.shared.state).wire.set_path(path);
    }

    /// Begins a new capture, of up to 50,000 datagrams.
    pub fn start_capture(&self) {
        lock(&self.shared.state).wire.start_capture();
    }

    /// The capture so far.
    pub fn captured(&self) -> Vec<Captured> {
        lock(&self.shared.state).wire.captured()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        lock(&self.shared.state).stopped = true;
        self.shared.changed.notify_one();
    }
}

fn bind_beside(server: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((server.ip(), 0))?;
    socket.set_read_timeout(Some(POLL_PERIOD))?;
    // Losses must be the model's, not the kernel's.
    let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20);
    Ok(socket)
}

impl Shared {
    fn listen_to_clients(self: Arc<Self>) {
        let mut buffer = vec![0; 1 << 16];
        while !lock(&self.state).stopped {
            let Ok((length, client)) = self.front.recv_from(&mut buffer) else { continue };
            let now = Instant::now();
            if self.connect(client, now).is_ok() {
                self.carry(Direction::ToServer, client, &buffer[..length], now);
            }
        }
    }

    fn connect(self: &Arc<Self>, client: SocketAddr, now: Instant) -> io::Result<()> {
        let backs = &mut lock(&self.state).backs;
        if let Some((_, last_spoke)) = backs.get_mut(&client) {
            *last_spoke = now;
            return Ok(());
        }
        if backs.len() >= MAX_CLIENTS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let back = Arc::new(bind_beside(self.server)?);
        back.connect(self.server)?;
        let (shared, listener) = (self.clone(), back.clone());
        thread::Builder::new().spawn(move || shared.listen_to_server(client, &listener))?;
        backs.insert(client, (back, now));
        Ok(())
    }

    fn listen_to_server(&self, client: SocketAddr, back: &UdpSocket) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            if let Ok(length) = back.recv(&mut buffer) {
                self.carry(Direction::ToClient, client, &buffer[..length], Instant::now());
                continue;
            }
            let mut state = lock(&self.state);
            if state.stopped
                || state
                    .backs
                    .get(&client)
                    .is_none_or(|(_, spoke)| spoke.elapsed() > CLIENT_IDLE_TIME)
            {
                state.backs.remove(&client);
                return;
            }
        }
    }

    fn carry(&self, direction: Direction, client: SocketAddr, payload: &[u8], now: Instant) {
        let state = &mut *lock(&self.state);
        state.wire.carry(direction, client, (), payload, now, &mut state.schedule);
        self.changed.notify_one();
    }

    fn deliver(&self) {
        let mut state = lock(&self.state);
        while !state.stopped {
            let now = Instant::now();
            let Some(InFlight { direction, client, payload, .. }) = state.schedule.pop_due(now)
            else {
                let wait =
                    state.schedule.next_arrival().map_or(CLIENT_IDLE_TIME, |arrival| arrival - now);
                state = self
                    .changed
                    .wait_timeout(state, wait)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
                continue;
            };
            // A receiver that has gone is one more loss.
            let _ = match (direction, state.backs.get(&client)) {
                (Direction::ToServer, Some((back, _))) => back.send(&payload),
                (Direction::ToServer, None) => Ok(0),
                (Direction::ToClient, _) => self.front.send_to(&payload, client),
            };
        }
    }
}
