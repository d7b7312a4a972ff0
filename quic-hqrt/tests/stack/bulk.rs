//! How much of a link a long download gets, and the settings that bear on it.

use crate::harness::*;

const SIZE: usize = 3_000_000;

/// The sizes of the datagrams that reached the client.
async fn download(limits: Limits, short_ids: bool) -> Vec<usize> {
    let world = World::new();
    world.serve(world.server().limits(limits));
    let path = Path::with_round_trip(RTT).each_way(|link| link.bottleneck = Some((10_000_000, 25)));
    world.network.set_path(path);
    let client = world.client_with(|config| config.short_connection_ids(short_ids));
    let fetched = world.fetch_with(&client, get_request(&format!("/bytes/{SIZE}"))).await;
    assert!(fetched.body == pattern(SIZE) && fetched.lost_any());
    let arrived = fetched
        .captured
        .iter()
        .filter(|sent| sent.direction == Direction::ToClient && sent.arrives.is_some());
    arrived.map(|sent| sent.payload.len()).collect()
}

#[tokio::test(start_paused = true)]
async fn packets_stay_whole_through_losses_and_carry_few_other_bytes() {
    // The first byte, the ID, the packet number, the frame's type, stream and offset, and the tag.
    for (short_ids, overhead) in [(false, 1 + 12 + 1 + 6 + 16), (true, 1 + 4 + 1 + 6 + 16)] {
        let sizes = download(Limits::default(), short_ids).await;
        let small = sizes.iter().filter(|size| **size < 1199).count();
        assert!(small < sizes.len() / 50, "{small} of {}", sizes.len());
        let beyond_the_data = sizes.iter().sum::<usize>() - SIZE;
        assert!(
            beyond_the_data < sizes.len() * overhead + 8000,
            "{beyond_the_data} {}",
            sizes.len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_known_mtu_caps_datagrams() {
    let sizes =
        download(limits(|it| (it.udp_payload, it.path_mtu) = (1480, Some(1500))), false).await;
    assert_eq!(sizes.iter().max(), Some(&1472));
}

#[tokio::test(start_paused = true)]
async fn a_larger_initial_window_saves_a_round_trip() {
    let mut round_trips = Vec::new();
    for window in [10, 32] {
        let world = World::new();
        world.serve(world.server().limits(limits(|it| it.initial_window = window)));
        round_trips.push(world.fetch("/bytes/18000").await.round_trips);
    }
    assert_eq!(round_trips, [3.0, 2.0]);
}

#[tokio::test(start_paused = true)]
async fn a_paced_window_doubles_in_each_round_trip() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    // Seven windows from 12 kB on hold 1.5 MB, and the last takes half a round trip to leave.
    let round_trips = world.fetch("/bytes/1400000").await.round_trips;
    assert!((7.0..=8.0).contains(&round_trips), "{round_trips}");
}
