//! What hyper's HTTP/1.1 server lacks: 1xx responses, and targets that `Uri` cannot hold.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::maybe_done;
use http::{Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::body::{Body, Source};
use super::request_lines::{Framing, RequestLines};
use crate::http::Informational;
use crate::http::RequestTarget;
use crate::sync::lock;

/// The connection as hyper sees it.
pub(super) struct Wire<T> {
    io: T,
    /// What followed a head, and waits until hyper has read that.
    unscanned: BytesMut,
    /// A part of a 1xx response may be on its way, so the rest must come next.
    is_writing_head: bool,
    bypass: Bypass,
}

/// Joins the service and the wire, around hyper.
#[derive(Clone, Default)]
pub(super) struct Bypass(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    lines: RequestLines,
    /// What is left of a 1xx response, and who waits for it to go.
    head: Bytes,
    service: Option<Waker>,
}

impl Bypass {
    pub(super) fn wire<T>(&self, io: T) -> Wire<T> {
        Wire { io, unscanned: BytesMut::new(), is_writing_head: false, bypass: self.clone() }
    }

    /// Call it before hyper reads on. The status refuses a target that is too long once it is escaped.
    pub(super) fn accept(
        &self,
        mut request: Request<Incoming>,
    ) -> (Request<Body>, Option<StatusCode>) {
        let framing = match request.extensions().get::<OnUpgrade>() {
            Some(_) => Framing::Upgrade,
            None => request.body().size_hint().exact().map_or(Framing::Chunked, Framing::Length),
        };
        let mut refusal = None;
        match lock(&self.0).lines.finish_head(framing).map(RequestTarget::new) {
            Some(Some(target)) => target.restore(&mut request),
            Some(None) => refusal = Some(StatusCode::URI_TOO_LONG),
            None => (),
        }
        (request.map(|body| Body(Source::Http1(body))), refusal)
    }

    /// Awaits `answer`, and sends the 1xx responses that come before it.
    pub(super) async fn serve<A: Future>(
        self,
        version: Version,
        informational: Informational,
        answer: A,
    ) -> A::Output {
        let mut answer = pin!(maybe_done(answer));
        while let Some(head) = informational.next_before(answer.as_mut()).await {
            // RFC 9110 §15.2.
            if version != Version::HTTP_10 {
                lock(&self.0).head = encode(&head);
                poll_fn(|cx| self.poll_sent(cx)).await;
            }
        }
        answer.take_output().expect("`next_before` has awaited it")
    }

    /// hyper flushes after each poll of the service.
    fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = lock(&self.0);
        if shared.head.is_empty() {
            return Poll::Ready(());
        }
        shared.service = Some(cx.waker().clone());
        Poll::Pending
    }
}

fn encode(head: &Response<()>) -> Bytes {
    let (code, reason) = (head.status().as_u16(), head.status().canonical_reason().unwrap_or(""));
    let mut text = format!("HTTP/1.1 {code} {reason}\r\n").into_bytes();
    for (name, value) in head.headers() {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    text.extend(b"\r\n");
    text.into()
}

impl<T: AsyncWrite + Unpin> Wire<T> {
    fn poll_write_head(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = lock(&self.bypass.0);
        while !shared.head.is_empty() {
            self.is_writing_head = true;
            match ready!(Pin::new(&mut self.io).poll_write(cx, &shared.head))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => shared.head.advance(count),
            }
        }
        self.is_writing_head = false;
        shared.service.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Wire<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, unscanned, bypass, .. } = self.get_mut();
        if unscanned.is_empty() {
            let start = out.filled().len();
            ready!(Pin::new(io).poll_read(cx, out))?;
            let end = start + lock(&bypass.0).lines.scan(&mut out.filled_mut()[start..]);
            *unscanned = out.filled()[end..].into();
            out.set_filled(end);
        } else {
            let room = out.remaining().min(unscanned.len());
            let count = lock(&bypass.0).lines.scan(&mut unscanned[..room]);
            out.put_slice(&unscanned.split_to(count));
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Wire<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.is_writing_head {
            ready!(self.poll_write_head(cx))?;
        }
        Pin::new(&mut self.io).poll_write(cx, data)
    }

    /// Only now is it sure that hyper holds no part of an earlier response.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_head(cx))?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
