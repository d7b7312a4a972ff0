//! Delivers a transport error to a peer whose handshake may be at any stage (RFC 9000 §10.2.3).

use std::time::{Duration, Instant};

use crate::packet::{Epoch, Type};
use crate::{BufFactory, Connection, Error, Result};

#[derive(Default)]
pub(crate) struct Closing {
    /// The spaces in which CONNECTION_CLOSE has been sent.
    sent_in: [bool; Epoch::count()],
    deadline: Option<Instant>,
    datagrams_since: u32,
}

impl<F: BufFactory> Connection<F> {
    /// Closes because the peer has broken a rule, and tells it which.
    pub(crate) fn violation(&mut self, error: Error, rule: &str) -> Error {
        self.close(false, error.to_wire(), rule.as_bytes()).ok();
        error
    }

    /// The peer may have the keys of any space that we have, and of no other.
    pub(crate) fn next_close_type(&self) -> Result<Type> {
        let is_due = |epoch: &&Epoch| {
            !self.closing.sent_in[**epoch]
                && self.crypto_ctx[**epoch].has_keys()
                && (**epoch != Epoch::Application || self.handshake_completed)
        };
        let epoch = Epoch::epochs(Epoch::Initial..=Epoch::Application).iter().find(is_due);
        epoch.map(|epoch| Type::from_epoch(*epoch)).ok_or(Error::Done)
    }

    pub(crate) fn on_close_sent(&mut self, epoch: Epoch, pto: Duration, now: Instant) {
        self.closing.sent_in[epoch] = true;
        if self.next_close_type().is_err() {
            self.draining_timer = Some(*self.closing.deadline.get_or_insert(now + 3 * pto));
        }
    }

    /// Call for each datagram that arrives. RFC 9000 §10.2.1: a peer that continues a refused
    /// handshake has missed the close, and gets it again with exponential backoff.
    pub(crate) fn retransmit_close(&mut self) {
        if self.closing.deadline.is_some() && self.flights.enabled && !self.handshake_confirmed {
            self.closing.datagrams_since = self.closing.datagrams_since.saturating_add(1);
            if self.closing.datagrams_since.is_power_of_two() {
                (self.closing.sent_in, self.draining_timer) = (Default::default(), None);
            }
        }
    }
}
