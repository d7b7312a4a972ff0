//! The tokens of NEW_TOKEN frames, with which a returning client validates its address at once.
//!
//! A token is a type byte, a nonce that starts with a ticket key's name, and then, sealed, when it
//! was issued and that connection's RTT. The client's IP address and the QUIC version are
//! the associated data.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use boring::aead::{AeadCtx, Algorithm};
use boring::hash::hmac_sha256;
use boringssl_patches::{TicketKey, TicketKeySource};
use zeroize::Zeroizing;

use crate::net::octets;
use crate::random::random;
use crate::resumption::TICKET_LIFETIME;
use crate::sync::lock;
use crate::{QuicVersion, TicketKeys, clock};

/// The first byte. RFC 9000 §8.1.1: it differs from a Retry token's.
const NEW_TOKEN: u8 = 0x4e;

const NONCE_LEN: usize = 24;
const CONTENTS_LEN: usize = 8;
const TAG_LEN: usize = 16;

/// About 30 MB. Past this, the oldest tokens stop working before their time.
const MAX_SPENT: usize = 1_000_000;

pub(crate) struct AddressTokens {
    keys: TicketKeys,
    spent: Mutex<Spent>,
}

/// RFC 9000 §8.1.4: whoever has seen a token must not be able to aim responses at its address.
struct Spent {
    /// When each was issued, and the random end of its nonce.
    tokens: BTreeSet<(u32, [u8; 8])>,
    /// Tokens issued before this time may have been spent and forgotten.
    horizon: u32,
    capacity: usize,
}

impl AddressTokens {
    pub(crate) fn new(keys: TicketKeys) -> Self {
        Self { keys, spent: Mutex::new(Spent::new(MAX_SPENT)) }
    }

    pub(crate) fn issue(
        &self,
        client: IpAddr,
        version: QuicVersion,
        rtt: Duration,
    ) -> Option<Vec<u8>> {
        let key = self.keys.source().sealing_key()?;
        let mut nonce = random::<NONCE_LEN>();
        nonce[..key.name.len()].copy_from_slice(&key.name);
        let micros = u32::try_from(rtt.as_micros()).unwrap_or(u32::MAX);
        let mut contents = [now(), micros].map(u32::to_be_bytes).concat();
        let mut tag = [0; TAG_LEN];
        cipher(&key)?
            .seal_in_place_mut(&nonce, &mut contents, &mut tag, &binding(client, version))
            .ok()?;
        Some([&[NEW_TOKEN][..], &nonce, &contents, &tag].concat())
    }

    /// Spends a token, if it is ours, for this address and version, fresh and unspent. Gives its round trip.
    pub(crate) fn redeem(
        &self,
        token: &[u8],
        client: IpAddr,
        version: QuicVersion,
    ) -> Option<Duration> {
        let (nonce, rest) = token.strip_prefix(&[NEW_TOKEN])?.split_first_chunk::<NONCE_LEN>()?;
        let (sealed, tag) = rest.split_last_chunk::<TAG_LEN>()?;
        let mut contents = <[u8; CONTENTS_LEN]>::try_from(sealed).ok()?;
        let key = self.keys.source().opening_key(nonce.first_chunk()?)?;
        cipher(&key)?
            .open_in_place_mut(nonce, &mut contents, tag, &binding(client, version))
            .ok()?;
        let issued = u32::from_be_bytes(*contents.first_chunk()?);
        let rtt = Duration::from_micros(u32::from_be_bytes(*contents.last_chunk()?).into());
        lock(&self.spent).spend(issued, *nonce.last_chunk()?, now()).then_some(rtt)
    }
}

impl Spent {
    fn new(capacity: usize) -> Self {
        Self { tokens: BTreeSet::new(), horizon: 0, capacity }
    }

    fn spend(&mut self, issued: u32, id: [u8; 8], now: u32) -> bool {
        // Expiry leaves the horizon alone, so that a clock which was ahead does no lasting harm.
        let expired = now.saturating_sub(TICKET_LIFETIME.as_secs() as u32);
        let is_new = issued >= self.horizon.max(expired) && self.tokens.insert((issued, id));
        // A few at a time, because this runs in the router.
        for _ in 0..4 {
            let is_full = self.tokens.len() > self.capacity;
            match self.tokens.first() {
                Some(&(oldest, _)) if is_full || oldest < self.horizon.max(expired) => {
                    self.tokens.pop_first();
                    self.horizon = self.horizon.max(oldest.saturating_add(1));
                }
                _ => break,
            }
        }
        is_new
    }
}

fn now() -> u32 {
    u32::try_from(clock::posix_seconds()).unwrap_or(u32::MAX)
}

/// Derived from a ticket key, so that tokens rotate, and outlive a restart, as tickets do.
fn cipher(key: &TicketKey) -> Option<AeadCtx> {
    let secret = Zeroizing::new(hmac_sha256(&*key.secret, b"quic-hqrt address token").ok()?);
    AeadCtx::new_default_tag(&Algorithm::xchacha20_poly1305(), &*secret).ok()
}

fn binding(client: IpAddr, version: QuicVersion) -> Vec<u8> {
    [&octets(client), version.binding()].concat()
}

#[cfg(test)]
mod fuzzing;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QuicVersion::{V1, V2};

    #[test]
    fn a_full_table_forgets_no_token_that_it_would_still_take() {
        let mut spent = Spent::new(2);
        for issued in [10, 20, 30] {
            assert!(spent.spend(issued, [0; 8], 40));
        }
        assert_eq!(spent.tokens.len(), 2);
        for issued in [10, 20, 30] {
            assert!(!spent.spend(issued, [0; 8], 40));
        }
        assert!(spent.spend(30, [1; 8], 40));
    }

    #[test]
    fn tokens_work_after_the_clock_was_a_year_ahead() {
        let (mut spent, now, year) = (Spent::new(2), 1_800_000_000, 31_536_000);
        assert!(spent.spend(now + year, [0; 8], now + year));
        assert_eq!([(); 2].map(|()| spent.spend(now, [1; 8], now)), [true, false]);
    }

    #[test]
    fn a_token_with_any_byte_changed_or_missing_is_worth_nothing() {
        let (tokens, client) = (AddressTokens::new(TicketKeys::in_memory()), [192, 0, 2, 7].into());
        let rtt = Duration::from_micros(40_123);
        let token = tokens.issue(client, V1, rtt).unwrap();
        for index in 0..token.len() {
            let mut changed = token.clone();
            changed[index] ^= 1;
            assert_eq!(tokens.redeem(&changed, client, V1), None);
            assert_eq!(tokens.redeem(&token[..index], client, V1), None);
        }
        assert_eq!(tokens.redeem(&token, client, V2), None);
        assert_eq!((token.len(), tokens.redeem(&token, client, V1)), (49, Some(rtt)));
    }
}
