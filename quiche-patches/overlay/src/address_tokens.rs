//! NEW_TOKEN, for both roles (RFC 9000 §8.1.3). What a token holds is the caller's business.

use std::collections::VecDeque;

use crate::{BufFactory, Connection};

/// A client keeps the newest of those that the caller has not taken.
const MAX_RECEIVED: usize = 8;

/// A longer token would crowd the ClientHello out of its packet, so a client ignores it.
const MAX_TOKEN_LEN: usize = 512;

#[derive(Default)]
pub(crate) struct AddressTokens {
    pub(crate) unsent: Vec<Vec<u8>>,
    received: VecDeque<Vec<u8>>,
}

impl AddressTokens {
    pub(crate) fn receive(&mut self, token: Vec<u8>) {
        if token.len() > MAX_TOKEN_LEN || self.received.contains(&token) {
            return;
        }
        if self.received.len() == MAX_RECEIVED {
            self.received.pop_front();
        }
        self.received.push_back(token);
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
        self.address_tokens.received.pop_front()
    }

    /// Sends this server's client a token, reliably.
    pub fn send_address_token(&mut self, token: Vec<u8>) {
        if self.is_server && (1..=MAX_TOKEN_LEN).contains(&token.len()) {
            self.address_tokens.unsent.push(token);
        }
    }

    /// Lifts the amplification limit on the present path, and on no later one.
    pub fn mark_address_validated(&mut self) {
        if let Ok(path) = self.paths.get_active_mut() {
            path.verified_peer_address = true;
        }
    }
}
