//! The property tests' blind changes. libFuzzer has its own, guided ones.

use fastrand::Rng;

const EDGES: [&[u8]; 8] = [
    b"\0",
    b"\x3f",
    b"\x80",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"0",
    b"-1",
    b"4294967296",
    b"18446744073709551615",
];

/// One of `seeds`, with one to four changes.
pub(crate) fn of(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(1..=4) {
        let start = random.usize(..=input.len());
        let rest = input.len() - start;
        let (removed, added) = match random.u8(..8) {
            0 | 1 => (1, vec![input.get(start).unwrap_or(&0) ^ (1 << random.u8(..8))]),
            2 => (1, vec![random.u8(..)]),
            3 => (0, vec![random.u8(..)]),
            4 => (random.usize(..16), Vec::new()),
            5 => (rest, Vec::new()),
            6 => {
                let edge = EDGES[random.usize(..EDGES.len())];
                (if random.bool() { edge.len() } else { 0 }, edge.to_vec())
            }
            _ => {
                let other = &seeds[random.usize(..seeds.len())];
                let from = &other[random.usize(..=other.len())..];
                (0, from[..random.usize(..64).min(from.len())].to_vec())
            }
        };
        input.splice(start..start + removed.min(rest), added);
    }
    input
}
