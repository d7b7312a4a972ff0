//! A client's socket for a name that has several addresses.
//!
//! The first flight goes to one address after another, as in RFC 8305, and the first to answer gets
//! the connection. Being the same flight, it costs one ticket, and its early data is accepted once.

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::udp::Udp;
use super::{Datagram, Socket, Transmit};
use crate::ConnectionError;
use crate::sync::lock;

/// RFC 8305 §5.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

const MAX_ADDRESSES: usize = 8;

/// A little more than the initial congestion window.
const MAX_FLIGHT: usize = 16;

pub(crate) struct Dialer {
    /// The peer address that the connection sees, whichever address answers.
    nominal: SocketAddr,
    winner: OnceLock<(Arc<Udp>, SocketAddr)>,
    race: Mutex<Option<Race>>,
}

struct Race {
    /// The next to try is last.
    untried: Vec<SocketAddr>,
    attempts: Vec<Attempt>,
    next_attempt: Pin<Box<Sleep>>,
    flight: Vec<Vec<u8>>,
    last_error: Option<io::Error>,
    receiver: Option<Waker>,
}

struct Attempt {
    socket: Arc<Udp>,
    peer: SocketAddr,
    failure: Pin<Box<dyn Future<Output = io::Error> + Send>>,
}

impl Dialer {
    /// A socket for `addresses`, or else for those of `host`, and the address to send to on it.
    pub(crate) async fn open(
        host: &str,
        port: u16,
        addresses: Option<Vec<SocketAddr>>,
    ) -> Result<(Arc<dyn Socket>, SocketAddr), ConnectionError> {
        let unresolved = |error: io::Error| ConnectionError::Resolve(error.into());
        let addresses = match addresses {
            Some(addresses) => addresses,
            None => tokio::net::lookup_host((host, port)).await.map_err(unresolved)?.collect(),
        };
        let (first, others) = addresses
            .split_first()
            .ok_or_else(|| unresolved(io::Error::other("it has no usable address")))?;
        Ok((Arc::new(Self::new(*first, others.iter().copied())), *first))
    }

    fn new(first: SocketAddr, others: impl IntoIterator<Item = SocketAddr>) -> Self {
        // Alternate the families, since one of them is often broken as a whole.
        let (mut same, mut other): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|address| address.is_ipv4() == first.is_ipv4());
        let mut untried = vec![first];
        while untried.len() < MAX_ADDRESSES && !(same.is_empty() && other.is_empty()) {
            for family in [&mut other, &mut same].into_iter().filter(|family| !family.is_empty()) {
                untried.push(family.remove(0));
            }
        }
        untried.truncate(MAX_ADDRESSES);
        untried.reverse();

        let race = Race {
            untried,
            attempts: Vec::new(),
            next_attempt: Box::pin(sleep(ATTEMPT_DELAY)),
            flight: Vec::new(),
            last_error: None,
            receiver: None,
        };
        Self { nominal: first, winner: OnceLock::new(), race: Mutex::new(Some(race)) }
    }
}

impl Race {
    /// Starts on the next address that takes the flight.
    fn try_next(&mut self) {
        while let Some(peer) = self.untried.pop() {
            let attempt = Udp::connect(peer).and_then(|socket| {
                let attempt =
                    Attempt { failure: Box::pin(socket.failure()), socket: Arc::new(socket), peer };
                self.flight.iter().try_for_each(|datagram| attempt.send(datagram))?;
                Ok(attempt)
            });
            match attempt {
                Ok(attempt) => {
                    self.attempts.push(attempt);
                    return self.next_attempt.as_mut().reset(Instant::now() + ATTEMPT_DELAY);
                }
                Err(error) => self.note(error),
            }
        }
    }

    fn note(&mut self, error: io::Error) {
        // "Connection refused" is a better error than the other address family's "no route".
        if self
            .last_error
            .as_ref()
            .is_none_or(|last| last.kind() != io::ErrorKind::ConnectionRefused)
        {
            self.last_error = Some(error);
        }
    }

    fn send(&mut self, datagram: &[u8]) {
        if self.flight.len() < MAX_FLIGHT {
            self.flight.push(datagram.to_vec());
        }
        for attempt in std::mem::take(&mut self.attempts) {
            match attempt.send(datagram) {
                Ok(()) => self.attempts.push(attempt),
                Err(error) => self.note(error),
            }
        }
        if self.attempts.is_empty() {
            self.try_next();
        }
        if let Some(receiver) = self.receiver.take() {
            receiver.wake();
        }
    }

    fn poll_winner(
        &mut self,
        cx: &mut Context<'_>,
        received: &mut Vec<Datagram>,
    ) -> Poll<io::Result<Attempt>> {
        self.receiver = Some(cx.waker().clone());
        while !self.flight.is_empty() {
            for mut attempt in std::mem::take(&mut self.attempts) {
                match (attempt.socket.poll_batch(cx, received), attempt.failure.as_mut().poll(cx)) {
                    (Poll::Ready(Ok(())), _) => return Poll::Ready(Ok(attempt)),
                    (Poll::Ready(Err(error)), _) | (_, Poll::Ready(error)) => self.note(error),
                    (Poll::Pending, Poll::Pending) => self.attempts.push(attempt),
                }
            }
            match (self.attempts.is_empty(), self.untried.is_empty()) {
                (true, true) => {
                    return Poll::Ready(Err(self
                        .last_error
                        .take()
                        .unwrap_or(io::ErrorKind::NotConnected.into())));
                }
                (true, false) => (),
                (false, true) => break,
                (false, false) => ready!(self.next_attempt.as_mut().poll(cx)),
            }
            self.try_next();
        }
        Poll::Pending
    }
}

impl Attempt {
    fn send(&self, datagram: &[u8]) -> io::Result<()> {
        match self.socket.try_send(&Transmit::new(self.peer, datagram)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            result => result,
        }
    }
}

impl Socket for Dialer {
    fn local_address(&self) -> SocketAddr {
        self.winner.get().map_or(([0, 0, 0, 0], 0).into(), |(socket, _)| socket.local_address())
    }

    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        received: &mut Vec<Datagram>,
    ) -> Poll<io::Result<()>> {
        if let Some((socket, _)) = self.winner.get() {
            ready!(socket.poll_receive(cx, received))?;
        } else {
            let mut slot = lock(&self.race);
            let Some(race) = slot.as_mut() else { return Poll::Pending };
            let Attempt { socket, peer, .. } = ready!(race.poll_winner(cx, received))?;
            self.winner.get_or_init(|| (socket, peer));
            *slot = None;
        }
        received.iter_mut().for_each(|datagram| datagram.from = self.nominal);
        Poll::Ready(Ok(()))
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        if self.winner.get().is_none()
            && let Some(race) = lock(&self.race).as_mut()
        {
            transmit.datagrams().for_each(|datagram| race.send(datagram));
        } else if let Some((socket, peer)) = self.winner.get() {
            return socket.try_send(&Transmit { to: *peer, ..*transmit });
        }
        Ok(())
    }

    fn writable(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.winner.get().map_or_else(|| Box::pin(async {}) as _, |(socket, _)| socket.writable())
    }

    fn max_segments(&self) -> usize {
        self.winner.get().map_or(1, |(socket, _)| socket.max_segments())
    }

    fn may_fragment(&self) -> bool {
        self.winner.get().is_none_or(|(socket, _)| socket.may_fragment())
    }

    fn connected_peer(&self) -> Option<SocketAddr> {
        self.winner.get().map(|(_, peer)| *peer)
    }
}
