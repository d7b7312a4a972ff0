//! The frame guard, through which `h3` reads every stream.
//!
//! `h3` 0.0.8 buffers frames without a limit, takes an empty DATA frame for the end of a body, can
//! take a cut-off one for whole, and reads ahead without bound when one piece holds several frames.
//! So it gets only frames that it handles well, one piece at a time: a whole frame of bounded size, a
//! DATA frame's header, or a part of its payload. It never reads QPACK's streams, so they end here.

use bytes::{Buf, Bytes, BytesMut};
use h3::error::Code;
use quiche::h3::qpack;

use super::fields::{self, Section};
use super::target::{self, RequestTarget};

/// SETTINGS with a few hundred entries would still fit.
const MAX_CONTROL_FRAME: u64 = 4096;

/// Frames that carry no part of a message: in a row on its stream, or on all the other streams.
pub(super) const MAX_OVERHEAD: u64 = 10_000;

// RFC 9114 §7.2.
const DATA: u64 = 0x0;
const HEADERS: u64 = 0x1;
const CANCEL_PUSH: u64 = 0x3;
const SETTINGS: u64 = 0x4;
const GOAWAY: u64 = 0x7;
const MAX_PUSH_ID: u64 = 0xd;
/// Every type up to this one is defined or forbidden.
const LAST_RESERVED_FOR_HTTP2: u64 = 0x9;

// RFC 9114 §6.2, RFC 9204 §4.2.
const CONTROL_STREAM: u64 = 0x0;
const PUSH_STREAM: u64 = 0x1;
const ENCODER_STREAM: u64 = 0x2;
const DECODER_STREAM: u64 = 0x3;

/// RFC 9204 §4.3.1. We allow no dynamic table, so an encoder has nothing else to say.
const SET_CAPACITY_TO_ZERO: u8 = 0x20;

/// What a 62-bit integer needs after its prefix (RFC 9204 §4.1.1).
const MAX_INTEGER_TAIL: u8 = 9;

pub(super) const CRITICAL_STREAM_CLOSED: Violation =
    fatal(Code::H3_CLOSED_CRITICAL_STREAM, "the end of a control or QPACK stream");

pub(super) struct Guard {
    role: Role,
    position: Position,
    input: Bytes,
    /// The frame so far, from its header on.
    frame: BytesMut,
    header_section_limit: u64,
    /// The ID in the last GOAWAY that has passed.
    pub(super) goaway: Option<u64>,
    max_push_id: u64,
    /// The stream's type, once it has turned out to be one of QPACK's.
    pub(super) new_qpack_stream: Option<u64>,
    /// Frames, instructions and streams that carried no part of a message.
    pub(super) overhead: u64,
    /// The request's, if `h3` has been given a stand-in.
    pub(super) target: Option<RequestTarget>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Message(Section),
    Unidirectional,
    Control { has_settings: bool },
    Encoder,
    Decoder { integer_left: u8 },
    Unknown,
}

#[derive(Clone, Copy)]
enum Position {
    Header,
    Passing { left: u64 },
    Skipping { left: u64 },
    Collecting { kind: u64, header_len: usize, left: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Violation {
    pub(super) code: Code,
    pub(super) scope: Scope,
    pub(super) what: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    Stream,
    Connection,
}

pub(super) const fn fatal(code: Code, what: &'static str) -> Violation {
    Violation { code, scope: Scope::Connection, what }
}

impl Guard {
    pub(super) fn for_message(first: Section, header_section_limit: u32) -> Self {
        Self::new(Role::Message(first), header_section_limit)
    }

    pub(super) fn for_unidirectional() -> Self {
        Self { overhead: 1, ..Self::new(Role::Unidirectional, 0) }
    }

    fn new(role: Role, limit: u32) -> Self {
        Self {
            role,
            position: Position::Header,
            input: Bytes::new(),
            frame: BytesMut::new(),
            header_section_limit: limit.into(),
            goaway: None,
            max_push_id: 0,
            new_qpack_stream: None,
            overhead: 0,
            target: None,
        }
    }

    /// Whether stopping this stream would be an error of ours (RFC 9114 §6.2.1).
    pub(super) fn is_critical(&self) -> bool {
        matches!(self.role, Role::Control { .. } | Role::Encoder | Role::Decoder { .. })
    }

    /// Call only after [`next`](Self::next) has returned `None`.
    pub(super) fn push(&mut self, input: Bytes) {
        self.input = input;
    }

    /// The stream has ended, and [`next`](Self::next) has returned `None`.
    pub(super) fn finish(&self) -> Result<(), Violation> {
        let between_frames = matches!(self.position, Position::Header) && self.frame.is_empty();
        match self.role {
            Role::Message(_) if !between_frames => {
                Err(fatal(Code::H3_FRAME_ERROR, "a stream ended inside a frame"))
            }
            _ if self.is_critical() => Err(CRITICAL_STREAM_CLOSED),
            _ => Ok(()),
        }
    }

    /// The next piece for `h3`, or `None` if more input is needed.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>, Violation> {
        loop {
            if let Position::Collecting { kind, header_len, left: 0 } = self.position {
                self.position = Position::Header;
                let frame = self.frame.split().freeze();
                let payload = &frame[header_len..];
                let replacement = match self.role {
                    Role::Message(section) => self.check_section(section, payload)?,
                    _ => self.check_control_frame(kind, payload).map(|()| None)?,
                };
                return Ok(replacement.or(Some(frame)));
            }
            if self.input.is_empty() {
                return Ok(None);
            }
            if self.role == Role::Unknown {
                return Ok(Some(std::mem::take(&mut self.input)));
            }
            if matches!(self.role, Role::Encoder | Role::Decoder { .. }) {
                self.qpack_byte()?;
            } else if let Some(piece) = self.step()? {
                return Ok(Some(piece));
            }
        }
    }

    /// Neither side has a dynamic table, which leaves each of these streams one instruction.
    fn qpack_byte(&mut self) -> Result<(), Violation> {
        match (&mut self.role, self.input.get_u8()) {
            (Role::Encoder, SET_CAPACITY_TO_ZERO) => self.overhead += 1,
            (Role::Encoder, _) => {
                return Err(fatal(Code::QPACK_ENCODER_STREAM_ERROR, "a use of the dynamic table"));
            }
            // Stream Cancellation (RFC 9204 §4.4.2).
            (Role::Decoder { integer_left: left @ 0 }, byte @ 0x40..=0x7f) => {
                self.overhead += 1;
                *left = if byte == 0x7f { MAX_INTEGER_TAIL } else { 0 };
            }
            (Role::Decoder { integer_left: left @ 1.. }, ..0x80) => *left = 0,
            (Role::Decoder { integer_left: left @ 2.. }, _) => *left -= 1,
            _ => {
                return Err(fatal(Code::QPACK_DECODER_STREAM_ERROR, "a bad decoder instruction"));
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Option<Bytes>, Violation> {
        let (Position::Passing { left }
        | Position::Skipping { left }
        | Position::Collecting { left, .. }) = &mut self.position
        else {
            self.frame.extend([self.input.get_u8()]);
            return if self.role == Role::Unidirectional {
                self.stream_type()
            } else {
                self.frame_header()
            };
        };
        let piece = self.input.split_to((*left).min(self.input.len() as u64) as usize);
        *left -= piece.len() as u64;
        let position = self.position;
        if matches!(position, Position::Passing { left: 0 } | Position::Skipping { left: 0 }) {
            self.position = Position::Header;
        }
        if matches!(position, Position::Collecting { .. }) {
            self.frame.extend_from_slice(&piece);
        }
        Ok(matches!(position, Position::Passing { .. }).then_some(piece))
    }

    fn stream_type(&mut self) -> Result<Option<Bytes>, Violation> {
        let Some([kind]) = varints(&self.frame) else { return Ok(None) };
        self.role = match kind {
            CONTROL_STREAM => Role::Control { has_settings: false },
            PUSH_STREAM => {
                return Err(fatal(
                    Code::H3_STREAM_CREATION_ERROR,
                    "a push stream that was not allowed",
                ));
            }
            ENCODER_STREAM => Role::Encoder,
            DECODER_STREAM => Role::Decoder { integer_left: 0 },
            _ => Role::Unknown,
        };
        if matches!(kind, ENCODER_STREAM | DECODER_STREAM) {
            (self.new_qpack_stream, self.frame) = (Some(kind), BytesMut::new());
            return Ok(None);
        }
        Ok(Some(self.frame.split().freeze()))
    }

    fn frame_header(&mut self) -> Result<Option<Bytes>, Violation> {
        let Some([kind, left]) = varints(&self.frame) else { return Ok(None) };
        let is_known = kind <= LAST_RESERVED_FOR_HTTP2 || kind == MAX_PUSH_ID;
        let collect = Position::Collecting { kind, header_len: self.frame.len(), left };
        self.position = match (self.role, kind) {
            (Role::Message(Section::Trailers), DATA) => Position::Passing { left },
            // Twice the limit, so that `h3` can still answer a merely large section with 431.
            (Role::Message(_), HEADERS) if left <= 2 * self.header_section_limit => collect,
            (Role::Message(_), HEADERS) => {
                return Err(Violation {
                    code: Code::H3_EXCESSIVE_LOAD,
                    scope: Scope::Stream,
                    what: "an oversized header section",
                });
            }
            (Role::Control { has_settings: false }, _) if kind != SETTINGS => {
                return Err(fatal(
                    Code::H3_MISSING_SETTINGS,
                    "a control stream that does not begin with SETTINGS",
                ));
            }
            (Role::Control { .. }, SETTINGS | GOAWAY | CANCEL_PUSH | MAX_PUSH_ID)
                if left <= MAX_CONTROL_FRAME =>
            {
                self.role = Role::Control { has_settings: true };
                collect
            }
            (Role::Control { .. }, SETTINGS | GOAWAY | CANCEL_PUSH | MAX_PUSH_ID) => {
                return Err(fatal(Code::H3_EXCESSIVE_LOAD, "an oversized control frame"));
            }
            _ if is_known => {
                return Err(fatal(Code::H3_FRAME_UNEXPECTED, "a frame that is not allowed there"));
            }
            _ => Position::Skipping { left },
        };
        self.count_frame()?;
        Ok(match self.position {
            Position::Collecting { .. } => None,
            Position::Passing { left: 1.. } => Some(self.frame.split().freeze()),
            _ => {
                self.frame.clear();
                if left == 0 {
                    self.position = Position::Header;
                }
                None
            }
        })
    }

    /// RFC 9114 §10.5. The other streams share one count, which `Control` keeps.
    fn count_frame(&mut self) -> Result<(), Violation> {
        let has_content = matches!(self.position, Position::Passing { left: 1.. });
        self.overhead = if has_content { 0 } else { self.overhead + 1 };
        if matches!(self.role, Role::Message(_)) && self.overhead > MAX_OVERHEAD {
            return Err(fatal(Code::H3_EXCESSIVE_LOAD, "a flood of frames without content"));
        }
        Ok(())
    }

    /// Gives the frame that `h3` must get instead, if there is one.
    fn check_section(
        &mut self,
        section: Section,
        payload: &[u8],
    ) -> Result<Option<Bytes>, Violation> {
        // RFC 9204 §4.5.1. Both decoders pass over the prefix.
        if !matches!(payload, [0, ..0x80, ..]) {
            return Err(fatal(Code::QPACK_DECOMPRESSION_FAILED, "a use of the dynamic table"));
        }
        let fields = match qpack::Decoder::new().decode(payload, self.header_section_limit) {
            Ok(fields) => fields,
            // `h3` counts at least as much, and refuses it.
            Err(qpack::Error::HeaderListTooLarge) => {
                self.role = Role::Message(Section::Trailers);
                return Ok(None);
            }
            Err(_) => {
                let what = "a header section that cannot be decoded";
                return Err(fatal(Code::QPACK_DECOMPRESSION_FAILED, what));
            }
        };
        let malformed =
            |what| Violation { code: Code::H3_MESSAGE_ERROR, scope: Scope::Stream, what };
        self.role = Role::Message(fields::check(section, &fields).map_err(malformed)?);
        let Some((target, frame)) = target::set_aside(&fields) else { return Ok(None) };
        self.target = Some(target);
        Ok(Some(frame))
    }

    fn check_control_frame(&mut self, kind: u64, payload: &[u8]) -> Result<(), Violation> {
        // `h3` would take a short payload for a frame that has yet to arrive, and buffer for ever.
        let mut rest = octets::Octets::with_slice(payload);
        let mut count = 0;
        while rest.get_varint().is_ok() {
            count += 1;
        }
        let is_well_formed =
            rest.cap() == 0 && if kind == SETTINGS { count % 2 == 0 } else { count == 1 };
        if !is_well_formed {
            return Err(fatal(Code::H3_FRAME_ERROR, "a malformed control frame"));
        }
        // RFC 9114 §7.2.3, §7.2.7. We neither promise a push nor allow one.
        match (kind, varints(payload)) {
            (GOAWAY, Some([id])) => self.goaway = Some(id),
            (MAX_PUSH_ID, Some([id])) if id >= self.max_push_id => self.max_push_id = id,
            (MAX_PUSH_ID | CANCEL_PUSH, _) => {
                return Err(fatal(Code::H3_ID_ERROR, "a push ID that is not allowed"));
            }
            _ => (),
        }
        Ok(())
    }
}

/// The first `N` variable-length integers, if they are all there.
fn varints<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let mut rest = octets::Octets::with_slice(bytes);
    let mut values = [0; N];
    for value in &mut values {
        *value = rest.get_varint().ok()?;
    }
    Some(values)
}

#[cfg(test)]
mod fuzzing;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `GET https://a/`.
    const REQUEST: &[u8] = b"\x01\x08\x00\x00\xd1\xd7\xc1\x50\x01a";

    fn run(mut guard: Guard, input: &[u8], piece_size: usize) -> (Vec<u8>, Result<(), Violation>) {
        let mut output = Vec::new();
        for piece in input.chunks(piece_size) {
            guard.push(Bytes::copy_from_slice(piece));
            loop {
                match guard.next() {
                    Ok(Some(piece)) => {
                        assert!(!piece.is_empty());
                        output.extend(piece);
                    }
                    Ok(None) => break,
                    Err(violation) => return (output, Err(violation)),
                }
            }
            assert!(guard.frame.len() as u64 <= 16 + MAX_CONTROL_FRAME);
        }
        (output, guard.finish())
    }

    fn request_guard() -> Guard {
        Guard::for_message(Section::Request, 1024)
    }

    #[test]
    fn unknown_frames_and_empty_data_never_reach_h3() {
        let input = [b"\x21\x03abc", REQUEST, b"\x00\x00\x00\x02hi\x40\x41\x00\x00\x01!"].concat();
        assert_eq!(
            run(request_guard(), &input, 3),
            ([REQUEST, b"\x00\x02hi\x00\x01!"].concat(), Ok(()))
        );
    }

    #[test]
    fn a_piece_never_spans_frames() {
        let mut guard = request_guard();
        guard.push([REQUEST, b"\x00\x01a\x00\x01b"].concat().into());
        let pieces: Vec<_> = std::iter::from_fn(|| guard.next().unwrap()).collect();
        assert_eq!(pieces, [REQUEST, b"\x00\x01", b"a", b"\x00\x01", b"b"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn the_outcome_does_not_depend_on_how_the_input_is_cut(
            tail in prop::collection::vec(prop_oneof![4 => 0..10u8, 1 => any::<u8>()], 0..40),
            piece_size in 1..8usize,
        ) {
            let message = [REQUEST, &tail].concat();
            prop_assert_eq!(run(request_guard(), &message, piece_size), run(request_guard(), &message, 99));
            let control = [b"\x00\x04\x00", &tail[..]].concat();
            let unidirectional = Guard::for_unidirectional;
            prop_assert_eq!(run(unidirectional(), &control, piece_size), run(unidirectional(), &control, 99));
        }
    }
}
