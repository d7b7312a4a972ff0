//! The frame guard, through which `h3` reads every stream.
//!
//! `h3` 0.0.8 buffers frames without a limit, takes an empty DATA frame for the end of a body, can
//! take a cut-off one for whole, and reads ahead without bound when one piece holds several frames.
//! So it gets only frames that it handles well, one piece at a time: a whole frame of bounded size, a
//! DATA frame's header, or a part of its payload.

use bytes::{Buf, Bytes, BytesMut};
use h3::error::Code;
use quiche::h3::qpack;

use super::fields::{self, Section};

/// SETTINGS with a few hundred entries would still fit.
const MAX_CONTROL_FRAME: u64 = 4096;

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
const QPACK_STREAMS: [u64; 2] = [0x2, 0x3];

pub(super) struct Guard {
    role: Role,
    position: Position,
    input: Bytes,
    /// The frame so far, from its header on.
    frame: BytesMut,
    header_section_limit: u64,
    /// The ID in the last GOAWAY that has passed.
    pub(super) goaway: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Message(Section),
    Unidirectional,
    Control { has_settings: bool },
    Qpack,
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

fn fatal(code: Code, what: &'static str) -> Violation {
    Violation { code, scope: Scope::Connection, what }
}

impl Guard {
    pub(super) fn for_message(first: Section, header_section_limit: u32) -> Self {
        Self::new(Role::Message(first), header_section_limit)
    }

    pub(super) fn for_unidirectional() -> Self {
        Self::new(Role::Unidirectional, 0)
    }

    fn new(role: Role, limit: u32) -> Self {
        Self {
            role,
            position: Position::Header,
            input: Bytes::new(),
            frame: BytesMut::new(),
            header_section_limit: limit.into(),
            goaway: None,
        }
    }

    /// Whether stopping this stream would be an error of ours (RFC 9114 §6.2.1).
    pub(super) fn is_critical(&self) -> bool {
        matches!(self.role, Role::Control { .. } | Role::Qpack)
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
            _ => Ok(()),
        }
    }

    /// The next piece for `h3`, or `None` if more input is needed.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>, Violation> {
        loop {
            if let Position::Collecting { kind, header_len, left: 0 } = self.position {
                self.position = Position::Header;
                let frame = self.frame.split().freeze();
                self.check_payload(kind, &frame[header_len..])?;
                return Ok(Some(frame));
            }
            if self.input.is_empty() {
                return Ok(None);
            }
            if matches!(self.role, Role::Qpack | Role::Unknown) {
                return Ok(Some(std::mem::take(&mut self.input)));
            }
            if let Some(piece) = self.step()? {
                return Ok(Some(piece));
            }
        }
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
            _ if QPACK_STREAMS.contains(&kind) => Role::Qpack,
            _ => Role::Unknown,
        };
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

    fn check_payload(&mut self, kind: u64, payload: &[u8]) -> Result<(), Violation> {
        if let Role::Message(section) = self.role {
            self.role =
                Role::Message(
                    match qpack::Decoder::new().decode(payload, self.header_section_limit) {
                        Ok(fields) => fields::check(section, &fields).map_err(|what| {
                            Violation { code: Code::H3_MESSAGE_ERROR, scope: Scope::Stream, what }
                        })?,
                        // `h3` counts at least as much, and refuses it.
                        Err(qpack::Error::HeaderListTooLarge) => Section::Trailers,
                        Err(_) => {
                            return Err(fatal(
                                Code::QPACK_DECOMPRESSION_FAILED,
                                "a header section that cannot be decoded",
                            ));
                        }
                    },
                );
            return Ok(());
        }
        if kind == GOAWAY {
            self.goaway = varints(payload).map(|[id]| id);
        }
        // `h3` would take a short payload for a frame that has yet to arrive, and buffer for ever.
        let mut rest = octets::Octets::with_slice(payload);
        let mut count = 0;
        while rest.get_varint().is_ok() {
            count += 1;
        }
        let is_well_formed =
            rest.cap() == 0 && if kind == SETTINGS { count % 2 == 0 } else { count == 1 };
        is_well_formed.then_some(()).ok_or(fatal(Code::H3_FRAME_ERROR, "a malformed control frame"))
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
