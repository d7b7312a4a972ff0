//! The congestion window, as a sender's qlog shows it (RFC 9002 §7, RFC 9438).

use crate::harness::*;
use crate::middlebox::Middlebox;

/// Each value of the server's window during a download. `router` sees the client's datagrams, numbered.
async fn windows(
    limits: Limits,
    mut router: impl FnMut(usize, &mut Datagram, &Network) -> bool + Send + 'static,
) -> Vec<u64> {
    let (world, logs) = (World::new(), Qlogs::new());
    world.serve(world.server().limits(limits).logs(logs.logs()));
    let (network, mut numbers) = (world.network.clone(), 0..);
    let socket = Middlebox::new(world.network.socket(CLIENT.into()), move |datagram| {
        router(numbers.next().unwrap(), datagram, &network)
    });
    let client = world.client_builder().endpoint(Endpoint::client_on(socket)).build().unwrap();
    assert!(world.fetch_with(&client, get_request("/bytes/900000")).await.body == pattern(900_000));
    let metrics = logs.events("server", "quic:recovery_metrics_updated");
    metrics.iter().filter_map(|data| data["congestion_window"].as_u64()).collect()
}

const CLIENT: ([u8; 4], u16) = ([198, 51, 100, 1], 1);

/// This loss ends slow start. Each test's event comes later.
const FIRST_LOSS: usize = 40;
const EVENT: usize = 400;

/// Whether the window comes back in one step from its second reduction.
fn is_undone(windows: &[u64]) -> bool {
    let reductions: Vec<_> = windows.windows(3).filter(|steps| steps[1] < steps[0]).collect();
    assert_eq!(reductions.len(), 2, "{windows:?}");
    reductions[1][2] >= reductions[1][0]
}

#[tokio::test(start_paused = true)]
async fn one_lost_packet_reduces_the_window_for_good() {
    let windows = windows(Limits::default(), |number, _, _| ![FIRST_LOSS, EVENT].contains(&number));
    assert!(!is_undone(&windows.await));
}

#[tokio::test(start_paused = true)]
async fn a_reduction_is_undone_only_if_all_its_losses_prove_false() {
    for (neighbour, expected) in [("arrives", true), ("is lost", false), ("is marked", false)] {
        let windows = windows(Limits::default(), move |number, datagram, network| {
            if number == EVENT {
                // It arrives half a round trip late.
                network.inject_to_client(CLIENT.into(), &datagram.payload);
            } else if number == EVENT + 1 && neighbour == "is marked" {
                datagram.ecn = Ecn::Ce;
            }
            let is_lost = number == EVENT + 1 && neighbour == "is lost";
            !is_lost && ![FIRST_LOSS, EVENT].contains(&number)
        });
        assert_eq!(is_undone(&windows.await), expected, "its neighbour {neighbour}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_short_path_the_window_is_no_larger_than_reno_s() {
    let windows = windows(Limits::default(), |number, _, _| number % 100 != 20).await;
    let peaks = windows.windows(2).filter(|pair| pair[1] < pair[0]).map(|pair| pair[0] / 1472);
    let peaks: Vec<_> = peaks.collect();
    // RFC 9438 §4.3: 100 packets take the window from 70 % of W to W if W is 14.4.
    assert!(
        peaks.len() == 7 && peaks[3..].iter().all(|peak| (12..=14).contains(peak)),
        "{peaks:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_long_outage_leaves_the_minimum_window() {
    for (outage, is_persistent) in [(RTT, false), (25 * RTT, true)] {
        let mut ends = None;
        let windows = windows(Limits::default(), move |number, _, _| {
            number < 200 || *ends.get_or_insert(Instant::now() + outage) < Instant::now()
        });
        let windows = windows.await;
        assert_eq!(windows.contains(&2944), is_persistent, "{windows:?}");
        // Slow start takes it back up.
        assert!(windows.last() > Some(&60_000), "{windows:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_initial_window_is_capped() {
    for (payload, expected) in [(1200, 14_400), (1500, 14_720), (9000, 18_000)] {
        let windows = windows(limits(|it| it.udp_payload = payload), |_, _, _| true).await;
        assert_eq!(windows[0], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn room_for_large_messages_does_not_speed_the_window_up() {
    let mut last = Vec::new();
    for payload in [1200, 9000] {
        let limits = limits(|it| it.message_payload = payload);
        last.extend(windows(limits, |number, _, _| number != FIRST_LOSS).await.pop());
    }
    assert!(last[1] < last[0] * 3 / 2, "{last:?}");
}
