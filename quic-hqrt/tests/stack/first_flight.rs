//! What a first flight holds, and that its order does not matter.

use crate::harness::*;
use crate::packets::*;

#[tokio::test(start_paused = true)]
async fn a_resumed_connection_is_one_datagram_and_one_round_trip_with_no_kem() {
    let world = World::new();
    world.serve(world.server());
    let first = world.get_tickets().await;
    assert_eq!((first.round_trips, first.first_flight().len(), first.kem_operations), (2.0, 2, 4));
    assert_eq!(
        first.handshake.to_string(),
        "full handshake, X25519MLKEM768, HQRT mode kem, early data not-offered (no-ticket)"
    );

    for _ in 0..3 {
        let fetched = world.fetch_small().await;
        assert_eq!((fetched.round_trips, fetched.kem_operations), (1.0, 0));
        assert_eq!(fetched.body, pattern(1000));
        let flight = fetched.first_flight();
        assert_eq!(flight.iter().map(kinds).collect::<Vec<_>>(), [[Kind::Initial, Kind::ZeroRtt]]);
        assert_eq!(flight[0].payload.len(), 1200);
        assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
        let expected = serde_json::json!({
            "handshake": "resumed", "hqrt": "inherit", "group": "X25519",
            "ticket_origin": "hqrt", "early_data": "accepted", "early_data_reason": null,
        });
        assert_eq!(serde_json::json!(fetched.handshake), expected);
        assert_eq!(serde_json::json!(world.hellos.take()), serde_json::json!([expected]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_response_shares_the_servers_first_datagram() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let fetched = world.fetch_with(&world.client(), get_request("/bytes/300")).await;
    let answered = fetched.captured[1].sent;
    let answer: Vec<_> =
        fetched.captured.iter().filter(|datagram| datagram.sent == answered).map(kinds).collect();
    assert_eq!(answer, [[Kind::Initial, Kind::Handshake, Kind::OneRtt]]);
    assert_eq!(fetched.round_trips, 1.0);
}

fn permutations<T: Clone>(items: &[T]) -> Vec<Vec<T>> {
    if items.len() <= 1 {
        return vec![items.to_vec()];
    }
    let starting_with = |first: usize| {
        let rest = [&items[..first], &items[first + 1..]].concat();
        permutations(&rest)
            .into_iter()
            .map(move |rest| [&[items[first].clone()], &rest[..]].concat())
    };
    (0..items.len()).flat_map(starting_with).collect()
}

/// Holds back a rekeying flight of four datagrams, and delivers what `arrange` makes of it.
async fn deliver_in_every_order(arrange: fn(Vec<Vec<u8>>) -> Vec<Vec<u8>>) {
    let world = World::new();
    world.serve(world.server().compact_hops(0));
    world.get_tickets().await;
    for order in permutations(&[0, 1, 2, 3]) {
        for gap in [Duration::ZERO, Duration::from_millis(3)] {
            let mut holding = Path::with_round_trip(RTT);
            holding.to_server.drops = vec![0, 1, 2, 3];
            world.network.set_path(holding);
            let client = world.client();
            let request = ::http::Request::get(url("/echo")).body(pattern(2400)).unwrap();
            let deliver = async {
                sleep(Duration::from_millis(1)).await;
                let flight = world.network.captured();
                let layout: Vec<_> = flight.iter().map(kinds).collect();
                assert_eq!(
                    layout,
                    [
                        &[Kind::Initial][..],
                        &[Kind::Initial, Kind::ZeroRtt],
                        &[Kind::ZeroRtt],
                        &[Kind::ZeroRtt]
                    ]
                );
                let datagrams =
                    arrange(flight.iter().map(|datagram| datagram.payload.clone()).collect());
                for index in &order {
                    world.network.inject(flight[0].client, &datagrams[*index]);
                    sleep(gap).await;
                }
            };
            let (fetched, ()) = tokio::join!(world.fetch_with(&client, request), deliver);
            assert_eq!(fetched.body, pattern(2400));
            assert_eq!(
                (fetched.handshake.hqrt, fetched.handshake.early_data),
                (Some(Mode::Kem), EarlyData::Accepted)
            );
            assert_eq!(world.verdicts(), [None], "{order:?}");
            assert_eq!(world.runs.take(), ["GET /echo early"], "{order:?}");
            assert!(fetched.round_trips <= 1.5, "{order:?}: something had to be sent again");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hybrid_flight_in_every_order_gives_one_connection_with_early_data() {
    deliver_in_every_order(|flight| flight).await;
}

#[tokio::test(start_paused = true)]
async fn so_it_does_with_0rtt_behind_the_first_half_of_the_hello() {
    deliver_in_every_order(|mut flight| {
        let [mut second_half, early] = split(&flight[1])
            .into_iter()
            .map(|packet| packet.bytes)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();
        flight[0].extend(early);
        second_half.resize(1200, 0);
        flight[1] = second_half;
        flight
    })
    .await;
}
