//! A request's body on its way to the origin, and whose turn it is to move.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::watch;
use tokio::time::Instant;
use tower_http::timeout::{TimeoutBody, TimeoutError};

use super::fields;
use crate::serve::reply::{self, Response};
use crate::serve::settings::ServerLimits;

pub(super) struct Upload {
    /// Read ahead, to learn whether there is a body.
    first: Option<Frame<Bytes>>,
    rest: Option<Pin<Box<Limited<TimeoutBody<Body>>>>>,
    /// What Content-Length still promises.
    remaining: Option<u64>,
    /// The piece that would complete it. It waits for the end, in case the body turns out longer.
    last: Option<Frame<Bytes>>,
    pub(super) progress: Progress,
    /// hyper drops a body that has ended, and `progress` learns of that through this.
    _presence: watch::Receiver<Turn>,
}

#[derive(Clone)]
pub(super) struct Progress(Arc<watch::Sender<Turn>>);

enum Turn {
    Client,
    Origin { since: Instant },
    ClientFailed(StatusCode, String),
}

impl Upload {
    pub(super) fn empty() -> Self {
        let (turn, _presence) = watch::channel(Turn::Origin { since: Instant::now() });
        Self {
            first: None,
            rest: None,
            remaining: None,
            last: None,
            progress: Progress(Arc::new(turn)),
            _presence,
        }
    }

    pub(super) fn new(body: Body, limits: &ServerLimits) -> Self {
        let has_more = !body.is_end_stream();
        let remaining = body.size_hint().exact();
        let body = Limited::new(TimeoutBody::new(limits.body_timeout, body), limits.body_size);
        Self { rest: has_more.then(|| Box::pin(body)), remaining, ..Self::empty() }
    }

    /// Waits for the first piece or the end. In HTTP/3 nothing else says that there is no body.
    pub(super) async fn look_ahead(&mut self) {
        self.first = self.frame().await.and_then(Result::ok);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.is_none()
    }

    fn poll_client(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while let Some(rest) = &mut self.rest {
            self.progress.0.send_replace(Turn::Client);
            let frame = ready!(rest.as_mut().poll_frame(cx)).transpose()?;
            let size = frame.as_ref().and_then(Frame::data_ref).map(|data| data.len() as u64);
            match (size, &mut self.remaining) {
                (Some(0), _) => (),
                (Some(size), Some(remaining)) if size >= *remaining => self.last = frame,
                (Some(size), remaining) => {
                    *remaining = remaining.map(|bytes| bytes - size);
                    return Poll::Ready(frame.map(Ok));
                }
                (None, _) => {
                    // Trailers, or nothing.
                    (self.first, self.rest) = (frame, None);
                    return Poll::Ready(self.last.take().or_else(|| self.first.take()).map(Ok));
                }
            }
        }
        Poll::Ready(None)
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut next = match self.first.take() {
            Some(frame) => Some(Ok(frame)),
            None => ready!(self.poll_client(cx)),
        };
        let progress = &self.progress;
        let mut turn = Turn::Origin { since: Instant::now() };
        match &mut next {
            None => (),
            Some(Ok(frame)) => {
                frame.trailers_mut().into_iter().for_each(|all| fields::remove_claims(all, false));
            }
            Some(Err(error)) => {
                let status = match () {
                    () if error.is::<TimeoutError>() => StatusCode::REQUEST_TIMEOUT,
                    () if error.is::<LengthLimitError>() => StatusCode::PAYLOAD_TOO_LARGE,
                    () => StatusCode::BAD_REQUEST,
                };
                turn = Turn::ClientFailed(status, reply::describe(&**error));
            }
        }
        progress.0.send_replace(turn);
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.is_empty()
    }
}

impl Progress {
    /// The answer to a client whose body has failed.
    pub(super) fn failure(&self) -> Option<Response> {
        match &*self.0.borrow() {
            Turn::ClientFailed(status, cause) => {
                Some(reply::failure(*status, format!("the request's body failed: {cause}")))
            }
            _ => None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.is_closed()
    }

    /// Completes when the upload has ended, or the origin has taken none of it for `timeout`.
    pub(super) async fn end(&self, timeout: Duration) {
        tokio::select! {
            () = self.0.closed() => (),
            () = self.origin_stalled(timeout) => (),
        }
    }

    /// Completes once the origin has had the turn for `timeout`. A slow client does not count.
    pub(super) async fn origin_stalled(&self, timeout: Duration) {
        let start = Instant::now();
        loop {
            let since = match *self.0.borrow() {
                Turn::Origin { since } => since.max(start),
                _ => Instant::now(),
            };
            if since.elapsed() >= timeout {
                return;
            }
            tokio::time::sleep_until(since + timeout).await;
        }
    }
}
