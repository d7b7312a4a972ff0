//! Round trips to the last byte of a resumed connection, when things go wrong.

use axum::Router;
use axum::routing::get;

use crate::harness::*;
use crate::packets::*;

const DIRECTIONS: [Direction; 2] = [Direction::ToServer, Direction::ToClient];

async fn returning() -> World {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    world
}

#[tokio::test(start_paused = true)]
async fn ten_kilobytes_take_one_round_trip_on_every_resumption() {
    let world = returning().await;
    for _ in 0..5 {
        let fetched = world.fetch("/bytes/10000").await;
        assert_eq!((fetched.first_flight().len(), fetched.round_trips), (1, 1.0));
        assert_eq!(fetched.body, pattern(10_000));
    }
}

#[tokio::test(start_paused = true)]
async fn any_one_lost_datagram_costs_at_most_two_more_round_trips() {
    // With 0 hops the hello is hybrid, and takes two datagrams.
    for hops in [32, 0] {
        for direction in DIRECTIONS {
            let mut times = Vec::new();
            loop {
                let world = World::new();
                world.serve(world.server().compact_hops(hops));
                world.get_tickets().await;
                world.lose(direction, [times.len() as u64]);
                let fetched = world.fetch_small().await;
                if !fetched.lost_any() {
                    break;
                }
                assert_eq!(fetched.handshake.early_data, EarlyData::Accepted);
                assert_eq!((fetched.body, world.runs.take().len()), (pattern(1000), 1));
                times.push(fetched.round_trips);
            }
            println!("{hops} hops, {direction:?}: {times:?}");
            assert!(times.len() >= 3 && times.iter().all(|time| *time <= 3.0), "{times:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn refused_early_data_costs_one_more_round_trip() {
    let world = World::new();
    world.serve(world.same_server());
    world.get_tickets().await;
    world.serve(world.same_server().early_data(false));
    let Fetched { handshake, round_trips, .. } = world.fetch_small().await;
    assert_eq!(
        (handshake.kind, handshake.early_data),
        (HandshakeKind::Resumed, EarlyData::Refused)
    );
    assert_eq!((round_trips, world.runs.take()), (2.0, vec!["GET /bytes/1000".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_lost_its_key_costs_two_more_round_trips() {
    let world = returning().await;
    world.serve(world.server());
    let Fetched { handshake, round_trips, .. } = world.fetch_small().await;
    assert!(handshake.hello_retry_request && !handshake.reconnected);
    assert_eq!((round_trips, world.runs.take()), (3.0, vec!["GET /bytes/1000".into()]));
}

#[tokio::test(start_paused = true)]
async fn ten_kilobytes_of_refused_early_data_wait_for_no_probe_timeout() {
    for lose_one in [false, true] {
        let (world, logs) = (World::new(), Qlogs::new());
        echo(world.listen(world.same_server()));
        leave(world.connect(world.client_config()).await.unwrap()).await;
        let seen = echo(world.listen(world.same_server().early_data(false).logs(logs.logs())));
        // The control: a lost first datagram does show as a timeout.
        world.lose(Direction::ToServer, lose_one.then_some(0));

        let start = Instant::now();
        let connecting = world.connect(world.client_config().logs(logs.logs()));
        let connection = connecting.early().await.unwrap().assume_replay_safe();
        assert_eq!(ask(&connection, pattern(10_000)).await.unwrap(), pattern(10_000));
        let handshake = connection.handshake().unwrap();
        assert_eq!((handshake.early_data, handshake.early_bytes), (EarlyData::Refused, 10_000));
        assert_eq!(seen.take(), [(pattern(10_000), false)]);
        assert_eq!(logs.probe_timeouts() > 0, lose_one);
        assert_eq!(round_trips_since(start), if lose_one { 5.0 } else { 2.0 });
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_probe_leaves_after_twice_the_remembered_round_trip_and_holds_the_request() {
    let fresh = World::new();
    fresh.serve(fresh.server());
    for (world, wait) in [(returning().await, 80), (fresh, 200)] {
        world.lose(Direction::ToServer, 0..if wait == 80 { 1 } else { 2 });
        let fetched = world.fetch_small().await;
        let probe = fetched.captured.iter().find(|datagram| datagram.arrives.is_some()).unwrap();
        assert_eq!((probe.sent - fetched.captured[0].sent).as_millis(), wait);
        assert_eq!(kinds(probe), kinds(&fetched.captured[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_repeats_its_whole_flight_on_its_own_timer_from_the_token() {
    let world = returning().await;
    let mut path = Path::with_round_trip(RTT);
    // The client's probe is lost too.
    (path.to_client.drops, path.to_server.drops) = (vec![0, 1], vec![1]);
    world.network.set_path(path);
    let fetched = world.fetch_small().await;
    assert_eq!((fetched.round_trips, fetched.body), (3.0, pattern(1000)));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_sees_the_hello_again_resends_at_once() {
    let world = returning().await;
    // From another address the token is void, so the server's own timer is a second away.
    let socket = world.network.socket(([203, 0, 113, 5], 5).into());
    let client = world.client_builder().endpoint(Endpoint::client_on(socket)).build().unwrap();
    world.lose(Direction::ToClient, [0, 1]);
    assert_eq!(world.fetch_with(&client, get_request("/bytes/1000")).await.round_trips, 3.0);
}

#[tokio::test(start_paused = true)]
async fn a_remembered_round_trip_is_safe_on_a_path_that_has_changed() {
    for (before, after) in [(2, 600), (600, 2)] {
        let world = World::new();
        world.serve(world.server());
        world.network.set_path(Path::with_round_trip(Duration::from_millis(before)));
        world.get_tickets().await;
        sleep(Duration::from_secs(1)).await;
        let round_trip = Duration::from_millis(after);
        world.network.set_path(Path::with_round_trip(round_trip));

        let fetched = world.fetch_small().await;
        assert_eq!(fetched.round_trips, (2.0 * round_trip.div_duration_f64(RTT)).round() / 2.0);
        assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
        // The floor and the backoff: one probe at 20 ms, and two each at 60, 140 and 300 ms.
        let hellos = packets(&fetched.captured, Direction::ToServer, Kind::ZeroRtt).len();
        assert_eq!(hellos, if after == 600 { 8 } else { 1 });
        sleep(Duration::from_secs(2)).await;
        let next = world.fetch_small().await;
        assert_eq!(packets(&next.captured, Direction::ToServer, Kind::ZeroRtt).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn packets_that_overtake_their_keys_are_held() {
    let world = returning().await;
    world.lose(Direction::ToClient, [0]);
    let late = tokio::spawn({
        let network = world.network.clone();
        async move {
            sleep(RTT / 2 + Duration::from_millis(2)).await;
            // Nothing else that the server sends gets through.
            let mut path = Path::with_round_trip(RTT);
            path.to_client.drops = (1..20).collect();
            network.set_path(path);
            let first = network.captured().into_iter().find(|sent| sent.arrives.is_none()).unwrap();
            network.inject_to_client(first.client, &first.payload);
        }
    });
    assert_eq!(world.fetch("/bytes/9000").await.round_trips, 1.0);
    late.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_tickets_ciphertext_follows_the_response_even_if_that_is_slow_to_start() {
    let slow = async || {
        sleep(Duration::from_millis(15)).await;
        pattern(9000)
    };
    let world = World::new();
    world.serve_router(world.server().compact_hops(0), Router::new().route("/slow", get(slow)));
    // On 1 Mbit/s a ticket takes 10 ms. The initial window has room for the response or for both
    // tickets and part of it.
    let path = Path::with_round_trip(RTT).each_way(|link| link.bottleneck = Some((1_000_000, 100)));
    for (kind, tickets) in [(HandshakeKind::Full, 2), (HandshakeKind::Resumed, 1)] {
        world.network.set_path(path.clone());
        world.network.start_capture();
        let client = world.client();
        let response = client.get(url("/slow")).await.unwrap();
        let connection = response.connection().clone();
        assert_eq!(response.handshake().kind, kind);
        assert_eq!(response.bytes().await.unwrap(), pattern(9000));
        // A key and the handshake's decapsulation; then one more for each ticket.
        assert_eq!(connection.stats().kem_operations, 2);
        client.close().await;
        assert_eq!(connection.stats().kem_operations, 2 + tickets);
        sleep(4 * RTT).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_response_does_not_starve_the_tickets() {
    let world = World::new();
    world.serve(world.server());
    let path = Path::with_round_trip(RTT).each_way(|link| link.bottleneck = Some((1_000_000, 20)));
    world.network.set_path(path);
    let client = world.client();
    let response = client.get(url("/bytes/5000000")).await.unwrap();
    let connection = response.connection().clone();
    assert!(tokio::time::timeout(Duration::from_secs(8), response.bytes()).await.is_err());
    assert_eq!(connection.stats().kem_operations, 4);
}

#[tokio::test(start_paused = true)]
async fn a_spare_first_datagram_makes_its_loss_free_and_runs_nothing_twice() {
    for (spare, lost, round_trips) in
        [(true, None, 1.0), (true, Some(0), 1.0), (false, Some(0), 3.0)]
    {
        let world = returning().await;
        world.lose(Direction::ToServer, lost);
        let client = world.client_with(|client| client.spare_first_datagram(spare));
        let fetched = world.fetch_with(&client, get_request("/bytes/1000")).await;
        assert_eq!(fetched.round_trips, round_trips);
        assert_eq!(fetched.captured[0].payload == fetched.captured[1].payload, spare);
        assert_eq!((world.verdicts(), world.runs.take().len()), (vec![None], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_keys_is_not_taken_for_the_round_trip() {
    let world = returning().await;
    world.lose(Direction::ToClient, [0]);
    let client = world.client();
    let response = client.get(url("/bytes/5000")).await.unwrap();
    assert_eq!(response.connection().stats().rtt, RTT);
}
