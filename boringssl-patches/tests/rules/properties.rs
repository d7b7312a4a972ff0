//! Seeded random input for the parsers of the extension and of tickets, each beside a reading of
//! the specification. assurance/libssl/fuzz/ searches the same code for longer.

use std::collections::HashSet;

use fastrand::Rng;

use crate::harness::*;
use crate::messages::*;
use crate::sealing::*;
use crate::store::Store;

const CASES: usize = 200;
const MLKEM768: u16 = 0x0201;
/// In these, a root group of each class is enabled.
const GROUPS: &str = "X25519MLKEM768:MLKEM768:X25519";

/// Runs `case`, which must come to each of `outcomes` different ends at least once.
fn for_all<T: Eq + std::hash::Hash + std::fmt::Debug>(
    outcomes: usize,
    mut case: impl FnMut(&mut Rng) -> T,
) {
    let mut rng = Rng::with_seed(0xffab);
    let seen: HashSet<T> = (0..CASES).map(|_| case(&mut rng)).collect();
    assert_eq!(seen.len(), outcomes, "{seen:?}");
}

/// Changes one of the first `head` bytes, or the length, or nothing.
fn damage(rng: &mut Rng, mut bytes: Vec<u8>, head: usize) -> Vec<u8> {
    match rng.u8(..6) {
        0 => bytes.truncate(rng.usize(..bytes.len())),
        1 => bytes.resize(bytes.len() + rng.usize(1..18), rng.u8(..)),
        2 => bytes[rng.usize(..head)] = rng.u8(..),
        3 => bytes[rng.usize(..head)] = rng.u8(..6),
        _ => (),
    }
    bytes
}

#[test]
fn h4_any_server_hello_body_draws_the_alert_of_the_table() {
    let context = hqrt();
    for_all(3, |rng| {
        let honest = vec![rng.u8(1..3), rng.u8(..6)];
        let body = damage(rng, honest, 2);
        let expected = match body[..] {
            [1, 0..=4] => None,
            [_, _] => ILLEGAL_PARAMETER,
            _ => DECODE_ERROR,
        };
        let sent = body.clone();
        let done = Pair::new(Quic, &context, &context)
            .tampering(SERVER_HELLO, move |hello| hello.set_extension(HQRT, Some(&sent)))
            .run();
        // A body that is changed but valid fails later, on the transcript.
        let alert = done.client.status().failure.and(done.client.alert());
        assert_eq!(alert, expected, "{body:?}");
        expected
    });
}

#[test]
fn h4_h14_any_ticket_body_is_refused_or_kept_within_the_budget() {
    let context = hqrt();
    for_all(3, |rng| {
        let size = rng.choice([1088, 1088, 1088, 0, 768]).unwrap();
        let terms = [&rng.u16(..64).to_be_bytes()[..], &rng.u32(..60_000).to_be_bytes()].concat();
        let honest = [terms, u16::to_be_bytes(size).into(), vec![7; size.into()]].concat();
        let body = damage(rng, honest, 8);
        let expected = match body.split_first_chunk::<8>() {
            Some(([.., a, b], rest)) if usize::from(u16::from_be_bytes([*a, *b])) == rest.len() => {
                ILLEGAL_PARAMETER.filter(|_| rest.len() != 1088)
            }
            _ => DECODE_ERROR,
        };
        let sent = body.clone();
        let done = Pair::new(Quic, &context, &context)
            .tampering(NEW_SESSION_TICKET, move |ticket| ticket.set_extension(HQRT, Some(&sent)))
            .run();
        assert_eq!(done.client.alert(), expected, "{body:?}");
        assert_eq!(done.tickets().len(), if expected.is_none() { 2 } else { 0 });
        for info in done.tickets().iter().map(|ticket| ticket.hqrt_info()) {
            let lifetime = info.compact_deadline.duration_since(TestClock::now()).unwrap();
            let offered = u32::from_be_bytes(body[2..6].try_into().unwrap());
            assert_eq!(info.hops_left, u16::from_be_bytes([body[0], body[1]]).min(32));
            assert_eq!(lifetime.as_secs(), u64::from(offered).min(8 * 3600));
        }
        expected
    });
}

#[test]
fn h2_h11_a_server_inherits_whatever_the_body_but_only_beside_grease_shares() {
    let context = hqrt();
    let first = connect(Quic, &context, &context);
    for_all(2, |rng| {
        let body: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
        let mut near_grease = || rng.u8(..3) << 4 | rng.choice([0x0a, 0x0a, 0x0b]).unwrap();
        let code = [near_grease(), near_grease()];
        let is_grease = code[0] == code[1] && code[0] & 0x0f == 0x0a;
        let mut pair = first.next(&context, &context).tampering(CLIENT_HELLO, move |hello| {
            hello.set_extension(HQRT, Some(&body));
            hello.edit_extension(KEY_SHARE, |shares| {
                shares.extend([code[0], code[1], 0, 1, 0]);
                shares[1] += 5;
            });
        });
        // The server chooses before it finds that the binder no longer fits.
        pair.client_speaks();
        let expected = if is_grease { Mode::Inherit } else { Mode::Kem };
        assert_eq!(pair.server.status().mode, Some(expected), "{code:x?}");
        is_grease
    });
}

fn der(tag: &[u8], body: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(body.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [tag, &length, body].concat()
}

/// Damages the field `[127]` of `session`, which is its last and has 14 bytes. Returns the
/// session, and what the field says unless it is malformed.
fn relabel(rng: &mut Rng, session: &[u8]) -> (Vec<u8>, Option<Label>) {
    let (rest, field) = session.split_at(session.len() - 14);
    let others = &rest[2 + usize::from(session[1] & 0x7f)..rest.len() - 5];
    let mut field = field.to_vec();
    field[1] = rng.u8(..3);
    let root = rng.choice([X25519_MLKEM768, MLKEM768, X25519]).unwrap();
    field[2..4].copy_from_slice(&root.to_be_bytes());
    // Tickets of the first release name a replay store here.
    field.resize(rng.choice([14, 30]).unwrap(), 9);
    let field = damage(rng, field, 4);

    let label = match field[..] {
        _ if ![14, 30].contains(&field.len()) => None,
        [1, 0, ..] => Some(Label::Classical),
        [1, 1 | 2, 0x11, 0xec, ..] | [1, 1, 0x02, 0x01, ..] => Some(Label::PostQuantum),
        [1, 1 | 2, ..] => Some(Label::WrongRoot),
        _ => None,
    };
    let element = der(&[0xbf, 127], &der(&[4], &field));
    (der(&[0x30], &[others, &element].concat()), label)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Label {
    Classical,
    PostQuantum,
    /// A post-quantum origin with a root group that cannot have given it.
    WrongRoot,
}

#[test]
fn h7_h9_a_client_uses_a_stored_session_only_as_far_as_its_label_holds() {
    let context = with_groups(GROUPS);
    let stored = connect(Quic, &context, &context).tickets()[0].to_der().unwrap();
    for_all(4, |rng| {
        let (session, label) = relabel(rng, &stored);
        let mut pair = Pair::new(Quic, &context, &context);
        assert_eq!(pair.client.ssl().offer_ticket(&session).is_ok(), label.is_some());
        pair.client.step();
        let offers = |code| pair.hello().extension(code).is_some();
        assert_eq!(offers(PRE_SHARED_KEY), label.is_some_and(|label| label != Label::WrongRoot));
        assert_eq!(offers(EARLY_DATA), label == Some(Label::PostQuantum), "{label:?}");
        label
    });
}

#[test]
fn h7_h15_a_server_resumes_a_ticket_only_as_far_as_its_label_holds() {
    let context = with_groups(GROUPS);
    let first = connect(Quic, &context, &context);
    let (ticket, key) = (first.sealed_ticket(), mix(&TICKET_KEY, &Store::lenient().secret(0)));
    let plaintext = open_single_use(&ticket, &key).unwrap();

    for_all(4, |rng| {
        let (session, label) = relabel(rng, &plaintext);
        let ticket = if rng.bool() {
            reseal_single_use(&ticket, &key, &session)
        } else {
            seal_stateless(&session)
        };
        let done = first.next_with(&ticket, &context, &context).run();
        assert!(done.completed());
        let resumed = done.server.stream.ssl().session_reused();
        assert_eq!(resumed, label == Some(Label::PostQuantum), "{label:?}");
        label
    });
}
