//! A clean stop hands the tickets' secrets to the next start, and to no copy of it.

use std::fs;
use std::future::IntoFuture;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::*;
use crate::replay::replay;

const FILES: [&str; 3] = ["ticket-keys.json", "node.json", "ticket-secrets"];

fn start(world: &World, state: &Path) -> ServerConfig {
    let config = world.server().state_dir(state).build().unwrap();
    let endpoint = Endpoint::server_on(config.clone(), world.network.server_socket()).unwrap();
    let server = http3::serve(endpoint, world.application(axum::Router::new()));
    tokio::spawn(server.allow_early(|_| true).into_future());
    config
}

fn copy(from: &Path, to: &Path) {
    FILES.iter().for_each(|file| _ = fs::copy(from.join(file), to.join(file)).unwrap());
}

#[tokio::test(start_paused = true)]
async fn h16_after_a_clean_stop_early_data_works_at_once_and_a_replay_is_still_known() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let first_run = start(&world, state.path());
    world.get_tickets().await;
    let flight = world.fetch_small().await.first_flight();
    first_run.hand_over();
    let secrets = state.path().join("ticket-secrets");
    assert_eq!(fs::metadata(&secrets).unwrap().permissions().mode() & 0o777, 0o600);

    start(&world, state.path());
    assert!(!secrets.exists());
    world.forget();
    replay(&world, &flight, 1).await;
    let fetched = world.fetch_small().await;
    assert_eq!((fetched.handshake.hqrt, fetched.round_trips), (Some(Mode::Inherit), 1.0));
    assert_eq!(world.verdicts(), [Some(EarlyDataReason::Replay), None]);
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
}

#[tokio::test(start_paused = true)]
async fn h16_dropping_a_server_saves_its_secrets_too() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let first_run = world.serve(world.server().state_dir(state.path()));
    world.get_tickets().await;
    first_run.abort();
    sleep(Duration::from_secs(4)).await;
    start(&world, state.path());
    assert_eq!(world.fetch_small().await.handshake.early_data, EarlyData::Accepted);
}

#[tokio::test(start_paused = true)]
async fn h16_a_crash_or_a_damaged_file_costs_one_full_handshake() {
    for damage in [None, Some(0), Some(30), Some(75)] {
        let (world, state) = (World::new(), tempfile::tempdir().unwrap());
        let first_run = start(&world, state.path());
        world.get_tickets().await;
        let secrets = state.path().join("ticket-secrets");
        if let Some(length) = damage {
            first_run.hand_over();
            fs::write(&secrets, &fs::read(&secrets).unwrap()[..length]).unwrap();
        }
        start(&world, state.path());
        assert!(!secrets.exists());
        let after = world.fetch_small().await.handshake;
        assert_eq!((after.kind, after.hqrt), (HandshakeKind::Full, Some(Mode::Kem)));
        assert_eq!(world.fetch_small().await.handshake.early_data, EarlyData::Accepted);
    }
}

/// The flight is made after the copy, so that the copy has its secret unspent.
#[tokio::test(start_paused = true)]
async fn h16_a_copied_or_restored_state_directory_never_runs_a_flight_again() {
    for is_in_place in [false, true] {
        let (world, [state, backup]) =
            (World::new(), [(); 2].map(|()| tempfile::tempdir().unwrap()));
        let first_run = start(&world, state.path());
        world.get_tickets().await;
        first_run.hand_over();
        copy(state.path(), backup.path());
        start(&world, state.path());
        let flight = world.fetch_small().await.first_flight();

        if is_in_place {
            copy(backup.path(), state.path());
        }
        start(&world, if is_in_place { state.path() } else { backup.path() });
        replay(&world, &flight, 1).await;
        assert_eq!(world.verdicts(), [None, Some(EarlyDataReason::OtherStore)]);
        assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_copy_of_the_file_holds_no_secret_once_it_has_been_read() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let first_run = start(&world, state.path());
    world.get_tickets().await;
    first_run.hand_over();
    let copy = fs::read(state.path().join("ticket-secrets")).unwrap();
    assert!(unseal(&copy).is_some(), "control");
    start(&world, state.path());
    assert_eq!(unseal(&copy), None);
}

/// What is in a `ticket-secrets` file, if its key is on this machine.
pub(crate) fn unseal(file: &[u8]) -> Option<Vec<u8>> {
    use aes_gcm::aead::{Aead, KeyInit, Payload};
    let (aad, rest) = file.split_at(24);
    let folder = std::env::var("RUNTIME_DIRECTORY").unwrap_or("/dev/shm".into());
    let key = fs::read(format!("{folder}/hqrt-handover-{}", hex::encode(&rest[..16]))).ok()?;
    let msg = &[&rest[32..], &rest[16..32]].concat();
    aes_gcm::Aes256Gcm::new_from_slice(&key)
        .unwrap()
        .decrypt(&[0; 12].into(), Payload { msg, aad })
        .ok()
}
