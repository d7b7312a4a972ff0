//! Streams and datagrams on raw QUIC.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

async fn pair(world: &World, limits: Limits) -> (Connection, Connection) {
    let server = world.listen(world.server().alpn(["x"]).limits(limits.clone()));
    let client =
        world.connect(world.client_config().alpn(["y", "x"]).limits(limits)).await.unwrap();
    assert_eq!(client.handshake().unwrap().alpn, b"x");
    (client, server.accept().await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn many_streams_arrive_whole_over_a_bad_link() {
    let world = World::new();
    world.network.set_path(Path::with_round_trip(RTT).each_way(|link| {
        (link.loss, link.duplication, link.corruption, link.reordering) =
            (0.05, 0.05, 0.02, (0.2, RTT));
    }));
    let seen = echo(
        world.listen(world.server().limits(limits(|limits| limits.bidirectional_streams = 7))),
    );
    let connection = world.connect(world.client_config()).await.unwrap();
    let sizes = (0..150).map(|index| index * index * 3);
    for (size, answer) in
        sizes.clone().zip(join_all(sizes.map(|size| ask(&connection, pattern(size)))).await)
    {
        assert!(answer.unwrap() == pattern(size), "{size} bytes");
    }
    assert_eq!(seen.take().len(), 150);
    assert!(connection.stats().packets_lost > 0);
}

#[tokio::test(start_paused = true)]
async fn either_side_opens_streams_and_they_work_as_tokio_io() {
    let world = World::new();
    let (client, server) = pair(&world, Limits::default()).await;
    for (from, to) in [(&client, &server), (&server, &client)] {
        let mut send = from.open_uni().await.unwrap();
        let write = async { send.write_all(&pattern(300_000)).await.and(send.shutdown().await) };
        let mut received = Vec::new();
        let read = async {
            AsyncReadExt::read_to_end(
                &mut to.accept_uni().await.unwrap().confirmed().await.unwrap(),
                &mut received,
            )
            .await
        };
        let (written, read) = tokio::join!(write, read);
        assert_eq!((written.is_ok(), read.unwrap()), (true, 300_000));
        assert!(received == pattern(300_000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_is_held_to_the_readers_pace() {
    let world = World::new();
    let (client, _server) = pair(&world, limits(|limits| limits.stream_window = 100_000)).await;
    let (mut send, mut written) = (client.open_uni().await.unwrap(), 0);
    while tokio::time::timeout(Duration::from_secs(5), send.write_chunk(vec![0; 1000]))
        .await
        .is_ok()
    {
        written += 1000;
    }
    assert_eq!(written, 100_000 + 66_000, "the window and the backlog");
}

#[tokio::test(start_paused = true)]
async fn a_small_stream_is_not_stuck_behind_a_large_one() {
    let world = World::new();
    world.network.set_path(
        Path::with_round_trip(RTT).each_way(|link| link.bottleneck = Some((10_000_000, 50))),
    );
    echo(world.listen(world.server()));
    let connection = world.connect(world.client_config()).await.unwrap();
    let small = async {
        sleep(10 * RTT).await;
        ask(&connection, "small").await.unwrap();
    };
    tokio::select! {
        _ = ask(&connection, vec![0; 3_000_000]) => panic!("the large one finished first"),
        () = small => (),
    }
}

#[tokio::test(start_paused = true)]
async fn resets_and_stops_reach_the_peer_and_a_dropped_stream_never_looks_whole() {
    let world = World::new();
    let (client, server) = pair(&world, Limits::default()).await;
    for code in [Some(7), None] {
        let (mut send, receive) = client.open_bi().await.unwrap();
        send.write_chunk("a part").await.unwrap();
        let (mut reply, mut request) = server.accept_bi().await.unwrap().assume_replay_safe();
        if let Some(code) = code {
            send.reset(code);
            let mut receive = receive;
            receive.stop(code);
        } else {
            drop((send, receive));
        }
        let code = code.unwrap_or(0);
        assert!(
            matches!(request.read_to_end(99).await, Err(StreamError::Reset(seen)) if seen == code)
        );
        assert!(matches!(reply.stopped().await, StreamError::Stopped(seen) if seen == code));
        assert!(matches!(reply.write_chunk("late").await, Err(StreamError::Stopped(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn stream_credit_comes_back_however_a_stream_ends() {
    let world = World::new();
    let (client, server) = pair(&world, limits(|limits| limits.bidirectional_streams = 1)).await;
    // Each bit picks one behaviour, and the pause varies which side acts first.
    for behaviours in 0..128u32 {
        let has = |bit: u32| behaviours >> bit & 1 == 1;
        let act = async |(mut send, mut receive): (SendStream, RecvStream), first_bit: u32| {
            let _ = send.write_chunk("x").await;
            sleep(if has(first_bit) { 3 * RTT } else { Duration::from_millis(1) }).await;
            if has(first_bit + 1) {
                let _ = send.finish();
            }
            drop(send);
            if has(first_bit + 2) {
                let _ = receive.read_to_end(9).await;
            }
            sleep(if has(6) { 2 * RTT } else { Duration::ZERO }).await;
        };
        let both = async {
            tokio::join!(async { act(client.open_bi().await.unwrap(), 0).await }, async {
                act(server.accept_bi().await.unwrap().assume_replay_safe(), 3).await
            })
        };
        assert!(
            tokio::time::timeout(Duration::from_secs(5), both).await.is_ok(),
            "stuck at {behaviours:07b}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_connection_first_delivers_what_was_finished() {
    let world = World::new();
    let (client, server) = pair(&world, Limits::default()).await;
    world.network.set_path(Path::with_round_trip(RTT).each_way(|link| link.drops = vec![3, 40]));
    let mut send = client.open_uni().await.unwrap();
    send.write_chunk(pattern(50_000)).await.and(send.finish()).unwrap();
    drop((send, client));
    assert!(matches!(server.closed().await, ConnectionError::ApplicationClosed { code: 0, .. }));
    let mut receive = server.accept_uni().await.unwrap().assume_replay_safe();
    assert!(receive.read_to_end(50_000).await.unwrap() == pattern(50_000));
}

#[tokio::test(start_paused = true)]
async fn datagrams_go_both_ways_and_an_oversized_one_is_told_the_limit() {
    let world = World::new();
    echo(world.listen(world.server()));
    let connection = world.connect(world.client_config()).await.unwrap();
    let limit = connection.max_datagram_size().unwrap();
    for size in [0, 1, limit] {
        connection.send_datagram(pattern(size)).await.unwrap();
        assert_eq!(
            connection.recv_datagram().await.unwrap().confirmed().await.unwrap(),
            pattern(size)
        );
    }
    assert!(
        matches!(connection.send_datagram(pattern(limit + 1)).await, Err(DatagramError::TooLarge(told)) if told == limit)
    );

    let (client, _server) = pair(&world, limits(|limits| limits.datagram_queue = 0)).await;
    assert!(matches!(client.send_datagram("x").await, Err(DatagramError::Unsupported)));
}

#[tokio::test(start_paused = true)]
async fn an_early_datagram_is_typed_as_such_and_survives_retry() {
    for (retry, round_trips) in [(Retry::UnderLoad, 1.0), (Retry::Always, 2.0)] {
        let world = World::new();
        let seen = echo(world.listen(world.server().retry(retry)));
        leave(world.connect(world.client_config()).await.unwrap()).await;
        let start = Instant::now();
        let connection =
            world.connect(world.client_config()).early().await.unwrap().assume_replay_safe();
        connection.send_datagram("reading").await.unwrap();
        assert_eq!(connection.recv_datagram().await.unwrap().assume_replay_safe(), "reading");
        assert_eq!(round_trips_since(start), round_trips);
        assert!(connection.lost_early_datagrams().await.unwrap().is_empty());
        leave(connection).await;
        assert_eq!(seen.take(), [(b"reading".to_vec(), true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_learns_which_early_datagrams_were_refused() {
    let world = World::new();
    let seen =
        echo(world.listen(world.server().replay_store(crate::replay::Faulty::new(500, false))));
    leave(world.connect(world.client_config()).await.unwrap()).await;
    let connection =
        world.connect(world.client_config()).early().await.unwrap().assume_replay_safe();
    connection.send_datagram("one").await.and(connection.send_datagram("two").await).unwrap();
    assert_eq!(connection.lost_early_datagrams().await.unwrap(), ["one", "two"]);
    connection.send_datagram("three").await.unwrap();
    leave(connection).await;
    assert_eq!(seen.take(), [(b"three".to_vec(), false)]);
}

#[tokio::test(start_paused = true)]
async fn if_the_alpn_changed_early_streams_fail_and_nothing_is_sent_again() {
    let world = World::new();
    let client = || world.client_config().alpn(["old", "new"]);
    echo(world.listen(world.same_server().alpn(["old"])));
    leave(world.connect(client()).await.unwrap()).await;
    let seen = echo(world.listen(world.same_server().alpn(["new"])));

    let connection = world.connect(client()).early().await.unwrap().assume_replay_safe();
    assert!(matches!(
        ask(&connection, "for the old protocol").await,
        Err(StreamError::AlpnChanged)
    ));
    assert_eq!(connection.handshake().unwrap().alpn, b"new");
    assert_eq!(ask(&connection, "for the new").await.unwrap(), b"for the new");
    assert_eq!(seen.take(), [(b"for the new".to_vec(), false)]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_with_data_still_queued_never_comes_with_a_fin() {
    for lost in 0..40 {
        let world = World::new();
        let (client, server) = pair(&world, Limits::default()).await;
        sleep(4 * RTT).await;
        let mut path = Path::with_round_trip(RTT);
        path.to_server.drops = vec![lost];
        world.network.set_path(path);
        let cut_off = async |_| {
            let mut send = client.open_uni().await.unwrap();
            send.write_chunk(vec![0; 60_000]).await.unwrap();
            sleep(RTT + Duration::from_millis(1)).await;
        };
        let read = async |_| {
            server.accept_uni().await.unwrap().assume_replay_safe().read_to_end(60_000).await
        };
        let (_, outcomes) = tokio::join!(join_all((0..2).map(cut_off)), join_all((0..2).map(read)));
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Err(StreamError::Reset(0)))),
            "datagram {lost}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_after_the_fin_and_a_stop_before_the_accept_are_both_seen() {
    let world = World::new();
    let (client, server) = pair(&world, Limits::default()).await;
    let (mut send, mut receive) = client.open_bi().await.unwrap();
    send.write_chunk("request").await.and(send.finish()).unwrap();
    receive.stop(5);
    sleep(4 * RTT).await;
    let (reply, _request) = server.accept_bi().await.unwrap().assume_replay_safe();
    assert!(matches!(reply.stopped().await, StreamError::Stopped(5)));

    // The FIN arrives and the data before it does not. Then the sender gives up.
    let mut send = client.open_uni().await.unwrap();
    world.network.set_path(Path::with_round_trip(RTT).each_way(|link| link.drops = vec![0]));
    send.write_chunk(vec![0; 2000]).await.and(send.finish()).unwrap();
    sleep(Duration::from_millis(1)).await;
    send.reset(6);
    let mut receive = server.accept_uni().await.unwrap().assume_replay_safe();
    assert!(matches!(receive.read_to_end(2000).await, Err(StreamError::Reset(6))));
}
