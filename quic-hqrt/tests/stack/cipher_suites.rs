//! The choice of TLS 1.3 cipher suites.

use quic_hqrt::CipherSuite::{Aes128Gcm, Aes256Gcm, ChaCha20Poly1305};

use crate::harness::*;
use crate::packets::client_hello;

#[tokio::test(start_paused = true)]
async fn a_client_offers_only_its_suites_and_keeps_their_tickets_apart() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    for (suite, name) in
        [(ChaCha20Poly1305, "TLS_CHACHA20_POLY1305_SHA256"), (Aes256Gcm, "TLS_AES_256_GCM_SHA384")]
    {
        for early_data in [EarlyData::NotOffered, EarlyData::Accepted] {
            let client = world.client_with(|config| config.cipher_suites([suite, suite]));
            let fetched = world.fetch_with(&client, get_request("/bytes/10")).await;
            assert_eq!(
                (fetched.handshake.cipher_suite, fetched.handshake.early_data),
                (name, early_data)
            );
            // After the header, the version, the random and an empty session ID.
            let offered = &client_hello(&fetched.first_flight())[39..43];
            assert_eq!(offered, [[0, 2], (suite as u16).to_be_bytes()].concat());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_chooses_in_its_own_order_and_refuses_a_client_with_none_of_its_suites() {
    let world = World::new();
    world.serve(world.server().cipher_suites([Aes256Gcm, ChaCha20Poly1305]));
    assert_eq!(world.fetch_small().await.handshake.cipher_suite, "TLS_AES_256_GCM_SHA384");
    let refused = world.connect(world.client_config().cipher_suites([Aes128Gcm])).await;
    assert!(matches!(refused, Err(ConnectionError::PeerAlert(40))), "{refused:?}");
    let error = world.server().cipher_suites([]).build().unwrap_err();
    assert!(error.to_string().contains("at least one cipher suite"), "{error}");
}
