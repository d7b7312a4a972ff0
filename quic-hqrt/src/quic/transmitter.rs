//! Takes packets from quiche to the socket, paced and in GSO batches.

use std::cell::RefCell;
use std::future::Future;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Context;
use std::time::Instant;

use super::pacer::{Pacer, Path};
use super::registration::Registration;
use super::state::State;
use super::{Ecn, Socket, Transmit};
use crate::clock;
use crate::sync::lock;

/// Under the 64 KiB that one GSO call can take.
const BATCH_BYTES: usize = 64_000;

/// After this many, other tasks get their turn.
const BATCHES_PER_POLL: usize = 4;

thread_local!(static BATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH_BYTES]));

pub(super) struct Transmitter {
    pacer: Pacer,
    blocked: Option<Blocked>,
    /// Whether the next datagram, which is the first, goes twice.
    spare: bool,
}

/// Where a batch goes, and from which socket.
#[derive(Clone)]
struct Envelope {
    socket: Arc<dyn Socket>,
    transmit: Transmit<'static>,
}

/// A batch that the socket had no room for.
struct Blocked {
    envelope: Envelope,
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
    pub(super) fn new(spare: bool) -> Self {
        Self { pacer: Pacer::new(clock::now()), blocked: None, spare }
    }

    pub(super) fn transmit(
        &mut self,
        state: &Mutex<State>,
        sockets: &Registration,
        cx: &mut Context<'_>,
    ) -> Pause {
        for _ in 0..BATCHES_PER_POLL {
            if self
                .blocked
                .as_mut()
                .is_some_and(|blocked| blocked.writable.as_mut().poll(cx).is_pending())
            {
                // A socket that is being left may never have room again. Its batch counts as lost.
                let state = lock(state);
                let active = sockets.socket_for(state.active_addresses().local);
                let is_left = |blocked: &mut Blocked| {
                    state.quic.is_migrating() || !Arc::ptr_eq(&blocked.envelope.socket, active)
                };
                if self.blocked.take_if(is_left).is_none() {
                    return Pause::Busy;
                }
            }
            let pause = match self.blocked.take() {
                Some(Blocked { envelope, contents, .. }) => self.send(&envelope, &contents),
                None => BATCH.with_borrow_mut(|batch| {
                    // The lock is released before the system call.
                    let filled = self.fill(&mut lock(state), sockets, batch);
                    filled.map_or_else(Some, |(envelope, length)| {
                        let pause = self.send(&envelope, &batch[..length]);
                        if std::mem::take(&mut self.spare) {
                            // The server drops whichever copy comes second.
                            let Envelope { socket, transmit } = envelope;
                            let contents = &batch[..length.min(transmit.segment_size)];
                            let _ = socket.try_send(&Transmit { contents, ..transmit });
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
        sockets: &Registration,
        batch: &mut [u8],
    ) -> Result<(Envelope, usize), Pause> {
        state.feed();
        let usual = state.limits.payload_to(|| sockets.real_peer(state.active_addresses()));
        let size = state.datagrams.packet_size(usual, state.quic.max_send_udp_payload_size());
        // The handshake must not share the fate of a message that may be too large for the path.
        if size > usual && !state.quic.is_confirmed() {
            match self.fill_with(usual, state, sockets, batch) {
                Err(Pause::NothingToSend) => (),
                filled => return filled,
            }
        }
        self.fill_with(size, state, sockets, batch)
    }

    fn fill_with(
        &mut self,
        size: usize,
        state: &mut State,
        sockets: &Registration,
        batch: &mut [u8],
    ) -> Result<(Envelope, usize), Pause> {
        let mut limit = state.limits.datagrams_per_send.min(batch.len() / size);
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
            state.quic.note_pacing_delay();
            return Err(Pause::PacedUntil(self.pacer.next_release()));
        }

        let (mut length, mut route) = (0, None::<quiche::SendInfo>);
        // Only the last of a batch may be short.
        while length % size == 0 && length < limit * size {
            let (from, to) = route.map(|route| (route.from, route.to)).unzip();
            match state.quic.send_on_path(&mut batch[length..length + size], from, to) {
                Ok((written, info)) => {
                    if route.is_none() {
                        limit = limit.min(sockets.socket_for(info.from).max_segments());
                    }
                    (length, route) = (length + written, Some(info));
                }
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
        let is_marked = state.quic.ecn_mark(&route) == quiche::Ecn::Ect0;
        let ecn = if is_marked { Ecn::Ect0 } else { Ecn::NotEct };
        let transmit = Transmit { to: route.to, from, contents: &[], segment_size: size, ecn };
        Ok((Envelope { socket: sockets.socket_for(route.from).clone(), transmit }, length))
    }

    fn send(&mut self, envelope: &Envelope, contents: &[u8]) -> Option<Pause> {
        match envelope.socket.try_send(&Transmit { contents, ..envelope.transmit }) {
            Ok(()) => None,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.blocked = Some(Blocked {
                    envelope: envelope.clone(),
                    contents: contents.into(),
                    writable: envelope.socket.writable(),
                });
                None
            }
            Err(error) => Some(Pause::Failed(error)),
        }
    }
}
