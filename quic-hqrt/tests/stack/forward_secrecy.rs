//! Record now, steal later. After the connections, the thief gets the ticket keys, the state directory,
//! the store's contents, the client's tickets file and every X25519 secret. It opens tickets as H15
//! says, with none of the product's code.

use std::fs;

use aes_gcm_siv::aead::{Aead, Payload};
use aes_gcm_siv::{Aes256GcmSiv, KeyInit};
use base64::prelude::{BASE64_STANDARD, Engine};
use boringssl_patches::test_hooks::leak_secrets;
use hkdf::Hkdf;
use quic_hqrt::messages::Transport;
use sha2::Sha256;

use crate::attacker::{Recording, SECRET_MESSAGE};
use crate::harness::*;
use crate::replay::Faulty;
use crate::restart::unseal;
use crate::{attacker, dtls_attacker};

#[derive(Clone, Copy, PartialEq)]
enum Theft {
    AfterUse,
    /// The control: the store erases nothing.
    WithoutErasure,
    /// What remains: the store is also stolen before the last ticket is used.
    OfTheLiveStore,
}

/// Each file in `folder`, unsealed, and what each base64 string in them stands for.
fn files_in(folder: &std::path::Path) -> Vec<Vec<u8>> {
    let files: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| fs::read(entry.unwrap().path()).unwrap())
        .collect();
    let strings = files.iter().flat_map(|file| file.split(|byte| *byte == b'"'));
    let decoded: Vec<_> = strings.filter_map(|text| BASE64_STANDARD.decode(text).ok()).collect();
    let store = fs::read(folder.join("ticket-secrets")).map(|file| unseal(&file).unwrap());
    [files, decoded, store.into_iter().collect()].concat()
}

fn open(key: &[u8], sealed: &[u8], aad: &[u8]) -> Option<Vec<u8>> {
    Aes256GcmSiv::new_from_slice(key)
        .ok()?
        .decrypt(&[0; 12].into(), Payload { msg: sealed, aad })
        .ok()
}

/// The session in the ticket of `hello`, if any 32 bytes of the stolen data are that ticket's secret.
fn open_ticket(
    hello: &[u8],
    transport: Transport,
    key_file: &[u8],
    stolen: &[Vec<u8>],
) -> Option<Vec<u8>> {
    let key = &serde_json::from_slice::<serde_json::Value>(key_file).unwrap()["keys"][0];
    let [name, key] = ["name", "secret"]
        .map(|field| BASE64_STANDARD.decode(key[field].as_str().unwrap()).unwrap());
    let start = hello.windows(9).position(|bytes| bytes[0] == 2 && bytes[1..] == name).unwrap();
    let length = u16::from_be_bytes([hello[start - 2], hello[start - 1]]);
    let (sealed_id, sealed_session) = hello[start..][..length.into()][9..].split_at(28);
    assert!(open(&key, sealed_id, &[2]).is_some(), "the thief has the right ticket key");

    let aad =
        [&[2, if transport == Transport::Quic { 1 } else { 2 }, 0, 0], HOST.as_bytes()].concat();
    stolen.iter().flat_map(|bytes| bytes.windows(32)).find_map(|secret| {
        let mut own_key = [0; 32];
        let both = Hkdf::<Sha256>::new(None, &[&key, secret].concat());
        both.expand(b"HQRT single-use ticket", &mut own_key).unwrap();
        open(&own_key, sealed_session, &aad)
    })
}

/// Makes a first connection and three compact resumptions. Says which of those the thief reads.
async fn thief_reads(transport: Transport, theft: Theft) -> Vec<bool> {
    leak_secrets();
    let (world, [state, client, logs]) =
        (World::new(), [(); 3].map(|()| tempfile::tempdir().unwrap()));
    let never_erasing = Faulty::new(0, true);
    let start = || {
        let server = world.server().state_dir(state.path());
        let server = if theft == Theft::WithoutErasure {
            server.replay_store(never_erasing.clone())
        } else {
            server
        };
        let config = server.build().unwrap();
        world.echo_with(transport, config.clone());
        config
    };
    let (mut server, mut recordings, mut stolen) = (start(), Vec::new(), Vec::new());
    for round in 0..4 {
        if round == 3 && theft == Theft::OfTheLiveStore {
            server.hand_over();
            stolen = files_in(state.path());
            server = start();
        }
        let mut settings = Logs::default();
        let key_log = settings.key_log.insert(logs.path().join(round.to_string())).clone();
        let tickets = TicketCache::in_file(client.path().join("tickets"));
        let exchange = world
            .wake(transport, world.client_config().tickets(tickets).logs(settings), SECRET_MESSAGE)
            .await;
        if round > 0 {
            assert_eq!(
                (exchange.handshake.hqrt, exchange.handshake.early_data),
                (Some(Mode::Inherit), EarlyData::Accepted)
            );
            recordings.push(Recording::new(exchange.captured, &key_log));
        }
    }
    // This writes out all that the store holds.
    server.hand_over();
    stolen.extend(
        [files_in(state.path()), files_in(client.path()), never_erasing.retained()].concat(),
    );
    let key_file = fs::read(state.path().join("ticket-keys.json")).unwrap();

    let reads = |recording: &Recording| {
        let (hello, reads_early, reads_handshake): (_, Reads, Reads) = match transport {
            Transport::Quic => (
                crate::packets::client_hello(&recording.captured),
                attacker::psk_opens_early_data,
                attacker::psk_opens_handshake,
            ),
            _ => (
                dtls_attacker::client_hello(recording),
                dtls_attacker::psk_opens_early_data,
                dtls_attacker::psk_opens_handshake,
            ),
        };
        let session = open_ticket(&hello, transport, &key_file, &stolen);
        // A PSK is an OCTET STRING of 32 bytes, in a ticket or in the client's file.
        let psks = session
            .iter()
            .chain(&stolen)
            .flat_map(|bytes| bytes.windows(34))
            .filter_map(|bytes| bytes.strip_prefix(&[4, 32]));
        let psks: Vec<_> = psks.collect();
        assert!(!psks.is_empty(), "the thief has found the PSKs of the client's unspent tickets");
        let [early, rest] = [reads_early, reads_handshake]
            .map(|reads| psks.iter().any(|psk| reads(recording, psk)));
        assert_eq!(early, rest);
        early
    };
    recordings.iter().map(reads).collect()
}

type Reads = fn(&Recording, &[u8]) -> bool;

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn h16_the_thief_reads_nothing_of_a_used_ticket_s_connection() {
    for transport in [Transport::Quic, Transport::Dtls] {
        assert_eq!(thief_reads(transport, Theft::AfterUse).await, [false; 3]);
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn control_without_erasure_the_thief_reads_every_connection() {
    for transport in [Transport::Quic, Transport::Dtls] {
        assert_eq!(thief_reads(transport, Theft::WithoutErasure).await, [true; 3]);
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn a_thief_of_the_live_store_reads_only_what_comes_after() {
    assert_eq!(thief_reads(Transport::Quic, Theft::OfTheLiveStore).await, [false, false, true]);
}
