//! H16.

use std::task::Poll;
use std::time::SystemTime;

use boring::ssl::{ErrorCode, SslContext, SslRef};

use crate::harness::*;
use crate::messages::*;

fn guarded_by(store: &Store) -> SslContext {
    hqrt_with(|_, context| context.set_replay_hook(store.clone()).unwrap())
}

/// The first flight of a return visit to `server`.
fn recorded_flight(transport: Transport, server: &SslContext) -> Output {
    visit(transport, &hqrt(), server).next(&hqrt(), server).client.step()
}

/// Why `server` refuses the flight's early data. It must resume in any case.
#[track_caller]
fn refusal(transport: Transport, flight: &Output, server: &SslContext) -> Option<EarlyDataReason> {
    let status = play(transport, flight, server).status();
    assert_eq!(status.ticket_origin, Some(Origin::Hqrt));
    assert_eq!(status.early_data_accepted, status.early_data_reason.is_none());
    status.early_data_reason
}

#[test]
fn h16_a_flight_is_accepted_once() {
    for transport in [Tcp, Quic] {
        let store = Store::new(1, 1);
        let server = guarded_by(&store);
        let flight = recorded_flight(transport, &server);
        assert_eq!(refusal(transport, &flight, &server), None);
        assert_eq!(refusal(transport, &flight, &server), Some(EarlyDataReason::Replay));
        store.state().seen.clear();
        assert_eq!(
            refusal(transport, &flight, &server),
            None,
            "control: only the store stopped it"
        );
    }
}

#[test]
fn h16_the_entry_lasts_for_as_long_as_the_hello_is_fresh() {
    let server = hqrt();
    let first = visit(Quic, &hqrt(), &server);
    advance(100);
    let flight = first.next(&hqrt(), &server).client.step();
    advance(-11);
    let mut refusals = Vec::new();
    for _ in -11..=11 {
        refusals.push(refusal(Quic, &flight, &server));
        advance(1);
    }
    let (stale, replay) = (Some(EarlyDataReason::Stale), Some(EarlyDataReason::Replay));
    assert_eq!(refusals, [&[stale, None][..], &[replay; 20], &[stale]].concat());
}

#[test]
fn h16_a_bad_binder_does_not_use_up_the_early_data() {
    let store = Store::new(1, 1);
    let server = guarded_by(&store);
    let first = visit(Quic, &hqrt(), &server);
    // Once the true binder on another hello, and once a false one.
    for byte in [|_| 10, |len| len - 1] {
        let flip = move |hello: &mut Message| {
            let at = byte(hello.0.len());
            hello.0[at] ^= 1;
        };
        let forged = first.next(&hqrt(), &server).tampering(CLIENT_HELLO, flip).run();
        assert_eq!(forged.server.alert(), DECRYPT_ERROR);
        assert!(store.state().seen.is_empty());
    }
    assert!(revisit(&first, &hqrt(), &server).early_data_arrived());
    assert_eq!(store.state().seen.len(), 1);
}

#[test]
fn h16_the_store_is_asked_only_if_early_data_would_be_accepted() {
    let store = Store::new(1, 1);
    let server = guarded_by(&store);
    let patient = hqrt_with(|_, context| context.set_early_data_enabled(false));
    let done = revisit(&visit(Tcp, &patient, &server), &patient, &server);
    assert_eq!(done.server.status().early_data_reason, Some(EarlyDataReason::NotRequested));
    assert!(store.state().seen.is_empty());
}

#[test]
fn h16_a_full_failed_or_missing_store_costs_only_the_early_data() {
    for transport in [Tcp, Quic] {
        let first = visit(transport, &hqrt(), &hqrt());
        let with = |change: fn(&mut StoreState)| {
            let store = Store::new(1, 1);
            change(&mut store.state());
            guarded_by(&store)
        };
        let no_store = stock_with(|context| {
            context.set_hqrt(&Settings::default()).unwrap();
            context.set_ticket_keys(Key(1)).unwrap();
        });
        for (server, reason) in [
            (
                with(|store| store.answer = Some(Poll::Ready(Verdict::Full))),
                EarlyDataReason::StoreFull,
            ),
            (
                with(|store| store.answer = Some(Poll::Ready(Verdict::Unavailable))),
                EarlyDataReason::StoreUnavailable,
            ),
            (with(|store| store.identity = None), EarlyDataReason::StoreUnavailable),
            (no_store, EarlyDataReason::StoreUnavailable),
            (guarded_by(&Store::new(2, 1)), EarlyDataReason::OtherStore),
        ] {
            let done = revisit(&first, &hqrt(), &server);
            assert_eq!(done.outcome(), (Some(Mode::Inherit), Some(Origin::Hqrt)));
            assert!(!done.early_data_arrived());
            assert_eq!(done.server.status().early_data_reason, Some(reason));
            assert_eq!(done.client.status().early_data_reason, Some(EarlyDataReason::Declined));
        }
    }
}

#[test]
fn h16_after_a_restart_old_tickets_wait_until_no_old_hello_is_fresh() {
    let first = visit(Quic, &hqrt(), &hqrt());
    // A hello that claims to be from 10 s ahead stays fresh the longest.
    advance(10);
    let flight = first.next(&hqrt(), &hqrt()).client.step();
    advance(-10);
    assert_eq!(refusal(Quic, &flight, &hqrt()), None);

    let restarted = guarded_by(&Store::new(1, 2));
    assert!(revisit(&visit(Quic, &hqrt(), &restarted), &hqrt(), &restarted).early_data_arrived());
    for second in 0..30 {
        assert!(refusal(Quic, &flight, &restarted).is_some());
        let honest = revisit(&first, &hqrt(), &restarted).server.status().early_data_reason;
        assert_eq!(honest, (second < 22).then_some(EarlyDataReason::StoreRestarted));
        advance(1);
    }
}

/// Pauses a return visit on the store, does `meanwhile`, and lets the store answer.
fn after_a_pause(transport: Transport, meanwhile: impl FnOnce(&Store)) -> Visit {
    let store = Store::new(1, 1);
    let server = guarded_by(&store);
    let mut visit = visit(transport, &hqrt(), &server).next(&hqrt(), &server);
    store.state().answer = Some(Poll::Pending);
    visit.client_speaks();
    for _ in 0..2 {
        assert_eq!(
            visit.server.stream.do_handshake().unwrap_err().code(),
            ErrorCode::PENDING_TICKET
        );
        assert!(
            visit.server.sent(SERVER_HELLO).is_empty()
                && !visit.server.status().early_data_accepted
        );
    }
    store.state().answer = None;
    meanwhile(&store);
    let done = visit.run();
    assert_eq!(done.outcome(), (Some(Mode::Inherit), Some(Origin::Hqrt)));
    done
}

#[test]
fn h16_a_pending_answer_pauses_the_handshake() {
    for transport in [Tcp, Quic] {
        assert!(after_a_pause(transport, |_| ()).early_data_arrived());
        let duplicate = after_a_pause(transport, |store| {
            store.state().answer = Some(Poll::Ready(Verdict::Duplicate))
        });
        assert!(!duplicate.early_data_arrived());
    }
}

#[test]
fn h16_an_answer_counts_only_if_the_hello_is_still_fresh_and_the_epoch_the_same() {
    let reason = |done: Visit| done.server.status().early_data_reason;
    assert_eq!(reason(after_a_pause(Quic, |_| advance(11))), Some(EarlyDataReason::Stale));
    let flushed = after_a_pause(Quic, |store| store.state().identity = Store::new(1, 2).identity());
    assert_eq!(reason(flushed), Some(EarlyDataReason::StoreRestarted));
}

/// A store that does not pause the handshake, though things happen before it answers.
struct Blocking(Store, fn(&Store));

impl ReplayHook for Blocking {
    fn identity(&self) -> Option<StoreIdentity> {
        self.0.identity()
    }

    fn record(&self, ssl: &mut SslRef, binder: &[u8], expires_at: SystemTime) -> Poll<Verdict> {
        self.1(&self.0);
        self.0.record(ssl, binder, expires_at)
    }
}

#[test]
fn h16_the_answer_of_a_store_that_blocks_is_checked_in_the_same_way() {
    let reason = |meanwhile: fn(&Store)| {
        let store = Blocking(Store::new(1, 1), meanwhile);
        let server = hqrt_with(|_, context| context.set_replay_hook(store).unwrap());
        refusal(Quic, &recorded_flight(Quic, &server), &server)
    };
    assert_eq!(reason(|_| advance(10)), None, "control");
    assert_eq!(reason(|_| advance(11)), Some(EarlyDataReason::Stale));
    let flushed = reason(|store| store.state().identity = Store::new(1, 2).identity());
    assert_eq!(flushed, Some(EarlyDataReason::StoreRestarted));
}

#[test]
fn h16_a_twin_of_the_store_is_not_taken_for_an_earlier_epoch() {
    let (one, twin) = (guarded_by(&Store::new(1, 1)), guarded_by(&Store::new(1, 2)));
    advance(60);
    let flight = recorded_flight(Quic, &one);
    assert_eq!(refusal(Quic, &flight, &one), None);
    assert_eq!(refusal(Quic, &flight, &twin), Some(EarlyDataReason::OtherStore));
}
