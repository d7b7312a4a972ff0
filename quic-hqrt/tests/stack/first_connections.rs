//! What a handshake costs in round trips and bytes when little or nothing is stored.

use crate::harness::*;

fn world_with(algorithm: Algorithm) -> World {
    let world = World::with_certificates(
        Certificates::request([HOST]).algorithm(algorithm).issue().unwrap(),
    );
    world.serve(world.server());
    world
}

#[tokio::test(start_paused = true)]
async fn a_lost_first_flight_costs_200_ms() {
    let world = world_with(Algorithm::EcdsaP256);
    world.lose(Direction::ToServer, [0, 1]);
    assert_eq!(world.fetch_small().await.round_trips, 5.0 + 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_server_repeats_its_first_flight_after_200_ms_unprompted() {
    let (world, mut path) = (world_with(Algorithm::EcdsaP256), Path::with_round_trip(RTT));
    // The server's flight is lost, and so is the client's probe.
    path.to_client.blackhole = Some(Duration::ZERO..2 * RTT);
    path.to_server.blackhole = Some(2 * RTT..6 * RTT);
    world.network.set_path(path);
    assert_eq!(world.fetch_small().await.round_trips, 5.0 + 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_trusts_a_post_quantum_root_pads_for_the_chain() {
    for (algorithm, pads, datagrams, round_trips) in [
        (Algorithm::MlDsa44, None, 4, 2.0),
        (Algorithm::MlDsa65, None, 4, 2.0),
        (Algorithm::MlDsa44, Some(false), 2, 3.0),
        (Algorithm::EcdsaP256, None, 2, 2.0),
    ] {
        let world = world_with(algorithm);
        let client =
            world.client_with(|it| pads.into_iter().fold(it, |it, pads| it.pad_first_flight(pads)));
        let first = world.fetch_with(&client, get_request("/bytes/1000")).await;
        assert_eq!(
            (first.first_flight().len(), first.round_trips),
            (datagrams, round_trips),
            "{algorithm:?}"
        );
        assert_eq!(world.fetch_small().await.first_flight().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_with_many_names_is_compressed_into_one_flight() {
    let names = (0..300).map(|number| format!("customer-{number}.shop.example.test"));
    let certificates = Certificates::request(names.chain([HOST.into()])).issue().unwrap();
    let world = World::with_certificates(certificates);
    // Its 10 kB are past the amplification limit.
    for (compresses, round_trips) in [(true, 2.0), (false, 3.0)] {
        world.serve(world.server().compress_certificates(compresses));
        let client = world.client_with(|client| client.tickets(TicketCache::in_memory()));
        let fetched = world.fetch_with(&client, get_request("/bytes/1000")).await;
        assert_eq!(fetched.round_trips, round_trips);
    }
}

#[tokio::test(start_paused = true)]
async fn ten_kilobytes_follow_a_browser_s_hybrid_hello_in_one_round_trip() {
    let world = world_with(Algorithm::EcdsaP256);
    let client = world.client_with(|client| client.policy(Policy::Off));
    world.fetch_with(&client, get_request("/bytes/1000")).await;
    let fetched = world.fetch_with(&client, get_request("/bytes/10240")).await;
    assert_eq!((fetched.first_flight().len(), fetched.round_trips), (2, 1.0));
}

#[tokio::test(start_paused = true)]
async fn a_resumption_pads_only_its_first_datagram() {
    let world = world_with(Algorithm::EcdsaP256);
    world.get_tickets().await;
    let captured = world.fetch_small().await.captured;
    let sent = captured.iter().filter(|it| it.direction == Direction::ToServer);
    let sizes: Vec<_> = sent.map(|it| it.payload.len()).collect();
    assert!(sizes[0] == 1200 && sizes[1..].iter().sum::<usize>() < 500, "{sizes:?}");
}
