//! The analyser names a fault that was put in on purpose. Its true cost is how much later the first
//! byte comes, by the caller's own clock, than in the same connection without it.

use axum::Router;
use axum::routing::get;
use qlog_analysis::{Cause, Connection, Evidence, analyse};

use crate::harness::*;

const LOSS: &[Cause] = &[Cause::LossDetection, Cause::ProbeTimeout];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// The datagram with this index.
    Drop(Direction, u64),
    Retry,
    LongChain,
    Sleep(u64),
    HelloRetry,
    LostTicketKey,
    /// The server has stopped taking early data since it gave the ticket.
    NoEarlyData,
    /// The route is not allowed as early data, so the server waits for the handshake.
    HeldRequest,
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    round_trip: u64,
    size: usize,
    is_return: bool,
    stream_window: Option<u64>,
    fault: Fault,
}

struct Played {
    ttfb_ms: f64,
    ttlb_ms: f64,
    logs: Qlogs,
}

impl Fault {
    fn causes(self) -> &'static [Cause] {
        match self {
            Self::None => &[],
            Self::Drop(..) => LOSS,
            Self::Retry => &[Cause::Retry],
            Self::LongChain => &[Cause::AmplificationLimit],
            Self::Sleep(_) | Self::HeldRequest => &[Cause::Application],
            Self::HelloRetry => &[Cause::HelloRetryRequest],
            // The compact hello has no hybrid key share for the full handshake that follows.
            Self::LostTicketKey => &[Cause::RefusedEarlyData, Cause::HelloRetryRequest],
            Self::NoEarlyData => &[Cause::RefusedEarlyData],
        }
    }
}

impl Scenario {
    const PLAIN: Self = Self {
        round_trip: 40,
        size: 1000,
        is_return: false,
        stream_window: None,
        fault: Fault::None,
    };

    fn from_seed(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (round_trip, size) = (2 * random.u64(5..150), random.usize(100..30_000));
        let direction = if random.bool() { Direction::ToServer } else { Direction::ToClient };
        let (fault, is_return) = match seed % 10 {
            0..=3 => (Fault::Drop(direction, random.u64(0..7)), random.bool()),
            4 => (Fault::Retry, false),
            5 => (Fault::LongChain, false),
            6 | 7 => (Fault::Sleep(random.u64(5..500)), random.bool()),
            8 => (Fault::HelloRetry, false),
            _ => (
                [Fault::LostTicketKey, Fault::NoEarlyData, Fault::HeldRequest][random.usize(..3)],
                true,
            ),
        };
        Self { round_trip, size, is_return, fault, ..Self::PLAIN }
    }

    async fn play(self) -> Played {
        let Self { size, fault, .. } = self;
        let mut chain = Certificates::request([HOST]);
        if fault == Fault::LongChain {
            chain = chain.algorithm(Algorithm::MlDsa44).intermediates(1);
        }
        let (world, logs) = (World::with_certificates(chain.issue().unwrap()), Qlogs::new());
        let mut path = Path::with_round_trip(Duration::from_millis(self.round_trip));
        world.network.set_path(path.clone());
        let serve = |is_changed: bool| {
            let answer = get(async move || {
                if let Fault::Sleep(ms) = fault {
                    sleep(Duration::from_millis(ms)).await;
                }
                pattern(size)
            });
            let server = match fault {
                Fault::Retry => world.server().retry(Retry::Always),
                Fault::HelloRetry => world.server().groups("P-384"),

                Fault::NoEarlyData => world.same_server().early_data(!is_changed),
                _ => world.server(),
            };
            let routes = Router::new().route("/early", answer.clone()).route("/not-early", answer);
            world.serve_router(server.logs(logs.logs()), routes)
        };
        let mut server = serve(false);
        if self.is_return {
            world.get_tickets().await;
            sleep(Duration::from_secs(5)).await;
            logs.clear();
        }
        match fault {
            Fault::Drop(Direction::ToServer, index) => path.to_server.drops.push(index),
            Fault::Drop(Direction::ToClient, index) => path.to_client.drops.push(index),
            Fault::LostTicketKey | Fault::NoEarlyData => {
                std::mem::replace(&mut server, serve(true)).abort()
            }
            _ => (),
        }
        world.network.set_path(path);

        let window = limits(|limits| {
            limits.stream_window = self.stream_window.unwrap_or(limits.stream_window)
        });
        let client = world
            .client_with(|config| config.logs(logs.logs()).limits(window).pad_first_flight(false));
        let start = Instant::now();
        let elapsed_ms = || 1e3 * start.elapsed().as_secs_f64();
        let response = client
            .get(url(if fault == Fault::HeldRequest { "/not-early" } else { "/early" }))
            .await;
        let ttfb_ms = elapsed_ms();
        assert_eq!(response.unwrap().bytes().await.unwrap().len(), size);
        let ttlb_ms = elapsed_ms();
        client.close().await;
        sleep(Duration::from_secs(60)).await;
        server.abort();
        Played { ttfb_ms, ttlb_ms, logs }
    }

    async fn cost_of_fault(self, played: &Played) -> f64 {
        played.ttfb_ms - Self { fault: Fault::None, ..self }.play().await.ttfb_ms
    }
}

impl Played {
    /// From the logs of `role`, or of both if that is empty.
    fn explained(&self, role: &str) -> Connection {
        let analysis = analyse(self.logs.files(role));
        assert_eq!(analysis.problems, []);
        let answered = analysis.connections.into_iter().find(|one| one.ttfb_ms.is_some());
        let one = answered.expect("no connection has a first byte");
        for (total, intervals) in
            [(one.ttfb_ms, &one.intervals), (one.ttlb_ms, &one.last_byte_intervals)]
        {
            assert!(
                (intervals.iter().map(|step| step.ms).sum::<f64>() - total.unwrap()).abs() < 1e-6
            );
        }
        one
    }
}

fn is_near(found: f64, truth: f64) -> bool {
    (found - truth).abs() <= f64::max(2.0, 0.05 * truth)
}

fn is_right(explained: &Connection, played: &Played, causes: &[Cause], cost: f64) -> bool {
    let found = causes.iter().map(|cause| explained.ms_of(*cause)).sum();
    is_near(found, cost) && is_near(explained.ttfb_ms.unwrap(), played.ttfb_ms)
}

#[tokio::test(start_paused = true)]
async fn names_the_cause_and_its_size_in_200_seeded_scenarios() {
    let (mut misses, mut costly, mut right_by_chance) = ([0; 3], 0, 0);
    // Some drops cost nothing. Those must be got right too, but do not count towards the 200.
    for seed in 0.. {
        if costly == 200 {
            break;
        }
        let scenario = Scenario::from_seed(seed);
        let played = scenario.play().await;
        let cost = scenario.cost_of_fault(&played).await;
        for (role, misses) in ["", "client", "server"].into_iter().zip(&mut misses) {
            let explained = played.explained(role);
            if !is_right(&explained, &played, scenario.fault.causes(), cost) {
                println!(
                    "{seed} {role}: {scenario:?} cost {cost} of {}: {:?}",
                    played.ttfb_ms, explained.causes
                );
                *misses += 1;
            }
        }
        // The control: a fault that costs time does not pass as another.
        let other = if scenario.fault.causes() == LOSS { &[Cause::Application] } else { LOSS };
        costly += usize::from(cost > 2.0);
        right_by_chance +=
            usize::from(cost > 2.0 && is_right(&played.explained(""), &played, other, cost));
    }
    println!("Misses with both logs, the client's and the server's: {misses:?}");
    assert_eq!(right_by_chance, 0);
    assert!(misses.iter().all(|misses| *misses <= 10), "{misses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_clean_connection_is_all_propagation_and_has_its_handshake_named() {
    for (is_return, flights, name) in [
        (
            false,
            80.0,
            "full handshake, X25519MLKEM768, HQRT kem, early data not-offered (no-ticket)",
        ),
        (true, 40.0, "resumed handshake, X25519, HQRT inherit, hqrt ticket, early data accepted"),
    ] {
        let explained = Scenario { is_return, ..Scenario::PLAIN }.play().await.explained("");
        let causes: Vec<_> =
            explained.causes.iter().map(|share| (share.cause, share.ms, share.evidence)).collect();
        assert_eq!(causes, [(Cause::Propagation, flights, Evidence::Measured)]);
        assert_eq!(explained.handshake.to_string(), name);
        assert_eq!(explained.rtt_ms, Some(40.0));
        assert!(explained.advice.starts_with("Nothing was lost"), "{}", explained.advice);
    }
}

#[tokio::test(start_paused = true)]
async fn tells_a_timeout_from_a_detected_loss_and_says_what_to_do() {
    for (fault, is_return, cause, advice) in [
        (
            Fault::Drop(Direction::ToServer, 0),
            true,
            Cause::ProbeTimeout,
            "the client sent it again only after a probe timeout",
        ),
        (
            Fault::Drop(Direction::ToClient, 0),
            true,
            Cause::LossDetection,
            "loss on the way to the client",
        ),
        (
            Fault::LongChain,
            false,
            Cause::AmplificationLimit,
            "1 round trip lost to the amplification limit: the certificate chain is 10.",
        ),
        (Fault::Retry, false, Cause::Retry, "1 round trip lost to a Retry"),
        (Fault::HelloRetry, false, Cause::HelloRetryRequest, "send a key share for P-384"),
        (
            Fault::NoEarlyData,
            true,
            Cause::RefusedEarlyData,
            "1 round trip lost to refused early data: the reason is \"disabled\"",
        ),
        (Fault::Sleep(70), true, Cause::Application, " ms went to the application"),
    ] {
        let explained =
            Scenario { fault, is_return, size: 8000, ..Scenario::PLAIN }.play().await.explained("");
        let share =
            explained.causes.iter().find(|share| share.cause != Cause::Propagation).unwrap();
        assert_eq!((share.cause, share.evidence), (cause, Evidence::Measured), "{fault:?}");
        assert!(explained.advice.contains(advice), "{}", explained.advice);
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_byte_waits_for_the_window_that_is_smaller() {
    let limits = [Cause::CongestionWindow, Cause::Pacing, Cause::FlowControl];
    for (size, stream_window, largest) in
        [(300_000, None, limits[0]), (30_000, Some(3000), limits[2])]
    {
        let played = Scenario { size, stream_window, ..Scenario::PLAIN }.play().await;
        for role in ["", "server"] {
            let explained = played.explained(role);
            let shares =
                explained.last_byte_causes.iter().filter(|share| limits.contains(&share.cause));
            assert_eq!(shares.clone().next().unwrap().cause, largest);
            assert!(is_near(explained.ttlb_ms.unwrap(), played.ttlb_ms), "{explained:#?}");
            assert!(
                is_near(shares.map(|share| share.ms).sum(), played.ttlb_ms - played.ttfb_ms),
                "{explained:#?}"
            );
        }
    }
}
