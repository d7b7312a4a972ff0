//! The application's handle on a connection.

use std::fmt;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use boringssl_patches::ConnectionExt;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::migration::Request;
use super::registration::Registration;
use super::state::State;
use super::streams::StreamRef;
use super::{
    Confirms, ConnectionError, DatagramError, Direction, Endpoint, Limits, MaybeReplayed,
    MigrationError, RecvStream, SendStream, Socket, Stats,
};
use crate::Handshake;
use crate::budget::Account;
use crate::net::canonical;
use crate::resumption::ticket_timeout;
use crate::sync::lock;

/// A QUIC connection. Clones and streams keep it open; when the last is dropped, it delivers what
/// was finished and closes.
#[derive(Clone)]
pub struct Connection(Arc<Handle>);

struct Handle {
    state: Arc<Mutex<State>>,
    socket: std::sync::Weak<dyn Socket>,
}

impl Connection {
    pub(super) fn new(state: State, registration: &Registration) -> Self {
        Self(Arc::new(Handle {
            state: Arc::new(Mutex::new(state)),
            socket: Arc::downgrade(&registration.hub().socket),
        }))
    }

    pub(super) fn state(&self) -> &Arc<Mutex<State>> {
        &self.0.state
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    /// Ready when `check` gives something or the connection has ended, in that order.
    fn poll_until<T>(
        &self,
        cx: &mut Context<'_>,
        check: impl FnOnce(&mut State) -> Option<T>,
    ) -> Poll<Result<T, ConnectionError>> {
        let mut state = self.lock();
        match (check(&mut state), &state.error) {
            (Some(value), _) => Poll::Ready(Ok(value)),
            (None, Some(error)) => Poll::Ready(Err(error.clone())),
            (None, None) => {
                state.watch(cx.waker());
                Poll::Pending
            }
        }
    }

    /// What was negotiated. A server knows from the start, and a client once it is established.
    pub fn handshake(&self) -> Option<Handshake> {
        self.lock().handshake.clone()
    }

    /// Whether the handshake has finished, so that nothing is early data any more.
    pub fn is_established(&self) -> bool {
        self.lock().quic.is_established()
    }

    /// The ticket's while a client sends early data.
    pub(crate) fn alpn(&self) -> Vec<u8> {
        self.lock().quic.as_mut().selected_alpn_protocol().unwrap_or_default().to_vec()
    }

    /// Whether all of a client's stream left in 0-RTT packets.
    pub(crate) fn was_sent_early(&self, stream: u64) -> bool {
        self.lock().streams.sent_early.contains(&stream)
    }

    /// Waits for the handshake to finish.
    pub async fn established(&self) -> Result<Handshake, ConnectionError> {
        self.lock().uncork();
        poll_fn(|cx| {
            self.poll_until(cx, |state| {
                state.handshake.clone().filter(|_| state.quic.is_established())
            })
        })
        .await
    }

    /// Waits until the handshake is confirmed and new tickets and address tokens are in the cache,
    /// for a few round trips at most, and says whether there are any tickets. A client that is about
    /// to exit calls this first.
    pub async fn wait_for_tickets(&self) -> bool {
        if self.established().await.is_err() {
            return false;
        }
        let is_settled = |state: &mut State| {
            let more_to_come = state.quic.as_mut().hqrt_status().holds_kem_key;
            (state.quic.is_confirmed() && state.tickets.saved > 0 && !more_to_come).then_some(())
        };
        let patience = ticket_timeout(self.stats().rtt);
        let _ = tokio::time::timeout(patience, poll_fn(|cx| self.poll_until(cx, is_settled))).await;
        self.wait(|state| !state.tickets.saving).await;
        self.lock().tickets.saved > 0
    }

    /// Unlike `poll_until`, goes on past an error, until the driver is done.
    async fn wait(&self, is_done: impl Fn(&State) -> bool) {
        poll_fn(|cx| {
            let mut state = self.lock();
            if state.closed || is_done(&state) {
                return Poll::Ready(());
            }
            state.watch(cx.waker());
            Poll::Pending
        })
        .await;
    }

    /// Opens a stream in both directions, waiting if the peer's limit is reached.
    pub async fn open_bi(&self) -> Result<(SendStream, RecvStream), ConnectionError> {
        poll_fn(|cx| self.poll_open(cx, Direction::Both)).await.map(StreamRef::into_pair)
    }

    /// Opens a stream towards the peer, waiting if its limit is reached.
    pub async fn open_uni(&self) -> Result<SendStream, ConnectionError> {
        poll_fn(|cx| self.poll_open(cx, Direction::One)).await.map(SendStream::new)
    }

    /// The peer's next stream in both directions.
    pub async fn accept_bi(
        &self,
    ) -> Result<MaybeReplayed<(SendStream, RecvStream)>, ConnectionError> {
        let (stream, is_early) = poll_fn(|cx| self.poll_accept(cx, Direction::Both)).await?;
        Ok(MaybeReplayed::new(stream.into_pair(), self, is_early))
    }

    /// The peer's next stream towards us.
    pub async fn accept_uni(&self) -> Result<MaybeReplayed<RecvStream>, ConnectionError> {
        let (stream, is_early) = poll_fn(|cx| self.poll_accept(cx, Direction::One)).await?;
        Ok(MaybeReplayed::new(RecvStream::new(stream), self, is_early))
    }

    pub(crate) fn poll_open(
        &self,
        cx: &mut Context<'_>,
        direction: Direction,
    ) -> Poll<Result<StreamRef, ConnectionError>> {
        self.poll_until(cx, |state| {
            let id = state.may_write().then(|| state.streams.open(&mut state.quic, direction))?;
            if id.is_none() {
                // There is a STREAMS_BLOCKED to send, and no more to wait for.
                state.uncork();
                state.inbox.wake_driver();
            }
            Some(StreamRef::new(self, id?, state.streams.generation))
        })
    }

    pub(crate) fn poll_accept(
        &self,
        cx: &mut Context<'_>,
        direction: Direction,
    ) -> Poll<Result<(StreamRef, bool), ConnectionError>> {
        self.poll_until(cx, |state| {
            let id = state.streams.accept(&mut state.quic, direction)?;
            Some((StreamRef::new(self, id, state.streams.generation), !state.quic.is_established()))
        })
    }

    /// The largest DATAGRAM frame that can be sent, or `None` if the peer takes none.
    pub fn max_datagram_size(&self) -> Option<usize> {
        self.lock().datagrams.max_size()
    }

    /// Sends an unreliable message (RFC 9221), waiting if the queue is full.
    pub async fn send_datagram(&self, datagram: impl Into<Bytes>) -> Result<(), DatagramError> {
        let datagram = datagram.into();
        let queue = |state: &mut State| {
            let queued = state.error.is_none().then(|| state.datagrams.push(&datagram))?;
            state.wrote();
            queued.map(|had_room| had_room.then_some(())).transpose()
        };
        poll_fn(|cx| self.poll_until(cx, queue)).await?
    }

    /// The peer's next unreliable message.
    pub async fn recv_datagram(&self) -> Result<MaybeReplayed<Bytes>, ConnectionError> {
        let take = |state: &mut State| {
            let datagram = state.quic.dgram_recv_buf().ok();
            if datagram.is_none() {
                state.awaits_peer();
            }
            Some((datagram?, !state.quic.is_established()))
        };
        let (datagram, is_early) = poll_fn(|cx| self.poll_until(cx, take)).await?;
        Ok(MaybeReplayed::new(datagram.into(), self, is_early))
    }

    /// Waits for the handshake, and gives back the early datagrams that the server refused.
    #[doc(alias = "take_refused")]
    pub async fn lost_early_datagrams(&self) -> Result<Vec<Bytes>, ConnectionError> {
        self.established().await?;
        Ok(self.lock().datagrams.take_lost_early())
    }

    /// Starts a key update as soon as RFC 9001 §6 allows one. [`Stats::key_updates`] shows when.
    ///
    /// Updates also start by themselves, after [`Limits::packets_per_key`].
    pub fn update_keys(&self) {
        let mut state = self.lock();
        state.quic.update_keys();
        state.inbox.wake_driver();
    }

    /// From now on, pads each packet with stream data to a multiple of `block` bytes, or as far as
    /// there is room, so that its size says less about the data. Zero turns that off.
    pub fn pad_stream_packets(&self, block: usize) {
        self.lock().quic.pad_stream_packets(block);
    }

    /// Ends the connection now. Data that is not yet delivered is lost.
    pub fn close(&self, code: u64, reason: &[u8]) {
        self.lock().close(code, reason);
    }

    /// Ends the connection once the peer has acknowledged all that was written.
    pub fn close_when_delivered(&self, code: u64) {
        self.0.close_when_delivered(code);
    }

    /// Waits until the connection has ended and the peer has been told, and says why it ended.
    pub async fn closed(&self) -> ConnectionError {
        self.wait(|_| false).await;
        self.close_reason().unwrap_or(ConnectionError::LocallyClosed)
    }

    /// Why the connection ended, if it has.
    pub fn close_reason(&self) -> Option<ConnectionError> {
        self.lock().error.clone()
    }

    /// The peer's present address.
    pub fn remote_address(&self) -> SocketAddr {
        let state = self.lock();
        let active = state.active_addresses();
        let first_socket =
            self.0.socket.upgrade().filter(|_| active.local == state.addresses.local);
        canonical(first_socket.and_then(|socket| socket.connected_peer()).unwrap_or(active.peer))
    }

    /// Moves a client's connection to `endpoint`'s socket, as after a change of network (RFC 9000 §9).
    ///
    /// It waits for the handshake, proves the new path and then switches, with new connection IDs.
    /// The old path need not work any more. Dropping the future does not stop the move.
    pub async fn migrate(&self, endpoint: &Endpoint) -> Result<(), MigrationError> {
        let (reply, outcome) = oneshot::channel();
        {
            let mut state = self.lock();
            match &state.error {
                Some(error) => return Err(error.clone().into()),
                None if state.quic.is_server() => return Err(MigrationError::NotClient),
                None if state.requested_move.is_some() => return Err(MigrationError::InProgress),
                None => state.requested_move = Some(Request { hub: endpoint.hub.clone(), reply }),
            }
            state.uncork();
            state.inbox.wake_driver();
        }
        let ended = |_| Err(self.close_reason().unwrap_or(ConnectionError::LocallyClosed).into());
        outcome.await.unwrap_or_else(ended)
    }

    /// What this connection holds of its server's [budget](crate::budget).
    pub fn account(&self) -> Account {
        self.lock().buffers.account.clone()
    }

    /// Counters so far.
    pub fn stats(&self) -> Stats {
        Stats::of(&mut self.lock())
    }

    /// Keeps a server's connection from idling out while the client waits for it.
    pub(crate) fn keep_alive(&self, is_wanted: bool) {
        let mut state = self.lock();
        if !std::mem::replace(&mut state.owes_answer, is_wanted) && is_wanted {
            state.inbox.wake_driver();
        }
    }

    /// Whether the peer has acknowledged all that was written to streams.
    pub(crate) fn is_all_delivered(&self) -> bool {
        let state = self.lock();
        !state.streams.has_backlog() && state.quic.stream_data_delivered()
    }

    /// The stream bytes that are written and wait to be sent.
    pub(crate) fn unsent_bytes(&self) -> usize {
        let state = self.lock();
        state.streams.total_backlog() + state.quic.stream_bytes_buffered()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.lock().limits.clone()
    }

    /// Adds an event to the connection's qlog, if it has one.
    pub(crate) fn log_event(&self, name: &str, data: impl FnOnce() -> serde_json::Value) {
        self.lock().quic.log_custom(name, data);
    }
}

impl Confirms for Connection {
    fn confirmation(&self) -> BoxFuture<'_, Result<Handshake, ConnectionError>> {
        Box::pin(self.established())
    }
}

impl Handle {
    fn close_when_delivered(&self, code: u64) {
        let mut state = lock(&self.state);
        state.closing_code.get_or_insert(code);
        state.uncork();
        state.inbox.wake_driver();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close_when_delivered(0);
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("remote_address", &self.remote_address())
            .finish_non_exhaustive()
    }
}
