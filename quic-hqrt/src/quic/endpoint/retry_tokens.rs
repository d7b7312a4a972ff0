//! The tokens of Retry packets (RFC 9000 §8.1.2).

use std::net::SocketAddr;

use boring::aead::{AeadCtx, Algorithm};
use boring::error::ErrorStack;
use zeroize::Zeroizing;

use crate::net::octets;
use crate::random::random;
use crate::{QuicVersion, clock};

/// The first byte of a Retry token.
const RETRY: u8 = 0x52;

/// Long enough for the Initial that carries it to be lost a few times.
const RETRY_LIFETIME_SECONDS: u64 = 15;

const NONCE_LEN: usize = 24;
const TAG_LEN: usize = 16;

/// What a token says about the client.
pub(super) enum Proof {
    /// There is none, or it is not ours.
    None,
    /// It answered our Retry, to a first Initial that had this destination ID.
    Retried { original_id: Vec<u8> },
    /// It answered our Retry too late, and would ignore another.
    ExpiredRetry,
}

pub(super) struct RetryTokens {
    aead: AeadCtx,
}

impl RetryTokens {
    pub(super) fn new() -> Result<Self, ErrorStack> {
        // A peer decides how many tokens get sealed, so the nonce must be long enough to be random.
        let key = Zeroizing::new(random::<32>());
        Ok(Self { aead: AeadCtx::new_default_tag(&Algorithm::xchacha20_poly1305(), &*key)? })
    }

    pub(super) fn for_retry(
        &mut self,
        client: SocketAddr,
        version: QuicVersion,
        original_id: &[u8],
        retry_id: &[u8],
    ) -> Option<Vec<u8>> {
        let expires = clock::posix_seconds() + RETRY_LIFETIME_SECONDS;
        let (nonce, mut tag) = (random::<NONCE_LEN>(), [0; TAG_LEN]);
        let mut sealed = [&expires.to_be_bytes(), original_id].concat();
        self.aead
            .seal_in_place_mut(&nonce, &mut sealed, &mut tag, &binding(client, version, retry_id))
            .ok()?;
        Some([&[RETRY][..], &nonce, &sealed, &tag].concat())
    }

    pub(super) fn check(
        &mut self,
        token: &[u8],
        client: SocketAddr,
        version: QuicVersion,
        destination_id: &[u8],
    ) -> Proof {
        let opened = self.open(token, &binding(client, version, destination_id));
        match opened.as_deref().and_then(<[u8]>::split_first_chunk) {
            Some((expires, _)) if u64::from_be_bytes(*expires) < clock::posix_seconds() => {
                Proof::ExpiredRetry
            }
            Some((_, original_id)) => Proof::Retried { original_id: original_id.into() },
            None => Proof::None,
        }
    }

    fn open(&mut self, token: &[u8], binding: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = token.strip_prefix(&[RETRY])?.split_first_chunk::<NONCE_LEN>()?;
        let (sealed, tag) = rest.split_last_chunk::<TAG_LEN>()?;
        let mut contents = sealed.to_vec();
        self.aead.open_in_place_mut(nonce, &mut contents, tag, binding).ok()?;
        Some(contents)
    }
}

fn binding(client: SocketAddr, version: QuicVersion, retry_id: &[u8]) -> Vec<u8> {
    [
        &octets(client.ip())[..],
        &client.port().to_be_bytes(),
        &version.code().to_be_bytes(),
        retry_id,
    ]
    .concat()
}

#[cfg(test)]
mod fuzzing;
