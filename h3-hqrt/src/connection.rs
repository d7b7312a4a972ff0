//! Opening and accepting streams.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming};
use quic_hqrt::ConnectionError;

use crate::error::{connection_error, stream_error};
use crate::{BidiStream, RecvStream, SendStream};

type Halves = (quic_hqrt::SendStream, quic_hqrt::RecvStream);

/// A connection for `h3`'s client or server.
pub struct Connection {
    opener: OpenStreams,
    accepts_early_requests: bool,
    incoming_bi: Call<Halves>,
    incoming_uni: Call<quic_hqrt::RecvStream>,
}

/// Opens the streams of a [`Connection`].
pub struct OpenStreams {
    quic: quic_hqrt::Connection,
    opening_bi: Call<Halves>,
    opening_uni: Call<quic_hqrt::SendStream>,
}

/// An `async` call that is in progress between two of `h3`'s polls.
struct Call<T>(std::sync::Mutex<Option<Running<T>>>);

type Running<T> = Pin<Box<dyn Future<Output = Result<T, ConnectionError>> + Send>>;

impl Connection {
    /// A server gets no request before the handshake has finished, so none is a replay. A client
    /// sends early data if it passes an [early](quic_hqrt::Connecting::early) connection.
    pub fn new(quic: quic_hqrt::Connection) -> Self {
        let (incoming_bi, incoming_uni) = Default::default();
        Self {
            opener: OpenStreams::new(quic),
            accepts_early_requests: false,
            incoming_bi,
            incoming_uni,
        }
    }

    /// Gives a server its early requests at once, whatever their method. It must then await
    /// [`established`](quic_hqrt::Connection::established) before it does what must not run twice.
    #[must_use]
    pub fn assume_replay_safe(self) -> Self {
        Self { accepts_early_requests: true, ..self }
    }
}

impl OpenStreams {
    fn new(quic: quic_hqrt::Connection) -> Self {
        Self { quic, opening_bi: Call::default(), opening_uni: Call::default() }
    }
}

impl Clone for OpenStreams {
    fn clone(&self) -> Self {
        Self::new(self.quic.clone())
    }
}

impl<T> Default for Call<T> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<T> Call<T> {
    fn poll<F>(
        &mut self,
        cx: &mut Context<'_>,
        quic: &quic_hqrt::Connection,
        start: impl FnOnce(quic_hqrt::Connection) -> F,
    ) -> Poll<Result<T, ConnectionError>>
    where
        F: Future<Output = Result<T, ConnectionError>> + Send + 'static,
    {
        // The mutex is never locked. It only makes the type `Sync`, as `h3`'s handles are.
        let running = self.0.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        let output =
            ready!(running.get_or_insert_with(|| Box::pin(start(quic.clone()))).as_mut().poll(cx));
        *running = None;
        Poll::Ready(output)
    }
}

impl<B: Buf> quic::Connection<B> for Connection {
    type RecvStream = RecvStream;
    type OpenStreams = OpenStreams;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<RecvStream, ConnectionErrorIncoming>> {
        // Nothing on these has an effect beyond the connection.
        let accept =
            async |quic: quic_hqrt::Connection| Ok(quic.accept_uni().await?.assume_replay_safe());
        self.incoming_uni
            .poll(cx, &self.opener.quic, accept)
            .map_ok(RecvStream::critical)
            .map_err(connection_error)
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<BidiStream<B>, ConnectionErrorIncoming>> {
        let is_replay_safe = self.accepts_early_requests;
        let accept = |quic: quic_hqrt::Connection| async move {
            match quic.accept_bi().await? {
                streams if is_replay_safe => Ok(streams.assume_replay_safe()),
                streams => streams.confirmed().await,
            }
        };
        self.incoming_bi
            .poll(cx, &self.opener.quic, accept)
            .map_ok(BidiStream::new)
            .map_err(connection_error)
    }

    fn opener(&self) -> OpenStreams {
        self.opener.clone()
    }
}

impl<B: Buf> quic::OpenStreams<B> for OpenStreams {
    type BidiStream = BidiStream<B>;
    type SendStream = SendStream<B>;

    fn poll_open_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<BidiStream<B>, StreamErrorIncoming>> {
        let open = async |quic: quic_hqrt::Connection| quic.open_bi().await;
        self.opening_bi.poll(cx, &self.quic, open).map_ok(BidiStream::new).map_err(stream_error)
    }

    fn poll_open_send(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<SendStream<B>, StreamErrorIncoming>> {
        let open = async |quic: quic_hqrt::Connection| quic.open_uni().await;
        self.opening_uni
            .poll(cx, &self.quic, open)
            .map_ok(SendStream::critical)
            .map_err(stream_error)
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        match code {
            Code::H3_NO_ERROR => self.quic.close_when_delivered(code.value()),
            _ => self.quic.close(code.value(), reason),
        }
    }
}

impl<B: Buf> quic::OpenStreams<B> for Connection {
    type BidiStream = BidiStream<B>;
    type SendStream = SendStream<B>;

    fn poll_open_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<BidiStream<B>, StreamErrorIncoming>> {
        self.opener.poll_open_bidi(cx)
    }

    fn poll_open_send(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<SendStream<B>, StreamErrorIncoming>> {
        self.opener.poll_open_send(cx)
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        quic::OpenStreams::<B>::close(&mut self.opener, code, reason);
    }
}
