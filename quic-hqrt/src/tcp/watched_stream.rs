//! An HTTP connection's socket, which reports a client that does not read, and lingers on close.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::TlsStream;
use super::activity::Activity;
use crate::budget::Memory;

/// After our last byte, the socket stays until the client has been silent for this long. Closing
/// sooner answers its next packet with a reset, and that destroys what it has yet to read. An
/// HTTP/2 client writes as it reads; an HTTP/1.1 client only while it uploads.
const HTTP2_LINGER: Duration = Duration::from_secs(2);
const HTTP1_LINGER: Duration = Duration::from_millis(250);
const MAX_LINGER: Duration = Duration::from_secs(30);

/// hyper's buffer under the default `header_section`, and the chunk that overfills it.
const HTTP1_UNSENT: usize = 256 << 10;

pub(super) struct WatchedStream {
    stream: TlsStream,
    activity: Activity,
    is_http2: bool,
    is_blocked: bool,
    /// hyper's copy of an HTTP/1.1 response that the socket does not take.
    unsent: Memory,
    /// The timer for silence, and the end of all waiting.
    linger: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl WatchedStream {
    pub(super) fn new(stream: TlsStream, activity: Activity) -> Self {
        let is_http2 = stream.handshake().alpn == b"h2";
        Self {
            unsent: stream.account().memory(0),
            stream,
            activity,
            is_http2,
            is_blocked: false,
            linger: None,
        }
    }

    fn note<T>(&mut self, write: Poll<T>) -> Poll<T> {
        if std::mem::replace(&mut self.is_blocked, write.is_pending()) != write.is_pending() {
            self.unsent.resize(if self.is_blocked && !self.is_http2 { HTTP1_UNSENT } else { 0 });
            let now = Instant::now();
            self.activity.update(|record| {
                (record.blocked_since, record.last_progress) =
                    (write.is_pending().then_some(now), now);
            });
        }
        write
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, out))?;
        self.activity.update(|record| record.note_received(out.filled().len() - before));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, data);
        self.note(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let quiet_period = if this.is_http2 { HTTP2_LINGER } else { HTTP1_LINGER };
        if this.linger.is_none() {
            let closed = Pin::new(&mut this.stream).poll_shutdown(cx);
            ready!(this.note(closed))?;
            this.activity.update(|record| record.is_lingering = true);
        }
        let (timer, end) = this
            .linger
            .get_or_insert_with(|| (Box::pin(sleep(quiet_period)), Instant::now() + MAX_LINGER));
        while Instant::now() < *end {
            match this.stream.poll_discard(cx) {
                Poll::Ready(Ok(())) => {
                    timer.as_mut().reset((Instant::now() + quiet_period).min(*end))
                }
                Poll::Ready(Err(_)) => break,
                Poll::Pending => return timer.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for WatchedStream {
    /// An HTTP/1.0 body ends where the connection does, so a broken one must not end in a close.
    fn drop(&mut self) {
        let is_unfinished =
            self.activity.update(|record| record.was_truncated || record.requests > 0);
        if self.is_blocked || (is_unfinished && !self.is_http2) {
            self.stream.reset_on_drop();
        }
    }
}
