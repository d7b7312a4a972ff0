//! Watches an HTTP connection for a client that is idle or does not read. hyper has no such timers
//! for HTTP/2, or for writing.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep, sleep_until};

use super::TlsStream;
use crate::Limits;
use crate::http3::BoxError;
use crate::sync::lock;

/// A shorter write is no progress, or the answers to HTTP/2 pings would keep a connection for ever.
const LEAST_PROGRESS: usize = 256;

#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Record>>);

struct Record {
    has_had_request: bool,
    requests: usize,
    /// Responses that have handed over a piece, and have not been asked for the next.
    waiting_for_client: usize,
    last_progress: Instant,
    was_cut_off: bool,
}

/// Counts as a request in progress until it is dropped.
pub(super) struct Exchange {
    activity: Activity,
    is_waiting: bool,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Record {
            has_had_request: false,
            requests: 0,
            waiting_for_client: 0,
            last_progress: Instant::now(),
            was_cut_off: false,
        })))
    }

    pub(super) fn begin_exchange(&self) -> Exchange {
        let mut record = lock(&self.0);
        record.has_had_request = true;
        record.requests += 1;
        Exchange { activity: self.clone(), is_waiting: false }
    }

    /// Completes when the client has kept us waiting for longer than `limits` allow.
    pub(super) async fn expired(&self, limits: &Limits) {
        let shortest = limits.write_timeout.unwrap_or(limits.idle_timeout).min(limits.idle_timeout);
        loop {
            let (deadline, now) = (lock(&self.0).deadline(limits), Instant::now());
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            // No deadline that is set in the meantime can come sooner.
            sleep_until(deadline.unwrap_or(now + shortest).min(now + shortest)).await;
        }
    }

    /// Completes when there has been a request, or the connection has had `patience` to bring one.
    pub(super) async fn first_request(&self, patience: Duration) {
        loop {
            let (has_had_request, since) = {
                let record = lock(&self.0);
                (record.has_had_request, record.last_progress)
            };
            if has_had_request || since.elapsed() >= patience {
                return;
            }
            sleep(patience / 100).await;
        }
    }

    pub(super) fn restart(&self) {
        lock(&self.0).last_progress = Instant::now();
    }

    pub(super) fn is_idle(&self) -> bool {
        lock(&self.0).requests == 0
    }
}

impl Record {
    fn deadline(&self, limits: &Limits) -> Option<Instant> {
        let patience = match self {
            Self { has_had_request: false, .. } => {
                limits.head_timeout.unwrap_or(limits.idle_timeout)
            }
            Self { requests: 0, .. } => limits.idle_timeout,
            Self { waiting_for_client: 0, .. } => return None,
            _ => limits.write_timeout?,
        };
        Some(self.last_progress + patience)
    }
}

impl Exchange {
    pub(super) fn respond_with<B>(mut self, body: Option<B>) -> WatchedBody<B> {
        self.set_waiting(true);
        WatchedBody { body: body.map(Box::pin), exchange: self }
    }

    fn set_waiting(&mut self, is_waiting: bool) {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting {
            let mut record = lock(&self.activity.0);
            if is_waiting {
                record.waiting_for_client += 1
            } else {
                record.waiting_for_client -= 1
            }
            record.last_progress = Instant::now();
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut record = lock(&self.activity.0);
        record.waiting_for_client -= usize::from(self.is_waiting);
        record.requests -= 1;
        record.last_progress = Instant::now();
    }
}

pub(super) struct WatchedBody<B> {
    body: Option<Pin<Box<B>>>,
    exchange: Exchange,
}

impl<B: Body<Error: Into<BoxError>>> Body for WatchedBody<B> {
    type Data = B::Data;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<B::Data>>>> {
        self.exchange.set_waiting(false);
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let next = ready!(body.as_mut().poll_frame(cx));
        self.exchange.set_waiting(true);
        if let Some(Err(_)) = next {
            lock(&self.exchange.activity.0).was_cut_off = true;
        }
        Poll::Ready(next.map(|frame| frame.map_err(io::Error::other)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

pub(super) struct WatchedStream {
    pub(super) stream: TlsStream,
    pub(super) activity: Activity,
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, out)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, data))?;
        if written >= LEAST_PROGRESS {
            lock(&self.activity.0).last_progress = Instant::now();
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Drop for WatchedStream {
    /// An HTTP/1.0 body ends where the connection does, so a broken one must not end in a close.
    fn drop(&mut self) {
        let is_http2 = self.stream.handshake().alpn == b"h2";
        let record = lock(&self.activity.0);
        if !is_http2 && (record.was_cut_off || record.requests > 0) {
            self.stream.reset_on_drop();
        }
    }
}
