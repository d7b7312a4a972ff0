//! Follows one request until the last byte of its response has left hyper.

use std::future::Future;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use futures_util::FutureExt;
use http::Request;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;

use super::activity::{Activity, until};
use super::http2::Stream;
use crate::budget::{Account, Memory, REQUEST_COST, Turn, Unsent};
use crate::http::BoxError;
use crate::sync::lock;

/// Since when a response has waited for the client, and the bytes, below the minimum, that it has taken since.
type WaitingSince = Arc<Mutex<Option<(Instant, u64)>>>;

/// RFC 9113 §6.5.2.
const FIELD_COST: usize = 32;

tokio::task_local!(static STREAM: WaitingSince);

/// Runs HTTP/2's streams in turn, and resets one whose client takes too little for the timeout.
#[derive(Clone)]
pub(super) struct StreamExecutor(pub(super) Option<Duration>, pub(super) Account);

impl StreamExecutor {
    pub(super) fn execute<D: Buf + Send + 'static, F: Future + Send>(
        &self,
        mut stream: Stream<D>,
        start: impl FnOnce(Stream<D>) -> F + Send + 'static,
    ) {
        let (Self(timeout, account), since) = (self.clone(), WaitingSince::default());
        tokio::spawn(async move {
            let waiting = account.memory(cost_of(stream.request()));
            tokio::select! {
                biased;
                () = account.room_for_request() => drop(waiting),
                () = stream.cancelled() => return,
            }
            let stream =
                account.run_request(Box::pin(STREAM.scope(since.clone(), start(stream)).map(drop)));
            let stalled = async {
                let Some(timeout) = timeout else { return std::future::pending().await };
                until(timeout, || lock(&since).map(|(since, _)| since + timeout)).await
            };
            tokio::select! {
                biased;
                () = stream => (),
                () = stalled => (),
            }
        });
    }
}

fn cost_of<B>(request: &Request<B>) -> usize {
    let fields = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + FIELD_COST);
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    REQUEST_COST + fields.sum::<usize>() + target
}

/// Counts as a request in progress until it is dropped.
pub(super) struct Exchange {
    activity: Activity,
    waiting_since: WaitingSince,
    has_upload: bool,
    _cost: Memory,
}

impl Exchange {
    /// Call this in the task that serves the request.
    pub(super) fn begin(activity: Activity, request: &Request<impl Body>) -> Self {
        activity.count_request();
        let has_upload = !request.body().is_end_stream();
        let _cost = activity.update(|record| {
            record.uploads += usize::from(has_upload);
            record.account.memory(cost_of(request))
        });
        Self {
            activity,
            waiting_since: STREAM.try_with(Arc::clone).unwrap_or_default(),
            has_upload,
            _cost,
        }
    }

    pub(super) fn respond_with<B>(self, body: Option<B>) -> WatchedBody<B> {
        self.advance(Some(true), 0);
        let account = self.activity.update(|record| record.account.clone());
        let (unread, turn) = (Unsent::nominal(&account), Turn::new(account));
        WatchedBody { body: body.map(Box::pin), exchange: Arc::new(self), turn, unread }
    }

    /// Notes the bytes that the client has taken, and whether the response now waits for it.
    fn advance(&self, waits_for_client: Option<bool>, bytes: usize) {
        let mut since = lock(&self.waiting_since);
        let (was, is) = (since.is_some(), waits_for_client.unwrap_or(since.is_some()));
        self.activity.update(|record| match &mut *since {
            Some((_, taken)) if is && *taken + (bytes as u64) < record.min_progress => {
                *taken += bytes as u64
            }
            _ => {
                record.last_progress = Instant::now();
                record.waiting_for_client =
                    record.waiting_for_client + usize::from(is) - usize::from(was);
                *since = is.then_some((record.last_progress, 0));
            }
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.advance(Some(false), 0);
        self.activity.update(|record| {
            record.requests -= 1;
            record.uploads -= usize::from(self.has_upload);
            record.note_received(0);
        });
    }
}

pub(super) struct WatchedBody<B> {
    body: Option<Pin<Box<B>>>,
    exchange: Arc<Exchange>,
    turn: Turn,
    /// Between polls, which come only when the client has room.
    unread: Unsent,
}

impl<B: Body<Error: Into<BoxError>>> Body for WatchedBody<B> {
    type Data = Chunk<B::Data>;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Self::Data>>>> {
        let Self { body: Some(body), exchange, turn, unread } = self.get_mut() else {
            return Poll::Ready(None);
        };
        *unread = Unsent::default();
        let next =
            if turn.poll(cx).is_ready() { body.as_mut().poll_frame(cx) } else { Poll::Pending };
        exchange.advance(Some(next.is_ready()), 0);
        if next.is_ready() {
            *unread = Unsent::nominal(turn.account());
        }
        Poll::Ready(ready!(next).map(|frame| match frame {
            Ok(frame) => Ok(frame.map_data(|data| Chunk {
                unsent: turn.took(data.remaining()),
                data,
                exchange: exchange.clone(),
            })),
            Err(error) => {
                exchange.activity.update(|record| record.was_truncated = true);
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

/// HTTP/2 keeps a chunk until flow control lets it go, which may be long after its body has ended.
pub(super) struct Chunk<D> {
    data: D,
    unsent: Unsent,
    exchange: Arc<Exchange>,
}

impl<D: Buf> Buf for Chunk<D> {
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
        self.unsent.note_sent(count);
        self.exchange.advance(None, count);
    }
}
