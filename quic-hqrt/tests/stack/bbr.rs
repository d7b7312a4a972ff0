//! BBR, on the loss recovery and ECN that CUBIC has.

use crate::harness::*;
use crate::middlebox::Middlebox;

fn link(loss: f64) -> Path {
    Path::with_round_trip(RTT)
        .each_way(|link| (link.loss, link.bottleneck) = (loss, Some((10_000_000, 1000))))
}

/// The round trips that 4 MB take, of which the link needs 83, and the longest wait in its queue.
async fn download(algorithm: CongestionControl, loss: f64) -> (f64, Duration) {
    let world = World::new();
    world.serve(world.server().congestion_control(algorithm));
    world.network.set_path(link(loss));
    let fetched = world.fetch("/bytes/4000000").await;
    assert!(fetched.body == pattern(4_000_000));
    let delays = fetched.captured.iter().filter_map(|it| Some(it.arrives? - it.sent - RTT / 2));
    (fetched.round_trips, delays.max().unwrap())
}

#[tokio::test(start_paused = true)]
async fn it_fills_a_link_but_not_its_queue() {
    let (bbr, cubic) = (
        download(CongestionControl::Bbr, 0.0).await,
        download(CongestionControl::Cubic, 0.0).await,
    );
    assert!(bbr.0 < 95.0 && bbr.1 < 3 * RTT && cubic.1 > 3 * RTT, "{bbr:?} {cubic:?}");
}

#[tokio::test(start_paused = true)]
async fn it_keeps_its_speed_under_light_loss() {
    let (bbr, cubic) = (
        download(CongestionControl::Bbr, 0.01).await,
        download(CongestionControl::Cubic, 0.01).await,
    );
    assert!(bbr.0 < cubic.0 * 0.75, "{bbr:?} {cubic:?}");
}

#[tokio::test(start_paused = true)]
async fn it_slows_down_for_congestion_marks() {
    let mut round_trips = Vec::new();
    for is_congested in [false, true] {
        let world = World::new();
        world.serve(world.server().congestion_control(CongestionControl::Bbr));
        world.network.set_path(link(0.0));
        let mut numbers = 0..;
        let socket = Middlebox::new(world.network.client_socket(), move |datagram| {
            if is_congested && datagram.ecn == Ecn::Ect0 && numbers.next().unwrap() % 5 == 4 {
                datagram.ecn = Ecn::Ce;
            }
            true
        });
        let client = world.client_builder().endpoint(Endpoint::client_on(socket)).build().unwrap();
        round_trips
            .push(world.fetch_with(&client, get_request("/bytes/2000000")).await.round_trips);
    }
    assert!(round_trips[1] > 2.0 * round_trips[0], "{round_trips:?}");
}

#[tokio::test(start_paused = true)]
async fn any_one_lost_datagram_costs_a_resumption_at_most_two_round_trips() {
    for (direction, lost) in [Direction::ToServer, Direction::ToClient]
        .into_iter()
        .flat_map(|way| (0..3).map(move |lost| (way, lost)))
    {
        let world = World::new();
        world.serve(world.server().congestion_control(CongestionControl::Bbr));
        world.get_tickets().await;
        world.lose(direction, [lost]);
        let client = world.client_with(|client| client.congestion_control(CongestionControl::Bbr));
        let fetched = world.fetch_with(&client, get_request("/bytes/1000")).await;
        assert!(fetched.round_trips <= 3.0, "{direction:?} {lost}: {}", fetched.round_trips);
    }
}
