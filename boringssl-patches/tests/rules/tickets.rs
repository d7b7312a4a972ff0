//! H15.

use boring::aead::{AeadCtx, Algorithm};
use boring::ssl::{SslContext, SslVerifyMode, SslVersion};

use crate::harness::*;
use crate::messages::*;

#[test]
fn h15_a_ticket_is_sealed_with_aes_256_gcm_siv_under_a_named_key() {
    let done = visit(Quic, &hqrt(), &hqrt());
    let message = done.server.sent(NEW_SESSION_TICKET).remove(0);
    let ticket = message.ticket();
    assert_eq!(ticket[..9], [1; 9], "version, then the key's name");

    let siv = unsafe { Algorithm::from_ptr(boring_sys::EVP_aead_aes_256_gcm_siv()) };
    let (mut session, tag) = (ticket[21..ticket.len() - 16].to_vec(), &ticket[ticket.len() - 16..]);
    let bindings = b"\x01\x01\x00\x00a.test";
    let mut aead = AeadCtx::new_default_tag(&siv, &[1; 32]).unwrap();
    aead.open_in_place_mut(&ticket[9..21], &mut session, tag, bindings).unwrap();

    let mut psk = [0; 32];
    done.tickets()[0].master_key(&mut psk);
    assert!(session.windows(32).any(|bytes| bytes == psk));
}

#[test]
fn h15_a_ticket_has_at_most_240_bytes_whatever_the_settings() {
    let longest_alpn = [&[255][..], &[b'x'; 255]].concat();
    let context = hqrt_with(|_, context| {
        context.set_alpn_protos(&longest_alpn).unwrap();
        context.set_session_id_context(&[7; 32]).unwrap();
        unsafe {
            boring_sys::SSL_CTX_set1_tls13_ciphers(context.as_ptr(), &0x1302, std::ptr::null(), 1)
        };
    });
    let run = |mut visit: Visit| {
        visit.server.ssl().set_quic_early_data_context(&[3; 500]).unwrap();
        visit.run()
    };
    let first = run(Visit::new(Quic, &context, &context));
    let size = first.server.sent(NEW_SESSION_TICKET)[0].ticket().len();
    assert!(size <= 240, "{size} bytes");
    assert!(run(first.next(&context, &context)).early_data_arrived());
}

fn resumed_at(name: &str, first: &Visit, client: &SslContext, server: &SslContext) -> bool {
    let mut visit = first.next(client, server);
    visit.client.ssl().set_hostname(name).unwrap();
    let done = visit.run();
    assert!(done.completed());
    done.server.stream.ssl().session_reused()
}

#[test]
fn h15_a_ticket_for_one_host_name_is_not_resumed_at_another() {
    let tls12 =
        hqrt_with(|_, context| context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap());
    for (transport, client) in [(Tcp, hqrt()), (Quic, hqrt()), (Tcp, tls12)] {
        let first = visit(transport, &client, &hqrt());
        assert!(resumed_at("A.test", &first, &client, &hqrt()));
        assert!(!resumed_at("b.test", &first, &client, &hqrt()));
    }
    let upstream = stock();
    assert!(resumed_at("b.test", &visit(Tcp, &stock(), &upstream), &stock(), &upstream), "control");
}

#[test]
fn h15_a_ticket_is_bound_to_its_transport() {
    // The client itself would not offer it, so move the ticket into a session of the other kind.
    let ticket_in = |done: &Visit| done.server.sent(NEW_SESSION_TICKET)[0].ticket().to_vec();
    let from_tcp = ticket_in(&visit(Tcp, &hqrt(), &hqrt()));
    let over_quic = visit(Quic, &hqrt(), &hqrt());
    let alert_for = |ticket: Vec<u8>| {
        let session = over_quic.tickets().remove(0);
        let pointer = foreign_types::ForeignType::as_ptr(&session);
        unsafe { boring_sys::SSL_SESSION_set_ticket(pointer, ticket.as_ptr(), ticket.len()) };
        Visit::new(Quic, &hqrt(), &hqrt()).offering(&session).run().server.alert()
    };
    // A ticket that opens is caught out by its binder; one that does not is ignored.
    assert_eq!(alert_for(from_tcp), None);
    assert_eq!(alert_for(ticket_in(&visit(Quic, &hqrt(), &hqrt()))), DECRYPT_ERROR, "control");
}

#[test]
fn h15_a_ticket_is_bound_to_the_client_authentication_setting() {
    let first = visit(Tcp, &hqrt(), &hqrt());
    let asks =
        hqrt_with(|_, context| context.set_verify_callback(SslVerifyMode::PEER, |_, _| true));
    assert!(!resumed_at("a.test", &first, &hqrt(), &asks));
    assert!(resumed_at("a.test", &visit(Tcp, &hqrt(), &asks), &hqrt(), &asks), "control");
}

#[test]
fn h15_early_data_is_bound_to_the_alpn_and_the_limits() {
    let first = visit(Quic, &hqrt(), &hqrt());
    let mut other_limits = first.next(&hqrt(), &hqrt());
    other_limits.server.ssl().set_quic_early_data_context(b"other limits").unwrap();
    let mut other_alpn = first.next(&hqrt(), &hqrt());
    other_alpn.client.ssl().set_alpn_protos(b"\x03doq\x02h3").unwrap();

    for (visit, reason) in [
        (other_limits, EarlyDataReason::SettingsChanged),
        (other_alpn, EarlyDataReason::AlpnChanged),
    ] {
        let done = visit.run();
        assert_eq!(done.outcome(), (Some(Mode::Inherit), Some(Origin::Hqrt)));
        assert_eq!(done.server.status().early_data_reason, Some(reason));
    }
}

#[test]
fn h15_the_digest_of_a_long_value_does_not_pass_for_that_value() {
    let limits = [3; 100];
    let run = |mut visit: Visit, limits: &[u8]| {
        visit.server.ssl().set_quic_early_data_context(limits).unwrap();
        visit.run()
    };
    let first = run(Visit::new(Quic, &hqrt(), &hqrt()), &limits);
    let digest = boring::sha::sha256(&limits);
    assert!(!run(first.next(&hqrt(), &hqrt()), &digest[..16]).early_data_arrived());
    assert!(run(first.next(&hqrt(), &hqrt()), &limits).early_data_arrived(), "control");
}

#[test]
fn h15_without_a_key_source_libssl_rotates_its_own_keys_with_overlap() {
    let server = stock_with(|context| context.set_hqrt(&Settings::default()).unwrap());
    let key_name = |done: &Visit| done.server.sent(NEW_SESSION_TICKET)[0].ticket()[1..9].to_vec();
    visit(Tcp, &hqrt(), &server);
    advance(2 * 86_400 - 60);
    let first = visit(Tcp, &hqrt(), &server);
    advance(120);
    let second = revisit(&first, &hqrt(), &server);
    assert_eq!(second.outcome().1, Some(Origin::Hqrt));
    assert_ne!(key_name(&first), key_name(&second));
}

#[test]
fn a_damaged_ticket_is_ignored() {
    let first = visit(Quic, &hqrt(), &hqrt());
    let ticket = first.server.sent(NEW_SESSION_TICKET)[0].ticket().to_vec();
    for at in 0..ticket.len() {
        let mut flipped = ticket.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped[..], &ticket[..at.max(1)]] {
            let session = first.tickets().remove(0);
            let pointer = foreign_types::ForeignType::as_ptr(&session);
            unsafe { boring_sys::SSL_SESSION_set_ticket(pointer, damaged.as_ptr(), damaged.len()) };
            assert_eq!(
                Visit::new(Quic, &hqrt(), &hqrt()).offering(&session).run().outcome().1,
                None
            );
        }
    }
}
