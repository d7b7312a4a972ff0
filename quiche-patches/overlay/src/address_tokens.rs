//! NEW_TOKEN, for both roles (RFC 9000 §8.1.3). What a token holds is the caller's business.

use crate::{BufFactory, Connection};

/// A client ignores any more than this from one connection.
const MAX_RECEIVED: usize = 16;

/// A longer token would crowd the ClientHello out of its packet, so a client ignores it.
const MAX_TOKEN_LEN: usize = 512;

#[derive(Default)]
pub(crate) struct AddressTokens {
    pub(crate) unsent: Vec<Vec<u8>>,
    /// Kept after they are taken, because a frame can come twice (§19.7).
    received: Vec<Vec<u8>>,
    taken: usize,
}

impl AddressTokens {
    pub(crate) fn receive(&mut self, token: Vec<u8>) {
        let fits = token.len() <= MAX_TOKEN_LEN && self.received.len() < MAX_RECEIVED;
        if fits && !self.received.contains(&token) {
            self.received.push(token);
        }
    }

    pub(crate) fn requeue(&mut self, token: Vec<u8>) {
        if !self.unsent.contains(&token) {
            self.unsent.push(token);
        }
    }
}

impl<F: BufFactory> Connection<F> {
    /// Puts a token from an earlier connection in this client's Initial packets.
    pub fn present_address_token(&mut self, token: &[u8]) {
        if !self.is_server && self.sent_count == 0 && token.len() <= MAX_TOKEN_LEN {
            self.token = Some(token.to_vec());
        }
    }

    /// The next token that this client was given.
    pub fn take_address_token(&mut self) -> Option<Vec<u8>> {
        let token = self.address_tokens.received.get(self.address_tokens.taken)?.clone();
        self.address_tokens.taken += 1;
        Some(token)
    }

    /// Sends this server's client a token, reliably.
    pub fn send_address_token(&mut self, token: Vec<u8>) {
        if self.is_server && (1..=MAX_TOKEN_LEN).contains(&token.len()) {
            self.address_tokens.unsent.push(token);
        }
    }

    /// Lifts the amplification limit on the current path, and on no later one.
    pub fn mark_address_validated(&mut self) {
        if let Ok(path) = self.paths.get_active_mut() {
            path.verified_peer_address = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::test_utils::Pipe;

    #[test]
    fn a_token_that_comes_twice_is_taken_once() {
        let mut pipe = Pipe::new("cubic").unwrap();
        pipe.handshake().unwrap();
        for (token, is_new) in [(b"a", true), (b"a", false), (b"b", true)] {
            pipe.server.send_address_token(token.to_vec());
            pipe.advance().unwrap();
            assert_eq!(pipe.client.take_address_token(), is_new.then(|| token.to_vec()));
        }
    }
}
