//! Address tokens, from outside their AEAD and from inside it.

use std::collections::HashSet;

use fuzz_harness::{Input, parser, reached};

use super::*;
use crate::QuicVersion::{V1, V2};

const LIFETIME: u32 = TICKET_LIFETIME.as_secs() as u32;

parser!(address_token {
    seeds: || vec![vec![0; 80], [&[1; 24][..], &[0xff; 8]].concat(), vec![1; 32]],
    check: check_token,
    marks: ["honest", "forged", "fresh contents", "stale or malformed contents"],
    cases: 2000,
});

parser!(spent_tokens {
    seeds: || vec![vec![2, 0, 5, 1, 0, 5, 1, 0, 4, 2, 1, 0, 3, 0, 3, 4, 200, 250, 5]],
    check: check_spending,
    marks: ["spent", "refused"],
    cases: 2000,
});

fn check_token(input: &[u8]) {
    let mut input = Input(input);
    let tokens = AddressTokens::new(TicketKeys::in_memory());
    let (is_inside, version) = (input.flag(), input.pick(&[V1, V2]));
    let client = IpAddr::from(input.array::<16>()).to_canonical();
    if is_inside {
        check_contents(&tokens, client, version, input);
    } else {
        check_changes(&tokens, client, version, input);
    }
}

/// Only the token that was issued is taken, only from its client, and only once.
fn check_changes(tokens: &AddressTokens, client: IpAddr, version: QuicVersion, mut input: Input) {
    let rtt = Duration::from_micros(u32::from_be_bytes(input.array()).into());
    let token = tokens.issue(client, version, rtt).unwrap();
    let (mut shown, mut sender) = (token.clone(), octets(client));
    shown.resize(token.len() ^ usize::from(input.byte()), 0);
    let shown_version = input.pick(&[version, V1, V2]);
    shown.iter_mut().chain(&mut sender).for_each(|byte| *byte ^= input.byte());

    let is_honest = (&shown, sender, shown_version) == (&token, octets(client), version);
    reached(if is_honest { "honest" } else { "forged" });
    assert_eq!(tokens.redeem(&shown, sender.into(), shown_version), is_honest.then_some(rtt));
    assert_eq!(tokens.redeem(&token, client, version), (!is_honest).then_some(rtt));
}

/// What a holder of the key could seal.
fn check_contents(tokens: &AddressTokens, client: IpAddr, version: QuicVersion, mut input: Input) {
    let key = tokens.keys.source().sealing_key().unwrap();
    let (nonce, contents) = ([&key.name[..], &input.array::<6>(), &[0; 10]].concat(), input.rest());
    let (mut sealed, mut tag, binding) =
        (contents.to_vec(), [0; TAG_LEN], binding(client, version));
    cipher(&key).unwrap().seal_in_place_mut(&nonce, &mut sealed, &mut tag, &binding).unwrap();
    let token = [&[NEW_TOKEN][..], &nonce, &sealed, &tag].concat();

    let mut fields = Input(contents);
    let [issued, micros] = [fields.array(), fields.array()].map(u32::from_be_bytes);
    let is_good = || contents.len() == CONTENTS_LEN && issued >= now() - LIFETIME;
    let was_good = is_good();
    if let Some(rtt) = tokens.redeem(&token, client, version) {
        reached("fresh contents");
        assert!(was_good);
        assert_eq!(rtt.as_micros(), micros.into());
    } else {
        reached("stale or malformed contents");
        assert!(!is_good());
    }
    assert_eq!(tokens.redeem(&token, client, version), None);
}

/// However the table overflows and the clock jumps, no token is spent twice.
fn check_spending(input: &[u8]) {
    let mut input = Input(input);
    let mut spent = Spent::new(usize::from(input.byte() % 16));
    let mut taken = HashSet::new();
    let time = |byte: u8| u32::from(byte) * (LIFETIME / 64);
    while !input.is_empty() {
        let (now, issued, id) = (time(input.byte()), time(input.byte()), [input.byte(); 8]);
        if spent.spend(issued, id, now) {
            reached("spent");
            assert!(taken.insert((issued, id)) && issued + LIFETIME >= now);
        } else {
            reached("refused");
        }
        assert!(spent.tokens.len() <= spent.capacity);
    }
}
