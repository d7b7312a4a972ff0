//! H16.

use std::collections::HashSet;
use std::task::Poll;
use std::time::Duration;

use boring::ssl::{ErrorCode, SslContext, SslVersion};

use crate::harness::*;
use crate::messages::*;
use crate::sealing::*;
use crate::store::Store;

/// A server on a new store, and a first connection to it.
fn after_a_connection(transport: Transport) -> (Store, SslContext, Pair) {
    let store = Store::new(1);
    let server = with_store(&store);
    let first = connect(transport, &hqrt(), &server);
    (store, server, first)
}

fn without_store() -> SslContext {
    stock_with(|context| {
        context.set_hqrt(&Settings::default()).unwrap();
        context.set_ticket_keys(Key(1)).unwrap();
    })
}

/// Why `server` refuses the flight's early data.
#[track_caller]
fn refusal(transport: Transport, flight: &Output, server: &SslContext) -> Option<EarlyDataReason> {
    let status = play(transport, flight, server).status();
    assert_eq!(status.early_data_accepted, status.early_data_reason.is_none());
    status.early_data_reason
}

#[test]
fn h16_a_flight_is_accepted_once() {
    for transport in [Tcp, Quic] {
        for policy in [Policy::Prefer, Policy::Off] {
            for (never_erases, second) in [(false, Some(EarlyDataReason::Replay)), (true, None)] {
                let store = Store::new(1);
                store.state().never_erases = never_erases;
                let (client, server) = (with_policy(policy), with_store(&store));
                let flight =
                    connect(transport, &client, &server).next(&client, &server).client.step();
                assert_eq!([(); 2].map(|()| refusal(transport, &flight, &server)), [None, second]);
            }
        }
    }
}

#[test]
fn h16_each_ticket_has_a_secret_of_its_own_until_it_expires() {
    let (store, lifetime) = (Store::new(1), Duration::from_secs(600));
    let server = hqrt_with(|_, context| {
        context.set_store_hook(store.clone()).unwrap();
        context.set_ticket_lifetime(lifetime);
    });
    for _ in 0..2 {
        connect(Quic, &hqrt(), &server);
    }
    assert_eq!((0..4).map(|number| store.secret(number)).collect::<HashSet<_>>().len(), 4);
    assert_eq!(store.state().expiries, [TestClock::now() + lifetime; 4]);
}

#[test]
fn h16_only_a_ticket_with_early_data_or_hops_gets_a_secret() {
    let tls12 =
        hqrt_with(|_, context| context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap());
    for (client, early_data, hops, secrets) in [
        (hqrt(), true, 0, 2),
        (hqrt(), false, 1, 2),
        (hqrt(), false, 0, 0),
        (with_policy(Policy::Off), true, 1, 2),
        (with_policy(Policy::Off), false, 1, 0),
        (with_groups("X25519"), true, 1, 0),
        (tls12, true, 1, 0),
    ] {
        let store = Store::new(1);
        let server = hqrt_with(|settings, context| {
            settings.compact_hops = hops;
            context.set_early_data_enabled(early_data);
            context.set_store_hook(store.clone()).unwrap();
        });
        let first = connect(Tcp, &client, &server);
        assert_eq!(store.state().secrets.len(), secrets);
        let resumes = || resume(&first, &client, &server).server.stream.ssl().session_reused();
        assert_eq!([resumes(), resumes()], [true, secrets == 0]);
    }
}

#[test]
fn h16_a_hello_is_fresh_for_ten_seconds_either_way() {
    let server = hqrt();
    let first = connect(Quic, &hqrt(), &server);
    advance(100);
    let flight = first.next(&hqrt(), &server).client.step();
    advance(-11);
    let mut refusals = Vec::new();
    for _ in -11..=11 {
        refusals.push(refusal(Quic, &flight, &server));
        advance(1);
    }
    let stale = [Some(EarlyDataReason::Stale)];
    assert_eq!(refusals, [&stale[..], &[None; 21], &stale].concat());
}

/// Its client has sent early data, or may have, which nobody must read later.
#[test]
fn h16_a_ticket_is_spent_even_if_its_hello_is_refused() {
    let spends = |spoil: fn(Pair) -> Pair| {
        let (store, server, first) = after_a_connection(Quic);
        let done = spoil(first.next(&hqrt(), &server)).run();
        assert!(!done.early_data_arrived());
        assert_eq!([store.holds(0), store.holds(1)], [false, true]);
        done
    };
    let bad_binder =
        spends(|pair| pair.tampering(CLIENT_HELLO, |hello| *hello.0.last_mut().unwrap() ^= 1));
    assert_eq!(bad_binder.server.alert(), DECRYPT_ERROR);
    let other_host = spends(|mut pair| {
        pair.client.ssl().set_hostname("b.test").unwrap();
        pair
    });
    assert_eq!(other_host.outcome(), FULL);
    let stale = spends(|mut pair| {
        let flight = pair.client.step();
        advance(11);
        pair.server.receive(flight);
        pair
    });
    assert_eq!(stale.server.status().early_data_reason, Some(EarlyDataReason::Stale));
    assert_eq!(stale.outcome(), INHERITED);
}

#[test]
fn h16_a_hello_retry_request_spends_the_ticket_once_and_still_resumes() {
    for transport in [Tcp, Quic] {
        let (store, _, first) = after_a_connection(transport);
        let no_hops = hqrt_with(|settings, context| {
            settings.compact_hops = 0;
            context.set_store_hook(store.clone()).unwrap();
        });
        let mut pair = first.next(&hqrt(), &no_hops);
        pair.client_speaks();
        pair.server_speaks();
        assert!(!store.holds(0), "before the second hello");
        let done = pair.run();
        assert_eq!((done.outcome(), done.retried(), store.state().takes), (REKEYED, true, 1));
    }
}

#[test]
fn h16_tls_1_2_neither_resumes_nor_spends_a_single_use_ticket() {
    let (store, server, first) = after_a_connection(Tcp);
    let tls12 =
        hqrt_with(|_, context| context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap());
    let done =
        connect(Tcp, &tls12, &server).next_with(&first.sealed_ticket(), &tls12, &server).run();
    assert_eq!((done.outcome(), store.state().takes), ((None, None), 0));
}

#[test]
fn h16_without_its_secret_a_ticket_gives_a_full_kem_handshake() {
    for transport in [Tcp, Quic] {
        let (_, server, first) = after_a_connection(transport);
        assert_eq!(resume(&first, &hqrt(), &server).outcome(), INHERITED, "control");
        let answering = |verdict| {
            let store = Store::new(1);
            store.state().answer = Some(Poll::Ready(verdict));
            with_store(&store)
        };
        for (server, reason) in [
            (server, EarlyDataReason::Replay),
            (answering(Verdict::Evicted), EarlyDataReason::StoreFull),
            (answering(Verdict::Lost), EarlyDataReason::StoreRestarted),
            (answering(Verdict::Unavailable), EarlyDataReason::StoreUnavailable),
            (with_store(&Store::new(2)), EarlyDataReason::OtherStore),
            (without_store(), EarlyDataReason::OtherStore),
        ] {
            let done = resume(&first, &hqrt(), &server);
            assert_eq!((done.outcome(), done.early_data_arrived()), (FULL, false));
            assert_eq!(done.server.status().early_data_reason, Some(reason));
        }
    }
}

#[test]
fn h16_with_nowhere_to_put_its_secret_a_ticket_has_neither_early_data_nor_hops() {
    let store = Store::new(1);
    store.state().refuses_secrets = true;
    for transport in [Tcp, Quic] {
        let terms = |done: &Pair| {
            let ticket = done.server.sent(NEW_SESSION_TICKET).remove(0);
            (ticket.extension(EARLY_DATA).is_some(), ticket.ticket_terms().0)
        };
        assert_eq!(terms(&connect(transport, &hqrt(), &hqrt())), (true, 32), "control");
        for server in [with_store(&store), without_store()] {
            let first = connect(transport, &hqrt(), &server);
            assert_eq!(terms(&first), (false, 0));
            // Any server with the key resumes it.
            let second = resume(&first, &hqrt(), &with_store(&Store::new(2)));
            assert_eq!((second.outcome(), second.retried()), (REKEYED, false));
        }
    }
}

/// Offers a stateless ticket that claims early data and hops, as those of the first release do.
fn with_stateless_ticket(client: &SslContext) -> Pair {
    let (store, server, first) = after_a_connection(Quic);
    let key = mix(&TICKET_KEY, &store.secret(0));
    let session = open_single_use(&first.sealed_ticket(), &key).unwrap();
    assert!(resume(&first, client, &server).early_data_arrived(), "control");
    first.next_with(&seal_stateless(&session), client, &server).run()
}

#[test]
fn h11_a_stateless_ticket_is_never_resumed_in_mode_inherit() {
    let done = with_stateless_ticket(&hqrt());
    assert_eq!(done.hello().share_groups(), [X25519]);
    assert_eq!(done.outcome(), REKEYED);
}

#[test]
fn h16_a_stateless_ticket_never_carries_early_data() {
    let done = with_stateless_ticket(&hqrt_with(|settings, _| settings.compact_hops = 0));
    assert_eq!((done.outcome(), done.retried()), (REKEYED, false));
    assert!(done.server.status().early_data_offered && !done.early_data_arrived());
    assert_eq!(done.server.status().early_data_reason, Some(EarlyDataReason::OtherStore));
}

/// Pauses a resumed connection on the store, does `meanwhile`, and lets the store answer.
fn after_a_pause(transport: Transport, meanwhile: impl FnOnce(&Store)) -> Pair {
    let (store, server, first) = after_a_connection(transport);
    let mut pair = first.next(&hqrt(), &server);
    store.state().answer = Some(Poll::Pending);
    pair.client_speaks();
    for _ in 0..2 {
        assert_eq!(
            pair.server.stream.do_handshake().unwrap_err().code(),
            ErrorCode::PENDING_TICKET
        );
        assert!(
            pair.server.sent(SERVER_HELLO).is_empty() && !pair.server.status().early_data_accepted
        );
    }
    store.state().answer = None;
    meanwhile(&store);
    pair.run()
}

#[test]
fn h16_a_pending_answer_pauses_the_handshake() {
    for transport in [Tcp, Quic] {
        let given = after_a_pause(transport, |_| ());
        assert_eq!((given.outcome(), given.early_data_arrived()), (INHERITED, true));
        let spent = after_a_pause(transport, |store| store.state().secrets[0] = None);
        assert_eq!((spent.outcome(), spent.early_data_arrived()), (FULL, false));
    }
}

#[test]
fn h16_a_hello_must_still_be_fresh_when_the_store_answers() {
    let reason =
        |seconds| after_a_pause(Quic, |_| advance(seconds)).server.status().early_data_reason;
    assert_eq!([reason(10), reason(11)], [None, Some(EarlyDataReason::Stale)]);
}
