//! HTTP/3 peers that misbehave, written as raw bytes.

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use quic_hqrt::http3::Error;

use crate::harness::*;

const FRAME_UNEXPECTED: u64 = 0x105;
const FRAME_ERROR: u64 = 0x106;
const EXCESSIVE_LOAD: u64 = 0x107;
const MISSING_SETTINGS: u64 = 0x10a;
const MESSAGE_ERROR: u64 = 0x10e;

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind], &(0x8000_0000 | payload.len() as u32).to_be_bytes()[..], payload].concat()
}

/// A HEADERS frame of literal fields (RFC 9204 §4.5.6).
pub(crate) fn headers(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = vec![0, 0];
    for (name, value) in fields {
        block.extend(if name.len() < 7 {
            vec![0x20 | name.len() as u8]
        } else {
            vec![0x27, name.len() as u8 - 7]
        });
        block.extend([name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
    }
    frame(1, &block)
}

fn request(extra: &[(&str, &str)]) -> Vec<u8> {
    headers(
        &[
            &[(":method", "POST"), (":scheme", "https"), (":authority", HOST), (":path", "/whole")],
            extra,
        ]
        .concat(),
    )
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// The application got this body, whole.
    Read(Bytes),
    /// The application got an error while it read the body.
    BodyFailed,
    Reset(u64),
    Closed(u64),
    Answered,
}

async fn server_makes_of(stream: Vec<u8>) -> Outcome {
    let (world, bodies) = (World::new(), Journal::default());
    let seen = bodies.clone();
    let read = async move |body: Result<Bytes, _>| {
        seen.push(body.map_or_else(
            |_: axum::extract::rejection::BytesRejection| Outcome::BodyFailed,
            Outcome::Read,
        ))
    };
    world.serve_router(world.server(), Router::new().route("/whole", post(read)));
    let connection = world.connect(world.client_config()).await.unwrap();
    let answer = ask(&connection, stream).await;
    let body = bodies.take().pop();
    match answer {
        Ok(_) => body.unwrap_or(Outcome::Answered),
        Err(_) if matches!(body, Some(Outcome::Read(_))) => {
            panic!("the application took {body:?} for whole")
        }
        Err(StreamError::Reset(code) | StreamError::Stopped(code)) => Outcome::Reset(code),
        Err(StreamError::Connection(ConnectionError::ApplicationClosed { code, .. })) => {
            Outcome::Closed(code)
        }
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_data_frame_or_an_unknown_frame_does_not_end_the_body() {
    let stream =
        [request(&[]), frame(0, b"a"), frame(0, b""), frame(0x21, &[0; 3_000_000]), frame(0, b"b")]
            .concat();
    assert_eq!(server_makes_of(stream).await, Outcome::Read("ab".into()));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_inside_a_frame_is_an_error() {
    let whole = [request(&[]), frame(0, b"abc")].concat();
    for missing in 1..8 {
        assert_eq!(
            server_makes_of(whole[..whole.len() - missing].into()).await,
            Outcome::Closed(FRAME_ERROR)
        );
    }
    assert_eq!(server_makes_of(whole).await, Outcome::Read("abc".into()), "control");
}

#[tokio::test(start_paused = true)]
async fn a_header_section_is_refused_by_its_stated_size_and_a_merely_large_one_gets_431() {
    assert_eq!(
        server_makes_of(b"\x01\xff\xff\xff\xff\xff\xff\xff\xff".into()).await,
        Outcome::Reset(EXCESSIVE_LOAD)
    );
    assert_eq!(server_makes_of(request(&[("x", "y"); 3000])).await, Outcome::Answered);

    let world = World::new();
    world.serve(world.server());
    let large =
        ::http::Request::get(url("/")).header("cookie", "x".repeat(70_000)).body(()).unwrap();
    match world.client().send(large).await {
        Ok(response) => assert_eq!(response.status(), 431),
        Err(error) => assert!(matches!(error, Error::TooLarge { limit: 65_536, .. }), "{error}"),
    }
    assert!(world.runs.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_body_must_have_its_content_length() {
    let with_length = |length| [request(&[("content-length", length)]), frame(0, b"abc")].concat();
    assert_eq!(server_makes_of(with_length("3")).await, Outcome::Read("abc".into()));
    assert_eq!(server_makes_of(with_length("4")).await, Outcome::BodyFailed);
    assert_eq!(server_makes_of(with_length("2")).await, Outcome::BodyFailed);
}

#[tokio::test(start_paused = true)]
async fn malformed_fields_never_reach_the_application() {
    let cases = [
        request(&[(":path", "/other")]),
        request(&[(":status", "200")]),
        request(&[("a", "b"), (":protocol", "x")]),
        request(&[("transfer-encoding", "chunked")]),
        request(&[("te", "gzip")]),
        request(&[("content-length", "1"), ("content-length", "2")]),
        request(&[("content-length", "+1")]),
        request(&[("Upper", "case")]),
        request(&[("split", "a\r\nb: c")]),
        headers(&[(":method", "GET"), (":authority", HOST)]),
    ];
    for (number, stream) in cases.into_iter().enumerate() {
        assert_eq!(server_makes_of(stream).await, Outcome::Reset(MESSAGE_ERROR), "case {number}");
    }
    assert_eq!(
        server_makes_of([request(&[]), headers(&[(":path", "/")])].concat()).await,
        Outcome::BodyFailed
    );
    // `h3` forgives this Huffman padding, so it must not be a way round the checks.
    let smuggled =
        frame(1, &[&request(&[("transfer-encoding", "chunked")])[5..], b"\x21x\x81\xff"].concat());
    assert_eq!(server_makes_of(smuggled).await, Outcome::Closed(0x200));
    assert_eq!(server_makes_of(frame(0, b"data first")).await, Outcome::Closed(FRAME_UNEXPECTED));
    assert_eq!(
        server_makes_of([request(&[]), frame(4, b"")].concat()).await,
        Outcome::Closed(FRAME_UNEXPECTED)
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_control_stream_closes_the_connection() {
    let settings = frame(4, b"");
    let cases = [
        (frame(0x21, b""), Some(MISSING_SETTINGS)),
        (frame(4, b"\x06"), Some(FRAME_ERROR)),
        (frame(4, &[0; 5000]), Some(EXCESSIVE_LOAD)),
        ([&settings[..], &frame(7, b"")].concat(), Some(FRAME_ERROR)),
        ([&settings[..], &frame(7, b"\x00\x00")].concat(), Some(FRAME_ERROR)),
        ([&settings[..], &frame(0, b"x")].concat(), Some(FRAME_UNEXPECTED)),
        ([&settings[..], &frame(0x21, &[0; 5000]), &frame(0xd, b"\x08")].concat(), None),
    ];
    for (number, (frames, expected)) in cases.into_iter().enumerate() {
        let world = World::new();
        world.serve(world.server());
        let connection = world.connect(world.client_config()).await.unwrap();
        let mut control = connection.open_uni().await.unwrap();
        control.write_chunk([&[0], &frames[..]].concat()).await.unwrap();
        let code = match connection.closed().await {
            ConnectionError::ApplicationClosed { code, .. } => Some(code),
            _ => None,
        };
        assert_eq!(code, expected, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn goaway_names_the_first_request_that_was_not_taken() {
    let world = World::new();
    let server = http3::serve(world.listen(world.server()), world.application(Router::new()));
    tokio::spawn(server.with_graceful_shutdown(sleep(Duration::from_secs(1))).into_future());
    let connection = world.connect(world.client_config()).await.unwrap();
    for _ in 0..2 {
        ask(&connection, request(&[])).await.unwrap();
    }
    let (mut control, mut bytes) =
        (connection.accept_uni().await.unwrap().assume_replay_safe(), Vec::new());
    while let Ok(Some(piece)) = control.read_chunk().await {
        bytes.extend(piece);
    }
    assert!(bytes.ends_with(b"\x07\x01\x08"), "{bytes:x?}");
    assert!(matches!(
        connection.closed().await,
        ConnectionError::ApplicationClosed { code: 0x100, .. }
    ));
}

async fn client_makes_of(stream: Vec<u8>) -> Result<Bytes, Error> {
    let world = World::new();
    let server = world.listen(world.server());
    tokio::spawn(async move {
        let connection = server.accept().await.unwrap();
        let (mut send, _receive) = connection.accept_bi().await.unwrap().assume_replay_safe();
        send.write_chunk(stream).await.and(send.finish()).unwrap();
        connection.closed().await;
    });
    world.client().get(url("/")).await?.bytes().await
}

#[tokio::test(start_paused = true)]
async fn the_client_is_guarded_too() {
    let (interim, ok) = (headers(&[(":status", "103")]), headers(&[(":status", "200")]));
    let good = [&interim[..], &ok, &frame(0, b""), &frame(0, b"abc")].concat();
    assert_eq!(client_makes_of(good.clone()).await.unwrap(), "abc");

    let short =
        [headers(&[(":status", "200"), ("content-length", "5")]), frame(0, b"abc")].concat();
    assert!(matches!(client_makes_of(short).await, Err(Error::Incomplete(2))));
    for bad in [
        good[..good.len() - 3].to_vec(),
        interim.repeat(100),
        headers(&[(":status", "200"), (":status", "404")]),
        vec![],
    ] {
        let outcome = client_makes_of(bad).await;
        assert!(matches!(outcome, Err(Error::PeerMisbehaved(_))), "{outcome:?}");
    }
}
