//! An unrouted datagram, at a server that validates every address.

use fuzz_harness::{Input, parser, reached};
use tokio::sync::mpsc;

use super::*;
use crate::Certificates;

thread_local!(static CONFIG: ServerConfig = {
    let identity = Certificates::request(["a.test"]).issue().unwrap().identity().unwrap();
    let versions = [QuicVersion::V1, QuicVersion::V2];
    ServerConfig::builder(identity).versions(versions).retry(Retry::Always).build().unwrap()
});

parser!(first_datagram {
    seeds: seeds,
    check: check,
    marks: ["silence", "reset", "version negotiation", "retry"],
    cases: 2000,
});

fn long_header(first: u8, version: u32, id: &[u8], token: &[u8]) -> Vec<u8> {
    let token = [&(0x4000 | token.len() as u16).to_be_bytes(), token].concat();
    [&[first][..], &version.to_be_bytes(), &[id.len() as u8], id, b"\x02me", &token].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let [v1, v2] = [QuicVersion::V1, QuicVersion::V2].map(QuicVersion::code);
    let datagrams = [
        long_header(0xc0, v1, b"original", b""),
        long_header(0xd0, v2, b"original", &[b'N'; 49]),
        long_header(0xc0, v1, b"original", &[b'R'; 57]),
        long_header(0xd0, v1, b"original", b""),
        long_header(0xc0, GREASE_VERSION, &[7; 40], b""),
        vec![0x40; 30],
    ];
    datagrams.iter().map(|datagram| [&[1], &datagram[..]].concat()).collect()
}

fn check(input: &[u8]) {
    let mut input = Input(input);
    let (is_padded, mut payload) = (input.flag(), input.rest().to_vec());
    if is_padded {
        payload.resize(payload.len().max(MIN_DATAGRAM_SIZE), 0);
    }
    let (sender, _application) = mpsc::channel(1);
    let config = CONFIG.with(Clone::clone);
    let mut acceptor = Acceptor::new(config, AcceptQueue::new(sender), String::new()).unwrap();
    let from = ([192, 0, 2, 1], 4433).into();
    let decision = acceptor.decide(&mut Datagram::new(from, &payload));
    assert!(!acceptor.has_backlog(), "a client got in without a token of ours");
    let Decision::Reply(mut reply) = decision else { return reached("silence") };
    assert!(reply.len() < payload.len());

    let (sent, answer) = (Destination::of(&payload).unwrap(), Destination::of(&reply).unwrap());
    let Some(version) = sent.version else {
        assert_eq!(answer.version, None);
        return reached("reset");
    };
    assert!(version != 0 && payload.len() >= MIN_DATAGRAM_SIZE && answer.id == sent.source_id);
    if answer.version == Some(0) {
        let offered = &reply[7 + sent.id.len() + sent.source_id.len()..];
        assert!(offered.chunks(4).all(|offered| offered != version.to_be_bytes()));
        return reached("version negotiation");
    }

    reached("retry");
    let retry = Header::from_slice(&mut reply, ID_LEN).unwrap();
    assert_eq!((retry.ty, retry.version), (Type::Retry, version));
    let mut second = long_header(payload[0], version, &retry.scid, &retry.token.unwrap());
    second.resize(MIN_DATAGRAM_SIZE, 0);
    acceptor.decide(&mut Datagram::new(from, &second));
    let (_, incoming) = acceptor.backlog.next().unwrap();
    assert_eq!(incoming.retried_from.as_deref(), Some(sent.id));
}
