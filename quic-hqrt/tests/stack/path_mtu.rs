//! Path MTU discovery (RFC 8899).

use crate::harness::*;

fn path(mtu: usize) -> Path {
    Path::with_round_trip(RTT)
        .each_way(|link| (link.mtu, link.bottleneck) = (Some(mtu), Some((20_000_000, 1000))))
}

/// The sizes of the server's datagrams, and whether each arrived.
fn sent(world: &World) -> Vec<(usize, bool)> {
    let captured = world.network.captured().into_iter();
    let sent = captured.filter(|it| it.direction == Direction::ToClient);
    sent.map(|it| (it.payload.len(), it.arrives.is_some())).collect()
}

fn largest(sent: &[(usize, bool)]) -> usize {
    sent.iter().filter(|it| it.1).map(|it| it.0).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_download_finds_its_path_s_mtu_and_a_lost_probe_is_no_congestion() {
    for (mtu, expected) in
        [(9000, 1472..=1472), (1500, 1472..=1472), (1400, 1340..=1372), (1228, 1200..=1200)]
    {
        let (world, logs) = (World::new(), Qlogs::new());
        world.serve(world.server().logs(logs.logs()));
        world.network.set_path(path(mtu));
        assert!(world.fetch("/bytes/3000000").await.body == pattern(3_000_000));
        let sent = sent(&world);
        assert!(expected.contains(&largest(&sent)), "{mtu}: {}", largest(&sent));
        assert!(sent.iter().filter(|it| !it.1).count() <= 12);
        let states = logs.words("server", "quic:congestion_state_updated", "/new");
        assert!(!states.is_empty() && !states.contains(&"recovery".into()), "{states:?}");
        let found = logs.events("server", "quic:mtu_updated").pop();
        assert_eq!(found.map_or(1200, |it| it["new"].as_u64().unwrap()), largest(&sent) as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_exchange_and_a_known_mtu_send_no_larger_datagram() {
    for (path_mtu, size, expected) in [(None, 10_000, 1200), (Some(1280), 500_000, 1252)] {
        let world = World::new();
        world.serve(world.server().limits(limits(|it| it.path_mtu = path_mtu)));
        world.fetch(&format!("/bytes/{size}")).await;
        assert_eq!(largest(&sent(&world)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_path_that_shrinks_during_a_download_costs_a_few_round_trips() {
    for algorithm in [CongestionControl::Cubic, CongestionControl::Bbr] {
        let mut round_trips = Vec::new();
        for mtu in [1500, 1280] {
            let world = World::new();
            world.serve(world.server().congestion_control(algorithm));
            world.network.set_path(path(1500));
            let shrink = async {
                sleep(15 * RTT).await;
                world.network.set_path(path(mtu));
            };
            let (fetched, ()) = tokio::join!(world.fetch("/bytes/3000000"), shrink);
            assert!(fetched.body == pattern(3_000_000));
            round_trips.push(fetched.round_trips);
        }
        assert!(round_trips[1] < round_trips[0] + 15.0, "{algorithm}: {round_trips:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_path_shrinks_small_responses_soon_stop_being_lost() {
    let world = World::new();
    world.serve(world.server());
    let client = world.client();
    let fetch = async |size: usize| {
        let start = Instant::now();
        client.get(url(&format!("/bytes/{size}"))).await.unwrap().bytes().await.unwrap();
        round_trips_since(start)
    };
    fetch(500_000).await;
    world.network.set_path(path(1400));
    let mut round_trips = Vec::new();
    for _ in 0..6 {
        // One full datagram, and one that still passes.
        round_trips.push(fetch(2700).await);
    }
    assert!(round_trips[0] > 1.0 && round_trips[3..] == [1.0; 3], "{round_trips:?}");
}

#[tokio::test(start_paused = true)]
async fn a_path_that_shrinks_between_connections_loses_only_probes() {
    let world = World::new();
    world.serve(world.server());
    world.fetch("/bytes/500000").await;
    world.network.set_path(path(1280));
    world.fetch("/bytes/100000").await;
    assert!(sent(&world).iter().filter(|it| !it.1).count() <= 3);
}

#[tokio::test(start_paused = true)]
async fn messages_that_are_too_large_for_the_path_do_not_stall_a_stream() {
    let (world, limits) = (World::new(), limits(|it| it.message_payload = 9000));
    echo(world.listen(world.server().limits(limits.clone())));
    world.network.set_path(path(1500));
    let connection = world.connect(world.client_config().limits(limits)).await.unwrap();
    sleep(2 * RTT).await;
    for _ in 0..40 {
        connection.send_datagram(vec![0; 8000]).await.unwrap();
    }
    sleep(RTT).await;
    assert_eq!(ask(&connection, "hello").await.unwrap(), b"hello");
}
