//! The frames of a request stream (RFC 9114 §4.1).

use bytes::Bytes;

use super::code::{H3_EXCESSIVE_LOAD, H3_FRAME_ERROR, Violation, connection_error, stream_error};
use super::frame::{DATA, Frames, HEADERS, MAX_OVERHEAD, Payload, unexpected};

pub(crate) struct MessageParser {
    frames: Frames,
    position: Position,
    max_section: u32,
    frames_without_content: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    BeforeHead,
    InBody,
    AfterTrailers,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Part {
    /// The head, or after it the trailers, still encoded.
    Section(Bytes),
    /// Never empty.
    Data(Bytes),
}

impl MessageParser {
    pub(crate) fn new(max_section: u32) -> Self {
        let (frames, position) = (Frames::default(), Position::BeforeHead);
        Self { frames, position, max_section, frames_without_content: 0 }
    }

    /// Call only after [`next`](Self::next) has returned `None`.
    pub(crate) fn push(&mut self, input: Bytes) {
        self.frames.input = input;
    }

    /// `None` if more input is needed.
    pub(crate) fn next(&mut self) -> Result<Option<Part>, Violation> {
        let frame = self.frames.next(|kind, length| {
            // RFC 9114 §10.5.
            let has_content = kind == DATA && length > 0;
            self.frames_without_content =
                if has_content { 0 } else { self.frames_without_content + 1 };
            if self.frames_without_content > MAX_OVERHEAD {
                return Err(connection_error(
                    H3_EXCESSIVE_LOAD,
                    "a flood of frames without content",
                ));
            }
            self.position = match (self.position, kind) {
                (Position::InBody, DATA) => return Ok(Payload::Stream),
                (Position::BeforeHead, HEADERS) => Position::InBody,
                (Position::InBody, HEADERS) => Position::AfterTrailers,
                _ => return unexpected(kind),
            };
            // Twice the limit, so that a merely large section can still get 431.
            match length <= 2 * u64::from(self.max_section) {
                true => Ok(Payload::Collect),
                false => Err(stream_error(H3_EXCESSIVE_LOAD, "an oversized header section")),
            }
        })?;
        Ok(frame.map(
            |(kind, bytes)| if kind == DATA { Part::Data(bytes) } else { Part::Section(bytes) },
        ))
    }

    /// The last section was a 1xx response.
    pub(crate) fn expect_another_head(&mut self) {
        self.position = Position::BeforeHead;
    }

    /// Whether the stream may end here.
    pub(crate) fn finish(&self) -> Result<(), Violation> {
        match self.frames.is_between_frames() {
            true => Ok(()),
            false => Err(connection_error(H3_FRAME_ERROR, "a stream ended inside a frame")),
        }
    }

    pub(crate) fn buffered(&self) -> usize {
        self.frames.buffered()
    }
}
