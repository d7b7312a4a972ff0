//! Names as text, and messages on a stream.

use fuzz_harness::{Input, chunk, parser, reached};
use hickory_proto::rr::RecordType;
use tokio::io::AsyncReadExt;

use super::{framing, names};

const NAMES: [&str; 5] = ["a.test", ".", "a\\.b\\032\\255.test.", "b\u{fc}cher.test", "TYPE65"];

parser!(dns_name {
    seeds: || NAMES.map(Vec::from).into(),
    check: check_name,
    marks: ["name", "type"],
    cases: 2000,
});

parser!(dns_framing {
    seeds: || vec![
        [vec![1], chunk(b"one")].concat(),
        [vec![6], chunk(b"one"), chunk(b"two")].concat()
    ],
    check: check_framing,
    marks: ["one message", "several", "cut off"],
    cases: 1000,
});

/// What is printed reads back as the same.
fn check_name(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(name) = names::parse_name(&text) {
        reached("name");
        let printed = names::name(&name);
        assert!(printed.bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(names::parse_name(&printed).is_some_and(|again| again.eq_case(&name)), "{printed}");
    }
    // Nobody asks for an OPT record, so its word is only printed.
    if let Some(kind) = names::parse_record_type(&text).filter(|kind| *kind != RecordType::OPT) {
        reached("type");
        let again = names::parse_record_type(&names::record_type(kind));
        assert_eq!(again.map(u16::from), Some(kind.into()));
    }
}

/// However a stream arrives, its messages are all of it, and DoQ takes it only if there is one.
fn check_framing(input: &[u8]) {
    let mut input = Input(input);
    let (cut, stream) = (usize::from(input.byte()), input.rest());
    let (first, second) = stream.split_at(cut.min(stream.len()));
    let (mut reader, mut messages) = (first.chain(second), Vec::new());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let is_whole = loop {
        match runtime.block_on(framing::read(&mut reader)) {
            Ok(Some(message)) => messages.push(message),
            end => break end.is_ok(),
        }
    };
    let framed: Vec<u8> = messages.iter().flat_map(|message| chunk(message)).collect();
    assert!(stream.starts_with(&framed) && is_whole == (framed.len() == stream.len()));
    let only = messages.first().filter(|_| is_whole && messages.len() == 1);
    assert_eq!(framing::only_message(stream).ok(), only.map(Vec::as_slice));
    reached(match (is_whole, only) {
        (true, Some(_)) => "one message",
        (true, None) => "several",
        (false, _) => "cut off",
    });
}
