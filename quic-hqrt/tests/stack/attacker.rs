//! Record now, decrypt later. The attacker has the packets and every X25519 secret, as if from a
//! quantum computer, and runs the key schedule with its own code.

use boringssl_patches::test_hooks::{CLASSICAL_SECRET, RESUMPTION_SECRET, leak_secrets};
use sha2::{Digest, Sha256};

use crate::harness::*;
use crate::packets::*;

pub(crate) const SECRET_MESSAGE: &[u8] = b"attack at dawn";

/// One connection as the attacker has it.
pub(crate) struct Recording {
    pub(crate) captured: Vec<Captured>,
    pub(crate) x25519_secret: Vec<u8>,
    pub(crate) resumption_secret: Vec<u8>,
}

impl Recording {
    /// The log holds the traffic secrets too, and the attacker gets none of those.
    pub(crate) fn new(captured: Vec<Captured>, key_log: &std::path::Path) -> Self {
        let log = std::fs::read_to_string(key_log).unwrap();
        let leaked = |label| {
            let line = log.lines().find(|line| line.starts_with(label)).unwrap();
            hex::decode(line.rsplit(' ').next().unwrap()).unwrap()
        };
        Self {
            captured,
            x25519_secret: leaked(CLASSICAL_SECRET),
            resumption_secret: leaked(RESUMPTION_SECRET),
        }
    }
}

/// With no ML-KEM secret, leaving it out or blank is all that there is to try.
pub(crate) fn handshake_guesses(x25519_secret: &[u8], client_random: &[u8]) -> [Vec<u8>; 4] {
    let hqrt_salt = [b"HQRT-v1", client_random].concat();
    [
        x25519_secret.to_vec(),
        [&[0; 32], x25519_secret].concat(),
        extract(&hqrt_salt, x25519_secret),
        extract(&hqrt_salt, &[x25519_secret, &[0; 32]].concat()),
    ]
}

/// What a ticket's PSK could be expanded from: the RMS itself, or an HRMS.
pub(crate) fn psk_root_guesses(rms: &[u8], nonce: u8, x25519_secret: &[u8]) -> [Vec<u8>; 4] {
    let hrms = |ticket_secret: &[u8]| {
        extract(&[&[nonce], &b"HRMS"[..]].concat(), &[rms, ticket_secret].concat())
    };
    [rms.to_vec(), hrms(&[]), hrms(&[0; 32]), hrms(x25519_secret)]
}

/// Records a full handshake and two resumptions. Each sends the message as early as it can.
async fn record(change: fn(ClientConfigBuilder) -> ClientConfigBuilder) -> [Recording; 3] {
    leak_secrets();
    let world = World::new();
    let seen = echo(world.listen(world.server().classical_early_data(true)));
    let folder = tempfile::tempdir().unwrap();
    let mut recordings = Vec::new();
    for round in 0..3 {
        let mut logs = Logs::default();
        let key_log = logs.key_log.insert(folder.path().join(round.to_string())).clone();
        world.network.start_capture();
        let connection = world
            .connect(change(world.client_config()).logs(logs))
            .early()
            .await
            .unwrap()
            .assume_replay_safe();
        ask(&connection, SECRET_MESSAGE).await.unwrap();
        assert_eq!(
            connection.handshake().unwrap().cipher_suite,
            "TLS_AES_128_GCM_SHA256",
            "the attacker knows no other"
        );
        leave(connection).await;
        assert_eq!(seen.take(), [(SECRET_MESSAGE.to_vec(), round > 0)]);
        recordings.push(Recording::new(world.network.captured(), &key_log));
    }
    recordings.try_into().ok().unwrap()
}

fn derive_secret(secret: &[u8], label: &str, transcript: &[u8]) -> Vec<u8> {
    expand_label(secret, label, &Sha256::digest(transcript), 32)
}

fn hellos(captured: &[Captured]) -> Option<Vec<u8>> {
    let first_destination = &packets(captured, Direction::ToServer, Kind::Initial)[0].destination;
    let server_initials = packets(captured, Direction::ToClient, Kind::Initial);
    let server_hello =
        crypto_stream(&server_initials, &initial_secret(first_destination, "server in"))?;
    Some([client_hello(captured), server_hello].concat())
}

/// Works out a full handshake's resumption secret from the packets and the X25519 secret.
fn break_handshake(Recording { captured, x25519_secret, .. }: &Recording) -> Option<Vec<u8>> {
    let hellos = hellos(captured)?;
    handshake_guesses(x25519_secret, &hellos[6..38]).iter().find_map(|shared| {
        let handshake_secret =
            extract(&derive_secret(&extract(&[0; 32], &[0; 32]), "derived", &[]), shared);
        let flight = |direction, label| {
            crypto_stream(
                &packets(captured, direction, Kind::Handshake),
                &derive_secret(&handshake_secret, label, &hellos),
            )
        };
        let flights = [
            flight(Direction::ToClient, "s hs traffic")?,
            flight(Direction::ToServer, "c hs traffic")?,
        ];
        let master_secret = extract(&derive_secret(&handshake_secret, "derived", &[]), &[0; 32]);
        Some(derive_secret(
            &master_secret,
            "res master",
            &[&hellos[..], &flights.concat()].concat(),
        ))
    })
}

/// Whether the message can be read in `resumed`'s 0-RTT packets, given the earlier connection's RMS.
fn reads_early_data(resumed: &Recording, resumption_secret: &[u8]) -> bool {
    (0..4u8).any(|nonce| {
        psk_root_guesses(resumption_secret, nonce, &resumed.x25519_secret).iter().any(|root| {
            psk_opens_early_data(resumed, &expand_label(root, "resumption", &[nonce], 32))
        })
    })
}

pub(crate) fn psk_opens_early_data(resumed: &Recording, psk: &[u8]) -> bool {
    let hello = client_hello(&resumed.captured);
    let early_packets = packets(&resumed.captured, Direction::ToServer, Kind::ZeroRtt);
    assert!(!early_packets.is_empty());
    let secret = derive_secret(&extract(&[0; 32], psk), "c e traffic", &hello);
    let mut opened = early_packets.iter().filter_map(|packet| packet.open(&secret));
    opened.any(|frames| frames.windows(SECRET_MESSAGE.len()).any(|bytes| bytes == SECRET_MESSAGE))
}

/// Of a compact resumption. All of its later keys follow from the handshake secret.
pub(crate) fn psk_opens_handshake(
    Recording { captured, x25519_secret, .. }: &Recording,
    psk: &[u8],
) -> bool {
    let secret = extract(&derive_secret(&extract(&[0; 32], psk), "derived", &[]), x25519_secret);
    let key = derive_secret(&secret, "s hs traffic", &hellos(captured).unwrap());
    packets(captured, Direction::ToClient, Kind::Handshake)[0].open(&key).is_some()
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn control_the_attacker_reads_classical_early_data() {
    let [first, second, _] =
        record(|client| client.groups("X25519").classical_early_data(true)).await;
    let broken = break_handshake(&first).unwrap();
    assert_eq!(broken, first.resumption_secret);
    assert!(reads_early_data(&second, &broken));
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn the_attacker_cannot_read_hqrt_early_data() {
    let [first, second, third] = record(|client| client).await;
    assert_eq!(break_handshake(&first), None);
    for resumed in [&second, &third] {
        assert!(
            !reads_early_data(resumed, &first.x25519_secret)
                && !reads_early_data(resumed, &second.x25519_secret)
        );
    }
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn given_the_rms_the_attacker_reads_ordinary_hybrid_early_data() {
    let [first, second, _] = record(|client| client.policy(Policy::Off)).await;
    assert_eq!(break_handshake(&first), None);
    assert!(reads_early_data(&second, &first.resumption_secret));
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
async fn given_the_rms_the_attacker_still_cannot_read_that_of_a_ticket_with_a_ciphertext() {
    let [first, second, third] = record(|client| client).await;
    assert!(!reads_early_data(&second, &first.resumption_secret));
    // The control: its HRMS is right, for the ticket of a compact handshake has no ciphertext.
    assert!(reads_early_data(&third, &second.resumption_secret));
}
