//! Takes packets from quiche to the socket, paced and in GSO batches.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::pacer::{Pacer, rate_of};
use super::state::State;
use crate::quic::routing::Registration;
use crate::{Ecn, Limits, Socket, Transmit};

/// Under the 64 KiB that one GSO call can take.
const BATCH_BYTES: usize = 64_000;

/// After this many, other tasks get their turn.
const BATCHES_PER_POLL: usize = 4;

thread_local!(static BATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH_BYTES]));

pub(super) struct Transmitter {
    pacer: Pacer,
    blocked: Option<Box<Blocked>>,
    /// Copies that are yet to go with the first batch.
    spare_datagrams: u8,
}

/// A batch that the socket had no room for.
struct Blocked {
    socket: Arc<dyn Socket>,
    transmit: Transmit<'static>,
    contents: Vec<u8>,
    writable: BoxFuture<'static, ()>,
}

/// Why the transmitter stopped.
pub(super) enum Pause {
    NothingToSend,
    /// The waker will be called.
    Busy,
    PacedUntil(Instant),
    Failed(io::Error),
}

/// Datagrams for one path, end to end at the start of the buffer.
struct Batch {
    route: quiche::SendInfo,
    length: usize,
    segment_size: usize,
}

impl Transmitter {
    pub(super) fn new(spare_datagrams: u8, now: Instant) -> Self {
        Self { pacer: Pacer::new(now), blocked: None, spare_datagrams }
    }

    pub(super) fn transmit(
        &mut self,
        state: &mut State,
        limits: &Limits,
        sockets: &Registration,
        mut feed: impl FnMut(&mut State),
        now: Instant,
        cx: &mut Context<'_>,
    ) -> Pause {
        for _ in 0..BATCHES_PER_POLL {
            let sent = match self.blocked.take() {
                Some(blocked) => self.resume(blocked, state, sockets, cx),
                None => BATCH.with_borrow_mut(|buffer| {
                    feed(state);
                    let batch = self.fill(state, limits, sockets, buffer, now)?;
                    self.send_batch(&batch, buffer, state, sockets)
                }),
            };
            if let Err(pause) = sent {
                return pause;
            }
        }
        cx.waker().wake_by_ref();
        Pause::Busy
    }

    fn resume(
        &mut self,
        mut blocked: Box<Blocked>,
        state: &State,
        sockets: &Registration,
        cx: &mut Context<'_>,
    ) -> Result<(), Pause> {
        if blocked.writable.as_mut().poll(cx).is_ready() {
            let transmit = Transmit { contents: &blocked.contents, ..blocked.transmit };
            return self.send(&blocked.socket, &transmit);
        }
        // A socket that is being left may never have room again. Its batch counts as lost.
        let active = sockets.socket_for(state.quic.active_path().addresses.local);
        if state.quic.is_migrating() || !Arc::ptr_eq(&blocked.socket, active) {
            return Ok(());
        }
        self.blocked = Some(blocked);
        Err(Pause::Busy)
    }

    fn fill(
        &mut self,
        state: &mut State,
        limits: &Limits,
        sockets: &Registration,
        buffer: &mut [u8],
        now: Instant,
    ) -> Result<Batch, Pause> {
        let path = state.quic.active_path();
        let (peer, largest) =
            (|| sockets.real_peer(path.addresses), state.quic.max_send_udp_payload_size());
        let usual = state.quic.discovered_datagram_size();
        let usual = usual.unwrap_or_else(|| limits.payload_to(peer).min(largest));
        if state.quic.stream_bytes_buffered() > usual
            && !sockets.socket_for(path.addresses.local).may_fragment()
            && let Some(size) = state.quic.next_mtu_probe(usual, limits.max_payload_to(peer()))
            && let Ok((length, route)) = state.quic.send_mtu_probe(&mut buffer[..size])
        {
            self.pacer.spend(length);
            return Ok(Batch { route, length, segment_size: size });
        }
        let size = state.datagrams.packet_size(largest).max(usual);
        let mut fill_with = |size: usize, state: &mut State| {
            let mut count = limits.datagrams_per_send.min(buffer.len() / size);
            // The handshake is bounded by the initial window, and a close must not wait.
            if state.quic.is_established() && state.error.is_none() {
                let rate = path.pacing_rate.map(|rate| rate as f64);
                let rate = rate.unwrap_or_else(|| rate_of(path.cwnd, path.rtt, path.has_lost));
                count = count.min(self.pacer.allowance(rate, size, now));
            }
            if count == 0 {
                state.quic.note_pacing_delay();
                return Err(Pause::PacedUntil(self.pacer.next_release()));
            }
            let batch = write_datagrams(state, sockets, &mut buffer[..count * size], size);
            batch.inspect(|batch| self.pacer.spend(batch.length)).ok_or(Pause::NothingToSend)
        };
        // The handshake and probes must not share the fate of a message that is too large for the path.
        if size > usual && (!state.quic.is_confirmed() || state.quic.owes_loss_probe()) {
            match fill_with(usual, state) {
                Err(Pause::NothingToSend) => (),
                filled => return filled,
            }
        }
        fill_with(size, state)
    }

    fn send_batch(
        &mut self,
        &Batch { route, length, segment_size }: &Batch,
        buffer: &[u8],
        state: &mut State,
        sockets: &Registration,
    ) -> Result<(), Pause> {
        let from =
            Some(route.from.ip()).filter(|ip| state.quic.is_server() && !ip.is_unspecified());
        let is_marked = state.quic.ecn_mark(&route) == quiche::Ecn::Ect0;
        let ecn = if is_marked { Ecn::Ect0 } else { Ecn::NotEct };
        let (socket, contents) = (sockets.socket_for(route.from), &buffer[..length]);
        let transmit = Transmit { to: route.to, from, contents, segment_size, ecn };
        let sent = self.send(socket, &transmit);
        // The server drops whichever copy comes second, but counts its bytes.
        let spares = std::mem::take(&mut self.spare_datagrams);
        for contents in contents.chunks(segment_size).cycle().take(spares.into()) {
            let _ = socket.try_send(&Transmit { contents, ..transmit });
        }
        sent
    }

    fn send(&mut self, socket: &Arc<dyn Socket>, transmit: &Transmit<'_>) -> Result<(), Pause> {
        match socket.try_send(transmit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let Transmit { to, from, contents, segment_size, ecn } = *transmit;
                self.blocked = Some(Box::new(Blocked {
                    socket: socket.clone(),
                    transmit: Transmit { to, from, contents: &[], segment_size, ecn },
                    contents: contents.into(),
                    writable: socket.writable(),
                }));
                Ok(())
            }
            sent => sent.map_err(Pause::Failed),
        }
    }
}

fn write_datagrams(
    state: &mut State,
    sockets: &Registration,
    buffer: &mut [u8],
    segment_size: usize,
) -> Option<Batch> {
    let (mut length, mut limit, mut route) = (0, buffer.len(), None::<quiche::SendInfo>);
    // Only the last of a batch may be short.
    while length % segment_size == 0 && length < limit {
        let (from, to) = route.map(|route| (route.from, route.to)).unzip();
        match state.quic.send_on_path(&mut buffer[length..length + segment_size], from, to) {
            Ok((written, info)) => {
                if route.is_none() {
                    let segments = sockets.socket_for(info.from).max_segments();
                    limit = limit.min(segments.saturating_mul(segment_size));
                }
                (length, route) = (length + written, Some(info));
            }
            Err(error) => {
                state.check(Err(error));
                break;
            }
        }
    }
    route.map(|route| Batch { route, length, segment_size })
}
