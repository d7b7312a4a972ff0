//! Takes packets from quiche to the socket, paced and in GSO batches.

use std::cell::RefCell;
use std::future::Future;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Context;
use std::time::Instant;

use super::pacer::{Pacer, Path};
use super::state::State;
use super::{Socket, Transmit};
use crate::clock;
use crate::sync::lock;

/// Under the 64 KiB that one GSO call can take.
const BATCH_BYTES: usize = 64_000;

/// After this many, other tasks get their turn.
const BATCHES_PER_POLL: usize = 4;

thread_local!(static BATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH_BYTES]));

pub(super) struct Transmitter {
    socket: Arc<dyn Socket>,
    pacer: Pacer,
    blocked: Option<Blocked>,
    /// Whether the next datagram, which is the first, goes twice.
    spare: bool,
}

/// A batch that the socket had no room for.
struct Blocked {
    envelope: Transmit<'static>,
    contents: Vec<u8>,
    writable: Pin<Box<dyn Future<Output = ()> + Send>>,
}

/// Why the transmitter stopped.
pub(super) enum Pause {
    NothingToSend,
    /// The waker will be called.
    Busy,
    PacedUntil(Instant),
    Failed(io::Error),
}

impl Transmitter {
    pub(super) fn new(socket: Arc<dyn Socket>, spare: bool) -> Self {
        Self { socket, pacer: Pacer::new(clock::now()), blocked: None, spare }
    }

    pub(super) fn transmit(&mut self, state: &Mutex<State>, cx: &mut Context<'_>) -> Pause {
        for _ in 0..BATCHES_PER_POLL {
            if self
                .blocked
                .as_mut()
                .is_some_and(|blocked| blocked.writable.as_mut().poll(cx).is_pending())
            {
                return Pause::Busy;
            }
            let pause = match self.blocked.take() {
                Some(Blocked { envelope, contents, .. }) => self.send(envelope, &contents),
                None => BATCH.with_borrow_mut(|batch| {
                    // The lock is released before the system call.
                    let filled = self.fill(&mut lock(state), batch);
                    filled.map_or_else(Some, |(envelope, length)| {
                        let pause = self.send(envelope, &batch[..length]);
                        if std::mem::take(&mut self.spare) {
                            // The server drops whichever copy comes second.
                            let contents = &batch[..length.min(envelope.segment_size)];
                            let _ = self.socket.try_send(&Transmit { contents, ..envelope });
                        }
                        pause
                    })
                }),
            };
            if let Some(pause) = pause {
                return pause;
            }
        }
        cx.waker().wake_by_ref();
        Pause::Busy
    }

    fn fill(
        &mut self,
        state: &mut State,
        batch: &mut [u8],
    ) -> Result<(Transmit<'static>, usize), Pause> {
        state.feed();
        let usual = state.limits.udp_payload;
        let size = state.datagrams.packet_size(usual, state.quic.max_send_udp_payload_size());
        // The handshake must not share the fate of a message that may be too large for the path.
        if size > usual && !state.quic.is_confirmed() {
            match self.fill_with(usual, state, batch) {
                Err(Pause::NothingToSend) => (),
                filled => return filled,
            }
        }
        self.fill_with(size, state, batch)
    }

    fn fill_with(
        &mut self,
        size: usize,
        state: &mut State,
        batch: &mut [u8],
    ) -> Result<(Transmit<'static>, usize), Pause> {
        let mut limit = self.socket.max_segments().min(batch.len() / size);
        // The handshake is bounded by the initial window, and a close must not wait.
        if state.quic.is_established()
            && state.error.is_none()
            && let Some(path) = state.quic.path_stats().find(|path| path.active)
        {
            let path =
                Path { window: path.cwnd, rtt: path.rtt, datagram: size, has_lost: path.lost > 0 };
            limit = limit.min(self.pacer.allowance(&path, clock::now()));
        }
        if limit == 0 {
            return Err(Pause::PacedUntil(self.pacer.next_release()));
        }

        let (mut length, mut route) = (0, None::<quiche::SendInfo>);
        // Only the last of a batch may be short.
        while length % size == 0 && length < limit * size {
            let (from, to) = route.map(|route| (route.from, route.to)).unzip();
            match state.quic.send_on_path(&mut batch[length..length + size], from, to) {
                Ok((written, info)) => (length, route) = (length + written, Some(info)),
                Err(error) => {
                    state.check(Err(error));
                    break;
                }
            }
        }
        let route = route.ok_or(Pause::NothingToSend)?;
        self.pacer.spend(length);
        let from =
            Some(route.from.ip()).filter(|ip| state.quic.is_server() && !ip.is_unspecified());
        Ok((Transmit { to: route.to, from, contents: &[], segment_size: size }, length))
    }

    fn send(&mut self, envelope: Transmit<'static>, contents: &[u8]) -> Option<Pause> {
        match self.socket.try_send(&Transmit { contents, ..envelope }) {
            Ok(()) => None,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.blocked = Some(Blocked {
                    envelope,
                    contents: contents.into(),
                    writable: self.socket.writable(),
                });
                None
            }
            Err(error) => Some(Pause::Failed(error)),
        }
    }
}
