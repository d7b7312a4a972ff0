//! The client's cache, the server's keys, and H13.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;
use crate::packets::*;

async fn kind(world: &World, client: &http3::Client, url: &str) -> HandshakeKind {
    world.fetch_with(client, ::http::Request::get(url).body(()).unwrap()).await.handshake.kind
}

#[tokio::test(start_paused = true)]
async fn h15_a_ticket_is_offered_only_for_the_name_port_alpn_and_trust_that_got_it() {
    let world = World::new();
    world.serve(world.server().alpn(["h3", "other"]));
    world.get_tickets().await;
    let other_port = world.client_builder().resolve(HOST, 8443, [Network::SERVER]).build().unwrap();
    let careless = world.client_with(|client| client.trust(Trust::dangerously_anyone()));
    assert_eq!(kind(&world, &world.client(), "https://b.test/").await, HandshakeKind::Full);
    assert_eq!(kind(&world, &other_port, "https://a.test:8443/").await, HandshakeKind::Full);
    assert_eq!(kind(&world, &careless, "https://a.test/").await, HandshakeKind::Full);
    let other_alpn = world.connect(world.client_config().alpn(["other"])).await.unwrap();
    assert_eq!(other_alpn.handshake().unwrap().kind, HandshakeKind::Full);
    assert_eq!(world.verdicts(), [Some(EarlyDataReason::NoTicket); 4]);
    assert_eq!(
        kind(&world, &world.client(), "https://A.test/").await,
        HandshakeKind::Resumed,
        "control"
    );
}

#[tokio::test(start_paused = true)]
async fn h14_a_ticket_is_used_once_even_by_parallel_connections() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    tokio::join!(world.fetch_small(), world.fetch_small(), world.fetch_small());
    assert_eq!(world.verdicts(), [None, None, Some(EarlyDataReason::NoTicket)]);
}

#[tokio::test(start_paused = true)]
async fn h15_keys_rotate_with_overlap_and_are_erased_with_their_last_ticket() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let key_names = || -> Vec<String> {
        let file: serde_json::Value =
            serde_json::from_slice(&fs::read(state.path().join("ticket-keys.json")).unwrap())
                .unwrap();
        file["keys"].as_array().unwrap().iter().map(|key| key["name"].to_string()).collect()
    };
    let hours = |count: u64| sleep(Duration::from_secs(count * 3600));
    world.serve(world.server().state_dir(state.path()));
    let first_key = key_names().remove(0);
    hours(5).await;
    world.get_tickets().await;
    hours(23).await;
    assert_eq!(key_names().len(), 5);
    let late = world.fetch_small().await.handshake;
    assert_eq!(
        (late.hqrt, late.early_data),
        (Some(Mode::Kem), EarlyData::Accepted),
        "past 8 hours it rekeys"
    );
    assert!(key_names().contains(&first_key));
    hours(3).await;
    assert!(!key_names().contains(&first_key), "erased although the server was idle");
    hours(22).await;
    assert_eq!(
        world.fetch_small().await.handshake.early_data_reason,
        Some(EarlyDataReason::NoTicket)
    );

    for file in ["ticket-keys.json", "node.json"] {
        assert_eq!(
            fs::metadata(state.path().join(file)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[tokio::test(start_paused = true)]
async fn h15_a_key_made_while_the_clock_was_far_ahead_is_erased_on_time() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let (file, now) = (TicketKeyFile::at(state.path().join("ticket-keys.json")), clock::wall());
    world.serve(world.server().state_dir(state.path()));
    clock::step_wall_to(now + Duration::from_secs(100 * 24 * 3600));
    world.fetch_small().await;
    let made_ahead = file.list().unwrap().pop().unwrap().name;
    clock::step_wall_to(now);
    sleep(Duration::from_secs(30 * 3600)).await;
    assert!(file.list().unwrap().iter().all(|key| key.name != made_ahead));
}

#[tokio::test(start_paused = true)]
async fn keys_that_could_not_be_written_are_written_once_they_can_be() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let obstacle = state.path().join("ticket-keys.json.lock");
    fs::create_dir(&obstacle).unwrap();
    let first_run = world.serve(world.server().state_dir(state.path()));
    world.get_tickets().await;
    fs::remove_dir(&obstacle).unwrap();
    sleep(Duration::from_secs(61)).await;
    first_run.abort();
    sleep(RTT).await;
    world.serve(world.server().state_dir(state.path()));
    assert_eq!(world.fetch_small().await.handshake.kind, HandshakeKind::Resumed);
    assert!(TicketKeys::in_file(state.path().join("mistyped/keys.json")).is_err());
}

#[tokio::test(start_paused = true)]
async fn h13_a_server_that_has_none_of_a_compact_hellos_groups_gets_a_second_hello() {
    use quic_hqrt::messages::Transport;
    for transport in [Transport::Quic, Transport::Dtls] {
        let world = World::new();
        let client = || world.client_config().groups("X25519MLKEM768:MLKEM1024:P-256");
        world.echo_messages(transport, world.server());
        world.wake(transport, client(), b"first").await;
        world.echo_messages(transport, world.server().groups("P-256"));
        let outcome = world.dial(transport, client()).await;
        assert!(matches!(outcome, Err(ConnectionError::Downgrade)), "{outcome:?}");

        world.echo_messages(transport, world.server());
        world.wake(transport, client(), b"again").await;
        world.echo_messages(transport, world.server().groups("MLKEM1024"));
        let handshake = world.wake(transport, client(), b"last").await.handshake;
        assert_eq!((handshake.reconnected, handshake.group), (true, "MLKEM1024"));
    }
}

#[test]
fn a_damaged_or_newer_key_file_is_named_and_left_alone() {
    let state = tempfile::tempdir().unwrap();
    let path = state.path().join("keys.json");
    let running = TicketKeys::in_file(&path).unwrap();
    for (contents, problem) in [
        (r#"{"version":1,"keys":[{"na"#, "is damaged at line 1"),
        (r#"{"version":2}"#, "has format version 2"),
    ] {
        fs::write(&path, contents).unwrap();
        let message = TicketKeys::in_file(&path).unwrap_err().to_string();
        assert!(message.contains("keys.json") && message.contains(problem), "{message}");
        running.reload().expect("it must not stand in the way of a new certificate");
        assert_eq!(fs::read_to_string(&path).unwrap(), contents);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tickets_file_works_as_people_save_it_and_no_damage_fails_a_request() {
    let (mut world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("tickets");
    world.serve(world.server());
    let mut fetch_after = async |change: &dyn Fn(Vec<u8>) -> Vec<u8>| {
        fs::write(&path, change(fs::read(&path).unwrap_or_default())).unwrap();
        world.tickets = TicketCache::in_file(&path);
        world.fetch_small().await.handshake.kind
    };
    assert_eq!(fetch_after(&|file| file).await, HandshakeKind::Full);
    assert_eq!(fetch_after(&|file| file).await, HandshakeKind::Resumed);
    let from_windows = |file| {
        format!("\u{feff}{}\r\n", String::from_utf8(file).unwrap().replace('\n', "\r\n"))
            .into_bytes()
    };
    assert_eq!(fetch_after(&from_windows).await, HandshakeKind::Resumed);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

    for place in (20..1500).step_by(97) {
        let flip = |mut file: Vec<u8>| {
            file[place] ^= 1;
            file
        };
        assert_eq!(fetch_after(&flip).await, HandshakeKind::Full);
        assert_eq!(fetch_after(&|file| file[..place].to_vec()).await, HandshakeKind::Full);
    }

    assert_eq!(fetch_after(&|_| b"my only copy".into()).await, HandshakeKind::Full);
    assert!(
        fs::read_dir(folder.path())
            .unwrap()
            .any(|entry| fs::read(entry.unwrap().path()).unwrap() == b"my only copy")
    );
    assert_eq!(fetch_after(&|_| b"hqrt-tickets 2\n?".into()).await, HandshakeKind::Full);
    assert_eq!(fs::read(&path).unwrap(), b"hqrt-tickets 2\n?");
}

#[tokio::test(start_paused = true)]
async fn h13_a_server_that_turns_classical_never_gets_the_request_and_the_cache_remembers() {
    let (mut world, folder) = (World::new(), tempfile::tempdir().unwrap());
    world.tickets = TicketCache::in_file(folder.path().join("tickets"));
    world.serve(world.server());
    world.get_tickets().await;
    world.serve(world.server().groups("X25519"));

    let is_refused = async |world: &World| {
        let error = world.client().get(url("/secret")).await.unwrap_err();
        assert!(matches!(error, http3::Error::Connection(ConnectionError::Downgrade)), "{error}");
        sleep(RTT).await;
        assert!(world.runs.take().is_empty());
        world.verdicts().len()
    };
    assert_eq!(is_refused(&world).await, 2, "it reconnects once");
    sleep(Duration::from_secs(23 * 3600)).await;
    world.tickets = TicketCache::in_file(folder.path().join("tickets"));
    assert_eq!(is_refused(&world).await, 1);

    sleep(Duration::from_secs(3600)).await;
    assert_eq!(
        world.fetch_small().await.handshake.group,
        "X25519",
        "control: the tickets would have expired by now"
    );
}

#[tokio::test(start_paused = true)]
async fn h13_a_downgrade_is_remembered_from_a_file_that_can_no_longer_be_written() {
    let (mut world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("tickets");
    world.tickets = TicketCache::in_file(&path);
    world.serve(world.server());
    world.get_tickets().await;
    world.serve(world.server().groups("X25519"));
    world.client().get(url("/secret")).await.unwrap_err();

    let lock = folder.path().join("tickets.lock");
    fs::remove_file(&lock).and(fs::create_dir(&lock)).unwrap();
    world.tickets = TicketCache::in_file(&path);
    let error = world.client().get(url("/secret")).await.unwrap_err();
    assert!(matches!(error, http3::Error::Connection(ConnectionError::Downgrade)), "{error}");
    assert!(world.runs.take().is_empty());

    fs::remove_file(&path).unwrap();
    world.tickets = TicketCache::in_file(&path);
    assert_eq!(
        world.fetch_small().await.handshake.group,
        "X25519",
        "control: only the file stopped it"
    );
}

#[tokio::test(start_paused = true)]
async fn h13_after_one_classical_answer_the_reconnect_carries_the_request() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    world.serve(world.server().groups("X25519"));
    let swap_back = async {
        sleep(RTT * 3 / 4).await;
        world.serve(world.server());
    };
    let (fetched, ()) = tokio::join!(world.fetch_small(), swap_back);
    assert!(fetched.handshake.reconnected);
    assert_eq!(
        (fetched.handshake.group, fetched.handshake.early_data),
        ("X25519MLKEM768", EarlyData::Refused)
    );
    assert_eq!((fetched.round_trips, fetched.body), (3.0, pattern(1000)));
    assert_eq!(world.runs.take(), ["GET /bytes/1000"]);
}

#[tokio::test(start_paused = true)]
async fn h13_our_server_that_has_lost_its_key_needs_no_reconnect() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    world.serve(world.server());
    let fetched = world.fetch_small().await;
    assert!(fetched.handshake.hello_retry_request && !fetched.handshake.reconnected);
    assert_eq!((fetched.handshake.hqrt, fetched.round_trips), (Some(Mode::Kem), 3.0));
}

#[tokio::test(start_paused = true)]
async fn h9_no_early_data_is_sent_on_a_classical_ticket() {
    let world = World::new();
    world.serve(world.server().groups("X25519").classical_early_data(true));
    world.get_tickets().await;
    let fetched = world.fetch_small().await;
    assert_eq!(fetched.handshake.early_data_reason, Some(EarlyDataReason::ClassicalTicket));
    assert!(packets(&fetched.captured, Direction::ToServer, Kind::ZeroRtt).is_empty());
    let lax = world.client_with(|client| client.classical_early_data(true));
    assert_eq!(
        world.fetch_with(&lax, get_request("/")).await.handshake.early_data,
        EarlyData::Accepted,
        "control"
    );
}

#[tokio::test(start_paused = true)]
async fn h8_a_policy_failure_is_named_on_both_sides() {
    let world = World::new();
    let failure = async |server: ServerConfigBuilder, client: ClientConfigBuilder| {
        let _endpoint = world.listen(server);
        world.connect(client).await.unwrap_err()
    };
    let (server, client) = (|| world.server(), || world.client_config());
    assert!(matches!(
        failure(server().groups("X25519"), client().policy(Policy::RequirePq)).await,
        ConnectionError::PeerIsClassical
    ));
    assert!(matches!(
        failure(server().policy(Policy::Off), client().policy(Policy::Require)).await,
        ConnectionError::PeerLacksHqrt
    ));
    assert!(matches!(
        failure(server().policy(Policy::RequirePq), client().groups("X25519")).await,
        ConnectionError::PeerAlert(71)
    ));
    assert!(matches!(
        failure(server().policy(Policy::Require), client().policy(Policy::Off)).await,
        ConnectionError::PeerAlert(109)
    ));
    assert!(matches!(
        failure(server().alpn(["other"]), client()).await,
        ConnectionError::PeerAlert(120)
    ));

    let contradiction =
        server().policy(Policy::Require).groups("MLKEM1024:X25519").build().unwrap_err();
    assert!(contradiction.to_string().contains("meets the policy require"));
    assert!(
        client()
            .groups("X25519Kyber768Draft00")
            .build()
            .unwrap_err()
            .to_string()
            .contains("unknown group")
    );
}

#[tokio::test(start_paused = true)]
async fn h14_a_ticket_that_cannot_be_removed_from_the_file_is_not_used() {
    let (mut world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("tickets");
    world.tickets = TicketCache::in_file(&path);
    world.serve(world.server());
    world.get_tickets().await;
    let lock = folder.path().join("tickets.lock");
    fs::remove_file(&lock).and(fs::create_dir(&lock)).unwrap();
    world.tickets = TicketCache::in_file(&path);
    assert_eq!(world.fetch_small().await.handshake.kind, HandshakeKind::Full);
    assert_eq!(world.fetch_small().await.handshake.kind, HandshakeKind::Resumed, "from memory");
}
