//! The guard on any stream, and whether `h3` reads what passes as the guard did.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fuzz_harness::{Input, chunk, parser, reached};
use h3::connection::RequestStream;
use h3::frame::FrameStream;
use h3::proto::frame::{Frame, FrameError};
use h3::quic::{RecvStream, StreamErrorIncoming, StreamId};
use h3::stream::BufRecvStream;
use http::HeaderMap;
use quiche::h3::{Header, NameValue};

use super::*;

const LIMIT: u32 = 400;
const SECTIONS: [Section; 3] = [Section::Request, Section::Response, Section::Trailers];

/// RFC 9114 §4.2.
const HOP_BY_HOP: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// Two variable-length integers.
const MAX_FRAME_HEADER: u64 = 16;

parser!(frame_guard {
    seeds: stream_seeds,
    check: check_stream,
    marks: ["headers", "data", "control frame", "clean end", "violation"],
    cases: 5000,
});

parser!(header_section {
    seeds: section_seeds,
    check: check_section,
    marks: ["refused by the guard", "refused by h3", "read by both", "content-length"],
    cases: 5000,
});

fn encoded(fields: &[(&str, &str)]) -> Vec<u8> {
    let header = |(name, value): &(&str, &str)| Header::new(name.as_bytes(), value.as_bytes());
    let (fields, mut section) = (fields.iter().map(header).collect::<Vec<_>>(), vec![0; 200]);
    let length = qpack::Encoder::new().encode(&fields, &mut section).unwrap();
    section[..length].to_vec()
}

fn sections() -> [Vec<u8>; 3] {
    let request = [(":method", "POST"), (":scheme", "https"), (":authority", "a"), (":path", "/b")];
    [
        encoded(&[&request[..], &[("content-length", "2"), ("te", "trailers")]].concat()),
        encoded(&[(":status", "103"), ("link", "</style.css>")]),
        // Without Huffman coding, so that one changed byte changes one letter.
        b"\0\0\x27\x0atransfer-encodinx\x07chunked\x27\x07content-length\x012\x54\x012".into(),
    ]
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind], &(0x4000 | payload.len() as u16).to_be_bytes()[..], payload].concat()
}

fn stream_seeds() -> Vec<Vec<u8>> {
    let [request, interim, trailers] = sections().map(|section| frame(1, &section));
    let body = [frame(0, b"hi"), frame(0x21, b"grease"), frame(0, b""), trailers].concat();
    let control = [frame(4, b"\x06\x44\0"), frame(0x21, b"?"), frame(0xd, b"1"), frame(7, b"\x04")];
    let streams = [
        (0, [&request[..], &body].concat()),
        (1, [interim, frame(1, &encoded(&[(":status", "200")])), body].concat()),
        (2, [vec![0], control.concat()].concat()),
        (2, b"\x02\x20".into()),
        (2, b"\x03\x44\x7f\x81\x01".into()),
    ];
    streams.map(|(role, stream)| [vec![role], chunk(&[0, 2, 6]), stream].concat()).into()
}

fn section_seeds() -> Vec<Vec<u8>> {
    let smuggling = HOP_BY_HOP.map(|name| (2, encoded(&[(name, "a")])));
    let all = (0..).zip(sections()).chain(smuggling);
    all.map(|(kind, section)| [vec![kind], section].concat()).collect()
}

/// What passes when `stream` arrives in pieces of `sizes`, or with none at once, and the verdict.
fn run(guard: &mut Guard, stream: &[u8], sizes: &[u8]) -> (Vec<Bytes>, Result<(), Violation>) {
    let (mut rest, mut passed) = (Bytes::copy_from_slice(stream), Vec::new());
    let mut sizes = sizes.iter().cycle().map(|size| usize::from(*size) + 1);
    while !rest.is_empty() {
        guard.push(rest.split_to(sizes.next().unwrap_or(usize::MAX).min(rest.len())));
        while let Some(piece) = guard.next().transpose() {
            match piece {
                Ok(piece) => passed.push(piece),
                Err(violation) => return (passed, Err(violation)),
            }
        }
        assert!(guard.input.is_empty());
        assert!(guard.frame.len() as u64 <= MAX_FRAME_HEADER + MAX_CONTROL_FRAME);
    }
    (passed, guard.finish())
}

fn check_stream(input: &[u8]) {
    let mut input = Input(input);
    let first = input.pick(&[Some(Section::Request), Some(Section::Response), None]);
    let new = || first.map_or_else(Guard::for_unidirectional, |one| Guard::for_message(one, LIMIT));
    let (sizes, stream, mut in_pieces, mut at_once) = (input.chunk(), input.rest(), new(), new());
    let (pieces, verdict) = run(&mut in_pieces, stream, sizes);
    let (whole, verdict_at_once) = run(&mut at_once, stream, &[]);
    assert_eq!((pieces.concat(), verdict), (whole.concat(), verdict_at_once));
    assert_eq!((in_pieces.goaway, in_pieces.overhead), (at_once.goaway, at_once.overhead));
    assert_eq!(run(&mut new(), &whole.concat(), &[]).0, whole);
    reached(if verdict.is_ok() { "clean end" } else { "violation" });

    match at_once.role {
        Role::Message(_) => assert!(payload_owed(&pieces) == 0 || verdict.is_err()),
        Role::Control { .. } => assert_eq!(payload_owed(&pieces[1..]), 0),
        _ => assert!(stream.starts_with(&pieces.concat())),
    }
}

/// Reads pieces with `h3`'s decoder, which must never be left with a part of a frame.
fn payload_owed(pieces: &[Bytes]) -> usize {
    let mut owed = 0;
    for mut piece in pieces.iter().cloned() {
        assert!(!piece.is_empty());
        if owed > 0 {
            owed = usize::checked_sub(owed, piece.len()).unwrap();
            continue;
        }
        match Frame::decode(&mut piece) {
            Ok(Frame::Data(length)) => {
                reached("data");
                owed = length.0;
                assert!(owed > 0);
            }
            Ok(Frame::Headers(section)) => {
                reached("headers");
                assert!(section.len() <= 2 * LIMIT as usize);
            }
            Ok(_) => reached("control frame"),
            Err(error @ (FrameError::Incomplete(_) | FrameError::UnknownFrame(_))) => {
                panic!("{error:?}")
            }
            // `h3` closes the connection.
            Err(_) => break,
        }
        assert!(piece.is_empty());
    }
    owed
}

/// The guard decodes with quiche, and the application gets what `h3` decodes. They must not differ.
fn check_section(input: &[u8]) {
    let mut input = Input(input);
    let (kind, section) = (input.pick(&SECTIONS), input.rest());
    let (mut passed, _) = run(&mut Guard::for_message(kind, LIMIT), &frame(1, section), &[]);
    let Some(passed) = passed.pop() else { return reached("refused by the guard") };
    let Some(headers) = read_by_h3(passed) else { return reached("refused by h3") };
    reached("read by both");

    let checked = qpack::Decoder::new().decode(section, LIMIT.into()).unwrap();
    let mut regular = HeaderMap::new();
    for field in checked.iter().filter(|field| !field.name().starts_with(b":")) {
        let name = http::HeaderName::from_lowercase(field.name()).unwrap();
        regular.append(name, http::HeaderValue::from_bytes(field.value()).unwrap());
    }
    assert_eq!(headers, regular);
    assert!(!HOP_BY_HOP.iter().any(|name| headers.contains_key(*name)));
    for length in headers.get_all("content-length") {
        reached("content-length");
        let length = length.to_str().unwrap().parse().unwrap();
        assert_eq!(fields::content_length(&headers), Some(length));
    }
}

/// As trailers, which go through the same decoder as any section and need no connection.
fn read_by_h3(frame: Bytes) -> Option<HeaderMap> {
    let frames = FrameStream::<_, Bytes>::new(BufRecvStream::new(OnePiece(Some(frame))));
    let mut stream = RequestStream::new(frames, LIMIT.into(), Arc::default(), false);
    match stream.poll_recv_trailers(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(headers) => headers.ok()?,
        Poll::Pending => panic!("h3 waits for more of a whole frame"),
    }
}

struct OnePiece(Option<Bytes>);

impl RecvStream for OnePiece {
    type Buf = Bytes;

    fn poll_data(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        Poll::Ready(Ok(self.0.take()))
    }

    fn stop_sending(&mut self, _: u64) {}

    fn recv_id(&self) -> StreamId {
        StreamId::try_from(0).unwrap()
    }
}
