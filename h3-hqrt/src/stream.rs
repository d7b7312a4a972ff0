//! Streams as `h3` reads and writes them.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h3::error::Code;
use h3::quic::{self, StreamErrorIncoming, StreamId, WriteBuf};

use crate::error::stream_error;

type Outcome<T = ()> = Result<T, StreamErrorIncoming>;

/// The sending half of a stream.
pub struct SendStream<B> {
    stream: quic_hqrt::SendStream,
    unwritten: Option<WriteBuf<B>>,
}

/// The receiving half of a stream.
pub struct RecvStream(quic_hqrt::RecvStream);

/// Both halves of a request's stream.
pub struct BidiStream<B>(SendStream<B>, RecvStream);

impl<B> SendStream<B> {
    /// RFC 9114 §6.2.1: a control or QPACK stream must outlast the close.
    pub(crate) fn critical(mut stream: quic_hqrt::SendStream) -> Self {
        stream.set_drop_code(None);
        Self { stream, unwritten: None }
    }
}

impl RecvStream {
    /// RFC 9114 §6.2.1: nor may the peer's be stopped. `h3` stops those of unknown types itself.
    pub(crate) fn critical(mut stream: quic_hqrt::RecvStream) -> Self {
        stream.set_drop_code(None);
        Self(stream)
    }
}

impl<B> BidiStream<B> {
    pub(crate) fn new(
        (mut send, mut receive): (quic_hqrt::SendStream, quic_hqrt::RecvStream),
    ) -> Self {
        send.set_drop_code(Some(Code::H3_REQUEST_CANCELLED.value()));
        receive.set_drop_code(Some(Code::H3_NO_ERROR.value()));
        Self(SendStream { stream: send, unwritten: None }, RecvStream(receive))
    }
}

fn stream_id(id: u64) -> StreamId {
    id.try_into().expect("QUIC's stream IDs are variable-length integers")
}

impl<B: Buf> quic::SendStream<B> for SendStream<B> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Some(unwritten) = &mut self.unwritten else { return Poll::Ready(Ok(())) };
        let written = ready!(self.stream.poll_write_all(cx, unwritten));
        self.unwritten = None;
        Poll::Ready(written.map_err(stream_error))
    }

    fn send_data<T: Into<WriteBuf<B>>>(&mut self, data: T) -> Outcome {
        // Only after a write was cancelled half-way, when the stream's framing is lost.
        if self.unwritten.replace(data.into()).is_some() {
            self.stream.reset(Code::H3_INTERNAL_ERROR.value());
        }
        Ok(())
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        ready!(self.poll_ready(cx))?;
        Poll::Ready(self.stream.finish().map_err(stream_error))
    }

    fn reset(&mut self, code: u64) {
        self.stream.reset(code);
    }

    fn send_id(&self) -> StreamId {
        stream_id(self.stream.id())
    }
}

impl quic::RecvStream for RecvStream {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<Option<Bytes>>> {
        self.0.poll_read_chunk(cx).map_err(stream_error)
    }

    fn stop_sending(&mut self, code: u64) {
        self.0.stop(code);
    }

    fn recv_id(&self) -> StreamId {
        stream_id(self.0.id())
    }
}

impl<B: Buf> quic::SendStream<B> for BidiStream<B> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.0.poll_ready(cx)
    }

    fn send_data<T: Into<WriteBuf<B>>>(&mut self, data: T) -> Outcome {
        self.0.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.0.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.0.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.0.send_id()
    }
}

impl<B> quic::RecvStream for BidiStream<B> {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<Option<Bytes>>> {
        self.1.poll_data(cx)
    }

    fn stop_sending(&mut self, code: u64) {
        self.1.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.1.recv_id()
    }
}

impl<B: Buf> quic::BidiStream<B> for BidiStream<B> {
    type SendStream = SendStream<B>;
    type RecvStream = RecvStream;

    fn split(self) -> (SendStream<B>, RecvStream) {
        (self.0, self.1)
    }
}
