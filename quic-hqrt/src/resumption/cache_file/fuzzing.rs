//! The tickets file, with its checksums and past them.

use std::fs;
use std::time::Duration;

use boring::sha::sha256;
use boringssl_patches::{Origin, Settings};
use fuzz_harness::{Input, parser, reached, scratch};

use super::format::CHECKSUM_LEN;
use super::*;
use crate::QuicVersion::{V1, V2};
use crate::resumption::Ticket;
use crate::resumption::stored::to_json;

const NOW: u64 = 1000;
const HYBRID: u16 = 0x11ec;

parser!(tickets_file {
    seeds: seeds,
    check: check,
    marks: ["servers", "no server", "ticket", "newer format"],
    cases: 150,
});

fn seeds() -> Vec<Vec<u8>> {
    let ticket = |origin, root_group, version| Ticket {
        session: b"session"[..].into(),
        transport_parameters: b"parameters"[..].into(),
        origin,
        root_group,
        expires: 2 * NOW,
        version,
    };
    let mut servers = Servers::default();
    servers.update("a.test:443", NOW, |server| {
        let classical = ticket(Origin::Classical, None, V2);
        server.add_tickets(vec![ticket(Origin::Hqrt, Some(HYBRID), V1), classical]);
        server.path.learn(&[b"token".into()], V2, Some(Duration::from_millis(40)), NOW);
    });
    servers.update("b.test:443", NOW, |server| server.record_downgrade(2 * NOW));
    let file = encode(&servers);
    let files = [(0, &file[..]), (1, &file[..]), (0, b"hqrt-tickets 2\n")];
    files.map(|(is_resealed, file)| [&[is_resealed], file].concat()).into()
}

fn resealed(file: &[u8]) -> Vec<u8> {
    let reseal = |line: &[u8]| match line.get(CHECKSUM_LEN..) {
        Some(json) => [&checksum(json.trim_ascii()), json].concat(),
        None => line.to_vec(),
    };
    file.split_inclusive(|byte| *byte == b'\n').flat_map(reseal).collect()
}

fn check(input: &[u8]) {
    let mut input = Input(input);
    let contents = if input.flag() { resealed(input.rest()) } else { input.rest().to_vec() };
    let file = CacheFile::new(scratch().join("tickets"));
    let load = |contents: &[u8]| {
        fs::write(&file.path, contents).unwrap();
        file.load(NOW)
    };
    let Ok(servers) = load(&contents) else {
        file.update("a.test:443", NOW, |_| ());
        assert_eq!(fs::read(&file.path).unwrap(), contents);
        return reached("newer format");
    };
    let Some((name, _)) = servers.0.front() else { return reached("no server") };
    reached("servers");

    // Damage can lose a server, and cannot change one.
    let written = encode(&servers);
    let mut damaged = written.to_vec();
    let place = usize::from(u16::from_be_bytes(Input(&sha256(&contents)).array()));
    damaged[place / 8 % written.len()] ^= 1 << (place % 8);
    for (name, server) in &load(&damaged).unwrap_or_default().0 {
        assert_eq!(to_json(server), to_json(&servers.0[name]));
    }
    assert_eq!(encode(&load(&written).unwrap()), written);

    // H14: what has been given out is gone from the file.
    let take = |server: &mut Server| server.take_ticket(&mut Settings::default(), &[HYBRID], &[V1]);
    let take_all = |server: &mut Server| std::iter::from_fn(|| take(server)).collect::<Vec<_>>();
    for ticket in file.update(name, NOW, take_all) {
        reached("ticket");
        assert!(ticket.expires > NOW && ticket.version == V1);
    }
    assert!(CacheFile::new(file.path.clone()).update(name, NOW, take).is_none());
}
