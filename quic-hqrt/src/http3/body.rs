//! A body that is being received.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use h3::error::{Code, StreamError as H3Error};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;

use super::Error;
use super::adapter::Receiver;
use super::pool::Session;
use crate::Connection;
use crate::http::Expectation;

/// A request's or a response's body as it arrives. It is read only as fast as it is consumed, and a
/// body that was cut off ends in an error.
pub struct Body {
    source: Box<Source>,
    connection: Connection,
    /// What Content-Length still promises.
    remaining: Option<u64>,
    phase: Phase,
}

pub(super) enum Source {
    /// The flag is raised if the body fails.
    Request(super::unread::Lent, Arc<AtomicBool>, Expectation),
    /// `h3` closes the connection when the session goes.
    Response(h3::client::RequestStream<Receiver, Bytes>, #[expect(dead_code)] Arc<Session>),
}

#[derive(PartialEq)]
enum Phase {
    Data,
    Trailers,
    Done,
    Failed,
}

impl Body {
    pub(super) fn new(source: Source, connection: Connection, content_length: Option<u64>) -> Self {
        Self { source: Box::new(source), connection, remaining: content_length, phase: Phase::Data }
    }

    /// The next piece, or `None` at the end. Trailers are skipped.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()))
    }

    /// The whole body, if it has at most `limit` bytes.
    pub async fn bytes(mut self, limit: usize) -> Result<Bytes, Error> {
        let mut all = BytesMut::new();
        while let Some(piece) = self.chunk().await? {
            if piece.len() > limit - all.len() {
                return Err(Error::TooLarge { what: "body", limit: limit as u64 });
            }
            all.extend_from_slice(&piece);
        }
        Ok(all.freeze())
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let from_h3 = |error| Error::from_h3(error, &self.connection);
        if self.phase == Phase::Data {
            // RFC 9114 §4.1.2.
            match (ready!(self.source.poll_data(cx)).map_err(from_h3)?, &mut self.remaining) {
                (Some(data), Some(remaining)) if data.len() as u64 > *remaining => {
                    self.source.stop(Code::H3_MESSAGE_ERROR);
                    return Poll::Ready(Err(Error::PeerMisbehaved(
                        "a body longer than its Content-Length".into(),
                    )));
                }
                (Some(data), remaining) => {
                    *remaining = remaining.map(|bytes| bytes - data.len() as u64);
                    return Poll::Ready(Ok(Some(Frame::data(data))));
                }
                (None, Some(missing @ 1..)) => {
                    return Poll::Ready(Err(Error::Incomplete(*missing)));
                }
                (None, _) => self.phase = Phase::Trailers,
            }
        }
        let trailers = ready!(self.source.poll_trailers(cx)).map_err(from_h3)?;
        self.phase = Phase::Done;
        Poll::Ready(Ok(trailers.map(Frame::trailers)))
    }
}

impl Source {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, H3Error>> {
        fn whole(data: Option<impl Buf>) -> Option<Bytes> {
            data.map(|mut data| data.copy_to_bytes(data.remaining()))
        }
        match self {
            Self::Request(stream, _, expectation) => {
                expectation.meet();
                stream.poll_recv_data(cx).map_ok(whole)
            }
            Self::Response(stream, _) => stream.poll_recv_data(cx).map_ok(whole),
        }
    }

    fn poll_trailers(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<HeaderMap>, H3Error>> {
        match self {
            Self::Request(stream, ..) => stream.poll_recv_trailers(cx),
            Self::Response(stream, _) => stream.poll_recv_trailers(cx),
        }
    }

    fn stop(&mut self, code: Code) {
        match self {
            Self::Request(stream, ..) => stream.stop_sending(code),
            Self::Response(stream, _) => stream.stop_sending(code),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self.phase {
            Phase::Done => return Poll::Ready(None),
            Phase::Failed => {
                return Poll::Ready(Some(Err(Error::Body("it failed earlier".into()))));
            }
            Phase::Data | Phase::Trailers => (),
        }
        let next = ready!(self.poll_next(cx));
        if next.is_err() {
            self.phase = Phase::Failed;
            if let Source::Request(_, has_failed, _) = &*self.source {
                has_failed.store(true, Ordering::Relaxed);
            }
        }
        Poll::Ready(next.transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.phase == Phase::Done
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
