//! Clients that take a server's capacity and do nothing with it.

use std::future::IntoFuture;
use std::net::SocketAddr;

use crate::harness::*;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn abandoned_handshakes_make_room_for_a_client_that_validates_its_address() {
    let world = World::new();
    let config = world.server().limits(limits(|limits| limits.handshakes = 1)).build().unwrap();
    echo(Endpoint::server_on(config.clone(), world.network.server_socket()).unwrap());
    let connect = || world.connect(world.client_config().tickets(TicketCache::in_memory()));
    world.network.start_capture();
    leave(connect().await.unwrap()).await;
    let hello = world.network.captured().remove(0).payload;
    let forge = |port| world.network.inject(SocketAddr::from(([192, 0, 2, 99], port)), &hello);

    forge(1);
    sleep(RTT).await;
    assert!(matches!(connect().await, Err(ConnectionError::Refused)), "it is too young to go");
    sleep(Duration::from_secs(1)).await;
    forge(2);
    sleep(RTT).await;
    assert_eq!(config.quic_load().evicted, 0, "a forged address evicts nobody");

    let honest = connect().await.unwrap();
    assert_eq!(ask(&honest, "hello").await.unwrap(), b"hello");
    let Load { connections, handshakes, evicted, .. } = config.quic_load();
    assert_eq!((connections, handshakes, evicted), (1, 0, 1));
}

/// Runs `test` against the default limits, and as a control without their timeouts.
async fn with_and_without_timeouts(test: impl AsyncFn(&World) -> bool) {
    let long_timeouts = limits(|limits| {
        (limits.head_timeout, limits.write_timeout, limits.unused_timeout) = (None, None, None)
    });
    for (limits, is_cut) in [(Limits::default(), true), (long_timeouts, false)] {
        let world = World::new();
        world.serve(world.server().limits(limits));
        assert_eq!(test(&world).await, is_cut);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_head_never_ends_is_reset() {
    with_and_without_timeouts(async |world| {
        let connection = world.connect(world.client_config()).await.unwrap();
        let (mut send, mut receive) = connection.open_bi().await.unwrap();
        send.write_chunk(&b"\x01\x20\0\0"[..]).await.unwrap();
        let answer = tokio::time::timeout(MINUTE, receive.read_chunk()).await;
        matches!(answer, Ok(Err(StreamError::Reset(_))))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_not_read_is_reset() {
    with_and_without_timeouts(async |world| {
        let response = world.client().get(url("/bytes/3000000")).await.unwrap();
        sleep(3 * MINUTE).await;
        matches!(response.bytes().await, Err(http3::Error::Abandoned(_)))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_is_kept_alive_and_not_used_is_closed() {
    with_and_without_timeouts(async |world| {
        let connection = world.connect(world.client_config()).await.unwrap();
        // A client pings while it has a stream open. The server never hears of this one.
        let _streams = connection.open_bi().await.unwrap();
        tokio::time::timeout(6 * MINUTE, connection.closed()).await.is_ok()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_vanished_while_idle_does_not_hold_up_a_shutdown() {
    let world = World::new();
    let server = http3::serve(world.listen(world.server()), world.application(axum::Router::new()));
    let server = server.with_graceful_shutdown(sleep(Duration::from_secs(1)));
    let (server, client) = (tokio::spawn(server.into_future()), world.client());
    client.get(url("/bytes/10")).await.unwrap().bytes().await.unwrap();
    sleep(4 * RTT).await;
    world.lose(Direction::ToServer, 0..1000);
    sleep(Duration::from_secs(2)).await;
    assert!(server.is_finished());
}
