//! H7 to H9.

use boring::ssl::{SslContext, SslVersion};

use crate::harness::*;
use crate::messages::*;

/// A first connection whose tickets have `origin` on both sides, under ticket key 1.
pub(crate) fn tickets_of(origin: Origin, transport: Transport) -> Pair {
    let client = match origin {
        Origin::Classical => with_groups("X25519"),
        Origin::Pq => with_policy(Policy::Off),
        Origin::Hqrt => hqrt(),
        other => panic!("no client gets {other} tickets"),
    };
    connect(transport, &client, &hqrt())
}

#[test]
fn h7_both_sides_record_the_origin() {
    for transport in [Tcp, Quic] {
        for (origin, root_group) in
            [(Origin::Classical, 0), (Origin::Pq, X25519_MLKEM768), (Origin::Hqrt, X25519_MLKEM768)]
        {
            let first = tickets_of(origin, transport);
            let info = first.tickets()[0].hqrt_info();
            assert_eq!((info.origin, info.root_group), (origin, root_group));
            let client = if origin == Origin::Classical { with_groups("X25519") } else { hqrt() };
            assert_eq!(
                resume(&first, &client, &hqrt()).server.status().ticket_origin,
                Some(origin)
            );
        }
    }
}

#[test]
fn h7_a_post_quantum_group_does_not_launder_a_classical_ticket() {
    let server = stock();
    let second = resume(&connect(Tcp, &with_groups("X25519"), &server), &hqrt(), &server);
    assert_eq!(second.outcome(), (None, Some(Origin::Classical)));
    assert_eq!(second.client.stream.ssl().curve(), Some(X25519_MLKEM768));
    assert_eq!(second.tickets()[0].hqrt_info().origin, Origin::Classical);
}

#[test]
fn h7_a_stored_ticket_holds_no_kem_material() {
    let size = |origin| tickets_of(origin, Quic).tickets()[0].to_der().unwrap().len();
    assert_eq!(size(Origin::Hqrt), size(Origin::Pq));
}

#[test]
fn h8_each_policy_with_each_kind_of_peer_in_both_roles() {
    let tls12 =
        || stock_with(|context| context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap());
    let table = [
        (Policy::Off, None, None),
        (Policy::Prefer, None, None),
        (Policy::RequirePq, None, INSUFFICIENT_SECURITY),
        (Policy::Require, MISSING_EXTENSION, MISSING_EXTENSION),
    ];
    for (policy, for_pq, for_classical) in table {
        let ours = with_policy(policy);
        let peers = [
            (Tcp, hqrt(), None),
            (Tcp, stock(), for_pq),
            (Quic, stock(), for_pq),
            (Tcp, classical(), for_classical),
            (Quic, classical(), for_classical),
            (Tcp, tls12(), for_classical),
        ];
        for (number, (transport, peer, alert)) in peers.into_iter().enumerate() {
            let (as_client, as_server) =
                (connect(transport, &ours, &peer), connect(transport, &peer, &ours));
            assert_eq!(as_client.client.alert(), alert, "client, {policy}, peer {number}");
            assert_eq!(as_server.server.alert(), alert, "server, {policy}, peer {number}");
            assert_eq!(
                (as_client.completed(), as_server.completed()),
                (alert.is_none(), alert.is_none())
            );
        }
    }
}

#[test]
fn h8_off_never_sends_the_extension() {
    let off = with_policy(Policy::Off);
    assert_eq!(connect(Quic, &off, &hqrt()).hello().extension(HQRT), None);
    assert_eq!(connect(Quic, &hqrt(), &off).server.sent(SERVER_HELLO)[0].extension(HQRT), None);
}

#[test]
fn h8_a_tightened_policy_applies_to_tickets_that_are_out() {
    let table = [
        (Policy::Off, [true, true, false]),
        (Policy::Prefer, [true, true, true]),
        (Policy::RequirePq, [false, true, true]),
        (Policy::Require, [false, false, true]),
    ];
    for (policy, resumes) in table {
        for (origin, resumes) in
            [Origin::Classical, Origin::Pq, Origin::Hqrt].into_iter().zip(resumes)
        {
            let first = tickets_of(origin, Quic);
            let offered =
                resume(&first, &with_policy(policy), &hqrt()).hello().extension(PRE_SHARED_KEY);
            assert_eq!(offered.is_some(), resumes, "client, {policy}, {origin}");

            let client = if origin == Origin::Classical { with_groups("X25519") } else { hqrt() };
            let resumed =
                resume(&first, &client, &with_policy(policy)).server.status().ticket_origin;
            assert_eq!(resumed.is_some(), resumes, "server, {policy}, {origin}");

            let mut settings = Settings::default();
            settings.policy = policy;
            assert_eq!(settings.resumes(origin), resumes);
        }
    }
}

#[test]
fn h8_a_server_pays_a_hello_retry_request_for_a_post_quantum_group() {
    let lazy = stock_with(|context| context.set_curves_list("X25519:X25519MLKEM768").unwrap());
    let classical_share_only = |server: &SslContext| {
        let mut pair = Pair::new(Tcp, &lazy, server);
        let ssl = foreign_types::ForeignTypeRef::as_ptr(pair.client.ssl());
        assert_eq!(unsafe { boring_sys::SSL_set1_client_key_shares(ssl, &X25519, 1) }, 1);
        let done = pair.run();
        (done.client.stream.ssl().curve(), done.retried())
    };
    assert_eq!(classical_share_only(&hqrt()), (Some(X25519_MLKEM768), true));
    assert_eq!(classical_share_only(&stock()), (Some(X25519), false), "control");
}

fn allowing_classical_early_data() -> SslContext {
    hqrt_with(|settings, context| {
        settings.classical_early_data = true;
        context.set_curves_list("X25519").unwrap();
    })
}

#[test]
fn h9_classical_tickets_leave_out_early_data() {
    for (origin, allowed) in [(Origin::Classical, false), (Origin::Pq, true), (Origin::Hqrt, true)]
    {
        let ticket = tickets_of(origin, Tcp).server.sent(NEW_SESSION_TICKET).remove(0);
        assert_eq!(ticket.extension(EARLY_DATA).is_some(), allowed, "{origin}");
    }
}

#[test]
fn h9_each_side_refuses_classical_early_data_even_if_the_other_allows_it() {
    for transport in [Tcp, Quic] {
        let (lax, strict) = (allowing_classical_early_data(), with_groups("X25519"));
        let first = connect(transport, &lax, &lax);
        assert!(resume(&first, &lax, &lax).early_data_arrived(), "control");

        let refused = resume(&first, &lax, &strict);
        assert!(refused.completed() && !refused.early_data_arrived());
        assert_eq!(
            refused.server.status().early_data_reason,
            Some(EarlyDataReason::ClassicalTicket)
        );

        let withheld = resume(&first, &strict, &lax);
        assert_eq!(withheld.hello().extension(EARLY_DATA), None);
        assert_eq!(
            withheld.client.status().early_data_reason,
            Some(EarlyDataReason::ClassicalTicket)
        );
    }
}

#[test]
fn settings_out_of_range_or_too_late_are_refused() {
    let mut settings = Settings::default();
    let mut done = connect(Tcp, &hqrt(), &hqrt());
    assert!(done.client.ssl().set_hqrt(&settings).is_err());
    let ticket = done.tickets()[0].to_der().unwrap();
    assert!(done.client.ssl().offer_ticket(&ticket).is_err());
    let mut fresh = Pair::new(Tcp, &hqrt(), &hqrt());
    assert!(fresh.client.ssl().set_hqrt(&settings).is_ok());
    settings.kem_tickets = 5;
    assert!(fresh.client.ssl().set_hqrt(&settings).is_err());
}

#[test]
fn h8_a_context_chosen_by_host_name_brings_its_rules() {
    let front = |host: SslContext| {
        stock_with(|context| {
            context.set_servername_callback(move |ssl, _| {
                ssl.set_ssl_context(&host).unwrap();
                Ok(())
            })
        })
    };
    assert_eq!(
        connect(Tcp, &classical(), &front(with_policy(Policy::RequirePq))).server.alert(),
        INSUFFICIENT_SECURITY
    );

    // The store is the first context's, and that has none.
    let server = front(hqrt());
    let second = resume(&connect(Tcp, &hqrt(), &server), &hqrt(), &server);
    assert_eq!((second.outcome(), second.early_data_arrived()), (REKEYED, false));
}
