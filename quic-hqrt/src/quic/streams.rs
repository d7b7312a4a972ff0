//! The application's handles on a stream.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::Pin;
use std::sync::MutexGuard;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::state::State;
use super::stream_table::{End, MAX_BACKLOG, is_bidirectional};
use super::{Connection, StreamError};

/// Names a stream, and keeps its connection open.
#[derive(Clone, Debug)]
pub(crate) struct StreamRef {
    connection: Connection,
    id: u64,
    generation: u8,
}

/// The sending half of a stream. Dropping it before [`finish`](Self::finish) resets the stream, so
/// that a part never looks like the whole.
#[derive(Debug)]
pub struct SendStream {
    stream: StreamRef,
    /// What a drop tells the peer. With `None`, the stream stays open until the connection ends.
    pub(crate) drop_code: Option<u64>,
}

/// The receiving half of a stream. Dropping it before the end asks the peer to stop.
#[derive(Debug)]
pub struct RecvStream {
    stream: StreamRef,
    end: Option<Result<(), StreamError>>,
    bytes_read: usize,
    /// What a drop tells the peer. With `None`, the stream stays open until the connection ends.
    pub(crate) drop_code: Option<u64>,
}

impl StreamRef {
    pub(super) fn new(connection: &Connection, id: u64, generation: u8) -> Self {
        Self { connection: connection.clone(), id, generation }
    }

    pub(crate) fn into_pair(self) -> (SendStream, RecvStream) {
        (SendStream::new(self.clone()), RecvStream::new(self))
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>, StreamError> {
        let state = self.connection.lock();
        if state.streams.generation == self.generation {
            Ok(state)
        } else {
            Err(StreamError::AlpnChanged)
        }
    }

    fn lock_open(&self) -> Result<MutexGuard<'_, State>, StreamError> {
        let state = self.lock()?;
        state.error.clone().map_or(Ok(state), |error| Err(error.into()))
    }

    /// A server's first flight waits for a response, not for its own unidirectional streams.
    fn wrote(&self, state: &mut State) {
        if is_bidirectional(self.id) { state.wrote() } else { state.inbox.wake_driver() }
    }
}

impl SendStream {
    pub(crate) fn new(stream: StreamRef) -> Self {
        Self { stream, drop_code: Some(0) }
    }

    /// The stream's ID.
    pub fn id(&self) -> u64 {
        self.stream.id
    }

    /// Queues all of `data`, waiting while 64 KiB are unsent.
    pub async fn write_chunk(&mut self, data: impl Into<Bytes>) -> Result<(), StreamError> {
        let mut data = data.into();
        poll_fn(|cx| self.poll_write_all(cx, &mut data)).await
    }

    pub(crate) fn poll_write_all(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut impl Buf,
    ) -> Poll<Result<(), StreamError>> {
        while data.has_remaining() {
            ready!(self.poll_write_some(cx, data))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write_some(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut impl Buf,
    ) -> Poll<Result<(), StreamError>> {
        let mut state = self.stream.lock_open()?;
        let before = data.remaining();
        let written = state.streams.poll_write(self.stream.id, data, cx.waker());
        state.buffers.unsent.add(before - data.remaining());
        if written.is_pending() {
            state.uncork()
        } else {
            self.stream.wrote(&mut state)
        }
        written
    }

    /// The bytes that are written and wait for the peer or the network to have room.
    pub(crate) fn backlog(&self) -> usize {
        self.stream.lock().map_or(0, |state| state.streams.backlog(self.stream.id))
    }

    /// Marks the end of the stream. Delivery goes on after this handle is dropped.
    pub fn finish(&mut self) -> Result<(), StreamError> {
        self.end(End::Finish)
    }

    /// After [`finish`](Self::finish), ready once the peer has acknowledged the stream.
    pub(crate) fn poll_delivered(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        let state = &mut *self.stream.lock()?;
        match (state.streams.poll_delivered(&state.quic, self.stream.id, cx.waker()), &state.error)
        {
            (Poll::Pending, Some(error)) => Poll::Ready(Err(error.clone().into())),
            (delivered, _) => delivered,
        }
    }

    /// Abandons the stream, and tells the peer `code`. After a finish, the peer may still get it whole.
    pub fn reset(&mut self, code: u64) {
        let _ = self.end(End::Reset(code.min(octets::MAX_VAR_INT)));
    }

    fn end(&mut self, end: End) -> Result<(), StreamError> {
        let mut state = self.stream.lock_open()?;
        self.stream.wrote(&mut state);
        state.streams.end(self.stream.id, end)
    }

    /// Completes when nobody is left to read: the peer has stopped the stream, or the connection has
    /// ended. Only the future that was polled last is woken.
    pub fn stopped(&self) -> impl Future<Output = StreamError> + Send + use<> {
        let stream = self.stream.clone();
        poll_fn(move |cx| match stream.lock_open() {
            Ok(mut state) => {
                state.streams.poll_stopped(stream.id, cx.waker()).map(StreamError::Stopped)
            }
            Err(error) => Poll::Ready(error),
        })
    }
}

impl Drop for SendStream {
    fn drop(&mut self) {
        if let (Some(code), Ok(mut state)) = (self.drop_code, self.stream.lock()) {
            state.streams.release(self.stream.id, code);
            state.inbox.wake_driver();
        }
    }
}

impl AsyncWrite for SendStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut rest = data;
        if !data.is_empty() {
            ready!(self.poll_write_some(cx, &mut rest))?;
        }
        Poll::Ready(Ok(data.len() - rest.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.lock_open()?.uncork();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(match self.finish() {
            Err(StreamError::Ended) => Ok(()),
            result => result.map_err(Into::into),
        })
    }
}

impl RecvStream {
    pub(crate) fn new(stream: StreamRef) -> Self {
        Self { stream, end: None, bytes_read: 0, drop_code: Some(0) }
    }

    /// The stream's ID.
    pub fn id(&self) -> u64 {
        self.stream.id
    }

    pub(crate) fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.stream.connection
    }

    /// The next piece, or `None` at the end.
    pub async fn read_chunk(&mut self) -> Result<Option<Bytes>, StreamError> {
        poll_fn(|cx| self.poll_chunk(cx, MAX_BACKLOG)).await
    }

    /// Everything up to the end, if that is at most `limit` bytes.
    pub async fn read_to_end(&mut self, limit: usize) -> Result<Vec<u8>, StreamError> {
        let mut all = Vec::new();
        while let Some(piece) = self.read_chunk().await? {
            if piece.len() > limit - all.len() {
                return Err(StreamError::TooLong(limit));
            }
            all.extend_from_slice(&piece);
        }
        Ok(all)
    }

    pub(crate) fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        limit: usize,
    ) -> Poll<Result<Option<Bytes>, StreamError>> {
        if let Some(end) = &self.end {
            return Poll::Ready(end.clone().map(|()| None));
        }
        let mut guard = self.stream.lock()?;
        let state = &mut *guard;
        let Poll::Ready(read) =
            state.streams.poll_read(&mut state.quic, self.stream.id, limit, cx.waker())
        else {
            // What arrived before a close can still be read, so this comes second.
            state.awaits_peer();
            return state
                .error
                .clone()
                .map_or(Poll::Pending, |error| Poll::Ready(Err(error.into())));
        };
        // The peer may be owed more flow control.
        state.inbox.wake_driver();
        if !matches!(read, Ok((_, false))) {
            state.streams.reader_done(self.stream.id);
        }
        let (piece, is_last) = read.inspect_err(|error| self.end = Some(Err(error.clone())))?;
        self.bytes_read = self.bytes_read.saturating_add(piece.len());
        self.end = is_last.then_some(Ok(()));
        Poll::Ready(Ok((!piece.is_empty() || !is_last).then_some(piece)))
    }

    /// Discards the rest, and asks the peer to stop with `code`.
    pub fn stop(&mut self, code: u64) {
        if self.end.is_none()
            && let Ok(mut state) = self.stream.lock()
        {
            self.end = Some(Err(StreamError::Ended));
            state.streams.stop_reading(self.stream.id, code.min(octets::MAX_VAR_INT));
            state.inbox.wake_driver();
        }
    }
}

impl Drop for RecvStream {
    fn drop(&mut self) {
        if let Some(code) = self.drop_code {
            self.stop(code);
        }
    }
}

impl AsyncRead for RecvStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if out.remaining() > 0
            && let Some(piece) = ready!(self.poll_chunk(cx, out.remaining()))?
        {
            out.put_slice(&piece);
        }
        Poll::Ready(Ok(()))
    }
}
