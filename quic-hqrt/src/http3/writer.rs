//! Writes one message to a stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::time::{Sleep, sleep};

use super::Error;
use super::codec::fields::Section;
use super::codec::{code, frame};
use super::session::Session;
use crate::SendStream;
use crate::budget::Turn;
use crate::http::{BoxError, fields};

/// A body's last chunk is copied up to this size, so that a small message is one write.
const COALESCED: usize = 4096;

pub(super) struct Writer {
    pub(super) stream: SendStream,
    session: Arc<Session>,
    /// Frames that are written as soon as there is nothing to add to them.
    buffer: Vec<u8>,
    /// In each such period the peer must read what `Limits::min_rate` asks for.
    timeout: Option<Duration>,
    written: u64,
    /// While the peer is behind: when to look again, and how much it had read at the last look.
    stall: Option<(Pin<Box<Sleep>>, u64)>,
}

impl Writer {
    /// Dropping this before the message has ended resets the stream with `drop_code`.
    pub(super) fn new(
        mut stream: SendStream,
        session: Arc<Session>,
        drop_code: u64,
        timeout: Option<Duration>,
    ) -> Self {
        stream.set_drop_code(Some(drop_code));
        Self { stream, session, buffer: Vec::new(), timeout, written: 0, stall: None }
    }

    /// `body_size` is what may follow, if it is known.
    pub(super) fn add_section(
        &mut self,
        section: &Section<'_>,
        body_size: Option<u64>,
    ) -> Result<(), Error> {
        let (size, limit) = (section.size(), self.session.control().max_field_section);
        if let Some(limit) = limit.filter(|limit| size as u64 > *limit) {
            return Err(Error::section_too_large(limit));
        }
        // The overhead in `size` leaves room for the frames' headers.
        let copied = body_size.filter(|size| *size <= COALESCED as u64).unwrap_or(0);
        self.buffer.reserve(size + (copied as usize).max(64));
        section.encode(&mut self.buffer);
        Ok(())
    }

    /// Sends `body` and ends the stream. Says whether the body had anything in it.
    pub(super) async fn send_body<B>(
        &mut self,
        body: B,
        content_length: Option<u64>,
    ) -> Result<bool, Error>
    where
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let wrong_length = || Error::Body("it does not have its Content-Length".into());
        let (mut body, mut sent, mut trailers) = (pin!(body), 0, None);
        let mut turn = Turn::new(self.session.connection.account());
        while !body.is_end_stream() && trailers.is_none() {
            let has_buffer = !self.buffer.is_empty();
            // `None` if the body has to wait, and what is buffered must not.
            let next = poll_fn(|cx| {
                let next = if turn.poll(cx).is_ready() {
                    body.as_mut().poll_frame(cx)
                } else {
                    Poll::Pending
                };
                match next.map_err(|error| Error::Body(error.into())) {
                    Poll::Pending if has_buffer => Poll::Ready(None),
                    next => next.map(Some),
                }
            });
            let Some(next) = next.await else {
                self.flush().await?;
                continue;
            };
            let Some(frame) = next.transpose()? else { break };
            let mut data = match frame.into_data() {
                Ok(data) => data,
                Err(other) => {
                    trailers = other.into_trailers().ok();
                    continue;
                }
            };
            let length = data.remaining();
            sent += length as u64;
            if content_length.is_some_and(|promised| sent > promised) {
                return Err(wrong_length());
            }
            // A peer that uses the `h3` crate would take an empty frame for the end.
            if length == 0 {
                self.flush().await?;
                tokio::task::coop::consume_budget().await;
                continue;
            }
            frame::put_varints(&mut self.buffer, &[frame::DATA, length as u64]);
            if length <= COALESCED && body.is_end_stream() {
                self.buffer.put(data);
                break;
            }
            let (_unsent, data) = (turn.took(length), data.copy_to_bytes(length));
            self.flush().await?;
            self.write(data).await?;
        }
        if content_length.is_some_and(|promised| sent != promised) {
            return Err(wrong_length());
        }
        if let Some(trailers) = &mut trailers {
            fields::remove_connection_specific(trailers);
            self.add_section(&Section::new(&[], trailers), None)?;
        }
        self.finish().await?;
        Ok(sent > 0 || trailers.is_some())
    }

    pub(super) async fn finish(&mut self) -> Result<(), Error> {
        if !self.buffer.is_empty() {
            let written = self.stream.try_finish_with(&self.buffer);
            if written == self.buffer.len() {
                return Ok(());
            }
            self.buffer.drain(..written);
        }
        self.flush().await?;
        self.stream.finish().map_err(|error| self.session.explain(error))
    }

    /// After the end, waits until the peer has acknowledged the stream.
    pub(super) async fn delivered(&mut self) -> Result<(), Error> {
        poll_fn(|cx| self.stream.poll_delivered(cx))
            .await
            .map_err(|error| self.session.explain(error))
    }

    pub(super) fn flush(&mut self) -> impl Future<Output = Result<(), Error>> {
        let buffer = std::mem::take(&mut self.buffer);
        self.write(buffer.into())
    }

    fn write(&mut self, mut data: Bytes) -> impl Future<Output = Result<(), Error>> {
        self.written += data.len() as u64;
        self.stall.take_if(|_| self.stream.backlog() == 0);
        poll_fn(move |cx| {
            if let Poll::Ready(written) = self.stream.poll_write_all(cx, &mut data) {
                return Poll::Ready(written.map_err(|error| self.session.explain(error)));
            }
            ready!(self.poll_stalled(cx, data.len()));
            self.stream.reset(code::H3_REQUEST_CANCELLED);
            Poll::Ready(Err(Error::TimedOut("read the response")))
        })
    }

    /// Ready once a whole timeout has passed in which the peer read too little.
    fn poll_stalled(&mut self, cx: &mut Context<'_>, unwritten: usize) -> Poll<()> {
        let Some(timeout) = self.timeout else { return Poll::Pending };
        let minimum = self.session.connection.limits().min_progress(timeout);
        let read = self.written.saturating_sub((unwritten + self.stream.backlog()) as u64);
        // It is not the peer's fault if other streams go first.
        let read = read + self.session.connection.overtaking_bytes();
        self.stall.take_if(|(_, before)| read >= *before + minimum);
        let (timer, _) = self.stall.get_or_insert_with(|| (Box::pin(sleep(timeout)), read));
        timer.as_mut().poll(cx)
    }
}
