//! What an HTTP/3 peer can make the other side hold or do, where that takes minutes or exact counts
//! to see. h3-demo/tests/test_abuse_*.py has the rest.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::repeat_with;
use tokio::time::timeout;

use crate::harness::*;

const MINUTE: Duration = Duration::from_secs(60);

const CLOSED_CRITICAL_STREAM: u64 = 0x104;
const EXCESSIVE_LOAD: u64 = 0x107;
const ID_ERROR: u64 = 0x108;
const ENCODER_STREAM_ERROR: u64 = 0x201;

/// Makes `rounds` of 100 requests that are never answered, and cancels each round. Returns the
/// number of connections that this took.
async fn cancel(rounds: usize, pause: Duration, streams: u64) -> usize {
    let (world, running) = (World::new(), Arc::new(()));
    let counter = Arc::downgrade(&running);
    let hang = get(async move || {
        let _running = counter.upgrade();
        pending::<()>().await;
    });
    let config = world.server().limits(limits(|limits| limits.bidirectional_streams = streams));
    world.serve_router(config, Router::new().route("/hang", hang));
    let client = world.client();
    for _ in 0..rounds {
        let requests = join_all((0..100).map(|_| client.get(url("/hang"))));
        assert!(timeout(20 * RTT, requests).await.is_err());
        assert_eq!(Arc::strong_count(&running) - 1, 100, "each has run, and none from before");
        sleep(pause).await;
        assert_eq!(Arc::strong_count(&running) - 1, 0);
    }
    assert_eq!(client.get(url("/bytes/3")).await.unwrap().bytes().await.unwrap(), pattern(3));
    world.hellos.take().len()
}

#[tokio::test(start_paused = true)]
async fn a_thousand_cancellations_in_a_minute_cost_an_honest_client_only_a_handshake() {
    assert_eq!(cancel(9, 4 * RTT, 100).await, 1, "control");
    assert_eq!(cancel(10, 4 * RTT, 100).await, 2);
    assert_eq!(cancel(25, 4 * RTT, 100).await, 3);
}

#[tokio::test(start_paused = true)]
async fn cancellations_are_forgotten_and_more_streams_allow_more() {
    assert_eq!(cancel(25, MINUTE / 8, 100).await, 1);
    assert_eq!(cancel(25, 4 * RTT, 300).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_unread_responses_hold_one_window_and_a_backlog_each_for_two_minutes_at_most() {
    const PIECE: usize = 1 << 10;
    const WINDOW: usize = 100 << 10;
    let (world, pulled, alive) = (World::new(), Arc::new(AtomicUsize::new(0)), Arc::new(()));
    let (counter, witness) = (pulled.clone(), Arc::downgrade(&alive));
    let endless = get(async move || {
        let alive = witness.upgrade();
        Body::from_stream(repeat_with(move || {
            let _until_the_body_goes = &alive;
            counter.fetch_add(PIECE, Ordering::Relaxed);
            Ok::<_, Infallible>(Bytes::from_static(&[0; PIECE]))
        }))
    });
    let config = world.server();
    world.serve_router(config, Router::new().route("/endless", endless));
    let small_window = limits(|limits| limits.connection_window = WINDOW as u64);
    let connection = world.connect(world.client_config().limits(small_window)).await.unwrap();
    let mut unread = Vec::new();
    for _ in 0..100 {
        let (mut send, receive) = connection.open_bi().await.unwrap();
        let request = b"\x01\x16\0\0\xd1\xd7\x50\x06a.test\x51\x08/endless";
        send.write_chunk(&request[..]).await.and(send.finish()).unwrap();
        unread.push(receive);
    }

    sleep(MINUTE - RTT).await;
    let backlogs = 100 * (64 << 10);
    let held = pulled.load(Ordering::Relaxed);
    assert!((backlogs..=WINDOW + backlogs + 100 * 2 * PIECE).contains(&held), "{held}");
    assert_eq!(Arc::strong_count(&alive) - 1, 100);
    assert_eq!(world.fetch_small().await.body, pattern(1000));

    sleep(MINUTE + 20 * RTT).await;
    assert_eq!(Arc::strong_count(&alive) - 1, 0);
    // The first resets give the client's window back to the streams that are left.
    assert!(pulled.load(Ordering::Relaxed) <= held + WINDOW);
}

/// The code with which a client closes, if it does, when its server opens this stream.
async fn client_makes_of(stream: Vec<u8>, is_finished: bool) -> Option<u64> {
    let world = World::new();
    let (server, client) = (world.listen(world.server()), world.client());
    let serve = async {
        let connection = server.accept().await.unwrap();
        let mut send = connection.open_uni().await.unwrap();
        send.write_chunk(stream).await.unwrap();
        if is_finished {
            send.finish().unwrap();
        }
        connection.closed().await
    };
    match timeout(MINUTE, async { tokio::join!(serve, client.get(url("/"))).0 }).await.ok()? {
        ConnectionError::ApplicationClosed { code, .. } => Some(code),
        other => panic!("{other}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_is_guarded_against_its_server_too() {
    let reserved_frames = |count| [&b"\0\x04\0"[..], &b"\x21\0".repeat(count)].concat();
    assert_eq!(client_makes_of(reserved_frames(10_000), false).await, None, "control");
    assert_eq!(client_makes_of(reserved_frames(10_100), false).await, Some(EXCESSIVE_LOAD));
    assert_eq!(client_makes_of(b"\0\x04\0\x03\x01\0".into(), false).await, Some(ID_ERROR));
    assert_eq!(client_makes_of(b"\x02\x20".into(), false).await, None, "control");
    assert_eq!(client_makes_of(b"\x02\x21".into(), false).await, Some(ENCODER_STREAM_ERROR));
    assert_eq!(client_makes_of(b"\x02\x20".into(), true).await, Some(CLOSED_CRITICAL_STREAM));
}
