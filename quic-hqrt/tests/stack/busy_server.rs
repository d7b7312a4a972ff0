//! What a request costs a server, and whom it serves first.

use futures_util::future::join_all;

use crate::harness::*;

async fn open_client(world: &World) -> http3::Client {
    let client = world.client();
    client.get(url("/bytes/1")).await.unwrap().bytes().await.unwrap();
    sleep(3 * RTT).await;
    client
}

#[tokio::test(start_paused = true)]
async fn a_request_and_its_response_carry_each_other_s_acknowledgements() {
    let world = World::new();
    world.serve(world.server());
    let client = open_client(&world).await;
    world.network.start_capture();
    for _ in 0..10 {
        client.get(url("/bytes/500")).await.unwrap().bytes().await.unwrap();
    }
    let directions: Vec<_> = world.network.captured().iter().map(|one| one.direction).collect();
    assert_eq!(directions, [Direction::ToServer, Direction::ToClient].repeat(10));
}

#[tokio::test(start_paused = true)]
async fn an_open_connection_does_not_wait_behind_a_burst_of_new_clients() {
    const BURST: usize = 200;
    let world = World::new();
    world.serve(world.server());
    let regular = open_client(&world).await;
    let mut burst = Vec::new();
    for _ in 0..BURST {
        let tickets = TicketCache::in_memory();
        let client = world.client_with(|config| config.tickets(tickets).spare_first_datagram(true));
        world.fetch_with(&client, get_request("/bytes/1")).await;
        burst.push(client);
    }
    world.forget();

    let start = Instant::now();
    let requests = burst.iter().map(|client| (client, "/bytes/1")).chain([(&regular, "/bytes/2")]);
    join_all(requests.map(async |(client, path)| client.get(url(path)).await.unwrap())).await;
    assert_eq!(round_trips_since(start), 1.0);
    // Each hello came twice, and was answered once.
    assert_eq!(world.verdicts(), [None; BURST]);
    let place = world.runs.take().iter().position(|run| run == "GET /bytes/2").unwrap();
    assert!(place <= 16, "{place}");
}

#[tokio::test(start_paused = true)]
async fn a_first_flight_of_the_largest_window_reaches_its_connection_whole() {
    let world = World::new();
    let seen = echo(world.listen(world.server()));
    leave(world.connect(world.client_config()).await.unwrap()).await;
    let config = world.client_config().limits(limits(|limits| limits.initial_window = 100));
    let connection = world.connect(config).early().await.unwrap().assume_replay_safe();
    ask(&connection, pattern(100_000)).await.unwrap();
    assert!(seen.take() == [(pattern(100_000), true)]);
    assert_eq!(connection.stats().packets_lost, 0);
}
