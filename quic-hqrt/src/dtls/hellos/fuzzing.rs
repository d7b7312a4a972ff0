//! The gathering of hellos from any datagrams.

use fuzz_harness::{Input, chunk, parser, reached};

use super::*;
use crate::dtls::fuzzing::{EARLY_RECORD, fragment, record_of};

parser!(dtls_hellos {
    seeds: seeds,
    check: check,
    marks: ["whole", "in several records", "with early data", "gathering"],
    cases: 1000,
});

fn seeds() -> Vec<Vec<u8>> {
    let datagram = |port: u8, payload: &[u8]| [vec![port, 0], chunk(payload)].concat();
    let piece = |port, range| datagram(port, &record_of(&[fragment(&[7; 90], range)]));
    let early_data = datagram(0, EARLY_RECORD);
    vec![
        [piece(0, 60..90), early_data, piece(1, 0..50), piece(0, 0..40), piece(0, 30..70)].concat(),
        datagram(0, &record_of(&[50..90, 0..50].map(|range| fragment(&[7; 90], range)))),
    ]
}

#[test]
fn a_small_hello_in_the_same_record_does_not_let_an_oversized_one_in() {
    for (size, is_taken) in [(MAX_HELLO, true), (MAX_HELLO + 1, false)] {
        let hello = vec![7; size];
        let record = record_of(&[fragment(&hello[..90], 0..1), fragment(&hello, 0..size)]);
        let flight = Hellos::default().add(&Datagram::new(([192, 0, 2, 1], 1).into(), &record), 0);
        assert_eq!(flight.is_some(), is_taken);
    }
}

fn check(input: &[u8]) {
    let (mut input, mut hellos) = (Input(input), Hellos::default());
    let (mut credited, mut passed_on) = (0, 0);
    while !input.is_empty() {
        let from = ([192, 0, 2, 1], u16::from(input.byte() % 4)).into();
        let (repeats, mut datagram) = (input.byte(), Datagram::new(from, input.chunk()));
        // Each repeat's first fragment lies further on, so that a short input can meet the limits.
        for _ in 0..=repeats {
            credited += datagram.payload.len();
            if let Some(flight) = hellos.add(&datagram, datagram.payload.len()) {
                check_flight(&flight);
                passed_on += flight.received;
            }
            if let Some(offset) = datagram.payload.get_mut(21) {
                *offset = offset.wrapping_add(2);
            }
        }
        hellos.reassembly.values().for_each(check_reassembly);
        assert_eq!(hellos.bytes, hellos.reassembly.values().map(Reassembly::cost).sum::<usize>());
    }
    assert!(passed_on <= credited, "bytes count twice towards the amplification limit");
}

fn check_reassembly(
    Reassembly { flight, total, covered, hello_cost, early_cost, .. }: &Reassembly,
) {
    reached("gathering");
    assert!(*total <= MAX_HELLO && covered.len() <= MAX_PARTS);
    assert!(covered.iter().all(|part| !part.is_empty() && part.end <= *total));
    assert!(covered.windows(2).all(|pair| pair[0].end < pair[1].start));
    for (held, cost) in [(&flight.hello, *hello_cost), (&flight.early_data, *early_cost)] {
        assert_eq!(held.iter().map(|record| RECORD_COST + record.len()).sum::<usize>(), cost);
        assert!(cost <= MAX_BYTES_EACH);
    }
}

/// The records that are passed on hold every byte of a hello.
fn check_flight(flight: &Flight) {
    reached("whole");
    let all = flight.hello.iter().flat_map(|bytes| records(bytes));
    let mut pieces: Vec<_> = all.flat_map(|record| record.hello_fragments()).collect();
    pieces.retain(|piece| piece.sequence == flight.name.sequence);
    pieces.sort_by_key(|piece| (piece.total, piece.offset));
    let is_whole = |pieces: &[Fragment<'_>]| {
        let extend = |end: usize, piece: &Fragment<'_>| {
            if piece.offset <= end { end.max(piece.offset + piece.body.len()) } else { end }
        };
        pieces[0].total > 0 && pieces.iter().fold(0, extend) == pieces[0].total
    };
    assert!(pieces.chunk_by(|a, b| a.total == b.total).any(is_whole));
    if flight.hello.len() > 1 {
        reached("in several records");
    }
    for bytes in &flight.early_data {
        reached("with early data");
        assert!(records(bytes).map(|record| record.is_early_data()).eq([true]));
    }
}
