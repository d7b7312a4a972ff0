//! A DNS message: as the forwarder changes it, and as the client prints it.

use fuzz_harness::{chunk, parser, reached};
use hickory_proto::op::ResponseCode;

use super::rdata;
use crate::dns::framing;
use crate::dns::message::{Message, PADDING, RESPONSE_BLOCK, TCP_KEEPALIVE};

parser!(dns_message {
    seeds: seeds,
    check: check,
    marks: ["refused", "record", "padded", "signed"],
    cases: 3000,
});

fn seeds() -> Vec<Vec<u8>> {
    let record = |kind: u16, data: &[u8]| {
        [&b"\xc0\x0c"[..], &kind.to_be_bytes(), b"\0\x01\0\0\0\x3c", &chunk(data)].concat()
    };
    let options = chunk(b"\0\x0c\0\x02\0\0\0\x0b\0\0\0\x0f\0\x03\0\x01a");
    let opt = [&b"\0\0\x29\x04\xd0\0\0\x80\0"[..], &options].concat();
    let message = |answer: Vec<u8>, last: &[u8]| {
        let start = b"\x12\x34\x81\x80\0\x01\0\x01\0\0\0\x01\x01a\x04test\0\0\x01\0\x01";
        [&start[..], &answer, last].concat()
    };
    let answers: [(u16, &[u8]); 8] = [
        (1, &[192, 0, 2, 1]),
        (6, b"\x02ns\xc0\x0c\0aaaabbbbccccddddeeee"),
        (16, b"\x02hi\x01\""),
        (35, b"\0\x01\0\x02\x01u\x03sip\0\0"),
        (46, b"\0\x01\x0d\x02aaaabbbbccccdd\0signature"),
        (50, b"\x01\0\0\0\x01s\x04hash\0\x02\x62\x01"),
        (65, b"\0\x01\0\0\0\0\x02\0\x01\0\x01\0\x03\x02h3\0\x03\0\x02\x01\xbb\0\x04\0\x04abcd"),
        (257, b"\0\x05issuea.test"),
    ];
    let signed = message(record(1, &[192, 0, 2, 1]), &record(250, b"signature"));
    answers
        .map(|(kind, data)| message(record(kind, data), &opt))
        .into_iter()
        .chain([signed])
        .collect()
}

fn check(bytes: &[u8]) {
    let Ok(message) = Message::parse(bytes) else { return reached("refused") };
    assert_eq!(framing::only_message(&framing::frame(&message)), Ok(bytes));
    for record in &message.records {
        reached("record");
        let line = rdata::owner(&message, record) + &rdata::text(&message, record);
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
    }
    let failure = message.failure(ResponseCode::ServFail, (0, "why")).unwrap();
    assert!(message.is_answered_by(failure.bytes()));
    check_forwarding(&message);
}

/// Only the OPT record changes, and in a signed message nothing does.
fn check_forwarding(message: &Message) {
    let mut changed = message.clone();
    changed.remove_hop_options();
    changed.set_udp_payload(1400);
    changed.pad(RESPONSE_BLOCK);
    let read = Message::parse(changed.bytes()).unwrap();
    let kept = message.opt().map_or(message.bytes().len(), |opt| opt.start);
    assert_eq!(read.bytes()[..kept], message.bytes()[..kept]);
    let end_to_end = |(code, _): &(u16, &[u8])| ![PADDING, TCP_KEEPALIVE].contains(code);
    assert!(read.options().filter(end_to_end).eq(message.options().filter(end_to_end)));
    if message.is_signed() {
        reached("signed");
        assert!(read.bytes() == message.bytes() && !message.is_replay_safe());
    } else if read.bytes() != message.bytes() {
        reached("padded");
        assert!(read.bytes().len().is_multiple_of(RESPONSE_BLOCK));
        assert!(!read.has_option(TCP_KEEPALIVE));
    }
}
