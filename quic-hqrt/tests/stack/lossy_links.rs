//! Whatever the link does, handshakes finish and requests are answered.

use std::collections::HashSet;

use futures_util::future::join_all;
use proptest::prelude::*;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_full_handshake_survives_the_loss_of_each_datagram_in_turn() {
    let chains = [
        (Algorithm::EcdsaP256, 0, 0..2000),
        (Algorithm::Rsa2048, 4, 3000..6000),
        (Algorithm::MlDsa65, 1, 10_000..20_000),
    ];
    for (algorithm, intermediates, chain_size) in chains {
        let request = Certificates::request([HOST]).algorithm(algorithm);
        let mut world =
            World::with_certificates(request.intermediates(intermediates).issue().unwrap());
        world.serve(world.server());
        let clean = world.fetch_small().await;
        let handshake = crate::packets::packets(
            &clean.captured,
            Direction::ToClient,
            crate::packets::Kind::Handshake,
        );
        let size: usize = handshake.iter().map(|packet| packet.bytes.len()).sum();
        assert!(chain_size.contains(&size), "{algorithm}: {size}");

        for direction in [Direction::ToServer, Direction::ToClient] {
            let mut times = Vec::new();
            for lost in 0..clean.captured.iter().filter(|sent| sent.direction == direction).count()
            {
                world.tickets = TicketCache::in_memory();
                world.lose(direction, [lost as u64]);
                let fetched = world.fetch_small().await;
                assert!(fetched.lost_any() && fetched.handshake.kind == HandshakeKind::Full);
                assert_eq!(fetched.body, pattern(1000));
                times.push(fetched.round_trips);
                // A connection whose close was lost must be gone before the next is counted.
                sleep(Duration::from_secs(60)).await;
            }
            println!("{algorithm} {direction:?}: {} clean, {times:?}", clean.round_trips);
            // The probe timeout of an unknown path would be 5 of these round trips.
            assert!(times.iter().all(|time| *time <= clean.round_trips + 4.0), "{times:?}");
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Refusal {
    None,
    EarlyData,
    ShrunkLimits,
    Retry,
    LostSecret,
    LostKey,
}

#[derive(Clone, Debug)]
struct Trial {
    seed: u64,
    loss: f64,
    duplication: f64,
    reordering: f64,
    refusal: Refusal,
    compact: bool,
    /// Whether each request is a POST, and the size of its body or of its response.
    requests: Vec<(bool, usize)>,
}

fn trials() -> impl Strategy<Value = Trial> {
    use Refusal::*;
    let refusals =
        prop::sample::select(vec![None, EarlyData, ShrunkLimits, Retry, LostSecret, LostKey]);
    let requests = prop::collection::vec((any::<bool>(), 0..15_000usize), 1..6);
    (any::<u64>(), 0.0..0.2, 0.0..0.3, 0.0..0.5, refusals, any::<bool>(), requests).prop_map(
        |(seed, loss, duplication, reordering, refusal, compact, requests)| Trial {
            seed,
            loss,
            duplication,
            reordering,
            refusal,
            compact,
            requests,
        },
    )
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(trial: Trial) {
    let world = World::new();
    // The timeouts are not under test, and a run of bad luck can outlast the default.
    let long_timeouts = |limits: &mut Limits| {
        limits.handshake_timeout = Duration::from_secs(600);
        limits.idle_timeout = Duration::from_secs(600);
    };
    let hops = if trial.compact { 32 } else { 0 };
    let server = || world.same_server().compact_hops(hops).limits(limits(long_timeouts));
    let retry = if let Refusal::Retry = trial.refusal { Retry::Always } else { Retry::UnderLoad };
    world.serve(server().retry(retry));
    world.get_tickets().await;
    let shrunk = limits(|limits| {
        long_timeouts(limits);
        (limits.bidirectional_streams, limits.connection_window) = (2, 4000);
    });
    match trial.refusal {
        Refusal::None | Refusal::Retry => (),
        Refusal::EarlyData => drop(world.serve(server().early_data(false))),
        Refusal::ShrunkLimits => drop(world.serve(server().limits(shrunk))),
        Refusal::LostSecret => {
            drop(world.serve(server().replay_store(crate::replay::Faulty::new(0, false))))
        }
        Refusal::LostKey => drop(world.serve(server().ticket_keys(TicketKeys::in_memory()))),
    }
    let mut path = Path::with_round_trip(RTT).each_way(|link| {
        (link.loss, link.duplication) = (trial.loss, trial.duplication);
        link.reordering = (trial.reordering, 2 * RTT);
    });
    path.seed = trial.seed;
    world.network.set_path(path);

    let client = world.client_with(|client| client.limits(limits(long_timeouts)));
    join_all(trial.requests.iter().enumerate().map(async |(index, &(is_post, size))| {
        let request = match is_post {
            true => ::http::Request::post(url(&format!("/{index}"))).body(pattern(size)),
            false => ::http::Request::get(url(&format!("/bytes/{size}"))).body(Vec::new()),
        };
        let response = client.send(request.unwrap()).await.unwrap();
        assert_eq!(response.bytes().await.unwrap(), pattern(size));
    }))
    .await;
    client.close().await;
    sleep(Duration::from_secs(5)).await;

    let runs = world.runs.take();
    let posts: Vec<_> = runs.iter().filter(|run| run.starts_with("POST")).collect();
    let sent = trial.requests.iter().filter(|(is_post, _)| *is_post).count();
    assert_eq!((posts.len(), posts.iter().collect::<HashSet<_>>().len()), (sent, sent), "{runs:?}");
    assert!(posts.iter().all(|run| !run.ends_with("early")), "{runs:?}");
    assert_eq!(runs.len(), trial.requests.len(), "{runs:?}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 1000,
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn every_request_is_answered_and_none_runs_twice(trial in trials()) {
        run(trial);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lossy_connection_repeats_from_its_seed() {
    let timeline = async |seed| {
        let world = World::new();
        world.serve(world.server());
        world.get_tickets().await;
        let mut path = Path::with_round_trip(RTT).each_way(|link| link.loss = 0.2);
        path.seed = seed;
        world.network.set_path(path);
        let captured = world.fetch("/bytes/20000").await.captured;
        let times = captured.iter().map(|datagram| datagram.sent - captured[0].sent);
        times.zip(captured.iter().map(|datagram| datagram.direction)).collect::<Vec<_>>()
    };
    assert_eq!(timeline(3).await, timeline(3).await);
    assert_ne!(timeline(3).await, timeline(4).await);
}
