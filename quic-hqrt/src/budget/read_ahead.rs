//! How far a server reads responses ahead of a client that does not take them.
//!
//! Streams are served side by side while the shared buffers have room. After that, the streams of a
//! connection take turns within its own allowance, and a connection that then stands still is shed.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::account::Kind;
use super::quota::Holder;
use super::{Account, Memory};
use crate::sync::lock;

/// Room that other connections give back wakes nobody, so a waiting stream looks this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Under pressure, a connection with waiting streams must take this much in this time.
const LEAST_PROGRESS: (u64, Duration) = (8 << 10, Duration::from_secs(10));

/// A connection that holds less, as for a few paused videos, is not worth shedding.
const HOARD: u64 = 1 << 20;

/// A larger chunk was in the service's memory anyway, and must not hold up the other streams.
const LARGEST_PIECE: usize = 128 << 10;

/// What a request counts for while its response has no bytes here, since its service may have some.
const NOMINAL: usize = 16 << 10;

/// For this long a new request counts as if it had a response, so that a burst of them is paced.
const STARTING: Duration = Duration::from_millis(250);

/// Bytes of responses that wait for the client.
#[derive(Default)]
pub(crate) struct Unsent(Memory);

/// Paces the reading of one response's body.
pub(crate) struct Turn {
    account: Account,
    waiting: Option<BoxFuture<'static, ()>>,
    /// A read that has begun may already hold a buffer, so it goes on to its end.
    has_begun: bool,
}

impl Unsent {
    pub(crate) fn new(account: &Account) -> Self {
        Self(account.hold(Kind::Unsent, 0))
    }

    /// For a response whose body is not being read.
    pub(crate) fn nominal(account: &Account) -> Self {
        Self(account.hold(Kind::Unsent, NOMINAL))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.bytes() == 0
    }

    pub(crate) fn add(&mut self, bytes: usize) {
        self.0.resize(self.0.bytes() + bytes);
    }

    /// All but `bytes` has left.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        self.note_sent(self.0.bytes().saturating_sub(bytes));
        self.0.resize(bytes);
    }

    /// Some has left, though its memory is not free yet.
    pub(crate) fn note_sent(&self, bytes: usize) {
        if let Some(open) = self.0.account.0.as_ref().filter(|_| bytes > 0) {
            lock(&open.held).sent += bytes as u64;
        }
    }
}

impl Account {
    /// Completes when there is room for another of a connection's many requests.
    pub(crate) async fn room_for_request(&self) {
        if !self.may_start() {
            Box::pin(wait_for_room(self.clone(), Self::may_start)).await;
        }
    }

    /// Runs a request for which there is [room](Self::room_for_request). It counts from this call on.
    pub(crate) fn run_request<F: Future + Unpin>(
        &self,
        mut request: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let starting = Unsent::nominal(self);
        async move {
            if let Ok(outcome) = timeout(STARTING, &mut request).await {
                return outcome;
            }
            drop(starting);
            request.await
        }
    }

    /// A paced connection goes on with requests for as long as their responses leave.
    pub(crate) fn may_start(&self) -> bool {
        let (Some(open), has_room) = (&self.0, self.may_send_more()) else { return true };
        let mut held = lock(&open.held);
        let unsent = held.unsent();
        held.paced_at = (!has_room).then(|| held.paced_at.unwrap_or(unsent).min(unsent));
        held.paced_at.is_none_or(|before| unsent < before + 2 * NOMINAL as u64)
    }
}

impl Turn {
    pub(crate) fn new(account: Account) -> Self {
        // The request has had its turn, which covers the first chunk.
        Self { account, waiting: None, has_begun: true }
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    /// Ready when the body may be polled. It stays so until [`took`](Self::took).
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.waiting.is_none() && !self.has_begun && !self.account.may_send_more() {
            self.waiting =
                Some(Box::pin(wait_for_room(self.account.clone(), Account::may_send_more)));
        }
        if let Some(waiting) = &mut self.waiting {
            ready!(waiting.as_mut().poll(cx));
        }
        (self.waiting, self.has_begun) = (None, true);
        Poll::Ready(())
    }

    /// The body has given a chunk of `size` bytes.
    pub(crate) fn took(&mut self, size: usize) -> Unsent {
        self.has_begun = false;
        Unsent(self.account.hold(Kind::Unsent, size.min(LARGEST_PIECE)))
    }
}

async fn wait_for_room(account: Account, has_room: fn(&Account) -> bool) {
    let Some(open) = &account.0 else { return };
    let sent = || lock(&open.held).sent;
    let mut mark = (sent(), Instant::now());
    while !has_room(&account) {
        if sent() - mark.0 >= LEAST_PROGRESS.0 || lock(&open.held).unsent() < HOARD {
            mark = (sent(), Instant::now());
        } else if mark.1.elapsed() >= LEAST_PROGRESS.1 {
            open.shed();
        }
        let _ = timeout(LOOK_AGAIN, open.on_room.notified()).await;
    }
    // This stream may have nothing to send yet.
    open.on_room.notify_one();
}
