//! H2 to H5.

use crate::harness::*;
use crate::messages::*;

fn ciphertext_sizes(done: &Pair) -> Vec<usize> {
    done.server
        .sent(NEW_SESSION_TICKET)
        .iter()
        .map(|ticket| ticket.ticket_terms().2.len())
        .collect()
}

fn connect_with(kind: u8, tamper: impl FnMut(&mut Message) + 'static) -> Pair {
    Pair::new(Quic, &hqrt(), &hqrt()).tampering(kind, tamper).run()
}

#[test]
fn h2_h3_the_messages_of_a_full_and_a_resumed_handshake() {
    for transport in [Tcp, Quic] {
        let first = connect(transport, &hqrt(), &hqrt());
        assert_eq!(first.hello().extension(HQRT), Some(vec![]));
        assert_eq!(first.server.sent(SERVER_HELLO)[0].extension(HQRT), Some(vec![1, 2]));
        assert_eq!(ciphertext_sizes(&first), [1088, 1088]);
        let terms: Vec<_> =
            first.server.sent(NEW_SESSION_TICKET).iter().map(Message::ticket_terms).collect();
        assert_eq!((terms[0].0, terms[0].1), (32, 8 * 3600));
        assert_ne!(terms[0].2, terms[1].2, "each encapsulation is fresh");

        let second = resume(&first, &hqrt(), &hqrt());
        assert_eq!(second.server.sent(SERVER_HELLO)[0].extension(HQRT), Some(vec![2, 0]));
        assert_eq!(ciphertext_sizes(&second), [0]);
    }
}

#[test]
fn h2_the_offer_is_the_same_after_hello_retry_request() {
    let done = resume(
        &connect(Quic, &hqrt(), &hqrt()),
        &hqrt(),
        &hqrt_with(|settings, _| settings.compact_hops = 0),
    );
    let offers: Vec<_> =
        done.client.sent(CLIENT_HELLO).iter().map(|hello| hello.extension(HQRT)).collect();
    assert_eq!(offers, [Some(vec![]), Some(vec![])]);
    assert_eq!(done.server.sent(SERVER_HELLO)[0].extension(HQRT), None);
}

#[test]
fn h2_a_server_ignores_a_body_in_the_offer() {
    let done = connect_with(CLIENT_HELLO, |hello| hello.set_extension(HQRT, Some(b"version 2")));
    assert_eq!(done.server.sent(SERVER_HELLO)[0].extension(HQRT), Some(vec![1, 2]));
}

#[test]
fn h3_only_the_announced_tickets_have_a_ciphertext_and_all_of_them_resume() {
    let server =
        hqrt_with(|settings, _| (settings.full_handshake_tickets, settings.kem_tickets) = (3, 1));
    let first = connect(Tcp, &hqrt(), &server);
    assert_eq!(ciphertext_sizes(&first), [1088, 0, 0]);
    assert_eq!(first.tickets().len(), 3);
    for ticket in first.tickets() {
        assert!(Pair::new(Tcp, &hqrt(), &server).offering(&ticket).run().early_data_arrived());
    }
}

#[test]
fn h3_a_client_copes_with_fewer_tickets_than_announced() {
    let mut seen = 0;
    let done = connect_with(NEW_SESSION_TICKET, move |ticket| {
        seen += 1;
        if seen == 2 {
            ticket.0.clear();
        }
    });
    assert_eq!(done.tickets().len(), 1);
    assert!(resume(&done, &hqrt(), &hqrt()).early_data_arrived());
}

#[test]
fn h3_a_ticket_is_useless_without_its_own_ciphertext() {
    let done = connect_with(NEW_SESSION_TICKET, |ticket| {
        ticket.edit_extension(HQRT, |body| body[100] ^= 1)
    });
    assert_eq!(resume(&done, &hqrt(), &hqrt()).server.alert(), DECRYPT_ERROR);
}

#[test]
fn h4_alerts_for_a_bad_server_hello() {
    let cases: [(&[u8], _); 8] = [
        (&[], DECODE_ERROR),
        (&[1], DECODE_ERROR),
        (&[1, 2, 0], DECODE_ERROR),
        (&[0, 0], ILLEGAL_PARAMETER),
        (&[3, 0], ILLEGAL_PARAMETER),
        (&[1, 5], ILLEGAL_PARAMETER),
        (&[2, 1], ILLEGAL_PARAMETER),
        (&[1, 2], None),
    ];
    for (body, alert) in cases {
        let done = connect_with(SERVER_HELLO, move |hello| hello.set_extension(HQRT, Some(body)));
        assert_eq!(done.client.alert(), alert, "{body:?}");
        assert_eq!(done.client.status().failure, alert.map(|_| Failure::PeerMisbehaved));
    }
}

#[test]
fn h4_alerts_for_a_bad_ticket() {
    fn body(declared: u16, actual: usize) -> Option<Vec<u8>> {
        Some([&[0, 1, 0, 0, 0, 9], &declared.to_be_bytes()[..], &vec![7; actual]].concat())
    }
    let cases = [
        (None, MISSING_EXTENSION),
        (Some(vec![0, 1, 0]), DECODE_ERROR),
        (body(1088, 1087), DECODE_ERROR),
        (body(1088, 1089), DECODE_ERROR),
        (body(1087, 1087), ILLEGAL_PARAMETER),
        (body(0, 0), ILLEGAL_PARAMETER),
        (body(1088, 1088), None),
    ];
    for (number, (body, alert)) in cases.into_iter().enumerate() {
        let done = connect_with(NEW_SESSION_TICKET, move |ticket| {
            ticket.set_extension(HQRT, body.as_deref())
        });
        assert_eq!(done.client.alert(), alert, "case {number}");
        assert_eq!(done.tickets().is_empty(), alert.is_some());
    }

    let surplus = connect(Quic, &hqrt(), &hqrt())
        .next(&hqrt(), &hqrt())
        .tampering(NEW_SESSION_TICKET, |ticket| {
            ticket.set_extension(HQRT, body(1088, 1088).as_deref())
        })
        .run();
    assert_eq!(surplus.client.alert(), ILLEGAL_PARAMETER);
}

#[test]
fn h4_a_misplaced_extension_is_fatal() {
    let add = |message: &mut Message| message.set_extension(HQRT, Some(&[1, 0]));
    assert_eq!(connect_with(ENCRYPTED_EXTENSIONS, add).client.alert(), UNSUPPORTED_EXTENSION);

    let unasked =
        Pair::new(Quic, &with_policy(Policy::Off), &hqrt()).tampering(SERVER_HELLO, add).run();
    assert_eq!(unasked.client.alert(), UNSUPPORTED_EXTENSION);

    let in_retry =
        Pair::new(Quic, &hqrt(), &with_groups("P-256")).tampering(SERVER_HELLO, add).run();
    assert!(in_retry.server.sent(SERVER_HELLO)[0].is_hello_retry_request());
    assert_eq!(in_retry.client.alert(), UNSUPPORTED_EXTENSION);
    assert_eq!(in_retry.client.sent(CLIENT_HELLO).len(), 1);
}

#[test]
fn h4_the_extension_is_ignored_in_tickets_of_other_connections() {
    let done = Pair::new(Quic, &hqrt(), &stock())
        .tampering(NEW_SESSION_TICKET, |ticket| ticket.set_extension(HQRT, Some(b"?")))
        .run();
    assert!(done.completed());
    assert_eq!(done.tickets()[0].hqrt_info().origin, Origin::Pq);
}

#[test]
fn h4_format_is_checked_before_the_downgrade_and_that_before_the_policy() {
    let first = connect(Quic, &hqrt(), &hqrt());
    let strict = with_policy(Policy::Require);
    let malformed = first
        .next(&strict, &classical())
        .tampering(SERVER_HELLO, |hello| hello.set_extension(HQRT, Some(&[1])))
        .run();
    assert_eq!(malformed.client.alert(), DECODE_ERROR);
    assert_eq!(resume(&first, &strict, &classical()).client.alert(), INSUFFICIENT_SECURITY);
    assert_eq!(connect(Quic, &strict, &classical()).client.alert(), MISSING_EXTENSION);
}

/// A connection whose handshake is over at the client, with the tickets still to come.
fn before_the_tickets(transport: Transport, server: &boring::ssl::SslContext) -> Pair {
    let mut pair = Pair::new(transport, &hqrt(), server);
    pair.client_speaks();
    pair.server_speaks();
    pair.client_speaks();
    assert!(pair.client.completed() && pair.tickets().is_empty());
    pair
}

#[test]
fn h5_the_kem_key_is_erased_after_the_last_announced_ticket() {
    for transport in [Tcp, Quic] {
        let pair = before_the_tickets(transport, &hqrt());
        assert!(pair.client.status().holds_kem_key);
        assert!(!pair.run().client.status().holds_kem_key);
        for no_ciphertexts in [hqrt_with(|settings, _| settings.kem_tickets = 0), stock()] {
            assert!(!before_the_tickets(transport, &no_ciphertexts).client.status().holds_kem_key);
        }
    }
}

#[test]
fn h5_the_kem_key_is_erased_on_close() {
    let mut closing = before_the_tickets(Tcp, &hqrt());
    let _ = closing.client.stream.shutdown();
    assert!(!closing.client.status().holds_kem_key);

    let mut unanswered = Pair::new(Quic, &hqrt(), &hqrt());
    unanswered.client.step();
    assert!(unanswered.client.status().holds_kem_key);
    unanswered.client.ssl().erase_kem_key();
    assert!(!unanswered.client.status().holds_kem_key);
}

#[test]
fn h5_the_kem_key_is_erased_if_the_connection_ends_before_server_hello() {
    const CLOSE_NOTIFY: [u8; 2] = [1, 0];
    const HANDSHAKE_FAILURE: [u8; 2] = [2, 40];
    for alert in [Some(CLOSE_NOTIFY), Some(HANDSHAKE_FAILURE), None] {
        let mut client = Pair::new(Tcp, &hqrt(), &hqrt()).client;
        client.step();
        assert!(client.status().holds_kem_key);
        match alert {
            Some(alert) => {
                client.stream.get_mut().incoming.extend([21, 3, 3, 0, 2].iter().chain(&alert));
                client.step();
            }
            None => drop(client.stream.shutdown()),
        }
        assert!(!client.status().holds_kem_key, "{alert:?}");
    }
}

#[test]
fn h5_a_context_without_hqrt_keeps_no_kem_key() {
    for group in ["SecP256r1MLKEM768", "SecP384r1MLKEM1024", "MLKEM512", "MLKEM768"] {
        let plain = stock_with(|context| context.set_curves_list(group).unwrap());
        let mut pair = Pair::new(Tcp, &plain, &plain);
        pair.client_speaks();
        assert!(pair.client.status().holds_kem_key);
        let done = pair.run();
        assert!(done.completed() && !done.client.status().holds_kem_key, "{group}");
    }
}

#[test]
fn h5_a_ciphertext_after_ten_seconds_has_its_ticket_dropped_quietly() {
    for transport in [Tcp, Quic] {
        for (delay, tickets) in [(9, 2), (10, 0)] {
            let mut pair = before_the_tickets(transport, &hqrt());
            advance(delay);
            pair.client.step();
            assert_eq!(pair.client.status().holds_kem_key, tickets > 0);
            let done = pair.run();
            assert!(done.completed());
            assert_eq!(done.tickets().len(), tickets);
        }
    }
}
