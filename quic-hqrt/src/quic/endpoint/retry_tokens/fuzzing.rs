//! Retry tokens, from outside their AEAD and from inside it.

use fuzz_harness::{Input, chunk, parser, reached};

use super::*;
use crate::QuicVersion::{V1, V2};

parser!(retry_token {
    seeds: seeds,
    check: check,
    marks: ["honest", "forged", "live contents", "expired contents", "short contents"],
    cases: 2000,
});

fn seeds() -> Vec<Vec<u8>> {
    let seed = |is_inside, rest: &[u8]| [&[is_inside, 0][..], &chunk(b"retry id"), rest].concat();
    let changes = [chunk(b"original"), vec![0; 90]].concat();
    vec![seed(0, &changes), seed(1, b"\0\0\0\x01\0\0\0\0original"), seed(1, &[0; 8])]
}

fn check(input: &[u8]) {
    let (mut input, mut tokens) = (Input(input), RetryTokens::new().unwrap());
    let client = SocketAddr::from(([192, 0, 2, 1], 4433));
    let (is_inside, version, retry_id) = (input.flag(), input.pick(&[V1, V2]), input.chunk());
    if is_inside {
        let (contents, nonce, mut tag) = (input.rest(), [0; NONCE_LEN], [0; TAG_LEN]);
        let (mut sealed, binding) = (contents.to_vec(), binding(client, version, retry_id));
        tokens.aead.seal_in_place_mut(&nonce, &mut sealed, &mut tag, &binding).unwrap();
        let token = [&[RETRY][..], &nonce, &sealed, &tag].concat();
        return check_contents(contents, || tokens.check(&token, client, version, retry_id));
    }

    let original = input.chunk();
    let token = tokens.for_retry(client, version, original, retry_id).unwrap();
    let (mut shown, mut id) = (token.clone(), retry_id.to_vec());
    shown.resize(shown.len() ^ usize::from(input.byte()), 0);
    id.resize(id.len() ^ usize::from(input.byte()), 0);
    let (shown_version, mut ip) = (input.pick(&[version, V1, V2]), octets(client.ip()));
    let port = client.port() ^ u16::from_be_bytes(input.array());
    shown.iter_mut().chain(&mut id).chain(&mut ip).for_each(|byte| *byte ^= input.byte());
    let is_honest = (&shown, &id[..], shown_version, ip, port)
        == (&token, retry_id, version, octets(client.ip()), client.port());
    reached(if is_honest { "honest" } else { "forged" });
    match tokens.check(&shown, (ip, port).into(), shown_version, &id) {
        Proof::Retried { original_id } => assert!(is_honest && original_id == original),
        // Only if this thread was held up for the token's lifetime.
        Proof::ExpiredRetry => assert!(is_honest),
        Proof::None => assert!(!is_honest),
    }
}

fn check_contents(contents: &[u8], open: impl FnOnce() -> Proof) {
    let (expires, before) = (u64::from_be_bytes(Input(contents).array()), clock::posix_seconds());
    match open() {
        Proof::Retried { original_id } => {
            reached("live contents");
            assert!(expires >= before && original_id == contents[8..]);
        }
        Proof::ExpiredRetry => {
            reached("expired contents");
            assert!(contents.len() >= 8 && expires < clock::posix_seconds());
        }
        Proof::None => {
            reached("short contents");
            assert!(contents.len() < 8);
        }
    }
}
