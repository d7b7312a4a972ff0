//! Follows one request until the last byte of its response has left hyper.

use std::future::Future;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;

use super::activity::{Activity, until};
use crate::http3::BoxError;
use crate::sync::lock;

/// Since when the client has taken nothing of a response that is ready for it.
type WaitingSince = Arc<Mutex<Option<Instant>>>;

tokio::task_local!(static STREAM: WaitingSince);

/// Runs HTTP/2's streams, and resets one whose client takes nothing for the timeout.
#[derive(Clone)]
pub(super) struct StreamExecutor(pub(super) Option<Duration>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let Some(timeout) = self.0 else { return drop(tokio::spawn(stream)) };
        let since = WaitingSince::default();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = STREAM.scope(since.clone(), stream) => (),
                () = until(timeout, || lock(&since).map(|since| since + timeout)) => (),
            }
        });
    }
}

/// Counts as a request in progress until it is dropped.
pub(super) struct Exchange {
    activity: Activity,
    waiting_since: WaitingSince,
}

impl Exchange {
    /// Call this in the task that serves the request.
    pub(super) fn begin(activity: Activity) -> Self {
        activity.count_request();
        Self { activity, waiting_since: STREAM.try_with(Arc::clone).unwrap_or_default() }
    }

    pub(super) fn respond_with<B>(self, body: Option<B>) -> WatchedBody<B> {
        self.advance(Some(true));
        WatchedBody { body: body.map(Box::pin), exchange: Arc::new(self) }
    }

    /// Notes progress, and whether it is the client's turn if that has changed.
    fn advance(&self, is_clients_turn: Option<bool>) {
        let (mut since, now) = (lock(&self.waiting_since), Instant::now());
        let (was, is) = (since.is_some(), is_clients_turn.unwrap_or(since.is_some()));
        *since = is.then_some(now);
        self.activity.update(|record| {
            record.waiting_for_client =
                record.waiting_for_client + usize::from(is) - usize::from(was);
            record.last_progress = now;
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.advance(Some(false));
        self.activity.update(|record| record.requests -= 1);
    }
}

pub(super) struct WatchedBody<B> {
    body: Option<Pin<Box<B>>>,
    exchange: Arc<Exchange>,
}

impl<B: Body<Error: Into<BoxError>>> Body for WatchedBody<B> {
    type Data = Piece<B::Data>;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Self::Data>>>> {
        let Self { body: Some(body), exchange } = self.get_mut() else { return Poll::Ready(None) };
        let next = body.as_mut().poll_frame(cx);
        exchange.advance(Some(next.is_ready()));
        Poll::Ready(ready!(next).map(|frame| match frame {
            Ok(frame) => Ok(frame.map_data(|data| Piece { data, exchange: exchange.clone() })),
            Err(error) => {
                exchange.activity.update(|record| record.was_cut_off = true);
                Err(io::Error::other(error))
            }
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

/// HTTP/2 keeps a piece until flow control lets it go, which may be long after its body has ended.
pub(super) struct Piece<D> {
    data: D,
    exchange: Arc<Exchange>,
}

impl<D: Buf> Buf for Piece<D> {
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        self.data.chunks_vectored(slices)
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
        self.exchange.advance(None);
    }
}
