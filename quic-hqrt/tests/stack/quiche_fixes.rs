//! What the quiche patches fix, seen from outside.

use crate::harness::*;
use crate::packets::*;

#[tokio::test(start_paused = true)]
async fn after_retry_the_client_hello_is_the_same_and_the_early_data_goes_again_at_once() {
    let world = World::new();
    world.serve(world.server().retry(Retry::Always));
    assert_eq!(world.get_tickets().await.round_trips, 3.0);
    let fetched = world.fetch_small().await;
    assert_eq!(kinds(&fetched.captured[1]), [Kind::Retry]);
    assert_eq!(client_hello(&fetched.captured[..1]), client_hello(&fetched.captured[2..3]));
    assert_ne!(fetched.captured[0].payload, fetched.captured[2].payload);
    assert_eq!(
        (fetched.handshake.retry, fetched.handshake.early_data, fetched.round_trips),
        (true, EarlyData::Accepted, 2.0)
    );
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
}

#[tokio::test(start_paused = true)]
async fn refused_early_data_beyond_the_new_limits_is_sent_again_within_them() {
    let world = World::new();
    let shrunk: [fn(&mut Limits); 3] = [
        |limits| limits.connection_window = 500,
        |limits| limits.stream_window = 100,
        |limits| limits.bidirectional_streams = 1,
    ];
    for shrink in shrunk {
        echo(world.listen(world.same_server()));
        leave(world.connect(world.client_config()).await.unwrap()).await;
        let seen = echo(world.listen(world.same_server().limits(limits(shrink))));
        world.forget();

        let connection =
            world.connect(world.client_config()).early().await.unwrap().assume_replay_safe();
        let answers = tokio::join!(
            ask(&connection, pattern(3000)),
            ask(&connection, pattern(2000)),
            ask(&connection, "")
        );
        assert_eq!(
            [answers.0.unwrap(), answers.1.unwrap(), answers.2.unwrap()],
            [pattern(3000), pattern(2000), vec![]]
        );
        assert_eq!(connection.handshake().unwrap().early_bytes, 5000);
        assert_eq!(world.verdicts(), [Some(EarlyDataReason::SettingsChanged)]);
        assert_eq!(seen.take().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sender_at_a_limit_says_so_once_and_then_is_quiet() {
    let tight: [fn(&mut Limits); 3] = [
        |limits| limits.connection_window = 500,
        |limits| limits.stream_window = 500,
        |limits| limits.unidirectional_streams = 0,
    ];
    for tighten in tight {
        let world = World::new();
        let _server = world.listen(world.server().limits(limits(tighten)));
        let client = world.connect(world.client_config()).await.unwrap();
        sleep(10 * RTT).await;
        world.network.start_capture();
        let write = async {
            let mut send = client.open_uni().await.unwrap();
            send.write_chunk(pattern(1_000_000)).await
        };
        assert!(tokio::time::timeout(10 * RTT, write).await.is_err());
        assert_eq!(packets(&world.network.captured(), Direction::ToServer, Kind::OneRtt).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fin_that_travels_alone_survives_the_loss_of_any_datagram() {
    for lost in 0..4 {
        let world = World::new();
        let server = world.listen(world.server());
        let client = world.connect(world.client_config()).await.unwrap();
        let accepted = server.accept().await.unwrap();
        sleep(4 * RTT).await;
        let mut path = Path::with_round_trip(RTT);
        path.to_server.drops = vec![lost];
        world.network.set_path(path);

        let mut send = client.open_uni().await.unwrap();
        send.write_chunk("data").await.unwrap();
        sleep(Duration::from_millis(5)).await;
        send.finish().unwrap();
        let mut receive = accepted.accept_uni().await.unwrap().assume_replay_safe();
        assert_eq!(receive.read_to_end(9).await.unwrap(), b"data", "datagram {lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_straight_after_the_handshake_reaches_the_server_with_its_code() {
    let world = World::new();
    let server = world.listen(world.server());
    let start = Instant::now();
    world.connect(world.client_config()).await.unwrap().close(7, b"");
    let accepted = tokio::time::timeout(10 * RTT, server.accept()).await.unwrap().unwrap();
    let reason = accepted.closed().await;
    assert!(matches!(reason, ConnectionError::ApplicationClosed { code: 7, .. }), "{reason}");
    assert_eq!(round_trips_since(start), 1.5);
}

#[tokio::test(start_paused = true)]
async fn a_datagram_ends_with_a_packet_and_a_servers_bare_acknowledgement_is_short() {
    let world = World::new();
    world.serve(world.server());
    // The server acknowledges the first half of the hello by itself.
    world.lose(Direction::ToServer, [1]);
    let (first, second) = (world.fetch_small().await, world.fetch_small().await);
    let answer = first.captured.iter().find(|sent| sent.direction == Direction::ToClient).unwrap();
    assert!(answer.payload.len() < 100, "{}", answer.payload.len());
    for sent in first.captured.iter().chain(&second.captured) {
        let packets = crate::packets::split(&sent.payload);
        assert_eq!(
            packets.iter().map(|packet| packet.bytes.len()).sum::<usize>(),
            sent.payload.len()
        );
        let is_clients_initial = sent.direction == Direction::ToServer
            && packets[0].kind == crate::packets::Kind::Initial;
        assert!(!is_clients_initial || sent.payload.len() == 1200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hello_gets_through_six_losses_within_four_probe_timeouts() {
    let (world, qlogs) = (World::new(), Qlogs::new());
    world.serve(world.server());
    world.lose(Direction::ToServer, 1..7);
    let client = world.client_with(|config| config.logs(qlogs.logs()));
    world.fetch_with(&client, get_request("/bytes/10")).await;
    assert_eq!(qlogs.probe_timeouts(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_gets_only_acknowledgements_backs_off() {
    let world = World::new();
    world.serve(world.server());
    let mut path = Path::with_round_trip(RTT);
    path.to_client.mtu = Some(200);
    // The server acknowledges the first half of the hello by itself.
    path.to_server.drops = vec![1];
    world.network.set_path(path);
    world.network.start_capture();
    assert!(world.connect(world.client_config()).await.is_err());
    let sent = packets(&world.network.captured(), Direction::ToServer, Kind::Initial).len();
    assert!((8..25).contains(&sent), "{sent}");
}

/// A first connection whose chain fills the window, and whose ServerHello is lost.
async fn fetch_without_a_server_hello(
    clients_losses: impl IntoIterator<Item = u64>,
    qlogs: &Qlogs,
) -> Fetched {
    let request = Certificates::request([HOST]).algorithm(Algorithm::MlDsa65);
    let world = World::with_certificates(request.issue().unwrap());
    world.serve(world.server().logs(qlogs.logs()));
    let mut path = Path::with_round_trip(RTT);
    (path.to_client.drops, path.to_server.drops) = (vec![0], Vec::from_iter(clients_losses));
    world.network.set_path(path);
    let client = world.client_with(|client| client.pad_first_flight(false));
    world.fetch_with(&client, get_request("/bytes/1000")).await
}

#[tokio::test(start_paused = true)]
async fn a_lost_server_hello_is_replaced_whole_though_the_window_is_full() {
    let fetched = fetch_without_a_server_hello([2, 4], &Qlogs::new()).await;
    let initials = packets(&fetched.captured, Direction::ToClient, Kind::Initial);
    let sizes: Vec<_> = initials.iter().map(|packet| packet.bytes.len()).collect();
    assert_eq!(sizes.iter().filter(|size| **size == 1200).count(), 2, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_late_first_sample_does_not_stay_in_the_round_trip() {
    let mut longest = 0.0;
    for end in 3..9 {
        let qlogs = Qlogs::new();
        fetch_without_a_server_hello(2..end, &qlogs).await;
        let metrics = qlogs.events("server", "quic:recovery_metrics_updated");
        let estimates: Vec<_> =
            metrics.iter().filter_map(|data| data["smoothed_rtt"].as_f64()).collect();
        longest = estimates.iter().copied().fold(longest, f64::max);
        assert!(*estimates.last().unwrap() < 45.0, "{end}: {estimates:?}");
    }
    // Beyond the first guess of 100 ms.
    assert!(longest > 150.0, "{longest}");
}

/// A probe queues the control streams again, and the first copies are then acknowledged.
#[tokio::test(start_paused = true)]
async fn a_repeat_that_is_no_longer_needed_does_not_hold_the_response_back() {
    for first in 0..3 {
        for second in first + 1..18 {
            let world = World::new();
            world.serve(world.server().compact_hops(0));
            world.get_tickets().await;
            world.lose(Direction::ToClient, [first, second]);
            let fetched = world.fetch("/bytes/100000").await;
            assert_eq!(fetched.body, pattern(100_000));
            assert!(
                fetched.round_trips < 20.0,
                "{} without {first} and {second}",
                fetched.round_trips
            );
        }
    }
}
