//! Who gets more than three times what they sent (RFC 9000 §8).

use std::net::SocketAddr;

use crate::harness::*;

/// The host of [`Network::client_socket`], on a port that nobody listens to.
const HOME: ([u8; 4], u16) = ([198, 51, 100, 1], 9);
const ELSEWHERE: ([u8; 4], u16) = ([203, 0, 113, 9], 9);

/// The first flight of a request for a large response, which the server has not seen.
async fn unsent_flight(world: &World) -> Vec<Captured> {
    world.network.set_path(Path::with_round_trip(RTT).each_way(|link| link.loss = 1.0));
    world.network.start_capture();
    let client = world.client();
    let _ = tokio::time::timeout(RTT, client.get(url("/bytes/100000"))).await;
    client.close_now().await;
    world.network.set_path(Path::with_round_trip(RTT));
    world.network.captured()
}

/// Bytes to `address` for each byte from it, in the capture.
fn amplification(world: &World, address: SocketAddr) -> f64 {
    let bytes = |direction| -> usize {
        let captured = world.network.captured().into_iter();
        let theirs = captured.filter(|sent| sent.client == address && sent.direction == direction);
        theirs.map(|sent| sent.payload.len()).sum()
    };
    bytes(Direction::ToClient) as f64 / bytes(Direction::ToServer) as f64
}

async fn send_from(world: &World, address: impl Into<SocketAddr>, flight: &[Captured]) -> f64 {
    let address = address.into();
    world.network.start_capture();
    for datagram in flight.iter().rev() {
        world.network.inject(address, &datagram.payload);
        sleep(Duration::from_millis(2)).await;
    }
    sleep(Duration::from_secs(60)).await;
    amplification(world, address)
}

#[tokio::test(start_paused = true)]
async fn a_token_lifts_the_limit_at_its_own_address_and_at_no_other() {
    for hops in [32, 0] {
        for address in [HOME, ELSEWHERE] {
            let world = World::new();
            world.serve(world.server().compact_hops(hops));
            world.get_tickets().await;
            let factor = send_from(&world, address, &unsent_flight(&world).await).await;
            assert_eq!(world.runs.take(), ["GET /bytes/100000 early"]);
            assert!(factor >= 2.0 && (factor > 3.0) == (address == HOME), "{factor}");
        }
    }
}

/// A server that has a long flight to send, and repeats it, with or without early data.
fn verbose_world() -> World {
    let request = Certificates::request([HOST]).algorithm(Algorithm::MlDsa65);
    World::with_certificates(request.issue().unwrap())
}

/// Leaves the client with tokens, and with no ticket that it will offer.
async fn flight_with_only_a_token(world: &World) -> Vec<Captured> {
    let client = world.client_with(|client| client.policy(Policy::Off));
    world.network.set_path(Path::with_round_trip(RTT).each_way(|link| link.loss = 1.0));
    world.network.start_capture();
    let _ = tokio::time::timeout(RTT, client.get(url("/"))).await;
    client.close_now().await;
    world.network.set_path(Path::with_round_trip(RTT));
    world.network.captured()
}

#[tokio::test(start_paused = true)]
async fn a_token_works_once() {
    let world = verbose_world();
    world.serve(world.server());
    world.get_tickets().await;
    let flight = flight_with_only_a_token(&world).await;
    assert!(send_from(&world, HOME, &flight).await > 3.0);
    assert!(send_from(&world, HOME, &flight).await <= 3.0);
}

#[tokio::test(start_paused = true)]
async fn a_token_lasts_a_day_and_outlives_a_restart_but_not_its_key() {
    for (hours, keeps_key, is_good) in [(23, true, true), (25, true, false), (0, false, false)] {
        let (world, keys) = (verbose_world(), TicketKeys::in_memory());
        world.serve(world.server().ticket_keys(keys.clone()));
        world.get_tickets().await;
        let flight = flight_with_only_a_token(&world).await;
        sleep(Duration::from_secs(hours * 3600)).await;
        world.serve(world.server().ticket_keys(if keeps_key {
            keys
        } else {
            TicketKeys::in_memory()
        }));
        let factor = send_from(&world, HOME, &flight).await;
        // A bad token is no error: the handshake goes on within the limit.
        assert!(factor > 2.0 && (factor > 3.0) == is_good, "{factor} after {hours} h");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_without_hqrt_gets_tokens_too() {
    let world = World::new();
    world.serve(world.server());
    let client = world.client_with(|client| client.policy(Policy::Off));
    world.fetch_with(&client, get_request("/bytes/1")).await;
    let fetched = world.fetch_with(&client, get_request("/bytes/9000")).await;
    assert_eq!((fetched.handshake.ticket_origin, fetched.round_trips), (Some(Origin::Pq), 1.0));
}

#[tokio::test(start_paused = true)]
async fn under_load_a_token_saves_the_retry() {
    for has_token in [true, false] {
        let world = World::new();
        world.serve(world.server().limits(limits(|limits| limits.handshakes = 4)));
        let unfinished = unsent_flight(&world).await;
        if has_token {
            world.get_tickets().await;
        }
        world.network.inject(ELSEWHERE.into(), &unfinished[0].payload);
        sleep(RTT).await;
        assert_eq!(world.fetch_small().await.handshake.retry, !has_token);
    }
}

#[tokio::test(start_paused = true)]
async fn tokens_and_the_round_trip_are_kept_in_the_tickets_file() {
    let (mut world, folder) = (World::new(), tempfile::tempdir().unwrap());
    world.serve(world.server());
    let mut times = Vec::new();
    for lost in [None, None, Some(0)] {
        world.tickets = TicketCache::in_file(folder.path().join("tickets"));
        world.lose(Direction::ToServer, lost);
        times.push(world.fetch("/bytes/10000").await.round_trips);
    }
    assert_eq!(times, [2.0, 1.0, 3.0]);
}

#[tokio::test(start_paused = true)]
async fn after_migration_the_limit_holds_until_the_new_address_answers() {
    for answers in [false, true] {
        let world = World::new();
        world.serve(world.server());
        world.get_tickets().await;
        let endpoint = Endpoint::client_on(world.network.socket(HOME.into()));
        let client = world.client_builder().endpoint(endpoint).build().unwrap();
        client.get(url("/bytes/1")).await.unwrap().bytes().await.unwrap();
        sleep(4 * RTT).await;

        let mut path = Path::with_round_trip(RTT);
        path.to_client.loss = if answers { 0.0 } else { 1.0 };
        world.network.set_path(path);
        world.network.translate(HOME.into(), ELSEWHERE.into());
        world.network.start_capture();
        let download = async { client.get(url("/bytes/300000")).await?.bytes().await };
        let result = tokio::time::timeout(Duration::from_secs(20), download).await;
        assert_eq!(result.is_ok_and(|body| body.is_ok()), answers);
        let factor = amplification(&world, ELSEWHERE.into());
        assert!(factor > 0.0 && (factor > 3.0) == answers, "{factor}");
    }
}
