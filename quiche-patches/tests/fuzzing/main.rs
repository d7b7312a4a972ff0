//! Scripts for a live pair, which reach past packet protection: during the handshake, after it, and
//! with transport parameters of the script's own. Other scripts only play a bad link.
//!
//! This is an integration test so that it links the ordinary build: under `cfg(test)`, quiche's send
//! buffers are 5 bytes long.

mod end;
mod pair;
mod setup;

use fuzz_harness::{chunk, parser, Input};
use quiche::fuzz_hooks;

use self::pair::{Pair, Step, CLIENT, EVERYTHING, LINK_STEPS, SERVER, STEPS};
use self::setup::*;

parser!(quic_handshake {
    seeds: handshake_seeds,
    check: |input| check_script(input, 0, &STEPS),
    marks: [
        "honest run",
        "held packet",
        "version 2",
        "version negotiation",
        "retry",
        "0-RTT accepted",
        "0-RTT refused",
        "closed with an error",
    ],
    cases: 200,
});

parser!(quic_frames {
    seeds: frame_seeds,
    check: |input| check_script(input, 4, &STEPS),
    marks: [
        "honest run",
        "token",
        "key update",
        "congestion mark",
        "ECN failed",
        "migrated",
        "peer migrated",
        "closed with an error",
    ],
    cases: 200,
});

parser!(quic_bad_link {
    seeds: link_seeds,
    check: |input| check_script(input, 0, LINK_STEPS),
    marks: ["honest run", "key update", "congestion mark", "migrated", "peer migrated"],
    cases: 200,
});

parser!(quic_parameters {
    seeds: parameter_seeds,
    check: check_parameters,
    marks: ["established", "preferred address", "version 2", "closed with an error"],
    cases: 200,
});

fn check_script(input: &[u8], honest_rounds: usize, steps: &[Step]) {
    let mut input = Input(input);
    let mut pair = Pair::new(input.byte());
    pair.exchange(honest_rounds);
    pair.run(steps, input);
}

/// One side sends only its connection IDs and the input's parameters, or a client remembers those.
fn check_parameters(input: &[u8]) {
    let mut input = Input(input);
    let mut pair = Pair::new(input.byte());
    let (sender, parameters) = (input.pick(&[Some(CLIENT), Some(SERVER), None]), input.chunk());
    let quic = &mut pair.ends[sender.unwrap_or(CLIENT)].quic;
    if sender.is_some() {
        fuzz_hooks::replace_transport_params(quic, parameters);
        quic.set_versions(&[V1]).unwrap();
        if sender == Some(CLIENT) {
            quic.start_in_version(V1, None).unwrap();
        }
    } else {
        quic.advance_handshake().unwrap();
        let _ = quic.set_remembered_transport_params(parameters);
        pair.ends[CLIENT].write(0, 2000);
    }
    pair.is_honest = false;
    pair.exchange(3);
    pair.run(&STEPS, input);
}

#[test]
fn a_retired_id_is_not_offered_again() {
    let mut pair = Pair::new(0);
    pair.exchange(4);
    let has_id = |pair: &Pair| pair.ends[SERVER].quic.source_ids().any(|ours| *ours == id(true, 1));
    assert!(has_id(&pair));
    pair.ends[CLIENT].quic.retire_dcid(1).unwrap();
    // Its frame is declared lost before the retirement arrives, and again after.
    for _ in 0..2 {
        fuzz_hooks::lose_new_connection_id(&mut pair.ends[SERVER].quic, 1);
        pair.exchange(1);
        assert_eq!(pair.ends[SERVER].failure, None);
    }
    assert!(!has_id(&pair));
}

fn step(step: Step, side: usize, arguments: &[u8]) -> Vec<u8> {
    [&[step as u8, side as u8], arguments].concat()
}

/// `kind` is 0 for 1-RTT, 1 for Initial, 2 for Handshake and 3 for 0-RTT.
fn frames(side: usize, kind: u8, frames: &[u8], path: u8) -> Vec<u8> {
    step(Step::Frames, side, &[&[kind, 4, 0], &chunk(frames)[..], &[path]].concat())
}

fn command(side: usize, which: u8, argument: u8) -> Vec<u8> {
    step(Step::Command, side, &[argument, which])
}

fn rounds(count: usize) -> Vec<u8> {
    step(Step::Exchange, CLIENT, &[]).repeat(count)
}

fn seed(options: u8, steps: &[&[u8]]) -> Vec<u8> {
    [vec![options], steps.concat()].concat()
}

fn handshake_seeds() -> Vec<Vec<u8>> {
    let [hello, answer] = [CLIENT, SERVER].map(|side| step(Step::Flush, side, &[]));
    let deliver = |side, index| step(Step::Deliver, side, &[index, 0]);
    let start = [&hello[..], &deliver(CLIENT, 0), &deliver(CLIENT, 0), &answer].concat();
    let (write, wait) = (step(Step::Write, CLIENT, &[0, 51]), step(Step::Wait, CLIENT, &[10]));
    let versions = [chunk(&V2.to_be_bytes()), vec![0]].concat();
    vec![
        seed(SERVER_PREFERS_V2 | OTHER_SERVER, &[&start, &deliver(SERVER, 1), &wait]),
        seed(QLOG | CLIENT_STARTS_IN_V2, &[&start, &step(Step::Lose, SERVER, &[0]), &wait]),
        seed(RESUMES, &[&hello, &write, &hello, &deliver(CLIENT, 2), &rounds(2)]),
        seed(RESUMES | OTHER_SERVER, &[&hello, &write, &rounds(4), &write]),
        seed(RESUMES, &[&hello, &step(Step::Retry, SERVER, b"\0\0\x05token\0"), &rounds(2)]),
        seed(0, &[&hello, &step(Step::Versions, SERVER, &versions)]),
        seed(RESUMES, &[&start, &frames(CLIENT, 3, b"\x0a\x04\x02hi\x07\x01t", 0), &rounds(2)]),
        seed(0, &[&start, &frames(SERVER, 1, b"\x03\0\0\0\0\x01\0\0\x01", 0), &rounds(3)]),
        seed(0, &[&start, &frames(SERVER, 2, b"\x06\x20\x02hi\x1c\0\0\0", 0), &rounds(3)]),
    ]
}

fn frame_seeds() -> Vec<Vec<u8>> {
    let [request, response] = [CLIENT, SERVER].map(|side| step(Step::Write, side, &[0, 200]));
    let (flush, wait) = (step(Step::Flush, CLIENT, &[]), step(Step::Wait, CLIENT, &[8]));
    let [congested, bleached] = [1, 2].map(|mark| step(Step::Deliver, CLIENT, &[0, mark]));
    let new_id = [&b"\x18\x02\x01\x08"[..], &id(true, 9), &[9; 16]].concat();
    let streams =
        b"\x0e\x02\x05\x02hi\x04\x02\0\x07\x05\0\0\x10\x7f\xff\x11\0\x7f\xff\x12\x09\x31\0";
    let paths = b"\x1a12345678\x1b12345678\x19\0\x01";
    vec![
        seed(QLOG, &[&command(SERVER, 1, 7), &command(CLIENT, 0, 0), &request, &rounds(2)]),
        seed(SHORT_LIVED_KEYS, &[&request, &rounds(2), &response, &wait, &rounds(2), &wait]),
        seed(0, &[&request, &flush, &congested, &rounds(1), &request, &flush, &bleached]),
        seed(HAS_PREFERRED_ADDRESS, &[&command(CLIENT, 5, 1), &request, &rounds(4), &wait]),
        seed(EMPTY_CLIENT_ID, &[&command(CLIENT, 5, 2), &rounds(4), &request, &wait]),
        seed(0, &[&request, &flush, &step(Step::Copy, CLIENT, &[2]), &rounds(2), &wait]),
        seed(0, &[&frames(SERVER, 0, &[b"\x07\x05token\x1e", &new_id[..]].concat(), 0), &wait]),
        seed(0, &[&request, &flush, &frames(SERVER, 0, b"\x03\x06\0\0\x01\x02\0\x01", 0), &wait]),
        seed(HAS_PREFERRED_ADDRESS, &[&frames(CLIENT, 0, paths, 3), &rounds(2), &wait]),
        seed(QLOG, &[&request, &frames(CLIENT, 0, streams, 0), &rounds(1)]),
        seed(0, &[&frames(CLIENT, 0, b"\x07\x05token", 0), &rounds(1)]),
    ]
}

fn link_seeds() -> Vec<Vec<u8>> {
    let [request, response] = [CLIENT, SERVER].map(|side| step(Step::Write, side, &[0, 20]));
    let (flush, congested) = (step(Step::Flush, CLIENT, &[]), step(Step::Deliver, CLIENT, &[0, 1]));
    let lose = [CLIENT, SERVER].map(|side| step(Step::Lose, side, &[EVERYTHING])).concat();
    let delay = step(Step::Wait, CLIENT, &[9]);
    let outage = [delay.repeat(8), lose.clone()].concat();
    let start = [rounds(4), request.clone(), rounds(1)].concat();
    let migrated = [start.clone(), command(CLIENT, 5, 1), rounds(1)].concat();
    let (upload, delays) = (step(Step::Write, CLIENT, &[3, 200]), delay.repeat(3));
    vec![
        seed(RESUMES, &[&flush, &request, &outage, &rounds(1), &response, &outage]),
        seed(SHORT_LIVED_KEYS, &[&start, &request, &flush, &congested, &response, &outage]),
        seed(0, &[&start, &command(CLIENT, 5, 2), &rounds(2), &response, &outage]),
        seed(0, &[&start, &request, &flush, &step(Step::Copy, CLIENT, &[2]), &response]),
        // The client is at the preferred address, and the server has yet to validate that path. It then
        // runs out of IDs for that, or the client's full window holds its answer back.
        seed(HAS_PREFERRED_ADDRESS, &[&migrated, &outage, &response]),
        seed(
            HAS_PREFERRED_ADDRESS,
            &[&migrated, &upload, &delays, &rounds(1), &flush, &delays, &lose, &response],
        ),
    ]
}

fn parameter_seeds() -> Vec<Vec<u8>> {
    let limits =
        b"\x01\x02\x7f\xff\x03\x02\x45\0\x04\x02\x7f\xff\x05\x01\x3f\x06\x01\x3f\x08\x01\x04\
                   \x0a\x01\x03\x0b\x01\x19\x20\x01\x3f";
    let versions = |list: &[u32]| {
        let value: Vec<_> = list.iter().flat_map(|version| version.to_be_bytes()).collect();
        [vec![0x11, value.len() as u8], value].concat()
    };
    let address = b"\x0d\x31\xc0\0\x02\x02\x01\xbc";
    let address = [&address[..], &[0; 18], &[8], &id(true, 1), &[7; 16]].concat();
    let script = [step(Step::Write, CLIENT, &[0, 9]), command(CLIENT, 5, 1), rounds(2)];
    let script = [script.concat(), step(Step::Wait, CLIENT, &[9])].concat();
    let seed = |options, sender, parameters: &[&[u8]]| {
        seed(options, &[&[sender], &chunk(&parameters.concat()), &script])
    };
    vec![
        seed(SERVER_PREFERS_V2, 0, &[limits, &versions(&[V1, V1])]),
        seed(SERVER_PREFERS_V2, 0, &[&versions(&[V1, V2, V1])]),
        seed(0, 0, &[&versions(&[V2, V2])]),
        seed(0, 1, &[limits, &versions(&[V1, V1, V2]), &address]),
        seed(RESUMES | QLOG, 1, &[limits]),
        seed(RESUMES | CLIENT_STARTS_IN_V2, 2, &[limits]),
    ]
}
