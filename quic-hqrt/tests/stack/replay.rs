//! H16, with recorded flights.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use crate::harness::*;

const REPLAY: Option<EarlyDataReason> = Some(EarlyDataReason::Replay);

async fn replay(world: &World, flight: &[Captured], port: u16) {
    for datagram in flight {
        world.network.inject(SocketAddr::from(([203, 0, 113, 9], port)), &datagram.payload);
    }
    sleep(RTT).await;
}

/// A store that a test has broken or slowed.
pub(crate) struct Faulty {
    honest: MemoryReplayStore,
    delay: Duration,
    forgets: bool,
}

impl Faulty {
    pub(crate) fn new(delay_ms: u64, forgets: bool) -> Arc<Self> {
        Arc::new(Self {
            honest: MemoryReplayStore::new(100),
            delay: Duration::from_millis(delay_ms),
            forgets,
        })
    }
}

impl ReplayStore for Faulty {
    fn identity(&self) -> Option<StoreIdentity> {
        self.honest.identity()
    }

    fn record(&self, hello: HelloId, expires_at: SystemTime) -> Recording {
        let (verdict, delay, forgets) =
            (self.honest.record(hello, expires_at), self.delay, self.forgets);
        Box::pin(async move {
            sleep(delay).await;
            if forgets { Verdict::FirstUse } else { verdict.await }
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
    let (visit, ()) = tokio::join!(world.visit(), replays);
    assert_eq!(visit.handshake.early_data, EarlyData::Accepted);
    assert_eq!(world.verdicts(), [None, REPLAY, REPLAY]);
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_flight_replayed_after_the_connection_has_closed_is_refused_for_ever() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let flight = world.visit().await.first_flight();
    world.forget();
    for second in 0..90 {
        sleep(Duration::from_secs(1) - RTT).await;
        replay(&world, &flight, second).await;
    }
    let mut verdicts = world.verdicts();
    assert_eq!(verdicts.len(), 90);
    verdicts.dedup();
    assert_eq!(verdicts, [REPLAY, Some(EarlyDataReason::Stale)]);
    assert!(world.runs.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn control_with_a_store_that_forgets_the_replay_runs() {
    let world = World::new();
    world.serve(world.server().replay_store(Faulty::new(0, true)));
    world.get_tickets().await;
    replay(&world, &world.visit().await.first_flight(), 1).await;
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"; 2]);
}

#[tokio::test(start_paused = true)]
async fn h16_a_flight_replayed_after_a_restart_with_the_same_ticket_key_is_refused() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let first_run = world.serve(world.server().state_dir(state.path()));
    world.get_tickets().await;
    let flight = world.visit().await.first_flight();
    first_run.abort();
    sleep(Duration::from_secs(1)).await;
    world.serve(world.server().state_dir(state.path()));
    world.forget();

    for second in 0..23 {
        replay(&world, &flight, second).await;
        sleep(Duration::from_secs(1) - RTT).await;
    }
    let mut hellos = world.hellos.take();
    assert!(hellos.iter().all(|hello| hello.kind == HandshakeKind::Resumed), "the key is the same");
    hellos.dedup();
    let reasons: Vec<_> = hellos.iter().map(|hello| hello.early_data_reason.unwrap()).collect();
    assert_eq!(reasons, [EarlyDataReason::OtherStore, EarlyDataReason::Stale]);
    assert!(world.runs.take().is_empty());
    assert_recovers(&world).await;
}

/// A client's next visit resumes, and the one after it has early data.
async fn assert_recovers(world: &World) {
    assert_eq!(world.visit().await.handshake.kind, HandshakeKind::Resumed);
    assert_eq!(world.visit().await.handshake.early_data, EarlyData::Accepted);
}

/// To the second run, this is also what a clone looks like that runs beside the first.
#[tokio::test(start_paused = true)]
async fn h16_a_restored_state_directory_never_takes_a_flight_of_the_run_before() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let first_run = world.serve(world.server().state_dir(state.path()));
    world.get_tickets().await;
    let snapshot = clock::wall() + RTT;
    sleep(Duration::from_secs(60)).await;
    world.forget();
    let flight = world.visit().await.first_flight();
    first_run.abort();
    sleep(Duration::from_secs(1)).await;

    clock::step_wall_to(snapshot);
    world.serve(world.server().state_dir(state.path()));
    for second in 0..80 {
        replay(&world, &flight, second).await;
        sleep(Duration::from_secs(1) - RTT).await;
    }
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
    assert!(world.verdicts().contains(&Some(EarlyDataReason::OtherStore)), "it was fresh");
}

#[tokio::test(start_paused = true)]
async fn h16_a_clock_that_steps_forward_and_back_costs_one_visit_and_revives_no_flight() {
    let (world, hour) = (World::new(), Duration::from_secs(3600));
    world.serve(world.server());
    world.get_tickets().await;
    let (flight, before) = (world.visit().await.first_flight(), clock::wall());
    clock::step_wall_to(before + hour);
    for _ in 0..3 {
        world.visit().await;
        sleep(Duration::from_secs(12)).await;
    }

    clock::step_wall_to(before);
    world.forget();
    replay(&world, &flight, 1).await;
    assert!(world.runs.take().is_empty());
    world.visit().await;
    for _ in 0..2 {
        assert_eq!(world.visit().await.handshake.early_data, EarlyData::Accepted);
    }
}

#[tokio::test(start_paused = true)]
async fn h16_servers_that_share_a_key_or_a_state_directory_but_no_store_accept_no_early_data_for_each_other()
 {
    let (world, state, copy) =
        (World::new(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let keys = || TicketKeys::in_file(state.path().join("ticket-keys.json")).unwrap();
    let original = world.server().state_dir(state.path()).build().unwrap();
    for file in ["node.json", "ticket-keys.json"] {
        std::fs::copy(state.path().join(file), copy.path().join(file)).unwrap();
    }
    let others = [
        world.server().ticket_keys(keys()),
        world.server().state_dir(state.path()),
        world.server().state_dir(copy.path()),
    ];
    for other in others {
        let endpoint =
            Endpoint::server_on(original.clone(), world.network.server_socket()).unwrap();
        tokio::spawn(http3::serve(endpoint, world.application(axum::Router::new())).into_future());
        world.visit().await;
        world.serve(other);
        sleep(Duration::from_secs(30)).await;
        world.forget();
        assert_eq!(world.visit().await.handshake.kind, HandshakeKind::Resumed);
        assert_eq!(world.verdicts(), [Some(EarlyDataReason::OtherStore)]);
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_store_across_a_network_delays_only_its_own_handshake() {
    let world = World::new();
    world.serve(world.server().replay_store(Faulty::new(80, false)));
    world.get_tickets().await;
    let stranger = world.client_with(|client| client.tickets(TicketCache::in_memory()));
    let (visit, meanwhile) =
        tokio::join!(world.visit(), world.visit_with(&stranger, get_request("/")));
    assert_eq!(
        (visit.handshake.early_data, visit.round_trips, meanwhile.round_trips),
        (EarlyData::Accepted, 3.0, 2.0)
    );
}

#[tokio::test(start_paused = true)]
async fn h16_a_store_that_is_too_slow_or_full_costs_only_the_early_data() {
    let world = World::new();
    let stores: [(Arc<dyn ReplayStore>, _); 2] = [
        (Faulty::new(3_600_000, false), EarlyDataReason::StoreUnavailable),
        (Arc::new(MemoryReplayStore::new(0)), EarlyDataReason::StoreFull),
    ];
    for (store, reason) in stores {
        world.serve(world.server().replay_store(store));
        world.get_tickets().await;
        let visit = world.visit().await;
        assert_eq!(
            (visit.handshake.kind, visit.handshake.early_data),
            (HandshakeKind::Resumed, EarlyData::Refused)
        );
        assert_eq!(world.verdicts(), [Some(reason)]);
        assert_eq!(world.runs.take(), ["GET /bytes/1000"]);
    }
}

/// Panics in `identity`, in `record`, or in the answer's first or second poll.
struct Panicking(MemoryReplayStore, u8);

impl ReplayStore for Panicking {
    fn identity(&self) -> Option<StoreIdentity> {
        assert_ne!(self.1, 0);
        self.0.identity()
    }

    fn record(&self, _: HelloId, _: SystemTime) -> Recording {
        let place = self.1;
        assert_ne!(place, 1);
        Box::pin(async move {
            assert_ne!(place, 2);
            sleep(Duration::from_millis(1)).await;
            assert_ne!(place, 3);
            Verdict::FirstUse
        })
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_store_that_panics_costs_only_the_early_data() {
    for place in 0..=4 {
        let world = World::new();
        let store = Arc::new(Panicking(MemoryReplayStore::new(100), place));
        world.serve(world.server().replay_store(store));
        world.get_tickets().await;
        assert_eq!(world.visit().await.handshake.kind, HandshakeKind::Resumed);
        let expected = (place < 4).then_some(EarlyDataReason::StoreUnavailable);
        assert_eq!(world.verdicts(), [expected], "{place}");
    }
}
