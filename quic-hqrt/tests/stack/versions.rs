//! QUIC version 2, and how a version is agreed (RFC 9369, RFC 9368).

use quic_hqrt::QuicVersion::{V1, V2};
use sha2::{Digest, Sha256};

use crate::harness::*;

const BOTH: [QuicVersion; 2] = [V2, V1];

async fn fetch_in(world: &World, versions: &[QuicVersion]) -> Fetched {
    let client = world.client_with(|config| config.versions(versions.iter().copied()));
    world.fetch_with(&client, get_request("/bytes/1000")).await
}

/// The versions of the datagrams that begin with a long header, without repeats.
fn on_the_wire(fetched: &Fetched, direction: Direction) -> Vec<u32> {
    let sent = fetched.captured.iter().filter(|sent| sent.direction == direction);
    let mut codes: Vec<_> = sent
        .filter(|sent| sent.payload[0] & 0x80 != 0)
        .map(|sent| u32::from_be_bytes(sent.payload[1..5].try_into().unwrap()))
        .collect();
    codes.dedup();
    codes
}

#[tokio::test(start_paused = true)]
async fn version_2_needs_a_server_that_prefers_it_or_a_client_that_starts_in_it() {
    const CODE_2: u32 = 0x6b33_43cf;
    for (server, client, from_client, agreed) in [
        (&BOTH[..], &BOTH[..], &[1, CODE_2][..], V2),
        (&BOTH, &[V1, V2], &[1, CODE_2], V2),
        (&BOTH, &[V1], &[1], V1),
        (&[V1, V2], &BOTH, &[1], V1),
        (&[V1, V2], &[V2], &[CODE_2], V2),
        (&[V1], &BOTH, &[1], V1),
    ] {
        let world = World::new();
        world.serve(world.server().versions(server.iter().copied()));
        let fetched = fetch_in(&world, client).await;
        assert_eq!((fetched.handshake.quic_version, fetched.round_trips), (Some(agreed), 2.0));
        assert_eq!(on_the_wire(&fetched, Direction::ToServer), from_client);
        assert_eq!(on_the_wire(&fetched, Direction::ToClient), [agreed.code()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_resumed_connection_is_in_its_tickets_version_and_keeps_its_early_data() {
    for (first, version) in [(&BOTH[..], V2), (&[V1], V1)] {
        let world = World::new();
        world.serve(world.server().versions(BOTH));
        fetch_in(&world, first).await;
        let fetched = fetch_in(&world, &BOTH).await;
        assert!(fetched.handshake.has_post_quantum_early_data());
        assert_eq!((fetched.first_flight().len(), fetched.round_trips), (1, 1.0));
        assert_eq!(on_the_wire(&fetched, Direction::ToServer), [version.code()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_keeps_a_ticket_out_of_the_other_version() {
    let world = World::new();
    world.serve(world.server());
    fetch_in(&world, &[V2]).await;
    assert_eq!(fetch_in(&world, &[V1]).await.handshake.early_data, EarlyData::NotOffered);
    assert_eq!(fetch_in(&world, &[V2]).await.handshake.early_data, EarlyData::Accepted);
}

#[tokio::test]
async fn a_server_refuses_a_ticket_of_the_other_version() {
    for names in [&["*"][..], &[HOST, "b.test"]] {
        for (issued_in, offered_in) in [(V1, V1), (V1, V2), (V2, V1), (V2, V2)] {
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("tickets");
            // In real time, because the file is written on another thread.
            let world = World {
                network: Network::new(Path::default()),
                certificates: Certificates::request([HOST]).issue().unwrap(),
                tickets: TicketCache::in_file(&file),
                hellos: Journal::default(),
                runs: Journal::default(),
                server_state: (TicketKeys::in_memory(), MemoryReplayStore::new(0).into()),
            };
            let identity = world.certificates.identity().unwrap();
            let hosts = names.iter().map(|name| Host::new([*name], identity.clone()));
            world.serve(ServerConfig::for_hosts(hosts));
            fetch_in(&world, &[issued_in]).await;

            relabel(&file, offered_in);
            let handshake = fetch_in(&world, &[offered_in]).await.handshake;
            let expected = match issued_in == offered_in {
                true => (HandshakeKind::Resumed, EarlyData::Accepted),
                false => (HandshakeKind::Full, EarlyData::Refused),
            };
            assert_eq!((handshake.kind, handshake.early_data), expected, "{names:?} {issued_in}");
        }
    }
}

/// Makes the tickets in a file pass for those of `version`.
fn relabel(file: &std::path::Path, version: QuicVersion) {
    let text = std::fs::read_to_string(file).unwrap();
    let (header, record) = text.trim_end().split_once('\n').unwrap();
    let label = if version == V2 { r#""version":"v2","session""# } else { r#""session""# };
    let json = record
        .split_once(' ')
        .unwrap()
        .1
        .replace(r#","version":"v2""#, "")
        .replace(r#""session""#, label);
    let checksum = hex::encode(&Sha256::digest(&json)[..8]);
    std::fs::write(file, format!("{header}\n{checksum} {json}\n")).unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_switch_survives_retry_and_the_loss_of_any_datagram() {
    for retry in [Retry::UnderLoad, Retry::Always] {
        for direction in [Direction::ToServer, Direction::ToClient] {
            for lost in 0..6 {
                let world = World::new();
                world.serve(world.server().versions(BOTH).retry(retry));
                for early_data in [EarlyData::NotOffered, EarlyData::Accepted] {
                    world.lose(direction, [lost]);
                    let handshake = fetch_in(&world, &BOTH).await.handshake;
                    assert_eq!(
                        (handshake.quic_version, handshake.retry, handshake.early_data),
                        (Some(V2), retry == Retry::Always, early_data),
                        "{direction:?} {lost}"
                    );
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_are_updated_in_version_2() {
    let world = World::new();
    echo(world.listen(world.server()));
    let connection = world.connect(world.client_config().versions([V2])).await.unwrap();
    connection.update_keys();
    assert!(ask(&connection, pattern(200_000)).await.unwrap() == pattern(200_000));
    assert_eq!(connection.stats().key_updates, 1);
}

#[tokio::test(start_paused = true)]
async fn version_negotiation_leads_to_one_more_attempt_or_a_clear_error() {
    let world = World::new();
    world.serve(world.server().versions([V2]));
    let first = fetch_in(&world, &BOTH).await;
    assert_eq!((first.handshake.quic_version, first.round_trips), (Some(V2), 3.0));
    let refused = world.connect(world.client_config()).await;
    assert!(matches!(refused, Err(ConnectionError::VersionMismatch)), "{refused:?}");

    world.serve(world.server().versions([V1]));
    world.forget();
    let second = fetch_in(&world, &BOTH).await;
    assert_eq!((second.handshake.quic_version, second.round_trips), (Some(V1), 3.0));
    assert_eq!(
        (second.handshake.early_data, second.handshake.reconnected),
        (EarlyData::Refused, true)
    );
    assert_eq!(world.runs.take(), ["GET /bytes/1000"]);

    let error = world.client_config().versions([]).build().unwrap_err();
    assert!(error.to_string().contains("at least one QUIC version"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn h13_version_negotiation_does_not_lead_early_data_to_classical_keys() {
    for has_ticket in [false, true] {
        let world = World::new();
        if has_ticket {
            world.serve(world.server().versions([V1]));
            world.get_tickets().await;
        }
        world.serve(world.server().versions([V2]).policy(Policy::Off).groups("X25519"));
        let client = world.client_with(|config| config.versions(BOTH));
        let result = client.get(url("/bytes/10")).await;
        assert_eq!(
            (result.is_ok(), world.runs.take().len()),
            (!has_ticket, usize::from(!has_ticket))
        );
    }
}

/// A Version Negotiation packet that answers a client's datagram.
fn negotiation(datagram: &[u8], offered: QuicVersion) -> Vec<u8> {
    let (destination, rest) = datagram[5..].split_at(1 + usize::from(datagram[5]));
    let source = &rest[..1 + usize::from(rest[0])];
    [&[0xc0, 0, 0, 0, 0], source, destination, &offered.code().to_be_bytes()].concat()
}

#[tokio::test(start_paused = true)]
async fn a_forged_version_negotiation_packet_is_found_out() {
    // The same packet tells the truth about the first server, and lies about the second.
    for (versions, is_true) in [(&[V2][..], true), (&BOTH, false)] {
        let world = World::new();
        echo(world.listen(world.server().versions(versions.iter().copied())));
        world.lose(Direction::ToServer, [0, 1]);
        world.network.start_capture();
        let connecting =
            tokio::spawn(world.connect(world.client_config().versions(BOTH)).into_future());
        sleep(RTT).await;

        let Captured { client, payload, .. } = world.network.captured().remove(0);
        world.network.inject_to_client(client, &negotiation(&payload, V2));
        // The second attempt ignores another such packet.
        world.network.start_capture();
        sleep(RTT / 2 + RTT / 10).await;
        let sent = world.network.captured();
        let second = sent.iter().rfind(|sent| sent.direction == Direction::ToServer).unwrap();
        assert_eq!(second.payload[1..5], V2.code().to_be_bytes());
        world.network.inject_to_client(client, &negotiation(&second.payload, V1));
        match connecting.await.unwrap() {
            Ok(_) => assert!(is_true),
            Err(error) => {
                assert!(!is_true && matches!(error, ConnectionError::PeerMisbehaved(0x11)))
            }
        }
    }
}
