//! `stored/` has what version 0.1.0 wrote for one connection with a client certificate.

use std::path::Path;

use tempfile::TempDir;

use crate::harness::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Serves from a copy of the state directory, an hour after it was written. Gives a client's connections,
/// one after each of `pauses`.
async fn handshakes(is_fleet: bool, pauses: &[Duration]) -> Vec<Handshake> {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stack/stored");
    let (mut world, folder) = (World::new(), TempDir::new().unwrap());
    for name in ["tickets", "ticket-keys.json", "node.json"] {
        std::fs::copy(stored.join(name), folder.path().join(name)).unwrap();
    }
    let key_file = folder.path().join("ticket-keys.json");
    clock::step_wall_to(TicketKeyFile::at(&key_file).list().unwrap()[0].seals_from + HOUR);
    world.tickets = TicketCache::in_file(folder.path().join("tickets"));
    let [site, alice] = ["site", "alice"].map(|name| {
        let file = stored.join(format!("{name}.pem"));
        let trust = Trust::from_pem_file(stored.join(format!("{name}-ca.pem"))).unwrap();
        (Identity::from_pem_files(&file, &file).unwrap(), trust)
    });
    let host = Host::new([HOST], site.0).client_auth(ClientAuth::Required(alice.1));
    let server = ServerConfig::for_hosts([host]).state_dir(folder.path());
    world.serve(match is_fleet {
        true => server.ticket_keys(TicketKeys::from_fleet_file(key_file).unwrap()),
        false => server,
    });

    let mut handshakes = Vec::new();
    for pause in pauses {
        sleep(*pause).await;
        let client = world.client_with(|it| it.trust(site.1.clone()).identity(alice.0.clone()));
        handshakes.push(world.fetch_with(&client, get_request("/")).await.handshake);
    }
    handshakes
}

#[tokio::test(start_paused = true)]
async fn h15_a_ticket_of_the_first_release_resumes_with_a_rekey_and_without_early_data() {
    for is_fleet in [false, true] {
        let [first, second] = &handshakes(is_fleet, &[Duration::ZERO; 2]).await[..] else {
            panic!()
        };
        assert_eq!(
            (first.kind, first.hqrt, first.early_data),
            (HandshakeKind::Resumed, Some(Mode::Kem), EarlyData::Refused)
        );
        assert_eq!(
            (second.kind, second.has_post_quantum_early_data()),
            (HandshakeKind::Resumed, !is_fleet)
        );
    }
}

/// Its session does not say when its chain expires.
#[tokio::test(start_paused = true)]
async fn h15_the_successors_of_such_a_ticket_expire_with_it() {
    let handshakes = handshakes(false, &[Duration::ZERO, 22 * HOUR, 2 * HOUR]).await;
    let kinds: Vec<_> = handshakes.iter().map(|handshake| handshake.kind).collect();
    assert_eq!(kinds, [HandshakeKind::Resumed, HandshakeKind::Resumed, HandshakeKind::Full]);
}
