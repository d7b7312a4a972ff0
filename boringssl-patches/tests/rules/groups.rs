//! H1.

use boring_sys::{MLKEM768_decap, MLKEM768_generate_key, MLKEM768_private_key};
use oqs_sys::kem::*;

use crate::harness::*;
use crate::messages::*;

#[test]
fn the_patched_libssl_is_the_one_running() {
    // `SSL_new` and the handshake are symbols that the stock library defines too.
    for transport in [Tcp, Quic] {
        assert_eq!(connect(transport, &hqrt(), &hqrt()).outcome(), (Some(Mode::Kem), None));
    }
}

#[test]
fn a_context_without_hqrt_behaves_as_upstream() {
    let server = stock_with(|context| context.set_curves_list("X25519").unwrap());
    let first = connect(Tcp, &stock(), &server);
    assert_eq!(first.hello().extension(HQRT), None);
    assert!(first.hello().listed_groups().contains(&0xfe32), "boring-sys's Kyber draft");
    assert_eq!(first.client.status().kem_operations, 0, "liboqs is not used");
    // Upstream's faults too: classical early data, any number of times.
    assert!(resume(&first, &stock(), &server).early_data_arrived());
    assert!(resume(&first, &stock(), &server).early_data_arrived());
}

#[test]
fn h1_a_peer_without_hqrt_gets_an_ordinary_post_quantum_handshake() {
    // The stock side runs BoringSSL's ML-KEM, and ours runs liboqs's.
    for group in ["X25519MLKEM768", "MLKEM1024"] {
        let plain = stock_with(|context| context.set_curves_list(group).unwrap());
        for transport in [Tcp, Quic] {
            for done in [
                connect(transport, &plain, &with_groups(group)),
                connect(transport, &with_groups(group), &plain),
            ] {
                assert_eq!(done.outcome(), (None, None));
                assert_eq!(done.client.stream.ssl().curve_name(), Some(group));
            }
        }
    }
}

#[test]
fn h1_a_kem_alone_is_post_quantum_but_not_hqrt() {
    let done = connect(Quic, &with_groups("X25519MLKEM768:MLKEM1024"), &with_groups("MLKEM1024"));
    assert_eq!(done.outcome(), (None, None));
    assert_eq!(done.tickets()[0].hqrt_info().origin, Origin::Pq);
}

#[test]
fn h1_every_group_can_be_set_by_its_code() {
    let sets = |code: u16| {
        let mut result = 0;
        hqrt_with(|_, context| {
            result = unsafe { boring_sys::SSL_CTX_set1_group_ids(context.as_ptr(), &code, 1) };
        });
        result == 1
    };
    assert_eq!([0x11eb, 0x11ec, 0x11ed, 0x0200, 0x0201, 0x0202].map(sets), [true; 6]);
    assert_eq!([0, 0x11ee].map(sets), [false; 2]);
}

#[test]
fn h1_the_kyber_drafts_stay_off() {
    assert_eq!(
        connect(Tcp, &hqrt(), &hqrt()).hello().listed_groups(),
        [X25519_MLKEM768, X25519, 23, 24]
    );
    let draft = stock_with(|context| context.set_curves_list("P256Kyber768Draft00").unwrap());
    assert!(!connect(Tcp, &draft, &hqrt()).completed());
    assert!(connect(Tcp, &draft, &stock()).completed(), "control");
}

#[test]
fn h1_an_encapsulation_key_that_fails_the_modulus_check_is_refused() {
    let done = Pair::new(Quic, &hqrt(), &hqrt())
        .tampering(CLIENT_HELLO, |hello| {
            hello.edit_extension(KEY_SHARE, |shares| shares[6..9].fill(0xff))
        })
        .run();
    assert_eq!(done.server.alert(), ILLEGAL_PARAMETER);
}

#[test]
fn h1_a_server_share_of_the_wrong_size_is_refused() {
    for length in [1, 1088, 1119, 1121] {
        let done = Pair::new(Quic, &hqrt(), &hqrt())
            .tampering(SERVER_HELLO, move |hello| {
                hello.edit_extension(KEY_SHARE, |share| {
                    share.resize(4 + usize::from(length), 9);
                    share[2..4].copy_from_slice(&u16::to_be_bytes(length));
                });
            })
            .run();
        assert_eq!(done.client.alert(), ILLEGAL_PARAMETER, "{length} bytes");
    }
}

#[test]
fn liboqs_agrees_with_boringssl_on_keys_secrets_and_implicit_rejection() {
    let kem = unsafe { OQS_KEM_new(c"ML-KEM-768".as_ptr()) };
    for round in 0..50 {
        let (mut seed, mut public, mut private) = ([0; 64], [0; 1184], [0; 2400]);
        let (mut their_public, mut their_private) = ([0; 1184], MLKEM768_private_key::default());
        let (mut ciphertext, mut sent, mut ours, mut theirs) =
            ([0; 1088], [0; 32], [0; 32], [0; 32]);
        let damaged = round % 2 == 1;
        unsafe {
            MLKEM768_generate_key(their_public.as_mut_ptr(), seed.as_mut_ptr(), &mut their_private);
            OQS_KEM_keypair_derand(kem, public.as_mut_ptr(), private.as_mut_ptr(), seed.as_ptr());
            OQS_KEM_encaps(kem, ciphertext.as_mut_ptr(), sent.as_mut_ptr(), public.as_ptr());
            ciphertext[round] ^= u8::from(damaged);
            OQS_KEM_decaps(kem, ours.as_mut_ptr(), ciphertext.as_ptr(), private.as_ptr());
            MLKEM768_decap(
                theirs.as_mut_ptr(),
                ciphertext.as_ptr(),
                ciphertext.len(),
                &their_private,
            );
        }
        assert_eq!(public, their_public);
        assert_eq!(ours, theirs);
        assert_eq!(theirs == sent, !damaged);
    }
    unsafe { OQS_KEM_free(kem) };
}

#[test]
#[cfg(target_arch = "x86_64")]
fn liboqs_takes_its_vectorised_path_where_the_processor_has_one() {
    let capable = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2");
    assert_eq!(kem_implementation(), if capable { "avx2" } else { "portable" });
}
