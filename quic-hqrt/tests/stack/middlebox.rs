//! A socket that notes what it sends, and lets a test meddle with what it receives.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use link_emulator::NetworkSocket;

use crate::harness::*;

pub(crate) struct Sent {
    pub(crate) to: SocketAddr,
    pub(crate) ecn: Ecn,
    pub(crate) payload: Vec<u8>,
}

type Meddler = Box<dyn FnMut(&mut Datagram) -> bool + Send>;

pub(crate) struct Middlebox {
    socket: NetworkSocket,
    lets_through: Mutex<Meddler>,
    pub(crate) sent: Journal<Sent>,
    /// While set, the socket has no room.
    pub(crate) is_stalled: Arc<AtomicBool>,
    pub(crate) only_peer: Option<SocketAddr>,
}

impl Middlebox {
    pub(crate) fn new(
        socket: NetworkSocket,
        lets_through: impl FnMut(&mut Datagram) -> bool + Send + 'static,
    ) -> Self {
        Self {
            socket,
            lets_through: Mutex::new(Box::new(lets_through)),
            sent: Journal::default(),
            is_stalled: Arc::default(),
            only_peer: None,
        }
    }
}

impl Socket for Middlebox {
    fn local_address(&self) -> SocketAddr {
        self.socket.local_address()
    }

    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        received: &mut Vec<Datagram>,
    ) -> Poll<io::Result<()>> {
        while received.is_empty() {
            ready!(self.socket.poll_receive(cx, received))?;
            received.retain_mut(&mut *self.lets_through.lock().unwrap());
        }
        Poll::Ready(Ok(()))
    }

    fn connected_peer(&self) -> Option<SocketAddr> {
        self.only_peer
    }

    fn writable(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(std::future::pending())
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        if self.is_stalled.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        for payload in transmit.datagrams() {
            self.sent.push(Sent { to: transmit.to, ecn: transmit.ecn, payload: payload.into() });
        }
        self.socket.try_send(transmit)
    }
}
