//! Our transport as `h3` wants to see it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use tokio::time::{Sleep, sleep};

use super::control::Control;
use super::fields::Section;
use super::guard::{CRITICAL_STREAM_CLOSED, Guard, Scope, Violation};
use super::{Error, target};
use crate::budget::{Memory, REQUEST_COST};
use crate::quic::Direction;
use crate::{Connection, ConnectionError, RecvStream, SendStream, StreamError};

const READ_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Transport {
    connection: Connection,
    /// A server accepts request streams itself, to know what `h3` does not: which are early, and
    /// which come after GOAWAY.
    is_server: bool,
    pub(super) control: Control,
}

impl Transport {
    pub(super) fn new(connection: &Connection, is_server: bool) -> Self {
        Self { connection: connection.clone(), is_server, control: Control::default() }
    }
}

pub(super) struct Sender {
    stream: SendStream,
    pending: Option<WriteBuf<Bytes>>,
    /// A time, and the bytes that the peer must take in it.
    least_progress: Option<(Duration, u64)>,
    written: u64,
    /// While the peer is behind: when to look again, and how much it had taken at the last look.
    stall: Option<(Pin<Box<Sleep>>, u64)>,
    /// The request's own state and its head.
    cost: Memory,
    frames: usize,
    is_request: bool,
    is_finished: bool,
}

impl Sender {
    fn new(stream: SendStream, least_progress: Option<(Duration, u64)>) -> Self {
        Self {
            stream,
            pending: None,
            least_progress,
            written: 0,
            stall: None,
            cost: Memory::default(),
            frames: 0,
            is_request: false,
            is_finished: false,
        }
    }

    /// Ready once a whole timeout has passed in which the peer took too little.
    fn poll_stalled(&mut self, cx: &mut Context<'_>, unwritten: usize) -> Poll<()> {
        let Some((timeout, least)) = self.least_progress else { return Poll::Pending };
        let taken = self.written.saturating_sub((unwritten + self.stream.backlog()) as u64);
        self.stall.take_if(|(_, before)| taken >= *before + least);
        let (timer, _) = self.stall.get_or_insert_with(|| (Box::pin(sleep(timeout)), taken));
        timer.as_mut().poll(cx)
    }
}

pub(super) struct Receiver {
    stream: RecvStream,
    guard: Guard,
    violation: Option<Violation>,
    /// On a unidirectional stream.
    control: Option<Control>,
}

pub(super) struct Exchange {
    sender: Sender,
    receiver: Receiver,
    is_server: bool,
}

impl Exchange {
    pub(super) fn new((mut send, mut receive): (SendStream, RecvStream), first: Section) -> Self {
        // RFC 9114 §4.1: a server that needs no more of a request says so without an error.
        let (on_send_drop, on_receive_drop) = match first {
            Section::Request => (Code::H3_INTERNAL_ERROR, Code::H3_NO_ERROR),
            _ => (Code::H3_REQUEST_CANCELLED, Code::H3_REQUEST_CANCELLED),
        };
        (send.drop_code, receive.drop_code) =
            (Some(on_send_drop.value()), Some(on_receive_drop.value()));
        let (limits, is_server) = (receive.connection().limits(), first == Section::Request);
        let guard = Guard::for_message(first, limits.header_section);
        let timeout = limits.write_timeout.filter(|_| is_server);
        let mut sender = Sender::new(send, timeout.map(|time| (time, limits.least_progress(time))));
        sender.is_request = !is_server;
        sender.cost = receive.connection().account().memory(REQUEST_COST);
        Self {
            sender,
            receiver: Receiver { stream: receive, guard, violation: None, control: None },
            is_server,
        }
    }
}

fn connection_error(error: ConnectionError) -> ConnectionErrorIncoming {
    match error {
        ConnectionError::ApplicationClosed { code, .. } => {
            ConnectionErrorIncoming::ApplicationClose { error_code: code }
        }
        other => ConnectionErrorIncoming::Undefined(Arc::new(other)),
    }
}

fn stream_error(error: impl Into<StreamError>) -> StreamErrorIncoming {
    match error.into() {
        StreamError::Reset(error_code) | StreamError::Stopped(error_code) => {
            StreamErrorIncoming::StreamTerminated { error_code }
        }
        StreamError::Connection(error) => StreamErrorIncoming::ConnectionErrorIncoming {
            connection_error: connection_error(error),
        },
        other => StreamErrorIncoming::Unknown(Box::new(Error::from_stream(other))),
    }
}

pub(super) fn stream_id(id: u64) -> StreamId {
    id.try_into().expect("QUIC's stream IDs are variable-length integers")
}

impl quic::Connection<Bytes> for Transport {
    type RecvStream = Receiver;
    type OpenStreams = Self;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Receiver, ConnectionErrorIncoming>> {
        let (stream, _) =
            ready!(self.connection.poll_accept(cx, Direction::One)).map_err(connection_error)?;
        let mut stream = RecvStream::new(stream);
        stream.drop_code = Some(Code::H3_STREAM_CREATION_ERROR.value());
        Poll::Ready(Ok(Receiver {
            stream,
            guard: Guard::for_unidirectional(),
            violation: None,
            control: Some(self.control.clone()),
        }))
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Exchange, ConnectionErrorIncoming>> {
        if self.is_server {
            return Poll::Pending;
        }
        let (stream, _) =
            ready!(self.connection.poll_accept(cx, Direction::Both)).map_err(connection_error)?;
        Poll::Ready(Ok(Exchange::new(stream.into_pair(), Section::Request)))
    }

    fn opener(&self) -> Self {
        self.clone()
    }
}

impl quic::OpenStreams<Bytes> for Transport {
    type BidiStream = Exchange;
    type SendStream = Sender;

    fn poll_open_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Exchange, StreamErrorIncoming>> {
        let stream =
            ready!(self.connection.poll_open(cx, Direction::Both)).map_err(stream_error)?;
        self.control.note_request();
        Poll::Ready(Ok(Exchange::new(stream.into_pair(), Section::Response)))
    }

    fn poll_open_send(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Sender, StreamErrorIncoming>> {
        let mut stream = SendStream::new(
            ready!(self.connection.poll_open(cx, Direction::One)).map_err(stream_error)?,
        );
        // RFC 9114 §6.2.1: these are the critical streams, and must outlast the close.
        stream.drop_code = None;
        Poll::Ready(Ok(Sender::new(stream, None)))
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        if code == Code::H3_NO_ERROR {
            self.connection.close_when_delivered(code.value());
        } else {
            self.connection.close(code.value(), reason);
        }
    }
}

impl quic::SendStream<Bytes> for Sender {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        let Some(pending) = &mut self.pending else { return Poll::Ready(Ok(())) };
        let Poll::Ready(written) = self.stream.poll_write_all(cx, pending) else {
            let unwritten = pending.remaining();
            ready!(self.poll_stalled(cx, unwritten));
            self.stream.reset(Code::H3_REQUEST_CANCELLED.value());
            let error = Error::TimedOut("read the response");
            return Poll::Ready(Err(StreamErrorIncoming::Unknown(Box::new(error))));
        };
        self.pending = None;
        Poll::Ready(written.map_err(stream_error))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        let data = data.into();
        self.frames += 1;
        self.written += data.remaining() as u64;
        self.stall.take_if(|_| self.stream.backlog() == 0);
        // Only after a write was cancelled half-way, when the stream's framing is lost.
        if self.pending.replace(data).is_some() {
            self.stream.reset(Code::H3_INTERNAL_ERROR.value());
        }
        Ok(())
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.stream.finish().map_err(stream_error)?;
        }
        // A response does not show that the request's body has arrived.
        match self.is_request && self.frames > 1 {
            true => self.stream.poll_delivered(cx).map_err(stream_error),
            false => Poll::Ready(Ok(())),
        }
    }

    fn reset(&mut self, code: u64) {
        self.stream.reset(code);
    }

    fn send_id(&self) -> StreamId {
        stream_id(self.stream.id())
    }
}

impl Receiver {
    fn next_piece(&mut self) -> Result<Option<Bytes>, Violation> {
        let piece = self.violation.map_or_else(|| self.guard.next(), Err)?;
        self.guard.target.take().into_iter().for_each(target::pass_up);
        if let Some(control) = &self.control {
            self.stream.drop_code.take_if(|_| self.guard.is_critical());
            control.note(&mut self.guard)?;
        }
        Ok(piece)
    }

    fn refuse(&mut self, violation: Violation) -> StreamErrorIncoming {
        self.violation = Some(violation);
        match violation.scope {
            Scope::Stream => self.stream.stop(violation.code.value()),
            Scope::Connection => {
                self.stream.connection().close(violation.code.value(), violation.what.as_bytes())
            }
        }
        StreamErrorIncoming::Unknown(Box::new(Error::PeerMisbehaved(violation.what.into())))
    }
}

impl quic::RecvStream for Receiver {
    type Buf = Bytes;

    fn poll_data(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        loop {
            if let Some(piece) = self.next_piece().map_err(|violation| self.refuse(violation))? {
                return Poll::Ready(Ok(Some(piece)));
            }
            let input = ready!(self.stream.poll_chunk(cx, READ_SIZE));
            if matches!(input, Err(StreamError::Reset(_))) && self.guard.is_critical() {
                return Poll::Ready(Err(self.refuse(CRITICAL_STREAM_CLOSED)));
            }
            match input.map_err(stream_error)? {
                Some(input) => self.guard.push(input),
                None => {
                    return Poll::Ready(
                        self.guard
                            .finish()
                            .map(|()| None)
                            .map_err(|violation| self.refuse(violation)),
                    );
                }
            }
        }
    }

    fn stop_sending(&mut self, code: u64) {
        self.stream.stop(code);
    }

    fn recv_id(&self) -> StreamId {
        stream_id(self.stream.id())
    }
}

impl quic::SendStream<Bytes> for Exchange {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        ready!(self.sender.poll_ready(cx))?;
        // All that a server writes before the split is `h3`'s own 431, which it leaves unfinished.
        if self.is_server { self.sender.poll_finish(cx) } else { Poll::Ready(Ok(())) }
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        let unencodable = || Error::InvalidRequest("its target cannot be encoded".into());
        let frame = target::put_back(data.into())
            .ok_or_else(|| StreamErrorIncoming::Unknown(Box::new(unencodable())))?;
        self.sender.send_data(frame)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        self.sender.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.sender.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.sender.send_id()
    }
}

impl quic::RecvStream for Exchange {
    type Buf = Bytes;

    fn poll_data(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        let data = self.receiver.poll_data(cx);
        self.sender.cost.resize(REQUEST_COST + self.receiver.stream.bytes_read());
        let data = ready!(data);
        if data.is_err() {
            // A request that never came whole gets no response, and the client learns why.
            let code = self
                .receiver
                .violation
                .map_or(Code::H3_REQUEST_INCOMPLETE, |violation| violation.code);
            self.sender.stream.reset(code.value());
        }
        Poll::Ready(data)
    }

    fn stop_sending(&mut self, code: u64) {
        self.receiver.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.receiver.recv_id()
    }
}

impl quic::BidiStream<Bytes> for Exchange {
    type SendStream = Sender;
    type RecvStream = Receiver;

    fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }
}
