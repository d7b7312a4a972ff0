//! The heads of one request's responses, between a service and the server that sends them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use futures_util::future::MaybeDone;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::{HeaderMap, Response, StatusCode};

use super::fields;
use crate::sync::lock;

/// For one request. HTTP/2 has no flow control for them, and clients give up after a few dozen.
const MAX_INFORMATIONAL: usize = 32;
const MAX_INFORMATIONAL_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Informational(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// Informational responses that are yet to be sent.
    queue: VecDeque<Response<()>>,
    count: usize,
    bytes: usize,
    server: Option<Waker>,
    substitute: Option<StatusCode>,
}

impl Informational {
    pub(crate) fn push(&self, status: StatusCode, mut headers: HeaderMap) {
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            return;
        }
        fields::remove_connection_specific(&mut headers);
        headers.remove(CONTENT_LENGTH);
        let size = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32);
        let mut state = lock(&self.0);
        let bytes = state.bytes + size.sum::<usize>();
        if state.count < MAX_INFORMATIONAL && bytes <= MAX_INFORMATIONAL_BYTES {
            (state.count, state.bytes) = (state.count + 1, bytes);
            let mut head = Response::new(());
            (*head.status_mut(), *head.headers_mut()) = (status, headers);
            state.queue.push_back(head);
            state.server.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Drives `answer`. Gives each informational response that comes before it, and then `None`.
    pub(crate) async fn next_before<F: Future>(
        &self,
        mut answer: Pin<&mut MaybeDone<F>>,
    ) -> Option<Response<()>> {
        poll_fn(|cx| {
            let is_done = answer.as_mut().poll(cx).is_ready();
            let mut state = lock(&self.0);
            let head = state.queue.pop_front();
            if head.is_some() || is_done {
                return Poll::Ready(head);
            }
            state.server = Some(cx.waker().clone());
            Poll::Pending
        })
        .await
    }

    pub(crate) fn note_substitute(&self, status: StatusCode) {
        lock(&self.0).substitute = Some(status);
    }

    pub(crate) fn substitute(&self) -> Option<StatusCode> {
        lock(&self.0).substitute
    }
}

/// RFC 9110 §10.1.1: a client that waits to be asked for its body is asked when the service reads.
#[derive(Debug, Default)]
pub(crate) struct Expectation(Option<Informational>);

impl Expectation {
    pub(crate) fn of(request: &HeaderMap, informational: &Informational) -> Self {
        let value = request.get(EXPECT).map(|value| value.as_bytes());
        let waits = value.is_some_and(|value| value.eq_ignore_ascii_case(b"100-continue"));
        Self(waits.then(|| informational.clone()))
    }

    pub(crate) fn meet(&mut self) {
        if let Some(informational) = self.0.take() {
            informational.push(StatusCode::CONTINUE, HeaderMap::new());
        }
    }
}
