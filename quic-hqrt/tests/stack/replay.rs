//! H16, with recorded flights.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::harness::*;

const REPLAY: Option<EarlyDataReason> = Some(EarlyDataReason::Replay);

pub(crate) async fn replay(world: &World, flight: &[Captured], port: u16) {
    for datagram in flight {
        world.network.inject(SocketAddr::from(([203, 0, 113, 9], port)), &datagram.payload);
    }
    sleep(RTT).await;
}

/// A store that a test has slowed, or that gives its secrets out again.
pub(crate) struct Faulty {
    honest: MemoryReplayStore,
    delay: Duration,
    retained: Option<Mutex<HashMap<SecretId, TicketSecret>>>,
}

impl Faulty {
    pub(crate) fn new(delay_ms: u64, never_erases: bool) -> Arc<Self> {
        Arc::new(Self {
            honest: MemoryReplayStore::new(100),
            delay: Duration::from_millis(delay_ms),
            retained: never_erases.then(Mutex::default),
        })
    }

    pub(crate) fn retained(&self) -> Vec<Vec<u8>> {
        let retained = self.retained.as_ref().unwrap().lock().unwrap();
        retained.values().map(|secret| secret.expose().to_vec()).collect()
    }
}

impl ReplayStore for Faulty {
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId> {
        let id = self.honest.put(secret, expires_at)?;
        self.retained
            .iter()
            .for_each(|retained| _ = retained.lock().unwrap().insert(id, secret.clone()));
        Some(id)
    }

    fn take(&self, id: SecretId) -> Taking {
        let (verdict, delay) = (self.honest.take(id), self.delay);
        let kept =
            self.retained.as_ref().and_then(|retained| retained.lock().unwrap().get(&id).cloned());
        Box::pin(async move {
            sleep(delay).await;
            kept.map_or(verdict.await, Verdict::FirstUse)
        })
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_flight_replayed_at_once_runs_once() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let replays = async {
        sleep(Duration::from_millis(1)).await;
        let flight = world.network.captured();
        world.network.inject(flight[0].client, &flight[0].payload);
        tokio::join!(replay(&world, &flight, 1), replay(&world, &flight, 2));
    };
    let (fetched, ()) = tokio::join!(world.fetch_small(), replays);
    assert_eq!(fetched.handshake.early_data, EarlyData::Accepted);
    assert_eq!(world.verdicts(), [None, REPLAY, REPLAY]);
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_flight_replayed_after_the_connection_has_closed_is_refused_for_ever() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let flight = world.fetch_small().await.first_flight();
    world.forget();
    for second in 0..90 {
        sleep(Duration::from_secs(1) - RTT).await;
        replay(&world, &flight, second).await;
    }
    let mut verdicts = world.verdicts();
    assert_eq!(verdicts.len(), 90);
    verdicts.dedup();
    assert_eq!(verdicts, [REPLAY]);
    assert!(world.runs.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn control_with_a_store_that_erases_nothing_the_replay_runs() {
    let world = World::new();
    world.serve(world.server().replay_store(Faulty::new(0, true)));
    world.get_tickets().await;
    replay(&world, &world.fetch_small().await.first_flight(), 1).await;
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"; 2]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_flight_that_was_held_back_is_stale_and_spends_its_ticket() {
    for (seconds, verdict) in [(5, None), (12, Some(EarlyDataReason::Stale))] {
        let world = World::new();
        world.serve(world.server());
        world.get_tickets().await;
        world.lose(Direction::ToServer, 0..1000);
        world.network.start_capture();
        let client = world.client();
        assert!(tokio::time::timeout(RTT, client.get(url("/"))).await.is_err());
        let flight = world.network.captured();
        drop(client);
        sleep(Duration::from_secs(seconds)).await;
        world.lose(Direction::ToServer, []);
        replay(&world, &flight[..1], 1).await;
        replay(&world, &flight[..1], 2).await;
        assert_eq!(world.verdicts()[..2], [verdict, REPLAY]);
    }
}

/// As when a client tries a server's second address, and the first was only slow.
#[tokio::test(start_paused = true)]
async fn h16_a_client_whose_flight_arrived_elsewhere_first_gets_a_full_handshake() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    world.lose(Direction::ToServer, [0]);
    let copy = async {
        sleep(Duration::from_millis(2)).await;
        replay(&world, &world.network.captured(), 1).await;
    };
    let (Fetched { handshake, body, .. }, ()) = tokio::join!(world.fetch_small(), copy);
    assert_eq!(
        (handshake.kind, handshake.group, body),
        (HandshakeKind::Full, "X25519MLKEM768", pattern(1000))
    );
    assert_eq!(world.verdicts(), [None, REPLAY]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_retry_does_not_spend_the_ticket() {
    let world = World::new();
    let config = world.server().retry(Retry::Always).build().unwrap();
    echo(Endpoint::server_on(config.clone(), world.network.server_socket()).unwrap());
    leave(world.connect(world.client_config()).await.unwrap()).await;
    let connection =
        world.connect(world.client_config()).early().await.unwrap().assume_replay_safe();
    ask(&connection, "hello").await.unwrap();
    let handshake = connection.handshake().unwrap();
    assert!(handshake.retry && handshake.has_post_quantum_early_data());
    assert_eq!(config.store_stats().unwrap().taken, 1);
}

#[tokio::test(start_paused = true)]
async fn h16_a_hello_retry_request_or_a_cookie_spends_the_ticket_once() {
    use quic_hqrt::messages::Transport::{Dtls, Quic};
    for (transport, retry, hops) in [(Quic, Retry::UnderLoad, 0), (Dtls, Retry::Always, 32)] {
        let world = World::new();
        world.echo_messages(transport, world.same_server());
        world.wake(transport, world.client_config(), b"first").await;
        let config = world.same_server().retry(retry).compact_hops(hops).build().unwrap();
        let heard = world.echo_with(transport, config.clone());
        let handshake = world.wake(transport, world.client_config(), b"second").await.handshake;
        assert!(handshake.hello_retry_request);
        assert_eq!((handshake.kind, handshake.hqrt), (HandshakeKind::Resumed, Some(Mode::Kem)));
        assert_eq!((heard.take().len(), config.store_stats().unwrap().taken), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_browser_s_ticket_is_single_use_too() {
    let world = World::new();
    world.serve(world.server());
    let connect = async || {
        world
            .fetch_with(&world.client_with(|client| client.policy(Policy::Off)), get_request("/"))
            .await
    };
    connect().await;
    world.forget();
    let second = connect().await;
    assert_eq!(second.handshake.ticket_origin, Some(Origin::Pq));
    replay(&world, &second.first_flight(), 1).await;
    let hellos = world.hellos.take();
    assert_eq!((hellos[1].kind, hellos[1].early_data_reason), (HandshakeKind::Full, REPLAY));
    assert_eq!(world.runs.take(), ["GET / early"]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_clock_that_steps_forward_and_back_costs_one_full_handshake_and_revives_no_flight() {
    let (world, hour) = (World::new(), Duration::from_secs(3600));
    world.serve(world.server());
    world.get_tickets().await;
    let (flight, before) = (world.fetch_small().await.first_flight(), clock::wall());
    clock::step_wall_to(before + hour);
    for _ in 0..3 {
        world.fetch_small().await;
        sleep(Duration::from_secs(12)).await;
    }

    clock::step_wall_to(before);
    world.forget();
    replay(&world, &flight, 1).await;
    assert!(world.runs.take().is_empty());
    world.fetch_small().await;
    for _ in 0..2 {
        assert_eq!(world.fetch_small().await.handshake.early_data, EarlyData::Accepted);
    }
}

#[tokio::test(start_paused = true)]
async fn h16_nodes_that_share_only_a_key_file_resume_with_neither_hops_nor_early_data() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let file = folder.path().join("keys.json");
    TicketKeyFile::at(&file).create().unwrap();
    for round in 0..3 {
        world.serve(world.server().ticket_keys(TicketKeys::from_fleet_file(&file).unwrap()));
        let handshake = world.fetch_small().await.handshake;
        assert_eq!(handshake.kind == HandshakeKind::Resumed, round > 0);
        assert_eq!(
            (handshake.hqrt, handshake.early_data, handshake.hello_retry_request),
            (Some(Mode::Kem), EarlyData::NotOffered, false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_store_that_takes_no_secret_gives_tickets_with_neither_hops_nor_early_data() {
    let world = World::new();
    world.serve(world.server().replay_store(Arc::new(MemoryReplayStore::new(0))));
    world.get_tickets().await;
    let handshake = world.fetch_small().await.handshake;
    assert_eq!((handshake.kind, handshake.hqrt), (HandshakeKind::Resumed, Some(Mode::Kem)));
    assert_eq!(world.verdicts(), [Some(EarlyDataReason::TicketWithoutEarlyData)]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_store_across_a_network_delays_only_its_own_handshake() {
    let world = World::new();
    world.serve(world.server().replay_store(Faulty::new(80, false)));
    world.get_tickets().await;
    let new_client = world.client_with(|client| client.tickets(TicketCache::in_memory()));
    let (fetched, meanwhile) =
        tokio::join!(world.fetch_small(), world.fetch_with(&new_client, get_request("/")));
    assert_eq!(
        (fetched.handshake.early_data, fetched.round_trips, meanwhile.round_trips),
        (EarlyData::Accepted, 3.0, 2.0)
    );
}

#[tokio::test(start_paused = true)]
async fn h16_a_slow_store_or_an_evicted_or_lost_secret_costs_a_post_quantum_full_handshake() {
    use EarlyDataReason::{OtherStore, StoreFull, StoreUnavailable};
    for reason in [StoreUnavailable, StoreFull, OtherStore] {
        let (world, keys) = (World::new(), TicketKeys::in_memory());
        let server =
            || world.server().ticket_keys(keys.clone()).limits(limits(|limits| limits.tickets = 2));
        world.serve(match reason {
            StoreUnavailable => server().replay_store(Faulty::new(3_600_000, false)),
            _ => server(),
        });
        world.get_tickets().await;
        match reason {
            StoreFull => drop(
                world
                    .fetch_with(
                        &world.client_with(|client| client.tickets(TicketCache::in_memory())),
                        get_request("/"),
                    )
                    .await,
            ),
            OtherStore => drop(world.serve(server())),
            _ => (),
        }
        world.forget();
        let Fetched { handshake, body, .. } = world.fetch_small().await;
        assert_eq!(
            (handshake.kind, handshake.hqrt, body),
            (HandshakeKind::Full, Some(Mode::Kem), pattern(1000))
        );
        assert_eq!(world.verdicts(), [Some(reason)]);
        assert_eq!(world.runs.take(), ["GET /bytes/1000"]);
    }
}

/// Panics in `put`, in `take`, or in the answer's first or second poll.
struct Panicking(MemoryReplayStore, u8);

impl ReplayStore for Panicking {
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId> {
        assert_ne!(self.1, 0);
        self.0.put(secret, expires_at)
    }

    fn take(&self, id: SecretId) -> Taking {
        let (place, verdict) = (self.1, self.0.take(id));
        assert_ne!(place, 1);
        Box::pin(async move {
            assert_ne!(place, 2);
            sleep(Duration::from_millis(1)).await;
            assert_ne!(place, 3);
            verdict.await
        })
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_store_that_panics_fails_no_request() {
    let unavailable = Some(EarlyDataReason::StoreUnavailable);
    let verdicts = [
        Some(EarlyDataReason::TicketWithoutEarlyData),
        unavailable,
        unavailable,
        unavailable,
        None,
    ];
    for (place, expected) in (0..).zip(verdicts) {
        let world = World::new();
        let store = Arc::new(Panicking(MemoryReplayStore::new(100), place));
        world.serve(world.server().replay_store(store));
        world.get_tickets().await;
        world.fetch_small().await;
        assert_eq!(world.verdicts(), [expected], "{place}");
    }
}
