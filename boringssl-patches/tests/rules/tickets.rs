//! H15.

use boring::ssl::{SslContext, SslVerifyMode, SslVersion};

use crate::harness::*;
use crate::sealing::*;
use crate::store::Store;

fn has_psk(session: &[u8], done: &Pair) -> bool {
    let mut psk = [0; 32];
    done.tickets()[0].master_key(&mut psk);
    session.windows(32).any(|bytes| bytes == psk)
}

#[test]
fn h15_a_stateless_ticket_is_sealed_with_aes_256_gcm_siv_under_a_named_key() {
    let store = Store::new(1);
    store.state().refuses_secrets = true;
    let done = connect(Quic, &hqrt(), &with_store(&store));
    let ticket = done.sealed_ticket();
    assert_eq!(ticket[..9], [1; 9], "version, then the key's name");
    assert!(has_psk(&open_stateless(&ticket).unwrap(), &done));
}

#[test]
fn h15_a_single_use_ticket_opens_with_the_key_and_its_secret_and_with_neither_alone() {
    let store = Store::new(3);
    let done = connect(Quic, &hqrt(), &with_store(&store));
    let (ticket, secret) = (done.sealed_ticket(), store.secret(0));
    assert_eq!(ticket[..9], [2, 1, 1, 1, 1, 1, 1, 1, 1], "version, then the key's name");
    assert_eq!(open_id(&ticket).unwrap(), [&[3; 4][..], &[0; 8]].concat());
    assert!(has_psk(&open_single_use(&ticket, &mix(&TICKET_KEY, &secret)).unwrap(), &done));

    let of_sibling = mix(&TICKET_KEY, &store.secret(1));
    for key in [TICKET_KEY, mix(&TICKET_KEY, &[0; 32]), of_sibling, secret, mix(&[0; 32], &secret)]
    {
        assert_eq!(open_single_use(&ticket, &key), None);
    }
}

#[test]
fn h15_a_server_with_only_the_key_or_only_the_secret_resumes_nothing() {
    let store = Store::lenient();
    let first = connect(Quic, &hqrt(), &hqrt());
    let other_key = hqrt_with(|_, context| context.set_ticket_keys(Key(2)).unwrap());
    assert_eq!(resume(&first, &hqrt(), &other_key).outcome(), FULL);
    assert_eq!(resume(&first, &hqrt(), &hqrt()).outcome(), INHERITED, "control");
    store.state().secrets.swap(0, 1);
    assert_eq!(resume(&first, &hqrt(), &hqrt()).outcome(), FULL);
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
    let run = |mut pair: Pair| {
        pair.server.ssl().set_quic_early_data_context(&[3; 500]).unwrap();
        pair.run()
    };
    let first = run(Pair::new(Quic, &context, &context));
    let second = run(first.next(&context, &context));
    assert!(second.early_data_arrived());
    Store::lenient().state().refuses_secrets = true;
    let stateless = run(Pair::new(Quic, &context, &context));
    for (done, version) in [(first, 2), (second, 2), (stateless, 1)] {
        let ticket = done.sealed_ticket();
        assert!(ticket[0] == version && ticket.len() <= 240, "{} bytes", ticket.len());
    }
}

fn resumed_at(name: &str, first: &Pair, client: &SslContext, server: &SslContext) -> bool {
    let mut pair = first.next(client, server);
    pair.client.ssl().set_hostname(name).unwrap();
    let done = pair.run();
    assert!(done.completed());
    done.server.stream.ssl().session_reused()
}

#[test]
fn h15_a_ticket_for_one_host_name_is_not_resumed_at_another() {
    let tls12 =
        hqrt_with(|_, context| context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap());
    for (transport, client) in [(Tcp, hqrt()), (Quic, hqrt()), (Tcp, tls12)] {
        let first = connect(transport, &client, &hqrt());
        assert!(resumed_at("A.test", &first, &client, &hqrt()));
        assert!(!resumed_at("b.test", &first, &client, &hqrt()));
    }
    let upstream = stock();
    assert!(
        resumed_at("b.test", &connect(Tcp, &stock(), &upstream), &stock(), &upstream),
        "control"
    );
}

#[test]
fn h15_a_ticket_is_bound_to_its_transport() {
    // The client itself would not offer it, so move the ticket into a session of the other kind.
    let over_quic = connect(Quic, &hqrt(), &hqrt());
    let alert_for = |transport| {
        let ticket = connect(transport, &hqrt(), &hqrt()).sealed_ticket();
        over_quic.next_with(&ticket, &hqrt(), &hqrt()).run().server.alert()
    };
    // A ticket that opens is caught out by its binder; one that does not is ignored.
    assert_eq!(alert_for(Tcp), None);
    assert_eq!(alert_for(Quic), DECRYPT_ERROR, "control");
}

#[test]
fn h15_a_ticket_is_bound_to_the_client_authentication_setting() {
    let first = connect(Tcp, &hqrt(), &hqrt());
    let asks =
        hqrt_with(|_, context| context.set_verify_callback(SslVerifyMode::PEER, |_, _| true));
    assert!(!resumed_at("a.test", &first, &hqrt(), &asks));
    assert!(resumed_at("a.test", &connect(Tcp, &hqrt(), &asks), &hqrt(), &asks), "control");
}

#[test]
fn h15_early_data_is_bound_to_the_alpn_and_the_limits() {
    let first = connect(Quic, &hqrt(), &hqrt());
    let mut other_limits = first.next(&hqrt(), &hqrt());
    other_limits.server.ssl().set_quic_early_data_context(b"other limits").unwrap();
    let mut other_alpn = first.next(&hqrt(), &hqrt());
    other_alpn.client.ssl().set_alpn_protos(b"\x03doq\x02h3").unwrap();

    for (pair, reason) in [
        (other_limits, EarlyDataReason::SettingsChanged),
        (other_alpn, EarlyDataReason::AlpnChanged),
    ] {
        let done = pair.run();
        assert_eq!(done.outcome(), (Some(Mode::Inherit), Some(Origin::Hqrt)));
        assert_eq!(done.server.status().early_data_reason, Some(reason));
    }
}

#[test]
fn h15_the_digest_of_a_long_value_does_not_pass_for_that_value() {
    let limits = [3; 100];
    let run = |mut pair: Pair, limits: &[u8]| {
        pair.server.ssl().set_quic_early_data_context(limits).unwrap();
        pair.run()
    };
    let first = run(Pair::new(Quic, &hqrt(), &hqrt()), &limits);
    let digest = boring::sha::sha256(&limits);
    assert!(!run(first.next(&hqrt(), &hqrt()), &digest[..16]).early_data_arrived());
    assert!(run(first.next(&hqrt(), &hqrt()), &limits).early_data_arrived(), "control");
}

#[test]
fn h15_without_a_key_source_libssl_rotates_its_own_keys_with_overlap() {
    let server = stock_with(|context| context.set_hqrt(&Settings::default()).unwrap());
    let key_name = |done: &Pair| done.sealed_ticket()[1..9].to_vec();
    connect(Tcp, &hqrt(), &server);
    advance(2 * 86_400 - 60);
    let first = connect(Tcp, &hqrt(), &server);
    advance(120);
    let second = resume(&first, &hqrt(), &server);
    assert_eq!(second.outcome().1, Some(Origin::Hqrt));
    assert_ne!(key_name(&first), key_name(&second));
}

#[test]
fn a_damaged_ticket_is_ignored() {
    let context = hqrt();
    for is_stateless in [false, true] {
        Store::lenient().state().refuses_secrets = is_stateless;
        let first = connect(Quic, &context, &context);
        let outcome = |ticket: &[u8]| first.next_with(ticket, &context, &context).run().outcome();
        let ticket = first.sealed_ticket();
        assert_ne!(outcome(&ticket), FULL, "control");
        for at in 0..ticket.len() {
            let mut flipped = ticket.clone();
            // In the first byte, this gives the other version.
            flipped[at] ^= 3;
            assert_eq!([outcome(&flipped), outcome(&ticket[..at.max(1)])], [FULL; 2]);
        }
    }
}
