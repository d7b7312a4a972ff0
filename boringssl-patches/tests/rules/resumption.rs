//! H10 to H14.

use boring::ssl::{SslContext, SslVersion};
use foreign_types::ForeignTypeRef;

use crate::harness::*;
use crate::messages::*;
use crate::policy::tickets_of;
use crate::store::Store;

fn with_hops(hops: u16) -> SslContext {
    hqrt_with(|settings, _| settings.compact_hops = hops)
}

#[test]
fn h10_the_compact_hello_has_one_x25519_share_and_runs_no_kem() {
    for transport in [Tcp, Quic] {
        let first = connect(transport, &hqrt(), &hqrt());
        assert_eq!(
            (first.client.status().kem_operations, first.server.status().kem_operations),
            (4, 3)
        );
        let second = resume(&first, &hqrt(), &hqrt());
        assert_eq!(second.hello().listed_groups(), [X25519_MLKEM768, X25519]);
        assert_eq!(second.hello().share_groups(), [X25519]);
        assert_eq!(second.outcome(), INHERITED);
        assert!(second.early_data_arrived());
        assert_eq!(
            (second.client.status().kem_operations, second.server.status().kem_operations),
            (0, 0)
        );
    }
}

#[test]
fn h10_out_of_hops_the_client_rekeys_and_keeps_its_early_data() {
    for transport in [Tcp, Quic] {
        let server = with_hops(2);
        let mut last = connect(transport, &hqrt(), &server);
        for (outcome, hops_left) in [(INHERITED, 1), (INHERITED, 0), (REKEYED, 2), (INHERITED, 1)] {
            last = resume(&last, &hqrt(), &server);
            assert_eq!(last.outcome(), outcome);
            assert!(last.early_data_arrived() && !last.retried());
            assert_eq!(last.tickets()[0].hqrt_info().hops_left, hops_left);
        }
    }
}

#[test]
fn h10_h14_the_deadline_is_passed_on_and_ends_compact_hellos() {
    let first = connect(Quic, &hqrt(), &hqrt());
    advance(8 * 3600 - 1);
    let second = resume(&first, &hqrt(), &hqrt());
    assert_eq!(second.outcome(), INHERITED);
    assert_eq!(second.server.sent(NEW_SESSION_TICKET)[0].ticket_terms().1, 1);
    advance(1);
    let third = resume(&second, &hqrt(), &hqrt());
    assert_eq!(third.hello().share_groups(), [X25519_MLKEM768]);
    assert_eq!(third.outcome(), REKEYED);
    assert_eq!(third.server.sent(NEW_SESSION_TICKET)[0].ticket_terms().1, 8 * 3600);
}

#[test]
fn h10_with_real_ech_the_client_rekeys_in_the_inner_hello() {
    let mut config_list = Vec::new();
    let store = Store::new(1);
    let server = hqrt_with(|_, context| unsafe {
        use boring_sys::*;
        context.set_store_hook(store.clone()).unwrap();
        let (key, keys) = (EVP_HPKE_KEY_new(), SSL_ECH_KEYS_new());
        EVP_HPKE_KEY_generate(key, EVP_hpke_x25519_hkdf_sha256());
        let (mut config, mut len) = (std::ptr::null_mut(), 0);
        SSL_marshal_ech_config(&mut config, &mut len, 1, key, c"public.test".as_ptr(), 16);
        SSL_ECH_KEYS_add(keys, 1, config, len, key);
        assert_eq!(SSL_CTX_set1_ech_keys(context.as_ptr(), keys), 1);
        config_list.extend((len as u16).to_be_bytes());
        config_list.extend(std::slice::from_raw_parts(config, len));
        OPENSSL_free(config.cast());
        SSL_ECH_KEYS_free(keys);
        EVP_HPKE_KEY_free(key);
    });
    let mut second = connect(Tcp, &hqrt(), &server).next(&hqrt(), &server);
    second.client.ssl().set_ech_config_list(&config_list).unwrap();
    let second = second.run();
    assert!(second.client.stream.ssl().ech_accepted());
    assert_eq!(second.hello().extension(HQRT), Some(vec![]), "the outer hello has it too");
    assert_eq!(second.outcome(), REKEYED);
    assert!(second.early_data_arrived());
    assert!(!store.holds(0), "the inner hello spent its ticket");
}

#[test]
fn h11_a_ticket_that_must_be_ignored_leads_to_a_full_kem_handshake() {
    let other_key = hqrt_with(|_, context| context.set_ticket_keys(Key(2)).unwrap());
    let other_suite = hqrt_with(|_, context| unsafe {
        boring_sys::SSL_CTX_set1_tls13_ciphers(context.as_ptr(), &0x1302, std::ptr::null(), 1);
    });
    for transport in [Tcp, Quic] {
        let first = connect(transport, &hqrt(), &hqrt());
        for server in [&other_key, &other_suite] {
            let done = resume(&first, &hqrt(), server);
            assert_eq!(done.outcome(), FULL);
            assert!(done.retried() && !done.early_data_arrived());
        }
    }
}

#[test]
fn h11_an_expired_ticket_is_ignored() {
    let short =
        hqrt_with(|_, context| context.set_ticket_lifetime(std::time::Duration::from_secs(60)));
    let first = connect(Quic, &hqrt(), &short);
    let flight = first.next(&hqrt(), &short).client.step();
    advance(59);
    assert_eq!(play(Quic, &flight, &short).status().ticket_origin, Some(Origin::Hqrt));
    advance(1);
    assert_eq!(play(Quic, &flight, &short).status().ticket_origin, None);
}

#[test]
fn h11_a_ticket_whose_root_group_is_gone_is_ignored() {
    let first = connect(Quic, &hqrt(), &hqrt());
    assert_eq!(resume(&first, &hqrt(), &with_groups("X25519")).server.status().ticket_origin, None);
}

#[test]
fn h11_an_hqrt_ticket_without_the_extension_is_ignored() {
    let done = resume(&connect(Tcp, &hqrt(), &hqrt()), &stock(), &hqrt());
    assert!(done.hello().extension(PRE_SHARED_KEY).is_some());
    assert_eq!(done.outcome(), (None, None));
}

#[test]
fn h11_inherit_does_not_need_x25519_in_the_servers_list() {
    let server = with_groups("X25519MLKEM768");
    assert_eq!(resume(&connect(Quic, &hqrt(), &server), &hqrt(), &server).outcome(), INHERITED);
}

#[test]
fn h11_hello_retry_request_refuses_early_data_and_keeps_the_psk() {
    for transport in [Tcp, Quic] {
        let done = resume(&connect(transport, &hqrt(), &hqrt()), &hqrt(), &with_hops(0));
        assert_eq!(done.outcome(), REKEYED);
        assert!(done.retried() && !done.early_data_arrived());
        assert_eq!(
            done.client.status().early_data_reason,
            Some(EarlyDataReason::HelloRetryRequest)
        );
    }
}

#[test]
fn h11_the_server_holds_a_client_to_the_budget() {
    let server = with_hops(1);
    let promise_more = |ticket: &mut Message| ticket.edit_extension(HQRT, |body| body[1] = 9);
    let first = Pair::new(Quic, &hqrt(), &server).tampering(NEW_SESSION_TICKET, promise_more).run();
    let second = first.next(&hqrt(), &server).tampering(NEW_SESSION_TICKET, promise_more).run();
    let third = resume(&second, &hqrt(), &server);
    assert_eq!(third.hello().share_groups(), [X25519]);
    assert_eq!((third.outcome(), third.retried()), (REKEYED, true));
}

#[test]
fn h11_a_classical_ticket_is_never_resumed_on_a_post_quantum_group() {
    let first = tickets_of(Origin::Classical, Quic);
    assert_eq!(resume(&first, &hqrt(), &hqrt()).outcome(), FULL);
    assert_eq!(resume(&first, &stock(), &hqrt()).outcome(), (None, None));

    let careless = stock();
    let first = connect(Quic, &with_groups("X25519"), &careless);
    let claims_kem = |hello: &mut Message| hello.set_extension(HQRT, Some(&[1, 0]));
    let done = first.next(&hqrt(), &careless).tampering(SERVER_HELLO, claims_kem).run();
    assert_eq!(done.client.alert(), ILLEGAL_PARAMETER);
}

#[test]
fn h12_the_mode_must_fit_the_handshake() {
    let alert = |pair: Pair, body: Option<&'static [u8]>| {
        pair.tampering(SERVER_HELLO, move |hello| hello.set_extension(HQRT, body))
            .run()
            .client
            .alert()
    };
    let (kem, inherit) = (Some(&[1, 0][..]), Some(&[2, 0][..]));
    let first = connect(Quic, &hqrt(), &hqrt());
    let compact = || first.next(&hqrt(), &hqrt());

    assert_eq!(alert(compact(), inherit), None, "control");
    assert_eq!(alert(compact(), kem), ILLEGAL_PARAMETER, "kem on X25519");
    assert_eq!(alert(compact(), None), MISSING_EXTENSION);
    assert_eq!(
        alert(first.next(&with_hops(0), &hqrt()), inherit),
        ILLEGAL_PARAMETER,
        "hybrid hello"
    );
    assert_eq!(alert(first.next(&hqrt(), &classical()), inherit), ILLEGAL_PARAMETER, "no PSK");
    assert_eq!(
        alert(Pair::new(Quic, &hqrt(), &classical()), inherit),
        ILLEGAL_PARAMETER,
        "no ticket"
    );

    let after_retry = first.next(&hqrt(), &with_hops(0)).tampering(SERVER_HELLO, move |hello| {
        if !hello.is_hello_retry_request() {
            hello.set_extension(HQRT, inherit);
        }
    });
    assert_eq!(after_retry.run().client.alert(), ILLEGAL_PARAMETER, "not X25519");
}

#[test]
fn h13_no_classical_full_handshake_after_a_post_quantum_ticket() {
    let tls12 =
        stock_with(|context| context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap());
    for (transport, server) in [(Tcp, classical()), (Quic, classical()), (Tcp, tls12)] {
        assert!(connect(transport, &hqrt(), &server).completed(), "control: fine without a ticket");
        for (origin, client) in
            [(Origin::Hqrt, hqrt()), (Origin::Hqrt, with_hops(0)), (Origin::Pq, hqrt())]
        {
            let done = resume(&tickets_of(origin, transport), &client, &server);
            assert_eq!(done.client.alert(), INSUFFICIENT_SECURITY);
            assert_eq!(done.client.status().failure, Some(Failure::Downgrade));
        }
    }
}

#[test]
fn h13_without_early_data_only_the_compact_hello_is_bound() {
    let no_early_data = hqrt_with(|_, context| context.set_early_data_enabled(false));
    assert!(resume(&tickets_of(Origin::Pq, Tcp), &no_early_data, &classical()).completed());
    assert_eq!(
        resume(&tickets_of(Origin::Hqrt, Tcp), &no_early_data, &classical()).client.alert(),
        INSUFFICIENT_SECURITY
    );
}

#[test]
fn h13_refuse_classical_holds_even_with_hqrt_off() {
    let pinned =
        hqrt_with(|settings, _| (settings.policy, settings.refuse_classical) = (Policy::Off, true));
    assert_eq!(connect(Quic, &pinned, &classical()).client.alert(), INSUFFICIENT_SECURITY);
    assert_eq!(connect(Quic, &pinned, &hqrt()).outcome(), (None, None));
}

#[test]
fn h14_the_client_keeps_the_lowest_budget() {
    let hops = |done: &Pair| done.tickets()[0].hqrt_info().hops_left;
    assert_eq!(hops(&connect(Quic, &with_hops(3), &with_hops(5))), 3);
    let first = connect(Quic, &with_hops(9), &with_hops(5));
    assert_eq!(hops(&first), 5);

    let deadline = first.tickets()[0].hqrt_info().compact_deadline;
    advance(100);
    let generous = first
        .next(&hqrt(), &hqrt())
        .tampering(NEW_SESSION_TICKET, |ticket| {
            ticket.edit_extension(HQRT, |body| body[..6].fill(0xff))
        })
        .run();
    assert_eq!(hops(&generous), 4);
    assert_eq!(generous.tickets()[0].hqrt_info().compact_deadline, deadline);
}

#[test]
fn h14_with_no_hops_every_resumption_rekeys() {
    let server = with_hops(0);
    let second = resume(&connect(Quic, &hqrt(), &server), &hqrt(), &server);
    let third = resume(&second, &hqrt(), &server);
    assert_eq!([second.outcome(), third.outcome()], [REKEYED; 2]);
    assert!(third.early_data_arrived());
}

#[test]
fn h14_a_session_is_offered_once() {
    let client = hqrt();
    let ticket = connect(Tcp, &client, &hqrt()).tickets().remove(0);
    let offered = [(); 2].map(|()| {
        let mut pair = Pair::new(Tcp, &client, &hqrt());
        unsafe { boring_sys::SSL_set_session(pair.client.ssl().as_ptr(), ticket.as_ptr()) };
        pair.run().hello().extension(PRE_SHARED_KEY).is_some()
    });
    assert_eq!(offered, [true, false]);
}
